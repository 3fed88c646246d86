//! Diagnosis of why a job is behind: one verdict, the evidence for it, and the change that would help.
//!
//! [`diagnose`] checks in the order that a person would. Is anything broken? Is the job behind at all?
//! Does it get the slots that it wants? If so, what is the bottleneck?

mod bottleneck;
pub mod humanize;

use std::time::Duration;

use self::humanize::{count, counted, duration, list};
use super::{
    adaptive_limit::Backpressure,
    lanes::LaneState,
    pods::ScaleHint,
    pool::{PoolJobState, PoolState},
};
use crate::{Fault, Handling, Reason};

/// How long pods may take to start before they are reported as missing.
const POD_START_TIMEOUT: Duration = Duration::from_mins(1);
/// A pool that cannot grow is reported as full, not just busy, once it has been short of slots for this
/// long.
const FULL_AFTER: Duration = Duration::from_secs(30);
/// A job that will catch up within this time is reported as catching up, with no advice.
const MAX_CATCH_UP_TIME: Duration = Duration::from_mins(5);
const TOO_MANY_REBALANCES: usize = 6;
/// How long frequent rebalances are still reported after the last one.
const REBALANCES_REPORTED_FOR: Duration = Duration::from_mins(1);

macro_rules! verdicts {
    ($($name:ident,)*) => {
        /// The one-word result of a diagnosis, shown in `status.diagnosis.verdict`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Verdict {
            $($name,)*
        }

        impl Verdict {
            pub const ALL: &[Verdict] = &[$(Verdict::$name,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Verdict::$name => stringify!($name),)*
                }
            }
        }
    };
}

verdicts! {
    Healthy,
    DataAtRisk,
    BadRows,
    OpenTransaction,
    Starting,
    Suspended,
    CatchingUp,
    AddingLanes,
    WaitingForSlots,
    TargetFull,
    HeldBySlotLimit,
    HeldByConcurrency,
    HeldByBatchLimit,
    HotPartition,
    LoaderCpu,
    LoadersMissing,
    WarehousePushback,
    WarehouseSlow,
    SlowBackend,
    LoadsFailing,
    KafkaSlow,
    KafkaUnreachable,
    Rebalancing,
    HaltedOnData,
    Stalled,
}

/// A verdict, with the evidence and the advice that make up its message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnosis {
    pub verdict: Verdict,
    pub evidence: String,
    /// What the user can change, if anything.
    pub advice: Option<String>,
}

impl Verdict {
    fn because(self, evidence: impl Into<String>) -> Diagnosis {
        Diagnosis {
            verdict: self,
            evidence: evidence.into(),
            advice: None,
        }
    }
}

impl Diagnosis {
    fn advise(self, advice: impl Into<String>) -> Self {
        let advice = Some(advice.into());
        Self { advice, ..self }
    }

    /// Appends a sentence to the evidence.
    fn with_evidence(mut self, sentence: &str) -> Self {
        self.evidence.push(' ');
        self.evidence.push_str(sentence);
        self
    }

    /// Diagnoses a fault by itself. This is the whole diagnosis of a job that is in no pool because its
    /// spec or its target is unusable.
    pub fn of_fault(fault: &Fault) -> Self {
        let verdict = match (fault.reason, fault.handling()) {
            (Reason::KafkaUnreachable, _) => Verdict::KafkaUnreachable,
            (Reason::KafkaBusy | Reason::KafkaDataUnreadable, _) => Verdict::KafkaSlow,
            (Reason::Rebalancing, _) => Verdict::Rebalancing,
            (_, Handling::BackOff) => Verdict::WarehousePushback,
            (_, Handling::Stall) => Verdict::Stalled,
            (_, Handling::Halt) => Verdict::HaltedOnData,
            (_, Handling::Retry | Handling::Split | Handling::Warn) => Verdict::LoadsFailing,
        };
        let (name, cause) = (fault.reason.name(), fault.message.trim_end_matches('.'));
        match fault.advice() {
            Some(advice) => verdict.because(format!("{name}: {cause}.")).advise(advice),
            None => verdict.because(format!("{name}: {cause}")),
        }
    }
}

/// Returns the first diagnosis that applies to the job.
pub fn diagnose(job: &PoolJobState, pool: &PoolState) -> Diagnosis {
    if job.facts.suspended {
        let diagnosis = Verdict::Suspended.because("The job is suspended.");
        return diagnosis.advise("Set spec.suspend to false to go on.");
    }
    let is_late = job.behind || job.is_past_max_lag();
    let finding = blocking_fault(job, is_late)
        .or_else(|| rebalancing(job))
        .or_else(|| failing_loads(job, pool))
        .or_else(|| missing_loaders(job, pool, is_late));
    if let Some(finding) = finding {
        return finding;
    }
    if !is_late {
        let max_lag = duration(job.facts.max_lag);
        return Verdict::Healthy
            .because(format!("The job keeps up, within its maxLag of {max_lag}."));
    }

    let time_left = time_left(job);
    let diagnosis = short_of_slots(job, pool)
        .or_else(|| bottleneck::slow_loads(job, pool))
        .or_else(|| {
            let soon = time_left.is_some_and(|left| left <= MAX_CATCH_UP_TIME);
            soon.then(|| Verdict::CatchingUp.because("It loads faster than messages arrive."))
        })
        .unwrap_or_else(|| bottleneck::find(job, pool));
    let lag = job.lag().unwrap_or_default();
    let messages = counted(lag.messages, "message");
    let age = duration(lag.age);
    let trend = match (time_left, job.rates) {
        (Some(left), _) => format!("; about {} left", duration(left)),
        (None, Some(rates)) => {
            let produced = count(rates.produced);
            let loaded = count(rates.loaded);
            format!("; {produced} a second arrive and {loaded} are loaded")
        }
        (None, None) => String::new(),
    };
    diagnosis.with_evidence(&format!("It is {messages} and {age} behind{trend}."))
}

/// Returns the hint for the pod autoscaler. It asks for more pods only if pods are what the job lacks.
pub fn scale_hint(job: &PoolJobState, verdict: Verdict) -> ScaleHint {
    let loaders = job.reports.len() as u32;
    let fits_in_fewer = job.share.recent_use < 0.7 * f64::from(loaders.saturating_sub(1));
    match verdict {
        Verdict::HeldByConcurrency | Verdict::LoaderCpu | Verdict::AddingLanes if job.behind => {
            ScaleHint::Up
        }
        Verdict::Healthy if fits_in_fewer && job.share.limit <= loaders => ScaleHint::Down,
        _ => ScaleHint::Hold,
    }
}

/// Reports a stall, a halted partition, or a transient fault that is holding the job up.
fn blocking_fault(job: &PoolJobState, is_late: bool) -> Option<Diagnosis> {
    let reports = job.reports.iter().map(|(_, report)| report);
    let current = reports.filter(|report| report.revision == job.facts.revision);
    let faults = job
        .facts
        .fault
        .iter()
        .chain(current.filter_map(|r| r.fault.as_ref()));
    let of_handling = |handling| faults.clone().find(|fault| fault.handling() == handling);
    if let Some(stall) = of_handling(Handling::Stall) {
        return Some(Diagnosis::of_fault(stall));
    }
    if let Some((_, halt)) = job.halts.first() {
        let mut diagnosis = Diagnosis::of_fault(halt);
        if job.halts.len() > 1 {
            let halted = list(job.halts.iter().map(|(partition, _)| partition.to_string()));
            diagnosis.evidence = format!("Halted partitions: {halted}. {}", diagnosis.evidence);
        }
        return Some(diagnosis);
    }
    // The operator starts no pod until its own checks pass, so no loader is missing.
    if let Some(fault) = job.facts.fault.as_ref().filter(|_| job.reports.is_empty()) {
        return Some(Diagnosis::of_fault(fault));
    }
    // Transient faults are reported only once they hold the job up.
    let matters = |fault: &&Fault| match fault.reason {
        Reason::KafkaUnreachable | Reason::WarehouseUnreachable | Reason::NoBackendAlive => true,
        Reason::KafkaBusy | Reason::KafkaDataUnreadable => is_late,
        Reason::Rebalancing => false,
        _ => job.stuck,
    };
    let fault = of_handling(Handling::BackOff).or_else(|| faults.clone().find(matters));
    fault.map(Diagnosis::of_fault)
}

fn rebalancing(job: &PoolJobState) -> Option<Diagnosis> {
    let (times, since_last) = job.rebalances?;
    (times >= TOO_MANY_REBALANCES && since_last < REBALANCES_REPORTED_FOR).then(|| {
        Verdict::Rebalancing
            .because(format!(
                "The loaders have shared out their partitions {times} times in five minutes, with no change to the job."
            ))
            .advise("See whether its pods are restarted or evicted; if not, raise session.timeout.ms in source.properties.")
    })
}

/// Reports loads that the warehouse recently refused, or that keep failing.
fn failing_loads(job: &PoolJobState, pool: &PoolState) -> Option<Diagnosis> {
    let failures = &job.activity.failures;
    let backs_off = |(reason, _): &(&Reason, &u32)| reason.handling() == Handling::BackOff;
    let refusal = failures
        .iter()
        .filter(backs_off)
        .max_by_key(|(_, times)| **times);
    let batches = job.activity.batches;
    if let Some((reason, times)) = refusal.filter(|_| job.refused_lately) {
        let name = reason.name();
        let size = pool.size;
        let evidence = format!(
            "The warehouse refused {times} of the last {batches} loads with {name}. The target now has {size} slots."
        );
        return Some(
            Verdict::WarehousePushback
                .because(evidence)
                .advise(reason.advice()),
        );
    }
    let reason = job.last_failure.filter(|_| job.stuck)?;
    let evidence = format!("Its loads keep failing with {}.", reason.name());
    let verdict = match reason.handling() {
        Handling::BackOff => Verdict::WarehousePushback,
        _ => Verdict::LoadsFailing,
    };
    Some(verdict.because(evidence).advise(reason.advice()))
}

/// Reports loaders that send no heartbeats, and an operator that has only just started.
fn missing_loaders(job: &PoolJobState, pool: &PoolState, is_late: bool) -> Option<Diagnosis> {
    let expected = job.facts.pods.map(|pods| pods.target as usize);
    let present = job.reports.len();
    if pool.in_grace_period && (is_late || present == 0) {
        let evidence = "The operator has just started, and is learning which slots are held.";
        return Some(Verdict::Starting.because(evidence));
    }
    let expected = expected.unwrap_or(1);
    let evidence = format!("{present} of its {expected} loaders report to the operator.");
    if job.unchanged_for < POD_START_TIMEOUT {
        return (present == 0 || job.lag().is_none()).then(|| Verdict::Starting.because(evidence));
    }
    (present == 0 || (is_late && present < expected)).then(|| {
        Verdict::LoadersMissing.because(evidence).advise(
            "See why with kubectl describe on its pods; if they run, let them reach the operator's Service.",
        )
    })
}

/// Reports a job that often waits for the pool, and why the pool is too small.
fn short_of_slots(job: &PoolJobState, pool: &PoolState) -> Option<Diagnosis> {
    if job.shortage < 0.4 {
        return None;
    }
    let size = pool.size;
    if let Some(backpressure) = pool
        .backpressure
        .as_ref()
        .filter(|_| size < pool.normal_size)
    {
        let (cause, advice) = match backpressure {
            Backpressure::Refused(reason) => (
                format!("the warehouse refused loads with {}", reason.name()),
                reason.advice(),
            ),
            Backpressure::CompactionBehind(evidence) => {
                (evidence.clone(), Reason::TooManyVersions.advice())
            }
        };
        let normal = pool.normal_size;
        let evidence =
            format!("The target's slots were cut from {normal} to {size}, because {cause}.");
        return Some(Verdict::WarehousePushback.because(evidence).advise(advice));
    }

    let others = pool.jobs.iter().filter(|share| share.job != job.id);
    let holders: Vec<_> = others
        .filter(|s| s.held > 0 || s.recent_use >= 0.05)
        .collect();
    let own = job.share.recent_use;
    let mut usage = format!("Of the target's {size} slots it uses {own:.1} on average");
    if !holders.is_empty() {
        let named = holders
            .iter()
            .map(|s| format!("{} ({:.1})", s.job, s.recent_use));
        usage += "; the others go to ";
        usage += &list(named);
    }
    let (limit, fix) = match pool.pressure.evidence() {
        _ if pool.is_at_max => (
            Some("it is at slots.maxPerBackend"),
            "Raise the LoadTarget's slots.maxPerBackend if the backends have room, or add backends",
        ),
        evidence => (
            evidence,
            "Add backends, or raise the LoadTarget's slots.perBackend if they have room",
        ),
    };
    Some(match limit.filter(|_| pool.short_for >= FULL_AFTER) {
        Some(limit) => {
            // Suggest only the heaviest users, since moving a light one would free almost nothing.
            let top_use = holders.first().map_or(0.0, |share| share.recent_use);
            let busiest = holders
                .iter()
                .filter(|share| share.recent_use >= top_use / 2.0);
            let movable = if holders.is_empty() {
                "this job".into()
            } else {
                list(busiest.take(2).map(|share| share.job.to_string()))
            };
            Verdict::TargetFull
                .because(format!("{usage}. The pool cannot grow: {limit}."))
                .advise(format!("{fix}; or move {movable} to another target."))
        }
        None => Verdict::WaitingForSlots
            .because(format!("It waits for slots. {usage}."))
            .advise(if holders.is_empty() {
                "Raise the LoadTarget's slots.perBackend."
            } else {
                "Raise spec.priority, or the LoadTarget's slots.perBackend."
            }),
    })
}

/// Estimates how long the job needs to catch up. Returns `None` unless the lag is clearly falling.
fn time_left(job: &PoolJobState) -> Option<Duration> {
    let rates = job.rates.filter(|r| r.loaded > r.produced * 1.05)?;
    let seconds = job.lag()?.messages as f64 / (rates.loaded - rates.produced);
    Duration::try_from_secs_f64(seconds).ok()
}

/// Whether the job has more lagging partitions than lanes, and more lanes have not been shown to be
/// useless.
fn may_gain_lanes(job: &PoolJobState) -> bool {
    let behind = job.partitions.iter().filter(|p| p.messages() > 0).count();
    job.lanes != LaneState::NoGain && (job.share.limit as usize) < behind
}
