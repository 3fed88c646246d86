//! Walks the blocks of an LZ4 frame.
//!
//! `lz4_flex` decompresses them. Its own frame reader clears a whole block's worth of memory for each frame,
//! which is 4 MiB for every record batch of some producers. The frame's checksums are passed over, because the
//! batch's CRC covers the same bytes.

use std::io;

use bytes::{Buf, Bytes};

use super::buffer::{Buffer, invalid, take};

const MAGIC: u32 = 0x184d_2204;
const VERSION_MASK: u8 = 0xc0;
const VERSION_1: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const DICTIONARY: u8 = 0x01;
/// Set in the length of a block that is stored as it is.
const STORED: u32 = 1 << 31;
/// How far back a block may refer.
const HISTORY_BYTES: usize = 64 << 10;
/// No block grows by a larger factor.
const MAX_RATIO: usize = 255;

/// The state between two blocks.
#[derive(Default)]
pub struct Frames {
    /// The flags and the largest block size of the frame that has been begun.
    frame: Option<(u8, usize)>,
    /// The latest output, if the frame's blocks are linked.
    history: Vec<u8>,
}

impl Frames {
    /// Reads one header, block or end mark of `input`.
    pub fn step(&mut self, input: &mut Bytes, out: &mut Buffer) -> io::Result<()> {
        let Some((flags, max_block)) = self.frame else {
            return self.begin(input);
        };
        let checksum = |flag: u8| if flags & flag == 0 { 0 } else { 4 };
        let length = input.try_get_u32_le()?;
        if length == 0 {
            self.frame = None;
            return take(input, checksum(CONTENT_CHECKSUM)).map(drop);
        }
        let block = take(input, (length & !STORED) as usize)?;
        take(input, checksum(BLOCK_CHECKSUMS))?;
        let history = &mut self.history;
        out.append(max_block.min(block.len() * MAX_RATIO), |room| {
            let written = if length & STORED != 0 {
                let room = room.get_mut(..block.len());
                room.ok_or_else(|| invalid("a block is too long"))?
                    .copy_from_slice(&block);
                block.len()
            } else if history.is_empty() {
                lz4_flex::block::decompress_into(&block, room).map_err(invalid)?
            } else {
                lz4_flex::block::decompress_into_with_dict(&block, room, history)
                    .map_err(invalid)?
            };
            if flags & INDEPENDENT_BLOCKS == 0 {
                history.extend(&room[written.saturating_sub(HISTORY_BYTES)..written]);
                history.drain(..history.len().saturating_sub(HISTORY_BYTES));
            }
            Ok(written)
        })
    }

    fn begin(&mut self, input: &mut Bytes) -> io::Result<()> {
        let (magic, flags) = (input.try_get_u32_le()?, input.try_get_u8()?);
        let size_code = input.try_get_u8()? >> 4 & 7;
        if magic != MAGIC || flags & (VERSION_MASK | DICTIONARY) != VERSION_1 || size_code < 4 {
            return Err(invalid("the frame's header is invalid"));
        }
        // The content's size, if any, and the header's checksum.
        take(input, if flags & CONTENT_SIZE == 0 { 1 } else { 9 })?;
        self.frame = Some((flags, 1 << (8 + 2 * size_code)));
        self.history.clear();
        Ok(())
    }
}
