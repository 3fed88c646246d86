//! Reads the rows that Debezium's `ExtractNewRecordState` or `ExtractNewDocumentState` has taken out of their events.

use routineload_core::config::rows::RowPlan;

use super::{
    debezium_event::{Event, EventWriter},
    reject_truncate,
};
use crate::{
    checks::{ADDED_FIELDS, Operation},
    error::{EncodeError, bad_row},
    json::{self, PathExtractor, PathId},
    logical::ConnectEnvelope,
    mapping::{Mapper, expect_object},
    rows::{Content, MessageRows},
    writer::RowWriter,
};

/// Turns flattened rows into upserts and deletes.
pub struct FlattenedReader {
    connect: ConnectEnvelope,
    row: PathExtractor,
    added: [PathId; 5],
    /// The keys of a whole event: `op`, `source` and `after`.
    of_event: [PathId; 3],
    writer: EventWriter,
}

impl FlattenedReader {
    pub fn new(plan: &RowPlan) -> Self {
        let mut row = PathExtractor::default();
        Self {
            connect: ConnectEnvelope::new(plan),
            added: ADDED_FIELDS.map(|key| row.add_key(key, false)),
            of_event: ["op", "source", "after"].map(|key| row.add_key(key, false)),
            row,
            writer: EventWriter::new(plan),
        }
    }

    pub fn write(
        &mut self,
        message: &[u8],
        mapper: &mut Mapper,
        writer: &mut RowWriter,
        rows: &mut MessageRows<'_>,
    ) -> Result<Content, EncodeError> {
        expect_object(message)?;
        let message = self.connect.open(message)?;
        if message == b"null" {
            return Ok(Content::Tombstone);
        }
        expect_object(message)?;
        self.row.read(message)?;
        let part = |path_id| self.row.get(path_id, message);
        if let [Some([b'"', ..]), Some([b'{', ..]), Some(_)] = self.of_event.map(part) {
            return bad_row("the message is a whole Debezium event; set format.envelope: Debezium");
        }
        let [deleted, op, source @ ..] = self.added.map(part);
        let op = op
            .and_then(json::string_body)
            .or_else(|| rows.record.last_header("__op"));
        let is_delete = matches!(deleted, Some(b"true" | b"\"true\"")) || op == Some(b"d");
        if is_delete {
            rows.checks.note_delete(rows.record);
        }
        if !rows.selects_message(message)? {
            return Ok(Content::Rows);
        }
        let operation = match op {
            _ if is_delete => Some(Operation::Delete),
            None => None,
            Some(b"c" | b"r") => Some(Operation::Insert),
            Some(b"u") => Some(Operation::Update),
            Some(b"t") => return reject_truncate(source),
            Some(_) => return bad_row("the row's __op is none of c, r, u, d and t"),
        };
        let event = Event {
            message,
            source,
            operation,
            before: is_delete.then_some(message),
            after: (!is_delete).then_some(message),
            may_lack_values: is_delete,
            is_document: false,
        };
        self.writer.write(&event, mapper, writer, rows)?;
        Ok(Content::Rows)
    }
}
