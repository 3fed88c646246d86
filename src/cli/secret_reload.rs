//! Reloads a running loader's Secrets and schema, so that new credentials, certificates and fields need no restart.
//!
//! A background thread polls the files that the Secrets came from, and publishes each change on a channel.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::ByteString;
use routineload_core::{Fault, JobPlan, Reason};
use tokio::sync::watch;

use crate::{
    api::{
        self, SecretData, Secrets,
        manifests::{Manifests, ResolvedJob},
    },
    warehouse::CredentialsSource,
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Returns a channel that holds the plan with the current values of its Secrets. Each Secret is mounted at
/// `directory/<name>`, and the ConfigMap with the job's schema at `schema_directory`.
pub fn from_mounts(
    mut plan: JobPlan,
    directory: PathBuf,
    schema_directory: Option<PathBuf>,
) -> Result<watch::Receiver<JobPlan>, Fault> {
    api::service_account::use_own_token(&mut plan.source);
    let read = move || {
        let mut secrets = Secrets::new();
        for name in plan.secret_names() {
            let data = read_mount(&directory.join(name)).map_err(|error| {
                let message = format!("the mount of Secret {name} cannot be read: {error}");
                Fault::new(Reason::SecretInvalid, message)
            })?;
            secrets.insert(name.to_owned(), data);
        }
        let mut plan = api::resolve_secrets(&plan, &secrets)?;
        if let Some(directory) = &schema_directory {
            let data = read_mount(directory).map_err(|error| {
                let message =
                    format!("the mount of the schema's ConfigMap cannot be read: {error}");
                Fault::new(Reason::SchemaInvalid, message)
            })?;
            let files = data.into_iter().map(|(key, bytes)| (key, bytes.0));
            plan.set_schema_files(&Arc::new(files.collect()));
        }
        Ok(plan)
    };
    let (sender, plans) = watch::channel(read()?);
    spawn_poller(move || {
        send_if_changed(&sender, read().map_err(|fault| fault.message)?);
        Ok(())
    });
    Ok(plans)
}

/// Like [`from_mounts`], for Secrets in manifest files. It also returns the current warehouse credentials.
///
/// Edits to anything but the Secrets and the schema take effect only at the next start.
pub fn from_manifests(
    resolved_job: ResolvedJob,
    files: Vec<PathBuf>,
) -> (watch::Receiver<JobPlan>, CredentialsSource) {
    let ResolvedJob {
        job,
        plan,
        credentials,
        ..
    } = resolved_job;
    let (plan_sender, plans) = watch::channel(plan.clone());
    let (credentials_sender, credentials_receiver) = watch::channel(credentials);
    // Standard input and pipes can be read only once.
    let can_be_reread =
        |path: &PathBuf| path.as_os_str() != "-" && (path.is_file() || path.is_dir());
    if files.iter().all(can_be_reread) {
        let mut last_contents = Vec::new();
        spawn_poller(move || {
            let contents =
                Manifests::read_files(&files).map_err(|problems| problems.to_string())?;
            if contents != last_contents {
                last_contents = contents;
                let manifests =
                    Manifests::parse(&last_contents).map_err(|problems| problems.to_string())?;
                let resolved = manifests.resolve_secrets(&plan, &job.spec.target.secret_ref.name);
                let (plan, credentials) = resolved.map_err(|fault| fault.message)?;
                send_if_changed(&credentials_sender, credentials);
                send_if_changed(&plan_sender, plan);
            }
            Ok(())
        });
    }
    (plans, CredentialsSource::Latest(credentials_receiver))
}

fn send_if_changed<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    if *sender.borrow() != value {
        sender.send_replace(value);
    }
}

/// Calls `reload` periodically for the life of the process. An error is logged once, and not again while it
/// repeats.
fn spawn_poller(mut reload: impl FnMut() -> Result<(), String> + Send + 'static) {
    std::thread::spawn(move || {
        let mut last_logged = None;
        loop {
            std::thread::sleep(POLL_INTERVAL);
            let problem = reload().err();
            if let Some(problem) = problem.as_ref().filter(|_| problem != last_logged) {
                tracing::warn!(problem, "going on with the Secrets as they were");
            }
            last_logged = problem;
        }
    });
}

/// Reads a mounted Secret or ConfigMap, which has one file for each key.
fn read_mount(directory: &Path) -> io::Result<SecretData> {
    // The kubelet updates a Secret by pointing this symlink at a new folder. Resolving it first gives keys from
    // one version.
    let directory = fs::canonicalize(directory.join("..data")).unwrap_or(directory.to_owned());
    let mut data = SecretData::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let key = entry.file_name().to_string_lossy().into_owned();
        data.insert(key, ByteString(fs::read(entry.path())?));
    }
    Ok(data)
}
