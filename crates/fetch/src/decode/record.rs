//! One record of a batch, parsed in place.

#![expect(
    clippy::inline_always,
    reason = "these run for every record, where a call costs more than their work"
)]

use std::cell::Cell;

use routineload_core::topic::{Header, RecordExtras};

use super::header;

/// The most bytes of a varint.
const MAX_VARINT_BYTES: usize = 10;
/// Enough of a record for its length, attributes, timestamp delta and offset delta.
pub const LEADING_BYTES: usize = 1 + 3 * MAX_VARINT_BYTES;

/// Takes a zigzag varint off the front of `bytes`. `None` if it is cut off or too long.
#[inline(always)]
pub fn varint(bytes: &mut &[u8]) -> Option<i64> {
    let (zigzag, rest) = match **bytes {
        [low @ ..0x80, ref rest @ ..] => (u64::from(low), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => long_varint(bytes)?,
    };
    *bytes = rest;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn long_varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(MAX_VARINT_BYTES).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value, &bytes[index + 1..]));
        }
    }
    None
}

/// Takes a length and that many bytes. The inner `None` is a null.
#[inline(always)]
#[expect(clippy::option_option, reason = "null and malformed differ")]
fn nullable<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint(bytes)? {
        -1 => Some(None),
        length => bytes.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

fn take_header<'a>(bytes: &mut &'a [u8]) -> Option<Header<'a>> {
    Some((nullable(bytes)??, nullable(bytes)?))
}

/// Takes a record's attributes, and returns its timestamp delta and offset delta.
#[inline(always)]
pub fn deltas(body: &mut &[u8]) -> Option<(i64, i64)> {
    body.split_off_first()?;
    Some((varint(body)?, varint(body)?))
}

/// A record's fields.
pub struct Parsed<'a> {
    pub offset_delta: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub extras: Extras<'a>,
}

/// A record's timestamp and headers, which are decoded on demand.
pub struct Extras<'a> {
    batch: &'a header::Header,
    timestamp_delta: i64,
    headers: &'a [u8],
    /// The index and position of the header after the one that was last asked for, since callers go in order.
    next: Cell<(u32, u32)>,
}

impl<'a> Parsed<'a> {
    /// Parses what follows a record's length. `None` unless the fields fill `body` exactly.
    #[inline(always)]
    pub fn new(mut body: &'a [u8], batch: &'a header::Header) -> Option<Self> {
        let (timestamp_delta, offset_delta) = deltas(&mut body)?;
        let (key, value) = (nullable(&mut body)?, nullable(&mut body)?);
        let count = u64::try_from(varint(&mut body)?).ok()?;
        let headers = body;
        for _ in 0..count {
            take_header(&mut body)?;
        }
        body.is_empty().then_some(Self {
            offset_delta,
            key,
            value,
            extras: Extras {
                batch,
                timestamp_delta,
                headers,
                next: Cell::default(),
            },
        })
    }
}

impl RecordExtras for Extras<'_> {
    fn timestamp(&self) -> Option<i64> {
        Some(self.batch.timestamp(self.timestamp_delta)).filter(|&millis| millis >= 0)
    }

    fn header(&self, index: usize) -> Option<Header<'_>> {
        let index = u32::try_from(index).ok()?;
        let (from, position) = Some(self.next.get())
            .filter(|&(next, _)| next <= index)
            .unwrap_or_default();
        let mut rest = &self.headers[position as usize..];
        for _ in from..index {
            take_header(&mut rest)?;
        }
        let header = take_header(&mut rest)?;
        self.next
            .set((index + 1, (self.headers.len() - rest.len()) as u32));
        Some(header)
    }
}
