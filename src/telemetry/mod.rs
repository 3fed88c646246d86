//! Sets up logging, and serves the kubelet's probes and the Prometheus metrics.

pub mod progress;
#[cfg(test)]
mod tests;

use std::{
    io::IsTerminal,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{Router, http::StatusCode, http::header::CONTENT_TYPE, routing::get};
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::net::TcpListener;
use tracing_subscriber::{EnvFilter, filter::filter_fn, fmt, prelude::*};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Sends logs to stderr, as text on a terminal and as JSON otherwise. `RUST_LOG` sets the level.
pub fn init_logs() {
    let level = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    // Below `info`, the HTTP and Kubernetes clients log headers and bodies, which contain credentials.
    let no_secrets = filter_fn(|event| {
        *event.level() <= tracing::Level::INFO
            || event.target().starts_with(env!("CARGO_CRATE_NAME"))
    });
    let logs = tracing_subscriber::registry().with(level).with(no_secrets);
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let _ = if std::io::stderr().is_terminal() {
        logs.with(layer).try_init()
    } else {
        logs.with(layer.json().flatten_event(true).with_span_list(false))
            .try_init()
    };
}

/// Renders the body of `/metrics`.
pub(crate) fn page(registry: &Registry) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    encode(&mut text, registry).map(|()| text)
}

/// Serves `/healthz`, `/readyz` and `/metrics` in the background.
pub fn serve(listener: TcpListener, registry: Arc<Registry>, ready: Arc<AtomicBool>) {
    let readyz = move || async move {
        if ready.load(Ordering::Relaxed) {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        }
    };
    let metrics = move || async move {
        page(&registry)
            .map(|text| ([(CONTENT_TYPE, OPEN_METRICS)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let routes = Router::new()
        .route("/healthz", get(|| async { StatusCode::OK }))
        .route("/readyz", get(readyz))
        .route("/metrics", get(metrics));
    tokio::spawn(axum::serve(listener, routes).into_future());
}
