//! Applies one Debezium event, once its reader has found its parts.

use routineload_core::{
    Fault, Reason,
    config::rows::{Deletes, RowPlan},
};

use super::images::{append_member, end_object};
use crate::{
    checks::{Operation, SourceName, full_name},
    error::{EncodeError, bad_row},
    json::Items,
    logical::placeholder::Placeholder,
    mapping::{Mapper, Row, expect_object},
    rows::MessageRows,
    writer::{Change, RowWriter},
};

/// The parts of a whole or flattened event.
pub struct Event<'a> {
    pub message: &'a [u8],
    pub source: SourceName<'a>,
    /// `None` for a flattened row that does not say whether it is new.
    pub operation: Option<Operation>,
    pub before: Option<&'a [u8]>,
    pub after: Option<&'a [u8]>,
    /// Whether it is a delete whose before image may have nothing but the key, or dummy values beside it. That is
    /// PostgreSQL's default, and MongoDB's.
    pub may_lack_values: bool,
    /// Whether its rows are documents, each with fields of its own.
    pub is_document: bool,
}

/// Turns events into upserts and deletes.
pub struct EventWriter {
    /// Whether the job stores a deleted row's values, and has not been told that the source sends them.
    needs_before_images: bool,
    /// Set if an update may leave out the values that did not change.
    placeholder: Option<Placeholder>,
    /// The buffer for an after image without those.
    changed: Vec<u8>,
}

impl EventWriter {
    pub fn new(plan: &RowPlan) -> Self {
        // A fallback would replace a value that is left out, and a column for the whole row would lose it.
        let reads_one_key = plan.fields.iter().all(|field| match &field.paths[..] {
            [] => true,
            [path] => !path.steps.is_empty(),
            _ => false,
        });
        Self {
            needs_before_images: plan.deletes == Deletes::Mark && !plan.has_full_before_images,
            placeholder: (plan.keeps_absent_columns() && reads_one_key).then(Placeholder::new),
            changed: Vec::new(),
        }
    }

    /// Writes the event's rows. An update that moves a row out of the job's selection becomes a delete.
    pub fn write(
        &mut self,
        event: &Event<'_>,
        mapper: &mut Mapper,
        writer: &mut RowWriter,
        rows: &mut MessageRows<'_>,
    ) -> Result<(), EncodeError> {
        let Event {
            message,
            source,
            operation,
            ..
        } = *event;
        let [before, after] = [event.before, event.after].map(|image| {
            Some(Row {
                message,
                object: image?,
            })
        });
        let is_delete = operation == Some(Operation::Delete);
        let newest = match (is_delete, before, after) {
            (true, Some(newest), _) | (false, _, Some(newest)) => newest,
            (true, None, _) => {
                return bad_row("the delete has no before image to take its key from");
            }
            (false, _, None) => return bad_row("the insert or update has no after image"),
        };
        let is_selected = !is_delete && rows.selects_row(newest.object)?;
        let old = match before {
            _ if operation == Some(Operation::Insert) => None,
            Some(before) if !event.may_lack_values => {
                rows.selects_row(before.object)?.then_some(before)
            }
            _ if is_selected => None,
            // The old row is unknown, so the table may hold it unless the message's key rules that out. Deleting a row
            // that is not there is harmless.
            _ if rows.checks.select.row.decide_by_key(rows.key) != Some(false) => Some(newest),
            _ => {
                rows.mark_unselected();
                None
            }
        };
        if !is_selected && old.is_none() {
            return Ok(());
        }
        expect_object(newest.object)?;
        let checked = match operation {
            _ if event.is_document && !is_delete => Operation::Partial,
            operation => operation.unwrap_or(Operation::Insert),
        };
        rows.checks.check_event(source, newest.object, checked)?;
        if event.may_lack_values && self.needs_before_images {
            return Err(EncodeError::Halt(Fault::new(
                Reason::DeleteHasNoValues,
                "deletes: Mark stores the deleted row as its event gives it, and by default PostgreSQL and MongoDB give no values but the key",
            )));
        }
        if event.may_lack_values {
            rows.checks.check_bare_delete();
        }
        if matches!(operation, Some(Operation::Update | Operation::Delete)) {
            rows.checks.check_order(rows.record);
        }
        mapper.read_message(message)?;
        writer.set_source_table(|| full_name(source))?;
        let is_in_place = match old {
            Some(old) => is_selected && mapper.keeps_key([old, newest])?,
            None => {
                self.placeholder.is_some()
                    && operation == Some(Operation::Update)
                    && before.is_none()
                    && rows.checks.select.row.decide_by_key(rows.key) == Some(true)
            }
        };
        if let Some(old) = old.filter(|_| !is_in_place) {
            mapper.write(old, Change::Delete, writer, rows)?;
        }
        let object = match &self.placeholder {
            _ if !is_selected => return Ok(()),
            Some(placeholder) if is_in_place => {
                without_unchanged(newest.object, placeholder, &mut self.changed)?
            }
            _ => newest.object,
        };
        mapper.write(Row { message, object }, Change::Upsert, writer, rows)
    }
}

/// Returns `image` without the columns that hold the placeholder, so that the table keeps their stored values.
fn without_unchanged<'a>(
    image: &[u8],
    placeholder: &Placeholder,
    out: &'a mut Vec<u8>,
) -> Result<&'a [u8], EncodeError> {
    out.clear();
    out.push(b'{');
    let mut members = Items::new(image);
    while let Some((key, value)) = members.next_member()? {
        if !placeholder.is(&image[value.clone()]) {
            append_member(key.raw, &image[value], out);
        }
    }
    Ok(end_object(out))
}
