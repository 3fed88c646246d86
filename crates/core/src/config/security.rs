//! A job's credentials, and its TLS and SASL settings.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use serde::{Deserialize, Serialize};
use url::Url;

use crate::{Fault, Reason};

/// A value from a Secret. Only the Secret's name is ever serialized or printed, so a plan is safe
/// in a pod's spec and in logs. Two are equal only if their values are too.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct FromSecret<T> {
    name: String,
    #[serde(skip)]
    value: Option<T>,
}

impl<T> FromSecret<T> {
    /// Refers to a Secret that has not been read yet.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            value: None,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn fill(&mut self, value: T) {
        self.value = Some(value);
    }

    /// Returns the value. Fails if the Secret has not been read, so that no client connects without it.
    pub fn value(&self) -> Result<&T, Fault> {
        self.value.as_ref().ok_or_else(|| {
            Fault::new(
                Reason::Unknown,
                format_args!("Secret {} has not been read", self.name),
            )
        })
    }
}

impl<T> fmt::Debug for FromSecret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FromSecret({})", self.name)
    }
}

/// A username and password. `Debug` prints neither.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub username: String,
    pub password: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials(..)")
    }
}

/// The TLS settings of a client.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tls {
    /// The CA to trust, or `None` for the system's roots.
    pub ca: Option<Authority>,
    /// The client certificate, for mutual TLS.
    pub identity: Option<FromSecret<Identity>>,
}

impl Tls {
    pub fn secret_names(&self) -> impl Iterator<Item = &str> {
        let ca = self.ca.iter().map(|ca| ca.certificates.name());
        ca.chain(self.identity.iter().map(FromSecret::name))
    }

    pub fn ca_pem(&self) -> Result<Option<&str>, Fault> {
        let pem = self.ca.as_ref().map(|ca| ca.certificates.value());
        Ok(pem.transpose()?.map(String::as_str))
    }

    pub fn identity(&self) -> Result<Option<&Identity>, Fault> {
        self.identity.as_ref().map(FromSecret::value).transpose()
    }
}

/// A certificate authority (CA), from a Secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Authority {
    /// The CA's certificates, in PEM.
    pub certificates: FromSecret<String>,
    /// The key within the Secret, if it is not the default one.
    pub key: Option<String>,
}

/// A client's certificate chain and its private key, in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Identity {
    pub chain: String,
    pub key: String,
}

/// The SASL settings for Kafka.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sasl {
    pub mechanism: Mechanism,
    /// The username and password or, under OAuth, the client's id and secret. Kerberos and AWS have
    /// neither.
    #[serde(rename = "login", default, skip_serializing_if = "Option::is_none")]
    pub credentials: Option<FromSecret<Credentials>>,
}

impl Sasl {
    /// The credentials of a mechanism that has them.
    pub fn credentials(&self) -> Result<&Credentials, Fault> {
        let missing = || Fault::new(Reason::Unknown, "the SASL mechanism has no password");
        self.credentials.as_ref().ok_or_else(missing)?.value()
    }

    pub fn secret_names(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.credentials.iter().map(FromSecret::name).collect();
        match &self.mechanism {
            Mechanism::Plain | Mechanism::ScramSha256 | Mechanism::ScramSha512 => {}
            Mechanism::OAuthBearer(oauth) => names.extend(oauth.tls.secret_names()),
            Mechanism::Gssapi(kerberos) => names.push(kerberos.keytab.name()),
            Mechanism::AwsMskIam(aws) => match &aws.identity {
                AwsIdentity::Keys { keys, role } => {
                    names.push(keys.name());
                    names.extend(role.iter().flat_map(|role| role.tls.secret_names()));
                }
                AwsIdentity::ServiceAccount { role, .. } => names.extend(role.tls.secret_names()),
            },
        }
        names
    }
}

/// A SASL mechanism.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
    OAuthBearer(Box<OAuth>),
    Gssapi(Box<Kerberos>),
    /// On the wire this is OAUTHBEARER, with a signed URL as the token.
    AwsMskIam(Box<Aws>),
}

/// The settings for fetching tokens with OAuth's client credentials grant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OAuth {
    pub token_url: Url,
    pub scope: Option<String>,
    pub audience: Option<String>,
    pub tls: Tls,
    /// The SASL extensions that go to the broker with each token.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extensions: BTreeMap<String, String>,
}

/// The settings for Kerberos.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kerberos {
    /// The client's principal, without its realm.
    pub name: String,
    pub realm: Realm,
    /// The first part of the brokers' principals.
    pub service: String,
    /// The brokers' realm, if it is not the client's.
    pub broker_realm: Option<Realm>,
    /// The principal's keys.
    pub keytab: FromSecret<Vec<KerberosKey>>,
}

impl Kerberos {
    pub fn principal(&self) -> String {
        format!("{}@{}", self.name, self.realm.name)
    }
}

/// A Kerberos realm, and its key distribution centres (KDCs) as `host:port`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Realm {
    pub name: String,
    pub kdcs: Vec<String>,
}

/// One entry of a keytab.
#[derive(Clone, PartialEq, Eq)]
pub struct KerberosKey {
    pub version: u32,
    pub encryption_type: i32,
    pub bytes: Vec<u8>,
}

/// The settings for Amazon MSK's IAM access control.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aws {
    pub region: String,
    pub identity: AwsIdentity,
}

/// Who a job is to AWS. There is no chain of defaults, which in the operator would end at the operator's
/// own role, or at its node's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AwsIdentity {
    /// Access keys, which sign either the token or a request to assume `role`.
    Keys {
        keys: FromSecret<AwsKeys>,
        role: Option<AwsRole>,
    },
    /// A ServiceAccount of the job's namespace, whose token is exchanged for keys of `role`.
    ServiceAccount {
        name: String,
        role: AwsRole,
        #[serde(skip)]
        token: Option<WebIdentity>,
    },
}

/// An IAM role, and the Security Token Service (STS) that issues its keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AwsRole {
    pub arn: String,
    pub external_id: Option<String>,
    pub sts_url: Url,
    pub tls: Tls,
}

/// AWS access keys. Temporary ones come with a session token.
#[derive(Clone, PartialEq, Eq)]
pub struct AwsKeys {
    pub id: String,
    pub secret: String,
    pub session_token: Option<String>,
}

/// The audience of a ServiceAccount's token for AWS.
pub const AWS_AUDIENCE: &str = "sts.amazonaws.com";
/// The variable that names the file with that token, in a loader pod and for a job from manifests.
pub const AWS_TOKEN_FILE_VARIABLE: &str = "AWS_WEB_IDENTITY_TOKEN_FILE";

/// A ServiceAccount's token for AWS. `Debug` does not print it.
#[derive(Clone, PartialEq, Eq)]
pub enum WebIdentity {
    /// A token that the API server has issued on request.
    Token(String),
    /// A file in which the kubelet keeps a current token.
    File(PathBuf),
}

impl fmt::Debug for WebIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("WebIdentity(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_neither_printed_nor_serialized_but_tells_two_apart() {
        let empty = FromSecret::<String>::named("kafka");
        let mut filled = empty.clone();
        filled.fill("hunter2".into());
        assert_eq!(format!("{filled:?}"), "FromSecret(kafka)");
        let json = serde_json::to_string(&filled).unwrap();
        assert_eq!(json, r#""kafka""#);
        assert_eq!(serde_json::from_str::<FromSecret<_>>(&json).unwrap(), empty);
        assert_ne!(filled, empty);
        assert!(empty.value().is_err());
    }
}
