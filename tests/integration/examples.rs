//! Runs each manifest in `examples/` as it stands, but for its addresses, on the message that its comment shows.

use std::{collections::BTreeSet, fs, path::PathBuf};

use kit::Message;
use serde_json::{Value, json};
use standin::Release;

use crate::{
    formats::{
        FLEXIBLE,
        registry::{Registry, apicurio, framed},
        serializers::{recorded, recorded_registry},
    },
    harness::Rig,
};

fn folder() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("examples")
}

struct Example {
    rig: Rig,
    table: String,
    shown: Option<Message>,
}

impl Example {
    fn new(name: &str, table: &str) -> Self {
        let read = |name: &str| fs::read_to_string(folder().join(format!("{name}.yaml"))).unwrap();
        let parse = |text: &str| serde_saphyr::from_str::<Value>(text).unwrap();
        let text = read(name);
        let mut rig = Rig::new_on(Release::Doris, name, 1);
        let mut job = parse(&text);
        let mut target = parse(&read("target"));
        job["metadata"]["name"] = rig.manifest.job["metadata"]["name"].take();
        for field in ["brokers", "topic"] {
            job["spec"]["source"][field] = rig.manifest.job["spec"]["source"][field].take();
        }
        for field in ["frontends", "queryPort"] {
            target["spec"][field] = rig.manifest.target["spec"][field].take();
        }
        let name = format!("shop.{}", job["spec"]["target"]["table"].as_str().unwrap());
        let has_label = job["spec"]["metadataColumns"]["batch"].is_string();
        let table = match table.strip_suffix(')').filter(|_| has_label) {
            Some(columns) => format!("{columns}, _batch VARCHAR(128))"),
            None => table.to_owned(),
        };
        rig.warehouse.execute(&format!(
            "CREATE TABLE {name} {table}; ALTER USER loader IDENTIFIED BY 'change-me'"
        ));
        rig.manifest.job = job;
        rig.manifest.target = target;
        let shown = text.lines().find_map(|l| l.strip_prefix("# Message: "));
        Self {
            rig,
            table: name,
            shown: shown.map(|text| Message::new(text).timestamp(1000)),
        }
    }

    /// Loads the message that the example shows, and then `more`. Returns the rows, without their labels.
    #[track_caller]
    fn load(self, more: impl IntoIterator<Item = Message>) -> Vec<String> {
        self.rig.topic.produce(self.shown.into_iter().chain(more));
        let files = ["secrets.yaml", "schemas.yaml"].map(|name| folder().join(name));
        let [secrets, schemas] = files.each_ref().map(|file| file.to_str().unwrap());
        let run = ["run", "--until-caught-up", "-f", secrets, "-f", schemas];
        let ended = self.rig.command(&run);
        assert_eq!(ended.code, Some(0), "{}", ended.stderr);
        let query = format!("SELECT * FROM {} ORDER BY 1", self.table);
        let mut rows = self.rig.warehouse.lines(&query);
        if self.rig.manifest.job["spec"]["metadataColumns"]["batch"].is_string() {
            for row in &mut rows {
                row.truncate(row.rfind("|rl_").expect("a batch's label"));
            }
        }
        rows
    }
}

const PEOPLE: &str = "(id INT NOT NULL, name VARCHAR(20)) UNIQUE KEY (id)";

#[test]
fn json() {
    let table = "(id INT, customer VARCHAR(20), total DECIMAL(9,2))";
    assert_eq!(Example::new("json", table).load([]), ["1|ada|19.90"]);
}

#[test]
fn mapping() {
    let table = "(id INT, customer VARCHAR(20), first_sku VARCHAR(20), total DECIMAL(9,2), \
                 sent_at DATETIME, trace_id VARCHAR(64))";
    let guest = Message::new(r#"{"id":2,"guest":"bob","cents":5}"#);
    let more = [
        guest.header("traceparent", "t-1").timestamp(2000),
        Message::new(r#"{"id":3,"cents":0}"#),
    ];
    assert_eq!(
        Example::new("mapping", table).load(more),
        [
            "1|ada|A-1|19.90|1970-01-01 08:00:01|NULL",
            "2|bob|NULL|0.05|1970-01-01 08:00:02|t-1"
        ]
    );
}

#[test]
fn several_rows() {
    let table = "(id INT, url VARCHAR(20), session VARCHAR(20))";
    assert_eq!(
        Example::new("several-rows", table).load([]),
        ["1|/a|s-1", "2|/b|s-1", "3|/|s-1"]
    );
}

#[test]
fn csv() {
    let table = "(id INT, customer VARCHAR(20), total DECIMAL(9,2))";
    assert_eq!(
        Example::new("csv", table).load([Message::new("2,,,")]),
        ["1|Lovelace, Ada|19.90", "2|NULL|NULL"]
    );
}

#[test]
fn debezium() {
    assert_eq!(Example::new("debezium", PEOPLE).load([]), ["1|Ada"]);
}

#[test]
fn canal() {
    assert_eq!(Example::new("canal", PEOPLE).load([]), ["1|pen"]);
}

#[test]
fn maxwell() {
    let other = Message::new(r#"{"table":"tags","type":"insert","data":{"id":2}}"#);
    assert_eq!(Example::new("maxwell", PEOPLE).load([other]), ["1|Acme"]);
}

#[test]
fn goldengate() {
    let table = format!("{PEOPLE} {FLEXIBLE}");
    let update = Message::new(r#"{"table":"SHOP.STAFF","op_type":"U","after":{"ID":1}}"#);
    assert_eq!(Example::new("goldengate", &table).load([update]), ["1|Ada"]);
}

#[test]
fn debezium_flattened() {
    let more = [
        Message::new(r#"{"id":2}"#),
        Message::null().key(r#"{"id":2}"#),
    ];
    assert_eq!(
        Example::new("debezium-flattened", PEOPLE).load(more),
        ["1|Ada"]
    );
}

#[test]
fn debezium_mongodb() {
    assert_eq!(Example::new("debezium-mongodb", PEOPLE).load([]), ["1|Ada"]);
}

#[test]
fn tombstones() {
    let more = [Message::new(r#"{"id":2}"#), Message::null().key("2")];
    assert_eq!(Example::new("tombstones", PEOPLE).load(more), ["1|ada"]);
}

#[test]
fn merge() {
    let table = "(sku VARCHAR(20) NOT NULL, quantity INT) UNIQUE KEY (sku) \
                 PROPERTIES ('function_column.sequence_type' = 'BIGINT')";
    let more = [
        r#"{"sku":"A-1","quantity":9,"version":1,"op":"U"}"#,
        r#"{"sku":"B-1","quantity":1,"version":1,"op":"U"}"#,
        r#"{"sku":"B-1","version":2,"op":"D"}"#,
    ];
    let rows = Example::new("merge", table).load(more.map(Message::new));
    assert_eq!(rows, ["A-1|5"]);
}

#[test]
fn partial_update() {
    let table = "(id INT NOT NULL, customer VARCHAR(20), status VARCHAR(20)) UNIQUE KEY (id) \
                 PROPERTIES ('enable_unique_key_merge_on_write' = 'true')";
    let example = Example::new("partial-update", table);
    example
        .rig
        .warehouse
        .execute("INSERT INTO shop.order_state VALUES (1, 'ada', 'new')");
    assert_eq!(example.load([]), ["1|ada|shipped"]);
}

#[test]
fn avro() {
    let mut example = Example::new("avro", "(id BIGINT)");
    let registry = Registry::start();
    registry.content().login = Some("reader:change-me".into());
    example
        .rig
        .edit(json!({"format": {"registry": {"url": registry.url}}}));
    let message = registry.message(1, &[("id", json!("long"), 1i64.into())]);
    assert_eq!(example.load([Message::new(message)]), ["1"]);
}

#[test]
fn avro_no_registry() {
    let example = Example::new("avro-no-registry", "(id BIGINT, text STRING)");
    assert_eq!(example.load([Message::new(b"\x02\x04ok")]), ["1|ok"]);
}

#[test]
fn apicurio_3() {
    let mut example = Example::new("apicurio", "(id BIGINT)");
    let schema = r#"{"type":"record","name":"R","fields":[{"name":"id","type":"long"}]}"#;
    let (_server, url) = apicurio(
        3,
        &[
            ("ids/contentIds/7", schema),
            ("ids/contentIds/7/references", "[]"),
        ],
    );
    example
        .rig
        .edit(json!({"format": {"registry": {"url": url}}}));
    assert_eq!(example.load([Message::new(framed(7, &[2]))]), ["1"]);
}

#[test]
fn protobuf() {
    let mut example = Example::new("protobuf", "(id BIGINT, note STRING)");
    let registry = recorded_registry();
    example
        .rig
        .edit(json!({"format": {"registry": {"url": registry.url}}}));
    assert_eq!(
        example.load(recorded("prefix", "Protobuf").pop()),
        ["3|late"]
    );
}

#[test]
fn protobuf_no_registry() {
    let table = "(id BIGINT, url STRING, at DATETIME)";
    let example = Example::new("protobuf-no-registry", table);
    let visit = Message::new(b"\x08\x01\x12\x02/a");
    assert_eq!(example.load([visit]), ["1|/a|NULL"]);
}

#[test]
fn json_schema() {
    let example = Example::new("json-schema", "(id BIGINT, note STRING)");
    assert_eq!(example.load(recorded("prefix", "Json")), ["0|zero", "1|é"]);
}

#[test]
fn send_as_csv() {
    let table = "(sensor INT, celsius DOUBLE, note VARCHAR(20))";
    assert_eq!(Example::new("send-as-csv", table).load([]), ["1|21.5|ok"]);
}

#[test]
fn dead_letters() {
    let table = "(id INT, customer VARCHAR(20), total DECIMAL(9,2))";
    let mut example = Example::new("dead-letters", table);
    let letters = kit::Broker::shared().topic("example-dead", 1);
    example
        .rig
        .edit(json!({"errors": {"deadLetterTopic": letters.name()}}));
    let more = [r#"{"id":"#, r#"{"id":3}"#].map(Message::new);
    assert_eq!(example.load(more), ["1|ada|19.90", "3|NULL|NULL"]);
    let letters = letters.read();
    assert!(matches!(&letters[..], [letter] if letter.text() == r#"{"id":"#));
}

#[test]
fn no_example_lacks_a_test() {
    let logins = concat!(
        include_str!("security/kerberos.rs"),
        include_str!("security/msk.rs"),
        include_str!("security/services.rs"),
    );
    let files = fs::read_dir(folder()).unwrap().map(|e| e.unwrap().path());
    let untested: BTreeSet<_> = files
        .filter(|file| file.extension().is_some_and(|e| e == "yaml"))
        .map(|file| file.file_stem().unwrap().to_str().unwrap().to_owned())
        .filter(|name| !include_str!("examples.rs").contains(&format!("Example::new(\"{name}\"")))
        .filter(|name| {
            !include_str!("../cdc/source/database.rs").contains(&format!("examples/{name}.yaml"))
        })
        .filter(|name| !logins.contains(&format!("Secured::example(\"{name}\"")))
        .collect();
    assert_eq!(
        untested,
        ["schemas", "secrets", "target"].map(String::from).into()
    );
}
