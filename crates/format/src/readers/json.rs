//! Reads JSON messages: finds the documents in a message, and the row objects in each document.

use routineload_core::{
    config::{
        path::Step,
        rows::{Envelope, RowPlan},
    },
    warehouse::TableSchema,
};

use crate::{
    changes::{BinlogReader, DebeziumReader, FlattenedReader, OggReader},
    checks::Checks,
    error::{EncodeError, bad_row},
    json::{self, Items, PathExtractor, PathId},
    logical::ConnectEnvelope,
    mapping::{Mapper, Row},
    rows::{Content, MessageRows},
    text::validate_utf8,
    writer::{Change, RowWriter},
};

/// Finds the rows in JSON messages, and passes each to the [`Mapper`].
pub struct JsonReader {
    /// Set if the job has no `format.envelope`, but converts values by the Kafka Connect schema in each message.
    connect: Option<Box<ConnectEnvelope>>,
    source: RowSource,
    /// Whether an array is read as one row per element.
    outer_array: bool,
    mapper: Mapper,
    /// Set once a message has held several documents. Until then each message is assumed to be one document, which
    /// saves a scan.
    expects_several: bool,
}

/// Where a document's rows are.
enum RowSource {
    /// The document is the row.
    Whole,
    /// The rows are at the paths in `format.roots`.
    Roots(Roots),
    Debezium(Box<DebeziumReader>),
    Flattened(Box<FlattenedReader>),
    Binlog(Box<BinlogReader>),
    Ogg(Box<OggReader>),
}

/// The paths in `format.roots`.
struct Roots {
    extractor: PathExtractor,
    path_ids: Vec<PathId>,
    /// Whether every root path starts with a key. A top-level array can then only be a list of documents.
    need_object: bool,
}

impl JsonReader {
    pub fn new(plan: &RowPlan, table: Option<&TableSchema>) -> Self {
        let source = match plan.envelope {
            Some(Envelope::Debezium) => RowSource::Debezium(DebeziumReader::new(plan).into()),
            Some(Envelope::DebeziumFlattened) => {
                RowSource::Flattened(FlattenedReader::new(plan).into())
            }
            Some(envelope @ (Envelope::Canal | Envelope::Maxwell)) => {
                RowSource::Binlog(BinlogReader::new(envelope).into())
            }
            Some(Envelope::Ogg) => RowSource::Ogg(OggReader::new(plan).into()),
            None if plan.roots.is_empty() => RowSource::Whole,
            None => {
                let mut extractor = PathExtractor::default();
                let path_ids = plan
                    .roots
                    .iter()
                    .map(|root| extractor.add_path(&root.steps));
                let path_ids = path_ids.collect();
                let mut starts = plan.roots.iter().map(|root| root.steps.first());
                RowSource::Roots(Roots {
                    extractor,
                    path_ids,
                    need_object: starts.all(|step| matches!(step, Some(Step::Key(_)))),
                })
            }
        };
        Self {
            connect: ConnectEnvelope::for_plain_rows(plan, table).map(Box::new),
            source,
            outer_array: plan.outer_array,
            mapper: Mapper::new(plan, table),
            expects_several: false,
        }
    }

    /// Whether this object, and any other with the same keys, is one row that can be sent unchanged.
    pub fn can_copy(&mut self, object: &[u8], checks: &mut Checks) -> bool {
        matches!(self.source, RowSource::Whole)
            && !checks.select.reads_value()
            && self.mapper.can_copy(object, checks)
    }

    /// Whether [`Self::plain_row`] may be used.
    pub fn may_pass_through(&self) -> bool {
        self.connect.is_none()
            && matches!(self.source, RowSource::Whole)
            && self.mapper.may_pass_through()
    }

    /// The fast path: returns the members of a message that is one line, has the usual keys, and can be copied.
    /// `message` need not have been validated.
    #[inline]
    pub fn plain_row<'a>(&self, message: &'a [u8]) -> Option<&'a [u8]> {
        let object = message.trim_ascii_end();
        let is_plain =
            self.mapper.has_usual_shape(object) && validate_utf8(object, "the value").is_ok();
        is_plain.then(|| &object[1..object.len() - 1])
    }

    pub fn reset_key_caches(&mut self) {
        self.mapper.reset_key_caches();
    }

    /// Writes the rows of a message. `text` is UTF-8 without surrounding whitespace, but may be invalid JSON.
    #[inline]
    pub fn write(
        &mut self,
        text: &[u8],
        writer: &mut RowWriter,
        rows: &mut MessageRows<'_>,
    ) -> Result<Content, EncodeError> {
        if !self.expects_several {
            match self.write_document(text, writer, rows) {
                Err(EncodeError::BadRow(_)) if json::split_document(text).is_some() => {
                    self.expects_several = true;
                    rows.out.truncate(rows.start);
                    rows.count = 0;
                }
                outcome => return outcome,
            }
        }
        self.write_several(text, writer, rows)
    }

    /// Writes the rows of a message that may hold several documents, such as JSON Lines.
    fn write_several(
        &mut self,
        mut text: &[u8],
        writer: &mut RowWriter,
        rows: &mut MessageRows<'_>,
    ) -> Result<Content, EncodeError> {
        let mut number = 0;
        let mut content = Content::Rows;
        while !text.is_empty() {
            let (document, rest) = json::split_document(text).unwrap_or((text, &[]));
            text = rest;
            number += 1;
            match self.write_document(document, writer, rows) {
                Ok(Content::Rows) => {}
                Ok(Content::Tombstone) => content = Content::Tombstone,
                Err(EncodeError::BadRow(why)) if number > 1 || !text.is_empty() => {
                    return bad_row(format_args!("in document {number} of the message: {why}"));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(content)
    }

    #[inline]
    fn write_document(
        &mut self,
        message: &[u8],
        writer: &mut RowWriter,
        rows: &mut MessageRows<'_>,
    ) -> Result<Content, EncodeError> {
        let message = match &mut self.connect {
            Some(connect) => connect.convert_payload(message)?,
            None => message,
        };
        let mapper = &mut self.mapper;
        let outer_array = self.outer_array;
        match &mut self.source {
            RowSource::Debezium(debezium) => return debezium.write(message, mapper, writer, rows),
            RowSource::Flattened(reader) => return reader.write(message, mapper, writer, rows),
            RowSource::Binlog(reader) => reader.write(message, mapper, writer, rows)?,
            RowSource::Ogg(reader) => reader.write(message, mapper, writer, rows)?,
            RowSource::Whole if rows.selects_message(message)? => {
                mapper.read_message(message)?;
                let row = Row {
                    message,
                    object: message,
                };
                write_rows(row, outer_array, mapper, writer, rows)?;
            }
            RowSource::Whole => {}
            RowSource::Roots(roots) if roots.need_object && message.starts_with(b"[") => {
                let mut elements = Items::new(message);
                while let Some(range) = elements.next_element()? {
                    roots.write(&message[range], outer_array, mapper, writer, rows)?;
                }
            }
            RowSource::Roots(roots) => roots.write(message, outer_array, mapper, writer, rows)?,
        }
        Ok(Content::Rows)
    }
}

impl Roots {
    fn write(
        &mut self,
        message: &[u8],
        outer_array: bool,
        mapper: &mut Mapper,
        writer: &RowWriter,
        rows: &mut MessageRows<'_>,
    ) -> Result<(), EncodeError> {
        if !rows.selects_message(message)? {
            return Ok(());
        }
        self.extractor.read(message)?;
        mapper.read_message(message)?;
        let mut has_root = false;
        for &path_id in &self.path_ids {
            let value = self.extractor.get(path_id, message);
            has_root |= value.is_some() || self.extractor.is_implied_null(path_id);
            if let Some(object) = value.filter(|value| *value != b"null") {
                write_rows(Row { message, object }, outer_array, mapper, writer, rows)?;
            }
        }
        // Without a row, every value that `select` tests is missing. The message is bad only if it would still be
        // selected.
        if !has_root && rows.selects_row(b"null")? {
            return bad_row("the message has none of format.roots");
        }
        Ok(())
    }
}

/// Writes `found` as one row, or as a row for each element if it is an array.
#[inline]
fn write_rows(
    found: Row<'_>,
    outer_array: bool,
    mapper: &mut Mapper,
    writer: &RowWriter,
    rows: &mut MessageRows<'_>,
) -> Result<(), EncodeError> {
    let mut write = |object| {
        if rows.selects_row(object)? {
            mapper.write(Row { object, ..found }, Change::Upsert, writer, rows)
        } else {
            Ok(())
        }
    };
    if found.object.first() != Some(&b'[') {
        return write(found.object);
    }
    if !outer_array {
        json::validate(found.object)?;
        return bad_row(
            "found an array where an object must be; format.outerArray makes a row of each element",
        );
    }
    let mut elements = Items::new(found.object);
    while let Some(range) = elements.next_element()? {
        write(&found.object[range])?;
    }
    Ok(())
}
