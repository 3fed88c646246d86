//! What clusters differ in: IPv6, OpenShift's rule for owner references, and the labels that their policies ask for.

use std::fs;

use kit::{PATIENCE, eventually};
use serde_json::{Value, json};

use crate::harness::{
    Fixture,
    api::{self, collection, items, text},
    operator,
};

/// Waits until the pod accepts a connection on `port` at its link-local IPv6 address, the only one that it has here.
fn connect_by_ipv6(pod: &Value, port: u16) {
    let ip = text(&pod["status"]["podIP"]);
    std::net::TcpStream::connect((ip, port)).unwrap();
    let neighbour = api::run("ip", &["-json", "neighbour", "show", ip]);
    let neighbour: Value = serde_json::from_str(&neighbour).unwrap();
    let mac: Vec<_> = text(&neighbour[0]["lladdr"])
        .split(':')
        .map(|byte| u8::from_str_radix(byte, 16).unwrap())
        .collect();
    // The kernel derives the address from the MAC address, by EUI-64.
    let mut address = [0; 16];
    address[..2].copy_from_slice(&[0xfe, 0x80]);
    address[8..].copy_from_slice(&[
        mac[0] ^ 2,
        mac[1],
        mac[2],
        0xff,
        0xfe,
        mac[3],
        mac[4],
        mac[5],
    ]);
    let interfaces = fs::read_to_string("/proc/net/if_inet6").unwrap();
    let bridge = interfaces
        .lines()
        .find(|line| line.ends_with("cni0"))
        .unwrap();
    let index = u32::from_str_radix(bridge.split(' ').nth(1).unwrap(), 16).unwrap();
    let address = std::net::SocketAddrV6::new(address.into(), port, 0, index);
    eventually(&format!("a connection to {address}"), PATIENCE, || {
        std::net::TcpStream::connect(address)
    });
}

/// The test cluster has OpenShift's admission plugin, `OwnerReferencesPermissionEnforcement`.
#[test]
fn pods_listen_on_ipv6_and_a_job_adopts_what_an_earlier_one_left() {
    let fixture = Fixture::new("adopt");
    let job = fixture.draft("orders");
    job.create_topic(1);
    job.create_table();
    let spec = json!({"source": {"topic": null, "topics": [job.topic_name()]}});
    job.apply(spec.clone());
    job.produce(0..10);
    job.wait_rows(0..10);
    job.wait_pods(1);
    connect_by_ipv6(&job.pods()[0], 8080);
    connect_by_ipv6(&operator::pod(), 8080);
    connect_by_ipv6(&operator::pod(), 8081);

    fixture.kubectl(&["delete", "rlj/orders", "--cascade=orphan"]);
    fixture.kubectl(&["scale", "deployment/orders-loader", "--replicas=0"]);
    job.apply(spec);
    job.wait_ready();
    job.produce(10..20);
    job.wait_rows(0..20);
    let uid = &api::get(&job.path())["metadata"]["uid"];
    for (kind, name) in [
        ("Deployment", "orders-loader"),
        ("ConfigMap", "orders-topics"),
    ] {
        let object = api::get(&format!("{}/{name}", collection(kind, &fixture.namespace)));
        assert_eq!(
            &object["metadata"]["ownerReferences"][0]["uid"], uid,
            "{name}"
        );
    }
}

#[test]
fn the_chart_takes_labels_and_annotations_and_keeps_its_own() {
    let _fixture = Fixture::bare("labels");
    let given = json!({"team": "data", "cost": "7", "app.kubernetes.io/name": "x", "routineload.dev/leader": "routineload"});
    let values = json!({"operator": {
        "labels": {"owner": "platform"},
        "podLabels": given,
        "serviceAccount": {"annotations": {"example.com/role": "loader"}},
    }});
    let template = ["template", "labels", operator::CHART, "--values", "-"];
    let yaml = api::try_run("helm", &template, &values.to_string()).unwrap();
    let dry_run = ["create", "--dry-run=client", "-o", "json", "-f", "-"];
    let objects = api::try_run("kubectl", &dry_run, &yaml).unwrap();
    let objects = serde_json::Deserializer::from_str(&objects).into_iter();
    let objects = Value::Array(objects.map(Result::unwrap).collect());
    let find = |kind| items(&objects).iter().find(|o| o["kind"] == kind).unwrap();

    let account = &find("ServiceAccount")["metadata"];
    assert_eq!(account["annotations"]["example.com/role"], "loader");
    let deployment = find("Deployment");
    assert_eq!(deployment["metadata"]["labels"]["owner"], "platform");
    let labels = &deployment["spec"]["template"]["metadata"]["labels"];
    let wanted = json!({"team": "data", "cost": "7", "app.kubernetes.io/name": "routineload", "routineload.dev/leader": null});
    assert!(api::matches(labels, &wanted), "{labels}");
}
