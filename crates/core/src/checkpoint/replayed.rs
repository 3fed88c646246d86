//! Notes in a partition's DLQ epochs where a replay went back to, and the term that it ended.
//! [`crate::bad_rows::replayed`] tells from that which dead letters are superseded.

use std::ops::Range;

use super::marker::{DlqEpoch, Marker, Replayed};
use crate::{Offset, TableKey};

/// How many replays an epoch tells apart, and how many tables they may name in all. More are merged into one
/// replay that is not exact.
const MAX_REPLAYS: usize = 4;
const MAX_TABLES: usize = 16;

/// A replay's move of one partition.
struct Move<'a> {
    target: Offset,
    /// Empty if all tables move.
    tables: &'a [TableKey],
    /// From the lowest offset that those tables have yet to read, to the highest that they may have loaded.
    offsets: Range<Offset>,
    /// The partition's count of lost offsets.
    lost: u64,
    /// Whether the log was truncated, so that some of those offsets now hold other messages.
    is_truncated: bool,
}

/// Notes a move to `target` in the DLQ epochs, if the partition has dead letters. `keys` are the tables that move, unless all do.
pub(super) fn note_move(offset: Offset, marker: &mut Marker, target: Offset, keys: &[TableKey]) {
    let offsets = match (&marker.tables, &marker.pending) {
        (Some(tables), _) => tables.span(keys),
        (None, Some(pending)) => marker.move_to.unwrap_or(offset).min(offset)..pending.end,
        (None, None) => offset..offset,
    };
    let moved = Move {
        target,
        tables: keys,
        offsets,
        lost: marker.total_left_out().lost,
        is_truncated: marker.truncated_to.is_some(),
    };
    let of_tables = marker.tables.iter().flat_map(|tables| tables.pending());
    let pending = marker.pending.iter().chain(of_tables);
    let pending_letters: u64 = pending.map(|batch| batch.left_out.dead_lettered).sum();
    if marker.total_left_out().dead_lettered + pending_letters > 0 {
        let of_tables = marker.tables.iter_mut().flat_map(|t| &mut t.dlq_epoch);
        for epoch in marker.dlq_epoch.iter_mut().chain(of_tables) {
            epoch.note_replay(&moved);
        }
    }
}

impl DlqEpoch {
    fn note_replay(&mut self, moved: &Move<'_>) {
        let replay = Replayed {
            term: self.term,
            from: moved.target,
            tables: moved.tables.iter().map(TableKey::digest).collect(),
            lost: moved.lost,
            is_inexact: moved.is_truncated,
        };
        for earlier in &mut self.replayed {
            // A move forward may pass over messages that an earlier replay has yet to read again.
            let passes_over = moved.target > moved.offsets.start.max(earlier.from);
            earlier.is_inexact |= passes_over && earlier.shares_a_table(&replay);
        }
        if moved.target < moved.offsets.end {
            self.replayed.retain(|earlier| !replay.includes(earlier));
            self.replayed.push(replay);
        }
        let tables: usize = self.replayed.iter().map(|each| each.tables.len()).sum();
        if let Some(from) = self.replayed.iter().map(|each| each.from).min()
            && (self.replayed.len() > MAX_REPLAYS || tables > MAX_TABLES)
        {
            self.replayed = vec![Replayed {
                term: self.term,
                from,
                tables: Vec::new(),
                lost: moved.lost,
                is_inexact: true,
            }];
        }
    }
}

impl Replayed {
    pub(crate) fn has_table(&self, digest: &String) -> bool {
        self.tables.is_empty() || self.tables.contains(digest)
    }

    fn shares_a_table(&self, other: &Self) -> bool {
        other.tables.is_empty() || other.tables.iter().any(|table| self.has_table(table))
    }

    /// Whether it goes back over all that `other` did.
    fn includes(&self, other: &Self) -> bool {
        let has_tables = match &other.tables[..] {
            [] => self.tables.is_empty(),
            tables => tables.iter().all(|table| self.has_table(table)),
        };
        has_tables && self.from <= other.from
    }
}
