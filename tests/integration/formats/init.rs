//! `routineload init`: each test creates the tables that it prints, runs the job that it prints, and reads the rows.
//!
//! The module `starrocks` includes this file too, so each test runs on both engines.

use std::{fs, process::Command};

use kit::{Broker, Manifest, Message, Process};
use serde_json::{Value, json};

use super::release;
use crate::{
    formats::{
        registry::{apicurio, framed},
        send,
        serializers::{
            CUSTOMER_PROTO, ORDER_PROTO, avro_schema, bare, put_schemas, recorded,
            recorded_registry,
        },
    },
    harness::{Ended, Rig, assert_mentions, binary},
};

const MYSQL: &str = include_str!("recorded/debezium-mysql.json");

/// Makes a message's value from an operation and an id.
type Event = fn(&str, i32) -> Value;

fn rig() -> Rig {
    let rig = Rig::new_on(release(), "init", 1);
    // It gets only the grants that `init` prints.
    let user = Manifest::USER;
    rig.warehouse.execute(&format!(
        "DROP USER {user}; CREATE USER {user} IDENTIFIED BY '{}'",
        Manifest::PASSWORD
    ));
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
    for grant in stdout.lines().filter(|line| line.starts_with("# GRANT ")) {
        rig.warehouse.execute(&grant[2..]);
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
fn apicurios_framing_follows_from_its_url() {
    let version_2 = [&[0][..], &9_u64.to_be_bytes(), &bare("Avro", 1)].concat();
    let version_3 = framed(9, &bare("Avro", 1));
    for (version, ids, value) in [(2, "globalIds", version_2), (3, "contentIds", version_3)] {
        let path = format!("ids/{ids}/9");
        let references = format!("{path}/references");
        let (_server, url) = apicurio(version, &[(&path, avro_schema()), (&references, "[]")]);
        let (printed, rows) = load(of_values(&[value]), &["--registry", &url], "id, note");
        assert_mentions(&printed, &[&format!("Apicurio{version}")]);
        assert_eq!(rows, ["1|é"]);
    }
}

#[test]
fn a_fixed_schema_is_read_from_its_config_map() {
    let files = json!({"row.avsc": avro_schema(), "order.proto": ORDER_PROTO, "customer.proto": CUSTOMER_PROTO});
    for (format, key, message, expected) in [
        ("Avro", "row.avsc", None, ["0", "1"]),
        ("Protobuf", "order.proto", Some("shop.Order"), ["1", "2"]),
    ] {
        let mut rig = of_values(&[bare(format, 0), bare(format, 1)]);
        put_schemas(&mut rig, "data", files.clone());
        let file = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
        fs::write(&file, rig.manifest.others[0].to_string()).unwrap();
        let schema = json!({"configMapRef": {"name": "schemas", "key": key}, "message": message});
        let spec = json!({"format": {"type": format, "schema": schema}}).to_string();
        let flags = ["--spec", &spec, "-f", file.path().to_str().unwrap()];
        assert_eq!(load(rig, &flags, "id").1, expected);
    }
}

#[test]
fn rows_with_connects_schema_get_its_types() {
    let event: Value = MYSQL.parse().unwrap();
    let mut schema = event["schema"]["fields"][1].clone();
    schema["name"] = json!("orders");
    let rig =
        of_values(&[json!({"schema": schema, "payload": event["payload"]["after"]}).to_string()]);
    let (printed, rows) = load(rig, &[], "id, c_date");
    assert_mentions(&printed, &["Kafka Connect's schema", "`c_date` DATE"]);
    assert_eq!(rows, ["15|1000-01-01"]);
}

#[test]
fn mongodbs_documents_are_keyed_by_their_id() {
    let rig = rig();
    let source = json!({"connector": "mongodb", "db": "shop", "collection": "events"});
    rig.topic
        .produce([("c", "a1"), ("c", "a2"), ("d", "a1")].map(|(op, id)| {
            let id = json!({ "$oid": id });
            let after =
                (op != "d").then(|| json!({"_id": id, "n": {"$numberLong": "7"}}).to_string());
            let event = json!({"before": null, "after": after, "source": source, "op": op});
            Message::new(event.to_string()).key(json!({"id": id.to_string()}).to_string())
        }));
    assert_eq!(load(rig, &[], "_id, n").1, ["a2|7"]);
}

#[test]
fn mostly_malformed_json_gets_its_syntax_error_and_the_advice_works() {
    let rig = of_values(&["{'id': 1}", r#"{"id": 2,}"#, r#"{"id": 3}"#]);
    let advice = "format: {type: Json}";
    assert_mentions(
        &init(&rig, rig.topic.name(), &[]).stderr,
        &["partition 0 offset 0: key must be a string", advice],
    );
    let ended = init(&rig, rig.topic.name(), &["--spec", advice]);
    assert_mentions(&ended.stdout, &["`id` BIGINT", "2 sampled messages"]);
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
fn among_several_tables_the_given_key_is_for_those_that_have_none() {
    let mut rig = rig();
    let prefix = rig.topic.name().to_owned();
    let topic = |table| Broker::shared().topic_named(&format!("{prefix}.shop.{table}"), 1, &[]);
    topic("orders").produce([Message::new(MYSQL).key(r#"{"id":1}"#)]);
    topic("logs").produce([Message::new(MYSQL)]);
    follow(
        &mut rig,
        &format!(r"{prefix}\.shop\..+"),
        &["--key", "c_date"],
    );
    rig.catch_up();
    let statements = rig.warehouse.statements();
    for (table, key) in [("`orders`", "KEY(`id`)"), ("`logs`", "KEY(`c_date`)")] {
        let creates = |sql: &&String| sql.starts_with("CREATE") && sql.contains(table);
        assert_mentions(statements.iter().find(creates).unwrap(), &[key]);
    }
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
