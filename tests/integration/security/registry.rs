//! A schema registry behind TLS, with credentials and client certificates.

use std::sync::{Arc, Mutex};

use kit::{Authority, Message, PATIENCE, TlsListener, WebServer};
use serde_json::{Value, json};

use super::{Secured, cert_manager_secret, trusting};
use crate::harness::{Rig, assert_mentions};

const SCHEMA: &str = r#"{"type":"record","name":"E","fields":[{"name":"id","type":"long"}]}"#;

/// Under a schema id of its own, so that each message needs the registry.
fn message(id: u8) -> Message {
    Message::new(vec![0, 0, 0, 0, id + 1, id * 2])
}

#[test]
fn a_registry_takes_a_private_ca_a_certificate_and_credentials_and_all_may_change() {
    let password = Arc::new(Mutex::new("first-password"));
    let wanted = password.clone();
    let registry = WebServer::start(move |request| {
        if request.basic_credentials() == Some(format!("reader:{}", wanted.lock().unwrap())) {
            (200, json!({ "schema": SCHEMA }).to_string())
        } else {
            (401, format!("{:?}", request.headers))
        }
    });
    let ca = Authority::generate();
    let next_ca = Authority::generate();
    let listener = TlsListener::before(registry.address(), &ca.server());
    listener.restart(&ca.server(), Some(&ca));

    let mut job = Secured::new(Rig::new("registry-tls", 1));
    let edit = |job: &mut Secured, registry| {
        job.rig
            .edit(json!({"format": {"type": "Avro", "registry": registry}}));
    };
    let issue = |job: &mut Secured, ca: &Authority, password: &str| {
        let mut secret = cert_manager_secret(&ca.named("reader"));
        secret["ca.crt"] = json!(ca.certificate);
        job.put("registry-tls", secret);
        job.put(
            "reader",
            json!({"username": "reader", "password": password}),
        );
    };
    issue(&mut job, &ca, "first-password");
    job.rig.topic.produce([message(0)]);

    edit(&mut job, json!({"url": listener.url()}));
    assert_mentions(&job.stalls(), &["RegistryRefused", "UnknownIssuer"]);
    edit(&mut job, json!({"tls": trusting("registry-tls")}));
    assert_mentions(&job.stalls(), &["RegistryRefused", "CertificateRequired"]);
    edit(
        &mut job,
        json!({"tls": {"certificateSecretRef": {"name": "registry-tls"}}}),
    );
    assert_mentions(&job.stalls(), &["RegistryRefused", "401"]);
    edit(&mut job, json!({"secretRef": {"name": "reader"}}));
    let mut loader = job.spawn(&["run"]);
    job.rig.wait_until_committed();

    *password.lock().unwrap() = "second-password";
    listener.restart(&next_ca.server(), Some(&next_ca));
    job.rig.topic.produce([message(1)]);
    loader.wait_for_stderr("RegistryRefused", PATIENCE);
    issue(&mut job, &next_ca, "second-password");
    job.rig.wait_until_committed();
    job.rig.assert_ids(0..2);
    job.stop(loader);
}

/// A job with one message, and a registry that takes `token` with Confluent Cloud's headers.
fn bearer_job(token: &'static str, bearer: Value) -> (Secured, WebServer) {
    let registry = WebServer::start(move |request| {
        let names = [
            "authorization",
            "target-sr-cluster",
            "confluent-identity-pool-id",
        ];
        let given = names.map(|name| request.headers.get(name).map_or("", String::as_str));
        if given == [&format!("Bearer {token}"), "lsrc-1", "pool-1"] {
            (200, json!({ "schema": SCHEMA }).to_string())
        } else {
            (401, format!("{:?}", request.headers))
        }
    });
    let mut job = Secured::new(Rig::new("registry-bearer", 1));
    let mut settings =
        json!({"url": format!("http://{}", registry.address()), "secretRef": {"name": "reader"}});
    settings["bearer"] = bearer;
    settings["bearer"]["logicalCluster"] = json!("lsrc-1");
    settings["bearer"]["identityPoolId"] = json!("pool-1");
    job.rig
        .edit(json!({"format": {"type": "Avro", "registry": settings}}));
    job.rig.topic.produce([message(0)]);
    job.private.push(token.into());
    (job, registry)
}

#[test]
fn a_registry_takes_a_bearer_token_from_a_secret_that_may_change() {
    let (mut job, _registry) = bearer_job("the-new-token", json!({}));
    job.put("reader", json!({"token": "Bearer the-old-token"}));
    assert_mentions(&job.stalls(), &["key token", "without the word Bearer"]);

    job.private.push("the-old-token".into());
    job.put("reader", json!({"token": "the-old-token"}));
    let mut loader = job.spawn(&["run"]);
    loader.wait_for_stderr("answered 401", PATIENCE);
    job.put("reader", json!({"token": "the-new-token\n"}));
    job.rig.wait_until_committed();
    job.rig.assert_ids([0]);
    job.stop(loader);
}

#[test]
fn a_registry_takes_a_token_from_an_oauth_provider() {
    let provider = WebServer::start(|request| {
        if request.basic_credentials().as_deref() == Some("orders:the-right-secret") {
            (
                200,
                json!({"access_token": "an-issued-token", "expires_in": 3600}).to_string(),
            )
        } else {
            (401, json!({"error": "invalid_client"}).to_string())
        }
    });
    let ca = Authority::generate();
    let listener = TlsListener::before(provider.address(), &ca.server());
    let bearer = json!({"tokenUrl": listener.url() + "/token", "tls": trusting("provider-ca")});
    let (mut job, _registry) = bearer_job("an-issued-token", bearer);
    job.put("provider-ca", json!({"ca.crt": ca.certificate}));
    job.put(
        "reader",
        json!({"clientId": "orders", "clientSecret": "a-wrong-secret"}),
    );
    assert_mentions(
        &job.stalls(),
        &[
            "RegistryRefused",
            "format.registry.bearer",
            "invalid_client",
        ],
    );

    job.put(
        "reader",
        json!({"clientId": "orders", "clientSecret": "the-right-secret"}),
    );
    let refused = provider.requests().len();
    let loader = job.spawn(&["run"]);
    job.rig.topic.produce([message(1)]);
    job.rig.wait_until_committed();
    job.rig.assert_ids(0..2);
    assert_eq!(provider.requests().len(), refused + 1);
    job.stop(loader);
}
