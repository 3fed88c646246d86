//! Avro's types as column types. Kafka Connect's converter keeps its own type names in extra attributes.

use std::collections::HashMap;

use routineload_core::ddl::{SourceColumn, SqlType};
use serde_json::Value;

use super::{Language, connect};
use crate::{logical::TypeResolver, readers::avro_logical_type};

/// A writer's schema, with the schemas that it refers to.
pub struct Avro {
    root: Value,
    /// The records, enums and fixed types, by full name and by bare name.
    named: HashMap<String, Value>,
    resolver: TypeResolver,
}

impl Avro {
    /// Parses the last of `texts`. The others are its references.
    pub fn parse(texts: &[String], resolver: TypeResolver) -> Option<Self> {
        let (mut root, mut named) = (Value::Null, HashMap::new());
        for text in texts {
            root = serde_json::from_str(text).ok()?;
            move_named_types(&mut root, "", &mut named);
        }
        Some(Self {
            root,
            named,
            resolver,
        })
    }

    pub fn root(&self) -> &Value {
        &self.root
    }

    /// The definition of a type, or of a field's type. A union of null and one other type is that type.
    fn resolve<'a>(&'a self, kind: &'a Value) -> &'a Value {
        match kind {
            Value::String(name) => self.named.get(name).unwrap_or(kind),
            Value::Array(branches) => {
                let mut present = branches.iter().filter(|branch| *branch != "null");
                match (present.next(), present.next()) {
                    (Some(only), None) => self.resolve(only),
                    _ => kind,
                }
            }
            // A field, or an object that only wraps a type.
            _ => match &kind["type"] {
                Value::String(name)
                    if kind.get("name").is_none() && !self.named.contains_key(name) =>
                {
                    kind
                }
                Value::Null => kind,
                inner => self.resolve(inner),
            },
        }
    }

    fn column_type(&self, field: &Value) -> SqlType {
        let schema = self.resolve(field);
        let logical = avro_logical_type(schema, self.resolver);
        if let (None, Some(items)) = (&logical, schema.get("items")) {
            return SqlType::array(self.column_type(items));
        }
        let kind = match schema.as_str().or(schema["type"].as_str()) {
            Some("int") => schema["connect.type"].as_str().unwrap_or("int32"),
            Some("long") => "int64",
            Some("fixed") => "bytes",
            // Only text holds the values of every branch of a union.
            Some("enum" | "null") | None => "string",
            Some(other) => other,
        };
        let mut parameters = schema["connect.parameters"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        if let Some(precision) = schema["precision"].as_u64() {
            parameters.insert(
                "connect.decimal.precision".into(),
                precision.to_string().into(),
            );
        }
        let name = schema["connect.name"].as_str().unwrap_or_default();
        connect::column_type(kind, name, &parameters.into(), logical.as_ref())
    }
}

impl<'a> Language<'a> for &'a Avro {
    type Type = &'a Value;

    fn fields(&self, of: &'a Value) -> Option<Vec<(&'a str, &'a Value)>> {
        let fields = self.resolve(of)["fields"].as_array()?.iter();
        fields
            .map(|field| Some((field["name"].as_str()?, field)))
            .collect()
    }

    fn items(&self, of: &'a Value) -> Option<&'a Value> {
        self.resolve(of).get("items")
    }

    fn column(&self, name: &str, field: &Value) -> SourceColumn {
        let from_source = self.resolve(field)["connect.parameters"][connect::COMMENT].as_str();
        SourceColumn {
            name: name.into(),
            kind: self.column_type(field),
            comment: from_source.or(field["doc"].as_str()).map(Into::into),
            has_default: !field["type"].is_array() || !field["default"].is_null(),
        }
    }
}

/// Moves each definition of a named type into `named`, and leaves its full name in its place.
fn move_named_types(kind: &mut Value, namespace: &str, named: &mut HashMap<String, Value>) {
    if let Value::Array(branches) = kind {
        for branch in branches {
            move_named_types(branch, namespace, named);
        }
        return;
    }
    let is_named = matches!(
        kind["type"].as_str(),
        Some("record" | "error" | "enum" | "fixed")
    );
    let name = kind["name"].as_str().filter(|_| is_named).map(|name| {
        let namespace = kind["namespace"].as_str().unwrap_or(namespace);
        let (namespace, bare) = name.rsplit_once('.').unwrap_or((namespace, name));
        (namespace.to_owned(), bare.to_owned())
    });
    let inner_namespace = name.as_ref().map_or(namespace, |(namespace, _)| namespace);
    for part in ["type", "fields", "items", "values"] {
        if let Some(inner) = kind.get_mut(part) {
            move_named_types(inner, inner_namespace, named);
        }
    }
    if let Some((namespace, bare)) = name {
        let full = format!("{namespace}.{bare}");
        let definition = std::mem::replace(kind, full.as_str().into());
        named.insert(bare, definition.clone());
        named.insert(full, definition);
    }
}
