//! Decides whether a job may join its consumer group, and which checkpoints must be stored first.
//!
//! A missing committed offset can mean a new job, a new partition, expired offsets, or a recreated
//! topic. Only the job's history distinguishes these cases.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    backfill,
    marker::{Marker, StoredRoutes, destination_name},
    placeholder::Placeholder,
    replay,
    skips::Skips,
};
use crate::{
    Fault, JobPlan, Offset, Partition, Reason, TopicInfo, TopicKey,
    config::plan::{Replay, Resume},
    fault::Detail,
    topic::{CommittedOffset, is_other_topic},
};

/// The record that a job has started. The operator keeps it in the job's status, as the job's history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Started {
    pub topic_id: Option<String>,
    /// How many partitions must have a committed offset. Later ones start at their beginning.
    pub partitions: i32,
    /// The tokens of the latest replays, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replays: Vec<String>,
}

/// What must happen before a job's loaders join the consumer group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StartAction {
    /// Nothing: the group holds this job's progress.
    Resume(Started),
    /// The group holds this job's progress, but the spec's replay has yet to be stored.
    Replay(Started),
    /// Store a start for every partition: the offset that the group has for it, or else the spec's.
    First,
    /// Store the beginning of every partition of the recreated topic.
    Restart,
}

/// The `client.id` of a job's group members.
pub fn member_client_id(plan: &JobPlan) -> String {
    plan.source.client_id(&client_id_of(&plan.owner))
}

fn client_id_of(owner: &str) -> String {
    format!("routineload.{owner}")
}

/// Whether a member is a loader of the job with this `owner`. The suffix does not count, since it can be
/// edited while the loaders run.
fn is_member_of(client_id: &str, owner: &str) -> bool {
    client_id.split(',').next() == Some(&client_id_of(owner))
}

/// Checks that every member of the consumer group, given by client id, is one of the job's loaders.
pub fn check_members(plan: &JobPlan, members: &[String]) -> Result<(), Fault> {
    match members.iter().find(|id| !is_member_of(id, &plan.owner)) {
        None => Ok(()),
        Some(other) => Err(Fault::new(
            Reason::GroupInUse,
            format_args!(
                "consumer group {} has a member that is not this job's, with client id {other}",
                plan.source.group_id
            ),
        )
        .with_detail(Detail::GroupMember {
            client_id: other.clone(),
        })),
    }
}

/// Whether `fault` comes from [`check_members`], and the foreign member is a loader of the job with
/// this `owner`.
pub fn is_about_member_of(fault: &Fault, owner: &str) -> bool {
    matches!(&fault.detail, Detail::GroupMember { client_id } if is_member_of(client_id, owner))
}

/// Checks that a marker belongs to a load into `ours`, which is a [`destination_name`].
pub fn check_destination(ours: &str, marker: &Marker) -> Result<(), Fault> {
    if marker.destination == ours {
        return Ok(());
    }
    Err(Fault::new(
        Reason::GroupHasOtherDestination,
        format_args!(
            "the consumer group holds the progress of a load into {}, not {ours}",
            marker.destination
        ),
    ))
}

pub fn topic_recreated() -> Fault {
    Fault::new(
        Reason::TopicRecreated,
        "the topic's id has changed, so the job's committed offsets are invalid: the topic was recreated, or source.brokers names another cluster",
    )
}

pub fn offsets_missing(partitions: &[Partition]) -> Fault {
    Fault::new(
        Reason::OffsetsMissing,
        format_args!(
            "the job has started, but its offsets expired or were deleted: the consumer group has none for partitions {partitions:?}"
        ),
    )
}

/// Chooses the start action from the group's committed offsets, and from the job's `history` if it is
/// known to have started.
pub fn decide(
    plan: &JobPlan,
    history: Option<&Started>,
    topic: &TopicInfo,
    stored: &BTreeMap<Partition, CommittedOffset>,
) -> Result<StartAction, Fault> {
    let is_old = |id: &Option<String>| is_other_topic(id.as_deref(), topic.id.as_deref());
    let mut markers = Vec::new();
    let mut placeholders = Vec::new();
    for (&partition, offset) in stored {
        placeholders.extend(Placeholder::read(partition, offset)?);
        if let Some(marker) = Marker::read(partition, offset)? {
            check_destination(&destination_name(&plan.destination), &marker)?;
            backfill::check_range(backfill::range_name(&plan.source).as_deref(), &marker)?;
            markers.push(marker);
        }
    }

    let old_markers = markers.iter().any(|marker| is_old(&marker.topic_id));
    let old_history = history.is_some_and(|started| is_old(&started.topic_id));
    if old_markers || old_history {
        if !plan.errors.restart_on_new_topic {
            return Err(topic_recreated());
        }
        if old_markers || markers.is_empty() {
            return Ok(StartAction::Restart);
        }
    }

    let in_history = history.filter(|_| !old_history).map(|s| s.partitions);
    let in_markers = markers.iter().map(|marker| marker.partitions).max();
    // A halt on a reset, or a `recovery.offsets` entry for one, shows that the job has started even if
    // no marker is left.
    let is_halt = |placeholder: &Placeholder| matches!(placeholder, Placeholder::Reset { .. });
    let is_recovery_entry = |entry: &Resume| {
        stored
            .get(&entry.partition)
            .is_some_and(|at| at.offset == entry.halted_at)
    };
    let was_reset =
        placeholders.iter().any(is_halt) || plan.recovery.offsets.iter().any(is_recovery_entry);
    let halted = stored
        .keys()
        .next_back()
        .filter(|_| was_reset)
        .map(|last| last.number + 1);
    let is_half_stored = in_history.is_none() && placeholders.contains(&Placeholder::Starting);
    let Some(partitions) = in_history
        .max(in_markers)
        .or(halted)
        .filter(|_| !is_half_stored)
    else {
        return Ok(StartAction::First);
    };
    let missing: Vec<_> = TopicKey::ONLY
        .partitions(partitions.min(topic.partitions))
        .filter(|partition| !stored.contains_key(partition))
        .collect();
    let given = |partition| plan.source.start_offsets.contains_key(partition);
    if missing.is_empty() {
        // The markers take precedence over the history, because they are committed with the offsets.
        let history = history.filter(|_| markers.is_empty());
        let tokens = markers
            .iter()
            .map(|marker| &marker.replays)
            .chain(history.map(|started| &started.replays));
        let started = Started {
            topic_id: topic.id.clone(),
            partitions,
            replays: replay::latest(tokens.flatten()),
        };
        match &plan.source.replay {
            Some(replay) if replay.is_due(&started.replays, &markers) => {
                Ok(StartAction::Replay(started))
            }
            _ => Ok(StartAction::Resume(started)),
        }
    } else if history.is_none() && missing.iter().all(given) {
        Ok(StartAction::First)
    } else {
        Err(offsets_missing(&missing))
    }
}

/// The record of a first start. A replay that is already in the spec has nothing to load again, and
/// counts as done.
pub fn first(plan: &JobPlan, topic: &TopicInfo) -> Started {
    let replay = plan.source.replay.iter();
    Started {
        topic_id: topic.id.clone(),
        partitions: topic.partitions,
        replays: replay.map(|replay| replay.token.clone()).collect(),
    }
}

/// The blank marker of a first start.
pub fn first_marker(plan: &JobPlan, topic: &TopicInfo) -> Marker {
    blank_marker(plan, &first(plan, topic))
}

/// The marker of a partition with no history.
pub fn blank_marker(plan: &JobPlan, started: &Started) -> Marker {
    let destination = destination_name(&plan.destination);
    let mut marker = Marker::new(destination, started.topic_id.clone(), started.partitions);
    marker.replays.clone_from(&started.replays);
    marker.extent = backfill::empty_extent(&plan.source);
    marker
}

/// Returns the checkpoints that start each of these partitions at its offset.
pub fn new_markers(
    plan: &JobPlan,
    topic: &TopicInfo,
    offsets: BTreeMap<Partition, Offset>,
) -> BTreeMap<Partition, CommittedOffset> {
    let blank = first_marker(plan, topic);
    let skips = Skips::new(&plan.errors, topic.id.as_deref());
    let checkpoint =
        |(partition, offset)| (partition, skips.new_marker(partition, &blank).at(offset));
    offsets.into_iter().map(checkpoint).collect()
}

/// Returns the checkpoints to commit for [`StartAction::Replay`]. The group must have no members when
/// they are committed.
pub fn replay_offsets(
    plan: &JobPlan,
    started: &Started,
    replay: &Replay,
    stored: &BTreeMap<Partition, CommittedOffset>,
    targets: &BTreeMap<Partition, Offset>,
) -> Result<BTreeMap<Partition, CommittedOffset>, Fault> {
    let skips = Skips::new(&plan.errors, started.topic_id.as_deref());
    let blank = blank_marker(plan, started);
    let mut offsets = match &plan.message_routing {
        Some(routing) => {
            let routes = StoredRoutes::new(routing, &plan.rows).within(plan.source.marker_limit());
            replay.offsets_by_table(&blank, stored, targets, &routes)?
        }
        None => replay.offsets(&blank, stored, targets)?,
    };
    for (&partition, moved) in &mut offsets {
        let Some(mut marker) = Marker::read(partition, moved)? else {
            continue;
        };
        let before = stored.get(&partition).map(|at| Marker::read(partition, at));
        match before.transpose()?.flatten() {
            Some(before) if targets.contains_key(&partition) => {
                let checked = skips.check_truncation(partition, &before);
                checked.map_err(|why| Fault::new(Reason::InvalidSpec, why))?;
            }
            Some(_) => {}
            None => marker = skips.new_marker(partition, &marker),
        }
        skips.forget_removed(partition, &mut marker);
        *moved = marker.at(moved.offset);
    }
    Ok(offsets)
}

/// Returns the checkpoints to commit for [`StartAction::First`]. `defaults` comes from `startFrom` or
/// `startFromGroup`, and applies to the partitions that have no offset in the group or in
/// `startOffsets`. `ends` has the high watermark of every partition.
pub fn first_offsets(
    plan: &JobPlan,
    topic: &TopicInfo,
    stored: &BTreeMap<Partition, CommittedOffset>,
    mut defaults: BTreeMap<Partition, CommittedOffset>,
    ends: &BTreeMap<Partition, Offset>,
) -> Result<BTreeMap<Partition, CommittedOffset>, Fault> {
    let invalid = |why: String| {
        Fault::new(
            Reason::InvalidSpec,
            format_args!("source.startOffsets {why}"),
        )
    };
    for (partition, &given) in &plan.source.start_offsets {
        match ends.get(partition) {
            None => {
                return Err(invalid(format!(
                    "names partition {partition}, but the topic has only 0 to {}",
                    topic.partitions - 1
                )));
            }
            Some(&end) if given > end => {
                return Err(invalid(format!(
                    "starts partition {partition} at {given}, beyond its end at {end}"
                )));
            }
            Some(_) => {}
        }
    }

    let mut offsets = BTreeMap::new();
    for &partition in ends.keys() {
        let given = plan.source.start_offsets.get(&partition).copied();
        let offset = match (stored.get(&partition), given) {
            (None, None) => continue,
            (None, Some(given)) => given,
            (Some(stored), _) if Marker::read(partition, stored)?.is_some() => continue,
            (Some(stored), Some(given)) if given != stored.offset => {
                return Err(invalid(format!(
                    "starts partition {partition} at {given}, but the consumer group already has offset {} for it: drop that entry, or use a new source.groupId",
                    stored.offset
                )));
            }
            (Some(stored), _) => stored.offset,
        };
        offsets.insert(partition, offset);
    }
    defaults.retain(|partition, _| !stored.contains_key(partition));
    defaults.extend(new_markers(plan, topic, offsets));
    Ok(defaults)
}

/// Returns what to commit before a start that takes several commits, so that [`decide`] can distinguish
/// an interrupted start from deleted offsets. A marker with state inherited from another job is stored
/// whole, and not as a placeholder.
pub fn placeholders(
    plan: &JobPlan,
    offsets: &BTreeMap<Partition, CommittedOffset>,
) -> Result<BTreeMap<Partition, CommittedOffset>, Fault> {
    let is_inherited = |marker: Marker| {
        let has_skips = marker.stale_skips_below.is_some() && !plan.errors.restart_on_new_topic;
        has_skips || marker.tables.is_some() || marker.pending.is_some() || !marker.open.is_empty()
    };
    let mut placeholders = offsets.clone();
    for (&partition, stored) in &mut placeholders {
        if !Marker::read(partition, stored)?.is_some_and(is_inherited) {
            *stored = Placeholder::Starting.at(stored.offset);
        }
    }
    Ok(placeholders)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::plan::example, topic::by_number};

    fn topic(id: &str, partitions: i32) -> TopicInfo {
        TopicInfo {
            id: Some(id.into()),
            partitions,
        }
    }

    fn started(id: &str, partitions: i32) -> Started {
        Started {
            topic_id: Some(id.into()),
            partitions,
            replays: Vec::new(),
        }
    }

    fn checkpoints(id: &str, partitions: i32) -> BTreeMap<Partition, CommittedOffset> {
        let marker = Marker::new("analytics/shop/orders".into(), Some(id.into()), partitions);
        by_number((0..partitions).map(|p| (p, marker.at(5))))
    }

    fn reason(result: Result<StartAction, Fault>) -> Reason {
        result.unwrap_err().reason
    }

    #[test]
    fn an_empty_group_is_a_first_start_only_without_history() {
        let plan = example();
        let none = BTreeMap::new();
        assert_eq!(
            decide(&plan, None, &topic("a", 2), &none),
            Ok(StartAction::First)
        );
        let expired = decide(&plan, Some(&started("a", 2)), &topic("a", 2), &none);
        assert_eq!(reason(expired), Reason::OffsetsMissing);
    }

    #[test]
    fn added_partitions_need_no_offset() {
        assert_eq!(
            decide(&example(), None, &topic("a", 4), &checkpoints("a", 2)),
            Ok(StartAction::Resume(started("a", 2)))
        );
    }

    #[test]
    fn one_deleted_offset_stalls_until_a_new_job_gives_it() {
        let mut plan = example();
        let mut stored = checkpoints("a", 3);
        stored.remove(&1.into());
        let fault = decide(&plan, None, &topic("a", 3), &stored).unwrap_err();
        assert!(fault.message.contains("partitions [1]"), "{fault}");

        plan.source.start_offsets.insert(1.into(), 40);
        assert_eq!(
            decide(&plan, None, &topic("a", 3), &stored),
            Ok(StartAction::First)
        );
        let same_job = decide(&plan, Some(&started("a", 3)), &topic("a", 3), &stored);
        assert_eq!(reason(same_job), Reason::OffsetsMissing);
    }

    #[test]
    fn a_recreated_topic_stalls_or_restarts_once_by_policy() {
        let mut plan = example();
        let old = started("a", 2);
        let new = topic("b", 2);
        let by_history = decide(&plan, Some(&old), &new, &BTreeMap::new());
        assert_eq!(reason(by_history), Reason::TopicRecreated);
        let by_marker = decide(&plan, None, &new, &checkpoints("a", 2));
        assert_eq!(reason(by_marker), Reason::TopicRecreated);

        plan.errors.restart_on_new_topic = true;
        assert_eq!(
            decide(&plan, Some(&old), &new, &BTreeMap::new()),
            Ok(StartAction::Restart)
        );
        assert_eq!(
            decide(&plan, Some(&old), &new, &checkpoints("b", 2)),
            Ok(StartAction::Resume(started("b", 2)))
        );
    }

    #[test]
    fn a_start_that_was_cut_short_is_finished_where_it_was_to_begin() {
        let mut plan = example();
        let topic = topic("b", 3);
        plan.errors.restart_on_new_topic = true;
        let whole = new_markers(&plan, &topic, by_number((0..3).map(|p| (p, 4))));
        let mut stored = placeholders(&plan, &whole).unwrap();
        stored.insert(0.into(), whole[&0.into()].clone());
        for history in [None, Some(&started("a", 3))] {
            assert_eq!(
                decide(&plan, history, &topic, &stored),
                Ok(StartAction::First)
            );
        }
        let ends: BTreeMap<_, _> = by_number((0..3).map(|p| (p, 50)));
        let latest = new_markers(&plan, &topic, ends.clone());
        stored.extend(first_offsets(&plan, &topic, &stored, latest, &ends).unwrap());
        assert_eq!(stored, whole);
    }

    #[test]
    fn a_halt_on_a_reset_or_its_answer_shows_that_the_job_has_started() {
        let mut plan = example();
        let resumed = Ok(StartAction::Resume(started("a", 1)));
        let mut stored = Placeholder::Reset { halt_id: None }.at(0);
        let action = |plan: &JobPlan, at: &CommittedOffset| {
            decide(plan, None, &topic("a", 1), &by_number([(0, at.clone())]))
        };
        assert_eq!(action(&plan, &stored), resumed);
        stored.metadata.clear();
        assert_eq!(action(&plan, &stored), Ok(StartAction::First));
        plan.recovery.offsets.push(Resume {
            partition: 0.into(),
            halted_at: 0,
            resume_at: 500,
            halt_id: None,
        });
        assert_eq!(action(&plan, &stored), resumed);
    }

    #[test]
    fn a_replay_does_not_take_a_skip_into_offsets_that_kafka_has_reused() {
        let mut plan = example();
        let mut marker = first_marker(&plan, &topic("a", 1));
        marker.truncated_to = Some(10);
        marker.halt_id = Some("x".into());
        let stored: BTreeMap<_, _> = by_number([(0, marker.at(15))]);
        let targets: BTreeMap<_, _> = by_number([(0, 10)]);
        let replay = Replay {
            token: "t".into(),
            from: None,
            offsets: targets.clone(),
            tables: Vec::new(),
        };
        let mut with_skip_at = |start| {
            plan.errors.skip = vec![crate::OffsetRange {
                partition: 0.into(),
                start,
                end: start + 1,
            }];
            replay_offsets(&plan, &started("a", 1), &replay, &stored, &targets)
        };
        assert_eq!(with_skip_at(10).unwrap_err().reason, Reason::InvalidSpec);
        assert!(
            with_skip_at(9).unwrap()[&0.into()]
                .metadata
                .starts_with("{\"routineload\":1,")
        );
    }

    #[test]
    fn a_group_of_another_destination_or_owner_is_refused() {
        let mut plan = example();
        assert_eq!(check_members(&plan, &["routineload.uid-1".into()]), Ok(()));
        assert_eq!(
            check_members(&plan, &["routineload.uid-1,az=a".into()]),
            Ok(())
        );
        let shared = check_members(&plan, &["routineload.uid-2".into()]);
        assert_eq!(shared.unwrap_err().reason, Reason::GroupInUse);

        plan.destination.table = "refunds".into();
        let other = decide(&plan, None, &topic("a", 2), &checkpoints("a", 2));
        assert_eq!(reason(other), Reason::GroupHasOtherDestination);
    }

    #[test]
    fn a_first_start_prefers_the_groups_offset_then_the_specs_and_refuses_a_clash() {
        let mut plan = example();
        let foreign = CommittedOffset {
            offset: 7,
            leader_epoch: None,
            metadata: String::new(),
        };
        let stored = by_number::<_, BTreeMap<_, _>>([(0, foreign)]);
        let defaults = new_markers(&plan, &topic("a", 3), by_number((0..3).map(|p| (p, 1))));
        let ends = by_number((0..3).map(|p| (p, 50)));
        let mut first = |given: &[(i32, Offset)]| {
            plan.source.start_offsets = by_number(given.iter().copied());
            let offsets = first_offsets(&plan, &topic("a", 3), &stored, defaults.clone(), &ends);
            offsets
                .map(|all| all.values().map(|at| at.offset).collect::<Vec<_>>())
                .map_err(|fault| fault.reason)
        };
        assert_eq!(first(&[(1, 20)]), Ok(vec![7, 20, 1]));
        for clash in [(0, 8), (1, 51), (3, 0)] {
            assert_eq!(first(&[clash]), Err(Reason::InvalidSpec));
        }
    }
}
