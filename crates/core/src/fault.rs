//! The error type, and the one table of errors: how each is handled, and what the user can do.
//!
//! The Kafka, warehouse and Kubernetes clients only map an error's text or code to a [`Reason`].
//! Status, Events, logs and metrics all use the reasons' names.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::OffsetRange;

/// What a job does about a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handling {
    /// Retry with capped, jittered backoff.
    Retry,
    /// Retry later, and apply backpressure: all jobs on the target load less often.
    BackOff,
    /// Retry with a part of the batch, down to the one message at fault.
    Split,
    /// Nothing loads until someone fixes the cause. The job keeps checking, and resumes by itself.
    Stall,
    /// One partition stops, and the others continue.
    Halt,
    /// Loading continues, but the table may not hold what its user expects. Status reports the warning.
    Warn,
}

/// Defines [`Reason`] from rows of `Name: Handling, "advice";`.
macro_rules! reasons {
    ($($name:ident: $handling:ident, $advice:literal;)*) => {
        /// The kind of a fault. Users see these names, so they must not change.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Reason {
            $($name,)*
            /// An unclassified error. A reason from a newer release is also read as this.
            #[serde(other)]
            Unknown,
        }

        impl Reason {
            pub const ALL: &[Reason] = &[$(Reason::$name,)* Reason::Unknown];

            pub fn name(self) -> &'static str {
                match self {
                    $(Reason::$name => stringify!($name),)*
                    Reason::Unknown => "Unknown",
                }
            }

            pub fn handling(self) -> Handling {
                match self {
                    $(Reason::$name => Handling::$handling,)*
                    Reason::Unknown => Handling::Retry,
                }
            }

            /// What the user can do, in sentences that follow the fault's message.
            pub fn advice(self) -> &'static str {
                match self {
                    $(Reason::$name => $advice,)*
                    Reason::Unknown => "The job retries and loses nothing; if the error persists, report this message.",
                }
            }
        }
    };
}

reasons! {
    // The resources
    InvalidSpec: Stall, "Correct the spec.";
    TargetNotFound: Stall, "Create the LoadTarget, or correct target.name if the job has not started.";
    NamespaceNotAllowed: Stall, "Ask the LoadTarget's owner to admit this namespace in its namespaceSelector.";
    SecretNotFound: Stall, "Create the Secret, or correct its name.";
    SecretInvalid: Stall, "Correct the Secret; `kubectl explain` on the field that names it lists its keys.";
    NameTaken: Stall, "Delete that object, or apply the job again under another name.";
    PodsNotReady: Retry, "Look at the loader pods and their events with kubectl describe.";
    KubernetesRefused: Retry, "Check the operator's roles and the namespace's admission policies.";

    // Kafka
    KafkaUnreachable: Retry, "Check source.brokers, the brokers' advertised listeners and the network.";
    KafkaBusy: Retry, "Kafka is moving a leader or coordinator; no action is needed.";
    PartitionOffline: Retry, "Start a broker that holds an in-sync replica; the other partitions keep loading.";
    Rebalancing: Retry, "A consumer group rebalance is in progress; no action is needed.";
    KafkaTlsFailed: Stall, "Correct source.tls or its Secrets.";
    KafkaLoginRefused: Stall, "Correct source.sasl, or put the right login in its Secret.";
    KafkaAccessDenied: Stall, "Grant the job's Kafka user that ACL.";
    TokenEndpointUnreachable: Retry, "Check source.sasl.oauth.tokenUrl and the network.";
    TokenRefused: Stall, "Correct source.sasl.oauth, or put the right clientId and clientSecret in the Secret.";
    KdcUnreachable: Retry, "Check the kdcs in source.sasl.kerberos, and the network.";
    KerberosRefused: Stall, "Correct source.sasl.kerberos, or put a current keytab in the Secret.";
    StsUnreachable: Retry, "Check source.sasl.aws.stsUrl and the network.";
    AwsRoleRefused: Stall, "Correct source.sasl.aws, the keys in the Secret, or the role's trust policy.";
    ServiceAccountUnusable: Stall, "Create the ServiceAccount that podTemplate.serviceAccountName names, and allow requests for its token.";
    KafkaRefusedSettings: Stall, "Correct source.properties, or the broker setting that the error names.";
    KafkaDataUnreadable: Retry, "If the error persists, check the broker's log for a corrupt segment.";
    OffsetOutOfRange: Retry, "The partition's watermarks are checked next, and it halts if messages were lost.";
    TopicNotFound: Stall, "Create the topic, or correct source.topic if the job has not started.";
    NoRoute: Stall, "Add a route for it to routing.routes, with a table or with ignore: true.";
    RoutingChanged: Stall, "Undo the edit, and make it again once no table is behind.";
    TopicDeleted: Stall, "If it is gone for good, add a route for it with ignore: true, or leave it out of the job's topics.";
    TopicRecreated: Stall, "For a new topic, set errors.onTopicRecreated: Restart to load it from its beginning. For a mirror that doubles rows: put source.brokers back, suspend the job, and start a new job on the mirror.";
    GroupInUse: Stall, "Stop the other consumer, or if this job has not started, give it a source.groupId of its own.";
    GroupHasOtherDestination: Stall, "If this job has not started, give it a source.groupId of its own. Or delete the group, if its job is gone for good.";
    GroupHasOtherRange: Stall, "If this job has not started, give it a source.groupId of its own. Otherwise undo the edit, and load the other range with a new job.";
    ReplayWaiting: Retry, "The operator stops the loaders itself; under routineload run, stop the job's other processes.";
    TimeNotReached: Stall, "Correct the time, or wait: the job continues by itself once that time has passed.";
    OffsetsMissing: Stall, "Find the last loaded offsets in the table, then delete the job and apply it again with source.startOffsets. Offsets from another Kafka cluster are not valid in a mirror.";
    StartGroupUnusable: Stall, "source.startFromGroup must name a consumer group that has offsets and no members. A job's group is in its status.groupId.";
    DuplicateJob: Stall, "Set source.startFromGroup to continue where that job stopped, or source.allowDuplicateRows: true to load the rows again.";
    StatusUnreadable: Stall, "Run the release that wrote it, or a newer one.";
    ConfigUnreadable: Stall, "Run the loaders with the operator's release.";
    MarkerUnreadable: Stall, "Run the release that wrote it, or a newer one.";
    DeadLettersRefused: Stall, "Create errors.deadLetterTopic with cleanup.policy=delete, and grant Write and Describe on it.";
    LetterUnreadable: Stall, "Run the release that wrote it, or a newer one.";

    // The schema registry
    RegistryUnreachable: Retry, "Check format.registry.url and the network.";
    RegistryRefused: Stall, "Correct format.registry, or allow its user to read schemas.";
    SchemaInvalid: Stall, "Correct format.schema, or the ConfigMap that it names.";

    // The warehouse
    WarehouseUnreachable: Retry, "Check the network, and the LoadTarget's frontends, which take the HTTP port (8030 by default).";
    WarehouseTlsFailed: Stall, "Correct the LoadTarget's tls.caSecretRef, or the server's certificate.";
    QueryPortNotAllowed: Stall, "Set the LoadTarget's tls.queryPort, or add QueryPort to its tls.allowPlain if the network between is trusted.";
    BackendUnreachable: Retry, "Other backends are tried; loaders must reach each backend's HTTP port, directly or by the LoadTarget's addressMap.";
    LoadNotAnswered: Retry, "The batch is loaded again, on another backend if there is one; if the error persists, check that backend and any proxy in front of it.";
    NoBackendAlive: Retry, "Start a backend.";
    WarehouseBusy: Retry, "This is usually temporary; no action is needed.";
    TransactionAborted: Retry, "The batch is loaded again.";
    TooManyVersions: BackOff, "Compaction is behind, so jobs load less often; raise batch.maxInterval or add backends.";
    WarehouseOutOfMemory: BackOff, "Jobs load less often; lower batch.maxBytes or give the backends more memory.";
    TooManyTransactions: BackOff, "Jobs load less often; lower the LoadTarget's slots or raise max_running_txn_num_per_db.";
    WarehouseOverloaded: BackOff, "Jobs load less often; lower the LoadTarget's slots or add backends.";
    BatchTooLarge: Split, "The batch is split; lower batch.maxBytes to avoid the retries.";
    RowsRejected: Split, "The batch is bisected to find the rejected messages.";
    AllRowsRejected: Retry, "The rows are retried for errors.holdFor, and then count as bad rows.";
    WrongEngine: Stall, "Correct the LoadTarget's engine, or its frontends.";
    LoginRefused: Stall, "Put the right username and password in the Secret that target.secretRef names.";
    WarehouseAccessDenied: Stall, "Grant the user the privilege that the error names.";
    DatabaseNotFound: Stall, "Create the database, or correct target.database if the job has not started.";
    TableNotFound: Stall, "Create the table, or correct target.table if the job has not started.";
    TableMismatch: Stall, "Change the job's columns or the table so that they match.";
    TableDropped: Stall, "Recover the table. Or set spec.replay from Earliest, and the job creates it again from what Kafka still holds.";
    SchemaChangeRunning: Retry, "The table's rows load once it has finished; no action is needed.";
    SchemaChangeRefused: Stall, "Correct spec.schema, or make the change by hand; the job then continues by itself.";
    OptionNotSupported: Stall, "Remove that option from the job, or upgrade the warehouse.";
    TimeZoneUnknown: Stall, "Set load.timeZone, or let loaders reach the LoadTarget's queryPort.";
    TableHasNoPartition: Retry, "Add a partition to the table.";
    QuotaExceeded: Stall, "Raise the database's quota, or free space.";
    TwoPhaseCommitRefused: Stall, "This table cannot take exactly-once loads; set delivery: AtLeastOnce, which a unique-key table makes harmless.";
    GroupCommitForced: Stall, "Turn group commit off for this table: it drops the label that each load is tracked by.";
    HeadersTooLarge: Stall, "Shorten the job's column list and expressions, or raise the server's header limit.";

    // Halts of one partition. The fault's message gives the exact edit; see also `Fault::skippable`.
    BadRow: Halt, "If the table or the mapping is at fault, fix it, and the partition continues by itself. errors.onBadRow: DeadLetter sets such messages aside, in an existing errors.deadLetterTopic.";
    TooManyBadRows: Halt, "Fix the table or the mapping, or raise errors.maxBadRows.";
    MessagesLost: Halt, "They can come only from another copy of the data. Raise the topic's retention, so that no more are lost.";
    RangeInDoubt: Halt, "Look in the table, then give the batch's outcome in recovery.batches.";
    OffsetBeyondEnd: Halt, "Set the offset to resume at in recovery.offsets.";
    OffsetReset: Halt, "Set the offset to resume at in recovery.offsets.";
    UnknownField: Halt, "Add the column to the table, and the job continues by itself; or set schema.onNewField: Ignore.";
    SchemaChangeNeeded: Halt, "The job continues by itself once the spec or the table is changed.";
    DeleteHasNoValues: Halt, "Have the source send whole old rows (in PostgreSQL, REPLICA IDENTITY FULL) and set format.beforeImages: Full, or use deletes: Apply or Ignore.";
    OtherSourceTable: Halt, "Name the table to load in select, such as {path: $$.table, in: [orders]}.";
    TooManyTablesBehind: Halt, "Fix the tables that status.tables lists, and the partition continues by itself.";
    TooManyTables: Halt, "Add routes that ignore or merge some of them, or divide the tables among several jobs.";
    UnreadableRecordBatch: Halt, "Have a healthy replica lead the partition.";

    // Warnings
    SeveralSourceTables: Warn, "Name the tables to load in select.";
    SchemaUnknown: Warn, "Let loaders reach the LoadTarget's queryPort.";
    DeletesAtRisk: Warn, "Set tombstones: Delete, and keep the topic's delete.retention.ms above the job's longest lag.";
    DeletesMayBeLost: Warn, "Deleted rows may have stayed in the table. To be sure, suspend the job, empty the table, and resume it with spec.replay from Earliest.";
    RowsMayBeDoubled: Warn, "Run routineload audit on that partition, and delete the rows that it finds twice.";
    ChangesUnordered: Warn, "Name the key in the connector's message.key.columns, or use a topic of one partition. Then compare the table with its source.";
    OlderRowsLackValues: Warn, "If it is NOT NULL in the source, UPDATE the rows where it is null to the source's default. Otherwise have the connector snapshot the table again.";
    TableRecreated: Warn, "To load them again, suspend the job, empty the table, and resume it with spec.replay from Earliest.";
    OverlappingJob: Warn, "Those rows load twice, or replace newer ones in a unique-key table. Set source.allowDuplicateRows: true if that is intended.";
}

impl Reason {
    /// The reason that status calls `name`.
    pub fn named(name: &str) -> Self {
        let found = Self::ALL.iter().find(|known| known.name() == name);
        found.copied().unwrap_or(Self::Unknown)
    }

    /// Whether an entry in `errors.skip` can fix a halt with this reason.
    pub fn is_skippable(self) -> bool {
        matches!(
            self,
            Self::BadRow | Self::TooManyBadRows | Self::MessagesLost | Self::UnreadableRecordBatch
        )
    }

    /// Whether a warning with this reason is about rows that are already in the table, which no edit of the job corrects.
    pub fn is_about_loaded_rows(self) -> bool {
        matches!(
            self,
            Self::RowsMayBeDoubled | Self::OlderRowsLackValues | Self::ChangesUnordered
        )
    }

    /// Whether a fault with this reason can concern one of a job's topics or tables, and leave the
    /// others loading.
    pub fn concerns_one_table(self) -> bool {
        self.handling() == Handling::Halt
            || matches!(
                self,
                Self::InvalidSpec
                    | Self::KafkaAccessDenied
                    | Self::TopicNotFound
                    | Self::NoRoute
                    | Self::RoutingChanged
                    | Self::TopicDeleted
                    | Self::TopicRecreated
                    | Self::GroupHasOtherDestination
                    | Self::OffsetsMissing
                    | Self::MarkerUnreadable
                    | Self::AllRowsRejected
                    | Self::WarehouseAccessDenied
                    | Self::TableNotFound
                    | Self::TableMismatch
                    | Self::TableDropped
                    | Self::SchemaChangeRunning
                    | Self::SchemaChangeRefused
                    | Self::OptionNotSupported
                    | Self::TableHasNoPartition
                    | Self::TwoPhaseCommitRefused
                    | Self::GroupCommitForced
                    | Self::HeadersTooLarge
            )
    }
}

/// The longest message of a fault. It leaves room for the advice within an Event's 1 kB note.
const MAX_MESSAGE_BYTES: usize = 800;

/// The longest advice of a fault's own, and the most that it and the message take together.
const MAX_ADVICE_BYTES: usize = 600;
const MAX_TEXT_BYTES: usize = 940;

/// The longest message of a skippable halt. It leaves room for a table's or a topic's name before it.
const MAX_SKIPPABLE_BYTES: usize = 720;

/// An error: a reason that determines its handling, and a message for the user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub struct Fault {
    pub reason: Reason,
    /// The cause, on one line.
    pub message: String,
    /// What the user can do, if that is more specific than the reason's advice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "advice")]
    pub own_advice: Option<Box<str>>,
    /// Facts about the error that code may act on. A heartbeat does not carry them.
    #[serde(skip)]
    pub detail: Detail,
}

/// The typed part of a [`Fault`]. The message is for people, and is never parsed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    #[default]
    None,
    /// The error code that librdkafka or a broker returned.
    KafkaCode(i32),
    /// The consumer group has a member with this client id, which is not one of the job's loaders.
    GroupMember { client_id: String },
    /// Doris in cloud mode: the load names no compute group, and its user has no default one.
    NoComputeGroup,
    /// Doris cannot read the load's format, which in older releases includes compressed JSON.
    UnsupportedLoadFormat,
    /// Doris names the update mode `UPDATE_FLEXIBLE_COLUMNS` in its error, so the backend supports that mode.
    NamesFlexibleUpdateMode,
    /// This Doris release aborts a transaction only by its id, and the request gave a label.
    TxnIdRequired,
    /// Doris in cloud mode knows no transaction with this label.
    LabelNotFound { label: Box<str> },
    /// The clause of an `ALTER TABLE` that would fix the fault, and that only the user may decide to run. The
    /// statement is to follow the fault's own advice.
    AlterClause(Box<str>),
    /// The cause of a halt, and the offsets that `errors.skip` must name to end it.
    Skippable(Box<(String, OffsetRange)>),
}

impl Fault {
    pub fn new(reason: Reason, message: impl fmt::Display) -> Self {
        Self {
            reason,
            message: one_line(&message.to_string(), MAX_MESSAGE_BYTES),
            own_advice: None,
            detail: Detail::None,
        }
    }

    /// Replaces the reason's advice. The message is cut if both would not fit in an Event.
    pub fn with_advice(self, advice: impl fmt::Display) -> Self {
        let advice = one_line(&advice.to_string(), MAX_ADVICE_BYTES);
        Self {
            message: one_line(&self.message, MAX_TEXT_BYTES - advice.len()),
            own_advice: Some(advice.into()),
            ..self
        }
    }

    /// The same reason and advice, with another message.
    pub fn reworded(&self, message: impl fmt::Display) -> Self {
        let fault = Self::new(self.reason, message);
        match &self.own_advice {
            Some(advice) => fault.with_advice(advice),
            None => fault,
        }
    }

    /// A halt that skipping `range` would end. Its message has the cause, the fix that loses nothing, and
    /// last the entry for `errors.skip`.
    pub fn skippable(reason: Reason, cause: impl fmt::Display, range: OffsetRange) -> Self {
        let cause = one_line(&cause.to_string(), MAX_SKIPPABLE_BYTES);
        Self::new(reason, "")
            .with_detail(Detail::Skippable((cause, range).into()))
            .in_topic(None, None)
    }

    /// Puts the topic's name and id into a skippable halt's entry. With the id, the entry never applies to a
    /// recreated topic.
    pub fn in_topic(self, name: Option<&str>, id: Option<&str>) -> Self {
        let Detail::Skippable(skippable) = &self.detail else {
            return self;
        };
        let (cause, range) = &**skippable;
        let is_one = range.len() == 1;
        let fields = [
            name.map(|name| format!("topic: {name:?}")),
            Some(format!("partition: {}", range.partition)),
            Some(format!("from: {}", range.start)),
            Some(format!("to: {}", range.end - 1)),
            id.map(|id| format!("topicId: {id:?}")),
        ];
        let fixes = format!(
            "{} To go on without {}, keep any other errors.skip entries and add to the spec: {{errors: {{skip: [{{{}}}]}}}}",
            self.reason.advice(),
            if is_one { "that message" } else { "them" },
            fields.into_iter().flatten().collect::<Vec<_>>().join(", ")
        );
        let cause = one_line(cause, MAX_SKIPPABLE_BYTES.saturating_sub(fixes.len()));
        let message = format_args!("{}. {fixes}", cause.trim_end_matches('.'));
        Self::new(self.reason, message).with_detail(self.detail)
    }

    /// The advice that follows the message, unless the message ends with its own.
    pub fn advice(&self) -> Option<&str> {
        let of_reason = (!self.reason.is_skippable()).then(|| self.reason.advice());
        self.own_advice.as_deref().or(of_reason)
    }

    pub fn with_detail(self, detail: Detail) -> Self {
        Self { detail, ..self }
    }

    pub fn handling(&self) -> Handling {
        self.reason.handling()
    }
}

/// Prints the cause, and then the advice.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = self.message.trim_end_matches('.');
        match self.advice() {
            Some(advice) => write!(f, "{cause}. {advice}"),
            None => f.write_str(cause),
        }
    }
}

/// Makes untrusted text safe for a status field or a terminal: replaces control characters, and
/// truncates it to `max_bytes`.
pub fn one_line(text: &str, max_bytes: usize) -> String {
    let text = text.trim();
    let kept = &text[..text.floor_char_boundary(max_bytes)];
    let mut line = kept.replace(char::is_control, " ");
    if kept.len() < text.len() {
        line.push('…');
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_reads_as_cause_then_advice() {
        let fault = Fault::new(Reason::NoBackendAlive, "all 3 backends\nare down.");
        assert_eq!(
            fault.to_string(),
            "all 3 backends are down. Start a backend."
        );
    }

    #[test]
    fn a_skip_is_offered_once_and_last_and_is_never_cut() {
        let range = |end| OffsetRange {
            partition: 3.into(),
            start: 7,
            end,
        };
        let bad = Fault::skippable(Reason::BadRow, "offset 7 is bad.", range(8));
        assert_eq!(
            bad.in_topic(None, Some("id")).to_string(),
            "offset 7 is bad. If the table or the mapping is at fault, fix it, and the partition continues by itself. \
             errors.onBadRow: DeadLetter sets such messages aside, in an existing errors.deadLetterTopic. To go on without that message, \
             keep any other errors.skip entries and add to the spec: {errors: {skip: [{partition: 3, from: 7, to: 7, topicId: \"id\"}]}}"
        );
        let topic = "t".repeat(249);
        for &reason in Reason::ALL.iter().filter(|reason| reason.is_skippable()) {
            let long = Fault::skippable(reason, "é".repeat(5000), range(10));
            let text = long.in_topic(Some(&topic), Some("id")).to_string();
            assert!(
                text.starts_with("éé") && text.ends_with("from: 7, to: 9, topicId: \"id\"}]}}"),
                "{text}"
            );
            assert_eq!(text.matches("errors.skip").count(), 1);
        }
    }

    #[test]
    fn the_longest_fault_fits_in_an_event() {
        for &reason in Reason::ALL {
            let (long, fault) = ("é".repeat(5000), Fault::new(reason, ""));
            assert!(fault.reworded(&long).to_string().len() < 1024);
            assert!(fault.with_advice(&long).reworded(&long).to_string().len() < 1024);
        }
    }

    #[test]
    fn a_reason_from_a_newer_release_is_retried() {
        let reason: Reason = serde_json::from_str("\"NotInventedYet\"").unwrap();
        assert_eq!(reason.handling(), Handling::Retry);
    }
}
