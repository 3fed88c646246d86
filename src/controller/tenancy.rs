//! Whether a job may use its target and its consumer group, decided from the resources alone.

use std::collections::BTreeMap;

use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use routineload_core::{Fault, JobPlan, Reason};

use crate::{
    api::{self, LoadTarget, RoutineLoadJob},
    controller::watched::WatchedTarget,
};

/// The job's target, if it exists and allows a namespace with these labels.
///
/// A namespace that the watch has yet to show is not allowed, even by a selector that only excludes.
pub fn authorized_target<'a>(
    job: &RoutineLoadJob,
    target: Option<&'a WatchedTarget>,
    namespace_labels: Option<&BTreeMap<String, String>>,
) -> Result<&'a LoadTarget, Fault> {
    let name = &job.spec.target.name;
    let target = target.filter(|target| target.metadata.deletion_timestamp.is_none());
    let target = target.ok_or_else(|| {
        Fault::new(
            Reason::TargetNotFound,
            format_args!("there is no LoadTarget {name}"),
        )
    })?;
    let target = target.resource.as_ref().map_err(Fault::clone)?;
    let why = match namespace_selector(target)? {
        Some(selector)
            if selector.selects_all() || namespace_labels.is_some_and(|l| selector.matches(l)) =>
        {
            return Ok(target);
        }
        Some(selector) => format!("admits only namespaces with {selector}"),
        None => "has no namespaceSelector".into(),
    };
    let namespace = api::job_id(job).namespace;
    Err(Fault::new(
        Reason::NamespaceNotAllowed,
        format_args!("namespace {namespace} may not use LoadTarget {name}, which {why}"),
    ))
}

pub fn namespace_selector(target: &LoadTarget) -> Result<Option<Selector>, Fault> {
    let selector = target.spec.namespace_selector.clone();
    selector
        .map(Selector::try_from)
        .transpose()
        .map_err(|error| {
            let name = target.name_any();
            Fault::new(
                Reason::InvalidSpec,
                format_args!("spec.namespaceSelector of LoadTarget {name}: {error}"),
            )
        })
}

/// Fails if the job could name the operator's own ServiceAccount for its pods.
pub fn check_service_account(job: &RoutineLoadJob, operator_namespace: &str) -> Result<(), Fault> {
    let template = job.spec.pod_template.as_ref();
    let names_one = template.is_some_and(|template| template.service_account_name.is_some());
    if names_one && api::job_id(job).namespace == operator_namespace {
        return Err(Fault::new(
            Reason::InvalidSpec,
            "spec.podTemplate.serviceAccountName: cannot be set in the operator's namespace; move the job to another",
        ));
    }
    Ok(())
}

/// A cheap filter, which every job with this group passes, and few others.
pub fn may_have_group(job: &RoutineLoadJob, group: &str) -> bool {
    match &job.spec.source.group_id {
        Some(given) => given == group,
        None => job
            .metadata
            .name
            .as_ref()
            .is_some_and(|name| group.ends_with(name)),
    }
}

pub fn share_kafka(job: &RoutineLoadJob, other: &RoutineLoadJob) -> bool {
    let mut brokers = other.spec.source.brokers.iter();
    brokers.any(|broker| job.spec.source.brokers.contains(broker))
}

/// Fails unless the group belongs to this job. Of jobs with one group on one Kafka, the one that has started keeps it, or else the oldest.
///
/// `others` are the jobs with the same group id that may use their targets. Where two jobs reach one Kafka by different
/// addresses, the check of the group's members finds the clash instead.
pub fn check_group(
    job: &RoutineLoadJob,
    plan: &JobPlan,
    others: &[&RoutineLoadJob],
) -> Result<(), Fault> {
    let rank = |job: &RoutineLoadJob| {
        let started = job.status.as_ref().is_some_and(|s| s.start.is_some());
        (!started, job.creation_timestamp(), api::job_id(job))
    };
    let conflicting = others.iter().filter(|other| share_kafka(job, other));
    match conflicting.map(|other| rank(other)).min() {
        Some(first) if first < rank(job) => Err(Fault::new(
            Reason::GroupInUse,
            format_args!(
                "consumer group {} belongs to job {}",
                plan.source.group_id, first.2
            ),
        )
        .with_advice(
            "To replace that job, delete it. Otherwise give this job a source.groupId of its own.",
        )),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::examples::{job, target_json};
    use routineload_core::config::plan::example;

    #[expect(clippy::needless_pass_by_value, reason = "tests pass literals")]
    fn admission(selector: Value) -> Result<(), Reason> {
        let target = target_json(json!({"spec": {"namespaceSelector": selector}}));
        let target = serde_json::from_value(target).unwrap();
        let labels = [("team".to_owned(), "shop".to_owned())].into();
        let started = authorized_target(&job(json!({})), Some(&target), Some(&labels));
        started.map(drop).map_err(|fault| fault.reason)
    }

    #[test]
    fn only_a_matching_selector_allows_a_namespace() {
        assert_eq!(admission(json!({})), Ok(()));
        assert_eq!(admission(json!({"matchLabels": {"team": "shop"}})), Ok(()));
        let refused = Err(Reason::NamespaceNotAllowed);
        assert_eq!(admission(json!({"matchLabels": {"team": "hr"}})), refused);
        assert_eq!(admission(Value::Null), refused);
        let broken = json!({"matchExpressions": [{"key": "team", "operator": "Like"}]});
        assert_eq!(admission(broken), Err(Reason::InvalidSpec));
    }

    #[test]
    fn no_job_names_a_service_account_beside_the_operators() {
        let named = job(json!({"spec": {"podTemplate": {"serviceAccountName": "routineload"}}}));
        assert!(check_service_account(&named, "shop").is_err());
        assert_eq!(check_service_account(&named, "routineload"), Ok(()));
        assert_eq!(check_service_account(&job(json!({})), "shop"), Ok(()));
    }

    fn made(name: &str, second: u32, broker: &str, started: bool) -> RoutineLoadJob {
        let start = started.then(|| json!({"partitions": 1}));
        job(json!({
            "metadata": {"name": name, "creationTimestamp": format!("2026-01-01T00:00:{second:02}Z")},
            "spec": {"source": {"brokers": [broker]}},
            "status": {"start": start},
        }))
    }

    #[expect(clippy::needless_pass_by_value, reason = "tests pass literals")]
    fn keepers(jobs: [RoutineLoadJob; 2]) -> Vec<String> {
        let all = jobs.each_ref();
        let keeps = |job: &&RoutineLoadJob| check_group(job, &example(), &all).is_ok();
        all.into_iter()
            .filter(keeps)
            .map(kube::ResourceExt::name_any)
            .collect()
    }

    #[test]
    fn one_job_keeps_a_shared_group() {
        assert_eq!(
            keepers([made("a", 2, "k:1", false), made("b", 1, "k:1", false)]),
            ["b"]
        );
        assert_eq!(
            keepers([made("a", 1, "k:1", false), made("b", 1, "k:1", false)]),
            ["a"]
        );
        assert_eq!(
            keepers([made("a", 2, "k:1", true), made("b", 1, "k:1", false)]),
            ["a"]
        );
    }

    #[test]
    fn one_group_name_on_two_kafkas_is_no_clash() {
        assert_eq!(
            keepers([made("a", 2, "k:1", true), made("b", 1, "other:1", true)]),
            ["a", "b"]
        );
    }
}
