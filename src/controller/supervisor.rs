//! Watches the cluster, and keeps one controller task running for each job and each target.

use std::{
    collections::{BTreeSet, HashMap},
    fmt::Debug,
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Namespace};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::ObjectMeta,
    runtime::{
        WatchStreamExt,
        reflector::{self, Store},
        watcher::{self, Event},
    },
};
use routineload_core::config::plan::JobId;
use serde::de::DeserializeOwned;
use tokio::{
    sync::Notify,
    task::{JoinHandle, JoinSet},
};
use tracing::{Instrument, info, info_span, warn};

use super::{
    Metrics, Settings,
    account_tokens::AccountTokens,
    context::Context,
    deleted_jobs::DeletedJobs,
    job::{self, JOB_LABEL, delete_group},
    rollout_limiter::RolloutLimiter,
    slots::SlotService,
    spec_versions::SpecVersions,
    target,
    warehouses::Warehouses,
    watched::{WatchedJob, WatchedTarget, id_of},
};

/// How soon a task that has panicked is started again.
const RESYNC: Duration = Duration::from_secs(30);

/// Which resources a watch event concerns.
enum WatchEvent {
    Job(JobId),
    /// Carries the job's last spec.
    JobDeleted(Box<WatchedJob>),
    Target(String),
    Namespace(String),
    Everything,
}

/// Runs the operator until the future is dropped. Calls `on_ready` once it has read the whole cluster.
pub async fn run(
    client: Client,
    settings: Settings,
    slots: SlotService,
    metrics: Metrics,
    on_ready: impl FnOnce(),
) {
    let all = watcher::Config::default;
    let (jobs, job_changes) = watch(&client, all(), |job: &WatchedJob, is_gone| {
        if is_gone || job.metadata.deletion_timestamp.is_some() {
            WatchEvent::JobDeleted(Box::new(job.clone()))
        } else {
            WatchEvent::Job(id_of(job))
        }
    });
    let (targets, target_changes) = watch(&client, all(), |target: &WatchedTarget, _| {
        WatchEvent::Target(target.name_any())
    });
    let (namespaces, namespace_changes) = watch(&client, all(), |namespace: &Namespace, _| {
        WatchEvent::Namespace(namespace.name_any())
    });
    let (deployments, pod_changes) =
        watch(&client, all().labels(JOB_LABEL), |pods: &Deployment, _| {
            let name = pods.labels().get(JOB_LABEL).cloned().unwrap_or_default();
            WatchEvent::Job(JobId {
                name,
                ..id_of(pods)
            })
        });
    let mut watch_events =
        futures::stream::select_all([job_changes, target_changes, namespace_changes, pod_changes]);
    let context = Arc::new(Context {
        account_tokens: AccountTokens::new(client.clone()),
        client,
        rollout_limiter: RolloutLimiter::new(settings.rollout, Instant::now()),
        settings,
        slots,
        metrics,
        warehouses: Warehouses::default(),
        deleted_jobs: DeletedJobs::default(),
        spec_versions: SpecVersions::default(),
        jobs,
        targets,
        namespaces,
        deployments,
    });

    // A target that is not listed yet would look deleted, and stop its jobs.
    while !context.is_synced() {
        watch_events.next().await;
    }
    info!(
        jobs = context.jobs.len(),
        targets = context.targets.len(),
        "watching"
    );
    on_ready();

    let mut supervisor = Supervisor {
        context,
        jobs: Tasks(HashMap::new()),
        targets: Tasks(HashMap::new()),
        group_deletions: JoinSet::new(),
    };
    let mut resync = tokio::time::interval(RESYNC);
    loop {
        let changed = tokio::select! {
            Some(changed) = watch_events.next() => changed,
            _ = resync.tick() => WatchEvent::Everything,
        };
        supervisor.follow(changed).await;
    }
}

/// Watches one kind of resource into a cache. `changed` maps each object to an event, given whether it was deleted.
fn watch<K>(
    client: &Client,
    config: watcher::Config,
    changed: fn(&K, bool) -> WatchEvent,
) -> (Store<K>, BoxStream<'static, WatchEvent>)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (store, writer) = reflector::store();
    let watch_events = watcher::watcher(Api::<K>::all(client.clone()), config)
        .default_backoff()
        .modify(|object| object.meta_mut().managed_fields = None)
        .reflect(writer)
        .filter_map(move |event| {
            std::future::ready(match event {
                Ok(Event::Apply(object)) => Some(changed(&object, false)),
                Ok(Event::Delete(object)) => Some(changed(&object, true)),
                Ok(Event::InitDone) => Some(WatchEvent::Everything),
                Ok(Event::Init | Event::InitApply(_)) => None,
                Err(error) => {
                    warn!(kind = %K::kind(&()), %error, "cannot watch; are the CRDs and the operator's roles installed?");
                    None
                }
            })
        });
    (store, watch_events.boxed())
}

/// Starts, wakes and stops the controller tasks.
struct Supervisor {
    context: Arc<Context>,
    jobs: Tasks<JobId>,
    targets: Tasks<String>,
    group_deletions: JoinSet<()>,
}

impl Supervisor {
    async fn follow(&mut self, changed: WatchEvent) {
        let context = &self.context;
        let (targets, listed, running) = match changed {
            WatchEvent::Job(id) => (BTreeSet::new(), Vec::new(), vec![id]),
            WatchEvent::JobDeleted(job) => return self.on_job_deleted(*job).await,
            WatchEvent::Target(name) => {
                let jobs = context.jobs_of(&name);
                ([name].into(), jobs, Vec::new())
            }
            WatchEvent::Namespace(name) => {
                let within = |job: &WatchedJob| job.metadata.namespace.as_ref() == Some(&name);
                (
                    BTreeSet::new(),
                    context.jobs.state_filter(within),
                    Vec::new(),
                )
            }
            WatchEvent::Everything => {
                let listed = context.targets.state().into_iter().map(|t| t.name_any());
                let targets = listed.chain(self.targets.0.keys().cloned()).collect();
                let running = self.jobs.0.keys().cloned().collect();
                (targets, context.jobs.state(), running)
            }
        };
        for name in targets {
            self.sync_target(name).await;
        }
        let jobs: BTreeSet<_> = listed
            .iter()
            .map(|job| id_of(&**job))
            .chain(running)
            .collect();
        for id in jobs {
            self.sync_job(id).await;
        }
    }

    /// Deletes the job's consumer group if its policy says so. Only the first event of a deletion counts,
    /// since a later one no longer has the `orphan` finalizer, which says that the pods are to stay.
    async fn on_job_deleted(&mut self, job: WatchedJob) {
        let id = id_of(&job);
        let task = self.jobs.0.get(&id);
        if task.is_some_and(|task| job.metadata.uid.as_ref() == Some(&task.uid))
            && let Ok(job) = job.resource
            && let Some(group) = delete_group::group_to_delete(&job).map(str::to_owned)
        {
            let deletion = delete_group::run(self.context.clone(), job, group.clone());
            let deletion = deletion.instrument(info_span!("job", job = %id));
            self.context
                .deleted_jobs
                .delete_group(&group, &mut self.group_deletions, deletion);
        }
        self.sync_job(id).await;
    }

    async fn sync_job(&mut self, id: JobId) {
        let job = self.context.job(&id);
        self.context.spec_versions.observe(&id, job.as_deref());
        let uid = job.as_ref().and_then(|job| live_uid(&job.metadata));
        if let Some(ended) = self.jobs.end_unless(&id, uid).await {
            self.context.deleted_jobs.record(ended);
            self.context.slots.remove_job(&id);
            self.context.warehouses.withdraw_credentials(&id);
        }
        if let Some(uid) = uid {
            self.jobs.wake(id.clone(), uid, |wake| {
                let span = info_span!("job", job = %id);
                job::run(self.context.clone(), id, uid.to_owned(), wake).instrument(span)
            });
        }
    }

    async fn sync_target(&mut self, name: String) {
        let target = self.context.target(&name);
        let uid = target.as_ref().and_then(|t| live_uid(&t.metadata));
        if self.targets.end_unless(&name, uid).await.is_some() {
            self.context.slots.remove_target(&name);
            self.context.warehouses.forget(&name);
        }
        if let Some(uid) = uid {
            self.targets.wake(name.clone(), uid, |wake| {
                let span = info_span!("target", target = name);
                target::run(self.context.clone(), name, wake).instrument(span)
            });
        }
    }
}

/// A resource that is being deleted counts as gone, or its pods would be recreated.
fn live_uid(metadata: &ObjectMeta) -> Option<&str> {
    let uid = metadata.uid.as_deref();
    uid.filter(|_| metadata.deletion_timestamp.is_none())
}

/// The running controller tasks of one kind of resource.
struct Tasks<Key>(HashMap<Key, Task>);

/// One resource's controller task, which is aborted when dropped.
struct Task {
    uid: String,
    wake: Arc<Notify>,
    handle: JoinHandle<()>,
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

impl<Key: Eq + Hash> Tasks<Key> {
    /// Aborts the key's task, unless it is running for `uid`. Returns the uid of the task that it aborted.
    async fn end_unless(&mut self, key: &Key, uid: Option<&str>) -> Option<String> {
        let task = self.0.get_mut(key)?;
        if Some(task.uid.as_str()) == uid && !task.handle.is_finished() {
            return None;
        }
        task.handle.abort();
        // A panic has printed itself already.
        let _ = (&mut task.handle).await;
        self.0.remove(key).map(|task| task.uid.clone())
    }

    fn wake<F>(&mut self, key: Key, uid: &str, start: impl FnOnce(Arc<Notify>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let task = self.0.entry(key).or_insert_with(|| {
            let wake = Arc::new(Notify::new());
            Task {
                uid: uid.to_owned(),
                handle: tokio::spawn(start(wake.clone())),
                wake,
            }
        });
        task.wake.notify_one();
    }
}
