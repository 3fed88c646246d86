//! Read-only copies of the state of a pool and its jobs, for status and diagnosis.

use std::time::{Duration, Instant};

use super::{JobFacts, Pool, job::PoolJob};
use crate::{
    Fault, Partition, Reason,
    config::plan::JobId,
    schedule::{
        activity::{Activity, Rates},
        adaptive_limit::Backpressure,
        allocate::{GrantReason, guaranteed_share},
        backlog::Lag,
        health::{BackendHealth, BackendPressure},
        lanes::LaneState,
    },
    wire::{heartbeat::PartitionLag, report::LoaderReport},
};

/// How long a refused load is still reported in the job's diagnosis.
const REFUSAL_REPORTED_FOR: Duration = Duration::from_secs(30);

/// The state of a pool at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolState {
    pub size: u32,
    /// The slots in use, including those in doubt.
    pub in_use: u32,
    pub in_doubt: u32,
    pub guaranteed_share: f64,
    /// The size that `slots.perBackend` sets, before any growth or cut.
    pub normal_size: u32,
    /// Whether the pool has grown to `slots.maxPerBackend`.
    pub is_at_max: bool,
    pub max_per_job: Option<u32>,
    /// Whether the pool has just started, and grants nothing until it knows which leases are held.
    pub in_grace_period: bool,
    /// How long there has continuously been some job that is short of slots.
    pub short_for: Duration,
    pub backpressure: Option<Backpressure>,
    pub interval_multiplier: u32,
    pub pressure: BackendPressure,
    pub backends: Vec<BackendHealth>,
    /// Each job's share, in descending order of recent use.
    pub jobs: Vec<JobShare>,
}

/// One job's share of a pool.
#[derive(Clone, Debug, PartialEq)]
pub struct JobShare {
    pub job: JobId,
    pub held: u32,
    pub limit: u32,
    /// The slots that the job waits for because the pool has none free.
    pub waiting: u32,
    pub recent_use: f64,
    pub priority: u32,
    pub last_grant: Option<GrantReason>,
}

/// The state of one job in a pool at one moment, which is the input of its diagnosis.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolJobState {
    pub id: JobId,
    pub facts: JobFacts,
    /// The time since the job joined the pool, or since its revision, pod count or suspension changed.
    pub unchanged_for: Duration,
    /// The pod name and last report of each live loader.
    pub reports: Vec<(String, LoaderReport)>,
    pub halts: Vec<(Partition, Fault)>,
    pub partitions: Vec<PartitionLag>,
    /// Whether a loader reports that its lanes do not keep up.
    pub behind: bool,
    /// Whether the job's loads keep failing.
    pub stuck: bool,
    pub refused_lately: bool,
    pub last_failure: Option<Reason>,
    /// The rows in the batches that its loaders have reported since it joined the pool.
    pub rows_loaded: u64,
    pub share: JobShare,
    pub lanes: LaneState,
    /// The lanes of a loader that is behind and whose memory limit allows no more, if there is such a
    /// loader.
    pub lanes_at_memory_limit: Option<u32>,
    /// The recent fraction of time in which the job lacked slots because the pool had none free.
    pub shortage: f64,
    /// How long the job has held slots without finishing a batch.
    pub no_progress_for: Duration,
    /// The number of CPU cores that the job's busiest loader uses.
    pub cores: Option<f64>,
    /// The number of rebalances in the last five minutes, and the time since the latest.
    pub rebalances: Option<(usize, Duration)>,
    pub activity: Activity,
    pub rates: Option<Rates>,
}

impl PoolJobState {
    pub fn lag(&self) -> Option<Lag> {
        (!self.partitions.is_empty()).then(|| Lag::of(&self.partitions))
    }

    pub fn is_past_max_lag(&self) -> bool {
        self.lag().is_some_and(|lag| lag.age > self.facts.max_lag)
    }
}

impl Pool {
    pub fn state(&self, now: Instant) -> PoolState {
        let shares = self.jobs.iter().map(|(id, job)| share(id, job, now));
        let mut jobs: Vec<_> = shares.collect();
        jobs.sort_by(|a, b| b.recent_use.total_cmp(&a.recent_use));
        let running = self.jobs.values().filter(|job| !job.loaders.is_empty());
        PoolState {
            size: self.size(),
            in_use: self.in_use(),
            in_doubt: self.slots_in_doubt(),
            guaranteed_share: guaranteed_share(self.size(), running.count()),
            normal_size: self.normal_size(),
            is_at_max: self.adaptive_limit.is_at_max(),
            max_per_job: self.max_per_job,
            in_grace_period: self.in_grace_period(now),
            short_for: now.saturating_duration_since(self.short_since.unwrap_or(now)),
            backpressure: self.adaptive_limit.backpressure().cloned(),
            interval_multiplier: self.adaptive_limit.interval_multiplier(),
            pressure: self.pressure.clone(),
            backends: self.health.clone(),
            jobs,
        }
    }

    pub fn job_uid(&self, id: &JobId) -> Option<&str> {
        Some(&self.jobs.get(id)?.facts.uid)
    }

    pub fn job_state(&self, id: &JobId, now: Instant) -> Option<PoolJobState> {
        let job = self.jobs.get(id)?;
        let since = |at: Instant| now.saturating_duration_since(at);
        let loaders = job.loaders.iter();
        let cores = job.loaders.values().filter_map(|loader| loader.cores);
        let activity = job.history.activity(now);
        Some(PoolJobState {
            id: id.clone(),
            facts: job.facts.clone(),
            unchanged_for: since(job.changed_at),
            reports: loaders
                .map(|(pod, l)| (pod.clone(), l.report.clone()))
                .collect(),
            halts: job.halts().map(|(p, fault)| (p, fault.clone())).collect(),
            partitions: job.partitions(now),
            behind: job.is_behind(now),
            stuck: job.is_stuck(),
            refused_lately: job.refused_within(REFUSAL_REPORTED_FOR, now),
            last_failure: job.last_failure,
            rows_loaded: job.rows_loaded,
            share: share(id, job, now),
            lanes: job.lanes.state(),
            lanes_at_memory_limit: job
                .loaders
                .values()
                .find_map(|l| l.lanes_at_memory_limit(now)),
            shortage: job.shortage.mean(),
            no_progress_for: since(job.progress_at),
            cores: cores.reduce(f64::max),
            rebalances: job
                .rebalances
                .back()
                .map(|&at| (job.rebalances.len(), since(at))),
            rates: job.history.rates(&activity),
            activity,
        })
    }
}

fn share(id: &JobId, job: &PoolJob, now: Instant) -> JobShare {
    let request = job.slot_request(now);
    JobShare {
        job: id.clone(),
        held: request.held,
        limit: if job.loaders.is_empty() { 0 } else { job.limit },
        waiting: if job.awaits_pool(now) {
            request.wanted
        } else {
            0
        },
        recent_use: request.recent_use,
        priority: request.priority,
        last_grant: job.last_grant,
    }
}
