//! Turns Kafka messages into the rows of a Stream Load request body, for Doris and StarRocks. It does no I/O.
//!
//! [`Encoder::encode`] takes a message through these steps:
//!
//! | Step | Module | What happens |
//! |---|---|---|
//! | 1 | `encoder` | The message is filtered by its headers and key, and passed to the reader for its format. |
//! | 2 | `readers` | The rows are found in JSON or CSV. Avro and Protobuf are decoded to JSON first. |
//! | 3 | `logical` | Encoded dates, times and decimals are converted to text, if a schema describes them. |
//! | 4 | `changes` | Change events and tombstones become upserts and deletes. |
//! | 5 | `checks` | `select` filters the rows. Unknown fields and unexpected source tables are reported, or halt. |
//! | 6 | `mapping` | Each row's values are matched to columns, by name or by the job's list of fields. |
//! | 7 | `writer` | The row is appended as JSON or CSV, with its metadata columns first. |
//! | 8 | `mapping::row_check` | If necessary, a second pass checks each value against its column's type. |
//!
//! If the job creates or alters its table, `source_schema` then compares the message's own schema with the table's.
//!
//! In a job that routes by message, a [`Router`] first chooses the table, and so the encoder.
//!
//! The caller then passes the body through a [`Compressor`]. `json` and `simd` hold the scanning primitives.
//!
//! A message produces all of its rows or none, their count is exact, and none of its bytes can affect another
//! message's rows. Once the buffers have grown, a message that loads needs no allocation.

#![expect(
    clippy::inline_always,
    reason = "the scanners' helpers run for every value, where a call costs more than their work"
)]

mod changes;
mod checks;
mod encoder;
mod error;
mod json;
mod limits;
mod logical;
mod mapping;
mod prefix;
mod readers;
mod router;
mod rows;
mod simd;
mod source_schema;
#[cfg(test)]
mod tests;
mod text;
mod writer;

pub use self::{
    checks::{
        ADDED_FIELDS, ChangeEvent, MAX_TOMBSTONE_DISTANCE, Observation, Purpose, StreamHistory,
        StreamSample,
    },
    encoder::Encoder,
    error::{EncodeError, Prerequisite},
    readers::check_fixed_schema,
    router::{NeedsSchema, Router, Target, Unrouted},
    writer::Compressor,
};
