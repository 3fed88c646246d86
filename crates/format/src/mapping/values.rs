//! Column types, and the rewrites for values that a warehouse would accept but store as something else.

use jiff::{Timestamp, tz::TimeZone};
use routineload_core::{
    Fault, Reason,
    config::{
        rows::{Dialect, RowPlan},
        values::OnOutOfRange,
    },
    warehouse::Column,
};

use crate::{
    json::{self, Items},
    logical::{DateOverflow, Temporal},
};

/// The type of a column, or of the elements of an array column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Integer,
    Float,
    /// A decimal. `is_whole` is set if its scale is known to be 0.
    Decimal {
        is_whole: bool,
    },
    Date,
    DateTime,
    Json,
    Other,
}

impl ColumnType {
    pub fn of(column: &Column) -> Self {
        let full = column.full_type.as_deref().unwrap_or_default();
        let full = full.to_uppercase().replace(' ', "");
        let element = full.trim_start_matches("ARRAY<");
        let is_array = element.len() < full.len();
        let name = if is_array {
            element.split(['(', '<', '>']).next().unwrap_or_default()
        } else {
            &column.kind
        };
        match name {
            "TINYINT" | "SMALLINT" | "INT" | "BIGINT" | "LARGEINT" => Self::Integer,
            "FLOAT" | "DOUBLE" => Self::Float,
            "DATE" | "DATEV2" => Self::Date,
            "DATETIME" | "DATETIMEV2" => Self::DateTime,
            "JSON" | "JSONB" if !is_array => Self::Json,
            _ if name.starts_with("DECIMAL") => Self::Decimal {
                is_whole: element.contains(",0)"),
            },
            _ => Self::Other,
        }
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::DateTime)
    }

    /// Whether this is a numeric type for which StarRocks rejects a JSON boolean.
    pub fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::Float)
    }

    /// Whether the JSON `value` looks like one of Kafka Connect's raw encodings for this type: a count of days or
    /// seconds, or a decimal in base64.
    #[expect(
        clippy::match_same_arms,
        reason = "the order of the arms matters, and each is a separate rule"
    )]
    pub fn may_be_encoded(self, value: &[u8]) -> bool {
        match (self, value) {
            (Self::Json | Self::Other, _) => false,
            (_, [b'[', ..]) => {
                let mut items = Items::new(value);
                std::iter::from_fn(|| items.next_element().ok()?)
                    .any(|range| self.may_be_encoded(&value[range]))
            }
            // Eight digits are a date such as 20260131, because no valid count of days is that large.
            (Self::Date, [b'1'..=b'9', _, _, _, _, _, _, _]) => false,
            (Self::Date | Self::DateTime, [b'-' | b'0'..=b'9', ..]) => true,
            (Self::Date | Self::DateTime, _) => false,
            (_, [b'{', ..]) => true,
            (_, [b'"', text @ .., b'"']) => {
                let is_whole = matches!(self, Self::Integer | Self::Decimal { is_whole: true });
                let is_digits = text.iter().all(u8::is_ascii_digit);
                // With decimal.handling.mode=string, only whole numbers lack a decimal point. So plain digits are
                // suspect unless the column holds whole numbers.
                is_base64(text) && !(is_whole && is_digits) && text != b"Infinity"
            }
            _ => false,
        }
    }
}

fn is_base64(text: &[u8]) -> bool {
    let in_alphabet = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
    !text.is_empty() && text.len().is_multiple_of(4) && text.iter().all(in_alphabet)
}

fn sends_json_to_starrocks(plan: &RowPlan) -> bool {
    plan.dialect == Dialect::StarRocks && !plan.load.send_as_csv
}

/// Whether a boolean for this column must be sent as a number.
pub fn booleans_as_numbers(plan: &RowPlan, column: &Column) -> bool {
    sends_json_to_starrocks(plan) && ColumnType::of(column).is_number()
}

/// Whether the valid JSON `value` is a boolean, or an array that may hold one.
#[inline(always)]
pub fn may_hold_boolean(value: &[u8]) -> bool {
    match value {
        [b't' | b'f', ..] => true,
        // `true` and `false` both contain an `e`, while null and plain numbers do not.
        [b'[', ..] => value.contains(&b'e'),
        _ => false,
    }
}

/// Rewrites values so that Doris and StarRocks store the same thing.
pub struct ValueRewriter {
    /// Whether to send booleans as 0 and 1. StarRocks's JSON reader rejects `true` for a numeric column.
    pub booleans_as_numbers: bool,
    /// Whether to unquote JSON text for a JSON column. StarRocks would store it as a string, while Doris parses it.
    pub parses_json_text: bool,
    /// The zone to convert times to before they are sent, because StarRocks ignores a time's UTC offset.
    zone: Option<TimeZone>,
    /// Whether a date string may be PostgreSQL's `infinity`.
    has_infinity: bool,
    on_out_of_range: OnOutOfRange,
}

impl ValueRewriter {
    pub fn new(plan: &RowPlan, has_time_column: bool) -> Result<Self, Fault> {
        let is_starrocks = plan.dialect == Dialect::StarRocks;
        let is_debezium = plan.reads_debezium();
        let zone = (is_starrocks && is_debezium && has_time_column).then(|| {
            plan.load
                .time_zone
                .as_deref()
                .map_or(Ok(TimeZone::UTC), zone)
        });
        let reads_json = sends_json_to_starrocks(plan);
        Ok(Self {
            booleans_as_numbers: reads_json,
            parses_json_text: reads_json && plan.envelope.is_some(),
            zone: zone.transpose()?,
            has_infinity: is_debezium,
            on_out_of_range: plan.values.on_out_of_range,
        })
    }

    /// Appends the valid JSON `value`, rewritten if its column's type requires that.
    pub fn write(&self, kind: ColumnType, value: &[u8], out: &mut Vec<u8>) {
        match (kind, value) {
            (ColumnType::Json, [b'"', text @ .., b'"']) if self.parses_json_text => {
                write_unquoted_json(text, value, out);
            }
            (ColumnType::Json | ColumnType::Other, _) => out.extend_from_slice(value),
            (_, [b'[', ..]) => {
                let mut items = Items::new(value);
                let mut copied = 0;
                while let Ok(Some(range)) = items.next_element() {
                    out.extend_from_slice(&value[copied..range.start]);
                    copied = range.end;
                    self.write(kind, &value[range], out);
                }
                out.extend_from_slice(&value[copied..]);
            }
            (ColumnType::Integer | ColumnType::Float, b"true" | b"false")
                if self.booleans_as_numbers =>
            {
                out.push(if value == b"true" { b'1' } else { b'0' });
            }
            (ColumnType::Float | ColumnType::Decimal { .. }, [b'"', text @ .., b'"'])
                if self.on_out_of_range != OnOutOfRange::Fail && is_not_finite(text) =>
            {
                out.extend_from_slice(b"null");
            }
            (ColumnType::Date | ColumnType::DateTime, [b'"', text @ .., b'"'])
                if self.has_infinity =>
            {
                match (DateOverflow::of_text(text), self.local_micros(text)) {
                    (Some(overflow), _) => {
                        overflow.write(kind == ColumnType::Date, self.on_out_of_range, out);
                    }
                    (None, Some(micros)) => {
                        Temporal::DateTime(6).write_quoted(micros, self.on_out_of_range, out);
                    }
                    (None, None) => out.extend_from_slice(value),
                }
            }
            _ => out.extend_from_slice(value),
        }
    }

    /// Converts a time that has a UTC offset to local time in the job's zone, as microseconds since 1970. Returns
    /// `None` if no conversion is needed.
    fn local_micros(&self, text: &[u8]) -> Option<i64> {
        let zone = self.zone.as_ref()?;
        if !matches!(text, [.., b'Z'] | [.., b'+' | b'-', _, _, b':', _, _]) {
            return None;
        }
        let parts = jiff::fmt::temporal::Pieces::parse(text).ok()?;
        let written = parts.date().to_datetime(parts.time()?);
        let since_1970 = written.duration_since(jiff::civil::date(1970, 1, 1).into());
        let utc = since_1970
            - parts
                .to_numeric_offset()?
                .duration_since(jiff::tz::Offset::UTC);
        // jiff's timestamps end a day before 9999-12-31.
        let instant = Timestamp::from_duration(utc).unwrap_or(Timestamp::MAX);
        let local = utc.as_nanos() + i128::from(zone.to_offset(instant).seconds()) * 1_000_000_000;
        local.div_euclid(1000).try_into().ok()
    }
}

/// Parses a time zone as the warehouses do. They accept offsets such as `+8:00`, and read `CST` as China Standard
/// Time.
fn zone(name: &str) -> Result<TimeZone, Fault> {
    let name = match name.as_bytes() {
        b"CST" => "Asia/Shanghai".into(),
        [b'+' | b'-', _, b':', ..] => format!("{}0{}", &name[..1], &name[1..]),
        _ => name.to_owned(),
    };
    let parsed = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(&name);
    parsed.map_err(|_| {
        Fault::new(
            Reason::InvalidSpec,
            format_args!(
                "spec.load.timeZone: the loader does not know {name}; give a name such as Asia/Shanghai, or an offset such as +08:00"
            ),
        )
    })
}

/// Whether `text` is NaN or an infinity, as JSON, Avro or Debezium's `decimal.handling.mode=string` spells them.
fn is_not_finite(text: &[u8]) -> bool {
    let words = "NaN Infinity -Infinity POSITIVE_INFINITY NEGATIVE_INFINITY";
    words
        .split(' ')
        .any(|word| word.as_bytes().eq_ignore_ascii_case(text))
}

/// Appends the JSON inside a string, on one line. If `text`, the string's body, is not valid JSON, appends the quoted
/// `string` unchanged.
fn write_unquoted_json(text: &[u8], string: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    json::unescape(text, out);
    if json::validate(out[start..].trim_ascii()).is_err() {
        out.truncate(start);
        return out.extend_from_slice(string);
    }
    // In valid JSON these bytes can only be whitespace between tokens.
    for byte in &mut out[start..] {
        if matches!(byte, b'\n' | b'\r' | b'\x0c') {
            *byte = b' ';
        }
    }
}
