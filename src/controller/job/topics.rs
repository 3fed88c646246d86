//! The lookups of a job with several topics. Their cost in requests does not grow with the topics, but for a
//! first start, a replay, and a few topics' timestamps and settings in each round.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use routineload_core::{
    ByTopic, Fault, Handling, JobPlan, Reason, TopicInfo, TopicKey,
    checkpoint::{
        backfill::BackfillProgress,
        overlap::has_markers,
        start::{StartAction, Started},
        topics::{TableRecord, TopicHistory},
    },
    config::{
        plan::{Destination, StartFrom},
        routing::{MAX_TABLES, MAX_TOPICS},
        security::Credentials,
    },
    warehouse::{TableSchema, is_other_table},
};
use tracing::debug;

use super::{
    backfill::RateWindow,
    observed::{FirstStart, Observed, ObservedTopic, ObservedTopics, Progress, Request},
    peers,
    progress::ProgressReader,
    topics_record::TopicsRecord,
};
use crate::{
    controller::{conditions::Note, context::Context, kube_api, warehouse_cache::WarehouseCache},
    kafka::{self, AdminClient, JobTopics},
};

/// The interval between looks at the warehouse, and between searches for a job that this one duplicates.
const SLOW_INTERVAL: Duration = Duration::from_secs(30);
/// The most topics whose timestamps, and whose retention, are read in one round.
const MAX_TIMESTAMP_READS: usize = 4;
const MAX_RETENTION_READS: usize = 200;

/// The state of the lookups between two rounds.
#[derive(Default)]
pub struct TopicsCheck {
    record: TopicsRecord,
    progress: ByTopic<ProgressReader>,
    rate: RateWindow,
    warehouse: WarehouseCache,
    /// The last look at the warehouse that succeeded: for which request, and when.
    checked: Option<(JobPlan, String, Instant, WarehouseFacts)>,
    /// Why this plan may not start, and since when that is known.
    duplicate: Option<(JobPlan, Fault, Instant)>,
    copy: Option<(Option<Fault>, Instant)>,
    pub first_start: FirstStart,
}

/// What one look at the warehouse found.
#[derive(Clone, Default)]
struct WarehouseFacts {
    credentials: Option<Credentials>,
    any_table: Option<Destination>,
    schemas: BTreeMap<String, Arc<TableSchema>>,
}

impl TopicsCheck {
    /// Fills in `observed`. An error is one of Kafka, or of the record. `dlq` is the result of the dead-letter
    /// topic's check.
    pub async fn inspect(
        &mut self,
        context: &Context,
        admin: &AdminClient,
        request: &Request,
        dlq: Result<(), Fault>,
        observed: &mut Observed,
    ) -> Result<(), Fault> {
        let (plan, started) = (&request.plan, request.history.as_ref());
        let record = self.record.read(context, &plan.id).await?;
        let mut history = record.clone().unwrap_or_default();
        let mut topics = JobTopics::find(admin, plan, &history.topics, &BTreeSet::new()).await?;
        let partitions = topics
            .loadable()
            .map(|(_, topic)| topic.info.partitions)
            .sum::<i32>();
        observed.topic = Some(TopicInfo {
            id: None,
            partitions: partitions.max(1),
        });
        if started.is_some()
            && record.is_none()
            && !topics.loadable().any(|(_, t)| has_markers(&t.committed))
        {
            let message = "the job has started, but its consumer group has no offsets, and the record of its topics is gone";
            return Err(Fault::new(Reason::OffsetsMissing, message));
        }

        // Loaders that a replay has stopped may still be in the pool, with tables that it has cleared.
        if !request.moves_offsets() {
            record_routed_tables(context, plan, &mut history);
        }
        let mut facts = WarehouseFacts::default();
        if !request.suspended {
            let checked = self.check_warehouse(context, request, &topics, &mut history, &mut facts);
            observed.table_fault = checked.await.err();
        }
        observed.credentials = facts.credentials;
        // As for one topic, neither a start nor a replay is stored for a spec that cannot load.
        let is_usable = observed.table_fault.is_none() && dlq.is_ok();
        let mut initialized = Ok(None);
        if !request.suspended && (is_usable || !request.moves_offsets()) {
            initialized = self
                .initialize(context, admin, request, &mut topics)
                .await
                .map(Some);
        }
        if let Ok(Some(now)) = &initialized {
            forget_replayed_tables(&mut history, plan, started, now);
            observed.copy = self.find_copy(context, plan, &topics);
        }
        for (name, topic) in topics.loadable() {
            history.record(name, &topic.info, &topic.committed);
        }
        // A topic that the job has left stays on record while its offsets could still be taken up again.
        if history.topics.len() > MAX_TOPICS {
            history
                .topics
                .retain(|name, _| topics.topics.contains_key(name));
        }
        let tables: BTreeSet<_> = topics
            .topics
            .values()
            .filter_map(|topic| topic.table.as_ref())
            .chain(&history.routed_tables)
            .collect();
        history.tables.retain(|table, _| tables.contains(table));
        let recreated = history
            .tables
            .iter()
            .filter(|(_, table)| table.was_recreated);
        let recreated_tables = recreated.map(|(name, _)| name.clone()).collect();
        let routed_tables = plan
            .routes_by_message()
            .map(|_| history.routed_tables.clone());
        let has_started = started.is_some() || matches!(initialized, Ok(Some(_)));
        if has_started {
            self.record.write(context, &plan.id, history).await?;
        }

        let by_key = self.measure(admin, plan, &topics, has_started).await?;
        observed.progress = self.total(plan, &by_key).filter(|_| has_started);
        observed.topics = Some(ObservedTopics {
            by_key,
            ignored: topics.ignored,
            routed_tables,
            any_table: facts.any_table,
            recreated_tables,
            schemas: facts.schemas,
        });
        observed.started = initialized?;
        dlq
    }

    /// Checks the credentials, and notes in `history` which tables were recreated. What is wrong with one table
    /// is for its loaders to report.
    async fn check_warehouse(
        &mut self,
        context: &Context,
        request: &Request,
        topics: &JobTopics,
        history: &mut TopicHistory,
        facts: &mut WarehouseFacts,
    ) -> Result<(), Fault> {
        let Request { plan, secret, .. } = request;
        if let Some((checked_plan, checked_secret, at, known)) = &self.checked
            && (checked_plan, checked_secret) == (plan, secret)
            && at.elapsed() < SLOW_INTERVAL
        {
            facts.clone_from(known);
            return Ok(());
        }
        let credentials =
            kube_api::credentials(&context.client, &plan.id.namespace, secret).await?;
        let warehouse = self.warehouse.open(&plan.endpoints, &credentials)?;
        let destinations = known_destinations(plan, topics, history);
        facts.any_table = destinations.first().cloned();
        let checked = match &facts.any_table {
            Some(table) => warehouse.check_credentials(table).await,
            None => Ok(()),
        };
        let checked = checked
            .err()
            .filter(|fault| !fault.reason.concerns_one_table());
        // The credentials are offered before they have worked, or a target would never find out that its warehouse is down.
        let is_refused = checked
            .as_ref()
            .is_some_and(|fault| fault.handling() == Handling::Stall);
        facts.credentials = Some(credentials).filter(|_| !is_refused);
        checked.map_or(Ok(()), Err)?;

        let ids = match warehouse.table_ids(&plan.destination.database).await {
            Err(fault) if fault.reason == Reason::DatabaseNotFound => return Err(fault),
            ids => ids.inspect_err(|fault| debug!(%fault, "cannot tell which tables these are")),
        };
        let ids = ids.unwrap_or_default();
        if let Some(existing) = destinations
            .into_iter()
            .find(|to| ids.contains_key(&to.table))
        {
            facts.any_table = Some(existing);
        }
        for (table, id) in ids {
            let known = history.tables.get(&table);
            let was_recreated =
                known.is_some_and(|known| known.was_recreated || is_other_table(&known.id, &id));
            history
                .tables
                .insert(table, TableRecord { id, was_recreated });
        }
        let job = context.job(&plan.id);
        let unknown_fields = job.iter().flat_map(|job| &job.status.unknown_fields);
        for table in unknown_fields
            .map(|field| field.table.clone())
            .collect::<BTreeSet<_>>()
        {
            let destination = Destination {
                table,
                ..plan.destination.clone()
            };
            if let Ok(Some(schema)) = warehouse.schema(&destination).await {
                facts.schemas.insert(destination.table, schema.into());
            }
        }
        self.checked = Some((plan.clone(), secret.clone(), Instant::now(), facts.clone()));
        Ok(())
    }

    async fn initialize(
        &mut self,
        context: &Context,
        admin: &AdminClient,
        request: &Request,
        topics: &mut JobTopics,
    ) -> Result<Started, Fault> {
        let (plan, started) = (&request.plan, request.history.as_ref());
        if topics.is_first_start(started) {
            let source = &plan.source;
            self.first_start = FirstStart {
                overlaps: Vec::new(),
                is_from_beginning: source.start_from == StartFrom::Earliest
                    && source.start_from_group.is_none()
                    && topics.loadable().all(|(_, t)| {
                        t.committed.is_empty() && t.plan.source.start_offsets.is_empty()
                    }),
            };
            if !request.allows_duplicate_rows {
                self.check_for_duplicates(context, admin, plan, topics)
                    .await?;
            }
        }
        topics
            .initialize(admin, plan, started, request.outdated_loaders)
            .await
    }

    /// Refuses a job that would only repeat another's rows in any of its topics.
    async fn check_for_duplicates(
        &mut self,
        context: &Context,
        admin: &AdminClient,
        plan: &JobPlan,
        topics: &JobTopics,
    ) -> Result<(), Fault> {
        if let Some((refused, fault, at)) = &self.duplicate
            && refused == plan
            && at.elapsed() < SLOW_INTERVAL / 2
        {
            return Err(fault.clone());
        }
        let others = peers::Others::of(context, plan);
        for (name, topic) in topics.loadable() {
            let (peers, unrelated) = others.peers_of(&topic.plan);
            let admin = admin.for_topic(name);
            let overlaps =
                kafka::overlaps_except(&admin, &topic.info, &topic.plan, &peers, unrelated).await?;
            if let Some(fault) = overlaps.iter().find(|f| f.reason == Reason::DuplicateJob) {
                self.duplicate = Some((plan.clone(), fault.clone(), Instant::now()));
                return Err(fault.clone());
            }
            self.first_start.overlaps.extend(overlaps);
        }
        Ok(())
    }

    fn find_copy(
        &mut self,
        context: &Context,
        plan: &JobPlan,
        topics: &JobTopics,
    ) -> Option<Fault> {
        self.copy.take_if(|(_, at)| at.elapsed() >= SLOW_INTERVAL);
        let search = || {
            let others = peers::Others::of(context, plan);
            let copy = topics
                .loadable()
                .find_map(|(_, topic)| others.copy_of(&topic.plan, &topic.info));
            (copy, Instant::now())
        };
        self.copy.get_or_insert_with(search).0.clone()
    }

    /// Returns each topic, with its progress if the job has started.
    async fn measure(
        &mut self,
        admin: &AdminClient,
        plan: &JobPlan,
        topics: &JobTopics,
        has_started: bool,
    ) -> Result<BTreeMap<TopicKey, ObservedTopic>, Fault> {
        let measured = topics.loadable().filter(|_| has_started);
        let partitions =
            measured.map(|(name, topic)| (name.clone(), topic.info.all_partitions().collect()));
        let mut watermarks = admin.watermarks_of(partitions.collect()).await?;
        self.progress
            .retain(|name, _| watermarks.contains_key(name));
        let (mut timestamp_reads, mut retention_reads) = (0, 0);
        let mut by_key = BTreeMap::new();
        for (name, found) in &topics.topics {
            let mut progress = None;
            if let Ok(topic) = &found.state {
                let partitions = match &topic.action {
                    StartAction::Resume(started) | StartAction::Replay(started) => {
                        started.partitions
                    }
                    // A backfill does not load a topic that appeared after its start.
                    StartAction::First if has_started && plan.source.end.is_some() => continue,
                    StartAction::First | StartAction::Restart => 0,
                };
                let none = BTreeMap::new();
                let committed = if topic.action == StartAction::Restart {
                    &none
                } else {
                    &topic.committed
                };
                let reader = self.progress.entry(name.clone()).or_default();
                let watermarks = watermarks
                    .remove(name)
                    .and_then(Result::ok)
                    .unwrap_or_default();
                if let Some(reading) = reader.record(&topic.info, partitions, committed, watermarks)
                {
                    let admin = admin.for_topic(name);
                    if timestamp_reads < MAX_TIMESTAMP_READS {
                        timestamp_reads +=
                            usize::from(reader.read_timestamps(&admin, plan.max_lag).await);
                    }
                    if retention_reads < MAX_RETENTION_READS {
                        retention_reads += usize::from(reader.read_retention(&admin).await);
                    }
                    progress = Some(reader.progress(reading, plan.max_lag));
                }
            }
            let observed = ObservedTopic {
                name: name.clone(),
                table: found.table.clone(),
                plan: found
                    .state
                    .as_ref()
                    .map(|topic| topic.plan.clone())
                    .map_err(Fault::clone),
                progress,
            };
            by_key.insert(plan.topic_key(name), observed);
        }
        ProgressReader::read_high_watermarks(
            admin,
            self.progress.iter_mut().collect(),
            plan.max_lag,
        )
        .await;
        Ok(by_key)
    }

    /// The progress of the whole job, or `None` if that of a topic which loads is unknown.
    fn total(
        &mut self,
        plan: &JobPlan,
        topics: &BTreeMap<TopicKey, ObservedTopic>,
    ) -> Option<Progress> {
        let mut total = Progress::default();
        let mut backfill = BackfillProgress::default();
        for (&key, topic) in topics.iter().filter(|(_, topic)| topic.plan.is_ok()) {
            let progress = topic.progress.as_ref()?;
            total.lag.messages += progress.lag.messages;
            total.lag.age = total.lag.age.max(progress.lag.age);
            let offsets = progress.offsets.iter();
            total
                .offsets
                .extend(offsets.map(|&(partition, at, end)| (partition.of(key), at, end)));
            total.left_out += progress.left_out;
            total.beyond_end += progress.beyond_end;
            total.retention_left = total
                .retention_left
                .into_iter()
                .chain(progress.retention_left)
                .min();
            if let (None, Some(risk)) = (&total.retention_risk, &progress.retention_risk) {
                let message = format!("Topic {}: {}", topic.name, risk.message);
                total.retention_risk = Some(Note::new(&risk.reason, message));
            }
            if plan.source.end.is_some() {
                let offsets = &progress.backfill.as_ref()?.offsets;
                backfill.done += offsets.done;
                backfill.total += offsets.total;
            }
        }
        // A backfill is not complete while one of its topics cannot be loaded.
        let is_whole = plan.source.end.is_some() && topics.values().all(|topic| topic.plan.is_ok());
        total.backfill = is_whole.then(|| self.rate.read(backfill, Instant::now()));
        Some(total)
    }
}

/// The tables that the job is known to load. Until a job that routes by message has loaded any, a route's
/// `table` stands in, since checking the credentials needs some name.
fn known_destinations(
    plan: &JobPlan,
    topics: &JobTopics,
    history: &TopicHistory,
) -> Vec<Destination> {
    let Some(routing) = plan.routes_by_message() else {
        return topics
            .loadable()
            .map(|(_, topic)| topic.plan.destination.clone())
            .collect();
    };
    let of_routes = routing
        .routes
        .iter()
        .filter_map(|route| route.table.as_ref());
    let destination = |table: &String| Destination {
        table: table.clone(),
        ..plan.destination.clone()
    };
    history
        .routed_tables
        .iter()
        .chain(of_routes)
        .map(destination)
        .collect()
}

/// Adds the tables that the loaders have routed rows to.
fn record_routed_tables(context: &Context, plan: &JobPlan, history: &mut TopicHistory) {
    let view = plan
        .routes_by_message()
        .and_then(|_| context.slots.job(&plan.id));
    for (_, report) in view.into_iter().flat_map(|view| view.reports) {
        let room = MAX_TABLES.saturating_sub(history.routed_tables.len());
        history
            .routed_tables
            .extend(report.new_tables.into_iter().take(room));
    }
}

/// A replay loads the tables that are there now, so it ends the warning about recreated ones.
fn forget_replayed_tables(
    history: &mut TopicHistory,
    plan: &JobPlan,
    before: Option<&Started>,
    now: &Started,
) {
    let replayed = plan
        .topics
        .as_ref()
        .map_or(&[][..], |topics| &topics.replayed_tables);
    if before.is_some_and(|before| before.replays != now.replays) {
        let is_kept = |table: &String| !replayed.is_empty() && !replayed.contains(table);
        history.tables.retain(|table, _| is_kept(table));
        // All that Kafka holds is loaded again, so a dropped table may be created again for it.
        let mut replay = plan.source.replay.iter();
        if replay.any(|replay| replay.from == Some(StartFrom::Earliest)) {
            history.routed_tables.retain(is_kept);
        }
    }
}
