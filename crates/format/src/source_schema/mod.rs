//! Reads the columns, types and key that a message declares for its rows.
//!
//! | Module | Reads |
//! |---|---|
//! | [`connect`] | the schema in Kafka Connect's JSON envelope |
//! | [`avro`], [`protobuf`] | the schema that the message was decoded with |
//! | [`canal`] | `mysqlType` and `pkNames` in a Canal event |

mod avro;
mod canal;
mod connect;
mod protobuf;

use std::collections::BTreeSet;

use routineload_core::{
    config::{
        path::Step,
        rows::{Envelope, RowPlan},
    },
    ddl::{SourceColumn, SourceSchema},
    warehouse::same_name,
};

use crate::{
    checks::{ADDED_FIELDS, name_of},
    json::{self, Items, PathExtractor, PathId},
    logical::{TypeResolver, connect::has_schema},
    readers::{MessageType, Schema, protobuf::Kind as ProtobufKind},
    text::trim,
};

/// A schema is parsed into a tree, which takes many times its size in memory.
const MAX_SCHEMA_BYTES: usize = 1 << 20;

/// What a document says about its rows.
pub enum Found {
    /// Its schema is one that [`SchemaReader::pass`] was called for.
    Passed,
    Schema(SourceSchema),
    NoSchema,
    /// It has a schema that gives no columns, for this reason.
    Unreadable(String),
}

/// A schema language.
trait Language<'a> {
    type Type: Copy;

    /// The fields of a record with their types, or `None` for any other type.
    fn fields(&self, of: Self::Type) -> Option<Vec<(&'a str, Self::Type)>>;
    /// The element type of an array, or `None` for any other type.
    fn items(&self, of: Self::Type) -> Option<Self::Type>;
    /// The column for one of [`Self::fields`].
    fn column(&self, name: &str, field: Self::Type) -> SourceColumn;
}

/// Finds the schema of each message, and remembers those that the table is known to hold.
pub struct SchemaReader {
    resolver: TypeResolver,
    /// The paths from a schema's root to its rows.
    roots: Vec<Vec<Step>>,
    /// Whether rows have the fields that flattening adds, which get no columns.
    is_flattened: bool,
    kind: Kind,
    /// The schema text of the last JSON document, and of the last one that passed.
    current: Vec<u8>,
    passed: Vec<u8>,
}

/// Where the job's messages have their schemas.
enum Kind {
    /// Plain JSON has none.
    Plain,
    Connect(PathExtractor, PathId),
    /// The paths of `mysqlType` and `pkNames`.
    Canal(PathExtractor, [PathId; 2]),
    /// Avro or Protobuf.
    Binary {
        current: MessageType,
        passed: BTreeSet<MessageType>,
    },
}

impl SchemaReader {
    pub fn new(plan: &RowPlan) -> Self {
        let mut roots: Vec<_> = plan.roots.iter().map(|root| root.steps.clone()).collect();
        let payload = Step::Key("payload".into());
        let is_in_payload =
            !roots.is_empty() && roots.iter().all(|steps| steps.first() == Some(&payload));
        let mut extractor = PathExtractor::default();
        let kind = match plan.envelope {
            _ if plan.format.language().is_some() => Kind::Binary {
                current: MessageType::default(),
                passed: BTreeSet::new(),
            },
            Some(Envelope::Canal) => {
                let paths = ["mysqlType", "pkNames"].map(|key| extractor.add_key(key, false));
                Kind::Canal(extractor, paths)
            }
            Some(Envelope::Maxwell | Envelope::Ogg) => Kind::Plain,
            None if !is_in_payload => Kind::Plain,
            Some(Envelope::Debezium | Envelope::DebeziumFlattened) | None => {
                // The schema describes the payload.
                for steps in &mut roots {
                    steps.remove(0);
                }
                let schema = extractor.add_key("schema", false);
                Kind::Connect(extractor, schema)
            }
        };
        let under = |key: &str| vec![vec![Step::Key(key.into())]];
        let roots = match plan.envelope {
            Some(Envelope::Debezium | Envelope::Ogg) => under("after"),
            Some(Envelope::Canal | Envelope::Maxwell) => under("data"),
            Some(Envelope::DebeziumFlattened) | None if roots.is_empty() => vec![Vec::new()],
            _ => roots,
        };
        Self {
            resolver: TypeResolver::new(plan),
            roots,
            is_flattened: plan.envelope == Some(Envelope::DebeziumFlattened),
            kind,
            current: Vec::new(),
            passed: Vec::new(),
        }
    }

    /// Reads the schema of the first document in `value`, and moves `value` past that document. `decoded` is the
    /// type and the schema of a binary value. `key` is the message's key, as JSON if it was binary.
    pub fn read(
        &mut self,
        value: &mut &[u8],
        decoded: Option<(MessageType, &Schema)>,
        key: Option<&[u8]>,
    ) -> Found {
        let message = std::mem::take(value);
        let columns = match &mut self.kind {
            Kind::Plain => return Found::NoSchema,
            Kind::Binary { current, passed } => {
                let Some((kind, schema)) = decoded else {
                    return Found::NoSchema;
                };
                *current = kind;
                match schema {
                    _ if passed.contains(current) => return Found::Passed,
                    Schema::Avro(schema) => avro::Avro::parse(&schema.texts, self.resolver)
                        .and_then(|avro| row_columns(&&avro, avro.root(), &self.roots)),
                    Schema::Protobuf(schema) => {
                        let root = (ProtobufKind::Message(kind.index), None);
                        row_columns(&protobuf::Protobuf(schema), root, &self.roots)
                    }
                    Schema::Json => return Found::NoSchema,
                }
            }
            Kind::Connect(extractor, path) => {
                let document = first_document(extractor, message, value);
                let schema = document.and_then(|document| extractor.get(*path, document));
                let Some(schema) = schema.filter(|schema| schema.starts_with(b"{")) else {
                    return Found::NoSchema;
                };
                if schema == self.passed {
                    return Found::Passed;
                }
                schema.clone_into(&mut self.current);
                let tree =
                    (schema.len() <= MAX_SCHEMA_BYTES).then(|| serde_json::from_slice(schema).ok());
                let language = connect::Connect(self.resolver);
                tree.flatten()
                    .and_then(|tree| row_columns(&language, &tree, &self.roots))
            }
            Kind::Canal(extractor, paths) => {
                let document = first_document(extractor, message, value);
                let [types, key] = paths.map(|path| extractor.get(path, document?));
                let Some(types) = types.filter(|types| types.starts_with(b"{")) else {
                    return Found::NoSchema;
                };
                if types == self.passed {
                    return Found::Passed;
                }
                types.clone_into(&mut self.current);
                return Found::Schema(canal::schema(types, key));
            }
        };
        match columns {
            Some(mut columns) => {
                columns.retain(|column| !self.is_flattened || !ADDED_FIELDS.contains(&&*column.name));
                let key = key.map(key_names).unwrap_or_default();
                Found::Schema(SourceSchema { columns, key })
            }
            None => Found::Unreadable(
                "the message's schema has no record where its rows are, so their columns are not known".into(),
            ),
        }
    }

    /// Records that the table holds the schema that was read last.
    pub fn pass(&mut self) {
        if let Kind::Binary { current, passed } = &mut self.kind {
            passed.insert(*current);
        } else {
            self.passed.clone_from(&self.current);
        }
    }
}

/// Has `extractor` read the first document of `message`. Sets `rest` to the documents after it.
fn first_document<'a>(
    extractor: &mut PathExtractor,
    message: &'a [u8],
    rest: &mut &'a [u8],
) -> Option<&'a [u8]> {
    let message = trim(message);
    if extractor.read(message).is_ok() {
        return Some(message);
    }
    let (document, after) = json::split_document(message)?;
    *rest = after;
    extractor.read(document).ok().map(|()| document)
}

/// The columns of the records at `roots`. An array in a row's place stands for its elements.
fn row_columns<'a, L: Language<'a>>(
    language: &L,
    schema: L::Type,
    roots: &[Vec<Step>],
) -> Option<Vec<SourceColumn>> {
    let mut columns: Vec<SourceColumn> = Vec::new();
    for steps in roots {
        let found = steps.iter().try_fold(schema, |outer, step| match step {
            Step::Key(key) => Some(
                language
                    .fields(outer)?
                    .into_iter()
                    .find(|(name, _)| name == key)?
                    .1,
            ),
            Step::Index(_) => language.items(outer),
        });
        let row = found.map(|found| language.items(found).unwrap_or(found));
        let known = columns.len();
        for (name, field) in row.and_then(|row| language.fields(row)).unwrap_or_default() {
            if !columns[..known]
                .iter()
                .any(|column| same_name(&column.name, name))
            {
                columns.push(language.column(name, field));
            }
        }
    }
    (!columns.is_empty()).then_some(columns)
}

/// The names in a message's key, in order, if the key is an object.
fn key_names(key: &[u8]) -> Vec<String> {
    fn members(object: &[u8]) -> Vec<(String, &[u8])> {
        let mut items = Items::new(object);
        let next = || {
            items
                .next_member()
                .ok()?
                .map(|(key, value)| (name_of(key), &object[value]))
        };
        if object.starts_with(b"{") {
            std::iter::from_fn(next).collect()
        } else {
            Vec::new()
        }
    }
    let mut found = members(trim(key));
    if has_schema(key) {
        let payload = found.iter().find(|(name, _)| name == "payload");
        found = payload
            .map(|(_, object)| members(object))
            .unwrap_or_default();
    }
    // Debezium adds this field to the key, and not to the row, when it sends several tables to one topic.
    found.retain(|(name, _)| name != "__dbz__physicalTableIdentifier");
    found.into_iter().map(|(name, _)| name).collect()
}
