//! The operator.
//!
//! [`supervisor`] watches the cluster, and runs one controller task for each job and each target. A
//! reconcile observes, decides in pure code, applies, and reports. It never waits for Kafka or the
//! warehouse: its [`poller`] does that, so a dead broker delays neither other jobs nor `suspend`.

mod account_tokens;
mod conditions;
mod context;
mod deleted_jobs;
mod job;
mod kube_api;
pub mod leader;
pub(crate) mod metrics;
mod poller;
mod rollout_limiter;
pub mod slots;
mod spec_versions;
mod supervisor;
mod target;
mod tenancy;
mod tick;
mod warehouse_cache;
mod warehouses;
mod watched;

use std::time::Duration;

use k8s_openapi::api::core::v1::ResourceRequirements;
pub use metrics::Metrics;
pub use supervisor::run;
use url::Url;

/// The operator's settings, from its flags.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The operator's namespace, which holds the Secrets that targets name.
    pub namespace: String,
    /// The name of the Lease by which the operator's pods elect a leader, if they do.
    pub lease: Option<String>,
    /// The least time between two status writes that only refresh figures.
    pub status_interval: Duration,
    pub loader: LoaderSettings,
    pub rollout: RolloutSettings,
}

/// How many jobs restart at once when the operator has changed.
#[derive(Clone, Copy, Debug)]
pub struct RolloutSettings {
    pub jobs_at_once: u16,
    /// How long one job's restart may hold up the next.
    pub timeout: Duration,
}

/// What all loader pods have in common.
#[derive(Clone, Debug)]
pub struct LoaderSettings {
    pub image: String,
    pub pull_policy: String,
    /// The names of Secrets in each job's namespace.
    pub pull_secrets: Vec<String>,
    pub resources: ResourceRequirements,
    /// Where the loaders reach [`slots::SlotService`].
    pub operator_url: Url,
}
