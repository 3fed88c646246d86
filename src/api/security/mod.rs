//! The `tls` and `sasl` settings for Kafka, a schema registry and an OAuth token endpoint.
//!
//! They refer to Secrets in the job's own namespace, and never to a file.

mod aws;
mod kerberos;

use std::collections::BTreeMap;

use routineload_core::{
    Fault,
    config::{self, security::FromSecret},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use url::Url;

pub use self::{
    aws::Aws,
    kerberos::{Kdc, Kerberos},
};
use super::{SecretRef, invalid, rules};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// A Secret in the job's namespace with the CA certificates to trust. If unset, the public
    /// authorities are trusted. The server's name is always checked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_secret_ref: Option<CaSecretRef>,

    /// For mutual TLS: a Secret in the job's namespace with the keys tls.crt and tls.key, as
    /// cert-manager writes them, or user.crt and user.key, as Strimzi does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate_secret_ref: Option<SecretRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rules::rule(
    "!has(self.verifyHostname) || self.verifyHostname || has(self.caSecretRef)",
    NEEDS_PRIVATE_CA,
)]))]
pub struct KafkaTls {
    /// A Secret in the job's namespace with the CA certificates to trust. If unset, the public
    /// authorities are trusted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_secret_ref: Option<CaSecretRef>,

    /// For mutual TLS: a Secret in the job's namespace with the keys tls.crt and tls.key, as
    /// cert-manager writes them, or user.crt and user.key, as Strimzi does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate_secret_ref: Option<SecretRef>,

    /// If false, a broker's certificate need not be for its host name, and so anyone with a
    /// certificate from that CA can pose as a broker. If unset, true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify_hostname: Option<bool>,
}

const NEEDS_PRIVATE_CA: &str = "verifyHostname: false needs caSecretRef, since anyone can get a public authority's certificate";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CaSecretRef {
    /// The Secret's name.
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = [rules::object_name()]))]
    pub name: String,

    /// The key that holds the certificates, in PEM. If unset, ca.crt and any ca-*.crt beside it,
    /// which is where Strimzi keeps a CA that it is replacing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), extend("x-kubernetes-validations" = [rules::kafka_name()]))]
    pub key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rules::rule(
    "(self.mechanism == 'OAUTHBEARER') == has(self.oauth)",
    "mechanism OAUTHBEARER needs oauth, and no other mechanism takes it",
), rules::rule(
    "(self.mechanism == 'GSSAPI') == has(self.kerberos)",
    "mechanism GSSAPI needs kerberos, and no other mechanism takes it",
), rules::rule(
    "(self.mechanism == 'AWS_MSK_IAM') == has(self.aws)",
    "mechanism AWS_MSK_IAM needs aws, and no other mechanism takes it",
), serde_json::json!({
    "rule": "has(self.secretRef) || has(self.aws)",
    "message": "is required",
    "fieldPath": ".secretRef",
})]))]
pub struct Sasl {
    /// The mechanism, by Kafka's name for it. GSSAPI is Kerberos.
    pub mechanism: Mechanism,

    /// A Secret in the job's namespace with the keys username and password, or the Secret of a
    /// Strimzi KafkaUser. For OAUTHBEARER its keys are clientId and clientSecret, for GSSAPI keytab,
    /// and for AWS_MSK_IAM accessKeyId, secretAccessKey and optionally sessionToken. AWS_MSK_IAM
    /// without it logs in as podTemplate.serviceAccountName.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,

    /// Where OAUTHBEARER gets its tokens, by the client credentials grant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oauth: Option<OAuth>,

    /// The principal and the realm, for GSSAPI.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kerberos: Option<Kerberos>,

    /// The region and the role, for AWS_MSK_IAM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aws: Option<Aws>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mechanism {
    #[serde(rename = "PLAIN")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "SCRAM-SHA-512")]
    ScramSha512,
    #[serde(rename = "OAUTHBEARER")]
    OAuthBearer,
    #[serde(rename = "GSSAPI")]
    Gssapi,
    #[serde(rename = "AWS_MSK_IAM")]
    AwsMskIam,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OAuth {
    /// The token endpoint, such as `https://keycloak/realms/kafka/protocol/openid-connect/token`.
    #[schemars(length(max = 512), extend("x-kubernetes-validations" = [https_rule()]))]
    pub token_url: String,

    /// The scopes to ask for, separated by spaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub scope: Option<String>,

    /// The audience to ask for, where the provider wants one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub audience: Option<String>,

    /// For a token endpoint with a private CA, or one that wants a client certificate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,

    /// SASL extensions to send to the brokers with each token. Confluent Cloud wants logicalCluster,
    /// and takes identityPoolId.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = 16,
        "additionalProperties" = {"type": "string", "maxLength": 256},
    ))]
    pub extensions: BTreeMap<String, String>,
}

pub(super) fn https_rule() -> serde_json::Value {
    rules::matches(
        r"https://(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(:[0-9]{1,5})?(/[A-Za-z0-9._~:/%-]*)?",
        "must be an https URL, with no login or query",
    )
}

/// Parses the URL in `field`. The operator calls it too, and a job must not be able to make it post to plain
/// HTTP services.
pub(super) fn https_url(field: &str, text: &str) -> Result<Url, Fault> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "https");
    url.ok_or_else(|| invalid(field, "must be an https URL"))
}

impl KafkaTls {
    pub(super) fn plan(&self) -> config::security::Tls {
        let tls = Tls {
            ca_secret_ref: self.ca_secret_ref.clone(),
            certificate_secret_ref: self.certificate_secret_ref.clone(),
        };
        tls.plan()
    }

    pub(super) fn skips_hostname_check(&self) -> Result<bool, Fault> {
        match (self.verify_hostname, &self.ca_secret_ref) {
            (Some(false), None) => Err(invalid("spec.source.tls", NEEDS_PRIVATE_CA)),
            (verifies, _) => Ok(verifies == Some(false)),
        }
    }
}

impl OAuth {
    /// Whether SASL can carry an extension, by RFC 7628. `auth` is the token's own key.
    pub fn is_extension(name: &str, value: &str) -> bool {
        !name.is_empty()
            && name != "auth"
            && name.bytes().all(|byte| byte.is_ascii_alphabetic())
            && !value.is_empty()
            && value.bytes().all(|byte| matches!(byte, b' '..=b'~'))
    }

    fn plan(&self) -> Result<config::security::OAuth, Fault> {
        let mut extensions = self.extensions.iter();
        if let Some((name, _)) = extensions.find(|(name, value)| !Self::is_extension(name, value)) {
            return Err(invalid(
                format_args!("spec.source.sasl.oauth.extensions.{name}"),
                "must have a name of only letters, other than auth, and a value of printable ASCII",
            ));
        }
        Ok(config::security::OAuth {
            token_url: https_url("spec.source.sasl.oauth.tokenUrl", &self.token_url)?,
            scope: self.scope.clone(),
            audience: self.audience.clone(),
            tls: self.tls.as_ref().map(Tls::plan).unwrap_or_default(),
            extensions: self.extensions.clone(),
        })
    }
}

impl Tls {
    pub(super) fn plan(&self) -> config::security::Tls {
        config::security::Tls {
            ca: self
                .ca_secret_ref
                .as_ref()
                .map(|ca| config::security::Authority {
                    certificates: FromSecret::named(&ca.name),
                    key: ca.key.clone(),
                }),
            identity: self
                .certificate_secret_ref
                .as_ref()
                .map(|secret| FromSecret::named(&secret.name)),
        }
    }
}

impl Sasl {
    /// `service_account` is the pods', if the job names one.
    pub(super) fn plan(
        &self,
        service_account: Option<&str>,
    ) -> Result<config::security::Sasl, Fault> {
        use config::security::Mechanism as Planned;
        let required = |field| invalid(format_args!("spec.source.sasl.{field}"), "is required");
        let secret = self.secret_ref.as_ref().map(|secret| secret.name.as_str());
        let required_secret = || secret.ok_or_else(|| required("secretRef"));
        let mechanism = match self.mechanism {
            Mechanism::Plain => Planned::Plain,
            Mechanism::ScramSha256 => Planned::ScramSha256,
            Mechanism::ScramSha512 => Planned::ScramSha512,
            Mechanism::OAuthBearer => {
                let oauth = self.oauth.as_ref().ok_or_else(|| required("oauth"))?;
                Planned::OAuthBearer(oauth.plan()?.into())
            }
            Mechanism::Gssapi => {
                let kerberos = self.kerberos.as_ref().ok_or_else(|| required("kerberos"))?;
                Planned::Gssapi(kerberos.plan(required_secret()?)?.into())
            }
            Mechanism::AwsMskIam => {
                let aws = self.aws.as_ref().ok_or_else(|| required("aws"))?;
                Planned::AwsMskIam(aws.plan(secret, service_account)?.into())
            }
        };
        let credentials = match mechanism {
            Planned::Gssapi(_) | Planned::AwsMskIam(_) => None,
            _ => Some(FromSecret::named(required_secret()?)),
        };
        Ok(config::security::Sasl {
            mechanism,
            credentials,
        })
    }
}
