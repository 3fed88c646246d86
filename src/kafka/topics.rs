//! Finds the topics of a job that has several, and prepares its consumer group for them.
//!
//! The decisions are made in [`routineload_core::checkpoint::topics`]. This module does the lookups and the
//! commits.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use routineload_core::{
    ByTopic, Fault, JobPlan, Partition, Reason, TopicInfo,
    checkpoint::{
        replay,
        start::{self, StartAction, Started},
        topics::{self, TopicStart},
    },
    config::routing::{MAX_TOPICS, Subscription},
    topic::CommittedOffset,
};

use super::{
    AdminClient, offsets,
    start::{first_start, replay_targets},
};

/// How many topics' first offsets are looked up at once.
const MAX_CONCURRENT_LOOKUPS: usize = 8;

type Committed = BTreeMap<Partition, CommittedOffset>;

/// A job's topics, as Kafka has them now.
#[derive(Clone, Debug, Default)]
pub struct JobTopics {
    /// The topics that the job should load.
    pub topics: ByTopic<FoundTopic>,
    /// How many others its source includes, and its routing ignores.
    pub ignored: usize,
}

/// One topic that a job should load.
#[derive(Clone, Debug)]
pub struct FoundTopic {
    /// `None` if no route matches the topic, or if its messages are routed.
    pub table: Option<String>,
    /// The error if the topic cannot be loaded.
    pub state: Result<TopicState, Fault>,
}

/// A topic that can be loaded.
#[derive(Clone, Debug)]
pub struct TopicState {
    /// The job's plan for this topic alone.
    pub plan: Arc<JobPlan>,
    pub info: TopicInfo,
    pub committed: Committed,
    pub action: StartAction,
}

impl JobTopics {
    /// Looks up the job's topics, but for those that are `known`. `history` has those that it has started
    /// on. Writes nothing.
    pub async fn find(
        admin: &AdminClient,
        plan: &JobPlan,
        history: &ByTopic<Started>,
        known: &BTreeSet<String>,
    ) -> Result<Self, Fault> {
        let mut names = BTreeSet::new();
        let Some(subscription) = plan.topics.as_ref().map(|topics| &topics.subscription) else {
            return Ok(Self::default());
        };
        match subscription {
            Subscription::List(listed) => names.extend(listed.iter().cloned()),
            Subscription::Pattern(_) => {
                names.extend(
                    admin
                        .topic_names()
                        .await?
                        .into_iter()
                        .chain(history.keys().cloned()),
                );
                names.retain(|name| {
                    subscription.includes(name, plan.errors.on_bad_row.dead_letter_topic())
                });
            }
        }
        let included = names.len();
        names.retain(|name| !matches!(plan.route(name), Ok(None)));
        if names.len() > MAX_TOPICS {
            let message = format_args!(
                "spec.source: the job has {} topics, and the limit is {MAX_TOPICS}; divide them among several jobs",
                names.len()
            );
            return Err(Fault::new(Reason::InvalidSpec, message));
        }
        let ignored = included - names.len();

        let mut described = admin
            .describe(names.difference(known).cloned().collect())
            .await?;
        let counts = described
            .iter()
            .filter_map(|(name, info)| Some((name.clone(), info.as_ref().ok()?.partitions)));
        let mut committed = admin.committed_in(counts.collect()).await?;
        let mut topics = ByTopic::new();
        while let Some((name, info)) = described.pop_first() {
            let Some(plan) = plan.for_topic(&name).transpose() else {
                continue;
            };
            let table = plan
                .as_ref()
                .ok()
                .filter(|plan| plan.message_routing.is_none())
                .map(|plan| plan.destination.table.clone());
            let started = history.get(&name);
            let state = plan.and_then(|plan| {
                let info = info.map_err(|fault| deleted_if(started.is_some(), &name, fault))?;
                let committed = offsets::take(&mut committed, &name)?;
                Ok(TopicState {
                    action: start::decide(&plan, started, &info, &committed)?,
                    plan: Arc::new(plan),
                    info,
                    committed,
                })
            });
            topics.insert(name, FoundTopic { table, state });
        }
        Ok(Self { topics, ignored })
    }

    /// The topics that can be loaded.
    pub fn loadable(&self) -> impl Iterator<Item = (&String, &TopicState)> + Clone {
        let topics = self.topics.iter();
        topics.filter_map(|(name, topic)| Some((name, topic.state.as_ref().ok()?)))
    }

    /// Whether the job's first start has yet to be stored. `history` is the record that it has been.
    pub fn is_first_start(&self, history: Option<&Started>) -> bool {
        topics::is_first_start(
            history.is_some(),
            self.loadable().map(|(_, topic)| &topic.committed),
        )
    }

    /// Stores the job's first start or its replay, if one is due, and returns the record that the job has
    /// started. `outdated_loaders` is as for [`super::initialize_offsets_for`].
    ///
    /// It is safe to call this at any time, from any number of processes.
    pub async fn initialize(
        &mut self,
        admin: &AdminClient,
        plan: &JobPlan,
        history: Option<&Started>,
        outdated_loaders: bool,
    ) -> Result<Started, Fault> {
        let members = admin.members().await?.unwrap_or_default();
        start::check_members(plan, &members)?;
        if self.is_first_start(history) {
            self.store_first_start(admin, plan).await?;
        }
        if let Some(replay) = &plan.source.replay {
            // Resolve the offsets first, so that an invalid replay stops no loader.
            let is_done = history.is_some_and(|started| started.replays.contains(&replay.token))
                || self.replay_tokens().any(|token| *token == replay.token);
            if !is_done && plan.routes_by_message().is_none() {
                self.check_replayed_tables(plan)?;
            }
            let moves = self.replay_offsets(admin).await?;
            if !moves.is_empty() {
                if outdated_loaders || !members.is_empty() {
                    return Err(replay::waiting(replay));
                }
                let topics = moves.len();
                self.commit(admin, moves).await?;
                tracing::info!(job = %plan.id, token = replay.token, topics, "stored a replay");
            }
        }
        let partitions = self
            .loadable()
            .map(|(_, topic)| topic.info.partitions)
            .sum();
        let earlier = history.iter().flat_map(|started| &started.replays);
        Ok(Started {
            topic_id: None,
            partitions: history.map_or(partitions, |started| started.partitions),
            replays: replay::latest(
                earlier.chain(plan.source.replay.iter().map(|replay| &replay.token)),
            ),
        })
    }

    /// Stores the first offsets of all topics, or of none: a topic that was left out would later be taken for
    /// a new one, and loaded from its beginning.
    async fn store_first_start(
        &mut self,
        admin: &AdminClient,
        plan: &JobPlan,
    ) -> Result<(), Fault> {
        let faults = || {
            self.topics
                .values()
                .filter_map(|topic| topic.state.as_ref().err())
        };
        // A backfill takes no topic after its start, and would complete without it.
        let may_start_later = |fault: &&Fault| {
            plan.source.end.is_none()
                && matches!(fault.reason, Reason::NoRoute | Reason::TopicNotFound)
        };
        if let Some(fault) = faults().find(|fault| !may_start_later(fault)) {
            return Err(fault.clone());
        }
        if self.loadable().next().is_none() {
            let brokers = plan.source.brokers.join(",");
            let none = format_args!(
                "Kafka at {brokers} has no topic that the job's source and routes include"
            );
            return Err(faults()
                .next()
                .cloned()
                .unwrap_or_else(|| Fault::new(Reason::TopicNotFound, none).with_advice(
                    "Create one, or correct source.topics, source.topicPattern or the routes. A pattern must match a topic's whole name.",
                )));
        }
        let new = self
            .loadable()
            .filter(|(_, topic)| topic.action == StartAction::First);
        let lookups: Vec<_> = new
            .map(|(name, topic)| async move {
                let offsets = first_start(
                    &admin.for_topic(name),
                    &topic.info,
                    &topic.plan,
                    &topic.committed,
                )
                .await;
                Ok::<_, Fault>((
                    name.clone(),
                    offsets.map_err(|fault| in_topic(name, &fault))?,
                ))
            })
            .collect();
        let starts: ByTopic<Committed> = stream::iter(lookups)
            .buffered(MAX_CONCURRENT_LOOKUPS)
            .try_collect()
            .await?;
        // Kafka may store a commit for some of its topics only. A placeholder then shows that the start is unfinished.
        let placeholders = starts
            .iter()
            .map(|(name, offsets)| Ok((name.clone(), start::placeholders(plan, offsets)?)));
        self.commit(admin, placeholders.collect::<Result<_, Fault>>()?)
            .await?;
        let topics = starts.len();
        self.commit(admin, starts).await?;
        tracing::info!(job = %plan.id, group = plan.source.group_id, topics, "stored the job's start");
        Ok(())
    }

    /// The checkpoints that the replay has yet to store.
    async fn replay_offsets(&self, admin: &AdminClient) -> Result<ByTopic<Committed>, Fault> {
        let mut moves = ByTopic::new();
        for (name, topic) in self.loadable() {
            if let (StartAction::Replay(started), Some(replay)) =
                (&topic.action, &topic.plan.source.replay)
            {
                let targets = replay_targets(&admin.for_topic(name), &topic.info, replay).await;
                let offsets = targets.and_then(|targets| {
                    start::replay_offsets(&topic.plan, started, replay, &topic.committed, &targets)
                });
                moves.insert(
                    name.clone(),
                    offsets.map_err(|fault| in_topic(name, &fault))?,
                );
            }
        }
        Ok(moves)
    }

    /// The tokens of the replays that any of the topics has had.
    fn replay_tokens(&self) -> impl Iterator<Item = &String> {
        self.loadable().flat_map(|(_, topic)| match &topic.action {
            StartAction::Resume(started) | StartAction::Replay(started) => &started.replays[..],
            StartAction::First | StartAction::Restart => &[],
        })
    }

    /// A misspelled table would use up the replay's token, and move nothing.
    fn check_replayed_tables(&self, plan: &JobPlan) -> Result<(), Fault> {
        let mut tables = plan
            .topics
            .iter()
            .flat_map(|topics| &topics.replayed_tables);
        let is_loaded = |table: &&String| {
            self.topics
                .values()
                .any(|topic| topic.table.as_ref() == Some(table))
        };
        match tables.find(|table| !is_loaded(table)) {
            Some(table) => Err(Fault::new(
                Reason::InvalidSpec,
                format_args!("spec.replay.tables: no topic of the job is routed to table {table}"),
            )),
            None => Ok(()),
        }
    }

    /// Commits offsets, unless the group's have changed since they were found, and updates the topics' states.
    async fn commit(
        &mut self,
        admin: &AdminClient,
        offsets: ByTopic<Committed>,
    ) -> Result<(), Fault> {
        // The lookups take time, during which another loader may have started, loaded and left.
        let changed = || {
            self.loadable()
                .filter(|(name, _)| offsets.contains_key(*name))
        };
        let counts = changed().map(|(name, topic)| (name.clone(), topic.info.partitions));
        let mut current = admin.committed_in(counts.collect()).await?;
        for (name, topic) in changed() {
            if offsets::take(&mut current, name)? != topic.committed {
                return Err(Fault::new(
                    Reason::Rebalancing,
                    "another loader has just stored the job's start",
                ));
            }
        }
        let all = offsets.iter().flat_map(|(name, offsets)| {
            offsets
                .iter()
                .map(|(&partition, at)| (name.clone(), partition, at.clone()))
        });
        admin.commit_in(all.collect()).await?;
        for (name, offsets) in offsets {
            if let Some(FoundTopic {
                state: Ok(topic), ..
            }) = self.topics.get_mut(&name)
            {
                topic.committed.extend(offsets);
                topic.action = start::decide(&topic.plan, None, &topic.info, &topic.committed)?;
            }
        }
        Ok(())
    }

    /// Returns how a loader begins on each topic, or why it cannot. `known` has the job's other topics.
    pub async fn starts(
        self,
        admin: &AdminClient,
        known: &ByTopic<Started>,
    ) -> Result<ByTopic<Result<(TopicState, TopicStart), Fault>>, Fault> {
        let of_others = known.values().flat_map(|started| &started.replays);
        let replays = replay::latest(of_others.chain(self.replay_tokens()));
        let mut starts = ByTopic::new();
        let mut late = ByTopic::new();
        for (name, found) in self.topics {
            let begun = found.state.and_then(|topic| {
                let start = topics::begin(
                    &topic.plan,
                    topic.action.clone(),
                    &topic.info,
                    &topic.committed,
                    &replays,
                )?;
                Ok(start.map(|start| (topic, start)))
            });
            if let Ok(Some((topic, TopicStart { late: Some(_), .. }))) = &begun {
                late.insert(name.clone(), topic.info.all_partitions().collect());
            }
            starts.extend(begun.transpose().map(|begun| (name, begun)));
        }
        for (name, watermarks) in admin.watermarks_of(late).await? {
            match (starts.get_mut(&name), watermarks) {
                (
                    Some(Ok((
                        _,
                        TopicStart {
                            late: Some(late), ..
                        },
                    ))),
                    Ok(watermarks),
                ) => {
                    for (partition, log) in watermarks {
                        late.offsets.entry(partition).or_insert(log.start);
                    }
                }
                (Some(start), Err(fault)) => *start = Err(fault),
                _ => {}
            }
        }
        Ok(starts)
    }
}

/// A topic that the job had started on may have held messages that were not loaded.
fn deleted_if(has_started: bool, topic: &str, fault: Fault) -> Fault {
    if has_started && fault.reason == Reason::TopicNotFound {
        let message =
            format_args!("topic {topic} was deleted, with any messages that were not yet loaded");
        Fault::new(Reason::TopicDeleted, message)
    } else {
        fault
    }
}

fn in_topic(topic: &str, fault: &Fault) -> Fault {
    Fault::new(
        fault.reason,
        format_args!("topic {topic}: {}", fault.message),
    )
}
