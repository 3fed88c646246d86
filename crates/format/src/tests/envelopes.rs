//! Maxwell, GoldenGate, flattened Debezium rows, MongoDB, and updates that leave values out.

use routineload_core::{
    Reason,
    config::{
        rows::{Deletes, Envelope, PartialUpdate},
        select::{Selector, Subject, Test},
    },
};
use serde_json::{Value, json};

use super::*;

fn plan(envelope: Envelope) -> RowPlan {
    RowPlan {
        envelope: Some(envelope),
        ..RowPlan::default()
    }
}

fn flexible(envelope: Envelope) -> RowPlan {
    let mut plan = plan(envelope);
    plan.load.partial_update = Some(PartialUpdate::Flexible);
    plan
}

/// Selects the rows whose `a` is `in`.
fn selecting(plan: RowPlan) -> RowPlan {
    let select = vec![Selector {
        subject: Subject::Path("$.a".parse().unwrap()),
        test: Test::In(vec!["in".into()]),
    }];
    RowPlan { select, ..plan }
}

#[test]
fn maxwell_moves_a_row_whose_key_changed_and_passes_over_its_other_events() {
    let mut job = Job::new(plan(Envelope::Maxwell), Some("*id a"));
    assert_eq!(
        job.rows(r#"{"type":"update","data":{"id":2,"a":"x"},"old":{"id":1}}"#),
        [r#"{"del":1,"id":1,"a":"x"}"#, r#"{"del":0,"id":2,"a":"x"}"#]
    );
    for kind in ["bootstrap-start", "bootstrap-complete", "table-alter"] {
        assert_eq!(
            job.rows(json!({"type": kind, "data": {}}).to_string()),
            NO_ROWS
        );
    }
    job.rejects(
        r#"{"type":"merge","data":{"id":1}}"#,
        "no Maxwell change event",
    );
    job.rejects(
        r#"{"type":"INSERT","data":[{"id":1}]}"#,
        "format.envelope: Canal",
    );
}

#[test]
fn an_event_in_a_job_with_no_envelope_names_the_one_to_set() {
    for listed in [&[][..], &["id", "type"]] {
        let plan = RowPlan {
            fields: fields(listed),
            ..RowPlan::default()
        };
        let mut job = Job::new(plan, Some("*id type"));
        job.rejects(
            r#"{"database":"d","table":"t","type":"insert","ts":1,"data":{"id":1}}"#,
            "envelope: Maxwell",
        );
        job.rejects(
            r#"{"table":"S.T","op_type":"I","after":{"id":1}}"#,
            "envelope: Ogg",
        );
    }
}

fn ogg(op: &str, before: &str, after: &str) -> String {
    format!(r#"{{"table":"SHOP.T","op_type":"{op}","before":{before},"after":{after}}}"#)
}

#[test]
fn a_goldengate_update_takes_what_it_leaves_out_from_its_before_image_or_is_refused() {
    let mut job = Job::previewing(plan(Envelope::Ogg), Some("*id a b"));
    assert_eq!(
        job.rows(ogg(
            "U",
            r#"{"ID":1,"A":"x","B":"y"}"#,
            r#"{"ID":1,"A":null}"#
        )),
        [r#"{"del":0,"id":1,"a":null,"b":"y"}"#]
    );
    assert_eq!(
        job.rows(ogg("D", r#"{"ID":1}"#, "null")),
        [r#"{"del":1,"id":1}"#]
    );
    job.rejects(
        ogg("U", "{}", r#"{"ID":1,"A":"z"}"#),
        "leaves out b, which would lose",
    );
    job.rejects(ogg("T", "null", "null"), "SHOP.T was truncated");
    job.rejects("{}", "no GoldenGate change event");

    rejects_plan(&plan(Envelope::Ogg), None, "SELECT");
    let mut marking = RowPlan {
        deletes: Deletes::Mark,
        ..plan(Envelope::Ogg)
    };
    marking.metadata.deleted = Some("gone".into());
    Job::new(marking, Some("*id a gone")).rejects(ogg("D", r#"{"ID":1}"#, "null"), "leaves out a");
}

#[test]
fn a_flexible_goldengate_update_is_partial_only_where_the_table_has_its_row() {
    let mut job = Job::previewing(flexible(Envelope::Ogg), Some("*id a b"));
    // Neither of these is a rename, though each has a field that the other lacks.
    assert_eq!(
        job.rows(ogg("U", "null", r#"{"id":1,"a":2}"#)),
        [r#"{"del":0,"id":1,"a":2}"#]
    );
    assert_eq!(job.rows(ogg("U", "null", r#"{"id":1,"c":2}"#)).len(), 1);
    job.rejects(
        ogg("U", r#"{"id":1}"#, r#"{"id":2,"a":2}"#),
        "no row of its new key",
    );

    let mut job = Job::new(selecting(flexible(Envelope::Ogg)), Some("*id a b"));
    let mut update = |before: &str, after: &str| {
        let [before, after] = [before, after].map(|rest| format!(r#"{{"id":1{rest}}}"#));
        job.encode(&message(ogg("U", &before, &after)))
    };
    assert!(
        update("", r#","b":2"#)
            .unwrap_err()
            .contains("a path that select reads")
    );
    assert!(
        update(r#","a":"out""#, r#","a":"in""#)
            .unwrap_err()
            .contains("leaves out b")
    );
    assert!(
        update("", r#","a":"in""#)
            .unwrap_err()
            .contains("leaves out b")
    );
    assert_eq!(
        update(r#","a":"in""#, "").unwrap(),
        [r#"{"del":0,"id":1,"a":"in"}"#]
    );
    assert_eq!(
        update("", r#","a":"out""#).unwrap(),
        [r#"{"del":1,"id":1,"a":"out"}"#]
    );
    assert_eq!(update(r#","a":"out""#, "").unwrap(), NO_ROWS);
}

const UNCHANGED: &str = "__debezium_unavailable_value";

fn postgres(op: &str, before: &Value, b: &Value) -> String {
    let after = json!({"id": 1, "a": "in", "b": b});
    json!({"op": op, "before": before, "after": after, "source": {"connector": "postgresql"}})
        .to_string()
}

#[test]
fn a_flexible_update_leaves_out_debeziums_placeholder_in_each_of_its_forms() {
    let mut job = Job::new(flexible(Envelope::Debezium), Some("*id a b"));
    let forms = [
        json!(UNCHANGED),
        json!([UNCHANGED]),
        json!(UNCHANGED.as_bytes()),
        json!({UNCHANGED: UNCHANGED}),
        json!("X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="),
    ];
    for form in &forms {
        for before in [Value::Null, json!({"id": 1})] {
            let rows = job.rows(postgres("u", &before, form));
            let row: Value = rows.concat().parse().unwrap();
            assert_eq!(row, json!({"del": 0, "id": 1, "a": "in"}));
        }
    }
}

#[test]
fn the_placeholder_is_a_bad_row_where_no_stored_value_can_stand_for_it() {
    let unchanged = json!(UNCHANGED);
    let update = postgres("u", &Value::Null, &unchanged);
    let rejects =
        |plan, event: &str| Job::new(plan, Some("*id a b")).rejects(event, "REPLICA IDENTITY FULL");
    let flexible = flexible(Envelope::Debezium);
    rejects(plan(Envelope::Debezium), &update);
    rejects(flexible.clone(), &postgres("c", &Value::Null, &unchanged));
    rejects(
        flexible.clone(),
        &postgres("u", &json!({"id": 2}), &unchanged),
    );
    rejects(
        flexible.clone(),
        &postgres("u", &Value::Null, &json!({"inner": UNCHANGED})),
    );
    rejects(selecting(flexible.clone()), &update);
    for listed in ["b $", "b $.b $.a"] {
        rejects(
            RowPlan {
                fields: fields(&["id", listed]),
                ..flexible.clone()
            },
            &update,
        );
    }
}

#[test]
fn a_flattened_row_deletes_by_its_flag_and_its_added_fields_are_not_unknown() {
    let mut job = Job::previewing(flexible(Envelope::DebeziumFlattened), Some("*id a"));
    for (added, is_delete) in [
        (r#""__deleted":"false","__table":"t""#, 0),
        (r#""__deleted":"true""#, 1),
        (r#""__op":"d""#, 1),
    ] {
        assert_eq!(
            job.rows(format!(r#"{{"id":1,{added}}}"#)),
            [format!(r#"{{"del":{is_delete},"id":1,{added}}}"#)]
        );
        assert!(job.0.observations().is_empty());
    }
    assert_eq!(
        job.rows(format!(r#"{{"id":1,"a":"{UNCHANGED}","__op":"u"}}"#)),
        [r#"{"del":0,"id":1,"__op":"u"}"#]
    );
    job.rejects(format!(r#"{{"id":1,"a":"{UNCHANGED}"}}"#), "placeholder");
    job.rejects(
        postgres("c", &Value::Null, &Value::Null),
        "set format.envelope: Debezium",
    );
    job.halts(
        r#"{"id":1,"z":1,"__table":"other"}"#,
        Reason::OtherSourceTable,
        &["other"],
    );

    let mut job = Job::new(selecting(plan(Envelope::DebeziumFlattened)), Some("*id a"));
    assert_eq!(
        job.rows(r#"{"id":1,"a":"out"}"#),
        [r#"{"del":1,"id":1,"a":"out"}"#]
    );
}

fn mongodb(op: &str, after: Option<&str>) -> String {
    json!({"op": op, "after": after, "source": {"connector": "mongodb", "db": "shop", "collection": "t"}}).to_string()
}

#[test]
fn extended_json_becomes_plain_values_in_each_of_its_modes() {
    let mut job = Job::new(plan(Envelope::Debezium), Some("*_id a"));
    let instant = r#""1970-01-01 00:00:01.000+00:00""#;
    let uuid = r#""00000000-0000-0000-0000-000000000001""#;
    for (extended, plain) in [
        (
            r#"{"$numberLong": "9223372036854775807"}"#,
            "9223372036854775807",
        ),
        (
            r#"[{"$numberDecimal":"0.10"},{"b":{"$numberInt":"-1"}}]"#,
            r#"[0.10,{"b":-1}]"#,
        ),
        (r#"{"$numberDouble": "-Infinity"}"#, r#""-Infinity""#),
        (r#"{"$date": 1000}"#, instant),
        (r#"{"$date": {"$numberLong": "1000"}}"#, instant),
        (r#"{"$date": "1970-01-01T00:00:01Z"}"#, instant),
        (r#"{"$binary": "aGk=", "$type": "00"}"#, r#""aGk=""#),
        (
            r#"{"$binary": {"base64": "AAAAAAAAAAAAAAAAAAAAAQ==", "subType": "04"}}"#,
            uuid,
        ),
        (
            r#"{"$timestamp":{"t":1,"i":2}}"#,
            r#"{"$timestamp":{"t":1,"i":2}}"#,
        ),
    ] {
        let document = format!(r#"{{"_id":{{"$oid":"a1"}},"a":{extended}}}"#);
        assert_eq!(
            job.rows(mongodb("c", Some(&document))),
            [format!(r#"{{"del":0,"_id":"a1","a":{plain}}}"#)]
        );
    }
    job.rejects(
        mongodb("c", Some(r#"{"_id":1,"a":{"$date":"soon"}}"#)),
        "the column a would get",
    );
    job.rejects(mongodb("c", Some(r#"{"_id":"#)), "not a string of JSON");
    job.rejects(mongodb("u", None), "capture.mode");

    Job::new(flexible(Envelope::Debezium), Some("*_id a")).halts(
        mongodb("u", Some(r#"{"_id":1}"#)),
        Reason::InvalidSpec,
        &["load.partialUpdate"],
    );
}

#[test]
fn a_mongodb_delete_and_its_tombstone_take_the_id_from_the_key() {
    let plan = RowPlan {
        fields: fields(&["id $._id"]),
        tombstones: Tombstones::Delete,
        ..plan(Envelope::Debezium)
    };
    let mut job = Job::new(plan, Some("*id"));
    for (id, plain) in [
        (r#"{"$oid": "a1"}"#, r#""a1""#),
        ("7", "7"),
        (r#""7""#, r#""7""#),
    ] {
        let mut record = tombstone(json!({ "id": id }).to_string());
        let deleted = Ok(vec![format!(r#"{{"del":1,"id":{plain}}}"#)]);
        assert_eq!(job.encode(&record), deleted);
        record.value = Some(mongodb("d", None).into());
        assert_eq!(job.encode(&record), deleted);
    }
    job.rejects(mongodb("d", None), "no message key with its _id");
}

#[test]
fn a_payload_is_converted_unasked_only_for_columns_that_cannot_take_it_raw() {
    let date = |name| json!({"field": name, "type": "int32", "name": "io.debezium.time.Date"});
    let schema = json!({"type": "struct", "fields": [date("day"), date("count"), date("read")]});
    let value =
        json!({"schema": schema, "payload": {"count": 1, "day": 1, "read": null}}).to_string();
    let mut table = table("day count read");
    for (column, kind) in table.columns.iter_mut().zip(["DATE", "INT", "DATE"]) {
        column.kind = kind.into();
    }
    let plan = RowPlan {
        roots: vec!["$.payload".parse().unwrap()],
        preceding_filter: Some("read > 0".parse().unwrap()),
        metadata: offset_column(),
        ..RowPlan::default()
    };
    table.columns.extend(super::table("_offset").columns);
    let mut job = Job(Encoder::new(&plan, Some(&table)).unwrap());
    assert_eq!(
        job.rows(&value),
        [r#"{"_offset":7,"count":1,"day":"1970-01-02","read":null}"#]
    );
    job.rejects(
        value.replace("null", "1"),
        "the column read would get a number",
    );
}
