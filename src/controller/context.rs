//! The state that the controllers of all jobs and targets share.

use std::sync::Arc;

use futures::FutureExt;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Namespace};
use kube::{
    Client, ResourceExt,
    runtime::reflector::{ObjectRef, Store},
};
use routineload_core::{Fault, config::plan::JobId};

use super::{
    Metrics, Settings,
    account_tokens::AccountTokens,
    deleted_jobs::DeletedJobs,
    rollout_limiter::RolloutLimiter,
    slots::SlotService,
    spec_versions::SpecVersions,
    tenancy,
    warehouses::Warehouses,
    watched::{WatchedJob, WatchedTarget},
};
use crate::api::{self, LoadTarget, RoutineLoadJob};

/// The clients, settings and watch caches that every controller uses.
pub struct Context {
    pub client: Client,
    pub settings: Settings,
    pub slots: SlotService,
    pub metrics: Metrics,
    pub warehouses: Warehouses,
    pub account_tokens: AccountTokens,
    pub deleted_jobs: DeletedJobs,
    pub rollout_limiter: RolloutLimiter,
    pub spec_versions: SpecVersions,
    pub jobs: Store<WatchedJob>,
    pub targets: Store<WatchedTarget>,
    pub namespaces: Store<Namespace>,
    pub deployments: Store<Deployment>,
}

impl Context {
    pub fn job(&self, id: &JobId) -> Option<Arc<WatchedJob>> {
        self.jobs
            .get(&ObjectRef::new(&id.name).within(&id.namespace))
    }

    pub fn target(&self, name: &str) -> Option<Arc<WatchedTarget>> {
        self.targets.get(&ObjectRef::new(name))
    }

    pub fn jobs_of(&self, target: &str) -> Vec<Arc<WatchedJob>> {
        self.jobs.state_filter(|job| {
            job.resource
                .as_ref()
                .is_ok_and(|job| job.spec.target.name == target)
        })
    }

    /// The target that the job names, if the job's namespace may use it.
    pub fn authorize<'a>(
        &self,
        job: &RoutineLoadJob,
        named: Option<&'a WatchedTarget>,
    ) -> Result<&'a LoadTarget, Fault> {
        let namespace = self
            .namespaces
            .get(&ObjectRef::new(&api::job_id(job).namespace));
        let labels = namespace.as_ref().map(|namespace| namespace.labels());
        tenancy::authorized_target(job, named, labels)
    }

    /// Whether every watch has finished its first list.
    pub fn is_synced(&self) -> bool {
        self.jobs.wait_until_ready().now_or_never().is_some()
            && self.targets.wait_until_ready().now_or_never().is_some()
            && self.namespaces.wait_until_ready().now_or_never().is_some()
            && self.deployments.wait_until_ready().now_or_never().is_some()
    }
}
