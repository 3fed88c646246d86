//! Turns a Protobuf descriptor into the compact form that the decoder walks.

use std::{collections::HashMap, ops::Range};

use prost_reflect::{
    Cardinality, EnumDescriptor, FieldDescriptor, Kind as Described, MessageDescriptor, Value,
};
use routineload_core::config::writer_schema::Files;

use super::{
    compile::{self, Compiled},
    declared::Declared,
    well_known::Converted,
    wire,
};
use crate::{
    json,
    logical::{self, TypeResolver},
    readers::binary,
    writer::InlineBytes,
};

/// A compiled schema: flat lists of types that refer to each other by index, which allows recursive types.
#[derive(Default)]
pub struct Schema {
    pub messages: Vec<Message>,
    /// Each enum's numbers in ascending order, with their names as JSON.
    pub enums: Vec<Vec<(i32, InlineBytes)>>,
    pub declared: Declared<usize>,
}

/// A message type.
#[derive(Default)]
pub struct Message {
    pub form: Form,
    /// In the order of their numbers, which is the order in which serializers write them.
    pub fields: Vec<Field>,
    /// The numbers of deleted fields, whose values are dropped on purpose.
    pub reserved: Vec<Range<u32>>,
}

/// How a message type is written.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Object,
    /// As the value of its only field: a wrapper, or `Struct`, `ListValue` and `Value`, which stand for JSON.
    Unwrapped,
    Converted(Converted),
    /// As a member of its map's object.
    MapEntry,
}

/// A field of a message type.
pub struct Field {
    pub number: u32,
    /// The tag that comes before one value, or one element.
    pub tag: u32,
    pub kind: Kind,
    pub label: Label,
    /// One bit that the fields of a `oneof` share, or 0.
    pub oneof: u64,
    /// What is written before the value: `"name":`, or nothing outside an object.
    pub start: InlineBytes,
    /// What is written if the message lacks the field: `start`, a value and a comma.
    pub absent: InlineBytes,
    pub descriptor: FieldDescriptor,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Label {
    Optional,
    Required,
    Repeated,
    Map,
}

/// The type of a field's value. Enums and messages hold their index in the [`Schema`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
    Float,
    Double,
    Bool,
    String,
    Bytes,
    Enum(usize),
    Message(usize),
}

impl Kind {
    pub fn wire_type(self) -> u32 {
        match self {
            Self::Fixed32 | Self::Sfixed32 | Self::Float => wire::FIXED32,
            Self::Fixed64 | Self::Sfixed64 | Self::Double => wire::FIXED64,
            Self::String | Self::Bytes | Self::Message(_) => wire::DELIMITED,
            _ => wire::VARINT,
        }
    }
}

impl Message {
    pub fn field(&self, number: u32) -> Option<&Field> {
        let found = self.fields.binary_search_by_key(&number, |f| f.number);
        found.ok().map(|index| &self.fields[index])
    }
}

impl Schema {
    /// Compiles a registry's files. The last is the schema, and the others are its imports.
    pub fn of_registered(
        files: Vec<(String, String)>,
        resolver: TypeResolver,
    ) -> Result<Self, String> {
        let Compiled { pool, declared } = compile::registered(files)?;
        let mut builder = Builder::new(resolver);
        builder.schema.declared = declared.try_map(&mut |name| {
            let found = pool.get_message_by_name(&name);
            found.map(|message| builder.message(message)).ok_or(name)
        })?;
        Ok(builder.finish())
    }

    /// Compiles the file at `key` of a ConfigMap. Also returns the index of the type that is named `message`, or of
    /// the file's only one.
    pub fn of_files(
        files: &Files,
        key: &str,
        message: Option<&str>,
        resolver: TypeResolver,
    ) -> Result<(Self, usize), String> {
        let Compiled { pool, declared } = compile::config_map(files, key)?;
        let names: Vec<_> = declared.top_level().map(String::as_str).collect();
        let name = match (message, &names[..]) {
            (Some(name), _) | (None, &[name]) => Some(name),
            (None, _) => None,
        };
        let found = name.and_then(|name| pool.get_message_by_name(name));
        let found = found.ok_or_else(|| {
            format!(
                "format.schema.message must be the full name of a message type; the file has [{}]",
                names.join(", ")
            )
        })?;
        let mut builder = Builder::new(resolver);
        let index = builder.message(found);
        Ok((builder.finish(), index))
    }

    /// The names of the fields, in any type, whose values are or hold booleans.
    pub fn boolean_fields(&self) -> impl Iterator<Item = &str> {
        let is_boolean = |field: &&Field| match field.kind {
            Kind::Message(index) => {
                let inner = &self.messages[index];
                inner.form == Form::Unwrapped && inner.fields.iter().any(|f| f.kind == Kind::Bool)
            }
            kind => kind == Kind::Bool,
        };
        let fields = self.messages.iter().flat_map(|message| &message.fields);
        fields.filter(is_boolean).map(|f| f.descriptor.name())
    }
}

/// Adds types as they are met. It does not recurse, since a chain of types can be as long as the schema.
struct Builder {
    schema: Schema,
    /// The messages that have an index, in the order of those. The ones past `schema.messages` are still to be built.
    found: Vec<MessageDescriptor>,
    /// The index of each message and enum, by full name.
    indexes: HashMap<String, usize>,
    converts: bool,
}

impl Builder {
    fn new(resolver: TypeResolver) -> Self {
        Self {
            schema: Schema::default(),
            found: Vec::new(),
            indexes: HashMap::new(),
            converts: !resolver.is_ignored,
        }
    }

    fn message(&mut self, message: MessageDescriptor) -> usize {
        let entry = self.indexes.entry(message.full_name().into());
        *entry.or_insert_with(|| {
            self.found.push(message);
            self.found.len() - 1
        })
    }

    fn finish(mut self) -> Schema {
        while let Some(message) = self.found.get(self.schema.messages.len()).cloned() {
            let form = self.form(&message);
            let fields = message.fields().map(|field| self.field(field, form));
            let mut fields: Vec<_> = fields.collect();
            fields.sort_by_key(|field| field.number);
            self.schema.messages.push(Message {
                form,
                fields,
                reserved: message.reserved_ranges().collect(),
            });
        }
        self.schema
    }

    fn form(&self, message: &MessageDescriptor) -> Form {
        let is_single = |number| {
            message
                .get_field(number)
                .is_some_and(|f| f.cardinality() != Cardinality::Repeated)
        };
        let count = message.fields().len();
        let is_google = message.package_name() == "google.protobuf";
        let is_one_of = || {
            message
                .oneofs()
                .next()
                .is_some_and(|oneof| oneof.fields().len() == count)
        };
        match message.name() {
            _ if message.is_map_entry() && count == 2 && is_single(1) && is_single(2) => {
                Form::MapEntry
            }
            _ if !self.converts => Form::Object,
            "Value" if is_google && is_one_of() => Form::Unwrapped,
            name if count == 1 && is_google && (name == "Struct" || name.ends_with("Value")) => {
                Form::Unwrapped
            }
            _ if count == 1 && message.full_name() == "google.type.Decimal" => Form::Unwrapped,
            _ => Converted::of(message.full_name()).map_or(Form::Object, Form::Converted),
        }
    }

    fn field(&mut self, descriptor: FieldDescriptor, form: Form) -> Field {
        let kind = self.kind(descriptor.kind());
        let is_entry = |message: &MessageDescriptor| self.form(message) == Form::MapEntry;
        let label = match descriptor.cardinality() {
            Cardinality::Optional => Label::Optional,
            Cardinality::Required => Label::Required,
            Cardinality::Repeated if descriptor.kind().as_message().is_some_and(is_entry) => {
                Label::Map
            }
            Cardinality::Repeated => Label::Repeated,
        };
        let start = match form {
            Form::Object => json::member_start(descriptor.name()),
            _ => Vec::new(),
        };
        let oneof = descriptor.containing_oneof().filter(|o| !o.is_synthetic());
        let has_default = descriptor.field_descriptor_proto().default_value.is_some();
        let mut absent = start.clone();
        match label {
            Label::Repeated => absent.extend(b"[]"),
            Label::Map => absent.extend(b"{}"),
            _ if form == Form::Unwrapped && oneof.is_some() => {}
            // A map's key and value are never null.
            _ if descriptor.supports_presence()
                && form != Form::MapEntry
                && (oneof.is_some() || !has_default) =>
            {
                absent.extend(b"null");
            }
            _ => self.write_default(&descriptor, kind, &mut absent),
        }
        absent.extend((!absent.is_empty()).then_some(b','));
        let position = descriptor.field_descriptor_proto().oneof_index();
        Field {
            number: descriptor.number(),
            tag: descriptor.number() << 3 | kind.wire_type(),
            kind,
            label,
            oneof: u64::from(oneof.is_some()) << (position.unsigned_abs() % 64),
            start: InlineBytes::new(start),
            absent: InlineBytes::new(absent),
            descriptor,
        }
    }

    fn kind(&mut self, described: Described) -> Kind {
        match described {
            Described::Double => Kind::Double,
            Described::Float => Kind::Float,
            Described::Int32 => Kind::Int32,
            Described::Int64 => Kind::Int64,
            Described::Uint32 => Kind::Uint32,
            Described::Uint64 => Kind::Uint64,
            Described::Sint32 => Kind::Sint32,
            Described::Sint64 => Kind::Sint64,
            Described::Fixed32 => Kind::Fixed32,
            Described::Fixed64 => Kind::Fixed64,
            Described::Sfixed32 => Kind::Sfixed32,
            Described::Sfixed64 => Kind::Sfixed64,
            Described::Bool => Kind::Bool,
            Described::String => Kind::String,
            Described::Bytes => Kind::Bytes,
            Described::Message(message) => Kind::Message(self.message(message)),
            Described::Enum(_) if !self.converts => Kind::Int32,
            Described::Enum(described) => {
                let enums = &mut self.schema.enums;
                let entry = self.indexes.entry(described.full_name().into());
                Kind::Enum(*entry.or_insert_with(|| {
                    enums.push(enum_names(&described));
                    enums.len() - 1
                }))
            }
        }
    }

    /// Appends the value of a field that was not written: zero, or the default that proto2 declares.
    fn write_default(&self, descriptor: &FieldDescriptor, kind: Kind, out: &mut Vec<u8>) {
        match descriptor.default_value() {
            Value::Bool(value) => out.extend(value.to_string().bytes()),
            Value::I32(number) => logical::integer(number.into(), out),
            Value::I64(number) => logical::integer(number, out),
            Value::U32(number) => logical::integer(number.into(), out),
            Value::U64(number) => out.extend(number.to_string().bytes()),
            Value::F32(number) => binary::float(number.into(), &number, out),
            Value::F64(number) => binary::float(number, &number, out),
            Value::String(text) => json::quote(text.as_bytes(), out),
            Value::Bytes(bytes) => logical::quoted_base64(&bytes, out),
            Value::EnumNumber(number) => match kind {
                Kind::Enum(index) => write_enum(&self.schema.enums[index], number, out),
                _ => logical::integer(number.into(), out),
            },
            // Only a map's value gets here, and the decoder writes that as an empty message.
            Value::Message(_) | Value::List(_) | Value::Map(_) => out.extend(b"null"),
        }
    }
}

/// Appends an enum value's name, or its number if the schema has no name for it.
#[inline]
pub fn write_enum(names: &[(i32, InlineBytes)], number: i32, out: &mut Vec<u8>) {
    // Most enums count up from 0.
    let in_place = names.get(number.cast_unsigned() as usize);
    let searched = || {
        names
            .binary_search_by_key(&number, |(known, _)| *known)
            .ok()
    };
    match in_place
        .filter(|(known, _)| *known == number)
        .or_else(|| names.get(searched()?))
    {
        Some((_, name)) => name.append_to(out),
        None => logical::integer(number.into(), out),
    }
}

/// An enum's entry for [`Schema::enums`]. Of two names for one number, the first counts.
fn enum_names(described: &EnumDescriptor) -> Vec<(i32, InlineBytes)> {
    let is_null = described.full_name() == "google.protobuf.NullValue";
    let values = described.enum_descriptor_proto().value.iter();
    let mut names: Vec<_> = values
        .map(|value| {
            let mut name = Vec::new();
            if is_null {
                name.extend(b"null");
            } else {
                json::quote(value.name().as_bytes(), &mut name);
            }
            (value.number(), InlineBytes::new(name))
        })
        .collect();
    names.sort_by_key(|(number, _)| *number);
    names.dedup_by_key(|(number, _)| *number);
    names
}
