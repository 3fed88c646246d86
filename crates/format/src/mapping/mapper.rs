//! Writes row objects as upserts and deletes.

use routineload_core::{
    config::rows::{Deletes, Field, OnMissing, RowPlan},
    warehouse::TableSchema,
};

use super::{
    by_name::ByName,
    columns::key_fields,
    listed::{ListedFields, Row},
    values::booleans_as_numbers,
};
use crate::{
    checks::{
        Checks,
        missing_envelope::{self, DISTINCTIVE_KEYS},
    },
    error::{EncodeError, bad_row},
    json::{self, ValueSpan},
    rows::MessageRows,
    writer::{Change, RowWriter},
};

/// Maps JSON objects to the table's columns, and writes each as an upsert or a delete.
pub struct Mapper {
    strategy: Strategy,
    /// The fields that make up the table's key, if that is known and the job deletes.
    key: Option<ListedFields>,
    /// Buffers for comparing the keys of an update's before and after images.
    key_text: [Vec<u8>; 2],
    ignores_deletes: bool,
}

/// How a row's values find their columns.
enum Strategy {
    ByName(Box<ByName>),
    Listed(ListedFields, OnMissing),
}

impl Mapper {
    pub fn new(plan: &RowPlan, table: Option<&TableSchema>) -> Self {
        Self::with_fields(plan, table, ListedFields::new)
    }

    /// Builds a mapper for rows that are read from a message's key, as a tombstone's are.
    pub fn of_message_key(plan: &RowPlan, table: Option<&TableSchema>) -> Self {
        Self::with_fields(plan, table, ListedFields::of_message_key)
    }

    fn with_fields(
        plan: &RowPlan,
        table: Option<&TableSchema>,
        fields: fn(&[Field]) -> ListedFields,
    ) -> Self {
        let key = key_fields(plan, table).filter(|_| plan.reads_changes());
        Self {
            strategy: match plan.fields.as_slice() {
                [] => Strategy::ByName(ByName::new(plan, table).into()),
                listed => {
                    let mut fields = fields(listed);
                    let suspicious_keys = DISTINCTIVE_KEYS
                        .into_iter()
                        .chain([plan.dialect.delete_field()]);
                    for key in suspicious_keys.filter(|_| missing_envelope::may_misread(plan)) {
                        fields.inspect_if_present(key);
                    }
                    let booleans_as_numbers = |&index: &usize| {
                        let column = table.and_then(|table| table.column(&listed[index].name));
                        column.is_some_and(|column| booleans_as_numbers(plan, column))
                    };
                    fields.booleans_as_numbers =
                        (0..listed.len()).filter(booleans_as_numbers).collect();
                    Strategy::Listed(fields, plan.on_missing)
                }
            },
            key: key.as_deref().map(fields),
            key_text: Default::default(),
            ignores_deletes: plan.deletes == Deletes::Ignore,
        }
    }

    /// Extracts the `$$` paths. Call it once for each message, before its rows.
    #[inline]
    pub fn read_message(&mut self, message: &[u8]) -> Result<(), EncodeError> {
        if let Strategy::Listed(fields, _) = &mut self.strategy {
            fields.read_message(message)?;
        }
        self.key
            .as_mut()
            .map_or(Ok(()), |key| key.read_message(message))
    }

    /// Writes and counts one row. A delete must have a value for every key column.
    #[inline]
    pub fn write(
        &mut self,
        row: Row<'_>,
        change: Change,
        writer: &RowWriter,
        rows: &mut MessageRows<'_>,
    ) -> Result<(), EncodeError> {
        expect_object(row.object)?;
        if change == Change::Delete && self.ignores_deletes {
            return Ok(());
        }
        if change == Change::Delete
            && let Some(key) = &mut self.key
            && let Some((name, _)) = key.read_row(row)?.find(|(_, value)| value.is_none())
        {
            return bad_row(format_args!(
                "a delete has no value for the key column {}",
                name.text
            ));
        }
        match &mut self.strategy {
            Strategy::ByName(by_name) => by_name.write(row.object, change, writer, rows)?,
            Strategy::Listed(fields, on_missing) => {
                fields.write(row, change, *on_missing, writer, rows)?;
            }
        }
        rows.count_row()
    }

    /// Whether an upsert of `object`, or of any other object with the same keys, can be sent unchanged.
    pub fn can_copy(&mut self, object: &[u8], checks: &mut Checks) -> bool {
        match &mut self.strategy {
            Strategy::ByName(by_name) => {
                by_name.scan_keys(object, Change::Upsert, checks) == Ok(true)
            }
            Strategy::Listed(..) => false,
        }
    }

    /// Whether a row of the usual shape needs no more than to be copied.
    pub fn may_pass_through(&self) -> bool {
        matches!(&self.strategy, Strategy::ByName(by_name) if !by_name.reads_values())
    }

    /// See [`ByName::has_usual_shape`].
    #[inline]
    pub fn has_usual_shape(&self, object: &[u8]) -> bool {
        matches!(&self.strategy, Strategy::ByName(by_name) if by_name.has_usual_shape(object))
    }

    pub fn reset_key_caches(&mut self) {
        if let Strategy::ByName(by_name) = &mut self.strategy {
            by_name.reset_key_caches();
        }
    }

    /// Writes an update as an upsert. The old row is deleted first, unless its key is known to be unchanged.
    pub fn update(
        &mut self,
        before: Row<'_>,
        after: Row<'_>,
        writer: &RowWriter,
        rows: &mut MessageRows<'_>,
    ) -> Result<(), EncodeError> {
        if !self.keeps_key([before, after])? {
            self.write(before, Change::Delete, writer, rows)?;
        }
        self.write(after, Change::Upsert, writer, rows)
    }

    /// Whether an update's two images are known to have the same key.
    pub fn keeps_key(&mut self, images: [Row<'_>; 2]) -> Result<bool, EncodeError> {
        let Some(key) = &mut self.key else {
            return Ok(false);
        };
        for (image, text) in images.into_iter().zip(&mut self.key_text) {
            text.clear();
            for (_, value) in key.read_row(image)? {
                text.extend_from_slice(value.map_or(&[], ValueSpan::bytes));
                text.push(0);
            }
        }
        Ok(self.key_text[0] == self.key_text[1])
    }
}

/// Rejects a value that does not start like an object, and says what it is instead.
#[inline]
pub fn expect_object(value: &[u8]) -> Result<(), EncodeError> {
    if value.first() == Some(&b'{') {
        return Ok(());
    }
    json::validate(value)?;
    bad_row(format_args!(
        "found {} where an object must be",
        json::kind(value)
    ))
}
