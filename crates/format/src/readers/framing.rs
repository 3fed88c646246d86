//! Finds the schema id that a registry's serializers put before a message's data, or in its headers.

use routineload_core::{
    config::writer_schema::{Framing, SchemaId},
    topic::Record,
};

use crate::{
    error::{EncodeError, bad_row},
    json,
    text::trim,
};

/// A part of a message that may have a schema of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Key,
    Value,
}

/// A key or value, and the schema that it names.
pub struct Framed<'a> {
    pub id: SchemaId,
    pub data: &'a [u8],
    /// What Confluent's header holds after the id, if the id was there: Protobuf's message indexes.
    pub in_header: Option<&'a [u8]>,
}

impl Part {
    #[inline]
    pub fn of<'a>(self, record: &Record<'a>) -> &'a [u8] {
        match self {
            Self::Key => record.key,
            Self::Value => record.value,
        }
        .unwrap_or_default()
    }

    fn confluent_header(self) -> &'static str {
        match self {
            Self::Key => "__key_schema_id",
            Self::Value => "__value_schema_id",
        }
    }

    /// The value of the last header `apicurio.key.NAME` or `apicurio.value.NAME`.
    pub fn apicurio_header<'a>(self, name: &str, record: &Record<'a>) -> Option<&'a [u8]> {
        let prefix: &[u8] = match self {
            Self::Key => b"apicurio.key.",
            Self::Value => b"apicurio.value.",
        };
        let headers = record.headers();
        let named = headers.filter(|(key, _)| key.strip_prefix(prefix) == Some(name.as_bytes()));
        named.last()?.1
    }
}

/// Finds the schema that a key or value names. Returns `None` if it is not framed.
///
/// A header comes first, because bare Avro often starts with a zero byte too.
#[inline]
pub fn find<'a>(
    framing: Framing,
    record: &Record<'a>,
    part: Part,
) -> Result<Option<Framed<'a>>, EncodeError> {
    let data = part.of(record);
    if let Some((id, in_header)) = id_in_header(framing, record, part)? {
        return Ok(Some(Framed {
            id,
            data,
            in_header,
        }));
    }
    Ok(split_prefix(framing, data).map(|(id, data)| Framed {
        id,
        data,
        in_header: None,
    }))
}

/// A header's id, with what follows it in Confluent's header.
type HeaderId<'a> = (SchemaId, Option<&'a [u8]>);

#[inline]
fn id_in_header<'a>(
    framing: Framing,
    record: &Record<'a>,
    part: Part,
) -> Result<Option<HeaderId<'a>>, EncodeError> {
    if framing == Framing::Confluent {
        let name = part.confluent_header();
        return match record.last_header(name).map(|id| split_prefix(framing, id)) {
            None => Ok(None),
            Some(Some((id, rest))) => Ok(Some((id, Some(rest)))),
            Some(None) => bad_row(format_args!("the header {name} holds no schema id")),
        };
    }
    if part.apicurio_header("encoding", record) == Some(b"JSON") {
        return bad_row(
            "the message is in Avro's JSON encoding, which is not read; set apicurio.registry.avro.encoding=BINARY on the producer",
        );
    }
    let global = SchemaId::ApicurioGlobal as fn(u64) -> SchemaId;
    for (name, kind) in [
        ("globalId", global),
        ("contentId", SchemaId::ApicurioContent),
    ] {
        if let Some(id) = part.apicurio_header(name, record) {
            return match id.try_into() {
                Ok(id) => Ok(Some((kind(u64::from_be_bytes(id)), None))),
                Err(_) => bad_row(format_args!("Apicurio's {name} header is not 8 bytes long")),
            };
        }
    }
    Ok(None)
}

/// Splits a magic byte and a schema id from the start of `bytes`.
#[inline]
fn split_prefix(framing: Framing, bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    Some(match (framing, bytes.split_first()?) {
        (Framing::Confluent, (0, rest)) => {
            let (id, data) = rest.split_first_chunk()?;
            (SchemaId::Confluent(u32::from_be_bytes(*id)), data)
        }
        (Framing::Confluent, (1, rest)) => {
            let (guid, data) = rest.split_first_chunk()?;
            (SchemaId::Guid(*guid), data)
        }
        (Framing::Apicurio2, (0, rest)) => {
            let (id, data) = rest.split_first_chunk()?;
            (SchemaId::ApicurioGlobal(u64::from_be_bytes(*id)), data)
        }
        (Framing::Apicurio3, (0, rest)) => {
            let (id, data) = rest.split_first_chunk()?;
            let id = u32::from_be_bytes(*id).into();
            (SchemaId::ApicurioContent(id), data)
        }
        _ => return None,
    })
}

/// The message of a JSON job without the ids before its value and key. JSON never starts with a magic byte, so
/// a part whose id is in a header, or that has none, stays as it is. So does a key that is not JSON.
#[inline]
pub fn strip_from_json<'a>(framing: Framing, record: &Record<'a>) -> Record<'a> {
    let strip = |bytes| Some(split_prefix(framing, bytes)?.1).filter(|data| !data.is_empty());
    let is_json = |data: &&[u8]| json::validate(trim(data)).is_ok();
    Record {
        key: record.key.and_then(strip).filter(is_json).or(record.key),
        value: record.value.and_then(strip).or(record.value),
        ..*record
    }
}

/// Explains why a value is no JSON or CSV, if that is because a registry's serializer wrote it.
#[cold]
pub fn explain_unexpected(record: &Record<'_>) -> Option<String> {
    let value = record.value?;
    let holds_json = |framing| {
        let (_, data) = split_prefix(framing, value)?;
        let is_json = matches!(trim(data), [b'{' | b'[', ..]) && json::validate(trim(data)).is_ok();
        is_json.then(|| {
            format!(
                "the value is JSON after a schema registry's id; set format.framing: {framing:?}"
            )
        })
    };
    let is_binary = || {
        let is_framed = |framing| matches!(find(framing, record, Part::Value), Ok(Some(_)));
        // UTF-16 and UTF-32 text can start with a zero byte too, but no registry has issued that many ids.
        let is_plausible = !matches!(
            value,
            [0, 1..=255, ..] | [0, 0, 0, b'[' | b'{', 0, 0, 0, ..]
        );
        let is_framed = is_framed(Framing::Confluent) || is_framed(Framing::Apicurio3);
        (is_framed && is_plausible && json::validate(trim(value)).is_err()).then(|| {
            "the message names a schema in a registry, and its value is binary; set format.type to Avro or Protobuf, and format.registry".into()
        })
    };
    holds_json(Framing::Confluent)
        .or_else(|| holds_json(Framing::Apicurio2))
        .or_else(is_binary)
}
