//! A loader's membership of its job's consumer group. The member owns partitions and commits offsets, but
//! fetches nothing.
//!
//! One dedicated thread both polls and commits. So no rebalance callback can run between the check of a fencing
//! token and the commit's result, and a slow load never delays a poll.

use std::{
    borrow::Borrow,
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    time::{Duration, Instant},
};

use rdkafka::{
    ClientContext, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::KafkaError,
    types::{RDKafkaErrorCode as Code, RDKafkaRespErr},
};
use routineload_core::{
    ByTopic, Fault, Handling, JobPlan, Partition, Reason,
    checkpoint::start,
    topic::CommittedOffset,
    txn::{AssignmentEpochs, Event, FencingToken},
};
use tokio::sync::{mpsc::UnboundedSender, oneshot};

use super::{
    config::consumer_config,
    context::{ErrorContext, serve_events},
    errors::{from_code, from_error, has_code},
    offsets,
};

/// How long a rebalance waits for in-flight batches on the partitions that it revokes. After that they are
/// aborted, which is just as safe.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest time between polls. It is a fallback, since librdkafka wakes the thread when it has an event.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Who has asked to read or commit offsets, so that the answer reaches no one else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requester {
    pub topic: Arc<str>,
    /// Tells the topic's present pipeline from its earlier ones.
    pub id: u64,
}

/// What the member's thread reports to the loader.
#[derive(Debug)]
pub enum GroupEvent {
    Assigned(ByTopic<Vec<FencingToken>>),
    /// These partitions are about to be revoked. The rebalance waits for [`GroupMember::release`].
    Leaving(ByTopic<Vec<Partition>>),
    Revoked(ByTopic<Vec<Partition>>),
    /// The answer to [`GroupMember::read`] or [`GroupMember::write`].
    Answered(Requester, Box<Event>),
    /// The membership has failed and cannot continue.
    Failed(Fault),
}

type Read = (Requester, Vec<FencingToken>);
type Write = (Requester, Vec<(FencingToken, CommittedOffset)>);

/// A request to the member's thread.
enum Command {
    Poll,
    Subscribe(Vec<String>),
    Read(Read),
    Write(Write),
    Release,
    Leave,
}

/// A handle to the member's thread. The member leaves the group when this is dropped.
pub struct GroupMember {
    commands: mpsc::Sender<Command>,
    left: oneshot::Receiver<()>,
}

impl GroupMember {
    /// Starts the member's thread, which reports to `events`. It joins the job's group at [`Self::subscribe`].
    pub fn join(plan: &JobPlan, events: UnboundedSender<GroupEvent>) -> Result<Self, Fault> {
        let fault = |error| from_error(&error, "to join the group");
        let (commands, inbox) = mpsc::channel();
        let context = MemberContext {
            has_several_topics: plan.topics.is_some(),
            group: plan.source.group_id.clone(),
            events,
            inbox: Mutex::new(inbox),
            state: Mutex::default(),
            errors: ErrorContext::new(&plan.source)?,
        };
        // The refresh interval limits how long it takes for new partitions to be assigned.
        let defaults = [
            ("topic.metadata.refresh.interval.ms", "5000"),
            ("metadata.max.age.ms", "300000"),
        ];
        let mut consumer: BaseConsumer<MemberContext> = consumer_config(&plan.source, &defaults)?
            .set("group.id", &plan.source.group_id)
            .set("client.id", start::member_client_id(plan))
            .set("group.protocol", "classic")
            .set("partition.assignment.strategy", "cooperative-sticky")
            .create_with_context(context)
            .map_err(fault)?;
        let waker = commands.clone();
        consumer.set_nonempty_callback(move || {
            let _ = waker.send(Command::Poll);
        });
        let (leave, left) = oneshot::channel();
        let thread = std::thread::Builder::new()
            .name("member".into())
            .spawn(move || {
                run(&consumer);
                drop(consumer);
                let _ = leave.send(());
            });
        thread.map_err(|error| Fault::new(Reason::Unknown, error))?;
        Ok(Self { commands, left })
    }

    /// Sets the topics that the member asks for. Partitions that it keeps are not revoked.
    pub fn subscribe(&self, topics: Vec<String>) {
        let _ = self.commands.send(Command::Subscribe(topics));
    }

    /// Requests the committed offsets of the tokens' partitions. The answer is [`Event::MarkersRead`].
    pub fn read(&self, requester: Requester, tokens: Vec<FencingToken>) {
        let _ = self.commands.send(Command::Read((requester, tokens)));
    }

    /// Commits offsets, unless one of the fencing tokens is stale. The answer is [`Event::MarkersWritten`].
    pub fn write(&self, requester: Requester, offsets: Vec<(FencingToken, CommittedOffset)>) {
        let _ = self.commands.send(Command::Write((requester, offsets)));
    }

    /// Lets a rebalance continue after [`GroupEvent::Leaving`].
    pub fn release(&self) {
        let _ = self.commands.send(Command::Release);
    }

    /// Leaves the group. Returns once the coordinator has been notified, so that other members take over
    /// without waiting for the session timeout.
    pub async fn leave(&mut self) {
        let _ = self.commands.send(Command::Leave);
        let _ = (&mut self.left).await;
    }
}

impl Drop for GroupMember {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Leave);
    }
}

/// The member's librdkafka context, which handles rebalances and executes commands.
struct MemberContext {
    group: String,
    /// Whether an error about one topic leaves the membership alone. The loader's own lookups then find it.
    has_several_topics: bool,
    events: UnboundedSender<GroupEvent>,
    inbox: Mutex<mpsc::Receiver<Command>>,
    state: Mutex<State>,
    errors: ErrorContext,
}

#[derive(Default)]
struct State {
    epochs: ByTopic<AssignmentEpochs>,
    /// The topics to subscribe to, once no rebalance callback is running.
    subscription: Option<Vec<String>>,
    leaving: bool,
}

/// The main loop of the member's thread.
fn run(consumer: &BaseConsumer<MemberContext>) {
    let context = consumer.context();
    while !context.state().leaving {
        context.execute_commands(consumer, POLL_INTERVAL);
        let subscription = context.state().subscription.take();
        match subscription.as_deref() {
            None => {}
            Some([]) => consumer.unsubscribe(),
            Some(topics) => {
                let topics: Vec<_> = topics.iter().map(String::as_str).collect();
                if let Err(error) = consumer.subscribe(&topics) {
                    context.emit(GroupEvent::Failed(from_error(&error, "to join the group")));
                }
            }
        }
        serve_events(consumer, |error| {
            let fault = from_error(&error, "to keep the loader in its group");
            let is_of_topic = fault.reason == Reason::TopicNotFound
                || has_code(&fault, Code::TopicAuthorizationFailed);
            let fatal = matches!(error, KafkaError::MessageConsumptionFatal(_));
            let fault = context.errors.explain(fault);
            if fatal
                || fault.handling() == Handling::Stall
                    && !(is_of_topic && context.has_several_topics)
            {
                context.emit(GroupEvent::Failed(fault));
            }
        });
    }
}

impl MemberContext {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn emit(&self, event: GroupEvent) {
        let _ = self.events.send(event);
    }

    /// Waits for a command, and executes all that have arrived. All their commits go in one request, and then
    /// all their reads, so a read sees every commit that was asked for before it. Returns whether one of them
    /// was [`Command::Release`].
    fn execute_commands(&self, consumer: &BaseConsumer<Self>, wait: Duration) -> bool {
        let commands: Vec<_> = {
            let inbox = self.inbox.lock().unwrap_or_else(PoisonError::into_inner);
            inbox
                .recv_timeout(wait)
                .into_iter()
                .chain(inbox.try_iter())
                .collect()
        };
        let (mut reads, mut writes, mut is_released) = (Vec::new(), Vec::new(), false);
        for command in commands {
            match command {
                Command::Poll => {}
                Command::Subscribe(topics) => self.state().subscription = Some(topics),
                Command::Read(read) => reads.push(read),
                Command::Write(write) => writes.push(write),
                Command::Release => is_released = true,
                Command::Leave => self.state().leaving = true,
            }
        }
        self.commit_if_owner(consumer, writes);
        self.read(consumer, reads);
        is_released
    }

    fn read(&self, consumer: &BaseConsumer<Self>, reads: Vec<Read>) {
        let partitions = reads.iter().flat_map(|(requester, tokens)| {
            tokens
                .iter()
                .map(|token| (&*requester.topic, token.partition))
        });
        let partitions: BTreeSet<_> = partitions.collect();
        if partitions.is_empty() {
            return;
        }
        let all = offsets::read_offsets(consumer, offsets::partition_list(partitions));
        for (requester, tokens) in reads {
            let committed = match all.as_ref().map(|all| all.get(&*requester.topic)) {
                Ok(Some(committed)) => committed.clone(),
                Ok(None) => Err(from_code(Code::Fail, offsets::READING)),
                Err(fault) => Err(fault.clone()),
            };
            let committed = committed.map_err(|fault| self.explain(&requester, fault));
            self.emit(GroupEvent::Answered(
                requester,
                Event::MarkersRead(tokens, committed).into(),
            ));
        }
    }

    fn explain(&self, requester: &Requester, fault: Fault) -> Fault {
        self.errors
            .explain_for(&requester.topic, &self.group, fault)
    }

    /// Commits the offsets of each request only if this member still owns all of their partitions. This is the
    /// check that fences a former owner.
    fn commit_if_owner(&self, consumer: &BaseConsumer<Self>, writes: Vec<Write>) {
        let moved = || {
            Fault::new(
                Reason::Rebalancing,
                "a partition moved before its offset was committed",
            )
        };
        let is_owner = |(requester, offsets): &Write| {
            let state = self.state();
            let epochs = state.epochs.get(&*requester.topic);
            offsets
                .iter()
                .all(|(token, _)| epochs.is_some_and(|epochs| epochs.holds(*token)))
        };
        let (owned, stale): (Vec<_>, Vec<_>) = writes.into_iter().partition(is_owner);
        let offsets = owned.iter().flat_map(|(requester, offsets)| {
            offsets
                .iter()
                .map(|(token, at)| (&*requester.topic, token.partition, at))
        });
        let mut failures = ByTopic::new();
        for mut commit in offsets::split_commits(&self.group, offsets) {
            commit.retain(|(topic, ..)| !failures.contains_key(*topic));
            // A member that was expelled commits as a non-member, and Kafka would accept that if the group had
            // since become empty.
            if consumer.assignment_lost() {
                failures.extend(commit.iter().map(|(topic, ..)| ((*topic).into(), moved())));
            } else if !commit.is_empty() {
                failures.extend(offsets::write_offsets(consumer, &commit));
            }
        }
        let owned = owned.into_iter().map(|(requester, _)| {
            let failure = failures.get(&*requester.topic).cloned();
            (requester, failure)
        });
        for (requester, failure) in owned.chain(
            stale
                .into_iter()
                .map(|(requester, _)| (requester, Some(moved()))),
        ) {
            let written = failure.map_or(Ok(()), |fault| Err(self.explain(&requester, fault)));
            self.emit(GroupEvent::Answered(
                requester,
                Event::MarkersWritten(written).into(),
            ));
        }
    }

    /// Delays a revocation while the loader finishes its batches on those partitions, and keeps committing for
    /// it in the meantime.
    fn hand_over(&self, consumer: &BaseConsumer<Self>, partitions: &ByTopic<Vec<Partition>>) {
        self.emit(GroupEvent::Leaving(partitions.clone()));
        let deadline = Instant::now() + HANDOVER_TIMEOUT;
        while !self.state().leaving
            && let Some(wait) = deadline.checked_duration_since(Instant::now())
            && !self.execute_commands(consumer, wait)
        {}
    }
}

impl Borrow<ErrorContext> for MemberContext {
    fn borrow(&self) -> &ErrorContext {
        &self.errors
    }
}

impl ClientContext for MemberContext {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.errors.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.errors.error(error, reason);
    }
}

impl ConsumerContext for MemberContext {
    /// Reports an assignment or a revocation to the loader. librdkafka tracks the group's assignment separately
    /// from the partitions that it fetches, so it is given an empty list to fetch.
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        change: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let mut partitions = ByTopic::<Vec<Partition>>::new();
        for element in list.elements() {
            partitions
                .entry(element.topic().into())
                .or_default()
                .push(element.partition().into());
        }
        for of_topic in partitions.values_mut() {
            of_topic.sort_unstable();
        }
        let empty = TopicPartitionList::new();
        let acknowledged = if change == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            let acknowledged = consumer.incremental_assign(&empty);
            let assign = |(topic, partitions): (String, Vec<_>)| {
                let mut state = self.state();
                let epochs = state.epochs.entry(topic.clone()).or_default();
                (
                    topic,
                    partitions.into_iter().map(|p| epochs.assign(p)).collect(),
                )
            };
            self.emit(GroupEvent::Assigned(
                partitions.into_iter().map(assign).collect(),
            ));
            acknowledged
        } else {
            if !consumer.assignment_lost() {
                self.hand_over(consumer, &partitions);
            }
            for (topic, partitions) in &partitions {
                if let Some(epochs) = self.state().epochs.get_mut(topic) {
                    for &partition in partitions {
                        epochs.revoke(partition);
                    }
                }
            }
            self.emit(GroupEvent::Revoked(partitions));
            consumer.incremental_unassign(&empty)
        };
        if let Err(error) = acknowledged {
            let _ = self.events.send(GroupEvent::Failed(from_error(
                &error,
                "to follow a rebalance",
            )));
        }
    }
}
