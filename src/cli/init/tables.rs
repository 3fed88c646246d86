//! Designs a table for each of the draft's destinations, and tries the sample on it.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use routineload_core::{
    Fault, JobPlan, Reason,
    config::rows::{Envelope, Format, MetadataColumns, RowPlan, Tombstones},
    ddl::{self, SourceColumn, SourceSchema},
    schedule::diagnosis::humanize::{counted, list},
    topic::OwnedRecord,
    warehouse::{Column, KeyModel, TableSchema, same_name},
};
use routineload_format::{ADDED_FIELDS, EncodeError, Encoder, Purpose, Unrouted};
use serde_json::{Value, json};

use super::{
    draft::Draft,
    sample::{self, Sample},
};
use crate::{
    cli::check::routes,
    init::{columns, envelope},
};

/// The tables that the sample needs.
pub struct Tables {
    /// Whether the job creates them.
    pub are_created: bool,
    pub statements: Vec<String>,
}

/// The messages of one topic for one table, with the plan that loads them.
struct Part {
    plan: JobPlan,
    records: Vec<OwnedRecord>,
}

/// A table's columns and key.
struct Design {
    schema: SourceSchema,
    /// Whether the messages declare them, so that a job can create the table.
    is_declared: bool,
}

/// Sets what the job does about its tables, and returns their statements. Fails if there is none.
pub fn design(draft: &mut Draft, samples: &[Sample]) -> anyhow::Result<Tables> {
    set_tombstones(draft, samples)?;
    let (mut designs, mut failures) = (BTreeMap::new(), Vec::new());
    let plan = draft.plan()?;
    // The change events of several tables name their own keys, and --key is for the tables that have none.
    let has_own_keys = plan.rows.envelope.is_some() && plan.destination.table.is_empty();
    let shared_key = if has_own_keys {
        Vec::new()
    } else {
        draft.args.key.clone()
    };
    let mut keyed_routes = Vec::new();
    for (table, parts) in sort(&plan, samples, &mut Vec::new())? {
        let mut design = design_one(&parts, &shared_key);
        if design.is_err() && has_own_keys && !draft.args.key.is_empty() {
            design = design_one(&parts, &draft.args.key);
            keyed_routes.extend(
                design
                    .iter()
                    .map(|_| keyed_routes_of(&table, &parts, &draft.args.key)),
            );
        }
        match design {
            Ok(design) => drop(designs.insert(table, design)),
            Err(error) => failures.push(format!("table {table} cannot be designed: {error:#}")),
        }
    }
    if designs.is_empty() {
        bail!(
            failures
                .into_iter()
                .next()
                .unwrap_or("no sampled message is routed to a table".into())
        );
    }
    draft.notes.append(&mut failures);

    let plan = draft.plan()?;
    let are_declared = designs.values().all(|design| design.is_declared);
    if are_declared
        && draft
            .given("/schema/createTable")
            .is_none_or(|mode| mode == "IfMissing")
    {
        let key = Some(shared_key).filter(|key| !key.is_empty());
        draft.set(
            &json!({"schema": {"createTable": "IfMissing", "onNewField": "AddColumn", "key": key}}),
        );
        add_routes(draft, keyed_routes);
    } else {
        let topic = plan.topics.as_ref().map(|_| "_topic");
        draft.set(&json!({"metadataColumns": {"topic": topic, "partition": "_partition", "offset": "_offset", "batch": "_batch"}}));
        if !matches!(plan.rows.format, Format::Csv(_)) {
            draft.set(&json!({"schema": {"onNewField": "Halt"}}));
        }
        if plan.rows.reads_debezium() && !are_declared {
            draft.notes.push("without their schemas, Debezium's events give dates and times as numbers, and decimals as Base64. With value.converter.schemas.enable=true, the job can create its tables with the source's types".into());
        }
    }

    let plan = draft.plan()?;
    let mut statements = Vec::new();
    for (table, parts) in sort(&plan, samples, &mut draft.notes)? {
        let (Some(Design { schema, .. }), [first, ..]) = (designs.get(&table), &parts[..]) else {
            continue;
        };
        let rows = creating(&first.plan.rows, &schema.key);
        let statement =
            ddl::create_table_on_lines(&rows, &first.plan.destination, schema, draft.args.backends);
        statements.push(
            statement
                .map_err(|fault| anyhow::anyhow!("table {table} cannot be designed: {fault}"))?,
        );
        for part in &parts {
            draft.notes.extend(try_on(part, schema)?);
        }
    }
    Ok(Tables {
        are_created: plan.rows.create_table.is_some(),
        statements,
    })
}

/// The routes that give a table its key, one for each of its topics. `None` if a topic has other tables too.
fn keyed_routes_of(table: &str, parts: &[Part], key: &[String]) -> Option<Vec<Value>> {
    let route = |Part { plan, .. }: &Part| {
        let pattern = regex::escape(&plan.source.topic);
        plan.rows
            .routed_by
            .is_none()
            .then(|| json!({"match": pattern, "table": table, "schema": {"key": key}}))
    };
    parts.iter().map(route).collect()
}

/// Puts the routes of [`keyed_routes_of`] before the others, or notes that the user must.
fn add_routes(draft: &mut Draft, routes: Vec<Option<Vec<Value>>>) {
    let routes: Option<Vec<_>> = routes.into_iter().collect();
    match routes.map(|routes| routes.concat()) {
        Some(routes) if routes.is_empty() => {}
        Some(mut routes) if draft.given("/routing/routes").is_none() => {
            let others = draft.manifest()["spec"]["routing"]["routes"].take();
            routes.extend(others.as_array().into_iter().flatten().cloned());
            draft.set(&json!({"routing": {"routes": routes}}));
        }
        _ => draft.notes.push(
            "each table whose events name no key needs a route of its own, with schema.key".into(),
        ),
    }
}

/// Has the job apply tombstones, if the sample has some that are the only sign of a delete.
fn set_tombstones(draft: &mut Draft, samples: &[Sample]) -> anyhow::Result<()> {
    let records = samples.iter().flat_map(|sample| &sample.records);
    let rows = draft.plan()?.rows;
    if rows.envelope.is_some()
        || draft.given("/tombstones").is_some()
        || records.clone().all(|record| record.value.is_some())
    {
        return Ok(());
    }
    draft.set(&json!({"tombstones": "Delete"}));
    let has_keys = || {
        let tables = sort(&draft.plan()?, samples, &mut Vec::new())?;
        tables
            .values()
            .try_for_each(|parts| design_one(parts, &draft.args.key).map(drop))
    };
    if has_keys().is_err() {
        draft.set(&json!({"tombstones": null}));
        draft.notes.push("the job ignores the topic's tombstones. To have them delete rows, give --key the columns that the messages' keys hold".into());
    }
    Ok(())
}

/// Sorts the messages by their tables. Adds to `notes` what has none.
fn sort(
    plan: &JobPlan,
    samples: &[Sample],
    notes: &mut Vec<String>,
) -> Result<BTreeMap<String, Vec<Part>>, Fault> {
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    let mut add = |plan: JobPlan, records| {
        tables
            .entry(plan.destination.table.clone())
            .or_default()
            .push(Part { plan, records });
    };
    let mut empty = Vec::new();
    for Sample { topic, records } in samples {
        match plan.for_topic(topic) {
            Ok(None) => {}
            Err(fault) => notes.push(fault.to_string()),
            Ok(Some(_)) if records.is_empty() => empty.push(topic.clone()),
            Ok(Some(plan)) if plan.message_routing.is_none() => add(plan, records.clone()),
            Ok(Some(plan)) => {
                let sorted = routes::route(&plan, records.clone())?;
                for (key, records) in sorted.tables {
                    add(plan.for_table(&key), records);
                }
                let unrouted = sorted.unrouted.iter().map(|(record, why)| match why {
                    Unrouted::NoRoute(value) => (record, format!("no route matches {value:?}")),
                    Unrouted::BadRow(why) | Unrouted::UnusableSchema(why) => (record, why.clone()),
                });
                notes.extend(bad_rows(topic, &unrouted.collect::<Vec<_>>()));
            }
        }
    }
    if !empty.is_empty() {
        notes.push(format!(
            "no table is shown for the topics that hold no message: {}",
            list(empty.into_iter())
        ));
    }
    Ok(tables)
}

/// These settings, in a job that would create its table with this key.
fn creating(rows: &RowPlan, key: &[String]) -> RowPlan {
    let mut rows = rows.clone();
    let settings = rows.create_table.get_or_insert_default();
    if !key.is_empty() {
        settings.key = key.to_vec();
    }
    rows
}

fn design_one(parts: &[Part], given_key: &[String]) -> anyhow::Result<Design> {
    let plan = &parts.first().context("it has no message")?.plan.rows;
    let declared = declared(parts, given_key)?;
    let is_declared = declared.is_some();
    let mut schema = match declared {
        Some(schema) => schema,
        None => SourceSchema {
            columns: inferred(parts)?,
            key: envelope::key(parts.iter().flat_map(|part| &part.records)),
        },
    };
    if !given_key.is_empty() || !plan.reads_changes() {
        schema.key = given_key.to_vec();
    }
    ensure!(
        !schema.key.is_empty() || !plan.reads_changes(),
        "the change events name no key; give its columns with --key"
    );
    if let Some(name) = schema.key.iter().find(|name| {
        !schema
            .columns
            .iter()
            .any(|column| same_name(&column.name, name))
    }) {
        bail!(
            "the rows have no field {name} for the key; give --key some of {}",
            list(schema.columns.iter().map(|column| column.name.clone()))
        );
    }
    Ok(Design {
        schema,
        is_declared,
    })
}

/// Every column that the messages' own schemas declare, each with its latest type. `None` if a row has no schema
/// that a job could create its table from.
fn declared(parts: &[Part], key: &[String]) -> Result<Option<SourceSchema>, Fault> {
    let mut all = None::<SourceSchema>;
    for Part { plan, records } in parts
        .iter()
        .filter(|part| !matches!(part.plan.rows.format, Format::Csv(_)))
    {
        let encoder =
            Encoder::for_missing_table(&creating(&plan.rows, key))?.with_purpose(Purpose::Preview);
        for outcome in sample::encode(plan, encoder, records)? {
            match outcome {
                Err(EncodeError::NeedsTableChange(schema)) => {
                    let all = all.get_or_insert_default();
                    all.key = schema.key;
                    for column in schema.columns {
                        match all
                            .columns
                            .iter_mut()
                            .find(|known| same_name(&known.name, &column.name))
                        {
                            Some(known) => *known = column,
                            None => all.columns.push(column),
                        }
                    }
                }
                Err(EncodeError::Halt(fault)) if fault.reason == Reason::SchemaChangeNeeded => {
                    return Ok(None);
                }
                _ => {}
            }
        }
    }
    Ok(all)
}

/// The columns that the rows' values suggest. Fails if no message has a row.
fn inferred(parts: &[Part]) -> anyhow::Result<Vec<SourceColumn>> {
    let (mut rows, mut why, mut is_csv) = (Vec::new(), None, false);
    for Part { plan, records } in parts {
        let mut reading = RowPlan {
            metadata: MetadataColumns::default(),
            tombstones: Tombstones::Ignore,
            on_new_field: None,
            ..plan.rows.clone()
        };
        // GoldenGate's events cannot be applied without a table to complete them from.
        if reading
            .envelope
            .take_if(|envelope| *envelope == Envelope::Ogg)
            .is_some()
        {
            reading.roots = vec!["$.after".parse().expect("a valid path")];
        }
        is_csv = matches!(reading.format, Format::Csv(_));
        for outcome in sample::encode(plan, Encoder::new(&reading, None)?, records)? {
            match outcome {
                Ok(found) => rows.extend(found),
                Err(EncodeError::BadRow(cause)) => why = why.or(Some(cause)),
                Err(_) => {}
            }
        }
    }
    let mut columns = columns::infer(&rows, is_csv);
    for Part { plan, .. } in parts {
        let is_flattened = plan.rows.envelope == Some(Envelope::DebeziumFlattened);
        columns.retain(|SourceColumn { name, .. }| {
            !(plan.rows.dialect.is_hidden(name.as_bytes())
                || is_flattened && ADDED_FIELDS.contains(&name.as_str()))
        });
    }
    ensure!(
        !columns.is_empty(),
        "no sampled message gives a row with a field{}",
        why.map(|why| format!(": {why}")).unwrap_or_default()
    );
    Ok(columns)
}

/// Encodes the messages for their table, and returns a note if some are bad rows.
fn try_on(Part { plan, records }: &Part, schema: &SourceSchema) -> Result<Option<String>, Fault> {
    let column = |name: &str, kind: &str| {
        let is_key = schema.key.iter().any(|key| same_name(key, name));
        let kind = kind.split(['(', '<']).next().unwrap_or_default().into();
        Column {
            name: name.into(),
            kind,
            key: Some(is_key),
            nullable: Some(!is_key),
            ..Column::default()
        }
    };
    let columns = schema
        .columns
        .iter()
        .map(|source| column(&source.name, &source.kind.sql(plan.rows.dialect)));
    let table = TableSchema {
        keys: Some(if schema.key.is_empty() {
            KeyModel::Duplicate
        } else {
            KeyModel::Unique
        }),
        columns: columns
            .chain(
                plan.rows
                    .metadata
                    .iter()
                    .map(|(name, _)| column(name, "VARCHAR")),
            )
            .collect(),
        sequence_column: None,
    };
    let outcomes = sample::encode(plan, Encoder::new(&plan.rows, Some(&table))?, records)?;
    let bad = records
        .iter()
        .zip(outcomes)
        .filter_map(|(record, outcome)| match outcome {
            Err(EncodeError::BadRow(why)) => Some((record, why)),
            Err(EncodeError::Halt(fault)) => Some((record, fault.message)),
            _ => None,
        });
    Ok(bad_rows(&plan.source.topic, &bad.collect::<Vec<_>>()))
}

fn bad_rows(topic: &str, bad: &[(&OwnedRecord, String)]) -> Option<String> {
    let (
        OwnedRecord {
            partition, offset, ..
        },
        why,
    ) = bad.first()?;
    Some(format!(
        "{} of topic {topic} cannot be loaded, and would halt the job unless errors.onBadRow is set. The first is partition {partition} offset {offset}: {why}",
        counted(bad.len() as u64, "sampled message")
    ))
}
