//! Exactly-once delivery from one topic into many tables, when each message names its own.
//!
//! A Stream Load has one table, so each table has its own transactions and its own offset in each
//! partition. [`RoutedCoordinator`] runs a [`TxnCoordinator`] for each table that has work to do, and
//! stores all their checkpoints in the partition's one marker. No step needs two tables to commit
//! together, so a crash between their commits is the same as a crash in a job with one table.
//!
//! # Flow
//! | Step | Action | Marker |
//! |---|---|---|
//! | 1. Read | A *shared read* takes a range of the partitions into memory, sorted by table | Unchanged |
//! | 2. List | In the order of their keys, each table with messages in that range gets a checkpoint of its own | The table is listed at its old offset, and the shared offset of the tables up to it rises |
//! | 3. Load | The table runs the five steps of a batch, with the messages in memory | Its checkpoint moves |
//! | 4. Unlist | A table whose checkpoint equals its shared offset needs no entry | The entry goes |
//! | 5. Finish | Each table has been loaded, or has fallen behind | The position moves to the range's end |
//!
//! Steps 2, 4 and 5 change how the offsets are written, and move no table past a message of its own. So
//! it does not matter which of them Kafka has stored when a loader dies.
//!
//! A table that fails simply stays listed. The shared reads go on without it, and it catches up with
//! batches that read Kafka again for it alone.
//!
//! One more coordinator, `topic`, keeps each partition's position. Its batches are the shared reads,
//! which load nothing. It also deals with the messages that have no table, and with all that concerns a
//! whole partition, such as a reset or a truncated log.
//!
//! # What the driver must do
//! All that [`super`] asks, and:
//! - Carry out an [`Effect::Load`] that has no table as a shared read. Answer it with
//!   [`LoadResult::Empty`](super::LoadResult::Empty), and with every table that has a message in the
//!   ranges in [`Streamed::tables`](super::Streamed::tables).
//! - Route a message to the same table each time that it is read.
//! - Call [`RoutedCoordinator::begin_table`] when it has a slot for one of the tables that are due.
//!
//! # Files
//! | File | Holds |
//! |---|---|
//! | `partition` | One partition's marker as it should be stored, and the room that is left in it |
//! | `markers` | Reading and writing the markers for all the coordinators; steps 2 and 4 |
//! | `shared_read` | Steps 1, 2 and 5, and how long a read waits for a table |
//! | `tables` | Step 3: which table loads next |
//! | `dead_letters` | The tables' turns at the partition's DLQ sequence |

mod dead_letters;
mod markers;
mod partition;
mod shared_read;
mod tables;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

pub use self::tables::TableBatch;
use self::{
    markers::Writes,
    partition::{MarkerSizes, RoutedPartition},
    shared_read::SharedRead,
    tables::Table,
};
use super::{BatchId, Effect, Event, Ready, TxnCoordinator, TxnSettings};
use crate::{
    Fault, Offset, OffsetRange, Partition, TableKey, Watermarks, checkpoint::marker::StoredRoutes,
    warehouse::TxnState,
};

/// The coordinator for a topic whose messages are routed to many tables. The [module
/// documentation](self) is its contract, and [`TxnCoordinator`] documents the methods that both have.
#[derive(Debug)]
pub struct RoutedCoordinator {
    pub(super) topic: TxnCoordinator,
    /// The tables that are listed in a partition, or still have a request in flight.
    tables: BTreeMap<TableKey, Table>,
    /// The partitions whose marker has been read.
    partitions: BTreeMap<Partition, RoutedPartition>,
    routes: StoredRoutes,
    sizes: MarkerSizes,
    read: Option<SharedRead>,
    /// The latest shared read.
    last_read: Option<BatchId>,
    writes: Writes,
    /// The tables that the driver cannot load for now, and since when.
    paused: BTreeMap<TableKey, Instant>,
    /// When a table's batch was last committed.
    last_commit: Option<Instant>,
    /// Orders the batches that may write dead letters.
    dlq_attempts: u64,
    /// All the coordinators number their batches from this, so that ids and labels are unique.
    batches_begun: u64,
    seed: u64,
    /// The effects of the coordinators above, which this one carries out itself or passes on.
    requested: VecDeque<(Option<TableKey>, Effect)>,
    effects: VecDeque<(Option<TableKey>, Effect)>,
}

impl RoutedCoordinator {
    /// `max_marker_bytes` is the job's [limit](crate::config::plan::Source::marker_limit).
    pub fn new(
        settings: TxnSettings,
        routes: StoredRoutes,
        max_marker_bytes: usize,
        seed: u64,
    ) -> Self {
        Self {
            sizes: MarkerSizes::new(&settings, max_marker_bytes),
            topic: TxnCoordinator::new(settings, seed),
            tables: BTreeMap::new(),
            partitions: BTreeMap::new(),
            routes: routes.within(max_marker_bytes),
            read: None,
            last_read: None,
            writes: Writes::default(),
            paused: BTreeMap::new(),
            last_commit: None,
            dlq_attempts: 0,
            batches_begun: 0,
            seed,
            requested: VecDeque::new(),
            effects: VecDeque::new(),
        }
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Assigned(ref tokens) => {
                self.revoke(tokens.iter().map(|token| token.partition).collect(), now);
                self.send(None, event, now);
            }
            Event::Revoked(partitions) => self.revoke(partitions, now),
            Event::MarkersRead(tokens, Ok(stored)) => self.on_markers_read(tokens, stored, now),
            Event::Leaving(_) | Event::MarkersRead(_, Err(_)) => self.send(None, event, now),
            Event::MarkersWritten(result) => self.on_markers_written(&result, now),
            Event::Watermarks(_) => self.on_watermarks(event, now),
            Event::Loaded(id, mut streamed, result) => match self.table_of(id) {
                None => self.on_read(id, streamed, result, now),
                Some(key) => {
                    self.hold_back_bad_rows(&key, id, &mut streamed);
                    self.send(Some(&key), Event::Loaded(id, streamed, result), now);
                }
            },
            Event::TxnState(id, _) | Event::LabelQueried(id, _) => {
                self.send(self.table_of(id).as_ref(), event, now);
            }
        }
        self.run(now);
    }

    pub fn tick(&mut self, now: Instant) {
        self.call(None, now, |topic| topic.tick(now));
        let tables = self.tables.iter();
        let due = tables.filter(|(_, table)| table.next_wake.is_some_and(|at| at <= now));
        for key in due.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.call(Some(&key), now, |table| table.tick(now));
        }
        self.run(now);
    }

    /// The next effect, and the table that it is for. An effect with no table is for the whole topic.
    pub fn poll_effect(&mut self) -> Option<(Option<TableKey>, Effect)> {
        self.effects.pop_front()
    }

    pub fn next_wake(&self, now: Instant) -> Option<Instant> {
        let of_tables = self.tables.values().filter_map(|table| table.next_wake);
        let of_read = self.read_deadlines().filter(|&at| at > now);
        // A table's time may have come since the last tick.
        let all = of_tables.map(|at| at.max(now)).chain(of_read);
        all.chain(self.topic.next_wake(now)).min()
    }

    /// The partitions that may start a shared read now. There is one read at a time.
    pub fn ready(&self, now: Instant) -> Vec<Ready> {
        if self.is_reading() || self.is_catch_up_due(now) {
            return Vec::new();
        }
        let mut ready = self.topic.ready(now);
        for ready in &mut ready {
            // An interrupted read is finished first, or `through` would grow with each crash.
            let partition = self.partitions.get(&ready.partition).into_iter();
            let through = partition.flat_map(|partition| &partition.offsets.progress.through);
            let ends = through.map(|&(_, end)| end).filter(|&end| end > ready.next);
            if let Some(end) = ends.min() {
                ready.stop_at = Some(ready.stop_at.map_or(end, |stop| stop.min(end)));
                ready.urgent = true;
            }
        }
        ready
    }

    /// Starts a shared read.
    pub fn begin(&mut self, ranges: &[OffsetRange], now: Instant) -> Option<BatchId> {
        if self.is_reading() {
            return None;
        }
        let id = self.call(None, now, |topic| topic.begin(ranges, now))??;
        self.last_read = Some(id);
        self.run(now);
        Some(id)
    }

    /// Whether a shared read has begun, and has not finished.
    pub fn is_reading(&self) -> bool {
        self.topic.batches.values().any(|batch| batch.holds_slot)
    }

    pub fn has_released(&self, partitions: &[Partition]) -> bool {
        !self.writes.include_any(partitions)
            && self.coordinators().all(|c| c.has_released(partitions))
    }

    pub fn is_idle(&self) -> bool {
        let all: Vec<_> = self.partitions.keys().copied().collect();
        !self.writes.include_any(&all) && self.coordinators().all(TxnCoordinator::is_idle)
    }

    /// The most severe fault that is being retried, but for those that stop one table alone.
    pub fn fault(&self) -> Option<&Fault> {
        let of_tables = self.tables.values().filter_map(|t| t.coordinator.fault());
        let of_tables = of_tables.filter(|fault| !fault.reason.concerns_one_table());
        let all = self.topic.fault().into_iter().chain(of_tables);
        all.min_by_key(|fault| fault.handling() != crate::Handling::Stall)
    }

    fn coordinators(&self) -> impl Iterator<Item = &TxnCoordinator> {
        let tables = self.tables.values().map(|table| &table.coordinator);
        std::iter::once(&self.topic).chain(tables)
    }

    fn table_of(&self, id: BatchId) -> Option<TableKey> {
        let mut tables = self.tables.iter();
        let (key, _) = tables.find(|(_, table)| table.coordinator.batches.contains_key(&id))?;
        Some(key.clone())
    }

    /// Calls a table's coordinator, or the topic's, and collects its effects.
    fn call<T>(
        &mut self,
        key: Option<&TableKey>,
        now: Instant,
        call: impl FnOnce(&mut TxnCoordinator) -> T,
    ) -> Option<T> {
        let (coordinator, next_wake) = match key {
            None => (&mut self.topic, None),
            Some(key) => {
                let table = self.tables.get_mut(key)?;
                (&mut table.coordinator, Some(&mut table.next_wake))
            }
        };
        coordinator.batches_begun = self.batches_begun;
        let result = call(coordinator);
        self.batches_begun = coordinator.batches_begun;
        let effects = coordinator.effects.drain(..);
        self.requested
            .extend(effects.map(|effect| (key.cloned(), effect)));
        if let Some(next_wake) = next_wake {
            *next_wake = coordinator.next_wake(now);
        }
        Some(result)
    }

    fn send(&mut self, key: Option<&TableKey>, event: Event, now: Instant) {
        self.call(key, now, |coordinator| coordinator.handle(event, now));
    }

    fn send_to_tables(&mut self, event: &Event, now: Instant) {
        for key in self.tables.keys().cloned().collect::<Vec<_>>() {
            self.send(Some(&key), event.clone(), now);
        }
    }

    /// Takes every step that has become possible.
    fn run(&mut self, now: Instant) {
        loop {
            while let Some((key, effect)) = self.requested.pop_front() {
                match key {
                    None => self.on_topic_effect(effect, now),
                    Some(key) => self.on_table_effect(key, effect, now),
                }
            }
            // Each step sees the markers with all earlier effects applied.
            let has_stepped = self.start_resolved_partitions(now)
                || self.unlist_tables(now)
                || self.advance_read(now)
                || self.drain_tables(now)
                || self.write_markers(now);
            if !has_stepped {
                return;
            }
        }
    }

    fn on_topic_effect(&mut self, effect: Effect, now: Instant) {
        match effect {
            Effect::WriteMarkers(offsets) => self.on_topic_write(offsets),
            // A shared read's label is only for its dead letters, and never has a transaction.
            Effect::Abort(id, _) => {
                self.send(None, Event::TxnState(id, Ok(TxnState::Aborted)), now);
            }
            effect => self.on_read_effect(effect, now),
        }
    }

    fn on_table_effect(&mut self, key: TableKey, mut effect: Effect, now: Instant) {
        match &mut effect {
            Effect::ReadMarkers(tokens) => return self.on_table_read(&key, tokens, now),
            Effect::WriteMarkers(_) => return self.on_table_write(&key, now),
            Effect::Load(order) => {
                order.earlier = self.earlier_progress(&order.ranges);
                self.assign_dlq_sequences(&key, order);
            }
            Effect::Finished(_, None) => self.last_commit = Some(now),
            _ => {}
        }
        self.effects.push_back((Some(key), effect));
    }

    fn revoke(&mut self, partitions: Vec<Partition>, now: Instant) {
        self.partitions.retain(|p, _| !partitions.contains(p));
        let event = Event::Revoked(partitions);
        self.send_to_tables(&event, now);
        self.send(None, event, now);
    }

    /// Each listed table checks for lost messages. Only the topic checks for a truncated log.
    fn on_watermarks(&mut self, event: Event, now: Instant) {
        if let Event::Watermarks(polled) = &event {
            let for_tables = polled.iter().map(|&(token, at, Watermarks { start, .. })| {
                let start = start.min(self.topic.end(token.partition).unwrap_or(start));
                let end = Offset::MAX;
                (token, at, Watermarks { start, end })
            });
            self.send_to_tables(&Event::Watermarks(for_tables.collect()), now);
        }
        self.send(None, event, now);
    }
}
