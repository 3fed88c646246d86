//! The statements that create a table for a source's schema, and that keep it able to hold the source's
//! rows.
//!
//! Only changes that lose nothing are made: a new table, nullable columns, and wider types. Names and
//! comments come from messages, so each is checked or quoted here.

mod alter;
mod create;
mod grants;
#[cfg(test)]
mod tests;
mod types;

pub use self::{
    alter::{ColumnAttributes, add_columns, modify_column, rename_clause},
    create::{create_table, create_table_on_lines},
    grants::{advise_grants, grants},
    types::{Fit, SqlType},
};
use crate::{
    Fault, Reason,
    config::{
        path::Step,
        rows::{Dialect, Field, Metadata, RowPlan},
    },
    fault::{Detail, one_line},
    sql::{ddl_literal, identifier},
    warehouse::{Column, TableSchema, same_name},
};

/// The most columns that a job gives a table. It stops messages whose keys are data, such as user ids.
pub const MAX_COLUMNS: usize = 1600;
/// The engines allow 256 characters, and a longer key is reported cut to that length.
const MAX_NAME_BYTES: usize = 250;
const MAX_COMMENT_BYTES: usize = 1000;

/// The columns and the key that a message gives for its rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceSchema {
    pub columns: Vec<SourceColumn>,
    /// Empty if the source has no key, or the message does not say.
    pub key: Vec<String>,
}

/// One column of a [`SourceSchema`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceColumn {
    pub name: String,
    pub kind: SqlType,
    pub comment: Option<String>,
    /// Whether the source is known to give it a default or to require a value. Adding such a column fills it in
    /// every row, and sends no event for that.
    pub has_default: bool,
}

/// One statement's worth of change to a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TableChange {
    Create,
    AddColumns(Vec<SourceColumn>),
    Widen { column: String, to: SqlType },
}

/// Returns the next change that `table` needs to hold the source's rows, or `None` if it needs none.
/// `table` is `None` if it does not exist. Fails with a halt if only a person can decide on the change.
pub fn next_change(
    plan: &RowPlan,
    source: &SourceSchema,
    table: Option<&TableSchema>,
) -> Result<Option<TableChange>, Fault> {
    let Some(table) = table else {
        create::check(plan, source)?;
        return Ok(Some(TableChange::Create));
    };
    if !plan.adds_columns() {
        return Ok(None);
    }
    let mut by_name = source.columns.clone();
    by_name.retain(|column| !is_mapped_by_job(plan, &column.name));
    let mut missing = with_metadata(plan, by_name.clone());
    missing.retain(|column| table.column(&column.name).is_none());
    if !missing.is_empty() {
        check_names(plan.dialect, &missing, table.columns.len())?;
        return Ok(Some(TableChange::AddColumns(missing)));
    }
    for wanted in &by_name {
        if let Some(column) = table.column(&wanted.name)
            && let Some(to) = wider_type(plan.dialect, &wanted.kind, column)?
        {
            let column = column.name.clone();
            return Ok(Some(TableChange::Widen { column, to }));
        }
    }
    Ok(None)
}

/// The warnings for those of the added `columns` whose values in the older rows no change event brings.
pub fn unfilled_columns(plan: &RowPlan, columns: &[SourceColumn]) -> Vec<Fault> {
    let unfilled = columns
        .iter()
        .filter(|c| c.has_default && plan.envelope.is_some());
    let warning = |SourceColumn { name, .. }: &SourceColumn| {
        let message = format_args!(
            "the new column {name} has a default or is NOT NULL in the source, but is null in the rows that were loaded before it"
        );
        Fault::new(Reason::OlderRowsLackValues, message)
    };
    unfilled.map(warning).collect()
}

/// Whether the job would add a metadata column to this table.
pub fn lacks_metadata_columns(plan: &RowPlan, table: &TableSchema) -> bool {
    let mut columns = plan.metadata.iter();
    plan.adds_columns() && columns.any(|(name, _)| table.column(name).is_none())
}

/// Whether the job itself says where a source column goes, so that the column is not matched by name.
fn is_mapped_by_job(plan: &RowPlan, name: &str) -> bool {
    let reads = |field: &Field| {
        let mut starts = field.paths.iter().filter_map(|path| path.steps.first());
        starts.any(|step| matches!(step, Step::Key(key) if key == name))
    };
    plan.column_names().any(|listed| same_name(listed, name))
        || plan.fields.iter().any(reads)
        || plan.computed.iter().any(|c| c.expression.reads(name))
        || plan.metadata.has(name)
}

/// Returns the type that `column` must be given to hold values of type `wanted`, if it must change.
fn wider_type(
    dialect: Dialect,
    wanted: &SqlType,
    column: &Column,
) -> Result<Option<SqlType>, Fault> {
    let is_servers = column.auto_increment == Some(true) || column.generated == Some(true);
    let actual = column.full_type.as_deref().and_then(SqlType::parse);
    let Some(actual) = actual.filter(|_| !is_servers) else {
        return Ok(None);
    };
    let is_key = column.key == Some(true);
    match wanted.fit(&actual, dialect) {
        Fit::Widen(to) if !is_key => Ok(Some(to)),
        // A key column cannot change. The load rejects a number or a text that is too long for it.
        Fit::Fits | Fit::Widen(SqlType::Integer(_) | SqlType::Varchar(_) | SqlType::Text) => {
            Ok(None)
        }
        Fit::Widen(_) | Fit::Conflict => {
            let name = &column.name;
            let (wanted, actual) = (wanted.sql(dialect), actual.sql(dialect));
            let fault = needs_person(format!(
                "the source's column {name} is {wanted}, and the table's is {actual}, which would change its values and cannot be widened to that. \
                 To load it as it is, list it in columns, with otherColumns: ByName"
            ));
            let text = SqlType::Text.sql(dialect);
            let clause = format!("MODIFY COLUMN {} {text}", identifier(name));
            Err(if is_key {
                fault
            } else {
                fault
                    .with_advice("Or make the column text, and the job continues by itself.")
                    .with_detail(Detail::AlterClause(clause.into()))
            })
        }
    }
}

fn needs_person(why: impl std::fmt::Display) -> Fault {
    Fault::new(Reason::SchemaChangeNeeded, why)
}

/// Appends the job's metadata columns to `columns`.
fn with_metadata(plan: &RowPlan, mut columns: Vec<SourceColumn>) -> Vec<SourceColumn> {
    columns.extend(plan.metadata.iter().map(|(name, holds)| SourceColumn {
        name: name.into(),
        kind: match holds {
            Metadata::Partition => SqlType::Integer(32),
            Metadata::Offset | Metadata::TimestampMillis => SqlType::Integer(64),
            Metadata::Batch => SqlType::Varchar(128),
            Metadata::Timestamp => SqlType::DateTime(3),
            Metadata::Key | Metadata::Header(_) => SqlType::Text,
            Metadata::Topic(_) => SqlType::Varchar(249),
            Metadata::SourceTable => SqlType::Varchar(1024),
            Metadata::Deleted => SqlType::Boolean,
        },
        comment: None,
        has_default: false,
    }));
    columns
}

/// Checks the names of columns that are to join the `existing` ones. The server has further rules, which
/// differ by release and setting, and names any that it refuses.
fn check_names(dialect: Dialect, columns: &[SourceColumn], existing: usize) -> Result<(), Fault> {
    if existing + columns.len() > MAX_COLUMNS {
        return Err(needs_person(format_args!(
            "the table would have more than {MAX_COLUMNS} columns, which is the most that a job gives it"
        )));
    }
    let mut seen = std::collections::BTreeSet::new();
    for SourceColumn { name, .. } in columns {
        // The servers drop a backtick and trim spaces, so the column would not have the field's name.
        let why = if name.is_empty()
            || name.len() > MAX_NAME_BYTES
            || name.trim() != name
            || name.contains(|c: char| c.is_control() || c == '`')
            || dialect.is_hidden(name.as_bytes())
        {
            "no column can have that name"
        } else if !seen.insert(name.to_lowercase()) {
            "another column has that name, in some letter case"
        } else {
            continue;
        };
        return Err(needs_person(format_args!(
            "the field {name:?} needs a column, but {why}. Give it another in columns, with otherColumns: ByName"
        )));
    }
    Ok(())
}

impl SourceColumn {
    /// The column as `CREATE TABLE` and `ADD COLUMN` declare it.
    fn sql(&self, dialect: Dialect, is_nullable: bool) -> String {
        let null = if is_nullable { "NULL" } else { "NOT NULL" };
        let mut text = format!(
            "{} {} {null}",
            identifier(&self.name),
            self.kind.sql(dialect)
        );
        if let Some(comment) = &self.comment {
            text += " COMMENT ";
            text += &ddl_literal(&one_line(comment, MAX_COMMENT_BYTES));
        }
        text
    }
}
