//! What the codecs read from and write to.

use std::{error::Error, io};

use bytes::Bytes;

pub fn invalid(why: impl Into<Box<dyn Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

/// Takes `length` bytes off the front of `input`.
pub fn take(input: &mut Bytes, length: usize) -> io::Result<Bytes> {
    if length > input.len() {
        return Err(invalid("a block is cut off"));
    }
    Ok(input.split_to(length))
}

/// Decompressed bytes, of which `start..end` have not been consumed.
#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
}

impl Buffer {
    pub fn clear(&mut self) {
        (self.start, self.end) = (0, 0);
    }

    #[inline]
    pub fn ready(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    pub fn consume(&mut self, count: usize) {
        self.start += count;
    }

    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// Lets `write` fill up to `room` bytes after those not consumed. It returns how many it wrote.
    pub fn append(
        &mut self,
        room: usize,
        write: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<()> {
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.bytes.len() < self.end + room {
            self.bytes.resize(self.end + room, 0);
        }
        self.end += write(&mut self.bytes[self.end..self.end + room])?;
        Ok(())
    }
}
