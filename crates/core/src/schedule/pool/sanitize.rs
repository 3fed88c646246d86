//! Sanitizes heartbeats. They come from tenants' pods, so every number, list and string is bounded
//! before the operator sums, stores or shows it.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    Partition,
    config::routing::{MAX_TABLE_NAME_BYTES, MAX_TOPICS},
    fault::one_line,
    wire::{
        heartbeat::{FinishedBatch, Heartbeat},
        report::{
            LoaderReport, MAX_STATEMENT_BYTES, MAX_STATEMENTS, MAX_TABLE_REPORTS,
            MAX_UNKNOWN_FIELDS,
        },
    },
};

// Each limit is at or above what an unmodified loader sends.
const MAX_SLOTS: u32 = 4096;
const MAX_BATCHES: usize = 64;
const MAX_REJECTS: usize = 32;
const MAX_WARNINGS: usize = 16;
const MAX_DURATION: Duration = Duration::from_hours(8760);
const MAX_NAME_LENGTH: usize = 256;
const MAX_REASON_LENGTH: usize = 1024;

/// Bounds every field of `request`. `partitions` is the partition count of all the job's topics.
pub(super) fn sanitize(request: &mut Heartbeat, partitions: u32) {
    request.held = request.held.min(MAX_SLOTS);
    request.wanted = request.wanted.min(MAX_SLOTS).min(partitions);
    keep_existing(&mut request.partitions, partitions, |lag| lag.partition);
    for lag in &mut request.partitions {
        lag.age = lag.age.min(MAX_DURATION);
    }
    keep_last(&mut request.batches, MAX_BATCHES);
    request.batches.iter_mut().for_each(sanitize_batch);
    sanitize_report(&mut request.report, partitions);
}

fn sanitize_batch(batch: &mut FinishedBatch) {
    let summary = &mut batch.summary;
    summary.label = String::new();
    summary.backend = summary
        .backend
        .take()
        .map(|name| one_line(&name, MAX_NAME_LENGTH));
    let time = &mut summary.time;
    for time in [
        &mut batch.waited,
        &mut batch.held,
        &mut time.kafka,
        &mut time.encode,
        &mut time.warehouse,
        &mut time.commit,
    ] {
        *time = MAX_DURATION.min(*time);
    }
}

fn sanitize_report(report: &mut LoaderReport, partitions: u32) {
    report.revision = one_line(&report.revision, MAX_NAME_LENGTH);
    keep_existing(&mut report.partitions, partitions, |owned| owned.partition);
    keep_last(&mut report.warnings, MAX_WARNINGS);
    keep_last(&mut report.tables, MAX_TABLE_REPORTS);
    keep_last(&mut report.new_tables, MAX_TABLE_REPORTS);
    let names = report.tables.iter_mut().map(|table| &mut table.table);
    for name in names.chain(&mut report.new_tables) {
        *name = one_line(name, MAX_TABLE_NAME_BYTES);
    }
    for fault in report.faults_mut() {
        *fault = fault.reworded(&fault.message);
    }
    keep_last(&mut report.rejects, MAX_REJECTS);
    for reject in &mut report.rejects {
        reject.reason = one_line(&reject.reason, MAX_REASON_LENGTH);
    }
    report.unknown_fields.truncate(MAX_UNKNOWN_FIELDS);
    report.unknown_fields.shrink_to_fit();
    for field in &mut report.unknown_fields {
        field.name = one_line(&field.name, MAX_NAME_LENGTH);
        field.table = field
            .table
            .take()
            .map(|name| one_line(&name, MAX_NAME_LENGTH));
    }
    keep_last(&mut report.statements, MAX_STATEMENTS);
    for statement in &mut report.statements {
        statement.text = one_line(&statement.text, MAX_STATEMENT_BYTES);
    }
}

/// Keeps only the first item for each partition, and only for partitions that the job can have. A loader
/// may have found topics that the operator has not counted yet.
fn keep_existing<T>(items: &mut Vec<T>, partitions: u32, partition_of: fn(&T) -> Partition) {
    let mut seen = BTreeSet::new();
    items.retain(|item| {
        let partition = partition_of(item);
        u32::try_from(partition.number).is_ok_and(|number| number < partitions)
            && seen.len() < partitions as usize + MAX_TOPICS
            && seen.insert(partition)
    });
    items.shrink_to_fit();
}

fn keep_last<T>(items: &mut Vec<T>, count: usize) {
    items.drain(..items.len().saturating_sub(count));
    items.shrink_to_fit();
}
