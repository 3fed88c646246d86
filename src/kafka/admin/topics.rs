//! The admin client's lookups for any number of topics. Each takes the same few requests, and a topic that
//! fails does not fail the others.

use std::{collections::BTreeMap, sync::PoisonError};

use rdkafka::{
    Offset as KafkaOffset, TopicPartitionList, consumer::Consumer, types::RDKafkaErrorCode as Code,
};
use routineload_core::{
    ByTopic, Fault, Offset, Partition, TopicInfo, TopicKey, Watermarks, topic::CommittedOffset,
};

use super::{AdminClient, CallContext, requests};
use crate::kafka::{
    config::LOOKUP_TIMEOUT,
    errors::{from_code, from_error, topic_fault},
    offsets::{self, COMMITTING, PerPartition, READING},
};

const LISTING: &str = "to list the topic's offsets";

impl AdminClient {
    /// Lists the topics that the job's Kafka user may describe.
    pub async fn topic_names(&self) -> Result<Vec<String>, Fault> {
        self.call(|context| {
            let metadata = context.consumer.fetch_metadata(None, LOOKUP_TIMEOUT);
            let metadata = metadata.map_err(|error| {
                context.topic_fault(error.rdkafka_error_code().unwrap_or(Code::Unknown))
            })?;
            Ok(metadata
                .topics()
                .iter()
                .map(|topic| topic.name().into())
                .collect())
        })
        .await
    }

    /// Returns each topic's id and its number of partitions.
    pub async fn describe(
        &self,
        topics: Vec<String>,
    ) -> Result<ByTopic<Result<TopicInfo, Fault>>, Fault> {
        self.call(move |context| {
            let Some(first) = topics.first() else {
                return Ok(ByTopic::new());
            };
            let described = (context.client.live_broker(first))
                .and_then(|broker| requests::describe_topics(context.consumer, &topics, broker))
                .map_err(|code| context.topic_fault(code))?;
            let mut leaderless = context
                .leaderless
                .lock()
                .unwrap_or_else(PoisonError::into_inner);
            let mut info = |name: &String, topic: requests::TopicDescription| {
                if topic.leaderless.is_empty() {
                    leaderless.remove(name);
                } else {
                    leaderless.insert(name.clone(), topic.leaderless);
                }
                match i32::try_from(topic.partitions) {
                    Ok(partitions @ 1..) => Ok(TopicInfo {
                        id: topic.id,
                        partitions,
                    }),
                    _ => Err(Code::LeaderNotAvailable),
                }
            };
            let described = described.into_iter().map(|(name, topic)| {
                let topic = topic.and_then(|topic| info(&name, topic));
                let topic = topic.map_err(|code| {
                    context.explain(&name, topic_fault(context.source, &name, code))
                });
                (name, topic)
            });
            Ok(described.collect())
        })
        .await
    }

    /// Returns each partition's end offset. Partitions with no leader are omitted.
    pub async fn end_offsets_of(
        &self,
        partitions: ByTopic<Vec<Partition>>,
    ) -> Result<PerPartition<Offset>, Fault> {
        self.call(move |context| context.offsets_at(&partitions, KafkaOffset::End))
            .await
    }

    /// Returns each partition's high watermark, which is beyond its end offset while a producer's transaction is
    /// open. Partitions with no leader are omitted.
    pub async fn high_watermarks_of(
        &self,
        partitions: ByTopic<Vec<Partition>>,
    ) -> Result<PerPartition<Offset>, Fault> {
        self.call(move |context| {
            let list = context.with_leaders(&partitions, KafkaOffset::End)?;
            requests::high_watermarks(context.consumer, &list)
                .map_err(|code| from_code(code, LISTING))
        })
        .await
    }

    /// Returns each partition's low and high watermarks. Partitions with no leader are omitted.
    pub async fn watermarks_of(
        &self,
        partitions: ByTopic<Vec<Partition>>,
    ) -> Result<PerPartition<Watermarks>, Fault> {
        self.call(move |context| {
            let starts = context.offsets_at(&partitions, KafkaOffset::Beginning)?;
            let mut ends = context.offsets_at(&partitions, KafkaOffset::End)?;
            let of_topic = |(topic, starts): (String, Result<BTreeMap<_, _>, Fault>)| {
                let both = starts.and_then(|starts| {
                    let ends = offsets::take(&mut ends, &topic)?;
                    let both = |(partition, start)| {
                        Some((
                            partition,
                            Watermarks {
                                start,
                                end: *ends.get(&partition)?,
                            },
                        ))
                    };
                    Ok(starts.into_iter().filter_map(both).collect())
                });
                (topic, both)
            };
            Ok(starts.into_iter().map(of_topic).collect())
        })
        .await
    }

    /// Returns the committed offsets of the job's group, in topics with these numbers of partitions.
    pub async fn committed_in(
        &self,
        topics: ByTopic<i32>,
    ) -> Result<PerPartition<CommittedOffset>, Fault> {
        // The consumer API waits for a busy coordinator, but works only for the consumer's own group. So a
        // shared connection has to use the admin API.
        let is_shared = self.connection.is_shared;
        self.call(move |context| {
            let list = offsets::partition_list(topics.iter().flat_map(|(topic, &count)| {
                TopicKey::ONLY
                    .partitions(count)
                    .map(|partition| (topic.as_str(), partition))
            }));
            let committed = match list.count() {
                0 => PerPartition::new(),
                _ if is_shared => {
                    requests::read_offsets(context.consumer, &context.source.group_id, &list)
                        .map_err(|code| from_code(code, READING))?
                }
                _ => offsets::read_offsets(context.consumer, list)?,
            };
            context.explain_all(committed)
        })
        .await
    }

    /// Commits offsets for the job's group, in order and without joining it, which Kafka allows only while the
    /// group has no members. After an error, any subset of the offsets may have been committed.
    pub(in crate::kafka) async fn commit_in(
        &self,
        offsets: Vec<(String, Partition, CommittedOffset)>,
    ) -> Result<(), Fault> {
        let is_shared = self.connection.is_shared;
        self.call(move |context| {
            let (consumer, group) = (context.consumer, &context.source.group_id);
            let offsets = offsets
                .iter()
                .map(|(topic, partition, at)| (topic.as_str(), *partition, at));
            for commit in offsets::split_commits(group, offsets) {
                let failure = if is_shared {
                    let results =
                        requests::write_offsets(consumer, group, &offsets::offset_list(&commit)?);
                    let mut results = results
                        .map_err(|code| from_code(code, COMMITTING))?
                        .into_iter();
                    results.find_map(|(topic, result)| Some((topic, result.err()?)))
                } else {
                    offsets::write_offsets(consumer, &commit).pop_first()
                };
                match failure {
                    // The connection explains an error about the client's own topic.
                    Some((topic, fault)) if topic == context.source.topic => return Err(fault),
                    Some((topic, fault)) => return Err(context.explain(&topic, fault)),
                    None => {}
                }
            }
            Ok(())
        })
        .await
    }
}

impl CallContext<'_> {
    fn explain(&self, topic: &str, fault: Fault) -> Fault {
        self.consumer
            .context()
            .explain_for(topic, &self.source.group_id, fault)
    }

    /// Explains each topic's fault. If no topic has a result, the fault is the whole call's, so that the
    /// connection learns of it.
    fn explain_all<T>(&self, all: PerPartition<T>) -> Result<PerPartition<T>, Fault> {
        if let Some(Err(fault)) = all.values().next()
            && all.values().all(Result::is_err)
            && !fault.reason.concerns_one_table()
        {
            return Err(fault.clone());
        }
        let explain = |(topic, result): (String, Result<_, _>)| {
            let result = result.map_err(|fault| self.explain(&topic, fault));
            (topic, result)
        };
        Ok(all.into_iter().map(explain).collect())
    }

    /// Lists those of the partitions that have a leader, each with the offset `at`.
    fn with_leaders(
        &self,
        partitions: &ByTopic<Vec<Partition>>,
        at: KafkaOffset,
    ) -> Result<TopicPartitionList, Fault> {
        let fault = |error| from_error(&error, LISTING);
        let mut list = TopicPartitionList::new();
        let leaderless = self
            .leaderless
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        for (topic, partitions) in partitions {
            let has_leader =
                |p: &&Partition| leaderless.get(topic).is_none_or(|set| !set.contains(p));
            for partition in partitions.iter().filter(has_leader) {
                let mut element = list.add_partition(topic, partition.number);
                element.set_offset(at).map_err(fault)?;
            }
        }
        Ok(list)
    }

    /// Looks up the offset at a time, or at either end, of each partition that has a leader.
    pub(super) fn offsets_at(
        &self,
        partitions: &ByTopic<Vec<Partition>>,
        at: KafkaOffset,
    ) -> Result<PerPartition<Offset>, Fault> {
        let fault = |error| from_error(&error, LISTING);
        let list = self.with_leaders(partitions, at)?;
        let mut offsets = PerPartition::new();
        if list.count() == 0 {
            return Ok(offsets);
        }
        let list = self
            .consumer
            .offsets_for_times(list, LOOKUP_TIMEOUT)
            .map_err(fault)?;
        for element in list.elements() {
            let offset = element
                .error()
                .map_err(fault)
                .map(|()| match element.offset() {
                    KafkaOffset::Offset(offset) => Some(offset),
                    _ => None,
                });
            offsets::record(&mut offsets, element.topic(), element.partition(), offset);
        }
        self.explain_all(offsets)
    }
}
