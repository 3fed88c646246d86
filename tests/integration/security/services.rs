//! What Confluent Cloud, Aliyun, Event Hubs and WarpStream ask of a client, against Apache Kafka set up likewise.

use std::{fs, time::Duration};

use kit::{
    Authority, Message, PATIENCE, SecuredBroker, ServiceBroker, TlsListener, WebServer, eventually,
};
use routineload::{api::manifests::Manifests, kafka::Reader};
use routineload_core::OffsetRange;
use serde_json::json;

use super::{Secured, together, trusting};
use crate::harness::{EVENTS, assert_mentions, event};

fn with_password(mut job: Secured, user: &str) -> Secured {
    job.put(
        "kafka-login",
        json!({"username": user, "password": SecuredBroker::PASSWORD}),
    );
    job
}

fn event_hubs() -> Secured {
    with_password(
        Secured::example("event-hubs", "PASSWORD", json!({})),
        "$ConnectionString",
    )
}

#[test]
fn confluent_cloud_gets_its_extensions_from_every_client() {
    let token =
        json!({"access_token": SecuredBroker::token(Duration::from_hours(1)), "expires_in": 3600});
    let server = WebServer::start(move |_| (200, token.to_string()));
    let provider = TlsListener::before(server.address(), &ServiceBroker::shared().ca.server());
    let job = |extensions| {
        let oauth = json!({"tokenUrl": provider.url(), "tls": trusting("kafka-ca"), "extensions": extensions});
        let source = json!({"sasl": {"oauth": oauth}});
        let mut job = Secured::example("confluent-cloud", "CONFLUENT", source);
        job.put(
            "orders-client",
            json!({"clientId": "orders", "clientSecret": "client-secret"}),
        );
        job
    };
    together(&[
        &|| job(json!({})).serves_every_command(),
        &|| {
            let told = job(json!({"logicalCluster": "lkc-other"})).stalls();
            assert_mentions(&told, &["KafkaLoginRefused", "logicalCluster"]);
        },
        &|| {
            let told = job(json!({"auth": "other"})).stalls();
            assert_mentions(&told, &["oauth.extensions.auth", "other than auth"]);
        },
    ]);
}

#[test]
fn without_the_hostname_check_a_certificate_must_still_be_from_the_ca() {
    let job = |tls| {
        with_password(
            Secured::example("aliyun", "MISNAMED", json!({ "tls": tls })),
            "orders",
        )
    };
    together(&[
        &|| job(json!({})).serves_every_command(),
        &|| {
            let told = job(json!({"verifyHostname": null})).stalls();
            assert_mentions(&told, &["KafkaTlsFailed", "not for that host name"]);
        },
        &|| {
            let mut job = job(json!({}));
            job.put(
                "kafka-ca",
                json!({"ca.crt": Authority::generate().certificate}),
            );
            assert_mentions(&job.stalls(), &["KafkaTlsFailed", "not from a trusted CA"]);
            // That was the admin client's refusal. The direct reader checks for itself.
            let manifests = Manifests::parse(&[("job", job.rig.manifest.text())]).unwrap();
            let mut reader = Reader::connect(&manifests.only_job().unwrap().plan.source).unwrap();
            let range = OffsetRange {
                partition: 0.into(),
                start: 0,
                end: 1,
            };
            let why = eventually("rustls to refuse", PATIENCE, || {
                reader
                    .scan(&[range])
                    .poll(Duration::from_secs(2), |_| panic!("a message was read"));
                reader.fallback_reason().map(String::from)
            });
            assert_mentions(&why, &["invalid peer certificate"]);
        },
        &|| {
            let mut job = job(json!({}));
            job.rig
                .edit(json!({"source": {"tls": {"caSecretRef": null}}}));
            assert_mentions(&job.stalls(), &["verifyHostname: false needs caSecretRef"]);
        },
    ]);
}

#[test]
fn dead_letters_are_written_with_the_jobs_codec() {
    let mut job = event_hubs();
    job.rig
        .edit(json!({"metadataColumns": {"batch": "_batch"}}));
    // These are the codecs' numbers in a record batch's attributes, whose low byte is its 23rd.
    for (codec, number) in [(json!("None"), 0), (json!("Gzip"), 1), (json!(null), 3)] {
        let letters = job.add_dead_letter();
        job.rig
            .edit(json!({"errors": {"deadLetterCompression": codec}}));
        job.loads(10);
        let segment = fs::read(ServiceBroker::shared().broker.first_segment(&letters, 0)).unwrap();
        assert_eq!(segment[22] & 7, number, "{codec}");
    }
}

#[test]
fn a_mixed_topic_loads_within_1024_bytes_once_the_job_knows_the_limit() {
    let mut job = event_hubs();
    let tables: Vec<_> = (0..12)
        .map(|number| format!("order_lines_by_warehouse_and_day_of_the_regional_shop_{number}"))
        .collect();
    for table in &tables {
        job.rig
            .warehouse
            .execute(&format!("CREATE TABLE shop.{table} {EVENTS}"));
    }
    let letters = ServiceBroker::shared().broker.topic("orders-dead", 1);
    job.rig.edit(json!({
        "source": {"maxMarkerBytes": null},
        "target": {"table": null},
        "routing": {"by": "Key", "routes": [{"match": "(.+)", "table": "$1"}]},
        "errors": {"deadLetterTopic": letters.name()},
        "metadataColumns": {"batch": "_batch"},
    }));
    job.rig.topic = ServiceBroker::shared().broker.topic("orders", 1);
    job.rig
        .edit(json!({"source": {"topic": job.rig.topic.name()}}));
    let messages = (0..5).flat_map(|id| tables.iter().map(move |table| event(id).key(&**table)));
    job.rig
        .topic
        .produce(messages.chain([Message::new("not JSON").key(&*tables[3])]));
    assert_mentions(
        &job.stalls(),
        &["KafkaRefusedSettings", "source.maxMarkerBytes"],
    );

    job.rig.edit(json!({"source": {"maxMarkerBytes": 1024}}));
    job.succeeds(&["run", "--until-caught-up"]);
    for table in &tables {
        let ids = job
            .rig
            .warehouse
            .integers(&format!("SELECT id FROM shop.{table} ORDER BY id"));
        assert_eq!(ids, [0, 1, 2, 3, 4], "{table}");
    }
    assert_eq!(letters.read().len(), 1);
}

#[test]
fn loaders_with_different_suffixes_share_a_group_and_one_that_cannot_be_sent_is_refused() {
    let mut job = with_password(
        Secured::example("warpstream", "PASSWORD", json!({})),
        "orders",
    );
    let first = job.spawn(&["run"]);
    job.feed(10..20);
    job.rig
        .edit(json!({"source": {"clientIdSuffix": "warpstream_az=us-east-1b"}}));
    let second = job.rig.start();
    eventually("both loaders to be members", PATIENCE, || {
        let members = job.rig.group.members();
        let has = |zone| {
            members
                .iter()
                .any(|id| id.ends_with(&format!(",warpstream_az=us-east-1{zone}")))
        };
        has('a') && has('b')
    });
    job.feed(20..30);
    job.stop(first);
    job.stop(second);

    job.rig
        .edit(json!({"source": {"clientIdSuffix": "two words"}}));
    assert_mentions(&job.stalls(), &["clientIdSuffix", "no spaces"]);
}
