//! `routineload check`: reports what would go wrong with manifests, before they are applied.
//!
//! It validates each resource offline and looks for conflicts between jobs. With `--live`, [`live`] also tries
//! each job against Kafka and the warehouse.

pub(super) mod columns;
mod conflicts;
pub(super) mod live;
pub(super) mod routes;
pub(super) mod samples;
mod table_change;

use std::{
    fmt::Display,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::bail;
use kube::ResourceExt;
use routineload_core::{Fault, JobPlan, checkpoint::overlap::Peer, fault::one_line};
use serde_json::json;

use self::conflicts::PlannedJob;
use super::{
    job_ref::{ClusterArgs, find_in_cluster, object_name},
    topic_filter::TopicFilter,
};
use crate::api::{
    self, LoadTarget,
    manifests::{Manifests, Problem, Problems},
    target::Engine,
};

const MAX_LINE_BYTES: usize = 1200;

#[derive(clap::Args)]
pub struct Args {
    /// With --live, a job in the cluster, in place of manifests
    #[arg(value_name = "JOB", requires = "live", conflicts_with = "files", value_parser = object_name)]
    job: Option<String>,
    /// Manifests, or folders of them; - is standard input
    #[arg(short, long = "filename", value_name = "FILE", required_unless_present = "job", num_args = 1.., conflicts_with_all = ["namespace", "context", "kubeconfig"])]
    files: Vec<PathBuf>,
    /// Also try Kafka, the table and some messages, and commit nothing. Any files must then hold
    /// each job's LoadTarget and Secrets
    #[arg(long)]
    live: bool,
    /// How many messages to try
    #[arg(long, value_name = "N", requires = "live", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
    samples: u16,
    #[command(flatten)]
    topics: TopicFilter,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut report = Reporter::default();
    if let Some(name) = &args.job {
        let job = find_in_cluster(args.cluster.connect().await?, name).await?;
        report.line(format_args!("RoutineLoadJob {} is valid", job.plan.id));
        Box::pin(live::check(
            job,
            &args.topics,
            &[],
            args.samples.into(),
            &mut report,
        ))
        .await;
    } else {
        Box::pin(check_files(&args, &mut report)).await?;
    }
    match report.errors.as_slice() {
        [] => Ok(()),
        [only] => bail!("{only}"),
        [first, rest @ ..] => bail!("{first} (and {} more)", rest.len()),
    }
}

/// The folders within those that were given. Like kubectl, the command does not read them.
fn subfolders(paths: &[PathBuf]) -> Vec<PathBuf> {
    let entries = paths.iter().flat_map(std::fs::read_dir).flatten().flatten();
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut folders: Vec<_> = visible
        .map(|entry| entry.path())
        .filter(|path| path.is_dir())
        .collect();
    folders.sort();
    folders
}

async fn check_files(args: &Args, report: &mut Reporter) -> anyhow::Result<()> {
    for folder in subfolders(&args.files) {
        report.warning(format_args!(
            "the folder {} was not read; add it to -f",
            folder.display()
        ));
    }
    let (manifests, mut problems) = Manifests::parse_lenient(&Manifests::read_files(&args.files)?);
    let jobs = plan_jobs(&manifests, &mut problems)?;
    problems.extend(conflicts::duplicate_names(&manifests));
    problems.extend(conflicts::shared_groups(&jobs));
    if !problems.is_empty() {
        return Err(Problems(problems).into());
    }
    if manifests.jobs.is_empty() && (args.live || manifests.targets.is_empty()) {
        bail!("the files hold no RoutineLoadJob");
    }
    for target in &manifests.targets {
        report.line(format_args!(
            "{}: LoadTarget {} is valid",
            target.file,
            target.resource.name_any()
        ));
    }
    for (index, PlannedJob { job, plan }) in jobs.iter().enumerate() {
        report.line(format_args!(
            "{}: RoutineLoadJob {} is valid",
            job.file, plan.id
        ));
        if let Some(warning) = conflicts::duplicate_rows_warning(&jobs[index], &jobs[..index]) {
            report.warning(warning);
        }
        if args.live {
            let others = jobs.iter().filter(|other| other.plan.id != plan.id);
            let peers: Vec<_> = others.map(|o| Peer::of_manifest(o.plan.clone())).collect();
            match manifests.resolve(job) {
                Ok(resolved) => {
                    Box::pin(live::check(
                        resolved,
                        &args.topics,
                        &peers,
                        args.samples.into(),
                        report,
                    ))
                    .await;
                }
                Err(problems) => report.error(problems),
            }
        }
    }
    Ok(())
}

/// Returns the plans of the jobs that could run. Adds to `problems` the errors that the API server would accept,
/// but on which the operator would stall.
fn plan_jobs<'a>(
    manifests: &'a Manifests,
    problems: &mut Vec<Problem>,
) -> anyhow::Result<Vec<PlannedJob<'a>>> {
    // A job's target is often in another repository, so jobs are planned against a placeholder of the same
    // engine. If the engine is unknown, a job is valid if either engine accepts it.
    let placeholder = |engine| {
        let spec = serde_json::from_value(json!({"frontends": [], "engine": engine}));
        spec.map(|spec| LoadTarget::new("any", spec))
    };
    let doris = placeholder("Doris")?;
    let starrocks = placeholder("StarRocks")?;
    let problem = |file: &str, resource, fault: Fault| Problem {
        file: file.into(),
        resource,
        message: fault.message,
        ..Problem::default()
    };
    problems.extend(manifests.targets.iter().filter_map(|target| {
        let fault = api::endpoints(&target.resource).err()?;
        Some(problem(&target.file, String::new(), fault))
    }));
    let mut jobs = Vec::new();
    for job in &manifests.jobs {
        let plan = |target| api::plan(&job.resource, target, "check");
        let target = manifests.target(&job.resource.spec.target.name);
        let planned = match target.map(|target| target.spec.engine) {
            Some(Engine::Doris) => plan(&doris),
            Some(Engine::StarRocks) => plan(&starrocks),
            None => plan(&starrocks).or_else(|_| plan(&doris)),
        };
        match planned.and_then(|plan| check_schema(manifests, plan)) {
            Ok(mut plan) => {
                plan.source.group_id = api::group_id(&job.resource, target.unwrap_or(&doris));
                jobs.push(PlannedJob { job, plan });
            }
            Err(fault) => {
                let resource = format!("RoutineLoadJob {}", job.resource.name_any());
                problems.push(problem(&job.file, resource, fault));
            }
        }
    }
    Ok(jobs)
}

/// Compiles the job's fixed schema, if the files have its ConfigMap. Like a target, that may be in another repository.
fn check_schema(manifests: &Manifests, plan: JobPlan) -> Result<JobPlan, Fault> {
    let mut with_schema = plan.clone();
    if manifests.fill_schema(&mut with_schema).is_ok() {
        routineload_format::check_fixed_schema(&with_schema.rows)?;
    }
    Ok(plan)
}

/// Prints each result as soon as it is known, since live checks can be slow, and collects the errors for the
/// exit status.
#[derive(Default)]
pub(super) struct Reporter {
    errors: Vec<String>,
    /// Whether to leave out what is said of the job as a whole, unless it is an error.
    is_about_messages: bool,
}

#[expect(
    clippy::unused_self,
    reason = "callers print every kind of line alike, though only errors are stored"
)]
impl Reporter {
    pub fn about_messages() -> Self {
        Self {
            is_about_messages: true,
            ..Self::default()
        }
    }

    fn ok_of_job(&self, text: impl Display) {
        if !self.is_about_messages {
            self.ok(text);
        }
    }

    fn line(&self, text: impl Display) {
        self.print("", text);
    }

    fn ok(&self, text: impl Display) {
        self.print("  ok       ", text);
    }

    fn detail(&self, text: impl Display) {
        self.print("           ", text);
    }

    /// Prints a statement whole, however long it is.
    fn statement(&self, text: &str) {
        let _ = writeln!(io::stdout(), "           {}", one_line(text, usize::MAX));
    }

    fn warning(&self, text: impl Display) {
        self.print("  warning  ", text);
    }

    fn error(&mut self, text: impl Display) {
        self.print("  error    ", &text);
        self.errors
            .push(one_line(&text.to_string(), MAX_LINE_BYTES));
    }

    /// Prints one line. Control characters are removed, because the text may quote a Kafka message or a server's
    /// reply.
    fn print(&self, margin: &str, text: impl Display) {
        // Ignore a closed pipe, as after `| head`. Exiting here could leave a dry run's transaction open.
        let _ = writeln!(
            io::stdout(),
            "{margin}{}",
            one_line(&text.to_string(), MAX_LINE_BYTES)
        );
    }
}
