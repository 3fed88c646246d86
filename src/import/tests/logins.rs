//! Kerberos, and the logins of the managed services.

use serde_json::{Value, json};

use super::{
    invariants::{import, options, read},
    only_job, spec, statement, suspends,
};
use crate::import::{self, Options};

/// A statement with these Kafka settings, given as `key=value` and separated by spaces.
fn with(settings: &str) -> String {
    let pairs = settings
        .split_whitespace()
        .map(|pair| pair.split_once('=').unwrap());
    let pairs = pairs.map(|(key, value)| match key.strip_prefix("aws.") {
        Some(_) => format!("'{key}' = '{value}'"),
        None => format!("'property.{key}' = '{value}'"),
    });
    let all: Vec<_> = pairs
        .chain(["'property.kafka_default_offsets' = 'OFFSET_END'".into()])
        .collect();
    statement("", "", &all.join(", "))
}

/// The job's `source.sasl`, with the Secret's name cut to its prefix. The job must not be suspended.
#[track_caller]
fn sasl_of(spec: &Value) -> Value {
    assert!(spec["suspend"].is_null(), "{spec}");
    let mut sasl = spec["source"]["sasl"].clone();
    if let Some(name) = sasl["secretRef"]["name"].as_str() {
        sasl["secretRef"] = json!(name.rsplit_once('-').unwrap().0);
    }
    sasl
}

#[test]
fn kerberos_needs_its_kdcs_and_its_realm_and_drops_the_kinit_command() {
    let text = with(
        "security.protocol=SASL_PLAINTEXT sasl.kerberos.service.name=brokers sasl.kerberos.keytab=/etc/doris.keytab \
         sasl.kerberos.principal=doris/be@EXAMPLE.COM sasl.kerberos.kinit.cmd=hunter2",
    );
    assert_eq!(suspends(&only_job(&import(&text)), "--kdc"), Some(true));

    let with_kdc = |text: &str| {
        let options = Options {
            kdcs: vec!["kdc".into()],
            ..options()
        };
        only_job(&import::import(&read(text).0, Vec::new(), &options))
    };
    let kerberos =
        json!({"principal": "doris/be@EXAMPLE.COM", "kdcs": ["kdc:88"], "serviceName": "brokers"});
    assert_eq!(
        sasl_of(&with_kdc(&text).manifest()["spec"]),
        json!({"mechanism": "GSSAPI", "secretRef": "kafka-keytab", "kerberos": kerberos})
    );
    let no_realm = with_kdc(&text.replace("@EXAMPLE.COM", ""));
    assert_eq!(suspends(&no_realm, "default_realm"), Some(true));
}

#[test]
fn msk_logs_in_with_keys_or_else_as_a_service_account() {
    const ROLE: &str = "arn:aws:iam::123456789012:role/orders";
    let msk = |more: &str| {
        with(&format!(
            "security.protocol=SASL_SSL sasl.mechanism=OAUTHBEARER aws.region=cn-north-1 {more}"
        ))
    };
    let keys = "aws.access_key=AKIA1 aws.secret_key=hunter2";
    let plain = json!({"mechanism": "AWS_MSK_IAM", "secretRef": "kafka-aws", "aws": {"region": "cn-north-1"}});
    assert_eq!(sasl_of(&spec(&msk(keys))), plain);
    assert_eq!(
        sasl_of(&spec(&msk(keys).replace("'aws.", "'property.aws."))),
        plain
    );
    assert_eq!(
        sasl_of(&spec(&msk("aws.credentials_provider=INSTANCE_PROFILE"))),
        plain
    );

    let mut role = json!({"region": "cn-north-1", "roleArn": ROLE, "stsUrl": "https://sts.cn-north-1.amazonaws.com.cn"});
    let own = spec(&msk(&format!("aws.role_arn={ROLE}")));
    assert_eq!(
        sasl_of(&own),
        json!({"mechanism": "AWS_MSK_IAM", "aws": role})
    );
    assert_eq!(
        own["podTemplate"],
        json!({"serviceAccountName": "msk-loader"})
    );

    role["externalId"] = json!("shop");
    assert_eq!(
        sasl_of(&spec(&msk(&format!(
            "{keys} aws.role_arn={ROLE} aws.external_id=shop"
        )))),
        json!({"mechanism": "AWS_MSK_IAM", "secretRef": "kafka-aws", "aws": role})
    );
}

#[test]
fn confluents_extensions_are_carried_over_whole_or_not_at_all() {
    let oauth = |extensions: &str| {
        with(&format!(
            "security.protocol=SASL_SSL sasl.mechanism=OAUTHBEARER sasl.oauthbearer.token.endpoint.url=https://idp/token \
             sasl.oauthbearer.client.secret=hunter2 sasl.oauthbearer.extensions={extensions}"
        ))
    };
    assert_eq!(
        sasl_of(&spec(&oauth("logicalCluster=lkc-1,identityPoolId=pool-2")))["oauth"]["extensions"],
        json!({"logicalCluster": "lkc-1", "identityPoolId": "pool-2"})
    );
    let odd = only_job(&import(&oauth("logicalCluster=lkc-1,hunter2")));
    assert_eq!(suspends(&odd, "oauthbearer.extensions"), Some(true));
}

#[test]
fn the_hostname_check_is_turned_off_only_where_the_statement_says_so_and_has_a_ca() {
    let tls = "security.protocol=SSL ssl.ca.location=FILE:ca.pem";
    let off = "ssl.endpoint.identification.algorithm=none";
    let verifies = |text: &str| spec(text)["source"]["tls"]["verifyHostname"].clone();
    assert_eq!(verifies(&with(&format!("{tls} {off}"))), false);

    let public = with(&format!("security.protocol=SSL {off}"));
    let aliyun = with(tls).replace("k:1", "alikafka-1.alikafka.aliyuncs.com:9093");
    for text in [public, aliyun] {
        assert!(verifies(&text).is_null());
        assert_eq!(
            suspends(&only_job(&import(&text)), "verifyHostname"),
            Some(false)
        );
    }
}

#[test]
fn event_hubs_gets_its_marker_limit_and_warpstream_its_settings() {
    let event_hubs = with("").replace("k:1", "shop.servicebus.windows.net:9093");
    assert_eq!(spec(&event_hubs)["source"]["maxMarkerBytes"], 1024);
    assert!(spec(&with(""))["source"]["maxMarkerBytes"].is_null());

    let suffix =
        |id: &str| spec(&with(&format!("client.id={id}")))["source"]["clientIdSuffix"].clone();
    assert_eq!(
        suffix("doris,warpstream_az=us-east-1a,ws_pt=x"),
        "warpstream_az=us-east-1a,ws_pt=x"
    );
    assert!(suffix("doris").is_null());
}
