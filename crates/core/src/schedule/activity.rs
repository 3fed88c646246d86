//! A job's recent activity: its batches, where their time went, and its produce and load rates.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use crate::{
    Reason,
    wire::{
        heartbeat::FinishedBatch,
        report::{BatchTime, ClosedBy},
    },
};

/// How far back [`Activity`] looks.
const ACTIVITY_WINDOW: Duration = Duration::from_mins(1);
/// [`Activity`] covers at least this many batches, however old, for a job that seldom loads.
const MIN_BATCHES: usize = 3;
const MAX_BATCHES: usize = 256;
/// Rates are measured over a window of at least [`DEFAULT_RATE_WINDOW`] and at most
/// [`MAX_RATE_WINDOW`]. They are unknown until the samples span this long.
const MIN_RATE_WINDOW: Duration = Duration::from_secs(5);
const DEFAULT_RATE_WINDOW: Duration = Duration::from_secs(20);
const MAX_RATE_WINDOW: Duration = Duration::from_mins(3);

/// Sums over a job's recent batches.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Activity {
    pub batches: u32,
    pub failures: BTreeMap<Reason, u32>,
    /// This field, `messages`, `rows` and `bytes` count only committed batches.
    pub closed_by: BTreeMap<ClosedBy, u32>,
    pub messages: u64,
    pub rows: u64,
    pub bytes: u64,
    /// The time spent waiting for slots.
    pub waited: Duration,
    /// The time that slots were held.
    pub held: Duration,
    pub time: BatchTime,
    pub held_by_backend: BTreeMap<String, Duration>,
}

impl Activity {
    pub fn committed(&self) -> u32 {
        self.closed_by.values().sum()
    }

    /// Returns `part` as a fraction of the time that slots were held.
    pub fn share(&self, part: Duration) -> f64 {
        part.div_duration_f64(self.held.max(Duration::from_millis(1)))
    }
}

/// How fast a job's messages are produced and loaded, in messages a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rates {
    pub produced: f64,
    pub loaded: f64,
}

/// A job's recent batches and offset samples, from which [`Activity`] and [`Rates`] are computed.
#[derive(Debug, Default)]
pub(super) struct JobHistory {
    batches: VecDeque<(Instant, FinishedBatch)>,
    /// The baseline duration of a load, in seconds, for each size class.
    baseline: BTreeMap<u32, f64>,
    samples: VecDeque<OffsetSample>,
}

/// The end offsets and committed offsets at one moment, each summed over a job's partitions.
#[derive(Clone, Copy, Debug)]
pub(super) struct OffsetSample {
    pub at: Instant,
    pub partitions: usize,
    pub end: f64,
    pub loaded_to: f64,
}

impl JobHistory {
    pub fn record_batch(&mut self, batch: FinishedBatch, now: Instant) {
        if self.batches.len() == MAX_BATCHES {
            self.batches.pop_front();
        }
        self.batches.push_back((now, batch));
    }

    /// Returns a load's duration as a multiple of the job's baseline for loads of that size, and
    /// updates the baseline. Returns `None` for the first load of a size class.
    pub fn slowdown(&mut self, bytes: u64, took: Duration) -> Option<f64> {
        // Differences below 256 KiB and 0.1 s are noise.
        let class = ((bytes.max(1 << 18) as f64).log2() * 2.0) as u32;
        let seconds = took.as_secs_f64() + 0.1;
        let Some(baseline) = self.baseline.get_mut(&class) else {
            self.baseline.insert(class, seconds);
            return None;
        };
        let slowdown = seconds / *baseline;
        // The baseline falls quickly and rises slowly, so that lasting slowness still shows.
        *baseline *= slowdown.powf(if slowdown < 1.0 { 0.3 } else { 0.02 });
        Some(slowdown)
    }

    /// Adds a sample. Earlier samples are dropped if the partition count changed or the end offsets
    /// fell, because a rate across such a change would be meaningless.
    pub fn record_offsets(&mut self, sample: OffsetSample) {
        let breaks_trend =
            |last: &OffsetSample| last.partitions != sample.partitions || last.end > sample.end;
        if self.samples.back().is_some_and(breaks_trend) {
            self.samples.clear();
        }
        self.samples.push_back(sample);
        let too_old =
            |p: &mut OffsetSample| sample.at.saturating_duration_since(p.at) > MAX_RATE_WINDOW;
        while self.samples.pop_front_if(too_old).is_some() {}
    }

    pub fn activity(&self, now: Instant) -> Activity {
        let mut sum = Activity::default();
        for (at, batch) in self.batches.iter().rev() {
            let age = now.saturating_duration_since(*at);
            if age > ACTIVITY_WINDOW && sum.batches as usize >= MIN_BATCHES {
                break;
            }
            let summary = &batch.summary;
            sum.batches += 1;
            sum.waited += batch.waited;
            sum.held += batch.held;
            sum.time.kafka += summary.time.kafka;
            sum.time.encode += summary.time.encode;
            sum.time.warehouse += summary.time.warehouse;
            sum.time.commit += summary.time.commit;
            if let Some(backend) = &summary.backend {
                *sum.held_by_backend.entry(backend.clone()).or_default() += batch.held;
            }
            if let Some(reason) = summary.failure {
                *sum.failures.entry(reason).or_default() += 1;
            } else {
                *sum.closed_by.entry(summary.closed_by).or_default() += 1;
                sum.messages = sum.messages.saturating_add(summary.messages);
                sum.rows = sum.rows.saturating_add(summary.rows);
                sum.bytes = sum.bytes.saturating_add(summary.bytes);
            }
        }
        sum
    }

    /// Returns the recent rates. Committed offsets advance one batch at a time, so the window is made
    /// long enough to span several batches.
    pub fn rates(&self, activity: &Activity) -> Option<Rates> {
        let window = (activity.held * 3 / activity.batches.max(1)).max(DEFAULT_RATE_WINDOW);
        let last = self.samples.back()?;
        let first = self.samples.iter().find(|p| last.at - p.at <= window)?;
        let span = last.at - first.at;
        (span >= MIN_RATE_WINDOW).then(|| Rates {
            produced: (last.end - first.end) / span.as_secs_f64(),
            loaded: (last.loaded_to - first.loaded_to).max(0.0) / span.as_secs_f64(),
        })
    }
}
