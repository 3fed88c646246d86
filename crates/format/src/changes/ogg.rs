//! Reads the events of Oracle GoldenGate's JSON formatter.
//!
//! Unless its extract sends whole rows, an update holds only the key and the columns that changed. An absent column is
//! then not a null, and writing the row as a whole would erase it.

use routineload_core::config::rows::{Deletes, RowPlan};

use super::{images::Overlay, reject_truncate};
use crate::{
    checks::{Operation, full_name},
    error::{EncodeError, bad_row},
    json::{self, PathExtractor, PathId},
    mapping::{Mapper, Row, expect_object},
    rows::MessageRows,
    writer::{Change, RowWriter},
};

/// Turns GoldenGate's events into upserts and deletes.
pub struct OggReader {
    event: PathExtractor,
    op_type: PathId,
    table: PathId,
    images: [PathId; 2],
    /// An update's before and after images, each with the columns that only the other has.
    completed: [Overlay; 2],
    keeps_absent_columns: bool,
    stores_deleted_rows: bool,
}

impl OggReader {
    pub fn new(plan: &RowPlan) -> Self {
        let mut event = PathExtractor::default();
        Self {
            op_type: event.add_key("op_type", false),
            table: event.add_key("table", false),
            images: ["before", "after"].map(|key| event.add_key(key, false)),
            event,
            completed: Default::default(),
            keeps_absent_columns: plan.keeps_absent_columns(),
            stores_deleted_rows: plan.deletes == Deletes::Mark,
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
        let source = [None, None, part(self.table)];
        let [before, after] = self
            .images
            .map(|id| part(id).filter(|image| *image != b"null"));
        let [old, new] = &mut self.completed;
        let (operation, old, new) = match (
            part(self.op_type).and_then(json::string_body),
            before,
            after,
        ) {
            (Some(b"I"), _, Some(after)) => (Operation::Insert, None, Some(after)),
            (Some(b"U"), before, Some(after)) => {
                let before = before.unwrap_or(b"{}");
                let images = (old.of(before, after)?, new.of(after, before)?);
                (Operation::Partial, Some(images.0), Some(images.1))
            }
            (Some(b"D"), Some(before), _) => (Operation::Delete, Some(before), None),
            (Some(b"I" | b"U"), ..) => return bad_row("the insert or update has no after image"),
            (Some(b"D"), ..) => {
                return bad_row("the delete has no before image to take its key from");
            }
            (Some(b"T"), ..) => return reject_truncate(source),
            _ => {
                return bad_row(
                    "the message's op_type is none of I, U, D and T, so it is no GoldenGate change event",
                );
            }
        };
        // An image that lacks a path of `select` decides nothing. Deleting a row that is not there is harmless.
        let select = &mut rows.checks.select.row;
        let was_selected = old.map_or(Some(false), |_| select.decide_by_key(before));
        let is_selected = match new {
            Some(new) if operation == Operation::Insert => Some(select.matches(new)?),
            Some(new) => select.decide_by_key(Some(new)),
            None => Some(false),
        };
        let Some(is_selected) = is_selected else {
            return bad_row(format_args!(
                "the update lacks a path that select reads; {WHOLE_ROWS}"
            ));
        };
        rows.checks.has_unselected |=
            !is_selected && (new.is_some() || was_selected == Some(false));
        let row = |object| Row { message, object };
        let old = old.filter(|_| was_selected != Some(false)).map(row);
        let new = new.filter(|_| is_selected).map(row);
        let Some(newest) = new.or(old) else {
            return Ok(());
        };
        expect_object(newest.object)?;
        rows.checks.check_event(source, newest.object, operation)?;
        mapper.read_message(message)?;
        writer.set_source_table(|| full_name(source))?;
        let is_in_place = match old.zip(new) {
            Some((old, new)) => mapper.keeps_key([old, new])?,
            None => false,
        };
        if let Some(old) = old.filter(|_| !is_in_place) {
            if self.stores_deleted_rows && !self.keeps_absent_columns {
                require_all_columns(old, FLEXIBLE, rows)?;
            }
            mapper.write(old, Change::Delete, writer, rows)?;
        }
        let Some(new) = new else {
            return Ok(());
        };
        match is_in_place && was_selected == Some(true) {
            _ if operation == Operation::Insert => {}
            true if self.keeps_absent_columns => {}
            true => require_all_columns(new, FLEXIBLE, rows)?,
            false => require_all_columns(new, NO_STORED_ROW, rows)?,
        }
        mapper.write(new, Change::Upsert, writer, rows)
    }
}

const WHOLE_ROWS: &str = "have GoldenGate send whole rows, with ALLCOLS and NOCOMPRESSUPDATES";
const FLEXIBLE: &str =
    "which would lose its stored value. Set load.partialUpdate: Flexible (Doris 3.1 or later), or";
const NO_STORED_ROW: &str = "and the table may have no row of its new key to take it from, so";

/// Rejects a row that leaves one of the job's columns without a value. `why` leads to [`WHOLE_ROWS`].
fn require_all_columns(
    row: Row<'_>,
    why: &str,
    rows: &mut MessageRows<'_>,
) -> Result<(), EncodeError> {
    match rows.checks.absent_column(row.object) {
        None => Ok(()),
        Some(name) => bad_row(format_args!(
            "the event leaves out {name}, {why} {WHOLE_ROWS}. If the source has no such column, list the others in columns"
        )),
    }
}
