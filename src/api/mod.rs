//! The custom resources, RoutineLoadJob and LoadTarget, and their conversion to a
//! [`JobPlan`](routineload_core::JobPlan).
//!
//! A plan is a job's validated settings, with defaults applied, in the form that a loader uses. Each part of a
//! spec has a `plan` method that converts it to its counterpart in [`routineload_core::config`].
//!
//! Doc comments on the types that derive `JsonSchema` become the CRDs' descriptions, which `kubectl explain`
//! shows, so they are written for users. Notes for developers on those types are plain `//` comments. After a
//! change, run `make generate`.

#![allow(
    clippy::duplicated_attributes,
    reason = "printer columns of one type each repeat that type"
)]

mod config_map;
pub mod crd;
pub mod errors;
#[cfg(test)]
pub mod examples;
#[cfg(test)]
mod generated;
pub mod job;
pub mod manifests;
mod plan;
pub mod pod;
mod position;
pub mod replay;
pub mod routing;
pub mod rows;
mod rules;
mod rules_check;
mod secret;
pub mod security;
pub mod service_account;
pub mod status;
pub mod target;
mod topics;
pub mod units;

use std::fmt::Display;

use routineload_core::{Fault, Reason};

pub use config_map::{config_map_not_found, schema_files};
pub use job::RoutineLoadJob;
pub use plan::{destination, endpoints, group_id, job_id, plan, source};
pub use secret::{
    SecretData, SecretRef, Secrets, ca_bundle, credentials, resolve_secrets,
    resolve_source_secrets, secret_not_found,
};
pub use target::LoadTarget;

/// The API group of both custom resources.
pub const GROUP: &str = "routineload.dev";

/// Returns an `InvalidSpec` fault that names the field and says what is wrong with it.
fn invalid(field: impl Display, why: impl Display) -> Fault {
    Fault::new(Reason::InvalidSpec, format_args!("{field}: {why}"))
}
