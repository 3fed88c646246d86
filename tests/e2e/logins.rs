//! Kerberos and Amazon MSK's IAM, with several identities in one operator.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use kit::{Kdc, ServiceBroker, Sts, Topic, assert_no_secret, docs};
use serde_json::{Value, json};

use crate::harness::{
    Fixture, Job,
    api::{self, text},
    message, operator,
};

fn put_secret(fixture: &Fixture, name: &str, key: &str, bytes: &[u8]) {
    let metadata = json!({"name": name, "namespace": fixture.namespace});
    let data = json!({ key: BASE64_STANDARD.encode(bytes) });
    api::apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}));
}

/// Applies a job on a listener of the [`ServiceBroker`], with ten messages to load.
fn apply<'a>(fixture: &'a Fixture, name: &str, listener: &str, spec: Value) -> (Job<'a>, Topic) {
    let kafka = &ServiceBroker::shared().broker;
    let job = fixture.draft(name);
    let topic = kafka.topic_named(&job.topic_name(), 2, &[]);
    topic.produce((0..10).map(message));
    let table = "(id BIGINT NOT NULL, _partition INT, _offset BIGINT) DUPLICATE KEY (id)";
    fixture
        .warehouse
        .execute(&format!("CREATE TABLE {} {table}", job.table()));
    let columns = json!({"partition": "_partition", "offset": "_offset"});
    let source = json!({"brokers": [kafka.listener(listener)], "groupId": job.topic_name()});
    job.apply(api::merged(
        json!({"source": source, "metadataColumns": columns}),
        spec,
    ));
    (job, topic)
}

/// Checks the rows, and then that the operator reads the lag by itself.
fn assert_loads_and_reports_lag(job: &Job, topic: &Topic, end: i64) {
    job.wait_rows_so_far(0..end);
    job.wait_ready();
    job.suspend();
    topic.produce((end..end + 7).map(message));
    job.wait_status(json!({"lag": {"messages": 7}}));
}

#[test]
fn two_principals_load_as_themselves_and_a_realm_of_the_same_name_disturbs_neither() {
    let kdc = &ServiceBroker::shared().kdc;
    let namesake = Kdc::start(&kdc.realm);
    let [orders, billing] = ["orders", "billing"].map(Fixture::new);
    let start = |fixture, name, kdc: &Kdc, user: &str| {
        put_secret(
            fixture,
            name,
            "keytab",
            &kdc.add(user, Duration::from_secs(10)),
        );
        let kerberos =
            json!({"principal": format!("{user}@{}", kdc.realm), "kdcs": [kdc.address()]});
        let sasl =
            json!({"mechanism": "GSSAPI", "secretRef": {"name": name}, "kerberos": kerberos});
        apply(fixture, name, "KERBEROS", json!({"source": {"sasl": sasl}}))
    };
    let (stranger, _) = start(&orders, "stranger", &namesake, "orders");
    let jobs = [(&orders, "orders"), (&billing, "billing")]
        .map(|(fixture, user)| (start(fixture, "events", kdc, user), user));

    // It names the principal of a job that works, but its own KDC has never heard of the broker.
    let told = stranger.wait_stalled("KerberosRefused");
    assert!(told.contains("not found in Kerberos database"), "{told}");
    for ((job, topic), user) in &jobs {
        job.wait_rows_so_far(0..10);
        // The operator and the pod each log in at most every 5 s, so by then their first tickets have expired.
        job.wait("later tickets", |_| kdc.logins(user) >= 6);
        topic.produce((10..20).map(message));
    }
    for ((job, topic), _) in &jobs {
        job.wait_status(json!({"readerFallback": "the job logs in with Kerberos"}));
        assert_loads_and_reports_lag(job, topic, 20);
    }
    assert!(stranger.ids().is_empty());
}

/// Applies the ServiceAccount in the docs, with the operator's right to its token.
fn apply_service_account(fixture: &Fixture) {
    let manifests = docs::block("msk-account");
    let manifests = manifests.replace(
        "namespace: shop",
        &format!("namespace: {}", fixture.namespace),
    );
    api::try_run("kubectl", &["apply", "--filename", "-"], &manifests).unwrap();
}

/// The user that a token for AWS belongs to, as the API server sees it, and whether a pod holds the token.
fn review(token: &str) -> (String, bool) {
    let spec = json!({"token": token, "audiences": ["sts.amazonaws.com"]});
    let review =
        json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": spec});
    let arguments = ["create", "--output", "json", "--filename", "-"];
    let reply = api::try_run("kubectl", &arguments, &review.to_string()).unwrap();
    let user = &serde_json::from_str::<Value>(&reply).unwrap()["status"]["user"];
    let pod = &user["extra"]["authentication.kubernetes.io/pod-name"];
    (text(&user["username"]).into(), !pod.is_null())
}

#[test]
fn a_job_is_its_own_service_account_to_aws_in_its_pods_and_in_the_operator() {
    let [own, other] = ["orders", "orders"].map(Fixture::new);
    let account =
        |fixture: &Fixture| format!("system:serviceaccount:{}:msk-loader", fixture.namespace);
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let (trusted, log) = (account(&own), seen.clone());
    let sts = Sts::start(Duration::from_hours(1), move |request| {
        let (user, is_pod) = review(&request["WebIdentityToken"]);
        log.lock().unwrap().insert((user.clone(), is_pod));
        user == trusted
    });
    for fixture in [&own, &other] {
        apply_service_account(fixture);
        put_secret(
            fixture,
            "ca",
            "ca.crt",
            ServiceBroker::shared().ca.certificate.as_bytes(),
        );
    }
    own.kubectl(&["create", "serviceaccount", "ungranted"]);
    let start = |fixture, name, account: &str| {
        let tls = json!({"caSecretRef": {"name": "ca"}});
        let aws = json!({"region": "eu-west-1", "roleArn": "arn:aws:iam::123456789012:role/orders", "stsUrl": sts.url(), "tls": tls});
        let source = json!({"tls": tls, "sasl": {"mechanism": "AWS_MSK_IAM", "aws": aws}});
        apply(
            fixture,
            name,
            "MSK",
            json!({"source": source, "podTemplate": {"serviceAccountName": account}}),
        )
    };
    let (job, topic) = start(&own, "events", "msk-loader");
    job.wait_rows_so_far(0..10);

    // Both name the role for which the operator now holds keys.
    let (stranger, _) = start(&other, "events", "msk-loader");
    let (ungranted, _) = start(&own, "ungranted", "ungranted");
    assert!(
        stranger
            .wait_stalled("AwsRoleRefused")
            .contains("AccessDenied")
    );
    let told = ungranted.wait_stalled("ServiceAccountUnusable");
    assert!(told.contains("serviceaccounts/token"), "{told}");
    assert!(stranger.ids().is_empty() && ungranted.ids().is_empty());

    let audit = ["audit", "events", "--namespace", &own.namespace];
    api::run(env!("CARGO_BIN_EXE_routineload"), &audit);
    assert_loads_and_reports_lag(&job, &topic, 10);
    let expected = [
        (account(&own), false),
        (account(&own), true),
        (account(&other), false),
    ];
    assert_eq!(*seen.lock().unwrap(), expected.into());
    assert_no_secret(
        "the cluster",
        &(own.readable() + &operator::log()),
        &Sts::secrets("orders"),
    );
}
