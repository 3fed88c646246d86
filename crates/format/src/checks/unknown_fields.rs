//! Checks the keys of a row that the job does not read, which the warehouse would silently drop.

use routineload_core::{
    Fault, Reason,
    config::rows::{Dialect, Merge, RowPlan},
    warehouse::{KeyModel, TableSchema},
    wire::report::MAX_UNKNOWN_FIELDS,
};

use super::{
    input_keys::{InputKeys, MAX_KEY_BYTES, describe_fields, keys_of, name_of},
    missing_envelope::{self, EnvelopeKeys},
    observation::Observation,
    purpose::Purpose,
};
use crate::{
    error::{EncodeError, Prerequisite},
    json::{Items, Key, ShapeCache, ShapeMatch},
};

/// Reports unknown fields or halts on them, and rejects envelopes and delete flags that the job would ignore.
#[expect(
    clippy::struct_excessive_bools,
    reason = "each turns an independent check on or off"
)]
pub struct UnknownFields {
    pub inputs: InputKeys,
    dialect: Dialect,
    /// Whether to report unknown fields. A job that lists its fields omits the others on purpose, so it reports them
    /// only if it sets `onNewField`.
    reports: bool,
    /// Whether an unknown field halts the partition.
    halts: bool,
    /// Whether to reject a row that is really a change event's envelope.
    rejects_envelope: bool,
    /// Whether to reject a row whose unread delete flag is set.
    rejects_delete: bool,
    /// The keys that have been reported in this batch, still escaped.
    reported: Vec<Vec<u8>>,
    /// The shape of a row that has passed in this batch.
    passed: ShapeCache<()>,
    /// The fields for which the last row halted. The encoder takes them.
    pub halted_on: Vec<String>,
}

impl UnknownFields {
    pub fn new(plan: &RowPlan, table: Option<&TableSchema>) -> Result<Self, Fault> {
        let inputs = InputKeys::new(plan, table);
        if plan.needs_table_columns() && table.is_none() {
            return Err(Fault::new(
                Reason::WarehouseAccessDenied,
                "the login may not read the table's columns, which schema.onNewField needs; SELECT on the table would show them",
            ));
        }
        let may_misread = missing_envelope::may_misread(plan);
        let keys = table.and_then(|table| table.keys);
        Ok(Self {
            dialect: plan.dialect,
            reports: inputs.are_known && (!inputs.are_listed || plan.on_new_field.is_some()),
            // A new column is added at the halt, before any row that has its field is loaded.
            halts: plan.stops_at_new_fields(),
            rejects_envelope: may_misread,
            rejects_delete: may_misread
                && plan.load.merge == Merge::Append
                && !plan.computes(plan.dialect.delete_field())
                && keys.is_none_or(|keys| keys == KeyModel::Unique),
            reported: Vec::new(),
            passed: ShapeCache::default(),
            halted_on: Vec::new(),
            inputs,
        })
    }

    /// Whether every row needs [`Self::inspect`], and not only rows with a suspicious key.
    #[inline]
    pub fn reports(&self) -> bool {
        self.reports
    }

    /// Clears the caches, so that the next row with an unknown key is reported again.
    pub fn reset(&mut self) {
        self.reported.clear();
        self.passed = ShapeCache::default();
    }

    /// Whether this key could change the result of [`Self::inspect`] for its row.
    #[inline]
    pub fn needs_inspection(&mut self, key: Key<'_>, position: usize) -> bool {
        let flag_name = self.dialect.delete_field().as_bytes();
        self.rejects_envelope && missing_envelope::is_envelope_key(key.raw)
            || self.rejects_delete && key.raw.eq_ignore_ascii_case(flag_name)
            || self.reports && !self.inputs.has_key(key, position) && self.should_report(key)
    }

    /// Checks the keys of a row to upsert. `object` starts with a brace, but may be invalid JSON.
    pub fn inspect(
        &mut self,
        object: &[u8],
        purpose: &Purpose,
        schema_is_current: bool,
        observations: &mut Vec<Observation>,
    ) -> Result<(), EncodeError> {
        if self.passed.try_match(object, |(), _| {}) != ShapeMatch::Miss {
            return Ok(());
        }
        let flag_name = self.dialect.delete_field().as_bytes();
        let mut envelope_keys = EnvelopeKeys::default();
        let mut flag = None;
        let mut has_new_field = false;
        let mut members = Items::new(object);
        let mut position = 0;
        while let Some((key, value)) = members.next_member()? {
            envelope_keys.add(key.raw);
            if self.inputs.has_key(key, position) {
                // The job reads this key, so there is nothing to check.
            } else if key.raw.eq_ignore_ascii_case(flag_name) {
                flag = Some(&object[value]);
            } else {
                has_new_field = has_new_field || self.should_report(key);
            }
            position += 1;
        }
        if self.rejects_envelope {
            envelope_keys.reject_envelope(object, &self.inputs)?;
        }
        if let Some(flag) = flag.filter(|_| self.rejects_delete) {
            missing_envelope::reject_delete(self.dialect, flag)?;
        }
        if has_new_field {
            if !schema_is_current && !self.inputs.are_listed {
                return Err(EncodeError::Needs(Prerequisite::CurrentSchema));
            }
            self.report(object, purpose, observations)?;
        }
        // A shape with a delete flag is not cached, because the next row's flag may have another value.
        if flag.is_none() {
            self.passed.learn(object, |_, _| Some(()));
        }
        Ok(())
    }

    /// Whether an unread key calls for a report or a halt.
    #[inline]
    fn should_report(&mut self, key: Key<'_>) -> bool {
        let spelling = &key.raw[..key.raw.len().min(MAX_KEY_BYTES)];
        let has_room = self.reported.len() < MAX_UNKNOWN_FIELDS;
        self.reports
            && (self.halts || has_room && !self.reported.iter().any(|known| known == spelling))
            && !self.inputs.reads_in_expression(key)
    }

    /// Reports the row's unknown fields, and halts if the job asks for that.
    #[cold]
    fn report(
        &mut self,
        object: &[u8],
        purpose: &Purpose,
        observations: &mut Vec<Observation>,
    ) -> Result<(), EncodeError> {
        let flag_name = self.dialect.delete_field().as_bytes();
        let mut members = Items::new(object);
        let mut names = Vec::new();
        while let Some((key, _)) = members.next_member()?
            && names.len() < MAX_UNKNOWN_FIELDS
        {
            if !self.inputs.has_key(key, 0)
                && !key.raw.eq_ignore_ascii_case(flag_name)
                && self.should_report(key)
            {
                names.push(name_of(key));
                if !self.halts {
                    let spelling = &key.raw[..key.raw.len().min(MAX_KEY_BYTES)];
                    self.reported.push(spelling.into());
                }
            }
        }
        let halt = (self.halts && purpose.halts()).then(|| self.halt(&names, object));
        if halt.is_some() {
            self.halted_on.clone_from(&names);
        }
        observations.extend(names.into_iter().map(Observation::UnknownField));
        match halt {
            Some(fault) => Err(EncodeError::Halt(fault)),
            None => Ok(()),
        }
    }

    /// The halt for a row's unknown fields. If the row also leaves a column empty, one may have been renamed.
    fn halt(&self, names: &[String], object: &[u8]) -> Fault {
        let (lacks, add) = if self.inputs.are_listed {
            ("columns does not list", "add it to columns")
        } else {
            ("the table lacks", "add its column")
        };
        let has = format!("it has {}, which {lacks}", describe_fields(names));
        let empty = self.inputs.lacking(&keys_of(object));
        if empty.is_empty() {
            return Fault::new(Reason::UnknownField, has);
        }
        let message = format_args!("{has}, and is without {}", describe_fields(&empty));
        Fault::new(Reason::UnknownField, message).with_advice(format_args!(
            "If the field is new, {add}, and the job continues by itself. If a field or a column was renamed, {}. \
             To drop the field's values, set schema.onNewField: Ignore.",
            self.inputs.mapping_advice(&empty, names)
        ))
    }
}
