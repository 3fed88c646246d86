//! The coordinator's entry points, and the transitions that move a batch from one step of the flow to
//! the next.
//!
//! The handlers for the driver's answers are in `markers` (offset commits), `load` (loads) and
//! `outcome` (commits and aborts).

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use super::{
    Backoff, BatchId, Effect, Event, FencingToken, LoadOrder, Notice, Ready, TxnSettings,
    backoff::Retry,
    batch::{Batch, Contents, Part, Phase},
    in_doubt,
    partition::{Checkpoint, PartitionState},
};
use crate::{
    Fault, Handling, Offset, OffsetRange, Partition, Reason, Watermarks,
    checkpoint::marker::{BudgetUsed, LeftOutCounts, Marker},
    fault::one_line,
    topic::ascii,
    warehouse::TxnState,
    wire::report::{PartitionReport, Reject},
};

/// The length to which a halt's message is truncated, to leave room for the topic's name.
const MAX_CAUSE_BYTES: usize = 660;

/// The two-phase commit coordinator for one table and the partitions that one loader owns. The [module
/// documentation](super) is its contract.
#[derive(Debug)]
pub struct TxnCoordinator {
    pub(super) settings: TxnSettings,
    pub(super) partitions: BTreeMap<Partition, PartitionState>,
    /// The unfinished batches in the order in which they began, so each comes after those that it waits
    /// for.
    pub(super) batches: BTreeMap<BatchId, Batch>,
    pub(super) writer: MarkerWriter,
    /// See [`LoadOrder::byte_cap`].
    pub(super) byte_cap: Option<u64>,
    pub(super) backoff: Backoff,
    pub(super) effects: VecDeque<Effect>,
    /// The number for the next batch's id and label.
    pub(super) batches_begun: u64,
}

/// The state of the offset commits that store markers. At most one is in flight.
#[derive(Debug, Default)]
pub(super) struct MarkerWriter {
    /// The checkpoints in the unanswered commit. `None` in place of a checkpoint means that the
    /// partition's placeholder is being written.
    pub in_flight: Option<Vec<(FencingToken, Option<Checkpoint>)>>,
    /// When to write all markers again, changed or not.
    pub refresh_at: Option<Instant>,
    pub retry: Retry,
}

impl MarkerWriter {
    pub fn wake_times(&self) -> impl Iterator<Item = Instant> {
        self.retry.at.into_iter().chain(self.refresh_at)
    }
}

impl TxnCoordinator {
    /// Creates a coordinator with no partitions. `seed` determines the jitter of its retries.
    pub fn new(settings: TxnSettings, seed: u64) -> Self {
        Self {
            settings,
            partitions: BTreeMap::new(),
            batches: BTreeMap::new(),
            writer: MarkerWriter::default(),
            byte_cap: None,
            backoff: Backoff::new(seed),
            effects: VecDeque::new(),
            batches_begun: 0,
        }
    }

    /// Applies an event, and then takes every step that has become possible.
    pub fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Assigned(tokens) => {
                for token in tokens {
                    self.revoke(token.partition);
                    self.partitions
                        .insert(token.partition, PartitionState::new(token));
                }
            }
            Event::Leaving(partitions) => {
                for partition in partitions {
                    self.drain(partition);
                }
            }
            Event::Revoked(partitions) => {
                for partition in partitions {
                    self.revoke(partition);
                }
            }
            Event::MarkersRead(tokens, result) => self.on_markers_read(tokens, &result, now),
            Event::MarkersWritten(result) => self.on_markers_written(result, now),
            Event::Watermarks(watermarks) => self.on_watermarks(watermarks),
            Event::Loaded(id, streamed, result) => self.on_loaded(id, streamed, result, now),
            Event::TxnState(id, state) => {
                if state == Ok(TxnState::Committed) {
                    self.warn_if_committed_without_intent(id);
                }
                self.on_txn_state(id, state, now);
            }
            Event::LabelQueried(id, found) => self.on_label_queried(id, found, now),
        }
        self.tick(now);
    }

    /// Takes every step that has become possible. Call it at [`Self::next_wake`].
    pub fn tick(&mut self, now: Instant) {
        for id in self.batches.keys().copied().collect::<Vec<_>>() {
            self.abandon_if_out_of_order(id);
            self.step(id, now);
        }
        for state in self.partitions.values_mut() {
            state.apply_replay();
            state.forget_stale_skips(&self.settings);
        }
        self.read_markers(now);
        self.write_markers(now);
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// The time of the next retry or marker refresh.
    pub fn next_wake(&self, now: Instant) -> Option<Instant> {
        self.partitions
            .values()
            .flat_map(PartitionState::wake_times)
            .chain(self.batches.values().filter_map(|batch| batch.retry.at))
            .chain(self.writer.wake_times())
            .filter(|&at| at > now)
            .min()
    }

    /// The partitions that may start a batch now.
    pub fn ready(&self, now: Instant) -> Vec<Ready> {
        let ready = |state| self.readiness(state, now);
        self.partitions.values().filter_map(ready).collect()
    }

    /// Whether a partition may start a batch, and where. It may have two at once only if the first is
    /// about to commit and nothing is failing.
    fn readiness(&self, state: &PartitionState, now: Instant) -> Option<Ready> {
        if self.writer.retry.failures > 0 {
            return None;
        }
        let next = match state.batches[..] {
            [] => state.loaded_to()?,
            [previous] => {
                let previous = self.batches.get(&previous)?;
                let about_to_commit = previous.phase.is_about_to_commit();
                if !(about_to_commit && previous.retry.failures == 0 && state.is_healthy()) {
                    return None;
                }
                previous.range(state.token.partition)?.end
            }
            _ => return None,
        };
        state.ready(next, now)
    }

    /// Starts a batch at step 1. Returns `None` if a range does not start where [`Self::ready`] says,
    /// or if a partition occurs twice.
    pub fn begin(&mut self, ranges: &[OffsetRange], now: Instant) -> Option<BatchId> {
        let mut parts = BTreeMap::new();
        for range in ranges {
            let ready = self.readiness(self.partitions.get(&range.partition)?, now)?;
            let part = Part {
                start: range.start,
                end: range.end,
                left_out: LeftOutCounts::default(),
                budget_used: BudgetUsed::default(),
            };
            if ready.next != range.start || parts.insert(range.partition, part).is_some() {
                return None;
            }
        }
        let label = format!("{}_{}", self.settings.label_prefix, self.batches_begun);
        let id = self.add_batch(Batch {
            contents: Contents {
                rows: 0,
                column: self.settings.batch_column.as_deref().map(ascii),
                whole_rows: self.settings.whole_rows,
            },
            ..Batch::new(label, Phase::RecordingLabel)
        });
        for (partition, part) in parts {
            self.add_part(id, partition, part);
        }
        self.tick(now);
        Some(id)
    }

    pub(super) fn add_batch(&mut self, batch: Batch) -> BatchId {
        let id = BatchId(self.batches_begun);
        self.batches_begun += 1;
        self.batches.insert(id, batch);
        id
    }

    /// Adds a partition's part to a batch, and queues the batch on that partition.
    pub(super) fn add_part(&mut self, id: BatchId, partition: Partition, part: Part) {
        if let (Some(batch), Some(state)) = (
            self.batches.get_mut(&id),
            self.partitions.get_mut(&partition),
        ) {
            batch.parts.insert(partition, part);
            state.batches.push(id);
        }
    }

    /// The partitions whose checkpoint has been read, each with its first offset that is not loaded.
    pub fn positions(&self) -> impl Iterator<Item = (FencingToken, Offset)> {
        self.partitions
            .values()
            .filter_map(|state| Some((state.token, state.loaded_to()?)))
    }

    /// The offset at which a backfill ends in this partition.
    pub fn end(&self, partition: Partition) -> Option<Offset> {
        self.partitions.get(&partition)?.end()
    }

    /// Whether these partitions can be handed over cleanly: their checkpoints are stored, and no batch
    /// that this coordinator began is open on them.
    pub fn has_released(&self, partitions: &[Partition]) -> bool {
        let ours = |id| self.batches.get(id).is_some_and(|batch| batch.holds_slot);
        partitions
            .iter()
            .filter_map(|p| self.partitions.get(p))
            .all(|state| {
                let is_stored =
                    state.placeholder.is_none() && self.desired_checkpoint(state) == state.stored;
                is_stored && !state.batches.iter().any(ours)
            })
    }

    /// Whether all checkpoints are stored, and no batch that this coordinator began is open.
    pub fn is_idle(&self) -> bool {
        let all: Vec<_> = self.partitions.keys().copied().collect();
        self.has_released(&all) && !self.batches.values().any(|batch| batch.holds_slot)
    }

    /// The most severe fault that is being retried. Halts are reported by [`Self::partitions`] instead.
    pub fn fault(&self) -> Option<&Fault> {
        let not_in_doubt = self
            .batches
            .values()
            .filter(|batch| batch.unresolved.is_none());
        let not_halted = self
            .partitions
            .values()
            .filter(|state| state.offset_halt.is_none());
        not_halted
            .map(|state| &state.retry)
            .chain(not_in_doubt.map(|batch| &batch.retry))
            .chain([&self.writer.retry])
            .filter_map(|retry| retry.fault.as_ref())
            .filter(|fault| fault.handling() != Handling::Split)
            .min_by_key(|fault| match fault.handling() {
                Handling::Stall => 0,
                Handling::BackOff => 1,
                _ => 2,
            })
    }

    /// Each partition's progress and halt, for the heartbeat.
    pub fn partitions(&self) -> Vec<PartitionReport> {
        let report = |(&partition, state): (&Partition, &PartitionState)| {
            let in_doubt = state.batches.iter().find_map(|id| {
                let batch = self.batches.get(id)?;
                let why = batch.unresolved.as_ref()?;
                let range = batch.range(partition)?;
                Some(in_doubt::halt(&batch.label, range, why))
            });
            PartitionReport {
                partition,
                loaded_to: state.loaded_to(),
                halt: in_doubt.or_else(|| state.halt().map(|halt| self.with_topic(halt))),
            }
        };
        self.partitions.iter().map(report).collect()
    }

    /// Adds the topic's name and id to the message of a halt, where the entry that fixes it needs them.
    fn with_topic(&self, halt: &Fault) -> Fault {
        let topic = self.settings.topic.as_deref();
        let takes_entry = matches!(halt.reason, Reason::OffsetReset | Reason::OffsetBeyondEnd);
        let Some(topic) = topic.filter(|_| takes_entry) else {
            let id = self.settings.blank.topic_id.as_deref();
            return halt.clone().in_topic(topic, id);
        };
        let cause = one_line(&halt.message, MAX_CAUSE_BYTES - topic.len());
        let cause = cause.trim_end_matches('.');
        Fault::new(
            halt.reason,
            format_args!("{cause}. Add topic: {topic} to that entry"),
        )
    }

    /// Prepares a partition for revocation: it starts no more batches, and those that it has end early.
    fn drain(&mut self, partition: Partition) {
        let Some(state) = self.partitions.get_mut(&partition) else {
            return;
        };
        state.leaving = true;
        for id in state.batches.clone() {
            match self.batches.get(&id).map(|batch| batch.phase) {
                Some(Phase::RecordingLabel) => self.abandon(id, partition_moved(partition)),
                Some(Phase::Streaming) => self.effects.push_back(Effect::CutShort(id)),
                _ => {}
            }
        }
    }

    fn revoke(&mut self, partition: Partition) {
        let Some(state) = self.partitions.remove(&partition) else {
            return;
        };
        for id in state.batches {
            if let Some(batch) = self.batches.get_mut(&id) {
                batch.parts.remove(&partition);
            }
            // The commit intent can no longer be written for this partition. A batch whose intent is
            // already stored continues: the warehouse decides between our commit and the next owner's
            // abort.
            self.abandon(id, partition_moved(partition));
        }
    }

    /// Checks each partition that has no batch for lost messages and for log truncation.
    fn on_watermarks(&mut self, watermarks: Vec<(FencingToken, Offset, Watermarks)>) {
        for (token, progress_at_poll, watermarks) in watermarks {
            if let Some(state) = self.partitions.get_mut(&token.partition)
                && state.token == token
                && state.batches.is_empty()
                && let Some(gone) =
                    state.check_watermarks(watermarks, progress_at_poll, &self.settings)
            {
                self.effects.push_back(Effect::Notify(Notice::Lost(gone)));
            }
        }
    }

    /// Gives up a batch, unless the warehouse has already been asked to commit it.
    pub(super) fn abandon(&mut self, id: BatchId, fault: Fault) {
        let Some(batch) = self.batches.get_mut(&id).filter(|b| b.can_be_abandoned()) else {
            return;
        };
        batch.failure = Some(fault);
        match batch.phase {
            Phase::Streaming => self.effects.push_back(Effect::Cancel(id)),
            Phase::Prepared { txn } | Phase::WritingIntent { txn } => {
                batch.enter(Phase::Aborting { txn: Some(txn) });
            }
            _ => self.remove(id),
        }
    }

    /// Gives up a batch that began behind another one, if that one has failed. Committing it would
    /// leave a gap.
    fn abandon_if_out_of_order(&mut self, id: BatchId) {
        let Some(batch) = self.batches.get(&id).filter(|b| b.can_be_abandoned()) else {
            return;
        };
        let in_order = batch.parts.iter().all(|(partition, part)| {
            let Some(state) = self.partitions.get(partition) else {
                return false;
            };
            match state.batches.first().filter(|&&first| first != id) {
                Some(previous) => self
                    .batches
                    .get(previous)
                    .is_some_and(|previous| previous.phase.is_about_to_commit()),
                None => state.loaded_to() == Some(part.start),
            }
        });
        if !in_order {
            let fault = Fault::new(Reason::TransactionAborted, "the previous batch failed");
            self.abandon(id, fault);
        }
    }

    /// Moves a batch to its next phase if what it waits for has happened.
    fn step(&mut self, id: BatchId, now: Instant) {
        let Some(batch) = self.batches.get(&id) else {
            return;
        };
        let label = &batch.label;
        let states = || batch.parts.keys().filter_map(|p| self.partitions.get(p));
        let all_stored = |has: &dyn Fn(&Marker) -> bool| {
            states().all(|state| state.stored.as_ref().is_some_and(|at| has(&at.marker)))
        };
        let is_first = || states().all(|state| state.batches.first() == Some(&id));
        match batch.phase {
            Phase::RecordingLabel if all_stored(&|marker| marker.open.contains(label)) => {
                let order = self.load_order(id, batch);
                self.effects.push_back(Effect::Load(order));
                self.enter(id, Phase::Streaming);
            }
            Phase::Prepared { txn } if is_first() => self.enter(id, Phase::WritingIntent { txn }),
            Phase::Loaded if is_first() => self.apply_commit(id),
            Phase::WritingIntent { txn }
                if all_stored(&|m| m.pending.as_ref().is_some_and(|p| p.label == *label)) =>
            {
                self.enter(id, Phase::Committing { txn });
                self.send_request(id, now);
            }
            Phase::RecordingLabel
            | Phase::Streaming
            | Phase::Prepared { .. }
            | Phase::Loaded
            | Phase::WritingIntent { .. } => {}
            Phase::Committing { .. }
            | Phase::Aborting { .. }
            | Phase::Resolving { .. }
            | Phase::QueryingTable { .. } => {
                self.send_request(id, now);
            }
        }
    }

    fn enter(&mut self, id: BatchId, phase: Phase) {
        if let Some(batch) = self.batches.get_mut(&id) {
            batch.enter(phase);
        }
    }

    fn load_order(&self, id: BatchId, batch: &Batch) -> LoadOrder {
        let states = batch.parts.keys().filter_map(|p| self.partitions.get(p));
        let bad_row_state = |state: &PartitionState| {
            (
                state.token.partition,
                self.bad_row_state(id, &batch.label, state),
            )
        };
        let known_bad = states.clone().flat_map(|state| {
            state.known_bad.iter().map(|(&offset, reason)| Reject {
                partition: state.token.partition,
                offset,
                reason: reason.clone(),
            })
        });
        let leader_epoch = |state: &PartitionState| {
            Some((
                state.token.partition,
                state.loaded.as_ref()?.marker.leader_epoch?,
            ))
        };
        LoadOrder {
            leader_epochs: states.clone().filter_map(leader_epoch).collect(),
            batch: id,
            label: batch.label.clone(),
            ranges: self.ranges_to_load(batch),
            skip: states
                .clone()
                .flat_map(|state| state.skips(&self.settings))
                .collect(),
            byte_cap: self.byte_cap,
            known_bad: known_bad.collect(),
            bad_row_states: states.map(bad_row_state).collect(),
            earlier: BTreeMap::new(),
        }
    }
}

fn partition_moved(partition: Partition) -> Fault {
    Fault::new(
        Reason::Rebalancing,
        format_args!("partition {partition} moved to another loader"),
    )
}
