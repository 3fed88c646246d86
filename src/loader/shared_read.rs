//! A shared read: takes a range of a mixed topic into memory, sorted by table, for the tables' loads.
//!
//! It loads nothing itself. It deals only with the messages that have no table.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use routineload_core::{
    Fault, JobPlan, OffsetRange, Partition, Reason, TableKey,
    config::{routing::MAX_TABLES, select::Subject},
    fault::one_line,
    topic::Record,
    txn::{Disposition, DlqStatus, LoadResult},
    wire::report::ClosedBy,
};
use routineload_format::{Target, Unrouted};

use super::{
    attempt::Attempt,
    batch_reader::{BatchReader, BatchStats, Sink},
    job::{Job, redriven_record},
    load::Load,
    messages::{MAX_PASSED_BYTES, Messages},
    read_buffer::{ReadBuffer, encode_extras},
    table_filter::BatchRouter,
};
use crate::{
    kafka::{Flow, Reader},
    message_router::MessageRouter,
};

/// The messages of one shared read.
#[derive(Default)]
pub struct SharedMessages {
    /// The offsets that were read.
    ranges: Vec<OffsetRange>,
    by_table: BTreeMap<TableKey, Arc<ReadBuffer>>,
}

impl SharedMessages {
    /// A table's messages, if all of those in `ranges` are here.
    pub fn of(&self, table: &TableKey, ranges: &[OffsetRange]) -> Option<Arc<ReadBuffer>> {
        let is_read = |wanted: &OffsetRange| {
            let mut read = self
                .ranges
                .iter()
                .filter(|r| r.partition == wanted.partition);
            wanted.is_empty()
                || read.any(|read| read.start <= wanted.start && wanted.end <= read.end)
        };
        let messages = || self.by_table.get(table).cloned().unwrap_or_default();
        ranges.iter().all(is_read).then(messages)
    }
}

/// What happened in one shared read.
pub struct SharedRead {
    pub attempt: Attempt,
    pub messages: SharedMessages,
    /// For the next read.
    pub router: Option<MessageRouter>,
}

impl Load {
    /// Runs this load as a shared read, with an idle reader and router or with new ones.
    pub async fn read_shared(
        self,
        reader: Option<Reader>,
        router: Option<MessageRouter>,
    ) -> SharedRead {
        let load = self.clone();
        let sorted = tokio::task::spawn_blocking(move || sort(&load, reader, router)).await;
        let sorted = sorted.unwrap_or_else(|panic| Err(Fault::new(Reason::Unknown, panic)));
        let mut read = sorted.unwrap_or_else(|fault| SharedRead {
            attempt: Attempt::without_load(
                None,
                BatchStats::default(),
                LoadResult::NotStarted(fault),
            ),
            messages: SharedMessages::default(),
            router: None,
        });
        let Attempt { stats, result, .. } = &mut read.attempt;
        if result.is_success() && stats.failure.is_none() {
            stats.failure = self.check_topic().await.err();
        }
        if let Some(fault) = stats.failure.take() {
            *result = LoadResult::NotStarted(fault);
        } else if let Err(fault) = self.write_dead_letters(stats).await {
            stats.streamed.dlq = DlqStatus::Failed(fault);
        }
        read
    }
}

/// Reads the ranges, on a blocking thread.
fn sort(
    load: &Load,
    reader: Option<Reader>,
    router: Option<MessageRouter>,
) -> Result<SharedRead, Fault> {
    let (job, began) = (&load.table.job, Instant::now());
    let mut sorter = Sorter {
        load,
        router: BatchRouter::new(job.clone(), Some(&load.order), router)?,
        tables: Vec::new(),
        extras: reads_extras(job).then(Vec::new),
        messages: 0,
        bytes: 0,
        memory: 0,
    };
    let mut messages = Messages::Kafka(load.reader(reader)?, None);
    let mut stats = BatchReader::read(load, &mut messages, &mut sorter);
    stats.time.encode = began.elapsed().saturating_sub(stats.time.kafka);

    let reached = |range: &OffsetRange| {
        let end = stats.streamed.reached.get(&range.partition)?.end;
        Some(OffsetRange { end, ..*range })
    };
    let mut shared = SharedMessages {
        ranges: load.order.ranges.iter().filter_map(reached).collect(),
        by_table: BTreeMap::new(),
    };
    let router = sorter.router.router;
    for (index, table) in sorter.tables.into_iter().enumerate() {
        if let Some(table) = table {
            let key = router.table(index);
            stats.streamed.tables.insert(key.clone(), table.partitions);
            shared.by_table.insert(key.clone(), table.buffer.into());
        }
    }
    Ok(SharedRead {
        attempt: Attempt::without_load(messages.into_reader(), stats, LoadResult::Empty),
        messages: shared,
        router: Some(router),
    })
}

/// Whether a table's load needs a message's timestamp or headers, which are costly to read.
fn reads_extras(job: &Job) -> bool {
    let JobPlan { rows, errors, .. } = &job.plan;
    let metadata = &rows.metadata;
    errors.on_bad_row.dead_letter_topic().is_some()
        || metadata.timestamp.is_some()
        || metadata.timestamp_millis.is_some()
        || !metadata.headers.is_empty()
        || rows.decodes_by_headers()
        || rows
            .select
            .iter()
            .any(|s| matches!(s.subject, Subject::Header(_)))
}

/// Copies each message into its table's buffer.
struct Sorter<'a> {
    load: &'a Load,
    router: BatchRouter,
    /// By the router's index of the table.
    tables: Vec<Option<SortedTable>>,
    /// The buffer for a message's timestamp and headers, if they are kept.
    extras: Option<Vec<u8>>,
    messages: u64,
    /// The bytes of all values read, and the memory that the copies take.
    bytes: u64,
    memory: u64,
}

struct SortedTable {
    buffer: ReadBuffer,
    partitions: BTreeSet<Partition>,
    last_partition: Partition,
}

impl Sorter<'_> {
    #[inline]
    fn limit_reached(&self, stats: &BatchStats) -> Option<ClosedBy> {
        let Job {
            plan,
            shared_read_bytes,
            ..
        } = &*self.load.table.job;
        if self.messages >= plan.batch.max_rows {
            return Some(ClosedBy::Rows);
        }
        let is_full = self.memory >= *shared_read_bytes
            || self.bytes >= plan.batch.max_bytes.min(MAX_PASSED_BYTES as u64)
            || stats.dead_letters.is_full();
        is_full.then_some(ClosedBy::Bytes)
    }

    #[inline]
    fn keep(&mut self, index: usize, record: &Record<'_>, batch: &mut BatchReader<'_>) -> Flow {
        let Some(Some(table)) = self.tables.get_mut(index) else {
            return self.keep_first(index, record, batch);
        };
        if std::mem::replace(&mut table.last_partition, record.partition) != record.partition {
            table.partitions.insert(record.partition);
        }
        if let Some(extras) = &mut self.extras {
            encode_extras(record, extras);
        }
        self.memory += table
            .buffer
            .push(record, self.extras.as_deref().unwrap_or_default()) as u64;
        Flow::Take
    }

    /// Takes a table's first message in this read.
    #[cold]
    fn keep_first(
        &mut self,
        index: usize,
        record: &Record<'_>,
        batch: &mut BatchReader<'_>,
    ) -> Flow {
        let (job, key) = (&self.load.table.job, self.router.router.table(index));
        let mut only = job.redrive.iter().flat_map(|selection| &selection.table);
        if only.any(|only| **only != *key.table) {
            return match redriven_record(record) {
                Ok(dead_letter) => batch.on_bad_row(record, &dead_letter.reason),
                Err(fault) => batch.fail(fault),
            };
        }
        if !job.tables.admit(&key.table) {
            let message = format_args!(
                "partition {} offset {} is routed to table {key}, and the job already has its limit of {MAX_TABLES} tables",
                record.partition, record.offset
            );
            return batch.halt(record, Fault::new(Reason::TooManyTables, message));
        }
        self.tables
            .resize_with(self.tables.len().max(index + 1), || None);
        self.tables[index] = Some(SortedTable {
            buffer: ReadBuffer::default(),
            partitions: [record.partition].into(),
            last_partition: record.partition,
        });
        self.keep(index, record, batch)
    }

    #[cold]
    fn on_unrouted(
        &mut self,
        why: Unrouted,
        record: &Record<'_>,
        batch: &mut BatchReader<'_>,
    ) -> Flow {
        match self.router.needs_no_table(record) {
            Err(fault) => return batch.fail(fault),
            Ok(true) => return Flow::Take,
            Ok(false)
                if matches!(why, Unrouted::UnusableSchema(_)) && self.router.has_passed(record) =>
            {
                return Flow::Take;
            }
            Ok(false) => {}
        }
        match (batch.current().on_message(record.offset), why) {
            (Disposition::Skip, _) => Flow::Take,
            (_, Unrouted::BadRow(why) | Unrouted::UnusableSchema(why)) => {
                batch.on_bad_row(record, &why)
            }
            (_, Unrouted::NoRoute(value)) => {
                let message = format_args!(
                    "partition {} is held at offset {}: no route matches {}",
                    record.partition,
                    record.offset,
                    one_line(&format!("{value:?}"), 300)
                );
                batch.halt(record, Fault::new(Reason::NoRoute, message))
            }
        }
    }
}

impl Sink for Sorter<'_> {
    const IDLE_SLEEP: Duration = Duration::from_millis(2);

    fn is_closed(&mut self) -> bool {
        self.load.control.cancel.is_cancelled()
    }

    #[inline]
    fn visit(&mut self, record: &Record<'_>, batch: &mut BatchReader<'_>) -> Flow {
        if let Some(limit) = self.limit_reached(&batch.stats) {
            batch.stats.cut_by = Some(limit);
            return Flow::StopAll;
        }
        if !batch.turn_to(record.partition) {
            return Flow::StopPartition;
        }
        let size = record.value.map_or(0, <[u8]>::len) as u64;
        self.messages += 1;
        self.bytes += size;
        // A table counts its own messages, when it loads them.
        let flow = match self.router.route(record) {
            Ok(Target::Table(index)) => return self.keep(index, record, batch),
            Ok(Target::Done) => return Flow::Take,
            Ok(Target::Ignored) => {
                batch.stats.ignored += 1;
                Flow::Take
            }
            Ok(Target::Unrouted(why)) => self.on_unrouted(*why, record, batch),
            Err(fault) => batch.fail(fault),
        };
        if flow == Flow::Take {
            batch.stats.messages += 1;
            batch.stats.streamed.bytes += size;
        }
        flow
    }
}
