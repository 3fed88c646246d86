//! Protobuf, Avro and JSON in each framing, and with none.
//!
//! Confluent's messages and its registry's replies were recorded from its Python serializers. Apicurio's framing is
//! written here, around that data.

use std::{fs, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use kit::{Manifest, Message, PATIENCE, Process};
use serde_json::{Value, json};
use standin::{Privilege, Release};

use super::{
    assert_halts_at, job, job_on, load,
    registry::{Registry, apicurio, framed},
    rows, send,
};
use crate::harness::{Rig, assert_mentions, binary};

static RECORDED: LazyLock<Value> =
    LazyLock::new(|| include_str!("recorded/confluent.json").parse().unwrap());

pub const ORDER_PROTO: &str = include_str!("recorded/shop/order.proto");
pub const CUSTOMER_PROTO: &str = include_str!("recorded/shop/customer.proto");

const NOTES: &str = "(id BIGINT NOT NULL, note STRING) UNIQUE KEY (id)";
const ORDERS: &str = "(id BIGINT NOT NULL, status STRING, total DECIMAL(9,2), placed DATETIME(6), due DATE, \
                      customer JSON, tags ARRAY<STRING>, counts JSON, card STRING, voucher LARGEINT, \
                      note STRING, quantity INT) UNIQUE KEY (id)";
/// An order with every field but `card`, and one with only its id.
const ORDER_ROWS: [&str; 2] = [
    r#"1|PAID|-12.34|2024-02-29 23:59:59.999999|2024-03-01|{"name":"Zoë","is_member":false}|["a", "b"]|{"pen":2}|NULL|18446744073709551615||-3"#,
    "2|NEW|NULL|NULL|NULL|NULL|[]|{}|NULL|NULL|NULL|0",
];

fn bytes(base64: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(base64.as_str().unwrap()).unwrap()
}

fn with_key_and_headers(message: Message, recorded: &Value) -> Message {
    let headers = recorded["headers"].as_object().unwrap().iter();
    headers.fold(
        message.key(bytes(&recorded["key"])),
        |message, (name, value)| message.header(name, bytes(value)),
    )
}

/// The messages of a format, whose schema ids are in a `prefix` or a `header`.
pub fn recorded(place: &str, format: &str) -> Vec<Message> {
    let all = RECORDED[place][format].as_array().unwrap().iter();
    all.map(|each| with_key_and_headers(Message::new(bytes(&each["value"])), each))
        .collect()
}

/// The data of a message with no framing.
pub fn bare(format: &str, index: usize) -> Vec<u8> {
    bytes(&RECORDED["header"][format][index]["value"])
}

pub fn recorded_registry() -> Registry {
    let registry = Registry::start();
    let replies = RECORDED["registry"].as_object().unwrap().clone();
    registry.content().entries.extend(replies);
    registry
}

fn orders_job(name: &str, format: Value) -> Rig {
    let mut rig = job_on(
        Release::Doris,
        name,
        ORDERS,
        json!({"format": {"type": "Protobuf"}}),
    );
    rig.edit(json!({"load": {"timeZone": "UTC"}}));
    rig.edit(Value::from_iter([("format", format)]));
    rig
}

pub fn put_schemas(rig: &mut Rig, field: &str, files: Value) {
    let mut config_map =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "schemas"}});
    config_map[field] = files;
    rig.manifest.others = vec![config_map];
}

fn schema_at(key: &str) -> Value {
    json!({"configMapRef": {"name": "schemas", "key": key}})
}

#[test]
fn protobuf_loads_with_its_id_in_a_prefix_or_a_header_and_its_key_deletes() {
    let registry = recorded_registry();
    for place in ["prefix", "header"] {
        let mut rig = orders_job("protobuf", json!({"registry": {"url": registry.url}}));
        rig.edit(json!({"tombstones": "Delete"}));
        rig.topic.produce(recorded(place, "Protobuf"));
        rig.catch_up();
        let refund = "3|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL|late|NULL";
        assert_eq!(rows(&rig), [ORDER_ROWS[0], ORDER_ROWS[1], refund]);

        let last = &RECORDED[place]["Protobuf"][2];
        rig.topic
            .produce([with_key_and_headers(Message::null(), last)]);
        rig.catch_up();
        assert_eq!(rows(&rig), ORDER_ROWS);
    }
}

#[test]
fn avro_and_json_load_with_both_places_in_one_topic_and_their_keys_delete() {
    let registry = recorded_registry();
    for format in [
        json!({"type": "Avro", "registry": {"url": registry.url}}),
        json!({"type": "Json", "framing": "Confluent"}),
    ] {
        let kind = format["type"].as_str().unwrap();
        let rig = job(
            "places",
            NOTES,
            json!({"format": format, "tombstones": "Delete"}),
        );
        for (place, other) in [("prefix", "header"), ("header", "prefix")] {
            rig.topic.produce(recorded(place, kind));
            rig.topic.produce([with_key_and_headers(
                Message::null(),
                &RECORDED[other][kind][1],
            )]);
            rig.catch_up();
            assert_eq!(rows(&rig), ["0|zero"], "{kind} in a {place}");
        }
    }
}

#[test]
fn a_job_of_the_wrong_format_says_which_to_set() {
    let registry = recorded_registry();
    let avro = json!({"type": "Avro", "registry": {"url": registry.url}});
    for (format, written, advice) in [
        (json!({}), "Json", "set format.framing: Confluent"),
        (json!({}), "Protobuf", "set format.type to Avro or Protobuf"),
        (avro.clone(), "Protobuf", "set format.type: Protobuf"),
        (avro, "Json", "set format.type: Json and format.framing"),
    ] {
        let rig = job("wrong-format", NOTES, json!({ "format": format }));
        rig.topic.produce(recorded("prefix", written));
        assert_halts_at(&rig, 0, advice);
    }
}

#[test]
fn protobuf_is_routed_by_a_field_into_tables_that_the_job_creates() {
    let registry = recorded_registry();
    let mut rig = orders_job("routed", json!({"registry": {"url": registry.url}}));
    rig.warehouse
        .grant(Manifest::USER, &[Privilege::Create], "shop.*");
    rig.edit(json!({
        "target": {"table": null},
        "routing": {"by": "Path", "path": "$.status", "routes": [{"match": "(.+)", "table": "orders_$1"}]},
        "schema": {"createTable": "IfMissing"},
    }));
    rig.topic
        .produce(recorded("header", "Protobuf").into_iter().take(2));
    rig.catch_up();
    for (table, row) in ["orders_PAID", "orders_NEW"].into_iter().zip(ORDER_ROWS) {
        let columns =
            "id, status, total, placed, due, customer, tags, counts, card, voucher, note, quantity";
        assert_eq!(
            rig.warehouse
                .lines(&format!("SELECT {columns} FROM shop.{table}")),
            [row]
        );
    }
}

#[test]
fn protobuf_with_no_registry_loads_by_its_text_or_by_a_descriptor_set() {
    for (field, key, files) in [
        (
            "data",
            "order.proto",
            json!({"order.proto": ORDER_PROTO, "customer.proto": CUSTOMER_PROTO}),
        ),
        (
            "binaryData",
            "shop.pb",
            json!({"shop.pb": RECORDED["descriptors"]}),
        ),
    ] {
        let mut rig = orders_job("fixed", json!({"schema": schema_at(key)}));
        assert_mentions(&rig.fail_to_catch_up(), &["no ConfigMap shop/schemas"]);
        put_schemas(&mut rig, field, files);
        let checked = rig.command(&["check"]);
        assert_eq!(checked.code, Some(1));
        assert_mentions(
            &(checked.stdout + &checked.stderr),
            &["format.schema.message", "shop.Order"],
        );

        rig.edit(json!({"format": {"schema": {"message": "shop.Order"}}}));
        assert_eq!(
            load(&rig, &[bare("Protobuf", 0), bare("Protobuf", 1)]),
            ORDER_ROWS
        );
    }
}

#[test]
fn a_running_loader_takes_up_an_edited_schema() {
    let spec = json!({"format": {"type": "Protobuf", "schema": schema_at("a.proto")}, "schema": {"onNewField": "Halt"}});
    let mut rig = job("edited", NOTES, spec);
    let file = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
    let write = |rig: &mut Rig, fields: &str| {
        let text = format!("syntax = \"proto3\"; message A {{ {fields} }}");
        put_schemas(rig, "data", json!({ "a.proto": text }));
        fs::write(&file, rig.manifest.text()).unwrap();
    };
    write(&mut rig, "int64 id = 1;");
    send(&rig, &[bare("Protobuf", 1), bare("Protobuf", 2)]);
    let mut command = std::process::Command::new(binary());
    command.args(["run", "-f"]).arg(file.path());
    let mut loader = Process::spawn("run", &command);
    loader.wait_for_stderr("UnknownField", PATIENCE);

    write(&mut rig, "int64 id = 1; string note = 2;");
    rig.wait_until_committed();
    assert_eq!(rows(&rig), ["2|NULL", "3|late"]);
}

pub fn avro_schema() -> &'static str {
    RECORDED["registry"]["/schemas/ids/5"]["schema"]
        .as_str()
        .unwrap()
}

#[test]
fn avro_with_no_registry_loads_and_stops_at_a_framed_message() {
    let format = json!({"type": "Avro", "schema": schema_at("row.avsc")});
    let mut rig = job("fixed-avro", NOTES, json!({ "format": format }));
    put_schemas(&mut rig, "data", json!({"row.avsc": avro_schema()}));
    send(
        &rig,
        &[
            bare("Avro", 0),
            bare("Avro", 1),
            framed(5, &bare("Avro", 1)),
        ],
    );
    assert_halts_at(&rig, 2, "set format.registry in place of format.schema");
    assert_eq!(rows(&rig), ["0|zero", "1|é"]);
}

#[test]
fn apicurio_2_names_a_global_id_in_a_prefix_or_a_header() {
    let (_server, url) = apicurio(
        2,
        &[
            ("ids/globalIds/9", avro_schema()),
            ("ids/globalIds/9/references", "[]"),
        ],
    );
    let format = json!({"type": "Avro", "framing": "Apicurio2", "registry": {"url": url}});
    let rig = job("apicurio-2", NOTES, json!({ "format": format }));
    let prefixed = |id: u64| Message::new([&[0][..], &id.to_be_bytes(), &bare("Avro", 1)].concat());
    let in_header =
        Message::new(bare("Avro", 0)).header("apicurio.value.globalId", 9_u64.to_be_bytes());
    rig.topic.produce([in_header, prefixed(9), prefixed(10)]);
    assert_halts_at(&rig, 2, "schema 10 cannot be used");
    assert_eq!(rows(&rig), ["0|zero", "1|é"]);
}

#[test]
fn apicurio_3_gives_protobuf_as_text_with_its_imports() {
    let references =
        json!([{"name": "shop/customer.proto", "artifactId": "customer", "version": "1"}]);
    let (_server, url) = apicurio(
        3,
        &[
            ("ids/contentIds/9", ORDER_PROTO),
            ("ids/contentIds/9/references", &references.to_string()),
            (
                "groups/default/artifacts/customer/versions/1/content",
                CUSTOMER_PROTO,
            ),
            (
                "groups/default/artifacts/customer/versions/1/references",
                "[]",
            ),
        ],
    );
    let rig = orders_job(
        "apicurio-3",
        json!({"framing": "Apicurio3", "registry": {"url": url}}),
    );
    let messages = [0, 1].map(|index| {
        framed(
            9,
            &[&b"\x07\n\x05Order"[..], &bare("Protobuf", index)].concat(),
        )
    });
    assert_eq!(load(&rig, &messages), ORDER_ROWS);
}
