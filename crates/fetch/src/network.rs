//! A reader's connections, and the requests that are in flight on them. It runs on the caller's thread, and only
//! while it is called.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use kafka_protocol::messages::TopicName;
use tokio::runtime::{Builder, Runtime};

use crate::{
    Error, Settings,
    connection::{Address, Connection},
    requests::{self, Request, Response},
    response::Buffers,
};

/// Sends each broker one request at a time. Each request carries a `T`, which comes back with the answer.
pub struct Network<T> {
    pub settings: Arc<Settings>,
    pub buffers: Arc<Buffers>,
    nodes: BTreeMap<Address, Node>,
    in_flight: FuturesUnordered<BoxFuture<'static, (Answer<T>, Option<Connection>)>>,
    arrived: VecDeque<(Answer<T>, Option<Connection>)>,
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
}

/// One address of a broker.
#[derive(Default)]
struct Node {
    idle: Option<Connection>,
    is_busy: bool,
    /// The requests that have failed in a row.
    failures: u32,
    retry_at: Option<Instant>,
    /// Why no request may be sent before `retry_at`.
    error: Option<Error>,
    asked_for_metadata_at: Option<Instant>,
}

pub struct Answer<T> {
    pub tag: T,
    pub address: Address,
    pub response: Result<Response, Error>,
}

impl<T: Send + 'static> Network<T> {
    pub fn new(settings: Settings) -> io::Result<Self> {
        // The runtime's only threads are those that resolve host names.
        let runtime = Builder::new_current_thread()
            .enable_all()
            .thread_keep_alive(Duration::from_millis(100))
            .build()?;
        Ok(Self {
            settings: settings.into(),
            buffers: Buffers::new(),
            nodes: BTreeMap::new(),
            in_flight: FuturesUnordered::new(),
            arrived: VecDeque::new(),
            runtime: Some(runtime),
        })
    }

    /// Whether a request may be sent to `address` now.
    pub fn is_free(&self, address: &Address, now: Instant) -> bool {
        let node = self.nodes.get(address);
        node.is_none_or(|node| !node.is_busy && node.retry_at.is_none_or(|at| at <= now))
    }

    /// Why the latest request to `address` failed or was throttled.
    pub fn error(&self, address: &Address) -> Option<&Error> {
        self.nodes.get(address)?.error.as_ref()
    }

    /// The free one of `addresses` that was asked for metadata longest ago, so that a broker that is cut off
    /// from its cluster is not asked again and again.
    pub fn for_metadata<'a>(
        &self,
        addresses: impl Iterator<Item = &'a Address>,
        now: Instant,
    ) -> Option<&'a Address> {
        let free = addresses.filter(|address| self.is_free(address, now));
        free.min_by_key(|address| {
            let node = self.nodes.get(address);
            let is_connected = node.is_some_and(|node| node.idle.is_some());
            (
                node.and_then(|node| node.asked_for_metadata_at),
                !is_connected,
            )
        })
    }

    /// Queues a request to an address that [is free](Self::is_free).
    pub fn send(&mut self, address: Address, topic: TopicName, request: Request, tag: T) {
        let node = self.nodes.entry(address.clone()).or_default();
        node.is_busy = true;
        if matches!(request, Request::Metadata) {
            node.asked_for_metadata_at = Some(Instant::now());
        }
        let (idle, shared) = (
            node.idle.take(),
            (self.settings.clone(), self.buffers.clone()),
        );
        self.in_flight.push(Box::pin(async move {
            let (response, connection) =
                match requests::send(&address, idle, shared, topic, &request).await {
                    Ok((response, connection)) => (Ok(response), connection),
                    Err(error) => (Err(error), None),
                };
            let answer = Answer {
                tag,
                address,
                response,
            };
            (answer, connection)
        }));
    }

    /// Writes the queued requests without waiting, so that the brokers answer while the caller decodes.
    pub fn flush(&mut self) {
        let Some(runtime) = &self.runtime else { return };
        let _context = runtime.enter();
        while let Some(Some(arrived)) = self.in_flight.next().now_or_never() {
            self.arrived.push_back(arrived);
        }
    }

    /// Returns the next answer, if one arrives within `wait`.
    pub fn receive(&mut self, wait: Duration) -> Option<Answer<T>> {
        let (answer, connection) = self.arrived.pop_front().or_else(|| self.wait(wait))?;
        let node = self.nodes.entry(answer.address.clone()).or_default();
        (node.is_busy, node.idle) = (false, connection);
        let (error, delay) = match &answer.response {
            Ok(response) => {
                node.failures = 0;
                let throttle = response.throttle();
                (throttle.map(Error::Throttled), throttle)
            }
            Err(error) => {
                // The first failure may only be an idle connection that the broker has closed.
                let doublings = node.failures.checked_sub(1);
                node.failures += 1;
                let backoff = doublings.map(|n| self.settings.reconnect_backoff * (1 << n.min(10)));
                let longest = self.settings.reconnect_backoff_max;
                (Some(error.clone()), backoff.map(|delay| delay.min(longest)))
            }
        };
        (node.error, node.retry_at) = (error, delay.map(|delay| Instant::now() + delay));
        Some(answer)
    }

    fn wait(&mut self, wait: Duration) -> Option<(Answer<T>, Option<Connection>)> {
        let in_flight = &mut self.in_flight;
        self.runtime.as_ref()?.block_on(async {
            if wait.is_zero() {
                // A timer would sleep for a millisecond. This only asks which sockets are ready.
                tokio::task::yield_now().await;
                return in_flight.next().now_or_never()?;
            }
            let next = async {
                match in_flight.next().await {
                    Some(arrived) => arrived,
                    None => std::future::pending().await,
                }
            };
            tokio::time::timeout(wait, next).await.ok()
        })
    }
}

impl<T> Drop for Network<T> {
    fn drop(&mut self) {
        // Dropping a runtime waits for its name lookups, and so panics in asynchronous code.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
