//! What follows when the warehouse rejects rows in step 2: the rows are left out, the batch is held and
//! retried, or the partition halts because its error budget is spent.
//!
//! The driver finds the rows ([`crate::bad_rows::bisect`]) and writes the dead letters. Nothing here
//! moves progress. The findings only shape the next attempt, which is a batch like any other.

use std::time::Instant;

use super::{
    BadRowState, BatchId, Bisected, Stop, TxnCoordinator, backoff::Retry, batch::Batch,
    partition::PartitionState,
};
use crate::{
    Fault, Handling, OffsetRange, Partition, Reason,
    bad_rows::dlq_index::DlqSequence,
    checkpoint::marker::{BudgetUsed, DlqEpoch},
    config::plan::ErrorBudget,
    wire::report::Reject,
};

impl TxnCoordinator {
    /// Starts this owner's term in the partition's DLQ epoch, creating the epoch if needed. The term is
    /// stored no later than the first batch's label.
    pub(super) fn begin_dlq_epoch(&self, partition: Partition, dlq_epoch: &mut Option<DlqEpoch>) {
        if let Some(topic) = self.settings.on_bad_row.dead_letter_topic() {
            dlq_epoch.take_if(|dlq_epoch| dlq_epoch.topic != topic);
            let dlq_epoch = dlq_epoch.get_or_insert_with(|| DlqEpoch {
                id: format!(
                    "{}_{}.{partition}",
                    self.settings.label_prefix, self.batches_begun
                ),
                topic: topic.to_owned(),
                term: 0,
                replayed: Vec::new(),
            });
            dlq_epoch.term += 1;
        }
    }

    /// The partition's error budget and DLQ sequence at the start of batch `id`. Assumes that the
    /// previous in-flight batch commits. If that one fails, this batch is aborted too.
    pub(super) fn bad_row_state(
        &self,
        id: BatchId,
        label: &str,
        state: &PartitionState,
    ) -> BadRowState {
        let Some(marker) = state.loaded.as_ref().map(|checkpoint| &checkpoint.marker) else {
            return BadRowState::default();
        };
        let previous = state
            .batches
            .first()
            .filter(|&&first| first != id)
            .and_then(|previous| {
                self.batches
                    .get(previous)?
                    .parts
                    .get(&state.token.partition)
            });
        BadRowState {
            budget_used: previous.map_or(marker.budget_used, |part| part.budget_used),
            sequence: marker.dlq_epoch.as_ref().map(|dlq_epoch| DlqSequence {
                label: label.to_owned(),
                dlq_epoch: dlq_epoch.id.clone(),
                term: dlq_epoch.term,
                attempt: id.0,
                number: marker.left_out.dead_lettered
                    + previous.map_or(0, |part| part.left_out.dead_lettered),
            }),
        }
    }

    /// The ranges that a batch loads. If any of them has been bisected, all are limited to their
    /// bisected part.
    pub(super) fn ranges_to_load(&self, batch: &Batch) -> Vec<OffsetRange> {
        let bisected_to = |range: &OffsetRange| {
            let state = self.partitions.get(&range.partition);
            state.map_or(0, |state| state.rejections.bisected_to)
        };
        let mut ranges = batch.ranges();
        if ranges.iter().any(|range| bisected_to(range) > range.start) {
            for range in &mut ranges {
                range.end = range.end.min(bisected_to(range)).max(range.start);
            }
        }
        ranges
    }

    /// Records the bad rows that a bisection found, for the next attempt.
    pub(super) fn on_bisected(&mut self, id: BatchId, bisected: &Bisected, now: Instant) {
        let Some(batch) = self.batches.get(&id) else {
            return;
        };
        let budget = self.settings.on_bad_row.budget();
        let budgets_used: Vec<_> = batch
            .parts
            .keys()
            .filter_map(|p| {
                Some((
                    *p,
                    self.bad_row_state(id, "", self.partitions.get(p)?)
                        .budget_used,
                ))
            })
            .collect();
        // All partitions get the same delay, so that they are retried as one batch.
        let states = budgets_used
            .iter()
            .filter_map(|(p, _)| self.partitions.get(p));
        let failures = states.map(|state| state.retry.failures).max().unwrap_or(1);
        let later = now + self.backoff.delay(Handling::Halt, failures);

        for (partition, budget_used) in budgets_used {
            let Some(state) = self.partitions.get_mut(&partition) else {
                continue;
            };
            let bad: Vec<_> = bisected
                .bad
                .iter()
                .filter(|bad| bad.partition == partition)
                .collect();
            if bisected.all_rejected
                && let (Some(budget), Some(first)) = (budget, bad.first())
                && state.hold(&budget, first, later, now)
            {
                continue;
            }
            if bisected.bad.is_empty() {
                // The cause of the rejection seems to be gone. The delay is for a cause that dry runs
                // never trigger.
                state.retry.at = Some(later);
            }
            let rejected = bad.iter().map(|bad| (bad.offset, bad.reason.clone()));
            state.known_bad.extend(rejected);
            state.suspect = None;
            state.rejections.bisected_to = bisected.to.get(&partition).copied().unwrap_or(0);
            if let Some(budget) = budget {
                state.halt_if_over_budget(&budget, budget_used, now);
            }
        }
    }
}

impl PartitionState {
    /// Schedules a retry of a batch whose every row was rejected, and forgets the rejections. Returns
    /// `false` instead if `errors.holdFor` has run out or the partition is halted.
    fn hold(&mut self, budget: &ErrorBudget, first: &Reject, later: Instant, now: Instant) -> bool {
        let until = *self.rejections.held_since.get_or_insert(now) + budget.hold_for;
        if now >= until || self.halt().is_some() {
            return false;
        }
        let message = format!(
            "every row of a batch was rejected, from partition {} offset {}: {}",
            first.partition, first.offset, first.reason
        );
        self.known_bad.clear();
        self.rejections.bisected_to = 0;
        self.retry = Retry {
            failures: self.retry.failures,
            fault: Some(Fault::new(Reason::AllRowsRejected, message)),
            at: Some(later.min(until)),
        };
        true
    }

    /// Halts before a run of rejected messages that would exceed the error budget, so that none of the
    /// run is left out.
    fn halt_if_over_budget(&mut self, budget: &ErrorBudget, budget_used: BudgetUsed, now: Instant) {
        let Some((first, last)) = budget.overrun(budget_used, self.known_bad.keys().copied())
        else {
            return;
        };
        let reason = self.known_bad.get(&first).cloned().unwrap_or_default();
        let stop = Stop::over_limit(budget, self.token.partition, first, &reason);
        self.block(stop, now);
        self.rejections.retry_to = last + 1;
    }
}
