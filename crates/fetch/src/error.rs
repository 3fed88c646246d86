//! Why a partition cannot be read.

use std::{ops::Range, time::Duration};

use kafka_protocol::ResponseError;
use routineload_core::{Fault, Offset};

/// An error of one partition's read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A broker cannot be reached, has closed the connection, or does not answer.
    #[error("{0}")]
    Unreachable(String),
    /// A broker answered with this error code.
    #[error("error code {0}")]
    Code(i16),
    #[error("the broker throttles this client by a fetch quota, for {} ms at a time", .0.as_millis())]
    Throttled(Duration),
    /// A broker refused the SASL credentials.
    #[error("{0}")]
    Authentication(String),
    /// No bearer token could be had.
    #[error(transparent)]
    Token(Fault),
    /// The broker or its data needs something that this reader lacks, and that another client may have.
    #[error("{0}")]
    Unsupported(String),
    /// These offsets lie in a record batch that is corrupt or too large.
    #[error("{why}")]
    Unreadable { offsets: Range<Offset>, why: String },
    /// The log was truncated at `end`, below what had been read of it, and has grown again.
    #[error("the log was truncated at offset {end}")]
    Truncated { end: Offset },
}

impl Error {
    /// Whether a later request may succeed, after new metadata or on a new connection.
    pub(crate) fn is_retriable(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::Throttled(_) => true,
            Self::Code(code) => ResponseError::try_from_code(*code).is_some_and(|error| {
                error.is_retriable() || error == ResponseError::BrokerNotAvailable
            }),
            _ => false,
        }
    }
}

impl From<ResponseError> for Error {
    fn from(error: ResponseError) -> Self {
        Self::Code(error.code())
    }
}
