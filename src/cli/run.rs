//! The two commands that start a loader: `run`, from manifests, and the hidden `loader`, in a pod.

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
};

use anyhow::{Context, anyhow};
use kube::ResourceExt;
use prometheus_client::registry::Registry;
use routineload_core::{Fault, JobPlan, wire::pod_config::PodConfig};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::secret_reload;
use crate::{
    api::{manifests::Manifests, units::Size},
    import,
    loader::{Loader, Mode, OperatorClient, Options},
    net, telemetry,
    warehouse::CredentialsSource,
};

#[derive(clap::Args)]
pub struct Args {
    /// Manifests that hold the job, its LoadTarget and its Secret; - is standard input
    #[arg(short, long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    /// Exit once all that Kafka holds now is loaded; fail if the job halts or stalls
    #[arg(long)]
    until_caught_up: bool,
    /// How many loads may be open at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    slots: u32,
    /// Open no more loads at once than fit in this much memory, such as 512Mi
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<Size>,
    /// Serve /metrics and /healthz here, such as 127.0.0.1:8080
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
}

// The arguments that the operator gives a loader pod.
#[derive(clap::Args)]
pub struct PodArgs {
    #[arg(long)]
    config: PathBuf,
    #[arg(long)]
    login_dir: PathBuf,
    #[arg(long)]
    secrets_dir: PathBuf,
    #[arg(long)]
    schema_dir: Option<PathBuf>,
    #[arg(long)]
    operator: Url,
    #[arg(long)]
    token_file: PathBuf,
    #[arg(long)]
    topics_file: Option<PathBuf>,
    #[arg(long)]
    listen: Option<SocketAddr>,
    /// A variable and not a flag, so that an earlier release's loader starts from the same pod template.
    #[arg(long, env = "ROUTINELOAD_MEMORY_LIMIT")]
    memory_limit: Option<Size>,
}

/// Runs `routineload run`.
pub async fn standalone(args: Args) -> anyhow::Result<()> {
    let resolved = Manifests::read(&args.files)?.only_job()?;
    // A job that `import` suspended may lack its start offsets, and a first start cannot be undone.
    if resolved.job.spec.suspend && resolved.job.annotations().contains_key(import::ORIGIN) {
        anyhow::bail!(
            "import suspended this job; deal with the notes above its manifest, then remove spec.suspend"
        );
    }
    let (plans, credentials) = secret_reload::from_manifests(resolved, args.files);
    let options = Options {
        plan: plans.borrow().clone(),
        credentials,
        memory_limit: args.memory_limit.map(|size| size.0),
        mode: Mode::Standalone {
            slots: args.slots,
            until_caught_up: args.until_caught_up,
        },
    };
    run_loader(options, Some(plans), args.listen.map(|one| vec![one])).await
}

/// Runs `routineload loader`.
pub async fn pod(args: PodArgs) -> anyhow::Result<()> {
    let config = std::fs::read(&args.config);
    let config = config.with_context(|| format!("cannot read {}", args.config.display()))?;
    let PodConfig {
        plan,
        started,
        revision,
    } = PodConfig::read(&config).map_err(|fault| anyhow!(with_reason(&fault)))?;
    let operator = OperatorClient::new(args.operator, args.token_file)?;
    let plans = secret_reload::from_mounts(plan, args.secrets_dir, args.schema_dir)?;
    let options = Options {
        plan: plans.borrow().clone(),
        credentials: CredentialsSource::Directory(args.login_dir),
        memory_limit: args.memory_limit.map(|size| size.0),
        mode: Mode::Pod {
            started,
            revision,
            operator,
            topics_file: args.topics_file,
        },
    };
    let listen = net::listen_addresses(args.listen, 8080);
    run_loader(options, Some(plans), Some(listen)).await
}

/// Runs a loader until it finishes or a signal stops it. `plans` delivers plans with changed Secrets, and
/// `listen` has the addresses to try for metrics and kubelet probes.
pub(super) async fn run_loader(
    options: Options,
    plans: Option<watch::Receiver<JobPlan>>,
    listen: Option<Vec<SocketAddr>>,
) -> anyhow::Result<()> {
    telemetry::init_logs();
    let stop = stop_on_signal()?;
    let mut registry = Registry::default();
    let loader = Loader::new(options, &mut registry)?.renewing(plans);
    if let Some(listen) = listen {
        // The pod is always ready: a stall shows in the job's status, and must not block a rollout.
        let ready = Arc::new(AtomicBool::new(true));
        telemetry::serve(net::listen(&listen).await?, Arc::new(registry), ready);
    }
    loader.run(stop).await.map_err(|faults| {
        if faults.is_empty() {
            anyhow!("stopped before the job had caught up")
        } else {
            anyhow!(
                faults
                    .iter()
                    .map(with_reason)
                    .collect::<Vec<_>>()
                    .join("\n")
            )
        }
    })
}

/// Formats a fault with the name of its reason in front.
fn with_reason(fault: &Fault) -> String {
    format!("{}: {fault}", fault.reason.name())
}

/// Returns a token that the first SIGTERM or SIGINT cancels, for a graceful shutdown. A second signal exits at
/// once, which loses no data.
fn stop_on_signal() -> std::io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let trigger = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if trigger.is_cancelled() {
                std::process::exit(130);
            }
            tracing::info!("finishing the open batches");
            trigger.cancel();
        }
    });
    Ok(stop)
}
