//! `spec.errors` and `spec.recovery`: what a job does with messages that it cannot load, and how a user resumes
//! a halted partition.

use routineload_core::{
    Fault, Reason,
    config::{
        self,
        plan::{ErrorBudget, WHOLE},
    },
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{rules, units::Span};

const DEFAULT_MAX_BAD_ROWS: u32 = 100;
const DEFAULT_MAX_BAD_RATIO: f64 = 0.1;
/// The default for `errors.holdFor`. Added to the default batch interval, it stays under the default `maxLag`.
const DEFAULT_HOLD_FOR: Span = Span::seconds(45);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rules::rule(
        "(has(self.onBadRow) && self.onBadRow == 'DeadLetter') == has(self.deadLetterTopic)",
        "onBadRow: DeadLetter and deadLetterTopic go together: set both or neither",
    ),
    rules::rule(
        "has(self.deadLetterTopic) || !has(self.deadLetterCompression)",
        "deadLetterCompression needs deadLetterTopic",
    ),
    rules::rule(
        "(has(self.onBadRow) && self.onBadRow != 'Halt') || !(has(self.maxBadRows) || has(self.maxBadRatio) || has(self.holdFor))",
        "maxBadRows, maxBadRatio and holdFor need onBadRow: Skip or DeadLetter",
    ),
]))]
pub struct Errors {
    /// What to do with a message that cannot become a row. Halt stops its partition and names
    /// the offset in status.halted, while the other partitions go on. Skip passes over it, and counts
    /// it in status.leftOut.skipped. DeadLetter writes it to deadLetterTopic, and goes on.
    #[serde(default)]
    pub on_bad_row: OnBadRow,

    /// The topic for onBadRow: DeadLetter, on the job's own brokers. It must exist. Jobs may share one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(min = 1, max = 249),
        extend("x-kubernetes-validations" = [rules::kafka_name()])
    )]
    pub dead_letter_topic: Option<String>,

    /// How dead letters are compressed, for a service that takes only some codecs. If unset, Lz4.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dead_letter_compression: Option<DeadLetterCompression>,

    /// How many bad messages a partition may pass over beyond the share that maxBadRatio allows,
    /// and so how many in a row. One more halts it as TooManyBadRows. If unset, 100.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub max_bad_rows: Option<i64>,

    /// The share of a partition's messages that may be bad for good. 0 makes maxBadRows a count
    /// for the job's whole life, and 1 lifts both limits. If unset, 0.1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 1))]
    pub max_bad_ratio: Option<f64>,

    /// How long a batch is retried when the warehouse rejects all of its rows for a cause that
    /// may pass, such as a missing table partition. Then they count as bad rows. If unset, 45s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [rules::duration("0s", "24h")]))]
    pub hold_for: Option<Span>,

    /// What to do when Kafka's retention has deleted messages that were not yet loaded. Halt stops
    /// the partition and names the range. Skip goes on, and counts them in status.leftOut.lost.
    #[serde(default)]
    pub on_lost_messages: OnLostMessages,

    /// What to do when the topic was deleted and made again. Halt stalls the job. Restart loads
    /// the new topic from its beginning. A mirror on another cluster looks like a new topic too.
    #[serde(default)]
    pub on_topic_recreated: OnTopicRecreated,

    /// Messages that are never loaded, even by a replay: the way past a bad row or a lost range.
    /// Entries that the job has passed can be removed, but audit then cannot verify their offsets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub skip: Vec<SkipRange>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnBadRow {
    #[default]
    Halt,
    Skip,
    DeadLetter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeadLetterCompression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl DeadLetterCompression {
    /// Kafka's `compression.type`.
    fn codec(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnLostMessages {
    #[default]
    Halt,
    Skip,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnTopicRecreated {
    #[default]
    Halt,
    Restart,
}

/// A run of offsets in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rules::rule(
    "!has(self.to) || self.to >= self.from",
    "to must not be below from",
)]))]
pub struct SkipRange {
    /// The partition's topic. A job with several topics needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 249))]
    pub topic: Option<String>,
    /// The partition's number.
    #[schemars(range(min = 0))]
    pub partition: i32,

    /// The first offset to skip.
    #[schemars(range(min = 0))]
    pub from: i64,

    /// The last offset to skip. If unset, only `from` is skipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<i64>,

    /// The topic's id, as the halt and status.start.topicId give it. The entry then never applies to
    /// a recreated topic. Without it, under onTopicRecreated: Restart, an entry applies only if it was
    /// added after the job had started on this topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub topic_id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recovery {
    /// Answers to RangeInDoubt: how loads ended that the warehouse has forgotten. A wrong answer
    /// loses or doubles the batch's rows, so look in the table first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 256),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["label"])
    )]
    pub batches: Vec<BatchOutcome>,

    /// Answers to OffsetReset and OffsetBeyondEnd: where those partitions go on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub offsets: Vec<Resume>,
}

/// How one load ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BatchOutcome {
    /// The load's label, from the message in status.halted.
    #[schemars(length(min = 1, max = 128))]
    pub label: String,

    /// Committed if its rows are in the table: the job goes on after them. Aborted if they are
    /// not: the job loads them again.
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    Committed,
    Aborted,
}

/// Where one halted partition goes on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Resume {
    /// The partition's topic. A job with several topics needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 249))]
    pub topic: Option<String>,
    /// The partition's number.
    #[schemars(range(min = 0))]
    pub partition: i32,

    /// The offset named in status.halted. The entry answers that halt, and none that begins later.
    #[schemars(range(min = 0))]
    pub halted_at: i64,

    /// The next offset to load.
    #[schemars(range(min = 0))]
    pub resume_at: i64,

    /// Needed only if status.halted gives one: for a halt at an offset that an older entry names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub halt_id: Option<String>,
}

impl Errors {
    /// Converts `spec.errors`, but for `skip`, whose entries belong to their topics. `reads` says whether
    /// the job names a topic as its source.
    pub(super) fn plan(
        &self,
        reads: impl Fn(&str) -> bool,
    ) -> Result<config::plan::ErrorPolicy, Fault> {
        Ok(config::plan::ErrorPolicy {
            on_bad_row: self.plan_bad_rows(reads)?,
            skip_lost_messages: self.on_lost_messages == OnLostMessages::Skip,
            restart_on_new_topic: self.on_topic_recreated == OnTopicRecreated::Restart,
            dead_letter_compression: self.dead_letter_compression.map(|c| c.codec().into()),
            ..config::plan::ErrorPolicy::default()
        })
    }

    /// Converts `onBadRow` and its error budget. Fails if dead letters would go back to the job's own topic.
    fn plan_bad_rows(&self, reads: impl Fn(&str) -> bool) -> Result<config::plan::OnBadRow, Fault> {
        let ratio = self.max_bad_ratio.unwrap_or(DEFAULT_MAX_BAD_RATIO);
        let rows = self.max_bad_rows.unwrap_or(DEFAULT_MAX_BAD_ROWS.into());
        let budget = ErrorBudget {
            rows: rows.try_into().unwrap_or(0),
            share: (ratio * WHOLE as f64).round() as u64,
            hold_for: self.hold_for.unwrap_or(DEFAULT_HOLD_FOR).0,
        };
        match (self.on_bad_row, &self.dead_letter_topic) {
            (OnBadRow::Halt, _) => Ok(config::plan::OnBadRow::Halt),
            (OnBadRow::Skip, _) => Ok(config::plan::OnBadRow::Skip(budget)),
            (OnBadRow::DeadLetter, Some(topic)) if !reads(topic) => {
                let topic = topic.clone();
                Ok(config::plan::OnBadRow::DeadLetter { topic, budget })
            }
            (OnBadRow::DeadLetter, _) => Err(Fault::new(
                Reason::InvalidSpec,
                "spec.errors.deadLetterTopic: must name a topic other than source.topic",
            )),
        }
    }
}

impl Recovery {
    /// Converts `spec.recovery`, but for `offsets`, whose entries belong to their topics.
    pub(super) fn plan(&self) -> config::plan::Recovery {
        let batches = self.batches.iter().map(|batch| {
            let outcome = match batch.outcome {
                Outcome::Committed => config::plan::TxnOutcome::Committed,
                Outcome::Aborted => config::plan::TxnOutcome::Aborted,
            };
            (batch.label.clone(), outcome)
        });
        config::plan::Recovery {
            batches: batches.collect(),
            offsets: Vec::new(),
        }
    }
}
