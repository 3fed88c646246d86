//! Chooses the jobs that need attention, and puts the worst first. It does no I/O.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};
use kube::{ResourceExt, core::DeserializeGuard};
use routineload_core::schedule::diagnosis::Verdict;
use serde::Serialize;

use crate::api::{
    RoutineLoadJob,
    status::{
        JobStatus, Lag,
        condition::{DATA_AT_RISK, DEGRADED, LAGGING, READY, RETENTION_AT_RISK, STALLED},
    },
};

/// How long a job may take to become Ready before it is listed.
const START_TIME: SignedDuration = SignedDuration::from_mins(1);

/// What is wrong with a job, worst first. Only retention destroys data while nobody acts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Problem {
    RetentionAtRisk,
    Stalled,
    Halted,
    DataAtRisk,
    NotReady,
    Lagging,
    BadRows,
    NoStatus,
}

/// One job that needs attention, with its worst problem.
#[derive(Debug, Serialize)]
pub struct Item {
    pub namespace: String,
    pub name: String,
    pub problem: Problem,
    pub reason: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<Lag>,
}

pub fn items(jobs: &[DeserializeGuard<RoutineLoadJob>], now: Timestamp) -> Vec<Item> {
    let item = |guarded: &DeserializeGuard<RoutineLoadJob>| {
        let status = guarded.0.as_ref().ok().and_then(|job| job.status.as_ref());
        let (problem, reason, message) = match (&guarded.0, status) {
            (Err(invalid), _) => (
                Problem::NoStatus,
                "Unreadable".into(),
                format!("This release cannot read the job: {}", invalid.error),
            ),
            (Ok(job), Some(status))
                if Some(status.observed_generation) >= job.metadata.generation =>
            {
                worst(status, job.spec.suspend, now)?
            }
            (Ok(_), _) => (
                Problem::NoStatus,
                "NotObserved".into(),
                "The operator has not read the job's last edit.".into(),
            ),
        };
        Some(Item {
            namespace: guarded.namespace().unwrap_or_default(),
            name: guarded.name_any(),
            problem,
            reason,
            message,
            lag: status.and_then(|status| status.lag),
        })
    };
    let mut items: Vec<_> = jobs.iter().filter_map(item).collect();
    items.sort_by_key(|item| (item.problem, Reverse(item.lag.map(|lag| lag.seconds))));
    items
}

/// The job's worst problem, with its reason and message.
fn worst(
    status: &JobStatus,
    is_suspended: bool,
    now: Timestamp,
) -> Option<(Problem, String, String)> {
    let find = |kind, holds| {
        status
            .conditions
            .iter()
            .find(|c| c.type_ == kind && c.status == holds)
    };
    let is_slow = |since: Timestamp| now.duration_since(since) > START_TIME;
    let by_condition = [
        (Problem::RetentionAtRisk, find(RETENTION_AT_RISK, "True")),
        (Problem::Stalled, find(STALLED, "True")),
        (
            Problem::Halted,
            find(DEGRADED, "True").filter(|_| !is_suspended),
        ),
        (Problem::DataAtRisk, find(DATA_AT_RISK, "True")),
        (
            Problem::NotReady,
            find(READY, "False").filter(|c| is_slow(c.last_transition_time.0)),
        ),
    ];
    let mut found = by_condition
        .into_iter()
        .filter_map(|(problem, condition)| Some((problem, condition?)));
    if let Some((problem, condition)) = found.next() {
        return Some((problem, condition.reason.clone(), condition.message.clone()));
    }
    let diagnosis = status.diagnosis.clone().unwrap_or_default();
    let is_late =
        find(LAGGING, "True").is_some() || diagnosis.verdict == Verdict::OpenTransaction.name();
    let problem = if is_late && !is_suspended {
        Problem::Lagging
    } else if diagnosis.verdict == Verdict::BadRows.name() {
        Problem::BadRows
    } else {
        return None;
    };
    Some((problem, diagnosis.verdict, diagnosis.message))
}
