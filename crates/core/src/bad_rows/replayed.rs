//! Decides which dead letters a replay has superseded.
//!
//! A replay reads a message again, and then loads it or writes another dead letter for it. A redrive of
//! the earlier dead letter would load it twice. So a replay notes in the partition's DLQ epoch where it
//! went back to, and the term that it ended.

use std::{collections::HashMap, ops::Range};

use super::{dlq_index::DlqRecordState, dlq_record::DlqRecord};
use crate::{
    Offset, Partition, TableKey,
    checkpoint::marker::{DlqEpoch, Marker, Replayed},
};

/// How many replays an epoch tells apart. More are merged into one that is not exact.
const MAX_REPLAYS: usize = 4;

impl DlqEpoch {
    /// Notes a replay to `target`, of one table or of all. `offsets` spans from the lowest offset of those
    /// tables to the highest that they may have loaded.
    pub fn note_replay(
        &mut self,
        target: Offset,
        offsets: Range<Offset>,
        table: Option<&TableKey>,
    ) {
        // A move forward may pass over messages that an earlier replay has yet to read again.
        let is_forward = target > offsets.start && !self.replayed.is_empty();
        if target < offsets.end {
            let table = table.map(TableKey::digest);
            self.replayed
                .retain(|earlier| earlier.from < target || !earlier.is_of(table.as_deref()));
            self.replayed.push(Replayed {
                term: self.term,
                from: target,
                table,
                is_inexact: false,
            });
        }
        if let Some(from) = self.replayed.iter().map(|replay| replay.from).min()
            && (is_forward || self.replayed.len() > MAX_REPLAYS)
        {
            self.replayed = vec![Replayed {
                term: self.term,
                from,
                table: None,
                is_inexact: true,
            }];
        }
    }
}

impl Replayed {
    /// Whether it concerns nothing but `table`, where `None` is all tables.
    fn is_of(&self, table: Option<&str>) -> bool {
        table.is_none() || self.table.as_deref() == table
    }
}

/// Applies the replays of a job to its dead letters, which must be given in their topic's order.
#[derive(Clone, Debug, Default)]
pub struct ReplayFilter {
    epochs: HashMap<Partition, Vec<DlqEpoch>>,
    /// What the replays make of the job's latest dead letter for each replayed message. `redrive` writes a
    /// message that is still bad in an epoch of its own, and that copy shares this state.
    latest: HashMap<(Partition, Offset), Option<DlqRecordState>>,
}

impl ReplayFilter {
    /// `markers` are those of the job's own consumer group.
    pub fn new<'a>(markers: impl IntoIterator<Item = (Partition, &'a Marker)>) -> Self {
        let epochs = |marker: &Marker| marker.dlq_epochs().cloned().collect();
        Self {
            epochs: markers.into_iter().map(|(p, m)| (p, epochs(m))).collect(),
            latest: HashMap::new(),
        }
    }

    /// Whether [`Self::apply`] needs to know the table of each dead letter.
    pub fn needs_tables(&self) -> bool {
        let mut replays = self.epochs.values().flatten().flat_map(|e| &e.replayed);
        replays.any(|replay| replay.table.is_some())
    }

    /// Returns the state of a dead letter that would have `state` if there had been no replay.
    pub fn apply(
        &mut self,
        letter: &DlqRecord,
        table: Option<&TableKey>,
        state: DlqRecordState,
    ) -> DlqRecordState {
        let place @ (partition, offset) = (letter.message.partition, letter.message.offset);
        let table = table.map(TableKey::digest);
        let covers = |replay: &&Replayed| {
            offset >= replay.from && (replay.table.is_none() || replay.table == table)
        };
        let epochs = self.epochs.get(&partition).map_or(&[][..], Vec::as_slice);
        let is_covered = |epoch: &DlqEpoch| epoch.replayed.iter().any(|replay| covers(&replay));
        if state != DlqRecordState::Counts || !epochs.iter().any(is_covered) {
            return state;
        }
        let Some(own) = epochs.iter().find(|e| e.id == letter.sequence.dlq_epoch) else {
            // Retention may have deleted the dead letter that this one is a copy of.
            let original = self.latest.get(&place);
            return original.map_or(DlqRecordState::Unconfirmed, |s| s.unwrap_or(state));
        };
        let later = own.replayed.iter().filter(covers);
        let later = later.filter(|replay| letter.sequence.term <= replay.term);
        let replayed = later
            .map(|replay| replay.is_inexact)
            .min()
            .map(|is_inexact| {
                if is_inexact {
                    DlqRecordState::Unconfirmed
                } else {
                    DlqRecordState::Void
                }
            });
        self.latest.insert(place, replayed);
        replayed.unwrap_or(state)
    }
}

#[cfg(test)]
mod tests {
    use super::{DlqRecordState::*, *};
    use crate::{bad_rows::dlq_index::DlqSequence, topic::OwnedRecord};

    /// An epoch after these replays, each a target and the offset that it left. Each ends a term, from term 1.
    fn after(replays: &[(Offset, Offset)]) -> DlqEpoch {
        let mut epoch = DlqEpoch {
            id: "job".into(),
            topic: "dead".into(),
            term: 0,
            replayed: Vec::new(),
        };
        for &(target, at) in replays {
            epoch.term += 1;
            epoch.note_replay(target, at..at, None);
        }
        epoch
    }

    /// The states of dead letters that would count, each given by its epoch, term and offset.
    fn states(epoch: DlqEpoch, letters: &[(&str, u64, Offset)]) -> Vec<DlqRecordState> {
        let mut marker = Marker::new("t/d/t".into(), None, 1);
        marker.dlq_epoch = Some(epoch);
        let mut filter = ReplayFilter::new([(Partition::default(), &marker)]);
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
            states(after(&[(10, 99), (20, 99)]), &letters),
            [Counts, Void, Counts, Void, Counts]
        );
        assert_eq!(after(&[(20, 99), (10, 99)]).replayed.len(), 1);
        assert_eq!(after(&[(99, 99), (120, 99)]).replayed, []);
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
            states(after(&[(10, 99)]), &letters),
            [Counts, Unconfirmed, Void, Void, Counts, Counts]
        );
    }

    #[test]
    fn an_abandoned_replay_and_too_many_replays_leave_the_choice_to_the_user() {
        let abandoned = after(&[(10, 99), (99, 50)]);
        let many = after(&[10, 20, 30, 40, 50].map(|target| (target, 99)));
        for epoch in [abandoned, many] {
            assert_eq!(epoch.replayed.len(), 1);
            assert_eq!(
                states(epoch, &[("job", 1, 9), ("job", 1, 60), ("job", 6, 60)]),
                [Counts, Unconfirmed, Counts]
            );
        }
    }
}
