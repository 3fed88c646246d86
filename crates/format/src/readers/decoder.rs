//! Decodes the binary formats to JSON text. It finds each message's schema, and keeps those that it has been given.

use std::collections::BTreeMap;

use routineload_core::{
    Fault, Reason,
    config::{
        rows::{Format, RowPlan},
        values::OnOutOfRange,
        writer_schema::{FixedSchema, Framing, Language, RegisteredSchema, SchemaId},
    },
    topic::Record,
};

use super::{
    avro::{self, AvroDecoder},
    framing::{self, Framed, Part},
    protobuf::{self, ProtobufDecoder},
};
use crate::{
    error::{EncodeError, bad_row},
    json,
    limits::check_input_size,
    logical::TypeResolver,
    text::{BOM, trim, validate_utf8},
};

/// The size at which the schema cache is emptied.
const MAX_SCHEMAS: usize = 256;

/// The decoder of an Avro or Protobuf job.
pub struct Decoder {
    language: Language,
    schemas: Schemas,
    resolver: TypeResolver,
    avro: AvroDecoder,
    protobuf: ProtobufDecoder,
}

enum Schemas {
    Registered {
        framing: Framing,
        /// Each parsed schema, or the reason why it cannot be used.
        by_id: BTreeMap<SchemaId, Result<Schema, String>>,
        /// The id of the schema that was added last.
        newest: Option<SchemaId>,
    },
    /// The schema and its Protobuf message type. It is `None` in the operator, which needs only the rows' layout.
    Fixed(Option<(Schema, usize)>),
}

/// A parsed schema.
pub enum Schema {
    Avro(avro::Schema),
    Protobuf(protobuf::Schema),
    /// Only a key can have a JSON Schema.
    Json,
}

/// The type of a message: its schema's id, if it is from a registry, and its Protobuf message type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MessageType {
    id: Option<SchemaId>,
    pub index: usize,
}

/// What decoding found out about a message.
#[derive(Clone, Copy)]
pub struct Decoded {
    pub kind: MessageType,
    /// Whether it is an object with the keys that all messages of its type have.
    pub has_usual_keys: bool,
    /// Whether it has a value that must not reach a column: a failed conversion, or Debezium's placeholder.
    pub needs_row_check: bool,
}

impl Decoder {
    /// Returns `None` if the job's format is text. Fails if its fixed schema is not valid.
    pub fn new(plan: &RowPlan) -> Result<Option<Self>, Fault> {
        Self::with(plan, TypeResolver::new(plan), plan.values.on_out_of_range)
    }

    /// A decoder whose output does not depend on the job's options for values.
    pub fn for_routing(plan: &RowPlan) -> Result<Option<Self>, Fault> {
        Self::with(plan, TypeResolver::default(), OnOutOfRange::default())
    }

    fn with(
        plan: &RowPlan,
        resolver: TypeResolver,
        on_out_of_range: OnOutOfRange,
    ) -> Result<Option<Self>, Fault> {
        let Some(language) = plan.format.language() else {
            return Ok(None);
        };
        let schemas = match &plan.format {
            Format::Fixed(fixed) => Schemas::Fixed(parse_fixed(fixed, resolver)?),
            _ => Schemas::Registered {
                framing: plan.framing.unwrap_or_default(),
                by_id: BTreeMap::new(),
                newest: None,
            },
        };
        Ok(Some(Self {
            language,
            schemas,
            resolver,
            avro: AvroDecoder::new(on_out_of_range),
            protobuf: ProtobufDecoder::new(on_out_of_range),
        }))
    }

    /// Parses and keeps a schema from the registry. Returns it if it is usable.
    pub fn add(&mut self, id: SchemaId, schema: RegisteredSchema) -> Option<&Schema> {
        let Schemas::Registered { by_id, newest, .. } = &mut self.schemas else {
            return None;
        };
        if by_id.len() >= MAX_SCHEMAS {
            // The newest schema stays, because one message can need two: one for its key and one for its value.
            by_id.retain(|&id, _| Some(id) == *newest);
        }
        *newest = Some(id);
        let parsed = match schema {
            RegisteredSchema::Avro(texts) => {
                avro::Schema::parse(texts, self.resolver).map(Schema::Avro)
            }
            RegisteredSchema::Protobuf(files) => {
                protobuf::Schema::of_registered(files, self.resolver).map(Schema::Protobuf)
            }
            RegisteredSchema::Json => Ok(Schema::Json),
            RegisteredSchema::Unusable(why) => Err(why),
        };
        by_id.insert(id, parsed);
        by_id[&id].as_ref().ok()
    }

    /// The schema of a type that was just decoded. [`MessageType::default`] gives a fixed schema.
    pub fn schema(&self, kind: MessageType) -> Option<&Schema> {
        match &self.schemas {
            Schemas::Registered { by_id, .. } => by_id.get(&kind.id?)?.as_ref().ok(),
            Schemas::Fixed(fixed) => fixed.as_ref().map(|(schema, _)| schema),
        }
    }

    /// Evicts the unusable schemas so that they are fetched again. A registry that was restored, or has caught up, may
    /// have them by then.
    pub fn evict_unusable(&mut self) {
        if let Schemas::Registered { by_id, .. } = &mut self.schemas {
            by_id.retain(|_, schema| schema.is_ok());
        }
    }

    /// Whether a part names a schema that the registry does not have, that cannot be parsed, or that is of another
    /// format.
    pub fn has_unusable_schema(&self, record: &Record<'_>, part: Part) -> bool {
        let Schemas::Registered { framing, by_id, .. } = &self.schemas else {
            return false;
        };
        let framed = framing::find(*framing, record, part).ok().flatten();
        let schema = framed.and_then(|framed| by_id.get(&framed.id));
        schema.is_some_and(|schema| usable(schema, part, self.language).is_err())
    }

    /// Whether the key names a schema. Any other key is plain text, which never starts with a magic byte.
    #[inline]
    pub fn has_framed_key(&self, record: &Record<'_>) -> bool {
        match (&self.schemas, record.key) {
            (Schemas::Registered { framing, .. }, Some(key)) => {
                key.starts_with(&[0])
                    || !matches!(framing::find(*framing, record, Part::Key), Ok(None))
            }
            _ => false,
        }
    }

    /// Whether an empty value is a message. Protobuf writes no bytes for one whose fields are all zero, which
    /// leaves nothing unless an id comes before them.
    pub fn reads_empty_value(&self, record: &Record<'_>) -> bool {
        self.language == Language::Protobuf
            && match &self.schemas {
                Schemas::Registered { framing, .. } => {
                    !matches!(framing::find(*framing, record, Part::Value), Ok(None))
                }
                Schemas::Fixed(_) => true,
            }
    }

    /// Replaces the contents of `out` with the message's key or value as JSON.
    #[inline]
    pub fn decode(
        &mut self,
        record: &Record<'_>,
        part: Part,
        out: &mut Vec<u8>,
    ) -> Result<Decoded, EncodeError> {
        let bytes = part.of(record);
        check_input_size(bytes, "the message")?;
        let (schema, kind, data) = match &self.schemas {
            Schemas::Fixed(None) => {
                let why = "the job's schema has not been read from its ConfigMap";
                return Err(EncodeError::Halt(Fault::new(Reason::SchemaInvalid, why)));
            }
            &Schemas::Fixed(Some((ref schema, index))) => {
                (schema, MessageType { id: None, index }, bytes)
            }
            Schemas::Registered { framing, by_id, .. } => {
                let Some(mut framed) = framing::find(*framing, record, part)? else {
                    return not_framed(self.language, record, part);
                };
                let id = framed.id;
                check_id(id, self.language)?;
                let schema = by_id.get(&id).ok_or(EncodeError::NeedsSchema(id))?;
                let schema = usable(schema, part, self.language)
                    .or_else(|why| bad_row(format_args!("schema {id} cannot be used: {why}")))?;
                let index = match schema {
                    Schema::Protobuf(schema) => message_type(schema, &mut framed, record, part)?,
                    Schema::Avro(_) | Schema::Json => 0,
                };
                let id = Some(id);
                (schema, MessageType { id, index }, framed.data)
            }
        };
        out.clear();
        let outcome = match schema {
            Schema::Avro(schema) => self.avro.decode(schema, kind.id, data, out),
            Schema::Protobuf(schema) => self.protobuf.decode(schema, kind.index, data, out),
            Schema::Json => {
                let document = trim(validate_utf8(data, "the key")?);
                json::validate(document)?;
                out.extend_from_slice(document);
                Ok((false, false))
            }
        };
        match outcome {
            Ok((has_usual_keys, needs_row_check)) => Ok(Decoded {
                kind,
                has_usual_keys,
                needs_row_check,
            }),
            Err(EncodeError::BadRow(why)) if kind.id.is_none() && bytes.starts_with(&[0, 0]) => {
                bad_row(format_args!(
                    "{why}; if a registry's serializer wrote it, set format.registry in place of format.schema"
                ))
            }
            Err(error) => Err(error),
        }
    }
}

/// Returns the schema if a part can be read with it. A key may be in another format than its value.
#[inline]
fn usable(
    schema: &Result<Schema, String>,
    part: Part,
    language: Language,
) -> Result<&Schema, String> {
    let schema = schema.as_ref().map_err(String::clone)?;
    let (found, fix) = match (schema, language) {
        (Schema::Avro(_), Language::Avro) | (Schema::Protobuf(_), Language::Protobuf) => {
            return Ok(schema);
        }
        _ if part == Part::Key => return Ok(schema),
        (Schema::Avro(_), _) => ("AVRO", "format.type: Avro"),
        (Schema::Protobuf(_), _) => ("PROTOBUF", "format.type: Protobuf"),
        (Schema::Json, _) => ("JSON", "format.type: Json and format.framing"),
    };
    Err(format!("it is {found}, not {language:?}; set {fix}"))
}

/// Reads which of a schema's message types a Protobuf message has, and moves `framed.data` past that.
#[inline]
fn message_type(
    schema: &protobuf::Schema,
    framed: &mut Framed<'_>,
    record: &Record<'_>,
    part: Part,
) -> Result<usize, EncodeError> {
    match (framed.id, &mut framed.in_header) {
        (SchemaId::ApicurioContent(_) | SchemaId::ApicurioGlobal(_), _) => {
            let header = part.apicurio_header("protobufTypeName", record);
            schema.declared.read_apicurio_name(&mut framed.data, header)
        }
        (_, Some(indexes)) => schema.declared.read_indexes(indexes),
        (_, None) => schema.declared.read_indexes(&mut framed.data),
    }
}

/// Rejects an id that no registry can have issued. A registry's answer to one does not say "no such schema".
#[inline]
fn check_id(id: SchemaId, language: Language) -> Result<(), EncodeError> {
    let fits = match id {
        SchemaId::Confluent(id) => i32::try_from(id).is_ok(),
        SchemaId::ApicurioContent(id) | SchemaId::ApicurioGlobal(id) => i64::try_from(id).is_ok(),
        SchemaId::Guid(_) => true,
    };
    if fits {
        return Ok(());
    }
    bad_row(format_args!(
        "the message starts with {id}, which is too large for a schema id, so it is not {language:?} for a registry"
    ))
}

#[cold]
fn not_framed<T>(language: Language, record: &Record<'_>, part: Part) -> Result<T, EncodeError> {
    let is_framed = |framing| matches!(framing::find(framing, record, part), Ok(Some(_)));
    let fix = match [Framing::Confluent, Framing::Apicurio3].map(is_framed) {
        [false, true] => "it has Apicurio's headers, so set format.framing",
        [true, false] => "it has Confluent's framing, so remove format.framing",
        _ => "for messages with no framing, set format.schema in place of format.registry",
    };
    bad_row(format_args!(
        "the message does not start with a zero byte and a schema id, as {language:?} for a registry does; {fix}"
    ))
}

/// Fails if the job has a fixed schema that is not valid.
pub fn check_fixed_schema(plan: &RowPlan) -> Result<(), Fault> {
    Decoder::new(plan).map(drop)
}

/// Parses the schema in a ConfigMap. Returns `None` if that has not been read.
fn parse_fixed(
    fixed: &FixedSchema,
    resolver: TypeResolver,
) -> Result<Option<(Schema, usize)>, Fault> {
    let Some(files) = &fixed.files else {
        return Ok(None);
    };
    let FixedSchema {
        key, config_map, ..
    } = fixed;
    let parsed = match (fixed.language, files.get(key)) {
        (_, None) => {
            let keys: Vec<_> = files.keys().map(String::as_str).collect();
            Err(format!("the ConfigMap has only [{}]", keys.join(", ")))
        }
        (Language::Avro, Some(text)) => str::from_utf8(text.strip_prefix(BOM).unwrap_or(text))
            .map_err(|_| "it is not UTF-8 text".into())
            .and_then(|text| avro::Schema::parse(vec![text.into()], resolver))
            .map(|schema| (Schema::Avro(schema), 0)),
        (Language::Protobuf, Some(_)) => {
            protobuf::Schema::of_files(files, key, fixed.message.as_deref(), resolver)
                .map(|(schema, index)| (Schema::Protobuf(schema), index))
        }
    };
    parsed.map(Some).map_err(|why| {
        Fault::new(
            Reason::SchemaInvalid,
            format_args!("the schema {key} of ConfigMap {config_map} cannot be used: {why}"),
        )
    })
}
