//! Replays: moving a job to other offsets of its topic, once for each `replay.token`.
//!
//! A partition's move and the token go into one marker, so neither is ever stored without the other.
//! They are committed from outside the consumer group, which Kafka allows only while the group has no
//! members.

use std::collections::BTreeMap;

use super::{
    marker::{BudgetUsed, Marker, StoredRoutes, TableOffsets},
    replayed::note_move,
    table_offsets::listed_bytes,
};
use crate::{
    Fault, Offset, Partition, Reason, TableKey, Watermarks,
    config::plan::{Replay, StartFrom},
    topic::CommittedOffset,
};

/// How many tokens a marker keeps, so that reverting the spec to an earlier token does not replay
/// again.
pub const MAX_TOKENS: usize = 16;
/// How much of a marker the tables of a replay may take. The rest is for their batches, and for the
/// other tables.
const MAX_REPLAYED_BYTES: usize = 1500;

/// Returns the last [`MAX_TOKENS`] distinct tokens, oldest first.
pub fn latest<'a>(tokens: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let mut kept = Vec::new();
    for token in tokens {
        if !kept.contains(token) {
            kept.push(token.clone());
        }
    }
    kept.split_off(kept.len().saturating_sub(MAX_TOKENS))
}

/// The fault of a replay that waits for the consumer group to become empty.
pub fn waiting(replay: &Replay) -> Fault {
    Fault::new(
        Reason::ReplayWaiting,
        format_args!(
            "replay {} begins once the job's other loaders have stopped",
            replay.token
        ),
    )
}

impl Replay {
    /// Whether the replay has yet to be stored for some partition. An offset commit is not atomic
    /// across partitions, so a token may be `known` and yet be missing from some markers.
    pub fn is_due(&self, known: &[String], markers: &[Marker]) -> bool {
        let has_token = |marker: &Marker| marker.replays.contains(&self.token);
        !known.contains(&self.token) || !markers.iter().all(has_token)
    }

    /// Returns the offset that each partition moves to. `from` is [`Self::from`] converted to offsets,
    /// and `watermarks` covers every partition.
    pub fn targets(
        &self,
        from: BTreeMap<Partition, Offset>,
        watermarks: &BTreeMap<Partition, Watermarks>,
    ) -> Result<BTreeMap<Partition, Offset>, Fault> {
        for (partition, &offset) in &self.offsets {
            let why = match watermarks.get(partition) {
                None => format!("but the topic has only 0 to {}", watermarks.len() - 1),
                Some(log) if offset > log.end => format!("beyond its end at {}", log.end),
                Some(log) if offset < log.start => {
                    format!("but Kafka has deleted all below {}", log.start)
                }
                Some(_) => continue,
            };
            return Err(Fault::new(
                Reason::InvalidSpec,
                format_args!("replay.offsets moves partition {partition} to {offset}, {why}"),
            ));
        }
        Ok(from.into_iter().chain(self.offsets.clone()).collect())
    }

    /// Returns the checkpoints to commit. `blank` is the marker for a partition that has none, and
    /// holds the earlier tokens.
    pub fn offsets(
        &self,
        blank: &Marker,
        stored: &BTreeMap<Partition, CommittedOffset>,
        targets: &BTreeMap<Partition, Offset>,
    ) -> Result<BTreeMap<Partition, CommittedOffset>, Fault> {
        self.moved(blank, &self.noted(stored, targets, &[])?, targets)
    }

    /// Returns `stored`, with this replay in the DLQ epochs of the partitions that it has yet to move.
    fn noted(
        &self,
        stored: &BTreeMap<Partition, CommittedOffset>,
        targets: &BTreeMap<Partition, Offset>,
        keys: &[TableKey],
    ) -> Result<BTreeMap<Partition, CommittedOffset>, Fault> {
        let mut noted = stored.clone();
        for (&partition, at) in &mut noted {
            if let Some(&target) = targets.get(&partition)
                && let Some(mut marker) = Marker::read(partition, at)?
                && !marker.replays.contains(&self.token)
            {
                note_move(at.offset, &mut marker, target, keys);
                *at = marker.at(at.offset);
            }
        }
        Ok(noted)
    }

    fn moved(
        &self,
        blank: &Marker,
        stored: &BTreeMap<Partition, CommittedOffset>,
        targets: &BTreeMap<Partition, Offset>,
    ) -> Result<BTreeMap<Partition, CommittedOffset>, Fault> {
        let tokens = latest(blank.replays.iter().chain([&self.token]));
        let mut offsets = BTreeMap::new();
        for &partition in stored.keys().chain(targets.keys()) {
            let at = stored.get(&partition);
            let target = targets.get(&partition).copied();
            let existing = at.map(|at| Marker::read(partition, at)).transpose()?;
            let (mut offset, mut marker) = match (at.zip(existing.flatten()), target) {
                (Some((_, marker)), _) if marker.replays.contains(&self.token) => continue,
                (Some((at, marker)), _) => (at.offset, marker),
                (None, Some(target)) => (target, blank.clone()),
                // Something else set this partition's offset, so it stays halted.
                (None, None) => continue,
            };
            marker.replays.clone_from(&tokens);
            if target.is_some() {
                marker.move_to = target;
                marker.truncated_to = None;
                marker.halt_id = None;
                // All that Kafka holds is loaded again, so the table may be created again for it.
                marker.has_rows &= self.from != Some(StartFrom::Earliest);
            }
            if marker.pending.is_none() {
                make_move(&mut offset, &mut marker);
            }
            offsets.insert(partition, marker.at(offset));
        }
        Ok(offsets)
    }

    /// [`Self::offsets`] for a topic whose messages are routed by `routes`.
    pub fn offsets_by_table(
        &self,
        blank: &Marker,
        stored: &BTreeMap<Partition, CommittedOffset>,
        targets: &BTreeMap<Partition, Offset>,
        routes: &StoredRoutes,
    ) -> Result<BTreeMap<Partition, CommittedOffset>, Fault> {
        if self.tables.iter().map(listed_bytes).sum::<usize>() > MAX_REPLAYED_BYTES {
            let message = "replay.tables: the offsets of so many tables do not fit in a marker. Replay fewer at a time, or all";
            return Err(Fault::new(Reason::InvalidSpec, message));
        }
        let mut positions = self.noted(stored, targets, &self.tables)?;
        let mut of_tables = BTreeMap::new();
        for (&partition, at) in &mut positions {
            if let Some(mut marker) = Marker::read(partition, at)? {
                let tables = TableOffsets::take(at.offset, &mut marker);
                *at = marker.at(tables.progress.position);
                of_tables.insert(partition, tables);
            }
        }
        let moves_all = self.tables.is_empty();
        let none = BTreeMap::new();
        let mut offsets = self.moved(blank, &positions, if moves_all { targets } else { &none })?;
        for (&partition, at) in &mut offsets {
            let Some(marker) = Marker::read(partition, at)? else {
                continue;
            };
            let tables = of_tables.remove(&partition);
            let mut tables = tables.unwrap_or_else(|| TableOffsets::at(at.offset));
            match targets.get(&partition) {
                None => {}
                Some(&target) if moves_all => tables.move_all(target, routes),
                Some(_) if tables.has_other_routes(routes) || !tables.earlier.is_empty() => {
                    let message = format_args!(
                        "replay.tables: partition {partition} has tables that have not caught up since the routes were edited. Remove the replay until they have"
                    );
                    return Err(Fault::new(Reason::InvalidSpec, message));
                }
                Some(&target) => {
                    for key in &self.tables {
                        tables.move_table(key, target, routes);
                    }
                }
            }
            *at = tables.store(marker);
        }
        Ok(offsets)
    }
}

/// Applies a marker's `move_to`, if it has one. Its pending batch must have been resolved.
pub fn make_move(offset: &mut Offset, marker: &mut Marker) {
    if let Some(to) = marker.move_to.take() {
        marker.left_out.skipped += u64::try_from(to - *offset).unwrap_or(0);
        marker.budget_used = BudgetUsed::default();
        marker.leader_epoch = None;
        *offset = to;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        checkpoint::marker::{LeftOutCounts, Pending},
        topic::by_number,
    };

    fn replay(token: &str, offsets: &[(i32, Offset)]) -> Replay {
        Replay {
            tables: Vec::new(),
            token: token.into(),
            from: None,
            offsets: by_number(offsets.iter().copied()),
        }
    }

    fn blank(tokens: &[&str]) -> Marker {
        let mut marker = Marker::new("t/d/t".into(), None, 2);
        marker.replays = tokens.iter().map(|&token| token.into()).collect();
        marker
    }

    fn written(replay: &Replay, stored: &[CommittedOffset]) -> Vec<(i32, Offset, Marker)> {
        let stored = by_number((0..).zip(stored.iter().cloned()));
        let offsets = replay.offsets(&blank(&[]), &stored, &replay.offsets);
        let read = |(p, at): (Partition, CommittedOffset)| {
            (p.number, at.offset, Marker::read(p, &at).unwrap().unwrap())
        };
        offsets.unwrap().into_iter().map(read).collect()
    }

    #[test]
    fn every_partition_gets_the_token_and_only_the_named_ones_move() {
        let after = written(
            &replay("a", &[(1, 3)]),
            &[blank(&[]).at(9), blank(&[]).at(9)],
        );
        assert_eq!(after, [(0, 9, blank(&["a"])), (1, 3, blank(&["a"]))]);
    }

    #[test]
    fn a_write_that_was_stored_in_part_is_finished_and_not_repeated() {
        let replay = replay("a", &[(0, 3), (1, 3)]);
        let done = blank(&["a"]);
        let left = blank(&[]);
        assert!(replay.is_due(&done.replays, &[done.clone(), left.clone()]));
        assert_eq!(written(&replay, &[done.at(7), left.at(9)]), [(1, 3, done)]);
    }

    #[test]
    fn an_earlier_token_is_not_due_again() {
        let marker = blank(&["a", "b"]);
        assert!(!replay("a", &[]).is_due(&marker.replays.clone(), &[marker]));
        let tokens: Vec<_> = (0..20).chain(0..20).map(|n| n.to_string()).collect();
        assert_eq!(latest(&tokens), tokens[4..20]);
    }

    #[test]
    fn a_move_waits_for_a_pending_batch_and_counts_what_it_skips() {
        let mut with_intent = blank(&[]);
        with_intent.pending = Some(Pending {
            label: "l".into(),
            txn: 1,
            end: 20,
            rows: 11,
            column: None,
            whole_rows: false,
            left_out: LeftOutCounts::default(),
            budget_used: BudgetUsed::default(),
        });
        let after = written(
            &replay("a", &[(0, 3), (1, 30)]),
            &[with_intent.at(9), blank(&[]).at(9)],
        );
        let (_, offset, marker) = &after[0];
        assert_eq!((*offset, marker.move_to), (9, Some(3)));
        assert_eq!(marker.pending, with_intent.pending);
        assert_eq!((after[1].1, after[1].2.left_out.skipped), (30, 21));
    }

    #[test]
    fn offsets_outside_the_log_are_refused() {
        let watermarks = by_number::<_, BTreeMap<_, _>>([(0, Watermarks { start: 5, end: 9 })]);
        let targets = |at| replay("a", &[at]).targets(BTreeMap::new(), &watermarks);
        assert!(targets((0, 5)).is_ok() && targets((0, 9)).is_ok());
        for outside in [(0, 4), (0, 10), (1, 5)] {
            assert_eq!(targets(outside).unwrap_err().reason, Reason::InvalidSpec);
        }
    }
}
