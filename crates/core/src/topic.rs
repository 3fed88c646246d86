//! Kafka's basic types: partitions, offsets, watermarks and records.

use std::{collections::BTreeMap, fmt, num::ParseIntError, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use url::form_urlencoded;

pub type Offset = i64;

/// One of a job's topics, by a hash of its name. Unlike a name, it is cheap to copy and compare, and
/// unlike a position in a list, it is the same in the operator and in every loader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicKey(pub u64);

impl TopicKey {
    /// The topic of a plan that has only one. A job with several topics has such a plan for each, and
    /// gives them keys of their own only where they meet: in the scheduler and in the heartbeat.
    pub const ONLY: Self = Self(0);

    pub fn of(name: &str) -> Self {
        Self(fnv1a(name).max(1))
    }

    pub const fn partition(self, number: i32) -> Partition {
        Partition {
            topic: self,
            number,
        }
    }

    /// The topic's first `count` partitions.
    pub fn partitions(self, count: i32) -> impl DoubleEndedIterator<Item = Partition> + Clone {
        (0..count).map(move |number| self.partition(number))
    }
}

/// The FNV-1a hash of `text`. Releases store and exchange it, so it must never change.
pub fn fnv1a(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |sum, byte| {
        (sum ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
}

/// Percent-encodes text for a marker. Markers are ASCII, because Kafka limits metadata by string length
/// and clients differ on encodings.
pub fn ascii(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// Reverses [`ascii`].
pub fn from_ascii(encoded: &str) -> String {
    form_urlencoded::parse(encoded.as_bytes())
        .map(|(text, _)| text)
        .collect()
}

/// A value for each topic, by the topic's name.
pub type ByTopic<T> = BTreeMap<String, T>;

/// A partition of one of a job's topics, like Kafka's `TopicPartition`.
///
/// It is serialized as its number if its topic is [`TopicKey::ONLY`], and otherwise as `key/number`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub topic: TopicKey,
    pub number: i32,
}

impl Partition {
    /// The partition with this one's number in `topic`.
    pub const fn of(self, topic: TopicKey) -> Self {
        topic.partition(self.number)
    }
}

/// Converts a number to that partition of a plan's only topic.
impl From<i32> for Partition {
    fn from(number: i32) -> Self {
        TopicKey::ONLY.partition(number)
    }
}

impl FromStr for Partition {
    type Err = ParseIntError;

    fn from_str(number: &str) -> Result<Self, Self::Err> {
        number.parse::<i32>().map(Self::from)
    }
}

/// Collects values that are keyed by the numbers of a topic's partitions.
pub fn by_number<T, C: FromIterator<(Partition, T)>>(
    values: impl IntoIterator<Item = (i32, T)>,
) -> C {
    values
        .into_iter()
        .map(|(number, value)| (number.into(), value))
        .collect()
}

impl Serialize for Partition {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.topic {
            TopicKey::ONLY => serializer.serialize_i32(self.number),
            _ => serializer.collect_str(&format_args!("{self:?}")),
        }
    }
}

impl<'de> Deserialize<'de> for Partition {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        /// JSON writes a map's keys as text, numbers included.
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            Number(i32),
            Text(String),
        }
        let text = match Written::deserialize(deserializer)? {
            Written::Number(number) => return Ok(number.into()),
            Written::Text(text) => text,
        };
        let (topic, number) = text.split_once('/').unwrap_or(("0", &text));
        let topic = TopicKey(topic.parse().map_err(D::Error::custom)?);
        Ok(topic.partition(number.parse().map_err(D::Error::custom)?))
    }
}

/// Prints the number alone, as Kafka's tools do.
impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}

/// Prints `number` for a plan's only topic, and `key/number` for any other.
impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.topic {
            TopicKey::ONLY => write!(f, "{}", self.number),
            TopicKey(topic) => write!(f, "{topic}/{}", self.number),
        }
    }
}

/// The offsets `start..end` of one partition. `end` is exclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OffsetRange {
    pub partition: Partition,
    pub start: Offset,
    pub end: Offset,
}

impl OffsetRange {
    /// The range of one offset.
    pub fn one(partition: Partition, offset: Offset) -> Self {
        Self {
            partition,
            start: offset,
            end: offset.saturating_add(1),
        }
    }

    /// The number of offsets. There may be fewer messages, because compaction and Kafka's transaction
    /// markers leave gaps.
    pub fn len(&self) -> u64 {
        u64::try_from(self.end - self.start).unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.end <= self.start
    }

    pub fn contains(&self, partition: Partition, offset: Offset) -> bool {
        self.partition == partition && (self.start..self.end).contains(&offset)
    }
}

/// Prints the range with both ends included, as users read and write ranges.
impl fmt::Display for OffsetRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.len() {
            0 => write!(f, "partition {} at offset {}", self.partition, self.start),
            1 => write!(f, "partition {} offset {}", self.partition, self.start),
            _ => write!(
                f,
                "partition {} offsets {} to {}",
                self.partition,
                self.start,
                self.end - 1
            ),
        }
    }
}

/// The range of offsets that a partition's log holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watermarks {
    /// The low watermark: the first offset that retention has not deleted.
    pub start: Offset,
    /// The high watermark, or the start of the first open producer transaction if there is one (the
    /// last stable offset).
    pub end: Offset,
}

/// A topic's metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicInfo {
    /// The topic's id. `None` if the broker has no topic ids (before Kafka 2.8).
    pub id: Option<String>,
    /// The number of partitions.
    pub partitions: i32,
}

impl TopicInfo {
    pub fn all_partitions(&self) -> impl DoubleEndedIterator<Item = Partition> + Clone + use<> {
        TopicKey::ONLY.partitions(self.partitions)
    }
}

/// Whether two topic ids prove that the topic was recreated. A missing id proves nothing.
pub fn is_other_topic(known: Option<&str>, seen: Option<&str>) -> bool {
    matches!((known, seen), (Some(known), Some(seen)) if known != seen)
}

/// A committed offset of the consumer group, as Kafka stores it.
#[derive(Clone, Debug, Eq)]
pub struct CommittedOffset {
    pub offset: Offset,
    pub metadata: String,
    /// The highest leader epoch that was read of the partition, if it is known.
    pub leader_epoch: Option<i32>,
}

/// The epoch does not count, because some Kafka-compatible servers return another than was committed, or none.
impl PartialEq for CommittedOffset {
    fn eq(&self, other: &Self) -> bool {
        (self.offset, &self.metadata) == (other.offset, &other.metadata)
    }
}

/// One message, borrowed from the reader's buffer.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub partition: Partition,
    pub offset: Offset,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub extras: &'a dyn RecordExtras,
}

/// What the caller of a reader decides about a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// Consume the message and continue.
    Take,
    /// Leave the message unconsumed, and end its partition's range.
    StopPartition,
    /// Leave the message unconsumed, and end every range.
    StopAll,
}

/// The result of polling a reader once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Polled {
    /// The scan made progress, with or without a message.
    More,
    /// Nothing arrived within the wait.
    Idle,
    /// Every range has ended, though some may have failed.
    Done,
}

/// A Kafka header's name and value.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// The parts of a message that are costly to read. They are read on demand, so only jobs that use them
/// pay.
pub trait RecordExtras {
    /// The message's timestamp, in milliseconds since the Unix epoch.
    fn timestamp(&self) -> Option<i64>;
    /// The name and value of the header at `index`, or `None` past the last.
    fn header(&self, index: usize) -> Option<Header<'_>>;
}

/// A message that owns its bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OwnedRecord {
    pub partition: Partition,
    pub offset: Offset,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub timestamp: Option<i64>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = Header<'a>> + use<'a> {
        let extras = self.extras;
        (0..).map_while(move |index| extras.header(index))
    }

    /// The value of the last header with this name. `None` if there is none, or its value is null.
    #[inline]
    pub fn last_header(&self, wanted: &str) -> Option<&'a [u8]> {
        let named = self
            .headers()
            .filter(|(name, _)| *name == wanted.as_bytes());
        named.last()?.1
    }

    pub fn to_owned_record(&self) -> OwnedRecord {
        OwnedRecord {
            partition: self.partition,
            offset: self.offset,
            key: self.key.map(<[u8]>::to_vec),
            value: self.value.map(<[u8]>::to_vec),
            timestamp: self.extras.timestamp(),
            headers: self
                .headers()
                .map(|(name, value)| (name.to_vec(), value.map(<[u8]>::to_vec)))
                .collect(),
        }
    }
}

impl OwnedRecord {
    pub fn as_record(&self) -> Record<'_> {
        Record {
            partition: self.partition,
            offset: self.offset,
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            extras: self,
        }
    }
}

impl RecordExtras for OwnedRecord {
    fn timestamp(&self) -> Option<i64> {
        self.timestamp
    }

    fn header(&self, index: usize) -> Option<Header<'_>> {
        let (name, value) = self.headers.get(index)?;
        Some((name, value.as_deref()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_of_the_only_topic_is_stored_as_its_number() {
        let offsets = BTreeMap::from([(Partition::from(3), Partition::from(4))]);
        assert_eq!(serde_json::to_string(&offsets).unwrap(), r#"{"3":4}"#);
        assert_eq!(
            serde_json::from_str::<BTreeMap<_, _>>(r#"{"3":4}"#).unwrap(),
            offsets
        );
    }

    #[test]
    fn a_partition_of_another_topic_is_never_mistaken_for_one_of_the_only_topic() {
        let other = TopicKey::of("orders").partition(3);
        assert_ne!(other, Partition::from(3));
        let text = serde_json::to_string(&other).unwrap();
        assert_eq!(text, format!("\"{}/3\"", fnv1a("orders")));
        assert_eq!(serde_json::from_str::<Partition>(&text).unwrap(), other);
    }
}
