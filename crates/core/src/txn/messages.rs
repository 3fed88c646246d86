//! The coordinator's interface to its driver, for every step of the flow: [`Event`]s come in and
//! [`Effect`]s go out.

use std::collections::{BTreeMap, BTreeSet};

use super::{DlqStatus, FencingToken, LoadResult, in_doubt::ResolvedBy};
use crate::{
    Fault, Offset, OffsetRange, Partition, Reason, TableKey, Watermarks,
    bad_rows::dlq_index::DlqSequence,
    checkpoint::marker::{BudgetUsed, LeftOutCounts, TableProgress},
    config::plan::{ErrorBudget, TxnOutcome},
    topic::CommittedOffset,
    warehouse::{LabelQuery, LabelQueryResult, Txn, TxnState},
    wire::report::Reject,
};

/// Identifies a batch within one coordinator. A later batch has a greater id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BatchId(pub(super) u64);

/// A partition that may start a batch now, and the limits on that batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ready {
    pub partition: Partition,
    /// The offset at which the batch must start.
    pub next: Offset,
    /// The offset at or before which the batch must end.
    pub stop_at: Option<Offset>,
    /// Whether the batch must hold no other partition.
    pub alone: bool,
    /// Whether the batch is due at once. Backpressure from the warehouse still delays it.
    pub urgent: bool,
}

/// An input to the coordinator: a change of assignment, or the answer to an [`Effect`].
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a batch has only a few events")]
pub enum Event {
    /// The consumer group has assigned these partitions to this loader.
    Assigned(Vec<FencingToken>),
    /// These partitions are about to be revoked, so their batches should finish.
    /// [`super::TxnCoordinator::has_released`] reports when they have.
    Leaving(Vec<Partition>),
    /// This loader no longer owns these partitions.
    Revoked(Vec<Partition>),
    /// Answers [`Effect::ReadMarkers`]. A partition with no committed offset is absent from the map.
    MarkersRead(
        Vec<FencingToken>,
        Result<BTreeMap<Partition, CommittedOffset>, Fault>,
    ),
    /// Answers [`Effect::WriteMarkers`]. After an error, any part of the write may have been stored.
    MarkersWritten(Result<(), Fault>),
    /// The result of a watermark poll, which must come from the job's own topic and not a recreated
    /// one. Each token and offset is what [`super::TxnCoordinator::positions`] returned before the poll
    /// began.
    Watermarks(Vec<(FencingToken, Offset, Watermarks)>),
    /// Answers [`Effect::Load`].
    Loaded(BatchId, Streamed, LoadResult),
    /// Answers [`Effect::Commit`] and [`Effect::Abort`].
    TxnState(BatchId, Result<TxnState, Fault>),
    /// Answers [`Effect::QueryLabel`].
    LabelQueried(BatchId, Result<LabelQueryResult, Fault>),
}

/// An action for the driver to carry out.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Fetch these partitions' committed offsets. Answered by [`Event::MarkersRead`].
    ReadMarkers(Vec<FencingToken>),
    /// Commit these offsets, if every token is still valid. Answered by [`Event::MarkersWritten`].
    WriteMarkers(Vec<(FencingToken, CommittedOffset)>),
    /// Stream a batch's rows to the warehouse. Answered by [`Event::Loaded`].
    Load(LoadOrder),
    /// End a running load early, with the rows that it has sent so far. Needs no answer of its own.
    CutShort(BatchId),
    /// Interrupt a running load, whose rows are no longer wanted. Needs no answer of its own.
    Cancel(BatchId),
    /// Commit a prepared transaction. Answered by [`Event::TxnState`].
    Commit(BatchId, Txn),
    /// Abort a transaction and read its state. Answered by [`Event::TxnState`].
    Abort(BatchId, Txn),
    /// Look in the table for the rows of an in-doubt transaction. Answered by [`Event::LabelQueried`].
    QueryLabel(BatchId, LabelQuery),
    /// Release the slot of a batch from [`super::TxnCoordinator::begin`], which no longer has an open
    /// transaction. Without a fault, the batch was committed. Needs no answer.
    Finished(BatchId, Option<Fault>),
    /// Report something to the user. Needs no answer.
    Notify(Notice),
}

/// Something that the driver should log or report.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    /// An in-doubt transaction was resolved.
    Recovered {
        label: String,
        ranges: Vec<OffsetRange>,
        outcome: TxnOutcome,
        resolved_by: ResolvedBy,
    },
    /// Under `AtLeastOnce`, a previous owner committed this batch but not its offsets, so its rows are
    /// loaded again.
    LoadsAgain { label: String },
    /// A fault whose handling is [`crate::Handling::Warn`].
    Warning(Fault),
    /// Retention deleted these offsets before they were loaded, and the spec says to skip them.
    Lost(OffsetRange),
}

/// The result of bisecting a batch in which the warehouse rejected rows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bisected {
    /// For each partition, the offset below which every message is known to be good or bad.
    pub to: BTreeMap<Partition, Offset>,
    /// The bad messages, in offset order within each partition.
    pub bad: Vec<Reject>,
    /// Whether every row was rejected, for reasons that may lie with the table and not with the rows.
    pub all_rejected: bool,
}

/// A partition's error budget and DLQ sequence at the start of a batch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BadRowState {
    pub budget_used: BudgetUsed,
    /// The sequence of the partition's next dead letter, if this batch may write dead letters.
    pub sequence: Option<DlqSequence>,
}

/// Everything that the driver needs to stream one batch.
#[derive(Clone, Debug, PartialEq)]
pub struct LoadOrder {
    pub batch: BatchId,
    pub label: String,
    pub ranges: Vec<OffsetRange>,
    /// The highest leader epoch that was read of each partition, where that is known.
    pub leader_epochs: BTreeMap<Partition, i32>,
    /// The entries of `errors.skip` that apply to these partitions.
    pub skip: Vec<OffsetRange>,
    /// A limit on the batch's bytes below the job's own, set once the warehouse has refused a batch as
    /// too large.
    pub byte_cap: Option<u64>,
    /// Messages that the warehouse rejected in an earlier attempt. They are bad rows, and must not be
    /// sent again.
    pub known_bad: Vec<Reject>,
    pub bad_row_states: BTreeMap<Partition, BadRowState>,
    /// In a topic whose messages are routed: what was loaded before the routes were edited. The driver
    /// must pass over those messages. See [`crate::checkpoint::stored_routes::EarlierRoutes`].
    pub earlier: BTreeMap<Partition, Vec<TableProgress>>,
}

/// What a load read from Kafka and sent, whether or not the load then succeeded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Streamed {
    pub reached: BTreeMap<Partition, Reached>,
    pub stops: Vec<Stop>,
    /// Partitions from which nothing could be fetched. They are retried later, and the batch continues
    /// without them.
    pub unread: Vec<(Partition, Fault)>,
    /// Those of them whose leader epochs show that the log was truncated, and where.
    pub truncated_to: BTreeMap<Partition, Offset>,
    /// Bytes of message values.
    pub bytes: u64,
    /// The bad rows that the driver found with dry runs. If the warehouse rejected rows and this is
    /// `None`, the coordinator finds them by loading ever smaller batches.
    pub bisected: Option<Bisected>,
    /// How many dry runs the bisection sent under the batch's label.
    pub dry_runs: u64,
    pub dlq: DlqStatus,
    /// For a shared read: each table that has messages in the ranges, and the partitions that hold them.
    pub tables: BTreeMap<TableKey, BTreeSet<Partition>>,
}

/// How far a load got in one partition.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reached {
    /// The first offset that was not handled. Every offset below it was sent, was left out as the spec
    /// says, or holds no message.
    pub end: Offset,
    /// The leader epoch of the last record batch, if everything below `end` was read and it is known.
    pub leader_epoch: Option<i32>,
    /// How many messages produced rows.
    pub sent: u64,
    /// The offset of the last message that produced rows.
    pub last_sent: Offset,
    pub left_out: LeftOutCounts,
    /// The state of the error budget at `end`.
    pub budget_used: BudgetUsed,
}

/// A message that cannot be loaded or skipped. Its partition loads up to the message, and halts there.
#[derive(Clone, Debug, PartialEq)]
pub struct Stop {
    pub partition: Partition,
    pub offset: Offset,
    pub fault: Fault,
}

impl Stop {
    /// A halt that skipping `range` would end.
    fn skippable(reason: Reason, cause: impl std::fmt::Display, range: OffsetRange) -> Self {
        Self {
            partition: range.partition,
            offset: range.start,
            fault: Fault::skippable(reason, cause, range),
        }
    }

    /// A halt at a bad row.
    pub fn bad_row(partition: Partition, offset: Offset, reason: &str) -> Self {
        let range = OffsetRange::one(partition, offset);
        let cause = format_args!("{range} cannot be loaded: {reason}");
        Self::skippable(Reason::BadRow, cause, range)
    }

    /// A halt at a record batch that cannot be unpacked.
    pub fn unreadable(batch: OffsetRange, cause: &Fault) -> Self {
        let cause = format_args!(
            "the record batch of {batch} cannot be unpacked: {}",
            cause.message
        );
        Self::skippable(Reason::UnreadableRecordBatch, cause, batch)
    }

    /// A halt at a bad row that would exceed the error budget.
    pub fn over_limit(
        budget: &ErrorBudget,
        partition: Partition,
        offset: Offset,
        reason: &str,
    ) -> Self {
        let message = format_args!(
            "partition {partition} is held at offset {offset}, since it has more bad rows than \
             errors.maxBadRows ({}) and errors.maxBadRatio allow: {reason}",
            budget.rows
        );
        Self::skippable(
            Reason::TooManyBadRows,
            message,
            OffsetRange::one(partition, offset),
        )
    }
}
