//! The end of step 2: what follows from a load's result.
//!
//! A prepared batch waits for its turn to write the commit intent. A failed one is aborted and its
//! partitions are retried, with a smaller batch if the warehouse refused its rows or its size.

use std::time::Instant;

use super::{
    BatchId, LoadResult, Streamed, TxnCoordinator, backoff::Retry, batch::Phase,
    partition::SuspectRange,
};
use crate::{Fault, Handling, Reason};

impl TxnCoordinator {
    /// Applies the result of a load: records how far each partition got, and chooses the batch's next
    /// phase.
    pub(super) fn on_loaded(
        &mut self,
        id: BatchId,
        mut streamed: Streamed,
        result: LoadResult,
        now: Instant,
    ) {
        let (result, may_move_offsets) = result.checked(&streamed.dlq, streamed.dry_runs);
        if !may_move_offsets {
            streamed.reached.clear();
        }
        let Some(batch) = self.batches.get_mut(&id) else {
            return;
        };
        for (partition, part) in &mut batch.parts {
            let reached = streamed.reached.get(partition);
            part.end = reached.map_or(part.start, |reached| reached.end);
            part.left_out = reached.map(|reached| reached.left_out).unwrap_or_default();
            part.budget_used = reached
                .map(|reached| reached.budget_used)
                .unwrap_or_default();
            if let Some(reached) = reached.filter(|reached| reached.end > part.start)
                && let Some(state) = self.partitions.get_mut(partition)
            {
                state.on_read(reached.leader_epoch);
            }
        }
        for stop in &streamed.stops {
            if batch.parts.contains_key(&stop.partition)
                && let Some(state) = self.partitions.get_mut(&stop.partition)
            {
                state.block(stop.clone(), now);
            }
        }
        for (partition, fault) in &streamed.unread {
            if let Some(part) = batch.parts.remove(partition)
                && let Some(state) = self.partitions.get_mut(partition)
            {
                state.batches.retain(|&other| other != id);
                // A load that failed may have read a recreated topic. And while an earlier batch is unfinished,
                // the offset to halt at is not known. The retry finds the truncation again.
                let is_certain = result.is_success()
                    && state.batches.is_empty()
                    && state.loaded_to() == Some(part.start);
                match streamed.truncated_to.get(partition).filter(|_| is_certain) {
                    Some(&end) => {
                        state.retry = Retry::default();
                        state.on_truncated(end, &self.settings);
                    }
                    None => state.retry.fail(fault.clone(), &mut self.backoff, now),
                }
            }
        }

        match result {
            LoadResult::Committed => self.accept_one_phase(id),
            LoadResult::Empty if batch.failure.is_some() => self.remove(id),
            LoadResult::Empty => self.wait_for_earlier_batches(id, Phase::Loaded),
            LoadResult::Prepared { txn, rows } => {
                batch.contents.rows = rows;
                match batch.failure {
                    Some(_) => batch.enter(Phase::Aborting { txn: Some(txn) }),
                    None => self.wait_for_earlier_batches(id, Phase::Prepared { txn }),
                }
            }
            LoadResult::NotStarted(fault) => {
                self.record_failure(id, &fault, &streamed, now);
                self.remove(id);
            }
            LoadResult::Failed { fault, txn } => {
                batch.enter(Phase::Aborting { txn });
                self.record_failure(id, &fault, &streamed, now);
            }
        }
    }

    /// Accepts a load that was committed in one phase. It needs no intent or commit, so its offsets
    /// move as soon as the earlier batches have finished.
    pub(super) fn accept_one_phase(&mut self, id: BatchId) {
        if let Some(batch) = self.batches.get_mut(&id) {
            batch.failure = None;
            batch.is_committed_in_one_phase = true;
        }
        self.wait_for_earlier_batches(id, Phase::Loaded);
    }

    /// Makes a loaded batch wait for the earlier ones, and releases the partitions that the load never
    /// got to.
    fn wait_for_earlier_batches(&mut self, id: BatchId, phase: Phase) {
        let Some(batch) = self.batches.get_mut(&id) else {
            return;
        };
        batch.enter(phase);
        batch.parts.retain(|partition, part| {
            let untouched = part.end == part.start;
            if untouched && let Some(state) = self.partitions.get_mut(partition) {
                state.batches.retain(|&other| other != id);
                state.retry = Retry::default();
            }
            !untouched
        });
    }

    /// Marks a batch as failed, and schedules a retry of its partitions.
    pub(super) fn record_failure(
        &mut self,
        id: BatchId,
        fault: &Fault,
        streamed: &Streamed,
        now: Instant,
    ) {
        // An abandoned batch keeps its first fault, whatever its load then reports.
        let Some(batch) = self.batches.get_mut(&id).filter(|b| b.failure.is_none()) else {
            return;
        };
        batch.failure = Some(fault.clone());
        let states = batch.parts.keys().filter_map(|p| self.partitions.get(p));
        // All partitions get the same delay, so that they are retried as one batch.
        let mut retry = Retry {
            failures: states.map(|state| state.retry.failures).max().unwrap_or(0),
            ..Retry::default()
        };
        retry.fail(fault.clone(), &mut self.backoff, now);
        for partition in batch.parts.keys() {
            if let Some(state) = self.partitions.get_mut(partition) {
                state.retry = retry.clone();
            }
        }
        if fault.handling() == Handling::Split {
            match &streamed.bisected {
                Some(bisected) => self.on_bisected(id, bisected, now),
                None => self.shrink_next_attempt(id, fault, streamed),
            }
        }
    }

    /// Makes the next attempt smaller, until a batch of one message is rejected and that message is
    /// known to be bad.
    fn shrink_next_attempt(&mut self, id: BatchId, fault: &Fault, streamed: &Streamed) {
        let Some(batch) = self.batches.get(&id) else {
            return;
        };
        let senders = || {
            streamed
                .reached
                .iter()
                .filter(|(_, reached)| reached.sent > 0)
        };
        let one_message = senders().map(|(_, reached)| reached.sent).sum::<u64>() == 1;
        if fault.reason == Reason::BatchTooLarge && !one_message {
            self.byte_cap = Some((streamed.bytes / 2).max(1));
            return;
        }
        let one_partition = senders().count() == 1;
        for (partition, reached) in senders() {
            let (Some(part), Some(state)) = (
                batch.parts.get(partition),
                self.partitions.get_mut(partition),
            ) else {
                continue;
            };
            if one_message {
                state
                    .known_bad
                    .insert(reached.last_sent, fault.message.clone());
                state.suspect = None;
                continue;
            }
            let until = reached.last_sent + 1;
            let length = until - part.start;
            state.suspect = Some(SuspectRange {
                until,
                window: if one_partition { length / 2 } else { length },
            });
        }
    }
}
