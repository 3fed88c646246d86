//! What TLS to Kafka costs each of the two readers.

use kit::SecuredBroker;
use serde_json::{Value, json};

use crate::{
    measure::{Run, Spread, heading, repeat},
    ours::Job,
    shapes::{Feed, PARTITIONS, WIDE},
};

pub fn run() {
    heading(&[
        "Topic",
        "Reader",
        "Kafka",
        "1,000 rows per CPU-second",
        "Peak MiB",
    ]);
    let kafka = SecuredBroker::shared();
    let feed = Feed::json(WIDE, WIDE.rows / 3);
    let topic = feed.produce_on(&kafka.broker, PARTITIONS);
    for reader in ["Auto", "Librdkafka"] {
        for (name, broker, tls) in [
            ("plain", kafka.broker.address(), Value::Null),
            (
                "TLS",
                kafka.broker.listener("TLS"),
                json!({"caSecretRef": {"name": "ca"}}),
            ),
        ] {
            let runs = repeat(|| {
                let source = json!({"brokers": [broker], "tls": tls, "reader": reader});
                let mut job = Job::new(feed, &topic).with(json!({"source": source}));
                let secret = json!({"ca.crt": kafka.cluster_ca.certificate});
                job.manifest.secrets.insert("ca".into(), secret);
                job.catch_up(feed.shape.rows, &[])
            });
            let rate = Spread::of(&runs, |run| {
                feed.shape.rows as f64 / 1000.0 / run.cpu.as_secs_f64()
            });
            let peak = Spread::of(&runs, Run::peak_mib).most;
            println!("| {feed} | {reader} | {name} | {rate} | {peak:.0} |");
        }
    }
    topic.delete();
}
