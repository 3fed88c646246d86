//! Reads exact offset ranges of a topic, and fetches nothing between two reads.
//!
//! The direct reader of `routineload-fetch` does that wherever it can, and librdkafka's does the rest.

mod any_hostname;
mod direct;
mod fetch_size;
mod fetcher;
mod librdkafka;
mod unreadable_batch;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use routineload_core::{
    Fault, Offset, OffsetRange, Partition,
    config::plan::Source,
    topic::{Flow, Polled, Record},
};
use routineload_fetch as fetch;
pub use unreadable_batch::end_of_record_batch;

/// How long librdkafka reads once the direct reader has met something that it lacks. Old messages expire, and
/// certificates are replaced.
const FALLBACK_TIME: Duration = Duration::from_mins(10);
/// How long [`Reader::read_all`] may receive nothing before it fails.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_WAIT: Duration = Duration::from_millis(100);

/// A consumer that belongs to no group, and reads offset ranges on demand, one [`Scan`] at a time. It blocks the
/// thread.
pub struct Reader {
    source: Source,
    direct: Option<fetch::Reader>,
    librdkafka: Option<librdkafka::Reader>,
    fallback: Option<Fallback>,
}

/// Why librdkafka reads, and until when.
struct Fallback {
    why: String,
    until: Option<Instant>,
}

/// How far a scan has got in one range.
#[derive(Clone, Debug, PartialEq)]
pub struct RangeProgress {
    /// The offset below which every message was consumed.
    pub position: Offset,
    /// The leader epoch of the latest record batch. Only the direct reader knows it.
    pub leader_epoch: Option<i32>,
    /// The error that ended the range early.
    pub failure: Option<RangeFailure>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RangeFailure {
    pub fault: Fault,
    pub cause: Cause,
}

/// The failures that a retry cannot get past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The offsets from the range's position to this one cannot be decoded.
    UnreadableTo(Offset),
    /// The record batch that begins at this offset cannot be decoded. See [`end_of_record_batch`].
    UnreadableBatchAt(Offset),
    /// The log was truncated at this offset, below the range's position, and has grown again.
    TruncatedTo(Offset),
    Other,
}

impl Cause {
    pub fn is_unreadable(self) -> bool {
        matches!(self, Self::UnreadableTo(_) | Self::UnreadableBatchAt(_))
    }
}

impl From<Fault> for RangeFailure {
    fn from(fault: Fault) -> Self {
        let cause = Cause::Other;
        Self { fault, cause }
    }
}

impl RangeProgress {
    pub fn at(position: Offset) -> Self {
        Self {
            position,
            leader_epoch: None,
            failure: None,
        }
    }
}

impl Reader {
    pub fn connect(source: &Source) -> Result<Self, Fault> {
        let (direct, librdkafka, fallback) = match direct::connect(source)? {
            Ok(direct) => (Some(direct), None, None),
            Err(why) => {
                let fallback = Fallback { why, until: None };
                (
                    None,
                    Some(librdkafka::Reader::connect(source)?),
                    Some(fallback),
                )
            }
        };
        Ok(Self {
            source: source.clone(),
            direct,
            librdkafka,
            fallback,
        })
    }

    /// Makes later scans read another topic of the same cluster.
    pub fn set_topic(&mut self, topic: &str) -> Result<(), Fault> {
        topic.clone_into(&mut self.source.topic);
        let librdkafka = self.librdkafka.as_mut();
        librdkafka.map_or(Ok(()), |reader| reader.set_topic(topic))
    }

    /// Why librdkafka reads, if it does.
    pub fn fallback_reason(&self) -> Option<&str> {
        self.fallback.as_ref().map(|fallback| &*fallback.why)
    }

    /// Calls `visit` with each message of `ranges`, until it stops the read or fails. Fails if any range cannot be
    /// read.
    pub fn read_all(
        &mut self,
        ranges: &[OffsetRange],
        mut visit: impl FnMut(&Record<'_>) -> Result<Flow, Fault>,
    ) -> Result<(), Fault> {
        let mut scan = self.scan(ranges);
        let (mut failure, mut received_at) = (None, Instant::now());
        loop {
            let polled = scan.poll(POLL_WAIT, |record| {
                visit(record).unwrap_or_else(|fault| {
                    failure = Some(fault);
                    Flow::StopAll
                })
            });
            match polled {
                Polled::Done => break,
                Polled::More => received_at = Instant::now(),
                Polled::Idle if received_at.elapsed() > IDLE_TIMEOUT => scan.time_out(),
                Polled::Idle => {}
            }
        }
        let failure = failure.or_else(|| scan.faults().next().map(|(_, fault)| fault));
        failure.map_or(Ok(()), Err)
    }

    /// Starts fetching `ranges`, of which there may be at most one for each partition.
    pub fn scan(&mut self, ranges: &[OffsetRange]) -> Scan<'_> {
        self.resume(ranges, &BTreeMap::new())
    }

    /// Like [`Self::scan`], and checks that each range continues the log that was read before.
    /// `leader_epochs` has the highest epoch that was read of each partition.
    pub fn resume(
        &mut self,
        ranges: &[OffsetRange],
        leader_epochs: &BTreeMap<Partition, i32>,
    ) -> Scan<'_> {
        let has_expired =
            |fallback: &mut Fallback| fallback.until.is_some_and(|at| at < Instant::now());
        if self.fallback.take_if(has_expired).is_some() {
            self.librdkafka = None;
        }
        let direct = self.direct.as_mut().filter(|_| self.fallback.is_none());
        let mut scan = Scan {
            source: &self.source,
            direct: direct.map(|direct| direct.scan(&self.source.topic, ranges, leader_epochs)),
            librdkafka: None,
            unused: Some(&mut self.librdkafka),
            fallback: &mut self.fallback,
            unstarted: BTreeMap::new(),
        };
        if scan.direct.is_none() {
            scan.start_librdkafka(ranges);
        }
        scan
    }
}

/// A read of some offset ranges, in progress. A range ends by offset and not by a count of messages, because
/// compaction and Kafka's transaction markers leave gaps.
pub struct Scan<'a> {
    source: &'a Source,
    direct: Option<fetch::Scan<'a>>,
    /// It reads what the direct reader cannot, once that has read the rest.
    librdkafka: Option<librdkafka::Scan<'a>>,
    /// The place of librdkafka's reader, until this scan has turned to it.
    unused: Option<&'a mut Option<librdkafka::Reader>>,
    fallback: &'a mut Option<Fallback>,
    /// The ranges for which librdkafka's reader could not be made.
    unstarted: BTreeMap<Partition, RangeProgress>,
}

impl Scan<'_> {
    /// Calls `visit` with messages that have arrived, in order within each partition. Waits up to `wait` if there
    /// are none.
    #[inline]
    pub fn poll(&mut self, wait: Duration, mut visit: impl FnMut(&Record<'_>) -> Flow) -> Polled {
        match (&mut self.librdkafka, &mut self.direct) {
            (Some(librdkafka), _) => librdkafka.poll(wait, &mut visit),
            (None, None) => Polled::Done,
            (None, Some(direct)) => match direct.poll(wait, visit) {
                Polled::Done => self.after_direct(),
                polled => polled,
            },
        }
    }

    /// Hands librdkafka the ranges that the direct reader cannot read, if there are any.
    #[cold]
    fn after_direct(&mut self) -> Polled {
        let Some(direct) = self.direct.as_ref().filter(|_| self.unused.is_some()) else {
            return Polled::Done;
        };
        let mut ranges = Vec::new();
        for (progress, error) in direct.progress() {
            if let Some(fetch::Error::Unsupported(why)) = error {
                ranges.push(progress.range);
                *self.fallback = Some(Fallback {
                    why: why.clone(),
                    until: Some(Instant::now() + FALLBACK_TIME),
                });
            }
        }
        if ranges.is_empty() || direct.was_stopped() {
            return Polled::Done;
        }
        self.start_librdkafka(&ranges);
        Polled::More
    }

    fn start_librdkafka(&mut self, ranges: &[OffsetRange]) {
        let Some(place) = self.unused.take() else {
            return;
        };
        let made = place
            .take()
            .map_or_else(|| librdkafka::Reader::connect(self.source), Ok);
        match made {
            Ok(reader) => self.librdkafka = Some(place.insert(reader).scan(ranges)),
            Err(fault) => {
                let failed = |range: &OffsetRange| RangeProgress {
                    failure: Some(fault.clone().into()),
                    ..RangeProgress::at(range.start)
                };
                self.unstarted = ranges.iter().map(|r| (r.partition, failed(r))).collect();
            }
        }
    }

    /// Whether librdkafka is reading now.
    pub fn is_librdkafka(&self) -> bool {
        self.librdkafka.is_some()
    }

    /// Returns how far each range has got.
    pub fn progress(&self) -> BTreeMap<Partition, RangeProgress> {
        let direct = self.direct.iter().flat_map(fetch::Scan::progress);
        let mut all: BTreeMap<_, _> = direct
            .map(|(progress, error)| {
                let partition = progress.range.partition;
                (partition, direct::progress(self.source, progress, error))
            })
            .collect();
        all.extend(self.librdkafka.iter().flat_map(librdkafka::Scan::progress));
        all.extend(self.unstarted.clone());
        all
    }

    /// Returns, for each partition, the offset below which every message was consumed.
    pub fn positions(&self) -> impl Iterator<Item = (Partition, Offset)> + use<> {
        let all = self.progress().into_iter();
        all.map(|(partition, progress)| (partition, progress.position))
    }

    /// Returns the errors that ended ranges early.
    pub fn faults(&self) -> impl Iterator<Item = (Partition, Fault)> + use<> {
        let all = self.progress().into_iter();
        all.filter_map(|(partition, progress)| Some((partition, progress.failure?.fault)))
    }

    /// Returns the memory to allow for the messages of such a scan, in bytes.
    pub fn memory(&self) -> u64 {
        let direct = self.direct.as_ref().map_or(0, fetch::Scan::memory_peak);
        direct + self.librdkafka.as_ref().map_or(0, librdkafka::Scan::memory)
    }

    /// Fails the ranges that are still open with a timeout. Call this when a scan stays [`Polled::Idle`] for
    /// too long.
    pub fn time_out(&mut self) {
        match (&mut self.librdkafka, &mut self.direct) {
            (Some(librdkafka), _) => librdkafka.time_out(),
            (None, Some(direct)) => direct.time_out(),
            (None, None) => {}
        }
    }
}
