//! The three requests that a reader makes, and the connection and authentication that come before them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kafka_protocol::messages::{
    FetchRequest, FetchResponse, MetadataRequest, MetadataResponse, OffsetForLeaderEpochRequest,
    TopicName,
    fetch_request::{FetchPartition, FetchTopic},
    metadata_request::MetadataRequestTopic,
    offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic},
    offset_for_leader_epoch_response::EpochEndOffset,
};
use tokio::time::timeout;
use uuid::Uuid;

use crate::{
    Error, Settings,
    connection::{Address, Connection},
    response::Buffers,
    sasl,
};

const READ_COMMITTED: i8 = 1;
/// The first version of Fetch that may return zstd. Kafka 2.1 has it.
const FIRST_FETCH: i16 = 10;
/// The last version of Fetch that names a topic. Later ones take its id.
const LAST_FETCH_BY_NAME: i16 = 12;
const LAST_FETCH: i16 = 16;
/// A session that is shorter than this is not renewed in place, because Kafka refuses to do that so soon.
const MIN_REAUTHENTICATION_INTERVAL: Duration = Duration::from_secs(2);

/// A request about one topic.
pub enum Request {
    Metadata,
    Fetch {
        topic_id: Uuid,
        partitions: Vec<FetchPartition>,
        /// Whether the leader may name a follower to fetch from.
        with_rack: bool,
    },
    /// Asks where each of these leader epochs ends in the leader's log.
    EpochEnds(Vec<OffsetForLeaderPartition>),
}

pub enum Response {
    Metadata(MetadataResponse),
    Fetch(FetchResponse),
    /// The response was larger than the limit, and only its start is real.
    OversizedFetch(FetchResponse),
    /// `None` if the broker cannot tell.
    EpochEnds(Option<Vec<EpochEndOffset>>),
}

impl Response {
    /// For how long the broker will answer no further request, because of a quota.
    pub fn throttle(&self) -> Option<Duration> {
        let millis = match self {
            Self::Metadata(response) => response.throttle_time_ms,
            Self::Fetch(response) => response.throttle_time_ms,
            Self::OversizedFetch(_) | Self::EpochEnds(_) => 0,
        };
        (millis > 0).then(|| Duration::from_millis(millis as u64))
    }
}

/// Sends a request on `idle`, or else on a new connection. Returns the connection too, if it can be used again.
pub async fn send(
    address: &Address,
    idle: Option<Connection>,
    (settings, buffers): (Arc<Settings>, Arc<Buffers>),
    topic: TopicName,
    request: &Request,
) -> Result<(Response, Option<Connection>), Error> {
    let prepared = timeout(
        settings.setup_timeout,
        prepare(address, idle, &settings, buffers),
    );
    let timed_out = |_| address.unreachable("the connection was not set up in time");
    let mut connection = prepared.await.map_err(timed_out)??;
    let response = match request {
        Request::Metadata => {
            let request = MetadataRequest::default()
                .with_topics(Some(vec![
                    MetadataRequestTopic::default().with_name(Some(topic)),
                ]))
                .with_allow_auto_topic_creation(false);
            Response::Metadata(connection.call(&request, 7..=12).await?)
        }
        Request::Fetch {
            topic_id,
            partitions,
            with_rack,
        } => {
            let topic = FetchTopic::default()
                .with_topic(topic)
                .with_topic_id(*topic_id)
                .with_partitions(partitions.clone());
            fetch(&mut connection, &settings, topic, *with_rack).await?
        }
        Request::EpochEnds(_)
            if connection
                .version::<OffsetForLeaderEpochRequest>(2..=4)
                .is_none() =>
        {
            Response::EpochEnds(None)
        }
        Request::EpochEnds(partitions) => {
            let topic = OffsetForLeaderTopic::default()
                .with_topic(topic)
                .with_partitions(partitions.clone());
            let request = OffsetForLeaderEpochRequest::default()
                .with_replica_id((-1).into())
                .with_topics(vec![topic]);
            let topics = connection.call(&request, 2..=4).await?.topics;
            Response::EpochEnds(Some(
                topics.into_iter().flat_map(|t| t.partitions).collect(),
            ))
        }
    };
    Ok((response, Some(connection).filter(|c| !c.is_overrun())))
}

/// Returns a connection that is open and authenticated.
async fn prepare(
    address: &Address,
    idle: Option<Connection>,
    settings: &Arc<Settings>,
    buffers: Arc<Buffers>,
) -> Result<Connection, Error> {
    let is_usable = |connection: &Connection| {
        let idle_for = connection.last_used.elapsed();
        settings.max_idle.is_none_or(|limit| idle_for < limit)
    };
    let mut connection = match idle.filter(is_usable) {
        Some(connection) => connection,
        None => Connection::open(address.clone(), settings.clone(), buffers).await?,
    };
    let now = Instant::now();
    if let Some(sasl) = &settings.sasl
        && connection.authenticate_at.is_some_and(|at| at <= now)
    {
        let lifetime = sasl::authenticate(&mut connection, sasl).await?;
        let renew_after =
            |lifetime: Duration| (lifetime * 4 / 5).max(MIN_REAUTHENTICATION_INTERVAL);
        connection.authenticate_at = lifetime.and_then(|life| now.checked_add(renew_after(life)));
    }
    Ok(connection)
}

/// Sends a full fetch, in no fetch session: the partitions and offsets change from one request to the next.
async fn fetch(
    connection: &mut Connection,
    settings: &Settings,
    topic: FetchTopic,
    with_rack: bool,
) -> Result<Response, Error> {
    let last_version = if topic.topic_id.is_nil() {
        LAST_FETCH_BY_NAME
    } else {
        LAST_FETCH
    };
    // The fields around the records must fit the limit too.
    let limit = i32::try_from(settings.max_response_bytes / 2).unwrap_or(i32::MAX);
    let rack = if with_rack { &*settings.rack } else { "" };
    let request = FetchRequest::default()
        .with_max_wait_ms(settings.fetch_wait.as_millis() as i32)
        .with_min_bytes(settings.fetch_min_bytes)
        .with_max_bytes(settings.fetch_max_bytes.min(limit))
        .with_isolation_level(READ_COMMITTED)
        .with_rack_id(rack.to_owned().into())
        .with_topics(vec![topic]);
    let response = connection
        .call(&request, FIRST_FETCH..=last_version)
        .await?;
    Ok(if connection.is_overrun() {
        Response::OversizedFetch(response)
    } else {
        Response::Fetch(response)
    })
}
