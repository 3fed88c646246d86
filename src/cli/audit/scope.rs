//! Decides whether a job and its table can be audited, and which offsets the audit covers. It does no I/O.

use routineload_core::{
    JobPlan, Offset, Watermarks,
    config::{plan::OnBadRow, rows::Merge},
    warehouse::{KeyModel, TableTraits, same_name},
};

use super::classify::{AuditRules, UnverifiedReason};

/// Returns the columns that hold each row's partition and offset, or an error that says how to add them.
pub fn columns(plan: &JobPlan) -> Result<(&str, &str), String> {
    let metadata = &plan.rows.metadata;
    let columns = metadata
        .partition
        .as_deref()
        .zip(metadata.offset.as_deref());
    columns.ok_or_else(|| {
        "rows do not say which message they came from. Add an INT and a BIGINT column to the table, and set \
         metadataColumns: {partition: _partition, offset: _offset}; what loads from then on can be audited"
            .into()
    })
}

/// Returns the audit's rules for this job and table, or the reason why the table cannot be audited. The caller
/// adds the skipped ranges, which depend on the markers.
pub fn rules(plan: &JobPlan, table: &TableTraits) -> Result<AuditRules, String> {
    let (partition, offset) = columns(plan)?;
    let is_key = |column| table.key_columns.iter().any(|key| same_name(key, column));
    let keeps_each_message = is_key(partition) && is_key(offset) && !plan.rows.may_delete();
    let is_replaced = table.keys == Some(KeyModel::Unique) && !keeps_each_message;
    let is_computed = |column: &String| plan.rows.computes(column);
    let computes_flag = plan.rows.load.merge != Merge::Append
        || plan.rows.computes(plan.rows.dialect.delete_field());
    let merges_rows = match table.keys {
        Some(KeyModel::Duplicate) => Ok(false),
        Some(KeyModel::Unique) if keeps_each_message => Ok(true),
        Some(KeyModel::Unique)
            if table.generates_keys
                || table.key_columns.is_empty()
                || table.key_columns.iter().any(is_computed) =>
        {
            Err(
                "the warehouse computes the table's unique key, so the messages do not show which rows they replace",
            )
        }
        Some(KeyModel::Unique) if computes_flag => Err(
            "the warehouse decides which rows are deletes, so the messages do not show what the table must hold",
        ),
        Some(KeyModel::Unique) => Ok(true),
        Some(KeyModel::Aggregate) => Err(
            "the table has an aggregate key, so rows are merged and no longer show the messages that they came from",
        ),
        None => Err("the warehouse does not say whether the table merges rows"),
    }?;
    Ok(AuditRules {
        skip: Vec::new(),
        skips_bad_rows: matches!(plan.errors.on_bad_row, OnBadRow::Skip(_)),
        drops_rows: plan
            .rows
            .has_filter()
            .then_some(UnverifiedReason::Filtered)
            .or(table.expires_rows.then_some(UnverifiedReason::Expired)),
        merges_rows,
        unique_key: is_replaced.then(|| table.key_columns.clone()),
        reorders: plan
            .rows
            .load
            .sequence_column
            .as_ref()
            .map(|_| UnverifiedReason::Sequenced),
    })
}

/// The inputs that decide which offsets of one partition are audited.
#[derive(Clone, Copy, Debug)]
pub struct AuditBounds {
    pub log: Watermarks,
    /// The offset at which the job started, as far as that is known, or the offset for `--since` if that is
    /// later.
    pub job_start: Offset,
    /// The committed offset. The job claims to have handled every offset below it.
    pub progress: Option<Offset>,
    /// The value of `--from`.
    pub from: Option<Offset>,
    /// The value of `--to`, which is inclusive.
    pub to: Option<Offset>,
}

impl AuditBounds {
    /// Returns the first offset to audit and the offset after the last. Returns `None` if there is neither a
    /// committed offset nor `--to`.
    pub fn range(&self) -> Option<(Offset, Offset)> {
        let log = self.log;
        let end = match self.to {
            Some(to) => to.saturating_add(1).min(log.end),
            // Messages that retention deleted before they were loaded will never be loaded, so the audit
            // includes them.
            None => self.progress?.max(log.start),
        };
        let oldest = self.progress.map_or(log.start, |at| at.min(log.start));
        let start = self.from.unwrap_or(self.job_start.max(oldest));
        Some((start, end.max(start)))
    }
}

#[cfg(test)]
mod tests {
    use routineload_core::config::plan::example;

    use super::*;

    #[test]
    fn the_range_is_what_the_job_claims_and_kafka_still_holds() {
        let range = |edit: fn(&mut AuditBounds)| {
            let mut bounds = AuditBounds {
                log: Watermarks { start: 10, end: 90 },
                job_start: 0,
                progress: Some(50),
                from: None,
                to: None,
            };
            edit(&mut bounds);
            bounds.range()
        };
        assert_eq!(range(|_| ()), Some((10, 50)));
        assert_eq!(range(|l| l.job_start = 20), Some((20, 50)));
        assert_eq!(range(|l| l.progress = Some(4)), Some((4, 10)));
        assert_eq!(range(|l| l.progress = None), None);
        assert_eq!(
            range(|l| {
                l.from = Some(2);
                l.to = Some(69);
            }),
            Some((2, 70))
        );
        assert_eq!(range(|l| l.to = Some(Offset::MAX)), Some((10, 90)));
        assert_eq!(range(|l| l.from = Some(60)), Some((60, 60)));
    }

    #[test]
    fn a_unique_key_table_is_audited_by_key_unless_partition_and_offset_are_in_its_key() {
        let mut plan = example();
        plan.rows.metadata.partition = Some("p".into());
        plan.rows.metadata.offset = Some("o".into());
        let is_by_key = |plan: &JobPlan, keys, key_columns: &[&str]| {
            let table = TableTraits {
                keys,
                key_columns: key_columns.iter().map(|&key| key.into()).collect(),
                generates_keys: key_columns.contains(&"generated"),
                expires_rows: false,
            };
            rules(plan, &table)
                .ok()
                .map(|rules| rules.unique_key.is_some())
        };
        let unique = Some(KeyModel::Unique);
        assert_eq!(
            is_by_key(&plan, Some(KeyModel::Duplicate), &["id"]),
            Some(false)
        );
        assert_eq!(is_by_key(&plan, unique, &["id", "P", "o"]), Some(false));
        assert_eq!(is_by_key(&plan, unique, &["id", "o"]), Some(true));
        assert_eq!(is_by_key(&plan, unique, &["generated"]), None);
        assert_eq!(
            is_by_key(&plan, Some(KeyModel::Aggregate), &["p", "o"]),
            None
        );
        assert_eq!(is_by_key(&plan, None, &["p", "o"]), None);
        plan.rows.load.merge = Merge::Delete;
        assert_eq!(is_by_key(&plan, unique, &["id"]), None);
    }
}
