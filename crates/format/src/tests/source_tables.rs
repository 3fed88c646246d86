//! Tests of the checks on change streams: source tables, renamed columns and missing delete events.

use routineload_core::{
    Reason,
    config::{
        rows::{Envelope, OnNewField},
        select::{Selector, Subject, Test},
    },
};
use serde_json::{Map, Value, json};

use super::*;
use crate::checks::Operation;

const ENVELOPES: [Envelope; 2] = [Envelope::Canal, Envelope::Debezium];

fn plan(envelope: Envelope) -> RowPlan {
    RowPlan {
        envelope: Some(envelope),
        ..RowPlan::default()
    }
}

/// Builds a change event. `source` is `database.table`, and `op` is Debezium's letter for the operation.
fn change(envelope: Envelope, op: &str, source: &str, columns: &str) -> String {
    let (database, table) = source.split_once('.').unwrap();
    let row: Map<_, _> = columns
        .split(' ')
        .map(|name| (name.into(), json!("1")))
        .collect();
    let event = match envelope {
        Envelope::Debezium => {
            let image = if op == "d" { "before" } else { "after" };
            json!({"op": op, image: row, "source": {"db": database, "table": table}})
        }
        Envelope::Maxwell | Envelope::Ogg | Envelope::DebeziumFlattened => {
            unreachable!("not tested here")
        }
        Envelope::Canal => {
            let kinds = json!({"c": "INSERT", "u": "UPDATE", "d": "DELETE", "t": "TRUNCATE"});
            json!({"type": kinds[op], "data": [row], "old": Value::Null, "database": database, "table": table})
        }
    };
    event.to_string()
}

fn warnings(job: &Job) -> Vec<&Fault> {
    let observations = job.0.observations().iter();
    let warnings = observations.filter_map(|observation| match observation {
        Observation::Warning(fault) => Some(fault),
        _ => None,
    });
    warnings.collect()
}

#[test]
fn shards_load_a_table_with_the_same_columns_warns_and_any_other_halts() {
    for envelope in ENVELOPES {
        let event = |op, source, columns| change(envelope, op, source, columns);
        let mut job = Job::previewing(plan(envelope), Some("*id name"));
        for (source, columns) in [
            ("s.items_01", "id name"),
            ("s.items_2", "id"),
            ("t.items_01", "id name"),
        ] {
            assert_eq!(job.rows(event("c", source, columns)).len(), 1);
            assert_eq!(job.0.observations(), []);
        }
        for op in ["c", "u", "d", "c"] {
            let staff = event(op, "s.staff", "id role");
            job.halts(staff, Reason::OtherSourceTable, &["s.staff", "s.items_01"]);
        }
        assert_eq!(job.rows(event("d", "s.archive", "id name")).len(), 1);
        let [warning] = warnings(&job)[..] else {
            panic!("{:?}", job.0.observations());
        };
        assert_eq!(warning.reason, Reason::SeveralSourceTables);
        assert!(warning.message.contains("s.items_01 and s.archive"));
        job.rejects(
            event("t", "s.staff", "id"),
            "source table s.staff was truncated",
        );
    }
}

#[test]
fn tables_that_select_names_all_load_and_the_others_give_nothing() {
    for (envelope, path) in ENVELOPES.into_iter().zip(["$$.table", "$$.source.table"]) {
        let select = vec![Selector {
            subject: Subject::Path(path.parse().unwrap()),
            test: Test::In(vec!["items".into(), "staff".into()]),
        }];
        let plan = RowPlan {
            select,
            ..plan(envelope)
        };
        let mut job = Job::previewing(plan, Some("*id name role"));
        for (op, source, columns, count) in [
            ("c", "s.items", "id name", 1),
            ("u", "s.staff", "id role", 1),
            ("d", "s.logs", "line", 0),
            ("t", "s.logs", "line", 0),
        ] {
            assert_eq!(job.rows(change(envelope, op, source, columns)).len(), count);
            assert_eq!(job.0.observations(), []);
        }
    }
}

#[test]
fn a_list_of_excluded_tables_lets_no_new_table_overwrite_rows() {
    let select = vec![Selector {
        subject: Subject::Path("$$.table".parse().unwrap()),
        test: Test::NotIn(vec!["logs".into()]),
    }];
    let plan = RowPlan {
        select,
        ..plan(Envelope::Canal)
    };
    let mut job = Job::previewing(plan, Some("*id name"));
    let insert = |source, columns| change(Envelope::Canal, "c", source, columns);
    assert_eq!(job.rows(insert("s.logs", "line")), NO_ROWS);
    assert_eq!(job.rows(insert("s.items", "id name")).len(), 1);
    job.halts(insert("s.staff", "id role"), Reason::OtherSourceTable, &[]);
}

#[test]
fn a_rename_halts_where_the_tables_columns_are_not_known() {
    let mut job = Job::previewing(plan(Envelope::Debezium), None);
    let update = |columns| change(Envelope::Debezium, "u", "s.users", columns);
    for columns in ["id name", "id name age", "id name"] {
        assert!(!job.rows(update(columns)).is_empty());
    }
    let names = ["field full_name,", "name", "SELECT"];
    job.halts(update("id full_name"), Reason::UnknownField, &names);
}

/// A Canal job that has been given a sample. Each event is a table's name followed by its columns.
fn sampled(target: &str, columns: &str, earlier: &[&str], upcoming: &[&str]) -> Job {
    let events = |events: &[&str]| {
        let event = |text: &&str| {
            let (table, columns) = text.split_once(' ').unwrap();
            let mut columns: Vec<_> = columns.split(' ').map(String::from).collect();
            columns.sort();
            ChangeEvent {
                full_name: format!("s.{table}"),
                table: table.into(),
                columns,
                operation: Operation::Insert,
            }
        };
        events.iter().map(event).collect()
    };
    let job = Job::previewing(plan(Envelope::Canal), Some(columns));
    job.0.set_sample(&StreamSample {
        target: target.into(),
        earlier: events(earlier),
        upcoming: events(upcoming),
        has_earlier_messages: !earlier.is_empty(),
    });
    job
}

#[test]
fn the_jobs_own_table_does_not_depend_on_which_a_loader_meets_first() {
    let items = "items id name";
    let staff = "staff id role";
    for (target, columns, earlier, upcoming, warns) in [
        ("t", "*id name", &[][..], &[staff, items][..], false),
        ("t", "*id name", &[items], &[staff], false),
        ("t", "*id name", &[staff], &[items], true),
        ("Items", "*id name role", &[], &[staff, items], false),
        ("t", "*id name role", &[items], &[staff], false),
    ] {
        let mut job = sampled(target, columns, earlier, upcoming);
        let other = change(Envelope::Canal, "d", "s.staff", "id role");
        job.halts(
            other,
            Reason::OtherSourceTable,
            &["s.staff", "loads s.items"],
        );
        assert_eq!(warnings(&job).len(), usize::from(warns));
        assert_eq!(
            job.rows(change(Envelope::Canal, "u", "s.items", "id name"))
                .len(),
            1
        );
    }
    // The table with the same columns is in another loader's partition.
    let mut job = sampled("t", "*id name", &[], &[items, "archive id name"]);
    job.rows(change(Envelope::Canal, "c", "s.items", "id name"));
    assert_eq!(warnings(&job).len(), 1);
}

#[test]
fn a_rename_halts_and_a_column_that_only_comes_or_goes_does_not() {
    for envelope in ENVELOPES {
        let event = |op, columns| change(envelope, op, "s.users", columns);
        let listed = RowPlan {
            fields: fields(&["id", "name", "age"]),
            ..plan(envelope)
        };
        for plan in [plan(envelope), listed] {
            let mut job = Job::previewing(plan, Some("*id name age loaded_at"));
            for columns in ["id name age secret", "id name secret", "id name secret new"] {
                assert_eq!(job.rows(event("c", columns)).len(), 1);
                assert_eq!(job.rows(event("u", columns)).len(), 1);
            }
            for op in ["c", "u"] {
                let renamed = event(op, "id full_name secret new");
                job.halts(
                    renamed,
                    Reason::UnknownField,
                    &["field full_name,", "field name,"],
                );
            }
            assert_eq!(job.rows(event("d", "id full_name")).len(), 1);
        }
    }
}

#[test]
fn a_rename_loads_once_the_job_has_a_place_for_the_field_or_says_to_ignore_it() {
    let event = |op, columns| change(Envelope::Debezium, op, "s.users", columns);
    let usual = || plan(Envelope::Debezium);
    let ignoring = RowPlan {
        on_new_field: Some(OnNewField::Ignore),
        ..usual()
    };
    let falling_back = RowPlan {
        fields: fields(&["id", "name $.name $.full_name"]),
        ..usual()
    };
    for (plan, columns) in [
        (usual(), "*id name full_name"),
        (ignoring, "*id name"),
        (falling_back, "*id name"),
    ] {
        let mut job = Job::previewing(plan, Some(columns));
        job.rows(event("c", "id name"));
        assert_eq!(job.rows(event("u", "id full_name")).len(), 1);
    }
}

#[test]
fn a_rename_halts_a_loader_that_starts_at_it_and_an_old_mismatch_does_not() {
    let old = "users id name";
    let new = "users id full_name";
    let event = |op| change(Envelope::Canal, op, "s.users", "id full_name");
    for (earlier, upcoming) in [(&[old][..], &[new][..]), (&[], &[new, old])] {
        sampled("t", "*id name", earlier, upcoming).halts(event("c"), Reason::UnknownField, &[]);
    }
    sampled("t", "*id name", &[], &[]).halts(event("u"), Reason::UnknownField, &[]);
    assert_eq!(
        sampled("t", "*id name", &[new], &[]).rows(event("u")).len(),
        1
    );
}

#[test]
fn an_ignored_tombstone_is_a_warning_only_without_its_delete_event() {
    let encoder = Encoder::new(&plan(Envelope::Debezium), Some(&table("*id"))).unwrap();
    let mut job = Job(encoder.with_purpose(Purpose::Load(StreamHistory::default())));
    job.0.set_sample(&StreamSample::default());
    let at = |offset, record| OwnedRecord { offset, ..record };
    let delete = OwnedRecord {
        key: Some("1".into()),
        ..message(change(Envelope::Debezium, "d", "s.t", "id"))
    };
    for _ in 0..2 {
        for record in [at(3, delete.clone()), at(5, tombstone("1"))] {
            job.encode(&record).unwrap();
            assert_eq!(job.0.observations(), []);
        }
    }
    let orphan = at(9, tombstone("1"));
    let outcome = invariants::encode(&mut job.0, &orphan);
    assert_eq!(
        outcome,
        Err(EncodeError::Needs(Prerequisite::EarlierMessages))
    );
    assert_eq!(job.encode(&orphan).unwrap(), NO_ROWS);
    assert_eq!(warnings(&job)[0].reason, Reason::DeletesAtRisk);
}

/// The events were recorded from Debezium 3.7.1, on MySQL and PostgreSQL.
#[test]
fn heartbeats_transactions_messages_and_ddl_give_no_row_and_a_truncate_names_its_table() {
    let mut job = Job::previewing(plan(Envelope::Debezium), Some("*id"));
    let events: Vec<_> = include_str!("debezium-without-rows.jsonl")
        .lines()
        .collect();
    assert_eq!(events.len(), 5);
    for event in events {
        let payload = &serde_json::from_str::<Value>(event).unwrap()["payload"];
        assert_eq!(job.rows(event), NO_ROWS);
        assert_eq!(job.rows(payload.to_string()), NO_ROWS);
    }
    job.rejects(
        include_str!("debezium-truncate.json"),
        "source table postgres.shop.order_lines was truncated",
    );
    job.rejects(
        r#"{"source":{"db":"s","table":"t"},"ddl":"truncate table t"}"#,
        "s.t was truncated",
    );
    for row in [r#"{"id":1,"ts_ms":5}"#, r#"{"id":1,"status":"END"}"#, "{}"] {
        job.rejects(row, "no Debezium change event");
    }
}
