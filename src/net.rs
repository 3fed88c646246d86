//! TLS settings and defaults for the crate's HTTP clients, and the addresses of its servers. No client follows
//! redirects automatically or uses a proxy.

use std::{
    error::Error,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http::StatusCode;
use http_body_util::{BodyExt, Limited};
use routineload_core::{Fault, Reason, config::security::Tls};
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore,
    client::WantsClientCert,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use rustls_platform_verifier::BuilderVerifierExt;
use url::Url;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_SHORT_REPLY_BYTES: usize = 256 << 10;

/// The addresses for a server to try in turn: the one that was `given`, or else `port` on all of the pod's.
/// An IPv6 socket takes IPv4 connections too. The IPv4 address is for a kernel that has no IPv6.
pub fn listen_addresses(given: Option<SocketAddr>, port: u16) -> Vec<SocketAddr> {
    match given {
        Some(address) => vec![address],
        None => vec![
            (Ipv6Addr::UNSPECIFIED, port).into(),
            (Ipv4Addr::UNSPECIFIED, port).into(),
        ],
    }
}

/// Listens on the first of `addresses` that can be bound.
pub async fn listen(addresses: &[SocketAddr]) -> anyhow::Result<tokio::net::TcpListener> {
    tokio::net::TcpListener::bind(addresses)
        .await
        .map_err(|error| anyhow::anyhow!("cannot listen on {}: {error}", addresses[0]))
}

/// Returns the message of the innermost error, which says what happened. The outer errors only say where.
pub fn cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

fn setup_failed(error: impl Error) -> Fault {
    Fault::new(
        Reason::Unknown,
        format_args!("the HTTP client could not be set up: {}", cause(&error)),
    )
}

/// Whether a [`cause`] reports a certificate that one side does not accept, which a retry cannot fix.
pub fn is_tls_refusal(cause: &str) -> bool {
    cause.starts_with("invalid peer certificate")
        || cause
            .strip_prefix("received fatal alert: ")
            .is_some_and(|alert| alert.contains("Certificate") || alert == "UnknownCA")
}

fn invalid_secret(what: &str, error: impl Error) -> Fault {
    let message = format!("{what} cannot be used: {error}");
    Fault::new(Reason::SecretInvalid, message)
}

/// Starts a TLS configuration that trusts only `ca` if it is given, and otherwise the system's roots. Those
/// cost memory and may be absent, so they are loaded only if `https` is set.
fn with_trust_roots(
    https: bool,
    ca: Option<&str>,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, Fault> {
    #[allow(
        deprecated,
        reason = "the Kubernetes client brings ring, and one provider is enough"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(setup_failed)?;
    if https && ca.is_none() {
        return builder.with_platform_verifier().map_err(setup_failed);
    }
    Ok(builder.with_root_certificates(trust_roots(ca)?))
}

/// The certificates in `ca`, and no others.
pub fn trust_roots(ca: Option<&str>) -> Result<RootCertStore, Fault> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(ca.unwrap_or_default()) {
        roots
            .add(certificate)
            .map_err(|error| invalid_secret("a CA certificate", error))?;
    }
    Ok(roots)
}

/// Parses PEM certificates. Errors are ignored, because the text was validated when its Secret was read.
fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .flatten()
        .collect()
}

/// Returns a TLS configuration with no client certificate. `https` says whether any request will use TLS.
pub fn tls_config(https: bool, ca: Option<&str>) -> Result<ClientConfig, Fault> {
    Ok(with_trust_roots(https, ca)?.with_no_client_auth())
}

/// Returns the TLS configuration for `server`, with the CA and the client certificate in `tls`.
pub fn tls_config_for(server: &Url, tls: &Tls) -> Result<ClientConfig, Fault> {
    tls_config_with(server.scheme() == "https", tls, server.as_str())
}

/// Like [`tls_config_for`], for a server that has no URL.
pub fn tls_config_with(is_used: bool, tls: &Tls, server: &str) -> Result<ClientConfig, Fault> {
    let builder = with_trust_roots(is_used, tls.ca_pem()?)?;
    let Some(identity) = tls.identity()? else {
        return Ok(builder.with_no_client_auth());
    };
    let what = format!("the client certificate for {server}");
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes())
        .map_err(|error| invalid_secret(&what, error))?;
    builder
        .with_client_auth_cert(certificates(&identity.chain), key)
        .map_err(|error| invalid_secret(&what, error))
}

/// Builds an HTTP client. `timeout` limits each request, including the reading of its reply.
pub fn client(tls: ClientConfig, timeout: Duration) -> Result<reqwest::Client, Fault> {
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(timeout)
        .pool_idle_timeout(Duration::from_secs(15))
        .pool_max_idle_per_host(2)
        .build()
        .map_err(setup_failed)
}

/// Sends a request whose reply is short, such as a token. An error is a [`cause`], and does not hold the URL.
pub async fn short_reply(request: reqwest::RequestBuilder) -> Result<(StatusCode, Bytes), String> {
    let response = request.send().await;
    let response = response.map_err(|error| cause(&error.without_url()))?;
    let (head, body) = http::Response::from(response).into_parts();
    let body = Limited::new(body, MAX_SHORT_REPLY_BYTES).collect().await;
    let body = body.map_err(|error| cause(&*error))?;
    Ok((head.status, body.to_bytes()))
}

/// Whether the same request may succeed later.
pub fn is_transient(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status.as_u16(), 408 | 429)
}
