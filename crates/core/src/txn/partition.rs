//! The state of one assigned partition: how far it is loaded, and what keeps it from starting a batch.
//!
//! It decides where step 1 may begin, and it advances after step 4. The checks for lost messages and
//! for log truncation are here too.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{BatchId, FencingToken, Ready, Stop, TxnSettings, backoff::Retry, resume::Halt};
use crate::{
    Fault, Offset, OffsetRange, Reason, Watermarks,
    checkpoint::{
        marker::{LeftOutCounts, Marker},
        replay,
    },
    topic::CommittedOffset,
};

/// How often a halted partition is retried, in case the table has been fixed.
pub(super) const HALT_RETRY_INTERVAL: Duration = Duration::from_secs(15);

/// A committed offset and its marker.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Checkpoint {
    pub offset: Offset,
    pub marker: Marker,
}

/// A range in which the warehouse rejected rows. It is loaded in ever smaller batches until they are
/// found.
#[derive(Clone, Copy, Debug)]
pub(super) struct SuspectRange {
    /// The end of the range, which starts at the partition's progress.
    pub until: Offset,
    /// The most offsets that the next batch may hold.
    pub window: i64,
}

/// What a partition remembers of the last bisection, to shape its next batch.
#[derive(Debug, Default)]
pub(super) struct Rejections {
    /// Where the next batch must end. Later rows were not checked, and could get that batch rejected
    /// too.
    pub bisected_to: Offset,
    /// The end of the run of bad rows that exceeded the error budget. A retry loads the whole run, or
    /// else the run would be skipped one message at a time.
    pub retry_to: Offset,
    /// Since when every row of the partition's batches has been rejected.
    pub held_since: Option<Instant>,
}

/// One partition, from its assignment to its revocation.
#[derive(Debug)]
pub(super) struct PartitionState {
    pub token: FencingToken,
    /// What is known to be loaded. Its marker names no unfinished batch. `None` until the stored
    /// checkpoint has been read.
    pub loaded: Option<Checkpoint>,
    /// The checkpoint that Kafka is known to hold. `None` while that is uncertain.
    pub stored: Option<Checkpoint>,
    /// A placeholder that has yet to be written, for an offset that something else set.
    pub placeholder: Option<CommittedOffset>,
    /// The partition's unfinished batches, oldest first.
    pub batches: Vec<BatchId>,
    /// Whether a read of the checkpoint is in flight.
    pub reading: bool,
    /// Whether the partition is about to be revoked.
    pub leaving: bool,
    pub retry: Retry,
    /// A halt that the offsets themselves cause: a reset, a truncated log, or lost messages.
    pub offset_halt: Option<Fault>,
    pub suspect: Option<SuspectRange>,
    /// The messages that the warehouse rejected, with its reasons.
    pub known_bad: BTreeMap<Offset, String>,
    pub rejections: Rejections,
    /// A message that the partition cannot get past, and when to retry it.
    blocked: Option<(Stop, Instant)>,
    /// Whether the last poll found the high watermark below the partition's progress.
    was_beyond_end: bool,
}

impl PartitionState {
    pub fn new(token: FencingToken) -> Self {
        Self {
            token,
            loaded: None,
            stored: None,
            placeholder: None,
            batches: Vec::new(),
            reading: false,
            leaving: false,
            retry: Retry::default(),
            offset_halt: None,
            suspect: None,
            known_bad: BTreeMap::new(),
            rejections: Rejections::default(),
            blocked: None,
            was_beyond_end: false,
        }
    }

    pub fn loaded_to(&self) -> Option<Offset> {
        self.loaded.as_ref().map(|checkpoint| checkpoint.offset)
    }

    /// The offset at which a backfill ends.
    pub fn end(&self) -> Option<Offset> {
        Some(self.loaded.as_ref()?.marker.extent.as_ref()?.end)
    }

    /// Applies a replay's move, once every batch that the previous owner left has an outcome.
    pub fn apply_replay(&mut self) {
        if let Some(Checkpoint { offset, marker }) = &mut self.loaded
            && self.batches.is_empty()
        {
            replay::make_move(offset, marker);
        }
    }

    /// The entries of `errors.skip` that apply to this partition.
    pub fn skips<'a>(
        &self,
        settings: &'a TxnSettings,
    ) -> impl Iterator<Item = OffsetRange> + use<'a> {
        let marker = self.loaded.as_ref().map(|checkpoint| &checkpoint.marker);
        settings.skip.in_force(self.token.partition, marker)
    }

    /// Drops the marker's record of stale `errors.skip` entries that the spec no longer has. It waits
    /// until the partition is past them, because during a rollout the next owner may still have the
    /// entries.
    pub fn forget_stale_skips(&mut self, settings: &TxnSettings) {
        if let Some(Checkpoint { offset, marker }) = &mut self.loaded
            && marker.move_to.is_none()
            && marker
                .stale_skips_below
                .is_some_and(|below| below <= *offset)
        {
            settings.skip.forget_removed(self.token.partition, marker);
        }
    }

    /// The fault that halts the partition. A blocking message counts only once everything before it is
    /// loaded.
    pub fn halt(&self) -> Option<&Fault> {
        let blocked = self.blocked.as_ref().map(|(stop, _)| stop);
        let reached = blocked.filter(|stop| Some(stop.offset) == self.loaded_to());
        self.offset_halt
            .as_ref()
            .or(reached.map(|stop| &stop.fault))
    }

    pub fn wake_times(&self) -> impl Iterator<Item = Instant> {
        let halt_retry = self.blocked.as_ref().map(|&(_, at)| at);
        self.retry.at.into_iter().chain(halt_retry)
    }

    /// Whether nothing is failing, so that the next batch may stream before the previous one is
    /// committed.
    pub fn is_healthy(&self) -> bool {
        self.retry.failures == 0 && self.suspect.is_none() && self.blocked.is_none()
    }

    /// The limits on a batch that starts at `next`, or `None` if none may start now.
    pub fn ready(&self, next: Offset, now: Instant) -> Option<Ready> {
        if self.leaving || self.offset_halt.is_some() || !self.retry.is_due(now) {
            return None;
        }
        let mut ready = Ready {
            partition: self.token.partition,
            next,
            stop_at: self.suspect.map(|s| s.until.min(next + s.window)),
            alone: self.suspect.is_some(),
            urgent: !self.is_healthy() || !self.known_bad.is_empty(),
        };
        if let Some((stop, retry_at)) = &self.blocked {
            let mut end = stop.offset;
            if next == stop.offset {
                if now < *retry_at && !self.known_bad.contains_key(&next) {
                    return None;
                }
                end = self.rejections.retry_to.max(end + 1);
                ready.alone = true;
            }
            ready.stop_at = Some(ready.stop_at.map_or(end, |at| at.min(end)));
        }
        ready.stop_at = ready.stop_at.into_iter().chain(self.end()).min();
        Some(ready)
    }

    /// Makes the partition load up to a message, and halt there.
    pub fn block(&mut self, stop: Stop, now: Instant) {
        // Forget the rejections from here on, so that the retry asks the warehouse again.
        self.known_bad.retain(|&offset, _| offset < stop.offset);
        self.rejections.bisected_to = self.rejections.bisected_to.min(stop.offset);
        self.blocked = Some((stop, now + HALT_RETRY_INTERVAL));
    }

    /// Moves the progress to `end`, and drops the failures that lie before it.
    pub fn advance(&mut self, end: Offset, left_out: LeftOutCounts) {
        let Some(loaded) = &mut self.loaded else {
            return;
        };
        loaded.offset = end;
        loaded.marker.left_out += left_out;
        self.retry = Retry::default();
        self.rejections.held_since = None;
        self.known_bad = self.known_bad.split_off(&end);
        self.blocked.take_if(|(stop, _)| stop.offset < end);
        self.suspect.take_if(|suspect| suspect.until <= end);
        if let Some(suspect) = &mut self.suspect {
            suspect.window = suspect.window.min((suspect.until - end + 1) / 2);
        }
    }

    /// Compares the progress with the log's watermarks, and halts if the log was truncated or retention
    /// deleted unloaded messages. Returns the lost range if the spec says to skip it.
    ///
    /// `progress_at_poll` is the progress when the poll began. Batches that were committed since then may
    /// rightly lie beyond the high watermark.
    pub fn check_watermarks(
        &mut self,
        watermarks: Watermarks,
        progress_at_poll: Offset,
        settings: &TxnSettings,
    ) -> Option<OffsetRange> {
        let end = self.end().unwrap_or(Offset::MAX);
        let offset = self.loaded_to().filter(|&offset| offset < end)?;
        // Truncation must be seen twice in a row, because a new leader can briefly report an older high
        // watermark.
        let is_beyond_end = watermarks.end < offset.min(progress_at_poll);
        if std::mem::replace(&mut self.was_beyond_end, is_beyond_end) && is_beyond_end {
            self.on_truncated(watermarks.end, settings);
            return None;
        }
        let truncated = self.loaded.as_ref()?.marker.truncated_to.is_some();
        if truncated || watermarks.start <= offset {
            return None;
        }

        let mut gone = OffsetRange {
            partition: self.token.partition,
            start: offset,
            end: watermarks.start.min(end),
        };
        if !settings.skip_lost_messages {
            let mut covered = offset;
            while let Some(skip) = self
                .skips(settings)
                .find(|s| s.contains(gone.partition, covered))
            {
                covered = skip.end;
            }
            if covered < gone.end {
                self.offset_halt = Some(messages_lost(gone));
                return None;
            }
            gone.end = gone.end.min(covered);
        }
        self.offset_halt = None;
        let left_out = LeftOutCounts {
            lost: gone.len(),
            ..LeftOutCounts::default()
        };
        self.advance(gone.end, left_out);
        self.on_read(None);
        Some(gone)
    }

    /// Notes the leader epoch up to which a load has read, or that it moved on without knowing one. An epoch
    /// that is too low would make the log look truncated, and one that is too high would not.
    pub fn on_read(&mut self, leader_epoch: Option<i32>) {
        if let Some(Checkpoint { marker, .. }) = &mut self.loaded {
            marker.leader_epoch = leader_epoch.and(leader_epoch.max(marker.leader_epoch));
        }
    }

    /// Halts the partition, because its log was truncated at `end`.
    pub fn on_truncated(&mut self, end: Offset, settings: &TxnSettings) {
        if let Some(Checkpoint { offset, marker }) = &mut self.loaded
            && marker.truncated_to.is_none()
        {
            marker.truncated_to = Some(end);
            marker.halt_id = settings.new_halt_id(self.token.partition, *offset);
        }
        self.check_truncation(settings);
    }

    /// Halts the partition if its marker records a log truncation, unless `recovery.offsets` says where
    /// to resume.
    pub fn check_truncation(&mut self, settings: &TxnSettings) {
        let partition = self.token.partition;
        let Some(Checkpoint { offset, marker }) = &mut self.loaded else {
            return;
        };
        let Some(end) = marker.truncated_to else {
            return;
        };
        let halt = Halt {
            partition,
            offset: *offset,
            id: marker.halt_id.as_deref(),
        };
        match halt.after_truncation(end, marker, settings) {
            Ok(resume_at) => {
                *offset = resume_at;
                marker.truncated_to = None;
                marker.halt_id = None;
                marker.leader_epoch = None;
                self.offset_halt = None;
            }
            Err(fault) => self.offset_halt = Some(fault),
        }
    }
}

fn messages_lost(gone: OffsetRange) -> Fault {
    let cause = format_args!("Kafka deleted {gone} before they were loaded");
    Fault::skippable(Reason::MessagesLost, cause, gone)
}
