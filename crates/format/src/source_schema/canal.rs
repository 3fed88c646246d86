//! MySQL's types, as a Canal event names them, as column types.

use routineload_core::ddl::{SourceColumn, SourceSchema, SqlType};

use crate::{
    checks::name_of,
    json::{self, Items},
};

/// `types` is the event's `mysqlType`, a valid object, and `key` its `pkNames`.
pub fn schema(types: &[u8], key: Option<&[u8]>) -> SourceSchema {
    let mut members = Items::new(types);
    let columns = std::iter::from_fn(|| {
        let (name, value) = members.next_member().ok()??;
        let declared = json::string_body(&types[value]).unwrap_or_default();
        Some(SourceColumn {
            name: name_of(name),
            kind: column_type(&String::from_utf8_lossy(declared).to_lowercase()),
            comment: None,
            has_default: false,
        })
    });
    let key = key.and_then(|names| serde_json::from_slice(names).ok());
    SourceSchema {
        columns: columns.collect(),
        key: key.unwrap_or_default(),
    }
}

/// Some releases of Canal, and TiCDC, give a type without its sizes.
fn column_type(declared: &str) -> SqlType {
    let mut parts = declared
        .split(['(', ',', ')', ' '])
        .filter(|part| !part.is_empty());
    let name = parts.next().unwrap_or_default();
    let [size, scale] = [(); 2].map(|()| parts.next().and_then(|size| size.parse::<u32>().ok()));
    let integer = |bits: u32| SqlType::Integer(bits << u32::from(declared.contains("unsigned")));
    match (name, size) {
        ("tinyint" | "bool" | "boolean", _) => integer(8),
        ("smallint", _) => integer(16),
        ("mediumint" | "year", _) => SqlType::Integer(32),
        ("int" | "integer", _) => integer(32),
        ("bigint", _) => integer(64),
        ("bit", Some(..64)) => SqlType::Integer(64),
        ("bit", _) => SqlType::Integer(128),
        ("float", None) => SqlType::Float,
        ("float" | "double" | "real", _) => SqlType::Double,
        ("decimal" | "numeric", Some(_)) => SqlType::decimal(size, scale.unwrap_or(0) as i32),
        ("date", _) => SqlType::Date,
        ("datetime" | "timestamp", _) => SqlType::DateTime(size.unwrap_or(6).min(6)),
        ("char" | "varchar", Some(length)) => SqlType::characters(length),
        ("tinytext" | "text" | "mediumtext" | "longtext", _) => SqlType::Text,
        ("json", _) => SqlType::Json,
        _ => SqlType::UnsizedText,
    }
}
