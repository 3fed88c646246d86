//! A job's lag, and whether retention is about to overtake it, from the operator's own readings.
//!
//! These need no loader, so they also cover a job that is suspended or whose pods are down.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use routineload_core::{
    Offset, OffsetRange, Partition, Watermarks,
    schedule::backlog::{Backlog, Lag},
};

use crate::{api::units::Span, controller::conditions::Note};

/// The most timestamps to look up at a time, since each costs a fetch.
const MAX_LOOKUPS_PER_READING: usize = 8;
/// The share of the topic's retention that a message may spend unloaded before a warning.
const RETENTION_SHARE: f64 = 0.75;
/// The window over which the low watermark's advance is measured, and extrapolated.
const RATE_WINDOW: Duration = Duration::from_hours(1);

const ADVICE: &str = "Raise the topic's retention, or let the job catch up.";

/// What Kafka holds at a partition's next offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextMessage {
    /// A message, this old by its timestamp when it was looked up.
    Message { age: Duration },
    /// Only transaction markers, aborted records and gaps, up to the log's end.
    Nothing,
}

/// Measures one job's lag from successive readings of its offsets.
#[derive(Default)]
pub struct LagMeter {
    backlog: Backlog,
    partitions: BTreeMap<Partition, PartitionLagState>,
}

/// What is known of one partition.
struct PartitionLagState {
    watermarks: Watermarks,
    committed: Option<Offset>,
    looked_up: Option<(NextMessage, Instant)>,
    /// The margin just after the low watermark last moved.
    margin_at_last_move: i64,
    /// How much of the margin each recent move of the low watermark took, net of the job's progress.
    losses: VecDeque<(Instant, i64)>,
}

impl PartitionLagState {
    /// The next offset to load. Expired messages are not waiting, and a new partition is read from its start.
    fn position(&self) -> Offset {
        self.committed.unwrap_or(0).max(self.watermarks.start)
    }

    /// How many loaded offsets lie between the low watermark and the first unloaded one.
    fn margin(&self) -> i64 {
        self.position() - self.watermarks.start
    }

    fn is_behind(&self) -> bool {
        self.position() < self.watermarks.end
            && !matches!(self.looked_up, Some((NextMessage::Nothing, _)))
    }

    /// The age of its next message by that message's timestamp, if it was looked up.
    fn stamped_age(&self, now: Instant) -> Option<Duration> {
        match self.looked_up? {
            (NextMessage::Message { age }, at) => Some(age.saturating_add(now - at)),
            (NextMessage::Nothing, _) => None,
        }
    }

    fn update(&mut self, watermarks: Watermarks, committed: Option<Offset>, now: Instant) {
        let (old_watermarks, old_position) = (self.watermarks, self.position());
        self.watermarks = watermarks;
        self.committed = committed;
        let was_nothing = matches!(self.looked_up, Some((NextMessage::Nothing, _)));
        if self.position() != old_position || (was_nothing && watermarks.end != old_watermarks.end)
        {
            self.looked_up = None;
        }
        if watermarks.start > old_watermarks.start {
            self.losses
                .push_back((now, self.margin_at_last_move - self.margin()));
            self.margin_at_last_move = self.margin();
        }
        self.losses.retain(|&(at, _)| now - at < RATE_WINDOW);
    }
}

impl LagMeter {
    pub fn record(
        &mut self,
        partition: Partition,
        watermarks: Watermarks,
        committed: Option<Offset>,
        now: Instant,
    ) {
        let state = self
            .partitions
            .entry(partition)
            .or_insert_with(|| PartitionLagState {
                watermarks,
                committed,
                looked_up: None,
                margin_at_last_move: (committed.unwrap_or(0) - watermarks.start).max(0),
                losses: VecDeque::new(),
            });
        state.update(watermarks, committed, now);
        if !matches!(state.looked_up, Some((NextMessage::Nothing, _))) {
            self.backlog
                .observe_end_offset(partition, watermarks.end, now);
            self.backlog.set_loaded_to(partition, state.position());
        }
    }

    /// The offsets worth reading, longest backlog first: those that are older than the first
    /// reading, whose age only a timestamp can tell, and overdue ones, which may be no messages.
    pub fn wanted_lookups(&self, max_lag: Duration, now: Instant) -> Vec<(Partition, Offset)> {
        let mut wanted: Vec<_> = self
            .partitions
            .iter()
            .filter(|(_, state)| state.is_behind() && state.looked_up.is_none())
            .filter(|&(&partition, state)| {
                self.backlog.existed_at_start(partition, state.position())
                    || self.age(partition, state, now) > max_lag / 2
            })
            .collect();
        wanted.sort_by_key(|(_, state)| state.position() - state.watermarks.end);
        let first = wanted.into_iter().take(MAX_LOOKUPS_PER_READING);
        first
            .map(|(&partition, state)| (partition, state.position()))
            .collect()
    }

    pub fn looked_up(&mut self, partition: Partition, next: NextMessage, now: Instant) {
        let Some(state) = self.partitions.get_mut(&partition) else {
            return;
        };
        state.looked_up = Some((next, now));
        // A message that comes later must not inherit the age of the markers before it.
        if next == NextMessage::Nothing {
            self.backlog.forget(partition);
        }
    }

    pub fn lag(&self, now: Instant) -> Lag {
        self.behind()
            .fold(Lag::default(), |sum, (partition, state)| Lag {
                messages: sum.messages + state.watermarks.end.abs_diff(state.position()),
                age: sum.age.max(self.age(partition, state, now)),
            })
    }

    /// One partition's watermarks, and the age of its oldest unloaded message if it has any.
    pub fn partition(
        &self,
        partition: Partition,
        now: Instant,
    ) -> Option<(Watermarks, Option<Duration>)> {
        let state = self.partitions.get(&partition)?;
        let age = state.is_behind().then(|| self.age(partition, state, now));
        Some((state.watermarks, age))
    }

    /// Each partition with the offset that it is loaded to, and its end.
    pub fn offsets(&self) -> Vec<(Partition, Offset, Offset)> {
        let offsets = self.partitions.iter().map(|(&partition, state)| {
            let end = state.watermarks.end;
            (
                partition,
                if state.is_behind() {
                    state.position()
                } else {
                    end
                },
                end,
            )
        });
        offsets.collect()
    }

    /// A warning if Kafka has deleted unloaded messages, or is about to. `retention` is the topic's limit by time.
    pub fn retention_risk(
        &self,
        retention: Option<Duration>,
        max_lag: Duration,
        now: Instant,
    ) -> Option<Note> {
        self.lost_to_retention()
            .or_else(|| self.expiring(retention?, now))
            .or_else(|| self.log_start_near(max_lag, now))
    }

    fn lost_to_retention(&self) -> Option<Note> {
        let lost = self.partitions.iter().find_map(|(&partition, state)| {
            let (start, end) = (state.committed?, state.watermarks.start);
            (start < end).then_some(OffsetRange {
                partition,
                start,
                end,
            })
        })?;
        let message = format!("Kafka has deleted {lost} before the job passed them. {ADVICE}");
        Some(Note::new("RetentionOvertook", message))
    }

    /// How long until `retention` lets Kafka delete the oldest unloaded message.
    pub fn retention_left(&self, retention: Duration, now: Instant) -> Duration {
        let age = self.next_to_expire(now).map(|(age, _)| age);
        retention.saturating_sub(age.unwrap_or_default())
    }

    /// The age and partition of the unloaded message that expires first. Kafka goes by its timestamp, however recently it arrived.
    fn next_to_expire(&self, now: Instant) -> Option<(Duration, Partition)> {
        let age = |p, state: &PartitionLagState| {
            self.age(p, state, now)
                .max(state.stamped_age(now).unwrap_or_default())
        };
        self.behind().map(|(p, state)| (age(p, state), p)).max()
    }

    fn expiring(&self, retention: Duration, now: Instant) -> Option<Note> {
        let (age, partition) = self.next_to_expire(now)?;
        (age >= retention.mul_f64(RETENTION_SHARE)).then(|| {
            let (age, retention) = (Span::seconds(age.as_secs()), Span(retention));
            let message = format!(
                "The oldest unloaded message of partition {partition} is {age} old, and the topic keeps messages for {retention}. {ADVICE}"
            );
            Note::new("RetentionTimeNear", message)
        })
    }

    /// A warning if the low watermark is catching up with the job, the only sign of retention by size or of deletion by hand.
    fn log_start_near(&self, max_lag: Duration, now: Instant) -> Option<Note> {
        self.behind().find_map(|(partition, state)| {
            let lost: i64 = state.losses.iter().map(|&(_, loss)| loss).sum();
            let margin = state.margin();
            (lost > 0 && margin <= lost && self.age(partition, state, now) > max_lag).then(|| {
                let message = format!(
                    "The start of partition {partition} has come {lost} offsets nearer to the job within an hour, and is {margin} away. {ADVICE}"
                );
                Note::new("LogStartNear", message)
            })
        })
    }

    fn behind(&self) -> impl Iterator<Item = (Partition, &PartitionLagState)> {
        let all = self
            .partitions
            .iter()
            .map(|(&partition, state)| (partition, state));
        all.filter(|(_, state)| state.is_behind())
    }

    /// The age of the oldest unloaded message. A producer's timestamp counts only for messages that the operator did not see arrive.
    fn age(&self, partition: Partition, state: &PartitionLagState, now: Instant) -> Duration {
        let seen = self.backlog.partition(partition, now).map(|lag| lag.age);
        let stamped = state
            .stamped_age(now)
            .filter(|_| self.backlog.existed_at_start(partition, state.position()));
        seen.max(stamped).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX_LAG: Duration = Duration::from_mins(1);

    /// i32 0 over time, in seconds.
    struct Fixture {
        meter: LagMeter,
        origin: Instant,
        now: Instant,
    }

    impl Fixture {
        fn new() -> Self {
            let origin = Instant::now();
            Self {
                meter: LagMeter::default(),
                origin,
                now: origin,
            }
        }

        fn read(
            &mut self,
            second: u64,
            log: std::ops::Range<Offset>,
            committed: Option<Offset>,
        ) -> &mut Self {
            self.now = self.origin + Duration::from_secs(second);
            let watermarks = Watermarks {
                start: log.start,
                end: log.end,
            };
            self.meter.record(0.into(), watermarks, committed, self.now);
            self
        }

        fn response(&mut self, next: NextMessage) -> &mut Self {
            assert_eq!(self.meter.wanted_lookups(MAX_LAG, self.now).len(), 1);
            self.meter.looked_up(0.into(), next, self.now);
            self
        }

        fn lag(&self) -> (u64, u64) {
            let lag = self.meter.lag(self.now);
            (lag.messages, lag.age.as_secs())
        }

        fn risk(&self, retention: Option<u64>) -> Option<String> {
            let retention = retention.map(Duration::from_secs);
            Some(
                self.meter
                    .retention_risk(retention, MAX_LAG, self.now)?
                    .reason,
            )
        }
    }

    fn aged(seconds: u64) -> NextMessage {
        NextMessage::Message {
            age: Duration::from_secs(seconds),
        }
    }

    #[test]
    fn expired_history_is_no_lag() {
        assert_eq!(Fixture::new().read(0, 5000..5003, None).lag().0, 3);
        assert_eq!(Fixture::new().read(0, 5000..5003, Some(10)).lag().0, 3);
        assert_eq!(Fixture::new().read(0, 5000..5003, Some(5003)).lag().0, 0);
    }

    #[test]
    fn an_offset_beyond_the_end_is_no_lag() {
        assert_eq!(Fixture::new().read(0, 0..10, Some(50)).lag(), (0, 0));
    }

    #[test]
    fn transaction_markers_are_no_lag_until_a_message_follows() {
        let mut fixture = Fixture::new();
        assert_eq!(
            fixture
                .read(0, 0..7, Some(3))
                .response(NextMessage::Nothing)
                .lag(),
            (0, 0)
        );
        assert_eq!(fixture.read(500, 0..7, Some(3)).lag(), (0, 0));
        assert_eq!(fixture.meter.offsets(), [(0.into(), 7, 7)]);
        assert_eq!(
            fixture.read(505, 0..9, Some(3)).response(aged(1)).lag(),
            (6, 1)
        );
    }

    #[test]
    fn a_backlog_from_before_the_first_reading_is_as_old_as_its_timestamp() {
        let mut fixture = Fixture::new();
        fixture.read(0, 0..100, Some(10)).response(aged(3600));
        assert_eq!(fixture.read(30, 0..120, Some(10)).lag(), (110, 3630));
        assert_eq!(fixture.meter.wanted_lookups(MAX_LAG, fixture.now), []);
    }

    #[test]
    fn a_message_seen_to_arrive_is_aged_by_that_whatever_its_timestamp() {
        let mut fixture = Fixture::new();
        fixture
            .read(0, 0..100, Some(100))
            .read(10, 0..150, Some(100));
        assert_eq!(fixture.meter.wanted_lookups(MAX_LAG, fixture.now), []);
        let lag = fixture
            .read(100, 0..150, Some(100))
            .response(aged(86_400))
            .lag();
        assert_eq!(lag, (50, 90));
        // Kafka goes by the timestamp all the same.
        assert_eq!(fixture.risk(Some(100_000)).unwrap(), "RetentionTimeNear");
    }

    #[test]
    fn a_message_near_the_topics_retention_warns_until_it_is_loaded() {
        let mut fixture = Fixture::new();
        fixture.read(0, 0..100, Some(10)).response(aged(700));
        assert_eq!(fixture.risk(Some(1000)), None);
        fixture.read(50, 0..100, Some(10));
        assert_eq!(fixture.risk(Some(1000)).unwrap(), "RetentionTimeNear");
        assert_eq!(fixture.risk(None), None);
        assert_eq!(fixture.read(55, 0..100, Some(100)).risk(Some(1000)), None);
    }

    #[test]
    fn the_time_left_runs_down_to_nothing_and_is_whole_again_once_all_is_loaded() {
        let left = |fixture: &mut Fixture| {
            let retention = Duration::from_secs(1000);
            fixture
                .meter
                .retention_left(retention, fixture.now)
                .as_secs()
        };
        let mut fixture = Fixture::new();
        assert_eq!(
            left(fixture.read(0, 0..100, Some(10)).response(aged(700))),
            300
        );
        assert_eq!(left(fixture.read(400, 0..100, Some(10))), 0);
        assert_eq!(left(fixture.read(405, 0..100, Some(100))), 1000);
    }

    #[test]
    fn a_log_start_that_gains_on_the_job_warns_before_it_arrives() {
        let mut fixture = Fixture::new();
        fixture.read(0, 0..1000, Some(500));
        assert_eq!(fixture.read(300, 100..1100, Some(500)).risk(None), None);
        let near = fixture.read(600, 300..1300, Some(520)).risk(None);
        assert_eq!(near.unwrap(), "LogStartNear");
        let past = fixture.read(900, 600..1600, Some(540)).risk(None);
        assert_eq!(past.unwrap(), "RetentionOvertook");
    }

    #[test]
    fn short_retention_is_no_risk_to_a_job_that_keeps_up() {
        let mut fixture = Fixture::new();
        fixture.read(0, 0..1000, Some(1000));
        assert_eq!(fixture.read(5, 990..1010, Some(1000)).risk(None), None);
        assert_eq!(fixture.read(10, 1010..1010, Some(1010)).risk(Some(1)), None);
    }
}
