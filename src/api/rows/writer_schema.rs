//! The parts of `spec.format` that say where the schema of an Avro or Protobuf message is.

use std::collections::BTreeMap;

use routineload_core::{
    Fault,
    config::{
        security::{FromSecret, OAuth},
        writer_schema as config,
    },
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{invalid, parse};
use crate::api::{
    SecretRef, rules,
    security::{Tls, https_rule, https_url},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Framing {
    Confluent,
    Apicurio2,
    Apicurio3,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rules::rule(
    "!has(self.tls) || self.url.startsWith('https://')",
    "tls needs an https url",
), rules::rule("!has(self.bearer) || has(self.secretRef)", "bearer needs secretRef")]))]
pub struct Registry {
    /// Its address, such as `http://schema-registry:8081`. With Apicurio's framing it ends in
    /// `/apis/registry/v2` or `/apis/registry/v3`.
    #[schemars(length(max = 512), extend("x-kubernetes-validations" = [rules::matches(
        r"https?://(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(:[0-9]{1,5})?(/[A-Za-z0-9._~:/-]*)?",
        "must be a URL such as http://schema-registry:8081, with no login or query",
    )]))]
    pub url: String,

    /// A Secret in the job's namespace with the keys username and password, for a registry that
    /// wants a login. For Confluent Cloud they are the API key and its secret. With `bearer` its
    /// key is token, or with bearer.tokenUrl its keys are clientId and clientSecret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,

    /// For an https registry with a private CA, or one that wants a client certificate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,

    /// Logs in with a bearer token, and not a password.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bearer: Option<Bearer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rules::rule(
    "has(self.tokenUrl) || !(has(self.scope) || has(self.audience) || has(self.tls))",
    "scope, audience and tls need tokenUrl",
)]))]
pub struct Bearer {
    /// The OAuth endpoint that issues tokens, by the client credentials grant. If unset, the Secret
    /// holds the token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), extend("x-kubernetes-validations" = [https_rule()]))]
    pub token_url: Option<String>,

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

    /// Confluent Cloud: the registry's cluster, such as `lsrc-abc123`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), extend("x-kubernetes-validations" = [header_rule()]))]
    pub logical_cluster: Option<String>,

    /// Confluent Cloud: the identity pool, such as `pool-xyz`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), extend("x-kubernetes-validations" = [header_rule()]))]
    pub identity_pool_id: Option<String>,
}

fn header_rule() -> serde_json::Value {
    rules::matches("[!-~]+", "must be printable ASCII with no space")
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FixedSchema {
    /// The ConfigMap in the job's namespace that holds the schema. An edit reaches running pods
    /// within about a minute.
    pub config_map_ref: ConfigMapKeyRef,

    /// Protobuf: the message type's full name, such as `shop.Order`. It is needed if the file has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512), extend("x-kubernetes-validations" = [rules::matches(
        r"[A-Za-z_][A-Za-z0-9_.]*",
        "must be a full name such as shop.Order",
    )]))]
    pub message: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigMapKeyRef {
    /// The ConfigMap's name.
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = [rules::object_name()]))]
    pub name: String,

    /// The key of the schema: Avro's JSON, a `.proto` file, whose imports are other keys, or a
    /// descriptor set from `protoc --descriptor_set_out`.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

impl Framing {
    pub(super) fn plan(self) -> config::Framing {
        match self {
            Self::Confluent => config::Framing::Confluent,
            Self::Apicurio2 => config::Framing::Apicurio2,
            Self::Apicurio3 => config::Framing::Apicurio3,
        }
    }
}

impl Registry {
    pub(super) fn plan(&self) -> Result<config::Registry, Fault> {
        let named = |secret: &SecretRef| FromSecret::named(&secret.name);
        let bearer = self.bearer.as_ref().map(|bearer| {
            let missing = || invalid("format.registry.secretRef", "is required");
            bearer.plan(&self.secret_ref.as_ref().ok_or_else(missing)?.name)
        });
        Ok(config::Registry {
            url: parse("format.registry.url", &self.url)?,
            credentials: self
                .secret_ref
                .as_ref()
                .filter(|_| bearer.is_none())
                .map(named),
            bearer: bearer.transpose()?.map(Box::new),
            tls: Box::new(self.tls.as_ref().map(Tls::plan).unwrap_or_default()),
        })
    }
}

impl Bearer {
    fn plan(&self, secret: &str) -> Result<config::Bearer, Fault> {
        let token = match &self.token_url {
            None => config::BearerToken::Stored(FromSecret::named(secret)),
            Some(url) => {
                let oauth = OAuth {
                    token_url: https_url("spec.format.registry.bearer.tokenUrl", url)?,
                    scope: self.scope.clone(),
                    audience: self.audience.clone(),
                    tls: self.tls.as_ref().map(Tls::plan).unwrap_or_default(),
                    extensions: BTreeMap::new(),
                };
                config::BearerToken::Issued(oauth.into(), FromSecret::named(secret))
            }
        };
        Ok(config::Bearer {
            token,
            logical_cluster: self.logical_cluster.clone(),
            identity_pool_id: self.identity_pool_id.clone(),
        })
    }
}

impl FixedSchema {
    pub(super) fn plan(&self, language: config::Language) -> config::FixedSchema {
        config::FixedSchema {
            language,
            config_map: self.config_map_ref.name.clone(),
            key: self.config_map_ref.key.clone(),
            message: self.message.clone(),
            files: None,
        }
    }
}
