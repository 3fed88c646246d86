//! `routineload redrive`: loads a job's dead letters.
//!
//! It first scans the dead-letter topic to select the records to load. It then runs the ordinary loader on that
//! topic, with the job's mapping and a separate consumer group, so dead letters are loaded exactly once too.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Context, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use routineload_core::{
    Fault, JobPlan, Offset, Partition,
    bad_rows::redrive::{Selection, SelectionBuilder},
    checkpoint::marker::Marker,
    config::plan::{ErrorBudget, ErrorPolicy, OnBadRow, StartFrom},
    topic::CommittedOffset,
    warehouse::KeyModel,
};

use super::{job_ref::JobRef, run, topic_filter::TopicFilter};
use crate::{
    api::manifests::ResolvedJob,
    cli::dlq_topic::DlqTopic,
    kafka::AdminClient,
    loader::{Mode, Options},
    message_router::MessageRouter,
    warehouse::{CredentialsSource, Warehouse},
};

/// Kafka's default `offsets.retention.minutes`. After this long, Kafka forgets how far the last redrive got.
const OFFSETS_RETENTION: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobRef,
    #[command(flatten)]
    topics: TopicFilter,
    /// Count the letters, and load none
    #[arg(long)]
    dry_run: bool,
    /// Load into a unique-key table with no sequence column, where a letter replaces any newer row of its key
    #[arg(long)]
    overwrite: bool,
    /// Leave out letters written before this RFC 3339 time; used only while Kafka knows of no earlier redrive
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// What to do with letters whose rows the job may have loaded since, as after an offset reset
    #[arg(long, value_name = "CHOICE")]
    unconfirmed: Option<Unconfirmed>,
}

// The value of `--unconfirmed`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Unconfirmed {
    Load,
    Skip,
}

/// The result of scanning the dead-letter topic.
struct DlqScan {
    /// The plan that loads the dead letters into the job's table.
    plan: JobPlan,
    selection: Selection,
    /// The plan of each table that gets rows.
    tables: Vec<JobPlan>,
    /// How many of the selected dead letters are not for `--table`, in a topic that mixes tables.
    of_other_tables: u64,
    /// How many dead letters are obsolete, because a later attempt or a replay loaded the row or dead-lettered it again.
    superseded: u64,
    /// How many dead letters must wait, because a batch that wrote one has not finished.
    waiting: u64,
    /// How many dead letters all earlier redrives wrote again, because their rows were still bad.
    dead_lettered_again: u64,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let job = args.job.resolve().await?;
    let topics = args.topics.choose(&job.plan).await?;
    let (mut failed, mut has_any) = (0, false);
    for topic in topics {
        if job.plan.topics.is_none() {
            return redrive(&args, &job, scan_dlq(&args, &job.plan, false).await?).await;
        }
        let redriven = async {
            let scan = scan_dlq(&args, &topic.plan?, true).await?;
            if scan.selection.records.len() as u64 + scan.waiting + scan.superseded > 0 {
                has_any = true;
                let tables = scan
                    .tables
                    .iter()
                    .map(|plan| plan.destination.table.as_str());
                match Vec::from_iter(tables.collect::<BTreeSet<_>>())[..] {
                    [] => println!("topic {}:", topic.name),
                    [table] => println!("topic {} into table {table}:", topic.name),
                    ref tables => {
                        println!("topic {} into tables {}:", topic.name, tables.join(", "));
                    }
                }
                redrive(&args, &job, scan).await?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = redriven.await {
            failed += 1;
            println!("topic {} was not redriven: {error:#}", topic.name);
        }
    }
    ensure!(
        failed == 0,
        "{failed} of the job's topics were not redriven"
    );
    if !has_any {
        println!("0 {}", if args.dry_run { "to load" } else { "loaded" });
    }
    Ok(())
}

/// Loads the dead letters of one topic, and prints what became of them.
async fn redrive(args: &Args, job: &ResolvedJob, scan: DlqScan) -> anyhow::Result<()> {
    let of_other_tables = scan.of_other_tables;
    let count = scan.selection.records.len() as u64 - of_other_tables;
    let superseded = scan.superseded;
    let waiting = scan.waiting;
    if args.dry_run {
        println!("{count} to load");
    } else {
        // The unfinished batch may be an earlier redrive's, which only a loader can resolve. So the loader runs
        // even if all dead letters are waiting.
        let still_bad = match count + waiting {
            0 => 0,
            _ => load(args, job, scan).await?.saturating_sub(of_other_tables),
        };
        let loaded = count.saturating_sub(still_bad);
        println!("{loaded} loaded");
        if still_bad > 0 {
            println!("{still_bad} still bad, and written again for a later redrive");
        }
    }
    if of_other_tables > 0 {
        println!("{of_other_tables} of other tables are left for a later redrive");
    }
    if superseded > 0 {
        println!(
            "{superseded} left out, since a later attempt or a replay has read those messages again"
        );
    }
    if waiting > 0 {
        println!(
            "{waiting} wait for a batch or a replay that has not finished; run redrive again for those"
        );
    }
    Ok(())
}

/// Loads the selected dead letters, and returns how many of them are still bad.
async fn load(args: &Args, job: &ResolvedJob, scan: DlqScan) -> anyhow::Result<u64> {
    let credentials = || CredentialsSource::Fixed(job.credentials.clone());
    let DlqScan {
        plan,
        selection,
        tables,
        ..
    } = scan;
    let is_checked = !args.overwrite && !selection.records.is_empty();
    for plan in tables
        .iter()
        .filter(|plan| is_checked && plan.rows.load.sequence_column.is_none())
    {
        let table = Warehouse::new(&plan.endpoints, credentials())?
            .schema(&plan.destination)
            .await?;
        if table.is_some_and(|table| table.keys == Some(KeyModel::Unique)) {
            bail!(
                "table {} has a unique key and the job sets no load.sequenceColumn, so a letter \
                 would replace any newer row of its key; if that is right, add --overwrite",
                plan.destination.table
            );
        }
    }
    let admin = AdminClient::connect(&plan.source)?;
    let options = Options {
        memory_limit: None,
        plan,
        credentials: credentials(),
        mode: Mode::Redrive(selection),
    };
    run::run_loader(options, None, None).await?;
    let committed = admin
        .committed_offsets(admin.topic().await?.partitions)
        .await?;
    Ok(dead_lettered_again(&committed).saturating_sub(scan.dead_lettered_again))
}

/// Reads the dead-letter topic, and selects the records that no redrive has handled yet.
///
/// Fails if some of them may have been loaded already, and no flag says what to do with those.
async fn scan_dlq(args: &Args, job: &JobPlan, is_one_of_several: bool) -> anyhow::Result<DlqScan> {
    let topic = job
        .errors
        .on_bad_row
        .dead_letter_topic()
        .with_context(|| format!("job {} sets no errors.deadLetterTopic", job.id))?;
    let dlq = DlqTopic::open(job, is_one_of_several, topic).await?;
    let mut plan = redrive_plan(job, &dlq);
    if let Some(since) = args.since.filter(|_| dlq.redriven.is_empty()) {
        let partitions: Vec<_> = dlq.watermarks.keys().copied().collect();
        let admin = AdminClient::connect(&plan.source)?;
        let starts = admin
            .offsets_since(&partitions, since.as_millisecond())
            .await?;
        for (partition, watermarks) in &dlq.watermarks {
            let start = starts
                .get(partition)
                .map_or(watermarks.end, |&start| start.min(watermarks.end));
            plan.source.start_offsets.insert(*partition, start);
        }
    }
    let (since, unconfirmed) = (args.since, args.unconfirmed);
    let table = args.topics.table().map(String::from);
    tokio::task::spawn_blocking(move || {
        let mut scan = select(plan, &dlq, since, unconfirmed)?;
        if scan.plan.message_routing.is_some() {
            scan.selection.table = table;
            find_tables(&mut scan, &dlq)?;
        }
        Ok(scan)
    })
    .await?
}

/// Selects the dead letters, as the flags `--since` and `--unconfirmed` say. It blocks the thread.
fn select(
    plan: JobPlan,
    dlq: &DlqTopic,
    since: Option<Timestamp>,
    unconfirmed: Option<Unconfirmed>,
) -> anyhow::Result<DlqScan> {
    let is_first = dlq.redriven.is_empty();
    let start = |partition| -> Offset {
        let committed = dlq
            .redriven
            .get(&partition)
            .map(|committed| committed.offset);
        committed
            .or(plan.source.start_offsets.get(&partition).copied())
            .unwrap_or(0)
    };

    let ends = dlq
        .watermarks
        .iter()
        .map(|(&p, watermarks)| (p, watermarks.end));
    let mut selector = SelectionBuilder::new(dlq.topic.id.clone(), ends.collect());
    let mut oldest = i64::MAX;
    dlq.for_each(|entry| {
        let (partition, offset) = entry.position;
        if offset >= start(partition) {
            oldest = oldest.min(entry.written_at.unwrap_or(0));
            selector.add(entry.position, entry.record.id(), entry.state);
        }
    })?;

    let retained_since = (Timestamp::now() - OFFSETS_RETENTION).as_millisecond();
    if is_first && since.is_none() && oldest < retained_since {
        bail!(
            "some letters are over 7 days old, and Kafka forgets a redrive after that long, so they may be loaded already. \
             Give --since the time of the last redrive, or --since {} if there has been none",
            Timestamp::from_millisecond(oldest)?
        );
    }
    if unconfirmed.is_none() && selector.unconfirmed() > 0 {
        bail!(
            "{} letters are from before the job's offsets were replayed, reset or lost, or its dead-letter topic changed, so it may have loaded their rows since. \
             Look in the table, then add --unconfirmed load or --unconfirmed skip",
            selector.unconfirmed()
        );
    }
    Ok(DlqScan {
        superseded: selector.void,
        waiting: selector.waiting,
        selection: selector.select(unconfirmed == Some(Unconfirmed::Load)),
        tables: vec![plan.clone()],
        of_other_tables: 0,
        dead_lettered_again: dead_lettered_again(&dlq.redriven),
        plan,
    })
}

/// Routes the selected dead letters of a topic that mixes tables, and notes the tables that get rows.
fn find_tables(scan: &mut DlqScan, dlq: &DlqTopic) -> Result<(), Fault> {
    let mut router = MessageRouter::connect(&scan.plan)?;
    let (mut keys, mut failure) = (BTreeSet::new(), None);
    dlq.for_each(|entry| {
        if !scan.selection.records.contains(&entry.position) {
            return;
        }
        let wanted = scan.selection.table.as_deref();
        match router.table_of(&entry.record.topic, &entry.record.message.as_record()) {
            Ok(Some(key)) if wanted.is_none_or(|table| table == &*key.table) => {
                keys.insert(key.clone());
            }
            Ok(_) => scan.of_other_tables += u64::from(wanted.is_some()),
            Err(fault) => failure = Some(fault),
        }
    })?;
    scan.tables = keys.iter().map(|key| scan.plan.for_table(key)).collect();
    failure.map_or(Ok(()), Err)
}

/// Returns how many dead letters redrives have written so far, from the markers of the redrive's consumer group.
fn dead_lettered_again(committed: &BTreeMap<Partition, CommittedOffset>) -> u64 {
    let marker = |(&partition, committed)| Marker::read(partition, committed).ok()?;
    let markers = committed.iter().filter_map(marker);
    markers
        .map(|marker| marker.total_left_out().dead_lettered)
        .sum()
}

/// Returns a plan with the job's table and mapping, and the dead-letter topic as its source. A record that is
/// still bad is dead-lettered again, so that it does not block the others.
fn redrive_plan(job: &JobPlan, dlq: &DlqTopic) -> JobPlan {
    let mut plan = job.clone();
    plan.id.name = format!("redrive-{}", job.id.name);
    plan.owner = "redrive".into();
    plan.source = dlq.source.clone();
    plan.source.start_from = StartFrom::Earliest;
    plan.errors = ErrorPolicy {
        on_bad_row: OnBadRow::DeadLetter {
            topic: dlq.source.topic.clone(),
            budget: ErrorBudget::UNLIMITED,
        },
        // The user chose the topic's retention, so an expired dead letter is not an error.
        skip_lost_messages: true,
        restart_on_new_topic: true,
        ..ErrorPolicy::default()
    };
    // These entries refer to offsets in the job's own topic, not in the dead-letter topic.
    plan.recovery.offsets.clear();
    // Only the job's own markers show whether a missing table was dropped.
    plan.rows.create_table = None;
    if let Some(routing) = &mut plan.message_routing {
        let routes = Arc::make_mut(routing).routes.iter_mut();
        for rows in routes.filter_map(|route| route.rows.as_mut()) {
            rows.create_table = None;
        }
    }
    plan
}
