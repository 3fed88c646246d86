//! A job's lookups in Kafka and the warehouse. They also store its first start, and its replays.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use routineload_core::{
    Fault, JobPlan, Reason, TopicInfo,
    checkpoint::overlap,
    config::plan::{Source, StartFrom},
    topic::is_other_topic,
};

use super::{
    observed::{FirstStart, Observed, Request},
    peers::Others,
    progress::ProgressReader,
    secrets::SecretCache,
    table_check::TableCheck,
    topics::TopicsCheck,
};
use crate::{
    controller::{context::Context, poller::Lookup},
    kafka::{self, AdminClient, DlqProducer},
};

const INTERVAL: Duration = Duration::from_secs(5);
/// The interval between searches for a job that this one duplicates. They read all jobs, and at first all consumer groups.
const DUPLICATE_INTERVAL: Duration = Duration::from_secs(15);
/// Checks a job's table and its topic, side by side.
pub struct JobLookup {
    table: TableCheck,
    secrets_cache: SecretCache,
    kafka: Option<(Source, AdminClient)>,
    topic: TopicCheck,
    /// Takes the place of both checks in a job with several topics.
    topics: TopicsCheck,
}

impl JobLookup {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            secrets_cache: SecretCache::new(context.clone()),
            table: TableCheck::new(context.client.clone()),
            kafka: None,
            topics: TopicsCheck::default(),
            topic: TopicCheck {
                context,
                checked_dlq: None,
                duplicate: None,
                copy: None,
                first_start: FirstStart::default(),
                progress: ProgressReader::default(),
            },
        }
    }

    async fn check_several_topics(&mut self, request: &Request) -> Observed {
        let mut observed = Observed::default();
        let inspect = async {
            let source = self
                .secrets_cache
                .resolve_secrets(&request.plan)
                .await?
                .source;
            let admin = connect(&mut self.kafka, &source)?;
            let dlq = self.topic.check_dlq(&source, request).await;
            self.topics
                .inspect(&self.topic.context, admin, request, dlq, &mut observed)
                .await
        };
        observed.kafka_fault = inspect.await.err();
        observed.first_start = self.topics.first_start.clone();
        observed
    }

    async fn check_one_topic(&mut self, request: &Request) -> Observed {
        let (connection, secrets_cache) = (&mut self.kafka, &mut self.secrets_cache);
        let (mut observed, topic) = tokio::join!(self.table.check(request), async {
            let source = secrets_cache.resolve_secrets(&request.plan).await?.source;
            let admin = connect(connection, &source)?;
            Ok::<_, Fault>((admin, admin.topic().await?, source))
        });
        match topic {
            Ok((admin, topic, source)) => {
                let inspected = self
                    .topic
                    .inspect(admin, &source, &topic, request, &mut observed);
                observed.kafka_fault = inspected.await.err();
                observed.topic = Some(topic);
            }
            Err(fault) => observed.kafka_fault = Some(fault),
        }
        observed.first_start = self.topic.first_start.clone();
        observed
    }
}

impl Lookup for JobLookup {
    type Request = Request;
    type Observed = Observed;

    async fn run(&mut self, request: &Request) -> (Observed, Duration) {
        let observed = match request.plan.topics {
            Some(_) => self.check_several_topics(request).await,
            None => self.check_one_topic(request).await,
        };
        if observed.kafka_fault.is_some() {
            self.secrets_cache.invalidate();
        }
        (observed, INTERVAL)
    }
}

/// The cached admin client, replaced if the source has changed.
fn connect<'a>(
    slot: &'a mut Option<(Source, AdminClient)>,
    source: &Source,
) -> Result<&'a AdminClient, Fault> {
    let connection = match slot.take() {
        Some(open) if open.0 == *source => open,
        _ => (source.clone(), AdminClient::shared(source)?),
    };
    Ok(&slot.insert(connection).1)
}

/// The Kafka side of the lookups, with the results that are cached between them.
struct TopicCheck {
    context: Arc<Context>,
    /// The dead-letter topic that was found usable, with the settings that reached it. Loaders report what goes wrong later.
    checked_dlq: Option<(Source, String)>,
    /// Why this plan may not start, and since when that is known.
    duplicate: Option<(JobPlan, Fault, Instant)>,
    /// The last search for a copy that runs, and its time.
    copy: Option<(Option<Fault>, Instant)>,
    first_start: FirstStart,
    progress: ProgressReader,
}

impl TopicCheck {
    /// Initializes the group's offsets, and measures the lag. `source` is the request's, with its Secrets' values.
    async fn inspect(
        &mut self,
        admin: &AdminClient,
        source: &Source,
        topic: &TopicInfo,
        request: &Request,
        observed: &mut Observed,
    ) -> Result<(), Fault> {
        let (plan, history) = (&request.plan, request.history.as_ref());
        let dlq = self.check_dlq(source, request).await;
        // A start binds the group to a table for good, and a replay stops the pods. So neither is stored for a spec that cannot load.
        let is_usable = observed.table_fault.is_none() && dlq.is_ok();
        let mut stored = None;
        if !request.suspended && (is_usable || !request.moves_offsets()) {
            if history.is_none() {
                self.check_first_start(admin, topic, request).await?;
            }
            let started = kafka::initialize_offsets_for(
                admin,
                topic,
                plan,
                history,
                request.outdated_loaders,
            );
            let (started, offsets) = started.await?;
            observed.started = Some(started);
            stored = offsets;
            observed.copy = self.find_copy(topic, request);
        }
        if let Some(started) = observed.started.as_ref().or(history)
            && !is_other_topic(started.topic_id.as_deref(), topic.id.as_deref())
        {
            let stored = match stored {
                Some(stored) => stored,
                None => admin.committed_offsets(topic.partitions).await?,
            };
            let read = self.progress.read(
                admin,
                (&plan.source.topic, topic),
                started,
                stored,
                plan.max_lag,
            );
            observed.progress = read.await?;
        }
        dlq
    }

    fn find_copy(&mut self, topic: &TopicInfo, request: &Request) -> Option<Fault> {
        self.copy
            .take_if(|(_, at)| at.elapsed() >= DUPLICATE_INTERVAL);
        let search = || {
            (
                Others::of(&self.context, &request.plan).copy_of(&request.plan, topic),
                Instant::now(),
            )
        };
        self.copy.get_or_insert_with(search).0.clone()
    }

    async fn check_dlq(&mut self, source: &Source, request: &Request) -> Result<(), Fault> {
        let topic = request.plan.errors.on_bad_row.dead_letter_topic();
        let Some(topic) = topic.filter(|_| !request.suspended) else {
            self.checked_dlq = None;
            return Ok(());
        };
        let wanted = Some((source.clone(), topic.to_owned()));
        if self.checked_dlq != wanted {
            DlqProducer::check(source, topic).await?;
            self.checked_dlq = wanted;
        }
        Ok(())
    }

    /// Refuses a job that would only repeat another's rows. A group with markers has started,
    /// whatever status says, and is never refused.
    async fn check_first_start(
        &mut self,
        admin: &AdminClient,
        topic: &TopicInfo,
        request: &Request,
    ) -> Result<(), Fault> {
        let (plan, source) = (&request.plan, &request.plan.source);
        let stored = admin.committed_offsets(topic.partitions).await?;
        if overlap::has_markers(&stored) {
            return Ok(());
        }
        self.first_start = FirstStart {
            overlaps: Vec::new(),
            is_from_beginning: stored.is_empty()
                && source.start_from == StartFrom::Earliest
                && source.start_offsets.is_empty()
                && source.start_from_group.is_none(),
        };
        if request.allows_duplicate_rows {
            return Ok(());
        }
        if let Some((refused, fault, at)) = &self.duplicate
            && refused == plan
            && at.elapsed() < DUPLICATE_INTERVAL
        {
            return Err(fault.clone());
        }
        let (peers, unrelated) = Others::of(&self.context, plan).peers_of(plan);
        let overlaps = kafka::overlaps_except(admin, topic, plan, &peers, unrelated).await?;
        if let Some(fault) = overlaps.iter().find(|f| f.reason == Reason::DuplicateJob) {
            self.duplicate = Some((plan.clone(), fault.clone(), Instant::now()));
            return Err(fault.clone());
        }
        self.first_start.overlaps = overlaps;
        Ok(())
    }
}
