//! One partition's marker as it should be stored, and the room that is left in it.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    TableKey,
    checkpoint::{
        marker::{LeftOutCounts, Marker, TableOffsets},
        table_offsets::{listed_bytes, max_budgets},
    },
    topic::{CommittedOffset, ascii},
    txn::{FencingToken, TxnSettings},
};

/// A partition whose marker has been read.
#[derive(Debug)]
pub(super) struct RoutedPartition {
    pub token: FencingToken,
    /// The topic coordinator's part of the marker.
    pub marker: Marker,
    pub offsets: TableOffsets,
    /// Whether nothing may load until the batches in the marker have been resolved, because the
    /// tables' offsets are then about to change.
    pub is_resolving: bool,
    /// What each listed table's coordinator had left out when it last wrote its checkpoint.
    pub counted: BTreeMap<TableKey, LeftOutCounts>,
    /// The label of the last batch that was allowed to write dead letters.
    pub dlq_label: Option<String>,
    /// The tables that wait at a bad row for that.
    pub dlq_waiting: BTreeSet<TableKey>,
    /// See [`MarkerSizes::fixed`].
    pub fixed_bytes: usize,
}

impl RoutedPartition {
    pub fn to_store(&self) -> CommittedOffset {
        self.offsets.clone().store(self.marker.clone())
    }

    /// The most that the marker can take, without its tables' batches.
    pub fn used_bytes(&self) -> usize {
        let progress = &self.offsets.progress;
        let listed = progress.listed.keys().map(listed_bytes);
        let through = progress.through.iter().map(|(key, _)| listed_bytes(key));
        self.fixed_bytes + listed.chain(through).sum::<usize>()
    }
}

/// Upper bounds on the sizes of a marker's parts. Kafka refuses a marker that is too large, and with it
/// the commits of all tables.
#[derive(Clone, Copy, Debug)]
pub(super) struct MarkerSizes {
    pub limit: usize,
    /// One table's label or commit intent.
    pub batch: usize,
    /// The counters, budgets, epochs and labels that a marker can gain while it is in use.
    growth: usize,
}

impl MarkerSizes {
    pub fn new(settings: &TxnSettings, limit: usize) -> Self {
        let label = settings.label_prefix.len() + 12;
        let column = settings
            .batch_column
            .as_deref()
            .map_or(0, |c| ascii(c).len());
        let policy = &settings.on_bad_row;
        let budgets = policy.budget().map_or(0, |_| 60 * (max_budgets(limit) + 1));
        let epochs = policy
            .dead_letter_topic()
            .map_or(0, |t| 2 * (t.len() + label + 60));
        Self {
            limit,
            batch: 240 + label + column,
            growth: 340 + 2 * label + budgets + epochs,
        }
    }

    /// The most that a marker can take besides its listed tables and `through`.
    pub fn fixed(&self, marker: &Marker, offsets: &TableOffsets) -> usize {
        let mut without_growth = marker.clone();
        without_growth.open.clear();
        without_growth.dlq_epoch = None;
        let routes = serde_json::json!([offsets.progress.routes, offsets.earlier]);
        let epochs = marker.dlq_epoch.iter().chain(&offsets.dlq_epoch);
        let replays = epochs.flat_map(|epoch| &epoch.replayed);
        let replays: usize = replays
            .map(|replay| serde_json::json!({"replayed": [replay]}).to_string().len())
            .sum();
        without_growth.at(0).metadata.len() + routes.to_string().len() + replays + self.growth
    }
}
