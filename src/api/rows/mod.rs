//! The fields of a job's spec that say how messages become rows: `format`, `select`, `columns`, the filters and
//! `load`.

mod combinations;
mod engine;
mod format;
mod load;
mod metadata;
mod schema;
mod select;
#[cfg(test)]
mod tests;
mod writer_schema;

use std::{collections::BTreeSet, fmt::Display, str::FromStr};

use routineload_core::{Fault, config};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    format::{Envelope, EscapeProtects, Format, FormatType, LogicalTypes, Mark},
    load::{Load, MergeType, OnNewKey, PartialUpdate, TablePartition},
    metadata::MetadataColumns,
    schema::Schema,
    select::{Literal, Selector},
    writer_schema::Registry,
};
use super::rules;

/// Flattened into the job's spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = combinations::rules()))]
pub struct Rows {
    /// How a message's value is encoded, and where in it the rows are.
    #[serde(default)]
    pub format: Format,

    /// Conditions that a message or row must all meet to be loaded, such as
    /// {path: $$.table, in: [orders]}. The loader tests them first, so what they leave out is
    /// never a bad row. If unset, everything is loaded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub select: Vec<Selector>,

    /// Whether the job creates its table, and what happens when the messages have a field that the
    /// table lacks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Schema>,

    /// The fields to read from each row, and the columns to compute from them. For Csv, list
    /// every field in its order. If no field is listed, the table's columns are matched by name,
    /// or for Csv by position. A column that gets no value takes its default.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 2048))]
    pub columns: Vec<Column>,
    /// What the table's columns get that `columns` leaves out, if it lists any field: their default
    /// (Default, if unset), or the row's key of the same name (ByName).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other_columns: Option<OtherColumns>,
    /// A SQL condition on the table's columns, after mapping, such as `qty > 0`. The warehouse
    /// leaves out the rows that fail it, and they are not bad rows.
    #[serde(default, rename = "where", skip_serializing_if = "Option::is_none")]
    pub filter: Option<Sql>,

    /// A SQL condition on the fields as they are in the message, ahead of mapping. To test a field
    /// that does not reach the table unchanged, also set metadataColumns.offset or partition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preceding_filter: Option<Sql>,

    /// Columns of the table that record where each row came from. With `batch`, a load whose
    /// outcome the warehouse has forgotten is settled from the table, with no one's help. If unset, a
    /// job that creates its table has _topic, _partition, _offset and _batch; {} gives it none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata_columns: Option<MetadataColumns>,

    /// What a message with a null value does. Ignore passes over it. Delete removes the row that
    /// the message's key names from a unique-key table. Fail makes it a bad row. With
    /// format.envelope DebeziumFlattened, Ignore deletes too, unless `deletes` keeps rows.
    #[serde(default)]
    pub tombstones: Tombstones,
    /// What a change event that deletes does. Apply (if unset) removes the row. Ignore keeps it as it
    /// is. Mark keeps it, and sets metadataColumns.deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletes: Option<Deletes>,
    /// How rows are sent, and how the warehouse writes them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<Load>,
}

/// A field of the message, or a column that is computed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rules::rule("!has(self.path) || !has(self.expression)", "a column takes a path or an expression, not both"),
    rules::rule("has(self.path) || !has(self.fallbackPaths)", "fallbackPaths needs a path"),
]))]
pub struct Column {
    /// The table's column. A name that is not in the table is a field for expressions to use.
    pub name: Name,

    /// Where the value is, such as `$.cart.items[0].sku`. `$` is the row, and `$$` the whole
    /// message. If unset, it is the row's key of this name, in any letter case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<Path>,

    /// Tried in order where `path` is absent. A null that is present counts as found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub fallback_paths: Vec<Path>,

    /// SQL over the fields, which the warehouse evaluates, such as `from_unixtime(ts)`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expression: Option<Sql>,
}

// The name of a column or a header, or a header's value: printable text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Name(
    #[schemars(length(min = 1, max = 256), extend("x-kubernetes-validations" = [rules::printable()]))]
    pub String,
);

// A JSON path into a row (`$`) or into the whole message (`$$`).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Path(
    #[schemars(length(max = 512), extend("x-kubernetes-validations" = [rules::rule(
        "self.startsWith('$')",
        "must start with $, as in $.cart.items[0].sku",
    )]))]
    pub String,
);

// A SQL expression that the warehouse evaluates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sql(#[schemars(length(min = 1, max = 8192))] pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OtherColumns {
    Default,
    ByName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Deletes {
    Apply,
    Ignore,
    Mark,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Tombstones {
    #[default]
    Ignore,
    Delete,
    Fail,
}

impl Rows {
    /// Returns the plan for Doris.
    #[cfg(test)]
    pub fn plan(&self) -> Result<config::rows::RowPlan, Fault> {
        self.plan_for(config::rows::Dialect::Doris)
    }

    /// Validates these fields for one engine, and returns their plan. This also rejects what the CRD's schema
    /// cannot, such as an unclosed quote or a name that is used twice.
    pub fn plan_for(&self, dialect: config::rows::Dialect) -> Result<config::rows::RowPlan, Fault> {
        let sql =
            |field, sql: &Option<Sql>| sql.as_ref().map(|sql| parse(field, &sql.0)).transpose();
        let mut plan = config::rows::RowPlan {
            dialect,
            other_columns_by_name: self.other_columns == Some(OtherColumns::ByName),
            deletes: match self.deletes {
                None | Some(Deletes::Apply) => config::rows::Deletes::Apply,
                Some(Deletes::Ignore) => config::rows::Deletes::Ignore,
                Some(Deletes::Mark) => config::rows::Deletes::Mark,
            },
            filter: sql("where", &self.filter)?,
            preceding_filter: sql("precedingFilter", &self.preceding_filter)?,
            metadata: self
                .metadata_columns
                .as_ref()
                .map(MetadataColumns::plan)
                .unwrap_or_default(),
            tombstones: match self.tombstones {
                Tombstones::Ignore => config::rows::Tombstones::Ignore,
                Tombstones::Delete => config::rows::Tombstones::Delete,
                Tombstones::Fail => config::rows::Tombstones::Fail,
            },
            load: self
                .load
                .as_ref()
                .map(Load::plan)
                .transpose()?
                .unwrap_or_default(),
            ..config::rows::RowPlan::default()
        };
        self.format.add_to(&mut plan)?;
        if let Some(schema) = &self.schema {
            schema.add_to(&mut plan)?;
        }
        if plan.create_table.is_some() && self.metadata_columns.is_none() {
            plan.metadata = MetadataColumns::of_created_table().plan();
        }
        let flag = plan.metadata.deleted.take();
        if plan.deletes == config::rows::Deletes::Mark {
            plan.metadata.deleted = Some(flag.unwrap_or_else(|| "_deleted".into()));
        }
        for (i, selector) in self.select.iter().enumerate() {
            plan.select.push(selector.plan(i, &plan.format)?);
        }
        for (i, column) in self.columns.iter().enumerate() {
            let name = column.name.0.clone();
            if let Some(Sql(text)) = &column.expression {
                let expression = parse(format_args!("columns[{i}].expression"), text)?;
                plan.computed
                    .push(config::rows::Computed { name, expression });
            } else {
                let paths = column.path.iter().chain(&column.fallback_paths);
                let paths = paths.map(|path| parse(format_args!("columns[{i}]"), &path.0));
                let paths = paths.collect::<Result<_, _>>()?;
                plan.fields.push(config::rows::Field { name, paths });
            }
        }
        delete_by_flattened_tombstones(&mut plan);
        check_names(&plan)?;
        check_sequence_column(&plan)?;
        engine::check(self, &plan)?;
        Ok(plan)
    }
}

/// By default, flattening leaves a tombstone as the only sign of a delete. So it deletes wherever it can.
fn delete_by_flattened_tombstones(plan: &mut config::rows::RowPlan) {
    let sequence = plan.load.sequence_column.as_ref();
    if plan.envelope == Some(config::rows::Envelope::DebeziumFlattened)
        && plan.tombstones == config::rows::Tombstones::Ignore
        && plan.deletes.are_applied()
        && !plan.has_filter()
        && sequence.is_none_or(|name| plan.metadata.has(name))
    {
        plan.tombstones = config::rows::Tombstones::Delete;
    }
}

/// Checks that every column's name is valid, and that no column gets two values.
///
/// A name may appear once as a field and once as a computed column, as in `price` and `price = price * 100`.
fn check_names(plan: &config::rows::RowPlan) -> Result<(), Fault> {
    let delete_flag = plan.flags_deletes().then(|| plan.dialect.delete_field());
    let set_by_loader: Vec<_> = plan
        .metadata
        .iter()
        .map(|(name, _)| name)
        .chain(delete_flag)
        .collect();
    let fields: Vec<_> = plan.fields.iter().map(|field| &*field.name).collect();
    let computed: Vec<_> = plan.computed.iter().map(|column| &*column.name).collect();
    for (field_name, names) in [
        ("metadataColumns", Vec::new()),
        ("columns", fields),
        ("columns", computed),
    ] {
        let mut seen = BTreeSet::new();
        for name in set_by_loader.iter().chain(&names) {
            if name.is_empty() || name.contains(char::is_control) {
                return Err(invalid(
                    field_name,
                    format_args!("{name:?} is no column's name"),
                ));
            }
            if !seen.insert(name.to_lowercase()) {
                return Err(invalid(
                    field_name,
                    format_args!("{name} is given a value twice"),
                ));
            }
        }
    }
    Ok(())
}

/// Checks that a tombstone has a value for the sequence column. A delete without one would lose to any row.
fn check_sequence_column(plan: &config::rows::RowPlan) -> Result<(), Fault> {
    match &plan.load.sequence_column {
        Some(name)
            if plan.tombstones == config::rows::Tombstones::Delete && !plan.metadata.has(name) =>
        {
            Err(invalid(
                "load.sequenceColumn",
                "with tombstones: Delete it must be one of metadataColumns, since a tombstone has no other values",
            ))
        }
        _ => Ok(()),
    }
}

/// Parses the text of `field`, which is a path below `spec`.
fn parse<T: FromStr<Err: Display>>(field: impl Display, text: &str) -> Result<T, Fault> {
    text.parse().map_err(|why| invalid(field, why))
}

/// Returns an `InvalidSpec` fault for `field`, which is a path below `spec`.
fn invalid(field: impl Display, why: impl Display) -> Fault {
    super::invalid(format_args!("spec.{field}"), why)
}
