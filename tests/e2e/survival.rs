//! The operator survives a malformed resource, the loss of its leader and a restart of the API server.

use std::{net::TcpStream, time::Instant};

use kit::{PATIENCE, eventually};
use serde_json::{Value, json};

use crate::harness::{
    Fixture, Job, Traffic,
    api::{self, text},
    operator,
};

const CLUSTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/hack/cluster.sh");

/// A job with a value that the CRD of a later release allows, and that this operator cannot read.
fn apply_malformed(job: &Job) {
    let values = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/delivery/enum";
    let patch = json!([{"op": "add", "path": format!("{values}/-"), "value": "Later"}]).to_string();
    let crd = "crd/routineloadjobs.routineload.dev";
    api::run("kubectl", &["patch", crd, "--type=json", "--patch", &patch]);
    eventually("the CRD to allow it", PATIENCE, || {
        api::try_apply(&job.manifest(json!({"delivery": "Later"})))
    });
}

/// Gives the job a field that the CRD of a later release has.
fn add_later_field(job: &Job) {
    let pointer = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/later";
    let patch = json!([{"op": "add", "path": pointer, "value": {"type": "string"}}]).to_string();
    let crd = "crd/routineloadjobs.routineload.dev";
    api::run("kubectl", &["patch", crd, "--type=json", "--patch", &patch]);
    eventually("the CRD to allow it", PATIENCE, || {
        api::try_patch(&job.path(), &json!({"spec": {"later": "Ignore"}}))
    });
}

/// Prints how long it took.
fn wait_successor(former: &Value, since: Instant, what: &str) {
    eventually("another leader", PATIENCE, || {
        operator::leader().is_some_and(|name| name != former["metadata"]["name"])
    });
    println!("takeover after {what}: {:.1?}", since.elapsed());
}

fn signal(pod: &Value, name: &str) {
    let container = text(&pod["status"]["containerStatuses"][0]["containerID"]);
    api::run(CLUSTER, &["signal", name, container]);
}

/// The API server is down until this is dropped.
struct Outage;

impl Outage {
    fn begin() -> Self {
        api::run(CLUSTER, &["api", "stop"]);
        Self
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        operator::while_without_roles(|| drop(api::run(CLUSTER, &["api", "start"])));
    }
}

/// A new generation is Ready only once a leader watches jobs and hears from their loaders.
fn wait_followed(job: &Job, priority: u32) {
    job.edit(json!({ "priority": priority }));
    job.wait_ready();
}

fn stop_leader_cleanly() {
    let leader = operator::pod();
    let since = Instant::now();
    api::delete(&operator::pod_path(&leader));
    wait_successor(&leader, since, "a clean stop");
}

#[test]
fn a_standby_takes_over_beside_a_malformed_job_and_outlasts_the_api_server() {
    let fixture = Fixture::alone("standby");
    let jobs = [fixture.job("orders", 1, json!({}))];
    let [job] = &jobs;
    let malformed = fixture.draft("malformed");
    let traffic = Traffic::start(&jobs, 0);
    apply_malformed(&malformed);
    operator::scale(2);
    job.wait_ready();
    let pods = job.wait_pods(1);
    let message = malformed.wait_stalled("InvalidSpec");
    assert!(message.contains("spec.delivery"), "{message}");
    add_later_field(job);
    let message = job.wait_stalled("InvalidSpec");
    assert!(message.contains("spec.later"), "{message}");
    job.edit(json!({"later": null}));

    // The next leader finds the malformed job in its first list.
    stop_leader_cleanly();
    wait_followed(job, 11);

    drop(Outage::begin());
    wait_followed(job, 12);
    traffic.finish();
    assert_eq!(job.wait_pods(1), pods);
}

#[test]
#[ignore = "waits out several leases; run it with `make failover`"]
fn failover_interrupts_no_loading() {
    let fixture = Fixture::alone("failover");
    let jobs = [fixture.job("orders", 1, json!({}))];
    let [job] = &jobs;
    let traffic = Traffic::start(&jobs, 0);
    traffic.wait_loading();
    let pods = job.wait_pods(1);
    // The second is a rolling update of a leader and its standby.
    for _ in 0..2 {
        operator::deploy(operator::CHART, json!({"operator": {"replicas": 2}}));
    }
    let mut priority = 10;
    let mut wait_heard = |since: Instant| {
        priority += 1;
        wait_followed(job, priority);
        println!("  and an edit is Ready after {:.1?}", since.elapsed());
    };

    let since = Instant::now();
    stop_leader_cleanly();
    wait_heard(since);
    operator::wait_for_pods(2);

    let leader = operator::pod();
    let since = Instant::now();
    signal(&leader, "SIGKILL");
    println!("SIGKILL, with a restart of the container");
    wait_heard(since);

    // A stopped process takes no SIGTERM, so the kubelet kills it with its lease held.
    let leader = operator::pod();
    let since = Instant::now();
    signal(&leader, "SIGSTOP");
    api::delete(&format!(
        "{}?gracePeriodSeconds=0",
        operator::pod_path(&leader)
    ));
    wait_successor(&leader, since, "SIGKILL, with the loss of the pod");
    wait_heard(since);
    operator::wait_for_pods(2);

    // Its pod stays listed and ready, as that of a node that has died does.
    let leader = operator::pod();
    let since = Instant::now();
    signal(&leader, "SIGSTOP");
    wait_successor(&leader, since, "a freeze");
    wait_heard(since);
    signal(&leader, "SIGCONT");
    let metrics = format!("{}:8080/proxy/metrics", operator::pod_path(&leader));
    eventually("the former leader's series to go", PATIENCE, || {
        let page = api::get_text(&metrics);
        page.contains("routineload_leader 0") && !page.contains(&fixture.namespace)
    });

    let slots = format!("{}:8081", text(&operator::pod()["status"]["podIP"]));
    let outage = Outage::begin();
    eventually("the leader to stand by", PATIENCE, || {
        TcpStream::connect(&slots).is_err()
    });
    traffic.wait_loading();
    drop(outage);
    println!("the API server is back");
    wait_heard(Instant::now());

    traffic.finish();
    let loads = fixture.warehouse.loads();
    let gaps = loads.windows(2).map(|two| two[1].started - two[0].started);
    println!(
        "longest time between two loads: {:.1?}",
        gaps.max().unwrap()
    );
    assert_eq!(job.wait_pods(1), pods);
    fixture.wait_no_open_transaction();
}
