//! Notices messages that a producer's open transaction holds back. It does no I/O.
//!
//! Jobs read only committed messages, so to them a partition ends where its oldest open transaction begins. Lag is
//! measured to that end, and so stays at zero however much is written behind it.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use routineload_core::{Offset, Partition};

use crate::api::status::Position;

/// The longest time between two lookups of a quiet partition's high watermark.
const MAX_LOOKUP_INTERVAL: Duration = Duration::from_secs(30);

/// Follows the partitions of one topic.
#[derive(Default)]
pub struct OpenTransactions {
    partitions: BTreeMap<Partition, Standstill>,
    looked_up_at: Option<Instant>,
}

/// A time in which a partition's last stable offset has not moved.
struct Standstill {
    end: Offset,
    since: Instant,
    /// When offsets were first seen beyond `end`, and how many there are now.
    held: Option<(Instant, i64)>,
}

impl OpenTransactions {
    /// Takes in a partition's last stable offset.
    pub fn record_end(&mut self, partition: Partition, end: Offset, now: Instant) {
        if self
            .partitions
            .get(&partition)
            .is_none_or(|known| known.end != end)
        {
            self.partitions.insert(
                partition,
                Standstill {
                    end,
                    since: now,
                    held: None,
                },
            );
        }
    }

    /// The partitions whose high watermark is due to be looked up. One whose end moves needs no lookup.
    pub fn take_due(&mut self, max_lag: Duration, now: Instant) -> Vec<Partition> {
        let interval = MAX_LOOKUP_INTERVAL.min(max_lag / 2);
        if self.looked_up_at.is_some_and(|at| now - at < interval) {
            return Vec::new();
        }
        self.looked_up_at = Some(now);
        let quiet = self
            .partitions
            .iter()
            .filter(|(_, still)| now - still.since >= interval);
        quiet.map(|(&partition, _)| partition).collect()
    }

    pub fn record_high_watermarks(&mut self, high: &BTreeMap<Partition, Offset>, now: Instant) {
        for (partition, high) in high {
            if let Some(still) = self.partitions.get_mut(partition) {
                let since = still.held.map_or(now, |(since, _)| since);
                still.held = (*high > still.end).then(|| (since, high - still.end));
            }
        }
    }

    /// The offsets that have been held back for longer than `max_lag`.
    pub fn held_back(&self, partition: Partition, max_lag: Duration, now: Instant) -> Option<i64> {
        let (since, count) = self.partitions.get(&partition)?.held?;
        (now - since > max_lag).then_some(count)
    }
}

/// The message of the verdict `OpenTransaction`, if that applies.
pub fn message(positions: &[Position]) -> Option<String> {
    let Position {
        topic,
        partition,
        end_offset,
        ..
    } = positions
        .iter()
        .find(|position| position.held_back.is_some())?;
    let topic = topic
        .as_ref()
        .map(|topic| format!("topic {topic} "))
        .unwrap_or_default();
    Some(format!(
        "A producer's transaction has been open for longer than maxLag at {topic}partition {partition} offset {end_offset}, and nothing after it can be read \
         until it ends. Have the producer commit more often, or raise maxLag. If the producer is gone, `kafka-transactions find-hanging` finds the transaction."
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_stays_beyond_an_unmoved_end_for_longer_than_max_lag_is_held_back() {
        let (began, max_lag) = (Instant::now(), Duration::from_mins(1));
        let at = |seconds| began + Duration::from_secs(seconds);
        let [stuck, idle, busy] = [0, 1, 2].map(Partition::from);
        let mut open = OpenTransactions::default();
        let mut read = |second: u64, stuck_end| {
            for (partition, end) in [(stuck, stuck_end), (idle, 7), (busy, second as i64)] {
                open.record_end(partition, end, at(second));
            }
            let due = open.take_due(max_lag, at(second));
            let high = due.iter().map(|&p| (p, if p == stuck { 12 } else { 7 }));
            open.record_high_watermarks(&high.collect(), at(second));
            (
                due.len(),
                [stuck, idle, busy].map(|p| open.held_back(p, max_lag, at(second))),
            )
        };
        assert_eq!(read(0, 5), (0, [None; 3]));
        assert_eq!(read(30, 5), (2, [None; 3]));
        assert_eq!(read(35, 5), (0, [None; 3]));
        assert_eq!(read(95, 5), (2, [Some(7), None, None]));
        assert_eq!(read(100, 12), (0, [None; 3]));
    }
}
