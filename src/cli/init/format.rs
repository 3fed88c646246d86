//! Sets the draft's format and routes from the sample.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, bail, ensure};
use routineload_core::{
    Fault, JobPlan,
    config::{
        route_by::RouteBy,
        routing::Routing,
        rows::{Field, RowPlan},
    },
    schedule::diagnosis::humanize::list,
    topic::OwnedRecord,
};
use routineload_format::{EncodeError, Encoder, Unrouted};
use serde_json::{Value, json};

use super::{
    draft::Draft,
    sample::{self, Outcome, Sample},
};
use crate::{
    cli::check::routes,
    init::{
        encoding::{self, Encoding},
        envelope::{self, Wrapping},
        names,
    },
};

/// Sets `format`, and returns in words what the messages hold.
pub fn recognize(draft: &mut Draft, samples: &[Sample]) -> anyhow::Result<String> {
    let encoding = encoding::recognize(samples.iter().flat_map(|sample| &sample.records));
    let mut has_arrays = false;
    match encoding {
        _ if draft.given("/format/schema").is_some() => {
            draft.set(&json!({"format": {"type": "Avro"}}));
        }
        Encoding::Json {
            framing,
            has_prefix,
            has_arrays: found,
        } => {
            has_arrays = found;
            draft.set(&json!({"format": {"type": "Json", "framing": framing}}));
            if has_prefix {
                // `route` replaces the route, once it knows the names.
                let routing =
                    json!({"by": "Prefix", "routes": [{"match": ".*", "table": "unrouted"}]});
                draft.set(&json!({"target": {"table": null}, "routing": routing}));
            }
        }
        Encoding::Registered => set_registry(draft, samples)?,
        Encoding::Csv {
            separator,
            has_quotes,
            fields,
        } => {
            let columns: Value = (1..=fields)
                .map(|number| json!({"name": format!("c{number}")}))
                .collect();
            let separator = separator.to_string().replace('\u{1}', r"\x01");
            let format = json!({"type": "Csv", "separator": separator, "enclose": has_quotes.then_some("\""), "emptyAsNull": true});
            draft.set(&json!({"format": format, "columns": columns}));
            if draft.given("/columns").is_none() {
                draft.notes.push("CSV does not name its fields. Rename c1 and the others, in the table and in columns alike".into());
            }
            return Ok("CSV".into());
        }
        Encoding::Unknown if draft.given("/format/type").is_some() => {
            return Ok("as --spec says".into());
        }
        Encoding::Unknown => bail!(why_unknown(samples)),
    }

    let plan = draft.reading_plan()?;
    let language = plan
        .rows
        .format
        .language()
        .map_or("JSON".into(), |language| format!("{language:?}"));
    Ok(match wrapping(&plan, samples)? {
        Wrapping::Changes(envelope) => {
            draft.set(&json!({"format": {"envelope": format!("{envelope:?}")}}));
            format!("{envelope:?} change events in {language}")
        }
        Wrapping::Connect => {
            draft.set(&json!({"format": {"roots": ["$.payload"], "logicalTypes": "Convert"}}));
            format!("{language} with Kafka Connect's schema")
        }
        Wrapping::None => {
            draft.set(&json!({"format": {"outerArray": has_arrays.then_some(true)}}));
            language
        }
    })
}

fn why_unknown(samples: &[Sample]) -> String {
    let malformed = samples.iter().find_map(|Sample { topic, records }| {
        Some((topic, encoding::first_syntax_error(records)?))
    });
    match malformed {
        Some((topic, (record, error))) => format!(
            "most messages are not valid JSON. The first is at topic {topic} partition {} offset {}: {error}. \
             Correct the producer, or give --spec 'format: {{type: Json}}' to design the table from the valid ones",
            record.partition.number, record.offset
        ),
        None => "most messages are neither valid JSON nor CSV with LF or CRLF line ends, and name no schema in a registry. \
                 For Avro or Protobuf with a fixed schema, give \
                 --spec 'format: {type: Avro, schema: {configMapRef: {name: NAME, key: KEY}}}', and that ConfigMap with -f"
            .into(),
    }
}

/// Sets the registry and its framing, and the language in which its schemas can read the messages.
fn set_registry(draft: &mut Draft, samples: &[Sample]) -> anyhow::Result<()> {
    let registry = draft.registry.clone().context("the messages are binary, and name their schema in a registry; give its URL with --registry")?;
    let url = registry["url"]
        .as_str()
        .unwrap_or_default()
        .trim_end_matches('/');
    let framing = url
        .rsplit_once("/apis/registry/v")
        .map(|(_, version)| format!("Apicurio{version}"));
    let mut why = "no message names a schema in the way of that registry".to_owned();
    for language in ["Avro", "Protobuf"] {
        draft.set(&json!({"format": {"type": language, "registry": registry, "framing": framing}}));
        let plan = draft.reading_plan()?;
        for Sample { topic, records } in samples {
            for outcome in documents(&plan, topic, records)? {
                match outcome {
                    Ok(rows) if !rows.is_empty() => return Ok(()),
                    Err(EncodeError::BadRow(cause)) if language == "Avro" => why = cause,
                    _ => {}
                }
            }
        }
    }
    bail!("no message can be read with the registry at {url}: {why}")
}

/// Decodes each message to its documents, each of which is the field `document` of a row.
fn documents(plan: &JobPlan, topic: &str, records: &[OwnedRecord]) -> Result<Vec<Outcome>, Fault> {
    let (rows, mut plan) = (&plan.rows, plan.clone());
    plan.source.topic = topic.into();
    let whole = "$".parse().expect("a valid path");
    let whole = RowPlan {
        format: rows.format.clone(),
        framing: rows.framing,
        routed_by: rows.routed_by.clone(),
        outer_array: true,
        fields: vec![Field {
            name: "document".into(),
            paths: vec![whole],
        }],
        ..RowPlan::default()
    };
    sample::encode(&plan, Encoder::new(&whole, None)?, records)
}

fn wrapping(plan: &JobPlan, samples: &[Sample]) -> anyhow::Result<Wrapping> {
    let mut found = Vec::new();
    for Sample { topic, records } in samples {
        for (outcome, record) in documents(plan, topic, records)?.into_iter().zip(records) {
            let has_op = record.as_record().last_header("__op").is_some();
            let rows = outcome
                .into_iter()
                .flatten()
                .flat_map(|row| row.parse::<Value>());
            found.extend(rows.map(|mut row| (row["document"].take(), has_op)));
        }
    }
    Ok(envelope::recognize(
        found.iter().map(|(document, has_op)| (document, *has_op)),
    ))
}

/// Sets `routing`, if the job has several topics or a topic has several tables.
pub fn route(draft: &mut Draft, samples: &[Sample]) -> anyhow::Result<()> {
    if draft.given("/routing").is_some() {
        draft.set(&json!({"target": {"table": null}}));
        return Ok(());
    }
    let plan = draft.plan()?;
    let has_prefix = plan.rows.routed_by == Some(RouteBy::Prefix);
    // A job that selects its messages may have left out all tables but one.
    let has_sources = plan.rows.envelope.is_some() && plan.rows.select.is_empty();
    let (mut names, mut is_mixed) = (BTreeSet::new(), has_prefix);
    for sample in samples.iter().filter(|_| has_prefix || has_sources) {
        let found = tables_named(
            &plan,
            sample,
            if has_prefix {
                RouteBy::Prefix
            } else {
                RouteBy::SourceTable
            },
        )?;
        is_mixed |= found.len() > 1;
        names.extend(found);
    }
    let by = is_mixed.then_some(if has_prefix { "Prefix" } else { "SourceTable" });
    if draft.args.table.is_some() || draft.given("/target/table").is_some() {
        ensure!(
            !is_mixed,
            "the messages are for several tables, {}. Leave out --table, or choose one with select in --spec",
            list(names.into_iter())
        );
        return Ok(());
    }
    if !is_mixed {
        names = samples.iter().map(|sample| sample.topic.clone()).collect();
    }
    if is_mixed || draft.has_pattern() {
        draft.set(&json!({"target": {"table": null}, "routing": {"by": by, "routes": names::routes(&names)}}));
    }
    Ok(())
}

/// The values that a topic's messages would be routed by.
fn tables_named(plan: &JobPlan, sample: &Sample, by: RouteBy) -> anyhow::Result<BTreeSet<String>> {
    let mut plan = plan.clone();
    plan.source.topic.clone_from(&sample.topic);
    plan.message_routing = Some(Arc::new(Routing {
        by: Some(by),
        routes: Vec::new(),
        ignores_unrouted: false,
    }));
    let unrouted = routes::route(&plan, sample.records.clone())?
        .unrouted
        .into_iter();
    Ok(unrouted
        .filter_map(|(_, why)| {
            if let Unrouted::NoRoute(value) = why {
                Some(value)
            } else {
                None
            }
        })
        .collect())
}
