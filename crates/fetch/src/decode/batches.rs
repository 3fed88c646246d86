//! The record batches that one fetch returned for one partition, and which of them `read_committed` hides.

use std::{collections::BTreeSet, ops::Range};

use bytes::Bytes;
use routineload_core::Offset;

use super::{
    header::{HEADER_BYTES, Header, NoHeader},
    record::{self, Parsed},
};

/// The type in the key of a control record that ends an aborted transaction.
const ABORT_MARKER: [u8; 2] = [0, 0];

/// A producer transaction that was aborted, as a fetch response lists it.
#[derive(Clone, Copy, Debug)]
pub struct AbortedTransaction {
    pub producer_id: i64,
    pub first_offset: Offset,
}

/// The offsets and the size of some record batches.
pub struct Extent {
    pub offsets: Range<Offset>,
    pub bytes: usize,
    pub largest_batch: usize,
}

/// One partition's share of a fetch response.
#[derive(Default)]
pub struct Batches {
    /// What has not been decoded yet. The last batch may be cut off.
    pub(super) bytes: Bytes,
    /// The aborted transactions that have not begun yet, the latest first.
    aborted: Vec<AbortedTransaction>,
    /// The producers that are in an aborted transaction.
    aborting: BTreeSet<i64>,
    /// Whether a batch has been taken, whose leader epoch vouches for those after it.
    pub(super) is_begun: bool,
}

impl Batches {
    pub fn new(bytes: Bytes, mut aborted: Vec<AbortedTransaction>) -> Self {
        aborted.sort_unstable_by_key(|transaction| std::cmp::Reverse(transaction.first_offset));
        Self {
            bytes,
            aborted,
            ..Self::default()
        }
    }

    /// The header of the next batch, if all of the batch is here.
    pub(super) fn peek(&self) -> Result<Header, NoHeader> {
        whole(&self.bytes)
    }

    /// Whether it holds only the start of a batch.
    pub fn is_cut_off(&self) -> bool {
        matches!(self.peek(), Err(NoHeader::CutOff))
    }

    /// Measures the whole batches. `None` if there are none.
    pub fn extent(&self) -> Option<Extent> {
        let mut extent = Extent {
            offsets: self.peek().ok()?.offsets(),
            bytes: 0,
            largest_batch: 0,
        };
        while let Ok(header) = whole(&self.bytes[extent.bytes..]) {
            extent.offsets.end = header.offsets().end;
            extent.bytes += header.size;
            extent.largest_batch = extent.largest_batch.max(header.size);
        }
        Some(extent)
    }

    /// Whether a consumer sees this batch's records. It must be called for each batch, in order. `None` if it
    /// is a control batch that cannot be parsed.
    pub(super) fn is_visible(&mut self, header: &Header, batch: &[u8]) -> Option<bool> {
        let has_begun =
            |aborted: &mut AbortedTransaction| aborted.first_offset < header.offsets().end;
        while let Some(transaction) = self.aborted.pop_if(has_begun) {
            self.aborting.insert(transaction.producer_id);
        }
        let is_aborting = self.aborting.contains(&header.producer_id);
        if !header.is_control() {
            return Some(!(is_aborting && header.is_transactional()));
        }
        // Compaction leaves a control batch empty once its transaction's records are gone.
        if is_aborting && header.records > 0 {
            let mut records = &batch[HEADER_BYTES..];
            let length = usize::try_from(record::varint(&mut records)?).ok()?;
            let key = Parsed::new(records.get(..length)?, header)?.key?;
            if key.get(2..4)? == ABORT_MARKER {
                self.aborting.remove(&header.producer_id);
            }
        }
        Some(false)
    }
}

fn whole(bytes: &[u8]) -> Result<Header, NoHeader> {
    let header = Header::parse(bytes)?;
    if header.size > bytes.len() {
        return Err(NoHeader::CutOff);
    }
    Ok(header)
}
