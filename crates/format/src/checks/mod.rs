//! Decides whether a readable message may load: the job's `select`, and the checks that prevent silent data loss.
//!
//! | Module | Job |
//! |---|---|
//! | [`select`] | filters messages and rows |
//! | [`unknown_fields`] | reports keys that no column takes |
//! | [`missing_envelope`] | rejects change events and deletes that the job would load as plain rows |
//! | [`source_tables`] | halts on events from another source table, or after a column was renamed |
//! | [`deletes`] | finds tombstones whose delete event is missing, and deletes that a filter may drop |

mod deletes;
mod history;
mod input_keys;
pub mod missing_envelope;
mod observation;
mod purpose;
mod select;
mod source_name;
mod source_tables;
mod unknown_fields;

use std::collections::HashSet;

use routineload_core::{
    Fault, Partition, Reason,
    config::{
        path::{JsonPath, Step},
        rows::{Envelope, RowPlan},
        select::{Subject, Test},
    },
    topic::Record,
    warehouse::TableSchema,
};

pub use self::{
    deletes::MAX_TOMBSTONE_DISTANCE,
    history::StreamHistory,
    input_keys::{ADDED_FIELDS, name_of},
    observation::Observation,
    purpose::Purpose,
    select::Select,
    source_name::{SourceName, full_name},
    source_tables::{ChangeEvent, Operation, StreamSample},
};
use self::{
    input_keys::keys_of,
    source_name::bare_name,
    source_tables::{SourceChecks, SourceRules, SourceTables},
    unknown_fields::UnknownFields,
};
use crate::{
    error::{EncodeError, Prerequisite},
    json::{Items, Key, ShapeCache, ShapeMatch},
};

/// The most memory that the cache of passed event signatures may use.
const MAX_PASSED_BYTES: usize = 1 << 20;

/// One encoder's `select` and safety checks, with their results for the current message.
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Checks {
    pub select: Select,
    pub observations: Vec<Observation>,
    /// Whether `select` filtered out the current message, or one of its rows.
    pub has_unselected: bool,
    /// Whether the current message has a value that [`crate::mapping::RowCheck`] may have to rewrite or reject.
    pub needs_row_check: bool,
    /// Whether the current message's rows are documents that its schema does not describe.
    pub is_schemaless: bool,
    /// Whether the encoder only finds out if a message has rows, without the job's columns.
    pub finds_rows_only: bool,
    /// Whether the table's schema was read after the batch's messages were written.
    pub schema_is_current: bool,
    /// Whether a filter may drop a delete that has only its key, and [`Self::check_bare_delete`] has yet to warn.
    warns_of_bare_delete: bool,
    /// Whether [`Self::check_order`] has warned.
    has_unordered: bool,
    unknown: UnknownFields,
    purpose: Purpose,
    history: StreamHistory,
    enabled: SourceChecks,
    /// The signatures of the events that have passed the source table checks. A signature is whether the event
    /// has all columns, its source table, and its keys.
    passed: HashSet<Vec<u8>>,
    passed_bytes: usize,
    /// The buffer for the current event's signature.
    signature: Vec<u8>,
    /// The usual shape of an event's row, and the part of a signature that its keys make.
    row_shape: (ShapeCache<()>, Vec<u8>),
    /// The partitions for which this batch has asked for [`Prerequisite::EarlierMessages`].
    asked_earlier: Vec<Partition>,
}

impl Checks {
    /// `csv_fields` names the fields of a CSV line in order, as far as they are known.
    pub fn new(
        plan: &RowPlan,
        table: Option<&TableSchema>,
        csv_fields: &[String],
    ) -> Result<Self, Fault> {
        let key = |name: &str| Step::Key(name.into());
        let table_paths = match plan.envelope {
            Some(Envelope::Debezium) => ["table", "collection"]
                .map(|name| vec![key("source"), key(name)])
                .into(),
            Some(Envelope::DebeziumFlattened) => vec![vec![key("__table")]],
            _ => vec![vec![key("table")]],
        };
        let is_in_message = |path: &JsonPath| {
            path.from_message || plan.envelope == Some(Envelope::DebeziumFlattened)
        };
        // `notIn` does not count as naming the tables, because it would let in any table that appears later.
        let mut selectors = plan
            .select
            .iter()
            .filter(|s| !matches!(s.test, Test::NotIn(_)));
        let names_tables = selectors.any(|selector| {
            matches!(&selector.subject, Subject::Path(path) if is_in_message(path) && table_paths.contains(&path.steps))
        });
        Ok(Self {
            select: Select::new(plan, csv_fields)?,
            observations: Vec::new(),
            has_unselected: false,
            needs_row_check: false,
            is_schemaless: false,
            finds_rows_only: false,
            schema_is_current: true,
            warns_of_bare_delete: deletes::filter_needs_values(plan, table),
            has_unordered: false,
            unknown: UnknownFields::new(plan, table)?,
            purpose: Purpose::default(),
            history: StreamHistory::default(),
            enabled: SourceChecks {
                tables: !names_tables,
                renames: plan.on_new_field.is_none() || plan.adds_columns(),
                adds_columns: plan.adds_columns(),
                dialect: plan.dialect,
            },
            passed: HashSet::new(),
            passed_bytes: 0,
            signature: Vec::new(),
            row_shape: Default::default(),
            asked_earlier: Vec::new(),
        })
    }

    pub fn set_purpose(&mut self, purpose: Purpose) {
        if let Purpose::Load(history) | Purpose::Lookback(history) = &purpose {
            self.history = history.clone();
        }
        self.purpose = purpose;
    }

    fn loads(&self) -> bool {
        matches!(self.purpose, Purpose::Load(_))
    }

    /// Whether the encoder stops at a message that needs a change to the job or the table.
    pub fn halts(&self) -> bool {
        self.purpose.halts()
    }

    /// Returns the fields that no column takes, if they are why the last message halted.
    pub fn take_new_fields(&mut self) -> Vec<String> {
        std::mem::take(&mut self.unknown.halted_on)
    }

    pub fn begin_batch(&mut self) {
        self.schema_is_current = !self.loads();
        self.asked_earlier.clear();
    }

    /// Makes the next row with an unknown key be reported again.
    pub fn reset_key_caches(&mut self) {
        self.unknown.reset();
    }

    /// Whether every upsert needs [`Self::inspect_keys`], and not only those with a suspicious key.
    #[inline]
    pub fn inspects_every_row(&self) -> bool {
        self.unknown.reports()
    }

    /// Whether a row needs [`Self::inspect_keys`] because of this key, which fills no column.
    #[inline]
    pub fn needs_inspection(&mut self, key: Key<'_>, position: usize) -> bool {
        self.unknown.needs_inspection(key, position)
    }

    /// Checks those keys of an upsert that the job does not read.
    pub fn inspect_keys(&mut self, object: &[u8]) -> Result<(), EncodeError> {
        // A lookback reads messages that are not being loaded, and may never have been.
        if matches!(self.purpose, Purpose::Lookback(_)) {
            return Ok(());
        }
        self.unknown.inspect(
            object,
            &self.purpose,
            self.schema_is_current,
            &mut self.observations,
        )
    }

    /// The name of a column that the job fills, and for which the valid object `row` has no key.
    pub fn absent_column(&mut self, row: &[u8]) -> Option<&str> {
        self.unknown
            .inputs
            .first_absent(row)
            .filter(|_| !self.finds_rows_only)
    }

    fn rules(&self) -> SourceRules<'_> {
        SourceRules {
            inputs: &self.unknown.inputs,
            enabled: self.enabled,
        }
    }

    pub fn set_sample(&self, sample: &StreamSample) {
        self.history.lock().tables = Some(SourceTables::from_sample(sample, self.rules()));
    }

    /// Checks a change event's source table and columns. `row` is the event's newest image, and must be a valid
    /// object.
    pub fn check_event(
        &mut self,
        source: SourceName<'_>,
        row: &[u8],
        operation: Operation,
    ) -> Result<(), EncodeError> {
        if matches!(self.purpose, Purpose::Count) {
            return Ok(());
        }
        self.signature.clear();
        self.signature.push(operation.has_all_columns().into());
        let append = |signature: &mut Vec<u8>, part: &[u8]| {
            signature.extend_from_slice(part);
            signature.push(0);
        };
        for part in source {
            append(&mut self.signature, part.unwrap_or_default());
        }
        let (shape, keys) = &mut self.row_shape;
        if shape.try_match(row, |(), _| {}) == ShapeMatch::Miss {
            let mut members = Items::new(row);
            while let Ok(Some((key, _))) = members.next_member() {
                append(&mut self.signature, key.raw);
            }
            shape.learn(row, |key, position| {
                if position == 0 {
                    keys.clear();
                }
                append(keys, key.raw);
                Some(())
            });
        } else {
            self.signature.extend_from_slice(keys);
        }
        if self.passed.contains(&self.signature) {
            return Ok(());
        }
        self.check_new_event(ChangeEvent {
            full_name: full_name(source),
            table: bare_name(source),
            columns: keys_of(row),
            operation,
        })
    }

    /// The slow path of [`Self::check_event`], for a signature that has not passed before.
    #[cold]
    fn check_new_event(&mut self, event: ChangeEvent) -> Result<(), EncodeError> {
        if matches!(self.purpose, Purpose::Lookback(_)) {
            self.observations.push(Observation::ChangeEvent(event));
            return Ok(());
        }
        // The outcome depends on the table's columns, so the schema must be current.
        if !self.schema_is_current {
            return Err(EncodeError::Needs(Prerequisite::CurrentSchema));
        }
        if self.loads() && !self.history.is_sampled() {
            return Err(EncodeError::Needs(Prerequisite::StreamSample));
        }
        let mut history = self.history.lock();
        let tables = history.tables.get_or_insert_default();
        let result = tables.check(&event, self.rules());
        let warning = tables.warning.take();
        drop(history);
        self.observations.extend(warning.map(Observation::Warning));
        if let Err(fault) = result {
            if fault.reason == Reason::UnknownField {
                let unknown = self.unknown.inputs.unknown(&event.columns).into_iter();
                self.observations
                    .extend(unknown.map(|name| Observation::UnknownField(name.into())));
            }
            return Err(EncodeError::Halt(fault));
        }
        self.passed_bytes += self.signature.len();
        if self.passed_bytes > MAX_PASSED_BYTES {
            self.passed.clear();
            self.passed_bytes = self.signature.len();
        }
        self.passed.insert(self.signature.clone());
        Ok(())
    }

    /// Remembers a Debezium delete event. Call it for every one, selected or not.
    pub fn note_delete(&mut self, event: &Record<'_>) {
        self.history.lock().deletes.add(event);
    }

    /// Warns, once, if the job's filter may drop this delete, whose before image may have nothing but the key.
    pub fn check_bare_delete(&mut self) {
        if self.warns_of_bare_delete && self.loads() {
            self.warns_of_bare_delete = false;
            let message = "a delete may have had no values but its key, so where or precedingFilter may have dropped it, and left its row in the table";
            let advice = "Filter with select instead. Or have the source send whole old rows (in PostgreSQL, REPLICA IDENTITY FULL), and set format.beforeImages: Full.";
            let warning = Fault::new(Reason::DeletesAtRisk, message).with_advice(advice);
            self.observations.push(Observation::Warning(warning));
        }
    }

    /// Warns, once, of a Debezium update or delete with no message key in a topic of several partitions. Kafka's
    /// producer spreads such messages over them all.
    #[inline]
    pub fn check_order(&mut self, event: &Record<'_>) {
        if event.key.is_none() && event.partition.number > 0 && !self.has_unordered && self.loads()
        {
            self.has_unordered = true;
            let message = "change events have no message key and the topic has several partitions, so one row's changes may be applied out of order";
            self.observations.push(Observation::Warning(Fault::new(
                Reason::ChangesUnordered,
                message,
            )));
        }
    }

    /// Whether a Debezium tombstone only repeats the delete event before it.
    pub fn follows_its_delete(&mut self, tombstone: &Record<'_>) -> Result<bool, EncodeError> {
        if self.history.lock().deletes.pair(tombstone) {
            return Ok(true);
        }
        // Another loader, or this one before a restart, may have read the event.
        if self.loads() && !self.asked_earlier.contains(&tombstone.partition) {
            self.asked_earlier.push(tombstone.partition);
            return Err(EncodeError::Needs(Prerequisite::EarlierMessages));
        }
        Ok(false)
    }

    /// Warns, once, when the job ignores a Debezium tombstone that has no delete event, because nothing then deletes
    /// its row.
    pub fn check_ignored_tombstone(&mut self, tombstone: &Record<'_>) -> Result<(), EncodeError> {
        if tombstone.key.is_none()
            || self.history.lock().has_lost_delete
            || self.follows_its_delete(tombstone)?
            || !self.loads()
        {
            return Ok(());
        }
        self.history.lock().has_lost_delete = true;
        let message = format_args!(
            "the tombstone at partition {} offset {} has no delete event before it, as when compaction has removed that. \
             The job ignores tombstones, so a row that was deleted at the source may still be in the table",
            tombstone.partition, tombstone.offset
        );
        let warning = Fault::new(Reason::DeletesAtRisk, message);
        self.observations.push(Observation::Warning(warning));
        Ok(())
    }
}
