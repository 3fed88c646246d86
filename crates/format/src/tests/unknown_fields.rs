//! Tests of unknown fields, and of envelopes and delete flags that a job does not expect.

use routineload_core::{
    Reason,
    config::rows::{Computed, Dialect, OnNewField},
    wire::report::MAX_UNKNOWN_FIELDS,
};

use super::*;

const CANAL: &str = r#"{"data":[{"id":"9","name":"pen"}],"database":"s","table":"items","id":1,"isDdl":false,"old":null,"pkNames":["id"],"type":"INSERT"}"#;
const DEBEZIUM: &str = r#"{"before":null,"after":{"id":9},"source":{},"op":"c","ts_ms":1}"#;

fn listed(specs: &[&str]) -> RowPlan {
    RowPlan {
        fields: fields(specs),
        ..RowPlan::default()
    }
}

fn on_new_field(choice: OnNewField, plan: RowPlan) -> RowPlan {
    RowPlan {
        on_new_field: Some(choice),
        ..plan
    }
}

impl Job {
    /// The unknown fields that are reported for the message, whether or not it loads.
    fn unknown(&mut self, value: impl AsRef<[u8]>) -> Vec<String> {
        invariants::encode(&mut self.0, &message(value)).ok();
        let names = self
            .0
            .observations()
            .iter()
            .map(|observation| match observation {
                Observation::UnknownField(name) => name.clone(),
                other => panic!("{other:?}"),
            });
        names.collect()
    }
}

#[test]
fn a_key_with_no_column_is_found_once_in_each_batch() {
    let mut job = Job::new(RowPlan::default(), Some("id"));
    for _ in 0..2 {
        assert_eq!(job.unknown(r#"{"ID":1}"#), NO_ROWS);
        assert_eq!(job.unknown(r#"{"id":1,"\u00e9":2}"#), ["é"]);
        assert_eq!(job.unknown(r#"{"id":1,"\u00e9":2}"#), NO_ROWS);
        assert_eq!(job.unknown(r#"{"id":1,"\u00e9":2,"b":{"c":1}}"#), ["b"]);
        job.0.begin("label-2");
    }
    let found = (0..100).map(|n| job.unknown(format!(r#"{{"id":1,"k{n}":0}}"#)).len());
    assert_eq!(found.sum::<usize>(), MAX_UNKNOWN_FIELDS);
}

#[test]
fn the_keys_of_a_bad_row_and_those_that_the_job_reads_or_omits_are_not_unknown() {
    let mut job = Job::new(RowPlan::default(), Some("id"));
    assert_eq!(job.unknown(r#"{"junk":1}"#), NO_ROWS);
    assert_eq!(job.unknown(r#"{"id":1,"junk":1}"#), ["junk"]);

    let row = r#"{"id":1,"cents":2,"extra":3}"#;
    let computed = vec![Computed {
        name: "total".into(),
        expression: "cents / 100".parse().unwrap(),
    }];
    let plan = RowPlan {
        computed,
        ..RowPlan::default()
    };
    assert_eq!(Job::new(plan, Some("id total")).unknown(row), ["extra"]);
    assert_eq!(Job::new(RowPlan::default(), None).unknown(row), NO_ROWS);
    let plan = listed(&["id", "total $.cents"]);
    assert_eq!(Job::new(plan.clone(), None).unknown(row), NO_ROWS);
    let plan = on_new_field(OnNewField::Ignore, plan);
    assert_eq!(Job::new(plan, None).unknown(row), ["extra"]);
}

#[test]
fn halt_stops_at_every_row_with_a_new_field_and_is_no_bad_row() {
    for plan in [RowPlan::default(), listed(&["id"])] {
        let mut job = Job::previewing(on_new_field(OnNewField::Halt, plan), Some("id"));
        assert_eq!(job.rows(r#"{"id":1}"#).len(), 1);
        for row in [
            r#"{"id":1,"tier":2}"#,
            r#"{"id":1,"tier":2}"#,
            r#"{"tier":2}"#,
        ] {
            job.halts(row, Reason::UnknownField, &["the field tier"]);
        }
    }
    let plan = on_new_field(OnNewField::Halt, RowPlan::default());
    assert_eq!(
        Job::new(plan.clone(), Some("id"))
            .rows(r#"{"id":1,"tier":2}"#)
            .len(),
        1
    );
    rejects_plan(&plan, None, "SELECT on the table");
}

#[test]
fn a_loader_has_the_table_read_again_before_it_calls_a_field_unknown_or_a_row_bad() {
    let encoder = Encoder::new(&RowPlan::default(), Some(&table("id"))).unwrap();
    let mut encoder = encoder.with_purpose(Purpose::Load(StreamHistory::default()));
    for row in [
        r#"{"id":1,"Tier":2}"#,
        r#"{"id":1,"tier":2}"#,
        r#"{"tier":2}"#,
        r#"{"id":1,"tier":2}"#,
    ] {
        let needs_table = Err(EncodeError::Needs(Prerequisite::CurrentSchema));
        encoder.begin("label");
        assert!(invariants::encode(&mut encoder, &message(r#"{"id":1}"#)).is_ok());
        assert_eq!(invariants::encode(&mut encoder, &message(row)), needs_table);
        assert!(!encoder.confirm_table(Some(&table("id tier"))));
        assert!(encoder.confirm_table(Some(&table("id"))));
        assert_ne!(invariants::encode(&mut encoder, &message(row)), needs_table);
    }
}

#[test]
fn a_change_event_in_a_job_with_no_envelope_is_bad_and_names_the_envelope() {
    for (plan, columns) in [
        (RowPlan::default(), Some("*id name ts_ms")),
        (RowPlan::default(), Some("*id name type op")),
        (RowPlan::default(), Some("*id")),
        (RowPlan::default(), None),
        (listed(&["id", "name"]), None),
    ] {
        let mut job = Job::new(plan, columns);
        for _ in 0..2 {
            job.rejects(CANAL, "format.envelope: Canal");
            job.rejects(DEBEZIUM, "format.envelope: Debezium");
            let wrapped = format!(r#"{{"schema":{{}},"payload":{DEBEZIUM}}}"#);
            job.rejects(wrapped, "format.envelope: Debezium");
        }
    }
}

#[test]
fn a_job_that_means_to_keep_or_take_apart_the_events_still_loads_them() {
    let with_root = RowPlan {
        roots: vec!["$.data".parse().unwrap()],
        outer_array: true,
        ..RowPlan::default()
    };
    for (plan, columns, event) in [
        (RowPlan::default(), "id type data loaded_at", CANAL),
        (RowPlan::default(), "id type table", CANAL),
        (RowPlan::default(), "op ts_ms", DEBEZIUM),
        (
            listed(&["id $.after.id", "old $.before.id"]),
            "id old",
            DEBEZIUM,
        ),
        (with_root, "id name", CANAL),
    ] {
        assert_eq!(Job::new(plan, Some(columns)).rows(event).len(), 1);
    }
}

#[test]
fn a_delete_flag_that_the_job_does_not_read_is_bad_and_not_an_upsert() {
    for dialect in [Dialect::Doris, Dialect::StarRocks] {
        let flag = dialect.delete_field();
        let row = |value: &str| format!(r#"{{"id":1,"{flag}":{value}}}"#);
        let job = |plan, columns| Job::new(RowPlan { dialect, ..plan }, Some(columns));
        for plan in [RowPlan::default(), listed(&["id"])] {
            let mut keyed = job(plan.clone(), "*id");
            for value in ["1", r#""1""#, r#""delete""#, "true"] {
                assert_eq!(keyed.rows(row("0")), [r#"{"id":1}"#]);
                assert_eq!(keyed.0.observations(), []);
                keyed.rejects(row(value), &format!("{flag} among them"));
            }
            assert_eq!(job(plan, "id").rows(row("1")), [r#"{"id":1}"#]);
        }
        let applied = job(listed(&["id", flag]), "*id").rows(row("1"));
        assert!(applied[0].ends_with(r#"":1}"#) && applied[0].contains(','));
    }
}
