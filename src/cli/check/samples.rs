//! Reads a few sample messages for `check --live`, without joining the consumer group or committing an offset.

use std::collections::BTreeMap;

use routineload_core::{
    Fault, JobPlan, Offset, OffsetRange, Partition, TopicInfo, Watermarks,
    checkpoint::start::{self, StartAction},
    config::plan::{OnBadRow, Source},
    topic::OwnedRecord,
};

use super::Reporter;
use crate::kafka::{self, AdminClient, Flow, Reader};

/// How many offsets beyond the requested count are read, since not every offset holds a message.
const EXTRA_OFFSETS: Offset = 100;

/// Reports how the job would start, and returns up to `count` of the messages that it would load next. If it has
/// nothing to load, the newest messages are returned.
pub(super) async fn read(
    admin: &AdminClient,
    topic: &TopicInfo,
    plan: &JobPlan,
    count: usize,
    report: &Reporter,
) -> Result<Vec<OwnedRecord>, Fault> {
    let source = &plan.source;
    let partitions: Vec<_> = topic.all_partitions().collect();
    let watermarks = admin.watermarks(&partitions).await?;
    let committed = admin.committed_offsets(topic.partitions).await?;
    let start = start::decide(plan, None, topic, &committed)?;
    report.ok(format_args!(
        "topic {} has {} partition{}; consumer group {} {}",
        source.topic,
        topic.partitions,
        if topic.partitions == 1 { "" } else { "s" },
        source.group_id,
        match start {
            StartAction::Resume(_) => "holds this job's progress",
            StartAction::Replay(_) => "holds this job's progress, which its replay will move",
            StartAction::First if committed.is_empty() => "is new",
            StartAction::First => "has offsets, from which the job will start",
            StartAction::Restart => "will start again on the new topic",
        }
    ));

    for range in admin.held_back(&partitions).await.unwrap_or_default() {
        report.warning(format_args!(
            "a producer's open transaction holds back {range}, until it ends"
        ));
    }

    let unlisted = partitions
        .iter()
        .filter(|p| !source.start_offsets.contains_key(p) && !committed.contains_key(p));
    let unlisted: Vec<_> = unlisted.collect();
    if start == StartAction::First
        && source.end.is_none()
        && source.start_from_group.is_none()
        && !source.start_offsets.is_empty()
        && !unlisted.is_empty()
    {
        report.warning(format_args!(
            "source.startOffsets leaves out partitions {unlisted:?}, which load too, from source.startFrom"
        ));
    }

    // A partition that was added after the job's start loads from its beginning.
    let mut next: BTreeMap<_, _> = watermarks.iter().map(|(&p, log)| (p, log.start)).collect();
    let first = match start {
        StartAction::First => kafka::first_start(admin, topic, plan, &committed).await?,
        _ => BTreeMap::new(),
    };
    next.extend(
        committed
            .iter()
            .chain(&first)
            .map(|(&p, at)| (p, at.offset)),
    );
    read_ranges(source, ranges(&watermarks, &next, count), count).await
}

/// Returns up to `count` of the messages in these ranges, divided evenly among them.
pub async fn read_ranges(
    source: &Source,
    ranges: Vec<OffsetRange>,
    count: usize,
) -> Result<Vec<OwnedRecord>, Fault> {
    let source = source.clone();
    kafka::blocking(move || fetch(&source, &ranges, count)).await
}

/// Chooses the ranges to read, in at most `count` partitions. `next` has the next offset that the job would load
/// in each.
fn ranges(
    watermarks: &BTreeMap<Partition, Watermarks>,
    next: &BTreeMap<Partition, Offset>,
    count: usize,
) -> Vec<OffsetRange> {
    let wanted = Offset::try_from(count).unwrap_or(0);
    let unloaded = |(&partition, watermarks): (_, &Watermarks)| {
        let start = watermarks.start.max(*next.get(&partition)?);
        let end = watermarks
            .end
            .min(start.saturating_add(wanted + EXTRA_OFFSETS));
        Some(OffsetRange {
            partition,
            start,
            end,
        })
    };
    let newest = |(&partition, &Watermarks { start, end }): (_, &Watermarks)| {
        let start = start.max(end - wanted - 1);
        OffsetRange {
            partition,
            start,
            end,
        }
    };
    let mut ranges: Vec<_> = watermarks.iter().filter_map(unloaded).collect();
    if ranges.iter().all(OffsetRange::is_empty) {
        ranges = watermarks.iter().map(newest).collect();
    }
    ranges
        .into_iter()
        .filter(|range| !range.is_empty())
        .take(count)
        .collect()
}

/// Reads up to `count` messages, divided evenly among the ranges. The shortest ranges are read first, so that
/// the others can make up for them. It blocks the thread.
fn fetch(source: &Source, ranges: &[OffsetRange], count: usize) -> Result<Vec<OwnedRecord>, Fault> {
    let mut ranges = ranges.to_vec();
    ranges.sort_by_key(OffsetRange::len);
    let mut reader = Reader::connect(source)?;
    let mut records = Vec::new();
    for (done, range) in ranges.iter().enumerate() {
        let limit = records.len() + (count - records.len()) / (ranges.len() - done);
        if records.len() < limit {
            reader.read_all(&[*range], |record| {
                records.push(record.to_owned_record());
                Ok(if records.len() < limit {
                    Flow::Take
                } else {
                    Flow::StopAll
                })
            })?;
        }
    }
    records.sort_by_key(|record| (record.partition, record.offset));
    Ok(records)
}

/// Reports a bad row: as an error if it would halt its partition, and otherwise as a warning.
pub(super) fn report_bad_row(plan: &JobPlan, location: &str, why: &str, report: &mut Reporter) {
    let text = format!("{location} is a bad row: {why}");
    if plan.errors.on_bad_row == OnBadRow::Halt {
        report.error(text);
    } else {
        report.warning(text);
    }
}
