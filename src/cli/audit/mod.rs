//! `routineload audit`: compares the topic with the table, offset by offset.
//!
//! The audit does not trust the job's committed offsets, and uses them only to choose the range to check.
//! [`scope`] chooses that range, [`auditor`] has [`topic`] and [`table`] read it one window of one partition at a time, and
//! [`classify`] compares the two sides. For a table with a unique key, [`keyed`] first finds each key's last change.

mod auditor;
mod classify;
mod keyed;
mod keys;
mod report;
mod scope;
mod table;
mod topic;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    time::{Duration, Instant},
};

use anyhow::{Context, Error, bail, ensure};
use clap::builder::TypedValueParser;
use routineload_core::{
    Fault, JobPlan, Offset, OffsetRange, Partition, TableKey, TopicInfo,
    checkpoint::{
        marker::{Marker, destination_name},
        skips::Skips,
        start,
    },
    config::plan::StartFrom,
    topic::{CommittedOffset, is_other_topic},
    warehouse::TableSchema,
};

use self::{
    auditor::{Auditor, watermarks},
    classify::{AuditRules, PartitionAudit, UnverifiedReason},
    report::{AuditReport, Verdict},
    scope::AuditBounds,
    table::RowCounter,
    topic::MessageReader,
};
use super::{
    Output,
    job_ref::JobRef,
    topic_filter::{ChosenTopic, TopicFilter},
};
use crate::{
    api::manifests::ResolvedJob,
    kafka::AdminClient,
    telemetry::progress::Progress,
    warehouse::{CredentialsSource, Warehouse},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobRef,
    #[command(flatten)]
    topics: TopicFilter,
    /// Audit only these partitions
    #[arg(short, long = "partition", value_name = "N", value_delimiter = ',', value_parser = clap::value_parser!(i32).range(0..).map(Partition::from))]
    partitions: Vec<Partition>,
    /// The first offset; by default the job's first that Kafka still holds
    #[arg(long, value_name = "OFFSET", value_parser = clap::value_parser!(Offset).range(0..))]
    from: Option<Offset>,
    /// The last offset; by default the last that the job says it has dealt with
    #[arg(long, value_name = "OFFSET", value_parser = clap::value_parser!(Offset).range(0..))]
    to: Option<Offset>,
    /// Leave out the messages before this time, such as 2026-03-01T00:00:00Z
    #[arg(long, value_name = "TIME", conflicts_with = "from")]
    since: Option<jiff::Timestamp>,
    /// How long committed rows may take to become visible before they count as missing
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    publish_wait: u16,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    if let (Some(from), Some(to)) = (args.from, args.to) {
        ensure!(from <= to, "--to {to} is below --from {from}");
    }
    let job = args.job.resolve().await?;
    let topics = args.topics.choose(&job.plan).await?;
    if job.plan.topics.is_some() {
        return audit_several(&job, topics, &args).await;
    }
    let report = report(&job, &[], Topics::One, &args).await;
    let mut out = std::io::stdout().lock();
    match (args.output, report.verdict) {
        (Output::Json, _) => writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?,
        (Output::Text, Verdict::Verified) => writeln!(out, "{report}{}", report.message)?,
        (Output::Text, _) => write!(out, "{report}")?,
    }
    if report.verdict != Verdict::Verified {
        bail!(report.message);
    }
    Ok(())
}

/// How many topics the audited topic's job has, and its table.
#[derive(Clone, Copy, PartialEq)]
enum Topics {
    One,
    Several,
    SeveralInTable,
}

/// Audits each chosen topic of a job that has several. In JSON, it prints a list of the reports.
async fn audit_several(
    job: &ResolvedJob,
    topics: Vec<ChosenTopic>,
    args: &Args,
) -> anyhow::Result<()> {
    let mut reports = Vec::new();
    let mut add = |report: AuditReport| {
        if let Output::Text = args.output {
            writeln!(std::io::stdout(), "{report}{}\n", report.message)?;
        }
        reports.push(report);
        anyhow::Ok(())
    };
    for topic in topics {
        let tables = match topic.plan {
            Ok(plan) => tables_of(&plan, args).await.map(|tables| (plan, tables)),
            Err(fault) => Err(fault),
        };
        let (plan, tables) = match tables {
            Ok(found) => found,
            Err(fault) => {
                let mut plan = job.plan.clone();
                plan.source.topic = topic.name;
                add(AuditReport::new(&plan, Err(fault.to_string())))?;
                continue;
            }
        };
        // Two topics that are routed by message need not have a table in common.
        let may_be_apart = plan.message_routing.is_some() && plan.rows.metadata.topic.is_none();
        let count = if topic.shares_table && !may_be_apart {
            Topics::SeveralInTable
        } else {
            Topics::Several
        };
        let job = ResolvedJob {
            plan,
            ..job.clone()
        };
        for keys in tables {
            add(report(&job, &keys, count, args).await)?;
        }
    }
    ensure!(
        !reports.is_empty(),
        "no message in Kafka is routed to a table"
    );
    if let Output::Json = args.output {
        writeln!(
            std::io::stdout(),
            "{}",
            serde_json::to_string_pretty(&reports)?
        )?;
    }
    let failed = reports
        .iter()
        .filter(|report| report.verdict != Verdict::Verified)
        .count();
    ensure!(
        failed == 0,
        "{failed} of {} {} are not verified",
        reports.len(),
        job.plan.routes_by_message().map_or("topics", |_| "tables")
    );
    Ok(())
}

/// The tables to audit for one topic, each as its keys. A topic that does not mix tables has one, with no keys.
async fn tables_of(plan: &JobPlan, args: &Args) -> Result<Vec<Vec<TableKey>>, Fault> {
    match (&plan.message_routing, args.topics.table()) {
        (None, _) => Ok(vec![Vec::new()]),
        (Some(routing), Some(table)) => Ok(vec![routing.keys_of(table)]),
        (Some(_), None) => {
            let keys = Vec::from_iter(topic::routed_tables(plan).await?);
            Ok(keys
                .chunk_by(|a, b| a.table == b.table)
                .map(<[_]>::to_vec)
                .collect())
        }
    }
}

/// The plan of the audited table. Of its routes, one that filters rows has the say, since less can be verified then.
fn table_plan(plan: &JobPlan, keys: &[TableKey]) -> JobPlan {
    let plans = keys.iter().map(|key| plan.for_table(key));
    let strictest = plans.max_by_key(|plan| (plan.rows.may_delete(), plan.rows.has_filter()));
    strictest.unwrap_or_else(|| plan.clone())
}

async fn report(job: &ResolvedJob, keys: &[TableKey], topics: Topics, args: &Args) -> AuditReport {
    let results = audit(job, keys, topics, args)
        .await
        .map_err(|why| format!("{why:#}"));
    let mut report = AuditReport::new(&table_plan(&job.plan, keys), results);
    if job.plan.source.start_from == StartFrom::Latest && args.from.is_none() {
        report.notes.push(
            "the job started from Latest, so each range begins at the table's first offset, and rows missing before that cannot show; --from says where to begin",
        );
    }
    report
}

/// Connects to the plan's table. Fails if its rows cannot be compared with the topic.
async fn open_table(
    job: &ResolvedJob,
    plan: &JobPlan,
    topics: Topics,
) -> anyhow::Result<(RowCounter, Option<TableSchema>, AuditRules)> {
    let columns = scope::columns(plan).map_err(Error::msg)?;
    let warehouse = Warehouse::new(
        &plan.endpoints,
        CredentialsSource::Fixed(job.credentials.clone()),
    )?;
    let mut connection = warehouse.sql().await?;
    let traits = warehouse.traits(&plan.destination, &mut connection).await?;
    let mut rules = scope::rules(plan, &traits).map_err(Error::msg)?;
    let schema = warehouse.schema(&plan.destination).await?;
    let mut table = RowCounter::new(connection, &plan.destination, columns, schema.as_ref());
    if topics == Topics::SeveralInTable {
        let column = plan.rows.metadata.topic.as_ref().context(
            "the table holds several topics, and its rows do not say which. Add a VARCHAR(249) column, and name it in metadataColumns.topic",
        )?;
        table.limit_to(column, &plan.source.topic);
        rules.reorders = Some(UnverifiedReason::Unordered);
    }
    if schema
        .as_ref()
        .is_some_and(|schema| schema.sequence_column.is_some())
    {
        rules.reorders = Some(UnverifiedReason::Sequenced);
    }
    Ok((table, schema, rules))
}

/// Audits each chosen partition. An error means that nothing could be verified.
async fn audit(
    job: &ResolvedJob,
    keys: &[TableKey],
    topics: Topics,
    args: &Args,
) -> anyhow::Result<Vec<PartitionAudit>> {
    let plan = &table_plan(&job.plan, keys);
    let (mut table, schema, mut rules) = open_table(job, plan, topics).await?;
    let messages = MessageReader::new(&job.plan, keys, schema.as_ref())?;
    // Read the committed offsets before counting rows, so that every load that they cover has been committed by
    // then.
    let admin = AdminClient::connect(&plan.source)?;
    let topic = admin.topic().await?;
    let partitions = chosen_partitions(args, &topic)?;
    let committed = admin.committed_offsets(topic.partitions).await?;
    let visible_by = Instant::now() + Duration::from_secs(args.publish_wait.into());
    let markers = markers(&job.plan, &topic, &committed)?;
    let (topic_id, is_shared) = (topic.id.as_deref(), topics != Topics::One);
    let skips = Skips::new(&plan.errors, topic_id);
    rules.skip = partitions
        .iter()
        .flat_map(|p| skips.in_force(*p, markers.get(p)))
        .collect();
    let dead_letters = match plan.errors.on_bad_row.dead_letter_topic() {
        Some(name) => topic::dead_letters(plan, is_shared, topic_id, name).await?,
        None => BTreeSet::new(),
    };
    let first_offsets = table.first_offsets().await?;
    let logs = watermarks(&admin, &partitions).await?;
    let first_at = async |millis| admin.offsets_since(&partitions, millis).await;
    let since = match args.since {
        Some(time) => Some(first_at(time.as_millisecond()).await?),
        None => None,
    };
    // The offsets of a start from Latest or from another group are not kept, so the table's first offsets stand in.
    let job_starts = match plan.source.start_from {
        _ if plan.source.start_from_group.is_some() => Some(first_offsets.offsets.clone()),
        StartFrom::Earliest => None,
        StartFrom::Latest => Some(first_offsets.offsets.clone()),
        StartFrom::Time { unix_millis } => Some(first_at(unix_millis).await?),
    };

    let mut ranges = Vec::new();
    for (partition, log) in logs {
        let marker = markers.get(&partition);
        let tables = marker.and_then(|marker| marker.tables.as_ref());
        let own =
            tables.and_then(|tables| keys.iter().map(|key| tables.progress.offset_of(key)).min());
        let progress = own.or(committed.get(&partition).map(|at| at.offset));
        let offset_in = |map: &BTreeMap<_, _>| map.get(&partition).copied().unwrap_or(log.end);
        let added_after_start = markers
            .values()
            .any(|marker| partition >= marker.partitions.into());
        let job_start = plan
            .source
            .start_offsets
            .get(&partition)
            .copied()
            .or(job_starts
                .as_ref()
                .filter(|_| !added_after_start)
                .map(offset_in));
        let bounds = AuditBounds {
            log,
            job_start: job_start.max(since.as_ref().map(offset_in)).unwrap_or(0),
            progress: progress.or(added_after_start.then_some(0)),
            from: args.from,
            to: args.to,
        };
        let (start, end) = bounds.range().with_context(|| {
            format!(
                "consumer group {} has no offset for partition {partition}, so the job has not started or its offsets have expired; --to says how far to look",
                plan.source.group_id
            )
        })?;
        ranges.push((
            OffsetRange {
                partition,
                start,
                end,
            },
            log,
        ));
    }

    let mut auditor = Auditor {
        admin: admin.clone(),
        messages,
        table,
        rules,
        dead_letters,
        visible_by,
        keys: None,
        first_offsets,
        progress: Progress::new(format!("auditing {}", plan.destination.table)),
        offsets_left: ranges.iter().map(|(range, _)| range.len()).sum(),
    };
    auditor.read_keys(plan, schema, &ranges).await?;
    let mut results = Vec::new();
    for (range, log) in ranges {
        let mut result = auditor.audit_partition(range, log).await?;
        let marker = markers.get(&range.partition);
        result.apply_skip_count(marker.map_or(0, |marker| marker.total_left_out().skipped));
        results.push(result);
    }
    Ok(results)
}

/// Returns the partitions that `--partition` names, or all of them if it names none.
fn chosen_partitions(args: &Args, topic: &TopicInfo) -> anyhow::Result<Vec<Partition>> {
    if let Some(partition) = args
        .partitions
        .iter()
        .find(|&&p| p >= topic.partitions.into())
    {
        bail!(
            "the topic has no partition {partition}, only 0 to {}",
            topic.partitions - 1
        );
    }
    let is_chosen = |p: &Partition| args.partitions.is_empty() || args.partitions.contains(p);
    Ok(topic.all_partitions().filter(is_chosen).collect())
}

/// Reads each partition's marker. Fails if one belongs to another table, or to a topic that has since been
/// recreated, because its offset would then be meaningless.
fn markers(
    plan: &JobPlan,
    topic: &TopicInfo,
    committed: &BTreeMap<Partition, CommittedOffset>,
) -> Result<BTreeMap<Partition, Marker>, Fault> {
    let mut markers = BTreeMap::new();
    for (&partition, committed) in committed {
        if let Some(marker) = Marker::read(partition, committed)? {
            start::check_destination(&destination_name(&plan.destination), &marker)?;
            if is_other_topic(marker.topic_id.as_deref(), topic.id.as_deref()) {
                return Err(start::topic_recreated());
            }
            markers.insert(partition, marker);
        }
    }
    Ok(markers)
}
