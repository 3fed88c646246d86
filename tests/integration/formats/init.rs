//! `routineload init`: each test creates the tables that it prints, runs the job that it prints, and reads the rows.
//!
//! The module `starrocks` includes this file too, so each test runs on both engines.

use std::process::Command;

use kit::{Broker, Manifest, Message, Process};
use serde_json::{Value, json};
use standin::Privilege;

use super::release;
use crate::{
    formats::{
        send,
        serializers::{recorded, recorded_registry},
    },
    harness::{Ended, Rig, assert_mentions, binary},
};

const MYSQL: &str = include_str!("recorded/debezium-mysql.json");

/// Makes a message's value from an operation and an id.
type Event = fn(&str, i32) -> Value;

fn rig() -> Rig {
    let rig = Rig::new_on(release(), "init", 1);
    rig.warehouse.grant(
        Manifest::USER,
        &[Privilege::Create, Privilege::Alter],
        "shop.*",
    );
    rig
}

fn init(rig: &Rig, topic: &str, flags: &[&str]) -> Ended {
    let mut command = Command::new(binary());
    command.args([
        "init",
        "--brokers",
        Broker::shared().address(),
        "--topic",
        topic,
        "--database",
        "shop",
    ]);
    command.args([
        "--engine",
        release().engine(),
        "--backends",
        "1",
        "--target",
        "analytics",
        "--secret",
        "login",
    ]);
    command
        .args(["--namespace", "shop", "--name", rig.topic.name()])
        .args(flags);
    Ended::of(Process::spawn("init", &command))
}

/// Does as the output says. Returns it.
#[track_caller]
fn follow(rig: &mut Rig, topic: &str, flags: &[&str]) -> String {
    let Ended {
        code,
        stdout,
        stderr,
    } = init(rig, topic, flags);
    assert_eq!(code, Some(0), "{stderr}");
    println!("{stdout}");
    rig.manifest.job = serde_saphyr::from_str(&stdout).unwrap();
    if rig.manifest.job["spec"]["schema"]["createTable"].is_null() {
        let comments: Vec<_> = stdout
            .lines()
            .filter_map(|line| line.strip_prefix("# "))
            .collect();
        for statement in comments.join("\n").split("CREATE TABLE").skip(1) {
            rig.warehouse.execute(&format!(
                "CREATE TABLE{}",
                statement.split_once(';').unwrap().0
            ));
        }
    }
    stdout
}

/// Loads the rig's topic into `shop.t`, and returns the output of `init` and these columns of the rows.
#[track_caller]
fn load(mut rig: Rig, flags: &[&str], columns: &str) -> (String, Vec<String>) {
    let topic = rig.topic.name().to_owned();
    let printed = follow(&mut rig, &topic, &[&["--table", "t"], flags].concat());
    assert!(!printed.contains("cannot be"), "{printed}");
    rig.catch_up();
    let audited = rig.command(&["audit"]);
    assert_eq!(
        audited.code,
        Some(0),
        "{}{}",
        audited.stdout,
        audited.stderr
    );
    (
        printed,
        rig.warehouse
            .lines(&format!("SELECT {columns} FROM shop.t ORDER BY 1")),
    )
}

fn of_values(values: &[impl AsRef<[u8]>]) -> Rig {
    let rig = rig();
    send(&rig, values);
    rig
}

#[test]
fn plain_json_gets_a_table_that_keeps_every_value() {
    let rig = of_values(&[
        r#"{"id":9007199254740993,"total":19.90,"at":"2024-02-29 23:59:59.5","tags":["a"],"zip":"007"}"#,
        r#"[{"id":1,"total":5,"at":null,"Zip":"x","paid":true}]"#,
    ]);
    let (printed, rows) = load(rig, &[], "id, total, at, tags, zip, paid");
    let expected = [
        "1|5.000000000|NULL|NULL|x|1",
        r#"9007199254740993|19.900000000|2024-02-29 23:59:59.500000|["a"]|007|NULL"#,
    ];
    assert_eq!(rows, expected);
    assert_mentions(&printed, &["onNewField: Halt", "batch: \"_batch\""]);
}

#[test]
fn csv_gets_its_separator_and_its_quotes() {
    let rig = of_values(&[
        "1;\"Lovelace; Ada\";2024-03-01\r\n2;;2024-03-02\r\n",
        "3;007;",
    ]);
    assert_eq!(
        load(rig, &[], "c1, c2, c3").1,
        [
            "1|Lovelace; Ada|2024-03-01",
            "2|NULL|2024-03-02",
            "3|007|NULL"
        ]
    );
}

#[test]
fn confluents_formats_are_told_apart_wherever_their_ids_are() {
    let registry = recorded_registry();
    for (place, format) in [
        ("prefix", "Avro"),
        ("header", "Protobuf"),
        ("prefix", "Json"),
    ] {
        let rig = rig();
        rig.topic
            .produce(recorded(place, format).into_iter().take(2));
        if format != "Json" {
            assert_mentions(
                &init(&rig, rig.topic.name(), &[]).stderr,
                &["give its URL with --registry"],
            );
        }
        let (printed, rows) = load(rig, &["--registry", &registry.url], "id");
        assert_mentions(&printed, &[&format!("type: {format}")]);
        assert_eq!(printed.contains("createTable: IfMissing"), format != "Json");
        assert_eq!(
            rows,
            if format == "Protobuf" {
                ["1", "2"]
            } else {
                ["0", "1"]
            }
        );
    }
}

#[test]
fn each_envelope_is_recognised_with_its_key_and_its_deletes_apply() {
    let debezium =
        |op: &str, id: i32| json!({"op": op, "before": {"id": id}, "after": {"id": id, "a": "x"}});
    let maxwell = |op: &str, id: i32| json!({"database": "d", "table": "t", "ts": 1, "type": op, "data": {"id": id, "a": "x"}});
    let ogg = |op: &str, id: i32| json!({"table": "D.T", "op_type": op, "primary_keys": ["id"], "before": {"id": id}, "after": {"id": id, "a": "x"}});
    let flattened = |deleted: &str, id: i32| json!({"id": id, "a": "x", "__deleted": deleted});
    let plain = |op: &str, id: i32| {
        if op == "d" {
            Value::Null
        } else {
            json!({"id": id, "a": "x"})
        }
    };
    let cases: [(_, Event, _, _); 5] = [
        ("envelope: Debezium\n", debezium, ["c", "d"], r#"{"id":N}"#),
        (
            "envelope: Maxwell",
            maxwell,
            ["insert", "delete"],
            r#"{"database":"d","table":"t","pk.id":N}"#,
        ),
        ("envelope: Ogg", ogg, ["I", "D"], "N"),
        (
            "envelope: DebeziumFlattened",
            flattened,
            ["false", "true"],
            r#"{"id":N}"#,
        ),
        ("tombstones: Delete", plain, ["c", "d"], r#"{"id":N}"#),
    ];
    for (setting, event, [insert, delete], key) in cases {
        let rig = rig();
        rig.topic
            .produce([(insert, 1), (insert, 2), (delete, 1)].map(|(op, id)| {
                let value = Some(event(op, id)).filter(|value| !value.is_null());
                value
                    .map_or(Message::null(), |value| Message::new(value.to_string()))
                    .key(key.replace('N', &id.to_string()))
            }));
        let (printed, rows) = load(rig, &[], "id, a");
        assert_eq!(rows, ["2|x"], "{setting}");
        assert_mentions(&printed, &[setting]);
        assert!(!printed.contains("__deleted"), "{printed}");
    }
}

#[test]
fn a_pattern_gives_one_job_that_creates_a_table_for_each_topic() {
    let mut rig = rig();
    let prefix = rig.topic.name().to_owned();
    let topics = ["orders", "users", "empty"]
        .map(|table| Broker::shared().topic_named(&format!("{prefix}.shop.{table}"), 2, &[]));
    for topic in &topics[..2] {
        topic.produce([Message::new(MYSQL).key(r#"{"id":1}"#)]);
    }
    let printed = follow(&mut rig, &format!(r"{prefix}\.shop\..+"), &[]);
    assert_mentions(
        &printed,
        &[
            "`shop`.`orders`",
            "`shop`.`users`",
            "hold no message",
            "onNewField: AddColumn",
        ],
    );
    rig.catch_up();
    assert_eq!(
        ["shop.orders", "shop.users"].map(|table| rig.warehouse.count(table)),
        [1, 1]
    );
}

#[test]
fn a_topic_of_several_tables_is_routed_by_message() {
    let canal = |table: &str| {
        json!({"database": "d", "table": table, "type": "INSERT", "isDdl": false, "pkNames": ["id"], "mysqlType": {"id": "int"}, "data": [{"id": "7"}]}).to_string()
    };
    for (by, values) in [
        ("SourceTable", ["a", "b"].map(canal)),
        (
            "Prefix",
            ["a", "b"].map(|table| format!(r#"{table}|{{"id":7}}"#)),
        ),
    ] {
        let mut rig = of_values(&values);
        let topic = rig.topic.name().to_owned();
        assert_mentions(
            &init(&rig, &topic, &["--table", "t"]).stderr,
            &["several tables"],
        );
        assert_mentions(&follow(&mut rig, &topic, &[]), &[&format!("by: {by}")]);
        rig.catch_up();
        for table in ["a", "b"] {
            assert_eq!(
                rig.warehouse
                    .integers(&format!("SELECT id FROM shop.{table}")),
                [7]
            );
        }
    }
}

#[test]
fn what_cannot_be_loaded_or_recognised_is_named() {
    let why = |rig: &Rig, flags: &[&str]| {
        let ended = init(rig, rig.topic.name(), flags);
        assert_eq!((ended.code, &*ended.stdout), (Some(1), ""));
        ended.stderr
    };
    assert_mentions(&why(&rig(), &[]), &["no message"]);
    assert_mentions(
        &why(&of_values(&["a line of text"]), &[]),
        &["neither valid JSON nor CSV"],
    );
    let keyless = of_values(&[r#"{"op":"c","after":{"id":1}}"#]);
    assert_mentions(&why(&keyless, &[]), &["--key"]);
    assert_mentions(&why(&keyless, &["--key", "di"]), &["no field di"]);
    assert_mentions(
        &why(&keyless, &["--key", "id", "--spec", "maxLagg: 1s"]),
        &["spec.maxLagg: is not a field"],
    );
    assert_mentions(
        &init(&keyless, "no-such-topic.*", &[]).stderr,
        &["no topic matches"],
    );

    // A field's name cannot end the comment that it is in, even for a reader of YAML 1.1.
    let rig = of_values(&[r#"{"id":1}"#, "{", r#"{"a\u2028suspend: true":1}"#]);
    let ended = init(&rig, rig.topic.name(), &["--spec", "maxLag: 5m"]);
    assert_mentions(
        &ended.stderr,
        &["1 sampled message", "partition 0 offset 1: invalid JSON"],
    );
    assert_mentions(&ended.stdout, &["maxLag: \"5m\""]);
    assert!(!ended.stdout.contains('\u{2028}'));
}
