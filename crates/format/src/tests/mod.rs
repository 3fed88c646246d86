//! Tests that drive the whole encoder, and the helpers that they share.

mod avro;
mod changes;
mod csv;
mod envelopes;
mod invariants;
mod json;
mod logical_types;
mod mapping;
mod properties;
mod protobuf;
mod protobuf_invariants;
mod routing;
mod select;
mod source_tables;
mod unknown_fields;

use routineload_core::{
    Fault,
    config::{
        rows::{Field, Format, MAX_MESSAGE_BYTES, MetadataColumns, RowPlan, Tombstones},
        writer_schema::{RegisteredSchema, Registry},
    },
    topic::OwnedRecord,
    warehouse::{Column, KeyModel, TableSchema},
};

use super::*;

/// A table of text columns with these space-separated names. Names that start with `*` form a unique key.
fn table(names: &str) -> TableSchema {
    let column = |name: &str| Column {
        name: name.trim_start_matches('*').into(),
        kind: "VARCHAR".into(),
        nullable: Some(true),
        key: Some(name.starts_with('*')),
        ..Column::default()
    };
    TableSchema {
        sequence_column: None,
        keys: Some(if names.contains('*') {
            KeyModel::Unique
        } else {
            KeyModel::Duplicate
        }),
        columns: names.split(' ').map(column).collect(),
    }
}

/// Parses listed fields. Each spec is a name followed by any paths, separated by spaces.
fn fields(specs: &[&str]) -> Vec<Field> {
    let field = |spec: &&str| {
        let mut words = spec.split(' ');
        Field {
            name: words.next().unwrap().into(),
            paths: words.map(|path| path.parse().unwrap()).collect(),
        }
    };
    specs.iter().map(field).collect()
}

fn offset_column() -> MetadataColumns {
    MetadataColumns {
        offset: Some("_offset".into()),
        ..MetadataColumns::default()
    }
}

fn message(value: impl AsRef<[u8]>) -> OwnedRecord {
    OwnedRecord {
        partition: 2.into(),
        offset: 7,
        value: Some(value.as_ref().into()),
        ..OwnedRecord::default()
    }
}

fn tombstone(key: impl AsRef<[u8]>) -> OwnedRecord {
    OwnedRecord {
        key: Some(key.as_ref().into()),
        value: None,
        ..message("")
    }
}

/// An encoder, with assertions about what it does with a message.
struct Job(Encoder);

impl Job {
    #[expect(
        clippy::needless_pass_by_value,
        reason = "most tests build the plan in the call"
    )]
    fn new(plan: RowPlan, columns: Option<&str>) -> Self {
        let mut encoder = Encoder::new(&plan, columns.map(table).as_ref()).unwrap();
        encoder.begin("label-1");
        Self(encoder)
    }

    /// A job that halts where a loader would.
    fn previewing(plan: RowPlan, columns: Option<&str>) -> Self {
        Self(Self::new(plan, columns).0.with_purpose(Purpose::Preview))
    }

    #[track_caller]
    fn halts(&mut self, value: impl AsRef<[u8]>, reason: routineload_core::Reason, names: &[&str]) {
        let outcome = invariants::encode(&mut self.0, &message(value));
        let Err(EncodeError::Halt(fault)) = outcome else {
            panic!("{outcome:?}");
        };
        assert_eq!(fault.reason, reason);
        assert!(
            names.iter().all(|name| fault.message.contains(name)),
            "{fault}"
        );
    }

    /// Returns the rows, or the reason for a bad row. For readability, the delete flag is renamed to `del`, and the
    /// unit separator is shown as `¦`.
    fn encode(&mut self, record: &OwnedRecord) -> Result<Vec<String>, String> {
        match invariants::encode(&mut self.0, record) {
            Ok(rows) => {
                let readable = |row: &String| {
                    row.replace("__DORIS_DELETE_SIGN__", "del")
                        .replace('\x1f', "¦")
                };
                Ok(rows.iter().map(readable).collect())
            }
            Err(EncodeError::BadRow(why)) => Err(why),
            Err(other) => panic!("{other:?}"),
        }
    }

    #[track_caller]
    fn rows(&mut self, value: impl AsRef<[u8]>) -> Vec<String> {
        self.encode(&message(value)).unwrap()
    }

    #[track_caller]
    fn rejects(&mut self, value: impl AsRef<[u8]>, cause: &str) {
        let why = self.encode(&message(value)).unwrap_err();
        assert!(why.contains(cause), "{why}");
    }
}

/// Asserts that the plan does not match the table, with an error that contains `cause`.
#[track_caller]
fn rejects_plan(plan: &RowPlan, columns: Option<&str>, cause: &str) {
    let fault = Encoder::new(plan, columns.map(table).as_ref())
        .err()
        .unwrap();
    assert!(fault.message.contains(cause), "{fault}");
}

const NO_ROWS: [&str; 0] = [];
