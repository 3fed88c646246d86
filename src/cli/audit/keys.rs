//! Finds the last change of each key, which decides what a table with a unique key must hold. It does no I/O.
//!
//! Each row records the offset that it came from. So an offset must have one row for each key whose last change
//! is there and is no delete, and no value has to be compared with the way in which the table prints it.

use std::collections::{BTreeMap, HashMap, hash_map::Entry};

use routineload_core::{
    Fault, Offset, Partition, Reason, config::rows::Dialect, warehouse::same_name,
};
use serde_json::value::RawValue;

/// The values of a row's key columns, as the text that the loader sends. `None` is null.
pub type Key = Box<[Option<Box<str>>]>;

/// Where a change is in the topic.
pub type Place = (Partition, Offset);

/// One row that the loader sends.
pub struct Change {
    key: Key,
    is_delete: bool,
}

impl Change {
    /// Reads a row, which is a JSON object. Fails if it lacks one of the `key_columns`.
    pub fn read(row: &str, key_columns: &[String], dialect: Dialect) -> Result<Self, Fault> {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(row).unwrap_or_default();
        let text = |column: &str| {
            let found = || {
                fields
                    .iter()
                    .find(|(name, _)| same_name(name, column))
                    .map(|(_, value)| value)
            };
            let value = fields.get(column).or_else(found)?.get();
            Some(serde_json::from_str(value).unwrap_or_else(|_| Some(Box::from(value))))
        };
        let part = |column: &String| {
            text(column).ok_or_else(|| {
                let message = format_args!("a message gives no value for the key column {column}, so its row cannot be found");
                Fault::new(Reason::TableMismatch, message)
            })
        };
        let flag = text(dialect.delete_field()).flatten();
        Ok(Self {
            key: key_columns.iter().map(part).collect::<Result<_, _>>()?,
            is_delete: matches!(flag.as_deref(), Some("1" | "true" | "delete")),
        })
    }
}

/// The last change of one key in one partition.
#[derive(Clone, Copy)]
struct Last {
    offset: Offset,
    is_delete: bool,
    /// Whether the job may have loaded a later change, from beyond the audited range.
    is_overtaken: bool,
}

/// The rows that the table must hold for one offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Expected {
    /// The keys whose last change is here, and is no delete.
    pub rows: u32,
    /// The keys that would count too, but for a change beyond the audited range.
    pub overtaken: u32,
    /// Whether the last change of some key is a delete here.
    pub deletes: bool,
    /// Whether one of these keys has changes in another partition too, so that no change is known to be its last.
    pub is_unordered: bool,
}

/// The last change of each key in the audited range.
#[derive(Default)]
pub struct LastChanges {
    /// Nearly every key is in one partition.
    by_key: HashMap<Key, Vec<(Partition, Last)>>,
}

impl LastChanges {
    /// Takes in a change. Those of one partition must come in order.
    pub fn add(&mut self, (partition, offset): Place, change: Change) {
        let last = Last {
            offset,
            is_delete: change.is_delete,
            is_overtaken: false,
        };
        match self.by_key.entry(change.key) {
            Entry::Vacant(entry) => drop(entry.insert(vec![(partition, last)])),
            Entry::Occupied(entry) => {
                let lasts = entry.into_mut();
                lasts.retain(|(other, _)| *other != partition);
                lasts.push((partition, last));
            }
        }
    }

    /// Takes in a change from beyond the audited range, which the job may have loaded by now.
    pub fn add_later(&mut self, change: &Change) {
        for (_, last) in self.by_key.get_mut(&change.key).into_iter().flatten() {
            last.is_overtaken = true;
        }
    }

    /// What each offset of `partition` must have in the table. One that is absent must have no row.
    pub fn expected(&self, partition: Partition) -> HashMap<Offset, Expected> {
        let mut all = HashMap::<_, Expected>::new();
        for lasts in self.by_key.values() {
            for (_, last) in lasts.iter().filter(|(of, _)| *of == partition) {
                let expected = all.entry(last.offset).or_default();
                expected.is_unordered |= lasts.len() > 1;
                match (last.is_delete, last.is_overtaken) {
                    (true, _) => expected.deletes = true,
                    (false, true) => expected.overtaken += 1,
                    (false, false) => expected.rows += 1,
                }
            }
        }
        all
    }

    /// The keys whose last change is a delete, with its place.
    pub fn deleted(&self) -> Vec<(&Key, Place)> {
        let deleted = self
            .by_key
            .iter()
            .filter_map(|(key, lasts)| match lasts[..] {
                [(partition, last)] if last.is_delete => Some((key, (partition, last.offset))),
                _ => None,
            });
        deleted.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(row: &str) -> Change {
        Change::read(row, &["id".into()], Dialect::StarRocks).unwrap()
    }

    #[test]
    fn a_key_is_the_same_in_quotes_or_escaped_and_a_row_without_it_is_an_error() {
        for row in [r#"{"ID":"17"}"#, r#"{"id":"\u00317"}"#] {
            assert_eq!(change(row).key, change(r#"{"id":17}"#).key);
        }
        assert_ne!(change(r#"{"id":null}"#).key, change(r#"{"id":"null"}"#).key);
        assert!(Change::read("{}", &["id".into()], Dialect::Doris).is_err());
    }

    #[test]
    fn an_offset_must_have_a_row_for_each_key_that_was_last_written_there() {
        let mut changes = LastChanges::default();
        let rows = [
            (0, 0, r#"{"id":1}"#),
            (0, 1, r#"{"id":1}"#),
            (0, 1, r#"{"id":2}"#),
            (0, 1, r#"{"id":3}"#),
            (0, 1, r#"{"id":4}"#),
            (0, 2, r#"{"id":2,"__op":1}"#),
            (0, 3, r#"{"id":5}"#),
            (1, 0, r#"{"id":5,"__op":1}"#),
        ];
        for (partition, offset, row) in rows {
            changes.add((partition.into(), offset), change(row));
        }
        changes.add_later(&change(r#"{"id":4}"#));
        let none = Expected::default();
        let expected = [
            (
                1,
                Expected {
                    rows: 2,
                    overtaken: 1,
                    ..none
                },
            ),
            (
                2,
                Expected {
                    deletes: true,
                    ..none
                },
            ),
            (
                3,
                Expected {
                    rows: 1,
                    is_unordered: true,
                    ..none
                },
            ),
        ];
        assert_eq!(changes.expected(0.into()), expected.into());
        assert_eq!(
            changes.deleted(),
            [(&change(r#"{"id":2}"#).key, (0.into(), 2))]
        );
    }
}
