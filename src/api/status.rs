//! The status of jobs and targets, as the operator writes it. An unknown figure is omitted, and never reported
//! as 0.
//!
//! Fields that may gain values are strings and not enums, so that an older release can read a newer release's
//! status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use routineload_core::{
    Reason,
    checkpoint::{marker::LeftOutCounts, start::Started},
    wire::slot_status::{JobActivity, JobDiagnosis, JobSlots, PoolStatus},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The values of `status.conditions[].type`.
pub mod condition {
    pub const READY: &str = "Ready";
    pub const RECONCILING: &str = "Reconciling";
    pub const STALLED: &str = "Stalled";
    pub const LAGGING: &str = "Lagging";
    pub const DEGRADED: &str = "Degraded";
    pub const RETENTION_AT_RISK: &str = "RetentionAtRisk";
    pub const DATA_AT_RISK: &str = "DataAtRisk";
}

/// The values of a job's `status.phase`.
pub mod phase {
    pub const PENDING: &str = "Pending";
    pub const RUNNING: &str = "Running";
    pub const SUSPENDED: &str = "Suspended";
    pub const STALLED: &str = "Stalled";
    pub const COMPLETED: &str = "Completed";
}

/// The most entries of a job's `status.positions`.
pub const MAX_POSITIONS: usize = 100;

/// What the operator last saw of the job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobStatus {
    /// The generation of the spec that this status describes; -1 until the operator has seen the job.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,

    /// Pending, Running, Suspended, Stalled, or for a backfill Completed. More may come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,

    /// The phase, or what holds the job up and why, such as Halted:BadRow, Stalled:LoginRefused or
    /// Retrying:KafkaUnreachable. It is for people; scripts should read the conditions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,

    /// The Lease of the operator that wrote this status, as namespace/name. It shows whether one still runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator_lease: Option<String>,

    /// The consumer group that holds the job's progress.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group_id: Option<String>,

    /// The record that the job has started. From then on, offsets that go missing stall the job
    /// and are never taken for a first start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<StartStatus>,

    /// The loader pods, and the four terms whose least sets their number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<Concurrency>,

    /// The label selector of the loader pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,

    /// How far the table is behind the topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag: Option<Lag>,

    /// Where the job is in each partition, and where each table of a mixed topic is that has fallen behind
    /// the others: the 100 that are furthest behind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub positions: Vec<Position>,

    /// The rows that the job has loaded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loaded: Option<Loaded>,

    /// How far a job with an end has got.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backfill: Option<BackfillStatus>,

    /// The job's share of the target's slots.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slots: Option<JobSlots>,

    /// Why the job is, or is not, keeping up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diagnosis: Option<JobDiagnosis>,

    /// The job's recent batches: what closed them, and where their time went.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activity: Option<JobActivity>,

    /// Why the loaders fetch with librdkafka's reader, which takes more CPU and memory. It is absent
    /// while they use their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reader_fallback: Option<String>,

    /// For a job with several topics: how its tables are doing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tables: Option<TablesStatus>,
    /// The partitions that wait for a decision while the others go on: the first 32.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub halted: Vec<Halted>,

    /// The latest messages that could not be loaded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rejects: Vec<Reject>,

    /// The offsets that the job has passed without loading them, since its first start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_out: Option<LeftOut>,

    /// When errors.onBadRow was last seen to have skipped or dead-lettered a message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_bad_row: Option<Time>,

    /// What does not stop the job, but may leave its table wrong or incomplete. Each entry stays
    /// until its cause is gone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,

    /// The fields of the messages that no column takes: the first 32. An entry goes once its
    /// column exists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_fields: Vec<UnknownField>,

    /// The table as it was last seen, to notice when it is dropped and created again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<TableStatus>,

    /// When the job started at the topic's beginning, or was last replayed. Messages that were
    /// already old then do not put its deletes at risk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reading_since: Option<Time>,

    /// Ready: the spec is applied, and Kafka and the table are usable. Reconciling: on the way
    /// there, or retrying. Stalled: someone must change something. Lagging: behind by more than
    /// maxLag. Degraded: a partition is halted, or a table has stopped. RetentionAtRisk: Kafka will soon delete messages
    /// that are not loaded. DataAtRisk: there is a warning or an unknown field that the spec does
    /// not accept. The last four leave Ready true.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// The `observedGeneration` of a resource that the operator has not seen yet. Without it, tools that follow
/// kstatus would report a new resource as healthy.
fn unobserved() -> i64 {
    -1
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StartStatus {
    /// Kafka's id of the topic that the job's offsets belong to. Brokers before 2.8 have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<String>,

    /// The partitions of the job's topics at the start.
    pub partitions: i32,

    /// The tokens of the latest replays that were carried out, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replays: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackfillStatus {
    /// The offsets between the job's start and its end.
    pub total: i64,

    /// Those that it has passed.
    pub done: i64,

    /// `done` as a share of `total`, rounded down.
    pub percent: i32,

    /// The time left at the pace of the last five minutes; absent while the job does not move.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds_left: Option<i64>,

    /// When the job was seen to have reached its end. It never loads again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub completed_at: Option<Time>,
}

impl From<&StartStatus> for Started {
    fn from(start: &StartStatus) -> Self {
        Self {
            topic_id: start.topic_id.clone(),
            partitions: start.partitions,
            replays: start.replays.clone(),
        }
    }
}

impl From<&Started> for StartStatus {
    fn from(started: &Started) -> Self {
        Self {
            topic_id: started.topic_id.clone(),
            partitions: started.partitions,
            replays: started.replays.clone(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Concurrency {
    /// The pods that there are.
    pub current: i32,

    /// The pods that there should be.
    pub target: i32,

    /// What sets `target`: Partitions, Desired, AliveBackends, Cap, or Lag under autoscale.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limited_by: Option<String>,

    /// The partitions of all the job's topics.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partitions: Option<i32>,

    /// The job's desiredConcurrency.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub desired: Option<i32>,

    /// The target's alive backends. Pods follow a fall only after the target's scaleDownDelay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alive_backends: Option<i32>,

    /// The target's maxConcurrencyPerJob.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cap: Option<i32>,

    /// The terms whose lookup fails now, so that their last known value stands.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stale: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Lag {
    /// The offsets that Kafka still holds and that are not loaded yet.
    pub messages: i64,

    /// The age of the oldest of them.
    pub seconds: i64,

    /// True while Kafka cannot be asked, so that these are the last known figures.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stale: bool,
}

/// The job's progress in one partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Position {
    /// The topic, if the job has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The table, if the job has several. In a mixed topic, the entry without one stands for all other tables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// The partition's number.
    pub partition: i32,
    /// The next offset to load.
    pub offset: i64,
    /// The offset after the last message that can be read.
    pub end_offset: i64,
    /// The offsets that Kafka still holds and that are not loaded yet.
    pub lag: i64,
    /// The age of the oldest of them. Absent for a mixed topic's tables, unless they are furthest behind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag_seconds: Option<i64>,
    /// The offsets beyond endOffset that a producer's open transaction has held back for longer than maxLag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_back: Option<i64>,
    /// When the operator last saw `offset` advance. It looks every 5 seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_commit: Option<Time>,
    /// The partition's share of status.leftOut, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_out: Option<LeftOut>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Loaded {
    /// The rows in the batches that loaders have reported, deletes included. It misses some around a crash,
    /// or while the operator is away; `routineload audit` gives exact figures.
    pub rows: i64,
    /// When the count began.
    pub since: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TablesStatus {
    /// The tables that the job's topics are routed to. If it routes by message: those that have had rows,
    /// or need attention.
    pub total: i32,
    /// Those that load, and are within maxLag.
    pub loading: i32,
    /// Those that load, and are behind by more than maxLag.
    pub lagging: i32,
    /// Those with a topic or a partition that does not load. A halt of a whole partition that mixes
    /// tables counts for all of them.
    pub stopped: i32,
    /// The topics that the job loads.
    pub topics: i32,
    /// The topics that it reads by its source, and leaves out by its routing.
    pub ignored_topics: i32,
    /// The topics and tables that do not load, and then those that lag: the first 32.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attention: Vec<TableProblem>,
}

/// A topic that does not load into its table, or is behind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TableProblem {
    /// The table. Absent if no route matches the topic, or if the cause concerns all tables of a topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// The topic.
    pub topic: String,
    /// The partition that is halted, or one of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<i32>,
    /// The cause in a word, such as BadRow, TableNotFound or MaxLagExceeded. More may come.
    pub reason: String,
    /// The cause, and what to do.
    pub message: String,
}

/// A partition that does not load.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Halted {
    /// The topic, if the job has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The partition's number.
    pub partition: i32,

    /// BadRow, TooManyBadRows, UnknownField, OtherSourceTable, UnreadableRecordBatch, MessagesLost,
    /// RangeInDoubt, OffsetBeyondEnd, OffsetReset, SchemaChangeNeeded, DeleteHasNoValues, TooManyTables or
    /// TooManyTablesBehind. More may come.
    pub reason: String,

    /// The offsets concerned, and the edit that lets the partition go on.
    pub message: String,
}

/// Something that may leave the table wrong or incomplete.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Warning {
    /// Names this occurrence, for spec.acceptWarnings.
    pub id: String,

    /// TableRecreated, DeletesAtRisk, DeletesMayBeLost, OverlappingJob, RowsMayBeDoubled,
    /// OlderRowsLackValues, ChangesUnordered, SchemaUnknown or SeveralSourceTables. More may come.
    pub reason: String,

    /// The cause, and what to do.
    pub message: String,

    /// When it was first seen.
    pub since: Time,

    /// True if spec.acceptWarnings names it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub accepted: bool,

    /// For a loader's warning, a digest of the spec's fields that turn messages into rows. The
    /// warning goes when one of them is edited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mapping: Option<String>,
}

/// A field of the messages that no column takes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UnknownField {
    /// The field's name.
    pub name: String,

    /// The table that has no column for it.
    pub table: String,

    /// The topic, if the job has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The partition of the first message that was seen with it.
    pub partition: i32,

    /// That message's offset.
    pub offset: i64,

    /// When a loader read that message.
    pub first_seen: Time,

    /// True if spec.acceptWarnings has UnknownField, or UnknownField: and this name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub accepted: bool,

    /// A digest of the spec's fields that say where a message's rows are, and whether their
    /// columns are listed. The entry goes when one of them is edited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mapping: Option<String>,
}

impl UnknownField {
    /// Returns the entry of `spec.acceptWarnings` that accepts this field.
    pub fn id(&self) -> String {
        format!("{}:{}", Reason::UnknownField.name(), self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TableStatus {
    /// What tells it from another table of its name: when it was created. Absent if the job's
    /// login cannot read that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,

    /// True while the warehouse has no such table.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub missing: bool,
}

/// A message that could not be loaded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reject {
    /// The topic, if the job has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The message's partition.
    pub partition: i32,

    /// The message's offset.
    pub offset: i64,

    /// What was wrong with it.
    pub reason: String,
}

impl From<LeftOutCounts> for LeftOut {
    fn from(counts: LeftOutCounts) -> Self {
        let signed = |count: u64| count.try_into().unwrap_or(i64::MAX);
        Self {
            skipped: signed(counts.skipped),
            dead_lettered: signed(counts.dead_lettered),
            lost: signed(counts.lost),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LeftOut {
    /// Messages passed over by errors.skip, or by errors.onBadRow: Skip.
    pub skipped: i64,

    /// Messages that went to the dead-letter topic.
    pub dead_lettered: i64,

    /// Offsets that Kafka deleted before they were loaded.
    pub lost: i64,
}

/// What the operator last saw of the warehouse.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetStatus {
    /// The generation of the spec that this status describes; -1 until the operator has seen the target.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,

    /// The backends that are alive. While Ready is false, this is the last known figure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alive_backends: Option<i32>,

    /// The server's version, as a frontend last gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,

    /// The jobs that use this target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jobs: Option<i32>,

    /// The slots that the jobs share, and the backends' health.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<PoolStatus>,

    /// The certificates that were last read from tls.caSecretRef, in PEM. Jobs and commands take them from here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_bundle: Option<String>,

    /// Ready: a frontend answers and a backend is alive, or there is no login to ask with yet.
    /// Reconciling: retrying. Stalled: someone must change something.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
