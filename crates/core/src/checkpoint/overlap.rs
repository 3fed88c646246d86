//! Detects whether a job's first start would load rows that another job loads, or has loaded.
//!
//! Each job is exactly-once only within its own consumer group, so nothing else would notice a job that
//! was copied or renamed.

use std::{collections::BTreeMap, ops::Range};

use super::marker::{Marker, destination_name};
use crate::{
    Fault, JobPlan, Offset, OffsetRange, Partition, Reason, TopicInfo,
    config::{plan::JobId, rows::RowPlan},
    topic::{CommittedOffset, is_other_topic},
};

/// The end offset of a job that is not a backfill.
const ENDLESS: Offset = Offset::MAX;

/// Another job whose spec is known.
#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub plan: JobPlan,
    /// Whether the job is still loading, or will start before the new job.
    pub is_active: bool,
    /// `None` if the job is not known to have started.
    pub started: Option<PeerStart>,
}

/// What is known about a peer's first start.
#[derive(Clone, Debug, PartialEq)]
pub struct PeerStart {
    pub topic_id: Option<String>,
    /// When the job was created, which approximates what its `startFrom: Latest` meant.
    pub unix_millis: Option<i64>,
}

impl Peer {
    /// A peer of which only the manifest is known. It covers only what its consumer group has loaded.
    pub fn of_manifest(plan: JobPlan) -> Self {
        Self {
            plan,
            is_active: false,
            started: None,
        }
    }

    /// Whether the peer loads the same topic into the same table as `plan`. A topic of the same name in
    /// another cluster is a different topic.
    pub fn has_same_topic_and_table(&self, plan: &JobPlan, topic: &TopicInfo) -> bool {
        let peer_id = self.started.as_ref().and_then(|s| s.topic_id.as_ref());
        let is_same_kafka = match peer_id.zip(topic.id.as_ref()) {
            Some((peer_id, id)) => peer_id == id,
            None => share_a_broker(&self.plan, plan),
        };
        is_same_kafka && have_same_names(&self.plan, plan)
    }

    /// Returns a [`Reason::OverlappingJob`] if every row is loaded twice for as long as both jobs run.
    pub fn as_copy_of(&self, plan: &JobPlan, topic: &TopicInfo) -> Option<Fault> {
        let theirs = &self.plan.source;
        let ours = &plan.source;
        let is_copy = theirs.group_id != ours.group_id
            && theirs.end.is_none()
            && ours.end.is_none()
            && self.has_same_topic_and_table(plan, topic)
            && take_same_rows(&self.plan.rows, &plan.rows);
        let job = &self.plan.id;
        let topic = &ours.topic;
        let to = &plan.destination;
        let message = format_args!(
            "job {job} has run beside this one, and loads the same messages of topic {topic} into {}.{}",
            to.database, to.table
        );
        is_copy.then(|| Fault::new(Reason::OverlappingJob, message))
    }
}

/// Whether two jobs with no end load the same rows of one topic into one table, by their specs alone.
pub fn are_copies(a: &JobPlan, b: &JobPlan) -> bool {
    let is_endless = |plan: &JobPlan| plan.source.end.is_none();
    is_endless(a)
        && is_endless(b)
        && share_a_broker(a, b)
        && have_same_names(a, b)
        && take_same_rows(&a.rows, &b.rows)
}

fn share_a_broker(a: &JobPlan, b: &JobPlan) -> bool {
    a.source
        .brokers
        .iter()
        .any(|broker| b.source.brokers.contains(broker))
}

fn have_same_names(a: &JobPlan, b: &JobPlan) -> bool {
    a.source.topic == b.source.topic
        && a.destination == b.destination
        && a.topics == b.topics
        && a.message_routing == b.message_routing
}

/// Whether two jobs load the same rows of a topic. Jobs may share a topic and a table if they select
/// different rows or update different columns. A different mapping of the same rows is still a copy.
pub fn take_same_rows(a: &RowPlan, b: &RowPlan) -> bool {
    let is_partial = a.load.partial_update.is_some() || b.load.partial_update.is_some();
    a.select == b.select
        && a.preceding_filter == b.preceding_filter
        && a.filter == b.filter
        && a.roots == b.roots
        && a.load.merge == b.load.merge
        && a.load.partitions == b.load.partitions
        && a.load.temporary_partitions == b.load.temporary_partitions
        && (!is_partial || a.column_names().eq(b.column_names()))
}

/// Whether a consumer group shows that its job has started, whatever the job's status says. An
/// unreadable marker counts.
pub fn has_markers(stored: &BTreeMap<Partition, CommittedOffset>) -> bool {
    stored
        .iter()
        .any(|(&partition, at)| Marker::read(partition, at) != Ok(None))
}

/// The offsets that one job covers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    ranges: BTreeMap<Partition, Range<Offset>>,
    is_backfill: bool,
    /// Whether some range's start is unknown, and is taken as 0. Markers record only a backfill's
    /// start, so any other job's start must come from its spec.
    is_start_unknown: bool,
}

impl Coverage {
    /// The coverage of a job that will start from these checkpoints.
    pub fn planned(start: &BTreeMap<Partition, CommittedOffset>) -> Self {
        let mut coverage = Self::default();
        for (&partition, stored) in start {
            let marker = Marker::read(partition, stored).ok().flatten();
            let end = marker.and_then(|marker| marker.extent).map(|e| e.end);
            coverage.is_backfill |= end.is_some();
            coverage
                .ranges
                .insert(partition, stored.offset..end.unwrap_or(ENDLESS));
        }
        coverage
    }

    /// The coverage of the job whose group holds `stored`, or `None` if it has no markers for the topic
    /// and table of `plan`. `planned` is the coverage that the job's spec implies. An active job covers
    /// everything up to its end, and an inactive one only what it has loaded.
    pub fn stored(
        plan: &JobPlan,
        topic: &TopicInfo,
        stored: &BTreeMap<Partition, CommittedOffset>,
        planned: Option<&Self>,
        is_active: bool,
    ) -> Option<Self> {
        let destination = destination_name(&plan.destination);
        let mut coverage = Self::default();
        for (&partition, at) in stored {
            let marker = Marker::read(partition, at).ok().flatten().filter(|marker| {
                marker.destination == destination
                    && !is_other_topic(marker.topic_id.as_deref(), topic.id.as_deref())
            });
            let range = match marker.map(|marker| marker.extent) {
                None => continue,
                Some(Some(extent)) => {
                    coverage.is_backfill = true;
                    extent.start..extent.end
                }
                Some(None) => {
                    let start = planned.and_then(|planned| planned.ranges.get(&partition));
                    coverage.is_start_unknown |= start.is_none();
                    start.map_or(0, |range| range.start.min(at.offset))..ENDLESS
                }
            };
            let end = if is_active { range.end } else { at.offset };
            coverage.ranges.insert(partition, range.start..end);
        }
        (!coverage.ranges.is_empty()).then_some(coverage)
    }

    fn shared_with(&self, other: &Self) -> Vec<OffsetRange> {
        let shared = self.ranges.iter().filter_map(|(&partition, ours)| {
            let theirs = other.ranges.get(&partition)?;
            Some(OffsetRange {
                partition,
                start: ours.start.max(theirs.start),
                end: ours.end.min(theirs.end),
            })
        });
        shared.filter(|range| !range.is_empty()).collect()
    }

    fn lies_within(&self, other: &Self) -> bool {
        let mut ranges = self.ranges.iter().filter(|(_, range)| !range.is_empty());
        ranges.all(|(partition, ours)| {
            let theirs = other.ranges.get(partition);
            theirs.is_some_and(|theirs| theirs.start <= ours.start && ours.end <= theirs.end)
        })
    }
}

/// Another job that loads the new job's topic into the same table, or the consumer group that such a
/// job left behind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OtherJob {
    /// `None` if no known job has the group.
    pub job: Option<JobId>,
    pub group: String,
    pub coverage: Coverage,
}

/// Returns a [`Reason::DuplicateJob`] for each other job that the new one would only repeat, and then a
/// [`Reason::OverlappingJob`] for each that it would repeat in part. The job that has got furthest
/// comes first, because that is the one to continue from.
pub fn find_overlaps(plan: &JobPlan, new: &Coverage, others: &[OtherJob]) -> Vec<Fault> {
    let mut others: Vec<_> = others.iter().collect();
    others.sort_by_key(|other| {
        let ends = other.coverage.ranges.values();
        std::cmp::Reverse(ends.map(|range| i128::from(range.end)).sum::<i128>())
    });
    let faults = others.iter().filter_map(|other| compare(plan, new, other));
    let mut faults: Vec<_> = faults.collect();
    faults.sort_by_key(|fault| fault.reason != Reason::DuplicateJob);
    faults
}

/// The fault of a job that would repeat the job of `group`.
fn duplicate(message: impl std::fmt::Display, new: &Coverage, group: &str) -> Fault {
    let fault = Fault::new(Reason::DuplicateJob, message);
    if new.is_backfill {
        return fault;
    }
    fault.with_advice(format_args!(
        "To replace that job, set source.groupId: {group} and then delete the old RoutineLoadJob but not its group; its position and dead letters carry over. \
         To take over only its position, stop it and name that group in source.startFromGroup. \
         To load the rows again, set source.allowDuplicateRows: true."
    ))
}

/// The fault for the overlap with one other job, if there is any.
fn compare(plan: &JobPlan, new: &Coverage, other: &OtherJob) -> Option<Fault> {
    let theirs = &other.coverage;
    let group = &other.group;
    let shared = new.shared_with(theirs);
    let first = shared.first()?;
    let who = match &other.job {
        Some(job) => format!("job {job}, with consumer group {group},"),
        None => format!("a job with consumer group {group}"),
    };
    let topic = &plan.source.topic;
    let to = &plan.destination;
    let load = format!("topic {topic} into {}.{}", to.database, to.table);
    if first.end == ENDLESS {
        let message = format_args!("{who} also loads {load}, so each row would load twice");
        return Some(duplicate(message, new, group));
    }
    let only_repeats = if new.is_backfill {
        new.lies_within(theirs) && !theirs.is_start_unknown
    } else {
        !theirs.is_backfill
    };
    let offsets = match shared.len() {
        1 => first.to_string(),
        count => format!("{first}, and offsets of {} more partitions", count - 1),
    };
    Some(match (only_repeats, theirs.is_start_unknown) {
        (true, _) => duplicate(
            format_args!(
                "{who} has loaded {load}, and this job would load those rows again: {offsets}"
            ),
            new,
            group,
        ),
        (false, false) => Fault::new(
            Reason::OverlappingJob,
            format_args!("{who} also loads {load}, and both jobs cover {offsets}"),
        ),
        (false, true) => Fault::new(
            Reason::OverlappingJob,
            format_args!(
                "{who} has loaded {load} from an unknown start, so both jobs may cover {offsets}"
            ),
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        checkpoint::{marker::Extent, start::first_marker},
        config::{plan::example, rows::PartialUpdate},
        topic::by_number,
    };

    fn topic() -> TopicInfo {
        TopicInfo {
            id: Some("t1".into()),
            partitions: 1,
        }
    }

    /// The group of a job into the example's table, at `offset`.
    fn group(
        offset: Offset,
        backfill: Option<Range<Offset>>,
    ) -> BTreeMap<Partition, CommittedOffset> {
        let mut marker = first_marker(&example(), &topic());
        marker.extent = backfill.map(|Range { start, end }| Extent {
            start,
            end,
            of: String::new(),
        });
        by_number::<_, BTreeMap<_, _>>([(0, marker.at(offset))])
    }

    fn live_from(start: Offset) -> Coverage {
        Coverage::planned(&group(start, None))
    }

    fn backfill(range: Range<Offset>) -> Coverage {
        Coverage::planned(&group(range.start, Some(range)))
    }

    /// A job with no end that has reached offset 100.
    fn at_100(start: Option<Offset>, is_active: bool) -> Coverage {
        let stored = group(100, None);
        let planned = start.map(live_from);
        Coverage::stored(&example(), &topic(), &stored, planned.as_ref(), is_active).unwrap()
    }

    fn other(group: &str, coverage: Coverage) -> OtherJob {
        OtherJob {
            job: None,
            group: group.into(),
            coverage,
        }
    }

    #[expect(clippy::needless_pass_by_value, reason = "both sides read alike")]
    fn overlap(new: Coverage, old: Coverage) -> Option<Reason> {
        let faults = find_overlaps(&example(), &new, &[other("old", old)]);
        faults.first().map(|fault| fault.reason)
    }

    const WAITS: Option<Reason> = Some(Reason::DuplicateJob);
    const WARNS: Option<Reason> = Some(Reason::OverlappingJob);

    #[test]
    fn a_copy_of_a_live_job_waits_wherever_it_starts() {
        for start in [0, 100, 500] {
            assert_eq!(overlap(live_from(start), at_100(Some(0), true)), WAITS);
        }
        assert_eq!(overlap(live_from(0), live_from(0)), WAITS);
    }

    #[test]
    fn a_renamed_job_waits_unless_it_starts_where_the_old_group_stopped() {
        assert_eq!(overlap(live_from(99), at_100(None, false)), WAITS);
        assert_eq!(overlap(live_from(100), at_100(None, false)), None);
    }

    #[test]
    fn a_backfill_runs_beside_a_live_job_warns_if_it_overlaps_and_waits_if_it_only_repeats() {
        let beside_live = |range| overlap(backfill(range), at_100(Some(60), true));
        assert_eq!(beside_live(0..60), None);
        assert_eq!(beside_live(0..61), WARNS);
        assert_eq!(beside_live(60..200), WAITS);
        assert_eq!(overlap(backfill(0..60), at_100(None, false)), WARNS);
        assert_eq!(overlap(backfill(0..60), backfill(0..60)), WAITS);
        assert_eq!(overlap(live_from(0), backfill(0..60)), WARNS);
        assert_eq!(overlap(live_from(60), backfill(0..60)), None);
    }

    #[test]
    fn a_backfill_that_was_given_up_counts_only_as_far_as_it_got() {
        let stored = group(20, Some(0..60));
        let given_up = || Coverage::stored(&example(), &topic(), &stored, None, false).unwrap();
        assert_eq!(overlap(backfill(20..60), given_up()), None);
        assert_eq!(overlap(backfill(10..60), given_up()), WARNS);
    }

    #[test]
    fn the_group_that_got_furthest_is_named_first_with_the_offsets() {
        let earlier = Coverage::stored(&example(), &topic(), &group(40, None), None, false);
        let others = [
            other("first-name", earlier.unwrap()),
            other("second-name", at_100(None, false)),
        ];
        assert_eq!(
            find_overlaps(&example(), &live_from(10), &others)[0].message,
            "a job with consumer group second-name has loaded topic orders into shop.orders, and this job would load those rows again: partition 0 offsets 10 to 99"
        );
    }

    #[test]
    fn a_group_of_another_table_topic_or_program_does_not_count() {
        let counts = |plan: &JobPlan, topic: &TopicInfo, stored| {
            Coverage::stored(plan, topic, &stored, None, false).is_some()
        };
        let mut refunds = example();
        refunds.destination.table = "refunds".into();
        assert!(!counts(&refunds, &topic(), group(9, None)));
        let recreated = TopicInfo {
            id: Some("t2".into()),
            ..topic()
        };
        assert!(!counts(&example(), &recreated, group(9, None)));
        let mut foreign = group(9, None);
        for at in foreign.values_mut() {
            at.metadata.clear();
        }
        assert!(!counts(&example(), &topic(), foreign));
    }

    #[test]
    fn jobs_that_select_other_rows_or_update_other_columns_are_not_copies() {
        let copies = |edit: fn(&mut JobPlan)| {
            let mut edited = example();
            edit(&mut edited);
            are_copies(&example(), &edited)
        };
        assert!(copies(|plan| plan.rows.metadata.offset = Some("o".into())));
        assert!(!copies(|plan| plan.rows.filter = "id > 5".parse().ok()));
        assert!(!copies(
            |plan| plan.rows.roots = vec!["$.a".parse().unwrap()]
        ));
        assert!(!copies(
            |plan| plan.source.brokers = vec!["other:9092".into()]
        ));
        assert!(!copies(|plan| {
            plan.rows.load.partial_update = Some(PartialUpdate::Fixed);
            plan.rows.fields.push(crate::config::rows::Field {
                name: "id".into(),
                paths: Vec::new(),
            });
        }));
    }

    #[test]
    fn the_topic_id_distinguishes_a_mirror_from_another_address_of_the_same_kafka() {
        let is_same = |broker: &str, topic_id: &str| {
            let mut peer = Peer::of_manifest(example());
            peer.plan.source.brokers = vec![broker.into()];
            peer.started = Some(PeerStart {
                topic_id: Some(topic_id.into()),
                unix_millis: None,
            });
            peer.has_same_topic_and_table(&example(), &topic())
        };
        assert!(is_same("alias:9092", "t1"));
        assert!(!is_same("127.0.0.1:9092", "t2"));
    }
}
