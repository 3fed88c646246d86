//! The part of a warehouse client that both engines share: credentials, connections, and failover between
//! frontends.
//!
//! Sibling modules add methods to [`Client`], one concern each.

use std::sync::{
    Arc, Mutex, MutexGuard, PoisonError,
    atomic::{AtomicBool, AtomicUsize, Ordering},
};

use bytes::Bytes;
use http::{HeaderMap, Method, header::AUTHORIZATION};
use routineload_core::{Fault, Reason, config::plan::Endpoints};
use url::Url;

use super::{
    CredentialsSource,
    backend_pool::BackendPool,
    cached::Cached,
    http::{Http, Reply, join},
    http_sql::SqlRoute,
    sql::SqlConnection,
    timeouts::IdleTimeout,
    verified_nodes::VerifiedNodes,
};
use crate::{net, weak_cache::WeakCache};

/// An HTTP and SQL client of one cluster, for one user. Clones are cheap and share their state.
#[derive(Clone)]
pub(super) struct Client {
    pub endpoints: Arc<Endpoints>,
    pub http: Arc<Http>,
    credentials: Arc<CredentialsSource>,
    /// The index of the frontend that answered last, which is tried first.
    last_frontend: Arc<AtomicUsize>,
    backend_pool: Arc<Mutex<BackendPool>>,
    pub verified_nodes: Arc<VerifiedNodes>,
    pub sql_route: &'static SqlRoute,
    /// Whether a `SHOW` statement has ever succeeded on the query port.
    pub query_port_works: Arc<AtomicBool>,
    pub server_info: Arc<ServerInfo>,
    pub idle_timeout: Arc<IdleTimeout>,
}

/// Cached facts about the server and the job's table.
#[derive(Default)]
pub(super) struct ServerInfo {
    pub version: Cached<Option<String>>,
    pub time_zone: Cached<String>,
    pub table_id: Mutex<Option<String>>,
}

impl Client {
    pub fn new(
        endpoints: &Endpoints,
        credentials: CredentialsSource,
        sql_route: &'static SqlRoute,
    ) -> Result<Self, Fault> {
        // The operator has one client for each job. Credentials are sent with each request and are not tied to
        // a connection, so all jobs on a target share one connection pool.
        static SHARED: WeakCache<Endpoints, Http> = WeakCache::new();
        Ok(Self {
            http: SHARED.get_or_create(endpoints.clone(), || Http::new(endpoints))?,
            endpoints: Arc::new(endpoints.clone()),
            credentials: Arc::new(credentials),
            last_frontend: Arc::default(),
            backend_pool: Arc::default(),
            verified_nodes: Arc::default(),
            sql_route,
            query_port_works: Arc::default(),
            server_info: Arc::default(),
            idle_timeout: Arc::default(),
        })
    }

    pub fn backend_pool(&self) -> MutexGuard<'_, BackendPool> {
        self.backend_pool
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns a header map that holds only `Authorization`, with the current credentials.
    pub fn auth_headers(&self) -> Result<HeaderMap, Fault> {
        Ok(HeaderMap::from_iter([(
            AUTHORIZATION,
            self.credentials.authorization()?,
        )]))
    }

    pub fn user(&self) -> Option<String> {
        Some(self.credentials.credentials().ok()?.username.clone())
    }

    /// Opens a connection to the query port.
    pub async fn connect_sql(&self) -> Result<SqlConnection, Fault> {
        SqlConnection::open(
            &self.endpoints,
            &self.credentials.credentials()?,
            self.sql_route.classify,
        )
        .await
    }

    /// Sends a request to each frontend in turn until one answers. Returns the reply and the URL that answered.
    pub async fn request_frontend(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        headers: HeaderMap,
    ) -> Result<(Reply, Url), Fault> {
        self.request_frontend_with_body(method, path, query, headers, Bytes::new())
            .await
    }

    /// Like [`Self::request_frontend`], with a request body.
    pub async fn request_frontend_with_body(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<(Reply, Url), Fault> {
        let frontends = &self.endpoints.frontends;
        let first = self.last_frontend.load(Ordering::Relaxed);
        let mut failures = Vec::new();
        let mut all_refuse_tls = true;
        let mut error_reply = None;
        for index in (0..frontends.len()).map(|step| (first + step) % frontends.len()) {
            let mut url = join(&frontends[index], path);
            if !query.is_empty() {
                url.query_pairs_mut().extend_pairs(query);
            }
            let sent =
                self.http
                    .send_body(method.clone(), url.clone(), headers.clone(), body.clone());
            let why = match sent.await {
                Ok(reply) if !reply.status.is_server_error() => {
                    self.last_frontend.store(index, Ordering::Relaxed);
                    return Ok((reply, url));
                }
                // StarRocks sends some errors as HTTP 500 with a useful message. That reply is returned if no
                // other frontend does better.
                Ok(reply) if reply.has_message() => {
                    error_reply = Some((reply, url));
                    continue;
                }
                Ok(reply) => format!("HTTP {}", reply.status),
                Err(why) => why,
            };
            all_refuse_tls &= net::is_tls_refusal(&why);
            failures.push(format!("{}: {why}", self.http.describe(&url)));
        }
        error_reply.ok_or_else(|| {
            Fault::new(
                if all_refuse_tls {
                    Reason::WarehouseTlsFailed
                } else {
                    Reason::WarehouseUnreachable
                },
                format_args!("no frontend answers ({})", failures.join("; ")),
            )
        })
    }
}
