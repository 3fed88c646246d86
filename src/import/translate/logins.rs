//! Translates the `property.sasl.*` and `aws.*` settings to `source.sasl`.
//!
//! Passwords, keys and keytabs become references to Secrets. Their contents are never copied.

use std::collections::BTreeMap;

use super::{Draft, source::with_port};
use crate::api::{
    SecretRef,
    security::{Aws, Kdc, Kerberos, Mechanism, OAuth, Sasl},
};

/// What a suspended job has in place of the KDCs and the realm, which only the backends' `krb5.conf` holds.
const UNKNOWN_KDC: &str = "kdc.invalid:88";
const UNKNOWN_REALM: &str = "REALM.INVALID";
/// The ServiceAccount of a job that assumed its role as the warehouse's machines.
const SERVICE_ACCOUNT: &str = "msk-loader";

fn sasl(mechanism: Mechanism, secret_ref: Option<SecretRef>) -> Sasl {
    Sasl {
        mechanism,
        secret_ref,
        oauth: None,
        kerberos: None,
        aws: None,
    }
}

impl Draft<'_> {
    pub(super) fn set_sasl(&mut self) {
        // librdkafka accepts the setting under both names, and defaults to GSSAPI.
        let plural = self.take_setting("sasl.mechanisms");
        let name = self.take_setting("sasl.mechanism").or(plural);
        let sasl = match &*name.as_deref().unwrap_or("GSSAPI").to_uppercase() {
            "PLAIN" => Some(self.password_sasl(Mechanism::Plain)),
            "SCRAM-SHA-256" => Some(self.password_sasl(Mechanism::ScramSha256)),
            "SCRAM-SHA-512" => Some(self.password_sasl(Mechanism::ScramSha512)),
            "OAUTHBEARER" | "AWS_MSK_IAM" => self.aws_sasl().or_else(|| self.oauth_sasl()),
            "GSSAPI" => self.kerberos_sasl(),
            _ => None,
        };
        if sasl.is_none() {
            self.suspend("property.sasl.mechanism is not carried over: source.sasl takes PLAIN, SCRAM, GSSAPI with sasl.kerberos.principal, and OAUTHBEARER with an https token endpoint or aws.region");
        }
        self.spec.source.sasl = sasl;
    }

    fn password_sasl(&mut self, mechanism: Mechanism) -> Sasl {
        let user = self.take_setting("sasl.username").unwrap_or_default();
        self.take_setting("sasl.password");
        let contents = "username and password, from property.sasl.username and sasl.password";
        let secret = self.require_kafka_secret("kafka-login", &user, contents);
        sasl(mechanism, Some(secret))
    }

    fn oauth_sasl(&mut self) -> Option<Sasl> {
        let url = (self.kafka).get("property.sasl.oauthbearer.token.endpoint.url")?;
        if !url.starts_with("https://") || url.contains(['@', '?']) {
            return None;
        }
        let extensions = self.take_extensions();
        let mut take = |name| self.take_setting(&format!("sasl.oauthbearer.{name}"));
        let oauth = OAuth {
            token_url: take("token.endpoint.url")?,
            scope: take("scope"),
            audience: None,
            tls: None,
            extensions,
        };
        let client_id = take("client.id").unwrap_or_default();
        take("client.secret");
        take("method");
        let contents = "clientId and clientSecret, from property.sasl.oauthbearer.client.*";
        let secret = self.require_kafka_secret("kafka-oauth", &client_id, contents);
        Some(Sasl {
            oauth: Some(oauth),
            ..sasl(Mechanism::OAuthBearer, Some(secret))
        })
    }

    fn take_extensions(&mut self) -> BTreeMap<String, String> {
        let list = self
            .take_setting("sasl.oauthbearer.extensions")
            .unwrap_or_default();
        let items = list.split(',').filter(|item| !item.trim().is_empty());
        let extensions: Option<_> = items
            .map(|item| {
                let (name, value) = item.split_once('=')?;
                let (name, value) = (name.trim(), value.trim());
                OAuth::is_extension(name, value).then(|| (name.into(), value.into()))
            })
            .collect();
        extensions.unwrap_or_else(|| {
            self.suspend("property.sasl.oauthbearer.extensions is not carried over: it is not a list of name=value; set source.sasl.oauth.extensions");
            BTreeMap::new()
        })
    }

    fn kerberos_sasl(&mut self) -> Option<Sasl> {
        let mut take = |name| self.take_setting(&format!("sasl.kerberos.{name}"));
        let mut principal = take("principal")?;
        let service_name = take("service.name").filter(|name| name != "kafka");
        // The loader gets and renews its own tickets.
        for name in ["keytab", "kinit.cmd", "min.time.before.relogin"] {
            take(name);
        }
        let contents = "keytab, from the file in property.sasl.kerberos.keytab";
        let secret = self.require_kafka_secret("kafka-keytab", &principal, contents);
        if !principal.contains('@') {
            principal = format!("{principal}@{UNKNOWN_REALM}");
            self.suspend("the principal has no realm; put the default_realm of the backends' krb5.conf in source.sasl.kerberos.principal");
        }
        let mut kdcs = self.options.kdcs.clone();
        if kdcs.is_empty() {
            kdcs.push(UNKNOWN_KDC.into());
            self.suspend("the KDCs are in the backends' krb5.conf; give them with --kdc, or put them in source.sasl.kerberos.kdcs");
        }
        let kerberos = Kerberos {
            principal,
            kdcs: kdcs.iter().map(|kdc| Kdc(with_port(kdc, 88))).collect(),
            service_name,
            broker_realm: None,
        };
        Some(Sasl {
            kerberos: Some(kerberos),
            ..sasl(Mechanism::Gssapi, Some(secret))
        })
    }

    /// Takes one of Doris's `aws.*` settings. A listing has them among the client's properties.
    fn take_aws(&mut self, name: &str) -> Option<String> {
        let listed = self.take_setting(&format!("aws.{name}"));
        self.take_kafka(&format!("aws.{name}")).or(listed)
    }

    fn aws_sasl(&mut self) -> Option<Sasl> {
        let mut aws = Aws {
            region: self.take_aws("region")?,
            role_arn: self.take_aws("role_arn"),
            ..Aws::default()
        };
        let key_id = self.take_aws("access_key");
        self.take_aws("secret_key");
        if aws.role_arn.is_some() {
            aws.sts_url = Some(aws.regional_sts_url());
        }
        for name in ["credentials_provider", "profile_name"] {
            if self.take_aws(name).is_some() {
                self.note(format!("aws.{name} is not carried over: a job logs in with the keys in its Secret, or as its ServiceAccount"));
            }
        }
        let external_id = self.take_aws("external_id");
        let secret = if key_id.is_none() && aws.role_arn.is_some() && external_id.is_none() {
            let template = self.spec.pod_template.get_or_insert_default();
            template.service_account_name = Some(SERVICE_ACCOUNT.into());
            self.note(format!("it assumed its role as the warehouse's machines; create the ServiceAccount {SERVICE_ACCOUNT}, let the operator request its token, and have the role trust it"));
            None
        } else {
            aws.external_id = external_id.filter(|_| aws.role_arn.is_some());
            let contents =
                "accessKeyId and secretAccessKey, from aws.access_key and aws.secret_key";
            if key_id.is_none() {
                self.note("it used the AWS identity of the warehouse's machines; put access keys in its Secret, or give it a role and a ServiceAccount");
            }
            Some(self.require_kafka_secret("kafka-aws", &key_id.unwrap_or_default(), contents))
        };
        Some(Sasl {
            aws: Some(aws),
            ..sasl(Mechanism::AwsMskIam, secret)
        })
    }
}
