//! A job's progress. Each partition's checkpoint is its committed Kafka offset, with a [`marker`] in
//! the offset's metadata.
//!
//! [`crate::txn`] advances checkpoints while a job loads. This module defines their format, and sets
//! them for a first [`start`], a [`replay`] or a [`backfill`].

pub mod backfill;
pub mod compaction;
pub mod marker;
pub mod other_group;
pub mod overlap;
pub mod placeholder;
pub mod replay;
mod replayed;
pub mod skips;
pub mod start;
pub mod stored_routes;
pub mod table_offsets;
pub mod topics;
mod versioned;
