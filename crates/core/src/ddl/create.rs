//! `CREATE TABLE`, for a source's schema.

use super::{
    SourceColumn, SourceSchema, SqlType, check_names, needs_person, types::DORIS_VARCHAR_BYTES,
    with_metadata,
};
use crate::{
    Fault,
    config::{
        plan::Destination,
        rows::{Dialect, RowPlan},
        schema::{CreateTable, PartitionBy, Period, Placeholder},
    },
    sql::{ddl_literal, identifier},
    warehouse::same_name,
};

/// The replicas of a new table, if the warehouse has that many backends.
const REPLICAS: u32 = 3;

/// A new table's columns, with those of its key first.
struct Design {
    columns: Vec<SourceColumn>,
    key_count: usize,
    /// Whether a row replaces the stored row with its key. If not, the key only sorts the rows.
    is_unique: bool,
}

/// Fails if the source's schema is not enough to create the table from.
pub(super) fn check(plan: &RowPlan, source: &SourceSchema) -> Result<(), Fault> {
    let settings = plan.create_table.clone().unwrap_or_default();
    let is_left_out = |name: &&String| !settings.key.iter().any(|own| same_name(own, name));
    if let Some(name) = source.key.iter().find(is_left_out)
        && settings.is_key_shared
        && plan.reads_changes()
    {
        let message = format_args!(
            "the table does not exist, and the job's schema.key lacks {name} of the source's own key, so different rows could overwrite each other"
        );
        return Err(needs_person(message)
            .with_advice("Move schema.key into the routes of the tables that it is meant for."));
    }
    design(plan, &settings, source).map(drop)
}

/// Returns the statement. `backends` is the size of the cluster, if that is known.
pub fn create_table(
    plan: &RowPlan,
    destination: &Destination,
    source: &SourceSchema,
    backends: Option<u32>,
) -> Result<String, Fault> {
    statement(plan, destination, source, backends, |columns| {
        columns.join(", ")
    })
}

/// The same statement with one column on each line, for a person to read.
pub fn create_table_on_lines(
    plan: &RowPlan,
    destination: &Destination,
    source: &SourceSchema,
    backends: Option<u32>,
) -> Result<String, Fault> {
    statement(plan, destination, source, backends, |columns| {
        format!("\n  {}\n", columns.join(",\n  "))
    })
}

fn statement(
    plan: &RowPlan,
    destination: &Destination,
    source: &SourceSchema,
    backends: Option<u32>,
    lay_out: fn(&[String]) -> String,
) -> Result<String, Fault> {
    let (dialect, name) = (plan.dialect, destination.sql_name());
    let settings = plan.create_table.clone().unwrap_or_default();
    let design = design(plan, &settings, source)?;
    let partition_by = settings.partition_by.as_ref();
    let declare = |(index, column): (usize, &SourceColumn)| {
        let is_required = (design.is_unique && index < design.key_count)
            || partition_by.is_some_and(|by| same_name(&by.column, &column.name));
        column.sql(dialect, !is_required)
    };
    let columns: Vec<_> = design.columns.iter().enumerate().map(declare).collect();
    let columns = lay_out(&columns);
    let key = design.columns[..design.key_count].iter();
    let key: Vec<_> = key.map(|column| identifier(&column.name)).collect();
    let key = key.join(", ");
    if let Some(template) = &settings.template {
        return Ok(template.fill(|placeholder| match placeholder {
            Placeholder::Table => &name,
            Placeholder::Columns => &columns,
            Placeholder::Key => &key,
        }));
    }

    let (model, distribution) = match (design.is_unique, dialect) {
        (true, Dialect::Doris) => ("UNIQUE", format!("HASH({key})")),
        (true, Dialect::StarRocks) => ("PRIMARY", format!("HASH({key})")),
        (false, _) => ("DUPLICATE", "RANDOM".into()),
    };
    let buckets = match dialect {
        Dialect::Doris => " BUCKETS AUTO",
        Dialect::StarRocks => "",
    };
    let partitions = partition_by.map(|by| partition_clause(dialect, by));
    Ok(format!(
        "CREATE TABLE IF NOT EXISTS {name} ({columns}) {model} KEY({key}) {}DISTRIBUTED BY {distribution}{buckets} PROPERTIES ({})",
        partitions.unwrap_or_default(),
        properties(plan, &settings, design.is_unique, backends),
    ))
}

fn partition_clause(dialect: Dialect, by: &PartitionBy) -> String {
    let column = identifier(&by.column);
    let period = match by.period {
        Period::Day => "day",
        Period::Month => "month",
        Period::Year => "year",
    };
    match dialect {
        Dialect::Doris => format!("AUTO PARTITION BY RANGE (date_trunc({column}, '{period}')) () "),
        Dialect::StarRocks => format!("PARTITION BY date_trunc('{period}', {column}) "),
    }
}

/// The user's properties, and those that make later columns cheap to add. Some releases have these off.
fn properties(
    plan: &RowPlan,
    settings: &CreateTable,
    is_unique: bool,
    backends: Option<u32>,
) -> String {
    let dialect = plan.dialect;
    let mut properties = settings.properties.clone();
    let has_allocation = properties.contains_key("replication_allocation");
    let mut default = |name: &str, value: String| {
        properties.entry(name.into()).or_insert(value);
    };
    match dialect {
        Dialect::Doris => default("light_schema_change", "true".into()),
        Dialect::StarRocks => default("fast_schema_evolution", "true".into()),
    }
    if let Some(count @ 1..REPLICAS) = backends.filter(|_| !has_allocation) {
        default("replication_num", count.to_string());
    }
    if dialect == Dialect::Doris && is_unique {
        default("enable_unique_key_merge_on_write", "true".into());
        if plan.keeps_absent_columns() {
            default("enable_unique_key_skip_bitmap_column", "true".into());
        }
    }
    let pairs = properties.iter();
    let pairs =
        pairs.map(|(name, value)| format!("{} = {}", ddl_literal(name), ddl_literal(value)));
    pairs.collect::<Vec<_>>().join(", ")
}

fn design(plan: &RowPlan, settings: &CreateTable, source: &SourceSchema) -> Result<Design, Fault> {
    let needs = |placeholder| {
        settings
            .template
            .as_ref()
            .is_none_or(|t| t.has(placeholder))
    };
    let mut columns = source.columns.clone();
    if needs(Placeholder::Columns) && columns.is_empty() {
        return Err(needs_person(
            "the table does not exist, and the message has no schema to create it from. \
             Have the producer send schemas, or give the columns in schema.template",
        ));
    }
    let is_source_column = |name: &str| columns.iter().any(|c| same_name(&c.name, name));
    if let Some(name) = plan.column_names().find(|name| !is_source_column(name))
        && settings.template.is_none()
    {
        return Err(needs_person(format_args!(
            "the table does not exist, and the message's schema gives no type for {name}, which columns names. Declare it in schema.template"
        )));
    }
    // A field that the job reads into a column of another name gets no column of its own name.
    columns.retain(|column| {
        let name = &column.name;
        plan.metadata.has(name)
            || plan.column_names().any(|listed| same_name(listed, name))
            || !super::is_mapped_by_job(plan, name)
    });
    let mut columns = with_metadata(plan, columns);
    if needs(Placeholder::Columns) {
        check_names(plan.dialect, &columns, 0)?;
    }

    let key = match &settings.key[..] {
        [] if plan.reads_changes() => &source.key[..],
        given => given,
    };
    let is_unique = !key.is_empty();
    // A unique key's columns must come first, even where a template names the key itself.
    let needs_key = needs(Placeholder::Key) || (is_unique && needs(Placeholder::Columns));
    if !needs_key {
        return Ok(Design {
            columns,
            key_count: 0,
            is_unique,
        });
    }
    if !is_unique && plan.reads_changes() {
        return Err(needs_person(
            "the table does not exist, and the message gives no key, without which no update or delete could find its row",
        ).with_advice(
            "Name columns that identify a row in schema.key. With routing, do that in a route for this table alone, before the others: \
             {match: PATTERN, table: TABLE, schema: {key: [COLUMN]}}. Rows with equal keys become one, and the changes of each must be in one partition (with Debezium, set message.key.columns). To leave the table out, give that route ignore: true.",
        ));
    }
    let partition_by = settings.partition_by.as_ref();
    let sort_key = partition_by.map(|by| &by.column).or_else(|| {
        let mut sortable = columns
            .iter()
            .filter(|c| key_type(plan.dialect, &c.kind).is_some());
        sortable.next().map(|column| &column.name)
    });
    let key = if is_unique {
        key.to_vec()
    } else {
        vec![sort_key.unwrap_or(&columns[0].name).clone()]
    };
    for (index, name) in key.iter().enumerate() {
        let found = columns[index..]
            .iter()
            .position(|c| same_name(&c.name, name));
        let mut column = columns.remove(index + found.ok_or_else(|| no_column("the key", name))?);
        column.kind = key_type(plan.dialect, &column.kind).ok_or_else(|| {
            needs_person(format_args!(
                "the column {name} is {}, which cannot be part of a key. Choose another in schema.key",
                column.kind.sql(plan.dialect)
            ))
        })?;
        columns.insert(index, column);
    }
    if let Some(by) = partition_by {
        check_partition_column(&by.column, &columns, key.len())?;
    }
    Ok(Design {
        columns,
        key_count: key.len(),
        is_unique,
    })
}

fn no_column(what: &str, name: &str) -> Fault {
    needs_person(format_args!(
        "the table does not exist, and {what} names {name}, which is no column of the source"
    ))
}

fn check_partition_column(
    name: &str,
    columns: &[SourceColumn],
    key_count: usize,
) -> Result<(), Fault> {
    let index = columns.iter().position(|c| same_name(&c.name, name));
    let index = index.ok_or_else(|| no_column("schema.partitionBy", name))?;
    let why = if !matches!(columns[index].kind, SqlType::Date | SqlType::DateTime(_)) {
        "is neither a date nor a time"
    } else if index >= key_count {
        "the warehouse needs in the key. If an update never changes it and every delete has it, add it to schema.key"
    } else {
        return Ok(());
    };
    Err(needs_person(format_args!(
        "schema.partitionBy names {name}, which {why}"
    )))
}

/// The type for a key column, or `None` if the engines allow none. A key can never be widened, so it
/// starts wide.
fn key_type(dialect: Dialect, kind: &SqlType) -> Option<SqlType> {
    Some(match *kind {
        SqlType::Integer(bits) => SqlType::Integer(bits.max(64)),
        SqlType::Varchar(_) | SqlType::Text | SqlType::UnsizedText => {
            SqlType::Varchar(DORIS_VARCHAR_BYTES)
        }
        SqlType::DateTime(_) => SqlType::DateTime(6),
        SqlType::Decimal { precision, scale } if dialect == Dialect::StarRocks => match scale {
            0 => SqlType::integer_of(precision.max(18)),
            _ => SqlType::Varchar(DORIS_VARCHAR_BYTES),
        },
        SqlType::Boolean | SqlType::Date | SqlType::Decimal { .. } => kind.clone(),
        SqlType::Float | SqlType::Double | SqlType::Json | SqlType::Array(_) => return None,
    })
}
