//! Reads the events of Canal and Maxwell, which both follow MySQL's binary log.
//!
//! `data` holds what a statement changed: a list of rows in Canal's flat messages, and one row in Maxwell's. For an
//! update, `old` holds the previous values of the changed columns, in the same form.

use routineload_core::config::rows::Envelope;

use super::{images::Overlay, reject_truncate};
use crate::{
    checks::{Operation, SourceName, full_name},
    error::{EncodeError, bad_row},
    json::{self, Items, PathExtractor, PathId},
    mapping::{Mapper, Row, expect_object},
    rows::MessageRows,
    writer::{Change, RowWriter},
};

/// Canal's event types, other than DDL, that change no row.
const CANAL_WITHOUT_ROWS: [&str; 6] = [
    "QUERY",
    "GTID",
    "XACOMMIT",
    "XAROLLBACK",
    "MHEARTBEAT",
    "TIDB_WATERMARK",
];

/// Maxwell's event types that change no row.
const MAXWELL_WITHOUT_ROWS: [&str; 9] = [
    "bootstrap-start",
    "bootstrap-complete",
    "heartbeat",
    "table-create",
    "table-alter",
    "table-drop",
    "database-create",
    "database-alter",
    "database-drop",
];

/// Turns Canal's or Maxwell's events into upserts and deletes.
pub struct BinlogReader {
    is_maxwell: bool,
    event: PathExtractor,
    kind: PathId,
    is_ddl: PathId,
    database: PathId,
    table: PathId,
    data: PathId,
    old: PathId,
    /// An updated row's before image.
    before: Overlay,
}

impl BinlogReader {
    pub fn new(envelope: Envelope) -> Self {
        let mut event = PathExtractor::default();
        Self {
            is_maxwell: envelope == Envelope::Maxwell,
            kind: event.add_key("type", false),
            is_ddl: event.add_key("isDdl", false),
            database: event.add_key("database", false),
            table: event.add_key("table", false),
            data: event.add_key("data", false),
            old: event.add_key("old", false),
            event,
            before: Overlay::default(),
        }
    }

    /// Writes the rows of one event. An update that moves a row out of the job's selection becomes a delete.
    pub fn write(
        &mut self,
        message: &[u8],
        mapper: &mut Mapper,
        writer: &mut RowWriter,
        rows: &mut MessageRows<'_>,
    ) -> Result<(), EncodeError> {
        if !rows.selects_message(message)? {
            return Ok(());
        }
        expect_object(message)?;
        self.event.read(message)?;
        let part = |path_id| self.event.get(path_id, message);
        let source = [part(self.database), None, part(self.table)];
        let Some(operation) = self.operation(message, source)? else {
            return Ok(());
        };
        let mut data = match (part(self.data), self.is_maxwell) {
            (Some(data @ [b'[', ..]), false) | (Some(data @ [b'{', ..]), true) => Images::new(data),
            (Some([b'{', ..]), false) => {
                return bad_row(
                    "the event's data is not an array of rows; if it is Maxwell's, set format.envelope: Maxwell",
                );
            }
            (_, false) => return bad_row("the event's data is not an array of rows"),
            (Some([b'[', ..]), true) => {
                return bad_row(
                    "the event's data is not one row; if it is Canal's, set format.envelope: Canal",
                );
            }
            (_, true) => return bad_row("the event's data is not one row"),
        };
        let opener = if self.is_maxwell { b"{" } else { b"[" };
        let old =
            part(self.old).filter(|old| operation == Operation::Update && old.starts_with(opener));
        let mut old = old.map(Images::new);
        mapper.read_message(message)?;
        writer.set_source_table(|| full_name(source))?;
        let mut is_checked = false;
        while let Some(object) = data.next()? {
            let row = Row { message, object };
            let before = match &mut old {
                None => None,
                Some(old) => {
                    let Some(changed) = old.next()? else {
                        return bad_row("the update has fewer rows in old than in data");
                    };
                    expect_object(object)?;
                    let object = self.before.of(changed, object)?;
                    Some(Row { message, object })
                }
            };
            let is_selected = rows.selects_row(row.object)?;
            let before = match before {
                Some(before) if rows.selects_row(before.object)? => Some(before),
                _ => None,
            };
            if !is_selected && before.is_none() {
                continue;
            }
            // All rows of one statement have the same columns, so only the first is checked.
            if !std::mem::replace(&mut is_checked, true) {
                expect_object(row.object)?;
                rows.checks.check_event(source, row.object, operation)?;
            }
            match before {
                Some(before) if is_selected => mapper.update(before, row, writer, rows),
                Some(before) => mapper.write(before, Change::Delete, writer, rows),
                None if operation == Operation::Delete => {
                    mapper.write(row, Change::Delete, writer, rows)
                }
                None => mapper.write(row, Change::Upsert, writer, rows),
            }?;
        }
        Ok(())
    }

    /// What the event that was just read does to its rows, or `None` if it has none.
    fn operation(
        &self,
        message: &[u8],
        source: SourceName<'_>,
    ) -> Result<Option<Operation>, EncodeError> {
        let part = |path_id| self.event.get(path_id, message);
        let kind = part(self.kind).and_then(json::string_body);
        let is = |name: &str| kind.is_some_and(|kind| kind.eq_ignore_ascii_case(name.as_bytes()));
        let (snapshot, without_rows, tool): (_, &[_], _) = if self.is_maxwell {
            ("bootstrap-insert", &MAXWELL_WITHOUT_ROWS, "Maxwell")
        } else {
            ("INIT", &CANAL_WITHOUT_ROWS, "Canal")
        };
        if is("INSERT") || is(snapshot) {
            Ok(Some(Operation::Insert))
        } else if is("UPDATE") {
            Ok(Some(Operation::Update))
        } else if is("DELETE") {
            Ok(Some(Operation::Delete))
        } else if is("TRUNCATE") {
            reject_truncate(source)
        } else if part(self.is_ddl) == Some(b"true") || without_rows.iter().copied().any(is) {
            Ok(None)
        } else {
            bad_row(format_args!(
                "the message's type is none of INSERT, UPDATE and DELETE, so it is no {tool} change event"
            ))
        }
    }
}

/// The rows in `data` or `old`: the elements of an array, or else the value itself.
enum Images<'a> {
    Listed(&'a [u8], Items<'a>),
    One(Option<&'a [u8]>),
}

impl<'a> Images<'a> {
    fn new(value: &'a [u8]) -> Self {
        match value {
            [b'[', ..] => Self::Listed(value, Items::new(value)),
            _ => Self::One(Some(value)),
        }
    }

    fn next(&mut self) -> Result<Option<&'a [u8]>, EncodeError> {
        Ok(match self {
            Self::Listed(array, items) => items.next_element()?.map(|range| &array[range]),
            Self::One(image) => image.take(),
        })
    }
}
