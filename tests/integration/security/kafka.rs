//! Kafka with TLS, client certificates, passwords and ACLs.

use kit::{Authority, Message, PATIENCE, SecuredBroker, Topic};
use serde_json::{Value, json};

use super::{Secured, cert_manager_secret, together, trusting};
use crate::harness::assert_mentions;

fn with_certificate(secret: Value) -> Secured {
    let mut tls = trusting("cluster-ca");
    tls["certificateSecretRef"] = json!({"name": "user"});
    let mut job = Secured::at("MUTUAL", json!({ "tls": tls }));
    job.put("user", secret);
    job
}

fn sasl(mechanism: &str) -> Value {
    json!({"tls": trusting("cluster-ca"), "sasl": {"mechanism": mechanism, "secretRef": {"name": "user"}}})
}

fn with_password(mechanism: &str, password: &str) -> Secured {
    let mut job = Secured::at("SASLTLS", sasl(mechanism));
    job.put(
        "user",
        json!({"username": SecuredBroker::USER, "password": password}),
    );
    job
}

/// What Strimzi writes for a KafkaUser with SCRAM.
fn strimzi_user(name: &str, password: &str) -> Value {
    let module = "org.apache.kafka.common.security.scram.ScramLoginModule";
    let jaas = format!(r#"{module} required username="{name}" password="{password}";"#);
    json!({"password": password, "sasl.jaas.config": jaas})
}

#[test]
fn tls_trusts_a_private_ca_even_while_strimzi_replaces_it() {
    let mut job = Secured::at("TLS", json!({"tls": trusting("cluster-ca")}));
    job.loads(10);

    let outgoing = &SecuredBroker::shared().cluster_ca.certificate;
    job.put(
        "cluster-ca",
        json!({"ca.crt": Authority::generate().certificate, "ca-2026-01-31T08-00-00Z.crt": outgoing}),
    );
    job.rig.produce(10..20);
    job.loads(20);
}

#[test]
fn a_client_certificate_loads_as_cert_manager_and_as_strimzi_write_it() {
    let ca = &SecuredBroker::shared().clients_ca;
    let user = ca.named(SecuredBroker::USER);
    let mut job = with_certificate(cert_manager_secret(&user));
    job.loads(10);

    // This ca.crt signs clients, and must not be taken for the brokers' CA.
    job.put(
        "user",
        json!({"user.crt": user.certificate, "user.key": user.key, "ca.crt": ca.certificate}),
    );
    job.rig.produce(10..20);
    job.loads(20);
}

#[test]
fn each_password_mechanism_loads() {
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        with_password(mechanism, SecuredBroker::PASSWORD).loads(10);
    }
}

#[test]
fn a_strimzi_user_without_tls_serves_every_command_and_the_dead_letters() {
    let kafka = &SecuredBroker::shared().broker;
    let mut job = Secured::at("SASL", sasl("SCRAM-SHA-512"));
    job.rig.edit(json!({
        "source": {"tls": null},
        "metadataColumns": {"partition": "_partition", "offset": "_offset"},
    }));
    job.put(
        "user",
        strimzi_user(SecuredBroker::USER, SecuredBroker::PASSWORD),
    );
    let checked = job.succeeds(&["check", "--live"]);
    assert_mentions(&checked.stdout, &["has 2 partitions", "offset 0"]);
    let source = &job.rig.manifest.job["spec"]["source"];
    let spec = json!({"source": {"sasl": source["sasl"]}}).to_string();
    let (broker, topic) = (kafka.listener("SASL"), job.rig.topic.name());
    let flags = ["-b", broker, "-t", topic, "-d", "shop", "-n", "shop"];
    let generated = job.succeeds(&[&["init", "--spec", &spec], &flags[..]].concat());
    assert_mentions(&generated.stdout, &["`id` BIGINT", "SCRAM-SHA-512"]);

    job.rig.topic.produce([Message::new("not JSON")]);
    let [readable, writable] = ["allowed", "allowed-letters"].map(|name| kafka.topic(name, 1));
    let write_to = |topic: &Topic| json!({"errors": {"onBadRow": "DeadLetter", "deadLetterTopic": topic.name()}});
    job.rig.edit(write_to(&readable));
    let acl = format!("needs Write on topic {}", readable.name());
    assert_mentions(&job.stalls(), &["DeadLettersRefused", &acl]);

    job.rig.edit(write_to(&writable));
    job.loads(10);
    assert_eq!(writable.read().len(), 1);
    job.succeeds(&["audit"]);
    assert_mentions(&job.succeeds(&["redrive"]).stdout, &["1 still bad"]);
}

#[test]
fn a_certificate_that_either_side_refuses_stalls_with_the_cause() {
    let kafka = SecuredBroker::shared();
    let untrusted = ["KafkaTlsFailed", "not from a trusted CA", "source.tls"];
    let unwelcome = ["KafkaTlsFailed", "wants a client certificate"];
    together(&[
        &|| {
            let mut job = Secured::at("TLS", json!({"tls": trusting("other")}));
            job.put("other", json!({"ca.crt": kafka.clients_ca.certificate}));
            assert_mentions(&job.stalls(), &untrusted);
        },
        &|| assert_mentions(&Secured::at("TLS", json!({"tls": {}})).stalls(), &untrusted),
        &|| {
            // The certificate is for the broker's IP address only.
            let broker = kafka
                .broker
                .listener("TLS")
                .replace("127.0.0.1", "localhost");
            let source = json!({"brokers": [broker], "tls": trusting("cluster-ca")});
            assert_mentions(&Secured::at("TLS", source).stalls(), &untrusted);
        },
        &|| {
            let job = Secured::at("MUTUAL", json!({"tls": trusting("cluster-ca")}));
            assert_mentions(&job.stalls(), &unwelcome);
        },
        &|| {
            let stranger = Authority::generate().named(SecuredBroker::USER);
            let job = with_certificate(cert_manager_secret(&stranger));
            assert_mentions(&job.stalls(), &unwelcome);
        },
        &|| {
            let mut user = kafka.clients_ca.named(SecuredBroker::USER);
            user.key = kafka.clients_ca.named("other").key;
            let job = with_certificate(cert_manager_secret(&user));
            assert_mentions(&job.stalls(), &["key cannot be used", "source.tls"]);
        },
    ]);
}

#[test]
fn a_wrong_password_stalls_and_a_wrong_listener_says_what_to_set() {
    let refused = |mechanism| {
        let told = with_password(mechanism, "not-the-password").stalls();
        assert_mentions(&told, &["KafkaLoginRefused", "put the right login"]);
    };
    let hint = |listener, source, hint| {
        let job = Secured::at(listener, source);
        // A broker that is slow to hang up gives nothing to go by.
        kit::eventually(hint, PATIENCE, || {
            let told = job.ended(job.spawn(&["check", "--live"])).stdout;
            told.contains(hint).then_some(()).ok_or(told)
        });
    };
    together(&[
        &|| refused("PLAIN"),
        &|| refused("SCRAM-SHA-256"),
        &|| refused("SCRAM-SHA-512"),
        &|| hint("TLS", json!({}), "set source.tls"),
        &|| hint("SASL", json!({}), "set source.sasl"),
        &|| hint("SASL", json!({"tls": {}}), "remove source.tls"),
    ]);
}

#[test]
fn a_missing_acl_is_named() {
    let denied = |mut job: Secured, acl: String| {
        job.put(
            "user",
            json!({"username": SecuredBroker::USER, "password": SecuredBroker::PASSWORD}),
        );
        assert_mentions(&job.stalls(), &["KafkaAccessDenied", &acl]);
        job.rig.assert_ids([]);
    };
    // On the second, the user has Write, and with it Describe.
    for prefix in ["hidden", "write-only"] {
        let job = Secured::on_topic(prefix, "SASLTLS", sasl("PLAIN"));
        let acl = format!("needs Read on topic {}", job.rig.topic.name());
        denied(job, acl);
    }
    let mut job = Secured::at("SASLTLS", sasl("PLAIN"));
    job.rig.edit(json!({"source": {"groupId": "hidden"}}));
    denied(job, "needs Read on group hidden".into());
}

#[test]
fn a_first_start_that_one_topics_acl_refuses_is_not_taken_as_done() {
    let mut job = with_password("PLAIN", SecuredBroker::PASSWORD);
    let unreadable = SecuredBroker::shared().broker.topic("write-only", 1);
    let topics = [job.rig.topic.name(), unreadable.name()];
    job.rig
        .edit(json!({"source": {"topic": null, "topics": topics}}));
    // If the second run took the job as started, this topic would later load from its beginning,
    // whatever `startFrom` says.
    for _ in 0..2 {
        assert_mentions(&job.stalls(), &["KafkaAccessDenied", unreadable.name()]);
        job.rig.assert_ids([]);
    }
}

#[test]
fn a_changed_password_is_picked_up_whether_kafka_or_the_secret_has_it_first() {
    let kafka = SecuredBroker::shared();
    let user = SecuredBroker::SPARE_USER;
    let mut job = Secured::at("SASLTLS", sasl("SCRAM-SHA-512"));
    let set = |password| kafka.set_password(user, "SCRAM-SHA-512", password);
    set("first-password");
    job.put("user", strimzi_user(user, "first-password"));
    let mut loader = job.spawn(&["run"]);
    job.feed(10..20);

    job.put("user", json!({"password": "half-written"}));
    loader.wait_for_stderr("going on with the Secrets as they were", PATIENCE);
    job.put("user", strimzi_user(user, "second-password"));
    loader.wait_for_stderr("connecting with the changed Secrets", PATIENCE);
    job.feed(20..30);
    set("second-password");
    job.feed(30..40);

    set("third-password");
    let told = loader.stderr().len();
    let mut next = 40;
    kit::eventually("the loader to be refused", PATIENCE, || {
        job.rig.produce(next..next + 1);
        next += 1;
        loader.stderr()[told..].contains("KafkaLoginRefused")
    });
    job.put("user", strimzi_user(user, "third-password"));
    job.feed(next..next + 10);
    job.stop(loader);
}
