//! Classifies each offset by comparing what the topic holds there with the table's rows for it. It does no I/O.
//!
//! An offset is loaded, dead-lettered, skipped, not a record, a gap (rows are missing), a double (there are too
//! many rows), or unverified. In a table with a unique key it may also be replaced by a later change, or stale: its
//! row is there although it should have been replaced.

use std::collections::BTreeMap;

use routineload_core::{Offset, OffsetRange, Partition};
use serde::Serialize;

use super::keys::Expected;

/// The most ranges that an [`OffsetList`] keeps. Its count includes the offsets beyond that.
const MAX_RANGES_KEPT: usize = 1000;

/// What the topic holds at an offset, which says how many rows the table should have for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OffsetContent {
    /// A Kafka transaction's control record, a record of an aborted transaction, or one that compaction removed.
    #[default]
    NoRecord,
    /// A message that produces this many rows. With 0, the spec ignores the message.
    Rows(u32),
    /// A message that the spec cannot turn into rows.
    Bad,
}

/// Why the table cannot show whether an offset was loaded exactly once. The variants' names appear in the JSON
/// report, and [`Self::explanation`] describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum UnverifiedReason {
    Filtered,
    Merged,
    Expired,
    Unstamped,
    CountedSkip,
    NotInLog,
    RowsWithoutMessage,
    RowsAndLetter,
    Unordered,
    Sequenced,
}

impl UnverifiedReason {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Filtered => "the job has a filter, so rows may rightly be missing",
            Self::Merged => "the table merges the rows of one message that have the same key",
            Self::Expired => "rows are missing, but the table drops old partitions by itself",
            Self::Unstamped => {
                "they may be among the table's rows that have no partition and offset"
            }
            Self::CountedSkip => {
                "rows are missing, but the job has skipped as many messages, and does not record which. Put back any errors.skip entry that was removed; in place of errors.onBadRow: Skip, DeadLetter would record them"
            }
            Self::NotInLog => "Kafka does not hold these offsets any more",
            Self::RowsWithoutMessage => {
                "the table has rows that the topic does not explain: the message was compacted away, the spec has changed, or something else wrote them"
            }
            Self::RowsAndLetter => {
                "the message is in the table and also awaits redrive; audit again once redrive has finished"
            }
            Self::Unordered => {
                "the key has changes in several partitions or topics, so none is known to be its last"
            }
            Self::Sequenced => {
                "the table's row is not from the key's last change, but its sequence column may have chosen it"
            }
        }
    }
}

/// The class of one offset.
#[derive(Clone, Copy)]
enum Class {
    Loaded,
    DeadLettered,
    /// Skipped by `errors.skip` or `onBadRow: Skip`, which the job counts too.
    Skipped,
    /// A message that produces no rows. It is reported as skipped, but the job does not count it.
    Ignored,
    NotRecord,
    Gap,
    Double,
    Replaced,
    Stale,
    Unverified(UnverifiedReason),
}

/// The differences between topic and table that the job's spec and the table's definition allow.
#[derive(Clone, Debug, Default)]
pub struct AuditRules {
    /// The ranges of `errors.skip` that apply.
    pub skip: Vec<OffsetRange>,
    pub skips_bad_rows: bool,
    /// Set if any message may legitimately have fewer rows in the table than it produced.
    pub drops_rows: Option<UnverifiedReason>,
    /// Whether the table merges the rows of one message that have the same key.
    pub merges_rows: bool,
    /// Set if a later row replaces an earlier one with the same values in these columns.
    pub unique_key: Option<Vec<String>>,
    /// Set if a key's row may rightly be from another change than its last.
    pub reorders: Option<UnverifiedReason>,
}

/// A range of offsets that includes both ends, as in `errors.skip`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct InclusiveRange {
    pub from: Offset,
    pub to: Offset,
}

/// A set of offsets, as their exact count and a bounded list of ranges.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct OffsetList {
    pub count: u64,
    pub ranges: Vec<InclusiveRange>,
    /// Whether there are more ranges than those listed.
    pub truncated: bool,
}

impl OffsetList {
    /// Appends a range, which must be above all earlier ones.
    fn add(&mut self, from: Offset, to: Offset) {
        self.count += to.abs_diff(from) + 1;
        let has_room = self.ranges.len() < MAX_RANGES_KEPT;
        match self.ranges.last_mut() {
            Some(last) if last.to + 1 == from => last.to = to,
            _ if has_room => self.ranges.push(InclusiveRange { from, to }),
            _ => self.truncated = true,
        }
    }
}

/// The audit's result for one partition. Each offset in `start..end` is counted in exactly one class.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionAudit {
    pub partition: Partition,
    pub start: Offset,
    pub end: Offset,
    pub loaded: u64,
    pub dead_lettered: u64,
    pub skipped: u64,
    pub not_records: u64,
    pub gaps: OffsetList,
    pub doubles: OffsetList,
    /// Whether the table has a unique key, without which the next two are empty.
    pub is_by_key: bool,
    pub replaced: u64,
    pub stale: OffsetList,
    pub unverified: BTreeMap<UnverifiedReason, OffsetList>,
    /// The lowest offset that the table's rows record, if some rows record none, and otherwise 0. Lower offsets
    /// may have been loaded before the table had its offset column.
    pub first_offset_in_table: Offset,
    /// How many of `skipped` the job's own count of skipped messages includes too.
    counted_skips: u64,
}

impl PartitionAudit {
    pub fn new(partition: Partition, start: Offset) -> Self {
        Self {
            partition,
            start,
            end: start,
            ..Self::default()
        }
    }

    /// Classifies the next offset, which is `self.end`.
    pub fn add(
        &mut self,
        rules: &AuditRules,
        content: OffsetContent,
        rows_in_table: u32,
        has_dead_letter: bool,
    ) {
        let offset = self.end;
        let is_skipped = || {
            (content == OffsetContent::Bad && rules.skips_bad_rows)
                || rules
                    .skip
                    .iter()
                    .any(|skip| skip.contains(self.partition, offset))
        };
        let class = match (content, rows_in_table) {
            (OffsetContent::Rows(rows @ 1..), _) if rows_in_table > rows => Class::Double,
            (_, 0) if has_dead_letter => Class::DeadLettered,
            _ if has_dead_letter => Class::Unverified(UnverifiedReason::RowsAndLetter),
            (OffsetContent::NoRecord, 0) => Class::NotRecord,
            (_, 0) if is_skipped() => Class::Skipped,
            (OffsetContent::Rows(0), 0) => Class::Ignored,
            (OffsetContent::NoRecord | OffsetContent::Rows(0) | OffsetContent::Bad, 1..) => {
                Class::Unverified(UnverifiedReason::RowsWithoutMessage)
            }
            // If a filter drops half of a message's rows, a double load leaves exactly the expected number.
            (OffsetContent::Rows(2..), _)
                if rules.drops_rows == Some(UnverifiedReason::Filtered) =>
            {
                Class::Unverified(UnverifiedReason::Filtered)
            }
            (OffsetContent::Rows(rows), _) if rows_in_table == rows => Class::Loaded,
            (_, 1..) if rules.merges_rows => Class::Unverified(UnverifiedReason::Merged),
            (_, 0) if offset < self.first_offset_in_table => {
                Class::Unverified(UnverifiedReason::Unstamped)
            }
            _ => match rules.drops_rows.filter(|_| content != OffsetContent::Bad) {
                Some(reason) => Class::Unverified(reason),
                None => Class::Gap,
            },
        };
        self.count(class);
    }

    /// Classifies the next offset, whose message gives changes to a table with a unique key. `is_delete_lost` says
    /// that a key which it deleted for good still has a row.
    pub fn add_change(
        &mut self,
        rules: &AuditRules,
        expected: Expected,
        rows_in_table: u32,
        is_delete_lost: bool,
    ) {
        let is_missing = rows_in_table < expected.rows || is_delete_lost;
        let is_stale = rows_in_table > expected.rows + expected.overtaken;
        let is_filtered = rules
            .drops_rows
            .filter(|&why| why == UnverifiedReason::Filtered);
        let class = if expected.is_unordered && !is_stale {
            Class::Unverified(UnverifiedReason::Unordered)
        } else if is_missing {
            let is_unstamped =
                (self.end < self.first_offset_in_table).then_some(UnverifiedReason::Unstamped);
            (rules.drops_rows.or(rules.reorders).or(is_unstamped))
                .map_or(Class::Gap, Class::Unverified)
        } else if is_stale {
            is_filtered
                .or(rules.reorders)
                .map_or(Class::Stale, Class::Unverified)
        } else if rows_in_table > 0 || expected.deletes {
            Class::Loaded
        } else {
            Class::Replaced
        };
        self.count(class);
    }

    fn count(&mut self, class: Class) {
        let offset = self.end;
        self.end += 1;
        match class {
            Class::Replaced => self.replaced += 1,
            Class::Stale => self.stale.add(offset, offset),
            Class::Loaded => self.loaded += 1,
            Class::DeadLettered => self.dead_lettered += 1,
            Class::Skipped => {
                self.skipped += 1;
                self.counted_skips += 1;
            }
            Class::Ignored => self.skipped += 1,
            Class::NotRecord => self.not_records += 1,
            Class::Gap => self.gaps.add(offset, offset),
            Class::Double => self.doubles.add(offset, offset),
            Class::Unverified(reason) => self
                .unverified
                .entry(reason)
                .or_default()
                .add(offset, offset),
        }
    }

    /// Classifies the offsets up to `end`, which Kafka does not hold: as skipped if the spec skips them, and
    /// otherwise as unverified.
    pub fn add_not_in_log(&mut self, rules: &AuditRules, end: Offset) {
        while self.end < end {
            let partition = self.partition;
            let from = self.end;
            let skips = || rules.skip.iter().filter(|skip| skip.partition == partition);
            if let Some(skip) = skips().find(|skip| skip.contains(partition, from)) {
                self.end = skip.end.min(end);
                self.skipped += self.end.abs_diff(from);
            } else {
                let later = skips().map(|skip| skip.start).filter(|&start| start > from);
                self.end = later.fold(end, Offset::min);
                let offsets = self
                    .unverified
                    .entry(UnverifiedReason::NotInLog)
                    .or_default();
                offsets.add(from, self.end - 1);
            }
        }
    }

    /// Counts the offsets that lack rows, which may only mean that the warehouse has not published them yet.
    pub fn missing(&self) -> u64 {
        let dropped = [
            UnverifiedReason::Filtered,
            UnverifiedReason::Expired,
            UnverifiedReason::Unstamped,
            UnverifiedReason::Sequenced,
        ];
        let dropped = dropped
            .iter()
            .filter_map(|reason| self.unverified.get(reason));
        self.gaps.count + self.stale.count + dropped.map(|offsets| offsets.count).sum::<u64>()
    }

    /// Marks the gaps as unverified if the job's own count of skipped messages could explain all of them. The
    /// job does not record which messages it skipped, so the count can never verify them.
    pub fn apply_skip_count(&mut self, skipped_by_job: u64) {
        // A skipped change is a gap, and also leaves its key's earlier row stale.
        let unexplained = skipped_by_job.saturating_sub(self.counted_skips);
        if (1..=unexplained).contains(&self.gaps.count.max(self.stale.count)) {
            let (mut offsets, stale) = (
                std::mem::take(&mut self.gaps),
                std::mem::take(&mut self.stale),
            );
            offsets.count += stale.count;
            offsets.ranges.extend(stale.ranges);
            offsets.ranges.sort_by_key(|range| range.from);
            offsets.truncated |= stale.truncated || offsets.ranges.len() > MAX_RANGES_KEPT;
            offsets.ranges.truncate(MAX_RANGES_KEPT);
            self.unverified
                .insert(UnverifiedReason::CountedSkip, offsets);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{OffsetContent::*, UnverifiedReason::*, *};

    /// Returns the name of the class of one offset.
    fn classify(
        rules: &AuditRules,
        content: OffsetContent,
        rows_in_table: u32,
        has_dead_letter: bool,
    ) -> String {
        let mut result = PartitionAudit::new(0.into(), 5);
        result.add(rules, content, rows_in_table, has_dead_letter);
        let counts = [
            ("loaded", result.loaded),
            ("dead-lettered", result.dead_lettered),
            ("skipped", result.skipped),
            ("no record", result.not_records),
            ("gap", result.gaps.count),
            ("double", result.doubles.count),
        ];
        let counted = counts.iter().filter(|(_, count)| *count > 0);
        let reasons = result.unverified.keys().map(|reason| format!("{reason:?}"));
        counted
            .map(|(name, _)| name.to_string())
            .chain(reasons)
            .collect()
    }

    fn skip(start: Offset, end: Offset) -> OffsetRange {
        OffsetRange {
            partition: 0.into(),
            start,
            end,
        }
    }

    #[test]
    fn a_plain_table_must_hold_exactly_the_rows_of_each_message() {
        for (content, rows_in_table, has_dead_letter, expected) in [
            (Rows(1), 1, false, "loaded"),
            (Rows(3), 3, false, "loaded"),
            (Rows(1), 0, false, "gap"),
            (Rows(3), 2, false, "gap"),
            (Bad, 0, false, "gap"),
            (Rows(1), 2, false, "double"),
            (Rows(3), 4, false, "double"),
            (Rows(0), 0, false, "skipped"),
            (NoRecord, 0, false, "no record"),
            (NoRecord, 1, false, "RowsWithoutMessage"),
            (Bad, 1, false, "RowsWithoutMessage"),
            (Bad, 0, true, "dead-lettered"),
            (Rows(1), 0, true, "dead-lettered"),
            (Rows(1), 1, true, "RowsAndLetter"),
        ] {
            let classify = classify(
                &AuditRules::default(),
                content,
                rows_in_table,
                has_dead_letter,
            );
            assert_eq!(classify, expected, "{content:?}, {rows_in_table} found");
        }
    }

    #[test]
    fn only_what_the_spec_skips_counts_as_skipped() {
        let ranges = |skip| AuditRules {
            skip: vec![skip],
            ..AuditRules::default()
        };
        assert_eq!(classify(&ranges(skip(5, 6)), Rows(1), 0, false), "skipped");
        assert_eq!(classify(&ranges(skip(5, 6)), Rows(1), 2, false), "double");
        assert_eq!(classify(&ranges(skip(0, 5)), Rows(1), 0, false), "gap");
        let bad_rows = AuditRules {
            skips_bad_rows: true,
            ..AuditRules::default()
        };
        assert_eq!(classify(&bad_rows, Bad, 0, false), "skipped");
        assert_eq!(classify(&bad_rows, Rows(1), 0, false), "gap");
    }

    #[test]
    fn a_filter_leaves_missing_rows_unverified_and_still_shows_doubles() {
        let rules = AuditRules {
            drops_rows: Some(Filtered),
            ..AuditRules::default()
        };
        assert_eq!(classify(&rules, Rows(1), 1, false), "loaded");
        assert_eq!(classify(&rules, Rows(1), 0, false), "Filtered");
        assert_eq!(classify(&rules, Rows(2), 2, false), "Filtered");
        assert_eq!(classify(&rules, Rows(1), 2, false), "double");
    }

    #[test]
    fn gaps_become_unverified_only_if_the_jobs_skip_count_covers_them_all() {
        let gaps_and_unverified = |skipped_by_job| {
            let rules = AuditRules {
                skips_bad_rows: true,
                ..AuditRules::default()
            };
            let mut result = PartitionAudit::new(0.into(), 0);
            for content in [Bad, Rows(1), Rows(1)] {
                result.add(&rules, content, 0, false);
            }
            result.apply_skip_count(skipped_by_job);
            (result.gaps.count, result.unverified.len())
        };
        assert_eq!(
            [gaps_and_unverified(2), gaps_and_unverified(3)],
            [(2, 0), (0, 1)]
        );
    }

    #[test]
    fn offsets_that_kafka_has_deleted_are_unverified_unless_the_spec_skips_them() {
        let rules = AuditRules {
            skip: vec![skip(20, 30), skip(38, Offset::MAX)],
            ..AuditRules::default()
        };
        let mut result = PartitionAudit::new(0.into(), 10);
        result.add_not_in_log(&rules, 40);
        let offsets = [
            InclusiveRange { from: 10, to: 19 },
            InclusiveRange { from: 30, to: 37 },
        ];
        assert_eq!(result.unverified[&NotInLog].ranges, offsets);
        assert_eq!((result.skipped, result.end), (12, 40));
    }

    #[test]
    fn the_list_of_gaps_is_bounded_and_their_count_is_not() {
        let mut result = PartitionAudit::new(0.into(), 0);
        for offset in 0..30_000 {
            result.add(
                &AuditRules::default(),
                Rows(1),
                u32::from(offset % 3 == 2),
                false,
            );
        }
        let gaps = result.gaps;
        assert_eq!(gaps.ranges[1], InclusiveRange { from: 3, to: 4 });
        assert_eq!((gaps.count, gaps.ranges.len()), (20_000, MAX_RANGES_KEPT));
        assert!(gaps.truncated);
    }
}
