//! What a loader reports about itself in a heartbeat, for the job's status and metrics.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Fault, Offset, Partition, Reason};

/// A loader's faults, partitions and counters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoaderReport {
    /// The revision of the pod's config.
    pub revision: String,
    /// The fault that is being retried, if any. The next success clears it.
    pub fault: Option<Fault>,
    /// The partitions that this loader owns.
    pub partitions: Vec<PartitionReport>,
    /// The latest few rejected messages, oldest first.
    pub rejects: Vec<Reject>,
    /// How many times partitions were assigned or revoked since the process started.
    pub rebalances: u64,
    /// The process's CPU time since it started.
    pub cpu_time: Option<Duration>,
    /// The faults that this process has seen whose handling is [`crate::Handling::Warn`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Fault>,
    /// The first [`MAX_UNKNOWN_FIELDS`] fields that this process has seen, and that still have no
    /// column.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unknown_fields: Vec<UnknownField>,
    /// The DDL that this process has run in the last minute, up to [`MAX_STATEMENTS`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub statements: Vec<Statement>,
    /// In a job that routes by message: the first [`MAX_TABLE_REPORTS`] tables that have stopped or are
    /// behind the others.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<TableReport>,
    /// In the same kind of job: up to [`MAX_TABLE_REPORTS`] tables that this process has routed messages
    /// to, and that are not yet in the operator's record.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub new_tables: Vec<String>,
    /// Why librdkafka's reader is in use, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reader_fallback: Option<String>,
}

impl LoaderReport {
    /// The loader's fault, its halts and its warnings.
    pub fn faults_mut(&mut self) -> impl Iterator<Item = &mut Fault> {
        let of_tables = self.tables.iter_mut().map(|table| &mut table.halt);
        let halts = self.partitions.iter_mut().map(|p| &mut p.halt);
        let halts = halts.chain(of_tables).flatten();
        halts.chain(&mut self.fault).chain(&mut self.warnings)
    }
}

pub const MAX_TABLE_REPORTS: usize = 128;

/// One table's progress in a partition whose messages are routed to many.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableReport {
    pub table: String,
    pub partition: Partition,
    /// The first offset that is not loaded into this table.
    pub loaded_to: Offset,
    /// What stops this table. Without it, the table is catching up.
    pub halt: Option<Fault>,
}

/// The most statements that a report lists.
pub const MAX_STATEMENTS: usize = 64;
/// The length at which a reported statement is cut, to fit in an Event.
pub const MAX_STATEMENT_BYTES: usize = 1000;

/// A `CREATE TABLE` or `ALTER TABLE` that a loader has run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Statement {
    pub unix_millis: i64,
    pub text: String,
}

/// The most unknown fields that a report or a job's status lists.
pub const MAX_UNKNOWN_FIELDS: usize = 32;

/// A message field that is loaded into no column, and where it was first seen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnknownField {
    pub name: String,
    /// The table, if the job routes by message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    pub partition: Partition,
    pub offset: Offset,
    /// When the loader read that message.
    pub unix_millis: i64,
}

/// One partition's progress, and its halt if it has one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionReport {
    pub partition: Partition,
    /// The first offset that is not loaded. `None` until the partition's marker has been read.
    pub loaded_to: Option<Offset>,
    /// In a job with several topics, this is also any fault that stops the partition's table alone.
    pub halt: Option<Fault>,
}

/// A message that could not be loaded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reject {
    pub partition: Partition,
    pub offset: Offset,
    pub reason: String,
}

/// The limit or event that ended a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ClosedBy {
    Interval,
    Rows,
    Bytes,
    /// `--until-caught-up` or a shutdown ended the batch before it reached a limit.
    Flush,
    /// The batch was kept short, to find out quickly whether more lanes help.
    #[serde(rename = "Probe")]
    LaneTrial,
}

impl ClosedBy {
    pub const ALL: [Self; 5] = [
        Self::Interval,
        Self::Rows,
        Self::Bytes,
        Self::Flush,
        Self::LaneTrial,
    ];

    /// The name in status and in metric labels.
    pub fn name(self) -> &'static str {
        match self {
            ClosedBy::Interval => "interval",
            ClosedBy::Rows => "rows",
            ClosedBy::Bytes => "bytes",
            ClosedBy::Flush => "flush",
            ClosedBy::LaneTrial => "probe",
        }
    }
}

/// One attempt at a batch, from begin to commit or abort.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchSummary {
    pub label: String,
    /// Why the batch failed, or `None` if it was committed.
    pub failure: Option<Reason>,
    pub closed_by: ClosedBy,
    pub messages: u64,
    /// Bytes of message values.
    pub bytes: u64,
    pub rows: u64,
    /// The backend's `host:port`, if one was chosen.
    pub backend: Option<String>,
    pub time: BatchTime,
}

/// Where a batch's time went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BatchTime {
    /// Waiting for fetches and offset commits.
    pub kafka: Duration,
    /// Turning messages into rows.
    pub encode: Duration,
    /// Waiting for the backend to take the body, and to answer.
    pub warehouse: Duration,
    /// Committing or aborting the transaction.
    pub commit: Duration,
}
