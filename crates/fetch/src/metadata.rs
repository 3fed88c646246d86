//! What a reader knows of the brokers and of its topics' leaders, and when it must ask again.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use kafka_protocol::{
    ResponseError,
    messages::{MetadataResponse, metadata_response::MetadataResponsePartition},
};
use uuid::Uuid;

use crate::{Error, connection::Address, decode::Extent};

/// The least time between an answer and the next request for a topic's metadata.
const REFRESH_BACKOFF: Duration = Duration::from_millis(100);
/// How long one broker may take to answer before another is asked too.
const ASK_ANOTHER_AFTER: Duration = Duration::from_millis(500);
/// How long a follower is fetched from before the leader is asked again, as in the Java consumer.
const FOLLOWER_LEASE: Duration = Duration::from_mins(5);

/// The cluster's brokers, by id.
pub type Brokers = BTreeMap<i32, Address>;

/// One topic. Its metadata stays in use while newer metadata is on its way, because a broker refuses a fetch
/// that is out of date.
#[derive(Default)]
pub struct Topic {
    pub id: Uuid,
    partitions: BTreeMap<i32, Replicas>,
    /// When the metadata arrived. `None` if it has not, or has proved out of date.
    fresh_at: Option<Instant>,
    next_request_at: Option<Instant>,
    /// Why the latest request for metadata failed.
    pub error: Option<Error>,
    /// The latest batches that were fetched, from which the size of the next ones is estimated.
    pub sample: Option<Extent>,
}

struct Replicas {
    leader: i32,
    leader_epoch: i32,
    /// The follower that the leader named, and until when it is used.
    follower: Option<(i32, Instant)>,
}

/// Where to send a request about a partition.
pub struct Route<'a> {
    pub address: &'a Address,
    pub leader_epoch: i32,
    pub is_follower: bool,
}

impl Topic {
    /// Whether metadata should be asked for now.
    pub fn needs_refresh(&self, max_age: Duration, now: Instant) -> bool {
        self.fresh_at.is_none_or(|at| now - at > max_age)
            && self.next_request_at.is_none_or(|at| at <= now)
    }

    pub fn on_requested(&mut self, now: Instant) {
        self.next_request_at = Some(now + ASK_ANOTHER_AFTER);
    }

    /// Notes that a request about a partition failed. The next one goes to its leader, whoever that is by then.
    pub fn on_failure(&mut self, partition: i32) {
        self.fresh_at = None;
        if let Some(replicas) = self.partitions.get_mut(&partition) {
            replicas.follower = None;
        }
    }

    pub fn prefer_follower(&mut self, partition: i32, broker: i32, now: Instant) {
        if let Some(replicas) = self.partitions.get_mut(&partition) {
            replicas.follower = Some((broker, now + FOLLOWER_LEASE));
        }
    }

    /// Takes in the answer to a request for metadata. [`Self::error`] then says whether it failed.
    pub fn update(
        &mut self,
        answer: Result<MetadataResponse, Error>,
        brokers: &mut Brokers,
        now: Instant,
    ) {
        self.next_request_at = Some(now + REFRESH_BACKOFF);
        self.error = answer.and_then(|answer| self.read(answer, brokers)).err();
        self.fresh_at = self.error.is_none().then_some(now);
    }

    fn read(&mut self, mut answer: MetadataResponse, brokers: &mut Brokers) -> Result<(), Error> {
        // A broker that has just started knows no brokers and no topics.
        if answer.brokers.is_empty() {
            return Err(ResponseError::BrokerNotAvailable.into());
        }
        *brokers = (answer.brokers.iter())
            .map(|broker| {
                (
                    *broker.node_id,
                    Address::new(&broker.host, broker.port as u16),
                )
            })
            .collect();
        let topic = answer.topics.pop();
        let topic = topic.ok_or(ResponseError::UnknownTopicOrPartition)?;
        if topic.error_code != 0 {
            return Err(Error::Code(topic.error_code));
        }
        let replicas = |new: &MetadataResponsePartition| {
            let known = self.partitions.get(&new.partition_index);
            let unchanged = known.filter(|known| known.leader_epoch == new.leader_epoch);
            let replicas = Replicas {
                leader: *new.leader_id,
                leader_epoch: new.leader_epoch,
                follower: unchanged.and_then(|known| known.follower),
            };
            (new.partition_index, replicas)
        };
        self.partitions = topic.partitions.iter().map(replicas).collect();
        self.id = topic.topic_id;
        Ok(())
    }

    /// Where to send a request. It goes to a follower only if `may_follow`.
    pub fn route<'a>(
        &self,
        partition: i32,
        brokers: &'a Brokers,
        may_follow: bool,
        now: Instant,
    ) -> Result<Route<'a>, ResponseError> {
        let replicas = self.partitions.get(&partition);
        let replicas = replicas.ok_or(ResponseError::UnknownTopicOrPartition)?;
        let follower = (replicas.follower)
            .filter(|&(_, until)| may_follow && now < until)
            .map(|(broker, _)| broker);
        let address = brokers.get(&follower.unwrap_or(replicas.leader));
        Ok(Route {
            address: address.ok_or(ResponseError::LeaderNotAvailable)?,
            leader_epoch: replicas.leader_epoch,
            is_follower: follower.is_some_and(|broker| broker != replicas.leader),
        })
    }
}
