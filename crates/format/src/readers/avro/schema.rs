//! Parses an Avro schema into the compact form that the decoder walks.

use std::collections::HashMap;

use serde_json::Value;

use crate::{
    json,
    logical::{Logical, Temporal, TypeResolver, placeholder},
    writer::InlineBytes,
};

/// An index into [`Schema::types`]. Indexes allow recursive types.
pub type TypeId = usize;

/// One Avro type.
#[derive(Debug)]
pub enum Type {
    Null,
    Boolean,
    /// An `int` or `long`, which may count days or fractions of a second.
    Integer(Option<Temporal>),
    Float,
    Double,
    String,
    /// `bytes`, or a `fixed` of the given size.
    Bytes(Option<usize>, BytesKind),
    /// An enum. Each symbol is stored as a JSON string.
    Enum(Vec<Vec<u8>>),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    /// A record. Each field's name is stored as `"name":`, ready to be copied.
    Record(Vec<(InlineBytes, TypeId)>),
    /// A logical type. The value is decoded as the underlying type, and its JSON is then converted.
    Logical(TypeId, Logical),
}

/// What a `bytes` or `fixed` value holds, which decides how it is written.
#[derive(Clone, Copy, Debug)]
pub enum BytesKind {
    /// Binary data, written as base64.
    Opaque,
    /// UTF-8 text. Bytes are read this way when the job ignores logical types.
    Text,
    /// A decimal with this scale.
    Decimal(i32),
    Uuid,
}

/// A parsed schema: a flat list of types that refer to each other by index.
#[derive(Debug, Default)]
pub struct Schema {
    pub types: Vec<Type>,
    pub root: TypeId,
    /// What it was parsed from.
    pub texts: Vec<String>,
    /// Whether the decoder must search this schema's records for Debezium's placeholder.
    pub may_hold_placeholder: bool,
    /// The records, enums and fixed types, by full name.
    named: HashMap<String, TypeId>,
    resolver: TypeResolver,
}

impl Schema {
    /// Parses the last of `texts`. The earlier texts are its references, which define names that it may use.
    pub fn parse(texts: Vec<String>, resolver: TypeResolver) -> Result<Self, String> {
        let mut schema = Self {
            // With the Debezium envelope the row check reads every row, so the decoder need not search.
            may_hold_placeholder: !resolver.is_debezium && placeholder::may_be_in_avro(&texts),
            resolver,
            ..Self::default()
        };
        for text in &texts {
            // serde_json's nesting limit also bounds the recursion in `add`.
            let tree: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
            schema.root = schema.add(&tree, "")?;
        }
        if schema.types.is_empty() {
            return Err("it is empty".into());
        }
        Ok(Self { texts, ..schema })
    }

    fn push(&mut self, new: Type) -> TypeId {
        self.types.push(new);
        self.types.len() - 1
    }

    /// Adds the type that `tree` describes, and all the types inside it.
    fn add(&mut self, tree: &Value, namespace: &str) -> Result<TypeId, String> {
        let kind = match tree {
            Value::String(name) => name,
            Value::Array(branches) => return self.add_union(branches, namespace),
            _ => match &tree["type"] {
                Value::String(name) => name,
                Value::Null => return Err("a type is missing".into()),
                nested => return self.add(nested, namespace),
            },
        };
        let mut logical = logical_type(tree, self.resolver);
        let new = match kind.as_str() {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" | "long" => Type::Integer(
                match logical.take_if(|l| matches!(l, Logical::Temporal(_))) {
                    Some(Logical::Temporal(temporal)) => Some(temporal),
                    _ => None,
                },
            ),
            "float" => Type::Float,
            "double" => Type::Double,
            "string" => Type::String,
            "bytes" => self.bytes(tree, None, &mut logical),
            "array" if tree.is_object() => Type::Array(self.add(&tree["items"], namespace)?),
            "map" if tree.is_object() => Type::Map(self.add(&tree["values"], namespace)?),
            "record" | "error" | "enum" | "fixed" if tree.is_object() => {
                return self.add_named(kind, tree, namespace);
            }
            name => {
                let found = self
                    .named
                    .get(&full_name(name, namespace))
                    .or(self.named.get(name));
                return found
                    .copied()
                    .ok_or_else(|| format!("the type {name} is not defined"));
            }
        };
        let id = self.push(new);
        Ok(self.with_logical(id, logical))
    }

    /// Wraps a type in its logical type, if it has one.
    fn with_logical(&mut self, id: TypeId, logical: Option<Logical>) -> TypeId {
        logical.map_or(id, |logical| self.push(Type::Logical(id, logical)))
    }

    /// Builds a `bytes` or `fixed` type. A decimal is taken out of `logical`, because the decoder converts it
    /// directly.
    fn bytes(&self, tree: &Value, size: Option<usize>, logical: &mut Option<Logical>) -> Type {
        let kind = match logical.take_if(|logical| matches!(logical, Logical::Decimal(_))) {
            Some(Logical::Decimal(scale)) => BytesKind::Decimal(scale),
            _ if self.resolver.is_ignored => BytesKind::Text,
            _ if size == Some(16) && tree["logicalType"] == "uuid" => BytesKind::Uuid,
            _ => BytesKind::Opaque,
        };
        Type::Bytes(size, kind)
    }

    fn add_union(&mut self, branches: &[Value], namespace: &str) -> Result<TypeId, String> {
        let ids = branches.iter().map(|branch| self.add(branch, namespace));
        let ids = ids.collect::<Result<Vec<_>, _>>()?;
        if ids
            .iter()
            .any(|&id| matches!(self.types[id], Type::Union(_)))
        {
            return Err("a union holds a union".into());
        }
        Ok(self.push(Type::Union(ids)))
    }

    /// Adds a record, enum or fixed type, and registers its name.
    fn add_named(&mut self, kind: &str, tree: &Value, namespace: &str) -> Result<TypeId, String> {
        let name = tree["name"]
            .as_str()
            .ok_or_else(|| format!("a {kind} has no name"))?;
        let name = full_name(name, tree["namespace"].as_str().unwrap_or(namespace));
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let lacks = |part: &str| format!("{name} has no valid {part}");
        let list = |part: &str| tree[part].as_array().ok_or_else(|| lacks(part));
        // The name is registered before the fields are parsed, because they may refer to it.
        let id = self.push(Type::Null);
        self.named.insert(name.clone(), id);
        let mut logical = logical_type(tree, self.resolver);
        self.types[id] = match kind {
            "fixed" => {
                let size = tree["size"].as_u64().and_then(|size| size.try_into().ok());
                self.bytes(tree, Some(size.ok_or_else(|| lacks("size"))?), &mut logical)
            }
            "enum" => {
                let quoted =
                    |symbol: &Value| symbol.is_string().then(|| symbol.to_string().into_bytes());
                let symbols: Option<_> = list("symbols")?.iter().map(quoted).collect();
                Type::Enum(symbols.ok_or_else(|| lacks("symbols"))?)
            }
            _ => {
                let mut fields = Vec::new();
                for field in list("fields")? {
                    let name = field["name"]
                        .as_str()
                        .ok_or_else(|| lacks("name for a field"))?;
                    fields.push((
                        InlineBytes::new(json::member_start(name)),
                        self.add(&field["type"], namespace)?,
                    ));
                }
                Type::Record(fields)
            }
        };
        let id = self.with_logical(id, logical);
        self.named.insert(name, id);
        Ok(id)
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.into()
    } else {
        format!("{namespace}.{name}")
    }
}

/// The logical type of `tree`, if it has one.
///
/// Kafka Connect's converter gives some types both an Avro `logicalType` and a `connect.name`. With Debezium the
/// Connect name wins, because Avro's `timestamp-millis` is an instant, while the source column has no time zone.
pub fn logical_type(tree: &Value, resolver: TypeResolver) -> Option<Logical> {
    let parameter = tree["connect.parameters"]["scale"].as_str();
    let scale = tree["scale"]
        .as_i64()
        .and_then(|scale| scale.try_into().ok())
        .or_else(|| parameter?.parse().ok());
    let kind = tree["type"].as_str().unwrap_or_default();
    let standard = tree["logicalType"]
        .as_str()
        .and_then(|name| resolver.avro(name, scale))
        // The Avro specification says to ignore a logical type that annotates the wrong underlying type.
        .filter(|logical| match logical {
            Logical::Decimal(_) => matches!(kind, "bytes" | "fixed"),
            _ => matches!(kind, "int" | "long"),
        });
    let connect = tree["connect.name"]
        .as_str()
        .and_then(|name| resolver.connect(name, scale, matches!(kind, "string" | "enum")));
    let entry = &tree["items"];
    let is_map = entry["connect.internal.type"] == "MapEntry"
        || entry
            .as_str()
            .or(entry["name"].as_str())
            .is_some_and(|name| name.rsplit('.').next() == Some("MapEntry"));
    if !resolver.is_debezium {
        standard.or(connect)
    } else if is_map && !resolver.is_ignored {
        Some(Logical::Entries)
    } else {
        connect.or(standard)
    }
}
