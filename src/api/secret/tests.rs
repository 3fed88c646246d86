//! Tests of reading Secrets, in the shapes that people, Strimzi and cert-manager write.

use serde_json::{Value, json};

use super::*;
use crate::api::{
    examples::{job, target},
    plan,
};

fn pem(label: &str, body: &str) -> String {
    format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n")
}

fn certificate(body: &str) -> String {
    pem("CERTIFICATE", body)
}

fn data(keys: Value) -> SecretData {
    let keys: BTreeMap<String, String> = serde_json::from_value(keys).unwrap();
    let entry = |(key, text): (String, String)| (key, ByteString(text.into()));
    keys.into_iter().map(entry).collect()
}

/// Resolves a plan whose `source` refers to the Secret `s`, which holds `keys`.
fn resolved(source: &Value, keys: Value) -> Result<JobPlan, Fault> {
    let job = job(json!({"spec": {"source": source}}));
    let plan = plan(&job, &target(json!({})), "uid-1").unwrap();
    resolve_secrets(&plan, &[("s".to_owned(), data(keys))].into())
}

fn scram(keys: Value) -> Result<Credentials, Fault> {
    let sasl = json!({"sasl": {"mechanism": "SCRAM-SHA-512", "secretRef": {"name": "s"}}});
    let sasl = resolved(&sasl, keys)?.source.sasl.unwrap();
    sasl.credentials().cloned()
}

fn identity(keys: Value) -> Result<Identity, Fault> {
    let tls = json!({"tls": {"certificateSecretRef": {"name": "s"}}});
    let tls = resolved(&tls, keys)?.source.tls.unwrap();
    Ok(tls.identity()?.unwrap().clone())
}

#[test]
fn strimzis_user_name_is_found_whatever_the_password_holds() {
    for options in [
        r#"username="my-user" password="p""#,
        r#"password="a\" username=\"other\\" username = "my-user""#,
    ] {
        let jaas = format!("ScramLoginModule required {options};");
        let credentials = scram(json!({"password": "p\n", "sasl.jaas.config": jaas})).unwrap();
        assert_eq!(
            (&*credentials.username, &*credentials.password),
            ("my-user", "p")
        );
    }
}

#[test]
fn the_previous_ca_is_trusted_too_unless_a_key_is_named() {
    let new = certificate("TkVX");
    let old = certificate("T0xE");
    let keys = data(json!({
        "ca.crt": new, "ca-2026-01-31T08-00-00Z.crt": old, "tls.crt": certificate("TEVB"), "ca.password": "x",
    }));
    assert_eq!(ca_bundle("s", &keys, None), Ok(format!("{new}{old}")));
    assert_eq!(ca_bundle("s", &keys, Some("ca.crt")), Ok(new));
}

#[test]
fn only_the_certificates_of_a_bundle_are_kept() {
    let key = pem("PRIVATE KEY", "S0VZ");
    let bundle = format!("\u{feff}subject=x\n{}{key}", certificate("Q0\nEx"));
    let keys = data(json!({"ca.crt": bundle.replace('\n', "\r\n")}));
    assert_eq!(ca_bundle("s", &keys, None), Ok(certificate("Q0Ex")));
}

#[test]
fn a_bundle_is_read_however_it_was_saved_or_pasted() {
    let clean = certificate(&format!("{}\nQQ==", "Q0Ex".repeat(16))) + &certificate("T0xE");
    let encrypted_key = pem("RSA PRIVATE KEY", "Proc-Type: 4,ENCRYPTED\n\nS0VZ");
    for text in [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\n  "),
        clean.replace('\n', " "),
        clean.replace('\n', "\u{a0}\n"),
        clean.replace('\n', ""),
        format!("{encrypted_key}{clean}more text"),
    ] {
        let keys = data(json!({"ca.crt": text}));
        assert_eq!(ca_bundle("s", &keys, None).as_ref(), Ok(&clean), "{text}");
    }
}

#[test]
fn a_truncated_key_never_becomes_part_of_the_next_certificate() {
    let text = format!("-----BEGIN PRIVATE KEY-----\nS0VZ\n{}", certificate("Q0Ex"));
    let fault = ca_bundle("s", &data(json!({"ca.crt": text})), None).unwrap_err();
    assert!(fault.message.ends_with("is cut short"), "{fault}");
}

#[test]
fn a_client_certificate_is_read_in_both_shapes() {
    let chain = certificate("TEVB");
    let key = pem("EC PRIVATE KEY", "S0VZ");
    let with_curve = pem("EC PARAMETERS", "UEFS") + &key;
    for keys in [
        json!({"tls.crt": chain, "tls.key": with_curve}),
        json!({"user.crt": chain, "user.key": key, "ca.crt": certificate("Q0Ex")}),
    ] {
        let identity = identity(keys).unwrap();
        assert_eq!((&identity.chain, &identity.key), (&chain, &key));
    }
}

#[test]
fn a_fault_names_the_key_and_never_the_value() {
    let chain = certificate("TEVB");
    let with_key = |key: &str| identity(json!({"tls.crt": chain, "tls.key": key})).map(drop);
    let credentials = |keys| scram(keys).map(drop);
    for (result, key, what) in [
        (with_key("hunter22"), "tls.key", "holds no private key"),
        (
            with_key(&pem("ENCRYPTED PRIVATE KEY", "hunter22")),
            "tls.key",
            "holds a key with a passphrase",
        ),
        (
            with_key(&pem(
                "RSA PRIVATE KEY",
                "Proc-Type: 4,ENCRYPTED\n\nhunter22",
            )),
            "tls.key",
            "holds a key with a passphrase",
        ),
        (
            with_key(&pem("OPENSSH PRIVATE KEY", "hunter22")),
            "tls.key",
            "holds a key in an unsupported format",
        ),
        (
            with_key("-----BEGIN PRIVATE KEY-----\nhunter22"),
            "tls.key",
            "holds a PEM block that is cut short",
        ),
        (
            with_key(&pem("PRIVATE KEY", "hunter22é")),
            "tls.key",
            "holds a PEM block that is not Base64",
        ),
        (
            credentials(json!({"password": "hunter22"})),
            "username",
            "is missing",
        ),
        (
            credentials(json!({"username": "u", "password": "hunter22\0"})),
            "password",
            "is not text",
        ),
        (
            credentials(json!({"username": "u", "password": ""})),
            "password",
            "is empty",
        ),
        (
            credentials(json!({"password": "p", "sasl.jaas.config": r#"M password="hunter22";"#})),
            "sasl.jaas.config",
            "gives no username",
        ),
    ] {
        let Fault {
            reason, message, ..
        } = result.unwrap_err();
        assert_eq!(reason, Reason::SecretInvalid);
        let expected = format!("the key {key} of Secret shop/s {what}");
        assert!(message.starts_with(&expected), "{message}");
        assert!(!message.contains("hunter22"), "{message}");
    }
}

#[test]
fn a_plan_lists_every_secret_that_it_needs_and_never_prints_a_value() {
    let tls = |of: &str| {
        json!({
            "caSecretRef": {"name": format!("{of}-ca")},
            "certificateSecretRef": {"name": format!("{of}-certificate")},
        })
    };
    let job = job(json!({"spec": {
        "source": {"tls": tls("kafka"), "sasl": {
            "mechanism": "OAUTHBEARER", "secretRef": {"name": "client"},
            "oauth": {"tokenUrl": "https://issuer/token", "tls": tls("issuer")},
        }},
        "format": {"type": "Avro", "registry": {
            "url": "https://registry", "secretRef": {"name": "registry"}, "tls": tls("registry"),
        }},
    }}));
    let plan = plan(&job, &target(json!({})), "uid-1").unwrap();
    let keys = data(json!({
        "ca.crt": certificate("Q0Ex"), "tls.crt": certificate("TEVB"), "tls.key": pem("PRIVATE KEY", "S0VZ"),
        "username": "u", "password": "hunter22", "clientId": "c", "clientSecret": "hunter22",
    }));
    let names = plan.secret_names();
    assert_eq!(names.len(), 8);
    let all: Secrets = names
        .iter()
        .map(|&n| (n.to_owned(), keys.clone()))
        .collect();

    let resolved = resolve_secrets(&plan, &all).unwrap();
    assert_ne!(resolved, plan);
    assert_eq!(json!(resolved), json!(plan));
    assert_eq!(format!("{resolved:?}"), format!("{plan:?}"));
    for name in names {
        let mut fewer = all.clone();
        fewer.remove(name);
        let missing = secret_not_found(format_args!("shop/{name}"));
        assert_eq!(resolve_secrets(&plan, &fewer), Err(missing));
    }
}
