//! Typed values land alike from JSON and Avro, and on both engines.
//!
//! `recorded/debezium-*.json` are events that Debezium 3.7.1 wrote for MySQL and PostgreSQL. The messages in
//! `recorded/avro-*.json` were written by the Avro serializer of Python's confluent-kafka 2.16. The schema in
//! `avro-debezium-postgres.json` was derived from the PostgreSQL event's, and no Kafka Connect converter wrote it.
//!
//! The module `starrocks` includes this file too, so each test runs on both engines. The parent module
//! names the engine, as `release`.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::release;
use crate::{
    formats::{registry::Registry, send},
    harness::{Rig, assert_mentions},
};

const MYSQL: &str = include_str!("recorded/debezium-mysql.json");
const POSTGRES: &str = include_str!("recorded/debezium-postgres.json");
const POSTGRES_AVRO: &str = include_str!("recorded/avro-debezium-postgres.json");
const LOGICAL_AVRO: &str = include_str!("recorded/avro-logical-types.json");

fn stream(name: &str, columns: &str) -> Rig {
    let table = format!("(id BIGINT NOT NULL, {columns}) UNIQUE KEY (id)");
    let mut rig = Rig::with_table_on(release(), name, 1, &table);
    rig.edit(json!({"format": {"envelope": "Debezium"}, "load": {"timeZone": "Asia/Shanghai"}}));
    rig
}

fn rows(rig: &Rig) -> Vec<String> {
    rig.warehouse.lines("SELECT * FROM shop.events ORDER BY 1")
}

#[track_caller]
fn load(rig: &Rig, messages: &[impl AsRef<[u8]>]) -> Vec<String> {
    send(rig, messages);
    rig.catch_up();
    rows(rig)
}

/// Makes the job read Avro, and returns the recorded message, whose schema the registry then has.
fn avro(rig: &mut Rig, recorded: &str) -> (Registry, Vec<u8>) {
    let registry = Registry::start();
    let recorded = recorded.parse::<Value>().unwrap();
    let message = BASE64_STANDARD.decode(recorded["message"].as_str().unwrap());
    let message = message.unwrap();
    let entry = json!({"schema": recorded["schema"].to_string()});
    registry
        .content()
        .entries
        .insert(format!("/schemas/ids/{}", message[4]), entry);
    rig.edit(json!({"format": {"type": "Avro", "registry": {"url": registry.url}}}));
    (registry, message)
}

/// The PostgreSQL event with other values.
fn postgres(id: i64, op: &str, field: &str, value: Value) -> String {
    let mut event: Value = POSTGRES.parse().unwrap();
    event["payload"]["op"] = op.into();
    event["payload"]["after"]["id"] = id.into();
    event["payload"]["after"][field] = value;
    event.to_string()
}

#[test]
fn a_mysql_event_gives_its_source_row() {
    let rig = stream(
        "types-mysql",
        "c_bigint_u LARGEINT, c_bit TINYINT, c_bits_64 LARGEINT, c_decimal_38 DECIMAL(38,10), c_date DATE, \
         c_datetime_6 DATETIME(6), c_timestamp DATETIME(6), c_time VARCHAR(32), c_year SMALLINT, \
         c_blob STRING, c_json JSON, c_set VARCHAR(16)",
    );
    assert_eq!(
        load(&rig, &[MYSQL]),
        [
            "15|18446744073709551615|1|18446744073709551615|-0.0000000005|1000-01-01|\
          1969-12-31 23:59:59.999999|2029-09-18 19:31:42.851758|16:35:41.762755|2155|AA==|[1,2.5,[]]|a"
        ]
    );
}

#[test]
fn a_postgres_event_gives_its_source_row_as_json_and_as_avro() {
    let columns = "c_bits BIGINT, c_decimal DECIMAL(10,2), c_numeric DECIMAL(20,4), c_timestamp_3 DATETIME(3), \
                   c_timestamptz DATETIME(6), c_interval BIGINT, c_hstore JSON, c_dates ARRAY<DATE>, \
                   c_prices ARRAY<DECIMAL(8,2)>";
    let expected = [
        "1|5|-26588.24|40000000000.0000|2010-09-11 12:35:40.758|2013-06-18 15:30:48.499376|"
            .to_owned()
            + r#"-5340000000|{"a":"3","b":null}|["2024-02-29", "1988-03-17"]|[12.34, -0.09, null]"#,
    ];
    assert_eq!(load(&stream("types-json", columns), &[POSTGRES]), expected);

    let mut rig = stream("types-avro", columns);
    let (_registry, message) = avro(&mut rig, POSTGRES_AVRO);
    assert_eq!(load(&rig, &[message]), expected);
}

#[test]
fn a_datetime_with_connects_name_keeps_its_digits_in_avro() {
    let mut rig = stream("types-no-zone", "at DATETIME");
    let at = json!({"type": "long", "logicalType": "timestamp-millis", "connect.name": "org.apache.kafka.connect.data.Timestamp"});
    let row = json!({"type": "record", "name": "Value", "fields": [{"name": "id", "type": "int"}, {"name": "at", "type": at}]});
    let fields = json!([{"name": "after", "type": row}, {"name": "op", "type": "string"}]);
    // 1, then 1709294400000, then "c".
    let recorded = json!({"schema": {"type": "record", "name": "Envelope", "fields": fields}, "message": "AAAAAAECgMiVnr9jAmM="});
    let (_registry, message) = avro(&mut rig, &recorded.to_string());
    assert_eq!(load(&rig, &[message]), ["1|2024-03-01 12:00:00"]);
}

#[test]
fn avro_from_confluents_serializer_loads_with_and_without_its_logical_types() {
    let table = "(id INT, price DECIMAL(10,2), wide DECIMAL(20,4), day DATE, wall DATETIME(6), \
                 clock VARCHAR(16), uid VARCHAR(36), raw STRING, days ARRAY<DATE>)";
    let mut rig = Rig::with_table_on(release(), "types-converted", 1, table);
    let (_registry, message) = avro(&mut rig, LOGICAL_AVRO);
    assert_eq!(
        load(&rig, &[message]),
        [
            "1|-26588.24|1234567890123456.7891|2024-03-01|2024-03-01 12:00:00.000005|01:02:03.000004|\
          123e4567-e89b-12d3-a456-426614174000|aGVsbG8=|[\"1969-12-31\", null]"
        ]
    );

    let table = "(id INT, at BIGINT, day INT, raw STRING)";
    let mut rig = Rig::with_table_on(release(), "types-ignored", 1, table);
    let (_registry, message) = avro(&mut rig, LOGICAL_AVRO);
    rig.edit(json!({"format": {"logicalTypes": "Ignore"}}));
    assert_eq!(load(&rig, &[message]), ["1|1709294400000|19783|hello"]);
}

#[test]
fn no_placeholder_for_an_unchanged_value_reaches_the_table() {
    const TEXT: &str = "__debezium_unavailable_value";
    let columns = "c_text STRING, c_bytea STRING, c_hstore STRING, c_ints STRING, c_dates STRING";
    let mut rig = stream("types-placeholder", columns);
    let letters = kit::Broker::shared().topic("types-placeholder-dead", 1);
    rig.edit(json!({"errors": {"onBadRow": "DeadLetter", "deadLetterTopic": letters.name()}}));
    let unchanged = [
        ("c", "c_text", json!(TEXT)),
        ("u", "c_bytea", json!(BASE64_STANDARD.encode(TEXT))),
        ("u", "c_hstore", json!(json!({TEXT: TEXT}).to_string())),
        ("u", "c_ints", json!(TEXT.as_bytes())),
        ("u", "c_dates", json!(TEXT.as_bytes())),
    ];
    // The table has no c_jsonb.
    let mut events = vec![postgres(1, "u", "c_jsonb", TEXT.into())];
    events.extend(
        unchanged
            .iter()
            .map(|(op, field, value)| postgres(2, op, field, value.clone())),
    );
    load(&rig, &events);
    rig.assert_ids([1]);
    let letters = letters.read();
    assert_eq!(letters.len(), unchanged.len());
    for (letter, (_, field, _)) in letters.iter().zip(unchanged) {
        let reason = letter.header("routineload.reason").unwrap();
        assert_mentions(reason, &[field, "REPLICA IDENTITY FULL"]);
    }
}

#[test]
fn infinity_halts_only_in_a_loaded_column_and_loads_once_the_job_says_how() {
    let mut rig = stream("types-infinity", "c_timestamp DATETIME");
    let events = [
        postgres(1, "c", "c_timestamp_3", json!(9_223_372_036_825_200_000i64)),
        postgres(2, "c", "c_timestamp", json!(9_223_372_036_825_200_000i64)),
    ];
    send(&rig, &events);
    let causes = ["offset 1 ", "column c_timestamp ", "format.onOutOfRange"];
    assert_mentions(&rig.fail_to_catch_up(), &causes);
    rig.edit(json!({"format": {"onOutOfRange": "Clamp"}}));
    rig.catch_up();
    assert_eq!(rows(&rig)[1], "2|9999-12-31 23:59:59");
}

#[test]
fn a_decimal_in_base64_without_its_schema_is_never_loaded_as_digits() {
    let rig = stream("types-no-schema", "c_decimal DECIMAL(10,2)");
    let event: Value = POSTGRES.parse().unwrap();
    assert_eq!(event["payload"]["after"]["c_decimal"], "1234");
    send(&rig, &[event["payload"].to_string()]);
    let causes = ["column c_decimal ", "decimal.handling.mode"];
    assert_mentions(&rig.fail_to_catch_up(), &causes);
    assert!(rows(&rig).is_empty());
}

#[test]
fn rows_under_a_connect_payload_are_converted_unless_the_job_may_rely_on_their_raw_values() {
    let table = "(id INT, c_decimal DECIMAL(10,2), c_date DATE)";
    let mut rig = Rig::with_table_on(release(), "types-payload", 1, table);
    rig.edit(json!({"format": {"roots": ["$.payload.after"]}}));
    send(&rig, &[POSTGRES]);
    rig.catch_up();
    assert_eq!(rows(&rig), ["1|-26588.24|2024-02-29"]);

    rig.edit(json!({"select": [{"path": "$.c_date", "notIn": [0]}]}));
    send(&rig, &[POSTGRES]);
    assert_mentions(&rig.fail_to_catch_up(), &["format.logicalTypes: Convert"]);
    rig.edit(json!({"format": {"logicalTypes": "Convert"}}));
    rig.catch_up();
    assert_eq!(rows(&rig), ["1|-26588.24|2024-02-29"; 2]);
}
