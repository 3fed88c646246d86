//! A job and its target, validated and with every default filled in.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use url::Url;

pub use super::routing::Resume;
use super::{
    routing::{Routing, Topics},
    rows::{Dialect, Format, RowPlan},
    security::{AwsIdentity, Mechanism, Sasl, Tls, WebIdentity},
    writer_schema::{Files, Registry},
};
use crate::{
    Fault, Offset, OffsetRange, Partition, TableKey, TopicKey, sql::identifier,
    warehouse::CommitMode,
};

/// Everything that a loader needs except its credentials. Pods restart when the plan changes, so it
/// omits what only the operator acts on, such as the desired concurrency.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobPlan {
    pub id: JobId,
    /// Distinguishes this job's group members from any others: the resource's UID, or a name under
    /// `routineload run`.
    pub owner: String,
    pub source: Source,
    pub endpoints: Endpoints,
    pub destination: Destination,
    pub rows: RowPlan,
    pub batch: BatchLimits,
    pub max_lag: Duration,
    pub delivery: Delivery,
    pub errors: ErrorPolicy,
    pub recovery: Recovery,
    /// Set if the job has several topics. `source.topic` is then empty, as is `destination.table` if
    /// routes choose the tables, and only the plans from [`Self::for_topic`] can be loaded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topics: Option<Box<Topics>>,
    /// Set in the plan for one topic whose messages are routed one by one. `destination.table` is then
    /// empty, and [`Self::for_table`] gives each table's plan.
    #[serde(skip)]
    pub message_routing: Option<Arc<Routing>>,
}

impl JobPlan {
    /// The key under which the scheduler and the heartbeat know one of this job's topics.
    pub fn topic_key(&self, topic: &str) -> TopicKey {
        match self.topics {
            Some(_) => TopicKey::of(topic),
            None => TopicKey::ONLY,
        }
    }

    /// The job's routes, if they are matched against each message and not against topics.
    pub fn routes_by_message(&self) -> Option<&Routing> {
        let routing = self.topics.as_ref().and_then(|t| t.routing.as_ref());
        (routing.or(self.message_routing.as_deref())).filter(|routing| routing.by.is_some())
    }

    /// Returns a topic's table, and how its messages become rows. The table is empty if the job routes
    /// by message. Returns `None` if the job does not load the topic, and fails if it should but no
    /// route says where to.
    pub fn route(&self, topic: &str) -> Result<Option<(String, &RowPlan)>, Fault> {
        let own = || (self.destination.table.clone(), &self.rows);
        let Some(topics) = &self.topics else {
            return Ok((self.source.topic == topic).then(own));
        };
        let dead_letters = self.errors.on_bad_row.dead_letter_topic();
        if !topics.subscription.includes(topic, dead_letters) {
            return Ok(None);
        }
        let Some(routing) = topics.routing.as_ref().filter(|r| r.by.is_none()) else {
            return Ok(Some(own()));
        };
        let routed = routing.route(topic)?;
        Ok(routed.map(|(table, rows)| (table, rows.unwrap_or(&self.rows))))
    }

    /// The plan of a job that would load only this topic, in this job's consumer group. It is `None`,
    /// or fails, when [`Self::route`] is or does.
    pub fn for_topic(&self, topic: &str) -> Result<Option<Self>, Fault> {
        let Some((table, rows)) = self.route(topic)? else {
            return Ok(None);
        };
        let Some(topics) = &self.topics else {
            return Ok(Some(self.clone()));
        };
        let offsets = topics.offsets.get(topic).cloned().unwrap_or_default();
        let routing = self.routes_by_message();
        let replayed = &topics.replayed_tables;
        let is_replayed = replayed.is_empty() || replayed.contains(&table) || routing.is_some();
        let replayed_keys = routing
            .iter()
            .flat_map(|routing| replayed.iter().flat_map(|table| routing.keys_of(table)));
        let (end, replay) = (self.source.end.clone(), self.source.replay.clone());
        Ok(Some(Self {
            id: self.id.clone(),
            owner: self.owner.clone(),
            source: Source {
                topic: topic.into(),
                start_offsets: offsets.start,
                end: end.map(|end| End {
                    offsets: offsets.end,
                    ..end
                }),
                replay: replay.filter(|_| is_replayed).map(|replay| Replay {
                    offsets: offsets.replay,
                    tables: replayed_keys.collect(),
                    ..replay
                }),
                ..self.source.clone()
            },
            endpoints: self.endpoints.clone(),
            destination: Destination {
                table,
                ..self.destination.clone()
            },
            rows: rows.clone().reading(topic),
            batch: self.batch,
            max_lag: self.max_lag,
            delivery: self.delivery,
            errors: ErrorPolicy {
                skip: offsets.skip,
                skip_by_topic_id: offsets.skip_by_topic_id,
                ..self.errors.clone()
            },
            recovery: Recovery {
                batches: self.recovery.batches.clone(),
                offsets: offsets.resume,
            },
            topics: None,
            message_routing: routing.cloned().map(Arc::new),
        }))
    }

    /// The plan for one table of a topic whose messages are routed. `self` is that topic's plan. Whoever
    /// encodes with the result must pass it only that table's messages.
    pub fn for_table(&self, key: &TableKey) -> Self {
        let routing = self.message_routing.as_ref();
        let mut plan = self.clone();
        if let Some(rows) = routing.and_then(|routing| routing.overrides(key)) {
            plan.rows = rows.clone().reading(&self.source.topic);
        }
        plan.destination.table = key.table.to_string();
        plan.message_routing = None;
        plan
    }

    /// The job's own settings for rows, and those of each route that has overrides.
    pub fn all_rows_mut(&mut self) -> impl Iterator<Item = &mut RowPlan> {
        let routing = self
            .topics
            .iter_mut()
            .flat_map(|topics| &mut topics.routing);
        let routes = routing.flat_map(|routing| &mut routing.routes);
        let overrides = routes.filter_map(|route| route.rows.as_deref_mut());
        std::iter::once(&mut self.rows).chain(overrides)
    }

    /// The Secrets for Kafka and the schema registry. All are in the job's namespace.
    pub fn secret_names(&self) -> BTreeSet<&str> {
        let mut names = self.source.secret_names();
        let registry = self.rows.format.registry();
        names.extend(registry.into_iter().flat_map(Registry::secret_names));
        names
    }

    /// The ConfigMap that holds the job's schema, in the job's namespace.
    pub fn schema_config_map(&self) -> Option<&str> {
        match &self.rows.format {
            Format::Fixed(schema) => Some(&schema.config_map),
            _ => None,
        }
    }

    /// Fills in the content of [`Self::schema_config_map`].
    pub fn set_schema_files(&mut self, files: &Arc<Files>) {
        for rows in self.all_rows_mut() {
            if let Format::Fixed(schema) = &mut rows.format {
                schema.files = Some(files.clone());
            }
        }
    }
}

/// A job's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The Kafka topic that a job reads, and how to connect to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub brokers: Vec<String>,
    pub topic: String,
    pub group_id: String,
    pub start_from: StartFrom,
    pub start_offsets: BTreeMap<Partition, Offset>,
    /// The consumer group whose offsets take the place of `start_from`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_from_group: Option<String>,
    /// Where to stop, if the job is a backfill.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end: Option<End>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<Replay>,
    /// librdkafka settings, all from [`KAFKA_PROPERTIES`].
    pub properties: BTreeMap<String, String>,
    pub tls: Option<Tls>,
    pub sasl: Option<Sasl>,
    /// Whether a broker's certificate may be for any host name. It must still be from the CA in `tls`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skip_hostname_check: bool,
    /// See [`Self::client_id`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_id_suffix: Option<String>,
    /// The brokers' `offset.metadata.max.bytes`, if it is below Kafka's default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_marker_bytes: Option<usize>,
    #[serde(default, skip_serializing_if = "KafkaReader::is_default")]
    pub reader: KafkaReader,
}

/// What fetches a job's messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum KafkaReader {
    /// The direct reader, and librdkafka's for what that does not speak.
    #[default]
    Auto,
    Librdkafka,
}

impl KafkaReader {
    #[expect(
        clippy::trivially_copy_pass_by_ref,
        reason = "serde passes a reference"
    )]
    fn is_default(&self) -> bool {
        *self == Self::Auto
    }
}

/// The brokers' default `offset.metadata.max.bytes`.
pub const MAX_MARKER_BYTES: usize = 4096;

impl Source {
    pub fn secret_names(&self) -> BTreeSet<&str> {
        let tls = self.tls.iter().flat_map(Tls::secret_names);
        tls.chain(self.sasl.iter().flat_map(Sasl::secret_names))
            .collect()
    }

    /// The `client.id` of a client called `name`. The job's suffix follows a comma, which no name has.
    pub fn client_id(&self, name: &str) -> String {
        match &self.client_id_suffix {
            Some(suffix) => format!("{name},{suffix}"),
            None => name.into(),
        }
    }

    /// The most that a marker may take.
    pub fn marker_limit(&self) -> usize {
        self.max_marker_bytes.unwrap_or(MAX_MARKER_BYTES)
    }

    /// The ServiceAccount by which the job logs in to AWS, if it does.
    pub fn aws_service_account(&self) -> Option<&str> {
        let Mechanism::AwsMskIam(aws) = &self.sasl.as_ref()?.mechanism else {
            return None;
        };
        match &aws.identity {
            AwsIdentity::ServiceAccount { name, .. } => Some(name),
            AwsIdentity::Keys { .. } => None,
        }
    }

    /// Gives the job a token of its [`Self::aws_service_account`]. Does nothing if it has none.
    pub fn set_web_identity(&mut self, identity: WebIdentity) {
        if let Some(Mechanism::AwsMskIam(aws)) = self.sasl.as_mut().map(|sasl| &mut sasl.mechanism)
            && let AwsIdentity::ServiceAccount { token, .. } = &mut aws.identity
        {
            *token = Some(identity);
        }
    }
}

/// The librdkafka settings that a job may change. The rest could break the guarantee, read a file,
/// load a library or run a command.
pub const KAFKA_PROPERTIES: &[&str] = &[
    "broker.address.family",
    "check.crcs",
    "client.dns.lookup",
    "client.rack",
    "connections.max.idle.ms",
    "fetch.max.bytes",
    "fetch.min.bytes",
    "fetch.queue.backoff.ms",
    "fetch.wait.max.ms",
    "heartbeat.interval.ms",
    "max.partition.fetch.bytes",
    "max.poll.interval.ms",
    "metadata.max.age.ms",
    "queued.max.messages.kbytes",
    "queued.min.messages",
    "receive.message.max.bytes",
    "reconnect.backoff.max.ms",
    "reconnect.backoff.ms",
    "session.timeout.ms",
    "socket.connection.setup.timeout.ms",
    "socket.keepalive.enable",
    "socket.receive.buffer.bytes",
    "socket.send.buffer.bytes",
    "topic.metadata.refresh.interval.ms",
];

/// A position in a partition that has yet to be converted to an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StartFrom {
    Earliest,
    Latest,
    Time { unix_millis: i64 },
}

/// Where a backfill ends. Each end is the first offset that is not loaded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    /// The end of the partitions that are not in `offsets`. With `None`, they load nothing.
    pub at: Option<StartFrom>,
    pub offsets: BTreeMap<Partition, Offset>,
}

/// A request to move a job to other offsets. It is carried out once for each token.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replay {
    pub token: String,
    /// Where the partitions that are not in `offsets` move to. With `None`, they stay where they are.
    pub from: Option<StartFrom>,
    pub offsets: BTreeMap<Partition, Offset>,
    /// The tables that move, in a topic whose messages are routed. If empty, all do.
    #[serde(skip)]
    pub tables: Vec<TableKey>,
}

/// How to reach a target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoints {
    pub dialect: Dialect,
    pub frontends: Vec<Url>,
    /// The frontends' MySQL-protocol port, or `None` if it may not be used because it has no TLS.
    pub query_port: Option<u16>,
    /// Whether connections to that port use TLS.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub query_port_tls: bool,
    /// The CA certificates to trust in place of the system's, in PEM. Empty until their Secret has been read.
    pub ca: Option<String>,
    /// Whether connections to backends go without TLS.
    pub plain_backends: bool,
    /// The URL to connect to for each `host:port` that the warehouse advertises.
    pub address_map: BTreeMap<String, Url>,
    /// A proxy to connect to in place of every backend.
    pub backend_proxy: Option<Url>,
}

/// The table that a job loads into.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    /// The name of the `LoadTarget`.
    pub target: String,
    pub database: String,
    pub table: String,
}

impl Destination {
    /// The quoted `database.table`.
    pub fn sql_name(&self) -> String {
        let [database, table] = [&self.database, &self.table].map(|name| identifier(name));
        format!("{database}.{table}")
    }
}

/// The limits of a batch. It closes at the first one that it reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchLimits {
    pub max_interval: Duration,
    /// The most messages, however many rows they produce.
    pub max_rows: u64,
    /// The most bytes of message values.
    pub max_bytes: u64,
}

/// A job's delivery guarantee.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Delivery {
    ExactlyOnce,
    AtLeastOnce,
}

impl Delivery {
    pub fn commit_mode(self) -> CommitMode {
        match self {
            Self::ExactlyOnce => CommitMode::TwoPhase,
            Self::AtLeastOnce => CommitMode::OnePhase,
        }
    }
}

/// The spec's `errors`: what a job does about bad rows, lost messages and a recreated topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ErrorPolicy {
    pub on_bad_row: OnBadRow,
    /// The entries of `errors.skip` that have no `topicId`. [`Skips`](crate::checkpoint::skips::Skips)
    /// decides which entries apply.
    pub skip: Vec<OffsetRange>,
    /// The entries that have a `topicId`, by that id.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub skip_by_topic_id: BTreeMap<String, Vec<OffsetRange>>,
    /// `errors.onLostMessages: Skip`.
    pub skip_lost_messages: bool,
    /// `errors.onTopicRecreated: Restart`.
    pub restart_on_new_topic: bool,
    /// The `compression.type` of dead letters, if the spec gives one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dead_letter_compression: Option<String>,
}

/// The fixed-point value of 1: shares and the used error budget are counted in millionths.
pub const WHOLE: u64 = 1_000_000;

/// The limit on the bad messages that a partition may leave out. [`crate::bad_rows::budget`] applies
/// it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErrorBudget {
    /// `errors.maxBadRows`: the largest burst of bad messages.
    pub rows: u64,
    /// `errors.maxBadRatio`, in millionths: the share of bad messages that can continue indefinitely.
    pub share: u64,
    /// `errors.holdFor`: how long a wholly rejected batch is retried before its rows count as bad.
    pub hold_for: Duration,
}

/// What a job does with a message that cannot be loaded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum OnBadRow {
    #[default]
    Halt,
    Skip(ErrorBudget),
    DeadLetter {
        topic: String,
        #[serde(rename = "allowance")]
        budget: ErrorBudget,
    },
}

impl OnBadRow {
    /// The error budget, or `None` if any bad row halts its partition.
    pub fn budget(&self) -> Option<ErrorBudget> {
        match self {
            Self::Halt => None,
            Self::Skip(budget) | Self::DeadLetter { budget, .. } => Some(*budget),
        }
    }

    pub fn dead_letter_topic(&self) -> Option<&str> {
        match self {
            Self::DeadLetter { topic, .. } => Some(topic),
            Self::Halt | Self::Skip(_) => None,
        }
    }
}

/// The user's decisions on halts that the job cannot resolve by itself. Each entry applies once, so
/// leaving it in the spec is harmless.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    /// `recovery.batches: [{label, outcome: Committed | Aborted}]`, by label.
    pub batches: BTreeMap<String, TxnOutcome>,
    /// `recovery.offsets: [{partition, haltedAt, resumeAt}]`.
    pub offsets: Vec<Resume>,
}

/// How a warehouse transaction ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TxnOutcome {
    Committed,
    Aborted,
}

/// A plan for tests to adjust.
pub fn example() -> JobPlan {
    JobPlan {
        id: JobId {
            namespace: "shop".into(),
            name: "orders".into(),
        },
        owner: "uid-1".into(),
        source: Source {
            brokers: vec!["127.0.0.1:9092".into()],
            topic: "orders".into(),
            group_id: "routineload.shop.orders".into(),
            start_from: StartFrom::Earliest,
            start_offsets: BTreeMap::new(),
            start_from_group: None,
            reader: KafkaReader::Auto,
            end: None,
            replay: None,
            properties: BTreeMap::new(),
            tls: None,
            sasl: None,
            skip_hostname_check: false,
            client_id_suffix: None,
            max_marker_bytes: None,
        },
        endpoints: Endpoints {
            dialect: Dialect::Doris,
            frontends: vec!["http://127.0.0.1:8030".parse().unwrap()],
            query_port: Some(9030),
            query_port_tls: false,
            ca: None,
            plain_backends: true,
            address_map: BTreeMap::new(),
            backend_proxy: None,
        },
        destination: Destination {
            target: "analytics".into(),
            database: "shop".into(),
            table: "orders".into(),
        },
        rows: RowPlan::default(),
        batch: BatchLimits {
            max_interval: Duration::from_secs(10),
            max_rows: 20_000_000,
            max_bytes: 1 << 30,
        },
        max_lag: Duration::from_mins(1),
        delivery: Delivery::ExactlyOnce,
        errors: ErrorPolicy::default(),
        recovery: Recovery::default(),
        topics: None,
        message_routing: None,
    }
}
