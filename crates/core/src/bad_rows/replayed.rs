//! Decides which dead letters a replay has superseded.
//!
//! A replay reads a message again, and then loads it or writes another dead letter for it. A redrive of
//! the earlier dead letter would load it twice. So markers record such replays.

use std::collections::HashMap;

use super::{dlq_index::DlqRecordState, dlq_record::DlqRecord};
use crate::{
    Offset, Partition, TableKey,
    checkpoint::marker::{DlqEpoch, Marker, Replayed},
};

/// Applies the replays of a job to its dead letters, which must be given in their topic's order.
#[derive(Clone, Debug, Default)]
pub struct ReplayFilter {
    partitions: HashMap<Partition, PartitionReplays>,
    /// The state of the job's latest dead letter for each replayed message. `redrive` writes a message that
    /// is still bad in an epoch of its own, and that copy shares this state.
    latest: HashMap<(Partition, Offset), DlqRecordState>,
}

#[derive(Clone, Debug)]
struct PartitionReplays {
    epochs: Vec<DlqEpoch>,
    /// The lowest offset that some table has yet to read.
    unread: Offset,
    lost: u64,
}

impl ReplayFilter {
    /// `markers` are those of the job's own consumer group, each with its committed offset.
    pub fn new<'a>(markers: impl IntoIterator<Item = (Partition, Offset, &'a Marker)>) -> Self {
        let replays = |(partition, offset, marker): (_, _, &Marker)| {
            let listed = marker
                .tables
                .iter()
                .flat_map(|t| t.progress.listed.values());
            let moves = listed
                .filter_map(|table| table.move_to)
                .chain(marker.move_to);
            let replays = PartitionReplays {
                epochs: marker.dlq_epochs().cloned().collect(),
                unread: moves.fold(offset, Offset::min),
                lost: marker.total_left_out().lost,
            };
            (partition, replays)
        };
        Self {
            partitions: markers.into_iter().map(replays).collect(),
            latest: HashMap::new(),
        }
    }

    /// Whether [`Self::apply`] needs to know the table of each dead letter.
    pub fn needs_tables(&self) -> bool {
        let epochs = self.partitions.values().flat_map(|each| &each.epochs);
        let mut replays = epochs.flat_map(|epoch| &epoch.replayed);
        replays.any(|replay| !replay.tables.is_empty())
    }

    /// Returns the state of a dead letter that would have `state` if there had been no replay.
    pub fn apply(
        &mut self,
        letter: &DlqRecord,
        table: Option<&TableKey>,
        state: DlqRecordState,
    ) -> DlqRecordState {
        let place @ (partition, offset) = (letter.message.partition, letter.message.offset);
        let Some(replays) = self.partitions.get(&partition) else {
            return state;
        };
        let table = table.map(TableKey::digest).unwrap_or_default();
        let covers = |replay: &&Replayed| offset >= replay.from && replay.has_table(&table);
        let mut all = replays.epochs.iter().flat_map(|epoch| &epoch.replayed);
        if state != DlqRecordState::Counts || !all.any(|replay| covers(&replay)) {
            return state;
        }
        let is_own = |epoch: &&DlqEpoch| epoch.id == letter.sequence.dlq_epoch;
        let Some(own) = replays.epochs.iter().find(is_own) else {
            // Retention may have deleted the dead letter that this one is a copy of.
            let original = self.latest.get(&place).copied();
            return original.unwrap_or(DlqRecordState::Unconfirmed);
        };
        let later = own.replayed.iter().filter(covers);
        let later = later.filter(|replay| letter.sequence.term <= replay.term);
        // Retention may have deleted the message before the replay got to it.
        let is_exact = later.map(|replay| !replay.is_inexact && replay.lost == replays.lost);
        let state = match is_exact.max() {
            None => state,
            Some(_) if offset >= replays.unread => DlqRecordState::Undecided,
            Some(true) => DlqRecordState::Void,
            Some(false) => DlqRecordState::Unconfirmed,
        };
        self.latest.insert(place, state);
        state
    }
}

#[cfg(test)]
mod tests {
    use super::{DlqRecordState::*, *};
    use crate::{
        bad_rows::dlq_index::DlqSequence,
        checkpoint::marker::{LeftOutCounts, Pending},
        config::plan::Replay,
        topic::{CommittedOffset, OwnedRecord, by_number},
    };

    /// A partition at offset 99, whose first owner has written dead letters.
    fn with_letters(edit: impl FnOnce(&mut Marker)) -> CommittedOffset {
        let mut marker = Marker::new("t/d/t".into(), None, 1);
        marker.left_out.dead_lettered = 9;
        marker.dlq_epoch = Some(DlqEpoch {
            id: "job".into(),
            topic: "dead".into(),
            term: 1,
            replayed: Vec::new(),
        });
        edit(&mut marker);
        marker.at(99)
    }

    fn marker(at: &CommittedOffset) -> Marker {
        Marker::read(0.into(), at).unwrap().unwrap()
    }

    fn replay(at: CommittedOffset, target: Offset) -> CommittedOffset {
        let replay = Replay {
            tables: Vec::new(),
            token: format!("{target}"),
            from: None,
            offsets: by_number([(0, target)]),
        };
        let moved = replay.offsets(&marker(&at), &by_number([(0, at)]), &replay.offsets);
        moved.unwrap().into_values().next().unwrap()
    }

    /// The next owner reads up to `offset`.
    fn read_to(at: &CommittedOffset, offset: Offset) -> CommittedOffset {
        let mut marker = marker(at);
        (marker.pending, marker.move_to) = (None, None);
        marker.dlq_epoch.as_mut().unwrap().term += 1;
        marker.at(offset)
    }

    fn replay_and_read(targets: &[Offset]) -> CommittedOffset {
        let step = |at, &target| read_to(&replay(at, target), 99);
        targets.iter().fold(with_letters(|_| {}), step)
    }

    /// The states of dead letters that would count, each given by its epoch, term and offset.
    fn states(at: &CommittedOffset, letters: &[(&str, u64, Offset)]) -> Vec<DlqRecordState> {
        let mut filter = ReplayFilter::new([(0.into(), at.offset, &marker(at))]);
        let letter = |&(epoch, term, offset): &(&str, u64, Offset)| DlqRecord {
            group: "g".into(),
            topic: "t".into(),
            topic_id: None,
            message: OwnedRecord {
                offset,
                ..OwnedRecord::default()
            },
            reason: String::new(),
            sequence: DlqSequence {
                label: String::new(),
                dlq_epoch: epoch.into(),
                term,
                attempt: 0,
                number: 0,
            },
        };
        let letters = letters.iter().map(letter);
        letters.map(|l| filter.apply(&l, None, Counts)).collect()
    }

    #[test]
    fn each_replay_supersedes_the_earlier_letters_from_its_offset_on() {
        let letters = [(1, 9), (1, 10), (2, 19), (2, 20), (3, 20)];
        let letters = letters.map(|(term, offset)| ("job", term, offset));
        assert_eq!(
            states(&replay_and_read(&[10, 20]), &letters),
            [Counts, Void, Counts, Void, Counts]
        );
        let noted = |targets| {
            marker(&replay_and_read(targets))
                .dlq_epoch
                .unwrap()
                .replayed
        };
        assert_eq!(noted(&[20, 10]).len(), 1);
        assert_eq!(noted(&[99, 120]), []);
    }

    #[test]
    fn a_letter_waits_until_the_replay_has_read_its_message() {
        let halfway = read_to(&replay(with_letters(|_| {}), 10), 50);
        let letters = [("job", 1, 49), ("job", 1, 50), ("redrive", 1, 50)];
        assert_eq!(states(&halfway, &letters), [Void, Undecided, Undecided]);
    }

    #[test]
    fn a_redrives_copy_shares_the_state_of_the_letter_before_it() {
        let letters = [
            ("redrive", 9, 5),
            ("redrive", 9, 10),
            ("job", 1, 11),
            ("redrive", 9, 11),
            ("job", 2, 11),
            ("redrive", 9, 11),
        ];
        assert_eq!(
            states(&replay_and_read(&[10]), &letters),
            [Counts, Unconfirmed, Void, Void, Counts, Counts]
        );
    }

    #[test]
    fn the_user_chooses_where_a_replay_may_not_have_read_a_message() {
        let pending = with_letters(|marker| {
            marker.pending = Some(Pending {
                label: "l".into(),
                txn: 1,
                end: 105,
                rows: 1,
                column: None,
                whole_rows: false,
                left_out: LeftOutCounts::default(),
                budget_used: <_>::default(),
            });
        });
        let mut expired = marker(&replay_and_read(&[10]));
        expired.left_out.lost += 1;
        for at in [
            replay(read_to(&replay(with_letters(|_| {}), 10), 12), 99),
            read_to(&replay(replay(pending, 10), 50), 99),
            read_to(&replay(with_letters(|m| m.truncated_to = Some(10)), 10), 99),
            expired.at(99),
            replay_and_read(&[10, 20, 30, 40, 50]),
        ] {
            assert_eq!(
                states(&at, &[("job", 1, 9), ("job", 1, 15), ("job", 9, 60)]),
                [Counts, Unconfirmed, Counts]
            );
        }
    }
}
