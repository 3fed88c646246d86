//! The arguments by which a command selects its job, from a cluster or from manifests, and the lookup of that
//! job.

use std::{fmt::Debug, path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, bail};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, Client, Config, ResourceExt,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::de::DeserializeOwned;

use crate::api::{
    self, LoadTarget, RoutineLoadJob, Secrets,
    manifests::{Manifests, ResolvedJob},
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// kubectl's flags of the same names.
#[derive(clap::Args)]
pub struct ClusterArgs {
    /// The job's namespace; by default the context's
    #[arg(short, long)]
    namespace: Option<String>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig to use, in place of $KUBECONFIG or ~/.kube/config
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl ClusterArgs {
    /// Returns a Kubernetes client whose default namespace is the one from `-n`, or else the context's.
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        let config = async {
            anyhow::Ok(match (&self.kubeconfig, &self.context) {
                (Some(file), _) => {
                    Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?
                }
                (None, Some(_)) => Config::from_kubeconfig(&options).await?,
                (None, None) => Config::infer().await?,
            })
        };
        let mut config = config
            .await
            .context("cannot find a cluster; set KUBECONFIG")?;
        config.read_timeout = Some(REQUEST_TIMEOUT);
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        Ok(config.try_into()?)
    }
}

// The arguments that select one job: its name in a cluster, or manifests that hold it.
#[derive(clap::Args)]
pub struct JobRef {
    /// The RoutineLoadJob's name; with -f, needed only to choose among several
    #[arg(value_name = "JOB", required_unless_present = "files", value_parser = object_name)]
    job: Option<String>,
    /// Take the job, its LoadTarget and its Secrets from manifests, not from a cluster; - is standard input
    #[arg(short, long = "filename", value_name = "FILE", num_args = 1.., conflicts_with_all = ["context", "kubeconfig"])]
    files: Vec<PathBuf>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// Validates a resource's name. The name becomes part of a URL's path, where other characters could address
/// another resource.
pub fn object_name(name: &str) -> Result<String, &'static str> {
    let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_valid = name.starts_with(is_alphanumeric)
        && name.chars().all(|c| is_alphanumeric(c) || "-.".contains(c));
    if is_valid {
        Ok(name.to_owned())
    } else {
        Err("a name has only lower-case letters, digits, '-' and '.'")
    }
}

impl JobRef {
    /// Looks up the job, its target and its Secrets. The job has a status only if it came from a cluster.
    pub async fn resolve(&self) -> anyhow::Result<ResolvedJob> {
        match &self.job {
            Some(name) if self.files.is_empty() => {
                find_in_cluster(self.cluster.connect().await?, name).await
            }
            _ => self.find_in_manifests(&Manifests::read(&self.files)?),
        }
    }

    /// Resolves the one job that matches the name and the namespace, each of which may be unset.
    fn find_in_manifests(&self, manifests: &Manifests) -> anyhow::Result<ResolvedJob> {
        let allows = |wanted: &Option<String>, value| wanted.as_ref().is_none_or(|w| *w == value);
        let chosen: Vec<_> = manifests
            .jobs
            .iter()
            .filter(|job| {
                let id = api::job_id(&job.resource);
                allows(&self.job, id.name) && allows(&self.cluster.namespace, id.namespace)
            })
            .collect();
        let ids = manifests
            .jobs
            .iter()
            .map(|job| api::job_id(&job.resource).to_string());
        let ids = ids.collect::<Vec<_>>().join(", ");
        match chosen.as_slice() {
            [job] => Ok(manifests.resolve(job)?),
            [] if ids.is_empty() => bail!("the files hold no RoutineLoadJob"),
            [] => bail!("the files hold no such job, only {ids}"),
            _ => bail!("the files hold several jobs; choose one with JOB and -n, before -f: {ids}"),
        }
    }
}

/// Reads the job, its target and its Secrets from the API server.
pub async fn find_in_cluster(client: Client, name: &str) -> anyhow::Result<ResolvedJob> {
    let namespace = client.default_namespace().to_owned();
    let jobs = Api::<RoutineLoadJob>::default_namespaced(client.clone());
    let job = get(&jobs, name, format!("RoutineLoadJob {namespace}/{name}")).await?;
    let destination = &job.spec.target;
    let targets = Api::<LoadTarget>::all(client.clone());
    let target = get(
        &targets,
        &destination.name,
        format!("LoadTarget {}", destination.name),
    )
    .await?;
    let mut plan = api::plan(&job, &target, &job.uid().unwrap_or_default())?;
    if let Some(account) = plan.source.aws_service_account() {
        let token = api::service_account::request_token(&client, &namespace, account).await;
        let token = token.with_context(|| {
            format!("cannot get a token of ServiceAccount {namespace}/{account}")
        })?;
        plan.source.set_web_identity(token);
    }
    let credentials_secret = destination.secret_ref.name.as_str();
    let secret_api = Api::<Secret>::default_namespaced(client.clone());
    let mut secrets = Secrets::new();
    for name in plan.secret_names().into_iter().chain([credentials_secret]) {
        let secret = get(&secret_api, name, format!("Secret {namespace}/{name}")).await?;
        secrets.insert(name.to_owned(), secret.data.unwrap_or_default());
    }
    let mut plan = api::resolve_secrets(&plan, &secrets)?;
    if let Some(name) = plan.schema_config_map() {
        let config_maps = Api::<ConfigMap>::default_namespaced(client);
        let found = get(&config_maps, name, format!("ConfigMap {namespace}/{name}")).await?;
        plan.set_schema_files(&api::schema_files(found));
    }
    Ok(ResolvedJob {
        credentials: api::credentials(
            &format!("{namespace}/{credentials_secret}"),
            &secrets[credentials_secret],
        )?,
        plan,
        job,
        target,
    })
}

/// Reads a resource that must exist. `title` names it in errors.
pub async fn get<K>(api: &Api<K>, name: &str, title: String) -> anyhow::Result<K>
where
    K: Clone + DeserializeOwned + Debug,
{
    let found = api
        .get_opt(name)
        .await
        .with_context(|| format!("cannot read {title}"))?;
    found.ok_or_else(|| anyhow!("there is no {title}"))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        job: JobRef,
    }

    fn choose(arguments: &str) -> Result<String, String> {
        let job = |namespace, name| {
            format!(
                "---
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {{name: {name}, namespace: {namespace}}}
spec:
  source: {{brokers: ['kafka:9092'], topic: t}}
  target: {{name: doris, database: d, table: t, secretRef: {{name: login}}}}
"
            )
        };
        let shared = "---
apiVersion: routineload.dev/v1alpha1
kind: LoadTarget
metadata: {name: doris}
spec: {frontends: ['http://fe:8030']}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {username: u, password: p}
";
        let text = job("shop", "orders") + &job("test", "orders") + &job("shop", "users") + shared;
        let manifests = Manifests::parse(&[("all.yaml", text)]).unwrap();
        let command = Command::try_parse_from(format!("x {arguments}").split_whitespace());
        let chosen = command
            .map_err(|e| e.to_string())?
            .job
            .find_in_manifests(&manifests);
        chosen
            .map(|job| job.plan.id.to_string())
            .map_err(|error| error.to_string())
    }

    #[test]
    fn name_and_namespace_choose_among_the_jobs_of_manifests() {
        assert_eq!(choose("users -f all.yaml").unwrap(), "shop/users");
        assert_eq!(choose("orders -n test -f all.yaml").unwrap(), "test/orders");
    }

    #[test]
    fn a_choice_of_none_or_several_lists_the_jobs() {
        for arguments in ["orders -f all.yaml", "carts -f all.yaml", "-f all.yaml"] {
            let error = choose(arguments).unwrap_err();
            assert!(
                error.ends_with("shop/orders, test/orders, shop/users"),
                "{error}"
            );
        }
    }

    #[test]
    fn a_name_that_would_change_the_requests_path_is_refused() {
        for name in ["orders/status", "..", "a?watch=1"] {
            assert!(choose(name).unwrap_err().contains("lower-case"), "{name}");
        }
    }
}
