//! One reconcile of a job: observe, decide, apply, report.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use kube::{Resource, runtime::reflector::ObjectRef};
use routineload_core::{
    Fault,
    config::plan::{JobId, Source},
    schedule::{
        pods::{PodCount, PodScaler, ScalerInputs},
        pool::JobFacts,
        status::JobView,
    },
    wire::report::Statement,
};
use tokio::sync::Notify;

use super::{
    apply::{AppliedKey, Workload},
    decide::{self, Blocker, Decision, DecisionInputs, Pods, RequestError},
    group_conflicts::GroupConflicts,
    lookups::JobLookup,
    observed::{Observed, Request},
    pod_check::PodCheck,
    render,
    rollout::Rollout,
    secret_advice, status,
    totals::RowCounter,
    warnings,
};
use crate::{
    api::{self, LoadTarget, RoutineLoadJob},
    controller::{
        conditions::{GRACE, Grace, KubeEvent, Note, Readiness},
        context::Context,
        kube_api::{self, Publisher},
        metrics::{JobSample, SeriesHandle},
        poller::{Poller, Response},
        tenancy,
        warehouses::AliveBackends,
        watched::{WatchedJob, WatchedTarget},
    },
};

/// The requeue interval. Heartbeats and changes of the target's backends trigger no reconcile, so they
/// are polled, once between two of the poller's responses.
const REQUEUE_INTERVAL: Duration = Duration::from_millis(2500);
/// The requeue interval while the job is on its way to Ready.
const PROGRESSING_INTERVAL: Duration = Duration::from_millis(500);

/// The most statements that get their Event in one reconcile.
const MAX_STATEMENT_EVENTS: usize = 16;

const START_IGNORED: &str = "source.startFrom was edited after the job's start, which changes nothing. To move the job, set spec.replay.";

/// Gives `source` the start that the pods already have, and returns whether it had another. A start is used once,
/// so an edit of it must not restart them. A backfill's start also names its range, and is left as it is.
fn keep_start(source: &mut Source, deployed: &Source) -> bool {
    let differs = source.end.is_none() && source.start_from != deployed.start_from;
    if differs {
        source.start_from = deployed.start_from;
    }
    differs
}

/// What is kept from one reconcile of a job to the next.
pub struct JobController<'a> {
    context: &'a Context,
    id: &'a JobId,
    uid: &'a str,
    began: Instant,
    poller: Poller<JobLookup>,
    scaler: PodScaler,
    workload: Workload,
    group_conflicts: GroupConflicts,
    rollout: Rollout,
    pod_check: PodCheck,
    grace: Grace,
    publisher: Publisher,
    /// The loaders' statements that have had their Event, and that are still being reported.
    published: BTreeSet<Statement>,
    row_counter: RowCounter,
    /// Whether the spec has a start that differs from the one in use, and so does nothing.
    has_ignored_start: bool,
    metrics: SeriesHandle<JobSample>,
}

/// What is known of a job at the start of a reconcile, from the watches and the poller.
struct Observation<'a> {
    job: &'a WatchedJob,
    /// The job's target, if the job may use it.
    target: Option<Arc<WatchedTarget>>,
    /// What the job asks for, or why that cannot be worked out.
    request: Result<Request, RequestError>,
    /// The poller's latest response, which may be to an earlier request.
    response: Option<Arc<Response<JobLookup>>>,
    backends: AliveBackends,
    /// Whether status records that the backfill has completed.
    is_completed: bool,
    is_group_being_deleted: bool,
}

impl Observation<'_> {
    fn spec(&self) -> Option<&RoutineLoadJob> {
        self.job.resource.as_ref().ok()
    }

    /// The latest lookup. One for an earlier request still measures the same topic and group.
    fn latest(&self) -> Option<&Observed> {
        self.response.as_ref().map(|response| &response.observed)
    }

    /// The latest lookup, if it was for the present request.
    fn current(&self) -> Option<&Observed> {
        let response = self.response.as_ref()?;
        (self.request.as_ref().ok()? == &response.request).then_some(&response.observed)
    }
}

/// What a reconcile has decided for the job's pods.
struct Desired {
    decision: Decision,
    /// The result of the pod formula, or `None` if the job has no usable target.
    pod_count: Option<PodCount>,
}

impl<'a> JobController<'a> {
    pub fn new(
        context: &'a Arc<Context>,
        id: &'a JobId,
        uid: &'a str,
        job: &WatchedJob,
        wake: Arc<Notify>,
    ) -> Self {
        let client = || context.client.clone();
        let known = job.status.concurrency.clone().unwrap_or_default();
        let count = |value: Option<i32>| value.map(i32::unsigned_abs);
        Self {
            context,
            id,
            uid,
            began: Instant::now(),
            poller: Poller::spawn(JobLookup::new(context.clone()), wake),
            scaler: PodScaler::resume(
                count(known.partitions),
                count(known.alive_backends),
                count(Some(known.target)),
            ),
            workload: Workload::new(client(), id, uid.to_owned()),
            group_conflicts: GroupConflicts::default(),
            rollout: Rollout::new(
                context.rollout_limiter.clone(),
                job.status.observed_generation,
            ),
            pod_check: PodCheck::new(client(), id),
            grace: Grace::default(),
            publisher: Publisher::new(client(), context.settings.status_interval),
            published: BTreeSet::new(),
            row_counter: RowCounter::resume(job.status.loaded.clone()),
            has_ignored_start: false,
            metrics: context.metrics.job(id),
        }
    }

    /// Returns how soon to reconcile again if nothing changes.
    pub async fn reconcile(&mut self, job: &WatchedJob) -> Duration {
        let state = self.observe(job);
        let mut desired = self.decide(&state);
        if let Err(blocker) = self.apply(&state, &desired).await {
            desired.decision = Decision::Hold(blocker);
        }
        let pool_view = self.update_pool(&state, &desired);
        self.report(&state, &desired, pool_view.as_ref()).await
    }

    /// Reads the watches' caches and the poller's latest response. It waits for nothing.
    fn observe<'j>(&mut self, job: &'j WatchedJob) -> Observation<'j> {
        let context = self.context;
        let deployment = ObjectRef::new(self.workload.name()).within(&self.id.namespace);
        self.workload
            .observe(context.deployments.get(&deployment).as_deref());

        let spec = job.resource.as_ref();
        let named = spec
            .ok()
            .and_then(|spec| context.target(&spec.spec.target.name));
        let allowed = spec
            .map_err(Fault::clone)
            .and_then(|spec| Ok((spec, context.authorize(spec, named.as_deref())?)));
        // With fields of a later release, what the job is to do is not known, so its pods stay as they are.
        let unreadable = job.status_fault().or(job.spec_fault());
        let unreadable = unreadable.or(named.as_ref().and_then(|target| target.spec_fault()));
        let request = match (&allowed, unreadable) {
            (Err(fault), _) => Err(RequestError::NotAllowed(fault.clone())),
            (Ok(_), Some(fault)) => Err(RequestError::BadSpec(fault.clone())),
            (Ok((spec, target)), None) => self.request(spec, target),
        };
        let backends = allowed
            .as_ref()
            .map_or(AliveBackends::NotAsked, |(spec, _)| {
                context.warehouses.alive_backends(&spec.spec.target.name)
            });
        let is_allowed = allowed.is_ok();

        let backfill = job.status.backfill.as_ref();
        let is_completed = backfill.is_some_and(|backfill| backfill.completed_at.is_some());
        let is_group_being_deleted = request.as_ref().is_ok_and(|request| {
            let group = &request.plan.source.group_id;
            request.history.is_none() && context.deleted_jobs.is_deleting_group(group)
        });
        let needs_lookups = !is_completed && !is_group_being_deleted;
        Observation {
            job,
            target: named.filter(|_| is_allowed),
            response: self
                .poller
                .latest(request.as_ref().ok().filter(|_| needs_lookups)),
            request,
            backends,
            is_completed,
            is_group_being_deleted,
        }
    }

    /// Validates the spec, and checks that the job's consumer group is its own.
    fn request(
        &mut self,
        job: &RoutineLoadJob,
        target: &LoadTarget,
    ) -> Result<Request, RequestError> {
        let context = self.context;
        let mut plan = api::plan(job, target, self.uid).map_err(RequestError::BadSpec)?;
        tenancy::check_service_account(job, &context.settings.namespace)
            .map_err(RequestError::BadSpec)?;
        let start = job.status.as_ref().and_then(|status| status.start.as_ref());
        if let Some(config) = self.workload.config().filter(|_| start.is_some()) {
            self.has_ignored_start = keep_start(&mut plan.source, &config.plan.source);
        }
        let group = &plan.source.group_id;
        let candidates =
            self.group_conflicts
                .candidates(&context.jobs, &context.spec_versions, self.id, group);
        let has_same_group = |other: &&RoutineLoadJob| {
            let named = context.target(&other.spec.target.name);
            let target = context.authorize(other, named.as_deref());
            target.is_ok_and(|target| api::group_id(other, target) == *group)
        };
        let others = candidates.iter().flat_map(|other| &other.resource);
        let others: Vec<_> = others.filter(has_same_group).collect();
        tenancy::check_group(job, &plan, &others).map_err(RequestError::NotAllowed)?;

        let running = self.workload.current().filter(|deployment| {
            let pods = deployment
                .status
                .as_ref()
                .and_then(|status| status.replicas);
            self.workload.replicas() > 0 || pods > Some(0)
        });
        let deployed = running.and(self.workload.config());
        Ok(Request {
            outdated_loaders: plan.source.replay.is_some()
                && deployed.is_some_and(|config| config.plan.source.replay != plan.source.replay),
            edits_mapping: self.workload.config().is_some_and(|config| {
                config.plan.rows != plan.rows || config.plan.delivery != plan.delivery
            }),
            allows_duplicate_rows: job.spec.source.allow_duplicate_rows,
            plan,
            secret: job.spec.target.secret_ref.name.clone(),
            history: start.map(Into::into),
            suspended: job.spec.suspend,
        })
    }

    /// Decides whether pods should run, with which config, and how many.
    fn decide(&mut self, state: &Observation<'_>) -> Desired {
        let decision = decide::decide(&DecisionInputs {
            suspended: state.spec().is_some_and(|job| job.spec.suspend),
            completed: state.is_completed,
            request: state.request.as_ref(),
            observed: state.current(),
            backends_asked: state.backends != AliveBackends::NotAsked,
            deleted_jobs: &self.context.deleted_jobs.uids(),
            is_group_being_deleted: state.is_group_being_deleted,
            applied: self.workload.config_of(state.job.generation()),
        });
        Desired {
            decision,
            pod_count: self.count_pods(state),
        }
    }

    fn count_pods(&mut self, state: &Observation<'_>) -> Option<PodCount> {
        let job = state
            .spec()
            .filter(|_| state.job.status_fault().is_none())?;
        let target = state.target.as_ref()?.resource.as_ref().ok()?;
        let topic = state.latest().and_then(|observed| observed.topic.as_ref());
        let view = job
            .spec
            .autoscale
            .and_then(|_| self.context.slots.job(self.id));
        let inputs = ScalerInputs {
            partitions: topic.map(|topic| topic.partitions.unsigned_abs()),
            desired: job.spec.desired_concurrency.unsigned_abs(),
            alive_backends: state.backends.count(),
            cap: target.spec.max_concurrency_per_job.unsigned_abs(),
            scale_down_delay: target.spec.scale_down_delay.0,
            autoscale_min: job.spec.autoscale.map(|a| a.min_concurrency.unsigned_abs()),
            scale_hint: view.map(|view| view.scale_hint).unwrap_or_default(),
        };
        Some(self.scaler.decide(&inputs, Instant::now()))
    }

    /// Brings the job's Deployment to the desired state.
    async fn apply(&mut self, state: &Observation<'_>, desired: &Desired) -> Result<(), Blocker> {
        let pod_count = desired.pod_count.as_ref();
        let replicas = pod_count.map_or(self.workload.replicas(), |count| count.target);
        let (config, job, owner) = match (
            &desired.decision,
            state.spec(),
            state.job.controller_owner_ref(&()),
        ) {
            (Decision::Run(config), Some(job), Some(owner)) => (config, job, owner),
            (Decision::Hold(_), ..) if self.workload.replicas() > 0 => {
                return self.workload.scale(replicas).await;
            }
            _ => return self.workload.scale(0).await,
        };
        let generation = state.job.generation();
        let key = AppliedKey {
            job_generation: generation,
            revision: config.revision.clone(),
            replicas,
        };
        // Rendering is the most expensive part of a reconcile.
        if self.workload.applied_key() == Some(&key) {
            return Ok(());
        }
        let wanted =
            render::deployment(&owner, config, job, replicas, &self.context.settings.loader);
        let current = self.workload.current();
        if current.is_some_and(|current| {
            self.rollout
                .is_upgrade(current, &wanted, config, generation)
        }) {
            self.workload
                .upgrade(job, &mut self.rollout, wanted, key)
                .await
        } else {
            self.workload.apply(wanted, key).await
        }
    }

    /// Adds the job to its target's slot pool, or removes it. Returns what the pool knows of the job.
    fn update_pool(&self, state: &Observation<'_>, desired: &Desired) -> Option<JobView> {
        let Context {
            slots, warehouses, ..
        } = self.context;
        let may_load =
            !state.is_completed && !matches!(state.request, Err(RequestError::NotAllowed(_)));
        let Some(job) = state.spec().filter(|_| may_load) else {
            slots.remove_job(self.id);
            warehouses.withdraw_credentials(self.id);
            return None;
        };
        let deployed = self.workload.config();
        // After a bad edit, the pods still run the plan that they were given.
        let plan = state.request.as_ref().ok().map(|request| &request.plan);
        if let Some(plan) = plan.or(deployed.as_ref().map(|config| &config.plan)) {
            let deployed = deployed.as_deref();
            let facts = JobFacts {
                uid: self.uid.to_owned(),
                target: job.spec.target.name.clone(),
                revision: deployed
                    .map(|config| config.revision.clone())
                    .unwrap_or_default(),
                batch: plan.batch,
                max_lag: plan.max_lag,
                priority: job.spec.priority().unsigned_abs(),
                suspended: job.spec.suspend,
                pods: desired.pod_count,
                topic_id: deployed.and_then(|config| config.started.topic_id.clone()),
                fault: desired.decision.fault().cloned(),
            };
            slots.set_job(self.id, facts);
        }
        if let Some(progress) = state
            .latest()
            .and_then(|observed| observed.progress.as_ref())
        {
            slots.observe_offsets(self.id, &progress.offsets);
        }
        // A target with no `probeSecretRef` lists its backends with a job's credentials.
        match state
            .latest()
            .and_then(|observed| observed.credentials.as_ref())
        {
            Some(credentials) => {
                let of_several = state
                    .latest()
                    .and_then(|observed| observed.topics.as_ref()?.any_table.clone());
                let table = of_several.unwrap_or_else(|| api::destination(job));
                warehouses.offer_credentials(self.id, table, credentials);
            }
            None => warehouses.withdraw_credentials(self.id),
        }
        slots.job(self.id)
    }

    /// Writes status, Events and metrics. Returns the requeue interval.
    async fn report(
        &mut self,
        state: &Observation<'_>,
        desired: &Desired,
        view: Option<&JobView>,
    ) -> Duration {
        let (job, decision) = (state.job, &desired.decision);
        self.publish_statements(job, view).await;
        let pod_fault = self.pod_check.check(self.workload.current()).await;
        let deployed = self.workload.config();
        let revision = deployed.as_ref().map(|config| &config.revision);
        let all_reports = view.map_or(&[][..], |view| &view.reports);
        let reports = all_reports.iter().map(|(_, report)| report);
        let reports: Vec<_> = reports
            .filter(|report| Some(&report.revision) == revision)
            .collect();
        let pods = Pods {
            deployment: self.workload.current(),
            reports: &reports,
            reporting: all_reports.len(),
            failure: pod_fault.as_ref(),
        };
        let mut readiness = decide::readiness(decision, &pods);
        if let (Readiness::Stalled(note), Some(spec)) = (&mut readiness, state.spec())
            && let Some(sentence) = secret_advice::sentence(&note.reason, spec)
        {
            note.message = format!("{} {sentence}", note.message);
        }
        if let Some(event) = self.rollout.follow(&mut readiness, Instant::now()) {
            kube_api::publish_event(&self.context.client, job, event).await;
        }
        if self.is_warming_up(state) {
            return PROGRESSING_INTERVAL;
        }
        let is_progressing = matches!(readiness, Readiness::Reconciling(_))
            && decision.fault().is_none()
            && pod_fault.is_none();
        let readiness = self.grace.apply(
            readiness,
            &job.status.conditions,
            job.generation(),
            Instant::now(),
        );

        let plan = state.request.as_ref().ok().map(|request| &request.plan);
        let spec = state.spec().map(|job| &job.spec);
        let settings = &self.context.settings;
        let rows_loaded = view.map(|view| view.rows_loaded);
        let inputs = status::StatusInputs {
            loaded: self.row_counter.update(
                rows_loaded,
                job.status.start.is_some(),
                Timestamp::now(),
            ),
            operator_lease: settings
                .lease
                .as_ref()
                .map(|name| format!("{}/{name}", settings.namespace)),
            plan,
            seen: &warnings::WarningInputs {
                plan: deployed.as_ref().map(|config| &config.plan).or(plan),
                reports: &reports,
                observed: state.latest(),
                accepted: spec.map(|spec| spec.accept_warnings.as_slice()),
                allows_duplicate_rows: spec.is_some_and(|spec| spec.source.allow_duplicate_rows),
            },
            started: state
                .current()
                .and_then(|observed| observed.started.as_ref()),
            decision,
            readiness: &readiness,
            formula: desired.pod_count.as_ref(),
            replicas: self.workload.replicas(),
            pods: &pods,
            progress: state
                .latest()
                .and_then(|observed| observed.progress.as_ref()),
            view,
        };
        let next = status::next(job, &inputs, Timestamp::now());
        self.metrics.set(status::sample(job, &inputs, &next));
        let change = status::change(&job.status, &next);
        let mut events = status::events(&job.status, &next);
        if self.has_ignored_start && job.status.observed_generation != job.generation() {
            events.push(KubeEvent::Warning(Note::new("StartIgnored", START_IGNORED)));
        }
        self.publisher
            .publish_status(job, &next, change, events)
            .await;
        if is_progressing {
            PROGRESSING_INTERVAL
        } else {
            REQUEUE_INTERVAL
        }
    }

    /// Makes an Event of each `CREATE TABLE` and `ALTER TABLE` that a loader has run.
    async fn publish_statements(&mut self, job: &WatchedJob, view: Option<&JobView>) {
        let reports = view.iter().flat_map(|view| &view.reports);
        let reported: BTreeSet<_> = reports.flat_map(|(_, report)| &report.statements).collect();
        self.published
            .retain(|statement| reported.contains(statement));
        let new = reported
            .into_iter()
            .filter(|statement| !self.published.contains(statement));
        for statement in new.take(MAX_STATEMENT_EVENTS).collect::<Vec<_>>() {
            let event = KubeEvent::Normal(Note::new("SchemaChanged", &statement.text));
            if !kube_api::publish_event(&self.context.client, job, event).await {
                return;
            }
            self.published.insert(statement.clone());
        }
    }

    /// Whether a restarted operator still knows less than the stored status, which it then leaves alone.
    fn is_warming_up(&self, state: &Observation<'_>) -> bool {
        let status = &state.job.status;
        let lacks_lookups = state.latest().is_none() || state.backends == AliveBackends::NotAsked;
        state.request.is_ok()
            && lacks_lookups
            && !state.is_completed
            && status.start.is_some()
            && status.observed_generation == state.job.generation()
            && self.began.elapsed() < GRACE
    }
}
