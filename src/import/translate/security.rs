//! Translates the `property.*` settings, which configure the Kafka client.
//!
//! Credentials and files become references to Secrets. Their contents are never copied.

use routineload_core::config::plan::KAFKA_PROPERTIES;
use serde_json::json;

use super::{Draft, Translated, names::suffixed};
use crate::api::{
    SecretRef,
    security::{CaSecretRef, KafkaTls},
};

const EVENT_HUBS: &str = ".servicebus.";
const ALIYUN: &str = ".aliyuncs.com";

impl Draft<'_> {
    /// Sets all of `source` that says how to connect.
    pub(super) fn set_security(&mut self) -> Translated {
        let protocol = self.take_setting("security.protocol").unwrap_or_default();
        let (tls, sasl) = match &*protocol.to_uppercase() {
            "" | "PLAINTEXT" => (false, false),
            "SSL" => (true, false),
            "SASL_PLAINTEXT" => (false, true),
            "SASL_SSL" => (true, true),
            _ => {
                return Err(
                    "property.security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL"
                        .into(),
                );
            }
        };
        if tls {
            self.set_tls();
        }
        if sasl {
            self.set_sasl();
        }
        self.set_client_id_suffix();
        if self.is_hosted_at(EVENT_HUBS) {
            self.spec.source.max_marker_bytes = Some(1024);
        }
        self.set_client_properties();
        Ok(())
    }

    /// Takes `property.<name>`.
    pub(super) fn take_setting(&mut self, name: &str) -> Option<String> {
        self.take_kafka(&format!("property.{name}"))
    }

    /// Records a Secret that the user must create, and returns a reference to it. Jobs with the same
    /// `identity` share the Secret. Its name ends in a digest of `identity`, which therefore must not be secret.
    pub(super) fn require_secret(
        &mut self,
        prefix: &str,
        identity: &str,
        contents: &str,
    ) -> SecretRef {
        let name = suffixed(prefix, identity);
        let contents = format!("{contents} of job {}", self.statement.name);
        self.secrets.insert(name.clone(), contents);
        SecretRef { name }
    }

    /// Like [`Self::require_secret`], but only jobs with the same brokers share the Secret.
    pub(super) fn require_kafka_secret(
        &mut self,
        prefix: &str,
        identity: &str,
        contents: &str,
    ) -> SecretRef {
        let identity = format!("{} {identity}", json!(self.spec.source.brokers));
        self.require_secret(prefix, &identity, contents)
    }

    /// Takes a file's setting in both of its forms, and returns its location, or else its inline PEM.
    fn take_file(&mut self, name: &str) -> Option<String> {
        let inline = self.take_setting(&format!("{name}.pem"));
        self.take_setting(&format!("{name}.location")).or(inline)
    }

    fn set_tls(&mut self) {
        let mut tls = KafkaTls::default();
        if let Some(ca) = self.take_file("ssl.ca") {
            let SecretRef { name } =
                self.require_kafka_secret("kafka-ca", &ca, "ca.crt, from property.ssl.ca.*");
            tls.ca_secret_ref = Some(CaSecretRef { name, key: None });
        }
        if let Some(certificate) = self.take_file("ssl.certificate") {
            self.take_file("ssl.key");
            let contents = "tls.crt and tls.key, from property.ssl.certificate.* and ssl.key.*";
            tls.certificate_secret_ref =
                Some(self.require_kafka_secret("kafka-client", &certificate, contents));
        }
        if self.take_setting("ssl.key.password").is_some() {
            self.note("property.ssl.key.password is not carried over: put the key in the Secret unencrypted");
        }
        let check = self.take_setting("ssl.endpoint.identification.algorithm");
        match check.map(|name| name.eq_ignore_ascii_case("none")) {
            Some(true) if tls.ca_secret_ref.is_some() => tls.verify_hostname = Some(false),
            Some(true) => self.note("the brokers' host names are checked here: source.tls.verifyHostname: false needs a caSecretRef"),
            // Before 2.0, librdkafka did not check by default.
            None if self.is_hosted_at(ALIYUN) => self.note("if Aliyun's certificate is not for the brokers' host names, set source.tls.verifyHostname: false"),
            _ => {}
        }
        self.spec.source.tls = Some(tls);
    }

    /// Carries over the settings in `client.id`, which are how WarpStream is told a client's zone.
    fn set_client_id_suffix(&mut self) {
        let Some(id) = self.kafka.get("property.client.id") else {
            return;
        };
        let settings = id
            .split(',')
            .map(str::trim)
            .filter(|part| part.contains('='));
        let suffix = settings.collect::<Vec<_>>().join(",");
        if !suffix.is_empty() {
            self.take_setting("client.id");
            self.spec.source.client_id_suffix = Some(suffix);
        }
    }

    /// Whether a broker's host name contains `domain`.
    fn is_hosted_at(&self, domain: &str) -> bool {
        let mut brokers = self.spec.source.brokers.iter();
        brokers.any(|broker| broker.0.to_lowercase().contains(domain))
    }

    /// Copies the settings that `source.properties` allows. Any other setting gets a note without its
    /// value, which may be secret.
    fn set_client_properties(&mut self) {
        for (key, value) in std::mem::take(&mut self.kafka) {
            let Some(name) = key.strip_prefix("property.") else {
                self.kafka.insert(key, value);
                continue;
            };
            match name {
                _ if KAFKA_PROPERTIES.contains(&name) => {
                    self.spec.source.properties.insert(name.into(), value.trim().into());
                }
                "group.id" => self.note(
                    "property.group.id is not carried over: the job keeps its progress in a fresh group, which Kafka's ACLs must allow",
                ),
                "isolation.level" if value.eq_ignore_ascii_case("read_uncommitted") => {
                    self.suspend("property.isolation.level is not carried over: only committed messages load");
                }
                _ => self.note(format!("{key} is not carried over: it is not among the settings of source.properties")),
            }
        }
    }
}
