//! Reads Debezium's change events, with or without Kafka Connect's schema envelope.

use routineload_core::{
    Fault, Reason,
    config::{path::Step, rows::RowPlan},
};

use super::{
    debezium_event::{Event, EventWriter},
    mongodb::Document,
    reject_truncate,
};
use crate::{
    checks::{Operation, SourceName},
    error::{EncodeError, bad_row},
    json::{self, Items, PathExtractor, PathId},
    logical::ConnectEnvelope,
    mapping::{Mapper, expect_object},
    rows::{Content, MessageRows},
    writer::RowWriter,
};

/// Turns Debezium events into upserts and deletes.
pub struct DebeziumReader {
    connect: ConnectEnvelope,
    event: PathExtractor,
    op: PathId,
    /// The before and after images.
    images: [PathId; 2],
    connector: PathId,
    /// The source's database, schema and table.
    source: [PathId; 3],
    collection: PathId,
    /// MongoDB's before and after images.
    documents: [Document; 2],
    keeps_absent_columns: bool,
    writer: EventWriter,
}

impl DebeziumReader {
    pub fn new(plan: &RowPlan) -> Self {
        let mut event = PathExtractor::default();
        let mut in_source =
            |key: &str| event.add_path(&["source", key].map(|key| Step::Key(key.into())));
        Self {
            connect: ConnectEnvelope::new(plan),
            connector: in_source("connector"),
            collection: in_source("collection"),
            source: ["db", "schema", "table"].map(in_source),
            op: event.add_key("op", false),
            images: ["before", "after"].map(|key| event.add_key(key, false)),
            event,
            documents: [plan.values.on_out_of_range; 2].map(Document::new),
            keeps_absent_columns: plan.keeps_absent_columns(),
            writer: EventWriter::new(plan),
        }
    }

    /// Writes the rows of one event.
    pub fn write(
        &mut self,
        message: &[u8],
        mapper: &mut Mapper,
        writer: &mut RowWriter,
        rows: &mut MessageRows<'_>,
    ) -> Result<Content, EncodeError> {
        if !message.starts_with(b"{") && !rows.selects_message(message)? {
            return Ok(Content::Rows);
        }
        expect_object(message)?;
        let message = self.connect.open(message)?;
        if message == b"null" {
            return Ok(Content::Tombstone);
        }
        self.event.read(message)?;
        let part = |path_id| self.event.get(path_id, message);
        let op = part(self.op).and_then(json::string_body);
        if op == Some(b"d") {
            rows.checks.note_delete(rows.record);
        }
        if !rows.selects_message(message)? {
            return Ok(Content::Rows);
        }
        let mut source = self.source.map(part);
        source[2] = source[2].or_else(|| part(self.collection));
        let operation = match op {
            Some(b"c" | b"r") => Operation::Insert,
            Some(b"u") => Operation::Update,
            Some(b"d") => Operation::Delete,
            Some(b"t") => return reject_truncate(source),
            // A logical decoding message, which changes no row.
            Some(b"m") => return Ok(Content::Rows),
            Some(_) => return bad_row("the event's op is none of c, r, u, d, t and m"),
            None => return skip_without_op(message, source).map(|()| Content::Rows),
        };
        let [before, after] = self
            .images
            .map(|id| part(id).filter(|image| *image != b"null"));
        let connector = part(self.connector).and_then(json::string_body);
        let is_text = |image: Option<&[u8]>| image.is_some_and(|image| image.starts_with(b"\"{"));
        let mut event = Event {
            message,
            source,
            operation: Some(operation),
            before,
            after,
            may_lack_values: operation == Operation::Delete && connector == Some(b"postgresql"),
            is_document: connector == Some(b"mongodb") || is_text(before) || is_text(after),
        };
        if event.is_document {
            if self.keeps_absent_columns {
                return Err(EncodeError::Halt(Fault::new(
                    Reason::InvalidSpec,
                    "load.partialUpdate would keep the fields that a MongoDB update has removed; remove it from the job",
                )));
            }
            rows.checks.is_schemaless = true;
            read_documents(&mut event, &mut self.documents, rows.key)?;
        }
        self.writer.write(&event, mapper, writer, rows)?;
        Ok(Content::Rows)
    }
}

/// Replaces the images of a MongoDB event by their documents. A delete without one takes its `_id` from `key`.
fn read_documents<'a>(
    event: &mut Event<'a>,
    [before, after]: &'a mut [Document; 2],
    key: Option<&[u8]>,
) -> Result<(), EncodeError> {
    let is_delete = event.operation == Some(Operation::Delete);
    event.may_lack_values = is_delete && event.before.is_none();
    event.before = match (event.before, key) {
        (Some(image), _) => Some(before.of_image(image)?),
        (None, Some(key)) if is_delete => before.of_key(key)?,
        (None, _) => None,
    };
    event.after = event.after.map(|image| after.of_image(image)).transpose()?;
    match (is_delete, event.before, event.after) {
        (true, None, _) => {
            bad_row("the MongoDB delete has no before image, and no message key with its _id")
        }
        (false, _, None) => bad_row(
            "the MongoDB update does not hold its document, as when that was deleted before the connector looked it up; \
             set capture.mode=change_streams_update_full and capture.mode.full.update.type=post_image on the connector",
        ),
        _ => Ok(()),
    }
}

/// Skips a schema change, a heartbeat or a transaction boundary, and rejects any other message that has no `op`.
/// `message` must be valid JSON.
fn skip_without_op(message: &[u8], source: SourceName<'_>) -> Result<(), EncodeError> {
    expect_object(message)?;
    let mut has_source = false;
    let mut has_change = false;
    let mut is_boundary = false;
    let mut has_count = false;
    let mut has_time = false;
    let mut has_more = false;
    let mut members = Items::new(message);
    let mut ddl = None;
    while let Some((key, value)) = members.next_member()? {
        let value = &message[value];
        let is_time = matches!(key.raw, b"ts_ms" | b"ts_us" | b"ts_ns");
        has_time = has_time || is_time;
        has_more = has_more || !is_time;
        match key.raw {
            b"source" => has_source = true,
            b"ddl" => {
                has_change = true;
                ddl = json::string_body(value);
            }
            b"tableChanges" => has_change = true,
            b"status" => is_boundary = matches!(value, b"\"BEGIN\"" | b"\"END\""),
            b"event_count" | b"data_collections" => has_count = true,
            _ => {}
        }
    }
    let verb = ddl.and_then(|ddl| ddl.trim_ascii_start().first_chunk::<8>());
    if verb.is_some_and(|verb| verb.eq_ignore_ascii_case(b"TRUNCATE")) {
        return reject_truncate(source);
    }
    if has_source && has_change || is_boundary && has_count || has_time && !has_more {
        return Ok(());
    }
    bad_row(
        "the message has no op, so it is no Debezium change event; for rows that ExtractNewRecordState has unwrapped, set format.envelope: DebeziumFlattened",
    )
}
