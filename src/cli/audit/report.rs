//! An audit's report, as text and as JSON.

use std::fmt;

use routineload_core::{JobPlan, Partition};
use serde::Serialize;

use super::classify::{InclusiveRange, OffsetList, PartitionAudit, UnverifiedReason};

/// The most ranges that the text report shows for one discrepancy.
const MAX_RANGES_SHOWN: usize = 10;

/// The audit's overall result. Only `Verified` exits with success.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Verdict {
    Verified,
    /// There are gaps, doubles or stale rows.
    Failed,
    CannotVerify,
}

/// The whole report. Its serialized form is the output of `--output json`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditReport {
    job: String,
    topic: String,
    table: String,
    pub verdict: Verdict,
    /// One sentence that explains the verdict.
    pub message: String,
    /// Caveats about what the verdict does not cover.
    pub notes: Vec<&'static str>,
    totals: Counts,
    partitions: Vec<PartitionReport>,
}

/// The number of audited offsets, and how many of them are in each class.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Counts {
    offsets: u64,
    loaded: u64,
    dead_lettered: u64,
    skipped: u64,
    not_records: u64,
    gaps: u64,
    doubles: u64,
    unverified: u64,
    #[serde(flatten)]
    by_key: Option<KeyCounts>,
}

/// The classes that only a table with a unique key has.
#[derive(Clone, Copy, Debug, Serialize)]
struct KeyCounts {
    replaced: u64,
    stale: u64,
}

/// The part of the report for one partition.
#[derive(Debug, Serialize)]
struct PartitionReport {
    partition: Partition,
    /// The audited offsets, or `None` if there were none.
    #[serde(flatten)]
    range: Option<InclusiveRange>,
    counts: Counts,
    #[serde(rename = "findings")]
    discrepancies: Vec<Discrepancy>,
}

/// The offsets of one partition that are missing, doubled, or unverified for one reason.
#[derive(Debug, Serialize)]
struct Discrepancy {
    kind: DiscrepancyKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<UnverifiedReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'static str>,
    #[serde(flatten)]
    offsets: OffsetList,
}

#[derive(Clone, Copy, Debug, Serialize)]
enum DiscrepancyKind {
    Gap,
    Double,
    Stale,
    Unverified,
}

impl Counts {
    fn new(results: &[PartitionAudit]) -> Self {
        let sum = |count: fn(&PartitionAudit) -> u64| results.iter().map(count).sum();
        Self {
            offsets: sum(|a| a.end.abs_diff(a.start)),
            loaded: sum(|a| a.loaded),
            dead_lettered: sum(|a| a.dead_lettered),
            skipped: sum(|a| a.skipped),
            not_records: sum(|a| a.not_records),
            gaps: sum(|a| a.gaps.count),
            doubles: sum(|a| a.doubles.count),
            unverified: sum(|a| a.unverified.values().map(|offsets| offsets.count).sum()),
            by_key: results.iter().any(|a| a.is_by_key).then(|| KeyCounts {
                replaced: sum(|a| a.replaced),
                stale: sum(|a| a.stale.count),
            }),
        }
    }

    /// Returns the counts in the order of the text table's columns.
    fn cells(&self) -> impl Iterator<Item = u64> {
        let by_key = self.by_key.map(|counts| [counts.replaced, counts.stale]);
        [
            self.loaded,
            self.dead_lettered,
            self.skipped,
            self.not_records,
            self.gaps,
            self.doubles,
            self.unverified,
        ]
        .into_iter()
        .chain(by_key.into_iter().flatten())
    }
}

impl PartitionReport {
    fn new(result: PartitionAudit) -> Self {
        let from = result.start;
        let to = result.end - 1;
        let counts = Counts::new(std::slice::from_ref(&result));
        let unverified = result
            .unverified
            .into_iter()
            .map(|(why, offsets)| (DiscrepancyKind::Unverified, Some(why), offsets));
        let discrepancies = [
            (DiscrepancyKind::Gap, None, result.gaps),
            (DiscrepancyKind::Double, None, result.doubles),
            (DiscrepancyKind::Stale, None, result.stale),
        ]
        .into_iter()
        .chain(unverified)
        .filter(|(.., offsets)| offsets.count > 0)
        .map(|(kind, reason, offsets)| Discrepancy {
            kind,
            reason,
            message: reason.map(UnverifiedReason::explanation),
            offsets,
        });
        Self {
            partition: result.partition,
            range: (from <= to).then_some(InclusiveRange { from, to }),
            counts,
            discrepancies: discrepancies.collect(),
        }
    }
}

impl AuditReport {
    /// Builds the report and decides its verdict. `results` is an error if the audit could not run.
    pub fn new(plan: &JobPlan, results: Result<Vec<PartitionAudit>, String>) -> Self {
        let totals = Counts::new(results.as_deref().unwrap_or_default());
        let Counts {
            offsets,
            gaps,
            doubles,
            unverified,
            ..
        } = totals;
        let stale = totals.by_key.map(|counts| counts.stale);
        let is_sound = stale.map_or("no gap and no double", |_| "no gap and no stale row");
        let (verdict, message) = match (&results, stale) {
            (Err(why), _) => (Verdict::CannotVerify, format!("cannot verify: {why}")),
            (_, Some(stale)) if gaps + stale > 0 => (
                Verdict::Failed,
                format!("of {offsets} offsets, {gaps} missing and {stale} stale"),
            ),
            _ if gaps + doubles > 0 => (
                Verdict::Failed,
                format!("of {offsets} offsets, {gaps} missing and {doubles} doubled"),
            ),
            _ if unverified > 0 => (
                Verdict::CannotVerify,
                format!(
                    "cannot verify {unverified} of {offsets} offsets; the rest have {is_sound}"
                ),
            ),
            _ if offsets == 0 => (
                Verdict::CannotVerify,
                "cannot verify: the range holds no offset that the job has dealt with".into(),
            ),
            _ => (
                Verdict::Verified,
                format!("all {offsets} offsets are accounted for, with {is_sound}"),
            ),
        };
        let destination = &plan.destination;
        Self {
            job: plan.id.to_string(),
            topic: plan.source.topic.clone(),
            table: format!("{}.{}", destination.database, destination.table),
            verdict,
            message,
            notes: Vec::new(),
            totals,
            partitions: results
                .into_iter()
                .flatten()
                .map(PartitionReport::new)
                .collect(),
        }
    }

    fn write_table(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |name: String, range: Option<InclusiveRange>, counts: &Counts| {
            let range = range.map_or("-".into(), |range| range.to_string());
            let counts = counts.cells().map(|count| count.to_string());
            [name, range].into_iter().chain(counts).collect::<Vec<_>>()
        };
        let heading =
            "PARTITION OFFSETS LOADED DEAD-LETTERED SKIPPED NOT-RECORDS GAPS DOUBLES UNVERIFIED";
        let by_key = self
            .totals
            .by_key
            .iter()
            .flat_map(|_| ["REPLACED", "STALE"]);
        let mut rows = vec![heading.split(' ').chain(by_key).map(String::from).collect()];
        rows.extend(
            self.partitions
                .iter()
                .map(|p| row(p.partition.to_string(), p.range, &p.counts)),
        );
        rows.push(row("all".into(), None, &self.totals));
        let widest = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        let widths: Vec<_> = (0..rows[0].len()).map(widest).collect();
        for row in &rows {
            let cells = row
                .iter()
                .zip(&widths)
                .map(|(cell, &width)| format!("{cell:width$}  "));
            writeln!(f, "{}", cells.collect::<String>().trim_end())?;
        }
        Ok(())
    }
}

impl fmt::Display for InclusiveRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.from == self.to {
            write!(f, "{}", self.from)
        } else {
            write!(f, "{}-{}", self.from, self.to)
        }
    }
}

impl fmt::Display for Discrepancy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let OffsetList { count, ranges, .. } = &self.offsets;
        let shown: Vec<_> = ranges
            .iter()
            .take(MAX_RANGES_SHOWN)
            .map(InclusiveRange::to_string)
            .collect();
        let what = match self.kind {
            DiscrepancyKind::Gap => "missing",
            DiscrepancyKind::Double => "doubled",
            DiscrepancyKind::Stale => "stale",
            DiscrepancyKind::Unverified => "unverified",
        };
        let more = if ranges.len() > MAX_RANGES_SHOWN {
            ", …"
        } else {
            ""
        };
        write!(f, "{count} {what}: {}{more}", shown.join(", "))?;
        self.message.map_or(Ok(()), |why| write!(f, " ({why})"))
    }
}

/// Writes everything but the verdict, which the caller prints or returns as an error.
impl fmt::Display for AuditReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{}: topic {} against table {}",
            self.job, self.topic, self.table
        )?;
        if !self.partitions.is_empty() {
            self.write_table(f)?;
        }
        for report in &self.partitions {
            for discrepancy in &report.discrepancies {
                writeln!(f, "partition {}: {discrepancy}", report.partition)?;
            }
        }
        self.notes
            .iter()
            .try_for_each(|note| writeln!(f, "note: {note}"))
    }
}
