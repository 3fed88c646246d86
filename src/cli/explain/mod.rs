//! `routineload explain`: says why a job is behind, who holds a target's slots, or which jobs need attention.
//!
//! It reads only the resources' status, a job's record of its tables and the operator's Lease, and never contacts
//! Kafka or the warehouse.

mod attention;
mod operator;
mod page;
#[cfg(test)]
mod tests;
mod text;

use std::{
    collections::BTreeSet,
    io::{ErrorKind, Write},
};

use anyhow::{Context, bail};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, ResourceExt, api::ListParams, core::DeserializeGuard};
use routineload_core::{
    checkpoint::topics::{RECORD_KEY, TopicHistory, record_name},
    wire::slot_status::{JobDiagnosis, JobSlots, PoolStatus},
};
use serde::Serialize;

use self::operator::Operator;
use super::{
    Output,
    job_ref::{ClusterArgs, get, object_name},
};
use crate::api::{
    self, LoadTarget, RoutineLoadJob,
    status::{JobStatus, Lag, TargetStatus},
};

#[derive(clap::Args)]
pub struct Args {
    /// A job in the namespace, or else a LoadTarget; rlj/NAME and loadtarget/NAME say which. Without it, the
    /// namespace's jobs that need attention are listed, worst first
    #[arg(value_name = "JOB|TARGET", value_parser = parse_subject)]
    subject: Option<Subject>,
    /// List the jobs of all namespaces that need attention
    #[arg(short = 'A', long, conflicts_with_all = ["subject", "namespace"])]
    all_namespaces: bool,
    /// The form of the output
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// The resource to explain, by its name.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Subject {
    Job(String),
    Target(String),
    /// A name with no kind: the job of that name if there is one, and otherwise the target.
    Either(String),
}

/// Parses `NAME` or `KIND/NAME`. Kinds are spelled as for kubectl, so the output of `kubectl get -o name` is
/// accepted.
fn parse_subject(text: &str) -> Result<Subject, &'static str> {
    let Some((kind, name)) = text.split_once('/') else {
        return object_name(text).map(Subject::Either);
    };
    let kind = kind.to_lowercase();
    let kind = kind.strip_suffix(".routineload.dev").unwrap_or(&kind);
    match kind.strip_suffix('s').unwrap_or(kind) {
        "job" | "rlj" | "routineloadjob" => object_name(name).map(Subject::Job),
        "target" | "loadtarget" => object_name(name).map(Subject::Target),
        _ => Err("the kind before '/' must be rlj or loadtarget; give a namespace with -n"),
    }
}

/// What the command has found. Its serialized form is the output of `--output json`.
#[derive(Serialize)]
#[serde(tag = "kind")]
enum Explanation {
    RoutineLoadJob(Box<JobExplanation>),
    LoadTarget(Box<TargetExplanation>),
    Attention(Attention),
}

/// The jobs that need attention.
#[derive(Serialize)]
struct Attention {
    operator: Operator,
    /// How many jobs were looked at.
    jobs: usize,
    items: Vec<attention::Item>,
}

/// A job's status, with the slot pool of its target.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JobExplanation {
    namespace: String,
    #[serde(flatten)]
    metadata: Metadata,
    target: String,
    operator: Operator,
    #[serde(flatten)]
    status: Option<JobStatus>,
    /// `None` if the target has no pool yet, or if the user may not read the target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pool: Option<PoolStatus>,
    /// The job's tables, if it has several and the user may read the ConfigMap that lists them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    table_names: BTreeSet<String>,
}

/// A target's status, with a summary of each of its jobs.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TargetExplanation {
    #[serde(flatten)]
    metadata: Metadata,
    #[serde(flatten)]
    status: Option<TargetStatus>,
    operator: Operator,
    /// `None` if the user may not list jobs in all namespaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    job_states: Option<Vec<JobSummary>>,
}

/// A resource's name, and the facts that show whether its status is current.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    generation: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    status_written_at: Option<Timestamp>,
}

/// One job in the explanation of its target.
#[derive(Serialize)]
struct JobSummary {
    job: String,
    priority: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    slots: Option<JobSlots>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lag: Option<Lag>,
    #[serde(skip_serializing_if = "Option::is_none")]
    diagnosis: Option<JobDiagnosis>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.cluster.connect().await?;
    let explanation = match &args.subject {
        Some(subject) => look_up(client, subject).await?,
        None => list(client, args.all_namespaces).await?,
    };
    let output = match args.output {
        Output::Text => text::render(&explanation, Timestamp::now()),
        Output::Json => serde_json::to_string_pretty(&explanation)? + "\n",
    };
    match std::io::stdout().write_all(output.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Reads all jobs of the namespace, or of the cluster. One that a later release wrote must not hide the others.
async fn list(client: Client, all_namespaces: bool) -> anyhow::Result<Explanation> {
    let api = if all_namespaces {
        Api::<DeserializeGuard<RoutineLoadJob>>::all(client.clone())
    } else {
        Api::default_namespaced(client.clone())
    };
    let listed = api.list(&ListParams::default()).await;
    let jobs = listed.context("cannot list the RoutineLoadJobs")?.items;
    Ok(Explanation::Attention(Attention {
        operator: Operator::of(client, jobs.iter().flat_map(|job| &job.0)).await,
        jobs: jobs.len(),
        items: attention::items(&jobs, Timestamp::now()),
    }))
}

/// Reads the subject and its related resources. Related resources that cannot be read are omitted.
async fn look_up(client: Client, subject: &Subject) -> anyhow::Result<Explanation> {
    let namespace = client.default_namespace().to_owned();
    let jobs = Api::<RoutineLoadJob>::default_namespaced(client.clone());
    let targets = Api::<LoadTarget>::all(client.clone());
    let job_title = |name| format!("RoutineLoadJob {namespace}/{name}");
    let job = match subject {
        Subject::Job(name) => Some(get(&jobs, name, job_title(name)).await?),
        Subject::Either(name) => jobs
            .get_opt(name)
            .await
            .with_context(|| format!("cannot read {}", job_title(name)))?,
        Subject::Target(_) => None,
    };
    if let Some(job) = job {
        let target = targets.get(&job.spec.target.name).await.ok();
        let table_names = table_names(client.clone(), &job).await.unwrap_or_default();
        let operator = Operator::of(client, [&job]).await;
        return Ok(explain_job(job, target, table_names, operator));
    }

    let (Subject::Job(name) | Subject::Target(name) | Subject::Either(name)) = subject;
    let target = match get(&targets, name, format!("LoadTarget {name}")).await {
        Err(error) if matches!(subject, Subject::Either(_)) => bail!(
            "there is no {}, and {error:#}. For a job in another namespace, give -n",
            job_title(name)
        ),
        target => target?,
    };
    // A field selector would need Kubernetes 1.31.
    let everywhere = Api::<RoutineLoadJob>::all(client.clone());
    let jobs = everywhere.list(&ListParams::default()).await.ok();
    let operator = Operator::of(client, jobs.iter().flatten()).await;
    let jobs = jobs.map(|jobs| jobs.into_iter().filter(|job| job.spec.target.name == *name));
    Ok(explain_target(
        target,
        jobs.map(Iterator::collect),
        operator,
    ))
}

/// The tables in the operator's record of a job that has several.
async fn table_names(client: Client, job: &RoutineLoadJob) -> Option<BTreeSet<String>> {
    let status = job
        .status
        .as_ref()
        .filter(|status| status.tables.is_some())?;
    let maps = Api::<ConfigMap>::default_namespaced(client);
    let data = maps.get(&record_name(&job.name_any())).await.ok()?.data?;
    let record = TopicHistory::read(data.get(RECORD_KEY)?).ok()?;
    Some(
        record
            .tables
            .into_keys()
            .chain(record.routed_tables)
            // A new table joins the record only once the operator has looked it up.
            .chain(status.positions.iter().filter_map(|at| at.table.clone()))
            .collect(),
    )
}

fn explain_job(
    job: RoutineLoadJob,
    target: Option<LoadTarget>,
    table_names: BTreeSet<String>,
    operator: Operator,
) -> Explanation {
    Explanation::RoutineLoadJob(Box::new(JobExplanation {
        namespace: api::job_id(&job).namespace,
        metadata: metadata(&job),
        target: job.spec.target.name,
        status: job.status,
        operator,
        table_names,
        pool: target.and_then(|target| target.status?.pool),
    }))
}

fn explain_target(
    target: LoadTarget,
    jobs: Option<Vec<RoutineLoadJob>>,
    operator: Operator,
) -> Explanation {
    let summarize = |job: RoutineLoadJob| {
        let id = api::job_id(&job);
        let status = job.status.unwrap_or_default();
        JobSummary {
            job: id.to_string(),
            priority: job.spec.priority(),
            slots: status.slots,
            lag: status.lag,
            diagnosis: status.diagnosis,
        }
    };
    Explanation::LoadTarget(Box::new(TargetExplanation {
        metadata: metadata(&target),
        status: target.status,
        operator,
        job_states: jobs.map(|jobs| jobs.into_iter().map(summarize).collect()),
    }))
}

/// Returns a resource's [`Metadata`]. The time of the last status write comes from `managedFields`.
fn metadata(resource: &impl ResourceExt) -> Metadata {
    let writes = resource.managed_fields().iter();
    let status_writes = writes.filter(|entry| entry.subresource.as_deref() == Some("status"));
    Metadata {
        name: resource.name_any(),
        generation: resource.meta().generation.unwrap_or_default(),
        status_written_at: status_writes
            .filter_map(|entry| Some(entry.time.as_ref()?.0))
            .max(),
    }
}
