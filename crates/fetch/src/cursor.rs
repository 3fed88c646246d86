//! One partition's part in a scan: what to ask for next, and what each answer means. It does no I/O.

use std::time::{Duration, Instant};

use kafka_protocol::{
    ResponseError,
    messages::{fetch_response::PartitionData, offset_for_leader_epoch_response::EpochEndOffset},
};
use routineload_core::{Offset, OffsetRange};

use crate::{
    Error,
    decode::{AbortedTransaction, Batches, Extent, Progress},
};

/// The wait before a request that failed is sent again.
const ERROR_BACKOFF: Duration = Duration::from_millis(100);

/// A scan's progress through one partition's range.
pub struct Cursor {
    pub progress: Progress,
    pub is_open: bool,
    /// The error that ended the range early.
    pub failure: Option<Error>,
    /// The error of the latest request, which is being retried.
    pub last_error: Option<Error>,
    pub is_requested: bool,
    /// Partitions take turns at the front of a fetch, the lowest first, because the first may fill the response.
    pub turn: u64,
    /// The end of what has been fetched. It is ahead of the position while those batches are decoded.
    fetched_to: Offset,
    retry_at: Option<Instant>,
    /// The leader epoch of the next batch, until the leader has said where the known epoch ends.
    unvalidated_epoch: Option<i32>,
    log_start: Offset,
}

/// The request that a cursor needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Fetch(Offset),
    EndOfEpoch(i32),
}

/// What a fetch gave for one partition.
pub enum Fetched {
    Batches(Batches),
    /// The leader says to fetch from this broker.
    Follower(i32),
    Nothing,
}

impl Cursor {
    pub fn new(range: OffsetRange, leader_epoch: Option<i32>, turn: u64) -> Self {
        Self {
            progress: Progress {
                range,
                leader_epoch,
            },
            is_open: !range.is_empty(),
            failure: None,
            last_error: None,
            is_requested: false,
            turn,
            fetched_to: range.start,
            retry_at: None,
            unvalidated_epoch: None,
            log_start: 0,
        }
    }

    pub fn number(&self) -> i32 {
        self.progress.range.partition.number
    }

    pub fn position(&self) -> Offset {
        self.progress.range.start
    }

    pub fn need(&self, now: Instant) -> Option<Need> {
        if !self.is_open || self.is_requested || self.retry_at.is_some_and(|at| now < at) {
            return None;
        }
        match self.unvalidated_epoch.and(self.progress.leader_epoch) {
            Some(known) => Some(Need::EndOfEpoch(known)),
            None => Some(Need::Fetch(self.fetched_to))
                .filter(|_| self.fetched_to < self.progress.range.end),
        }
    }

    /// How many bytes the rest of the range may take, going by `sample`. Fetching far beyond a range's end
    /// would cost the broker and the network as much as the range does.
    pub fn bytes_left(&self, sample: &Extent) -> u64 {
        let offsets = (self.progress.range.end - self.fetched_to) as u64;
        let per_offset =
            sample.bytes as f64 / (sample.offsets.end - sample.offsets.start).max(1) as f64;
        // The range begins within one batch and ends within another.
        ((offsets as f64 * per_offset * 1.1) as u64).saturating_add(2 * sample.largest_batch as u64)
    }

    /// Ends the range, unless the error may pass.
    pub fn on_error(&mut self, error: Error, now: Instant) {
        if error.is_retriable() {
            self.wait(ERROR_BACKOFF, now);
            self.last_error = Some(error);
        } else {
            self.fail(error);
        }
    }

    pub fn wait(&mut self, delay: Duration, now: Instant) {
        self.retry_at = Some(now + delay);
    }

    pub fn fail(&mut self, error: Error) {
        if std::mem::take(&mut self.is_open) {
            self.failure = Some(error);
        }
    }

    /// Whether the answer to a fetch at `offset` continues what has been decoded.
    pub fn expects(&self, offset: Offset) -> bool {
        self.is_open && self.unvalidated_epoch.is_none() && offset == self.fetched_to
    }

    /// Interprets an answer that it [expects](Self::expects).
    pub fn on_fetched(&mut self, data: PartitionData, is_follower: bool) -> Result<Fetched, Error> {
        let position = self.position();
        match ResponseError::try_from_code(data.error_code) {
            None => {}
            // Only the leader's word on that counts.
            Some(ResponseError::OffsetOutOfRange) if is_follower => {
                return Err(ResponseError::OffsetNotAvailable.into());
            }
            Some(ResponseError::CorruptMessage) => {
                return Err(Error::Unreadable {
                    offsets: position..position + 1,
                    why: "the broker finds it corrupt".into(),
                });
            }
            Some(error) => return Err(error.into()),
        }
        self.last_error = None;
        self.log_start = data.log_start_offset.max(0);
        let Some(bytes) = data.records.filter(|bytes| !bytes.is_empty()) else {
            if *data.preferred_read_replica >= 0 {
                return Ok(Fetched::Follower(*data.preferred_read_replica));
            }
            if !is_follower && (0..=position).contains(&data.last_stable_offset) {
                // The log ends before the range does. The caller's watermarks will tell why.
                self.fail(ResponseError::OffsetNotAvailable.into());
            }
            return Ok(Fetched::Nothing);
        };
        let aborted = data.aborted_transactions.into_iter().flatten();
        let aborted = aborted.map(|transaction| AbortedTransaction {
            producer_id: *transaction.producer_id,
            first_offset: transaction.first_offset,
        });
        Ok(Fetched::Batches(Batches::new(bytes, aborted.collect())))
    }

    /// Notes that the batches up to `end` are about to be decoded, so that the next fetch can be sent first.
    pub fn on_queued(&mut self, end: Offset) {
        self.fetched_to = self.fetched_to.max(end);
    }

    /// Notes that the queued batches have been decoded, or dropped. The next fetch begins where that ended.
    pub fn on_decoded(&mut self) {
        self.fetched_to = self.position();
    }

    pub fn on_new_epoch(&mut self, epoch: i32) {
        self.unvalidated_epoch = Some(epoch);
    }

    /// Interprets the leader's word on where the known epoch ends, which is `None` if it cannot tell.
    pub fn on_end_of_epoch(&mut self, answer: Option<&EpochEndOffset>) -> Result<(), Error> {
        let (Some(known), Some(next)) = (self.progress.leader_epoch, self.unvalidated_epoch) else {
            return Ok(());
        };
        // Before Kafka 2.3, only brokers may ask.
        let refused = ResponseError::ClusterAuthorizationFailed.code();
        if let Some(answer) = answer.filter(|answer| answer.error_code != refused) {
            if answer.error_code != 0 {
                return Err(Error::Code(answer.error_code));
            }
            if (0..self.position()).contains(&answer.end_offset) {
                let end = answer.end_offset;
                return Err(Error::Truncated { end });
            }
            // The log has never had the known epoch, so nothing says how much of it is what was read.
            if answer.leader_epoch < known && next < known {
                let end = self.log_start.min(self.position());
                return Err(Error::Truncated { end });
            }
        }
        self.progress.leader_epoch = self.unvalidated_epoch.take();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_100() -> Cursor {
        let range = OffsetRange {
            partition: 0.into(),
            start: 100,
            end: 200,
        };
        Cursor::new(range, Some(4), 0)
    }

    /// A cursor that has read to offset 100 in epoch 4 meets a batch of epoch `next`.
    fn validated(next: i32, (epoch, end): (i32, Offset)) -> Result<Option<i32>, Error> {
        let mut cursor = at_100();
        cursor.on_new_epoch(next);
        assert_eq!(cursor.need(Instant::now()), Some(Need::EndOfEpoch(4)));
        let answer = EpochEndOffset::default()
            .with_leader_epoch(epoch)
            .with_end_offset(end);
        cursor.on_end_of_epoch(Some(&answer))?;
        assert_eq!(cursor.need(Instant::now()), Some(Need::Fetch(100)));
        Ok(cursor.progress.leader_epoch)
    }

    #[test]
    fn a_new_epoch_is_accepted_only_if_the_log_still_has_what_was_read() {
        assert_eq!(validated(5, (4, 100)), Ok(Some(5)));
        assert_eq!(validated(5, (4, 99)), Err(Error::Truncated { end: 99 }));
        // A load that had read further failed, and is tried again.
        assert_eq!(validated(3, (4, 150)), Ok(Some(3)));
        // The leader of epoch 3 is back, without what epoch 4 wrote.
        assert_eq!(validated(3, (3, 150)), Err(Error::Truncated { end: 0 }));
        assert_eq!(validated(0, (-1, -1)), Err(Error::Truncated { end: 0 }));
        // A server that keeps no history of epochs proves nothing.
        assert_eq!(validated(5, (-1, -1)), Ok(Some(5)));
    }

    #[test]
    fn only_the_leader_can_say_that_an_offset_does_not_exist() {
        let out_of_range = PartitionData::default().with_error_code(1);
        let at_the_end = PartitionData::default().with_last_stable_offset(100);
        for data in [out_of_range, at_the_end] {
            for is_follower in [false, true] {
                let mut cursor = at_100();
                if let Err(error) = cursor.on_fetched(data.clone(), is_follower) {
                    cursor.on_error(error, Instant::now());
                }
                assert_eq!(cursor.is_open, is_follower);
            }
        }
    }
}
