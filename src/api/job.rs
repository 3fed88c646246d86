//! The RoutineLoadJob resource, which loads topics into tables.
//!
//! The larger parts of its spec have their own modules: `rows`, `routing`, `errors`, `replay`, `security` and `pod`.

use std::collections::BTreeMap;

use kube::CustomResource;
use routineload_core::config::plan::KAFKA_PROPERTIES;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    SecretRef,
    errors::{Errors, Recovery},
    pod::PodTemplate,
    position::{offsets_rules, position_rule},
    replay::Replay,
    routing::Routing,
    rows::Rows,
    rules,
    security::{KafkaTls, Sasl},
    status::JobStatus,
    units::{Size, Span},
};

/// What to load, where to, and how.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "routineload.dev",
    version = "v1alpha1",
    kind = "RoutineLoadJob",
    doc = "RoutineLoadJob loads Kafka topics into warehouse tables, exactly once. Its progress lives in its consumer group, so a job that is deleted and applied again goes on where it was.",
    namespaced,
    shortname = "rlj",
    category = "routineload",
    status = "JobStatus",
    derive = "PartialEq",
    selectable = ".spec.target.name",
    scale(
        spec_replicas_path = ".spec.desiredConcurrency",
        status_replicas_path = ".status.concurrency.current",
        label_selector_path = ".status.selector"
    ),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.summary"),
    printcolumn(
        name = "Pods",
        type_ = "integer",
        json_path = ".status.concurrency.current"
    ),
    printcolumn(
        name = "Limited-By",
        type_ = "string",
        json_path = ".status.concurrency.limitedBy"
    ),
    printcolumn(name = "Lag", type_ = "integer", json_path = ".status.lag.messages"),
    printcolumn(
        name = "Lag-Seconds",
        type_ = "integer",
        json_path = ".status.lag.seconds"
    ),
    printcolumn(name = "Slots", type_ = "integer", json_path = ".status.slots.inUse"),
    printcolumn(
        name = "Verdict",
        type_ = "string",
        json_path = ".status.diagnosis.verdict"
    ),
    printcolumn(
        name = "Warning",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"DataAtRisk\")].reason"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    ),
    printcolumn(
        name = "Phase",
        type_ = "string",
        json_path = ".status.phase",
        priority = "1"
    ),
    printcolumn(
        name = "Target",
        type_ = "string",
        json_path = ".spec.target.name",
        priority = "1"
    ),
    printcolumn(
        name = "Desired",
        type_ = "integer",
        json_path = ".spec.desiredConcurrency",
        priority = "1"
    ),
    printcolumn(
        name = "Backfill-%",
        type_ = "integer",
        json_path = ".status.backfill.percent",
        priority = "1"
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.diagnosis.message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct RoutineLoadJobSpec {
    /// The topics to read.
    pub source: Source,
    /// The database to load, and the table unless `routing` chooses it.
    pub target: Destination,
    /// Gives each topic its own table, in place of target.table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub routing: Option<Routing>,

    #[serde(flatten)]
    pub rows: Rows,

    /// When a batch closes: at the first of these limits. Each batch is one warehouse transaction.
    #[serde(default)]
    pub batch: Batch,

    /// The loader pods to run, at most. The job runs the least of this, its topics' partitions,
    /// the target's alive backends and the target's maxConcurrencyPerJob; status.concurrency
    /// shows which one binds. `kubectl scale` sets this field. To stop the job, set `suspend`.
    #[serde(default = "default_concurrency")]
    #[schemars(range(min = 1, max = 1000))]
    pub desired_concurrency: i32,

    /// Lets the job run fewer pods while it keeps up. If unset, lag never changes the pod count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub autoscale: Option<Autoscale>,

    /// The age of the oldest unloaded message at which the job counts as Lagging. The nearer a
    /// job is to it, the sooner it gets a slot. If unset, 60s or 3 times batch.maxInterval,
    /// whichever is longer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [rules::duration("1s", "720h")]))]
    pub max_lag: Option<Span>,

    /// How much this job's lag counts when the target's slots are short, as a weight from 1 to
    /// 100. No job is starved, whatever its priority. If unset, 10, or 1 for a backfill.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub priority: Option<i32>,

    /// ExactlyOnce loads each batch by two-phase commit. AtLeastOnce loads in one phase, for
    /// tables that refuse two: it never loses a row, but may repeat a batch after a crash.
    #[serde(default)]
    pub delivery: Delivery,

    /// What to do when messages cannot be loaded. By default nothing is dropped.
    #[serde(default)]
    pub errors: Errors,

    /// Your answers to halts that only a person can judge; status.halted gives the entry to add.
    /// Each entry acts once, so one that is left here afterwards does nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,

    /// Warnings that you have seen and accept, each by its id in status.warnings, or all of one kind by
    /// their reason. They stay in status, but do not make DataAtRisk true. An edit restarts no pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 300)))]
    pub accept_warnings: Vec<String>,

    /// Moves the job to a time or to offsets, once for each token, so it can stay in Git. The
    /// loaders stop, and start again from there. Rows that are already in the table stay in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<Replay>,

    /// Stops the loader pods, after they have finished their open batches, and keeps the job's
    /// progress. Kafka forgets the offsets of a group that stays empty for the brokers'
    /// offsets.retention.minutes, 7 days by default; the job then stalls and does not guess.
    #[serde(default)]
    pub suspend: bool,

    /// The loader pods' resources, nodes, labels and annotations. A change replaces the pods, one
    /// at a time. Their image, service account and security settings are the operator's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_template: Option<PodTemplate>,

    /// What becomes of the job's progress when the job is deleted. Retain keeps its consumer group,
    /// so the same job applied again goes on where it was. Delete removes the group, if the operator
    /// runs and reaches Kafka at that time. The table and the topic are never touched.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

fn default_concurrency() -> i32 {
    3
}

impl RoutineLoadJobSpec {
    /// The job's topic, unless it has several or routes it. Only such a job names a partition by its
    /// number alone.
    pub fn only_topic(&self) -> Option<&str> {
        self.source
            .topic
            .as_deref()
            .filter(|_| self.routing.is_none())
    }

    /// Returns `spec.priority`, or its default, which is lower for a backfill.
    pub fn priority(&self) -> i32 {
        let default = if self.source.is_backfill() { 1 } else { 10 };
        self.priority.unwrap_or(default)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [json!({
    "rule": "has(self.topic) || has(self.topics) || has(self.topicPattern)",
    "message": "is required, unless topics or topicPattern is set",
    "fieldPath": ".topic",
}), rules::rule(
    "(has(self.topic) ? 1 : 0) + (has(self.topics) ? 1 : 0) + (has(self.topicPattern) ? 1 : 0) <= 1",
    "set only one of topic, topics and topicPattern",
)]))]
pub struct Source {
    /// Bootstrap brokers, each as host:port. A started job cannot move to another cluster, whose
    /// offsets name other messages: that takes a new job.
    #[schemars(length(min = 1, max = 32))]
    pub brokers: Vec<Broker>,

    /// The topic's name. Cannot change once the job has started. Set one of topic, topics and topicPattern.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(min = 1, max = 249),
        extend("x-kubernetes-validations" = [rules::kafka_name()])
    )]
    pub topic: Option<String>,
    /// Several topics. One that is added later is read from its beginning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 500), extend("x-kubernetes-list-type" = "set"))]
    pub topics: Option<Vec<TopicName>>,
    /// A regular expression that a topic's whole name must match, such as `mysql\.shop\..+`. A topic
    /// that appears later is read from its beginning, with no restart. It never matches the job's
    /// dead-letter topic, or a name that begins with two underscores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub topic_pattern: Option<String>,
    /// Where to begin: Earliest, Latest, or an RFC 3339 time such as 2026-01-31T08:00:00Z. Used
    /// once, at the job's first start, and only for partitions that have no offset in the group.
    /// Partitions that are added later are read from their beginning.
    #[serde(default = "default_start")]
    #[schemars(length(max = 40), extend("x-kubernetes-validations" = [position_rule(&["Earliest", "Latest"])]))]
    pub start_from: String,

    /// The first offset to read, by partition number, such as {"0": 1200}, or with several topics
    /// {"orders/0": 1200}. Wins over startFrom, and like it is used once.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 4096, "x-kubernetes-validations" = offsets_rules("offsets must not be negative; use startFrom for Earliest or Latest")))]
    pub start_offsets: BTreeMap<String, i64>,

    /// Begin where this consumer group stopped: another job's status.groupId, or the group of any
    /// other consumer. It must have no members. Used once, at the job's first start, in place of
    /// startFrom; startOffsets wins over it. That group is only read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 249), extend("x-kubernetes-validations" = [rules::printable()]))]
    pub start_from_group: Option<String>,

    /// Lets a new job start although another job has loaded the same messages into the same table.
    /// Without it, such a job waits as DuplicateJob.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_duplicate_rows: bool,

    /// Makes the job a backfill, which loads what lies before this and finishes as Completed: an
    /// RFC 3339 time, or Latest for the topic's end at the job's first start. Cannot change once the job has started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 40), extend("x-kubernetes-validations" = [position_rule(&["Latest"])]))]
    pub end_at: Option<String>,

    /// Makes the job a backfill: the first offset not to load, by partition number. Wins over
    /// endAt. With no endAt, the other partitions load nothing. Cannot change once the job has started.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 4096, "x-kubernetes-validations" = offsets_rules("offsets must not be negative; use endAt for Latest")))]
    pub end_offsets: BTreeMap<String, i64>,

    /// The consumer group that holds the job's progress. If unset, it is the target's groupPrefix,
    /// the job's namespace and its name, joined by dots. To rename a job, delete it and give the
    /// new one the old one's status.groupId. Once the job has started, it can be set only to the group in use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(min = 1, max = 249),
        extend("x-kubernetes-validations" = [rules::printable()])
    )]
    pub group_id: Option<String>,

    /// librdkafka settings, such as {session.timeout.ms: "10000"}. Only those for timeouts, fetch
    /// sizes and sockets are allowed; the error for any other lists them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = 64,
        "additionalProperties" = {"type": "string", "maxLength": 256},
        "x-kubernetes-validations" = [properties_rule()]
    ))]
    pub properties: BTreeMap<String, String>,

    /// What fetches the messages. Auto, the default, is the loader's own reader, which hands over to
    /// librdkafka's where it must. Librdkafka forces that one, which takes more CPU and memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reader: Option<KafkaReader>,

    /// Connects by TLS; {} is enough for brokers with public certificates. A changed Secret is
    /// picked up with no restart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<KafkaTls>,

    /// Logs in by SASL. Without `tls`, PLAIN sends its password and OAUTHBEARER its token in the
    /// clear. A changed Secret is picked up with no restart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sasl: Option<Sasl>,

    /// Text to add to the client.id of every Kafka client, after a comma. WarpStream reads settings
    /// there, such as warpstream_az=us-east-1a.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256), extend("x-kubernetes-validations" = [rules::matches(
        "[!-~]*",
        "may hold only printable ASCII, with no spaces",
    )]))]
    pub client_id_suffix: Option<String>,

    /// The most that the brokers store as the metadata of a committed offset, which is where the job
    /// keeps its markers: their offset.metadata.max.bytes. If unset, 4096, which is Kafka's default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "marker_bytes_schema")]
    pub max_marker_bytes: Option<u16>,
}

impl Source {
    /// Whether the job has an end, at which it completes.
    pub fn is_backfill(&self) -> bool {
        self.end_at.is_some() || !self.end_offsets.is_empty()
    }
}

fn marker_bytes_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "integer", "format": "int32", "minimum": 1024, "maximum": 4096})
}

fn default_start() -> String {
    "Earliest".into()
}

/// The CEL rule that limits `source.properties` to the allowed librdkafka settings.
fn properties_rule() -> Value {
    rules::rule(
        &format!("self.all(name, name in {KAFKA_PROPERTIES:?})"),
        &format!("only these may be set: {}", KAFKA_PROPERTIES.join(", ")),
    )
}

/// A topic's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TopicName(
    #[schemars(length(min = 1, max = 249), extend("x-kubernetes-validations" = [rules::kafka_name()]))]
    pub String,
);

/// A broker's host:port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Broker(
    #[schemars(length(max = 260), extend("x-kubernetes-validations" = [rules::host_and_port("kafka:9092")]))]
    pub String,
);

// `spec.target`: the table that the job loads, and the LoadTarget that holds the table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Destination {
    /// The LoadTarget's name. It must admit this job's namespace. Cannot change once the job has started.
    #[schemars(
        length(max = 253),
        extend("x-kubernetes-validations" = [rules::object_name()])
    )]
    pub name: String,

    /// The table's database. Cannot change once the job has started.
    #[schemars(
        length(min = 1, max = 256),
        extend("x-kubernetes-validations" = [rules::printable()])
    )]
    pub database: String,

    /// The table, which must exist unless schema.createTable is set. Cannot change once the job has started. Leave it out with
    /// `routing`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(min = 1, max = 256),
        extend("x-kubernetes-validations" = [rules::printable()])
    )]
    pub table: Option<String>,

    /// A Secret in the job's namespace with the keys username and password, for a user who may
    /// load the table. A changed password is picked up with no restart.
    pub secret_ref: SecretRef,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Batch {
    /// How long a message waits for its batch to close. Jobs load less often than this while
    /// slots are short or the warehouse pushes back.
    #[schemars(extend("x-kubernetes-validations" = [rules::duration("100ms", "24h")]))]
    pub max_interval: Span,

    /// The most messages in a batch.
    #[schemars(range(min = 1, max = 10_000_000_000i64))]
    pub max_rows: i64,

    /// The most bytes of message values in a batch, such as 100Mi. Batches are streamed, so a
    /// loader's memory does not depend on this.
    #[schemars(extend("x-kubernetes-validations" = [rules::size("1Ki", "100Gi")]))]
    pub max_bytes: Size,
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            max_interval: Span::seconds(10),
            max_rows: 20_000_000,
            max_bytes: Size(1 << 30),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Autoscale {
    /// The pods to run while the job keeps up. Lag adds more, up to the limits that
    /// desiredConcurrency describes; those win where they are lower than this.
    #[schemars(range(min = 1, max = 1000))]
    pub min_concurrency: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum KafkaReader {
    Auto,
    Librdkafka,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Delivery {
    #[default]
    ExactlyOnce,
    AtLeastOnce,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}
