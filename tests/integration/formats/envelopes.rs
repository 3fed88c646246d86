//! Maxwell, GoldenGate, flattened rows and MongoDB. The events are written here, after those tools' manuals.

use kit::Message;
use serde_json::{Value, json};
use standin::Release;

use super::{FLEXIBLE, assert_halts_at, job, job_on, load, rows, send};

const KEYED: &str = "(id INT NOT NULL, a STRING, b INT) UNIQUE KEY (id)";

fn spec(envelope: &str) -> Value {
    json!({"format": {"envelope": envelope}})
}

#[test]
fn maxwell_bootstraps_updates_moves_and_deletes_rows() {
    let rig = job("maxwell", KEYED, spec("Maxwell"));
    let events = [
        r#""bootstrap-start","data":{}"#,
        r#""bootstrap-insert","data":{"id":1,"a":"x","b":1}"#,
        r#""bootstrap-complete","data":{}"#,
        r#""insert","xid":7,"commit":true,"data":{"id":2,"a":"y","b":2}"#,
        r#""insert","data":{"id":3,"a":"z","b":3}"#,
        r#""update","data":{"id":1,"a":null,"b":1},"old":{"a":"x"}"#,
        r#""update","data":{"id":4,"a":"y","b":2},"old":{"id":2}"#,
        r#""delete","data":{"id":3,"a":"z","b":3}"#,
    ];
    let events = events
        .map(|rest| format!(r#"{{"database":"shop","table":"events","ts":1,"type":{rest}}}"#));
    assert_eq!(load(&rig, &events), ["1|NULL|1", "4|y|2"]);
}

#[test]
fn a_goldengate_update_of_some_columns_halts_until_the_job_can_keep_the_others() {
    let table = format!("{KEYED} {FLEXIBLE}");
    let mut rig = job_on(Release::Doris, "ogg", &table, spec("Ogg"));
    let events = [
        r#""I","after":{"ID":1,"A":"x","B":1}"#,
        r#""I","after":{"ID":2,"A":"y","B":2}"#,
        r#""U","before":{},"after":{"ID":1,"B":null}"#,
        r#""I","after":{"ID":3,"A":"z","B":3}"#,
        r#""U","before":{"ID":3,"A":"z"},"after":{"ID":3,"A":"w"}"#,
        r#""D","before":{"ID":2}"#,
    ];
    send(
        &rig,
        &events.map(|rest| format!(r#"{{"table":"SHOP.EVENTS","pos":"01","op_type":{rest}}}"#)),
    );
    assert_halts_at(&rig, 2, "load.partialUpdate: Flexible");
    assert_eq!(rows(&rig), ["1|x|1", "2|y|2"]);

    rig.edit(json!({"load": {"partialUpdate": "Flexible"}}));
    rig.catch_up();
    assert_eq!(rows(&rig), ["1|x|NULL", "3|w|3"]);
}

#[test]
fn flattened_rows_are_converted_by_their_schema_with_the_envelope_or_under_a_root() {
    let schema = json!({"type": "struct", "fields": [
        {"field": "id", "type": "int32"},
        {"field": "d", "type": "int32", "name": "io.debezium.time.Date"},
        {"field": "p", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}},
    ]});
    let message = json!({"schema": schema, "payload": {"id": 1, "d": 19783, "p": "BNI="}});
    for (model, spec) in [
        ("UNIQUE", spec("DebeziumFlattened")),
        ("DUPLICATE", json!({"format": {"roots": ["$.payload"]}})),
    ] {
        let table = format!("(id INT NOT NULL, d DATE, p DECIMAL(8,2)) {model} KEY (id)");
        let rig = job("flattened", &table, spec);
        assert_eq!(load(&rig, &[message.to_string()]), ["1|2024-03-01|12.34"]);
    }
}

#[test]
fn flattened_rows_are_routed_by_their_table_and_a_tombstone_among_them_is_not_dropped() {
    let mut rig = job("flattened-routed", KEYED, spec("DebeziumFlattened"));
    let routing = json!({"by": "SourceTable", "routes": [{"match": r"shop\.(.+)", "table": "$1"}]});
    rig.edit(json!({"target": {"table": null}, "routing": routing}));
    let row = |id: i32, deleted: &str| {
        json!({"id": id, "__db": "shop", "__table": "events", "__deleted": deleted}).to_string()
    };
    assert_eq!(
        load(&rig, &[row(1, "false"), row(2, "false"), row(2, "true")]),
        ["1|NULL|NULL"]
    );
    rig.topic.produce([Message::null().key(r#"{"id":1}"#)]);
    assert_halts_at(&rig, 3, "delete.tombstone.handling.mode=rewrite");
}

#[test]
fn mongodb_documents_are_written_and_deleted_by_the_id_in_the_key() {
    let table = "(_id VARCHAR(24) NOT NULL, v STRING, n BIGINT) UNIQUE KEY (_id)";
    let rig = job("mongodb", table, spec("Debezium"));
    let event = |op: &str, id: &str, fields: Option<&str>| {
        let id = format!(r#"{{"$oid": "{id}"}}"#);
        let after = fields.map(|fields| format!(r#"{{"_id": {id},{fields}}}"#));
        let source = json!({"connector": "mongodb", "db": "shop", "collection": "events"});
        let event = json!({"before": null, "after": after, "source": source, "op": op});
        Message::new(event.to_string()).key(json!({ "id": id }).to_string())
    };
    rig.topic.produce([
        event("r", "a1", Some(r#""v": "x""#)),
        event("c", "a2", Some(r#""v": "y""#)),
        event(
            "u",
            "a1",
            Some(r#""n": {"$numberLong": "9007199254740993"}"#),
        ),
        event("d", "a2", None),
    ]);
    rig.catch_up();
    assert_eq!(rows(&rig), ["a1|NULL|9007199254740993"]);
}
