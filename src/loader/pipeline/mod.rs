//! One topic's pipeline into its table or tables: its commit state, and what it keeps between loads. `effects`
//! does the I/O that its coordinator asks for.
//!
//! The coordinator knows a partition by its number alone. The dispatcher and the heartbeat serve all of a job's
//! topics, so this module adds the topic's key on the way to them, and removes it on the way back.

mod effects;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use routineload_core::{
    Fault, Handling, Offset, OffsetRange, Partition, Reason, TableKey, TopicKey,
    schedule::{Dispatcher, PlannedBatch},
    txn::{BatchId, Event, FencingToken, Ready, RoutedCoordinator, TopicCoordinator, TxnSettings},
    wire::report::{ClosedBy, PartitionReport, TableReport},
};
use tokio::task::JoinSet;

use super::{
    attempt::Attempt,
    in_flight::InFlightBatch,
    job::Job,
    readers::IdleReaders,
    shared_read::{SharedMessages, SharedRead},
    startup::PipelineSetup,
    stop_offsets::StopOffsets,
    table::Table,
    table_loads::TableLoads,
    telemetry::Telemetry,
};
use crate::{
    kafka::{GroupMember, Requester},
    message_router::MessageRouter,
};

/// How often a pipeline with many tables looks over all of them.
const TABLE_REVIEW_INTERVAL: Duration = Duration::from_secs(1);

/// What all of a session's pipelines share.
pub struct Shared<'a> {
    pub member: &'a GroupMember,
    pub readers: &'a mut IdleReaders,
    pub requests: &'a mut JoinSet<(Requester, Completion)>,
    pub dispatcher: &'a mut Dispatcher,
    pub telemetry: &'a mut Telemetry,
}

/// The result of one of a pipeline's requests. A key is that of a table in a topic with many.
pub enum Completion {
    Loaded(BatchId, Option<TableKey>, Box<Attempt>),
    Read(BatchId, Box<SharedRead>),
    Answered(Box<Event>),
    TableChanged(Option<TableKey>),
    SchemaRechecked(Option<TableKey>),
}

/// Loads batches of one topic, into one table or into the many that its messages are routed to.
pub struct Pipeline {
    /// The job's part for this topic.
    pub job: Arc<Job>,
    pub requester: Requester,
    pub topic_id: Option<String>,
    pub stop_offsets: Option<StopOffsets>,
    /// Our partitions that have no leader. They join no batch, which would only wait for them.
    offline: BTreeSet<Partition>,
    key: TopicKey,
    coordinator: TopicCoordinator,
    /// The topic's only table under `None`. In a topic with many, that entry stands for the shared reads.
    tables: BTreeMap<Option<TableKey>, TableLoads>,
    /// The tables that wait for a change.
    changing: BTreeSet<Option<TableKey>>,
    next_table_review: Instant,
    in_flight: BTreeMap<BatchId, InFlightBatch>,
    /// The messages of the shared read that the tables are loading, and what closed the last read.
    shared_read: Option<(BatchId, SharedMessages)>,
    read_closed_by: ClosedBy,
    idle_router: Option<MessageRouter>,
    /// How many tables have a batch due, as of the last tick.
    tables_due: usize,
    /// The partitions that may start a batch and have messages for one, as of the last tick.
    ready: Vec<Ready>,
    /// When the next tick is due. A tick at any other time would find nothing to do, and a job may have a
    /// thousand pipelines.
    next_tick: Option<Instant>,
}

impl Pipeline {
    /// `id` must differ from that of the session's other pipelines, past and present.
    pub fn new(setup: PipelineSetup, id: u64, now: Instant) -> Self {
        let job = &setup.table.job;
        let (topic, started) = (&job.plan.source.topic, setup.start.started);
        let settings = TxnSettings {
            late_start: setup.start.late.unwrap_or_default(),
            topic: job.whole.as_ref().map(|_| topic.clone()),
            ..TxnSettings::new(&job.plan, &started, rand::random())
        };
        Self {
            requester: Requester {
                topic: topic.as_str().into(),
                id,
            },
            key: job
                .whole
                .as_ref()
                .map_or(TopicKey::ONLY, |whole| whole.plan.topic_key(topic)),
            coordinator: TopicCoordinator::new(&job.plan, settings, rand::random()),
            topic_id: started.topic_id,
            stop_offsets: setup.stop_offsets,
            offline: BTreeSet::new(),
            job: job.clone(),
            changing: BTreeSet::new(),
            next_table_review: now,
            in_flight: BTreeMap::new(),
            shared_read: None,
            read_closed_by: ClosedBy::Interval,
            idle_router: None,
            tables_due: 0,
            ready: Vec::new(),
            next_tick: Some(now),
            tables: [(None, TableLoads::new(setup.table, now))].into(),
        }
    }

    pub fn coordinator(&self) -> &TopicCoordinator {
        &self.coordinator
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        self.coordinator.handle(event, now);
        self.next_tick = Some(now);
    }

    /// The partitions that this loader owns.
    pub fn owned(&self) -> Vec<Partition> {
        self.coordinator
            .partitions()
            .iter()
            .map(|p| p.partition)
            .collect()
    }

    pub fn ready(&self) -> &[Ready] {
        &self.ready
    }

    pub fn tables_due(&self) -> usize {
        self.tables_due
    }

    /// Whether the topic's messages are routed, so that a batch of its partitions is a shared read.
    pub fn is_routed(&self) -> bool {
        self.coordinator.routed().is_some()
    }

    pub fn is_reading(&self) -> bool {
        self.coordinator
            .routed()
            .is_some_and(RoutedCoordinator::is_reading)
    }

    pub fn next_tick(&self) -> Option<Instant> {
        self.next_tick
    }

    pub fn observe_end_offsets(
        &mut self,
        ends: &BTreeMap<Partition, Offset>,
        dispatcher: &mut Dispatcher,
        now: Instant,
    ) {
        for (FencingToken { partition, .. }, _) in self.coordinator.positions() {
            if let Some(&end) = ends.get(&partition) {
                let end = end.min(self.coordinator.end(partition).unwrap_or(end));
                if dispatcher.backlog().end(partition.of(self.key)) != Some(end) {
                    self.next_tick = Some(now);
                }
                dispatcher.observe_end_offset(partition.of(self.key), end, now);
            }
        }
    }

    /// Notes which partitions had no leader when the topic was last described.
    pub fn observe_leaders(&mut self) {
        let leaderless = self.job.kafka.leaderless();
        let readable = self
            .coordinator
            .positions()
            .map(|(token, _)| token.partition);
        self.offline = readable.filter(|p| leaderless.contains(p)).collect();
    }

    /// Does all that is due. `idle_lanes` is the most encoders worth keeping.
    pub fn tick(&mut self, shared: &mut Shared<'_>, idle_lanes: usize, now: Instant) {
        if self.next_tick.is_none_or(|at| now < at) {
            return;
        }
        self.coordinator.tick(now);
        self.run_effects(shared);
        self.start_table_changes(shared);
        self.review_tables(shared, idle_lanes, now);
        for (token, loaded_to) in self.coordinator.positions() {
            shared
                .dispatcher
                .set_loaded_to(token.partition.of(self.key), loaded_to);
        }
        self.ready = self.coordinator.ready(now);
        self.ready.retain_mut(|ready| {
            let (partition, stop_offsets) = (ready.partition, self.stop_offsets.as_ref());
            ready.stop_at = ready
                .stop_at
                .into_iter()
                .chain(stop_offsets.map(|stop| stop.end(partition)))
                .min();
            ready.partition = partition.of(self.key);
            !self.changing.contains(&None)
                && !self.offline.contains(&partition)
                && shared.dispatcher.backlog().end(ready.partition) > Some(ready.next)
        });
        if let Some(routed) = self.coordinator.routed() {
            self.tables_due = routed.tables_due(now);
            self.shared_read
                .take_if(|(id, _)| routed.current_read() != Some(*id));
        }
        self.next_tick = self.coordinator.next_wake(now);
    }

    /// Drops the encoders that are not needed, and reads the schema again where a field has no column.
    fn review_tables(&mut self, shared: &mut Shared<'_>, mut idle_lanes: usize, now: Instant) {
        if self.is_routed() {
            if now < self.next_table_review {
                return;
            }
            self.next_table_review = now + TABLE_REVIEW_INTERVAL;
            // Its tables load from memory, with no reader for each.
            idle_lanes = 1;
        }
        for (key, loads) in &mut self.tables {
            loads.drop_surplus_encoders(idle_lanes, now);
            if !loads.is_rechecking_schema && loads.table.job.findings.has_unknown_fields() {
                loads.is_rechecking_schema = true;
                let (recheck, key) = (loads.table.clone().recheck_schema(), key.clone());
                effects::spawn(&self.requester, shared, async {
                    recheck.await;
                    Completion::SchemaRechecked(key)
                });
            }
        }
    }

    /// A table's state. A table of a mixed topic gets it when it is first needed.
    fn loads(&mut self, key: Option<&TableKey>) -> &mut TableLoads {
        self.tables.entry(key.cloned()).or_insert_with(|| {
            let table = key.map_or_else(
                || Table::new(self.job.clone()),
                |key| Table::routed(&self.job, key),
            );
            TableLoads::new(table.into(), Instant::now())
        })
    }

    /// What the changes to tables are waiting for, or have failed with.
    fn change_faults(&self) -> impl Iterator<Item = (&Option<TableKey>, Fault)> {
        let changing = self.changing.iter();
        changing.filter_map(|key| Some((key, self.tables.get(key)?.change_fault()?)))
    }

    /// The tables of a mixed topic that have stopped or are catching up, in each partition.
    pub fn tables(&self) -> Vec<TableReport> {
        let mut reports = self
            .coordinator
            .routed()
            .map(RoutedCoordinator::tables)
            .unwrap_or_default();
        for (key, fault) in self
            .change_faults()
            .filter(|(_, fault)| fault.reason.concerns_one_table())
        {
            let is_own = |report: &&mut TableReport| {
                key.as_ref().is_some_and(|key| *key.table == report.table)
            };
            for report in reports.iter_mut().filter(is_own) {
                report.halt.get_or_insert_with(|| fault.clone());
            }
        }
        for report in &mut reports {
            report.partition = report.partition.of(self.key);
        }
        reports
    }

    /// The most serious error that has not cleared.
    fn own_fault(&self) -> Option<Fault> {
        // A read that began before its partition was known to be offline only times out.
        let is_due_to_offline = |fault: &&Fault| {
            !self.offline.is_empty()
                && matches!(fault.reason, Reason::KafkaUnreachable | Reason::KafkaBusy)
        };
        let of_change = self
            .change_faults()
            .find(|(key, fault)| key.is_none() || !fault.reason.concerns_one_table())
            .map(|(_, fault)| fault);
        let of_loads = self
            .coordinator
            .fault()
            .filter(|fault| !is_due_to_offline(fault));
        of_change
            .or(of_loads.cloned())
            .or_else(|| offline_fault(&self.offline))
    }

    /// Adds this pipeline's partitions to `partitions`, and returns the fault that concerns the whole job, if
    /// it has one. Among several topics, a fault of this table alone is reported as its partitions' halt.
    pub fn report(&self, partitions: &mut Vec<PartitionReport>) -> Option<Fault> {
        let mut fault = self.own_fault();
        let of_table =
            fault.take_if(|fault| self.key != TopicKey::ONLY && fault.reason.concerns_one_table());
        partitions.extend(self.coordinator.partitions().into_iter().map(|report| {
            PartitionReport {
                partition: report.partition.of(self.key),
                halt: report.halt.or_else(|| of_table.clone()),
                ..report
            }
        }));
        match (&self.job.whole, fault) {
            (Some(_), Some(fault)) if fault.handling() != Handling::Stall => {
                let message = format_args!("topic {}: {}", self.requester.topic, fault.message);
                Some(fault.reworded(message))
            }
            (_, fault) => fault,
        }
    }

    /// Begins a batch that the dispatcher has planned for this topic.
    pub fn start_batch(&mut self, planned: &PlannedBatch, shared: &mut Shared<'_>, now: Instant) {
        let own = |range: &OffsetRange| OffsetRange {
            partition: range.partition.of(TopicKey::ONLY),
            ..*range
        };
        let mut ranges = planned.ranges.clone();
        if self.is_routed() {
            // A shared read takes all partitions, so that each table needs only one load for them.
            let backlog = shared.dispatcher.backlog();
            let whole = self.ready.iter().filter_map(|ready| {
                let end = backlog
                    .end(ready.partition)?
                    .min(ready.stop_at.unwrap_or(Offset::MAX));
                Some(OffsetRange {
                    partition: ready.partition,
                    start: ready.next,
                    end,
                })
            });
            ranges = whole.filter(|range| !range.is_empty()).collect();
        }
        let ranges = ranges.iter().map(own).collect();
        let mut batch = InFlightBatch::new(planned.slot, None, ranges, planned.closed_by, now);
        self.next_tick = Some(now);
        if let Some(id) = self.coordinator.begin(&batch.ranges, now) {
            self.in_flight.insert(id, batch);
            return;
        }
        let fault = Fault::new(
            Reason::Unknown,
            "a batch was planned for partitions that are not ready",
        );
        batch.summary.failure = Some(fault.reason);
        shared
            .telemetry
            .batch_finished(self.key, &batch, Some(&fault));
        shared
            .dispatcher
            .finish_batch(batch.slot, batch.summary, now);
    }

    /// Begins the batch of the table whose turn it is, and returns whether one was due. The dispatcher must
    /// have a slot for it.
    pub fn start_table_batch(&mut self, shared: &mut Shared<'_>, now: Instant) -> bool {
        let routed = self
            .coordinator
            .routed_mut()
            .filter(|_| self.tables_due > 0);
        let Some(begun) = routed.and_then(|routed| routed.begin_table(now)) else {
            return false;
        };
        let slot = shared.dispatcher.take_slot(now);
        let batch = InFlightBatch::new(
            slot,
            Some(begun.table),
            begun.ranges,
            self.read_closed_by,
            now,
        );
        self.in_flight.insert(begun.id, batch);
        self.next_tick = Some(now);
        true
    }
}

fn offline_fault(offline: &BTreeSet<Partition>) -> Option<Fault> {
    let numbers: Vec<_> = offline.iter().map(Partition::to_string).collect();
    let message = match &numbers[..] {
        [] => return None,
        [partition] => format!("partition {partition} has no leader"),
        _ => format!("partitions {} have no leader", numbers.join(", ")),
    };
    Some(Fault::new(Reason::PartitionOffline, message))
}
