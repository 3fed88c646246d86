//! `source.startFromGroup`: starting a new job where another consumer group stopped.

use std::collections::BTreeMap;

use super::{
    marker::{BudgetUsed, LeftOutCounts, Marker, TableOffsets},
    placeholder::Placeholder,
    skips::Skips,
};
use crate::{
    Fault, JobPlan, Offset, Partition, Reason, TopicInfo, Watermarks,
    topic::{CommittedOffset, is_other_topic},
};

/// The other consumer group's members, and its committed offsets in the job's topic.
pub struct OtherGroup<'a> {
    pub name: &'a str,
    /// The members' client ids, listed before the offsets were read. `None` if the broker cannot list
    /// them.
    pub members: Option<Vec<String>>,
    pub offsets: BTreeMap<Partition, CommittedOffset>,
}

impl OtherGroup<'_> {
    /// Returns the first checkpoint of each partition in `logs`. Fails if any partition's position is
    /// uncertain.
    pub fn starts(
        &self,
        plan: &JobPlan,
        topic: &TopicInfo,
        logs: &BTreeMap<Partition, Watermarks>,
    ) -> Result<BTreeMap<Partition, CommittedOffset>, Fault> {
        self.check_stopped(&plan.source.topic)?;
        let markers = self.markers(topic)?;
        let blank = super::start::first_marker(plan, topic);
        let skips = Skips::new(&plan.errors, topic.id.as_deref());
        // A routineload job has an offset for each partition that it began with, and reads later
        // partitions from their beginning.
        let began_with = markers.values().map(|marker| marker.partitions).max();

        let mut starts = BTreeMap::new();
        let mut missing = Vec::new();
        for (&partition, log) in logs {
            let Some(stored) = self.offsets.get(&partition) else {
                if log.end == 0 || began_with.is_some_and(|count| partition >= count.into()) {
                    starts.insert(partition, skips.new_marker(partition, &blank).at(0));
                } else {
                    missing.push(partition);
                }
                continue;
            };
            let is_ours = began_with.is_some() || Placeholder::read(partition, stored)?.is_some();
            let marker = match markers.get(&partition) {
                Some(theirs) => self.inherit(partition, theirs, &blank)?,
                None if is_ours => {
                    return Err(
                        self.uncertain(partition, "has an offset that its job did not store")
                    );
                }
                None => skips.new_marker(partition, &blank),
            };
            self.check_within(partition, stored.offset, log)?;
            starts.insert(partition, marker.at(stored.offset));
        }
        if !missing.is_empty() {
            return Err(self.unusable(format!(
                "has no offset for some partitions that have had messages. Give their starts in source.startOffsets: {missing:?}"
            )));
        }
        Ok(starts)
    }

    fn check_stopped(&self, topic: &str) -> Result<(), Fault> {
        let why = match self.members.as_deref() {
            None => "may still be consuming: the broker cannot list its members. Give its offsets in source.startOffsets instead".into(),
            Some([member, ..]) => format!(
                "still has a member, with client id {member}. The job starts once it has none"
            ),
            Some([]) if self.offsets.is_empty() => format!(
                "has no offsets in topic {topic}: it does not exist, never read that topic, or has expired"
            ),
            Some([]) => return Ok(()),
        };
        Err(self.unusable(why))
    }

    /// The group's markers. There are none unless it belongs to a routineload job.
    fn markers(&self, topic: &TopicInfo) -> Result<BTreeMap<Partition, Marker>, Fault> {
        let mut markers = BTreeMap::new();
        for (&partition, stored) in &self.offsets {
            let Some(marker) = Marker::read(partition, stored)? else {
                continue;
            };
            if is_other_topic(marker.topic_id.as_deref(), topic.id.as_deref()) {
                return Err(self.unusable(
                    "holds offsets from another topic of this name: one that was deleted, or the original of a mirror. \
                     They need not name the same messages here, so use source.startOffsets or source.startFrom instead",
                ));
            }
            markers.insert(partition, marker);
        }
        Ok(markers)
    }

    /// Builds the new job's marker from the old job's. The new job resolves a batch that the old one
    /// left, as any next owner of the partition would. It does not inherit the left-out counts or the
    /// dead letters.
    fn inherit(&self, partition: Partition, old: &Marker, blank: &Marker) -> Result<Marker, Fault> {
        if old.truncated_to.is_some() {
            return Err(self.uncertain(partition, "was halted since Kafka had truncated its log"));
        }
        let mut marker = blank.clone();
        marker.stale_skips_below = old.stale_skips_below;
        if old.destination == blank.destination {
            marker.open.clone_from(&old.open);
            marker
                .last_committed_label
                .clone_from(&old.last_committed_label);
            marker.pending.clone_from(&old.pending);
            marker.move_to = old.move_to;
            marker.has_rows = old.has_rows;
            marker.tables = old.tables.as_ref().map(|old| {
                Box::new(TableOffsets {
                    progress: old.progress.clone(),
                    earlier: old.earlier.clone(),
                    ..TableOffsets::default()
                })
            });
            let tables = marker.tables.iter_mut();
            let listed = tables.flat_map(|tables| tables.progress.listed.values_mut());
            let of_tables = listed.filter_map(|listed| listed.pending.as_mut());
            for pending in of_tables.chain(&mut marker.pending) {
                pending.left_out = LeftOutCounts::default();
                pending.budget_used = BudgetUsed::default();
            }
        } else if (old.tables.iter()).any(|t| !(t.progress.is_even() && t.earlier.is_empty())) {
            return Err(self.uncertain(partition, "has tables at different offsets"));
        } else if let Some(pending) = &old.pending {
            let why = format!(
                "has batch {} into {}, which may or may not be committed; running that job once more resolves it",
                pending.label, old.destination
            );
            return Err(self.uncertain(partition, &why));
        }
        Ok(marker)
    }

    /// Refuses an offset above the high watermark. One below the low watermark is accepted: the
    /// partition then halts, and reports what retention deleted.
    fn check_within(
        &self,
        partition: Partition,
        offset: Offset,
        log: &Watermarks,
    ) -> Result<(), Fault> {
        if offset <= log.end {
            return Ok(());
        }
        let why = format!("is at offset {offset}, beyond its end at {}", log.end);
        Err(self.uncertain(partition, &why))
    }

    fn uncertain(&self, partition: Partition, why: &str) -> Fault {
        self.unusable(format!(
            "does not tell where to start: partition {partition} {why}. An entry in source.startOffsets overrules that"
        ))
    }

    fn unusable(&self, why: impl std::fmt::Display) -> Fault {
        Fault::new(
            Reason::StartGroupUnusable,
            format_args!("consumer group {} {why}", self.name),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{checkpoint::marker::Pending, config::plan::example, topic::by_number};

    fn topic() -> TopicInfo {
        TopicInfo {
            id: Some("a".into()),
            partitions: 2,
        }
    }

    fn ours(edit: impl FnOnce(&mut Marker)) -> Marker {
        let mut marker = crate::checkpoint::start::first_marker(&example(), &topic());
        edit(&mut marker);
        marker
    }

    fn foreign(offset: Offset) -> CommittedOffset {
        CommittedOffset {
            offset,
            leader_epoch: None,
            metadata: String::new(),
        }
    }

    fn pending() -> Pending {
        Pending {
            label: "l".into(),
            txn: 1,
            end: 20,
            rows: 11,
            column: None,
            whole_rows: false,
            left_out: LeftOutCounts::default(),
            budget_used: BudgetUsed::default(),
        }
    }

    /// The starts from a group with `offsets` for partitions 0, 1, …, whose logs end at `ends`.
    fn starts(
        offsets: &[CommittedOffset],
        ends: [Offset; 2],
    ) -> Result<Vec<CommittedOffset>, Fault> {
        let group = OtherGroup {
            name: "old",
            members: Some(Vec::new()),
            offsets: by_number((0..).zip(offsets.iter().cloned())),
        };
        let logs = (0..).zip(ends.map(|end| Watermarks { start: 0, end }));
        let starts = group.starts(&example(), &topic(), &by_number(logs))?;
        Ok(starts.into_values().collect())
    }

    #[test]
    fn a_partition_with_no_offset_starts_at_0_only_if_the_group_cannot_have_read_it() {
        let blank = ours(|_| ());
        let expected = Ok(vec![blank.at(7), blank.at(0)]);
        assert_eq!(starts(&[foreign(7)], [50, 0]), expected);
        let began_with_one = ours(|marker| marker.partitions = 1);
        assert_eq!(starts(&[began_with_one.at(7)], [50, 50]), expected);
        for unknown in [foreign(7), blank.at(7)] {
            let fault = starts(&[unknown], [50, 50]).unwrap_err();
            assert!(fault.message.ends_with("startOffsets: [1]"), "{fault}");
        }
    }

    #[test]
    fn a_pending_batch_is_inherited_without_the_old_jobs_counts() {
        let old = ours(|marker| {
            marker.left_out.dead_lettered = 4;
            marker.pending = Some(Pending {
                left_out: marker.left_out,
                ..pending()
            });
            marker.replays = vec!["theirs".into()];
            marker.open = vec!["next".into()];
        });
        let new = ours(|marker| {
            marker.pending = Some(pending());
            marker.open = vec!["next".into()];
        });
        assert_eq!(starts(&[old.at(9)], [50, 0]).unwrap()[0], new.at(9));
    }

    #[test]
    fn a_position_that_is_not_certain_is_refused() {
        let elsewhere = |marker: &mut Marker| marker.destination = "t/d/other".into();
        let mut unresolved = ours(elsewhere);
        unresolved.pending = Some(pending());
        assert!(starts(&[ours(elsewhere).at(9)], [50, 0]).is_ok());
        for (offsets, why) in [
            (vec![], "has no offsets in topic orders"),
            (vec![foreign(51)], "beyond its end at 50"),
            (vec![unresolved.at(9)], "may or may not be committed"),
            (
                vec![ours(|m| m.topic_id = Some("b".into())).at(9)],
                "another topic",
            ),
            (vec![ours(|m| m.truncated_to = Some(3)).at(9)], "truncated"),
            (
                vec![ours(|_| ()).at(9), foreign(0)],
                "its job did not store",
            ),
            (
                vec![Placeholder::Reset { halt_id: None }.at(0)],
                "its job did not store",
            ),
        ] {
            let fault = starts(&offsets, [50, 0]).unwrap_err();
            assert_eq!(fault.reason, Reason::StartGroupUnusable);
            assert!(fault.message.contains(why), "{fault}");
        }
    }
}
