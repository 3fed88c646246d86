//! Reads a set of offset ranges: sends what their cursors need, and decodes one response at a time.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    time::{Duration, Instant},
};

use kafka_protocol::{
    ResponseError,
    messages::{
        FetchResponse, MetadataResponse, TopicName, fetch_request::FetchPartition,
        offset_for_leader_epoch_request::OffsetForLeaderPartition,
    },
};
use routineload_core::{
    OffsetRange, Partition,
    topic::{Flow, Polled, Record},
};

use crate::{
    Error, Settings,
    connection::Address,
    cursor::{Cursor, Fetched, Need},
    decode::{self, Batches, Decoded, Decoder, Progress},
    metadata::{Brokers, Topic},
    network::{Answer, Network},
    requests::{Request, Response},
};

/// The most partitions in one request. A response has room for the data of few, and costs CPU for each.
const MAX_PARTITIONS_PER_REQUEST: usize = 256;
/// The least that is fetched of a partition.
const MIN_PARTITION_BYTES: u64 = 16 << 10;
/// How often a scan that waits looks for retries that have come due.
const TICK: Duration = Duration::from_millis(20);
/// How long only leaders are fetched from once a follower has failed. Its leader may keep naming it for as long
/// as `replica.lag.time.max.ms`.
const FOLLOWER_BACKOFF: Duration = Duration::from_secs(30);

/// Reads offset ranges on demand, one [`Scan`] at a time. It keeps its connections and metadata between scans.
///
/// It blocks the thread, and must not be polled from asynchronous code.
pub struct Reader {
    network: Network<Sent>,
    decoder: Decoder,
    bootstrap: Vec<Address>,
    brokers: Brokers,
    topics: BTreeMap<TopicName, Topic>,
    leaders_only_until: Option<Instant>,
    scans: u64,
}

/// What a request was about. It may be answered after its scan has ended.
struct Sent {
    scan: u64,
    topic: TopicName,
    /// Empty in a request for metadata.
    partitions: Vec<Asked>,
}

struct Asked {
    /// The index of the partition's cursor.
    index: usize,
    need: Need,
    leader_epoch: i32,
    is_follower: bool,
}

/// A read of some offset ranges, in progress.
pub struct Scan<'a> {
    reader: &'a mut Reader,
    name: TopicName,
    topic: Topic,
    cursors: Vec<Cursor>,
    /// The batches of the latest response that are yet to be decoded, each with the index of its cursor.
    queued: VecDeque<(usize, Batches)>,
    turns: u64,
    was_stopped: bool,
}

impl Reader {
    /// Connects to nothing until a scan is polled.
    pub fn new(settings: Settings) -> io::Result<Self> {
        let listed = settings.brokers.iter().flat_map(|list| list.split(','));
        Ok(Self {
            decoder: Decoder::new(settings.check_crcs, settings.max_response_bytes),
            bootstrap: listed.map(Address::parse).collect(),
            network: Network::new(settings)?,
            brokers: Brokers::new(),
            topics: BTreeMap::new(),
            leaders_only_until: None,
            scans: 0,
        })
    }

    /// Begins to read `ranges` of a topic, of which there may be at most one for each partition.
    ///
    /// `leader_epochs` has, where it is known, the highest epoch that was read of a partition. A log that no longer
    /// has all that was read up to the range's start fails with [`Error::Truncated`].
    pub fn scan(
        &mut self,
        topic: &str,
        ranges: &[OffsetRange],
        leader_epochs: &BTreeMap<Partition, i32>,
    ) -> Scan<'_> {
        self.scans += 1;
        let (name, count) = (TopicName(topic.to_owned().into()), ranges.len() as u64);
        // Each scan begins with another partition, so that scans that are cut short starve none.
        let turns = (self.scans..).map(|turn| turn % count.max(1));
        let cursor = |(range, turn): (&OffsetRange, _)| {
            Cursor::new(*range, leader_epochs.get(&range.partition).copied(), turn)
        };
        Scan {
            cursors: ranges.iter().zip(turns).map(cursor).collect(),
            topic: self.topics.remove(&name).unwrap_or_default(),
            name,
            queued: VecDeque::new(),
            turns: count,
            was_stopped: false,
            reader: self,
        }
    }
}

impl Scan<'_> {
    /// Calls `visit` with some of the records that have arrived, in order within each partition. Waits up to
    /// `wait` if there are none.
    #[inline]
    pub fn poll(&mut self, wait: Duration, visit: impl FnMut(&Record<'_>) -> Flow) -> Polled {
        let is_receiving = self.queued.is_empty() && self.fill(wait);
        let Some((index, batches)) = self.queued.front_mut() else {
            return self.polled(is_receiving);
        };
        let cursor = &mut self.cursors[*index];
        match (self.reader.decoder).decode(batches, &mut cursor.progress, visit) {
            Ok(Decoded::Paused) => return Polled::More,
            Ok(Decoded::Exhausted) => {}
            Ok(Decoded::Ended) => cursor.is_open = false,
            Ok(Decoded::NewLeaderEpoch(epoch)) => cursor.on_new_epoch(epoch),
            Err(error) => cursor.fail(error),
            Ok(Decoded::StoppedAll) => {
                self.was_stopped = true;
                self.close();
                return Polled::Done;
            }
        }
        cursor.on_decoded();
        self.queued.pop_front();
        self.polled(true)
    }

    fn polled(&self, has_progressed: bool) -> Polled {
        match (self.is_open(), has_progressed) {
            (false, _) => Polled::Done,
            (true, true) => Polled::More,
            (true, false) => Polled::Idle,
        }
    }

    fn is_open(&self) -> bool {
        self.cursors.iter().any(|cursor| cursor.is_open)
    }

    /// Ends every range where it is.
    fn close(&mut self) {
        self.queued.clear();
        self.reader.decoder.abandon_batch();
        for cursor in &mut self.cursors {
            cursor.is_open = false;
        }
    }

    /// Sends and receives until there are batches to decode, or `wait` has passed. Returns whether a large
    /// response is on its way, which on a slow link takes many calls.
    fn fill(&mut self, wait: Duration) -> bool {
        let (deadline, received) = (
            Instant::now() + wait,
            self.reader.network.buffers.received(),
        );
        let mut has_answer = false;
        while self.is_open() {
            let now = Instant::now();
            self.send_requests(now);
            if !self.queued.is_empty() {
                self.reader.network.flush();
                break;
            }
            let left = deadline.saturating_duration_since(now);
            match self.reader.network.receive(left.min(TICK)) {
                Some(answer) => {
                    has_answer = true;
                    self.on_answer(answer, Instant::now());
                }
                None if left <= TICK => break,
                None => {}
            }
        }
        !has_answer && self.reader.network.buffers.received() > received
    }

    fn send_requests(&mut self, now: Instant) {
        let reader = &mut *self.reader;
        let may_follow = reader.leaders_only_until.is_none_or(|until| until <= now);
        let mut by_broker = BTreeMap::<Address, Vec<Asked>>::new();
        for (index, cursor) in self.cursors.iter_mut().enumerate() {
            let Some(need) = cursor.need(now) else {
                continue;
            };
            let may_follow = may_follow && matches!(need, Need::Fetch(_));
            match (self.topic).route(cursor.number(), &reader.brokers, may_follow, now) {
                Ok(route) if !reader.network.is_free(route.address, now) => {}
                Ok(route) => by_broker
                    .entry(route.address.clone())
                    .or_default()
                    .push(Asked {
                        index,
                        need,
                        leader_epoch: route.leader_epoch,
                        is_follower: route.is_follower,
                    }),
                Err(_) => self.topic.on_failure(cursor.number()),
            }
        }
        if (self.topic).needs_refresh(reader.network.settings.metadata_max_age, now)
            && let Some(address) = (reader.network)
                .for_metadata(reader.brokers.values().chain(&reader.bootstrap), now)
                .cloned()
        {
            by_broker.remove(&address);
            self.topic.on_requested(now);
            self.send(address, Request::Metadata, Vec::new());
        }
        for (address, mut asked) in by_broker {
            let is_fetch = |asked: &Asked| matches!(asked.need, Need::Fetch(_));
            if !asked.iter().all(is_fetch) {
                asked.retain(|asked| !is_fetch(asked));
            }
            asked.sort_unstable_by_key(|asked| self.cursors[asked.index].turn);
            asked.truncate(MAX_PARTITIONS_PER_REQUEST);
            let request = self.request(&asked, may_follow);
            self.send(address, request, asked);
        }
    }

    /// The request for partitions that all need the same kind.
    fn request(&self, asked: &[Asked], with_rack: bool) -> Request {
        let most_bytes = self.reader.network.settings.partition_max_bytes as u64;
        let (mut partitions, mut epochs) = (Vec::new(), Vec::new());
        for asked in asked {
            let cursor = &self.cursors[asked.index];
            let bytes_left = self
                .topic
                .sample
                .as_ref()
                .map(|sample| cursor.bytes_left(sample));
            let bytes = bytes_left.unwrap_or(most_bytes).max(MIN_PARTITION_BYTES);
            match asked.need {
                Need::Fetch(offset) => partitions.push(
                    FetchPartition::default()
                        .with_partition(cursor.number())
                        .with_current_leader_epoch(asked.leader_epoch)
                        .with_fetch_offset(offset)
                        .with_partition_max_bytes(bytes.min(most_bytes) as i32),
                ),
                Need::EndOfEpoch(epoch) => epochs.push(
                    OffsetForLeaderPartition::default()
                        .with_partition(cursor.number())
                        .with_current_leader_epoch(asked.leader_epoch)
                        .with_leader_epoch(epoch),
                ),
            }
        }
        if !epochs.is_empty() {
            return Request::EpochEnds(epochs);
        }
        Request::Fetch {
            topic_id: self.topic.id,
            partitions,
            with_rack,
        }
    }

    fn send(&mut self, address: Address, request: Request, partitions: Vec<Asked>) {
        for asked in &partitions {
            self.cursors[asked.index].is_requested = true;
        }
        let sent = Sent {
            scan: self.reader.scans,
            topic: self.name.clone(),
            partitions,
        };
        (self.reader.network).send(address, self.name.clone(), request, sent);
    }

    fn on_answer(&mut self, answer: Answer<Sent>, now: Instant) {
        let Answer { tag, response, .. } = answer;
        let is_own = tag.scan == self.reader.scans;
        let asked = if is_own { &tag.partitions[..] } else { &[] };
        for asked in asked {
            self.cursors[asked.index].is_requested = false;
        }
        match response {
            Ok(Response::Metadata(metadata)) => self.on_metadata(&tag.topic, Ok(metadata), now),
            Err(error) if is_own && asked.is_empty() => {
                self.on_metadata(&tag.topic, Err(error), now);
            }
            _ if !is_own => {}
            Err(error) => self.on_errors(asked, &error, now),
            Ok(Response::Fetch(response)) if response.error_code != 0 => {
                self.on_errors(asked, &Error::Code(response.error_code), now);
            }
            Ok(Response::Fetch(response)) => self.on_fetch(asked, response, now),
            Ok(Response::OversizedFetch(response)) => {
                self.on_oversized_fetch(asked, &response, now);
            }
            Ok(Response::EpochEnds(ends)) => {
                for asked in asked {
                    let cursor = &mut self.cursors[asked.index];
                    let end = ends
                        .iter()
                        .flatten()
                        .find(|end| end.partition == cursor.number());
                    if let Err(error) = cursor.on_end_of_epoch(end) {
                        self.on_error(asked, error, now);
                    }
                }
            }
        }
    }

    fn on_metadata(
        &mut self,
        topic: &TopicName,
        answer: Result<MetadataResponse, Error>,
        now: Instant,
    ) {
        if *topic != self.name {
            return;
        }
        self.topic.update(answer, &mut self.reader.brokers, now);
        if let Some(error) = self
            .topic
            .error
            .as_ref()
            .filter(|error| !error.is_retriable())
        {
            for cursor in &mut self.cursors {
                cursor.fail(error.clone());
            }
        }
    }

    fn on_errors(&mut self, asked: &[Asked], error: &Error, now: Instant) {
        for asked in asked {
            self.on_error(asked, error.clone(), now);
        }
    }

    fn on_error(&mut self, asked: &Asked, error: Error, now: Instant) {
        let cursor = &mut self.cursors[asked.index];
        self.topic.on_failure(cursor.number());
        if asked.is_follower {
            self.reader.leaders_only_until = Some(now + FOLLOWER_BACKOFF);
        }
        cursor.on_error(error, now);
    }

    /// The partition that a part of a response is about, if it still wants that part.
    fn expecting<'a>(&self, asked: &'a [Asked], partition: i32) -> Option<&'a Asked> {
        asked.iter().find(|asked| {
            let cursor = &self.cursors[asked.index];
            cursor.number() == partition
                && matches!(asked.need, Need::Fetch(at) if cursor.expects(at))
        })
    }

    fn on_fetch(&mut self, asked: &[Asked], response: FetchResponse, now: Instant) {
        let mut has_whole_batch = false;
        let mut cut_off = None;
        for data in response
            .responses
            .into_iter()
            .flat_map(|topic| topic.partitions)
        {
            let Some(asked) = self.expecting(asked, data.partition_index) else {
                // What it was sent may be why the others got little or nothing.
                has_whole_batch = true;
                continue;
            };
            let cursor = &mut self.cursors[asked.index];
            match cursor.on_fetched(data, asked.is_follower) {
                Ok(Fetched::Batches(batches)) if batches.is_cut_off() => cut_off = Some(asked),
                Ok(Fetched::Batches(batches)) => {
                    has_whole_batch = true;
                    self.turns += 1;
                    cursor.turn = self.turns;
                    if let Some(extent) = batches.extent() {
                        cursor.on_queued(extent.offsets.end);
                        self.topic.sample = Some(extent);
                    }
                    self.queued.push_back((asked.index, batches));
                }
                Ok(Fetched::Follower(broker)) => {
                    self.topic.prefer_follower(cursor.number(), broker, now);
                }
                Ok(Fetched::Nothing) => {}
                Err(error) => self.on_error(asked, error, now),
            }
        }
        if has_whole_batch {
            return;
        }
        // Kafka sends at least one whole batch, however large. A server that does not would never be read.
        if let Some(asked) = cut_off {
            let why = "the broker answers a fetch with less than one record batch";
            self.cursors[asked.index].fail(Error::Unsupported(why.into()));
        }
        for asked in asked {
            self.turns += 1;
            let cursor = &mut self.cursors[asked.index];
            cursor.turn = self.turns;
            if cursor.last_error.is_none() {
                cursor.wait(TICK, now);
            }
        }
    }

    /// Fails the partition whose record batch made the response too large. It is the first with any data.
    fn on_oversized_fetch(&mut self, asked: &[Asked], response: &FetchResponse, now: Instant) {
        let limit = self.reader.network.settings.max_response_bytes;
        let mut partitions = response
            .responses
            .iter()
            .flat_map(|topic| &topic.partitions);
        let first = partitions.find_map(|data| {
            let head = data.records.as_ref().filter(|head| !head.is_empty())?;
            Some((self.expecting(asked, data.partition_index), head))
        });
        let error = match first {
            Some((None, _)) => return,
            Some((Some(asked), head)) => {
                let cursor = &mut self.cursors[asked.index];
                match decode::too_large(head, cursor.position(), limit) {
                    Some(error) => return cursor.fail(error),
                    None => {
                        "a record batch is larger than receive.message.max.bytes, and has no valid header"
                    }
                }
            }
            None => "a response with no record batch is larger than receive.message.max.bytes",
        };
        self.on_errors(asked, &Error::Unsupported(error.into()), now);
    }

    /// Fails the ranges that are still open, each with what has held it up.
    pub fn time_out(&mut self) {
        let (reader, now) = (&mut *self.reader, Instant::now());
        for cursor in self.cursors.iter_mut().filter(|cursor| cursor.is_open) {
            let route = self
                .topic
                .route(cursor.number(), &reader.brokers, true, now);
            let error = match route {
                Ok(route) => {
                    if route.is_follower {
                        reader.leaders_only_until = Some(now + FOLLOWER_BACKOFF);
                    }
                    (reader.network.error(route.address).cloned())
                        .or_else(|| cursor.last_error.take())
                        .unwrap_or_else(|| {
                            route
                                .address
                                .unreachable("the broker sent no records in time")
                        })
                }
                Err(ResponseError::UnknownTopicOrPartition) if reader.brokers.is_empty() => {
                    let silent =
                        || Error::Unreachable("no bootstrap server answered in time".into());
                    self.topic.error.clone().unwrap_or_else(silent)
                }
                Err(code) => self.topic.error.clone().unwrap_or(code.into()),
            };
            self.topic.on_failure(cursor.number());
            cursor.fail(error);
        }
        self.close();
    }

    /// How far each range has got, and the error that ended it early.
    pub fn progress(&self) -> impl Iterator<Item = (Progress, Option<&Error>)> {
        (self.cursors.iter()).map(|cursor| (cursor.progress, cursor.failure.as_ref()))
    }

    /// Whether the visitor has ended every range.
    pub fn was_stopped(&self) -> bool {
        self.was_stopped
    }

    /// The most memory that responses and decompressed records have taken in this scan, in bytes.
    pub fn memory_peak(&self) -> u64 {
        self.reader.network.buffers.peak() + self.reader.decoder.memory() as u64
    }
}

impl Drop for Scan<'_> {
    fn drop(&mut self) {
        self.close();
        self.reader.decoder.shrink();
        self.reader.network.buffers.shrink();
        let topic = std::mem::take(&mut self.topic);
        self.reader.topics.insert(self.name.clone(), topic);
    }
}
