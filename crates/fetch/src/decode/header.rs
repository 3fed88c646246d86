//! The header of a record batch, in message format 2.

use std::ops::Range;

use bytes::Buf;
use routineload_core::Offset;

/// The size of the header, which the records follow.
pub const HEADER_BYTES: usize = 61;
/// The size of the base offset and the length, which the length does not count.
const PREFIX_BYTES: usize = 12;
/// Every message format has its version at this position.
const MAGIC_AT: usize = 16;
/// The CRC covers the batch from here on.
const CRC_FROM: usize = 21;

const CODEC_MASK: u16 = 0x07;
const LOG_APPEND_TIME: u16 = 0x08;
const TRANSACTIONAL: u16 = 0x10;
const CONTROL: u16 = 0x20;

/// A record batch's header.
#[derive(Clone, Copy, Debug, Default)]
pub struct Header {
    pub base_offset: Offset,
    /// The size of the whole batch, with this header.
    pub size: usize,
    pub leader_epoch: Option<i32>,
    crc: u32,
    attributes: u16,
    pub last_offset_delta: i32,
    base_timestamp: i64,
    max_timestamp: i64,
    pub producer_id: i64,
    pub records: i32,
}

/// Why some bytes do not begin with a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoHeader {
    /// The fetch ends within it.
    CutOff,
    /// The messages are in format 0 or 1, from before Kafka 0.11.
    OldFormat,
    Corrupt,
}

impl Header {
    pub fn parse(mut bytes: &[u8]) -> Result<Self, NoHeader> {
        match bytes.get(MAGIC_AT) {
            None => return Err(NoHeader::CutOff),
            Some(0 | 1) => return Err(NoHeader::OldFormat),
            Some(2) if bytes.len() < HEADER_BYTES => return Err(NoHeader::CutOff),
            Some(2) => {}
            Some(_) => return Err(NoHeader::Corrupt),
        }
        let (base_offset, length, leader_epoch) =
            (bytes.get_i64(), bytes.get_i32(), bytes.get_i32());
        bytes.advance(1);
        let header = Self {
            base_offset,
            size: usize::try_from(length).unwrap_or(0) + PREFIX_BYTES,
            leader_epoch: (leader_epoch >= 0).then_some(leader_epoch),
            crc: bytes.get_u32(),
            attributes: bytes.get_u16(),
            last_offset_delta: bytes.get_i32(),
            base_timestamp: bytes.get_i64(),
            max_timestamp: bytes.get_i64(),
            producer_id: bytes.get_i64(),
            records: {
                // The producer's epoch and the base sequence.
                bytes.advance(6);
                bytes.get_i32()
            },
        };
        let is_sane = header.size >= HEADER_BYTES
            && (0..Offset::MAX - Offset::from(u32::MAX)).contains(&base_offset)
            && header.last_offset_delta >= 0
            && header.records >= 0;
        is_sane.then_some(header).ok_or(NoHeader::Corrupt)
    }

    /// The offsets that the batch spans. Compaction may have removed any of its records.
    pub fn offsets(&self) -> Range<Offset> {
        self.base_offset..self.base_offset + Offset::from(self.last_offset_delta) + 1
    }

    /// `batch` is the whole batch that this header was parsed from.
    pub fn has_valid_crc(&self, batch: &[u8]) -> bool {
        crc_fast::crc32_iscsi(&batch[CRC_FROM..]) == self.crc
    }

    pub fn codec(&self) -> u16 {
        self.attributes & CODEC_MASK
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    /// The timestamp of one of the batch's records.
    pub fn timestamp(&self, delta: i64) -> i64 {
        if self.attributes & LOG_APPEND_TIME == 0 {
            self.base_timestamp.wrapping_add(delta)
        } else {
            self.max_timestamp
        }
    }
}
