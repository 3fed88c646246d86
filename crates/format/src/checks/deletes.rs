//! Finds the deletes that may not reach the table.
//!
//! Log compaction keeps only the last message for each key, so it can remove a delete event and leave its tombstone.
//! And the warehouse applies a job's filter to deletes too, which need not have the values that it reads.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
};

use routineload_core::{
    Offset, Partition,
    config::rows::RowPlan,
    topic::Record,
    warehouse::{TableSchema, same_name},
};

/// How many messages from other producers may lie between a delete event and its tombstone in a partition.
pub const MAX_TOMBSTONE_DISTANCE: usize = 64;

/// Whether the job's filter reads a value that a delete may lack. Each has its key, its metadata and its envelope.
pub fn filter_needs_values(plan: &RowPlan, table: Option<&TableSchema>) -> bool {
    if !plan.has_filter() || !plan.flags_deletes() || plan.has_full_before_images {
        return false;
    }
    let Some(table) = table else { return true };
    let is_from_envelope = |name: &str| {
        let field = plan
            .fields
            .iter()
            .find(|field| same_name(&field.name, name));
        field.is_some_and(|field| field.paths.first().is_some_and(|path| path.from_message))
    };
    let is_key = |name: &str| {
        table
            .column(name)
            .is_some_and(|column| column.key == Some(true))
    };
    let names = table.columns.iter().map(|column| column.name.as_str());
    names
        .chain(plan.column_names())
        .filter(|name| !is_key(name) && !plan.metadata.has(name) && !is_from_envelope(name))
        .any(|name| {
            plan.filter
                .iter()
                .chain(&plan.preceding_filter)
                .any(|filter| filter.reads(name))
        })
}

/// The most recent delete events of each partition.
#[derive(Default)]
pub struct RecentDeletes(BTreeMap<Partition, VecDeque<DeleteEvent>>);

/// One delete event.
struct DeleteEvent {
    offset: Offset,
    /// The hash of the message's key, if it has a key.
    key: Option<u64>,
    /// The offset of the tombstone that was paired with this event.
    tombstone: Option<Offset>,
}

fn hash(key: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}

impl RecentDeletes {
    /// Remembers a delete event. Repeats are ignored, because a retried batch adds its deletes again.
    pub fn add(&mut self, event: &Record<'_>) {
        let latest = self.0.entry(event.partition).or_default();
        if latest.iter().all(|delete| delete.offset != event.offset) {
            if latest.len() == MAX_TOMBSTONE_DISTANCE {
                latest.pop_front();
            }
            latest.push_back(DeleteEvent {
                offset: event.offset,
                key: event.key.map(hash),
                tombstone: None,
            });
        }
    }

    /// Pairs the tombstone with the latest earlier delete event for its key. Returns false if there is no such event,
    /// or if the event already has another tombstone.
    pub fn pair(&mut self, tombstone: &Record<'_>) -> bool {
        let key = tombstone.key.map(hash);
        let latest = self.0.get_mut(&tombstone.partition).into_iter().flatten();
        let before =
            latest.filter(|d| d.offset < tombstone.offset && (d.key.is_none() || d.key == key));
        before
            .max_by_key(|delete| delete.offset)
            .is_some_and(|delete| {
                *delete.tombstone.get_or_insert(tombstone.offset) == tombstone.offset
            })
    }
}
