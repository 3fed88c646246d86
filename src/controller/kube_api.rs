//! The requests to the API server that jobs and targets have in common.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::PostParams,
    core::Request,
    runtime::events::{Event, EventType, Recorder},
};
use routineload_core::{Fault, Reason, config::security::Credentials, fault::one_line};
use serde::{Serialize, de::IgnoredAny};
use serde_json::json;
use tokio::sync::Semaphore;
use tracing::{info, warn};

use super::{conditions::KubeEvent, watched::Watched};
use crate::api::{self, SecretData};

/// The operator's name as a field manager and as the source of events.
pub const MANAGER: &str = "routineload";

const TIMEOUT: Duration = Duration::from_secs(15);
/// The API server refuses a note of more than 1 kB.
const MAX_NOTE_BYTES: usize = 1020;

/// Limits the requests that every job repeats. Each open request takes a connection, so a slow API server
/// would otherwise get one from every job at once. Changes of state do not wait for a permit.
pub static ROUTINE_REQUESTS: Semaphore = Semaphore::const_new(16);

/// Limits status writes and Events. An outage or a restart makes every job send some at once.
static STATUS_REQUESTS: Semaphore = Semaphore::const_new(32);

/// Adds a timeout to a request. kube's own is made for watches, and lasts minutes.
pub async fn with_timeout<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let answer = tokio::time::timeout(TIMEOUT, request).await;
    answer.unwrap_or_else(|elapsed| Err(kube::Error::Service(elapsed.into())))
}

async fn report<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let with_permit = async {
        let _permit = STATUS_REQUESTS.acquire().await;
        request.await
    };
    with_timeout(with_permit).await
}

/// The API server's message, without kube's dump of the whole reply.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}

/// Reads a Secret. Secrets are read one by one and never watched, so the operator holds only those it uses.
pub async fn secret(client: &Client, namespace: &str, name: &str) -> Result<SecretData, Fault> {
    match get_named::<Secret>(client, namespace, name).await? {
        Some(secret) => Ok(secret.data.unwrap_or_default()),
        None => Err(api::secret_not_found(format_args!("{namespace}/{name}"))),
    }
}

/// Reads an object that a job or a target names.
pub async fn get_named<K>(client: &Client, namespace: &str, name: &str) -> Result<Option<K>, Fault>
where
    K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>
        + Clone
        + serde::de::DeserializeOwned
        + std::fmt::Debug,
{
    // The name goes into a path. The schema checks it too, but tenancy must not rest on which CRD is installed.
    let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    if !is_name {
        return Ok(None);
    }
    let read = async {
        let _permit = ROUTINE_REQUESTS.acquire().await;
        Api::namespaced(client.clone(), namespace)
            .get_opt(name)
            .await
    };
    match with_timeout(read).await {
        Ok(found) => Ok(found),
        Err(error) => Err(Fault::new(
            Reason::KubernetesRefused,
            format_args!(
                "cannot read {} {namespace}/{name}: {}",
                K::kind(&()),
                describe(&error)
            ),
        )),
    }
}

pub async fn credentials(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<Credentials, Fault> {
    let data = secret(client, namespace, name).await?;
    api::credentials(&format!("{namespace}/{name}"), &data)
}

/// How a new status differs from the stored one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    None,
    /// Only in values that change all the time, such as lag. These writes are rate limited.
    Gauges,
    State,
}

/// Writes one resource's status and events.
pub struct Publisher {
    client: Client,
    interval: Duration,
    written_at: Option<Instant>,
    /// The reasons of the Events that were published since the last status that is known to be stored.
    published: Vec<String>,
}

impl Publisher {
    pub fn new(client: Client, interval: Duration) -> Self {
        Self {
            client,
            interval,
            written_at: None,
            published: Vec::new(),
        }
    }

    /// Writes status and publishes its Events. Fields that a later release stored are kept, and a status
    /// that cannot be read is not written at all.
    pub async fn publish_status<K: Resource<DynamicType = ()>, S: Serialize>(
        &mut self,
        watched: &Watched<K, S>,
        next: &S,
        change: Change,
        events: Vec<KubeEvent>,
    ) {
        if let Some(fault) = watched.status_fault() {
            let reason = fault.reason.name().to_owned();
            let to_publish = KubeEvent::Warning(fault.into());
            if !self.published.contains(&reason)
                && publish_event(&self.client, watched, to_publish).await
            {
                self.published.push(reason);
            }
        } else if let Some(whole) = watched.with_unknown_fields(next) {
            self.publish(watched, &whole, change, events).await;
        } else {
            self.publish(watched, next, change, events).await;
        }
    }

    /// Publishes each Event once. A write that fails may still have been stored, and then no later
    /// reconcile would see the change, so its Events are published too.
    async fn publish<K: Resource<DynamicType = ()>>(
        &mut self,
        resource: &K,
        status: &impl Serialize,
        change: Change,
        events: Vec<KubeEvent>,
    ) {
        let is_due = self
            .written_at
            .is_none_or(|at| at.elapsed() >= self.interval);
        let _permit = match change {
            Change::State => None,
            // With no permit free, a later reconcile writes newer values.
            Change::Gauges if is_due => match ROUTINE_REQUESTS.try_acquire() {
                Ok(permit) => Some(permit),
                Err(_) => return,
            },
            Change::Gauges | Change::None => return,
        };
        let is_stored = match report(self.replace_status(resource, status)).await {
            Ok(IgnoredAny) => true,
            // The resource has changed or gone, and the watch is about to say so.
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => return,
            Err(error) => {
                warn!(error = describe(&error), "cannot write status");
                false
            }
        };
        let earlier = self.published.clone();
        for to_publish in events {
            let (KubeEvent::Normal(note) | KubeEvent::Warning(note)) = &to_publish;
            let reason = note.reason.clone();
            if !earlier.contains(&reason) && publish_event(&self.client, resource, to_publish).await
            {
                self.published.push(reason);
            }
        }
        if is_stored {
            self.written_at = Some(Instant::now());
            self.published.clear();
        }
    }

    /// Replaces the status. The resource version makes the write fail if it was computed from an outdated copy.
    async fn replace_status<K: Resource<DynamicType = ()>>(
        &self,
        resource: &K,
        status: &impl Serialize,
    ) -> kube::Result<IgnoredAny> {
        let (name, namespace) = (resource.name_any(), resource.namespace());
        let body = json!({
            "apiVersion": K::api_version(&()),
            "kind": K::kind(&()),
            "metadata": {"name": name, "namespace": namespace, "resourceVersion": resource.resource_version()},
            "status": status,
        });
        let params = PostParams {
            field_manager: Some(MANAGER.into()),
            ..PostParams::default()
        };
        let request = Request::new(K::url_path(&(), namespace.as_deref()))
            .replace_subresource("status", &name, &params, body.to_string().into())
            .map_err(kube::Error::BuildRequest)?;
        self.client.request(request).await
    }
}

/// Logs and publishes an Event. Returns whether the API server accepted it.
pub async fn publish_event<K: Resource<DynamicType = ()>>(
    client: &Client,
    resource: &K,
    to_publish: KubeEvent,
) -> bool {
    let (type_, note) = match to_publish {
        KubeEvent::Normal(note) => {
            info!(reason = note.reason, "{}", note.message);
            (EventType::Normal, note)
        }
        KubeEvent::Warning(note) => {
            warn!(reason = note.reason, "{}", note.message);
            (EventType::Warning, note)
        }
    };
    let event = Event {
        type_,
        reason: note.reason,
        note: Some(one_line(&note.message, MAX_NOTE_BYTES)),
        action: "Reconcile".into(),
        secondary: None,
    };
    // A reused recorder folds events of one reason into the first, and loses their notes.
    let recorder = Recorder::new(client.clone(), MANAGER.into());
    let sent = report(recorder.publish(&event, &resource.object_ref(&()))).await;
    sent.inspect_err(|error| warn!(error = describe(error), "cannot publish an event"))
        .is_ok()
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use axum::{
        Json, Router,
        routing::{post, put},
    };
    use http::StatusCode;
    use serde_json::Value;

    use super::*;
    use crate::{
        api::examples::{job, job_json},
        controller::{conditions::Note, watched::WatchedJob},
    };

    /// The events sent so far, after each of the passes whose status writes get these replies.
    async fn events_after(replies: &[u16]) -> Vec<usize> {
        let (reply, events) = (Arc::new(Mutex::new(0)), Arc::new(Mutex::new(0)));
        let (code, count) = (reply.clone(), events.clone());
        let write = move || async move {
            let code = *code.lock().unwrap();
            (
                StatusCode::from_u16(code).unwrap(),
                Json(json!({"code": code, "status": "Failure"})),
            )
        };
        let record = move |event: Json<Value>| async move {
            *count.lock().unwrap() += 1;
            event
        };
        let server = Router::new()
            .route("/apis/routineload.dev/{*job}", put(write))
            .route("/apis/events.k8s.io/{*events}", post(record));
        let mut publisher = Publisher::new(Client::new(server, "default"), Duration::ZERO);
        let mut counts = Vec::new();
        for &code in replies {
            *reply.lock().unwrap() = code;
            let to_publish = vec![KubeEvent::Warning(Note::new("TableNotFound", "no table"))];
            publisher
                .publish(&job(json!({})), &(), Change::State, to_publish)
                .await;
            counts.push(*events.lock().unwrap());
        }
        counts
    }

    #[tokio::test]
    async fn a_change_is_published_once_however_its_status_writes_end() {
        assert_eq!(events_after(&[409, 200]).await, [0, 1]);
        // The last pass is the same change, made anew.
        assert_eq!(events_after(&[500, 500, 200, 200]).await, [1, 1, 1, 2]);
    }

    #[tokio::test]
    async fn a_later_releases_status_keeps_its_fields_or_is_not_written_at_all() {
        let requests = async |status: Value| {
            let bodies = Arc::new(Mutex::new(Vec::new()));
            let seen = bodies.clone();
            let record = move |body: String| async move {
                let request: Value = serde_json::from_str(&body).unwrap();
                seen.lock().unwrap().push(request.clone());
                Json(request)
            };
            let client = Client::new(Router::new().fallback(record), "default");
            let mut publisher = Publisher::new(client, Duration::ZERO);
            let job: WatchedJob =
                serde_json::from_value(job_json(json!({"status": status}))).unwrap();
            for _ in 0..2 {
                publisher
                    .publish_status(&job, &job.status, Change::State, Vec::new())
                    .await;
            }
            bodies.lock().unwrap().clone()
        };
        let writes = requests(json!({"views": {"loading": 3}})).await;
        assert_eq!(writes[0]["status"]["views"]["loading"], 3);
        let events = requests(json!({"start": "elsewhere"})).await;
        let reasons: Vec<_> = events.iter().map(|event| &event["reason"]).collect();
        assert_eq!(reasons, ["StatusUnreadable"]);
    }

    #[tokio::test]
    async fn jobs_that_change_together_all_report_over_a_few_connections() {
        #[derive(Default)]
        struct Writes {
            open: usize,
            most_open: usize,
            done: usize,
        }
        let writes = Arc::new(Mutex::new(Writes::default()));
        let seen = writes.clone();
        let write = move || async move {
            seen.lock().unwrap().open += 1;
            tokio::time::sleep(Duration::from_millis(10)).await;
            let mut seen = seen.lock().unwrap();
            seen.most_open = seen.most_open.max(seen.open);
            (seen.open, seen.done) = (seen.open - 1, seen.done + 1);
            Json(json!({}))
        };
        let server = Router::new().route("/apis/routineload.dev/{*job}", put(write));
        let (client, job) = (Client::new(server, "default"), job(json!({})));
        let publish = |_| async {
            let mut publisher = Publisher::new(client.clone(), Duration::ZERO);
            publisher
                .publish(&job, &(), Change::State, Vec::new())
                .await;
        };
        futures::future::join_all((0..200).map(publish)).await;

        let writes = writes.lock().unwrap();
        assert_eq!(writes.done, 200);
        assert!(writes.most_open <= 32, "{}", writes.most_open);
    }
}
