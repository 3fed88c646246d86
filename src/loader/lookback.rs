//! Reads messages outside the batch, to learn what the change stream held before this loader started.
//!
//! The topic is the record of that, so nothing is stored for it, and every loader of a job reads the same.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use routineload_core::{
    Fault, Offset, OffsetRange, Partition, Reason, TopicKey, checkpoint::marker::Marker,
    topic::Record,
};
use routineload_format::{
    ChangeEvent, Encoder, MAX_TOMBSTONE_DISTANCE, Observation, Purpose, StreamSample,
};
use tokio::runtime::Handle;

use super::{
    messages::Messages,
    table::{MessageError, Table},
};
use crate::kafka::{Flow, Polled, Reader};

/// The messages to read on each side of the job's position, over all partitions. The second is
/// for a topic in which the first holds no earlier event that the job selects.
const SAMPLE_SIZES: [i64; 2] = [256, 16_384];
const MAX_EVENTS: usize = 1024;
const POLL_WAIT: Duration = Duration::from_millis(50);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

/// A reader for such messages. Use it on a blocking thread.
pub struct Lookback<'a> {
    table: &'a Table,
    messages: Messages,
    encoder: Encoder,
    /// The batch's partition. Errors in the other partitions are ignored.
    partition: Partition,
}

impl<'a> Lookback<'a> {
    pub fn new(table: &'a Table, partition: Partition) -> Result<Self, Fault> {
        let purpose = Purpose::Lookback(table.history.clone());
        let schema = Handle::current().block_on(table.schema())?;
        let job = &table.job;
        Ok(Self {
            table,
            messages: Messages::Kafka(Reader::connect(&job.plan.source)?, table.filter(None)?),
            encoder: table.new_encoder(&schema)?.with_purpose(purpose),
            partition,
        })
    }

    /// Adds the delete events just before `offset` to the table's history.
    pub fn deletes_before(mut self, offset: Offset) -> Result<(), Fault> {
        let partition = self.partition;
        let watermarks =
            Handle::current().block_on(self.table.job.kafka.watermarks(&[partition]))?;
        let start = watermarks
            .get(&partition)
            .map_or(0, |watermarks| watermarks.start);
        let range = OffsetRange {
            partition,
            start: start.max(offset - MAX_TOMBSTONE_DISTANCE as i64),
            end: offset,
        };
        self.read(&[range], |_, _| {})
    }

    /// Reads the events on each side of the job's position.
    pub fn sample(mut self) -> Result<StreamSample, Fault> {
        let kafka = &self.table.job.kafka;
        let (watermarks, stored) = Handle::current().block_on(async {
            let count = kafka.topic().await?.partitions;
            let partitions: Vec<_> = TopicKey::ONLY.partitions(count).collect();
            Ok::<_, Fault>((
                kafka.watermarks(&partitions).await?,
                kafka.committed_offsets(count).await?,
            ))
        })?;
        let mut offsets = BTreeMap::new();
        for (&partition, at) in &stored {
            let mut offset = at.offset;
            if let Some((_, key)) = &self.table.routed
                && let Some(tables) = Marker::read(partition, at)?.and_then(|marker| marker.tables)
            {
                offset = tables.progress.offset_of(key);
            }
            offsets.insert(partition, offset);
        }
        let position = |partition| {
            let watermarks = watermarks[&partition];
            let stored = offsets.get(&partition).copied().unwrap_or(0);
            stored.min(watermarks.end).max(watermarks.start)
        };
        let mut sample = StreamSample {
            target: self.table.job.plan.destination.table.clone(),
            has_earlier_messages: watermarks
                .iter()
                .any(|(&p, watermarks)| position(p) > watermarks.start),
            ..StreamSample::default()
        };
        let mut earlier: Vec<(ChangeEvent, Option<i64>)> = Vec::new();
        for (round, size) in SAMPLE_SIZES.into_iter().enumerate() {
            let each = (size / watermarks.len().max(1) as i64).max(1);
            let ahead = if round == 0 { each } else { 0 };
            let ranges = watermarks
                .iter()
                .map(|(&partition, watermarks)| OffsetRange {
                    partition,
                    start: watermarks.start.max(position(partition) - each),
                    end: watermarks.end.min(position(partition) + ahead),
                });
            self.read(&ranges.collect::<Vec<_>>(), |record, event| {
                if record.offset < position(record.partition) {
                    earlier.retain(|(old, _)| old != event);
                    if earlier.len() < MAX_EVENTS {
                        earlier.push((event.clone(), record.extras.timestamp()));
                    }
                } else if sample.upcoming.len() < MAX_EVENTS && !sample.upcoming.contains(event) {
                    sample.upcoming.push(event.clone());
                }
            })?;
            if !earlier.is_empty() || !sample.has_earlier_messages {
                break;
            }
        }
        earlier.sort_by_key(|(_, time)| *time);
        sample.earlier = earlier.into_iter().map(|(event, _)| event).collect();
        Ok(sample)
    }

    /// Calls `visit` for each change event that the job would load.
    fn read(
        &mut self,
        ranges: &[OffsetRange],
        mut visit: impl FnMut(&Record<'_>, &ChangeEvent),
    ) -> Result<(), Fault> {
        let ranges: Vec<_> = ranges.iter().filter(|r| !r.is_empty()).copied().collect();
        let (table, encoder) = (self.table, &mut self.encoder);
        let (mut rows, mut failure) = (Vec::new(), None);
        let mut take = |record: &Record<'_>| {
            rows.clear();
            // A skipped delete is read too, so that its tombstone is no surprise.
            let outcome = table.encode(encoder, record, &mut rows);
            let errors = &table.job.plan.errors;
            let mut skipped = errors
                .skip
                .iter()
                .chain(errors.skip_by_topic_id.values().flatten());
            if skipped.any(|skip| skip.contains(record.partition, record.offset)) {
                return Flow::Take;
            }
            if let Err(MessageError::Fault(fault)) = outcome {
                failure = Some(fault);
                return Flow::StopAll;
            }
            for observation in encoder.observations() {
                if let Observation::ChangeEvent(event) = observation {
                    visit(record, event);
                }
            }
            Flow::Take
        };
        let (mut scan, mut progress_at) = (self.messages.scan(&ranges), Instant::now());
        loop {
            match scan.poll(POLL_WAIT, &mut take) {
                Polled::Done => break,
                Polled::More => progress_at = Instant::now(),
                Polled::Idle if progress_at.elapsed() > FETCH_TIMEOUT => scan.time_out(),
                Polled::Idle => {}
            }
        }
        let own = scan
            .progress()
            .remove(&self.partition)
            .and_then(|range| Some(range.failure?.fault));
        // Messages that are gone or unreadable would be so at every try.
        let own = own
            .filter(|fault| matches!(fault.reason, Reason::KafkaUnreachable | Reason::KafkaBusy));
        failure.or(own).map_or(Ok(()), Err)
    }
}
