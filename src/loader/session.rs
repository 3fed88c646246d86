//! One membership of the consumer group: follows rebalances, polls Kafka, and drives the [`Pipelines`].

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use routineload_core::{
    ByTopic, Fault, Handling, Offset, Partition, Reason,
    schedule::Dispatcher,
    txn::Event,
    wire::report::{PartitionReport, TableReport},
};
use tokio::{sync::mpsc, task::JoinSet};

use super::{
    history::KnownTopics,
    job::Job,
    pipeline::{Completion, Shared},
    pipelines::Pipelines,
    poll_timer::PollTimer,
    readers::IdleReaders,
    startup::{self, Setups},
    stop_offsets::StopOffsets,
    telemetry::Telemetry,
    watermarks::{self, Positions, concerns_topic},
};
use crate::kafka::{GroupEvent, GroupMember, Requester};

/// How fresh the end offsets must be when a batch begins, so that it takes in all that has arrived.
const END_OFFSETS_MAX_AGE: Duration = Duration::from_millis(50);
/// What each topic adds to the time between two lookups of the end offsets, where that is above the usual.
const POLL_INTERVAL_PER_TOPIC: Duration = Duration::from_micros(600);
/// How soon retention, truncation and a recreated topic are noticed, in a job with up to 300 topics.
const WATERMARK_INTERVAL: Duration = Duration::from_secs(2);
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// How soon a job with several topics notices a new one, or that one which has stopped can go on.
const TOPIC_INTERVAL: Duration = Duration::from_secs(10);
/// On shutdown, open batches get this long to commit, and then as long again to abort.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(12);

enum Phase {
    Active,
    /// Finishing the open batches, and starting no more.
    Draining {
        since: Instant,
    },
    /// The partitions have been given up, and the open batches are being aborted.
    Aborting {
        since: Instant,
        cause: Option<Fault>,
    },
}

/// One topic's end offsets, or why they are not known.
type EndOffsets = Result<BTreeMap<Partition, Offset>, Fault>;

/// The result of a lookup in Kafka.
enum Lookup {
    EndOffsets(Result<ByTopic<EndOffsets>, Fault>),
    Watermarks(Result<watermarks::Polled, Fault>),
    HasReachedStop(Result<bool, Fault>),
    /// The job's topics, but for those that had a pipeline when the lookup began.
    OtherTopics(Result<Setups, Fault>, BTreeSet<String>),
}

/// A loader's state from joining the consumer group until leaving it.
pub struct Session {
    job: Arc<Job>,
    known: KnownTopics,
    until_caught_up: bool,
    phase: Phase,
    member: GroupMember,
    group_events: mpsc::UnboundedReceiver<GroupEvent>,
    has_joined: bool,
    /// The partitions that a rebalance is waiting for.
    handing_over: Option<ByTopic<Vec<Partition>>>,
    pipelines: Pipelines,
    readers: IdleReaders,
    requests: JoinSet<(Requester, Completion)>,
    lookups: JoinSet<Lookup>,
    end_offset_poll: PollTimer,
    watermark_poll: PollTimer,
    stop_poll: PollTimer,
    topic_poll: PollTimer,
    has_reached_stop: bool,
}

/// Borrows what the pipelines need of a session. A method would borrow the pipelines too.
macro_rules! shared {
    ($session:ident, $dispatcher:ident, $telemetry:ident) => {
        &mut Shared {
            member: &$session.member,
            readers: &mut $session.readers,
            requests: &mut $session.requests,
            dispatcher: $dispatcher,
            telemetry: $telemetry,
        }
    };
}

impl Session {
    /// Starts the group member. It joins the group once [`Self::add_topics`] has given it a topic.
    pub fn new(job: Arc<Job>, known: KnownTopics, until_caught_up: bool) -> Result<Self, Fault> {
        let (events, group_events) = mpsc::unbounded_channel();
        Ok(Self {
            member: GroupMember::join(&job.plan, events)?,
            pipelines: Pipelines::new(&job.plan),
            job,
            known,
            until_caught_up,
            phase: Phase::Active,
            group_events,
            has_joined: false,
            handing_over: None,
            readers: IdleReaders::default(),
            requests: JoinSet::new(),
            lookups: JoinSet::new(),
            end_offset_poll: PollTimer::default(),
            watermark_poll: PollTimer::default(),
            stop_poll: PollTimer::default(),
            topic_poll: PollTimer::default(),
            has_reached_stop: false,
        })
    }

    /// Takes on the topics that the startup found.
    pub fn add_topics(
        &mut self,
        setups: Setups,
        dispatcher: &mut Dispatcher,
        telemetry: &mut Telemetry,
    ) {
        let lookup = Lookup::OtherTopics(Ok(setups), BTreeSet::new());
        self.on_lookup(lookup, dispatcher, telemetry);
    }

    pub fn has_joined(&self) -> bool {
        self.has_joined
    }

    /// Returns each partition's progress and halt, and the most serious error that has not cleared.
    pub fn report(&self) -> (Vec<PartitionReport>, Option<Fault>) {
        let (partitions, of_pipelines) = self.pipelines.report();
        let cause = match &self.phase {
            Phase::Aborting { cause, .. } => cause.clone(),
            Phase::Active | Phase::Draining { .. } => None,
        };
        let polls = [
            &self.watermark_poll,
            &self.end_offset_poll,
            &self.topic_poll,
        ];
        let of_polls = || polls.into_iter().find_map(|poll| poll.fault.clone());
        (partitions, cause.or(of_pipelines).or_else(of_polls))
    }

    /// The tables of mixed topics that have stopped or are catching up, in each partition.
    pub fn tables(&self) -> Vec<TableReport> {
        self.pipelines.tables()
    }

    /// The exit status of `--until-caught-up`, once it is known.
    pub fn exit_status(&self, telemetry: &Telemetry) -> Option<Result<(), Vec<Fault>>> {
        if !self.until_caught_up {
            return None;
        }
        let (mut partitions, fault) = self.pipelines.report();
        partitions.extend(self.tables().into_iter().map(|report| PartitionReport {
            partition: report.partition,
            loaded_to: Some(report.loaded_to),
            halt: report.halt.map(|halt| {
                halt.reworded(format_args!("table {}: {}", report.table, halt.message))
            }),
        }));
        match fault {
            _ if self.has_reached_stop => partitions.retain(|report| report.loaded_to.is_none()),
            // An error about the topic ends the session instead, and the next startup reports it.
            Some(fault) if fault.handling() == Handling::Stall && !concerns_topic(&fault) => {
                return Some(Err(vec![fault]));
            }
            _ if self.pipelines.are_stuck(&partitions) => {}
            _ => return None,
        }
        if self.has_reached_stop && self.pipelines.stopped().is_empty() {
            return Some(Ok(()));
        }
        let halts = partitions
            .into_iter()
            .filter_map(|report| Some(telemetry.with_topic(report.partition.topic, &report.halt?)));
        let mut halts: Vec<_> = halts.collect();
        halts.dedup();
        Some(Err(halts))
    }

    /// Finishes the open batches and starts no more.
    pub fn drain(&mut self, now: Instant) {
        if let Phase::Active = self.phase {
            self.phase = Phase::Draining { since: now };
        }
        for pipeline in self.pipelines.all_mut() {
            pipeline.handle(Event::Leaving(pipeline.owned()), now);
        }
    }

    /// Gives up the partitions, which aborts the open batches. The first error is kept as the cause.
    fn abort(&mut self, error: Option<Fault>, now: Instant) {
        if let Phase::Aborting { cause, .. } = &mut self.phase {
            *cause = cause.take().or(error);
            return;
        }
        self.phase = Phase::Aborting {
            since: now,
            cause: error,
        };
        for pipeline in self.pipelines.all_mut() {
            pipeline.handle(Event::Revoked(pipeline.owned()), now);
        }
    }

    /// Stops loading a topic. If it is the job's only one, the session ends.
    fn stop_topic(&mut self, topic: &str, cause: Fault, now: Instant) {
        match self.job.plan.topics {
            Some(_) => self.pipelines.stop(topic, cause, now),
            None => self.abort(Some(cause), now),
        }
    }

    pub fn is_over(&self, now: Instant) -> bool {
        match self.phase {
            Phase::Active => false,
            Phase::Draining { .. } => self.pipelines.are_idle(),
            Phase::Aborting { since, .. } => {
                self.pipelines.are_idle() || now > since + DRAIN_TIMEOUT
            }
        }
    }

    /// Leaves the group. Returns the error that ended the session, if one did.
    pub async fn close(
        mut self,
        dispatcher: &mut Dispatcher,
        telemetry: &mut Telemetry,
        timeout: Duration,
    ) -> Option<Fault> {
        for pipeline in self.pipelines.all_mut() {
            pipeline.close(shared!(self, dispatcher, telemetry));
        }
        for lag in dispatcher.backlog().partitions(Instant::now()) {
            dispatcher.forget(lag.partition);
        }
        self.requests.abort_all();
        self.lookups.abort_all();
        let _ = tokio::time::timeout(timeout, self.member.leave()).await;
        match self.phase {
            Phase::Aborting { cause, .. } => cause,
            Phase::Active | Phase::Draining { .. } => None,
        }
    }

    /// Does all that is due, and returns when to call it again.
    pub fn tick(
        &mut self,
        dispatcher: &mut Dispatcher,
        telemetry: &mut Telemetry,
        now: Instant,
    ) -> Instant {
        if matches!(self.phase, Phase::Draining { since } if now > since + DRAIN_TIMEOUT) {
            self.abort(None, now);
        }
        let idle_lanes = self
            .readers
            .close_surplus(dispatcher.max_lanes() as usize, now);
        let ready = self
            .pipelines
            .tick(shared!(self, dispatcher, telemetry), idle_lanes, now);
        let mut may_start_tables = true;
        if dispatcher.wants_batch(now, &ready) {
            let max_age = self.end_offsets_max_age(dispatcher);
            if self.end_offset_poll.is_fresh(max_age, now) {
                let shared = shared!(self, dispatcher, telemetry);
                self.pipelines.start_batches(ready, shared, now);
                self.pipelines.tick(shared, idle_lanes, now);
            } else {
                self.poll_end_offsets(max_age, now);
                // A table that is catching up would take every slot that comes free before the answer.
                may_start_tables = false;
            }
        }
        let shared = shared!(self, dispatcher, telemetry);
        if may_start_tables && self.pipelines.start_table_batches(shared, now) {
            let ready = self.pipelines.tick(shared, idle_lanes, now);
            dispatcher.wants_batch(now, &ready);
        }
        let end_offset_interval = self.end_offset_interval(dispatcher);
        self.poll_kafka(end_offset_interval, now);
        if self
            .handing_over
            .take_if(|partitions| self.pipelines.have_released(partitions))
            .is_some()
        {
            self.member.release();
        }
        let deadlines = [
            self.pipelines.next_tick(),
            self.end_offset_poll.next(end_offset_interval, now),
            self.stop_poll.next(STOP_CHECK_INTERVAL, now),
        ];
        deadlines
            .into_iter()
            .flatten()
            .fold(now + WATERMARK_INTERVAL, Instant::min)
    }

    /// One lookup serves all topics. With many, some batch is always due, and a lookup for each would cost
    /// the square of their number.
    fn end_offsets_max_age(&self, dispatcher: &Dispatcher) -> Duration {
        let for_all = END_OFFSETS_MAX_AGE * (1 + self.pipelines.len() as u32 / 25);
        for_all.min(dispatcher.poll_interval())
    }

    /// A lookup's cost grows with the topics, so a job with hundreds makes fewer. That delays a batch by at
    /// most a fifth of its interval.
    fn end_offset_interval(&self, dispatcher: &Dispatcher) -> Duration {
        let usual = dispatcher.poll_interval();
        (POLL_INTERVAL_PER_TOPIC * self.pipelines.len() as u32).clamp(usual, 3 * usual)
    }

    fn poll_end_offsets(&mut self, max_age: Duration, now: Instant) {
        if self
            .pipelines
            .active()
            .all(|pipeline| pipeline.coordinator().positions().next().is_none())
        {
            self.end_offset_poll.fault = None;
        } else if self.end_offset_poll.start_if_older(max_age, now) {
            let readable = self.pipelines.active().map(|pipeline| {
                let partitions = pipeline
                    .coordinator()
                    .positions()
                    .map(|(token, _)| token.partition);
                (pipeline.requester.topic.to_string(), partitions.collect())
            });
            let (job, partitions) = (self.job.clone(), readable.collect());
            self.lookups.spawn(async move {
                Lookup::EndOffsets(job.kafka.end_offsets_of(partitions).await)
            });
        }
    }

    fn poll_kafka(&mut self, end_offset_interval: Duration, now: Instant) {
        self.poll_end_offsets(end_offset_interval, now);
        let watermark_interval =
            WATERMARK_INTERVAL.max(10 * POLL_INTERVAL_PER_TOPIC * self.pipelines.len() as u32);
        if self.watermark_poll.start_if_older(watermark_interval, now) {
            let positions = self.pipelines.active().map(|pipeline| Positions {
                requester: pipeline.requester.clone(),
                topic_id: pipeline.topic_id.clone(),
                partitions: pipeline.coordinator().positions().collect(),
            });
            let lookup = watermarks::poll(self.job.clone(), positions.collect());
            self.lookups
                .spawn(async move { Lookup::Watermarks(lookup.await) });
        }
        if self.until_caught_up {
            if self.stop_poll.start_if_older(STOP_CHECK_INTERVAL, now) {
                let stop_offsets = self.pipelines.active().filter_map(|pipeline| {
                    Some((
                        pipeline.requester.topic.to_string(),
                        pipeline.stop_offsets.clone()?,
                    ))
                });
                let (job, stop_offsets) = (self.job.clone(), stop_offsets.collect());
                self.lookups.spawn(async move {
                    Lookup::HasReachedStop(StopOffsets::are_reached(stop_offsets, &job.kafka).await)
                });
            }
        } else if self.job.plan.topics.is_some()
            && self.topic_poll.start_if_older(TOPIC_INTERVAL, now)
        {
            let loading = self.pipelines.topics();
            let lookup =
                startup::find_other_topics(self.job.clone(), self.known.clone(), loading.clone());
            self.lookups
                .spawn(async move { Lookup::OtherTopics(lookup.await, loading) });
        }
    }

    /// Waits for an event, and handles it and the group's other events that have arrived. It is cancel safe.
    pub async fn next_event(&mut self, dispatcher: &mut Dispatcher, telemetry: &mut Telemetry) {
        let handled = tokio::select! {
            Some(event) = self.group_events.recv() => {
                self.on_group_event(event, dispatcher, telemetry);
                // One commit answers many pipelines, and one tick then serves them all.
                while let Ok(event) = self.group_events.try_recv() {
                    self.on_group_event(event, dispatcher, telemetry);
                }
                Ok(())
            }
            Some(result) = self.requests.join_next() => result.map(|(requester, completion)| {
                if let Some(pipeline) = self.pipelines.of(&requester) {
                    pipeline.on_completion(completion, shared!(self, dispatcher, telemetry), Instant::now());
                }
            }),
            Some(result) = self.lookups.join_next() => result.map(|lookup| self.on_lookup(lookup, dispatcher, telemetry)),
            else => std::future::pending().await,
        };
        // The task's answer will never come, so only a new session can go on.
        if let Err(panic) = handled
            && panic.is_panic()
        {
            self.abort(Some(Fault::new(Reason::Unknown, panic)), Instant::now());
        }
    }

    fn on_group_event(
        &mut self,
        event: GroupEvent,
        dispatcher: &mut Dispatcher,
        telemetry: &mut Telemetry,
    ) {
        let now = Instant::now();
        match event {
            GroupEvent::Failed(fault) => self.abort(Some(fault), now),
            GroupEvent::Assigned(_) if !matches!(self.phase, Phase::Active) => {}
            GroupEvent::Assigned(tokens) => {
                self.has_joined = true;
                self.pipelines
                    .on_assigned(tokens, shared!(self, dispatcher, telemetry), now);
            }
            GroupEvent::Leaving(partitions) => {
                for (topic, partitions) in &partitions {
                    if let Some(pipeline) = self.pipelines.get(topic) {
                        pipeline.handle(Event::Leaving(partitions.clone()), now);
                    }
                }
                self.handing_over = Some(partitions);
            }
            GroupEvent::Revoked(partitions) => {
                self.handing_over = None;
                self.pipelines
                    .on_revoked(partitions, shared!(self, dispatcher, telemetry), now);
            }
            GroupEvent::Answered(requester, event) => {
                let Some(pipeline) = self.pipelines.of(&requester) else {
                    return;
                };
                pipeline.handle(*event, now);
                let fault = pipeline.coordinator().fault();
                if let Some(fault) = fault
                    .filter(|fault| fault.reason == Reason::TopicRecreated)
                    .cloned()
                {
                    self.stop_topic(&requester.topic, fault, now);
                }
            }
        }
    }

    fn on_lookup(
        &mut self,
        lookup: Lookup,
        dispatcher: &mut Dispatcher,
        telemetry: &mut Telemetry,
    ) {
        let now = Instant::now();
        match lookup {
            Lookup::EndOffsets(result) => {
                for (topic, ends) in self.end_offset_poll.end(result, now).unwrap_or_default() {
                    match (self.pipelines.get(&topic), ends) {
                        (Some(pipeline), Ok(ends)) => {
                            pipeline.observe_end_offsets(&ends, dispatcher, now);
                        }
                        // The next poll of the watermarks stops that topic.
                        (_, Err(fault))
                            if self.job.plan.topics.is_some()
                                && fault.reason.concerns_one_table() => {}
                        (_, Err(fault)) => self.end_offset_poll.fault = Some(fault),
                        (None, Ok(_)) => {}
                    }
                }
            }
            Lookup::Watermarks(result) => {
                for (requester, watermarks) in
                    self.watermark_poll.end(result, now).unwrap_or_default()
                {
                    self.on_watermarks(&requester, watermarks, now);
                }
            }
            Lookup::HasReachedStop(result) => {
                self.has_reached_stop |= self.stop_poll.end(result, now) == Some(true);
            }
            Lookup::OtherTopics(result, loading) => {
                if let (Some(setups), Phase::Active) =
                    (self.topic_poll.end(result, now), &self.phase)
                {
                    self.pipelines
                        .add(setups, &loading, shared!(self, dispatcher, telemetry), now);
                }
            }
        }
    }

    fn on_watermarks(
        &mut self,
        requester: &Requester,
        watermarks: watermarks::OfTopic,
        now: Instant,
    ) {
        let Some(pipeline) = self.pipelines.of(requester) else {
            return;
        };
        pipeline.observe_leaders();
        match watermarks {
            Ok(watermarks) => pipeline.handle(Event::Watermarks(watermarks), now),
            Err(fault)
                if concerns_topic(&fault)
                    || self.job.plan.topics.is_some() && fault.reason.concerns_one_table() =>
            {
                self.stop_topic(&requester.topic, fault, now);
            }
            Err(fault) => {
                pipeline.handle(Event::Watermarks(Vec::new()), now);
                self.watermark_poll.fault = Some(fault);
            }
        }
    }
}
