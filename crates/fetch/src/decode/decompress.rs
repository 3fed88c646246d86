//! Decompresses a record batch a piece at a time, so that memory does not depend on the compression ratio.

use std::io::{self, Read};

use bytes::{Buf, Bytes, buf::Reader};
use flate2::bufread::MultiGzDecoder;
use zstd::zstd_safe::{self, DCtx, InBuffer, OutBuffer, ResetDirective};

use super::{
    buffer::{Buffer, invalid, take},
    lz4,
};

/// How much a streaming codec is asked for at a time. This much stays in the processor's cache.
const PIECE_BYTES: usize = 64 << 10;
/// Java producers frame snappy blocks after this magic and two version numbers. librdkafka writes one block.
const SNAPPY_JAVA_MAGIC: &[u8] = b"\x82SNAPPY\0";
const SNAPPY_JAVA_HEADER_BYTES: usize = 16;
/// No snappy block grows by a larger factor.
const SNAPPY_MAX_RATIO: usize = 22;

#[derive(Default)]
enum Codec {
    #[default]
    None,
    Gzip(Box<MultiGzDecoder<Reader<Bytes>>>),
    Snappy,
    SnappyJava,
    Lz4(lz4::Frames),
    Zstd,
}

/// The records of one batch after another, as bytes. An uncompressed batch is not copied.
#[derive(Default)]
pub struct Decompressor {
    codec: Codec,
    input: Bytes,
    buffer: Buffer,
    /// It is kept for the next batch, because it costs more to make than a small batch does to decompress.
    zstd: Option<DCtx<'static>>,
}

impl Decompressor {
    /// Begins a batch. `codec` is the number in its attributes.
    pub fn open(&mut self, codec: u16, mut input: Bytes) -> io::Result<()> {
        self.buffer.clear();
        self.codec = match codec {
            0 => Codec::None,
            1 => Codec::Gzip(MultiGzDecoder::new(std::mem::take(&mut input).reader()).into()),
            2 if input.starts_with(SNAPPY_JAVA_MAGIC) => {
                take(&mut input, SNAPPY_JAVA_HEADER_BYTES)?;
                Codec::SnappyJava
            }
            2 => Codec::Snappy,
            3 => Codec::Lz4(lz4::Frames::default()),
            4 => {
                let zstd = self.zstd.get_or_insert_with(DCtx::create);
                zstd.reset(ResetDirective::SessionOnly)
                    .map_err(zstd_error)?;
                Codec::Zstd
            }
            _ => return Err(invalid(format!("there is no codec {codec}"))),
        };
        self.input = input;
        Ok(())
    }

    /// Lets go of the response that the batch lies in.
    pub fn close(&mut self) {
        (self.codec, self.input) = Default::default();
    }

    /// The bytes that are ready and have not been consumed.
    #[inline]
    pub fn ready(&self) -> &[u8] {
        match self.codec {
            Codec::None => &self.input,
            _ => self.buffer.ready(),
        }
    }

    pub fn consume(&mut self, count: usize) {
        match self.codec {
            Codec::None => self.input.advance(count),
            _ => self.buffer.consume(count),
        }
    }

    /// Adds to [`Self::ready`], and returns false if the batch has no more. Snappy cannot be read in pieces
    /// smaller than a block, so a block that grows past `max_block_bytes` is an error.
    pub fn decompress_more(&mut self, max_block_bytes: usize) -> io::Result<bool> {
        let before = self.ready().len();
        while self.ready().len() == before {
            let (input, buffer) = (&mut self.input, &mut self.buffer);
            let unread = input.len();
            match (&mut self.codec, &mut self.zstd) {
                (Codec::Gzip(gzip), _) => buffer.append(PIECE_BYTES, |room| gzip.read(room))?,
                (Codec::Zstd, Some(zstd)) => buffer.append(PIECE_BYTES, |room| {
                    let (mut from, mut to) = (InBuffer::around(input), OutBuffer::around(room));
                    zstd.decompress_stream(&mut to, &mut from)
                        .map_err(zstd_error)?;
                    let read = from.pos();
                    input.advance(read);
                    Ok(to.pos())
                })?,
                (Codec::Snappy, _) if unread > 0 => {
                    snappy(&std::mem::take(input), buffer, max_block_bytes)?;
                }
                (Codec::SnappyJava, _) if unread > 0 => {
                    let length = input.try_get_u32()?;
                    snappy(&take(input, length as usize)?, buffer, max_block_bytes)?;
                }
                (Codec::Lz4(frames), _) if unread > 0 => frames.step(input, buffer)?,
                _ => {}
            }
            if self.input.len() == unread {
                break;
            }
        }
        Ok(self.ready().len() > before)
    }

    /// The memory that decompressed bytes take, with the window that a zstd producer chose.
    pub fn memory(&self) -> usize {
        self.buffer.capacity() + self.zstd.as_ref().map_or(0, DCtx::sizeof)
    }
}

fn zstd_error(code: zstd_safe::ErrorCode) -> io::Error {
    invalid(zstd_safe::get_error_name(code))
}

fn snappy(block: &[u8], out: &mut Buffer, max_bytes: usize) -> io::Result<()> {
    let length = snap::raw::decompress_len(block)?;
    if length > max_bytes.min(block.len() * SNAPPY_MAX_RATIO) {
        return Err(invalid(format!(
            "a snappy block claims {length} bytes, which is more than it can hold or than receive.message.max.bytes"
        )));
    }
    out.append(length, |room| {
        Ok(snap::raw::Decoder::new().decompress(block, room)?)
    })
}
