//! How many lanes fit in a loader's memory limit.

/// The most that librdkafka's reader aims to hold in its fetch queue. A single record batch may decompress
/// to more.
pub const QUEUE_BYTES: u64 = 32 << 20;
/// The least that is allowed for a reader's buffers. The direct reader's take half of it, unless a record
/// batch is larger than a fetch.
const MIN_QUEUE_BYTES: u64 = 8 << 20;
/// The memory that a loader uses apart from its lanes.
const LOADER_BYTES: u64 = 64 << 20;
/// The memory that a lane uses apart from its queue: threads, sockets and the request's chunks.
const LANE_BYTES: u64 = 8 << 20;
/// The queue size that is assumed until a load has shown how large the topic's record batches are.
const UNMEASURED_QUEUE_BYTES: u64 = 192 << 20;

/// How many shared reads a loader keeps in memory at once.
pub const MAX_SHARED_READS: usize = 2;

/// The most memory that one shared read's messages may take, in a loader with this memory limit.
pub fn shared_read_bytes(limit: Option<u64>) -> u64 {
    (limit.unwrap_or(u64::MAX) / 8).min(64 << 20)
}

/// A loader's memory limit, and an estimate of what each lane needs of it.
#[derive(Clone, Copy, Debug)]
pub struct MemoryLimit {
    bytes: u64,
    /// The most bytes that a lane's queue held in recent loads.
    queue_peak: Option<u64>,
}

impl MemoryLimit {
    pub fn new(bytes: u64) -> Self {
        Self {
            bytes,
            queue_peak: None,
        }
    }

    /// Records the peak size of a load's queue. An earlier, higher peak decays over some tens of loads.
    pub fn observe(&mut self, peak: u64) {
        if peak > 0 {
            let earlier = self.queue_peak.map_or(0, |peak| peak - peak / 32);
            self.queue_peak = Some(peak.max(earlier));
        }
    }

    /// Returns the number of lanes that fit, which is at least 1. Each queue counts 1.5 times its size,
    /// because freed memory is not reused immediately.
    pub fn lanes(&self) -> u32 {
        let queue = self
            .queue_peak
            .map_or(UNMEASURED_QUEUE_BYTES, |peak| peak.max(MIN_QUEUE_BYTES));
        let lanes = self.bytes.saturating_sub(LOADER_BYTES) / (LANE_BYTES + queue + queue / 2);
        u32::try_from(lanes).unwrap_or(u32::MAX).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_charts_limit_holds_one_lane_until_a_load_is_measured_and_fewer_of_large_batches() {
        let mut limit = MemoryLimit::new(512 << 20);
        limit.observe(0);
        assert_eq!(limit.lanes(), 1);
        limit.observe(1 << 20);
        assert_eq!(limit.lanes(), 22);
        limit.observe(QUEUE_BYTES);
        assert_eq!(limit.lanes(), 8);
        limit.observe(110 << 20);
        limit.observe(1 << 20);
        assert_eq!(limit.lanes(), 2);
        for _ in 0..50 {
            limit.observe(QUEUE_BYTES);
        }
        assert_eq!(limit.lanes(), 8);
    }

    #[test]
    fn a_limit_that_holds_no_lane_still_gets_one() {
        assert_eq!(MemoryLimit::new(1).lanes(), 1);
    }
}
