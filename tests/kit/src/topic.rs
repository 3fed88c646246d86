//! Creates, reads and changes one topic, including what Kafka does over time: retention and compaction.

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::admin::{AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{Offset, TopicPartitionList};

use crate::broker::{Endpoint, REQUEST_TIMEOUT, expect_all};
use crate::{Message, PATIENCE, Producer, Record, eventually, unique};

/// A topic that was created through a [`Broker`](crate::Broker). It stays when this is dropped.
#[derive(Clone)]
pub struct Topic {
    endpoint: Endpoint,
    name: String,
    settings: Vec<(String, String)>,
}

impl Topic {
    pub(crate) fn create(
        endpoint: Endpoint,
        name: &str,
        (partitions, replicas): (i32, i32),
        settings: &[(&str, &str)],
    ) -> Self {
        let mut new = NewTopic::new(name, partitions, TopicReplication::Fixed(replicas));
        new.config = settings.to_vec();
        expect_all(
            "create topic",
            endpoint.admin(async |admin, options| admin.create_topics([&new], options).await),
        );
        let topic = Self {
            endpoint,
            name: name.into(),
            settings: settings
                .iter()
                .map(|&(key, value)| (key.into(), value.into()))
                .collect(),
        };
        topic.wait_for_partitions(partitions);
        topic
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The current number of partitions, or 0 once the topic is deleted.
    pub fn partitions(&self) -> i32 {
        let client = self.endpoint.client(&[]);
        eventually("the topic's metadata", PATIENCE, || {
            self.count_partitions(&client)
        })
    }

    /// For each partition, the range from its low watermark to the last stable offset.
    pub fn offsets(&self) -> Vec<Range<i64>> {
        eventually("the topic's offsets", PATIENCE, || self.try_offsets())
    }

    /// Writes `messages` and waits until all are stored.
    pub fn produce(&self, messages: impl IntoIterator<Item = Message>) {
        self.producer().send_all(messages);
    }

    /// A producer that sends round-robin over the partitions that exist now.
    pub fn producer(&self) -> Producer {
        self.producer_with(&[])
    }

    /// A producer with librdkafka settings, such as `("compression.type", "lz4")`.
    pub fn producer_with(&self, settings: &[(&str, &str)]) -> Producer {
        Producer::new(&self.endpoint, &self.name, self.partitions(), settings)
    }

    /// A producer that sends between [`Producer::begin`] and a commit or an abort.
    pub fn transactional_producer(&self) -> Producer {
        self.producer_with(&[
            ("transactional.id", &unique("kit")),
            ("transaction.timeout.ms", "600000"),
        ])
    }

    /// Every committed record, by partition and then offset.
    pub fn read(&self) -> Vec<Record> {
        let mut records = Vec::new();
        self.for_each(|record| records.push(record));
        records.sort_by_key(|record| (record.partition, record.offset));
        records
    }

    /// [`read`](Self::read) without keeping the records. Partitions are interleaved.
    pub fn for_each(&self, mut visit: impl FnMut(Record)) {
        let consumer: BaseConsumer = self.endpoint.client(&[
            // Assigning needs a group id, though the group is never joined.
            ("group.id", "kit-reader"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "earliest"),
            ("fetch.wait.max.ms", "20"),
            ("fetch.queue.backoff.ms", "10"),
        ]);
        let mut unfinished: HashSet<i32> = (0..self.partitions()).collect();
        let starts = self.list(
            unfinished
                .iter()
                .map(|&partition| (partition, Offset::Beginning)),
        );
        consumer.assign(&starts).expect("an assignment");
        let mut progressed = Instant::now();
        while !unfinished.is_empty() {
            match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => {
                    visit(Record::copy_of(&message));
                    progressed = Instant::now();
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    unfinished.remove(&partition);
                }
                other => assert!(
                    progressed.elapsed() < PATIENCE,
                    "cannot read {}: {other:?}",
                    self.name
                ),
            }
        }
    }

    /// Adds partitions until there are `total`.
    pub fn grow_to(&self, total: i32) {
        let new = NewPartitions::new(&self.name, total as usize);
        let results = self
            .endpoint
            .admin(async |admin, options| admin.create_partitions([&new], options).await);
        expect_all("add partitions to", results);
        self.wait_for_partitions(total);
    }

    /// Removes the records before `offset`, as retention would.
    pub fn delete_records_before(&self, partition: i32, offset: i64) {
        let list = self.list([(partition, Offset::Offset(offset))]);
        let result = self
            .endpoint
            .admin(async |admin, options| admin.delete_records(&list, options).await);
        for element in result.expect("records to be deleted").elements() {
            element.error().expect("records to be deleted");
        }
    }

    /// Has the broker compact the topic, and waits until no key occurs twice in a partition. Every
    /// record needs a key, and the topic stays compacted.
    ///
    /// Kafka never compacts the newest segment, so each partition gains aborted records that start
    /// a new one.
    pub fn compact(&self) {
        let compacted = [
            ("cleanup.policy", "compact"),
            ("min.cleanable.dirty.ratio", "0"),
        ];
        self.configure(&[&compacted[..], &[("segment.ms", "1")]].concat());
        let producer = self.transactional_producer();
        eventually("compaction", PATIENCE, || {
            producer.begin();
            (0..self.partitions())
                .for_each(|partition| producer.send(Message::new("").key("").partition(partition)));
            producer.abort();
            let mut keys = HashSet::new();
            self.read()
                .into_iter()
                .all(|record| keys.insert((record.partition, record.key)))
        });
        self.configure(&compacted);
    }

    /// Deletes the topic, and with it every group's offsets for it.
    pub fn delete(&self) {
        let results = self
            .endpoint
            .admin(async |admin, options| admin.delete_topics(&[&self.name], options).await);
        expect_all("delete topic", results);
        self.wait_for_partitions(0);
    }

    /// Sets `changes` on top of the settings that the topic was created with.
    pub fn configure(&self, changes: &[(&str, &str)]) {
        let mut config = AlterConfig::new(ResourceSpecifier::Topic(&self.name));
        config.entries.extend(
            self.settings
                .iter()
                .map(|(key, value)| (key.as_str(), value.as_str())),
        );
        config.entries.extend(changes.iter().copied());
        let results = self
            .endpoint
            .admin(async |admin, options| admin.alter_configs([&config], options).await);
        for result in results.expect("the topic to be configured") {
            result.expect("the topic to be configured");
        }
    }

    pub(crate) fn list(
        &self,
        offsets: impl IntoIterator<Item = (i32, Offset)>,
    ) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.name, partition, offset)
                .expect("a valid offset");
        }
        list
    }

    /// Waits until `count` partitions report their offsets, which shows that each has a leader and accepts
    /// writes.
    fn wait_for_partitions(&self, count: i32) {
        eventually(
            &format!("{} to have {count} partitions", self.name),
            PATIENCE,
            || {
                self.try_offsets()
                    .is_ok_and(|offsets| offsets.len() == count as usize)
            },
        );
    }

    fn count_partitions(&self, client: &BaseConsumer) -> KafkaResult<i32> {
        let metadata = client.fetch_metadata(Some(&self.name), REQUEST_TIMEOUT)?;
        Ok(metadata
            .topics()
            .iter()
            .map(|topic| topic.partitions().len() as i32)
            .sum())
    }

    fn try_offsets(&self) -> KafkaResult<Vec<Range<i64>>> {
        let client = self.endpoint.client(&[]);
        (0..self.count_partitions(&client)?)
            .map(|partition| {
                let (first, end) =
                    client.fetch_watermarks(&self.name, partition, REQUEST_TIMEOUT)?;
                Ok(first..end)
            })
            .collect()
    }
}
