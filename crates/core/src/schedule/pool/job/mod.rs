//! The pool's record of one job: its loaders, its lag and its failures.

mod slots;

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use super::{JobFacts, loader::PoolLoader, sanitize::sanitize};
use crate::{
    Fault, Handling, Offset, Partition, Reason,
    schedule::{
        activity::{JobHistory, OffsetSample},
        allocate::GrantReason,
        backlog::Backlog,
        ewma::Ewma,
        lanes::{LaneScaler, LoadSample},
    },
    topic::is_other_topic,
    wire::heartbeat::{FinishedBatch, Heartbeat, LEASE, PartitionLag},
};

/// A job is stuck, and limited to one slot, after this many consecutive failed loads. A failure counts
/// only if its load began after the previous failure.
const STUCK_AFTER: u32 = 3;
/// Rebalances that the loaders report within this time count as one.
const REBALANCE_DEDUP_WINDOW: Duration = Duration::from_secs(2);
const REBALANCE_WINDOW: Duration = Duration::from_mins(5);
/// The upper bound on a topic's partitions, which is assumed until the operator has counted them.
const MAX_PARTITIONS: u32 = 100_000;
/// A job may have twice the target's cap on pods, which covers pods that are being replaced, plus this
/// many loaders.
const SPARE_LOADERS: usize = 8;

/// One job in a pool, as its loaders' heartbeats and the reconciler describe it.
#[derive(Debug)]
pub(super) struct PoolJob {
    pub facts: JobFacts,
    /// When the job joined the pool, or its revision, pod count or suspension last changed.
    pub changed_at: Instant,
    /// The live loaders, by pod name.
    pub loaders: BTreeMap<String, PoolLoader>,
    pub history: JobHistory,
    pub lanes: LaneScaler,
    /// The most slots that the job may hold now.
    pub limit: u32,
    /// What `limit` would be if the pool were large enough.
    uncapped_limit: u32,
    /// Whether short batches would speed up the search for the right number of lanes.
    pub measuring_lanes: bool,
    /// The mean number of slots that the job holds.
    pub recent_use: Ewma,
    /// The fraction of time in which the job lacks slots because the pool has none free.
    pub shortage: Ewma,
    /// The mean number of slots that the job may use while the operator is unreachable.
    pub fallback_share: f64,
    pub last_grant: Option<GrantReason>,
    pub last_failure: Option<Reason>,
    pub rows_loaded: u64,
    /// When the job last finished a batch or held no slot.
    pub progress_at: Instant,
    pub rebalances: VecDeque<Instant>,
    /// The job's lag. It outlives the loaders, so that neither a restart nor a rebalance resets
    /// messages' ages.
    backlog: Backlog,
    /// The age of the oldest unloaded message in a partition that is not halted.
    loadable_age: Duration,
    /// The EWMA of the bytes loaded per second, over some minutes.
    traffic: f64,
    traffic_at: Instant,
    failures_in_a_row: u32,
    failed_at: Option<Instant>,
    refused_at: Option<Instant>,
}

/// What a heartbeat changed, for the pool to act on.
#[derive(Default)]
pub(super) struct HeartbeatEffects {
    pub wanted: u32,
    /// Whether this was the first heartbeat that the pool received from the process.
    pub is_new: bool,
    /// The slots that were granted to a process that has exited or restarted.
    pub abandoned: u32,
    /// The newly reported batches, each with whether the job was already stuck before it.
    pub batches: Vec<(FinishedBatch, bool)>,
}

impl PoolJob {
    const TRAFFIC_TIME_CONSTANT: Duration = Duration::from_mins(5);

    pub fn new(facts: JobFacts, now: Instant) -> Self {
        Self {
            facts,
            changed_at: now,
            loaders: BTreeMap::new(),
            history: JobHistory::default(),
            lanes: LaneScaler::default(),
            limit: 1,
            uncapped_limit: 1,
            measuring_lanes: false,
            recent_use: Ewma::new(now),
            shortage: Ewma::new(now),
            fallback_share: 1.0,
            last_grant: None,
            last_failure: None,
            rows_loaded: 0,
            progress_at: now,
            rebalances: VecDeque::new(),
            backlog: Backlog::default(),
            loadable_age: Duration::ZERO,
            traffic: 0.0,
            traffic_at: now,
            failures_in_a_row: 0,
            failed_at: None,
            refused_at: None,
        }
    }

    pub fn set_facts(&mut self, mut facts: JobFacts, now: Instant) {
        facts.pods = facts.pods.or(self.facts.pods);
        facts.topic_id = facts.topic_id.or_else(|| self.facts.topic_id.clone());
        let is_recreated =
            is_other_topic(self.facts.topic_id.as_deref(), facts.topic_id.as_deref());
        let partitions_before = self.partition_count();
        let shape = |f: &JobFacts| (f.pods.map(|pods| pods.target), f.suspended);
        if facts.revision != self.facts.revision || shape(&facts) != shape(&self.facts) {
            self.changed_at = now;
            self.rebalances.clear();
        }
        self.facts = facts;
        // Only a recreated topic can have fewer partitions, and brokers before 2.8 show recreation in
        // no other way.
        if is_recreated || self.partition_count() < partitions_before {
            self.backlog = Backlog::default();
            for loader in self.loaders.values_mut() {
                loader.partitions.clear();
            }
        }
    }

    /// Whether a heartbeat from `pod` would be accepted. The number of a job's loaders is bounded by
    /// its target.
    pub fn has_room_for(&self, pod: &str) -> bool {
        let cap = self.facts.pods.map_or(0, |pods| pods.cap as usize);
        self.loaders.contains_key(pod) || self.loaders.len() < 2 * cap + SPARE_LOADERS
    }

    /// Records the operator's own offset lookups, for the partitions that no loader reports.
    pub fn observe_offsets(&mut self, offsets: &[(Partition, Offset, Offset)], now: Instant) {
        let reported = self.loaders.values().flat_map(|l| &l.partitions);
        let mut reported: Vec<_> = reported.map(|p| p.partition).collect();
        reported.sort_unstable();
        for &(partition, loaded_to, end) in offsets {
            if reported.binary_search(&partition).is_err() {
                self.observe(partition, loaded_to, end, now);
            }
        }
    }

    /// Applies a heartbeat from `pod`, unless a later one has overtaken it. `ungranted` is the number
    /// of slots that the job's loaders may together report beyond their grants.
    pub fn on_heartbeat(
        &mut self,
        pod: &str,
        mut request: Heartbeat,
        ungranted: u32,
        now: Instant,
    ) -> HeartbeatEffects {
        sanitize(&mut request, self.partition_count());
        let mut effects = HeartbeatEffects::default();
        let held_before = self.held();
        self.recent_use.update(held_before.into(), now);
        let mut loader = match self.loaders.remove(pod) {
            Some(known) if known.process_id == request.process_id => known,
            previous => {
                effects.is_new = true;
                effects.abandoned = previous.map_or(0, |loader| loader.granted);
                PoolLoader::new(request.process_id, now)
            }
        };
        if request.sequence <= loader.sequence && !effects.is_new {
            self.loaders.insert(pod.into(), loader);
            return effects;
        }

        let leaving = request.leaving;
        let rebalances = loader.report.rebalances;
        let loader_held = loader.held;
        let ungranted = ungranted.min(self.partition_count());
        let ungranted_of_others = self.held() - self.granted();
        let batches =
            loader.on_heartbeat(request, ungranted.saturating_sub(ungranted_of_others), now);
        // The first report that this pool receives from a long-running loader may count old rebalances.
        if loader.report.rebalances > rebalances && (!effects.is_new || loader.sequence == 1) {
            self.record_rebalance(now);
        }
        for p in &loader.partitions {
            self.observe(p.partition, p.loaded_to, p.end, now);
        }
        for batch in batches {
            let was_stuck = self.failures_in_a_row >= STUCK_AFTER;
            self.count_batch(&batch, now);
            if batch.summary.failure.is_none() {
                let load = LoadSample {
                    process_id: loader.process_id,
                    work: batch.summary.bytes.saturating_add(batch.summary.messages),
                    took: batch.held,
                    loader_held,
                    job_held: held_before,
                };
                self.lanes.record_load(load, now);
            }
            effects.batches.push((batch, was_stuck));
        }
        if leaving {
            effects.abandoned += loader.granted;
        } else {
            effects.wanted = loader.wanted;
            self.loaders.insert(pod.into(), loader);
        }
        effects
    }

    /// Drops the loaders whose leases have expired, and returns the number of slots that they were
    /// granted.
    pub fn expire(&mut self, now: Instant) -> u32 {
        let granted = self.granted();
        self.recent_use.update(self.held().into(), now);
        self.loaders
            .retain(|_, loader| now.saturating_duration_since(loader.last_heartbeat_at) < LEASE);
        granted - self.granted()
    }

    /// Updates the job's statistics, and returns whether the pool is keeping the job short of slots.
    pub fn tick(&mut self, pool_size: u32, in_grace_period: bool, now: Instant) -> bool {
        let partitions = self.partitions(now);
        let halted: Vec<_> = self.halts().map(|(partition, _)| partition).collect();
        let loadable = || partitions.iter().filter(|p| !halted.contains(&p.partition));
        self.loadable_age = loadable().map(|p| p.age).max().unwrap_or_default();
        self.history.record_offsets(OffsetSample {
            at: now,
            partitions: loadable().count(),
            end: loadable().map(|p| p.end as f64).sum(),
            loaded_to: loadable().map(|p| p.loaded_to as f64).sum(),
        });
        self.decay_traffic(now);
        if self.held() == 0 {
            self.progress_at = now;
        }
        let old = |at: &mut Instant| now.saturating_duration_since(*at) > REBALANCE_WINDOW;
        while self.rebalances.pop_front_if(old).is_some() {}

        let has_whole_pool =
            self.held() >= pool_size && self.uncapped_limit > pool_size && self.is_behind(now);
        let short =
            !in_grace_period && !self.is_stuck() && (has_whole_pool || self.awaits_pool(now));
        self.shortage.update(f64::from(u8::from(short)), now);
        short
    }

    pub fn expected_loaders(&self) -> u32 {
        let pods = self.facts.pods.filter(|_| !self.facts.suspended);
        (self.loaders.len() as u32).max(pods.map_or(0, |pods| pods.target))
    }

    pub fn held(&self) -> u32 {
        self.loaders.values().map(|loader| loader.held).sum()
    }

    pub fn granted(&self) -> u32 {
        self.loaders.values().map(|loader| loader.granted).sum()
    }

    pub fn is_at_limit(&self) -> bool {
        self.held() >= self.limit
    }

    /// Whether the job wants a slot that its own limit allows, so that only the pool holds it back.
    pub fn awaits_pool(&self, now: Instant) -> bool {
        self.held() < self.uncapped_limit && self.loaders.values().any(|l| l.demand(now) > 0)
    }

    pub fn is_behind(&self, now: Instant) -> bool {
        self.loaders.values().any(|loader| loader.is_behind(now))
    }

    /// Whether the job's loads keep failing, or all of its loaders are stalled.
    pub fn is_stuck(&self) -> bool {
        let stalls = |fault: &Fault| fault.handling() == Handling::Stall;
        let is_stalled = |l: &PoolLoader| l.report.fault.as_ref().is_some_and(stalls);
        self.failures_in_a_row >= STUCK_AFTER
            || (!self.loaders.is_empty() && self.loaders.values().all(is_stalled))
    }

    pub fn refused_within(&self, time: Duration, now: Instant) -> bool {
        self.refused_at
            .is_some_and(|at| now.saturating_duration_since(at) < time)
    }

    pub fn halts(&self) -> impl Iterator<Item = (Partition, &Fault)> {
        let partitions = self.loaders.values().flat_map(|l| &l.report.partitions);
        partitions.filter_map(|p| Some((p.partition, p.halt.as_ref()?)))
    }

    /// Returns each partition's lag. The age is the greater of the operator's and the loader's, because
    /// the loader polls the end offsets more often.
    pub fn partitions(&self, now: Instant) -> Vec<PartitionLag> {
        let mut partitions = self.backlog.partitions(now);
        for loader in self.loaders.values() {
            let elapsed = now.saturating_duration_since(loader.last_heartbeat_at);
            for reported in loader.partitions.iter().filter(|p| p.messages() > 0) {
                let found = partitions.binary_search_by_key(&reported.partition, |p| p.partition);
                if let Some(own) = found.ok().and_then(|index| partitions.get_mut(index))
                    && own.loaded_to == reported.loaded_to
                {
                    own.age = own.age.max(reported.age + elapsed);
                }
            }
        }
        partitions
    }

    /// Returns the topic's partition count from the operator's own lookup, never from a loader's
    /// report.
    fn partition_count(&self) -> u32 {
        let counted = self.facts.pods.and_then(|pods| pods.partitions.value);
        counted.map_or(MAX_PARTITIONS, |count| count.min(MAX_PARTITIONS))
    }

    fn observe(&mut self, partition: Partition, loaded_to: Offset, end: Offset, now: Instant) {
        let count = self.partition_count();
        // Topic keys come from the loader, so the number of partitions is bounded too.
        let has_room =
            self.backlog.tracked() < count as usize || self.backlog.end(partition).is_some();
        if has_room && u32::try_from(partition.number).is_ok_and(|n| n < count) {
            self.backlog.set_loaded_to(partition, loaded_to);
            self.backlog.observe_end_offset(partition, end, now);
        }
    }

    /// Updates the traffic and the failure counts with a finished batch.
    fn count_batch(&mut self, batch: &FinishedBatch, now: Instant) {
        let summary = &batch.summary;
        self.progress_at = now;
        let Some(reason) = summary.failure else {
            self.failures_in_a_row = 0;
            self.rows_loaded = self.rows_loaded.saturating_add(summary.rows);
            self.traffic += summary.bytes as f64 / Self::TRAFFIC_TIME_CONSTANT.as_secs_f64();
            return;
        };
        // A failure that leads to bisection is progress, so it does not count.
        if reason.handling() != Handling::Split {
            let since = |at| now.saturating_duration_since(at);
            if self.failed_at.is_none_or(|at| batch.held <= since(at)) {
                self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
                self.failed_at = Some(now);
            }
            self.last_failure = Some(reason);
        }
        if reason.handling() == Handling::BackOff {
            self.refused_at = Some(now);
        }
    }

    fn decay_traffic(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.traffic_at);
        self.traffic *= (-elapsed.div_duration_f64(Self::TRAFFIC_TIME_CONSTANT)).exp();
        self.traffic_at = now;
    }

    /// Records a rebalance, except during a rollout, where one for each pod is expected.
    fn record_rebalance(&mut self, now: Instant) {
        let is_old = |l: &PoolLoader| l.report.revision != self.facts.revision;
        let is_same = |at: &Instant| now.saturating_duration_since(*at) < REBALANCE_DEDUP_WINDOW;
        if !self.loaders.values().any(is_old) && !self.rebalances.back().is_some_and(is_same) {
            self.rebalances.push_back(now);
        }
    }
}
