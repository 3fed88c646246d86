//! What a job's lookups in Kafka and the warehouse are asked, and what they find.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use routineload_core::{
    Fault, JobPlan, Offset, Partition, TopicInfo, TopicKey,
    checkpoint::{marker::LeftOutCounts, start::Started},
    config::{plan::Destination, security::Credentials},
    schedule::backlog::Lag,
    warehouse::TableSchema,
};

use super::backfill::BackfillEstimate;
use crate::{api::status::Position, controller::conditions::Note, kafka::CleanupPolicy};

/// What a job's lookups need of its spec and its Deployment.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent fact")]
pub struct Request {
    pub plan: JobPlan,
    pub secret: String,
    /// The record of the job's first start, from its status.
    pub history: Option<Started>,
    /// Whether the job is suspended. Its lag is then still measured.
    pub suspended: bool,
    /// Whether pods are running with a spec that lacks this one's replay. They must stop before it is stored.
    pub outdated_loaders: bool,
    /// Whether the Deployment has another mapping or delivery. The new one then needs a dry run first.
    pub edits_mapping: bool,
    pub allows_duplicate_rows: bool,
}

impl Request {
    /// Whether initializing the offsets would store a first start or a replay.
    pub fn moves_offsets(&self) -> bool {
        let replay = self.plan.source.replay.as_ref();
        self.history
            .as_ref()
            .is_none_or(|started| replay.is_some_and(|r| !started.replays.contains(&r.token)))
    }
}

/// What a job's lookups found.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// What is wrong with the Secret, the credentials, the table, or how the job fits it.
    pub table_fault: Option<Fault>,
    /// What is wrong with Kafka, the topic, the group or the dead-letter topic.
    pub kafka_fault: Option<Fault>,
    /// Set if the job may join its group.
    pub started: Option<Started>,
    /// The job's credentials, unless the warehouse's last reply stalled the job.
    pub credentials: Option<Credentials>,
    /// Set if the table exists.
    pub table: Option<FoundTable>,
    /// The table's schema, as it was last read.
    pub schema: Option<Arc<TableSchema>>,
    /// For a job with several topics, this has no id, and the partitions of all.
    pub topic: Option<TopicInfo>,
    /// Set for a job with several topics.
    pub topics: Option<ObservedTopics>,
    pub progress: Option<Progress>,
    pub first_start: FirstStart,
    /// A warning about another running job that loads the same rows.
    pub copy: Option<Fault>,
}

/// What the lookups found of a job's several topics and their tables.
#[derive(Clone, Debug, Default)]
pub struct ObservedTopics {
    pub by_key: BTreeMap<TopicKey, ObservedTopic>,
    /// How many topics the job's source includes, and its routing ignores.
    pub ignored: usize,
    /// In a job that routes by message: the tables that have had rows.
    pub routed_tables: Option<BTreeSet<String>>,
    /// One of the job's tables, and one that exists if any does.
    pub any_table: Option<Destination>,
    /// The tables that were dropped and created again, and have not been replayed since.
    pub recreated_tables: Vec<String>,
    /// The schemas of the tables for which status lists unknown fields.
    pub schemas: BTreeMap<String, Arc<TableSchema>>,
}

/// One of a job's several topics.
#[derive(Clone, Debug)]
pub struct ObservedTopic {
    pub name: String,
    /// `None` if no route matches the topic, or if its messages are routed.
    pub table: Option<String>,
    /// The job's plan for this topic, or why it cannot be loaded.
    pub plan: Result<Arc<JobPlan>, Fault>,
    pub progress: Option<Progress>,
}

/// Where a partition in a loader's report belongs.
pub enum Owner<'a> {
    OnlyTopic,
    Topic(&'a ObservedTopic),
}

impl Owner<'_> {
    /// Returns `None` for a topic that the lookups have not found.
    pub fn of(partition: Partition, observed: Option<&Observed>) -> Option<Owner<'_>> {
        match partition.topic {
            TopicKey::ONLY => Some(Owner::OnlyTopic),
            key => observed?
                .topics
                .as_ref()?
                .by_key
                .get(&key)
                .map(Owner::Topic),
        }
    }

    /// The topic as status names it.
    pub fn topic(&self) -> Option<String> {
        match self {
            Self::OnlyTopic => None,
            Self::Topic(topic) => Some(topic.name.clone()),
        }
    }
}

/// A table that exists.
#[derive(Clone, Debug)]
pub struct FoundTable {
    /// What tells the table from a recreated one, or `None` if the job's user cannot read that.
    pub id: Option<String>,
}

/// What was seen just before this operator stored the job's first start, if it did.
#[derive(Clone, Debug, Default)]
pub struct FirstStart {
    /// Warnings about the other jobs whose rows it partly repeats.
    pub overlaps: Vec<Fault>,
    pub is_from_beginning: bool,
}

/// A job's lag and retention, as the operator measured them in Kafka.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub lag: Lag,
    /// Each partition with the offset that it is loaded to, and its end.
    pub offsets: Vec<(Partition, Offset, Offset)>,
    /// The entries of `status.positions` for one topic, which they do not name.
    pub positions: Vec<Position>,
    pub left_out: LeftOutCounts,
    pub retention_risk: Option<Note>,
    pub retention_left: Option<Duration>,
    /// `None` if the topic's settings cannot be read.
    pub cleanup: Option<CleanupPolicy>,
    /// The partitions whose committed offset lies beyond the log's end.
    pub beyond_end: usize,
    pub backfill: Option<BackfillEstimate>,
}
