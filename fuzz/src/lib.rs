//! The checks that the fuzz targets run, which are the same files that the property tests use.
//!
//! The statement parser is included by path, because depending on the `routineload` crate would
//! build Kafka's and Kubernetes's clients too.

#[path = "../../crates/fetch/src/decode/tests/invariants.rs"]
pub mod batch_invariants;
#[path = "../../crates/format/src/tests/invariants.rs"]
pub mod format_invariants;
#[path = "../../src/import/parse/mod.rs"]
pub mod parse;
#[path = "../../src/import/tests/parse_invariants.rs"]
pub mod parse_invariants;
#[path = "../../crates/format/src/tests/protobuf_invariants.rs"]
pub mod protobuf_invariants;

// The invariants import what they check from the root of the crate that compiles them.
pub use routineload_fetch::{Error, decode};
pub use routineload_format::{EncodeError, Encoder, Router, Target};
