//! The unknown fields and warnings that a loader has found, and the DDL that it has run. They do not stop it,
//! and go into its heartbeats.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use routineload_core::{
    Fault, Offset, Partition, TopicKey,
    config::plan::JobId,
    fault::one_line,
    warehouse::TableSchema,
    wire::report::{
        MAX_STATEMENT_BYTES, MAX_STATEMENTS, MAX_UNKNOWN_FIELDS, Statement, UnknownField,
    },
};
use tracing::{info, warn};

/// No column has a longer name.
const MAX_NAME_BYTES: usize = 256;
/// The operator reads no more.
const MAX_WARNINGS: usize = 16;
/// How long a statement is reported. The operator makes an Event of it within seconds.
const STATEMENT_MILLIS: i64 = 60_000;

/// A list that the lanes add to, and that the main loop reports. Each entry is logged once.
#[derive(Clone)]
pub struct Findings {
    job: JobId,
    /// The topic that this handle adds entries for, and its table if the job has several topics.
    topic: TopicKey,
    table: Option<String>,
    /// Whether the topic has other tables too.
    is_routed: bool,
    entries: Arc<Mutex<Entries>>,
}

#[derive(Default)]
struct Entries {
    unknown_fields: Vec<UnknownField>,
    /// For each topic and table, the first of each reason, and each that is about loaded rows.
    warnings: Vec<((TopicKey, Option<String>), Fault)>,
    statements: Vec<Statement>,
}

impl Findings {
    pub fn new(job: JobId) -> Self {
        Self {
            job,
            topic: TopicKey::ONLY,
            table: None,
            is_routed: false,
            entries: Arc::default(),
        }
    }

    /// A handle to the same list, for one of the job's several topics.
    pub fn for_topic(&self, topic: TopicKey, table: &str) -> Self {
        Self {
            topic,
            table: Some(table.to_owned()).filter(|table| !table.is_empty()),
            ..self.clone()
        }
    }

    /// A handle for one of the tables that this topic's messages are routed to.
    pub fn for_routed_table(&self, table: &str) -> Self {
        Self {
            is_routed: true,
            ..self.for_topic(self.topic, table)
        }
    }

    fn routed_table(&self) -> Option<&String> {
        self.table.as_ref().filter(|_| self.is_routed)
    }

    fn is_own(&self, field: &UnknownField) -> bool {
        field.partition.topic == self.topic && field.table.as_ref() == self.routed_table()
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn unknown_fields(&self) -> Vec<UnknownField> {
        self.entries().unknown_fields.clone()
    }

    pub fn warnings(&self) -> Vec<Fault> {
        let warnings = &self.entries().warnings;
        let latest = &warnings[warnings.len().saturating_sub(MAX_WARNINGS)..];
        let mut reported: Vec<_> = latest.iter().map(|(_, warning)| warning.clone()).collect();
        if warnings.len() > MAX_WARNINGS {
            let more = "a loader has more warnings than status can list, and its log has them all";
            reported[0] = reported[0].reworded(more);
        }
        reported
    }

    pub fn statements(&self) -> Vec<Statement> {
        let statements = &mut self.entries().statements;
        let since = jiff::Timestamp::now().as_millisecond() - STATEMENT_MILLIS;
        statements.retain(|statement| statement.unix_millis > since);
        statements.clone()
    }

    pub fn add_statement(&self, text: &str) {
        info!(job = %self.job, statement = text, "changed the table");
        let statements = &mut self.entries().statements;
        statements.drain(..statements.len().saturating_sub(MAX_STATEMENTS - 1));
        statements.push(Statement {
            unix_millis: jiff::Timestamp::now().as_millisecond(),
            text: one_line(text, MAX_STATEMENT_BYTES),
        });
    }

    /// Whether this handle's topic and table have a field that no column takes.
    pub fn has_unknown_fields(&self) -> bool {
        let fields = &self.entries().unknown_fields;
        fields.iter().any(|field| self.is_own(field))
    }

    pub fn add_unknown_field(&self, name: &str, partition: Partition, offset: Offset) {
        let (name, fields) = (
            one_line(name, MAX_NAME_BYTES),
            &mut self.entries().unknown_fields,
        );
        let partition = partition.of(self.topic);
        let is_known = |field: &UnknownField| field.name == name && self.is_own(field);
        if fields.len() < MAX_UNKNOWN_FIELDS && !fields.iter().any(is_known) {
            warn!(job = %self.job, table = self.table, field = name, partition = partition.number, offset, "unknown field: no column takes its values");
            fields.push(UnknownField {
                name,
                table: self.routed_table().cloned(),
                partition,
                offset,
                unix_millis: jiff::Timestamp::now().as_millisecond(),
            });
        }
    }

    /// Drops the fields for which the table has gained a column.
    pub fn clear_known_fields(&self, table: &TableSchema) {
        let fields = &mut self.entries().unknown_fields;
        let has_column =
            |field: &mut UnknownField| self.is_own(field) && table.column(&field.name).is_some();
        for field in fields.extract_if(.., has_column) {
            info!(job = %self.job, table = self.table, field = field.name, "the table has a column for the field");
        }
    }

    pub fn warn(&self, warning: &Fault) {
        let warning = &match &self.table {
            Some(table) => warning.reworded(format_args!("table {table}: {}", warning.message)),
            None => warning.clone(),
        };
        let warnings = &mut self.entries().warnings;
        let is_about_rows = warning.reason.is_about_loaded_rows();
        let own = (self.topic, self.table.clone());
        let is_same = |(about, old): &(_, Fault)| {
            *about == own && (old == warning || (old.reason == warning.reason && !is_about_rows))
        };
        if !warnings.iter().any(is_same) {
            warn!(job = %self.job, reason = warning.reason.name(), "warning: {warning}");
            warnings.push((own, warning.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use routineload_core::{Reason, config::plan::example, warehouse::Column};

    #[test]
    fn a_report_says_that_it_leaves_warnings_out() {
        let findings = Findings::new(example().id);
        for column in 0..=MAX_WARNINGS {
            assert!(findings.warnings().iter().all(|w| w.message.len() < 3));
            findings.warn(&Fault::new(Reason::OlderRowsLackValues, column));
        }
        let reported = findings.warnings();
        assert_eq!(reported.len(), MAX_WARNINGS);
        assert!(reported[0].message.contains("more warnings"));
    }

    #[test]
    fn a_field_is_kept_from_its_first_sight_until_it_has_a_column() {
        let findings = Findings::new(example().id);
        findings.add_unknown_field("Tier", 1.into(), 5);
        findings.add_unknown_field("Tier", 0.into(), 9);
        for number in 0..100 {
            findings.add_unknown_field(&format!("line\n{number}"), 0.into(), number);
        }
        let fields = findings.unknown_fields();
        assert_eq!(fields.len(), MAX_UNKNOWN_FIELDS);
        assert_eq!((&*fields[0].name, fields[0].offset), ("Tier", 5));

        let tier = Column {
            name: "tier".into(),
            ..Column::default()
        };
        findings.clear_known_fields(&TableSchema {
            columns: vec![tier],
            ..TableSchema::default()
        });
        assert_eq!(findings.unknown_fields()[0].name, "line 0");
    }
}
