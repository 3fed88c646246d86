//! Reads a job's progress from Kafka: its lag, its risk from retention, and a backfill's share.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use routineload_core::{
    ByTopic, Fault, Offset, Partition, TopicInfo, TopicKey, Watermarks,
    checkpoint::{
        backfill::BackfillProgress,
        marker::{LeftOutCounts, Marker},
        start::Started,
    },
    topic::CommittedOffset,
};
use tracing::debug;

use super::{
    backfill::RateWindow,
    lag::{LagMeter, NextMessage},
    observed::Progress,
    open_transactions::OpenTransactions,
    positions::PositionTracker,
};
use crate::kafka::{AdminClient, CleanupPolicy};

/// How often the topic's retention settings are read.
const RETENTION_INTERVAL: Duration = Duration::from_mins(1);

/// Reads a job's progress in one topic, and keeps the history that its lag and rates come from.
#[derive(Default)]
pub struct ProgressReader {
    topic_id: Option<String>,
    meter: LagMeter,
    position_tracker: PositionTracker,
    open_transactions: OpenTransactions,
    rate: RateWindow,
    cleanup: Option<CleanupPolicy>,
    retention_read_at: Option<Instant>,
}

impl ProgressReader {
    /// Reads the progress. Returns `None` if a partition lacks its offset or its leader, which leaves the lag unknown.
    pub async fn read(
        &mut self,
        admin: &AdminClient,
        (name, topic): (&String, &TopicInfo),
        started: &Started,
        stored: BTreeMap<Partition, CommittedOffset>,
        max_lag: Duration,
    ) -> Result<Option<Progress>, Fault> {
        let watermarks = admin
            .watermarks(&topic.all_partitions().collect::<Vec<_>>())
            .await?;
        let Some(reading) = self.record(topic, started.partitions, &stored, watermarks) else {
            return Ok(None);
        };
        self.read_timestamps(admin, max_lag).await;
        self.read_retention(admin).await;
        let progress = self.progress(reading, max_lag);
        Self::read_high_watermarks(admin, vec![(name, self)], max_lag).await;
        Ok(Some(progress))
    }

    /// Looks for open transactions in these topics, in one request. What it finds shows in the next progress, and a
    /// failure is only logged.
    pub async fn read_high_watermarks(
        admin: &AdminClient,
        mut readers: Vec<(&String, &mut Self)>,
        max_lag: Duration,
    ) {
        let now = Instant::now();
        let mut due = ByTopic::new();
        for (name, reader) in &mut readers {
            due.insert(
                (*name).clone(),
                reader.open_transactions.take_due(max_lag, now),
            );
        }
        if due.values().all(Vec::is_empty) {
            return;
        }
        match admin.high_watermarks_of(due).await {
            Ok(by_topic) => {
                for (name, reader) in readers {
                    if let Some(Ok(high)) = by_topic.get(name) {
                        reader.open_transactions.record_high_watermarks(high, now);
                    }
                }
            }
            Err(fault) => debug!(%fault, "cannot read the high watermarks"),
        }
    }

    /// Takes in a reading of the offsets, of which the first `partitions` partitions must have one.
    pub fn record(
        &mut self,
        topic: &TopicInfo,
        partitions: i32,
        stored: &BTreeMap<Partition, CommittedOffset>,
        watermarks: BTreeMap<Partition, Watermarks>,
    ) -> Option<Reading> {
        if self.topic_id != topic.id {
            *self = Self {
                topic_id: topic.id.clone(),
                ..Self::default()
            };
        }
        let has_offsets = TopicKey::ONLY
            .partitions(partitions)
            .all(|partition| stored.contains_key(&partition));
        if !has_offsets || watermarks.len() < topic.partitions as usize {
            return None;
        }
        let now = Instant::now();
        let beyond_end = stored
            .iter()
            .filter(|(partition, at)| {
                watermarks
                    .get(partition)
                    .is_some_and(|log| at.offset > log.end)
            })
            .count();
        let backfill = BackfillProgress::of(stored, partitions).filter(|_| partitions > 0);
        for (partition, mut watermarks) in watermarks {
            if let Some(end) = backfill.as_ref().map(|offsets| offsets.end(partition)) {
                watermarks.start = watermarks.start.min(end);
                watermarks.end = watermarks.end.min(end);
            } else {
                self.open_transactions
                    .record_end(partition, watermarks.end, now);
            }
            let committed = stored.get(&partition).map(|stored| stored.offset);
            self.meter.record(partition, watermarks, committed, now);
        }
        let (mut left_out, mut positions) = (LeftOutCounts::default(), BTreeMap::new());
        self.position_tracker.begin_reading();
        for (&partition, offset) in stored {
            let marker = Marker::read(partition, offset).ok().flatten();
            self.position_tracker.record(
                partition,
                offset.offset,
                marker.as_ref(),
                Timestamp::now(),
            );
            if let Some(marker) = marker {
                left_out += marker.total_left_out();
                positions.extend(
                    marker
                        .tables
                        .map(|tables| (partition, tables.progress.position)),
                );
            }
        }
        Some(Reading {
            left_out,
            positions,
            beyond_end,
            backfill,
        })
    }

    pub fn progress(&mut self, reading: Reading, max_lag: Duration) -> Progress {
        let now = Instant::now();
        let retention = self.cleanup.and_then(|cleanup| cleanup.retention);
        // A table that has stopped must not win the job more pods and slots.
        let mut offsets = self.meter.offsets();
        for (partition, at, end) in &mut offsets {
            *at = reading
                .positions
                .get(partition)
                .map_or(*at, |&position| position.min(*end).max(*at));
        }
        let mut positions = self
            .position_tracker
            .positions(|partition| self.meter.partition(partition, now));
        for position in &mut positions {
            position.held_back =
                self.open_transactions
                    .held_back(position.partition.into(), max_lag, now);
        }
        Progress {
            lag: self.meter.lag(now),
            offsets,
            positions,
            left_out: reading.left_out,
            retention_risk: self.meter.retention_risk(retention, max_lag, now),
            retention_left: retention.map(|retention| self.meter.retention_left(retention, now)),
            cleanup: self.cleanup,
            beyond_end: reading.beyond_end,
            backfill: reading.backfill.map(|offsets| self.rate.read(offsets, now)),
        }
    }

    /// Reads the timestamps of unloaded messages, and returns whether any was wanted. Loading does not need
    /// them, so a failure is only logged.
    pub async fn read_timestamps(&mut self, admin: &AdminClient, max_lag: Duration) -> bool {
        let wanted = self.meter.wanted_lookups(max_lag, Instant::now());
        let found = admin.timestamps_at(&wanted).await;
        for (&(partition, offset), timestamp) in wanted.iter().zip(found) {
            let next = match timestamp {
                Ok(Some(millis)) => NextMessage::Message {
                    age: age_of(millis),
                },
                Ok(None) => NextMessage::Nothing,
                Err(fault) => {
                    debug!(%fault, partition = partition.number, offset, "cannot read a timestamp");
                    break;
                }
            };
            self.meter.looked_up(partition, next, Instant::now());
        }
        !wanted.is_empty()
    }

    /// Reads the topic's retention if that is due, and returns whether it was. A failure is only logged.
    pub async fn read_retention(&mut self, admin: &AdminClient) -> bool {
        let is_due = self
            .retention_read_at
            .is_none_or(|at| at.elapsed() >= RETENTION_INTERVAL);
        if is_due {
            self.retention_read_at = Some(Instant::now());
            match admin.cleanup_policy().await {
                Ok(cleanup) => self.cleanup = Some(cleanup),
                Err(fault) => debug!(%fault, "cannot read the topic's retention"),
            }
        }
        is_due
    }
}

/// What one reading of a topic's offsets shows, apart from its lag.
pub struct Reading {
    left_out: LeftOutCounts,
    /// In a topic whose messages are routed: where the tables that keep up are, if one is behind them.
    positions: BTreeMap<Partition, Offset>,
    beyond_end: usize,
    backfill: Option<BackfillProgress>,
}

/// A message's age. It is zero for a time in the future, and for Kafka's -1, which means no timestamp.
fn age_of(unix_millis: i64) -> Duration {
    let age = Timestamp::now()
        .as_millisecond()
        .saturating_sub(unix_millis);
    let age = u64::try_from(age).ok().filter(|_| unix_millis > 0);
    Duration::from_millis(age.unwrap_or(0))
}
