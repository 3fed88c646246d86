//! The Deployment that runs a job's loaders.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{api::apps::v1::Deployment, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::ResourceExt;
use routineload_core::{
    JobPlan,
    checkpoint::start::Started,
    checkpoint::topics::{RECORD_KEY, record_name},
    config::security::{AWS_AUDIENCE, AWS_TOKEN_FILE_VARIABLE},
    wire::{heartbeat::TOKEN_AUDIENCE, pod_config::PodConfig},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{JOB_LABEL, placement};
use crate::{
    api::{RoutineLoadJob, pod::PodTemplate},
    controller::{LoaderSettings, kube_api::MANAGER},
};

/// The pod annotation that holds the loader's config. Unlike a ConfigMap, it changes together with the image that reads it.
const CONFIG_ANNOTATION: &str = "routineload.dev/config";
/// The Deployment's annotation with the generation of the job that it was made from.
const GENERATION_ANNOTATION: &str = "routineload.dev/job-generation";
/// The Deployment's annotation with a digest of its pod template, which cannot be compared once the API server has filled in its defaults.
const DIGEST_ANNOTATION: &str = "routineload.dev/template-digest";
const SECRETS_DIRECTORY: &str = "/etc/routineload/secrets";
const HTTP_PORT: u16 = 8080;
/// The termination grace period: long enough to finish or abort an open batch and leave the group.
const GRACE_SECONDS: u32 = 60;

pub fn name(job: &str) -> String {
    format!("{job}-loader")
}

pub fn selector(job: &str) -> String {
    format!("{JOB_LABEL}={job}")
}

pub fn pod_config(plan: &JobPlan, started: &Started, secret: &str) -> PodConfig {
    PodConfig {
        plan: plan.clone(),
        started: started.clone(),
        revision: digest(&json!([plan, started, secret])),
    }
}

pub fn digest(value: &Value) -> String {
    let digest = Sha256::digest(value.to_string());
    let hex = digest[..8].iter().map(|byte| format!("{byte:02x}"));
    hex.collect()
}

pub fn deployed_generation(deployment: &Deployment) -> Option<i64> {
    deployment
        .annotations()
        .get(GENERATION_ANNOTATION)?
        .parse()
        .ok()
}

/// Whether applying `wanted` would leave the pods as they are.
pub fn has_same_pods(current: &Deployment, wanted: &Value) -> bool {
    let digest = current.annotations().get(DIGEST_ANNOTATION);
    digest.is_some_and(|digest| wanted["metadata"]["annotations"][DIGEST_ANNOTATION] == **digest)
}

/// The config that a Deployment gives its pods now.
pub fn deployed_config(deployment: &Deployment) -> Option<PodConfig> {
    let template = deployment.spec.as_ref()?.template.metadata.as_ref()?;
    serde_json::from_str(template.annotations.as_ref()?.get(CONFIG_ANNOTATION)?).ok()
}

/// The Deployment's manifest, with only the fields that the operator owns, for server-side apply.
pub fn deployment(
    owner: &OwnerReference,
    config: &PodConfig,
    resource: &RoutineLoadJob,
    replicas: u32,
    settings: &LoaderSettings,
) -> Value {
    let (job, spec) = (&config.plan.id, &resource.spec);
    let labels = BTreeMap::from([
        (JOB_LABEL, job.name.as_str()),
        ("app.kubernetes.io/name", "routineload"),
        ("app.kubernetes.io/component", "loader"),
        ("app.kubernetes.io/managed-by", MANAGER),
    ]);
    let template = spec.pod_template.clone().unwrap_or_default();
    let credentials = &spec.target.secret_ref.name;
    let mut pod = pod(credentials, config.plan.secret_names(), &template, settings);
    if config.plan.topics.is_some() {
        let argument = format!("--topics-file=/etc/routineload/topics/{RECORD_KEY}");
        mount_config_map(&mut pod, "topics", &record_name(&job.name), argument);
    }
    if let Some(config_map) = config.plan.schema_config_map() {
        let argument = "--schema-dir=/etc/routineload/schema".into();
        mount_config_map(&mut pod, "schema", config_map, argument);
    }
    if let Some(account) = &template.service_account_name {
        pod["serviceAccountName"] = json!(account);
    }
    if config.plan.source.aws_service_account().is_some() {
        mount_aws_token(&mut pod);
    }
    for (field, value) in placement::scheduling(&job.name, &template) {
        pod[field] = value;
    }
    // The operator's labels are added last. The schema refuses a clash, but the selector must not rest on which CRD is installed.
    let (mut pod_labels, mut annotations) = (template.labels, template.annotations);
    pod_labels.extend(
        labels
            .iter()
            .map(|(&key, &value)| (key.into(), value.into())),
    );
    annotations.insert(CONFIG_ANNOTATION.into(), json!(config).to_string());
    let pods = json!({"metadata": {"labels": pod_labels, "annotations": annotations}, "spec": pod});
    let generation = resource.metadata.generation.unwrap_or_default().to_string();
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {
            "name": name(&job.name),
            "namespace": job.namespace,
            "labels": labels,
            "annotations": {GENERATION_ANNOTATION: generation, DIGEST_ANNOTATION: digest(&pods)},
            "ownerReferences": [owner],
        },
        "spec": {
            "replicas": replicas,
            "revisionHistoryLimit": 1,
            "selector": {"matchLabels": {JOB_LABEL: job.name}},
            // With no surge, a rollout fits in the quota that the job fits in.
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
            "template": pods,
        },
    })
}

/// Mounts a ConfigMap at `/etc/routineload/VOLUME`, and adds the argument that tells the loader so.
fn mount_config_map(pod: &mut Value, volume: &str, config_map: &str, argument: String) {
    let path = format!("/etc/routineload/{volume}");
    push(pod, "/containers/0/args", argument.into());
    push(
        pod,
        "/containers/0/volumeMounts",
        json!({"name": volume, "mountPath": path, "readOnly": true}),
    );
    push(
        pod,
        "/volumes",
        json!({"name": volume, "configMap": {"name": config_map}}),
    );
}

fn mount_aws_token(pod: &mut Value) {
    const DIRECTORY: &str = "/etc/routineload/aws";
    let variable = json!({"name": AWS_TOKEN_FILE_VARIABLE, "value": format!("{DIRECTORY}/token")});
    push(pod, "/containers/0/env", variable);
    let mount = json!({"name": "aws", "mountPath": DIRECTORY, "readOnly": true});
    push(pod, "/containers/0/volumeMounts", mount);
    let token = json!({"audience": AWS_AUDIENCE, "expirationSeconds": 3600, "path": "token"});
    let projected = json!({"sources": [{"serviceAccountToken": token}]});
    push(
        pod,
        "/volumes",
        json!({"name": "aws", "projected": projected}),
    );
}

/// Appends to the list at this JSON pointer.
fn push(pod: &mut Value, list: &str, item: Value) {
    if let Some(Value::Array(items)) = pod.pointer_mut(list) {
        items.push(item);
    }
}

fn pod(
    credentials: &str,
    secrets: BTreeSet<&str>,
    template: &PodTemplate,
    settings: &LoaderSettings,
) -> Value {
    let mount = |name| json!({"name": name, "mountPath": format!("/etc/routineload/{name}"), "readOnly": true});
    let probe = |path, period, failures| {
        json!({
            "httpGet": {"path": path, "port": "http"},
            "periodSeconds": period,
            "timeoutSeconds": 5,
            "failureThreshold": failures,
        })
    };
    let mut pod = json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{
            "name": "loader",
            "image": settings.image,
            "imagePullPolicy": settings.pull_policy,
            "args": [
                "loader",
                "--config", "/etc/routineload/config/config.json",
                "--login-dir", "/etc/routineload/login",
                "--secrets-dir", SECRETS_DIRECTORY,
                "--operator", settings.operator_url.as_str().trim_end_matches('/'),
                "--token-file", "/etc/routineload/token/token",
            ],
            // With no limit, Kubernetes gives the node's allocatable memory.
            "env": [{"name": "ROUTINELOAD_MEMORY_LIMIT", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1"}}}],
            "ports": [{"name": "http", "containerPort": HTTP_PORT}],
            "startupProbe": probe("/healthz", 1, 120),
            "readinessProbe": probe("/readyz", 5, 3),
            "livenessProbe": probe("/healthz", 20, 9),
            "resources": placement::resources(&settings.resources, template.resources.as_ref()),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
            "volumeMounts": [mount("config"), mount("login"), mount("token")],
        }],
        "volumes": [
            {"name": "config", "downwardAPI": {"items": [{
                "path": "config.json",
                "fieldRef": {"fieldPath": format!("metadata.annotations['{CONFIG_ANNOTATION}']")},
            }]}},
            {"name": "login", "secret": {"secretName": credentials, "items": [
                {"key": "username", "path": "username"},
                {"key": "password", "path": "password"},
            ]}},
            // This token is valid for the operator only: the API server refuses this audience.
            {"name": "token", "projected": {"sources": [{"serviceAccountToken": {
                "audience": TOKEN_AUDIENCE,
                "expirationSeconds": 3600,
                "path": "token",
            }}]}},
        ],
    });
    if !settings.pull_secrets.is_empty() {
        let names = settings.pull_secrets.iter();
        pod["imagePullSecrets"] = names.map(|name| json!({"name": name})).collect();
    }
    // Each Secret is mounted whole, since the tools that write them add and remove keys.
    for (index, secret) in secrets.into_iter().enumerate() {
        let (name, path) = (
            format!("secret-{index}"),
            format!("{SECRETS_DIRECTORY}/{secret}"),
        );
        let mount = json!({"name": name, "mountPath": path, "readOnly": true});
        push(&mut pod, "/containers/0/volumeMounts", mount);
        push(
            &mut pod,
            "/volumes",
            json!({"name": name, "secret": {"secretName": secret}}),
        );
    }
    pod
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::api::examples::job;
    use routineload_core::config::plan::example;

    pub fn started() -> Started {
        Started {
            replays: Vec::new(),
            topic_id: Some("t1".into()),
            partitions: 4,
        }
    }

    pub fn rendered(config: &PodConfig, replicas: u32) -> Value {
        rendered_with(config, replicas, Value::Null)
    }

    #[expect(clippy::needless_pass_by_value, reason = "tests pass literals")]
    fn rendered_with(config: &PodConfig, replicas: u32, template: Value) -> Value {
        let settings = LoaderSettings {
            image: "routineload:1".into(),
            pull_policy: "IfNotPresent".into(),
            pull_secrets: vec!["registry".into()],
            resources: k8s_openapi::api::core::v1::ResourceRequirements::default(),
            operator_url: "http://routineload.system.svc:8081".parse().unwrap(),
        };
        deployment(
            &OwnerReference::default(),
            config,
            &job(json!({"metadata": {"generation": 1}, "spec": {"podTemplate": template}})),
            replicas,
            &settings,
        )
    }

    #[test]
    fn every_field_is_one_that_kubernetes_knows_and_the_config_reads_back() {
        let config = pod_config(&example(), &started(), "login");
        let value = rendered(&config, 3);
        let typed: Deployment = serde_json::from_value(value.clone()).unwrap();
        assert_eq!(json!(typed), value);
        assert_eq!(deployed_config(&typed), Some(config));
    }

    #[test]
    fn a_pod_template_adds_to_our_labels_and_annotations_and_changes_none() {
        let config = pod_config(&example(), &started(), "login");
        let given = json!({
            "labels": {JOB_LABEL: "other", "team": "shop"},
            "annotations": {CONFIG_ANNOTATION: "{}", "note": "mine"},
        });
        let mut expected = rendered(&config, 1);
        let metadata = &mut expected["spec"]["template"]["metadata"];
        metadata["labels"]["team"] = json!("shop");
        metadata["annotations"]["note"] = json!("mine");
        assert_eq!(rendered_with(&config, 1, given)["spec"], expected["spec"]);
    }

    #[test]
    fn each_secret_is_mounted_by_its_name() {
        let mut plan = example();
        plan.rows.format = routineload_core::config::rows::Format::Avro(
            routineload_core::config::writer_schema::Registry {
                credentials: Some(routineload_core::config::security::FromSecret::named(
                    "schemas",
                )),
                ..routineload_core::config::writer_schema::Registry::at(
                    "http://registry:8081".parse().unwrap(),
                )
            },
        );
        let deployment = rendered(&pod_config(&plan, &started(), "login"), 1);
        let pod = &deployment["spec"]["template"]["spec"];
        let last = |list: &Value| list.as_array().unwrap().last().unwrap().clone();
        let (volume, mount) = (
            last(&pod["volumes"]),
            last(&pod["containers"][0]["volumeMounts"]),
        );
        assert_eq!(volume["secret"]["secretName"], "schemas");
        assert_eq!(volume["name"], mount["name"]);
        assert_eq!(mount["mountPath"], format!("{SECRETS_DIRECTORY}/schemas"));
    }

    #[test]
    fn scaling_leaves_the_pods_as_they_are() {
        let config = pod_config(&example(), &started(), "login");
        let template = |replicas| rendered(&config, replicas)["spec"]["template"].take();
        assert_eq!(template(1), template(5));
    }

    #[test]
    fn the_revision_follows_the_plan_the_start_and_the_secrets_name() {
        let (plan, mut edited) = (example(), example());
        edited.batch.max_rows = 1;
        let restarted = Started {
            topic_id: Some("t2".into()),
            ..started()
        };
        let revisions = [
            pod_config(&plan, &started(), "login"),
            pod_config(&plan, &started(), "login"),
            pod_config(&edited, &started(), "login"),
            pod_config(&plan, &restarted, "login"),
            pod_config(&plan, &started(), "other"),
        ]
        .map(|config| config.revision);
        assert_eq!(revisions[0], revisions[1]);
        assert_eq!(std::collections::BTreeSet::from(revisions).len(), 4);
    }
}
