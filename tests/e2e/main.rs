//! Cluster tests: the chart, the operator and its pods on a real Kubernetes cluster, with real Kafka and a
//! stand-in warehouse. `make e2e` runs them, and they fail anywhere else. `harness` explains how to write
//! one.

mod bad_rows;
mod cdc;
mod check;
mod clusters;
mod deletion;
mod duplicates;
mod faults;
mod gitops;
mod harness;
mod loading;
mod logins;
mod manual;
mod many_tables;
mod monitoring;
mod on_call;
mod pods;
mod progress;
mod protobuf;
mod replay;
mod schema;
mod security;
mod slots;
mod survival;
mod takeover;
mod upgrade;
mod warnings;
