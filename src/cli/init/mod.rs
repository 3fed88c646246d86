//! `routineload init`: samples a topic, and prints a job and the table that it loads. It changes nothing.
//!
//! [`sample`] reads the messages, [`format`] recognises them, and [`tables`] designs their tables. Each fills in a part
//! of the [`draft`], and reads the messages with the loader's own code.

mod draft;
mod format;
mod sample;
mod tables;

use std::{io::Write, path::PathBuf};

use anyhow::Context;
use routineload_core::{ddl, schedule::diagnosis::humanize::counted, sql::identifier};
use serde_json::Value;

use self::{draft::Draft, sample::Sample};
use super::{import::Engine, job_ref::object_name};
use crate::api::manifests::yaml;

#[derive(clap::Args)]
pub struct Args {
    /// Kafka's bootstrap servers
    #[arg(
        short,
        long,
        value_name = "HOST:PORT",
        required = true,
        value_delimiter = ','
    )]
    brokers: Vec<String>,
    /// The topic. A regular expression, such as 'mysql\.shop\..+', gives one job for all that match
    #[arg(short, long, value_name = "TOPIC", visible_alias = "topic-pattern")]
    topic: String,
    /// The warehouse's database
    #[arg(short, long, value_name = "NAME")]
    database: String,
    /// The one table to load; by default each topic or source table gets a table of its name
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// The columns of a unique key, by which a later row replaces an earlier one; by default a change event's key
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    key: Vec<String>,
    /// The warehouse's engine
    #[arg(long, ignore_case = true, default_value = "doris")]
    engine: Engine,
    /// How many backends the warehouse has. With fewer than 3, the table gets as many replicas
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    backends: Option<u32>,
    /// The schema registry, for Avro or Protobuf. Apicurio's URL ends in /apis/registry/v2 or v3
    #[arg(long, value_name = "URL")]
    registry: Option<String>,
    /// More of the job's spec, which wins over what is recognised, such as
    /// 'source: {sasl: {mechanism: PLAIN, secretRef: {name: kafka-login}}}'
    #[arg(long, value_name = "YAML", value_parser = draft::parse_spec)]
    spec: Option<Value>,
    /// The Secrets and ConfigMaps that --spec names; - is standard input
    #[arg(short, long = "filename", value_name = "FILE", num_args = 1..)]
    files: Vec<PathBuf>,
    /// How many messages to read, half from the oldest and half from the newest
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    samples: u32,
    /// The job's name; by default its table's, or its database's
    #[arg(long, value_parser = object_name)]
    name: Option<String>,
    /// The job's namespace
    #[arg(short, long, value_parser = object_name)]
    namespace: Option<String>,
    /// The LoadTarget that the job names
    #[arg(long, value_name = "NAME", default_value = "warehouse", value_parser = object_name)]
    target: String,
    /// The Secret that the job takes its warehouse login from
    #[arg(long, value_name = "NAME", default_value = "warehouse-login", value_parser = object_name)]
    secret: String,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let draft = Draft::new(args)?;
    let samples = sample::read(&draft.reading_plan()?, draft.args.samples as usize).await?;
    let (manifest, notes) = tokio::task::spawn_blocking(move || write(draft, &samples)).await??;
    std::io::stdout()
        .write_all(manifest.as_bytes())
        .context("cannot write the manifest")?;
    for note in notes {
        eprintln!("note: {}", yaml::printable(&note));
    }
    Ok(())
}

/// Returns the manifest with its comments, and the notes among them. It may wait for the schema registry, and so
/// blocks the thread.
fn write(mut draft: Draft, samples: &[Sample]) -> anyhow::Result<(String, Vec<String>)> {
    let holds = format::recognize(&mut draft, samples)?;
    format::route(&mut draft, samples)?;
    let tables = tables::design(&mut draft, samples)?;

    let count = samples
        .iter()
        .map(|sample| sample.records.len() as u64)
        .sum();
    let source = match samples {
        [only] => format!("topic {}", only.topic),
        several => counted(several.len() as u64, "topic"),
    };
    let mut comments = vec![format!(
        "From {} of {source}: {holds}.",
        counted(count, "message")
    )];
    comments.push(if tables.are_created {
        "The job creates its tables from the messages' own schemas, and keeps their columns up to date. Today that gives:".into()
    } else {
        "Review each table and create it before you apply the job. Types that the messages do not declare are inferred from the sample.".into()
    });
    let plan = draft.plan()?;
    let database = identifier(&plan.destination.database);
    comments.extend([
        String::new(),
        format!("CREATE DATABASE IF NOT EXISTS {database};"),
    ]);
    for statement in &tables.statements {
        comments.extend(format!("\n{statement};").split('\n').map(String::from));
    }
    let secret = &draft.args.secret;
    comments.extend([
        String::new(),
        format!("The user in Secret {secret}, here loader, needs:"),
    ]);
    comments.extend(ddl::grants(&plan, "loader"));
    comments.push(String::new());
    comments.extend(
        draft
            .notes
            .iter()
            .map(|note| format!("note: {}", yaml::printable(note))),
    );
    let comments: String = comments.iter().map(|line| yaml::comment(line)).collect();
    Ok((comments + &yaml::document(&draft.manifest()), draft.notes))
}
