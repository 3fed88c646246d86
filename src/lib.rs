//! Kafka to Apache Doris and StarRocks, exactly once, run by a Kubernetes operator.
//!
//! The product is the `routineload` binary. The hidden modules are open to the project's own
//! tests and benchmarks only, and may change in any release.

#[doc(hidden)]
pub mod api;
pub mod cli;
#[doc(hidden)]
pub mod controller;
mod import;
mod init;
#[doc(hidden)]
pub mod kafka;
mod loader;
mod message_router;
mod net;
#[doc(hidden)]
pub mod registry;
#[doc(hidden)]
pub mod telemetry;
#[doc(hidden)]
pub mod warehouse;
mod weak_cache;
