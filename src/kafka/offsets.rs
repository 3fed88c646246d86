//! Reads and commits a consumer group's offsets through the consumer API.

use std::collections::BTreeMap;

use rdkafka::{
    Offset as KafkaOffset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext},
    types::RDKafkaErrorCode,
};
use routineload_core::{ByTopic, Fault, Partition, topic::CommittedOffset};

use super::{
    config::LOOKUP_TIMEOUT,
    errors::{from_code, from_error, has_code},
    ffi,
};

/// The size at which an offset commit is split. Kafka stores a commit as one record batch, and rejects one that
/// is larger than `message.max.bytes`, which is 1 MiB by default.
const MAX_COMMIT_BYTES: usize = 256 << 10;
/// The overhead of one partition's record in that batch, apart from the names and the metadata.
const COMMIT_RECORD_BYTES: usize = 64;

pub const READING: &str = "to read the group's offsets";
pub const COMMITTING: &str = "to commit the group's offsets";

/// A value for each partition of each topic, or the error that a topic failed with.
pub type PerPartition<T> = ByTopic<Result<BTreeMap<Partition, T>, Fault>>;
/// One offset to commit, with its topic and partition.
pub type Commit<'a> = (&'a str, Partition, &'a CommittedOffset);

/// Adds one partition's result to `all`. An error stands for the whole topic, so that a partition that failed
/// is not mistaken for one that has no value.
pub fn record<T>(
    all: &mut PerPartition<T>,
    topic: &str,
    number: i32,
    result: Result<Option<T>, Fault>,
) {
    let of_topic = all
        .entry(topic.into())
        .or_insert_with(|| Ok(BTreeMap::new()));
    match (of_topic.as_mut(), result) {
        (Ok(values), Ok(value)) => values.extend(value.map(|value| (number.into(), value))),
        (Ok(_), Err(fault)) => *of_topic = Err(fault),
        (Err(_), _) => {}
    }
}

/// Removes one topic's result from `all`. A topic that was not asked about has no values.
pub fn take<T>(all: &mut PerPartition<T>, topic: &str) -> Result<BTreeMap<Partition, T>, Fault> {
    all.remove(topic).unwrap_or_else(|| Ok(BTreeMap::new()))
}

/// Returns the committed offsets of the consumer's own group, for those `partitions` that have one.
pub fn read_offsets<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    partitions: TopicPartitionList,
) -> Result<PerPartition<CommittedOffset>, Fault> {
    let list = consumer.committed_offsets(partitions, LOOKUP_TIMEOUT);
    let list = list.map_err(|e| from_error(&e, READING))?;
    let mut committed = PerPartition::new();
    for (element, leader_epoch) in list.elements().iter().zip(ffi::leader_epochs(&list)) {
        let stored = element.error().map(|()| match element.offset() {
            KafkaOffset::Offset(offset) => Some(CommittedOffset {
                offset,
                metadata: element.metadata().to_owned(),
                leader_epoch,
            }),
            _ => None,
        });
        let stored = stored.map_err(|e| from_error(&e, READING));
        record(&mut committed, element.topic(), element.partition(), stored);
    }
    Ok(committed)
}

/// Splits `offsets` into commits that are small enough for Kafka, keeping their order.
pub fn split_commits<'a>(
    group: &str,
    offsets: impl IntoIterator<Item = Commit<'a>>,
) -> Vec<Vec<Commit<'a>>> {
    let mut commits = Vec::new();
    let mut commit = Vec::new();
    let mut bytes = 0;
    for (topic, partition, committed) in offsets {
        let size = COMMIT_RECORD_BYTES + group.len() + topic.len() + committed.metadata.len();
        if bytes + size > MAX_COMMIT_BYTES && !commit.is_empty() {
            commits.push(std::mem::take(&mut commit));
            bytes = 0;
        }
        commit.push((topic, partition, committed));
        bytes += size;
    }
    commits.extend((!commit.is_empty()).then_some(commit));
    commits
}

/// Sends one of the commits from [`split_commits`], and blocks until the coordinator has answered. Returns the
/// fault of each topic of which an offset may not have been stored.
pub fn write_offsets<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    commit: &[Commit<'_>],
) -> ByTopic<Fault> {
    let send = |commit: &[Commit<'_>]| {
        let sent = consumer.commit(&offset_list(commit)?, CommitMode::Sync);
        sent.map_err(|error| from_error(&error, COMMITTING))
    };
    let Err(fault) = send(commit) else {
        return ByTopic::new();
    };
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for &offset in commit {
        by_topic.entry(offset.0).or_default().push(offset);
    }
    // librdkafka gives one topic's error to all, so each is committed again alone to tell them apart.
    let is_of_one_topic = by_topic.len() > 1
        && [
            RDKafkaErrorCode::TopicAuthorizationFailed,
            RDKafkaErrorCode::UnknownTopicOrPartition,
        ]
        .into_iter()
        .any(|code| has_code(&fault, code));
    let own_fault = |(topic, offsets): (&str, Vec<_>)| {
        let own = if is_of_one_topic && !consumer.assignment_lost() {
            send(&offsets).err()?
        } else {
            fault.clone()
        };
        Some((topic.into(), own))
    };
    by_topic.into_iter().filter_map(own_fault).collect()
}

pub fn partition_list<'a>(
    partitions: impl IntoIterator<Item = (&'a str, Partition)>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (topic, partition) in partitions {
        list.add_partition(topic, partition.number);
    }
    list
}

pub fn offset_list(offsets: &[Commit<'_>]) -> Result<TopicPartitionList, Fault> {
    let mut list = TopicPartitionList::new();
    for (topic, partition, committed) in offsets {
        let mut element = list.add_partition(topic, partition.number);
        element
            .set_offset(KafkaOffset::Offset(committed.offset))
            .map_err(|_| from_code(RDKafkaErrorCode::InvalidArgument, COMMITTING))?;
        element.set_metadata(&committed.metadata);
        if let Some(epoch) = committed.leader_epoch {
            ffi::set_last_leader_epoch(&mut list, epoch);
        }
    }
    Ok(list)
}
