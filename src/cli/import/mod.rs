//! `routineload import`: converts Routine Load jobs to manifests.
//!
//! This module reads the jobs from files or from a frontend, and prints the result. [`crate::import`] translates
//! them.

mod frontend;

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, anyhow, bail};
use routineload_core::config::rows::Dialect;
use routineload_format::Encoder;
use serde_json::json;

use crate::{
    api::{self, LoadTarget, manifests::Manifests},
    import::{self, ExistingJob, Import, ImportError, ImportedJob, Options, script},
};

#[derive(clap::Args)]
pub struct Args {
    /// CREATE ROUTINE LOAD statements, as written or as SHOW CREATE ROUTINE LOAD prints them, and the
    /// CREATE TABLE of their tables; - is standard input. Beside --frontend, they fill in what the
    /// frontend does not print
    #[arg(value_name = "FILE", required_unless_present = "frontend")]
    files: Vec<PathBuf>,
    /// Read the database's jobs, and the offsets of paused ones, from this frontend's query port
    /// (9030 if unset). The password comes from ROUTINELOAD_PASSWORD
    #[arg(long, value_name = "HOST[:PORT]", requires = "database")]
    frontend: Option<String>,
    /// The frontend's user
    #[arg(short, long, default_value = "root")]
    user: String,
    /// The database to read, or that of statements which name none
    #[arg(short, long)]
    database: Option<String>,
    /// Only this job, by its name in the warehouse; may be repeated
    #[arg(long = "job", value_name = "NAME")]
    jobs: Vec<String>,
    /// The jobs' namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// The LoadTarget that the jobs name
    #[arg(long, value_name = "NAME", default_value = "warehouse")]
    target: String,
    /// The Secret that the jobs take their warehouse login from
    #[arg(long, value_name = "NAME", default_value = "warehouse-login")]
    secret: String,
    /// With --frontend, the first part of each job's consumer group
    #[arg(long, value_name = "PREFIX", default_value = "routineload")]
    group_prefix: String,
    /// Whose defaults apply. If unset, StarRocks where a job has one of its options, and else Doris
    #[arg(long, ignore_case = true)]
    engine: Option<Engine>,
    /// The time zone of statements that name none, such as Asia/Shanghai or +08:00
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true, value_parser = parse_time_zone)]
    time_zone: Option<String>,
    /// A KDC for the jobs that use Kerberos, from the backends' krb5.conf (port 88 if unset); may be
    /// repeated
    #[arg(long = "kdc", value_name = "HOST[:PORT]")]
    kdcs: Vec<String>,
}

fn parse_time_zone(name: &str) -> Result<String, &'static str> {
    import::time_zone(name).map(|_| name.to_owned())
}

// The value of `--engine`.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Engine {
    Doris,
    Starrocks,
}

impl Engine {
    pub fn dialect(self) -> Dialect {
        match self {
            Self::Doris => Dialect::Doris,
            Self::Starrocks => Dialect::StarRocks,
        }
    }
}

/// The Routine Load jobs that were read from files or from a frontend.
#[derive(Default)]
struct Input {
    existing: Vec<ExistingJob>,
    /// The jobs that could not be read.
    errors: Vec<ImportError>,
    /// The frontend's engine. Files do not state it.
    engine: Option<Dialect>,
    /// The frontend's major and minor version, if it is known.
    release: Option<(u32, u32)>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let files = read_files(&args.files, args.database.as_ref())?;
    let input = match (&args.frontend, &args.database) {
        (Some(address), Some(database)) => {
            let mut listed = frontend::read(address, &args.user, database).await?;
            for existing in &mut listed.existing {
                existing.add_original(&files.existing);
            }
            for error in &files.errors {
                eprintln!("not read: {}", error.why);
            }
            listed
        }
        _ => files,
    };
    let engine = args.engine.map(Engine::dialect);
    let options = Options {
        engine: engine.or(input.engine),
        database: args.database,
        namespace: args.namespace,
        target: args.target,
        secret: args.secret,
        group_prefix: args.group_prefix,
        time_zone: args.time_zone,
        kdcs: args.kdcs,
        release: input.release,
    };
    let mut import = import::import(&input.existing, input.errors, &options);
    select(&mut import, &args.jobs)?;
    validate(&mut import)?;

    let manifests: String = import.jobs.iter().map(ImportedJob::yaml).collect();
    io::stdout()
        .write_all(manifests.as_bytes())
        .context("cannot write the manifests")?;
    eprint!("{}", import.report());
    if args.frontend.is_none() && !import.jobs.is_empty() {
        eprintln!(
            "They start where their statements say. To take over from jobs that have run, pause those and use --frontend."
        );
    }
    let suspended = import.jobs.iter().filter(|job| job.is_suspended()).count();
    match (suspended, import.errors.len()) {
        (0, 0) => Ok(()),
        (suspended, failed) => {
            bail!("not every job is ready: {suspended} suspended, {failed} not imported")
        }
    }
}

/// Reads the jobs and tables in SQL files. `database` is the default for statements that name none.
fn read_files(paths: &[PathBuf], database: Option<&String>) -> anyhow::Result<Input> {
    if let Some(folder) = paths.iter().find(|path| path.is_dir()) {
        bail!("{} is a folder; name the files in it", folder.display());
    }
    let mut scripts = Vec::new();
    for (file, bytes) in Manifests::read_files(paths)? {
        let text = api::manifests::decode(&bytes)
            .ok_or_else(|| anyhow!("{file} is not UTF-8 or UTF-16 text; save it as UTF-8"))?;
        let mut script = script::read(&text);
        if script.is_empty() {
            bail!("{file} holds no CREATE ROUTINE LOAD or CREATE TABLE statement");
        }
        for error in &mut script.errors {
            error.why = format!("{file}, {}", error.why);
        }
        scripts.push(script);
    }
    let (existing, errors) = script::join(&scripts, database);
    if !paths.is_empty() && existing.is_empty() && errors.is_empty() {
        bail!("the files hold no CREATE ROUTINE LOAD statement");
    }
    Ok(Input {
        existing,
        errors,
        ..Input::default()
    })
}

/// Keeps only the jobs that `--job` names. This runs after the translation, so that a job's resource name does
/// not depend on which other jobs are selected.
fn select(import: &mut Import, names: &[String]) -> anyhow::Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    import.jobs.retain(|job| names.contains(&job.origin));
    import.errors.retain(|error| names.contains(&error.job));
    let is_known = |name: &&String| {
        import.jobs.iter().any(|job| job.origin == **name)
            || import.errors.iter().any(|error| error.job == **name)
    };
    match names.iter().find(|name| !is_known(name)) {
        Some(name) => bail!("there is no job {name}"),
        None => Ok(()),
    }
}

/// Validates each manifest, exactly as it will be printed, by the rules of `routineload check` and against its
/// table if that is known.
///
/// A job with an invalid manifest becomes an error. A job that does not fit its table is suspended.
fn validate(import: &mut Import) -> anyhow::Result<()> {
    let spec = json!({"frontends": [], "engine": format!("{:?}", import.engine)});
    let target = LoadTarget::new("any", serde_json::from_value(spec)?);
    let plans = |job: &ImportedJob| {
        let manifests =
            Manifests::parse(&[("", job.yaml())]).map_err(|problems| problems.to_string())?;
        manifests
            .jobs
            .iter()
            .map(|job| api::plan(&job.resource, &target, "import").map_err(|fault| fault.message))
            .collect::<Result<Vec<_>, _>>()
    };
    for mut job in std::mem::take(&mut import.jobs) {
        match plans(&job) {
            Ok(plans) => {
                let mut with_table = plans.iter().zip(&job.table);
                let mismatch = with_table
                    .find_map(|(plan, table)| Encoder::new(&plan.rows, Some(table)).err());
                if let Some(fault) = mismatch {
                    job.suspend(format!("it would stall: {}", fault.message));
                }
                import.jobs.push(job);
            }
            Err(why) => import.errors.push(ImportError {
                job: job.origin,
                why: format!("its manifest would be refused: {why}"),
            }),
        }
    }
    Ok(())
}
