//! Deduplicates the DLQ: decides which dead letters count.
//!
//! A dead letter is written before its batch's commit intent, so a failed attempt leaves dead letters
//! behind, and the next attempt may load those very rows. The warehouse soon forgets which attempt was
//! committed, so the dead letters themselves must show it:
//!
//! - A partition's dead letters are numbered from the count in its marker. A failed attempt leaves that
//!   count unchanged, so the next attempt uses the same numbers.
//! - Attempts are ordered, first by the owner's term, which the marker also holds, and then within the
//!   term.
//!
//! For each number below the marker's count, the dead letter from the last attempt is the one that
//! counts.

use std::collections::{BTreeMap, HashMap};

use crate::{
    Offset, Partition,
    checkpoint::marker::{DlqEpoch, Marker, TableCheckpoint},
};

/// A dead letter's number within its DLQ epoch, and the attempt that wrote it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DlqSequence {
    /// The label of the batch that wrote the dead letter.
    pub label: String,
    /// The id of the epoch.
    pub dlq_epoch: String,
    /// Orders the owners of the partition.
    pub term: u64,
    /// Orders the batches of one owner.
    pub attempt: u64,
    /// How many of the partition's dead letters come before this one.
    pub number: u64,
}

/// The position of a dead letter in the DLQ topic.
pub type DlqOffset = (Partition, Offset);

/// Whether a dead letter stands for a row that is missing from the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DlqRecordState {
    /// The batch was committed without the row.
    Counts,
    /// The batch was not committed, or this is a duplicate. A later attempt or a replay loaded the row, or
    /// wrote another dead letter.
    Void,
    /// The batch has no outcome yet, or a replay has yet to read the message again.
    Undecided,
    /// The last dead letter of its number, in an epoch that no marker holds any more. It counts unless
    /// that epoch's last attempt failed, which cannot be known. Or a replay may have read its message again.
    Unconfirmed,
}

/// An index of a DLQ topic that gives each dead letter's state.
///
/// The order of reads matters. Read the topic's high watermarks, then the markers, and then
/// [`add`](Self::add) every dead letter that the topic holds by then. The states are valid for the dead
/// letters below those watermarks.
#[derive(Debug, Default)]
pub struct DlqIndex {
    epochs: HashMap<String, EpochIndex>,
}

/// The index of one DLQ epoch.
#[derive(Debug, Default)]
struct EpochIndex {
    /// The marker's count of dead letters, or `None` if no marker holds this epoch.
    count: Option<u64>,
    /// The labels of the marker's unfinished batches.
    open_labels: Vec<String>,
    /// For each number, the last (term, attempt) that used it, and the position of that dead letter.
    last: BTreeMap<u64, ((u64, u64), DlqOffset)>,
}

impl DlqIndex {
    /// Creates an empty index. `markers` come from the job's consumer group, and from its redrive group
    /// for the dead letters that `redrive` wrote.
    pub fn new(markers: impl IntoIterator<Item = Marker>) -> Self {
        let mut epochs = HashMap::new();
        let mut add = |epoch: Option<DlqEpoch>, count, open_labels| {
            let index = EpochIndex {
                count: Some(count),
                open_labels,
                last: BTreeMap::new(),
            };
            epochs.extend(epoch.map(|epoch| (epoch.id, index)));
        };
        for marker in markers {
            let pending = marker.pending.map(|pending| pending.label);
            let labels = marker.open.into_iter().chain(pending).collect();
            add(marker.dlq_epoch, marker.left_out.dead_lettered, labels);
            if let Some(tables) = marker.tables {
                let listed = tables.progress.listed.values();
                let labels = listed.flat_map(TableCheckpoint::labels).cloned().collect();
                add(tables.dlq_epoch, tables.left_out.dead_lettered, labels);
            }
        }
        Self { epochs }
    }

    pub fn add(&mut self, sequence: &DlqSequence, position: DlqOffset) {
        let epoch = self.epochs.entry(sequence.dlq_epoch.clone()).or_default();
        let attempt = (sequence.term, sequence.attempt);
        let last = epoch
            .last
            .entry(sequence.number)
            .or_insert((attempt, position));
        // Of two duplicates the earlier one counts, in whatever order they are read.
        if attempt > last.0 || (attempt == last.0 && position < last.1) {
            *last = (attempt, position);
        }
    }

    pub fn state(&self, sequence: &DlqSequence, position: DlqOffset) -> DlqRecordState {
        let Some(epoch) = self.epochs.get(&sequence.dlq_epoch) else {
            return DlqRecordState::Unconfirmed;
        };
        let is_last = epoch
            .last
            .get(&sequence.number)
            .is_some_and(|last| last.1 == position);
        match epoch.count {
            Some(count) if sequence.number < count && is_last => DlqRecordState::Counts,
            Some(count)
                if sequence.number >= count && epoch.open_labels.contains(&sequence.label) =>
            {
                DlqRecordState::Undecided
            }
            None if is_last => DlqRecordState::Unconfirmed,
            _ => DlqRecordState::Void,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{DlqRecordState::*, *};
    use crate::checkpoint::marker::DlqEpoch;

    /// The states of dead letters that are given as (term, attempt, number), in the order of the topic.
    fn states(
        count: Option<u64>,
        open: &[&str],
        records: &[(u64, u64, u64)],
    ) -> Vec<DlqRecordState> {
        let marker = count.map(|count| {
            let mut marker = Marker::new("t/d/t".into(), None, 1);
            marker.dlq_epoch = Some(DlqEpoch {
                id: "l".into(),
                topic: "dead".into(),
                term: 9,
                replayed: Vec::new(),
            });
            marker.left_out.dead_lettered = count;
            marker.open = open.iter().map(|&label| label.into()).collect();
            marker
        });
        let sequence = |&(term, attempt, number)| DlqSequence {
            label: format!("{term}_{attempt}"),
            dlq_epoch: "l".into(),
            term,
            attempt,
            number,
        };
        let records = || records.iter().map(sequence).zip(0..);
        let mut index = DlqIndex::new(marker);
        for (sequence, at) in records() {
            index.add(&sequence, (0.into(), at));
        }
        records()
            .map(|(sequence, at)| index.state(&sequence, (0.into(), at)))
            .collect()
    }

    #[test]
    fn a_dead_letter_is_void_once_a_later_attempt_has_loaded_its_row() {
        assert_eq!(states(Some(0), &[], &[(1, 5, 0)]), [Void]);
        let one_of_two_fixed = [(1, 5, 0), (1, 5, 1), (2, 0, 0)];
        assert_eq!(
            states(Some(1), &[], &one_of_two_fixed),
            [Void, Void, Counts]
        );
    }

    #[test]
    fn a_frozen_loaders_late_dead_letter_does_not_displace_its_successors() {
        assert_eq!(
            states(Some(1), &[], &[(2, 0, 0), (1, 5, 0)]),
            [Counts, Void]
        );
    }

    #[test]
    fn of_two_copies_one_counts() {
        assert_eq!(
            states(Some(1), &[], &[(1, 5, 0), (1, 5, 0)]),
            [Counts, Void]
        );
    }

    #[test]
    fn the_dead_letters_of_an_open_batch_are_undecided() {
        assert_eq!(
            states(Some(1), &["1_7"], &[(1, 5, 0), (1, 6, 1), (1, 7, 1)]),
            [Counts, Void, Undecided]
        );
    }

    #[test]
    fn without_its_marker_a_dead_letter_is_never_sure_to_count() {
        assert_eq!(
            states(None, &[], &[(1, 5, 0), (1, 6, 0)]),
            [Void, Unconfirmed]
        );
    }
}
