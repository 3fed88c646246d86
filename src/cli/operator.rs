//! `routineload operator`: runs the controller and the slot service, with leader election if a Lease is named.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use k8s_openapi::api::core::v1::ResourceRequirements;
use prometheus_client::registry::Registry;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::{
    api::units::Span,
    controller::{
        self, LoaderSettings, Metrics, RolloutSettings, Settings, leader::Election,
        slots::SlotService,
    },
    net, telemetry,
};

#[derive(clap::Args)]
pub struct Args {
    /// The image that loader pods run: the operator's own.
    #[arg(long)]
    loader_image: String,

    /// The loader pods' imagePullPolicy.
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    loader_pull_policy: String,

    /// An image pull Secret for the loader pods, in each job's namespace. May be repeated.
    #[arg(long, value_name = "NAME")]
    loader_pull_secret: Vec<String>,

    /// The loader pods' requests and limits, as JSON.
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = parse_resources)]
    loader_resources: ResourceRequirements,

    /// Where loader pods reach --slots-listen, such as http://routineload.routineload.svc:8081.
    #[arg(long, value_name = "URL")]
    slots_url: Url,

    /// Where loaders report and lease slots. By default, port 8081 of every IPv4 and IPv6 address.
    #[arg(long, value_name = "ADDRESS")]
    slots_listen: Option<SocketAddr>,

    /// Where /healthz, /readyz and /metrics are served. By default, port 8080 of every IPv4 and IPv6 address.
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,

    /// The least time between two status writes that only refresh figures, such as lag.
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    status_interval: Span,

    /// Elect a leader by this Lease, in the operator's namespace. Without it, only one operator may run.
    #[arg(long, value_name = "NAME", requires = "pod_name")]
    lease: Option<String>,

    /// The operator's own pod, which holds the Lease and gets the label routineload.dev/leader.
    #[arg(long, value_name = "NAME", requires = "lease")]
    pod_name: Option<String>,

    /// How many jobs restart at once when the operator changes their pods, as for a new image.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    rollout_jobs_at_once: u16,

    /// How long such a job may take to be Ready again before the next one restarts anyway.
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse_duration)]
    rollout_timeout: Span,
}

/// Parses `--loader-resources`, and rejects unknown fields.
fn parse_resources(text: &str) -> anyhow::Result<ResourceRequirements> {
    let mut unknown = None;
    let mut json = serde_json::Deserializer::from_str(text);
    let resources = serde_ignored::deserialize(&mut json, |path| unknown = Some(path.to_string()))?;
    match unknown {
        Some(field) => anyhow::bail!("{field} is not a field; use requests and limits"),
        None => Ok(resources),
    }
}

fn parse_duration(text: &str) -> Result<Span, &'static str> {
    text.to_owned().try_into()
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    telemetry::init_logs();
    let mut terminate = signal(SignalKind::terminate())?;
    let client = kube::Client::try_default()
        .await
        .context("cannot find a cluster; run the operator in a pod, or set KUBECONFIG")?;
    let settings = Settings {
        namespace: client.default_namespace().to_owned(),
        lease: args.lease.clone(),
        status_interval: args.status_interval.0,
        loader: LoaderSettings {
            image: args.loader_image,
            pull_policy: args.loader_pull_policy,
            pull_secrets: args.loader_pull_secret,
            resources: args.loader_resources,
            operator_url: args.slots_url,
        },
        rollout: RolloutSettings {
            jobs_at_once: args.rollout_jobs_at_once,
            timeout: args.rollout_timeout.0,
        },
    };

    let ready = Arc::new(AtomicBool::new(false));
    let mut registry = Registry::default();
    let metrics = Metrics::register(&mut registry);
    let listener = net::listen(&net::listen_addresses(args.listen, 8080)).await?;
    telemetry::serve(listener, registry.into(), ready.clone());
    let set_ready = || ready.store(true, Ordering::Relaxed);

    // Runs one term as the leader. Each term starts with fresh state, since the previous term's slot leases are
    // stale.
    let lead = async || {
        let listener = net::listen(&net::listen_addresses(args.slots_listen, 8081)).await?;
        let slots = SlotService::new(client.clone());
        // When the term ends, this also closes the open connections, which would keep loaders from reaching the
        // next leader.
        let shutdown = CancellationToken::new();
        let _shutdown_guard = shutdown.clone().drop_guard();
        let server = axum::serve(listener, slots.server());
        let server = server.with_graceful_shutdown(shutdown.cancelled_owned());
        tokio::spawn(server.into_future());
        metrics.leader.set(1);
        controller::run(
            client.clone(),
            settings.clone(),
            slots,
            metrics.clone(),
            set_ready,
        )
        .await;
        anyhow::Ok(())
    };
    let mut election = args
        .lease
        .zip(args.pod_name)
        .map(|(lease, pod)| Election::new(client.clone(), lease, pod));
    let serve = async {
        let Some(election) = &mut election else {
            return lead().await;
        };
        loop {
            election.win(set_ready).await;
            tokio::select! {
                biased;
                () = election.keep() => {}
                failed = lead() => return failed,
            }
            metrics.leader.set(0);
            // Give the slot service's listener time to close before its port is bound again.
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };

    // No graceful shutdown is needed: each write to the API server is independent, and loaders keep running
    // without the operator.
    let outcome = tokio::select! {
        failed = serve => failed,
        _ = terminate.recv() => Ok(()),
        interrupted = tokio::signal::ctrl_c() => interrupted.map_err(Into::into),
    };
    if let Some(election) = election {
        election.resign().await;
    }
    outcome
}
