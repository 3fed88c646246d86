//! A job's next status, and the events that its changes call for.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use routineload_core::{
    Fault, Handling, JobPlan, Reason, TopicKey,
    checkpoint::start::Started,
    schedule::{
        diagnosis::Verdict,
        pods::{LimitedBy, PodCount},
        status::{JobView, diagnose_fault},
    },
    wire::{report::LoaderReport, slot_status::JobDiagnosis},
};

use super::{
    backfill,
    decide::{Decision, Pods},
    observed::{Observed, Owner, Progress},
    open_transactions, positions, render, tables, totals,
    warnings::{self, WarningInputs},
};
use crate::{
    api::{
        status::{
            Concurrency, Halted, JobStatus, Lag, Loaded, Position, Reject, TableProblem,
            TablesStatus,
            condition::{DATA_AT_RISK, DEGRADED, LAGGING, RETENTION_AT_RISK},
            phase,
        },
        units::Span,
    },
    controller::{
        conditions::{self, Conditions, KubeEvent, Note, Readiness},
        kube_api::Change,
        metrics::{JobKind, JobSample},
        watched::WatchedJob,
    },
};

const MAX_HALTED: usize = 32;
const MAX_REJECTS: usize = 10;
/// The most halts that get an Event each in one reconcile.
const MAX_HALT_EVENTS: usize = 4;

/// All that one reconcile has learned. `None` means not known now.
pub struct StatusInputs<'a> {
    pub plan: Option<&'a JobPlan>,
    pub started: Option<&'a Started>,
    pub decision: &'a Decision,
    pub readiness: &'a Readiness,
    pub formula: Option<&'a PodCount>,
    /// The Deployment's replicas.
    pub replicas: u32,
    pub pods: &'a Pods<'a>,
    pub progress: Option<&'a Progress>,
    pub view: Option<&'a JobView>,
    pub seen: &'a WarningInputs<'a>,
    pub loaded: Option<Loaded>,
    pub operator_lease: Option<String>,
}

pub fn next(job: &WatchedJob, inputs: &StatusInputs, now: Timestamp) -> JobStatus {
    let previous = &job.status;
    let concurrency = concurrency(previous, inputs);
    let lag = lag(previous.lag, inputs.progress).filter(|_| *inputs.decision != Decision::Complete);
    let halted = halted(
        &previous.halted,
        inputs.pods.reports,
        concurrency.partitions,
        inputs.seen.observed,
    );
    let tables = tables_status(inputs, &halted).or_else(|| previous.tables.clone());

    let readiness = &readiness(inputs, tables.as_ref());
    let mut conditions = Conditions::new(readiness, &previous.conditions, job.generation(), now);
    let estimate = inputs
        .progress
        .and_then(|progress| progress.backfill.as_ref());
    let backfill = backfill::status(previous.backfill.as_ref(), estimate, now);
    if let Some(lag) = lag {
        let (holds, note) = match backfill {
            Some(_) => (
                Some(false),
                Note::new("Backfill", "A backfill has no maxLag; see status.backfill."),
            ),
            None => lagging(lag, inputs.plan.map(|plan| plan.max_lag)),
        };
        conditions.set(LAGGING, holds, note);
        let (holds, note) = retention(inputs.progress);
        conditions.set(RETENTION_AT_RISK, holds, note);
    }
    let stopped_table = tables::summary(tables.as_ref());
    let is_degraded = stopped_table.is_some() || !halted.is_empty();
    let degraded = stopped_table.unwrap_or_else(|| degraded(&halted));
    let summary = summary(inputs, readiness, is_degraded.then_some(&degraded));
    conditions.set(DEGRADED, Some(is_degraded), degraded);

    let start = inputs
        .started
        .map(Into::into)
        .or_else(|| previous.start.clone());
    let record = warnings::next(previous, start.as_ref(), inputs.seen, now);
    let warning = warnings::summary(&record.warnings, &record.unknown_fields);
    let no_warning = || {
        Note::new(
            "NoWarning",
            "There is no warning that the spec does not accept.",
        )
    };
    let note = warning.clone().unwrap_or_else(no_warning);
    conditions.set(DATA_AT_RISK, Some(warning.is_some()), note);

    let left_out = inputs.progress.map(|progress| progress.left_out.into());
    let left_out = left_out.or(previous.left_out);
    let last_bad_row = totals::last_bad_row(previous, left_out, inputs.seen.plan, now);
    let positions = positions::next(&previous.positions, inputs.seen.observed);
    let bad_rows = totals::recent_bad_rows(last_bad_row.as_ref(), left_out, now);
    let finding = finding(warning, &positions, bad_rows);

    JobStatus {
        observed_generation: job.generation(),
        summary: Some(summary),
        operator_lease: inputs.operator_lease.clone(),
        positions,
        loaded: inputs.loaded.clone(),
        last_bad_row,
        phase: Some(phase_of(inputs, readiness).into()),
        group_id: inputs
            .plan
            .map(|plan| plan.source.group_id.clone())
            .or_else(|| previous.group_id.clone()),
        start,
        concurrency: Some(concurrency),
        selector: Some(render::selector(&job.name_any())),
        lag,
        backfill,
        slots: inputs.view.map(|view| view.slots.clone()),
        diagnosis: diagnosis_of_tables(inputs, tables.as_ref())
            .or_else(|| diagnosis(inputs, finding)),
        activity: inputs.view.and_then(|view| view.activity.clone()),
        reader_fallback: (inputs.pods.reports.iter())
            .filter_map(|report| report.reader_fallback.as_deref())
            .min()
            .map(|why| routineload_core::fault::one_line(why, 500)),
        tables,
        halted,
        rejects: rejects(&previous.rejects, inputs.pods.reports, inputs.seen.observed),
        left_out,
        warnings: record.warnings,
        unknown_fields: record.unknown_fields,
        table: record.table,
        reading_since: record.reading_since,
        conditions: conditions.finish(),
    }
}

fn tables_status(inputs: &StatusInputs, halted: &[Halted]) -> Option<TablesStatus> {
    let topics = inputs.seen.observed?.topics.as_ref()?;
    let plan = inputs.plan.filter(|plan| plan.source.end.is_none());
    let max_lag = plan.map(|plan| plan.max_lag);
    let read_lag = inputs.view.and_then(|view| view.lag_age);
    Some(tables::next(
        topics,
        inputs.pods.reports,
        halted,
        max_lag,
        read_lag,
    ))
}

/// The verdict and message of a job that has no lag, and yet is not Healthy.
fn finding(
    warning: Option<Note>,
    positions: &[Position],
    bad_rows: Option<String>,
) -> Option<(Verdict, String)> {
    if let Some(Note { reason, message }) = warning {
        return Some((Verdict::DataAtRisk, format!("{reason}: {message}")));
    }
    let held_back =
        open_transactions::message(positions).map(|text| (Verdict::OpenTransaction, text));
    held_back.or(bad_rows.map(|text| (Verdict::BadRows, text)))
}

pub fn sample(job: &WatchedJob, inputs: &StatusInputs, status: &JobStatus) -> JobSample {
    JobSample {
        status: status.clone(),
        kind: job.resource.as_ref().ok().map(|job| JobKind {
            target: job.spec.target.name.clone(),
            backfill: job.spec.source.is_backfill(),
            suspended: job.spec.suspend,
        }),
        max_lag: inputs.plan.map(|plan| plan.max_lag),
        retention_left: inputs.progress.and_then(|progress| progress.retention_left),
        beyond_end: inputs.progress.map(|progress| progress.beyond_end),
    }
}

/// A job whose pods are ready is stalled all the same if each of its tables is.
fn readiness(inputs: &StatusInputs, tables: Option<&TablesStatus>) -> Readiness {
    match (inputs.decision, inputs.readiness, tables::stall(tables)) {
        (Decision::Run(_), Readiness::Ready(_), Some(stall)) => Readiness::Stalled(stall),
        (_, readiness, _) => readiness.clone(),
    }
}

fn phase_of(inputs: &StatusInputs, readiness: &Readiness) -> &'static str {
    match (inputs.decision, readiness) {
        (Decision::Suspend, _) => phase::SUSPENDED,
        (Decision::Complete, _) => phase::COMPLETED,
        (_, Readiness::Stalled(_)) => phase::STALLED,
        (_, Readiness::Ready(_)) => phase::RUNNING,
        _ if inputs.pods.reporting > 0 && inputs.replicas > 0 => phase::RUNNING,
        _ => phase::PENDING,
    }
}

/// The `STATUS` column of `kubectl get`. It is one word, as a pod's is, so that the columns after it keep their places.
fn summary(inputs: &StatusInputs, readiness: &Readiness, halt: Option<&Note>) -> String {
    let phase = phase_of(inputs, readiness);
    match (readiness, halt) {
        _ if matches!(phase, phase::SUSPENDED | phase::COMPLETED) => phase.into(),
        (Readiness::Stalled(stall), _) => format!("Stalled:{}", stall.reason),
        (_, Some(halt)) => format!("Halted:{}", halt.reason),
        (Readiness::Reconciling(note), None) if note.reason != conditions::PROGRESSING => {
            format!("Retrying:{}", note.reason)
        }
        _ => phase.into(),
    }
}

/// The job's diagnosis. For a job that is in no pool it only says why. `finding` is what keeps a job that
/// has no lag from being Healthy.
fn diagnosis(inputs: &StatusInputs, finding: Option<(Verdict, String)>) -> Option<JobDiagnosis> {
    let diagnosis = match inputs.view {
        Some(view) => view.diagnosis.clone(),
        None => diagnose_fault(inputs.decision.fault()?),
    };
    let is_healthy = diagnosis.verdict == Verdict::Healthy.name();
    let (verdict, message) = match (inputs.readiness, finding) {
        // The condition's message may say more than the fault's, such as the name of a Secret.
        (Readiness::Stalled(Note { reason, message }), ..)
            if diagnosis.verdict == Verdict::Stalled.name() =>
        {
            (Verdict::Stalled, format!("{reason}: {message}"))
        }
        (_, Some(finding)) if is_healthy => finding,
        _ => return Some(diagnosis),
    };
    Some(JobDiagnosis {
        verdict: verdict.name().into(),
        message,
    })
}

/// The diagnosis of a job that is running, and of whose topics some do not load.
fn diagnosis_of_tables(
    inputs: &StatusInputs,
    tables: Option<&TablesStatus>,
) -> Option<JobDiagnosis> {
    let is_stall = |fault: &Fault| fault.handling() == Handling::Stall;
    let is_stalled = inputs
        .pods
        .reports
        .iter()
        .any(|report| report.fault.as_ref().is_some_and(is_stall));
    let is_running = matches!(inputs.decision, Decision::Run(_)) && !is_stalled;
    let Note { reason, message } = tables::summary(tables).filter(|_| is_running)?;
    Some(JobDiagnosis {
        message: format!("{reason}: {message}"),
        ..diagnose_fault(&Fault::new(Reason::named(&reason), ""))
    })
}

fn concurrency(previous: &JobStatus, inputs: &StatusInputs) -> Concurrency {
    let (current, target) = (inputs.pods.count(), to_i32(inputs.replicas));
    let Some(formula) = inputs.formula else {
        let known = previous.concurrency.clone().unwrap_or_default();
        return Concurrency {
            current,
            target,
            limited_by: known.limited_by.filter(|_| target > 0),
            ..known
        };
    };
    let looked_up = [
        (LimitedBy::Partitions, formula.partitions),
        (LimitedBy::AliveBackends, formula.alive_backends),
    ];
    let stale = looked_up
        .iter()
        .filter(|(_, term)| term.stale && term.value.is_some());
    Concurrency {
        current,
        target,
        limited_by: (target > 0).then(|| formula.limited_by.name().into()),
        partitions: formula.partitions.value.map(to_i32),
        desired: Some(to_i32(formula.desired)),
        alive_backends: formula.alive_backends.value.map(to_i32),
        cap: Some(to_i32(formula.cap)),
        stale: stale.map(|(name, _)| name.name().into()).collect(),
    }
}

fn to_i32(count: u32) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

fn to_i64(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

fn lag(previous: Option<Lag>, progress: Option<&Progress>) -> Option<Lag> {
    match progress {
        Some(progress) => Some(Lag {
            messages: to_i64(progress.lag.messages),
            seconds: to_i64(progress.lag.age.as_secs()),
            stale: false,
        }),
        None => previous.map(|lag| Lag { stale: true, ..lag }),
    }
}

fn unmeasured() -> (Option<bool>, Note) {
    (
        None,
        Note::new(
            "LagUnknown",
            "The job's position in the topic cannot be read now.",
        ),
    )
}

fn lagging(lag: Lag, max_lag: Option<Duration>) -> (Option<bool>, Note) {
    let Some(max_lag) = max_lag.filter(|_| !lag.stale) else {
        return unmeasured();
    };
    let limit = Span(max_lag);
    if lag.seconds > to_i64(max_lag.as_secs()) {
        let message =
            format!("A message has waited longer than maxLag, {limit}; status.diagnosis says why.");
        (Some(true), Note::new("MaxLagExceeded", message))
    } else {
        let message = format!("No message has waited longer than maxLag, {limit}.");
        (Some(false), Note::new("WithinMaxLag", message))
    }
}

fn retention(progress: Option<&Progress>) -> (Option<bool>, Note) {
    match progress.map(|progress| &progress.retention_risk) {
        None => unmeasured(),
        Some(Some(risk)) => (Some(true), risk.clone()),
        Some(None) => {
            let message = "Kafka is not about to delete messages that are not loaded.";
            (Some(false), Note::new("AheadOfRetention", message))
        }
    }
}

fn degraded(halted: &[Halted]) -> Note {
    match halted {
        [] => Note::new("NoPartitionHalted", "No partition is halted."),
        [only] => Note::new(&only.reason, &only.message),
        [first, ..] => {
            let message = format!(
                "Several partitions are halted; see status.halted. The first: {}",
                first.message
            );
            Note::new(&first.reason, message)
        }
    }
}

/// The halted partitions. A halt is kept until the partition's next owner reports otherwise, since a restart fixes nothing.
fn halted(
    previous: &[Halted],
    reports: &[&LoaderReport],
    partitions: Option<i32>,
    observed: Option<&Observed>,
) -> Vec<Halted> {
    let mut halts: BTreeMap<_, _> = previous
        .iter()
        .map(|h| ((h.topic.clone(), h.partition), h.clone()))
        .collect();
    let owned = reports.iter().flat_map(|report| &report.partitions);
    // Most partitions have no halt, and never had one.
    let owned = owned.filter(|report| report.halt.is_some() || !previous.is_empty());
    let owned =
        owned.filter_map(|report| Some((Owner::of(report.partition, observed)?.topic(), report)));
    for (topic, loading) in owned
        .clone()
        .filter(|(_, report)| report.loaded_to.is_some())
    {
        halts.remove(&(topic, loading.partition.number));
    }
    halts.extend(owned.filter_map(|(topic, report)| {
        // What stops a whole table is in `status.tables` alone.
        let halt = report
            .halt
            .as_ref()
            .filter(|halt| topic.is_none() || halt.handling() == Handling::Halt)?;
        let halted = Halted {
            topic: topic.clone(),
            partition: report.partition.number,
            reason: halt.reason.name().into(),
            message: halt.to_string(),
        };
        Some(((topic, report.partition.number), halted))
    }));
    let topics = observed.and_then(|observed| observed.topics.as_ref());
    let exists = |halt: &Halted| match (&halt.topic, topics) {
        (Some(name), Some(topics)) => topics
            .by_key
            .get(&TopicKey::of(name))
            .is_some_and(|topic| topic.plan.is_ok()),
        _ => partitions.is_none_or(|count| halt.partition < count),
    };
    halts
        .into_values()
        .filter(exists)
        .take(MAX_HALTED)
        .collect()
}

/// The latest bad rows. Those of pods that are gone stay until newer ones push them out.
fn rejects(
    previous: &[Reject],
    reports: &[&LoaderReport],
    observed: Option<&Observed>,
) -> Vec<Reject> {
    let reported = reports
        .iter()
        .flat_map(|report| &report.rejects)
        .filter_map(|reject| {
            Some(Reject {
                topic: Owner::of(reject.partition, observed)?.topic(),
                partition: reject.partition.number,
                offset: reject.offset,
                reason: reject.reason.clone(),
            })
        });
    let mut latest: Vec<Reject> = Vec::new();
    for reject in previous.iter().cloned().chain(reported) {
        latest.retain(|seen| {
            (&seen.topic, seen.partition, seen.offset)
                != (&reject.topic, reject.partition, reject.offset)
        });
        latest.push(reject);
    }
    latest.split_off(latest.len().saturating_sub(MAX_REJECTS))
}

pub fn change(before: &JobStatus, after: &JobStatus) -> Change {
    let state = |status: &JobStatus| {
        let verdict = status.diagnosis.as_ref().map(|d| d.verdict.clone());
        let is_stale = status.lag.map(|lag| lag.stale);
        let completed = status.backfill.as_ref().map(|b| b.completed_at.is_some());
        let mut rest = JobStatus {
            backfill: None,
            lag: None,
            slots: None,
            diagnosis: None,
            activity: None,
            rejects: Vec::new(),
            left_out: None,
            last_bad_row: None,
            positions: Vec::new(),
            loaded: None,
            conditions: Vec::new(),
            ..status.clone()
        };
        // The counts of tables are gauges, and a table that stops or goes on is a change of state.
        rest.tables = Some(TablesStatus {
            attention: tables::stopped(status.tables.as_ref())
                .map(|problem| TableProblem {
                    message: String::new(),
                    ..problem.clone()
                })
                .collect(),
            total: status.tables.as_ref().map_or(0, |tables| tables.total),
            ..TablesStatus::default()
        });
        for warning in &mut rest.warnings {
            warning.message.clear();
        }
        (verdict, is_stale, completed, rest)
    };
    if before == after {
        Change::None
    } else if state(before) != state(after)
        || conditions::differ(&before.conditions, &after.conditions)
    {
        Change::State
    } else {
        Change::Gauges
    }
}

pub fn events(before: &JobStatus, after: &JobStatus) -> Vec<KubeEvent> {
    let (old, new) = (&before.conditions, &after.conditions);
    let mut events = Vec::new();
    events.extend(start_event(before, after));
    events.extend(scale_event(before, after));
    events.extend(conditions::readiness_event(old, new));
    events.extend(
        [LAGGING, RETENTION_AT_RISK]
            .iter()
            .filter_map(|kind| conditions::alarm_event(kind, old, new)),
    );

    let is_new = |halt: &&Halted| {
        let mut known = before.halted.iter();
        !known.any(|old| (old.partition, &old.reason) == (halt.partition, &halt.reason))
    };
    let halts = after
        .halted
        .iter()
        .filter(|halt| halt.topic.is_none())
        .filter(is_new);
    let halts = halts.map(|halt| Note::new(&halt.reason, &halt.message));
    let stopped = tables::stopped(after.tables.as_ref()).filter(|new| {
        !tables::stopped(before.tables.as_ref()).any(|old| {
            (&old.topic, &old.table, &old.reason) == (&new.topic, &new.table, &new.reason)
        })
    });
    events.extend(
        halts
            .chain(stopped.map(tables::note))
            .take(MAX_HALT_EVENTS)
            .map(KubeEvent::Warning),
    );
    if after.halted.is_empty() && tables::stopped(after.tables.as_ref()).next().is_none() {
        events.extend(conditions::alarm_event(DEGRADED, old, new));
    }

    events.extend(warnings::events(before, after));
    let end_of_warnings = conditions::alarm_event(DATA_AT_RISK, old, new);
    events.extend(end_of_warnings.filter(|event| matches!(event, KubeEvent::Normal(_))));

    if let (Some(old), Some(new)) = (before.left_out, after.left_out)
        && new.lost > old.lost
    {
        let message = format!(
            "Passed over {} offsets that Kafka had deleted, as the spec allows.",
            new.lost - old.lost
        );
        events.push(KubeEvent::Warning(Note::new(
            "LostMessagesSkipped",
            message,
        )));
    }
    events
}

fn start_event(before: &JobStatus, after: &JobStatus) -> Option<KubeEvent> {
    let start = after
        .start
        .as_ref()
        .filter(|_| before.start != after.start)?;
    if let (Some(old), Some(token)) = (&before.start, start.replays.last())
        && old.topic_id == start.topic_id
        && !old.replays.contains(token)
    {
        let message = format!("Replay {token} has moved the job's offsets.");
        return Some(KubeEvent::Normal(Note::new("Replayed", message)));
    }
    let message = format!(
        "Consumer group {} holds the job's position in {} partitions.",
        after.group_id.as_ref()?,
        start.partitions
    );
    Some(KubeEvent::Normal(Note::new("Started", message)))
}

fn scale_event(before: &JobStatus, after: &JobStatus) -> Option<KubeEvent> {
    let from = before.concurrency.as_ref().map_or(0, |old| old.target);
    let now = after
        .concurrency
        .as_ref()
        .filter(|now| now.target != from)?;
    let why = now
        .limited_by
        .as_ref()
        .map(|term| format!(", limited by {term}"));
    let message = format!(
        "Loader pods go from {from} to {}{}.",
        now.target,
        why.unwrap_or_default()
    );
    Some(KubeEvent::Normal(Note::new("Scaled", message)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::examples::job_json;
    use routineload_core::{
        Fault, Reason,
        config::plan::example,
        schedule::backlog,
        wire::report::{self, PartitionReport},
    };

    fn behind(seconds: u64) -> Progress {
        let lag = backlog::Lag {
            messages: seconds * 10,
            age: Duration::from_secs(seconds),
        };
        Progress {
            lag,
            ..Progress::default()
        }
    }

    #[expect(clippy::needless_pass_by_value, reason = "tests pass literals")]
    fn after(
        previous: &JobStatus,
        progress: Option<Progress>,
        reports: &[&LoaderReport],
    ) -> JobStatus {
        let job = job_json(json!({"metadata": {"generation": 1}, "status": previous}));
        let inputs = StatusInputs {
            plan: Some(&example()),
            started: None,
            decision: &Decision::Run(
                render::pod_config(&example(), &render::tests::started(), "login").into(),
            ),
            readiness: &Readiness::Ready(Note::new("Loading", "fine")),
            formula: None,
            replicas: 0,
            pods: &Pods {
                deployment: None,
                reports,
                reporting: reports.len(),
                failure: None,
            },
            progress: progress.as_ref(),
            view: Some(&JobView {
                reports: Vec::new(),
                scale_hint: routineload_core::schedule::pods::ScaleHint::default(),
                slots: routineload_core::wire::slot_status::JobSlots::default(),
                diagnosis: JobDiagnosis {
                    verdict: "Healthy".into(),
                    message: String::new(),
                },
                activity: None,
                lag_age: None,
                rows_loaded: 0,
            }),
            loaded: None,
            operator_lease: None,
            seen: &WarningInputs {
                plan: Some(&example()),
                reports,
                observed: None,
                accepted: Some(&[]),
                allows_duplicate_rows: false,
            },
        };
        next(
            &serde_json::from_value(job).unwrap(),
            &inputs,
            Timestamp::now(),
        )
    }

    fn settled() -> JobStatus {
        after(&JobStatus::default(), Some(behind(1)), &[])
    }

    fn holds<'a>(status: &'a JobStatus, kind: &str) -> &'a str {
        &conditions::find(&status.conditions, kind).unwrap().status
    }

    fn reasons(before: &JobStatus, after: &JobStatus) -> Vec<String> {
        let reason = |(KubeEvent::Normal(note) | KubeEvent::Warning(note))| note.reason;
        events(before, after).into_iter().map(reason).collect()
    }

    fn owning(partition: i32, halt: Option<Reason>) -> LoaderReport {
        let halt = halt.map(|reason| Fault::new(reason, "offset 5"));
        let partitions = vec![PartitionReport {
            partition: partition.into(),
            loaded_to: Some(5),
            halt,
        }];
        LoaderReport {
            partitions,
            ..Default::default()
        }
    }

    #[test]
    fn the_same_facts_write_nothing() {
        let first = settled();
        let second = after(&first, Some(behind(1)), &[]);
        assert_eq!(change(&first, &second), Change::None);
        assert_eq!(events(&first, &second), []);
    }

    #[test]
    fn lag_is_only_a_figure_until_it_passes_max_lag() {
        let before = settled();
        assert_eq!(
            change(&before, &after(&before, Some(behind(60)), &[])),
            Change::Gauges
        );
        let late = after(&before, Some(behind(61)), &[]);
        assert_eq!(change(&before, &late), Change::State);
        assert_eq!(
            (holds(&late, "Ready"), holds(&late, LAGGING)),
            ("True", "True")
        );
        assert_eq!(reasons(&before, &late), ["MaxLagExceeded"]);
    }

    #[test]
    fn lag_that_cannot_be_read_is_stale_or_absent_but_never_zero() {
        assert_eq!(after(&JobStatus::default(), None, &[]).lag, None);
        let blind = after(&settled(), None, &[]);
        assert_eq!(
            blind.lag,
            Some(Lag {
                messages: 10,
                seconds: 1,
                stale: true
            })
        );
        assert_eq!(holds(&blind, LAGGING), "Unknown");
    }

    #[test]
    fn a_halt_degrades_the_job_until_an_owner_reports_the_partition_loading() {
        let read = || Some(behind(1));
        let halted = after(&settled(), read(), &[&owning(2, Some(Reason::BadRow))]);
        assert_eq!(
            (holds(&halted, "Ready"), holds(&halted, DEGRADED)),
            ("True", "True")
        );
        assert_eq!(reasons(&settled(), &halted), ["BadRow"]);

        let owner_gone = after(&halted, read(), &[&owning(1, None)]);
        assert_eq!(change(&halted, &owner_gone), Change::None);

        let cured = after(&halted, read(), &[&owning(2, None)]);
        assert_eq!((cured.halted.len(), holds(&cured, DEGRADED)), (0, "False"));
        assert_eq!(reasons(&halted, &cured), ["NoPartitionHalted"]);
    }

    #[test]
    fn a_job_that_drops_a_field_stays_ready_and_is_not_healthy() {
        let verdict = |status: &JobStatus| status.diagnosis.clone().unwrap().verdict;
        let before = settled();
        assert_eq!(verdict(&before), "Healthy");
        let report = LoaderReport {
            unknown_fields: vec![report::UnknownField {
                table: None,
                name: "nickname".into(),
                partition: 2.into(),
                offset: 7,
                unix_millis: 0,
            }],
            ..Default::default()
        };
        let dropping = after(&before, Some(behind(1)), &[&report]);
        assert_eq!(verdict(&dropping), "DataAtRisk");
        assert_eq!(
            (holds(&dropping, "Ready"), holds(&dropping, DATA_AT_RISK)),
            ("True", "True")
        );
        assert_eq!(change(&before, &dropping), Change::State);
        assert_eq!(reasons(&before, &dropping), ["UnknownField"]);
        let restarted = after(&dropping, Some(behind(1)), &[]);
        assert_eq!(change(&dropping, &restarted), Change::None);
    }

    #[test]
    fn rejects_are_the_latest_few_and_settle() {
        let rejecting = |offsets: std::ops::Range<i64>| {
            let reject = |offset| report::Reject {
                partition: 0.into(),
                offset,
                reason: "bad".into(),
            };
            LoaderReport {
                rejects: offsets.map(reject).collect(),
                ..Default::default()
            }
        };
        let (old, new) = (rejecting(0..8), rejecting(8..12));
        let listed = rejects(&rejects(&[], &[&old], None), &[&new], None);
        assert!(listed.iter().map(|reject| reject.offset).eq(2..12));
        assert_eq!(rejects(&listed, &[&old, &new], None), listed);
        assert_eq!(rejects(&listed, &[], None), listed);
    }
}
