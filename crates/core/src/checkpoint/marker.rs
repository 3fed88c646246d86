//! The marker: the checkpoint kept in the metadata string of a committed Kafka offset, as JSON.
//!
//! The committed offset is always the first one that is not known to be loaded, so losing a marker can
//! duplicate rows but never skip them.
//!
//! A reader stalls on an unknown version or field, and so never overwrites it. The first release
//! instead drops unknown fields of version 1. A marker with a later field is therefore written as
//! version 2, and as version 1 again once it has no such field.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{placeholder::Placeholder, versioned::read_versioned};
use crate::{
    Fault, Offset, Partition, TableKey,
    config::plan::Destination,
    topic::{CommittedOffset, ascii, fnv1a},
};

const NEWEST_VERSION: u32 = 2;
const PREFIX: &str = "{\"routineload\":";

/// One partition's state besides its offset: what it is loaded into, its unfinished batches, and its
/// counters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[expect(clippy::manual_non_exhaustive, reason = "`version` is there for serde")]
pub struct Marker {
    /// Accepts the version key when reading. [`Self::at`] computes the version to write.
    #[serde(rename = "routineload", skip_serializing, deserialize_with = "ignore")]
    version: (),
    /// The table that the partition is loaded into. See [`destination_name`].
    pub destination: String,
    /// The id of the topic that the offset belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<String>,
    /// The topic's partition count at the job's first start. A later partition with no committed offset
    /// is new, and has not lost its offset.
    pub partitions: i32,
    /// The commit intent of a batch that starts at the committed offset, and may or may not have been
    /// committed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<Pending>,
    /// The labels under which a transaction may be open, for the next owner to abort.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open: Vec<String>,
    /// The label of the latest committed batch whose rows carry their label.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "witness")]
    pub last_committed_label: Option<String>,
    /// The high watermark, if it was found below the committed offset. It is stored because the log
    /// soon grows past that offset again, which would hide the truncation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub truncated_to: Option<Offset>,
    #[serde(default, skip_serializing_if = "LeftOutCounts::is_zero")]
    pub left_out: LeftOutCounts,
    /// How much of the error budget recent bad rows have used.
    #[serde(default, skip_serializing_if = "BudgetUsed::is_zero")]
    #[serde(rename = "debt")]
    pub budget_used: BudgetUsed,
    /// The epoch that distinguishes the dead letters that count from those of failed attempts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "ledger")]
    pub dlq_epoch: Option<DlqEpoch>,
    /// The tokens of the latest replays, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replays: Vec<String>,
    /// The offset to which the latest replay moves the partition, once its pending batch is resolved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub move_to: Option<Offset>,
    /// The partition's range, if the job is a backfill.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extent: Option<Extent>,
    /// The entries of `errors.skip` that lie below this offset and have no topic id were written for an
    /// earlier topic, and do not apply. Needs version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stale_skips_below: Option<Offset>,
    /// The id that an entry in `recovery.offsets` must repeat to resume from `truncated_to`. Needs
    /// version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub halt_id: Option<String>,
    /// Whether rows of this partition have been committed. Only a job that creates its table records it,
    /// so as not to create one again that was dropped. Needs version 2.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_rows: bool,
    /// The progress of each table, if the job routes by message. Needs version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tables: Option<Box<TableOffsets>>,
    /// The highest leader epoch that was read of the partition. It must be cleared when the offset moves past
    /// messages that were not read. Kafka stores it in a field of its own, so it is no part of the JSON.
    #[serde(skip)]
    pub leader_epoch: Option<i32>,
}

/// The part of a marker that a job which routes by message adds. [`super::table_offsets`] explains it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TableOffsets {
    pub progress: TableProgress,
    /// What was loaded before the routes were edited, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<TableProgress>,
    /// The sum over all tables. The marker's own counts are of messages that have no table.
    #[serde(default, skip_serializing_if = "LeftOutCounts::is_zero")]
    pub left_out: LeftOutCounts,
    /// The error budgets that are most in use, by a digest of their table's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub budgets: BTreeMap<String, BudgetUsed>,
    /// The epoch in which the dead letters of all tables are numbered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dlq_epoch: Option<DlqEpoch>,
}

/// How far each table is loaded, under one version of the routes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TableProgress {
    /// The offset of every table that the fields below do not cover.
    pub position: Offset,
    /// Each table up to this one, in the order of their keys, is at this offset or beyond. The keys
    /// rise and the offsets fall.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub through: Vec<(TableKey, Offset)>,
    /// The tables that have a checkpoint of their own, which overrides the fields above.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub listed: BTreeMap<TableKey, TableCheckpoint>,
    /// The routes that the keys refer to. They are left out while all tables are at `position`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub routes: Option<StoredRoutes>,
}

/// One table's offset in a partition, and its unfinished batch. [`Marker`] describes the fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TableCheckpoint {
    pub offset: Offset,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<Pending>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub move_to: Option<Offset>,
}

/// A job's routes, as far as they decide which table a message belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StoredRoutes {
    /// A digest of the settings that find the value which a message is routed by.
    pub by: String,
    /// A digest of the list.
    pub digest: String,
    /// Each route's pattern and table, percent-encoded, and whether it has overrides. It is empty if
    /// it would take too much of the marker.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub list: Vec<(String, Option<String>, bool)>,
}

/// A marker as it is written. The version comes first, so that every version has the same prefix.
#[derive(Serialize)]
struct Versioned<'a> {
    routineload: u32,
    #[serde(flatten)]
    marker: &'a Marker,
}

fn ignore<'de, D: serde::Deserializer<'de>>(version: D) -> Result<(), D::Error> {
    u32::deserialize(version).map(drop)
}

/// A commit intent: a prepared transaction that its owner is about to commit, and all that the next
/// owner needs to resolve it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Pending {
    pub label: String,
    /// The warehouse's id of the transaction.
    pub txn: i64,
    /// The partition's offset if the batch was committed.
    pub end: Offset,
    /// The number of rows in the whole transaction, over all of its partitions.
    pub rows: u64,
    /// The column in which those rows carry the label, percent-encoded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub column: Option<String>,
    /// Whether the rows are whole-row upserts if the table has a unique key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub whole_rows: bool,
    /// What to add to the marker's `left_out` if the batch was committed.
    #[serde(default, skip_serializing_if = "LeftOutCounts::is_zero")]
    pub left_out: LeftOutCounts,
    /// The marker's `budget_used` if the batch was committed.
    #[serde(default, skip_serializing_if = "BudgetUsed::is_zero")]
    #[serde(rename = "debt")]
    pub budget_used: BudgetUsed,
}

/// Counts of the messages that a partition has moved past without loading them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct LeftOutCounts {
    /// Messages that the spec said to skip.
    pub skipped: u64,
    pub dead_lettered: u64,
    /// Offsets that retention deleted before they were loaded.
    pub lost: u64,
}

impl LeftOutCounts {
    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }
}

impl std::ops::AddAssign for LeftOutCounts {
    fn add_assign(&mut self, other: Self) {
        self.skipped += other.skipped;
        self.dead_lettered += other.dead_lettered;
        self.lost += other.lost;
    }
}

/// How much of a partition's error budget is in use: the level of the leaky bucket in
/// [`crate::bad_rows::budget`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BudgetUsed {
    /// The level at offset `at`, in millionths of a message.
    #[serde(rename = "owed")]
    pub(crate) level: u64,
    /// The offset after the last bad message.
    pub(crate) at: Offset,
}

impl BudgetUsed {
    pub fn is_zero(&self) -> bool {
        self.level == 0
    }
}

/// The scope in which a partition's dead letters are numbered and deduplicated. A new marker starts a
/// new epoch. See [`crate::bad_rows::dlq_index`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DlqEpoch {
    pub id: String,
    /// The DLQ topic. Duplicates are detected within one topic, so changing the topic starts a new
    /// epoch.
    pub topic: String,
    /// Increases with each owner of the partition.
    pub term: u64,
    /// The replays that have superseded dead letters. Needs version 2.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replayed: Vec<Replayed>,
}

/// A replay that went back over dead-lettered messages. See [`crate::bad_rows::replayed`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Replayed {
    /// The last term before the replay.
    pub term: u64,
    /// The first offset that was read again.
    pub from: Offset,
    /// The digests of the tables that were replayed, if only some of a mixed topic's were.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<String>,
    /// How many offsets the partition had lost to retention by then.
    pub lost: u64,
    /// Whether only some of those messages may have been read again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "inexact")]
    pub is_inexact: bool,
}

/// One partition's share of a backfill: the offsets `start..end`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Extent {
    pub start: Offset,
    pub end: Offset,
    /// The [`range_name`](super::backfill::range_name) of the backfill.
    pub of: String,
}

/// The FNV-1a hash of `text`, in 16 hex digits. It is stored, and so must never change.
pub fn digest(text: &str) -> String {
    format!("{:016x}", fnv1a(text))
}

/// A destination as markers name it: `target/database/table`, with each part percent-encoded.
pub fn destination_name(destination: &Destination) -> String {
    [
        &destination.target,
        &destination.database,
        &destination.table,
    ]
    .map(|part| ascii(part))
    .join("/")
}

impl Marker {
    /// A marker with no batches and no history.
    pub fn new(destination: String, topic_id: Option<String>, partitions: i32) -> Self {
        Self {
            version: (),
            destination,
            topic_id,
            partitions,
            pending: None,
            open: Vec::new(),
            last_committed_label: None,
            truncated_to: None,
            left_out: LeftOutCounts::default(),
            budget_used: BudgetUsed::default(),
            dlq_epoch: None,
            replays: Vec::new(),
            move_to: None,
            extent: None,
            stale_skips_below: None,
            halt_id: None,
            has_rows: false,
            tables: None,
            leader_epoch: None,
        }
    }

    /// The messages that the partition has moved past without loading them, over all of its tables.
    pub fn total_left_out(&self) -> LeftOutCounts {
        let mut total = self.left_out;
        total += self.tables.as_ref().map(|t| t.left_out).unwrap_or_default();
        total
    }

    /// The partition's own DLQ epoch, and that of its tables.
    pub fn dlq_epochs(&self) -> impl Iterator<Item = &DlqEpoch> {
        let of_tables = self.tables.iter().flat_map(|tables| &tables.dlq_epoch);
        self.dlq_epoch.iter().chain(of_tables)
    }

    /// The lowest version that can express this marker.
    fn lowest_version(&self) -> u32 {
        // The pattern has no `..`, so a new field does not compile until it is given a version here.
        let Self {
            version: (),
            destination: _,
            topic_id: _,
            partitions: _,
            pending: _,
            open: _,
            last_committed_label: _,
            truncated_to: _,
            left_out: _,
            budget_used: _,
            dlq_epoch,
            replays: _,
            move_to: _,
            extent: _,
            leader_epoch: _,
            stale_skips_below,
            halt_id,
            has_rows,
            tables,
        } = self;
        let is_replayed = dlq_epoch.iter().any(|epoch| !epoch.replayed.is_empty());
        if stale_skips_below.is_some()
            || halt_id.is_some()
            || *has_rows
            || tables.is_some()
            || is_replayed
        {
            2
        } else {
            1
        }
    }

    /// Serializes the marker as the metadata of `offset`.
    pub fn at(&self, offset: Offset) -> CommittedOffset {
        let versioned = Versioned {
            routineload: self.lowest_version(),
            marker: self,
        };
        CommittedOffset {
            offset,
            leader_epoch: self.leader_epoch,
            metadata: serde_json::to_string(&versioned).expect("a marker is strings and numbers"),
        }
    }

    /// Parses a committed offset's marker. Returns `None` if something else committed the offset, or if
    /// it has a [`Placeholder`].
    pub fn read(partition: Partition, stored: &CommittedOffset) -> Result<Option<Self>, Fault> {
        // Fail on a placeholder that this release cannot read, so that no caller overwrites it.
        Placeholder::read(partition, stored)?;
        let marker: Option<Self> = read_versioned(partition, stored, PREFIX, NEWEST_VERSION)?;
        Ok(marker.map(|marker| Self {
            leader_epoch: stored.leader_epoch,
            ..marker
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reason;

    fn stored(metadata: &str) -> CommittedOffset {
        CommittedOffset {
            offset: 7,
            leader_epoch: None,
            metadata: metadata.into(),
        }
    }

    /// Stored in users' consumer groups: this text must always be readable.
    const VERSION_1: &str = r#"{"routineload":1,"destination":"analytics/shop/orders","topicId":"q1w2","partitions":12,"pending":{"label":"a_2","txn":41,"end":90,"rows":80,"column":"_batch","wholeRows":true,"leftOut":{"skipped":1,"deadLettered":2,"lost":0}},"open":["a_3"],"witness":"a_1","truncatedTo":5,"leftOut":{"skipped":0,"deadLettered":0,"lost":30}}"#;

    #[test]
    fn version_1_round_trips() {
        let marker = Marker::read(0.into(), &stored(VERSION_1)).unwrap().unwrap();
        assert_eq!(marker.pending.as_ref().unwrap().end, 90);
        assert_eq!(marker.at(7), stored(VERSION_1));
    }

    #[test]
    fn version_1_keeps_the_error_budget_and_the_dlq_epoch() {
        let text = r#"{"routineload":1,"destination":"a/b/c","partitions":1,"pending":{"label":"a_2","txn":41,"end":90,"rows":80,"debt":{"owed":2500000,"at":88}},"debt":{"owed":1000000,"at":6},"ledger":{"id":"a.0","topic":"dead","term":3}}"#;
        let marker = Marker::read(0.into(), &stored(text)).unwrap().unwrap();
        assert_eq!(marker.at(7), stored(text));
    }

    #[test]
    fn version_1_keeps_replays_and_a_backfills_extent() {
        let text = r#"{"routineload":1,"destination":"a/b/c","partitions":1,"replays":["a","b"],"moveTo":3,"extent":{"start":2,"end":90,"of":"00ff"}}"#;
        let marker = Marker::read(0.into(), &stored(text)).unwrap().unwrap();
        assert_eq!(marker.at(7), stored(text));
    }

    #[test]
    fn metadata_of_other_consumers_is_not_a_marker() {
        for text in ["", "offset-owner-3", "{\"a\":1}"] {
            assert_eq!(Marker::read(0.into(), &stored(text)), Ok(None));
        }
    }

    #[test]
    fn a_newer_or_damaged_marker_is_an_error_and_not_a_missing_marker() {
        for text in [
            r#"{"routineload":3,"destination":"a/b/c","partitions":1}"#,
            r#"{"routineloadPlaceholder":2,"state":"Starting"}"#,
            r#"{"routineloadPlaceholder":1,"state":{"Reset":{"later":1}}}"#,
            &VERSION_1[..60],
        ] {
            let fault = Marker::read(3.into(), &stored(text)).unwrap_err();
            assert_eq!(fault.reason, Reason::MarkerUnreadable);
        }
    }

    #[test]
    fn destinations_are_ascii_and_cannot_run_together() {
        let name = |database: &str, table: &str| {
            destination_name(&Destination {
                target: "t".into(),
                database: database.into(),
                table: table.into(),
            })
        };
        assert_eq!(name("店", "a"), "t/%E5%BA%97/a");
        assert_eq!(crate::topic::from_ascii(&ascii("a b=店&c")), "a b=店&c");
        assert_ne!(name("a/b", "c"), name("a", "b/c"));
    }
}
