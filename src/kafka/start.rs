//! Prepares a job's consumer group before a loader joins it: commits the start offsets of a new job, or the
//! offsets of a replay.
//!
//! The decisions are made in [`routineload_core::checkpoint::start`]. This module does the lookups and the
//! commits.

use std::collections::BTreeMap;

use routineload_core::{
    Fault, JobPlan, Offset, Partition, Reason, TopicInfo, Watermarks,
    checkpoint::{
        backfill,
        marker::Marker,
        other_group::OtherGroup,
        replay,
        start::{self, StartAction, Started},
    },
    config::plan::{Replay, StartFrom},
    topic::CommittedOffset,
};

use super::{AdminClient, compaction};

/// A total size of markers that certainly fits in one offset commit. It is well below the size at which a
/// commit is split.
const SINGLE_COMMIT_BYTES: usize = 32 << 10;

/// Commits the job's start offsets unless its group already has them, and applies a pending replay. `history`
/// is what the job recorded about an earlier start.
///
/// It is safe to call this at any time, from any number of processes.
pub async fn initialize_offsets(
    admin: &AdminClient,
    plan: &JobPlan,
    history: Option<&Started>,
) -> Result<Started, Fault> {
    let topic = admin.topic().await?;
    let (started, resumed_at) = initialize_offsets_for(admin, &topic, plan, history, false).await?;
    // A loader pod always has a history, and its operator tracks the lag. So only a standalone loader makes
    // this check.
    if let (None, Some(committed)) = (history, resumed_at) {
        match compaction::risk_to_deletes(admin, plan, &committed).await {
            Ok(None) => {}
            Ok(Some(risk)) => {
                tracing::warn!(job = %plan.id, reason = risk.reason.name(), "warning: {risk}");
            }
            Err(fault) => {
                tracing::warn!(job = %plan.id, %fault, "cannot tell whether compaction has taken deletes");
            }
        }
    }
    Ok(started)
}

/// Like [`initialize_offsets`], for a topic that has already been described. Also returns the group's committed
/// offsets, if this call left them unchanged.
///
/// `outdated_loaders` means that loaders with an earlier spec are still running, in the group or not. A replay
/// waits for them to stop.
pub async fn initialize_offsets_for(
    admin: &AdminClient,
    topic: &TopicInfo,
    plan: &JobPlan,
    history: Option<&Started>,
    outdated_loaders: bool,
) -> Result<(Started, Option<BTreeMap<Partition, CommittedOffset>>), Fault> {
    let members = admin.members().await?.unwrap_or_default();
    start::check_members(plan, &members)?;
    let committed = admin.committed_offsets(topic.partitions).await?;
    let decision = start::decide(plan, history, topic, &committed)?;
    let offsets = match (decision, &plan.source.replay) {
        (StartAction::Replay(started), Some(replay)) => {
            // Resolve the offsets first, so that an invalid replay stops no loader.
            let targets = replay_targets(admin, topic, replay).await?;
            let offsets = start::replay_offsets(plan, &started, replay, &committed, &targets)?;
            if outdated_loaders || !members.is_empty() {
                return Err(replay::waiting(replay));
            }
            commit_if_unchanged(admin, topic, &committed, offsets).await?;
            tracing::info!(job = %plan.id, token = replay.token, offsets = ?targets, "stored a replay");
            let replays = replay::latest(started.replays.iter().chain([&replay.token]));
            return Ok((Started { replays, ..started }, None));
        }
        (StartAction::Resume(started) | StartAction::Replay(started), _) => {
            return Ok((started, Some(committed)));
        }
        (StartAction::First, _) => first_start(admin, topic, plan, &committed).await?,
        (StartAction::Restart, _) => {
            let beginnings = offsets_at(admin, topic, StartFrom::Earliest).await?;
            let offsets = start::new_markers(plan, topic, beginnings);
            with_backfill_ends(admin, topic, plan, offsets).await?
        }
    };
    let has_stale_skips = offsets.iter().any(|(&partition, at)| {
        matches!(Marker::read(partition, at), Ok(Some(marker)) if marker.stale_skips_below.is_some())
    });
    commit_start(admin, topic, plan, committed, offsets).await?;
    if has_stale_skips {
        tracing::warn!(job = %plan.id, topic_id = topic.id, "the entries of errors.skip that have no topicId do not apply, since they may be for an earlier topic of this name");
    }
    tracing::info!(job = %plan.id, group = plan.source.group_id, partitions = topic.partitions, "stored the job's start");
    Ok((start::first(plan, topic), None))
}

/// Returns the offsets and markers that a first start would commit, in a group that now has `committed`. Writes
/// nothing.
pub async fn first_start(
    admin: &AdminClient,
    topic: &TopicInfo,
    plan: &JobPlan,
    committed: &BTreeMap<Partition, CommittedOffset>,
) -> Result<BTreeMap<Partition, CommittedOffset>, Fault> {
    let defaults = if let Some(group) = &plan.source.start_from_group {
        offsets_from_group(admin, topic, plan, committed, group).await?
    } else {
        let offsets = offsets_at(admin, topic, plan.source.start_from).await?;
        start::new_markers(plan, topic, offsets)
    };
    let ends = offsets_at(admin, topic, StartFrom::Latest).await?;
    let offsets = start::first_offsets(plan, topic, committed, defaults, &ends)?;
    with_backfill_ends(admin, topic, plan, offsets).await
}

/// Returns the start offsets taken from `startFromGroup`, for the partitions that have no offset in the job's
/// own group or in `startOffsets`.
async fn offsets_from_group(
    admin: &AdminClient,
    topic: &TopicInfo,
    plan: &JobPlan,
    committed: &BTreeMap<Partition, CommittedOffset>,
    name: &str,
) -> Result<BTreeMap<Partition, CommittedOffset>, Fault> {
    let needs_start =
        |p: &Partition| !committed.contains_key(p) && !plan.source.start_offsets.contains_key(p);
    if !topic
        .all_partitions()
        .any(|partition| needs_start(&partition))
    {
        return Ok(BTreeMap::new());
    }
    // The order of these lookups matters. The offsets are final only if the group was already empty, and they
    // lie within any watermarks that are read later.
    let group = OtherGroup {
        name,
        members: admin.members_of(name).await?,
        offsets: admin.committed_offsets_of(name, topic.partitions).await?,
    };
    let mut logs = all_watermarks(admin, topic).await?;
    logs.retain(|partition, _| needs_start(partition));
    group.starts(plan, topic, &logs)
}

/// Adds the end offsets to the first markers, if the job is a backfill.
async fn with_backfill_ends(
    admin: &AdminClient,
    topic: &TopicInfo,
    plan: &JobPlan,
    mut offsets: BTreeMap<Partition, CommittedOffset>,
) -> Result<BTreeMap<Partition, CommittedOffset>, Fault> {
    if let Some(end) = &plan.source.end {
        let at = offsets_in_the_past(admin, topic, "source.endAt", end.at).await?;
        let log_ends = offsets_at(admin, topic, StartFrom::Latest).await?;
        backfill::set_extents(&plan.source, &mut offsets, &end.to_offsets(at, &log_ends)?)?;
    }
    Ok(offsets)
}

/// Commits a job's first markers. Many markers take several commits, so placeholders are committed first. A
/// crash between two commits then leaves a start that can be completed.
async fn commit_start(
    admin: &AdminClient,
    topic: &TopicInfo,
    plan: &JobPlan,
    mut expected: BTreeMap<Partition, CommittedOffset>,
    offsets: BTreeMap<Partition, CommittedOffset>,
) -> Result<(), Fault> {
    if offsets.values().map(|at| at.metadata.len()).sum::<usize>() > SINGLE_COMMIT_BYTES {
        let placeholders = start::placeholders(plan, &offsets)?;
        commit_if_unchanged(admin, topic, &expected, placeholders.clone()).await?;
        expected.extend(placeholders);
    }
    commit_if_unchanged(admin, topic, &expected, offsets).await
}

/// Commits `offsets`, unless the group's offsets have changed from `expected`, which they were computed from.
async fn commit_if_unchanged(
    admin: &AdminClient,
    topic: &TopicInfo,
    expected: &BTreeMap<Partition, CommittedOffset>,
    offsets: BTreeMap<Partition, CommittedOffset>,
) -> Result<(), Fault> {
    // The lookups take time, during which another loader may have started, loaded and left.
    if admin.committed_offsets(topic.partitions).await? != *expected {
        return Err(Fault::new(
            Reason::Rebalancing,
            "another loader has just stored the job's start",
        ));
    }
    admin.commit_offsets(offsets).await
}

/// Returns the offsets that a replay moves the partitions to.
pub(super) async fn replay_targets(
    admin: &AdminClient,
    topic: &TopicInfo,
    replay: &Replay,
) -> Result<BTreeMap<Partition, Offset>, Fault> {
    let from = offsets_in_the_past(admin, topic, "replay.from", replay.from).await?;
    replay.targets(from, &all_watermarks(admin, topic).await?)
}

/// Like [`offsets_at`], but fails for a time in the future. Kafka would return the end offset for it, which
/// would skip messages that arrive before that time. `field` names the spec's field in the error.
async fn offsets_in_the_past(
    admin: &AdminClient,
    topic: &TopicInfo,
    field: &str,
    bound: Option<StartFrom>,
) -> Result<BTreeMap<Partition, Offset>, Fault> {
    match bound {
        None => Ok(BTreeMap::new()),
        Some(StartFrom::Time { unix_millis })
            if unix_millis > jiff::Timestamp::now().as_millisecond() =>
        {
            let message = format_args!("{field} lies in the future");
            Err(Fault::new(Reason::TimeNotReached, message))
        }
        Some(bound) => offsets_at(admin, topic, bound).await,
    }
}

/// Returns the watermarks of every partition. Fails if one has no leader.
pub async fn all_watermarks(
    admin: &AdminClient,
    topic: &TopicInfo,
) -> Result<BTreeMap<Partition, Watermarks>, Fault> {
    let partitions: Vec<_> = topic.all_partitions().collect();
    let watermarks = admin.watermarks(&partitions).await?;
    match partitions.iter().find(|p| !watermarks.contains_key(p)) {
        None => Ok(watermarks),
        Some(partition) => Err(Fault::new(
            Reason::KafkaBusy,
            format_args!("partition {partition} has no leader"),
        )),
    }
}

/// Resolves `from` to an offset in every partition. Fails if a partition has no leader.
pub(super) async fn offsets_at(
    admin: &AdminClient,
    topic: &TopicInfo,
    from: StartFrom,
) -> Result<BTreeMap<Partition, Offset>, Fault> {
    let partitions: Vec<_> = topic.all_partitions().collect();
    // Read the watermarks before the lookup by time, so that a message that arrives in between is not skipped.
    let watermarks = all_watermarks(admin, topic).await?;
    let since = match from {
        StartFrom::Time { unix_millis } => admin.offsets_since(&partitions, unix_millis).await?,
        _ => BTreeMap::new(),
    };
    let offsets = watermarks
        .into_iter()
        .map(|(partition, watermarks)| match from {
            StartFrom::Earliest => (partition, watermarks.start),
            _ => (
                partition,
                since.get(&partition).copied().unwrap_or(watermarks.end),
            ),
        });
    Ok(offsets.collect())
}
