//! Reads offset ranges with librdkafka, for what the direct reader does not speak. [`super`] documents the
//! methods.

use std::time::{Duration, Instant};

use rdkafka::{
    bindings as sys,
    types::{RDKafkaErrorCode as Code, RDKafkaRespErr},
};
use routineload_core::{
    Fault, Offset, OffsetRange, Partition, Reason,
    config::plan::Source,
    schedule::memory::QUEUE_BYTES,
    topic::{Flow, Polled, Record},
};

use super::{
    Cause, RangeFailure, RangeProgress,
    fetch_size::{self, FetchSize},
    fetcher::{Fetcher, MEMORY_PROPERTIES, Message, Settings},
};
use crate::kafka::errors::from_code;

/// How long a scan goes without a message before it turns statistics on, to see whether librdkafka is skipping
/// aborted records.
const IDLE_BEFORE_STATISTICS: Duration = Duration::from_secs(2);

pub struct Reader {
    source: Source,
    fetcher: Fetcher,
    /// The adaptive fetch size. `None` if the job sets any of [`MEMORY_PROPERTIES`] itself.
    fetch_size: Option<FetchSize>,
}

impl Reader {
    pub fn connect(source: &Source) -> Result<Self, Fault> {
        let is_set = MEMORY_PROPERTIES
            .iter()
            .any(|&name| source.properties.contains_key(name));
        let fetch_size = (!is_set).then(FetchSize::default);
        Ok(Self {
            fetcher: Fetcher::connect(source, settings(fetch_size, false))?,
            source: source.clone(),
            fetch_size,
        })
    }

    pub fn set_topic(&mut self, topic: &str) -> Result<(), Fault> {
        if self.source.topic != topic {
            self.fetcher.set_topic(topic)?;
            topic.clone_into(&mut self.source.topic);
        }
        Ok(())
    }

    pub fn scan(&mut self, ranges: &[OffsetRange]) -> Scan<'_> {
        if let Some(size) = &mut self.fetch_size {
            size.begin_scan();
        }
        let cursor = |&range: &OffsetRange| Cursor {
            range,
            position: range.start,
            open: false,
            failure: None,
        };
        let mut scan = Scan {
            reader: self,
            cursors: ranges.iter().map(cursor).collect(),
            open: 0,
            idle_since: None,
            queue_peak: 0,
        };
        let unread = (0..ranges.len()).filter(|&index| !ranges[index].is_empty());
        scan.start(unread.collect(), false);
        scan.cursors.sort_by_key(|cursor| cursor.range.partition);
        scan
    }

    /// Replaces the client if its settings differ from those needed now. Every partition must be stopped first.
    fn configure(&mut self, statistics: bool) -> Result<(), Fault> {
        let wanted = settings(self.fetch_size, statistics);
        if wanted != self.fetcher.settings {
            let new = Fetcher::connect(&self.source, wanted)?;
            let old = std::mem::replace(&mut self.fetcher, new);
            old.discard_queued();
            // Closing a client can block on the network.
            let _ = std::thread::Builder::new().spawn(move || drop(old));
        }
        // An OAuth token request may be queued.
        self.fetcher.serve_events();
        Ok(())
    }
}

fn settings(size: Option<FetchSize>, statistics: bool) -> Settings {
    Settings {
        fetch_bytes: size.map_or(fetch_size::MAX_BYTES, |size| size.bytes()),
        statistics,
    }
}

/// A scan's progress through one partition's range.
struct Cursor {
    range: OffsetRange,
    /// The next offset to deliver.
    position: Offset,
    /// Whether the partition is being fetched.
    open: bool,
    /// The error that ended the range early.
    failure: Option<RangeFailure>,
}

pub struct Scan<'a> {
    reader: &'a mut Reader,
    /// One cursor for each range, sorted by partition.
    cursors: Vec<Cursor>,
    /// The number of open cursors.
    open: usize,
    idle_since: Option<Instant>,
    queue_peak: u64,
}

impl Scan<'_> {
    pub fn poll(&mut self, wait: Duration, visit: &mut dyn FnMut(&Record<'_>) -> Flow) -> Polled {
        if self.open == 0 {
            return Polled::Done;
        }
        let messages = self.reader.fetcher.receive(wait);
        if !messages.is_empty() {
            self.idle_since = None;
            let count = messages.len();
            let queued = self.reader.fetcher.queued();
            let bytes = self.deliver(messages, visit);
            self.measure(count, bytes, queued);
        } else if !self.skip_aborted_records() {
            return Polled::Idle;
        }
        if self.open == 0 {
            Polled::Done
        } else {
            Polled::More
        }
    }

    /// Passes messages to `visit` and advances the cursors. Returns the total size of the messages' keys and
    /// values.
    fn deliver(
        &mut self,
        messages: Vec<Message>,
        mut visit: impl FnMut(&Record<'_>) -> Flow,
    ) -> usize {
        let mut index = 0;
        let mut bytes = 0;
        for message in messages {
            let raw = message.raw();
            bytes += raw.len + raw.key_len;
            if self.reader.fetcher.is_of_other_topic(raw) {
                continue;
            }
            if self.cursors[index].range.partition != raw.partition.into() {
                match self
                    .cursors
                    .binary_search_by_key(&raw.partition, |c| c.range.partition.number)
                {
                    Ok(found) => index = found,
                    Err(_) => continue,
                }
            }
            let cursor = &mut self.cursors[index];
            if !cursor.open {
                continue;
            }
            if raw.err != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
                self.end_on_error(index, raw);
                continue;
            }
            if raw.offset < cursor.position {
                continue;
            }
            cursor.position = raw.offset.min(cursor.range.end);
            let flow = if raw.offset < cursor.range.end {
                visit(&message.record())
            } else {
                Flow::StopPartition
            };
            match flow {
                Flow::Take => {
                    cursor.position += 1;
                    if cursor.position == cursor.range.end {
                        self.close(index);
                    }
                }
                Flow::StopPartition => self.close(index),
                Flow::StopAll => self.close_all(),
            }
        }
        bytes
    }

    /// Estimates the queue's memory and adapts the fetch size to it. The `queued` messages are assumed to have
    /// the same average size as the `count` that were just received.
    fn measure(&mut self, count: usize, bytes: usize, queued: usize) {
        let received = fetch_size::memory(count, bytes);
        // One message is too small a sample for a long queue, and the next poll receives more of them.
        let held = match count {
            1 => received,
            _ => received + received / count as u64 * queued as u64,
        };
        self.queue_peak = self.queue_peak.max(held);
        if self.adapt_fetch_size(|size| size.observe(received, held)) && self.open > 0 {
            self.restart(false);
        }
    }

    /// Applies an observation to the fetch size, unless the job sets its own. Returns whether the size changed.
    fn adapt_fetch_size(&mut self, observe: impl FnOnce(&mut FetchSize)) -> bool {
        self.reader.fetch_size.as_mut().is_some_and(|size| {
            let before = size.bytes();
            observe(size);
            size.bytes() != before
        })
    }

    /// Advances the cursors past aborted records. librdkafka skips those silently, and only its statistics tell
    /// that from a broker that does not answer. Returns whether the scan made progress or was restarted.
    fn skip_aborted_records(&mut self) -> bool {
        let fetcher = &self.reader.fetcher;
        fetcher.serve_events();
        if !fetcher.settings.statistics {
            let since = self.idle_since.get_or_insert_with(Instant::now);
            let is_due = since.elapsed() > IDLE_BEFORE_STATISTICS;
            if is_due {
                self.adapt_fetch_size(FetchSize::observe_silence);
                self.restart(true);
            }
            return is_due;
        }
        // This client has served no other scan. So if its queue is empty after the positions were
        // taken, every message below them has been delivered.
        let positions = fetcher.positions();
        if fetcher.queued() > 0 {
            return false;
        }
        let mut has_moved = false;
        for index in 0..self.cursors.len() {
            let cursor = &mut self.cursors[index];
            if let Some(&fetched) = positions.get(&cursor.range.partition)
                && cursor.open
                && fetched > cursor.position
            {
                has_moved = true;
                cursor.position = fetched.min(cursor.range.end);
                if cursor.position == cursor.range.end {
                    self.close(index);
                }
            }
        }
        if has_moved && self.adapt_fetch_size(FetchSize::observe_empty_fetches) && self.open > 0 {
            self.restart(true);
        }
        has_moved
    }

    /// Continues from the current positions, on a client with new settings.
    fn restart(&mut self, statistics: bool) {
        let open = (0..self.cursors.len()).filter(|&index| self.cursors[index].open);
        let open = open.collect();
        self.close_all();
        self.start(open, statistics);
    }

    /// Starts fetching for the cursors at `indexes`. A cursor that cannot start records the failure.
    fn start(&mut self, indexes: Vec<usize>, statistics: bool) {
        let configured = self.reader.configure(statistics);
        for index in indexes {
            let cursor = &mut self.cursors[index];
            let Cursor {
                range, position, ..
            } = *cursor;
            cursor.open =
                configured.is_ok() && self.reader.fetcher.start(range.partition, position);
            self.open += usize::from(cursor.open);
            if !cursor.open {
                let refused = || from_code(Code::InvalidArgument, format_args!("to read {range}"));
                cursor.failure = Some(configured.clone().err().unwrap_or_else(refused).into());
            }
        }
    }

    /// Ends a range at an error or at the end of its partition. Every error ends the range, because after some
    /// errors librdkafka would continue past the messages that it could not read.
    fn end_on_error(&mut self, index: usize, raw: &sys::rd_kafka_message_t) {
        let cursor = &mut self.cursors[index];
        let (code, is_end) = match raw.err.into() {
            Code::PartitionEOF => (Code::OffsetNotAvailable, true),
            code => (code, false),
        };
        let is_unreadable = from_code(code, "").reason == Reason::KafkaDataUnreadable;
        // These two events arrive in log order, after every message below their offset.
        if is_end || is_unreadable {
            cursor.position = raw.offset.clamp(cursor.position, cursor.range.end);
        }
        if cursor.position < cursor.range.end {
            let action = format_args!(
                "to read partition {} at offset {}",
                raw.partition, cursor.position
            );
            cursor.failure = Some(RangeFailure {
                fault: self.reader.fetcher.fault(code, action),
                cause: if is_unreadable {
                    Cause::UnreadableBatchAt(raw.offset)
                } else {
                    Cause::Other
                },
            });
        }
        self.close(index);
    }

    fn close(&mut self, index: usize) {
        let cursor = &mut self.cursors[index];
        if std::mem::take(&mut cursor.open) {
            self.open -= 1;
            self.reader.fetcher.stop(cursor.range.partition);
        }
    }

    fn close_all(&mut self) {
        for index in 0..self.cursors.len() {
            self.close(index);
        }
    }

    pub fn progress(&self) -> impl Iterator<Item = (Partition, RangeProgress)> {
        self.cursors.iter().map(|cursor| {
            let progress = RangeProgress {
                failure: cursor.failure.clone(),
                ..RangeProgress::at(cursor.position)
            };
            (cursor.range.partition, progress)
        })
    }

    /// The next scan's queue may grow to [`QUEUE_BYTES`], however small this one's was.
    pub fn memory(&self) -> u64 {
        match self.queue_peak {
            0 => 0,
            peak => peak.max(QUEUE_BYTES),
        }
    }

    pub fn time_out(&mut self) {
        let fault = self
            .reader
            .fetcher
            .fault(Code::OperationTimedOut, "to deliver messages");
        for cursor in self.cursors.iter_mut().filter(|cursor| cursor.open) {
            cursor.failure = Some(fault.clone().into());
        }
        self.close_all();
    }
}

impl Drop for Scan<'_> {
    fn drop(&mut self) {
        self.close_all();
        self.reader.fetcher.discard_queued();
        // Turn statistics off, since they would pile up in a client that nothing polls. If this fails, the
        // next scan reports why.
        let _ = self.reader.configure(false);
    }
}
