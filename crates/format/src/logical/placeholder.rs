//! Recognizes Debezium's placeholder for an unavailable value.
//!
//! PostgreSQL omits a large (TOASTed) value from its log if an update did not change it. Debezium sends a placeholder
//! instead, encoded to suit the column's type. Loading the placeholder would overwrite the real value.

use std::fmt::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use routineload_core::config::values::OnOutOfRange;

use super::text::Temporal;
use crate::{
    error::IN_MEMORY,
    json::{self, Items},
};

pub const TEXT: &str = "__debezium_unavailable_value";
/// The placeholder in a `uuid[]` column, which is Java's `UUID.nameUUIDFromBytes` of [`TEXT`].
const UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

/// Whether Kafka Connect wrote these schemas, so that their records may be Debezium's rows.
pub fn may_be_in_avro(schemas: &[String]) -> bool {
    schemas.iter().any(|text| text.contains("\"connect."))
}

/// Every known encoding of the placeholder.
pub struct Placeholder {
    /// The encodings that are strings, as they appear between JSON quotes.
    strings: Vec<Vec<u8>>,
    /// The encodings that are arrays, with one element for each byte of [`TEXT`]. The elements are numbers, or the
    /// dates and times that a schema converts those numbers to.
    arrays: Vec<Vec<Vec<u8>>>,
}

impl Placeholder {
    pub fn new() -> Self {
        let mut hex = String::new();
        for byte in TEXT.bytes() {
            write!(hex, "{byte:02x}").expect(IN_MEMORY);
        }
        let strings = [
            TEXT.into(),
            BASE64_STANDARD.encode(TEXT),
            hex,
            UUID.into(),
            // An hstore, as JSON in a string.
            format!(r#"{{\"{TEXT}\":\"{TEXT}\"}}"#),
        ];
        let converted = |temporal: Temporal| {
            let element = |byte: u8| {
                let mut json = Vec::new();
                temporal.write_quoted(byte.into(), OnOutOfRange::Fail, &mut json);
                json
            };
            TEXT.bytes().map(element).collect()
        };
        let temporals = [Temporal::Time, Temporal::DateTime, Temporal::Instant]
            .into_iter()
            .flat_map(|temporal| [3, 6, 9].map(temporal))
            .chain([Temporal::Date]);
        let numbers = TEXT.bytes().map(|byte| byte.to_string().into_bytes());
        Self {
            strings: strings.map(String::into_bytes).into(),
            arrays: temporals
                .map(converted)
                .chain([numbers.collect()])
                .collect(),
        }
    }

    fn is_text(&self, text: &[u8]) -> bool {
        self.strings.iter().any(|spelling| spelling == text)
    }

    /// Whether the valid JSON `value` as a whole is the placeholder.
    pub fn is(&self, value: &[u8]) -> bool {
        let is_string =
            |value: &[u8]| json::string_body(value).is_some_and(|text| self.is_text(text));
        let mut items = Items::new(value);
        match value {
            _ if value.len() < TEXT.len() => false,
            // An hstore as a map.
            [b'{', ..] => {
                matches!(items.next_member(), Ok(Some((key, _))) if key.raw == TEXT.as_bytes())
            }
            [b'[', ..] => {
                self.arrays.iter().any(|array| has_elements(value, array))
                    || matches!(items.next_element(), Ok(Some(first)) if is_string(&value[first.clone()]))
                        && matches!(items.next_element(), Ok(None))
            }
            _ => is_string(value),
        }
    }

    /// Whether the valid JSON `value` is the placeholder, or holds it at any depth.
    pub fn is_in(&self, value: &[u8]) -> bool {
        let mut items = Items::new(value);
        match value {
            _ if value.len() < TEXT.len() => false,
            [b'{', ..] => std::iter::from_fn(|| items.next_member().ok()?)
                .any(|(_, range)| self.is_in(&value[range])),
            [b'[', ..] => {
                self.arrays.iter().any(|array| has_elements(value, array))
                    || std::iter::from_fn(|| items.next_element().ok()?)
                        .any(|range| self.is_in(&value[range]))
            }
            _ => json::string_body(value).is_some_and(|text| self.is_text(text)),
        }
    }
}

fn has_elements(array: &[u8], expected: &[Vec<u8>]) -> bool {
    // This early exit avoids scanning a large first element once for each encoding.
    if !array[1..].trim_ascii_start().starts_with(&expected[0]) {
        return false;
    }
    let mut items = Items::new(array);
    std::iter::from_fn(|| items.next_element().ok()?)
        .map(|range| &array[range])
        .eq(expected.iter().map(Vec::as_slice))
}
