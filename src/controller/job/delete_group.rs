//! `deletionPolicy: Delete`: removes a deleted job's consumer group.
//!
//! There is no finalizer, since one that nobody removes would hang the deletion of its namespace.
//! So this runs once the job has gone, and whatever goes wrong leaves the progress in place.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::ListParams};
use routineload_core::{
    ByTopic, Fault, Handling, Reason,
    checkpoint::marker::{Marker, destination_name},
};

use super::{render, secrets};
use crate::{
    api::{self, RoutineLoadJob, job::DeletionPolicy},
    controller::{
        conditions::{KubeEvent, Note},
        context::Context,
        kube_api::{self, describe, with_timeout},
        tenancy,
    },
    kafka::{AdminClient, JobTopics},
};

/// How long to keep trying: a loader's shutdown, its session timeout, and some more for an unreachable Kafka.
const TIMEOUT: Duration = Duration::from_mins(3);
const INTERVAL: Duration = Duration::from_secs(2);

/// The group to delete with this job, if any. A job that never started may be naming another job's group.
pub fn group_to_delete(job: &RoutineLoadJob) -> Option<&str> {
    let keeps_pods = job.finalizers().iter().any(|name| name == "orphan");
    let status = job.status.as_ref()?;
    let is_to_be_deleted =
        job.spec.deletion_policy == DeletionPolicy::Delete && status.start.is_some() && !keeps_pods;
    status.group_id.as_deref().filter(|_| is_to_be_deleted)
}

pub async fn run(context: Arc<Context>, job: RoutineLoadJob, group: String) {
    let event = match delete(&context, &job, &group).await {
        Ok(()) => {
            let message = format!("Consumer group {group} is deleted, as deletionPolicy says.");
            KubeEvent::Normal(Note::new("ProgressDeleted", message))
        }
        Err(fault) => {
            let cause = fault.message.trim_end_matches('.');
            let message = format!(
                "Consumer group {group} is kept: {cause}. Delete it with Kafka's tools, or let it expire."
            );
            KubeEvent::Warning(Note::new("ProgressKept", message))
        }
    };
    kube_api::publish_event(&context.client, &job, event).await;
}

async fn delete(context: &Context, job: &RoutineLoadJob, group: &str) -> Result<(), Fault> {
    let deadline = Instant::now() + TIMEOUT;
    let mut kafka = None;
    loop {
        let attempt = async {
            // First, since the job's Secrets may be about to go too.
            let admin = match kafka.clone() {
                Some(admin) => admin,
                None => kafka.insert(connect(context, job, group).await?).clone(),
            };
            check_no_successor(context, job, group)?;
            check_pods_left(context, job).await?;
            check_markers(context, &admin, job).await?;
            admin.delete_group().await
        };
        match attempt.await {
            Err(fault) if fault.handling() != Handling::Stall && Instant::now() < deadline => {}
            outcome => return outcome,
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn connect(
    context: &Context,
    job: &RoutineLoadJob,
    group: &str,
) -> Result<AdminClient, Fault> {
    let namespace = api::job_id(job).namespace;
    let source = api::source(&job.spec, group.into())?;
    let secrets = secrets::read(&context.client, &namespace, source.secret_names()).await?;
    let mut source = api::resolve_source_secrets(&source, &namespace, &secrets)?;
    context.account_tokens.fill(&namespace, &mut source).await?;
    AdminClient::connect(&source)
}

/// Fails if another job needs the group. A job is renamed by giving the new one the old one's group, or by having it start from that group.
fn check_no_successor(context: &Context, job: &RoutineLoadJob, group: &str) -> Result<(), Fault> {
    let jobs = context.jobs.state();
    let successor = jobs.iter().flat_map(|other| &other.resource).find(|other| {
        api::job_id(other) != api::job_id(job)
            && needs_group(other, group)
            && tenancy::share_kafka(job, other)
    });
    successor.map_or(Ok(()), |successor| {
        let message = format_args!("job {} names it", api::job_id(successor));
        Err(Fault::new(Reason::GroupInUse, message))
    })
}

fn needs_group(job: &RoutineLoadJob, group: &str) -> bool {
    let source = &job.spec.source;
    let has_started = job.status.as_ref().is_some_and(|s| s.start.is_some());
    source.group_id.as_deref() == Some(group)
        || (!has_started && source.start_from_group.as_deref() == Some(group))
}

/// Fails while the job has pods. An empty group is not enough: a loader may be between two memberships.
async fn check_pods_left(context: &Context, job: &RoutineLoadJob) -> Result<(), Fault> {
    let id = api::job_id(job);
    let pods = Api::<Pod>::namespaced(context.client.clone(), &id.namespace);
    let of_job = ListParams::default().labels(&render::selector(&id.name));
    match with_timeout(pods.list_metadata(&of_job)).await {
        Ok(pods) if pods.items.is_empty() => Ok(()),
        Ok(_) => Err(Fault::new(Reason::PodsNotReady, "its pods have not left")),
        Err(error) => Err(Fault::new(Reason::KubernetesRefused, describe(&error))),
    }
}

/// Fails unless the markers are this job's. The group may have passed to another table's job while this one was suspended.
async fn check_markers(
    context: &Context,
    admin: &AdminClient,
    job: &RoutineLoadJob,
) -> Result<(), Fault> {
    if job.spec.only_topic().is_none() {
        let target = context.target(&job.spec.target.name);
        let plan = api::plan(job, context.authorize(job, target.as_deref())?, "")?;
        let topics = JobTopics::find(admin, &plan, &ByTopic::new(), &BTreeSet::new()).await?;
        let mut faults = topics
            .topics
            .into_values()
            .filter_map(|topic| topic.state.err());
        return faults
            .find(|fault| fault.reason == Reason::GroupHasOtherDestination)
            .map_or(Ok(()), Err);
    }
    let partitions = match admin.topic().await {
        Err(fault) if fault.reason == Reason::TopicNotFound => return Ok(()),
        topic => topic?.partitions,
    };
    let own = destination_name(&api::destination(job));
    for (partition, stored) in admin.committed_offsets(partitions).await? {
        if let Some(marker) = Marker::read(partition, &stored)?.filter(|m| m.destination != own) {
            let message = format_args!("it holds the progress of {}", marker.destination);
            return Err(Fault::new(Reason::GroupHasOtherDestination, message));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::examples::job;

    #[test]
    fn a_group_is_needed_by_a_job_that_has_yet_to_start_from_it() {
        let needs = |start| {
            let spec = json!({"source": {"startFromGroup": "g"}});
            needs_group(&job(json!({"spec": spec, "status": {"start": start}})), "g")
        };
        assert!(needs(json!(null)));
        assert!(!needs(json!({"partitions": 1})));
    }

    #[test]
    fn only_a_started_job_that_asks_for_it_and_takes_its_pods_along_loses_its_group() {
        let doomed = |policy, start, finalizers| {
            group_to_delete(&job(json!({
                "metadata": {"finalizers": finalizers},
                "spec": {"deletionPolicy": policy},
                "status": {"groupId": "g", "start": start},
            })))
            .is_some()
        };
        let started = || json!({"partitions": 1});
        assert!(doomed(Some("Delete"), started(), ["foregroundDeletion"]));
        assert!(!doomed(None, started(), ["foregroundDeletion"]));
        assert!(!doomed(Some("Delete"), json!(null), ["foregroundDeletion"]));
        assert!(!doomed(Some("Delete"), started(), ["orphan"]));
    }
}
