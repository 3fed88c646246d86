//! The memory that responses are read into.

use std::{
    ops::Range,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::{Buf, Bytes};
use kafka_protocol::protocol::buf::ByteBuf;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How many large responses a reader holds at once, whatever the number of brokers. The others wait in their
/// sockets. With two, a broker that stalls in mid-response holds up no other.
const LARGE_RESPONSES: usize = 2;
/// A response up to this size is read at once.
const SMALL_BYTES: usize = 32 << 10;
/// A buffer is rounded up to this size, so that the next response fits it too.
const GRANULE_BYTES: usize = 256 << 10;
/// A larger buffer is not kept between scans.
const KEPT_BYTES: usize = 2 << 20;

/// A reader's response buffers.
pub struct Buffers {
    permits: Arc<Semaphore>,
    free: Mutex<Vec<Vec<u8>>>,
    /// How many bytes of responses have arrived in all. It tells a slow link from a dead one.
    received: AtomicU64,
    largest: AtomicU64,
}

/// A buffer for one response. It goes back to its pool when it is dropped.
pub struct Buffer {
    pub bytes: Vec<u8>,
    pool: Option<(Arc<Buffers>, OwnedSemaphorePermit)>,
}

impl Buffers {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            permits: Semaphore::new(LARGE_RESPONSES).into(),
            free: Mutex::default(),
            received: AtomicU64::default(),
            largest: AtomicU64::default(),
        })
    }

    fn free(&self) -> MutexGuard<'_, Vec<Vec<u8>>> {
        self.free.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for an empty buffer with room for `size` bytes.
    pub async fn take(self: &Arc<Self>, size: usize) -> Buffer {
        self.largest.fetch_max(size as u64, Relaxed);
        if size <= SMALL_BYTES {
            let bytes = Vec::with_capacity(size);
            return Buffer { bytes, pool: None };
        }
        let permit = self.permits.clone().acquire_owned().await;
        let reused = self.free().pop().filter(|bytes| bytes.capacity() >= size);
        Buffer {
            bytes: reused
                .unwrap_or_else(|| Vec::with_capacity(size.next_multiple_of(GRANULE_BYTES))),
            pool: permit.ok().map(|permit| (self.clone(), permit)),
        }
    }

    pub fn count_received(&self, bytes: usize) {
        self.received.fetch_add(bytes as u64, Relaxed);
    }

    pub fn received(&self) -> u64 {
        self.received.load(Relaxed)
    }

    /// The most that the buffers can have held since [`Self::shrink`].
    pub fn peak(&self) -> u64 {
        self.largest.load(Relaxed) * LARGE_RESPONSES as u64
    }

    /// Frees the buffers that only unusual responses need.
    pub fn shrink(&self) {
        self.largest.store(0, Relaxed);
        self.free().retain(|bytes| bytes.capacity() <= KEPT_BYTES);
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some((pool, _permit)) = self.pool.take() {
            self.bytes.clear();
            pool.free().push(std::mem::take(&mut self.bytes));
        }
    }
}

/// A response, of which only the start is kept if it is too large to hold. The rest then reads as zeros,
/// which decode as empty fields, so the record batch that is to blame can still be named.
pub struct Frame {
    pub kept: Bytes,
    pub dropped: usize,
}

impl Buf for Frame {
    fn remaining(&self) -> usize {
        self.kept.len() + self.dropped
    }

    fn chunk(&self) -> &[u8] {
        static ZEROS: [u8; 16] = [0; 16];
        if self.kept.is_empty() {
            &ZEROS[..self.dropped.min(ZEROS.len())]
        } else {
            &self.kept
        }
    }

    fn advance(&mut self, count: usize) {
        let kept = count.min(self.kept.len());
        self.kept.advance(kept);
        self.dropped -= count - kept;
    }
}

impl ByteBuf for Frame {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        let kept = self.kept.len();
        self.kept.slice(range.start.min(kept)..range.end.min(kept))
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        let bytes = self.peek_bytes(0..size);
        self.advance(size);
        bytes
    }
}
