//! Runs one load: streams the batch, looks for rejected rows if there are any, and writes its dead letters.
//!
//! It only reports what happened. The coordinator decides whether offsets may move.

use std::{sync::Arc, time::Instant};

use routineload_core::{
    Fault, Reason,
    config::rows::Layout,
    txn::{DlqStatus, LoadResult},
    warehouse::{CommitMode, Txn},
};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{
    batch_reader::BatchStats,
    bisector,
    body::{BodySender, Uploaded},
    job::Job,
    load::{Lane, Load},
    messages::Messages,
    read_buffer::ReadBuffer,
    table::TableEncoder,
    writer::BatchWriter,
};
use crate::{
    kafka::Reader,
    warehouse::{LoadFailure, LoadReply},
};

/// What happened in one load.
pub struct Attempt {
    /// `None` if it could not be set up, or its thread panicked.
    pub lane: Option<Lane>,
    /// The reader of a shared read, or of a load that failed before it had a lane.
    pub reader: Option<Reader>,
    pub stats: BatchStats,
    pub result: LoadResult,
    /// The rows loaded, as the warehouse counted them.
    pub rows: u64,
    pub backend: Option<String>,
}

impl Load {
    /// Runs the load with an idle reader and encoder, or with new ones. It needs no reader if its messages
    /// are `in_memory`.
    pub async fn run(
        self,
        in_memory: Option<Arc<ReadBuffer>>,
        mut reader: Option<Reader>,
        encoder: Option<TableEncoder>,
    ) -> Attempt {
        let mut attempt = match self.lane(in_memory, &mut reader, encoder).await {
            Ok(lane) => self.stream(lane).await,
            Err(fault) => Attempt {
                reader,
                ..Attempt::failed(None, BatchStats::default(), fault.into())
            },
        };
        self.bisect(&mut attempt).await;
        let stats = &mut attempt.stats;
        if attempt.result.is_success() {
            if let Err(fault) = self.write_dead_letters(stats).await {
                stats.streamed.dlq = DlqStatus::Failed(fault);
            }
        } else if !stats.dead_letters.is_empty() {
            stats.streamed.dlq = DlqStatus::NotSent;
        }
        if !attempt.result.is_success() || !stats.streamed.stops.is_empty() {
            self.table.forget_schema();
        }
        attempt
    }

    async fn lane(
        &self,
        in_memory: Option<Arc<ReadBuffer>>,
        reader: &mut Option<Reader>,
        encoder: Option<TableEncoder>,
    ) -> Result<Lane, Fault> {
        let encoder = self.table.encoder(encoder).await?;
        let messages = match in_memory {
            Some(buffer) => Messages::Memory(buffer),
            None => Messages::Kafka(
                self.reader(reader.take())?,
                self.table.filter(Some(&self.order))?,
            ),
        };
        Ok(Lane { messages, encoder })
    }

    async fn stream(&self, lane: Lane) -> Attempt {
        let abort = self.control.cancel.child_token();
        // The writer's thread outlives this future if the future is dropped.
        let _guard = abort.clone().drop_guard();
        let body = self.open_request(lane.encoder.encoder.layout().clone(), abort);
        let (lane, mut body, mut stats) = match self.write_batch(lane, body).await {
            Ok(written) => written,
            Err(panic) => {
                // Rows may have been sent, so the label must be aborted.
                let failure = LoadFailure {
                    may_be_open: true,
                    ..Fault::new(Reason::Unknown, panic).into()
                };
                return Attempt::failed(None, BatchStats::default(), failure);
            }
        };
        let dead_letters_first =
            self.commit_mode().stores_dead_letters_first() && !body.is_closed();
        let mut written_at = Instant::now();
        // A shared read has checked the topic for the messages that it took.
        let has_read_kafka = matches!(lane.messages, Messages::Kafka(..));
        let may_complete = async {
            if stats.failure.is_none() && has_read_kafka {
                stats.failure = self.check_topic().await.err();
                stats.time.kafka += written_at.elapsed();
            }
            if stats.failure.is_none() && stats.rows > 0 {
                let began = Instant::now();
                stats.failure = self.table.check_columns(&lane.encoder.schema).await.err();
                stats.time.warehouse += began.elapsed();
            }
            if stats.failure.is_none() && dead_letters_first {
                stats.failure = self.write_dead_letters(&mut stats).await.err();
            }
            written_at = Instant::now();
            stats.failure.is_none()
        };
        let uploaded = body.finish(may_complete).await;
        stats.time.warehouse += written_at.elapsed();

        match (uploaded, stats.failure.take()) {
            (Uploaded::Answered(Ok(reply)), None) => Attempt::accepted(lane, stats, reply),
            (Uploaded::Answered(Err(failure)), _) => Attempt::failed(Some(lane), stats, failure),
            (Uploaded::Nothing, None) => Attempt::empty(lane, stats, None),
            (_, fault) => {
                let failure = LoadFailure {
                    may_be_open: stats.rows > 0,
                    ..fault.unwrap_or_else(cancelled).into()
                };
                Attempt::failed(Some(lane), stats, failure)
            }
        }
    }

    fn open_request(&self, layout: Layout, abort: CancellationToken) -> BodySender {
        let load = self.clone();
        BodySender::new(abort, move |chunks| async move {
            let request = load.request(&layout, load.commit_mode());
            load.table.job.warehouse.load(&request, chunks).await
        })
    }

    fn write_batch(
        &self,
        mut lane: Lane,
        mut body: BodySender,
    ) -> JoinHandle<(Lane, BodySender, BatchStats)> {
        let load = self.clone();
        tokio::task::spawn_blocking(move || {
            let writer = BatchWriter::new(&load, &mut lane.encoder.encoder, &mut body);
            let stats = writer.run(&mut lane.messages);
            (lane, body, stats)
        })
    }

    /// If the warehouse rejected rows, finds them for the next attempt.
    async fn bisect(&self, attempt: &mut Attempt) {
        let LoadResult::Failed { fault, txn } = &mut attempt.result else {
            return;
        };
        if fault.reason != Reason::RowsRejected {
            return;
        }
        let began = Instant::now();
        let Job {
            warehouse, plan, ..
        } = &*self.table.job;
        let failed = Txn {
            label: self.order.label.clone(),
            id: *txn,
        };
        if warehouse
            .discard(&plan.destination.database, &failed)
            .await
            .is_err()
        {
            return;
        }
        let Some(mut lane) = attempt.lane.take() else {
            return;
        };
        let streamed = &mut attempt.stats.streamed;
        let mut ranges = self.order.ranges.clone();
        for range in &mut ranges {
            let stop = streamed
                .stops
                .iter()
                .find(|stop| stop.partition == range.partition);
            range.end = stop.map_or(range.end, |stop| stop.offset);
        }
        let load = self.clone();
        let search = tokio::task::spawn_blocking(move || {
            (bisector::bisect(&load, &mut lane, &ranges), lane)
        });
        match search.await {
            Ok(((found, dry_runs), lane)) => {
                attempt.lane = Some(lane);
                streamed.dry_runs = dry_runs;
                match found {
                    Ok(bisected) => streamed.bisected = bisected,
                    Err(failure) => *fault = failure,
                }
            }
            Err(panic) => {
                // Their number is lost, and one of them may be open.
                streamed.dry_runs = 1;
                *fault = Fault::new(Reason::Unknown, panic);
            }
        }
        attempt.stats.time.warehouse += began.elapsed();
    }

    pub(super) async fn write_dead_letters(&self, stats: &mut BatchStats) -> Result<(), Fault> {
        let began = Instant::now();
        let Job { dlq, plan, .. } = &*self.table.job;
        let writing = dlq.write(plan, &mut stats.dead_letters, &mut stats.streamed);
        let written = self.control.cancel.run_until_cancelled(writing).await;
        stats.time.kafka += began.elapsed();
        written.unwrap_or_else(|| Err(cancelled()))
    }
}

fn cancelled() -> Fault {
    Fault::new(Reason::TransactionAborted, "the load was cancelled")
}

impl Attempt {
    /// The attempt of a shared read.
    pub fn without_load(reader: Option<Reader>, stats: BatchStats, result: LoadResult) -> Self {
        Self {
            lane: None,
            reader,
            stats,
            result,
            rows: 0,
            backend: None,
        }
    }

    fn empty(lane: Lane, stats: BatchStats, backend: Option<String>) -> Self {
        Self {
            lane: Some(lane),
            reader: None,
            stats,
            result: LoadResult::Empty,
            rows: 0,
            backend,
        }
    }

    fn accepted(lane: Lane, stats: BatchStats, reply: LoadReply) -> Self {
        let backend = Some(reply.backend);
        let Some(counts) = reply.counts else {
            return Self::empty(lane, stats, backend);
        };
        // The reply has the say: a server can commit a load that it was only asked to prepare.
        let mode = if reply.committed {
            CommitMode::OnePhase
        } else {
            CommitMode::TwoPhase
        };
        let result = LoadResult::accepted(mode, reply.txn, stats.rows, counts.total, counts.loaded);
        Self {
            lane: Some(lane),
            reader: None,
            stats,
            result,
            rows: counts.loaded,
            backend,
        }
    }

    fn failed(lane: Option<Lane>, stats: BatchStats, failure: LoadFailure) -> Self {
        let LoadFailure {
            fault,
            may_be_open,
            txn,
            backend,
        } = failure;
        let result = if may_be_open {
            LoadResult::Failed { fault, txn }
        } else {
            LoadResult::NotStarted(fault)
        };
        Self {
            lane,
            reader: None,
            stats,
            result,
            rows: 0,
            backend,
        }
    }
}
