//! A job's warnings over several passes, each of which knows only the status that the last one stored.

use std::sync::Arc;

use routineload_core::{
    config::{plan::example, rows::Tombstones},
    schedule::backlog::Lag,
    warehouse::{Column, TableSchema},
    wire::report,
};

use super::*;
use crate::{
    controller::job::{observed::FoundTable, observed::Progress},
    kafka::CleanupPolicy,
};

const HOUR: u64 = 3600;

struct Job {
    status: JobStatus,
    plan: JobPlan,
    observed: Observed,
    report: LoaderReport,
    accepted: Vec<String>,
    allows_duplicate_rows: bool,
    replays: Vec<String>,
    second: u64,
    /// The reasons of the last pass's events.
    events: Vec<String>,
}

impl Job {
    /// Its first pass records its start.
    fn new() -> Self {
        Self {
            status: JobStatus::default(),
            plan: example(),
            observed: Observed::default(),
            report: LoaderReport::default(),
            accepted: Vec::new(),
            allows_duplicate_rows: false,
            replays: Vec::new(),
            second: 0,
            events: Vec::new(),
        }
    }

    /// Gives the reason of the condition, which is empty while that is false.
    fn pass(&mut self) -> String {
        self.second += 1;
        let start = StartStatus {
            topic_id: None,
            partitions: 1,
            replays: self.replays.clone(),
        };
        let seen = WarningInputs {
            plan: Some(&self.plan),
            reports: &[&self.report],
            observed: Some(&self.observed),
            accepted: Some(&self.accepted),
            allows_duplicate_rows: self.allows_duplicate_rows,
        };
        let now = Timestamp::new(self.second as i64, 500).unwrap();
        let record = next(&self.status, Some(&start), &seen, now);
        let status = JobStatus {
            start: Some(start),
            warnings: record.warnings,
            unknown_fields: record.unknown_fields,
            table: record.table,
            reading_since: record.reading_since,
            ..JobStatus::default()
        };
        let stored = serde_json::from_value(json!(status)).unwrap();
        assert_eq!(status, stored, "what is written must read back equal");
        let reason = |(KubeEvent::Normal(note) | KubeEvent::Warning(note))| note.reason;
        self.events = events(&self.status, &status)
            .into_iter()
            .map(reason)
            .collect();
        self.status = status;
        let note = summary(&self.status.warnings, &self.status.unknown_fields);
        note.map(|note| note.reason).unwrap_or_default()
    }

    /// As the condition's message says.
    fn accept(&mut self) {
        let note = summary(&self.status.warnings, &self.status.unknown_fields).unwrap();
        let (_, rest) = note.message.split_once("To accept it, add ").unwrap();
        self.accepted.push(rest.split(' ').next().unwrap().into());
    }

    fn meets(&mut self, names: &[&str], offset: i64) {
        let field = |name: &&str| report::UnknownField {
            table: None,
            name: name.to_string(),
            partition: 0.into(),
            offset,
            unix_millis: offset * 1000 + 7,
        };
        self.report.unknown_fields = names.iter().map(field).collect();
    }

    /// One that was created in this second of a minute, if the login can read that.
    fn finds_table(&mut self, created: Option<u32>) -> String {
        let id = created.map(|second| format!("2026-01-01 08:30:{second:02} UTC"));
        (self.observed.table, self.observed.table_fault) = (Some(FoundTable { id }), None);
        self.pass()
    }

    fn finds_no_table(&mut self) -> String {
        let fault = Fault::new(Reason::TableNotFound, "no table");
        (self.observed.table, self.observed.table_fault) = (None, Some(fault));
        self.pass()
    }

    /// On a topic that keeps tombstones for `kept` seconds.
    fn lags(&mut self, seconds: u64, kept: Option<u64>) -> String {
        self.observed.progress = Some(Progress {
            lag: Lag {
                messages: 1,
                age: Duration::from_secs(seconds),
            },
            cleanup: Some(CleanupPolicy {
                tombstone_retention: kept.map(Duration::from_secs),
                ..CleanupPolicy::default()
            }),
            ..Progress::default()
        });
        self.pass()
    }

    fn deleting() -> Self {
        let mut job = Self::new();
        job.plan.rows.tombstones = Tombstones::Delete;
        job
    }
}

#[test]
fn an_unknown_field_keeps_its_first_sighting_through_restarts_until_its_column_exists() {
    let mut job = Job::new();
    job.meets(&["nickname"], 5);
    assert_eq!(job.pass(), "UnknownField");
    assert_eq!(job.events, ["UnknownField"]);
    let first = job.status.unknown_fields.clone();
    assert_eq!((&*first[0].table, first[0].offset), ("orders", 5));
    assert_eq!(first[0].first_seen.0.as_second(), 5);

    for reported in [&[][..], &["nickname"]] {
        job.meets(reported, 90);
        assert_eq!(job.pass(), "UnknownField");
        assert_eq!((&job.status.unknown_fields, job.events.len()), (&first, 0));
    }

    let column = Column {
        name: "Nickname".into(),
        ..Column::default()
    };
    job.observed.schema = Some(Arc::new(TableSchema {
        columns: vec![column],
        ..TableSchema::default()
    }));
    assert_eq!(job.pass(), "");
    assert_eq!(job.events, ["UnknownFieldCleared"]);
    assert_eq!((job.pass(), job.events.len()), (String::new(), 0));
}

#[test]
fn an_unknown_field_goes_once_a_listed_column_reads_it() {
    let mut job = Job::new();
    job.plan.rows.fields.push(Field {
        name: "nick".into(),
        paths: vec!["$.other".parse().unwrap()],
    });
    job.meets(&["nick"], 5);
    job.pass();
    job.meets(&[], 0);
    assert_eq!(job.pass(), "UnknownField");
    job.plan.rows.fields[0].paths = vec!["$.nick".parse().unwrap()];
    assert_eq!(job.pass(), "");
}

#[test]
fn an_unknown_field_outlasts_an_edit_unless_that_changes_where_the_rows_are() {
    let mut job = Job::new();
    job.meets(&["data"], 5);
    job.pass();
    job.meets(&[], 0);
    job.plan.rows.filter = "id > 0".parse().ok();
    assert_eq!(job.pass(), "UnknownField");
    job.plan.rows.roots = vec!["$.data".parse().unwrap()];
    assert_eq!(job.pass(), "");
}

#[test]
fn accepting_one_field_hides_no_other_and_a_full_list_needs_them_all_accepted() {
    let mut job = Job::new();
    job.meets(&["a"], 1);
    job.pass();
    job.accept();
    assert_eq!(job.pass(), "");
    assert_eq!(job.status.unknown_fields.len(), 1);
    job.meets(&["a", "b"], 2);
    assert_eq!(job.pass(), "UnknownField");

    let names: Vec<_> = (0..100).map(|n| format!("f{n}")).collect();
    job.meets(&names.iter().map(String::as_str).collect::<Vec<_>>(), 3);
    job.pass();
    assert_eq!(job.status.unknown_fields.len(), MAX_UNKNOWN_FIELDS);
    job.accepted = job
        .status
        .unknown_fields
        .iter()
        .map(crate::api::status::UnknownField::id)
        .collect();
    assert_eq!(job.pass(), "UnknownField");
    job.accept();
    assert_eq!(job.pass(), "");
}

#[test]
fn a_loaders_warning_outlasts_its_pod_and_goes_with_an_edit_of_the_mapping() {
    let mut job = Job::new();
    job.report.warnings = vec![Fault::new(Reason::SeveralSourceTables, "a and b")];
    assert_eq!(job.pass(), "SeveralSourceTables");
    assert_eq!(job.events, ["SeveralSourceTables"]);
    job.report.warnings.clear();
    job.plan.batch.max_rows = 1;
    assert_eq!(job.pass(), "SeveralSourceTables");
    assert_eq!(job.events, [""; 0]);
    job.plan.rows.outer_array = true;
    assert_eq!(job.pass(), "");
}

#[test]
fn a_recreated_table_warns_until_a_replay_and_each_loss_is_accepted_by_itself() {
    let mut job = Job::new();
    assert_eq!(job.finds_table(Some(1)), "");
    assert_eq!(job.finds_table(None), "");
    assert_eq!(job.finds_table(Some(2)), "TableRecreated");
    assert_eq!(job.finds_table(Some(2)), "TableRecreated");
    job.replays.push("reload".into());
    assert_eq!(job.finds_table(Some(2)), "");

    assert_eq!(job.finds_table(Some(3)), "TableRecreated");
    job.accept();
    assert_eq!(job.finds_table(Some(3)), "");
    assert_eq!(job.finds_table(Some(4)), "TableRecreated");
    assert_eq!(job.events, ["TableRecreated"]);
}

#[test]
fn a_table_made_anew_for_a_replay_or_recovered_is_no_loss() {
    let mut job = Job::new();
    job.finds_table(Some(1));
    job.finds_no_table();
    assert_eq!(job.finds_table(Some(1)), "");
    job.replays.push("reload".into());
    assert_eq!(job.finds_table(Some(2)), "");
    assert_eq!(job.finds_table(Some(2)), "");
}

#[test]
fn a_table_with_no_id_counts_as_recreated_if_it_was_seen_missing() {
    let mut job = Job::new();
    assert_eq!(job.finds_no_table(), "");
    assert_eq!(job.finds_table(None), "");
    // The operator's own lookup is up to 30 s old.
    job.report.fault = Some(Fault::new(Reason::TableNotFound, "no table"));
    assert_eq!(job.finds_table(None), "");
    job.report.fault = None;
    assert_eq!(job.finds_table(None), "TableRecreated");
}

#[test]
fn a_job_that_deletes_is_warned_before_compaction_can_take_deletes_and_told_afterwards() {
    let (mut job, day) = (Job::deleting(), Some(24 * HOUR));
    assert_eq!(job.lags(11 * HOUR, day), "");
    assert_eq!(job.lags(12 * HOUR, day), "DeletesAtRisk");
    job.observed.progress = None;
    assert_eq!(job.pass(), "DeletesAtRisk");
    assert_eq!(job.lags(0, day), "");

    assert_eq!(job.lags(25 * HOUR, day), "DeletesMayBeLost");
    assert_eq!(job.lags(0, day), "DeletesMayBeLost");
    job.accept();
    assert_eq!([job.lags(0, day), job.lags(0, day)], ["", ""]);
    assert_eq!(job.lags(25 * HOUR, day), "DeletesMayBeLost");
    job.replays.push("reload".into());
    assert_eq!(job.lags(900 * HOUR, day), "");
}

#[test]
fn deletes_are_at_risk_only_on_a_compacted_topic_and_only_for_a_job_that_deletes() {
    assert_eq!(Job::deleting().lags(900 * HOUR, None), "");
    assert_eq!(Job::new().lags(900 * HOUR, Some(HOUR)), "");
    assert_eq!(Job::deleting().lags(5, Some(1)), "DeletesAtRisk");
}

#[test]
fn a_first_reading_of_old_messages_is_at_risk_only_once_it_has_taken_long() {
    let (mut job, day) = (Job::deleting(), Some(24 * HOUR));
    job.observed.first_start.is_from_beginning = true;
    assert_eq!(job.lags(900 * HOUR, day), "");
    job.second += 12 * HOUR;
    assert_eq!(job.lags(900 * HOUR, day), "DeletesAtRisk");
}

#[test]
fn an_overlap_at_the_first_start_stays_until_duplicate_rows_are_allowed() {
    let mut job = Job::new();
    job.observed.first_start.overlaps = vec![Fault::new(Reason::OverlappingJob, "offset 5")];
    assert_eq!(job.pass(), "OverlappingJob");
    job.observed.first_start.overlaps.clear();
    assert_eq!(job.pass(), "OverlappingJob");
    job.allows_duplicate_rows = true;
    assert_eq!(job.pass(), "");
}

#[test]
fn a_copy_that_runs_beside_the_job_warns_also_once_it_is_gone() {
    let mut job = Job::new();
    assert_eq!(job.pass(), "");
    job.observed.copy = Some(Fault::new(Reason::OverlappingJob, "job shop/old"));
    assert_eq!(job.pass(), "OverlappingJob");
    job.observed.copy = None;
    assert_eq!(job.pass(), "OverlappingJob");
}

#[test]
fn each_batch_that_may_be_doubled_warns_through_edits_until_it_is_accepted() {
    let mut job = Job::new();
    let doubled = |label| Fault::new(Reason::RowsMayBeDoubled, label);
    job.report.warnings = vec![doubled("batch a")];
    assert_eq!(job.pass(), "RowsMayBeDoubled");
    job.accept();
    assert_eq!([job.pass(), job.pass()], ["", ""]);

    job.report.warnings.push(doubled("batch b"));
    assert_eq!(job.pass(), "RowsMayBeDoubled");
    assert_eq!(job.events, ["RowsMayBeDoubled"]);
    job.report.warnings.clear();
    job.plan.rows.outer_array = true;
    assert_eq!(job.pass(), "RowsMayBeDoubled");
    job.accept();
    assert_eq!([job.pass(), job.pass()], ["", ""]);
    assert_eq!(job.status.warnings, []);
}

#[test]
fn a_list_that_is_full_of_accepted_warnings_hides_no_new_one() {
    let mut job = Job::new();
    let unfilled = |column| Fault::new(Reason::OlderRowsLackValues, column);
    job.report.warnings = (0..MAX_WARNINGS).map(unfilled).collect();
    job.accepted.push("OlderRowsLackValues".into());
    assert_eq!(job.pass(), "");
    let doubled = Fault::new(Reason::RowsMayBeDoubled, "batch a");
    job.report.warnings.push(doubled);
    assert_eq!([job.pass(), job.pass()], ["RowsMayBeDoubled"; 2]);
    assert_eq!(job.status.warnings.len(), MAX_WARNINGS);
}
