//! Infers a column for each field of rows that have no schema. Each type holds every sampled value, with room to spare.

use std::{collections::BTreeMap, fmt, sync::LazyLock};

use regex::Regex;
use routineload_core::ddl::{SourceColumn, SqlType};
use serde::{
    Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// The most digits of a `DECIMAL`.
const MAX_DIGITS: usize = 38;
/// The digits after the point that a `DECIMAL` gets at least, for values that the sample lacks.
const SCALE: usize = 9;
/// The most significant digits that a program prints of a double.
const DOUBLE_DIGITS: usize = 17;

/// A date, and perhaps a time. One with a zone stays text, because no column type keeps the zone.
static LOCAL_TIME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}:[0-9]{2}:[0-5][0-9](\.[0-9]{1,6})?)?$")
        .expect("a valid pattern")
});

/// What a field's values have in common.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Values {
    Null,
    Boolean,
    Number(Digits),
    Date,
    DateTime,
    ZonedTime,
    Nested,
    Text,
}

/// The most digits of some numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Digits {
    whole: usize,
    scale: usize,
    significant: usize,
    fits_i64: bool,
    has_exponent: bool,
}

impl Digits {
    fn of(number: &str) -> Self {
        let (mantissa, exponent) = number.split_once(['e', 'E']).unzip();
        let mantissa = mantissa.unwrap_or(number).trim_start_matches('-');
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        Self {
            whole: whole.len(),
            scale: fraction.len(),
            significant: format!("{whole}{fraction}").trim_matches('0').len(),
            fits_i64: number.parse::<i64>().is_ok(),
            has_exponent: exponent.is_some(),
        }
    }

    fn column_type(self) -> SqlType {
        let decimal = |scale: usize| {
            (!self.has_exponent && self.scale <= scale && self.whole + scale <= MAX_DIGITS)
                .then(|| SqlType::decimal(None, scale as i32))
        };
        match decimal(0) {
            _ if self.fits_i64 => SqlType::Integer(64),
            Some(_) => SqlType::Integer(128),
            None => decimal(SCALE)
                .or((self.significant <= DOUBLE_DIGITS).then_some(SqlType::Double))
                .or(decimal(self.scale))
                .unwrap_or(SqlType::UnsizedText),
        }
    }
}

impl Values {
    /// `value` is JSON. In CSV, a number is text too.
    fn of(value: &str, is_csv: bool) -> Self {
        match value.as_bytes() {
            b"null" => Self::Null,
            b"true" | b"false" => Self::Boolean,
            [b'{' | b'[', ..] => Self::Nested,
            [b'"', ..] => {
                let text = value.trim_matches('"');
                let is_number = text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
                    && text.trim() == text
                    && text.parse::<serde_json::Number>().is_ok();
                match LOCAL_TIME
                    .captures(text)
                    .filter(|_| text.parse::<jiff::civil::DateTime>().is_ok())
                {
                    Some(parts) => parts.get(1).map_or(Self::Date, |_| Self::DateTime),
                    None if is_csv && is_number => Self::Number(Digits::of(text)),
                    None if text.parse::<jiff::Timestamp>().is_ok() => Self::ZonedTime,
                    None => Self::Text,
                }
            }
            _ => Self::Number(Digits::of(value)),
        }
    }

    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Null, only) | (only, Self::Null) => only,
            (Self::Date, Self::DateTime) | (Self::DateTime, Self::Date) => Self::DateTime,
            (Self::Number(a), Self::Number(b)) => Self::Number(Digits {
                whole: a.whole.max(b.whole),
                scale: a.scale.max(b.scale),
                significant: a.significant.max(b.significant),
                fits_i64: a.fits_i64 && b.fits_i64,
                has_exponent: a.has_exponent || b.has_exponent,
            }),
            _ if self == other => self,
            _ => Self::Text,
        }
    }

    fn column_type(self) -> SqlType {
        match self {
            Self::Boolean => SqlType::Boolean,
            Self::Number(digits) => digits.column_type(),
            Self::Date => SqlType::Date,
            Self::DateTime => SqlType::DateTime(6),
            Self::Nested => SqlType::Json,
            Self::Null | Self::ZonedTime | Self::Text => SqlType::UnsizedText,
        }
    }
}

/// The columns for these rows, each a JSON object, in the order in which their fields first occur.
pub fn infer(rows: &[String], is_csv: bool) -> Vec<SourceColumn> {
    let mut fields = Vec::new();
    // Columns are matched in any letter case.
    let mut indexes = BTreeMap::new();
    for (name, value) in rows.iter().flat_map(|row| members(row)) {
        let index = *indexes.entry(name.to_lowercase()).or_insert(fields.len());
        if index == fields.len() {
            fields.push((name, Values::Null));
        }
        fields[index].1 = fields[index].1.join(Values::of(value.get(), is_csv));
    }
    let column = |(name, values): (String, Values)| SourceColumn {
        name,
        kind: values.column_type(),
        comment: (values == Values::ZonedTime)
            .then(|| "Times with a zone, which DATETIME would not keep".into()),
        has_default: false,
    };
    fields.into_iter().map(column).collect()
}

/// The members of a JSON object, in order and with their numbers as written. Anything else has none.
pub(super) fn members(object: &str) -> Vec<(String, &RawValue)> {
    struct InOrder;
    impl<'a> Visitor<'a> for InOrder {
        type Value = Vec<(String, &'a RawValue)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    serde_json::Deserializer::from_str(object)
        .deserialize_map(InOrder)
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use routineload_core::config::rows::Dialect;

    use super::*;

    fn type_of(values: &[&str], is_csv: bool) -> String {
        let rows: Vec<_> = values
            .iter()
            .zip(["a", "A"].iter().cycle())
            .map(|(value, name)| format!(r#"{{"{name}": {value} }}"#))
            .collect();
        let [column] = &infer(&rows, is_csv)[..] else {
            panic!("one column")
        };
        column.kind.sql(Dialect::Doris)
    }

    #[test]
    fn a_type_holds_every_sampled_value() {
        for (values, expected) in [
            (&["null", "true"][..], "BOOLEAN"),
            (&["1", "-9223372036854775808"], "BIGINT"),
            (&["1", "18446744073709551615"], "LARGEINT"),
            (&["1", "19.90"], "DECIMAL(38,9)"),
            (&["0.30000000000000004"], "DOUBLE"),
            (&["1", "1e-7"], "DOUBLE"),
            (&["9007199254740993123", "0.1234567891"], "DECIMAL(38,10)"),
            (&["9007199254740993123", "1e-7"], "STRING"),
            (&[r#""2024-02-29""#], "DATE"),
            (
                &[r#""2024-02-29""#, r#""2024-02-29T23:59:59.5""#],
                "DATETIME(6)",
            ),
            (&[r#""2023-02-29""#], "STRING"),
            (&[r#""2024-02-29T23:59:59Z""#], "STRING"),
            (&[r#""2024-02-29 23:59:59.123456789""#], "STRING"),
            (&["{}", "[1]"], "JSON"),
            (&["1", r#""1""#], "STRING"),
            (&["null"], "STRING"),
        ] {
            assert_eq!(type_of(values, false), expected, "{values:?}");
        }
    }

    #[test]
    fn a_csv_field_is_a_number_only_if_that_keeps_it_as_written() {
        assert_eq!(type_of(&[r#""-5""#, "null"], true), "BIGINT");
        for text in [r#""007""#, r#""+1""#, r#""1 ""#, r#""1,5""#] {
            assert_eq!(type_of(&[text], true), "STRING", "{text}");
        }
    }
}
