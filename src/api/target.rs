//! The LoadTarget resource: how to reach one warehouse, and how much load its jobs may put on it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use routineload_core::config::rows::Dialect;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SecretRef, rules, security::CaSecretRef, status::TargetStatus, units::Span};

/// How to reach the warehouse, who may use it, and how hard.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "routineload.dev",
    version = "v1alpha1",
    kind = "LoadTarget",
    doc = "LoadTarget is one warehouse cluster that RoutineLoadJobs load into. It holds addresses and the load budget that its jobs share, and never a login that loads: each job brings its own.",
    category = "routineload",
    status = "TargetStatus",
    derive = "PartialEq",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Engine", type_ = "string", json_path = ".spec.engine"),
    printcolumn(
        name = "Backends",
        type_ = "integer",
        json_path = ".status.aliveBackends"
    ),
    printcolumn(name = "Slots", type_ = "integer", json_path = ".status.pool.size"),
    printcolumn(name = "In-Use", type_ = "integer", json_path = ".status.pool.inUse"),
    printcolumn(name = "Jobs", type_ = "integer", json_path = ".status.jobs"),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    ),
    printcolumn(
        name = "Version",
        type_ = "string",
        json_path = ".status.version",
        priority = "1"
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rules::rule(
        "self.frontends.all(url, url.startsWith('https')) || !(has(self.tls) || self.frontends.exists(url, url.startsWith('https')))",
        "all frontends must be https if one is, or if tls is set",
    ),
    rules::rule(
        "!has(self.backendProxy) || self.engine == 'Doris'",
        "backendProxy is for Doris only, since a StarRocks transaction must stay on one node; use addressMap, or give a proxy that follows redirects as the frontend",
    ),
]))]
pub struct LoadTargetSpec {
    /// The kind of warehouse: Doris (if unset) or StarRocks.
    #[serde(default)]
    pub engine: Engine,

    /// The frontends' HTTP addresses, such as http://doris-fe:8030. One Service in front of all
    /// of them is enough. Loaders must also be able to reach each backend's HTTP port.
    #[schemars(length(min = 1, max = 16))]
    pub frontends: Vec<Server>,

    /// The frontends' MySQL-protocol port. Loading works without it. It is used by audit, to look in
    /// a table for a batch whose outcome the warehouse has forgotten, and for the statements that a
    /// frontend does not take over HTTP, which on StarRocks include all DDL.
    #[serde(default = "default_query_port")]
    #[schemars(range(min = 1, max = 65535))]
    pub query_port: i32,

    /// For https frontends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<TargetTls>,

    /// For nodes that cannot be reached at the addresses that the warehouse gives for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["from"]))]
    pub address_map: Vec<Mapping>,

    /// Doris: one address that stands for all backends, such as a Service or a load balancer. It
    /// gets every load and commit. The backends' metrics are then read only through addressMap.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend_proxy: Option<Server>,

    /// A Secret in the operator's namespace with the keys username and password, used only to
    /// list backends and read their metrics. If unset, the login of one of the target's jobs is used.
    /// In StarRocks it needs OPERATE on the system.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probe_secret_ref: Option<SecretRef>,

    /// The namespaces whose jobs may use this target. {} admits every namespace. If unset, none
    /// is admitted. The jobs of a namespace that no longer matches stop loading.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,

    /// The first part of each job's default consumer group. Give staging and production different
    /// prefixes if they share a Kafka cluster. Cannot change.
    #[serde(default = "default_group_prefix")]
    #[schemars(length(min = 1, max = 100), extend("x-kubernetes-validations" = [
        rules::kafka_name(),
        rules::rule("self == oldSelf", "the prefix cannot change, since it names the consumer groups that hold the jobs' progress"),
    ]))]
    pub group_prefix: String,

    /// The most loader pods that one job may run. It limits pods; `slots` limits loads.
    #[serde(default = "default_cap")]
    #[schemars(range(min = 1, max = 1000))]
    pub max_concurrency_per_job: i32,

    /// How long backends must stay away before jobs run fewer pods, so that a rolling restart of
    /// the warehouse does not rebalance every job. The slot pool shrinks at once.
    #[serde(default = "default_scale_down_delay")]
    #[schemars(extend("x-kubernetes-validations" = [rules::duration("0s", "24h")]))]
    pub scale_down_delay: Span,

    /// The load budget. A slot is the right to have one load open. The pool is alive backends
    /// times slots per backend, and all of the target's jobs share it, most urgent first.
    #[serde(default)]
    pub slots: Slots,
}

fn default_query_port() -> i32 {
    9030
}

fn default_group_prefix() -> String {
    "routineload".into()
}

fn default_cap() -> i32 {
    5
}

fn default_scale_down_delay() -> Span {
    Span::seconds(300)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Engine {
    #[default]
    Doris,
    StarRocks,
}

impl From<Engine> for Dialect {
    fn from(engine: Engine) -> Self {
        match engine {
            Engine::Doris => Self::Doris,
            Engine::StarRocks => Self::StarRocks,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetTls {
    /// A Secret in the operator's namespace with the CA certificates to trust. Only certificates
    /// are read from it, and they are published in status.caBundle. If unset, the public
    /// authorities are trusted. A change restarts this target's loaders, one at a time for each job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_secret_ref: Option<CaSecretRef>,

    /// True connects to the query port by TLS too. Its certificate must be for the frontends' host
    /// names, and from a CA in caSecretRef, which may hold several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query_port: Option<bool>,
    /// Where a login may go without TLS. Backends: by plain HTTP, for a warehouse that has HTTPS on
    /// its frontends only. QueryPort: by the MySQL protocol. Under https, the query port is used only
    /// if it is listed here or queryPort is true.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 2))]
    pub allow_plain: Vec<Plain>,
}

// An entry of `tls.allowPlain`: a kind of connection that may be unencrypted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Plain {
    Backends,
    QueryPort,
}

// An entry of `addressMap`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Mapping {
    /// A backend's or frontend's host and HTTP port as the warehouse gives them, such as 10.0.0.5:8040.
    /// Or a host in frontends with the queryPort, where a proxy there serves only HTTP.
    #[schemars(length(max = 260), extend("x-kubernetes-validations" = [rules::host_and_port("10.0.0.5:8040")]))]
    pub from: String,

    /// Where to connect in its place, such as `https://be-0.example.com`.
    pub to: Server,
}

impl LoadTargetSpec {
    /// Returns `tls.caSecretRef`, if it is set.
    pub fn ca_secret(&self) -> Option<&CaSecretRef> {
        self.tls.as_ref()?.ca_secret_ref.as_ref()
    }
}

/// A server's scheme, host and port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Server(
    #[schemars(length(max = 270), extend("x-kubernetes-validations" = [rules::matches(
        r"https?://(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(:[0-9]{1,5})?/?",
        "must be a URL such as http://doris-fe:8030, with no login or path",
    )]))]
    pub String,
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [rules::rule(
    "self.maxPerBackend >= self.perBackend",
    "maxPerBackend (10 if unset) must not be below perBackend (5 if unset)",
)]))]
pub struct Slots {
    /// The slots per backend to begin with. They fall below this while the warehouse pushes back.
    #[schemars(range(min = 1, max = 1000))]
    pub per_backend: i32,

    /// How far the slots per backend may rise while jobs wait and backends have headroom. Set it
    /// to perBackend for a pool that never grows.
    #[schemars(range(min = 1, max = 1000))]
    pub max_per_backend: i32,

    /// The most slots that one job may hold. If unset, one for each of its partitions.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100_000))]
    pub max_per_job: Option<i32>,
}

impl Default for Slots {
    fn default() -> Self {
        Self {
            per_backend: 5,
            max_per_backend: 10,
            max_per_job: None,
        }
    }
}
