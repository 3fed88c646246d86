//! Compares the topic with the table, one window of one partition at a time.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use routineload_core::{
    Fault, JobPlan, Offset, OffsetRange, Partition, Reason, Watermarks, warehouse::TableSchema,
};

use super::{
    classify::{AuditRules, OffsetContent, PartitionAudit},
    keyed::{ChangeReader, KeyIndex},
    table::{FirstOffsets, RowCounter},
    topic::MessageReader,
};
use crate::{kafka::AdminClient, telemetry::progress::Progress};

/// How many offsets are compared at once. Each offset takes 12 bytes of memory, and each window takes one
/// warehouse query.
const WINDOW: Offset = 1 << 20;
/// How often a window's rows are counted again while some are missing.
const PUBLISH_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Returns the watermarks of all the partitions. Fails if one of them has no leader.
pub async fn watermarks(
    admin: &AdminClient,
    partitions: &[Partition],
) -> Result<BTreeMap<Partition, Watermarks>, Fault> {
    let watermarks = admin.watermarks(partitions).await?;
    match partitions
        .iter()
        .find(|partition| !watermarks.contains_key(partition))
    {
        None => Ok(watermarks),
        Some(partition) => Err(Fault::new(
            Reason::KafkaBusy,
            format_args!("partition {partition} has no leader"),
        )),
    }
}

/// The two sides of one table's audit.
pub struct Auditor {
    pub admin: AdminClient,
    pub messages: MessageReader,
    pub table: RowCounter,
    pub rules: AuditRules,
    /// The messages whose dead letter awaits `redrive`.
    pub dead_letters: BTreeSet<(Partition, Offset)>,
    /// Until this time, a missing row may be committed but not yet published, so its window is counted again.
    pub visible_by: Instant,
    /// Set by [`Self::read_keys`] if the table has a unique key.
    pub keys: Option<KeyIndex>,
    pub first_offsets: FirstOffsets,
    pub progress: Progress,
    pub offsets_left: u64,
}

impl Auditor {
    /// Finds the last change of each key in these ranges, if the table's rows replace each other.
    pub async fn read_keys(
        &mut self,
        plan: &JobPlan,
        schema: Option<TableSchema>,
        ranges: &[(OffsetRange, Watermarks)],
    ) -> Result<(), Fault> {
        let Some(key_columns) = self.rules.unique_key.clone() else {
            return Ok(());
        };
        let reader = ChangeReader {
            key_columns,
            dialect: plan.rows.dialect,
            schema,
            skipped: self.rules.skip.clone(),
            dead_letters: self.dead_letters.clone(),
        };
        let in_log = |&(range, log): &(OffsetRange, Watermarks)| OffsetRange {
            start: range.start.max(log.start).min(range.end.min(log.end)),
            end: range.end.min(log.end),
            ..range
        };
        let ranges = ranges.iter().map(in_log).collect();
        self.keys = Some(KeyIndex::read(plan, reader, &self.messages, ranges).await?);
        self.progress.restart();
        Ok(())
    }

    /// Classifies each offset of the range.
    pub async fn audit_partition(
        &mut self,
        range: OffsetRange,
        mut log: Watermarks,
    ) -> Result<PartitionAudit, Fault> {
        let OffsetRange {
            partition,
            start,
            end,
        } = range;
        let mut result = PartitionAudit::new(partition, start);
        result.is_by_key = self.keys.is_some();
        if self.first_offsets.has_rows_without_offset {
            result.first_offset_in_table = *self
                .first_offsets
                .offsets
                .get(&partition)
                .unwrap_or(&log.end);
        }
        loop {
            result.add_not_in_log(&self.rules, log.start.min(end));
            self.progress
                .set_left(self.offsets_left - result.end.abs_diff(start));
            let window = OffsetRange {
                partition,
                start: result.end,
                end: end.min(log.end).min(result.end.saturating_add(WINDOW)),
            };
            if window.is_empty() {
                result.add_not_in_log(&self.rules, end);
                self.offsets_left -= range.len();
                return Ok(result);
            }
            match self.messages.read(window).await {
                Ok(contents) => result = self.compare(result, window, &contents).await?,
                Err(fault) => {
                    // Retention may have deleted the start of the window during the audit. If so, go on from the
                    // new low watermark.
                    log = watermarks(&self.admin, &[partition]).await?[&partition];
                    if log.start <= window.start {
                        return Err(fault);
                    }
                }
            }
        }
    }

    /// Returns `before` with one window added. While rows are missing, it counts again until `visible_by`.
    async fn compare(
        &mut self,
        before: PartitionAudit,
        window: OffsetRange,
        contents: &[OffsetContent],
    ) -> Result<PartitionAudit, Fault> {
        let partition = window.partition;
        loop {
            let is_final = Instant::now() >= self.visible_by;
            let row_counts = self.table.count(window).await?;
            let mut lost_deletes = BTreeSet::new();
            if let Some(keys) = &mut self.keys {
                keys.catch_up(&self.admin, &self.messages, partition)
                    .await?;
                lost_deletes = keys
                    .lost_deletes(&mut self.table, &self.first_offsets, window)
                    .await?;
            }
            let expected = self.keys.as_mut().map(|keys| keys.expected(partition));
            let mut result = before.clone();
            for (&content, rows) in contents.iter().zip(row_counts) {
                let offset = result.end;
                let has_dead_letter = self.dead_letters.contains(&(partition, offset));
                let is_left_out = || {
                    has_dead_letter
                        || self
                            .rules
                            .skip
                            .iter()
                            .any(|skip| skip.contains(partition, offset))
                };
                match (expected, content) {
                    (Some(expected), OffsetContent::Rows(1..)) if !is_left_out() => {
                        let expected = expected.get(&offset).copied().unwrap_or_default();
                        result.add_change(
                            &self.rules,
                            expected,
                            rows,
                            lost_deletes.contains(&offset),
                        );
                    }
                    _ => result.add(&self.rules, content, rows, has_dead_letter),
                }
            }
            if is_final || result.missing() == before.missing() {
                return Ok(result);
            }
            tokio::time::sleep(PUBLISH_POLL_INTERVAL).await;
        }
    }
}
