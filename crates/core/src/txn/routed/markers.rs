//! Reads and writes the markers on behalf of the topic's coordinator and of each table's.
//!
//! Each of them sees a marker of its own. Its write changes its part of the partition's real marker,
//! and is answered once an offset commit that carries the change has been.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use super::{RoutedCoordinator, partition::RoutedPartition};
use crate::{
    Fault, OffsetRange, Partition, Reason, TableKey,
    checkpoint::{
        marker::{LeftOutCounts, Marker, TableCheckpoint, TableOffsets, TableProgress},
        table_offsets::max_budgets,
    },
    topic::CommittedOffset,
    txn::{
        Effect, Event, FencingToken,
        markers::{Found, interpret},
        partition::Checkpoint,
    },
};

/// The writes that have not been answered. At most one offset commit is in flight.
#[derive(Debug, Default)]
pub(super) struct Writes {
    queued: Vec<Write>,
    in_flight: Option<Vec<Write>>,
}

/// One coordinator's write.
#[derive(Debug)]
struct Write {
    /// `None` for the topic's coordinator.
    table: Option<TableKey>,
    /// Each partition, with its placeholder if that is to be stored and not its marker.
    partitions: Vec<(FencingToken, Option<CommittedOffset>)>,
}

impl Writes {
    pub fn include_any(&self, partitions: &[Partition]) -> bool {
        let all = self.queued.iter().chain(self.in_flight.iter().flatten());
        let mut tokens = all.flat_map(|write| &write.partitions);
        tokens.any(|(token, _)| partitions.contains(&token.partition))
    }
}

impl RoutedCoordinator {
    fn holds(&self, token: FencingToken) -> bool {
        let state = self.topic.partitions.get(&token.partition);
        state.is_some_and(|state| state.token == token)
    }

    pub(super) fn on_markers_read(
        &mut self,
        mut tokens: Vec<FencingToken>,
        stored: BTreeMap<Partition, CommittedOffset>,
        now: Instant,
    ) {
        tokens.retain(|&token| self.holds(token));
        let (mut read, mut unusable) = (Vec::new(), Vec::new());
        for token in tokens {
            let partition = token.partition;
            let found = interpret(&self.topic.settings, partition, stored.get(&partition));
            let Ok(Found::At(checkpoint)) = found else {
                unusable.push(token);
                continue;
            };
            match self.take_over(token, *checkpoint) {
                Ok(()) => read.push(partition),
                Err(fault) => self.send(None, Event::MarkersRead(vec![token], Err(fault)), now),
            }
        }
        // The topic's coordinator finds the same fault in these, and halts or retries.
        self.send(None, Event::MarkersRead(unusable, Ok(stored)), now);
        let is_resolving = |p: &Partition| self.partitions[p].is_resolving;
        let (resolving, others): (Vec<_>, Vec<_>) = read.into_iter().partition(is_resolving);
        self.assign_listed(&resolving, now);
        self.start_partitions(&others, now);
    }

    /// Splits a stored checkpoint into the topic's part and the tables'.
    fn take_over(&mut self, token: FencingToken, checkpoint: Checkpoint) -> Result<(), Fault> {
        let Checkpoint { offset, mut marker } = checkpoint;
        let mut offsets = TableOffsets::take(offset, &mut marker);
        offsets.check_routes(token.partition, &self.routes)?;
        let has_other_routes = offsets.has_other_routes(&self.routes);
        if has_other_routes {
            let mut after = offsets.clone();
            for listed in after.progress.listed.values_mut() {
                *listed =
                    TableCheckpoint::at(listed.pending.as_ref().map_or(listed.offset, |p| p.end));
            }
            after.adopt_routes(&self.routes);
            if self.sizes.fixed(&marker, &after) + 2 * self.sizes.batch > self.sizes.limit {
                let why =
                    "the routes were edited, and the marker has no room for the earlier ones,";
                return Err(offsets.routing_changed(token.partition, why));
            }
        }
        self.begin_dlq_term(token.partition, &mut offsets);
        let partition = RoutedPartition {
            token,
            is_resolving: has_other_routes || marker.truncated_to.is_some(),
            fixed_bytes: self.sizes.fixed(&marker, &offsets),
            marker,
            offsets,
            counted: BTreeMap::new(),
            dlq_label: None,
            dlq_waiting: BTreeSet::new(),
        };
        self.partitions.insert(token.partition, partition);
        Ok(())
    }

    /// Starts the partitions that were waiting for their batches to be resolved. Returns whether there
    /// were any.
    pub(super) fn start_resolved_partitions(&mut self, now: Instant) -> bool {
        let is_resolved = |(_, partition): &(_, &RoutedPartition)| {
            let mut listed = partition.offsets.progress.listed.values();
            partition.is_resolving && listed.all(TableCheckpoint::is_resolved)
        };
        let resolved = self.partitions.iter().filter(is_resolved);
        let resolved: Vec<_> = resolved.map(|(&partition, _)| partition).collect();
        if !resolved.is_empty() {
            self.send_to_tables(&Event::Revoked(resolved.clone()), now);
            self.start_partitions(&resolved, now);
        }
        !resolved.is_empty()
    }

    /// Gives the topic's coordinator and the listed tables' their checkpoints.
    fn start_partitions(&mut self, partitions: &[Partition], now: Instant) {
        let (mut tokens, mut positions) = (Vec::new(), BTreeMap::new());
        for (&number, partition) in &mut self.partitions {
            if partitions.contains(&number) {
                partition.is_resolving = false;
                partition.counted.clear();
                partition.offsets.adopt_routes(&self.routes);
                partition.fixed_bytes = self.sizes.fixed(&partition.marker, &partition.offsets);
                tokens.push(partition.token);
                positions.insert(
                    number,
                    partition.marker.at(partition.offsets.progress.position),
                );
            }
        }
        self.send(None, Event::MarkersRead(tokens, Ok(positions)), now);
        for (number, partition) in &mut self.partitions {
            let state = self.topic.partitions.get(number);
            if let Some(loaded) = state.and_then(|state| state.loaded.as_ref())
                && partitions.contains(number)
                && partition.marker.truncated_to.is_some()
                && loaded.marker.truncated_to.is_none()
            {
                partition.offsets.resume_at(loaded.offset);
                partition.marker = loaded.marker.clone();
            }
        }
        self.assign_listed(partitions, now);
    }

    /// Assigns these partitions to the coordinators of the tables that their markers list.
    fn assign_listed(&mut self, partitions: &[Partition], now: Instant) {
        let mut by_table: BTreeMap<TableKey, Vec<FencingToken>> = BTreeMap::new();
        for partition in partitions.iter().filter_map(|p| self.partitions.get(p)) {
            for key in partition.offsets.progress.listed.keys() {
                by_table
                    .entry(key.clone())
                    .or_default()
                    .push(partition.token);
            }
        }
        for (key, tokens) in by_table {
            self.assign(&key, tokens, now);
        }
    }

    /// Answers a table's read with its entries in the markers.
    pub(super) fn on_table_read(&mut self, key: &TableKey, tokens: &[FencingToken], now: Instant) {
        let Some(table) = self.tables.get(key) else {
            return;
        };
        let own_marker = |token: &FencingToken| {
            let partition = self.partitions.get(&token.partition)?;
            let listed = partition.offsets.progress.listed.get(key)?.clone();
            let mut marker: Marker = table.coordinator.settings.blank.clone();
            marker.pending = listed.pending;
            marker.open = listed.open;
            marker.move_to = listed.move_to;
            marker.budget_used = partition.offsets.budget_used(key);
            marker.stale_skips_below = partition.marker.stale_skips_below;
            Some((token.partition, marker.at(listed.offset)))
        };
        let stored = tokens.iter().filter_map(own_marker).collect();
        self.send(
            Some(key),
            Event::MarkersRead(tokens.to_vec(), Ok(stored)),
            now,
        );
    }

    pub(super) fn on_topic_write(&mut self, offsets: Vec<(FencingToken, CommittedOffset)>) {
        let checkpoints = self.topic.writer.in_flight.iter().flatten();
        let mut partitions = Vec::new();
        for ((token, stored), (_, checkpoint)) in offsets.into_iter().zip(checkpoints) {
            if let Some(checkpoint) = checkpoint
                && let Some(partition) = self.partitions.get_mut(&token.partition)
                && partition.token == token
            {
                partition.marker.clone_from(&checkpoint.marker);
                partition.offsets.progress.set_position(checkpoint.offset);
                let versions = partition.offsets.earlier.len();
                partition.offsets.drop_passed();
                if partition.offsets.earlier.len() < versions {
                    partition.fixed_bytes = self.sizes.fixed(&partition.marker, &partition.offsets);
                }
            }
            partitions.push((token, checkpoint.is_none().then_some(stored)));
        }
        self.writes.queued.push(Write {
            table: None,
            partitions,
        });
    }

    pub(super) fn on_table_write(&mut self, key: &TableKey, now: Instant) {
        let table = self.tables.get(key).into_iter();
        let checkpoints =
            table.flat_map(|table| table.coordinator.writer.in_flight.iter().flatten());
        let mut partitions = Vec::new();
        for (token, checkpoint) in checkpoints {
            let partition = self.partitions.get_mut(&token.partition);
            let must_store = match (partition.filter(|p| p.token == *token), checkpoint) {
                (Some(partition), Some(checkpoint)) => {
                    partition.set_checkpoint(key, checkpoint, self.sizes.limit)
                }
                _ => true,
            };
            partitions.extend(must_store.then_some((*token, None)));
        }
        if partitions.is_empty() {
            return self.send(Some(key), Event::MarkersWritten(Ok(())), now);
        }
        let table = Some(key.clone());
        self.writes.queued.push(Write { table, partitions });
    }

    /// Sends the queued writes as one offset commit. Returns whether it answered any of them instead.
    pub(super) fn write_markers(&mut self, now: Instant) -> bool {
        let queued = std::mem::take(&mut self.writes.queued).into_iter();
        let (valid, fenced): (Vec<_>, Vec<_>) =
            queued.partition(|write| write.partitions.iter().all(|(token, _)| self.holds(*token)));
        self.writes.queued = valid;
        if !fenced.is_empty() {
            let moved = Fault::new(Reason::Rebalancing, "a partition moved to another loader");
            self.answer(fenced, &Err(moved), now);
            return true;
        }
        if self.writes.in_flight.is_some() || self.writes.queued.is_empty() {
            return false;
        }
        let writes = std::mem::take(&mut self.writes.queued);
        let mut offsets = BTreeMap::new();
        for (token, placeholder) in writes.iter().flat_map(|write| &write.partitions) {
            if !offsets.contains_key(&token.partition) {
                let marker = self
                    .partitions
                    .get(&token.partition)
                    .map(RoutedPartition::to_store);
                let stored = marker.or_else(|| placeholder.clone());
                offsets.extend(stored.map(|stored| (token.partition, (*token, stored))));
            }
        }
        self.writes.in_flight = Some(writes);
        let effect = Effect::WriteMarkers(offsets.into_values().collect());
        self.effects.push_back((None, effect));
        false
    }

    pub(super) fn on_markers_written(&mut self, result: &Result<(), Fault>, now: Instant) {
        let writes = self.writes.in_flight.take().unwrap_or_default();
        self.answer(writes, result, now);
    }

    fn answer(&mut self, writes: Vec<Write>, result: &Result<(), Fault>, now: Instant) {
        for write in writes {
            self.send(
                write.table.as_ref(),
                Event::MarkersWritten(result.clone()),
                now,
            );
        }
    }

    /// Removes the entries that say no more than the shared offset does, and the coordinators that have
    /// nothing left to do. Returns whether it removed an entry.
    pub(super) fn unlist_tables(&mut self, now: Instant) -> bool {
        let mut finished: Vec<(TableKey, Vec<Partition>)> = Vec::new();
        for (key, table) in &self.tables {
            let mut partitions = Vec::new();
            for (number, state) in &table.coordinator.partitions {
                // The coordinator may be ahead of its entry, while its last write is in flight.
                if let Some(partition) = self.partitions.get_mut(number)
                    && state.batches.is_empty()
                    && partition.offsets.progress.is_redundant(key)
                    && state.loaded_to() == Some(partition.offsets.progress.offset_of(key))
                {
                    partition.offsets.progress.listed.remove(key);
                    partition.counted.remove(key);
                    partition.dlq_waiting.remove(key);
                    partitions.push(*number);
                }
            }
            if !partitions.is_empty() {
                finished.push((key.clone(), partitions));
            }
        }
        let has_unlisted = !finished.is_empty();
        for (key, partitions) in finished {
            self.send(Some(&key), Event::Revoked(partitions), now);
        }
        if !has_unlisted {
            self.drop_idle_tables();
        }
        has_unlisted
    }

    /// For [`crate::txn::LoadOrder::earlier`].
    pub(super) fn earlier_progress(
        &self,
        ranges: &[OffsetRange],
    ) -> BTreeMap<Partition, Vec<TableProgress>> {
        let of_partition = |range: &OffsetRange| {
            let earlier = &self.partitions.get(&range.partition)?.offsets.earlier;
            (!earlier.is_empty()).then(|| (range.partition, earlier.clone()))
        };
        ranges.iter().filter_map(of_partition).collect()
    }
}

impl RoutedPartition {
    /// Puts a table's checkpoint into the marker. Returns whether Kafka must store it, which it need not
    /// if a newly listed table only repeats its entry.
    fn set_checkpoint(&mut self, key: &TableKey, checkpoint: &Checkpoint, limit: usize) -> bool {
        let Checkpoint { offset, marker } = checkpoint;
        let Some(listed) = self.offsets.progress.listed.get_mut(key) else {
            return true;
        };
        let new = TableCheckpoint {
            offset: *offset,
            pending: marker.pending.clone(),
            open: marker.open.clone(),
            move_to: marker.move_to,
        };
        let is_unchanged = new.is_resolved() && *listed == new;
        *listed = new;
        let counted = self.counted.insert(key.clone(), marker.left_out);
        let (before, after) = (counted.unwrap_or_default(), marker.left_out);
        self.offsets.left_out += LeftOutCounts {
            skipped: after.skipped - before.skipped,
            dead_lettered: after.dead_lettered - before.dead_lettered,
            lost: after.lost - before.lost,
        };
        self.offsets
            .set_budget_used(key, marker.budget_used, max_budgets(limit));
        counted.is_some() || !is_unchanged
    }
}
