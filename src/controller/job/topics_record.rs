//! The ConfigMap in which a job with several topics records those that it has started on.
//!
//! It is too large for status. The loaders mount it, so a new topic changes no pod's template.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use routineload_core::{
    Fault, Reason,
    checkpoint::topics::{RECORD_KEY, TopicHistory, record_name},
    config::plan::JobId,
};
use serde_json::json;

use super::JOB_LABEL;
use crate::controller::{
    context::Context,
    kube_api::{MANAGER, describe, with_timeout},
};

/// How soon a ConfigMap that was deleted is written again. No new pod starts without it.
const REWRITE_INTERVAL: Duration = Duration::from_mins(1);

/// One job's record, as it was last read or written. Only the operator's leader writes it.
#[derive(Default)]
pub struct TopicsRecord {
    stored: Option<(TopicHistory, Instant)>,
    /// Whether the ConfigMap has no owner, and so must be written even if it is up to date.
    is_orphan: bool,
}

impl TopicsRecord {
    /// Returns the record, or `None` if the job has none.
    pub async fn read(
        &mut self,
        context: &Context,
        job: &JobId,
    ) -> Result<Option<TopicHistory>, Fault> {
        if self.stored.is_none() {
            let name = record_name(&job.name);
            let found = with_timeout(api(context, job).get_opt(&name)).await;
            let Some(map) = found.map_err(|error| refused("read", &name, &error))? else {
                return Ok(None);
            };
            let uid = context.job(job).and_then(|job| job.uid());
            if !map.labels().contains_key(JOB_LABEL) {
                let message = format_args!("ConfigMap {name} belongs to something else");
                return Err(Fault::new(Reason::NameTaken, message));
            }
            // One that has no owner was restored from a backup, or left behind on purpose.
            if map
                .owner_references()
                .iter()
                .any(|owner| Some(&owner.uid) != uid.as_ref())
            {
                let message = format_args!(
                    "ConfigMap {name} of an earlier job of this name has yet to be deleted"
                );
                return Err(Fault::new(Reason::KubernetesRefused, message));
            }
            let text = map.data.as_ref().and_then(|data| data.get(RECORD_KEY));
            let history = TopicHistory::read(text.map_or("", String::as_str))?;
            self.stored = Some((history, Instant::now()));
            self.is_orphan = map.owner_references().is_empty();
        }
        Ok(self.stored.as_ref().map(|(history, _)| history.clone()))
    }

    /// Writes the record, unless it was lately written as it is.
    pub async fn write(
        &mut self,
        context: &Context,
        job: &JobId,
        history: TopicHistory,
    ) -> Result<(), Fault> {
        let is_stored =
            |(stored, at): &(_, Instant)| *stored == history && at.elapsed() < REWRITE_INTERVAL;
        let owner = context
            .job(job)
            .and_then(|job| job.controller_owner_ref(&()));
        let Some(owner) =
            owner.filter(|_| self.is_orphan || !self.stored.as_ref().is_some_and(is_stored))
        else {
            return Ok(());
        };
        let name = record_name(&job.name);
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {
                "name": name,
                "labels": {JOB_LABEL: job.name, "app.kubernetes.io/managed-by": MANAGER},
                "ownerReferences": [owner],
            },
            "data": {RECORD_KEY: history.to_json()},
        });
        let (api, params) = (api(context, job), PatchParams::apply(MANAGER).force());
        let written = with_timeout(api.patch(&name, &params, &Patch::Apply(manifest))).await;
        written.map_err(|error| refused("write", &name, &error))?;
        self.stored = Some((history, Instant::now()));
        self.is_orphan = false;
        Ok(())
    }
}

fn api(context: &Context, job: &JobId) -> Api<ConfigMap> {
    Api::namespaced(context.client.clone(), &job.namespace)
}

fn refused(verb: &str, name: &str, error: &kube::Error) -> Fault {
    let message = format_args!("cannot {verb} ConfigMap {name}: {}", describe(error));
    Fault::new(Reason::KubernetesRefused, message)
}
