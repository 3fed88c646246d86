//! Kafka Connect's types, which Debezium uses too, as column types.

use routineload_core::ddl::{SourceColumn, SqlType};
use serde_json::Value;

use super::Language;
use crate::logical::{Logical, Temporal, TypeResolver};

/// Holds a time of day or a duration, and a timestamp with nanoseconds, which `DATETIME` would round.
const TIME_TEXT: SqlType = SqlType::Varchar(48);

/// The schemas of Kafka Connect's `JsonConverter`.
pub struct Connect(pub TypeResolver);

impl<'a> Language<'a> for Connect {
    type Type = &'a Value;

    fn fields(&self, of: &'a Value) -> Option<Vec<(&'a str, &'a Value)>> {
        let fields = of["fields"].as_array()?.iter();
        fields
            .map(|field| Some((field["field"].as_str()?, field)))
            .collect()
    }

    fn items(&self, of: &'a Value) -> Option<&'a Value> {
        of.get("items")
    }

    fn column(&self, name: &str, field: &Value) -> SourceColumn {
        let comment = field["parameters"][COMMENT]
            .as_str()
            .or(field["doc"].as_str());
        SourceColumn {
            name: name.into(),
            kind: self.column_type(field),
            comment: comment.map(Into::into),
            has_default: field["optional"] == false || !field["default"].is_null(),
        }
    }
}

/// The parameter that holds a column's comment, under Debezium's `include.schema.comments`.
pub const COMMENT: &str = "__debezium.source.column.comment";

impl Connect {
    /// serde_json's nesting limit bounds the recursion.
    fn column_type(&self, schema: &Value) -> SqlType {
        if let Some(items) = self.items(schema) {
            return SqlType::array(self.column_type(items));
        }
        let kind = schema["type"].as_str().unwrap_or_default();
        let name = schema["name"].as_str().unwrap_or_default();
        let parameters = &schema["parameters"];
        let logical = self
            .0
            .connect(name, number(parameters, "scale"), kind == "string");
        column_type(kind, name, parameters, logical.as_ref())
    }
}

/// A parameter's value. Kafka Connect writes all of them as text.
pub fn number<T: std::str::FromStr>(parameters: &Value, name: &str) -> Option<T> {
    parameters[name].as_str()?.parse().ok()
}

/// The column type for a Connect schema with this type, name and parameters. `logical` is the conversion
/// that its values get.
pub fn column_type(
    kind: &str,
    name: &str,
    parameters: &Value,
    logical: Option<&Logical>,
) -> SqlType {
    match (logical, kind) {
        (Some(Logical::Temporal(temporal) | Logical::Zoneless(temporal)), _) => match *temporal {
            Temporal::Date => SqlType::Date,
            Temporal::DateTime(digits @ ..=6) | Temporal::Instant(digits @ ..=6) => {
                SqlType::DateTime(digits)
            }
            Temporal::Time(_) | Temporal::DateTime(_) | Temporal::Instant(_) => TIME_TEXT,
        },
        (Some(Logical::NanoTimestamp), _) => TIME_TEXT,
        (Some(Logical::Zoned), _) => SqlType::DateTime(6),
        (Some(&Logical::Decimal(scale)), _) => {
            SqlType::decimal(number(parameters, "connect.decimal.precision"), scale)
        }
        (Some(Logical::Bits), _) => match number(parameters, "length") {
            Some(0..64_u32) => SqlType::Integer(64),
            Some(64..128) => SqlType::Integer(128),
            _ => SqlType::UnsizedText,
        },
        (Some(Logical::VariableDecimal | Logical::Unusable(_)), _) | (None, "bytes") => {
            SqlType::UnsizedText
        }
        (None, "boolean") => SqlType::Boolean,
        (None, "int8") => SqlType::Integer(8),
        (None, "int16") => SqlType::Integer(16),
        (None, "int32") => SqlType::Integer(32),
        (None, "int64") => SqlType::Integer(64),
        (None, "float" | "float32") => SqlType::Float,
        (None, "double" | "float64") => SqlType::Double,
        (None, "string") if name != "io.debezium.data.Json" => text_type(name, parameters),
        (Some(Logical::Entries) | None, _) => SqlType::Json,
    }
}

/// Debezium gives a column's own type and length only under `column.propagate.source.type`.
fn text_type(name: &str, parameters: &Value) -> SqlType {
    let source_type = parameters["__debezium.source.column.type"].as_str();
    let source_type = source_type.unwrap_or_default().to_uppercase();
    match number(parameters, "__debezium.source.column.length") {
        _ if name == "io.debezium.data.Uuid" => SqlType::Varchar(36),
        Some(length) if source_type.contains("CHAR") => SqlType::characters(length),
        _ if source_type.ends_with("TEXT") => SqlType::Text,
        _ => SqlType::UnsizedText,
    }
}
