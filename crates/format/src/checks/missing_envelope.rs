//! Rejects rows that a job without `format.envelope` would misread: a whole change event, or a row that is flagged as
//! a delete.

use routineload_core::config::rows::{Dialect, RowPlan};

use super::input_keys::{InputKeys, keys_of};
use crate::{
    error::{EncodeError, bad_row},
    json,
};

/// The keys that identify the envelopes of Canal, Maxwell, GoldenGate, Debezium and Kafka Connect.
const ENVELOPE_KEYS: [&str; 13] = [
    "isDdl", "data", "type", "table", "op", "source", "before", "after", "schema", "payload",
    "database", "ts", "op_type",
];
/// Keys that suggest an envelope. Every envelope has one of them, and few ordinary rows do.
pub const DISTINCTIVE_KEYS: [&str; 5] = ["isDdl", "before", "after", "payload", "database"];

/// Whether these checks apply. They do not if the job sets an envelope or any path, because the user has then said
/// where each value is.
pub fn may_misread(plan: &RowPlan) -> bool {
    plan.envelope.is_none() && plan.fields.iter().all(|field| field.paths.is_empty())
}

#[inline]
pub fn is_envelope_key(key: &[u8]) -> bool {
    ENVELOPE_KEYS.iter().any(|known| known.as_bytes() == key)
}

/// The set of [`ENVELOPE_KEYS`] that a row has, with one bit for each.
#[derive(Clone, Copy, Default)]
pub struct EnvelopeKeys(u16);

impl EnvelopeKeys {
    #[inline]
    pub fn add(&mut self, key: &[u8]) {
        if let Some(index) = ENVELOPE_KEYS
            .iter()
            .position(|known| known.as_bytes() == key)
        {
            self.0 |= 1 << index;
        }
    }

    fn has_all(self, keys: &[&str]) -> bool {
        let has = |key| ENVELOPE_KEYS.iter().position(|known| known == key);
        keys.iter()
            .all(|key| has(key).is_some_and(|index| self.0 >> index & 1 == 1))
    }

    /// Rejects `object` if it is an envelope. Its own keys, such as Canal's `id`, would otherwise be loaded in place
    /// of the row inside it.
    pub fn reject_envelope(self, object: &[u8], inputs: &InputKeys) -> Result<(), EncodeError> {
        if self.0.count_ones() < 2 {
            return Ok(());
        }
        let is_debezium = [
            ["before", "after"],
            ["source", "after"],
            ["source", "before"],
        ]
        .iter()
        .any(|keys| self.has_all(keys) && self.has_all(&["op"]));
        let (row_keys, event_keys, fix): (&[_], &[_], _) = if self
            .has_all(&["isDdl", "data", "type", "table"])
        {
            (
                &["data"],
                &["type", "table"],
                "a Canal change event; set format.envelope: Canal",
            )
        } else if self.has_all(&["database", "table", "type", "ts", "data"]) {
            (
                &["data"],
                &["type", "table"],
                "a Maxwell change event; set format.envelope: Maxwell",
            )
        } else if ["before", "after"]
            .iter()
            .any(|image| self.has_all(&["op_type", "table", image]))
        {
            (
                &["after", "before"],
                &["op_type", "table"],
                "a GoldenGate change event; set format.envelope: Ogg",
            )
        } else if is_debezium {
            (
                &["after", "before"],
                &["op", "source"],
                "a Debezium change event; set format.envelope: Debezium",
            )
        } else if self.has_all(&["schema", "payload"]) && keys_of(object).len() == 2 {
            (
                &["payload"],
                &["payload", "schema"],
                "in Kafka Connect's schema envelope; set format.envelope: Debezium or DebeziumFlattened for changes, or else format.roots: [$.payload]",
            )
        } else {
            return Ok(());
        };
        // The table may be meant to store the events themselves. One matching column, such as `type` or `data`, can be
        // a coincidence, so two of three signs are required: the job reads the row's key, it reads an event key, or
        // the event fills every column.
        let signs = [
            row_keys.iter().any(|key| inputs.reads(key)),
            event_keys.iter().any(|key| inputs.reads(key)),
        ];
        let fills_table = || {
            let keys = keys_of(object);
            inputs.are_known && inputs.lacking(&keys).is_empty()
        };
        match signs {
            [true, true] => Ok(()),
            [true, false] | [false, true] if fills_table() => Ok(()),
            _ => bad_row(format_args!(
                "the message is {fix}. To load its own keys, give their paths in columns"
            )),
        }
    }
}

/// Rejects a row whose delete flag asks for anything but an upsert. The caller has found that the job does not read
/// the flag.
pub fn reject_delete(dialect: Dialect, flag: &[u8]) -> Result<(), EncodeError> {
    // The letters are Debezium's operations. Its flattened events can have a field named `__op` too.
    match json::string_body(flag).unwrap_or(flag) {
        b"0" | b"false" | b"null" | b"upsert" | b"c" | b"r" | b"u" => Ok(()),
        _ => {
            let name = dialect.delete_field();
            bad_row(format_args!(
                "the row's {name} asks for a delete, and the job would write the row; list the fields in columns, {name} among them, to apply it"
            ))
        }
    }
}
