//! Reads credentials and certificates from Secrets, and fills them into a plan. No error message contains a
//! Secret's value.

mod keytab;
mod pem;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fmt::Display};

use k8s_openapi::ByteString;
use routineload_core::{
    Fault, JobPlan, Reason,
    config::{
        plan::Source,
        rows::Format,
        security::{
            AwsIdentity, AwsKeys, Credentials, Identity, KerberosKey, Mechanism, Sasl, Tls,
        },
        writer_schema::{BearerToken, Registry},
    },
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = [rules::object_name()]))]
    pub name: String,
}

/// The limit on a target's CA bundle, which is copied into the target's status and into pods' annotations.
const MAX_BUNDLE_BYTES: usize = 64 << 10;

/// A Secret's `data`. Never log it.
pub type SecretData = BTreeMap<String, ByteString>;

/// Secrets of one namespace, by name.
pub type Secrets = BTreeMap<String, SecretData>;

/// Reads a Secret's `username` and `password`. `name` is the Secret's `namespace/name`, for error messages.
pub fn credentials(name: &str, data: &SecretData) -> Result<Credentials, Fault> {
    SecretReader::new(name, data).credentials("username", "password")
}

/// Reads a target's CA certificates as PEM. Anything else in the same value, such as a private key, is dropped.
pub fn ca_bundle(name: &str, data: &SecretData, key: Option<&str>) -> Result<String, Fault> {
    let secret = SecretReader::new(name, data);
    let bundle = secret.ca_certificates(key)?;
    if bundle.len() > MAX_BUNDLE_BYTES {
        Err(secret.invalid(
            key.unwrap_or("ca.crt"),
            "holds more than 64 KiB of certificates; keep only the warehouse's CA",
        ))
    } else {
        Ok(bundle)
    }
}

pub fn secret_not_found(secret: impl Display) -> Fault {
    Fault::new(
        Reason::SecretNotFound,
        format_args!("there is no Secret {secret}"),
    )
}

/// Returns a copy of the plan with the values of its Secrets filled in. [`JobPlan::secret_names`] lists the
/// Secrets that it needs.
pub fn resolve_secrets(plan: &JobPlan, secrets: &Secrets) -> Result<JobPlan, Fault> {
    let namespace = &plan.id.namespace;
    let mut resolved = plan.clone();
    resolved.source = resolve_source_secrets(&plan.source, namespace, secrets)?;
    for rows in resolved.all_rows_mut() {
        if let Format::Avro(registry) | Format::Protobuf(registry) = &mut rows.format {
            resolve_registry_secrets(registry, namespace, secrets)?;
        }
    }
    Ok(resolved)
}

/// Returns a copy of the Kafka settings with the values of their Secrets filled in.
pub fn resolve_source_secrets(
    source: &Source,
    namespace: &str,
    secrets: &Secrets,
) -> Result<Source, Fault> {
    let mut resolved = source.clone();
    if let Some(tls) = &mut resolved.tls {
        resolve_tls_secrets(tls, namespace, secrets)?;
    }
    if let Some(sasl) = &mut resolved.sasl {
        resolve_sasl_secrets(sasl, namespace, secrets)?;
    }
    Ok(resolved)
}

fn resolve_sasl_secrets(sasl: &mut Sasl, namespace: &str, secrets: &Secrets) -> Result<(), Fault> {
    let find = |name: &str| SecretReader::find(name, namespace, secrets);
    if let Some(credentials) = &mut sasl.credentials {
        let secret = find(credentials.name())?;
        credentials.fill(match sasl.mechanism {
            Mechanism::OAuthBearer(_) => secret.credentials("clientId", "clientSecret")?,
            _ => secret.sasl_credentials()?,
        });
    }
    let tls = match &mut sasl.mechanism {
        Mechanism::Plain | Mechanism::ScramSha256 | Mechanism::ScramSha512 => None,
        Mechanism::OAuthBearer(oauth) => Some(&mut oauth.tls),
        Mechanism::Gssapi(kerberos) => {
            let keys = find(kerberos.keytab.name())?.kerberos_keys(&kerberos.principal())?;
            kerberos.keytab.fill(keys);
            None
        }
        Mechanism::AwsMskIam(aws) => match &mut aws.identity {
            AwsIdentity::Keys { keys, role } => {
                keys.fill(find(keys.name())?.aws_keys()?);
                role.as_mut().map(|role| &mut role.tls)
            }
            AwsIdentity::ServiceAccount { role, .. } => Some(&mut role.tls),
        },
    };
    tls.map_or(Ok(()), |tls| resolve_tls_secrets(tls, namespace, secrets))
}

fn resolve_registry_secrets(
    registry: &mut Registry,
    namespace: &str,
    secrets: &Secrets,
) -> Result<(), Fault> {
    let find = |name: &str| SecretReader::find(name, namespace, secrets);
    resolve_tls_secrets(&mut registry.tls, namespace, secrets)?;
    if let Some(credentials) = &mut registry.credentials {
        credentials.fill(find(credentials.name())?.credentials("username", "password")?);
    }
    match registry.bearer.as_mut().map(|bearer| &mut bearer.token) {
        Some(BearerToken::Stored(token)) => token.fill(find(token.name())?.bearer_token()?),
        Some(BearerToken::Issued(oauth, client)) => {
            client.fill(find(client.name())?.credentials("clientId", "clientSecret")?);
            resolve_tls_secrets(&mut oauth.tls, namespace, secrets)?;
        }
        None => {}
    }
    Ok(())
}

fn resolve_tls_secrets(tls: &mut Tls, namespace: &str, secrets: &Secrets) -> Result<(), Fault> {
    if let Some(ca) = &mut tls.ca {
        let secret = SecretReader::find(ca.certificates.name(), namespace, secrets)?;
        ca.certificates
            .fill(secret.ca_certificates(ca.key.as_deref())?);
    }
    if let Some(identity) = &mut tls.identity {
        identity.fill(SecretReader::find(identity.name(), namespace, secrets)?.identity()?);
    }
    Ok(())
}

/// Reads values from one Secret, with errors that name the Secret and the key.
struct SecretReader<'a> {
    /// The Secret's `namespace/name`.
    name: String,
    data: &'a SecretData,
}

impl<'a> SecretReader<'a> {
    fn new(name: &str, data: &'a SecretData) -> Self {
        let name = name.to_owned();
        Self { name, data }
    }

    /// Looks up a Secret among those of `namespace`.
    fn find(name: &str, namespace: &str, secrets: &'a Secrets) -> Result<Self, Fault> {
        let data = secrets.get(name);
        let name = format!("{namespace}/{name}");
        let data = data.ok_or_else(|| secret_not_found(&name))?;
        Ok(Self { name, data })
    }

    fn invalid(&self, key: &str, what: impl Display) -> Fault {
        Fault::new(
            Reason::SecretInvalid,
            format_args!("the key {key} of Secret {} {what}", self.name),
        )
    }

    /// Returns a key's value as text, without trailing line breaks.
    fn text(&self, key: &str) -> Result<&'a str, Fault> {
        let bytes = self
            .data
            .get(key)
            .ok_or_else(|| self.invalid(key, "is missing"))?;
        let text = str::from_utf8(&bytes.0).ok().filter(|t| !t.contains('\0'));
        let text = text.ok_or_else(|| self.invalid(key, "is not text"))?;
        // `echo` and editors append a line break that is not part of the value.
        Ok(text.trim_end_matches(['\r', '\n']))
    }

    fn credentials(&self, username: &str, password: &str) -> Result<Credentials, Fault> {
        Ok(Credentials {
            username: self.text(username)?.to_owned(),
            password: self.text(password)?.to_owned(),
        })
    }

    fn bearer_token(&self) -> Result<String, Fault> {
        let token = self.text("token")?.trim();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(self.invalid("token", "must hold only the token, without the word Bearer"));
        }
        Ok(token.to_owned())
    }

    /// Reads the credentials for SASL PLAIN or SCRAM. Strimzi's Secrets have the username only inside a JAAS
    /// configuration.
    fn sasl_credentials(&self) -> Result<Credentials, Fault> {
        const JAAS: &str = "sasl.jaas.config";
        let username = if self.data.contains_key(JAAS) && !self.data.contains_key("username") {
            jaas_username(self.text(JAAS)?)
                .ok_or_else(|| self.invalid(JAAS, "gives no username"))?
        } else {
            self.text("username")?
        };
        let password = self.text("password")?;
        for (key, value) in [("username", username), ("password", password)] {
            if value.is_empty() {
                return Err(self.invalid(key, "is empty"));
            }
        }
        Ok(Credentials {
            username: username.to_owned(),
            password: password.to_owned(),
        })
    }

    /// Reads the keys of `principal` from `keytab`, or from a key such as `orders.keytab`, which is how
    /// `kubectl create secret --from-file` names it.
    fn kerberos_keys(&self, principal: &str) -> Result<Vec<KerberosKey>, Fault> {
        let mut files = self.data.iter().filter(|(key, _)| key.ends_with(".keytab"));
        let only_file = files.next().filter(|_| files.next().is_none());
        let found = self.data.get_key_value("keytab").or(only_file);
        let (key, bytes) = found.ok_or_else(|| self.invalid("keytab", "is missing"))?;
        keytab::keys_of(principal, &bytes.0).map_err(|what| self.invalid(key, what))
    }

    /// Reads AWS access keys, under our key names or those of AWS's environment variables.
    fn aws_keys(&self) -> Result<AwsKeys, Fault> {
        let [id, secret, session_token] = if self.data.contains_key("AWS_ACCESS_KEY_ID") {
            [
                "AWS_ACCESS_KEY_ID",
                "AWS_SECRET_ACCESS_KEY",
                "AWS_SESSION_TOKEN",
            ]
        } else {
            ["accessKeyId", "secretAccessKey", "sessionToken"]
        };
        // None of them can hold a space, so one that came along with a paste is dropped.
        let read = |key| self.text(key).map(|text| text.trim().to_owned());
        let required = |key| match read(key)? {
            text if text.is_empty() => Err(self.invalid(key, "is empty")),
            text => Ok(text),
        };
        let session_token = self
            .data
            .contains_key(session_token)
            .then(|| read(session_token));
        Ok(AwsKeys {
            id: required(id)?,
            secret: required(secret)?,
            session_token: session_token.transpose()?.filter(|token| !token.is_empty()),
        })
    }

    fn certificates(&self, key: &str) -> Result<String, Fault> {
        pem::certificates(self.text(key)?).map_err(|what| self.invalid(key, what))
    }

    /// Reads the CA certificates in `key`. With no `key`, it reads `ca.crt` and every `ca-*.crt`, where Strimzi
    /// keeps the previous CA during a rotation.
    fn ca_certificates(&self, key: Option<&str>) -> Result<String, Fault> {
        let mut pem = self.certificates(key.unwrap_or("ca.crt"))?;
        if key.is_none() {
            let is_previous_ca = |name: &&String| {
                let stem = name.strip_suffix(".crt");
                stem.is_some_and(|stem| stem.starts_with("ca-"))
            };
            for name in self.data.keys().filter(is_previous_ca) {
                pem += &self.certificates(name)?;
            }
        }
        Ok(pem)
    }

    /// Reads a client certificate and its private key, under Strimzi's key names or the standard ones.
    fn identity(&self) -> Result<Identity, Fault> {
        let (chain, key) = if self.data.contains_key("user.crt") {
            ("user.crt", "user.key")
        } else {
            ("tls.crt", "tls.key")
        };
        Ok(Identity {
            chain: self.certificates(chain)?,
            key: pem::private_key(self.text(key)?).map_err(|what| self.invalid(key, what))?,
        })
    }
}

/// Returns the `username` option of a JAAS configuration. Other quoted values are skipped whole, since a
/// password may itself contain `username=`.
fn jaas_username(config: &str) -> Option<&str> {
    let mut rest = config;
    loop {
        let (before, quoted) = rest.split_once('"')?;
        let mut escaped = false;
        let end = quoted.find(|c| {
            let closes = c == '"' && !escaped;
            escaped = c == '\\' && !escaped;
            closes
        })?;
        let option = before.trim_end().strip_suffix('=')?;
        if option.split_whitespace().next_back() == Some("username") {
            return Some(&quoted[..end]);
        }
        rest = &quoted[end + 1..];
    }
}
