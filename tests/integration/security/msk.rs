//! Amazon MSK's IAM access control, against a broker that checks each token with the AWS SDK's signer.

use std::{fs, time::Duration};

use kit::{PATIENCE, ServiceBroker, Sts, eventually};
use serde_json::{Value, json};

use super::{Secured, together, trusting};
use crate::harness::assert_mentions;

const HOUR: Duration = Duration::from_hours(1);

fn job_with(sasl: &Value) -> Secured {
    let mut job = Secured::example("msk-iam", "MSK", json!({ "sasl": sasl }));
    job.private.extend(Sts::secrets("orders"));
    job
}

/// The example as it stands: it assumes a role as its ServiceAccount.
fn with_role(sts: &Sts) -> Secured {
    job_with(&json!({"aws": {"stsUrl": sts.url(), "tls": trusting("kafka-ca")}}))
}

fn with_keys(keys: Value) -> Secured {
    let mut job =
        job_with(&json!({"secretRef": {"name": "keys"}, "aws": {"roleArn": null, "stsUrl": null}}));
    job.put("keys", keys);
    job
}

/// Puts the token where the kubelet would.
fn mount_token(job: &mut Secured, token: &str) {
    let [draft, file] = ["next-token", "token"].map(|name| job.folder.path().join(name));
    fs::write(&draft, format!("{token}\n")).unwrap();
    fs::rename(draft, &file).unwrap();
    job.environment = vec![("AWS_WEB_IDENTITY_TOKEN_FILE", file.display().to_string())];
    job.private.push(token.into());
}

#[test]
fn access_keys_serve_every_command() {
    with_keys(ServiceBroker::aws_keys("orders")).serves_every_command();
}

#[test]
fn librdkafkas_reader_takes_the_tokens_too() {
    let mut job = with_keys(ServiceBroker::aws_keys("orders"));
    job.rig.edit(json!({"source": {"reader": "Librdkafka"}}));
    job.loads(10);
}

#[test]
fn access_keys_assume_a_role_with_an_external_id() {
    let sts = Sts::start(HOUR, |request| {
        request["X-Amz-Credential"].starts_with("AKIAOTHER/") && request["ExternalId"] == "shop 1"
    });
    let mut job = with_role(&sts);
    job.rig.edit(json!({"source": {"sasl": {"secretRef": {"name": "keys"}, "aws": {"externalId": "shop 1"}}}}));
    job.put("keys", ServiceBroker::aws_keys("other"));
    job.loads(10);
    let [request] = sts.requests().try_into().unwrap();
    assert_eq!(request["Action"], "AssumeRole");
}

#[test]
fn a_service_account_loads_past_the_end_of_its_keys_with_the_kubelets_latest_token() {
    let sts = Sts::start(Duration::from_secs(12), |request| {
        request["Action"] == "AssumeRoleWithWebIdentity"
            && request["WebIdentityToken"].ends_with("-web-identity")
    });
    let mut job = with_role(&sts);
    mount_token(&mut job, "first-web-identity");
    let letters = job.add_dead_letter();
    let loader = job.spawn(&["run"]);
    job.feed(10..20);
    mount_token(&mut job, "second-web-identity");
    // Keys are used for half of their time, so by then those that were in use have expired.
    let later = sts.requests().len() + 3;
    eventually("more keys to be asked for", PATIENCE, || {
        sts.requests().len() >= later
    });
    job.rig.topic.produce([kit::Message::new("not JSON")]);
    job.feed(20..30);
    assert_eq!(letters.read().len(), 2);
    let log = job.stop(loader).stderr;
    let refusal = |line: &&str| {
        line.contains("SASL authentication error") || line.contains("KafkaLoginRefused")
    };
    assert_eq!(log.lines().find(refusal), None);

    let requests = sts.requests();
    assert_eq!(
        requests.last().unwrap()["WebIdentityToken"],
        "second-web-identity"
    );
    assert!(
        requests
            .iter()
            .all(|request| request["RoleSessionName"] == "routineload")
    );
}

#[test]
fn each_refusal_says_whose_it_is() {
    together(&[
        &|| {
            let job = with_keys(
                json!({"accessKeyId": "AKIAORDERS", "secretAccessKey": "not-the-secret"}),
            );
            assert_mentions(&job.stalls(), &["KafkaLoginRefused", "source.sasl"]);
            job.rig.assert_ids([]);
        },
        &|| {
            let mut job = with_keys(ServiceBroker::aws_keys("orders"));
            job.rig
                .edit(json!({"source": {"sasl": {"aws": {"region": "us-east-1"}}}}));
            assert_mentions(&job.stalls(), &["KafkaLoginRefused"]);
        },
        &|| {
            let job = with_keys(ServiceBroker::aws_keys("billing"));
            assert_mentions(&job.stalls(), &["KafkaAccessDenied"]);
        },
        &|| {
            let job = with_keys(json!({"accessKeyId": "AKIAORDERS"}));
            assert_mentions(&job.stalls(), &["secretAccessKey", "missing"]);
        },
        &|| {
            let sts = Sts::start(HOUR, |_| false);
            let mut job = with_role(&sts);
            mount_token(&mut job, "untrusted-web-identity");
            let told = [
                "AwsRoleRefused",
                "role/orders",
                "(AccessDenied)",
                "trust policy",
            ];
            assert_mentions(&job.stalls(), &told);
        },
        &|| {
            // Keys in the environment are not the job's.
            let sts = Sts::start(HOUR, |_| true);
            let mut job = with_role(&sts);
            let keys = ServiceBroker::aws_keys("orders");
            job.environment = [
                ("AWS_ACCESS_KEY_ID", "accessKeyId"),
                ("AWS_SECRET_ACCESS_KEY", "secretAccessKey"),
            ]
            .map(|(name, key)| (name, keys[key].as_str().unwrap().into()))
            .into();
            assert_mentions(
                &job.stalls(),
                &["ServiceAccountUnusable", "AWS_WEB_IDENTITY_TOKEN_FILE"],
            );
            assert!(sts.requests().is_empty());
        },
    ]);
}
