//! Reads Kafka Connect's `{"schema": …, "payload": …}` envelope. Its schema says which numbers in the payload are
//! dates, and which strings are decimals.

use std::{ops::Range, sync::LazyLock};

use memchr::memmem::Finder;
use routineload_core::{
    config::{
        rows::{Format, RowPlan},
        values::LogicalTypes,
    },
    warehouse::TableSchema,
};
use serde_json::Value;

use super::{
    Logical, TypeResolver,
    convert::Converter,
    typed_values::{TypedValue, typed_values},
};
use crate::{
    error::{EncodeError, bad_row},
    json::{self, Items, NameIndex, NameMatch, PathExtractor, PathId},
    limits::check_output_size,
    text::trim,
};

/// The largest schema that is accepted. A schema is parsed into a tree, which takes many times its size in memory.
const MAX_SCHEMA_BYTES: usize = 1 << 20;

static PAYLOAD: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("payload"));

/// Finds the payload in Kafka Connect's envelope, and converts its logical types.
pub struct ConnectEnvelope {
    envelope: PathExtractor,
    schema: PathId,
    payload: PathId,
    resolver: TypeResolver,
    /// If set, only these values are converted.
    only: Option<Vec<TypedValue>>,
    /// The schema text that `conversion` was built from. A topic's schema seldom changes, so one cached schema is
    /// enough.
    last_schema: Vec<u8>,
    /// `None` if the schema has no value to convert.
    conversion: Option<Conversion>,
    converter: Converter,
    converted: Vec<u8>,
}

/// The conversions that a schema calls for: the schema's tree, pruned to the branches that lead to logical types.
enum Conversion {
    Logical(Logical),
    /// The names of the fields to convert, and the conversion for each.
    Struct(Box<NameIndex>, Vec<Conversion>),
    Array(Box<Conversion>),
    /// The conversions for the map's keys and for its values.
    Map(Box<[Option<Conversion>; 2]>),
}

impl ConnectEnvelope {
    pub fn new(plan: &RowPlan) -> Self {
        let mut envelope = PathExtractor::default();
        Self {
            schema: envelope.add_key("schema", false),
            payload: envelope.add_key("payload", false),
            envelope,
            resolver: TypeResolver::new(plan),
            only: None,
            last_schema: Vec::new(),
            conversion: None,
            converter: Converter::new(plan.values.on_out_of_range),
            converted: Vec::new(),
        }
    }

    /// The converter for a JSON job without `format.envelope`. Such a job converts all values only on request, because
    /// its columns and expressions may be made for the raw numbers.
    pub fn for_plain_rows(plan: &RowPlan, table: Option<&TableSchema>) -> Option<Self> {
        let only = match plan.values.logical_types {
            _ if plan.format != Format::Json || plan.envelope.is_some() => return None,
            Some(LogicalTypes::Ignore) => return None,
            Some(LogicalTypes::Convert) => None,
            None => Some(Some(typed_values(plan, table?)).filter(|values| !values.is_empty())?),
        };
        Some(Self {
            only,
            ..Self::new(plan)
        })
    }

    /// Returns the payload with its values converted, or the document itself if it has no envelope.
    pub fn open<'a>(&'a mut self, document: &'a [u8]) -> Result<&'a [u8], EncodeError> {
        let Some(payload) = self.find_payload(document)? else {
            return Ok(document);
        };
        self.convert(&document[payload.clone()], 0..payload.len())
    }

    /// Returns the whole document, envelope included, with the values in its payload converted.
    pub fn convert_payload<'a>(&'a mut self, document: &'a [u8]) -> Result<&'a [u8], EncodeError> {
        match self.find_payload(document)? {
            Some(payload) => self.convert(document, payload),
            None => Ok(document),
        }
    }

    /// Returns the payload's position, and rebuilds `conversion` if the schema differs from the last one.
    fn find_payload(&mut self, document: &[u8]) -> Result<Option<Range<usize>>, EncodeError> {
        if let Some(payload) = self.payload_after_last_schema(document) {
            return Ok(Some(payload));
        }
        // Without the key there is no envelope, and whoever reads the document next validates it.
        if PAYLOAD.find(document).is_none() && memchr::memchr(b'\\', document).is_none() {
            return Ok(None);
        }
        self.envelope.read(document)?;
        let schema = self.envelope.get(self.schema, document);
        let Some((schema, payload)) = schema.zip(self.envelope.span(self.payload, document)) else {
            return Ok(None);
        };
        if schema != self.last_schema {
            let tree = (schema.len() <= MAX_SCHEMA_BYTES).then(|| serde_json::from_slice(schema));
            let Some(Ok(tree)) = tree else {
                return bad_row("the envelope's schema is unreadable, or larger than 1 MiB");
            };
            self.conversion = match &self.only {
                None => Conversion::of(&tree, self.resolver),
                Some(values) => Conversion::of_typed(
                    &tree,
                    self.resolver,
                    &values.iter().collect::<Vec<_>>(),
                    0,
                ),
            };
            schema.clone_into(&mut self.last_schema);
        }
        let start = document.len() - payload.rest.len();
        Ok(Some(start..start + payload.length))
    }

    /// Finds the payload of an envelope as Kafka Connect writes it, without parsing a schema that has not changed.
    fn payload_after_last_schema(&self, document: &[u8]) -> Option<Range<usize>> {
        let schema = Some(&*self.last_schema).filter(|schema| !schema.is_empty())?;
        let rest = document
            .strip_prefix(br#"{"schema":"#)?
            .strip_prefix(schema)?;
        let payload = rest.strip_prefix(br#","payload":"#)?.strip_suffix(b"}")?;
        let end = document.len() - 1;
        (payload.ends_with(b"}") && json::validate(payload).is_ok())
            .then(|| end - payload.len()..end)
    }

    /// Returns `text` with the value at `part` converted.
    fn convert<'a>(
        &'a mut self,
        text: &'a [u8],
        part: Range<usize>,
    ) -> Result<&'a [u8], EncodeError> {
        let Some(conversion) = &mut self.conversion else {
            return Ok(text);
        };
        self.converted.clear();
        let mut copy = ConvertingCopy::new(text, &mut self.converter, &mut self.converted);
        copy.convert(conversion, part)?;
        copy.finish();
        Ok(&self.converted)
    }
}

/// Whether a document has an envelope with a schema in it.
pub fn has_schema(document: &[u8]) -> bool {
    let document = trim(document);
    let mut members = Items::new(document);
    let mut schema = false;
    let mut payload = false;
    while document.starts_with(b"{")
        && !(schema && payload)
        && let Ok(Some((key, value))) = members.next_member()
    {
        schema |= key.raw == b"schema" && document[value].starts_with(b"{");
        payload |= key.raw == b"payload";
    }
    schema && payload
}

impl Conversion {
    /// Returns `None` if nothing in `schema` needs converting. serde_json's nesting limit bounds the recursion.
    fn of(schema: &Value, resolver: TypeResolver) -> Option<Self> {
        let scale = &schema["parameters"]["scale"];
        let scale = scale.as_str().and_then(|scale| scale.parse().ok());
        let name = schema["name"].as_str().unwrap_or_default();
        if let Some(logical) = resolver.connect(name, scale, schema["type"] == "string") {
            return Some(Self::Logical(logical));
        }
        if let Some(items) = schema.get("items") {
            return Some(Self::Array(Self::of(items, resolver)?.into()));
        }
        if schema["type"] == "map" && !resolver.is_ignored {
            let parts = ["keys", "values"].map(|part| Self::of(&schema[part], resolver));
            return Some(Self::Map(parts.into()));
        }
        Self::of_struct(schema, |_, field| Self::of(field, resolver))
    }

    /// Like [`Self::of`], for only the `values`, whose first `depth` keys have led to `schema`.
    fn of_typed(
        schema: &Value,
        resolver: TypeResolver,
        values: &[&TypedValue],
        depth: usize,
    ) -> Option<Self> {
        Self::of_struct(schema, |name, field| {
            let mut inside = values.to_vec();
            inside.retain(|value| value.has_key(depth, name));
            match inside[..] {
                [] => None,
                [value] if value.keys.len() == depth + 1 => Self::of(field, resolver).filter(
                    |found| matches!(found, Self::Logical(logical) if value.needs(logical)),
                ),
                _ => Self::of_typed(field, resolver, &inside, depth + 1),
            }
        })
    }

    fn of_struct(schema: &Value, of_field: impl Fn(&str, &Value) -> Option<Self>) -> Option<Self> {
        let mut names = NameIndex::default();
        let mut conversions = Vec::new();
        for field in schema["fields"].as_array()? {
            if let Some(name) = field["field"].as_str()
                && let Some(conversion) = of_field(name, field)
                && names.add(name, false) == conversions.len()
            {
                conversions.push(conversion);
            }
        }
        (!conversions.is_empty()).then(|| Self::Struct(names.into(), conversions))
    }

    /// Appends the valid JSON `value`, converted.
    fn write(
        &mut self,
        value: &[u8],
        converter: &mut Converter,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        if let Self::Logical(logical) = self {
            return Ok(converter.json(logical, value, out)?);
        }
        let start = out.len();
        let mut items = Items::new(value);
        let mut copy = ConvertingCopy::new(value, converter, out);
        match (&mut *self, value) {
            (Self::Struct(names, conversions), [b'{', ..]) => {
                let mut position = 0;
                while let Some((key, range)) = items.next_member()? {
                    if let NameMatch::Exact(index) = names.find(key, position) {
                        copy.convert(&mut conversions[index], range)?;
                    }
                    position += 1;
                }
            }
            (Self::Array(conversion), [b'[', ..]) => {
                while let Some(range) = items.next_element()? {
                    copy.convert(conversion, range)?;
                }
            }
            (Self::Map(parts), [b'{', ..]) => {
                while let Some(conversion) = &mut parts[1]
                    && let Some((_, range)) = items.next_member()?
                {
                    copy.convert(conversion, range)?;
                }
            }
            (Self::Map(parts), [b'[', ..]) => {
                while let Some(entry) = items.next_element()? {
                    copy.convert_entry(parts, entry)?;
                }
            }
            _ => {}
        }
        copy.finish();
        if matches!(self, Self::Map(_)) && value.starts_with(b"[") {
            converter.rewrite(&Logical::Entries, start, out)?;
        }
        Ok(())
    }
}

/// Copies JSON text to `out`, converting chosen values on the way.
struct ConvertingCopy<'a> {
    text: &'a [u8],
    /// How many bytes of `text` have been handled.
    copied: usize,
    converter: &'a mut Converter,
    out: &'a mut Vec<u8>,
}

impl<'a> ConvertingCopy<'a> {
    fn new(text: &'a [u8], converter: &'a mut Converter, out: &'a mut Vec<u8>) -> Self {
        Self {
            text,
            copied: 0,
            converter,
            out,
        }
    }

    fn convert(
        &mut self,
        conversion: &mut Conversion,
        value: Range<usize>,
    ) -> Result<(), EncodeError> {
        self.out
            .extend_from_slice(&self.text[self.copied..value.start]);
        self.copied = value.end;
        conversion.write(&self.text[value], self.converter, self.out)?;
        check_output_size(self.out.len())
    }

    /// Converts one map entry of the form `[key, value]`. Anything else is copied unchanged.
    fn convert_entry(
        &mut self,
        parts: &mut [Option<Conversion>; 2],
        entry: Range<usize>,
    ) -> Result<(), EncodeError> {
        let pair @ [b'[', ..] = &self.text[entry.clone()] else {
            return Ok(());
        };
        let mut items = Items::new(pair);
        for conversion in parts {
            let Some(range) = items.next_element()? else {
                break;
            };
            if let Some(conversion) = conversion {
                self.convert(
                    conversion,
                    entry.start + range.start..entry.start + range.end,
                )?;
            }
        }
        Ok(())
    }

    fn finish(self) {
        self.out.extend_from_slice(&self.text[self.copied..]);
    }
}
