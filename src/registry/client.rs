//! The HTTP requests to a schema registry, and what its statuses mean.

use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, header::ACCEPT};
use routineload_core::{Fault, Reason, config::writer_schema::Registry};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::login::Login;
use crate::{
    net,
    warehouse::http::{Http, Reply, join},
};

/// The limit on the total size of a schema and all that it refers to.
const MAX_SCHEMA_BYTES: usize = 4 << 20;

/// One version of a schema, from either API.
pub struct Version {
    pub text: String,
    /// Its format in Confluent's words, if the API gives that.
    pub kind: Option<String>,
    pub references: Vec<Reference>,
}

/// A reference from one schema to another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    /// A Protobuf import's path, or an Avro type's name.
    pub name: String,
    /// Apicurio's group.
    pub group: Option<String>,
    /// Confluent's subject, or Apicurio's artifact.
    pub subject: String,
    pub version: String,
}

/// What differs between the APIs in every request.
pub struct Api {
    pub media_types: &'static str,
    /// Whether the body of a 404 is the registry's own "no such schema". Any server can answer 404.
    pub is_not_found: fn(&Value) -> bool,
}

/// The connections to one registry, with its login.
pub struct Client {
    url: Url,
    login: Login,
    http: Http,
}

/// The requests for one schema and its references.
pub struct Lookup<'a> {
    client: &'a Client,
    remaining_bytes: usize,
}

impl Client {
    pub fn new(registry: &Registry) -> Result<Self, Fault> {
        Ok(Self {
            url: registry.url.clone(),
            login: Login::new(registry)?,
            http: Http::with_tls(net::tls_config_for(&registry.url, &registry.tls)?)?,
        })
    }

    pub fn lookup(&self) -> Lookup<'_> {
        Lookup {
            client: self,
            remaining_bytes: MAX_SCHEMA_BYTES,
        }
    }
}

impl Lookup<'_> {
    pub fn url(&self) -> &Url {
        &self.client.url
    }

    /// Returns a reply's body, or `None` if the registry says that it has no such schema.
    pub async fn get(
        &mut self,
        api: &Api,
        path: &[&str],
        query: Option<(&str, &str)>,
    ) -> Result<Option<Bytes>, Fault> {
        let Client {
            url: base,
            login,
            http,
        } = self.client;
        let mut headers = login.headers().await?;
        headers.insert(ACCEPT, HeaderValue::from_static(api.media_types));
        let mut url = join(base, path);
        if let Some((name, value)) = query {
            url.query_pairs_mut().append_pair(name, value);
        }
        let reply = http.send(Method::GET, url, headers).await;
        let Reply { status, body, .. } = reply.map_err(|cause| {
            let reason = if net::is_tls_refusal(&cause) {
                Reason::RegistryRefused
            } else {
                Reason::RegistryUnreachable
            };
            Fault::new(
                reason,
                format_args!("cannot reach the schema registry at {base}: {cause}"),
            )
        })?;
        self.remaining_bytes = self
            .remaining_bytes
            .checked_sub(body.len())
            .ok_or_else(|| {
                self.refused(&format!(
                    "gave a schema of over {} MiB",
                    MAX_SCHEMA_BYTES >> 20
                ))
            })?;
        let is_not_found =
            || serde_json::from_slice(&body).is_ok_and(|error| (api.is_not_found)(&error));
        match status {
            StatusCode::OK => Ok(Some(body)),
            StatusCode::NOT_FOUND if is_not_found() => Ok(None),
            status if net::is_transient(status) => Err(Fault::new(
                Reason::RegistryUnreachable,
                format_args!("the schema registry at {base} answered {status}"),
            )),
            status => Err(self.refused(&format!("answered {status} for {}", path.join("/")))),
        }
    }

    /// Like [`Self::get`], for a reply in JSON.
    pub async fn get_json<T: DeserializeOwned>(
        &mut self,
        api: &Api,
        path: &[&str],
        query: Option<(&str, &str)>,
    ) -> Result<Option<T>, Fault> {
        let body = self.get(api, path, query).await?;
        let parsed = body.map(|body| serde_json::from_slice(&body));
        parsed.transpose().map_err(|_| self.not_a_schema())
    }

    pub fn not_a_schema(&self) -> Fault {
        self.refused("answered with something other than a schema")
    }

    pub fn refused(&self, what: &str) -> Fault {
        Fault::new(
            Reason::RegistryRefused,
            format_args!("the schema registry at {} {what}", self.client.url),
        )
    }
}
