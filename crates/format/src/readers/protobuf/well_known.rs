//! The message types that stand for a date, a time or a decimal, and are written as one value.

use std::io::Write;

use jiff::civil::{Date, Time};

use super::wire::{self, Stop};
use crate::{
    error::IN_MEMORY,
    logical::{Converter, Temporal, unconverted},
};

const NANOS_A_SECOND: i32 = 1_000_000_000;

/// A type that is converted to text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Converted {
    Timestamp,
    Duration,
    Date,
    TimeOfDay,
    /// Confluent's decimal: unscaled bytes, a precision and a scale.
    Decimal,
}

impl Converted {
    pub fn of(full_name: &str) -> Option<Self> {
        Some(match full_name {
            "google.protobuf.Timestamp" => Self::Timestamp,
            "google.protobuf.Duration" => Self::Duration,
            "google.type.Date" => Self::Date,
            "google.type.TimeOfDay" => Self::TimeOfDay,
            "confluent.type.Decimal" => Self::Decimal,
            _ => return None,
        })
    }

    /// Appends the value of the message `data`. One that is out of its type's range becomes [`unconverted`] text.
    pub fn write(
        self,
        mut data: &[u8],
        converter: &Converter,
        out: &mut Vec<u8>,
    ) -> Result<(), Stop> {
        // Fields 1 to 4, of which all but a decimal's digits are numbers.
        let mut numbers = [0; 4];
        let mut digits: &[u8] = &[];
        while !data.is_empty() {
            let tag = wire::tag(&mut data)?;
            let is_digits = self == Self::Decimal && tag >> 3 == 1;
            match (numbers.get_mut((tag >> 3) as usize - 1), tag & 7) {
                (_, wire::DELIMITED) if is_digits => digits = wire::delimited(&mut data)?,
                (Some(number), wire::VARINT) if !is_digits => {
                    *number = wire::varint(&mut data)?.cast_signed();
                }
                (Some(_), _) => return wire::wrong_type(tag),
                (None, _) => wire::skip(tag, &mut data)?,
            }
        }
        let small = numbers.map(|number| number as i32);
        match self {
            Self::Timestamp => timestamp(numbers[0], small[1], converter, out),
            Self::Duration => duration(numbers[0], small[1], out),
            Self::Date => match date(small) {
                Some(day) => write!(out, "\"{day}\"").expect(IN_MEMORY),
                None => unconverted::write("a google.type.Date that is no whole date", out),
            },
            Self::TimeOfDay => match time(small) {
                Some(time) => write!(out, "\"{time}\"").expect(IN_MEMORY),
                None if small == [24, 0, 0, 0] => out.extend_from_slice(b"\"24:00:00\""),
                None => unconverted::write("a google.type.TimeOfDay that is no time of day", out),
            },
            Self::Decimal => Converter::decimal(digits, small[2], out),
        }
        Ok(())
    }
}

/// Appends an instant with six digits after the second, or with nine if it has that many.
fn timestamp(seconds: i64, nanos: i32, converter: &Converter, out: &mut Vec<u8>) {
    const OFFSET: &[u8] = b"+00:00\"";
    if !(0..NANOS_A_SECOND).contains(&nanos) {
        return unconverted::write("a Timestamp whose nanos are not a part of a second", out);
    }
    let micros = seconds
        .saturating_mul(1_000_000)
        .saturating_add((nanos / 1000).into());
    converter.temporal(Temporal::Instant(6), micros, out);
    if nanos % 1000 != 0 && out.ends_with(OFFSET) {
        out.truncate(out.len() - OFFSET.len());
        write!(out, "{:03}", nanos % 1000).expect(IN_MEMORY);
        out.extend_from_slice(OFFSET);
    }
}

/// Appends a count of seconds, as a decimal.
fn duration(seconds: i64, nanos: i32, out: &mut Vec<u8>) {
    let total = i128::from(seconds) * i128::from(NANOS_A_SECOND) + i128::from(nanos);
    Converter::decimal(&total.to_be_bytes(), 9, out);
}

/// A year, month or day of 0 means that the part is unknown.
fn date([year, month, day, _]: [i32; 4]) -> Option<Date> {
    let year = i16::try_from(year).ok().filter(|&year| year > 0)?;
    Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()
}

fn time([hours, minutes, seconds, nanos]: [i32; 4]) -> Option<Time> {
    let [hours, minutes, seconds] = [hours, minutes, seconds].map(|part| part.try_into().ok());
    Time::new(hours?, minutes?, seconds?, nanos).ok()
}
