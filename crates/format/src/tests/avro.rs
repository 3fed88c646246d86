//! Tests of the Avro decoder. The messages are written by the Apache Avro crate, which shares no code with it.

use apache_avro::{Decimal, Schema, Uuid, types::Value, writer::datum::GenericDatumWriter};

use super::*;

pub fn plan() -> RowPlan {
    RowPlan {
        format: Format::Avro(Registry::at("http://registry.invalid".parse().unwrap())),
        ..RowPlan::default()
    }
}

pub fn add_schema(job: &mut Job, id: u32, schema: &str) {
    job.0
        .add_schema(id, RegisteredSchema::Avro(vec![schema.into()]));
}

/// Encodes `value` in the Confluent wire format, with schema id `id`.
pub fn framed(id: u8, schema: &str, value: Value) -> Vec<u8> {
    let schema = Schema::parse_str(schema).unwrap();
    let writer = GenericDatumWriter::builder(&schema).build().unwrap();
    [
        vec![0, 0, 0, 0, id],
        writer.write_value_to_vec(value).unwrap(),
    ]
    .concat()
}

/// The schema of a record whose only field, `a`, has the given type.
fn record_schema(kind: &str) -> String {
    format!(
        r#"{{"type":"record","name":"R","namespace":"n","fields":[{{"name":"a","type":{kind}}}]}}"#
    )
}

/// A record whose only field, `a`, has the given value.
fn record_of(value: Value) -> Value {
    Value::Record(vec![("a".into(), value)])
}

#[test]
fn every_type_becomes_what_a_column_of_that_kind_reads() {
    let logical = |kind, name| format!(r#"{{"type":"{kind}","logicalType":"{name}"}}"#);
    let decimal = r#"{"type":"bytes","logicalType":"decimal","precision":38,"scale":4}"#;
    let unscaled = |n: i128| Value::Decimal(Decimal::new(n.to_be_bytes()).unwrap());
    let uuid = "123e4567-e89b-12d3-a456-426614174000";
    for (kind, value, json) in [
        (
            r#""long""#.into(),
            Value::Long(i64::MIN),
            "-9223372036854775808",
        ),
        (r#""float""#.into(), Value::Float(0.1), "0.1"),
        (r#""double""#.into(), Value::Double(f64::NAN), r#""NaN""#),
        (r#""bytes""#.into(), Value::Bytes(vec![255, 0]), r#""/wA=""#),
        (
            r#"["null","n.R"]"#.into(),
            Value::Union(1, record_of(Value::Union(0, Value::Null.into())).into()),
            r#"{"a":null}"#,
        ),
        (
            r#"{"type":"enum","name":"E","symbols":["x","y"]}"#.into(),
            Value::Enum(1, "y".into()),
            r#""y""#,
        ),
        (
            r#"{"type":"map","values":"boolean"}"#.into(),
            Value::Map([("k".into(), true.into())].into()),
            r#"{"k":true}"#,
        ),
        (
            logical("int", "date"),
            Value::Date(2_932_896),
            r#""9999-12-31""#,
        ),
        (
            logical("int", "time-millis"),
            Value::TimeMillis(3_723_004),
            r#""01:02:03.004""#,
        ),
        (
            logical("long", "timestamp-micros"),
            Value::TimestampMicros(-1),
            r#""1969-12-31 23:59:59.999999+00:00""#,
        ),
        (
            logical("long", "local-timestamp-millis"),
            Value::LocalTimestampMillis(1000),
            r#""1970-01-01 00:00:01.000""#,
        ),
        (
            r#"{"type":"int","connect.name":"io.debezium.time.Date"}"#.into(),
            Value::Int(1),
            r#""1970-01-02""#,
        ),
        (decimal.into(), unscaled(-5), r#""-0.0005""#),
        (
            decimal.into(),
            unscaled(10i128.pow(38) - 1),
            r#""9999999999999999999999999999999999.9999""#,
        ),
        (
            r#"{"type":"fixed","name":"U","size":16,"logicalType":"uuid"}"#.into(),
            Value::Uuid(Uuid::parse_str(uuid).unwrap()),
            &format!("\"{uuid}\""),
        ),
    ] {
        let mut job = Job::new(plan(), None);
        let schema = record_schema(&kind);
        add_schema(&mut job, 1, &schema);
        assert_eq!(
            job.rows(framed(1, &schema, record_of(value))),
            [format!(r#"{{"a":{json}}}"#)]
        );
    }
}

#[test]
fn an_unknown_schema_is_asked_for_and_one_that_the_registry_lacks_is_asked_for_again_next_batch() {
    let mut job = Job::new(plan(), None);
    let record = message([0, 0, 0, 1, 2, 0]);
    let asks = |job: &mut Job| {
        invariants::encode(&mut job.0, &record) == Err(EncodeError::NeedsSchema(258.into()))
    };
    assert!(asks(&mut job));
    job.0
        .add_schema(258, RegisteredSchema::Unusable("it is gone".into()));
    job.rejects(
        record.value.as_ref().unwrap(),
        "schema 258 cannot be used: it is gone",
    );
    job.0.begin("label-2");
    assert!(asks(&mut job));
}

#[test]
fn corrupt_and_endless_data_is_bad() {
    let mut job = Job::new(plan(), None);
    add_schema(&mut job, 1, &record_schema(r#""string""#));
    add_schema(
        &mut job,
        2,
        &record_schema(r#"{"type":"array","items":"null"}"#),
    );
    add_schema(&mut job, 3, &record_schema(r#""R""#));
    job.rejects(r#"{"a":"json"}"#, "does not start with a zero byte");
    job.rejects([0, 0, 0, 0, 1, 6, b'x'], "ends too early");
    job.rejects([0, 0, 0, 0, 1, 2, b'x', b'y'], "1 more bytes");
    job.rejects([0, 0, 0, 0, 1, 2, 0xff], "not UTF-8");
    job.rejects([0, 0, 0, 0, 1, 1], "negative");
    job.rejects(
        [0, 0, 0, 0, 2, 0xfe, 0xff, 0xff, 0xff, 0x7f, 0],
        "more than 64 MiB",
    );
    job.rejects([0, 0, 0, 0, 3], "more than 100 levels");
}

#[test]
fn an_avro_key_fills_its_column_and_names_the_row_to_delete() {
    let mut plan = plan();
    plan.tombstones = Tombstones::Delete;
    plan.metadata.key = Some("k".into());
    let mut job = Job::new(plan, Some("*a k"));
    let record = record_schema(r#""int""#);
    let text = r#""string""#;
    add_schema(&mut job, 1, &record);
    add_schema(&mut job, 2, text);
    let mut delete = |key| job.encode(&tombstone(key)).unwrap();
    assert_eq!(
        delete(framed(1, &record, record_of(7.into()))),
        [r#"{"k":"{\"a\":7}","del":1,"a":7}"#]
    );
    assert_eq!(
        delete(framed(2, text, "x".into())),
        [r#"{"k":"x","del":1,"a":"x"}"#]
    );
}

#[test]
fn whole_numbers_of_every_length_and_strings_with_an_odd_byte_anywhere_keep_their_values() {
    let schema = r#"{"type":"record","name":"R","fields":[
        {"name":"n","type":"long"},{"name":"s","type":["null","string"]},{"name":"rest","type":"string"}]}"#;
    let mut job = Job::new(plan(), None);
    add_schema(&mut job, 1, schema);
    let edges = (0..63)
        .map(|bits| 1 << bits)
        .chain((0..19).map(|digits| 10i64.pow(digits)));
    let numbers = edges
        .flat_map(|edge| [edge - 1, edge, -edge, edge / 7])
        .chain((0..100_000_000).step_by(99_991));
    let texts = (0..70).flat_map(|at| ["", "\"", "\\", "\n", "é"].map(|odd| "x".repeat(at) + odd));
    for (number, text) in numbers.zip(texts.cycle()) {
        for rest in [String::new(), "y".repeat(40)] {
            let expected = serde_json::json!({"n": number, "s": text, "rest": rest});
            let fields = [
                ("n", Value::Long(number)),
                ("s", Value::Union(1, Value::String(text.clone()).into())),
                ("rest", Value::String(rest)),
            ];
            let record = Value::Record(fields.map(|(name, value)| (name.into(), value)).into());
            let rows = job.rows(framed(1, schema, record));
            assert_eq!(rows[0].parse::<serde_json::Value>().unwrap(), expected);
        }
    }
}

#[test]
fn a_record_is_copied_only_while_its_own_schema_has_no_key_to_drop() {
    let hidden = r#"{"type":"record","name":"R","fields":[
        {"name":"a","type":"long"},{"name":"__DORIS_DELETE_SIGN__","type":"long"}]}"#;
    let deletes = || {
        Value::Record(vec![
            ("a".into(), Value::Long(2)),
            ("__DORIS_DELETE_SIGN__".into(), Value::Long(1)),
        ])
    };
    let plain = record_schema(r#""long""#);
    let map = r#"{"type":"map","values":"long"}"#;
    let entry = |key: &str| Value::Map([(key.into(), Value::Long(3))].into());
    let mut job = Job::new(plan(), Some("a"));
    for (id, schema) in [(1, &*plain), (2, hidden), (3, map)] {
        add_schema(&mut job, id, schema);
    }
    for _ in 0..2 {
        assert_eq!(
            job.rows(framed(1, &plain, record_of(Value::Long(1)))),
            [r#"{"a":1}"#]
        );
        assert_eq!(job.rows(framed(2, hidden, deletes())), [r#"{"a":2}"#]);
        assert_eq!(job.rows(framed(3, map, entry("a"))), [r#"{"a":3}"#]);
        job.rejects(
            framed(3, map, entry("__DORIS_DELETE_SIGN__")),
            "no key of the row",
        );
    }
    add_schema(&mut job, 1, hidden);
    assert_eq!(job.rows(framed(1, hidden, deletes())), [r#"{"a":2}"#]);
}
