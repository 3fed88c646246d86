//! Adapts a reader's `fetch.max.bytes`, so that its queue stays small however well the topic compresses.
//!
//! That setting counts compressed bytes, and librdkafka decompresses a whole fetch at once. So a reader starts
//! with small fetches, measures the memory that they take in its queue, and resizes them to fit.

use routineload_core::schedule::memory::QUEUE_BYTES;

/// The smallest fetch size. Kafka still sends one whole record batch, however small the fetch is.
const MIN_BYTES: u64 = 1 << 10;
const INITIAL_BYTES: u64 = 32 << 10;
/// The size for fetches that return only aborted records.
const UNMEASURED_BYTES: u64 = 256 << 10;
pub const MAX_BYTES: u64 = 1 << 20;
/// The largest factor by which the size grows in one step. A queue that is drained while it fills understates
/// the size of a fetch, so one measurement cannot be trusted far.
const MAX_GROWTH: u64 = 8;
/// How many fetches' worth of data must arrive before the size grows. A range that needs this many is larger
/// than one fetch, so those fetches were full.
const FULL_FETCHES: u64 = 4;
/// The bytes that librdkafka allocates for a queued message, apart from its key and value.
const MESSAGE_OVERHEAD: u64 = 400;

/// A reader's current fetch size, and the measurements that adjust it.
#[derive(Clone, Copy, Debug)]
pub struct FetchSize {
    bytes: u64,
    /// The most memory that the queue has held, in this scan and at the current size.
    peak: u64,
    /// The total memory of the messages received, in this scan and at the current size.
    received: u64,
    /// Whether the size has grown in this scan, which it may do only once. So a restarted loader reads its
    /// first batch in small fetches, and survives a sudden rise in compression that killed its predecessor.
    has_grown: bool,
    has_shrunk: bool,
}

/// Returns the memory that `messages` take in the queue, if their keys and values total `bytes`.
pub fn memory(messages: usize, bytes: usize) -> u64 {
    messages as u64 * MESSAGE_OVERHEAD + bytes as u64
}

impl Default for FetchSize {
    fn default() -> Self {
        Self {
            bytes: INITIAL_BYTES,
            peak: 0,
            received: 0,
            has_grown: false,
            has_shrunk: false,
        }
    }
}

impl FetchSize {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn begin_scan(&mut self) {
        self.peak = 0;
        self.received = 0;
        self.has_grown = false;
    }

    /// Records that `received` bytes of messages were taken from a queue that held `queued` bytes, and resizes
    /// if needed.
    pub fn observe(&mut self, received: u64, queued: u64) {
        self.received += received;
        self.peak = self.peak.max(queued);
        // Sizes are powers of two, so that a small change in the data causes no resize.
        let fitting = (self.bytes * QUEUE_BYTES / self.peak.max(1)).clamp(MIN_BYTES, MAX_BYTES);
        let fitting = 1 << fitting.ilog2();
        if fitting < self.bytes {
            self.has_shrunk = true;
            self.resize(fitting);
        } else if self.received >= FULL_FETCHES * self.peak.max(self.bytes) {
            self.grow(fitting);
        }
    }

    /// Records that no message has arrived for a while. The fetch may be too large to transfer or decompress
    /// before the scan times out, and a retry at the same size would fail in the same way.
    pub fn observe_silence(&mut self) {
        self.resize((self.bytes / MAX_GROWTH).max(MIN_BYTES));
    }

    /// Records that fetches complete but return no messages, as with aborted records. There is nothing to
    /// measure, so the size grows to a moderate one, unless the queue has ever been too large.
    pub fn observe_empty_fetches(&mut self) {
        if !self.has_shrunk && self.bytes < UNMEASURED_BYTES {
            self.resize(UNMEASURED_BYTES);
        }
    }

    fn grow(&mut self, bytes: u64) {
        if bytes > self.bytes && !std::mem::replace(&mut self.has_grown, true) {
            self.resize(bytes.min(self.bytes * MAX_GROWTH));
        }
    }

    fn resize(&mut self, bytes: u64) {
        self.bytes = bytes;
        self.peak = 0;
        self.received = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Simulates one scan of `fetches` full fetches, each byte of which takes `expansion` bytes in the queue.
    /// Returns the queue's peak.
    fn scan(size: &mut FetchSize, expansion: u64, fetches: u32) -> u64 {
        size.begin_scan();
        let fetch = |_| {
            let queued = size.bytes() * expansion;
            size.observe(queued, queued);
            queued
        };
        (0..fetches).map(fetch).max().unwrap()
    }

    #[test]
    fn fetches_of_plain_messages_reach_the_largest_size_in_two_scans() {
        let mut size = FetchSize::default();
        scan(&mut size, 7, 100);
        assert_eq!(size.bytes(), 256 << 10);
        scan(&mut size, 7, 100);
        assert_eq!(size.bytes(), MAX_BYTES);
    }

    #[test]
    fn the_queue_stays_within_its_limit_at_any_steady_compression() {
        for expansion in [1, 12, 33, 108, 500, 1000] {
            let mut size = FetchSize::default();
            for _ in 0..5 {
                assert!(scan(&mut size, expansion, 100) <= QUEUE_BYTES);
            }
            let doubled = 2 * size.bytes();
            assert!(doubled > MAX_BYTES || doubled * expansion > QUEUE_BYTES);
        }
    }

    #[test]
    fn a_quiet_topic_proves_nothing_about_full_fetches() {
        let mut size = FetchSize::default();
        for _ in 0..100 {
            size.begin_scan();
            for _ in 0..10 {
                size.observe(5000, 5000);
            }
        }
        assert_eq!(size.bytes(), INITIAL_BYTES);
    }

    #[test]
    fn a_rise_in_compression_shrinks_the_very_next_fetch() {
        let mut size = FetchSize::default();
        scan(&mut size, 7, 100);
        scan(&mut size, 7, 100);
        scan(&mut size, 500, 1);
        assert!(size.bytes() * 500 <= QUEUE_BYTES);
        let shrunk = size.bytes();
        size.observe_empty_fetches();
        assert_eq!(size.bytes(), shrunk);
    }

    #[test]
    fn a_fetch_that_takes_too_long_is_retried_smaller_and_the_size_recovers() {
        let mut size = FetchSize::default();
        for expected in [4 << 10, MIN_BYTES, MIN_BYTES] {
            size.begin_scan();
            size.observe_silence();
            assert_eq!(size.bytes(), expected);
        }
        for _ in 0..4 {
            scan(&mut size, 7, 100);
        }
        assert_eq!(size.bytes(), MAX_BYTES);
    }

    #[test]
    fn aborted_records_are_fetched_at_a_moderate_size() {
        let mut size = FetchSize::default();
        size.observe_silence();
        size.observe_empty_fetches();
        assert_eq!(size.bytes(), 256 << 10);
    }
}
