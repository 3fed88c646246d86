//! The name of the source table that a change event comes from.

use super::input_keys::name_of;
use crate::json::{self, Key};

/// The JSON values that name an event's database, schema and table.
pub type SourceName<'a> = [Option<&'a [u8]>; 3];

/// The text of a JSON string. Any other value gives an empty string.
fn string_text(value: Option<&[u8]>) -> String {
    let raw = value.and_then(json::string_body).unwrap_or_default();
    name_of(Key { raw, escaped: true })
}

/// The source table's qualified name, such as `shop.orders`.
pub fn full_name(source: SourceName<'_>) -> String {
    let mut parts = source.map(string_text).to_vec();
    parts.retain(|part| !part.is_empty());
    parts.join(".")
}

/// The source table's own name. GoldenGate gives only the qualified one.
pub fn bare_name(source: SourceName<'_>) -> String {
    let name = string_text(source[2]);
    match (source, name.rsplit_once('.')) {
        ([None, None, _], Some((_, last))) => last.into(),
        _ => name,
    }
}
