//! The ways in which encoding a message can fail.

use std::fmt;

use routineload_core::{Fault, config::writer_schema::SchemaId, ddl::SourceSchema};

use crate::json;

/// The `expect` message for writes to a `Vec`.
pub const IN_MEMORY: &str = "writing to a vector cannot fail";

/// Why a message produced no rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EncodeError {
    /// The message cannot be loaded, for this reason. The job's error policy decides what happens to it.
    BadRow(String),
    /// The message needs the schema with this id. Fetch it, pass it to [`crate::Encoder::add_schema`], and retry.
    NeedsSchema(SchemaId),
    /// The message is valid, but the job or its table must change before it can load. This is never a bad row.
    Halt(Fault),
    /// The encoder needs more information. Supply it and retry. Only [`crate::Purpose::Load`] causes this.
    Needs(Prerequisite),
    /// The table must be created or altered to hold rows of this schema. Retry with an encoder for the new table.
    NeedsTableChange(Box<SourceSchema>),
}

/// Information from outside a message that the encoder needs before it can decide what to do with the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prerequisite {
    /// The table's schema, freshly read. Pass it to [`crate::Encoder::confirm_table`].
    CurrentSchema,
    /// The change events around the job's committed offsets. Pass them to [`crate::Encoder::set_sample`].
    StreamSample,
    /// The [`crate::MAX_TOMBSTONE_DISTANCE`] messages before this one. Encode them with [`crate::Purpose::Lookback`].
    EarlierMessages,
}

#[cold]
pub fn bad_row<T>(reason: impl fmt::Display) -> Result<T, EncodeError> {
    Err(EncodeError::BadRow(reason.to_string()))
}

impl From<json::SyntaxError> for EncodeError {
    #[cold]
    fn from(error: json::SyntaxError) -> Self {
        Self::BadRow(error.to_string())
    }
}
