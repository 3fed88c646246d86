//! The Secrets that a job needs for Kafka and its schema registry, and the ConfigMap that holds its schema.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use routineload_core::{Fault, JobPlan, Reason};

use crate::{
    api::{self, Secrets},
    controller::{context::Context, kube_api},
};

/// How long Secrets that work are cached.
const INTERVAL: Duration = Duration::from_secs(30);

/// The values of one job's Secrets.
pub struct SecretCache {
    context: Arc<Context>,
    secrets: Secrets,
    /// The name of the schema's ConfigMap, if it was there at the last read.
    config_map: Option<String>,
    read_at: Option<Instant>,
}

impl SecretCache {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            secrets: Secrets::new(),
            config_map: None,
            read_at: None,
        }
    }

    /// Returns the plan with its Secrets' values, and its ServiceAccount's token. The registry's Secrets and the
    /// schema's ConfigMap are read too: without one of them a pod cannot even start, and so cannot report why.
    pub async fn resolve_secrets(&mut self, plan: &JobPlan) -> Result<JobPlan, Fault> {
        let is_same = self.secrets.keys().eq(plan.secret_names())
            && self.config_map.as_deref() == plan.schema_config_map();
        if !is_same || self.read_at.is_none_or(|at| at.elapsed() >= INTERVAL) {
            match self.read_all(plan).await {
                Ok(secrets) => {
                    self.secrets = secrets;
                    self.config_map = plan.schema_config_map().map(Into::into);
                    self.read_at = Some(Instant::now());
                }
                // An unreachable API server says nothing about the Secrets.
                Err(fault) if is_same && fault.reason == Reason::KubernetesRefused => {}
                Err(fault) => {
                    self.secrets.clear();
                    self.config_map = None;
                    return Err(fault);
                }
            }
        }
        let mut plan = api::resolve_secrets(plan, &self.secrets)?;
        let tokens = &self.context.account_tokens;
        tokens.fill(&plan.id.namespace, &mut plan.source).await?;
        Ok(plan)
    }

    async fn read_all(&self, plan: &JobPlan) -> Result<Secrets, Fault> {
        let namespace = &plan.id.namespace;
        if let Some(name) = plan.schema_config_map() {
            let found =
                kube_api::get_named::<ConfigMap>(&self.context.client, namespace, name).await?;
            found.ok_or_else(|| api::config_map_not_found(format_args!("{namespace}/{name}")))?;
        }
        read(&self.context.client, namespace, plan.secret_names()).await
    }

    /// Expires the cache. Call it after an error whose fix may be a changed Secret.
    pub fn invalidate(&mut self) {
        self.read_at = None;
    }
}

pub async fn read(
    client: &Client,
    namespace: &str,
    names: BTreeSet<&str>,
) -> Result<Secrets, Fault> {
    let mut secrets = Secrets::new();
    for name in names {
        secrets.insert(
            name.into(),
            kube_api::secret(client, namespace, name).await?,
        );
    }
    Ok(secrets)
}
