//! The admin client, which looks up a job's topic and consumer group without joining the group.

mod connection;
mod requests;
mod topics;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use rdkafka::{Offset as KafkaOffset, consumer::BaseConsumer, types::RDKafkaErrorCode as Code};
use routineload_core::{
    ByTopic, Fault, Offset, OffsetRange, Partition, Reason, TopicInfo, TopicKey, Watermarks,
    config::plan::Source, topic::CommittedOffset,
};

use self::connection::{Client, Connection};
pub use self::{connection::blocking, requests::CleanupPolicy};
use super::{
    Flow, Polled, Reader,
    config::LOOKUP_TIMEOUT,
    context::ErrorContext,
    errors::{from_code, topic_fault},
    offsets::{self, take},
};

const FETCHING: &str = "to give a message";
/// Settings for a reader that needs only one message. Kafka still sends the first record batch whole, whatever
/// its size.
const SMALL_FETCHES: [(&str, &str); 2] = [
    ("max.partition.fetch.bytes", "65536"),
    ("queued.min.messages", "1"),
];

/// A client for one job's topic and consumer group. Cheap to clone. Each call runs on a blocking thread, and
/// has a timeout.
#[derive(Clone)]
pub struct AdminClient {
    connection: Arc<Connection>,
    source: Arc<Source>,
    /// The partitions that had no leader when their topic was last described. Offset lookups skip them, because
    /// one such partition would fail the lookup for all.
    leaderless: Arc<Mutex<ByTopic<BTreeSet<Partition>>>>,
}

/// What one call can use on its blocking thread.
struct CallContext<'a> {
    client: &'a Client,
    consumer: &'a BaseConsumer<ErrorContext>,
    source: &'a Source,
    leaderless: &'a Mutex<ByTopic<BTreeSet<Partition>>>,
}

impl AdminClient {
    /// Creates an admin client with a connection of its own.
    pub fn connect(source: &Source) -> Result<Self, Fault> {
        Ok(Self::with_connection(Connection::own(source)?, source))
    }

    /// Creates an admin client that shares its connection with all others that have the same brokers, settings
    /// and credentials.
    pub fn shared(source: &Source) -> Result<Self, Fault> {
        Ok(Self::with_connection(Connection::shared(source)?, source))
    }

    /// A client for one of the topics of this client's job, on the same connection.
    pub fn for_topic(&self, topic: &str) -> Self {
        let source = Source {
            topic: topic.into(),
            ..Source::clone(&self.source)
        };
        Self {
            source: Arc::new(source),
            ..self.clone()
        }
    }

    fn with_connection(connection: Arc<Connection>, source: &Source) -> Self {
        Self {
            connection,
            source: Arc::new(source.clone()),
            leaderless: Arc::default(),
        }
    }

    async fn call<T: Send + 'static>(
        &self,
        lookup: impl FnOnce(&CallContext) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let Self {
            connection,
            source,
            leaderless,
        } = self.clone();
        let called = connection.call(source.clone(), move |client| {
            lookup(&CallContext {
                client,
                consumer: client.consumer(),
                source: &source,
                leaderless: &leaderless,
            })
        });
        called.await
    }

    /// Returns the topic's id and its number of partitions.
    pub async fn topic(&self) -> Result<TopicInfo, Fault> {
        let name = &self.source.topic;
        let described = self.describe(vec![name.clone()]).await?.remove(name);
        described.unwrap_or_else(|| {
            Err(topic_fault(
                &self.source,
                name,
                Code::UnknownTopicOrPartition,
            ))
        })
    }

    /// Returns the partitions that had no leader when the topic was last described.
    pub fn leaderless(&self) -> BTreeSet<Partition> {
        let leaderless = self
            .leaderless
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        leaderless
            .get(&self.source.topic)
            .cloned()
            .unwrap_or_default()
    }

    /// These partitions of the client's topic, as the lookups for several topics take them.
    fn own(&self, partitions: &[Partition]) -> ByTopic<Vec<Partition>> {
        [(self.source.topic.clone(), partitions.to_vec())].into()
    }

    /// Returns each partition's end offset. Partitions with no leader are omitted.
    pub async fn end_offsets(
        &self,
        partitions: &[Partition],
    ) -> Result<BTreeMap<Partition, Offset>, Fault> {
        take(
            &mut self.end_offsets_of(self.own(partitions)).await?,
            &self.source.topic,
        )
    }

    /// Returns each partition's low and high watermarks. Partitions with no leader are omitted.
    pub async fn watermarks(
        &self,
        partitions: &[Partition],
    ) -> Result<BTreeMap<Partition, Watermarks>, Fault> {
        take(
            &mut self.watermarks_of(self.own(partitions)).await?,
            &self.source.topic,
        )
    }

    /// Returns, for each partition in which a producer's transaction is open, the offsets that it holds back.
    pub async fn held_back(&self, partitions: &[Partition]) -> Result<Vec<OffsetRange>, Fault> {
        // In this order, a message that arrives between the two lookups does not count.
        let high = take(
            &mut self.high_watermarks_of(self.own(partitions)).await?,
            &self.source.topic,
        )?;
        let ends = self.end_offsets(partitions).await?.into_iter();
        let held = ends.filter_map(|(partition, start)| {
            Some(OffsetRange {
                partition,
                start,
                end: *high.get(&partition)?,
            })
        });
        Ok(held.filter(|range| !range.is_empty()).collect())
    }

    /// Returns the offset of the first message at or after a time, for each partition that has one.
    pub async fn offsets_since(
        &self,
        partitions: &[Partition],
        unix_millis: i64,
    ) -> Result<BTreeMap<Partition, Offset>, Fault> {
        let partitions = self.own(partitions);
        let time = KafkaOffset::Offset(unix_millis.max(0));
        self.call(move |context| {
            take(
                &mut context.offsets_at(&partitions, time)?,
                &context.source.topic,
            )
        })
        .await
    }

    /// Returns the committed offsets of the job's group. `partitions` is the topic's number of partitions.
    pub async fn committed_offsets(
        &self,
        partitions: i32,
    ) -> Result<BTreeMap<Partition, CommittedOffset>, Fault> {
        let topic = &self.source.topic;
        take(
            &mut self
                .committed_in([(topic.clone(), partitions)].into())
                .await?,
            topic,
        )
    }

    /// Like [`Self::committed_offsets`], for any group. A group that does not exist has no offsets.
    pub(super) async fn committed_offsets_of(
        &self,
        group: &str,
        partitions: i32,
    ) -> Result<BTreeMap<Partition, CommittedOffset>, Fault> {
        let group = group.to_owned();
        self.call(move |context| {
            let topic = context.source.topic.as_str();
            let list =
                offsets::partition_list(TopicKey::ONLY.partitions(partitions).map(|p| (topic, p)));
            match requests::read_offsets(context.consumer, &group, &list) {
                Ok(mut read) => take(&mut read, topic),
                Err(Code::GroupIdNotFound) => Ok(BTreeMap::new()),
                Err(code) => Err(from_code(
                    code,
                    format_args!("to give the offsets of group {group}"),
                )),
            }
        })
        .await
    }

    /// Lists the consumer groups that the job's Kafka user may describe.
    pub(super) async fn groups(&self) -> Result<Vec<String>, Fault> {
        self.call(|context| match requests::groups(context.consumer) {
            // Some hosted services do not support listing groups.
            Err(Code::UnsupportedFeature | Code::UnsupportedVersion) => Ok(Vec::new()),
            listed => listed.map_err(|code| from_code(code, "to list the consumer groups")),
        })
        .await
    }

    /// Commits offsets for the job's group without joining it, which Kafka allows only while the group has no
    /// members. After an error, any subset of the offsets may have been committed.
    pub(super) async fn commit_offsets(
        &self,
        offsets: BTreeMap<Partition, CommittedOffset>,
    ) -> Result<(), Fault> {
        let topic = &self.source.topic;
        let offsets = offsets
            .into_iter()
            .map(|(partition, at)| (topic.clone(), partition, at));
        self.commit_in(offsets.collect()).await
    }

    /// Returns the client ids of the members of the job's group, or `None` if the broker cannot list them.
    pub(super) async fn members(&self) -> Result<Option<Vec<String>>, Fault> {
        self.members_of(&self.source.group_id).await
    }

    /// Like [`Self::members`], for any group.
    pub(super) async fn members_of(&self, group: &str) -> Result<Option<Vec<String>>, Fault> {
        let group = group.to_owned();
        self.call(
            move |context| match requests::members(context.consumer, &group) {
                Ok(members) => Ok(Some(members)),
                Err(Code::GroupIdNotFound) => Ok(Some(Vec::new())),
                Err(Code::UnsupportedFeature | Code::UnsupportedVersion) => Ok(None),
                Err(code) => Err(from_code(
                    code,
                    format_args!("to list the members of group {group}"),
                )),
            },
        )
        .await
    }

    /// Deletes the job's group, with its committed offsets on every topic.
    pub async fn delete_group(&self) -> Result<(), Fault> {
        self.call(|context| {
            match requests::delete_group(context.consumer, &context.source.group_id) {
                Ok(()) | Err(Code::GroupIdNotFound) => Ok(()),
                Err(code) => Err(from_code(code, "to delete the group")),
            }
        })
        .await
    }

    pub(super) async fn is_compacted(&self) -> Result<bool, Fault> {
        Ok(self.cleanup_policy().await?.compacts)
    }

    /// Reads the topic's retention and compaction settings.
    pub async fn cleanup_policy(&self) -> Result<CleanupPolicy, Fault> {
        self.call(|context| {
            let broker = context
                .client
                .live_broker(&context.source.topic)
                .map_err(|code| context.topic_fault(code))?;
            requests::cleanup_policy(context.consumer, &context.source.topic, broker).map_err(
                |code| match code {
                    Code::UnknownTopicOrPartition => context.topic_fault(code),
                    code => from_code(code, "to give the topic's retention"),
                },
            )
        })
        .await
    }

    /// Returns the timestamp of the first message at or after each position, in order. It is -1 for a message
    /// with no timestamp, and `None` if there is no such message. The list ends at the first fault.
    ///
    /// Each call opens a new connection, so use it sparingly.
    pub async fn timestamps_at(
        &self,
        positions: &[(Partition, Offset)],
    ) -> Vec<Result<Option<i64>, Fault>> {
        if positions.is_empty() {
            return Vec::new();
        }
        let permit = self.connection.readers.clone().acquire_owned();
        let Ok(permit) = tokio::time::timeout(LOOKUP_TIMEOUT, permit).await else {
            return vec![Err(from_code(Code::TimedOutQueue, FETCHING))];
        };
        let positions = positions.to_vec();
        let mut source = Source::clone(&self.source);
        let small = SMALL_FETCHES.map(|(name, value)| (name.into(), value.into()));
        source.properties.extend(small);
        let read = blocking(move || {
            let _permit = permit;
            let mut reader = Reader::connect(&source)?;
            let mut timestamps = Vec::new();
            for (partition, offset) in positions {
                timestamps.push(timestamp_at(&mut reader, partition, offset));
                if timestamps.last().is_some_and(Result::is_err) {
                    break;
                }
            }
            Ok(timestamps)
        });
        read.await.unwrap_or_else(|fault| vec![Err(fault)])
    }
}

fn timestamp_at(
    reader: &mut Reader,
    partition: Partition,
    offset: Offset,
) -> Result<Option<i64>, Fault> {
    let mut scan = reader.scan(&[OffsetRange {
        partition,
        start: offset,
        end: Offset::MAX,
    }]);
    let deadline = Instant::now() + LOOKUP_TIMEOUT;
    let mut timestamp = None;
    while Instant::now() < deadline {
        let polled = scan.poll(Duration::from_millis(20), |record| {
            timestamp = Some(record.extras.timestamp().unwrap_or(-1));
            Flow::StopAll
        });
        if polled == Polled::Done {
            // The range is unbounded, so reaching the end of the partition, which is reported as `KafkaBusy`,
            // is not an error.
            let fault = scan.faults().find(|(_, f)| f.reason != Reason::KafkaBusy);
            return fault.map_or(Ok(timestamp), |(_, fault)| Err(fault));
        }
    }
    Err(from_code(Code::OperationTimedOut, FETCHING))
}

impl CallContext<'_> {
    fn topic_fault(&self, code: Code) -> Fault {
        topic_fault(self.source, &self.source.topic, code)
    }
}
