//! One loader process: does the I/O that [`routineload_core::txn`] asks for, when [`routineload_core::schedule`] says that a batch is due.
//!
//! | Type | Lasts for | Holds |
//! |---|---|---|
//! | [`Loader`] | the process, through every error | the dispatcher, and the heartbeat to the operator |
//! | [`Session`] | one membership of the consumer group | the group member, and the idle readers |
//! | [`pipeline::Pipeline`] | the same, or until its topic stops | one topic's commit state, and each of its tables' schema and encoders |
//! | [`load::Load`] | one attempt at one batch | its offset ranges and its label |

mod attempt;
mod batch_reader;
mod bisector;
mod body;
mod dlq;
mod encode;
mod findings;
mod history;
mod in_flight;
mod job;
mod known_tables;
mod load;
mod lookback;
mod messages;
pub(crate) mod metrics;
mod operator_client;
mod pipeline;
mod pipelines;
mod poll_timer;
mod read_buffer;
mod readers;
mod session;
mod shared_read;
mod startup;
mod stop_offsets;
mod table;
mod table_change;
mod table_filter;
mod table_loads;
mod telemetry;
mod watermarks;
mod writer;

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use prometheus_client::registry::Registry;
use routineload_core::{
    ByTopic, Fault, Handling, JobPlan,
    bad_rows::redrive::Selection,
    checkpoint::start::Started,
    ddl::advise_grants,
    schedule::{Dispatcher, SlotSource, memory},
    txn::Backoff,
    wire::{
        heartbeat::HeartbeatReply,
        report::{LoaderReport, MAX_TABLE_REPORTS, TableReport},
    },
};
use tokio::sync::watch::Receiver;
use tokio_util::sync::CancellationToken;

pub use self::operator_client::OperatorClient;
use self::{
    findings::Findings, history::KnownTopics, job::Job, known_tables::KnownTables,
    metrics::Metrics, session::Session, startup::Startup, stop_offsets::StopOffsets,
    telemetry::Telemetry,
};
use crate::{telemetry::progress::Progress, warehouse::CredentialsSource};

/// Leaving the group only spares the other members a session timeout, so it is not worth a long wait.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

/// How often a job with several topics looks over all of them for its logs and its exit status.
const REVIEW_INTERVAL: Duration = Duration::from_millis(100);

/// What a [`Loader`] is made from.
pub struct Options {
    /// The job's plan, with its Secrets' values filled in.
    pub plan: JobPlan,
    pub credentials: CredentialsSource,
    pub mode: Mode,
    /// The memory that the process may use, in bytes.
    pub memory_limit: Option<u64>,
}

/// Which command runs the loader.
pub enum Mode {
    /// `routineload run`, with a fixed number of slots.
    Standalone { slots: u32, until_caught_up: bool },
    /// A pod that leases its slots from the operator.
    Pod {
        started: Started,
        revision: String,
        operator: OperatorClient,
        /// The operator's record of the job's topics, if it has several.
        topics_file: Option<PathBuf>,
    },
    /// `routineload redrive`. The plan's source is a dead-letter topic, and the loader exits once
    /// the selected records have been loaded or dead-lettered again.
    Redrive(Selection),
}

/// The process's exit status: the errors that kept `--until-caught-up` from finishing, if any.
type Exit = Result<(), Vec<Fault>>;

/// A background request that the main loop waits for, or `None` while there is none.
type Pending<T> = Option<BoxFuture<'static, T>>;

enum Phase {
    /// Initializing offsets and checking the table, after a backoff if the last attempt failed.
    Starting(BoxFuture<'static, Startup>),
    Running {
        session: Box<Session>,
        /// Tries changed Secrets. The session keeps the old ones until they work.
        credential_check: Pending<()>,
    },
    /// Finishing the open batches before the process exits.
    Draining {
        session: Box<Session>,
        exit: Exit,
    },
    Stopped(Exit),
}

/// A pod's connection to the operator.
struct Operator {
    client: OperatorClient,
    /// The revision of the pod's config.
    revision: String,
    heartbeat: Pending<Option<HeartbeatReply>>,
}

/// Loads one job, and retries through every error.
pub struct Loader {
    phase: Phase,
    /// The job for the next session. The present one keeps the job that it began with.
    job: Arc<Job>,
    credentials: CredentialsSource,
    /// Plans with changed Secrets.
    renewals: Option<Receiver<JobPlan>>,
    dispatcher: Dispatcher,
    telemetry: Telemetry,
    operator: Option<Operator>,
    /// The record of the job's first start, once it is known.
    history: Option<Started>,
    known_topics: KnownTopics,
    until_caught_up: bool,
    /// Where `--until-caught-up` stops. They are kept from the first session to the next.
    stop_offsets: ByTopic<StopOffsets>,
    progress: Progress,
    /// When the topics are next looked over.
    review_at: Instant,
    /// Why the last startup failed or the last session ended, until the group has been joined again.
    last_error: Option<Fault>,
    failures: u32,
    backoff: Backoff,
}

impl Loader {
    pub fn new(options: Options, registry: &mut Registry) -> Result<Self, Fault> {
        let Options {
            plan,
            credentials,
            mode,
            memory_limit,
        } = options;
        let (slots, until_caught_up) = match mode {
            Mode::Standalone {
                slots,
                until_caught_up,
            } => (
                SlotSource::Fixed(slots),
                until_caught_up || plan.source.end.is_some(),
            ),
            Mode::Pod { .. } => (SlotSource::Leased, false),
            Mode::Redrive(_) => (SlotSource::Fixed(1), true),
        };
        let topics_file = match &mode {
            Mode::Pod { topics_file, .. } => topics_file.clone(),
            Mode::Standalone { .. } | Mode::Redrive(_) => None,
        };
        let tables = KnownTables::default();
        let known_topics = KnownTopics::new(topics_file, tables.clone());
        let (history, operator, redrive) = match mode {
            Mode::Standalone { .. } => (None, None, None),
            Mode::Pod {
                started,
                revision,
                operator: client,
                topics_file: _,
            } => {
                let operator = Operator {
                    client,
                    revision,
                    heartbeat: None,
                };
                (Some(started), Some(operator), None)
            }
            Mode::Redrive(selection) => (None, None, Some(selection.into())),
        };
        let mut dispatcher = Dispatcher::new(plan.batch, plan.max_lag, slots, rand::random());
        dispatcher.set_flush(until_caught_up);
        let read_bytes = memory::shared_read_bytes(memory_limit);
        if let Some(bytes) = memory_limit {
            let reads = plan
                .routes_by_message()
                .map_or(0, |_| memory::MAX_SHARED_READS);
            dispatcher.limit_memory(bytes - reads as u64 * read_bytes);
        }
        let findings = Findings::new(plan.id.clone());
        let telemetry = Telemetry::new(plan.id.clone(), Metrics::register(registry));
        let job = Arc::new(Job::connect(
            plan,
            credentials.clone(),
            redrive,
            findings,
            tables,
            read_bytes,
        )?);
        let startup = startup::start(
            job.clone(),
            history.clone(),
            known_topics.clone(),
            until_caught_up,
        );
        Ok(Self {
            phase: Phase::Starting(Box::pin(startup)),
            job,
            credentials,
            renewals: None,
            dispatcher,
            telemetry,
            operator,
            history,
            known_topics,
            until_caught_up,
            stop_offsets: ByTopic::new(),
            progress: Progress::new("loading"),
            review_at: Instant::now(),
            last_error: None,
            failures: 0,
            backoff: Backoff::new(rand::random()),
        })
    }

    /// Reconnects with each plan that arrives. The plans may differ only in the values of their Secrets, and in their fixed schema.
    pub fn renewing(self, renewals: Option<Receiver<JobPlan>>) -> Self {
        Self { renewals, ..self }
    }

    /// Loads until `stop` is cancelled, or until the job has caught up if it was asked to.
    pub async fn run(mut self, stop: CancellationToken) -> Exit {
        loop {
            let next_tick = self.tick(Instant::now()).await;
            let is_exiting = match &self.phase {
                Phase::Starting(_) | Phase::Running { .. } => false,
                Phase::Draining { .. } => true,
                Phase::Stopped(exit) => {
                    let exit = exit.clone();
                    self.deregister().await;
                    return exit;
                }
            };
            tokio::select! {
                () = stop.cancelled(), if !is_exiting => self.shut_down(self.interrupted()),
                plan = next_plan(&mut self.renewals), if !is_exiting => self.renew(plan),
                reply = next_reply(&mut self.operator) => match reply {
                    Some(reply) => self.dispatcher.on_reply(reply, Instant::now()),
                    None => self.dispatcher.on_heartbeat_failed(Instant::now()),
                },
                startup = self.phase.next_event(&mut self.dispatcher, &mut self.telemetry) => {
                    if let Some(startup) = startup {
                        self.on_startup(startup);
                    }
                }
                () = tokio::time::sleep_until(next_tick.into()) => {}
            }
        }
    }

    /// Does all that is due, and returns when to call it again.
    async fn tick(&mut self, now: Instant) -> Instant {
        let session_tick = self.tick_session(now);
        let is_review_due = self.job.plan.topics.is_none() || now >= self.review_at;
        if is_review_due
            && let Phase::Running { session, .. } = &self.phase
            && let Some(exit) = session.exit_status(&self.telemetry)
        {
            self.telemetry.observe(&self.report());
            self.shut_down(exit);
            return now;
        }
        if self
            .phase
            .session()
            .is_some_and(|session| session.is_over(now))
        {
            self.end_session().await;
        }
        if is_review_due {
            self.review_at = now + REVIEW_INTERVAL;
            let report = self.report();
            self.telemetry.observe(&report);
            if self.until_caught_up && self.progress.is_shown() {
                let left =
                    StopOffsets::left(&self.stop_offsets, &self.job.plan, &report.partitions);
                self.progress.set_left(left);
            }
        }
        if self.operator.is_some()
            && self.dispatcher.heartbeat_is_due(now)
            && let Some(request) = self.dispatcher.heartbeat(now, with_cpu_time(self.report()))
            && let Some(operator) = &mut self.operator
        {
            operator.heartbeat = Some(Box::pin(operator.client.clone().heartbeat(request)));
        }
        let review = (!is_review_due).then_some(self.review_at);
        let others = session_tick.into_iter().chain(review);
        others.fold(self.dispatcher.next_wake(now), Instant::min)
    }

    fn tick_session(&mut self, now: Instant) -> Option<Instant> {
        let (Phase::Running { session, .. } | Phase::Draining { session, .. }) = &mut self.phase
        else {
            self.dispatcher.wants_batch(now, &[]);
            return None;
        };
        let next = session.tick(&mut self.dispatcher, &mut self.telemetry, now);
        if session.has_joined() {
            self.last_error = None;
            self.failures = 0;
        }
        Some(next)
    }

    /// Leaves the group, and then stops or starts again.
    async fn end_session(&mut self) {
        let (session, exit) = match self.phase.take() {
            Phase::Running { session, .. } => (session, None),
            Phase::Draining { session, exit } => (session, Some(exit)),
            other => return self.phase = other,
        };
        let closing = session.close(&mut self.dispatcher, &mut self.telemetry, LEAVE_TIMEOUT);
        match (closing.await, exit) {
            (_, Some(exit)) => self.phase = Phase::Stopped(exit),
            // Startup looks at the topic again, and knows what the spec says about a recreated one.
            (Some(fault), None) if watermarks::concerns_topic(&fault) => self.retry_after(fault),
            (Some(fault), None) => self.on_error(fault),
            (None, None) => self.start_after(Duration::ZERO),
        }
    }

    fn renew(&mut self, plan: JobPlan) {
        let id = plan.id.clone();
        match self.job.reconnect(plan, self.credentials.clone()) {
            Ok(job) => self.job = Arc::new(job),
            Err(fault) => {
                return tracing::warn!(job = %id, %fault, "going on with the Secrets as they were");
            }
        }
        tracing::info!(job = %id, "connecting with the changed Secrets");
        if let Phase::Running {
            credential_check, ..
        } = &mut self.phase
        {
            *credential_check = Some(Box::pin(self.job.clone().until_kafka_answers()));
        } else {
            self.start_after(Duration::ZERO);
        }
    }

    fn start_after(&mut self, delay: Duration) {
        let startup = startup::start(
            self.job.clone(),
            self.history.clone(),
            self.known_topics.clone(),
            self.until_caught_up,
        );
        self.phase = Phase::Starting(Box::pin(async move {
            tokio::time::sleep(delay).await;
            startup.await
        }));
    }

    fn on_startup(&mut self, startup: Startup) {
        self.history = startup.started.or(self.history.take());
        let (job, known) = (self.job.clone(), self.known_topics.clone());
        let joined = startup
            .topics
            .and_then(|topics| Ok((topics, Session::new(job, known, self.until_caught_up)?)));
        let (mut topics, mut session) = match joined {
            Ok(joined) => joined,
            Err(fault) => return self.on_error(fault),
        };
        // The first session's stop offsets hold, unless the topic has since been recreated.
        for (topic, setup) in &mut topics {
            let Ok(setup) = setup else { continue };
            let first = self.stop_offsets.remove(topic);
            let first = first.filter(|first| first.topic_id == setup.start.started.topic_id);
            setup.stop_offsets = first.or(setup.stop_offsets.take());
            self.stop_offsets
                .extend(setup.stop_offsets.clone().map(|stop| (topic.clone(), stop)));
        }
        session.add_topics(topics, &mut self.dispatcher, &mut self.telemetry);
        self.phase = Phase::Running {
            session: Box::new(session),
            credential_check: None,
        };
    }

    /// `--until-caught-up` exits on an error that needs a person. All else is retried.
    fn on_error(&mut self, fault: Fault) {
        if self.until_caught_up && fault.handling() == Handling::Stall {
            self.phase = Phase::Stopped(Err(vec![fault]));
        } else {
            self.retry_after(fault);
        }
    }

    fn retry_after(&mut self, fault: Fault) {
        self.failures += 1;
        let delay = self.backoff.delay(fault.handling(), self.failures);
        self.last_error = Some(fault);
        self.start_after(delay);
    }

    /// The exit status after a signal. A script must not take an interrupted `--until-caught-up` for a finished one.
    fn interrupted(&self) -> Exit {
        if self.until_caught_up {
            Err(Vec::new())
        } else {
            Ok(())
        }
    }

    fn shut_down(&mut self, exit: Exit) {
        self.phase = match self.phase.take() {
            Phase::Running { mut session, .. } | Phase::Draining { mut session, .. } => {
                session.drain(Instant::now());
                Phase::Draining { session, exit }
            }
            Phase::Starting(_) | Phase::Stopped(_) => Phase::Stopped(exit),
        };
    }

    fn report(&self) -> LoaderReport {
        let (partitions, fault) = self
            .phase
            .session()
            .map(Session::report)
            .unwrap_or_default();
        let revision = self.operator.as_ref().map(|operator| &operator.revision);
        let mut report = LoaderReport {
            revision: revision.cloned().unwrap_or_default(),
            fault: fault.or_else(|| self.last_error.clone()),
            partitions,
            rejects: self.telemetry.rejects(),
            rebalances: self.telemetry.rebalances(),
            reader_fallback: self.telemetry.reader_fallback(),
            warnings: self.job.findings.warnings(),
            unknown_fields: self.job.findings.unknown_fields(),
            statements: self.job.findings.statements(),
            tables: first_of_each(
                self.phase
                    .session()
                    .map(Session::tables)
                    .unwrap_or_default(),
            ),
            new_tables: revision
                .map(|_| self.job.tables.to_report())
                .unwrap_or_default(),
            ..LoaderReport::default()
        };
        for fault in report.faults_mut() {
            advise_grants(fault, &self.job.plan, || self.job.warehouse.user());
        }
        report
    }

    /// Sends the last heartbeat, so that the operator frees this pod's slots at once.
    async fn deregister(&mut self) {
        let report = with_cpu_time(self.report());
        if let Some(operator) = self.operator.take()
            && let Some(request) = self.dispatcher.last_heartbeat(Instant::now(), report)
        {
            drop(operator.heartbeat);
            operator.client.heartbeat(request).await;
        }
    }
}

impl Phase {
    fn session(&self) -> Option<&Session> {
        match self {
            Self::Running { session, .. } | Self::Draining { session, .. } => Some(session),
            Self::Starting(_) | Self::Stopped(_) => None,
        }
    }

    /// Moves the phase out. The caller must set the next one.
    fn take(&mut self) -> Self {
        std::mem::replace(self, Self::Stopped(Ok(())))
    }

    /// Waits for one event and handles it, or returns the result of a startup. It is cancel safe.
    async fn next_event(
        &mut self,
        dispatcher: &mut Dispatcher,
        telemetry: &mut Telemetry,
    ) -> Option<Startup> {
        match self {
            Self::Starting(startup) => return Some(startup.await),
            Self::Running {
                session,
                credential_check,
            } => tokio::select! {
                () = session.next_event(dispatcher, telemetry) => {}
                // The next session connects with the new Secrets.
                () = completion(credential_check) => session.drain(Instant::now()),
            },
            Self::Draining { session, .. } => session.next_event(dispatcher, telemetry).await,
            Self::Stopped(_) => {}
        }
        None
    }
}

/// Waits for a pending request and clears it, or waits for ever if there is none.
async fn completion<T>(pending: &mut Pending<T>) -> T {
    let Some(future) = pending else {
        return std::future::pending().await;
    };
    let output = future.await;
    *pending = None;
    output
}

/// `None` if the heartbeat failed.
async fn next_reply(operator: &mut Option<Operator>) -> Option<HeartbeatReply> {
    match operator {
        Some(operator) => completion(&mut operator.heartbeat).await,
        None => std::future::pending().await,
    }
}

async fn next_plan(renewals: &mut Option<Receiver<JobPlan>>) -> JobPlan {
    if let Some(plans) = renewals
        && plans.changed().await.is_ok()
    {
        return plans.borrow_and_update().clone();
    }
    std::future::pending().await
}

/// Keeps one partition of each table, and a halted one if there is any. The halted tables come first.
fn first_of_each(mut tables: Vec<TableReport>) -> Vec<TableReport> {
    tables.sort_by_key(|report| report.halt.is_none());
    let mut seen = BTreeSet::new();
    tables.retain(|report| seen.insert((report.partition.topic, report.table.clone())));
    tables.truncate(MAX_TABLE_REPORTS);
    tables
}

fn with_cpu_time(report: LoaderReport) -> LoaderReport {
    let cpu_time = || {
        // After the name come the fields from the third on; the 14th and 15th count hundredths of a second.
        let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
        let ticks = stat.rsplit(')').next()?.split_whitespace().skip(11).take(2);
        let ticks: Option<u64> = ticks.map(|field| field.parse::<u64>().ok()).sum();
        Some(Duration::from_millis(ticks? * 10))
    };
    LoaderReport {
        cpu_time: cpu_time(),
        ..report
    }
}
