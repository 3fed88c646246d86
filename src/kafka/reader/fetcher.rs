//! The librdkafka client behind a [`Reader`](super::librdkafka::Reader). It starts and stops fetching partitions, and
//! returns messages without copying them.
//!
//! It calls librdkafka's batch API directly, because the `rdkafka` crate allocates for every message, drops the
//! offset from end-of-partition events, and drops the partition from errors.
#![allow(unsafe_code)]

use std::{
    collections::BTreeMap,
    ffi::{CStr, c_void},
    ptr,
    time::Duration,
};

use rdkafka::{
    bindings as sys,
    consumer::{BaseConsumer, Consumer},
    types::{RDKafkaErrorCode as Code, RDKafkaRespErr},
};
use routineload_core::{
    Fault, Offset, Partition,
    config::plan::Source,
    topic::{Header, Record, RecordExtras},
};

use crate::kafka::{
    config::consumer_config,
    context::{ErrorContext, serve_events},
    errors::{from_code, from_error},
    ffi::{OwnedPtr, c_string},
};

/// The properties that limit a reader's memory. All partitions share one queue, so the limit does not depend on
/// their number.
pub const MEMORY_PROPERTIES: [&str; 3] = [
    "fetch.max.bytes",
    "queued.max.messages.kbytes",
    "queued.min.messages",
];
const MESSAGES_PER_POLL: usize = 1024;
const ACTION: &str = "to make a reader";

/// The settings that librdkafka cannot change in a running client. Changing one takes a new [`Fetcher`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The value of `fetch.max.bytes`, from which the queue's two limits are derived. The job's own properties
    /// override all three.
    pub fetch_bytes: u64,
    /// Whether librdkafka emits statistics, which [`Fetcher::positions`] needs. They cost CPU for each of the
    /// topic's partitions.
    pub statistics: bool,
}

/// A consumer that belongs to no group, and fetches the partitions of one topic at a time into a single queue.
pub struct Fetcher {
    // These two are declared before the client so that they are dropped first.
    queue: OwnedPtr<sys::rd_kafka_queue_t>,
    topic: OwnedPtr<sys::rd_kafka_topic_t>,
    consumer: BaseConsumer<ErrorContext>,
    pub settings: Settings,
}

impl Fetcher {
    pub fn connect(source: &Source, settings: Settings) -> Result<Self, Fault> {
        let bytes = settings.fetch_bytes;
        let limits = [
            bytes,
            (bytes / 256).max(512),
            (bytes / 50).clamp(2000, 20_000),
        ];
        let limits = limits.map(|limit| limit.to_string());
        let mut defaults = vec![
            ("fetch.queue.backoff.ms", "2"),
            // Only ranges that are known to exist are read, and a long poll would delay the next batch's first
            // fetch.
            ("fetch.wait.max.ms", "10"),
        ];
        defaults.extend(
            MEMORY_PROPERTIES
                .into_iter()
                .zip(limits.iter().map(String::as_str)),
        );
        let mut config = consumer_config(source, &defaults)?;
        config
            .set("enable.partition.eof", "true")
            .set("fetch.error.backoff.ms", "100");
        // librdkafka rejects a `fetch.max.bytes` below `message.max.bytes`, although the latter does not limit
        // what a consumer receives.
        if let Some(bytes) = config
            .get("fetch.max.bytes")
            .and_then(|b| b.parse::<u64>().ok())
        {
            config.set(
                "message.max.bytes",
                bytes.clamp(1000, 1_000_000).to_string(),
            );
        }
        if settings.statistics {
            config.set("statistics.interval.ms", "500");
        }
        let consumer: BaseConsumer<ErrorContext> = config
            .create_with_context(ErrorContext::new(source)?)
            .map_err(|error| from_error(&error, ACTION))?;
        let client = consumer.client().native_ptr();
        // SAFETY: the queue is new, and the order of the fields frees it before the client.
        let queue =
            unsafe { OwnedPtr::own(sys::rd_kafka_queue_new(client), sys::rd_kafka_queue_destroy) };
        Ok(Self {
            queue: queue.ok_or_else(|| from_code(Code::Fail, ACTION))?,
            topic: topic_handle(&consumer, &source.topic)?,
            consumer,
            settings,
        })
    }

    /// Makes later calls fetch from another topic. Every partition must be stopped first.
    pub fn set_topic(&mut self, name: &str) -> Result<(), Fault> {
        self.topic = topic_handle(&self.consumer, name)?;
        self.consumer.context().set_topic(name);
        Ok(())
    }

    /// Starts fetching a partition at `offset`, and returns whether that succeeded. If so, the partition must
    /// be stopped before the client is dropped.
    pub fn start(&self, partition: Partition, offset: Offset) -> bool {
        let topic = self.topic.pointer();
        let queue = self.queue.pointer();
        // SAFETY: the handles are alive.
        unsafe { sys::rd_kafka_consume_start_queue(topic, partition.number, offset, queue) == 0 }
    }

    pub fn stop(&self, partition: Partition) {
        // SAFETY: the topic is alive.
        unsafe { sys::rd_kafka_consume_stop(self.topic.pointer(), partition.number) };
    }

    /// Returns the queued messages, up to [`MESSAGES_PER_POLL`]. If there are none, waits up to `wait` for one.
    pub fn receive(&self, wait: Duration) -> Vec<Message> {
        let queue = self.queue.pointer();
        let mut messages = Vec::<Message>::with_capacity(MESSAGES_PER_POLL);
        // SAFETY: a `Message` is a transparent pointer, and librdkafka initializes as many as it reports,
        // within the capacity.
        unsafe {
            let count = sys::rd_kafka_consume_batch_queue(
                queue,
                0,
                messages.as_mut_ptr().cast(),
                MESSAGES_PER_POLL,
            );
            messages.set_len(usize::try_from(count).unwrap_or(0));
            if messages.is_empty() && !wait.is_zero() {
                let first = sys::rd_kafka_consume_queue(
                    queue,
                    wait.as_millis().try_into().unwrap_or(i32::MAX),
                );
                messages.extend(ptr::NonNull::new(first).map(Message));
            }
        }
        messages
    }

    /// Whether a message is from a topic that this client fetched earlier.
    #[inline]
    pub fn is_of_other_topic(&self, message: &sys::rd_kafka_message_t) -> bool {
        message.rkt != self.topic.pointer() && !message.rkt.is_null()
    }

    /// Returns the number of messages in the queue.
    pub fn queued(&self) -> usize {
        // SAFETY: the queue is alive.
        unsafe { sys::rd_kafka_queue_length(self.queue.pointer()) }
    }

    /// Frees the messages that were prefetched.
    pub fn discard_queued(&self) {
        while !self.receive(Duration::ZERO).is_empty() {}
    }

    /// Serves librdkafka's log and statistics events, and gives it a token if one is due.
    pub fn serve_events(&self) {
        serve_events(&self.consumer, drop);
    }

    /// Returns the offset of each partition's next fetch, if statistics have arrived since the last call. Every
    /// message below that offset has been put in the queue.
    pub fn positions(&self) -> BTreeMap<Partition, Offset> {
        self.consumer.context().take_fetch_positions()
    }

    /// Returns the fault for an error code, with its cause if the client has seen one.
    pub fn fault(&self, code: Code, action: impl std::fmt::Display) -> Fault {
        self.consumer.context().explain(from_code(code, action))
    }
}

/// Returns a handle for fetching from a topic. It must be dropped before `consumer`.
fn topic_handle(
    consumer: &BaseConsumer<ErrorContext>,
    name: &str,
) -> Result<OwnedPtr<sys::rd_kafka_topic_t>, Fault> {
    let name = c_string(name).map_err(|code| from_code(code, ACTION))?;
    let client = consumer.client().native_ptr();
    // SAFETY: the client is alive, librdkafka copies the name, and the handle is freed once.
    let handle = unsafe {
        let topic = sys::rd_kafka_topic_new(client, name.as_ptr(), ptr::null_mut());
        OwnedPtr::own(topic, sys::rd_kafka_topic_destroy)
    };
    handle.ok_or_else(|| from_code(Code::InvalidTopic, ACTION))
}

/// An owned librdkafka message, which holds either a record or an error of one partition.
#[repr(transparent)]
pub struct Message(ptr::NonNull<sys::rd_kafka_message_t>);

impl Message {
    #[inline]
    pub fn raw(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: we own the message until drop.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn record(&self) -> Record<'_> {
        let raw = self.raw();
        Record {
            partition: raw.partition.into(),
            offset: raw.offset,
            key: self.bytes(raw.key, raw.key_len),
            value: self.bytes(raw.payload, raw.len),
            extras: self,
        }
    }

    /// Borrows one of the message's buffers. `start` must be a pointer that librdkafka returned for this
    /// message.
    #[expect(
        clippy::unused_self,
        reason = "`self` ties the slice's lifetime to the message"
    )]
    fn bytes(&self, start: *const c_void, length: usize) -> Option<&[u8]> {
        // SAFETY: such a pointer refers to a buffer that lives as long as the message.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
    }
}

impl RecordExtras for Message {
    fn timestamp(&self) -> Option<i64> {
        // SAFETY: the message is alive, and the pointer for the timestamp's type may be null.
        let millis = unsafe { sys::rd_kafka_message_timestamp(self.0.as_ptr(), ptr::null_mut()) };
        (millis >= 0).then_some(millis)
    }

    fn header(&self, index: usize) -> Option<Header<'_>> {
        const OK: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
        let mut headers = ptr::null_mut();
        let mut name = ptr::null();
        let mut value = ptr::null();
        let mut length = 0;
        // SAFETY: the headers belong to the message, and the pointers are read only after success.
        unsafe {
            let found = sys::rd_kafka_message_headers(self.0.as_ptr(), &raw mut headers) == OK
                && sys::rd_kafka_header_get_all(
                    headers,
                    index,
                    &raw mut name,
                    &raw mut value,
                    &raw mut length,
                ) == OK;
            found.then(|| (CStr::from_ptr(name).to_bytes(), self.bytes(value, length)))
        }
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // SAFETY: we own the message, and no borrow of it is left.
        unsafe { sys::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
