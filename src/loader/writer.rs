//! The hot path: encodes a batch's messages and writes them to a request body, on a blocking thread.
//!
//! It holds one chunk at a time and waits while the warehouse is slow. That backpressure keeps memory
//! independent of the batch's size.

#![expect(
    clippy::inline_always,
    reason = "these run for every message, where a call costs more than their work"
)]

use std::time::{Duration, Instant};

use routineload_core::{topic::Record, txn::Disposition, wire::report::ClosedBy};
use routineload_format::{Compressor, Encoder};

use super::{
    batch_reader::{BatchReader, BatchStats, Sink},
    body::BodySender,
    load::Load,
    messages::Messages,
    table::MessageError,
};
use crate::kafka::Flow;

const CHUNK_BYTES: usize = 256 << 10;

/// Writes one batch to one request body.
pub struct BatchWriter<'a> {
    load: &'a Load,
    encoder: &'a mut Encoder,
    compressor: Option<Compressor>,
    body: &'a mut BodySender,
    chunk: Vec<u8>,
    max_messages: u64,
    max_bytes: u64,
    /// How long it has waited for the backend to take chunks.
    waited: Duration,
}

impl<'a> BatchWriter<'a> {
    pub fn new(load: &'a Load, encoder: &'a mut Encoder, body: &'a mut BodySender) -> Self {
        let (plan, order) = (&load.table.job.plan, &load.order);
        encoder.begin(&order.label);
        Self {
            load,
            encoder,
            compressor: Some(Compressor::new(&plan.rows)),
            body,
            // With room for the message that fills it.
            chunk: Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 8),
            max_messages: plan.batch.max_rows,
            max_bytes: plan.batch.max_bytes.min(order.byte_cap.unwrap_or(u64::MAX)),
            waited: Duration::ZERO,
        }
    }

    /// Sends the whole body, but does not complete it.
    pub fn run(mut self, messages: &mut Messages) -> BatchStats {
        let began = Instant::now();
        let mut stats = BatchReader::read(self.load, messages, &mut self);
        if stats.rows > 0 {
            self.flush();
            let tail = self.compressor.take().map(Compressor::finish);
            self.send(tail.unwrap_or_default());
        }
        let time = &mut stats.time;
        time.warehouse = self.waited;
        time.encode = began.elapsed().saturating_sub(time.kafka + time.warehouse);
        stats
    }

    /// The limit that a further message of `size` bytes would exceed. One that is larger than the
    /// limit goes in a batch by itself.
    #[inline(always)]
    fn limit_before(&self, stats: &BatchStats, size: u64) -> Option<ClosedBy> {
        if stats.messages >= self.max_messages {
            return Some(ClosedBy::Rows);
        }
        let is_full = stats.streamed.bytes + size > self.max_bytes || stats.dead_letters.is_full();
        (stats.messages > 0 && is_full).then_some(ClosedBy::Bytes)
    }

    #[inline(always)]
    fn encode(&mut self, record: &Record<'_>, batch: &mut BatchReader<'_>) -> Flow {
        match self
            .load
            .table
            .encode(self.encoder, record, &mut self.chunk)
        {
            Ok(0) => batch.stats.unselected += u64::from(self.encoder.was_unselected()),
            Ok(rows) => {
                batch.stats.rows += u64::from(rows);
                batch.current().on_sent(record.offset);
            }
            Err(MessageError::BadRow(reason)) => return batch.on_bad_row(record, &reason),
            Err(MessageError::Halt(fault)) => return batch.halt(record, fault),
            Err(MessageError::TableChanged) => {
                batch.stats.cut_by = Some(ClosedBy::Flush);
                return Flow::StopAll;
            }
            Err(MessageError::NeedsTableChange(source)) => {
                batch.stats.cut_by = Some(ClosedBy::Flush);
                batch.stats.table_change = Some(source);
                return Flow::StopAll;
            }
            Err(MessageError::Fault(fault)) => return batch.fail(fault),
        }
        Flow::Take
    }

    /// Sends the chunk. Returns whether the load still takes chunks.
    fn flush(&mut self) -> bool {
        let chunk = std::mem::take(&mut self.chunk);
        let compressed = self
            .compressor
            .as_mut()
            .map(|compressor| compressor.push(chunk));
        let Some(buffer) = self.send(compressed.unwrap_or_default()) else {
            return false;
        };
        self.chunk = buffer;
        true
    }

    /// Returns the emptied buffer, or `None` if the load takes no more.
    fn send(&mut self, bytes: Vec<u8>) -> Option<Vec<u8>> {
        if bytes.is_empty() {
            return Some(bytes);
        }
        let waiting = Instant::now();
        let emptied = self.body.write(bytes);
        self.waited += waiting.elapsed();
        emptied
    }
}

impl Sink for BatchWriter<'_> {
    fn is_closed(&mut self) -> bool {
        self.body.is_closed()
    }

    #[inline(always)]
    fn visit(&mut self, record: &Record<'_>, batch: &mut BatchReader<'_>) -> Flow {
        let size = record.value.map_or(0, <[u8]>::len) as u64;
        if let Some(limit) = self.limit_before(&batch.stats, size) {
            batch.stats.cut_by = Some(limit);
            return Flow::StopAll;
        }
        if !batch.turn_to(record.partition) {
            return Flow::StopPartition;
        }
        // Before the message and not after, so that a closed body never leaves a message half counted.
        if self.chunk.len() >= CHUNK_BYTES && !self.flush() {
            return Flow::StopAll;
        }

        let flow = match batch.current().on_message(record.offset) {
            Disposition::Encode => self.encode(record, batch),
            Disposition::Skip => Flow::Take,
            Disposition::BadRow(reason) => batch.on_bad_row(record, &reason),
        };
        if flow == Flow::Take {
            batch.stats.messages += 1;
            batch.stats.streamed.bytes += size;
        }
        flow
    }
}
