//! Where a job finds the schema that a message was written with: in a registry, or in a ConfigMap.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use url::Url;

use super::security::{Credentials, FromSecret, OAuth, Tls};

/// A binary format that cannot be read without a schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Language {
    Avro,
    Protobuf,
}

/// How a message names its schema in a registry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Framing {
    /// A 4-byte id or a GUID, before the data or in a header.
    #[default]
    Confluent,
    /// An 8-byte global id before the data, or an id in a header.
    Apicurio2,
    /// A 4-byte content id before the data, or an id in a header.
    Apicurio3,
}

/// How to reach a schema registry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registry {
    #[serde(rename = "registry")]
    pub url: Url,
    #[serde(rename = "login")]
    pub credentials: Option<FromSecret<Credentials>>,
    pub tls: Box<Tls>,
    /// Set in place of `credentials`, for a registry that takes tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bearer: Option<Box<Bearer>>,
}

/// A login with bearer tokens, and what Confluent Cloud wants with each.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bearer {
    pub token: BearerToken,
    pub logical_cluster: Option<String>,
    pub identity_pool_id: Option<String>,
}

/// Where a registry's bearer token comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BearerToken {
    Stored(FromSecret<String>),
    /// A provider, with the client's id and secret.
    Issued(Box<OAuth>, FromSecret<Credentials>),
}

impl Registry {
    /// A registry that takes no login.
    pub fn at(url: Url) -> Self {
        Self {
            url,
            credentials: None,
            tls: Box::default(),
            bearer: None,
        }
    }

    pub fn secret_names(&self) -> Vec<&str> {
        let credentials = self.credentials.iter().map(FromSecret::name);
        let mut names: Vec<_> = credentials.chain(self.tls.secret_names()).collect();
        match self.bearer.as_ref().map(|bearer| &bearer.token) {
            Some(BearerToken::Stored(token)) => names.push(token.name()),
            Some(BearerToken::Issued(oauth, client)) => {
                names.extend(oauth.tls.secret_names().chain([client.name()]));
            }
            None => {}
        }
        names
    }
}

/// A ConfigMap's files, by key.
pub type Files = BTreeMap<String, Vec<u8>>;

/// The one schema that all of a job's messages are read with. The messages have no framing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FixedSchema {
    pub language: Language,
    /// The ConfigMap's name, in the job's namespace.
    pub config_map: String,
    /// The key that holds the schema. A `.proto` file may import the other keys.
    pub key: String,
    /// The Protobuf message type, if the schema has several.
    pub message: Option<String>,
    /// The ConfigMap's content, once it has been read. A pod mounts it, so it is no part of the pod's config.
    #[serde(skip)]
    pub files: Option<Arc<Files>>,
}

/// A schema's identifier in a registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SchemaId {
    Confluent(u32),
    Guid([u8; 16]),
    ApicurioContent(u64),
    ApicurioGlobal(u64),
}

impl From<u32> for SchemaId {
    fn from(id: u32) -> Self {
        Self::Confluent(id)
    }
}

/// The identifier as a registry's paths have it.
impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Confluent(id) => id.fmt(f),
            Self::ApicurioContent(id) | Self::ApicurioGlobal(id) => id.fmt(f),
            Self::Guid(bytes) => bytes.iter().enumerate().try_for_each(|(index, byte)| {
                let is_group_start = matches!(index, 4 | 6 | 8 | 10);
                write!(f, "{}{byte:02x}", if is_group_start { "-" } else { "" })
            }),
        }
    }
}

/// The schema registry's answer for one [`SchemaId`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RegisteredSchema {
    /// The schemas that this one refers to, in dependency order, and last the schema itself.
    Avro(Vec<String>),
    /// The files that this one imports, and last the file itself. Each has its import path, and its text or
    /// its descriptor in base64.
    Protobuf(Vec<(String, String)>),
    /// A JSON Schema, which reading does not need.
    Json,
    /// The registry is certain that no schema of a known type has this id. The text says why.
    Unusable(String),
}
