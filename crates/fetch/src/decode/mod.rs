//! Decodes record batches into the records that a `read_committed` consumer sees. It does no I/O.

mod batches;
mod buffer;
mod decompress;
mod header;
mod lz4;
mod record;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use batches::{AbortedTransaction, Batches, Extent};
use decompress::Decompressor;
use header::{HEADER_BYTES, Header, NoHeader};
use record::Parsed;
use routineload_core::{
    Offset, OffsetRange,
    topic::{Flow, Record},
};

use crate::Error;

/// How many bytes of records one [`Decoder::decode`] goes through before it pauses, so that its caller can stop
/// in good time however far a batch decompresses.
const PAUSE_AFTER_BYTES: usize = 512 << 10;
/// A decompressor that holds more memory is not kept between scans.
const KEPT_BYTES: usize = 3 << 20;

/// How far a partition has been decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The offsets that are left. Its start moves over every offset that is taken or holds no message.
    pub range: OffsetRange,
    /// The leader epoch of the latest batch, if it is known.
    pub leader_epoch: Option<i32>,
}

/// Why [`Decoder::decode`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoded {
    /// There is more. Call it again with the same arguments, or call [`Decoder::abandon_batch`].
    Paused,
    /// No whole batch is left.
    Exhausted,
    /// The range has ended, or the visitor ended it.
    Ended,
    /// The visitor ended every range.
    StoppedAll,
    /// The first batch has this leader epoch and not the known one, so it may not continue the log that was
    /// read before. To accept it, set [`Progress::leader_epoch`].
    NewLeaderEpoch(i32),
}

/// Decodes one partition's batches at a time.
pub struct Decoder {
    check_crcs: bool,
    max_record_bytes: usize,
    decompressor: Decompressor,
    batch: Option<OpenBatch>,
}

/// The batch whose records are being read.
struct OpenBatch {
    header: Header,
    records_left: i32,
    /// The least offset delta that the next record may have.
    min_delta: i64,
    /// What is left of a record that is too large to hold, and lies before the range.
    bytes_to_discard: usize,
}

/// Where the walk over the decompressed bytes ended.
enum Walked {
    NeedsMore,
    Stopped(Decoded),
    /// At a record that is over the limit: its offset, and its size.
    TooLarge(Offset, usize),
    Malformed,
}

impl Decoder {
    /// A record that is larger than `max_record_bytes` once decompressed is unreadable.
    pub fn new(check_crcs: bool, max_record_bytes: usize) -> Self {
        Self {
            check_crcs,
            max_record_bytes,
            decompressor: Decompressor::default(),
            batch: None,
        }
    }

    /// Lends `visit` the records in the range, in order, and advances `progress`.
    #[inline]
    pub fn decode(
        &mut self,
        batches: &mut Batches,
        progress: &mut Progress,
        mut visit: impl FnMut(&Record<'_>) -> Flow,
    ) -> Result<Decoded, Error> {
        let decoded = self.decode_some(batches, progress, &mut visit);
        if decoded != Ok(Decoded::Paused) {
            self.abandon_batch();
        }
        decoded
    }

    pub fn abandon_batch(&mut self) {
        self.batch = None;
        self.decompressor.close();
    }

    /// The memory that it holds for decompressed records.
    pub fn memory(&self) -> usize {
        self.decompressor.memory()
    }

    /// Frees the memory that only an unusual record or batch needs.
    pub fn shrink(&mut self) {
        if self.memory() > KEPT_BYTES {
            self.decompressor = Decompressor::default();
        }
    }

    fn decode_some(
        &mut self,
        batches: &mut Batches,
        progress: &mut Progress,
        visit: &mut impl FnMut(&Record<'_>) -> Flow,
    ) -> Result<Decoded, Error> {
        let mut bytes = 0;
        while bytes < PAUSE_AFTER_BYTES {
            if progress.range.is_empty() {
                return Ok(Decoded::Ended);
            }
            let Some(batch) = &mut self.batch else {
                match self.open_batch(batches, progress)? {
                    Some(decoded) => return Ok(decoded),
                    None => continue,
                }
            };
            let mut rest = self.decompressor.ready();
            let ready = rest.len();
            let walked = batch.walk(&mut rest, &mut progress.range, self.max_record_bytes, visit);
            let consumed = ready - rest.len();
            self.decompressor.consume(consumed);
            bytes += consumed;
            match walked {
                Walked::Stopped(decoded) => return Ok(decoded),
                walked => self.after_walk(&walked, &mut progress.range)?,
            }
        }
        Ok(Decoded::Paused)
    }

    /// Opens the next batch, or steps over it if it has nothing to show. Returns why there is none.
    fn open_batch(
        &mut self,
        batches: &mut Batches,
        progress: &mut Progress,
    ) -> Result<Option<Decoded>, Error> {
        let range = &mut progress.range;
        let header = match batches.peek() {
            Ok(header) => header,
            Err(NoHeader::CutOff) => return Ok(Some(Decoded::Exhausted)),
            Err(NoHeader::OldFormat) => {
                let why = "the topic has messages in a format from before Kafka 0.11";
                return Err(Error::Unsupported(why.into()));
            }
            Err(NoHeader::Corrupt) => {
                return Err(unreadable(range, range.start, "its header is corrupt"));
            }
        };
        if let Some((known, epoch)) = progress.leader_epoch.zip(header.leader_epoch)
            && known != epoch
            && !batches.is_begun
        {
            return Ok(Some(Decoded::NewLeaderEpoch(epoch)));
        }
        batches.is_begun = true;
        progress.leader_epoch = header.leader_epoch;
        let batch = batches.bytes.split_to(header.size);
        let Range { start, mut end } = header.offsets();
        if self.check_crcs && !header.has_valid_crc(&batch) {
            // The header's own end may be what is corrupt.
            end = Header::parse(&batches.bytes).map_or(end, |next| next.base_offset);
            return Err(unreadable(range, end, "its CRC does not match"));
        }
        advance(range, start);
        let is_visible = batches.is_visible(&header, &batch);
        let malformed = || unreadable(range, end, "its control record is malformed");
        if !is_visible.ok_or_else(malformed)? || header.records == 0 || end <= range.start {
            advance(range, end);
        } else if !range.is_empty() {
            self.decompressor
                .open(header.codec(), batch.slice(HEADER_BYTES..))
                .map_err(|error| undecompressable(range, end, &error))?;
            self.batch = Some(OpenBatch {
                header,
                records_left: header.records,
                min_delta: 0,
                bytes_to_discard: 0,
            });
        }
        Ok(None)
    }

    /// Decompresses more of the open batch, closes it, or fails.
    fn after_walk(&mut self, walked: &Walked, range: &mut OffsetRange) -> Result<(), Error> {
        let Some(batch) = &self.batch else {
            return Ok(());
        };
        let end = batch.header.offsets().end;
        match *walked {
            Walked::Malformed => return Err(unreadable(range, end, "a record is malformed")),
            Walked::TooLarge(offset, size) => {
                let why = format!(
                    "a record has {size} bytes, and receive.message.max.bytes is {}",
                    self.max_record_bytes
                );
                return Err(unreadable(range, offset + 1, why));
            }
            Walked::NeedsMore | Walked::Stopped(_) => {}
        }
        let is_complete = batch.records_left == 0 && batch.bytes_to_discard == 0;
        // After the batch's last offset, more bytes could not be a record.
        let is_over = is_complete && batch.min_delta > i64::from(batch.header.last_offset_delta);
        let has_more = !is_over
            && (is_complete && !self.decompressor.ready().is_empty()
                || (self.decompressor.decompress_more(self.max_record_bytes))
                    .map_err(|error| undecompressable(range, end, &error))?);
        if is_complete == has_more {
            let why = "it does not hold as many records as its header says";
            return Err(unreadable(range, end, why));
        }
        if is_complete {
            advance(range, end);
            self.batch = None;
        }
        Ok(())
    }
}

impl OpenBatch {
    /// Visits the whole records at the front of `bytes`, and takes them off it.
    #[inline]
    fn walk(
        &mut self,
        bytes: &mut &[u8],
        range: &mut OffsetRange,
        max_record_bytes: usize,
        visit: &mut impl FnMut(&Record<'_>) -> Flow,
    ) -> Walked {
        let discarded = self.bytes_to_discard.min(bytes.len());
        self.bytes_to_discard -= discarded;
        *bytes = &bytes[discarded..];
        while self.records_left > 0 {
            let mut rest = *bytes;
            let length = record::varint(&mut rest).and_then(|length| usize::try_from(length).ok());
            let whole = length.filter(|&length| length <= max_record_bytes);
            let Some(body) = whole.and_then(|length| rest.split_off(..length)) else {
                match self.on_partial_record(bytes, range, max_record_bytes) {
                    Some(walked) => return walked,
                    None => continue,
                }
            };
            let Some(parsed) = Parsed::new(body, &self.header)
                .filter(|parsed| self.is_next_delta(parsed.offset_delta))
            else {
                return Walked::Malformed;
            };
            let offset = self.header.base_offset + parsed.offset_delta;
            if offset >= range.end {
                range.start = range.end;
                return Walked::Stopped(Decoded::Ended);
            }
            if offset >= range.start {
                range.start = offset;
                let record = Record {
                    partition: range.partition,
                    offset,
                    key: parsed.key,
                    value: parsed.value,
                    extras: &parsed.extras,
                };
                match visit(&record) {
                    Flow::Take => range.start = offset + 1,
                    Flow::StopPartition => return Walked::Stopped(Decoded::Ended),
                    Flow::StopAll => return Walked::Stopped(Decoded::StoppedAll),
                }
            }
            self.min_delta = parsed.offset_delta + 1;
            self.records_left -= 1;
            *bytes = rest;
        }
        Walked::NeedsMore
    }

    #[inline]
    fn is_next_delta(&self, delta: i64) -> bool {
        (self.min_delta..=i64::from(self.header.last_offset_delta)).contains(&delta)
    }

    /// Handles a record that is not all in `bytes`, or is too large. Returns `None` if it has been passed over.
    #[cold]
    fn on_partial_record(
        &mut self,
        bytes: &mut &[u8],
        range: &mut OffsetRange,
        max_record_bytes: usize,
    ) -> Option<Walked> {
        if bytes.len() < record::LEADING_BYTES {
            return Some(Walked::NeedsMore);
        }
        let mut body = *bytes;
        let Some(Ok(length)) = record::varint(&mut body).map(usize::try_from) else {
            return Some(Walked::Malformed);
        };
        if length <= max_record_bytes {
            return Some(Walked::NeedsMore);
        }
        let delta = record::deltas(&mut { body }).map(|(_, delta)| delta);
        let Some(delta) = delta.filter(|&delta| self.is_next_delta(delta)) else {
            return Some(Walked::Malformed);
        };
        let offset = self.header.base_offset + delta;
        if offset >= range.start {
            advance(range, offset);
            return Some(if range.is_empty() {
                Walked::Stopped(Decoded::Ended)
            } else {
                Walked::TooLarge(offset, length)
            });
        }
        self.min_delta = delta + 1;
        self.records_left -= 1;
        self.bytes_to_discard = length.saturating_sub(body.len());
        *bytes = body.get(length..).unwrap_or_default();
        None
    }
}

/// The error for a fetch response that is over the limit. `head` is the start of its first record batch.
pub fn too_large(head: &[u8], position: Offset, limit: usize) -> Option<Error> {
    let header = Header::parse(head).ok()?;
    Some(Error::Unreadable {
        offsets: position..header.offsets().end.max(position + 1),
        why: format!(
            "it has {} bytes, and receive.message.max.bytes is {limit}",
            header.size
        ),
    })
}

/// Moves the start of `range` up to `offset`, as far as the range goes.
fn advance(range: &mut OffsetRange, offset: Offset) {
    range.start = offset.min(range.end).max(range.start);
}

/// The error for the offsets from the start of `range` to `end`, of which there is at least one.
fn unreadable(range: &OffsetRange, end: Offset, why: impl Into<String>) -> Error {
    Error::Unreadable {
        offsets: range.start..end.max(range.start + 1),
        why: why.into(),
    }
}

fn undecompressable(range: &OffsetRange, end: Offset, error: &std::io::Error) -> Error {
    unreadable(range, end, format!("it cannot be decompressed ({error})"))
}
