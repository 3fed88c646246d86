//! Renders an explanation as text for a terminal. An unknown value is omitted, or shown as `-`.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use routineload_core::{
    fault::one_line,
    schedule::diagnosis::humanize::{bytes, counted, duration, list, percent},
    wire::slot_status::{BackendStatus, JobActivity, JobSlots, PoolStatus},
};

use super::{
    Attention, Explanation, JobExplanation, JobSummary, Metadata, TargetExplanation,
    operator::Operator,
    page::{LABEL_WIDTH, Page},
};
use crate::api::status::{
    Concurrency, JobStatus, Lag, LeftOut, MAX_POSITIONS, Position, Reject, TableProblem,
    TablesStatus, condition::READY,
};

const BAR_WIDTH: f64 = 30.0;
const REJECTS_SHOWN: usize = 3;
/// The length at which a message is cut in the list of jobs.
const SUMMARY_BYTES: usize = 100;

pub(super) fn render(explanation: &Explanation, now: Timestamp) -> String {
    let mut page = Page::default();
    match explanation {
        Explanation::RoutineLoadJob(job) => page.job(job, now),
        Explanation::LoadTarget(target) => page.target(target, now),
        Explanation::Attention(attention) => page.attention(attention, now),
    }
    page.text
}

impl Page {
    fn job(&mut self, job: &JobExplanation, now: Timestamp) {
        let name = format!("{}/{}", job.namespace, job.metadata.name);
        self.field("Job", &format!("{name}, loading into {}", job.target));
        self.operator(&job.operator, now);
        let observed = job.status.as_ref().map(|s| s.observed_generation);
        self.freshness(&job.metadata, observed, now);
        let Some(status) = &job.status else { return };
        self.verdict(status, &job.operator);
        for halt in &status.halted {
            let topic = halt.topic.as_deref();
            // A table's entry below tells of its topic's first halt.
            if !problems(status).any(|problem| problem.message == halt.message) {
                self.problem(
                    "Halted",
                    &format!(
                        "{}, {}: {}",
                        partition(topic, halt.partition),
                        halt.reason,
                        halt.message
                    ),
                );
                self.unwrapped("", &peek(job, topic, halt.partition));
            }
        }
        if let Some(tables) = &status.tables {
            self.tables(job, tables);
        }
        self.warnings(status);
        self.optional("Lag", status.lag.map(lag));
        self.rows(job, status, now);
        self.optional("Pods", status.concurrency.as_ref().map(pods));
        self.optional("Slots", status.slots.as_ref().map(slots));
        if let Some(pool) = &job.pool {
            self.field("Pool", &pool_usage(pool));
            let others = pool
                .shares
                .iter()
                .filter(|s| s.job != name && s.slots.mean_use >= 0.05);
            let others = list(others.map(|s| format!("{} ({:.1})", s.job, s.slots.mean_use)));
            self.optional("Shared with", Some(others).filter(|text| !text.is_empty()));
        }
        if let Some(activity) = &status.activity {
            self.activity(activity, status.slots.as_ref());
        }
        self.positions(status, now);
    }

    fn operator(&mut self, operator: &Operator, now: Timestamp) {
        let text = match operator {
            Operator::Running { pod } => format!("running, as pod {pod}"),
            Operator::Unknown { why } => format!("not known to be running, since {why}"),
            Operator::Down {
                namespace,
                last_seen,
            } => format!(
                "NOT RUNNING{}. Status has stood still since then, and loaders go on by themselves. See why with `kubectl get pods -n {namespace}`",
                last_seen
                    .map(|at| format!(", last seen {}", ago(at, now)))
                    .unwrap_or_default()
            ),
        };
        self.field("Operator", &text);
    }

    /// Writes the verdict and why the job is not Ready, leaving out what another line says.
    fn verdict(&mut self, status: &JobStatus, operator: &Operator) {
        let diagnosis = status.diagnosis.clone().unwrap_or_default();
        if operator.is_down() {
            self.field("Verdict", "Unknown, since the operator is not running");
        } else if status.diagnosis.is_some() {
            self.field("Verdict", &diagnosis.verdict);
            let halts = status.halted.iter().map(|halt| &halt.message);
            let warnings = status.warnings.iter().map(|warning| &warning.message);
            let mut below = halts
                .chain(warnings)
                .chain(problems(status).map(|p| &p.message));
            if !below.any(|message| diagnosis.message.contains(message)) {
                self.field("", &diagnosis.message);
            }
        }
        let is_said = |c: &Condition| !operator.is_down() && diagnosis.message.contains(&c.message);
        self.not_ready(status.conditions.iter().filter(|c| !is_said(c)));
    }

    /// Writes what became of the job's messages, and the latest bad rows that it went past.
    fn rows(&mut self, job: &JobExplanation, status: &JobStatus, now: Timestamp) {
        let loaded = status.loaded.as_ref();
        self.optional(
            "Loaded",
            loaded.map(|loaded| {
                let commits = status
                    .positions
                    .iter()
                    .filter_map(|position| position.last_commit.as_ref());
                let last = commits
                    .map(|at| at.0)
                    .max()
                    .map(|at| format!("; last commit {}", ago(at, now)));
                format!(
                    "{} since {}{}",
                    counted(loaded.rows.unsigned_abs(), "row"),
                    loaded.since.0,
                    last.unwrap_or_default()
                )
            }),
        );
        let Some(LeftOut {
            skipped,
            dead_lettered,
            lost,
        }) = status.left_out
        else {
            return;
        };
        self.field(
            "Left out",
            &format!("{skipped} skipped, {dead_lettered} dead-lettered, {lost} lost to retention"),
        );
        let is_halted = |reject: &&Reject| {
            let mut halts = status.halted.iter();
            halts.any(|halt| {
                (&halt.topic, halt.partition) == (&reject.topic, reject.partition)
                    && halt.message.contains(&reject.reason)
            })
        };
        let passed: Vec<_> = status
            .rejects
            .iter()
            .filter(|reject| !is_halted(reject))
            .collect();
        for reject in &passed[passed.len().saturating_sub(REJECTS_SHOWN)..] {
            let place = partition(reject.topic.as_deref(), reject.partition);
            self.field(
                "Bad row",
                &format!("{place} offset {}: {}", reject.offset, reject.reason),
            );
        }
        if let Some(last) = passed.last() {
            let peek = peek(job, last.topic.as_deref(), last.partition);
            self.unwrapped("", &format!("{peek} --offset {}", last.offset));
        }
    }

    fn positions(&mut self, status: &JobStatus, now: Timestamp) {
        let titles = [
            "TOPIC",
            "PARTITION",
            "TABLE",
            "NEXT-OFFSET",
            "END-OFFSET",
            "LAG",
            "OLDEST",
            "HELD-BACK",
            "LAST-COMMIT",
            "SKIPPED",
            "DEAD-LETTERED",
        ];
        let has_left_out = status
            .positions
            .iter()
            .any(|position| position.left_out.is_some());
        let row = |position: &Position| {
            let left_out = |count: fn(LeftOut) -> i64| {
                let of_partition = position.left_out.map_or(0, count);
                if has_left_out {
                    of_partition.to_string()
                } else {
                    String::new()
                }
            };
            let is_mixed = position.topic.is_some() && position.table.is_none();
            [
                position.topic.clone().unwrap_or_default(),
                position.partition.to_string(),
                position
                    .table
                    .clone()
                    .unwrap_or_else(|| if is_mixed { "*" } else { "" }.into()),
                position.offset.to_string(),
                position.end_offset.to_string(),
                position.lag.to_string(),
                cell(
                    position
                        .lag_seconds
                        .filter(|_| position.lag > 0)
                        .map(seconds),
                ),
                position
                    .held_back
                    .map(|count| count.to_string())
                    .unwrap_or_default(),
                cell(position.last_commit.as_ref().map(|at| ago(at.0, now))),
                left_out(|counts| counts.skipped),
                left_out(|counts| counts.dead_lettered),
            ]
        };
        self.table(titles, status.positions.iter().map(row));
        if status.positions.len() == MAX_POSITIONS {
            self.line(&format!(
                "Only the {MAX_POSITIONS} that are furthest behind are listed."
            ));
        }
    }

    fn attention(&mut self, attention: &Attention, now: Timestamp) {
        let Attention {
            operator,
            jobs,
            items,
        } = attention;
        if *jobs > 0 {
            self.operator(operator, now);
        }
        let as_of = if operator.is_down() {
            ", as of then"
        } else {
            ""
        };
        self.field(
            "Jobs",
            &format!("{jobs}; in need of attention{as_of}: {}", items.len()),
        );
        let titles = ["NAMESPACE", "NAME", "PROBLEM", "REASON", "LAG", "MESSAGE"];
        self.table(
            titles,
            items.iter().map(|item| {
                [
                    item.namespace.clone(),
                    item.name.clone(),
                    format!("{:?}", item.problem),
                    item.reason.clone(),
                    cell(item.lag.filter(|lag| !lag.stale).map(age)),
                    one_line(&item.message, SUMMARY_BYTES),
                ]
            }),
        );
        if let Some(worst) = items.first() {
            self.line("");
            self.unwrapped(
                "Next",
                &format!("routineload explain {} -n {}", worst.name, worst.namespace),
            );
        }
    }

    /// Writes the counts of a job's tables, each table that needs attention, and the names of the others.
    fn tables(&mut self, job: &JobExplanation, tables: &TablesStatus) {
        let TablesStatus {
            total,
            loading,
            lagging,
            stopped,
            topics,
            ignored_topics,
            ..
        } = tables;
        let mut text = format!(
            "{total}: {loading} loading, {lagging} lagging, {stopped} stopped; from {}",
            counted(topics.unsigned_abs().into(), "topic")
        );
        if *ignored_topics > 0 {
            text = format!("{text}, and {ignored_topics} more that the routes ignore");
        }
        self.field("Tables", &text);
        for TableProblem {
            table,
            topic,
            partition,
            reason,
            message,
        } in &tables.attention
        {
            match table {
                Some(table) => self.problem(
                    "Table",
                    &format!("{table} (topic {topic}), {reason}: {message}"),
                ),
                None => self.problem("Topic", &format!("{topic}, {reason}: {message}")),
            }
            if let Some(partition) = *partition {
                let of_table = table
                    .as_deref()
                    .map(|table| format!(" --table={}", shell_word(table)));
                self.unwrapped(
                    "",
                    &(peek(job, Some(topic), partition) + &of_table.unwrap_or_default()),
                );
            }
        }
        let is_listed = |name: &String| {
            tables
                .attention
                .iter()
                .any(|p| p.table.as_ref() == Some(name))
        };
        let others = list(
            job.table_names
                .iter()
                .filter(|name| !is_listed(name))
                .cloned(),
        );
        let label = if tables.attention.is_empty() {
            "Loading"
        } else {
            "Others"
        };
        self.optional(label, Some(others).filter(|text| !text.is_empty()));
    }

    fn warnings(&mut self, status: &JobStatus) {
        let accepted = |is_accepted| if is_accepted { " (accepted)" } else { "" };
        for warning in &status.warnings {
            let id = &warning.id;
            let suffix = accepted(warning.accepted);
            let message = match warning.message.split_once(". ") {
                Some((cause, _)) if warning.accepted => cause,
                _ => &warning.message,
            };
            self.problem("Warning", &format!("{id}{suffix}: {message}"));
        }
        if status.warnings.iter().any(|warning| !warning.accepted) {
            self.field(
                "",
                "To accept a warning, add its id to spec.acceptWarnings.",
            );
        }
        for field in &status.unknown_fields {
            let text = format!(
                "{}{}, first seen at {} offset {}, {}",
                field.name,
                accepted(field.accepted),
                partition(field.topic.as_deref(), field.partition),
                field.offset,
                field.first_seen.0
            );
            self.field("No column", &text);
        }
    }

    fn activity(&mut self, activity: &JobActivity, slots: Option<&JobSlots>) {
        self.line("");
        let rows = activity
            .rows
            .map(|rows| format!(", and loaded {}", counted(rows, "row")));
        let text = format!(
            "the last {} read {}, {}{}",
            activity.batches,
            counted(activity.messages, "message"),
            bytes(activity.bytes as f64),
            rows.unwrap_or_default()
        );
        self.field("Batches", &text);
        self.optional("Closed by", format_counts(&activity.closed_by));
        self.optional("Failed", format_counts(&activity.failures));

        let time = activity.milliseconds_per_batch;
        // A past wait, as for an operator that had just started, would dwarf the parts of a small load.
        if time.slot > 0 {
            let is_over = slots.is_some_and(|slots| slots.waiting == 0);
            let now = if is_over {
                "; the job lacks no slot now"
            } else {
                ""
            };
            self.field(
                "Slot wait",
                &format!("{} ms before a batch began{now}", time.slot),
            );
        }
        let parts = [
            ("waiting for Kafka", time.kafka),
            ("encoding rows", time.encode),
            ("waiting for the backend", time.warehouse),
            ("committing", time.commit),
        ];
        let total: f64 = parts.iter().map(|&(_, part)| part as f64).sum();
        self.field("Time", &format!("{total} ms a batch"));
        for (name, part) in parts {
            let share = part as f64 / total.max(1.0);
            let bar = "#".repeat((share * BAR_WIDTH).round() as usize);
            let share = percent(share);
            self.line(&format!(
                "{:LABEL_WIDTH$}{name:<24}{part:>7} ms {share:>5}  {bar}",
                ""
            ));
        }
    }

    fn target(&mut self, target: &TargetExplanation, now: Timestamp) {
        self.field("Target", &target.metadata.name);
        self.operator(&target.operator, now);
        let observed = target.status.as_ref().map(|s| s.observed_generation);
        self.freshness(&target.metadata, observed, now);
        let Some(status) = &target.status else { return };
        self.optional("Version", status.version.clone());
        self.not_ready(status.conditions.iter());
        let Some(pool) = &status.pool else { return };
        self.field("Pool", &pool_usage(pool));
        self.field("", &pool.message);
        let share = format!("{} slots a job, on average", pool.guaranteed_share);
        self.field("Guaranteed", &share);

        let jobs = target.job_states.as_deref().unwrap_or_default();
        let in_pool = pool.shares.iter().map(|share| {
            let summary = jobs.iter().find(|summary| summary.job == share.job);
            job_row(
                &share.job,
                share.priority.into(),
                Some(&share.slots),
                summary,
            )
        });
        let others = jobs
            .iter()
            .filter(|summary| pool.shares.iter().all(|s| s.job != summary.job));
        let others = others.map(|s| job_row(&s.job, s.priority.into(), s.slots.as_ref(), Some(s)));
        let titles = [
            "JOB", "PRIORITY", "IN-USE", "LIMIT", "WAITING", "MEAN-USE", "LAG", "VERDICT",
        ];
        self.table(titles, in_pool.chain(others));
        let titles = ["BACKEND", "STATE", "CPU", "DISK", "COMPACTION", "LOAD-TIME"];
        self.table(titles, pool.backends.iter().map(backend_row));
    }

    /// Writes how old the status is. Status stops changing while the operator is down, so old figures could
    /// otherwise mislead.
    fn freshness(&mut self, metadata: &Metadata, observed: Option<i64>, now: Timestamp) {
        let written = metadata
            .status_written_at
            .map(|at| format!("last changed {}", ago(at, now)));
        match observed.filter(|&generation| generation >= 0) {
            None => self.field("Status", "none yet; is the operator running?"),
            Some(generation) if generation < metadata.generation => {
                self.field(
                    "Status",
                    "from before the last edit; is the operator running?",
                );
            }
            Some(_) => self.optional("Status", written),
        }
    }

    /// Writes the reason and message of the `Ready` condition, unless it is true.
    fn not_ready<'a>(&mut self, mut conditions: impl Iterator<Item = &'a Condition>) {
        let unready = conditions.find(|c| c.type_ == READY && c.status != "True");
        self.optional(
            "Not ready",
            unready.map(|c| format!("{}: {}", c.reason, c.message)),
        );
    }
}

/// The topics and tables that need attention.
fn problems(status: &JobStatus) -> impl Iterator<Item = &TableProblem> {
    status.tables.iter().flat_map(|tables| &tables.attention)
}

/// The command that shows the message at which a partition stands.
fn peek(job: &JobExplanation, topic: Option<&str>, partition: i32) -> String {
    let topic = topic.map(|topic| format!(" --topic={}", shell_word(topic)));
    format!(
        "See it: routineload peek {} -n {}{} --partition {partition}",
        job.metadata.name,
        job.namespace,
        topic.unwrap_or_default()
    )
}

/// Quotes a name for a shell, if it needs that. A table's name may come from a message.
fn shell_word(name: &str) -> String {
    if name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    {
        name.into()
    } else {
        format!("'{}'", name.replace('\'', r"'\''"))
    }
}

fn ago(at: Timestamp, now: Timestamp) -> String {
    format!("{} ago", seconds(now.duration_since(at).as_secs()))
}

fn seconds(count: i64) -> String {
    duration(Duration::from_secs(count.max(0).unsigned_abs()))
}

/// Names a partition, with its topic if the job has several.
fn partition(topic: Option<&str>, number: i32) -> String {
    match topic {
        Some(topic) => format!("topic {topic} partition {number}"),
        None => format!("partition {number}"),
    }
}

fn lag(lag: Lag) -> String {
    let text = match lag.messages.unsigned_abs() {
        0 => "none".into(),
        count => format!("{}, the oldest {} old", counted(count, "message"), age(lag)),
    };
    if lag.stale {
        text + " (last known; Kafka cannot be asked now)"
    } else {
        text
    }
}

fn age(lag: Lag) -> String {
    seconds(lag.seconds)
}

fn pods(pods: &Concurrency) -> String {
    let mut parts = vec![format!("{} present, {} wanted", pods.current, pods.target)];
    if let Some(term) = &pods.limited_by {
        let [partitions, desired, backends, cap] =
            [pods.partitions, pods.desired, pods.alive_backends, pods.cap].map(cell);
        parts.push(format!(
            ", limited by {term} (partitions {partitions}, desired {desired}, alive backends {backends}, cap {cap})"
        ));
    }
    if pods.limited_by.is_some() && !pods.stale.is_empty() {
        parts.push(format!(
            "; the figure for {} is the last one known",
            pods.stale.join(" and ")
        ));
    }
    parts.concat()
}

fn slots(slots: &JobSlots) -> String {
    let JobSlots {
        in_use,
        limit,
        waiting,
        mean_use,
        ..
    } = slots;
    let mut parts = vec![format!(
        "{in_use} in use, at most {limit}, {mean_use:.2} on average"
    )];
    if *waiting > 0 {
        parts.push(format!("; waits for {waiting} more"));
    }
    if let Some(reason) = &slots.last_grant {
        parts.push(format!("; last grant: {reason}"));
    }
    parts.concat()
}

fn pool_usage(pool: &PoolStatus) -> String {
    let mut parts = vec![format!("{} of {} slots in use", pool.in_use, pool.size)];
    if pool.in_doubt > 0 {
        parts.push(format!(
            ", {} of them by loaders that fell silent",
            pool.in_doubt
        ));
    }
    if pool.waiting > 0 {
        parts.push(format!("; jobs wait for {} more", pool.waiting));
    }
    parts.concat()
}

/// Lists names with their counts, the most frequent first. Returns `None` if there are none.
fn format_counts(counts: &BTreeMap<String, u32>) -> Option<String> {
    let mut counts: Vec<_> = counts.iter().collect();
    counts.sort_by_key(|&(_, times)| std::cmp::Reverse(times));
    let counts: Vec<_> = counts
        .iter()
        .map(|(name, times)| format!("{name} {times}"))
        .collect();
    (!counts.is_empty()).then(|| counts.join(", "))
}

fn job_row(
    job: &str,
    priority: i64,
    slots: Option<&JobSlots>,
    summary: Option<&JobSummary>,
) -> [String; 8] {
    [
        job.into(),
        priority.to_string(),
        cell(slots.map(|s| s.in_use)),
        cell(slots.map(|s| s.limit)),
        cell(slots.map(|s| s.waiting)),
        cell(slots.map(|s| format!("{:.2}", s.mean_use))),
        cell(
            summary
                .and_then(|s| s.lag)
                .filter(|lag| !lag.stale)
                .map(age),
        ),
        cell(summary.and_then(|s| Some(&s.diagnosis.as_ref()?.verdict))),
    ]
}

fn backend_row(backend: &BackendStatus) -> [String; 6] {
    let state = match (backend.alive, backend.slow) {
        (false, _) => "dead",
        (true, true) => "slow",
        (true, false) => "alive",
    };
    [
        backend.address.clone(),
        state.into(),
        cell(backend.cpu_percent.map(|n| format!("{n}%"))),
        cell(backend.disk_busy_percent.map(|n| format!("{n}%"))),
        cell(backend.compaction_score),
        cell(backend.load_milliseconds.map(|n| format!("{n} ms"))),
    ]
}

/// Formats a table cell, with `-` for an unknown value.
fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
