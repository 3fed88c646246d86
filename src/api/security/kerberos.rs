//! `spec.source.sasl.kerberos`. It takes the place of `krb5.conf`, which can name files and libraries.

use routineload_core::{
    Fault,
    config::security::{self, FromSecret, Realm},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{invalid, rules};

const PRINCIPAL_FORM: &str = "must be a principal with its realm, such as orders@EXAMPLE.COM";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Kerberos {
    /// The principal to log in as, with its realm, such as orders@EXAMPLE.COM. The keytab must have
    /// its keys.
    #[schemars(length(max = 512), extend("x-kubernetes-validations" = [rules::matches(
        r"[^@\\\x00-\x1f\x7f]+@[A-Za-z0-9._-]+",
        PRINCIPAL_FORM,
    )]))]
    pub principal: String,

    /// The KDCs of the principal's realm, each as host:port.
    #[schemars(length(min = 1, max = 8))]
    pub kdcs: Vec<Kdc>,

    /// The brokers' sasl.kerberos.service.name. A broker's principal is this name, a slash, and the
    /// host name by which the broker is reached. If unset, kafka.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128), extend("x-kubernetes-validations" = [rules::kafka_name()]))]
    pub service_name: Option<String>,

    /// The brokers' realm, if it is another one, which trusts the principal's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub broker_realm: Option<BrokerRealm>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BrokerRealm {
    /// The realm's name.
    #[schemars(length(min = 1, max = 255), extend("x-kubernetes-validations" = [rules::kafka_name()]))]
    pub name: String,

    /// The realm's KDCs, each as host:port.
    #[schemars(length(min = 1, max = 8))]
    pub kdcs: Vec<Kdc>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("maxLength" = 260, "x-kubernetes-validations" = [rules::host_and_port("kdc.example.com:88")]))]
pub struct Kdc(pub String);

impl Kerberos {
    /// `secret` holds the keytab.
    pub(super) fn plan(&self, secret: &str) -> Result<security::Kerberos, Fault> {
        let (name, realm_name) = (self.principal.split_once('@'))
            .ok_or_else(|| invalid("spec.source.sasl.kerberos.principal", PRINCIPAL_FORM))?;
        let other = self.broker_realm.as_ref();
        Ok(security::Kerberos {
            name: name.into(),
            realm: realm(realm_name, &self.kdcs, "kdcs")?,
            service: self.service_name.as_deref().unwrap_or("kafka").into(),
            broker_realm: other
                .map(|other| realm(&other.name, &other.kdcs, "brokerRealm.kdcs"))
                .transpose()?,
            keytab: FromSecret::named(secret),
        })
    }
}

fn realm(name: &str, kdcs: &[Kdc], field: &str) -> Result<Realm, Fault> {
    // libkrb5 would take an address with a slash for a socket's path, or for a proxy's URL.
    let is_address = |Kdc(address): &Kdc| {
        let port = address
            .rsplit_once(':')
            .map(|(_, port)| port.parse::<u16>());
        matches!(port, Some(Ok(1..))) && !address.contains('/')
    };
    if let Some(index) = kdcs.iter().position(|kdc| !is_address(kdc)) {
        return Err(invalid(
            format_args!("spec.source.sasl.kerberos.{field}[{index}]"),
            "must be a host and a port from 1 to 65535",
        ));
    }
    Ok(Realm {
        name: name.into(),
        kdcs: kdcs.iter().map(|kdc| kdc.0.clone()).collect(),
    })
}
