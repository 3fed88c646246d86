//! A Protobuf job whose schema is in a ConfigMap.

use kit::Message;
use serde_json::json;

use crate::harness::{Fixture, api};

#[test]
fn a_job_waits_for_its_schema_and_takes_up_an_edit_with_no_restart() {
    let fixture = Fixture::new("protobuf");
    let schema = json!({"configMapRef": {"name": "schemas", "key": "order.proto"}});
    let spec = json!({"format": {"type": "Protobuf", "schema": schema}});
    let job = fixture.job("orders", 1, spec);
    let put_schema = |field: &str| {
        let text = format!("syntax = \"proto3\";\nmessage Order {{ {field}; }}");
        api::apply(&json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"name": "schemas", "namespace": fixture.namespace},
            "data": {"order.proto": text},
        }));
    };
    // The first message is empty, since Protobuf writes no zero.
    let messages = (0..100).map(|id| Message::new(if id == 0 { vec![] } else { vec![8, id] }));
    job.topic().produce(messages);
    let message = job.wait_stalled("SchemaInvalid");
    assert!(message.contains("there is no ConfigMap"), "{message}");

    put_schema("long id = 1");
    let pods = job.wait_pods(1);
    job.wait("the compiler's error", |status| {
        status["conditions"].to_string().contains("order.proto:2:")
    });

    put_schema("int64 id = 1");
    // A change to the pod makes the kubelet update its mounts now, and not within a minute.
    fixture.kubectl(&["annotate", "pods", "--all", "edited=true"]);
    job.wait_rows(0..100);
    job.wait_ready();
    assert_eq!(job.wait_pods(1), pods);
}
