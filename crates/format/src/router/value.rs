//! Finds the value that a message is routed by.
//!
//! A table's offset is valid only while each message gives the same value at every read. So the value
//! depends on nothing but the message and the settings in `StoredRoutes::by`.

use routineload_core::{
    Fault,
    config::{
        path::Step,
        route_by::RouteBy,
        rows::{Envelope, RowPlan},
        writer_schema::Framing,
    },
    topic::Record,
};

use crate::{
    checks::ADDED_FIELDS,
    error::{EncodeError, bad_row},
    json::{self, PathExtractor, PathId},
    limits::check_input_size,
    prefix,
    readers::{
        Decoder,
        framing::{self, Part},
    },
    text::trim,
};

/// Reads one part of each message, as `routing.by` says.
pub struct ValueFinder {
    by: RouteBy,
    /// Set if the format is Avro or Protobuf.
    pub decoder: Option<Decoder>,
    /// Set if the format is JSON, and messages start with a schema id.
    json_framing: Option<Framing>,
    /// A binary key or value, as JSON.
    decoded: Vec<u8>,
    paths: Paths,
    text: Vec<u8>,
}

/// Where the value is in a JSON document.
#[derive(Default)]
struct Paths {
    extractor: PathExtractor,
    /// The parts of the value, which are joined with dots.
    parts: Vec<PathId>,
    /// How many of the first parts only qualify the value. One of the others must be there.
    qualifiers: usize,
    /// For Debezium: the paths of Kafka Connect's `schema` and `payload`, and of the parts in that payload.
    connect: Option<([PathId; 2], Vec<PathId>)>,
}

impl ValueFinder {
    pub fn new(by: &RouteBy, plan: &RowPlan) -> Result<Self, Fault> {
        let steps = |keys: &[&str]| keys.iter().map(|&key| Step::Key(key.into())).collect();
        let parts: Vec<Vec<Step>> = match by {
            RouteBy::Path(path) => vec![path.steps.clone()],
            RouteBy::SourceTable if plan.envelope == Some(Envelope::DebeziumFlattened) => {
                ADDED_FIELDS[2..].iter().map(|key| steps(&[key])).collect()
            }
            RouteBy::SourceTable if plan.reads_debezium() => {
                ["db", "schema", "collection", "table"]
                    .map(|key| steps(&["source", key]))
                    .into()
            }
            RouteBy::SourceTable => ["database", "table"].map(|key| steps(&[key])).into(),
            RouteBy::Header(_) | RouteBy::Key | RouteBy::Prefix => Vec::new(),
        };
        let mut paths = Paths::default();
        let mut add_under = |keys: &[&str], parts: &[Vec<Step>]| -> Vec<_> {
            let whole = parts.iter().map(|part| [&steps(keys), &part[..]].concat());
            whole.map(|path| paths.extractor.add_path(&path)).collect()
        };
        let at_top = add_under(&[], &parts);
        let connect = plan.reads_debezium().then(|| {
            let envelope = ["schema", "payload"].map(|key| add_under(&[key], &[Vec::new()])[0]);
            (envelope, add_under(&["payload"], &parts))
        });
        // A database and a schema, before a table or a MongoDB collection.
        paths.qualifiers = parts.len().saturating_sub(1).min(2);
        (paths.parts, paths.connect) = (at_top, connect);
        let decoder = Decoder::for_routing(plan)?;
        Ok(Self {
            by: by.clone(),
            json_framing: plan.framing.filter(|_| decoder.is_none()),
            decoder,
            decoded: Vec::new(),
            paths,
            text: Vec::new(),
        })
    }

    /// Whether the value is in a part of the message whose schema cannot be used.
    pub fn has_unusable_schema(&self, record: &Record<'_>) -> bool {
        let part = match self.by {
            RouteBy::Key => Part::Key,
            RouteBy::Path(_) | RouteBy::SourceTable => Part::Value,
            RouteBy::Header(_) | RouteBy::Prefix => return false,
        };
        let decoder = self.decoder.as_ref();
        decoder.is_some_and(|decoder| decoder.has_unusable_schema(record, part))
    }

    /// Returns the value. A message without one is a bad row.
    #[inline]
    pub fn find<'a>(&'a mut self, record: &Record<'a>) -> Result<&'a [u8], EncodeError> {
        let unframed = self
            .json_framing
            .map(|framing| framing::strip_from_json(framing, record));
        let record = unframed.as_ref().unwrap_or(record);
        match (&self.by, record.value) {
            (RouteBy::Header(wanted), _) => match record.last_header(wanted) {
                Some(value) => Ok(value),
                None => bad_row(format_args!(
                    "the message has no header {wanted} to route it by"
                )),
            },
            (RouteBy::Key, _) => match (record.key, &mut self.decoder) {
                (None, _) => bad_row("the message has no key to route it by"),
                (_, Some(decoder)) if decoder.has_framed_key(record) => {
                    decoder.decode(record, Part::Key, &mut self.decoded)?;
                    self.text.clear();
                    append_text(&self.decoded, &mut self.text);
                    Ok(&self.text)
                }
                (Some(key), _) => Ok(key),
            },
            (_, None) => bad_row("the message is a tombstone, which has no value to route it by"),
            (RouteBy::Prefix, Some(value)) => Ok(prefix::split(value)?.0),
            (by @ (RouteBy::Path(_) | RouteBy::SourceTable), Some(value)) => {
                let text = match &mut self.decoder {
                    Some(decoder) => decoder
                        .decode(record, Part::Value, &mut self.decoded)
                        .map(|_| &self.decoded[..])?,
                    None => check_input_size(value, "the value").map(|()| trim(value))?,
                };
                let found = self.paths.read(text, &mut self.text);
                let explained = |error| match framing::explain_unexpected(record) {
                    Some(cause) if self.decoder.is_none() => EncodeError::BadRow(cause),
                    _ => error,
                };
                if found.map_err(explained)? {
                    return Ok(&self.text);
                }
                match by {
                    RouteBy::Path(path) => {
                        bad_row(format_args!("the message has no {path} to route it by"))
                    }
                    _ => bad_row("the message names no source table to route it by"),
                }
            }
        }
    }
}

impl Paths {
    /// Puts the value into `out`, and returns whether there is one. A message goes to one table, so all of
    /// its documents must have the same value.
    #[inline]
    fn read(&mut self, text: &[u8], out: &mut Vec<u8>) -> Result<bool, EncodeError> {
        match self.read_document(text, out) {
            Err(_) if json::split_document(text).is_some() => self.read_several(text, out),
            found => found,
        }
    }

    #[cold]
    fn read_several(&mut self, mut text: &[u8], out: &mut Vec<u8>) -> Result<bool, EncodeError> {
        let mut first: Option<Option<Vec<u8>>> = None;
        while !text.is_empty() {
            let (document, rest) = json::split_document(text).unwrap_or((text, &[]));
            let value = self.read_document(document, out)?.then(|| out.clone());
            if *first.get_or_insert_with(|| value.clone()) != value {
                return bad_row(
                    "the message holds several documents, which do not all have the same value to route it by",
                );
            }
            text = rest;
        }
        Ok(first.flatten().is_some())
    }

    #[inline]
    fn read_document(&mut self, document: &[u8], out: &mut Vec<u8>) -> Result<bool, EncodeError> {
        self.extractor.read(document)?;
        let get = |&path: &PathId| self.extractor.get(path, document);
        let parts = match &self.connect {
            Some((envelope, parts)) if envelope.iter().all(|path| get(path).is_some()) => parts,
            _ => &self.parts,
        };
        out.clear();
        let mut has_value = false;
        for (index, part) in parts.iter().map(get).enumerate() {
            let part = part.filter(|&part| part != b"null" && part != b"\"\"");
            has_value |= part.is_some() && index >= self.qualifiers;
            if let Some(part) = part {
                out.extend((!out.is_empty()).then_some(b'.'));
                append_text(part, out);
            }
        }
        Ok(has_value)
    }
}

/// Appends a string without its quotes and escapes, or any other JSON value as it is written.
#[inline]
fn append_text(value: &[u8], out: &mut Vec<u8>) {
    match json::string_body(value) {
        Some(body) => json::unescape(body, out),
        None => out.extend_from_slice(value),
    }
}
