//! The Kafka clients. This is the only module that uses librdkafka.
//!
//! A loader reads with three kinds of client:
//!
//! - The [`GroupMember`] owns partitions and commits offsets, but never fetches.
//! - A [`Reader`] fetches exact offset ranges for one busy lane, and belongs to no group.
//! - The [`AdminClient`] looks up topics, offsets and groups. In the operator, admin clients share their
//!   connections.
//!
//! `docs/performance.md` has the measurements behind that split. [`DlqProducer`] writes dead letters.

mod admin;
mod aws;
mod compaction;
mod config;
mod context;
mod dlq_producer;
mod errors;
mod ffi;
#[cfg(feature = "kafka-security")]
mod kerberos;
mod member;
mod oauth;
mod offsets;
mod overlap;
mod reader;
mod security;
mod start;
mod token_refresher;
mod topics;

pub use admin::{AdminClient, CleanupPolicy, blocking};
pub use dlq_producer::{DeliveryError, DlqProducer};
pub use member::{GroupEvent, GroupMember, Requester};
pub use oauth::TokenSource;
pub use overlap::{overlaps, overlaps_except};
pub use reader::{Cause, RangeFailure, RangeProgress, Reader, Scan, end_of_record_batch};
pub use routineload_core::topic::{Flow, Polled};
pub use start::{all_watermarks, first_start, initialize_offsets, initialize_offsets_for};
pub use topics::{FoundTopic, JobTopics, TopicState};
