//! Integration tests: the real binary, between real Kafka and a stand-in warehouse.

mod audit;
mod bad_rows;
mod check;
mod compaction;
mod docs;
mod doris;
mod examples;
mod fetching;
mod formats;
mod handover;
mod harness;
mod import;
mod in_doubt;
mod kafka_edges;
mod layering;
mod loading;
mod many_tables;
mod outcomes;
mod peek;
mod readers;
mod replay;
mod security;
mod servers;
mod shared_client;
mod stale_entries;
mod stand_in;
mod starrocks;
mod start_from_group;
mod stored;

// The release for `in_doubt` and `outcomes`, which `starrocks` includes a second time.
use kit::default_release as release;
