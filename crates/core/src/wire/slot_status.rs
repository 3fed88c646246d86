//! The parts of status that describe slots: a target's pool, and a job's share, activity and diagnosis.
//!
//! The doc comments in this file are published as the CRDs' descriptions.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobSlots {
    /// The loads that the job has open.
    pub in_use: u32,

    /// The loads that it may have open at once. It rises while the job is behind.
    pub limit: u32,

    /// The further slots that it waits for because the pool has none.
    #[serde(default)]
    pub waiting: u32,

    /// The slots that it has used on average, over about the last 15 seconds.
    #[serde(default)]
    pub mean_use: f64,

    /// Why it got its last slot: Uncontested, GuaranteedShare or MostUrgent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_grant: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JobDiagnosis {
    /// The cause in a word, such as Healthy. More may come.
    pub verdict: String,

    /// The evidence, and then the edit that would help, if there is one.
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobActivity {
    /// The batches that these figures cover: about the last minute's, and at least the last three.
    pub batches: u32,

    /// The messages in those that were committed.
    pub messages: u64,

    /// The rows that the warehouse loaded from those messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,

    /// The bytes of those messages' values.
    pub bytes: u64,

    /// How many committed batches each limit closed: interval, rows, bytes, flush, or probe
    /// for one kept short to measure lanes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub closed_by: BTreeMap<String, u32>,

    /// How many batches failed, by reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub failures: BTreeMap<String, u32>,

    /// Where a batch's time went, on average.
    pub milliseconds_per_batch: BatchMilliseconds,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BatchMilliseconds {
    /// Due, and waiting for a slot.
    pub slot: u64,

    /// Waiting for Kafka's messages and offset commits.
    pub kafka: u64,

    /// Turning messages into rows.
    pub encode: u64,

    /// Waiting for the backend to take the rows and answer.
    pub warehouse: u64,

    /// Committing or aborting the transaction.
    pub commit: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolStatus {
    /// The loads that may be open at once.
    pub size: u32,

    /// The loads that are open, or may be.
    pub in_use: u32,

    /// The part of inUse that belongs to loaders that have fallen silent.
    #[serde(default)]
    pub in_doubt: u32,

    /// The slots that jobs wait for.
    #[serde(default)]
    pub waiting: u32,

    /// The slots that each job can count on, on average.
    #[serde(default)]
    pub guaranteed_share: f64,

    /// Why the pool has this size.
    #[serde(default)]
    pub message: String,

    /// The jobs that wait, then those that use the most: the first 100.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<PoolShare>,

    /// The backends that the frontend lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub backends: Vec<BackendStatus>,
}

/// One job's share of the pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolShare {
    /// The job, as namespace/name.
    pub job: String,

    /// Its spec.priority.
    pub priority: u32,

    #[serde(flatten)]
    pub slots: JobSlots,
}

/// One backend. What it has not reported within a minute is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackendStatus {
    /// The host:port of its HTTP service.
    pub address: String,

    /// Whether the frontend counts it as alive.
    pub alive: bool,

    /// The use of its machine's CPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_percent: Option<u32>,

    /// The part of the time that its busiest disk is at work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk_busy_percent: Option<u32>,

    /// Its tablets' highest compaction score.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compaction_score: Option<u32>,

    /// The mean time that it has taken over a load lately.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load_milliseconds: Option<u64>,

    /// True while its loads take three times as long as the others', so that it gets fewer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub slow: bool,
}
