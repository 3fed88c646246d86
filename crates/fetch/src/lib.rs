//! Reads offset ranges from Kafka by sending Fetch requests itself.
//!
//! It reads data only: it joins no group and commits nothing. It starts no thread for a broker, lends out each
//! record from the buffer that it arrived in, and decompresses a piece at a time.
//!
//! [`decode`] has no I/O. The rest gets record batches to it.
//!
//! This crate is a part of the `routineload` binary, and may change in any release.

mod connection;
mod cursor;
pub mod decode;
mod error;
mod metadata;
mod network;
mod requests;
mod response;
mod sasl;
mod scan;
mod scram;
mod settings;

pub use error::Error;
pub use scan::{Reader, Scan};
pub use settings::{AddressFamily, BearerToken, Sasl, Settings};
