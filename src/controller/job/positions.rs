//! `status.positions`: each partition's offset, lag and last commit, in a size that does not grow with the job.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use routineload_core::{Offset, Partition, Watermarks, checkpoint::marker::Marker};

use super::observed::Observed;
use crate::{
    api::status::{MAX_POSITIONS, Position},
    controller::conditions::whole_second,
};

/// Follows one topic's committed offsets from reading to reading. Kafka does not say when an offset was committed.
#[derive(Default)]
pub struct PositionTracker {
    /// By partition, and by table for those of a mixed topic that are behind the others.
    current: BTreeMap<(Partition, Option<String>), Position>,
    previous: BTreeMap<(Partition, Option<String>), Position>,
}

impl PositionTracker {
    pub fn begin_reading(&mut self) {
        self.previous = std::mem::take(&mut self.current);
    }

    /// Takes in one partition's checkpoint.
    pub fn record(
        &mut self,
        partition: Partition,
        committed: Offset,
        marker: Option<&Marker>,
        now: Timestamp,
    ) {
        let tables = marker.and_then(|marker| Some(&marker.tables.as_ref()?.progress));
        let shared = tables.map_or(committed, |tables| tables.position.max(committed));
        let left_out = marker
            .map(Marker::total_left_out)
            .filter(|counts| !counts.is_zero());
        let listed = tables.iter().flat_map(|tables| &tables.listed);
        let behind = listed.filter(|(_, own)| own.offset < shared);
        let behind = behind.map(|(key, own)| (Some(key.table.to_string()), own.offset, None));
        for (table, offset, left_out) in behind.chain([(None, shared, left_out)]) {
            let key = (partition, table.clone());
            // A table that has just fallen behind was with the others.
            let before = self
                .previous
                .get(&key)
                .or(self.previous.get(&(partition, None)));
            let last_commit = match before {
                Some(before) if offset > before.offset => Some(Time(whole_second(now))),
                before => before.and_then(|before| before.last_commit.clone()),
            };
            let position = Position {
                table,
                partition: partition.number,
                offset,
                last_commit,
                left_out: left_out.map(Into::into),
                ..Position::default()
            };
            self.current.insert(key, position);
        }
    }

    /// The positions of the last reading. `lag_of` gives a partition's watermarks, and the age of its oldest
    /// unloaded message if it has any.
    pub fn positions(
        &self,
        lag_of: impl Fn(Partition) -> Option<(Watermarks, Option<Duration>)>,
    ) -> Vec<Position> {
        let mut lowest = BTreeMap::<_, Offset>::new();
        for ((partition, _), position) in &self.current {
            let lowest = lowest.entry(*partition).or_insert(position.offset);
            *lowest = position.offset.min(*lowest);
        }
        let measured = |((partition, _), position): (&(Partition, _), &Position)| {
            let (log, age) = lag_of(*partition)?;
            let lag = age.map_or(0, |_| (log.end - position.offset.max(log.start)).max(0));
            let age = age.filter(|_| lowest.get(partition) == Some(&position.offset));
            Some(Position {
                end_offset: log.end,
                lag,
                lag_seconds: if lag == 0 {
                    Some(0)
                } else {
                    age.map(|age| age.as_secs() as i64)
                },
                ..position.clone()
            })
        };
        self.current.iter().filter_map(measured).collect()
    }
}

/// The next `status.positions`. While Kafka cannot be asked, they stay as they were.
pub fn next(previous: &[Position], observed: Option<&Observed>) -> Vec<Position> {
    let Some((observed, total)) = observed.and_then(|all| Some((all, all.progress.as_ref()?)))
    else {
        return previous.to_vec();
    };
    let mut all: Vec<_> = total
        .positions
        .iter()
        .map(|position| (None, position))
        .collect();
    for topic in observed
        .topics
        .iter()
        .flat_map(|topics| topics.by_key.values())
    {
        let positions = topic
            .progress
            .iter()
            .flat_map(|progress| &progress.positions);
        all.extend(positions.map(|position| (Some(topic), position)));
    }
    all.sort_by_key(|(_, position)| {
        Reverse((
            position.held_back.is_some(),
            position.lag_seconds.unwrap_or(1),
            position.lag,
        ))
    });
    all.truncate(MAX_POSITIONS);

    let mut next = Vec::new();
    for (topic, position) in all {
        let mut position = position.clone();
        position.topic = topic.map(|topic| topic.name.clone());
        position.table = position
            .table
            .or(topic.and_then(|topic| topic.table.clone()));
        // An operator that has just started has seen no commit yet.
        let is_same =
            |old: &&Position| place(old) == place(&position) && old.offset == position.offset;
        if position.last_commit.is_none() {
            position.last_commit = previous
                .iter()
                .find(is_same)
                .and_then(|old| old.last_commit.clone());
        }
        next.push(position);
    }
    next.sort_by(|a, b| place(a).cmp(&place(b)));
    next
}

fn place(position: &Position) -> (Option<&str>, i32, Option<&str>) {
    (
        position.topic.as_deref(),
        position.partition,
        position.table.as_deref(),
    )
}

#[cfg(test)]
mod tests {
    use routineload_core::{
        TableKey,
        checkpoint::marker::{TableCheckpoint, TableOffsets},
    };

    use super::*;
    use crate::controller::job::observed::Progress;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn read(
        tracker: &mut PositionTracker,
        offset: Offset,
        marker: Option<&Marker>,
        second: i64,
    ) -> Vec<Position> {
        tracker.begin_reading();
        tracker.record(0.into(), offset, marker, at(second));
        let age = (offset < 50).then_some(Duration::from_secs(9));
        tracker.positions(|_| Some((Watermarks { start: 10, end: 50 }, age)))
    }

    fn observed(positions: Vec<Position>) -> Observed {
        Observed {
            progress: Some(Progress {
                positions,
                ..Progress::default()
            }),
            ..Observed::default()
        }
    }

    #[test]
    fn the_last_commit_is_when_the_offset_advanced_and_outlasts_the_operator() {
        let tracker = &mut PositionTracker::default();
        let first = &read(tracker, 0, None, 1)[0];
        assert_eq!((first.lag, &first.last_commit), (40, &None));
        read(tracker, 50, None, 2);
        let idle = read(tracker, 50, None, 3);
        assert_eq!((idle[0].lag, &idle[0].last_commit), (0, &Some(Time(at(2)))));

        let after_restart = |offset| {
            let positions = read(&mut PositionTracker::default(), offset, None, 4);
            next(&idle, Some(&observed(positions)))
                .remove(0)
                .last_commit
        };
        assert_eq!(after_restart(50), Some(Time(at(2))));
        assert_eq!(after_restart(51), None);
        assert_eq!(next(&idle, None), idle);
    }

    #[test]
    fn a_table_that_is_behind_the_others_has_its_own_entry() {
        let mut tables = TableOffsets::at(45);
        let users = TableKey::new("users", None);
        tables
            .progress
            .listed
            .insert(users, TableCheckpoint::at(20));
        let mut marker = Marker::new(String::new(), None, 1);
        marker.tables = Some(tables.into());
        let positions = read(&mut PositionTracker::default(), 20, Some(&marker), 1);
        let figures: Vec<_> = positions
            .iter()
            .map(|p| (p.table.as_deref(), p.offset, p.lag, p.lag_seconds))
            .collect();
        assert_eq!(
            figures,
            [(None, 45, 5, None), (Some("users"), 20, 30, Some(9))]
        );
    }

    #[test]
    fn of_many_partitions_those_furthest_behind_are_listed_in_order() {
        let position = |partition: i32| Position {
            partition,
            lag_seconds: Some(partition.into()),
            ..Position::default()
        };
        let listed = next(&[], Some(&observed((0..5000).map(position).collect())));
        assert!(listed.iter().map(|p| p.partition).eq(4900..5000));
    }
}
