//! Several brokers that replicate each other's partitions.

use std::net::Ipv4Addr;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;

use crate::broker::{Endpoint, REQUEST_TIMEOUT};
use crate::names::Port;
use crate::{Broker, BrokerBuilder, PATIENCE, Topic, eventually, requests};

/// The smallest controller quorum that survives the loss of one voter.
const SMALLEST_QUORUM: usize = 3;

/// A KRaft cluster of the caller's own, ended on drop. Brokers are known by their index, from 0.
///
/// By default every partition has a replica on each broker, and takes writes while all but one are
/// in sync. In a cluster of three or more, each broker is a controller too. In one of two, only the
/// first is, so the second may be stopped.
pub struct Cluster {
    brokers: Vec<Broker>,
    endpoint: Endpoint,
}

/// One partition's leader and replicas, as indexes of brokers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub topic: String,
    pub partition: i32,
    /// `None` while the partition is offline.
    pub leader: Option<usize>,
    pub replicas: Vec<usize>,
    pub in_sync: Vec<usize>,
}

impl BrokerBuilder {
    /// Starts `count` such brokers as one cluster. Each has proxies and listeners of its own, and is in the
    /// rack `rack-INDEX`.
    pub fn start_cluster(self, count: usize) -> Cluster {
        let controllers: Vec<_> = (0..count)
            .map(|_| Port::reserve(Ipv4Addr::LOCALHOST.into()))
            .collect();
        let voters = if count < SMALLEST_QUORUM { 1 } else { count };
        let quorum: Vec<_> = controllers[..voters]
            .iter()
            .enumerate()
            .map(|(index, port)| format!("{}@{}", node_id(index), port.address))
            .collect();
        let replicas = count.to_string();
        let in_sync = (count - 1).max(1).to_string();
        let builder = self
            .set("controller.quorum.voters", &quorum.join(","))
            .set("default.replication.factor", &replicas)
            .set("offsets.topic.replication.factor", &replicas)
            .set("transaction.state.log.replication.factor", &replicas)
            .set("min.insync.replicas", &in_sync)
            .set("transaction.state.log.min.isr", &in_sync)
            // Leaders move when a test says so.
            .set("auto.leader.rebalance.enable", "false")
            // A killed broker loses its partitions after 4 s instead of 9.
            .set("broker.session.timeout.ms", "4000")
            .set("broker.heartbeat.interval.ms", "500");
        let prepare = |(index, controller)| {
            let roles = if index < voters {
                "broker,controller"
            } else {
                "broker"
            };
            builder
                .clone()
                .set("node.id", &node_id(index).to_string())
                .set("broker.rack", &format!("rack-{index}"))
                .set("process.roles", roles)
                .prepare(controller)
        };
        let brokers: Vec<_> = controllers.into_iter().enumerate().map(prepare).collect();
        // None finishes starting until the quorum has formed.
        brokers.iter().for_each(Broker::launch);
        brokers.iter().for_each(Broker::wait_until_started);

        let addresses: Vec<_> = brokers.iter().map(Broker::address).collect();
        let endpoint = Endpoint(addresses.join(","));
        let client: BaseConsumer = endpoint.client(&[]);
        eventually("every broker to join the cluster", PATIENCE, || {
            let metadata = client.fetch_metadata(None, REQUEST_TIMEOUT);
            metadata.is_ok_and(|metadata| metadata.brokers().len() == count)
        });
        Cluster { brokers, endpoint }
    }
}

impl Cluster {
    /// The cluster's brokers. A topic or group that is created through any of them belongs to the whole
    /// cluster.
    pub fn brokers(&self) -> &[Broker] {
        &self.brokers
    }

    /// Every partition of every topic, Kafka's own among them.
    pub fn placements(&self) -> Vec<Placement> {
        let client = self.endpoint.client(&[]);
        eventually("the cluster's metadata", PATIENCE, || placements(&client))
    }

    /// Waits until every partition has a leader, and all of its replicas are in sync.
    pub fn wait_until_in_sync(&self) {
        let client = self.endpoint.client(&[]);
        let is_whole = |p: &Placement| p.leader.is_some() && p.in_sync.len() == p.replicas.len();
        eventually("every replica to be in sync", PATIENCE, || {
            placements(&client).is_ok_and(|all| all.iter().all(is_whole))
        });
    }

    /// Makes the next replica the leader of each of these partitions, by a reassignment and a preferred
    /// election, as in production. All brokers must be running.
    pub fn move_leaders(&self, partitions: &[Placement]) {
        let reordered = |placement: &Placement| {
            let mut moved = placement.clone();
            let leader = moved.replicas.iter().position(|&r| Some(r) == moved.leader);
            moved.replicas.rotate_left(leader.map_or(0, |at| at + 1));
            moved
        };
        let moves: Vec<_> = partitions.iter().map(reordered).collect();
        let address = self.brokers[0].address();
        let client = self.endpoint.client(&[]);
        eventually("the leaders to move", PATIENCE, || {
            let asked = requests::reassign(address, &moves)
                .and_then(|()| requests::elect_preferred_leaders(address, &moves));
            let now = placements(&client).unwrap_or_default();
            let has_moved = |wanted: &Placement| {
                now.iter().any(|p| {
                    (&p.topic, p.partition) == (&wanted.topic, wanted.partition)
                        && p.leader == Some(wanted.replicas[0])
                })
            };
            asked.is_ok() && moves.iter().all(has_moved)
        });
    }

    /// Reduces a partition to one replica, so that the partition goes offline when that broker does.
    pub fn keep_only_on(&self, broker: usize, topic: &Topic, partition: i32) {
        let wanted = Placement {
            topic: topic.name().into(),
            partition,
            leader: Some(broker),
            replicas: vec![broker],
            in_sync: vec![broker],
        };
        eventually("the partition to move", PATIENCE, || {
            let address = self.brokers[0].address();
            requests::reassign(address, std::slice::from_ref(&wanted)).is_ok()
                && self.placements().contains(&wanted)
        });
    }

    /// The broker that coordinates a consumer group. The first broker must be running.
    pub fn coordinator(&self, group: &str) -> usize {
        eventually("the group to have a coordinator", PATIENCE, || {
            let id = requests::find_coordinator(self.brokers[0].address(), group);
            id.ok().and_then(index_of)
        })
    }
}

pub(crate) fn node_id(index: usize) -> i32 {
    index as i32 + 1
}

/// Converts a node id to a broker's index. Kafka uses the id -1 for "no broker".
fn index_of(node_id: i32) -> Option<usize> {
    usize::try_from(node_id - 1).ok()
}

fn placements(client: &BaseConsumer) -> KafkaResult<Vec<Placement>> {
    let metadata = client.fetch_metadata(None, REQUEST_TIMEOUT)?;
    let indexes = |ids: &[i32]| ids.iter().copied().filter_map(index_of).collect();
    let mut placements = Vec::new();
    for topic in metadata.topics() {
        placements.extend(topic.partitions().iter().map(|partition| Placement {
            topic: topic.name().into(),
            partition: partition.id(),
            leader: index_of(partition.leader()),
            replicas: indexes(partition.replicas()),
            in_sync: indexes(partition.isr()),
        }));
    }
    Ok(placements)
}
