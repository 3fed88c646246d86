//! Reads a batch's ranges on a blocking thread, and keeps track of how far each partition gets.

use std::{
    collections::{BTreeMap, VecDeque},
    thread,
    time::{Duration, Instant},
};

use routineload_core::{
    Fault, OffsetRange, Partition,
    ddl::SourceSchema,
    fault::one_line,
    topic::Record,
    txn::{PartitionProgress, Reached, Stop, Streamed},
    wire::report::{BatchTime, ClosedBy, Reject},
};

use super::{dlq::DlqBuffer, load::Load, messages::Messages};
use crate::kafka::{self, Cause, Flow, Polled, RangeFailure, RangeProgress, Reader};

/// How many bad rows are kept for status.
const REJECTS_KEPT: usize = 10;
const MAX_REASON_BYTES: usize = 500;
/// How soon a waiting reader notices that it should stop.
const POLL_WAIT: Duration = Duration::from_millis(50);
/// Partitions that deliver nothing for this long are left for a later batch, so that they hold no slot.
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest that one batch is read, which is well within the load's timeout on the server.
const MAX_READ_TIME: Duration = Duration::from_mins(2);

/// What one batch read and sent.
#[derive(Default)]
pub struct BatchStats {
    pub streamed: Streamed,
    pub messages: u64,
    pub rows: u64,
    /// Messages that gave no row because of `select`.
    pub unselected: u64,
    /// Messages that the routes ignore.
    pub ignored: u64,
    /// The latest bad rows.
    pub rejects: VecDeque<Reject>,
    /// The dead letters that Kafka has not acknowledged yet.
    pub dead_letters: DlqBuffer,
    /// The memory to allow for the fetched messages of such a batch.
    pub reader_memory: u64,
    /// `None` if nothing was fetched.
    pub read_with: Option<ReadWith>,
    /// Set if the batch ended before its ranges did.
    pub cut_by: Option<ClosedBy>,
    /// Set if it ended at a message for which the table must be created or altered.
    pub table_change: Option<Box<SourceSchema>>,
    pub time: BatchTime,
    /// Set if the body must not be completed.
    pub failure: Option<Fault>,
}

/// The reader that fetched a batch.
pub enum ReadWith {
    Direct,
    /// With the reason.
    Librdkafka(String),
}

/// What a batch's messages are read into.
pub trait Sink {
    /// How long to sleep once librdkafka's queue is empty. A sink that is faster than librdkafka would otherwise
    /// free each response's messages while that is still being parsed, and the two threads would contend for
    /// its reference count.
    const IDLE_SLEEP: Duration = Duration::ZERO;

    /// Whether it takes no more messages.
    fn is_closed(&mut self) -> bool;
    fn visit(&mut self, record: &Record<'_>, batch: &mut BatchReader<'_>) -> Flow;
}

/// The progress of one batch while it is read.
pub struct BatchReader<'a> {
    load: &'a Load,
    partitions: Vec<PartitionProgress>,
    /// The index of the last message's partition, since messages come in runs of one partition.
    current: usize,
    pub stats: BatchStats,
}

impl<'a> BatchReader<'a> {
    /// Passes the load's messages to `sink`, until either has no more.
    pub fn read<S: Sink>(load: &'a Load, messages: &mut Messages, sink: &mut S) -> BatchStats {
        let mut batch = Self {
            load,
            partitions: PartitionProgress::of(&load.order, &load.table.job.plan.errors.on_bad_row),
            current: 0,
            stats: BatchStats::default(),
        };
        let began = Instant::now();
        let mut scan = messages.resume(&load.order.ranges, &load.order.leader_epochs);
        let mut idle = Duration::ZERO;
        while !sink.is_closed() {
            if load.control.cut_short.is_cancelled() || began.elapsed() > MAX_READ_TIME {
                batch.stats.cut_by = Some(ClosedBy::Flush);
                break;
            }
            let mut polled = scan.poll(Duration::ZERO, |record| sink.visit(record, &mut batch));
            if polled == Polled::Idle {
                let waiting = Instant::now();
                if scan.is_librdkafka() {
                    thread::sleep(S::IDLE_SLEEP);
                }
                polled = scan.poll(POLL_WAIT, |record| sink.visit(record, &mut batch));
                batch.stats.time.kafka += waiting.elapsed();
                idle += waiting.elapsed();
            }
            match polled {
                Polled::Done => break,
                Polled::More => idle = Duration::ZERO,
                Polled::Idle if idle > FETCH_TIMEOUT => scan.time_out(),
                Polled::Idle => {}
            }
        }
        let read = scan.progress();
        batch.stats.reader_memory = scan.memory();
        drop(scan);
        batch.record_positions(read, messages.reader());
        batch.stats
    }

    /// Makes a message's partition the current one. Returns false if the batch does not have it.
    #[inline]
    pub fn turn_to(&mut self, partition: Partition) -> bool {
        if self.partitions[self.current].partition() == partition {
            return true;
        }
        let found = self
            .partitions
            .iter()
            .position(|p| p.partition() == partition);
        self.current = found.unwrap_or(self.current);
        found.is_some()
    }

    #[inline]
    pub fn current(&mut self) -> &mut PartitionProgress {
        &mut self.partitions[self.current]
    }

    /// Halts a message's partition at it.
    #[cold]
    pub fn halt(&mut self, record: &Record<'_>, fault: Fault) -> Flow {
        self.stats.streamed.stops.push(Stop {
            partition: record.partition,
            offset: record.offset,
            fault,
        });
        Flow::StopPartition
    }

    /// Fails the whole batch, for a cause that is not the message's.
    #[cold]
    pub fn fail(&mut self, fault: Fault) -> Flow {
        self.stats.failure = Some(fault);
        Flow::StopAll
    }

    /// Leaves a message out if the job's policy allows that, and halts its partition if not.
    #[cold]
    pub fn on_bad_row(&mut self, record: &Record<'_>, reason: &str) -> Flow {
        let (partition, offset) = (record.partition, record.offset);
        let reason = one_line(reason, MAX_REASON_BYTES);
        let flow = match self.partitions[self.current].on_bad_row(offset, &reason) {
            Ok(None) => Flow::Take,
            Ok(Some(sequence)) => {
                let (job, topic_id) = (&self.load.table.job, self.load.topic_id.as_deref());
                let dead_letter = job.dlq_record(record, topic_id, reason.clone(), sequence);
                self.stats
                    .dead_letters
                    .push(dead_letter, (partition, offset));
                Flow::Take
            }
            Err(stop) => {
                self.stats.streamed.stops.push(stop);
                Flow::StopPartition
            }
        };
        if self.stats.rejects.len() == REJECTS_KEPT {
            self.stats.rejects.pop_front();
        }
        self.stats.rejects.push_back(Reject {
            partition,
            offset,
            reason,
        });
        flow
    }

    /// Records how far each partition got, and what kept one from moving at all.
    fn record_positions(
        &mut self,
        mut read: BTreeMap<Partition, RangeProgress>,
        mut reader: Option<&mut Reader>,
    ) {
        let streamed = &mut self.stats.streamed;
        for progress in &mut self.partitions {
            let OffsetRange {
                partition, start, ..
            } = progress.range();
            let read = read.remove(&partition).unwrap_or(RangeProgress::at(start));
            let end = match &read.failure {
                Some(failure) if failure.cause.is_unreadable() => {
                    progress.on_unreadable(read.position)
                }
                _ => read.position,
            };
            let reached = Reached {
                leader_epoch: read.leader_epoch.filter(|_| end == read.position),
                ..progress.reached(end)
            };
            streamed.reached.insert(partition, reached);
            if let Some(reader) = reader.as_deref().filter(|_| end > start) {
                let why = reader.fallback_reason().map(str::to_owned);
                self.stats.read_with = Some(why.map_or(ReadWith::Direct, ReadWith::Librdkafka));
            }
            let Some(RangeFailure { fault, cause }) = read.failure.filter(|_| end == start) else {
                continue;
            };
            let unreadable_to = match (cause, &mut reader) {
                (Cause::UnreadableTo(end), _) => Ok(end),
                (Cause::UnreadableBatchAt(first), Some(reader)) => {
                    kafka::end_of_record_batch(reader, partition, first, start)
                }
                (Cause::TruncatedTo(end), _) => {
                    streamed.truncated_to.insert(partition, end);
                    Err(fault.clone())
                }
                _ => Err(fault.clone()),
            };
            match unreadable_to {
                Ok(end) => {
                    let range = OffsetRange {
                        partition,
                        start,
                        end,
                    };
                    streamed.stops.push(Stop::unreadable(range, &fault));
                }
                Err(fault) => streamed.unread.push((partition, fault)),
            }
        }
    }
}
