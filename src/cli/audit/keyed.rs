//! The reads that the audit of a table with a unique key needs besides those of any audit.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use routineload_core::{
    Fault, JobPlan, Offset, OffsetRange, Partition,
    checkpoint::marker::Marker,
    config::{
        plan::Delivery,
        rows::{Dialect, Layout},
    },
    warehouse::TableSchema,
};

use super::{
    keys::{Change, Expected, LastChanges, Place},
    table::{FirstOffsets, RowCounter},
    topic::{Encoded, MessageReader},
};
use crate::{
    cli::check::columns::readable_rows, kafka::AdminClient, telemetry::progress::Progress,
};

/// How many offsets are read between two reports of progress.
const STEP: Offset = 1 << 18;

/// Turns messages into changes.
pub struct ChangeReader {
    pub key_columns: Vec<String>,
    pub dialect: Dialect,
    pub schema: Option<TableSchema>,
    /// The messages that the job has not loaded, and that so changed nothing.
    pub skipped: Vec<OffsetRange>,
    pub dead_letters: BTreeSet<Place>,
}

impl ChangeReader {
    fn changes(
        &self,
        place @ (partition, offset): Place,
        body: Option<(&[u8], &Layout)>,
    ) -> Result<Vec<Change>, Fault> {
        let is_left_out = self.dead_letters.contains(&place)
            || self
                .skipped
                .iter()
                .any(|skip| skip.contains(partition, offset));
        let Some((body, layout)) = body.filter(|_| !is_left_out) else {
            return Ok(Vec::new());
        };
        let rows = readable_rows(body, layout, self.schema.as_ref());
        rows.iter()
            .map(|row| Change::read(row, &self.key_columns, self.dialect))
            .collect()
    }
}

/// The last change of each key, kept up with a job that goes on loading.
pub struct KeyIndex {
    reader: Arc<ChangeReader>,
    changes: LastChanges,
    /// Where each partition's audited range starts.
    starts: BTreeMap<Partition, Offset>,
    /// How far each partition has been read.
    read_to: BTreeMap<Partition, Offset>,
    /// What [`LastChanges::expected`] last gave, and for which partition.
    expected: Option<(Partition, HashMap<Offset, Expected>)>,
    is_exactly_once: bool,
}

impl KeyIndex {
    /// Reads the ranges, which Kafka must hold.
    pub async fn read(
        plan: &JobPlan,
        reader: ChangeReader,
        messages: &MessageReader,
        audited: Vec<OffsetRange>,
    ) -> Result<Self, Fault> {
        let mut index = Self {
            reader: reader.into(),
            changes: LastChanges::default(),
            read_to: audited
                .iter()
                .map(|range| (range.partition, range.end))
                .collect(),
            starts: audited
                .iter()
                .map(|range| (range.partition, range.start))
                .collect(),
            expected: None,
            is_exactly_once: plan.delivery == Delivery::ExactlyOnce,
        };
        let mut progress = Progress::new(format!("reading the keys of {}", plan.destination.table));
        let mut left = audited.iter().map(OffsetRange::len).sum();
        progress.set_left(left);
        for range in audited {
            for start in (range.start..range.end).step_by(STEP as usize) {
                let step = OffsetRange {
                    start,
                    end: range.end.min(start + STEP),
                    ..range
                };
                index.take_in(messages, step, LastChanges::add).await?;
                left -= step.len();
                progress.set_left(left);
            }
        }
        Ok(index)
    }

    async fn take_in(
        &mut self,
        messages: &MessageReader,
        range: OffsetRange,
        add: fn(&mut LastChanges, Place, Change),
    ) -> Result<(), Fault> {
        let reader = self.reader.clone();
        let visit = move |changes: &mut LastChanges, offset, message: Option<Encoded<'_>>| {
            let place = (range.partition, offset);
            for change in reader.changes(place, message.and_then(|message| message.body))? {
                add(changes, place, change);
            }
            Ok(())
        };
        self.changes = messages
            .fold(range, std::mem::take(&mut self.changes), visit)
            .await?;
        self.expected = None;
        Ok(())
    }

    /// Reads the changes beyond the audited range that the job may have loaded by now. Call it after counting rows.
    pub async fn catch_up(
        &mut self,
        admin: &AdminClient,
        messages: &MessageReader,
        partition: Partition,
    ) -> Result<(), Fault> {
        let committed = admin
            .committed_offsets(partition.number + 1)
            .await?
            .remove(&partition);
        let marker = committed
            .as_ref()
            .map(|at| Marker::read(partition, at))
            .transpose()?
            .flatten();
        // Under exactly-once delivery, no row gets beyond the committed offset without a commit intent.
        let is_at_rest = self.is_exactly_once
            && marker.is_some_and(|marker| marker.pending.is_none() && marker.tables.is_none());
        let loaded_to = match committed.filter(|_| is_at_rest) {
            Some(committed) => Some(committed.offset),
            None => admin.end_offsets(&[partition]).await?.remove(&partition),
        };
        let read_to = self.read_to.get(&partition).copied();
        if let Some((start, end)) = read_to.zip(loaded_to).filter(|(start, end)| start < end) {
            let later = OffsetRange {
                partition,
                start,
                end,
            };
            self.take_in(messages, later, |changes, _, change| {
                changes.add_later(&change);
            })
            .await?;
            self.read_to.insert(partition, end);
        }
        Ok(())
    }

    /// What the offsets of a partition must have in the table.
    pub fn expected(&mut self, partition: Partition) -> &HashMap<Offset, Expected> {
        self.expected.take_if(|(of, _)| *of != partition);
        &self
            .expected
            .get_or_insert_with(|| (partition, self.changes.expected(partition)))
            .1
    }

    /// The deletes in `window` that have left a row from before the audited range, where no count would see it.
    pub async fn lost_deletes(
        &self,
        table: &mut RowCounter,
        first: &FirstOffsets,
        window: OffsetRange,
    ) -> Result<BTreeSet<Offset>, Fault> {
        let start = self.starts.get(&window.partition).copied().unwrap_or(0);
        if !first.has_rows_without_offset
            && first
                .offsets
                .get(&window.partition)
                .is_none_or(|first| *first >= start)
        {
            return Ok(BTreeSet::new());
        }
        let mut deleted = self.changes.deleted();
        deleted.retain(|&(_, (partition, offset))| window.contains(partition, offset));
        let keys: Vec<_> = deleted.iter().map(|&(key, _)| key).collect();
        let ChangeReader {
            key_columns,
            schema,
            ..
        } = &*self.reader;
        let found = table
            .find_before(start, key_columns, schema.as_ref(), &keys)
            .await?;
        Ok(found
            .into_iter()
            .filter_map(|index| Some(deleted.get(index)?.1.1))
            .collect())
    }
}
