//! Invariants that must hold for any input. The property tests and the fuzz targets both check them.
//!
//! The fuzz crate includes this file by path, so it may use only this crate's public API.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use routineload_core::{
    checkpoint::stored_routes::EarlierRoutes,
    config::{
        expression::Expression,
        path::{JsonPath, MAX_DEPTH},
        route_by::RouteBy,
        routing::{Route, Routing},
        rows::*,
        writer_schema::{Framing, RegisteredSchema, Registry},
    },
    topic::OwnedRecord,
    warehouse::{Column, KeyModel, TableSchema},
};
use serde_json::{Value, value::RawValue};

use crate::{EncodeError, Encoder, Router, Target};

/// Encodes a message and returns its rows. Asserts that the rows are complete, that their count is right, and that
/// earlier rows in the body are unchanged.
pub fn encode(encoder: &mut Encoder, record: &OwnedRecord) -> Result<Vec<String>, EncodeError> {
    const EARLIER: &[u8] = b"an earlier row,";
    let mut out = EARLIER.to_vec();
    let result = encoder.encode(&record.as_record(), &mut out);
    let body = str::from_utf8(out.strip_prefix(EARLIER).unwrap()).unwrap();
    let count = result.inspect_err(|_| assert_eq!(body, ""))?;
    let layout = encoder.layout();
    let row_end = match layout.wire {
        Wire::JsonLines => '\n',
        Wire::Csv { row_end, .. } => row_end.into(),
    };
    assert!(body.is_empty() || body.ends_with(row_end));
    let rows: Vec<_> = body.split_terminator(row_end).map(String::from).collect();
    assert_eq!(rows.len(), count as usize);
    for row in &rows {
        assert!(!row.is_empty() && !row.starts_with('\u{feff}'));
        match (layout.wire, &layout.fields) {
            (Wire::JsonLines, _) => assert!(members(row).is_some() && !row.contains('\r'), "{row}"),
            (Wire::Csv { separator, .. }, Some(fields)) => {
                assert_eq!(
                    row.split(char::from(separator)).count(),
                    fields.len(),
                    "{row}"
                );
            }
            (Wire::Csv { .. }, None) => {}
        }
    }
    Ok(rows)
}

/// An object's members, as serde_json reads them. If a key is repeated, its last value wins.
fn members(text: &str) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(text).ok()
}

const EVERY_AVRO_TYPE: &str = r#"{"type": "record", "name": "R", "fields": [
    {"name": "id", "type": "long"},
    {"name": "a", "type": ["null", "string", "boolean", "float", "double", "bytes", "R",
        {"type": "array", "items": "R"}, {"type": "map", "values": "int"},
        {"type": "enum", "name": "E", "symbols": ["x", "y"]},
        {"type": "fixed", "name": "U", "size": 16, "logicalType": "uuid"},
        {"type": "bytes", "logicalType": "decimal", "scale": 2},
        {"type": "int", "logicalType": "date"}, {"type": "long", "logicalType": "time-micros"},
        {"type": "long", "logicalType": "timestamp-nanos"}]}]}"#;

fn avro() -> Format {
    Format::Avro(Registry::at("http://registry.invalid".parse().unwrap()))
}

/// Returns an encoder for each kind of job.
pub fn jobs() -> Vec<Encoder> {
    let column = |name: &str| Column {
        name: name.into(),
        kind: "VARCHAR".into(),
        key: Some(name == "id"),
        ..Column::default()
    };
    let table = TableSchema {
        keys: Some(KeyModel::Unique),
        columns: ["id", "a", "b", "at"].map(column).into(),
        ..TableSchema::default()
    };
    let field = |name: &str, paths: &[&str]| Field {
        name: name.into(),
        paths: paths.iter().map(|path| path.parse().unwrap()).collect(),
    };
    let listed = vec![
        field("id", &[]),
        field("a", &["$.a[1].b", "$.a"]),
        field("b", &["$$.b"]),
    ];
    let csv = |separator: &str, enclose, escape| {
        Format::Csv(CsvFormat {
            separator: separator.into(),
            enclose,
            escape,
            ..CsvFormat::default()
        })
    };
    let edits: [&dyn Fn(&mut RowPlan); 16] = [
        &|_| {},
        &|plan| plan.outer_array = true,
        &|plan| plan.fields = listed.clone(),
        &|plan| {
            plan.roots = field("", &["$.a", "$[0]"]).paths;
            plan.outer_array = true;
        },
        &|plan| {
            plan.fields = listed.clone();
            plan.on_missing = OnMissing::Null;
            plan.load.send_as_csv = true;
        },
        &|plan| {
            plan.envelope = Some(Envelope::Debezium);
            plan.tombstones = Tombstones::Delete;
        },
        &|plan| plan.envelope = Some(Envelope::Canal),
        &|plan| plan.envelope = Some(Envelope::Maxwell),
        &|plan| plan.envelope = Some(Envelope::Ogg),
        &|plan| {
            plan.envelope = Some(Envelope::DebeziumFlattened);
            plan.load.partial_update = Some(PartialUpdate::Flexible);
        },
        &|plan| plan.framing = Some(Framing::Confluent),
        &|plan| {
            plan.format = avro();
            plan.framing = Some(Framing::Apicurio3);
        },
        &|plan| plan.format = csv(",", None, None),
        &|plan| plan.format = csv(",", Some(b'"'), Some(b'\\')),
        &|plan| plan.format = csv("|，", Some(b'"'), Some(b'\\')),
        &|plan| {
            plan.format = avro();
            plan.tombstones = Tombstones::Delete;
        },
    ];
    let job = |edit: &dyn Fn(&mut RowPlan)| {
        let mut plan = RowPlan::default();
        plan.metadata.offset = Some("at".into());
        edit(&mut plan);
        let mut encoder = Encoder::new(&plan, Some(&table)).unwrap();
        encoder.add_schema(1, RegisteredSchema::Avro(vec![EVERY_AVRO_TYPE.into()]));
        encoder
    };
    edits.into_iter().map(job).collect()
}

/// Encodes `bytes` with each job, as a value and as a tombstone's key. Asserts that the rows are complete, and that
/// the message cannot forge the offset or a hidden column.
pub fn check_message(jobs: &mut [Encoder], bytes: &[u8]) {
    for job in jobs {
        for (key, value) in [(None, Some(bytes.to_vec())), (Some(bytes.to_vec()), None)] {
            let record = OwnedRecord {
                offset: 424_242,
                key,
                value,
                ..OwnedRecord::default()
            };
            for row in encode(job, &record).unwrap_or_default() {
                if job.layout().wire != Wire::JsonLines {
                    assert!(row.starts_with("424242"), "{row}");
                    continue;
                }
                for (name, value) in members(&row).unwrap() {
                    let name = name.to_lowercase();
                    assert!(name != "at" || value.get() == "424242", "{row}");
                    let is_flag = job.layout().flags_deletes
                        && row.contains(&format!(",\"__DORIS_DELETE_SIGN__\":{value}"));
                    assert!(!name.starts_with("__doris_") || is_flag, "{row}");
                }
            }
        }
    }
    check_against_serde(bytes);
    check_shape_cache(bytes);
    check_routing(bytes);
}

/// Asserts that a message is routed the same at each read, and by a path to the table that serde_json finds there.
fn check_routing(bytes: &[u8]) {
    static ROUTINGS: LazyLock<[Arc<Routing>; 3]> = LazyLock::new(|| {
        let by_path = RouteBy::Path("$.a".parse().unwrap());
        [by_path, RouteBy::SourceTable, RouteBy::Prefix].map(|by| {
            let route = Route {
                pattern: "(?s)(.+)".parse().unwrap(),
                table: Some("$1".into()),
                rows: None,
            };
            Arc::new(Routing {
                by: Some(by),
                routes: vec![route],
                ignores_unrouted: false,
            })
        })
    });
    let record = OwnedRecord {
        value: Some(bytes.into()),
        ..OwnedRecord::default()
    };
    for routing in &*ROUTINGS {
        let plan = RowPlan {
            envelope: (routing.by == Some(RouteBy::SourceTable)).then_some(Envelope::Debezium),
            routed_by: routing.by.clone(),
            ..RowPlan::default()
        };
        let mut router = Router::new(routing.clone(), &plan).unwrap();
        let mut route = || router.route(&record.as_record(), &EarlierRoutes::default());
        let target = route();
        assert_eq!(route(), target);
        if let (Some(RouteBy::Path(_)), Ok(Target::Table(index))) = (&routing.by, target)
            && let Ok(document) = serde_json::from_slice::<Value>(bytes)
            && let Some(name) = document["a"].as_str()
        {
            assert_eq!(&*router.table(index).table, name);
        }
    }
}

/// Asserts that the shape cache never changes a result, whether it was filled by another message or by this one.
fn check_shape_cache(bytes: &[u8]) {
    const USUAL: &[u8] = br#"{"id":1,"a":{"b":2},"a_key_longer_than_a_word":"x"}"#;
    let field = |name: &str, path: Option<&str>| Field {
        name: name.into(),
        paths: path.iter().map(|path| path.parse().unwrap()).collect(),
    };
    let encode_value = |encoder: &mut Encoder, value: &[u8]| {
        let record = OwnedRecord {
            value: Some(value.into()),
            ..OwnedRecord::default()
        };
        encode(encoder, &record)
    };
    for fields in [vec![], vec![field("id", None), field("b", Some("$.a.b"))]] {
        let plan = RowPlan {
            fields,
            ..RowPlan::default()
        };
        let [mut fresh, mut warmed] = [(); 2].map(|()| Encoder::new(&plan, None).unwrap());
        encode_value(&mut warmed, USUAL).unwrap();
        let expected = encode_value(&mut fresh, bytes);
        assert_eq!(encode_value(&mut fresh, bytes), expected);
        assert_eq!(encode_value(&mut warmed, bytes), expected);
    }
}

/// Asserts that a plain job accepts exactly the objects that serde_json accepts, except for deletes and change events,
/// and keeps their values.
fn check_against_serde(bytes: &[u8]) {
    let mut encoder = Encoder::new(&RowPlan::default(), None).unwrap();
    let record = OwnedRecord {
        value: Some(bytes.into()),
        ..OwnedRecord::default()
    };
    let document = bytes
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(bytes)
        .trim_ascii();
    match (
        serde_json::from_slice(document),
        encode(&mut encoder, &record),
    ) {
        (Ok(Value::Object(mut expected)), outcome) => {
            expected.retain(|name, _| !Dialect::Doris.is_hidden(name.as_bytes()));
            match outcome {
                Ok(rows) => assert_eq!(
                    serde_json::from_str::<Value>(&rows[0]).unwrap(),
                    Value::Object(expected)
                ),
                Err(EncodeError::BadRow(why))
                    if why.contains("asks for a delete") || why.starts_with("the message is ") => {}
                Err(why) => assert!(
                    expected.is_empty() || depth(&Value::Object(expected)) > MAX_DEPTH,
                    "{why:?}"
                ),
            }
        }
        // JSON's grammar does not limit the size of numbers, but serde_json does.
        (Err(error), Ok(rows)) if !error.to_string().contains("out of range") => {
            let documents = serde_json::Deserializer::from_slice(document).into_iter();
            let documents: Result<Vec<BTreeMap<String, &RawValue>>, _> = documents.collect();
            assert_eq!(
                documents.ok().map(|all| all.len()),
                Some(rows.len()),
                "{error}"
            );
        }
        (Ok(_), outcome) => assert!(outcome.is_err()),
        (Err(_), _) => {}
    }
}

fn depth(value: &Value) -> u32 {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Checks the parsers of definitions. The text before the first zero byte is parsed as an expression, as a path and as
/// an Avro schema. The rest is decoded as data for that schema.
pub fn check_definition(bytes: &[u8]) {
    let (text, data) = bytes.split_at(
        bytes
            .iter()
            .position(|&byte| byte == 0)
            .unwrap_or(bytes.len()),
    );
    let Ok(text) = str::from_utf8(text) else {
        return;
    };
    if let Ok(expression) = text.parse::<Expression>() {
        let line = expression.to_string();
        assert!(!line.contains(char::is_control));
        assert_eq!(line.parse().as_ref(), Ok(&expression));
        let wrapped: Expression = format!("if({line}, `last`, 0)").parse().unwrap();
        assert!(wrapped.reads("last"), "{line}");
        assert_eq!(wrapped.is_repeatable(), expression.is_repeatable());
    }
    let mut plan = RowPlan {
        format: avro(),
        ..RowPlan::default()
    };
    let mut schema = text;
    if let Ok(path) = text.parse::<JsonPath>() {
        assert_eq!(path.to_string(), text);
        let name = "a".into();
        let paths = vec![path];
        plan.fields = vec![Field { name, paths }];
        schema = EVERY_AVRO_TYPE;
    }
    let mut encoder = Encoder::new(&plan, None).unwrap();
    encoder.add_schema(0, RegisteredSchema::Avro(vec![schema.into()]));
    let record = OwnedRecord {
        value: Some([&[0; 4], data].concat()),
        ..OwnedRecord::default()
    };
    if let Err(EncodeError::BadRow(why)) = encode(&mut encoder, &record) {
        assert!(!why.contains("invalid JSON"), "the decoder wrote {why}");
    }
}
