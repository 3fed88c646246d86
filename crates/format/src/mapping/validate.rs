//! Checks a job's plan against its table, to catch mistakes that the warehouse would accept silently.

use std::fmt;

use routineload_core::{
    Fault, Reason,
    config::{
        expression::Expression,
        rows::{Format, Metadata, RowPlan, Tombstones},
    },
    warehouse::{Column, KeyModel, TableSchema, same_name},
};

use super::columns::is_writable;

fn mismatch<T>(message: impl fmt::Display) -> Result<T, Fault> {
    Err(Fault::new(Reason::TableMismatch, message))
}

/// Checks that every name in the plan is a column, or is read by something. The warehouse silently drops any other
/// field, which would hide a misspelled name.
pub fn check_names(plan: &RowPlan, table: &TableSchema) -> Result<(), Fault> {
    let in_table =
        |name: &str| table.column(name).is_some() || plan.dialect.is_hidden(name.as_bytes());
    let is_used = |name: &str| {
        in_table(name)
            || plan
                .expressions_on_fields()
                .any(|expression| expression.reads(name))
            || plan
                .load
                .sequence_column
                .as_deref()
                .is_some_and(|s| same_name(s, name))
    };
    let lacks = |place: &str, name: &str| {
        if plan
            .filter
            .as_ref()
            .is_some_and(|filter| filter.reads(name))
        {
            return mismatch(format_args!(
                "where reads {name}, and sees only the table's columns; precedingFilter sees the fields"
            ));
        }
        let columns: Vec<_> = table.columns.iter().map(|c| c.name.as_str()).collect();
        mismatch(format_args!(
            "{place} names {name}, which is no column of the table; it has {}",
            columns.join(", ")
        ))
    };
    for (name, source) in plan.metadata.iter() {
        // Recovery and audits look for these three in the table.
        let is_position = matches!(
            source,
            Metadata::Partition | Metadata::Offset | Metadata::Batch
        );
        if !in_table(name) && (is_position || !is_used(name)) {
            return lacks("metadataColumns", name);
        }
    }
    // CSV fields are exempt, because even a field that is skipped needs a name.
    let unchecked = if matches!(plan.format, Format::Csv(_)) {
        plan.fields.len()
    } else {
        0
    };
    match plan
        .column_names()
        .skip(unchecked)
        .find(|name| !is_used(name))
    {
        Some(name) => lacks("columns", name),
        None => Ok(()),
    }
}

/// Checks that the table's key suits the job's deletes and updates.
pub fn check_keys(plan: &RowPlan, table: &TableSchema) -> Result<(), Fault> {
    let needs_unique_key = plan.may_delete()
        || plan.reads_changes()
        || plan.load.partial_update.is_some()
        || plan.load.sequence_column.is_some();
    if needs_unique_key && table.keys.is_some_and(|keys| keys != KeyModel::Unique) {
        return mismatch(
            "change streams, deletes, partial updates and a sequence column need a unique-key table (in StarRocks, a primary-key table)",
        );
    }
    let is_mapped = |name: &str| {
        plan.metadata.has(name) || plan.column_names().any(|listed| same_name(listed, name))
    };
    let mut keys = table
        .columns
        .iter()
        .filter(|column| column.key == Some(true));
    if needs_unique_key
        && !plan.fields.is_empty()
        && let Some(key) = keys.find(|key| !is_mapped(&key.name))
    {
        return mismatch(format_args!(
            "columns must give the key column {}, which says what row to change",
            key.name
        ));
    }
    let batch = plan
        .metadata
        .batch
        .as_deref()
        .and_then(|name| table.column(name));
    if table.keys == Some(KeyModel::Unique) && batch.is_some_and(|column| column.key == Some(true))
    {
        return mismatch(
            "metadataColumns.batch is part of the table's unique key, so no row could ever be replaced",
        );
    }
    Ok(())
}

/// Checks that the job sets no generated column.
pub fn check_generated(plan: &RowPlan, table: &TableSchema) -> Result<(), Fault> {
    let mut names = plan
        .column_names()
        .chain(plan.metadata.iter().map(|(name, _)| name));
    match names.find(|name| table.column(name).is_some_and(|c| !is_writable(c))) {
        Some(name) => mismatch(format_args!(
            "the job gives a value to {name}, which the table computes itself; leave it out, or give a CSV field another name"
        )),
        None => Ok(()),
    }
}

/// The table's sequence column, if the job deletes by tombstone and a tombstone cannot fill that column.
///
/// A tombstone has only its key and its metadata, and the warehouse ignores a delete whose sequence value is null.
pub fn sequence_that_tombstones_lack<'a>(
    plan: &RowPlan,
    table: &'a TableSchema,
) -> Option<&'a str> {
    let name = table.sequence_column.as_deref()?;
    let is_key = table
        .column(name)
        .is_some_and(|column| column.key == Some(true));
    let from_metadata = plan.computed.iter().any(|computed| {
        let reads = |name: &str| computed.expression.reads(name);
        same_name(&computed.name, name)
            && plan.metadata.iter().any(|(name, _)| reads(name))
            && !plan.fields.iter().any(|field| reads(&field.name))
    });
    let is_filled = is_key || from_metadata || plan.metadata.has(name);
    (plan.tombstones == Tombstones::Delete && !is_filled).then_some(name)
}

/// The error text for [`sequence_that_tombstones_lack`].
pub fn why_tombstones_lose(sequence_column: &str) -> String {
    format!(
        "a tombstone has no value for the table's sequence column {sequence_column}, so the row that it deletes would stay; \
         fill {sequence_column} from metadataColumns, such as offset or timestampMillis, or use a table with no sequence column"
    )
}

/// Checks that tombstones can fill the sequence column. Debezium jobs are exempt: their delete events have the value,
/// so only a tombstone without its event is an error.
pub fn check_sequence(plan: &RowPlan, table: &TableSchema) -> Result<(), Fault> {
    match sequence_that_tombstones_lack(plan, table) {
        Some(name) if !plan.reads_debezium() => mismatch(why_tombstones_lose(name)),
        _ => Ok(()),
    }
}

/// Chooses the metadata column that carries the result of `precedingFilter`, if one is available.
///
/// A load's own filter sees only the table's columns, after mapping. So a preceding filter is evaluated among the
/// column expressions, which see the message's fields, and its result is passed on in a metadata column. Without such
/// a column the filter is applied after mapping, and must mean the same there as before.
pub fn filter_column(
    plan: &RowPlan,
    filter: &Expression,
    table: Option<&TableSchema>,
) -> Result<Option<String>, Fault> {
    let carrier = plan
        .metadata
        .offset
        .as_ref()
        .or(plan.metadata.partition.as_ref());
    let read_by_mapping = |name: &&String| plan.computed.iter().any(|c| c.expression.reads(name));
    let shadowed = plan.computed.iter().find(|c| filter.reads(&c.name));
    if let Some(carrier) = carrier.filter(|name| !read_by_mapping(name)) {
        // Inside the column expressions, a computed column's name may refer to its result and not to the field.
        if let Some(column) = shadowed {
            return mismatch(format_args!(
                "precedingFilter reads {}, which is also computed; give the field another name",
                column.name
            ));
        }
        return Ok(Some(carrier.clone()));
    }
    let columns = table.iter().flat_map(|table| &table.columns);
    let mut names = plan.column_names().chain(columns.map(|c| c.name.as_str()));
    let means_the_same = |name: &str| {
        let column = table.map(|table| table.column(name));
        !plan.computes(name)
            && match column {
                Some(None) => false,
                Some(Some(column)) if is_text(column) => true,
                _ => filter.reads_only_as_number(name),
            }
    };
    match names.find(|name| filter.reads(name) && !means_the_same(name)) {
        None => Ok(None),
        Some(name) => mismatch(format_args!(
            "precedingFilter reads {name}, which does not reach the table unchanged; set metadataColumns.offset \
             or partition, in which the filter's verdict can travel, or filter the table's columns with where"
        )),
    }
}

fn is_text(column: &Column) -> bool {
    matches!(column.kind.as_str(), "CHAR" | "VARCHAR" | "STRING" | "TEXT")
}
