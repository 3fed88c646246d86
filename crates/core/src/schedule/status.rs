//! Converts the state of a pool and its jobs to the status of a `LoadTarget` and a `RoutineLoadJob`.

use std::time::{Duration, Instant};

use super::adaptive_limit::Backpressure;
use crate::{
    Fault,
    schedule::{
        activity::Activity,
        diagnosis::{self, Diagnosis},
        health::BackendHealth,
        pods::ScaleHint,
        pool::{JobShare, Pool, PoolJobState, PoolState},
    },
    wire::{
        report::LoaderReport,
        slot_status::{
            BackendStatus, BatchMilliseconds, JobActivity, JobDiagnosis, JobSlots, PoolShare,
            PoolStatus,
        },
    },
};

/// The most jobs that a target's status lists.
const MAX_SHARES: usize = 100;

/// What the job reconciler reads from the pool about one job.
#[derive(Clone, Debug)]
pub struct JobView {
    /// The pod name and last report of each live loader, whatever its revision.
    pub reports: Vec<(String, LoaderReport)>,
    pub scale_hint: ScaleHint,
    pub slots: JobSlots,
    pub diagnosis: JobDiagnosis,
    pub activity: Option<JobActivity>,
    /// The age of the oldest message that waits, but for those of a table that is behind the others.
    pub lag_age: Option<Duration>,
    /// The rows in the batches that loaders have reported since the job joined the pool.
    pub rows_loaded: u64,
}

pub fn job_view(job: PoolJobState, pool: &PoolState) -> JobView {
    let diagnosis = diagnosis::diagnose(&job, pool);
    JobView {
        scale_hint: diagnosis::scale_hint(&job, diagnosis.verdict),
        slots: slots(&job.share),
        diagnosis: job_diagnosis(diagnosis),
        activity: activity(&job.activity),
        lag_age: job.lag().map(|lag| lag.age),
        rows_loaded: job.rows_loaded,
        reports: job.reports,
    }
}

/// Returns the diagnosis of a job that `fault` keeps out of any pool.
pub fn diagnose_fault(fault: &Fault) -> JobDiagnosis {
    job_diagnosis(Diagnosis::of_fault(fault))
}

pub fn pool_status(pool: &Pool, now: Instant) -> PoolStatus {
    let mut state = pool.state(now);
    state.jobs.sort_by_key(|share| share.waiting == 0);
    let share = |share: &JobShare| PoolShare {
        job: share.job.to_string(),
        priority: share.priority,
        slots: slots(share),
    };
    PoolStatus {
        size: state.size,
        in_use: state.in_use,
        in_doubt: state.in_doubt,
        waiting: state.jobs.iter().map(|share| share.waiting).sum(),
        guaranteed_share: hundredths(state.guaranteed_share),
        message: size_message(&state),
        shares: state.jobs.iter().take(MAX_SHARES).map(share).collect(),
        backends: state.backends.iter().map(backend).collect(),
    }
}

fn size_message(pool: &PoolState) -> String {
    if pool.in_grace_period {
        return "The operator has just started, and grants nothing until it knows which slots are held.".into();
    }
    let normal = pool.normal_size;
    let intervals = match pool.interval_multiplier {
        1 => String::new(),
        times => format!(" Jobs wait up to {times} times their maxInterval between loads."),
    };
    match (&pool.backpressure, pool.pressure.evidence()) {
        (Some(Backpressure::Refused(reason)), _) => {
            format!(
                "Held back, because the warehouse refused loads with {}; normally {normal}.{intervals}",
                reason.name()
            )
        }
        (Some(Backpressure::CompactionBehind(evidence)), _) => {
            format!("Held back, because {evidence}; normally {normal}.{intervals}")
        }
        _ if pool.is_at_max => "At slots.maxPerBackend.".into(),
        (None, Some(evidence)) => format!("It will not grow, because {evidence}."),
        (None, None) if pool.jobs.iter().all(|share| share.waiting == 0) => {
            "No job waits for a slot.".into()
        }
        (None, None) => "It grows while jobs wait, since the backends have headroom.".into(),
    }
}

fn job_diagnosis(diagnosis: Diagnosis) -> JobDiagnosis {
    JobDiagnosis {
        verdict: diagnosis.verdict.name().into(),
        message: match diagnosis.advice {
            Some(advice) => format!("{} {advice}", diagnosis.evidence),
            None => diagnosis.evidence,
        },
    }
}

fn slots(share: &JobShare) -> JobSlots {
    JobSlots {
        in_use: share.held,
        limit: share.limit,
        waiting: share.waiting,
        mean_use: hundredths(share.recent_use),
        last_grant: share.last_grant.map(|reason| reason.name().into()),
    }
}

fn activity(sum: &Activity) -> Option<JobActivity> {
    let mean = |total: Duration| milliseconds(total / sum.batches);
    (sum.batches > 0).then(|| JobActivity {
        batches: sum.batches,
        messages: sum.messages.min(i64::MAX as u64),
        rows: Some(sum.rows.min(i64::MAX as u64)),
        bytes: sum.bytes.min(i64::MAX as u64),
        closed_by: sum
            .closed_by
            .iter()
            .map(|(by, &n)| (by.name().into(), n))
            .collect(),
        failures: sum
            .failures
            .iter()
            .map(|(why, &n)| (why.name().into(), n))
            .collect(),
        milliseconds_per_batch: BatchMilliseconds {
            slot: mean(sum.waited),
            kafka: mean(sum.time.kafka),
            encode: mean(sum.time.encode),
            warehouse: mean(sum.time.warehouse),
            commit: mean(sum.time.commit),
        },
    })
}

fn backend(health: &BackendHealth) -> BackendStatus {
    let whole = |value: Option<f64>| value.map(|value| value.round() as u32);
    BackendStatus {
        address: health.address.clone(),
        alive: health.alive,
        cpu_percent: whole(health.cpu_percent),
        disk_busy_percent: whole(health.disk_busy_percent),
        compaction_score: whole(health.compaction_score),
        load_milliseconds: health.load_time.map(milliseconds),
        slow: health.slow_by.is_some(),
    }
}

fn milliseconds(time: Duration) -> u64 {
    time.as_millis() as u64
}

fn hundredths(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}
