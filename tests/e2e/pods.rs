//! Where loader pods run, and how they are edited and evicted under load.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use standin::{Call, Effect, Fault};

use crate::harness::{
    Fixture, Traffic,
    api::{self, collection, matches, text},
};

#[test]
fn pods_are_evicted_and_edited_under_load_and_the_same_manifest_again_changes_nothing() {
    let fixture = Fixture::new("template");
    let jobs = [fixture.draft("orders")];
    let [job] = &jobs;
    job.create_topic(4);
    job.create_table();
    let apply = |template: Value| {
        let manifest = job.manifest(json!({"desiredConcurrency": 2, "podTemplate": template}));
        api::try_run("kubectl", &["apply", "-f", "-"], &manifest.to_string())
    };
    apply(Value::Null).unwrap();
    // So that a batch is nearly always open.
    let slow = Fault::before(Call::Commit, Effect::Delay(Duration::from_secs(1)));
    fixture.warehouse.inject(slow);
    let traffic = Traffic::start(&jobs, 0);
    traffic.wait_loading();

    let evicted = job.wait_pods(2).pop_first().unwrap();
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": evicted}});
    let path = format!(
        "{}/{evicted}/eviction",
        collection("Pod", &fixture.namespace)
    );
    api::post(&path, &eviction);
    let before = job.wait_pods(2);
    assert!(!before.contains(&evicted));

    for (bad, words) in [
        (json!({"labels": {"team": "a b"}}), "\"a b\""),
        (
            json!({"tolerations": [{"key": "a", "operator": "Like"}]}),
            " tolerations[0].operator",
        ),
        (
            json!({"resources": {"limits": {"memory": "1GB"}}}),
            "resources.limits.memory",
        ),
        (
            json!({"resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}}),
            "cpu limit",
        ),
    ] {
        apply(bad).unwrap();
        let message = job.wait_stalled("InvalidSpec");
        assert!(
            message.contains("spec.podTemplate") && message.contains(words),
            "{message}"
        );
    }
    for (forbidden, words) in [
        (
            json!({"labels": {"routineload.dev/job": "other"}}),
            "the operator's to set",
        ),
        (
            json!({"annotations": {"routineload.dev/config": "{}"}}),
            "the operator's to set",
        ),
        (json!({"image": "mine"}), "unknown field"),
        (json!({"hostNetwork": true}), "unknown field"),
    ] {
        let refusal = apply(forbidden).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
    assert_eq!(job.wait_pods(2), before);

    let linux = json!({"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]});
    let required = json!({"nodeSelectorTerms": [{"matchExpressions": [linux]}]});
    let template = json!({
        "labels": {"team": "shop"},
        "annotations": {"example.com/owner": "shop"},
        "resources": {"requests": {"memory": "32Mi"}, "limits": {"memory": "600Mi"}},
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
    });
    apply(template.clone()).unwrap();
    job.wait_ready();
    let after = job.wait_pods(2);
    assert!(after.is_disjoint(&before));
    let charts_cpu = json!({"requests": {"cpu": "10m"}});
    let wanted = json!({
        "metadata": {"labels": template["labels"], "annotations": template["annotations"]},
        "spec": {
            "affinity": template["affinity"],
            "containers": [{"resources": api::merged(template["resources"].clone(), charts_cpu)}],
        },
    });
    assert!(
        job.pods().iter().all(|pod| matches(pod, &wanted)),
        "{:?}",
        job.pods()
    );

    let generations = || {
        [api::get(&job.path()), fixture.list("Deployment").remove(0)]
            .map(|object| object["metadata"]["generation"].clone())
    };
    let applied = generations();
    assert!(apply(template).unwrap().contains("unchanged"));
    traffic.wait_loading();
    traffic.finish();
    assert_eq!((generations(), job.wait_pods(2)), (applied, after));
    fixture.wait_no_open_transaction();
}

/// A Node with no kubelet, and a taint that keeps other tests' pods off.
struct Node(String);

impl Node {
    fn new(fixture: &Fixture, cores: u32) -> Self {
        let name = format!("{}-{cores}", fixture.namespace);
        let node = api::apply(&json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "pool": fixture.namespace}},
            "spec": {"taints": [{"key": "pool", "effect": "NoSchedule"}]},
        }));
        let room = json!({"cpu": cores, "memory": format!("{cores}Gi"), "pods": 10});
        let path = api::path_of(&node);
        api::patch(
            &format!("{path}/status"),
            &json!({"status": {"allocatable": room}}),
        );
        Self(path)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        api::delete(&self.0);
    }
}

#[test]
fn pods_spread_over_the_nodes_that_the_template_chooses() {
    let fixture = Fixture::new("spread");
    // By room alone, both pods would go to the large one.
    let _nodes = [1, 64].map(|cores| Node::new(&fixture, cores));
    let template = json!({
        "nodeSelector": {"pool": fixture.namespace},
        "tolerations": [{"operator": "Exists"}],
        "resources": {"requests": {"cpu": "500m", "memory": "512Mi"}},
    });
    let job = fixture.job(
        "orders",
        2,
        json!({"desiredConcurrency": 2, "podTemplate": template}),
    );
    let nodes = job.wait("both pods to have a node", |_| {
        let pods = job.pods();
        let nodes = pods
            .iter()
            .map(|pod| text(&pod["spec"]["nodeName"]).to_owned());
        let nodes: Vec<_> = nodes.filter(|node| !node.is_empty()).collect();
        (nodes.len() == 2).then_some(nodes)
    });
    let expected = [1, 64].map(|cores| format!("{}-{cores}", fixture.namespace));
    assert_eq!(BTreeSet::from_iter(nodes), expected.into());
}
