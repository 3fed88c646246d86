//! `schema.createTable`. `formats/types.rs` says who wrote the recorded messages.

use base64::{Engine, prelude::BASE64_STANDARD};
use kit::{Manifest, Message, default_release};
use serde_json::{Value, json};
use standin::{Privilege, Release};

use super::{Database, ENGINES, canal, produce, wait_for_log};
use crate::{
    formats::registry::Registry,
    harness::{Rig, assert_mentions},
};

const MYSQL: &str = include_str!("../formats/recorded/debezium-mysql.json");
const POSTGRES: &str = include_str!("../formats/recorded/debezium-postgres.json");
const POSTGRES_AVRO: &str = include_str!("../formats/recorded/avro-debezium-postgres.json");
const LOGICAL_AVRO: &str = include_str!("../formats/recorded/avro-logical-types.json");

#[test]
fn debeziums_events_give_tables_with_their_types_on_every_release() {
    for release in [
        Release::OldDoris,
        Release::Doris,
        Release::OldStarRocks,
        Release::StarRocks,
    ] {
        let mut job = Database::creating(release, "create-debezium");
        job.edit(json!({"format": {"envelope": "Debezium"}}));
        for (name, event) in [("mysql", MYSQL), ("postgres", POSTGRES)] {
            job.add_topic(name, 1)
                .produce([Message::new(event).key(r#"{"id":1}"#)]);
        }
        job.add_topic("empty", 1);
        job.catch_up();
        let mut ddl = job.ddl();
        ddl.sort();
        let [mysql, postgres] = &ddl[..] else {
            panic!("{ddl:?}")
        };
        assert_mentions(
            mysql,
            &[
                "(`id` BIGINT NOT NULL, `c_tinyint` TINYINT NULL, `c_tinyint_u` SMALLINT NULL",
                "`c_bigint_u` DECIMAL(20,0) NULL",
                "`c_bit` BOOLEAN NULL",
                "`c_decimal` DECIMAL(10,2) NULL",
                "`c_date` DATE NULL",
                "`c_json` JSON NULL",
                job.by_engine(
                    "`c_datetime_6` DATETIME(6) NULL",
                    "`c_datetime_6` DATETIME NULL",
                ),
                job.by_engine("`c_text` STRING NULL", "`c_text` VARCHAR(1048576) NULL"),
                job.by_engine("UNIQUE KEY(`id`)", "PRIMARY KEY(`id`)"),
            ],
        );
        assert_mentions(
            postgres,
            &[
                "`c_uuid` VARCHAR(36) NULL",
                "`c_prices` ARRAY<DECIMAL(8,2)> NULL",
            ],
        );
        for name in ["mysql", "postgres"] {
            assert_eq!(
                job.rows("_topic, _partition, _offset", name),
                [format!("{}|0|0", job.topic_name(name))]
            );
        }
    }
}

/// Registers a recorded Avro message's schema, and returns the message.
fn avro(registry: &Registry, recorded: &str) -> Message {
    let recorded: Value = recorded.parse().unwrap();
    let message = BASE64_STANDARD
        .decode(recorded["message"].as_str().unwrap())
        .unwrap();
    let entry = json!({"schema": recorded["schema"].to_string()});
    registry
        .content()
        .entries
        .insert(format!("/schemas/ids/{}", message[4]), entry);
    Message::new(message)
}

#[test]
fn avro_rows_give_a_table_that_keeps_every_row_and_that_audit_verifies() {
    for release in ENGINES {
        let (mut job, registry) = (
            Database::creating(release, "create-avro"),
            Registry::start(),
        );
        job.edit(json!({"format": {"type": "Avro", "envelope": null, "registry": {"url": registry.url}}}));
        job.add_topic("readings", 1)
            .produce(vec![avro(&registry, LOGICAL_AVRO); 2]);
        job.catch_up();
        assert_mentions(
            &job.ddl()[0],
            &[
                "`price` DECIMAL(10,2)",
                "`wide` DECIMAL(20,4)",
                "`day` DATE",
                "`days` ARRAY<DATE>",
                "DUPLICATE KEY(`id`)",
            ],
        );
        assert_eq!(job.rows("_offset", "readings"), ["0", "1"]);
        let audit = job.command(&["audit"]);
        assert_eq!(audit.code, Some(0), "{}{}", audit.stdout, audit.stderr);
    }
}

#[test]
fn change_events_with_no_key_halt_until_the_job_gives_one() {
    let (mut job, registry) = (
        Database::creating(default_release(), "create-key"),
        Registry::start(),
    );
    job.edit(json!({"format": {"type": "Avro", "envelope": "Debezium", "registry": {"url": registry.url}}}));
    job.add_topic("types", 1)
        .produce([avro(&registry, POSTGRES_AVRO)]);
    assert_mentions(
        &job.fail_to_catch_up(),
        &["SchemaChangeNeeded", "schema.key"],
    );
    assert!(!job.has_table("types"));
    job.edit(json!({"schema": {"key": ["id"]}}));
    job.catch_up();
    assert_eq!(job.warehouse.count("shop.types"), 1);
    assert_mentions(&job.ddl()[0], &["`c_decimal` DECIMAL(10,2)", "KEY(`id`)"]);
}

#[test]
fn the_key_for_one_table_is_not_given_to_another_whose_rows_it_would_merge() {
    let mut job = Database::creating(default_release(), "create-shared-key");
    job.edit(json!({"schema": {"key": ["name"]}}));
    let event = |id| canal("INSERT", id, &[("name", "varchar(9)", "pen")]);
    job.add_topic("items", 1).produce([0, 1].map(event));
    assert_mentions(&job.fail_to_catch_up(), &["lacks id", "Move schema.key"]);
    assert!(!job.has_table("items"));

    let route = json!({"match": r".*\.items", "table": "items", "schema": {"key": ["name"]}});
    job.edit(json!({"schema": {"key": null}, "routing": {"routes": [route]}}));
    job.catch_up();
    assert_eq!(job.rows("name, id", "items"), ["pen|1"]);
}

#[test]
fn a_table_is_partitioned_on_request() {
    for release in ENGINES {
        let mut job = Database::creating(release, "create-partitioned");
        job.edit(json!({"schema": {
            "key": ["id", "day"], "partitionBy": {"column": "day", "period": "Month"}, "properties": {"replication_num": "1"},
        }}));
        let days = ["2026-01-31", "2026-02-01"];
        job.add_topic("sales", 1)
            .produce(days.map(|day| canal("INSERT", 1, &[("day", "date", day)])));
        job.catch_up();
        assert_eq!(job.rows("day", "sales"), days);
        assert_mentions(
            &job.ddl()[0],
            &["date_trunc(", "'month'", "replication_num"],
        );
    }
}

#[test]
fn plain_json_needs_a_template_and_one_topic_can_have_it_too() {
    let mut rig = Rig::new_on(Release::Doris, "create-template", 1);
    rig.warehouse
        .grant(Manifest::USER, &[Privilege::Create], "shop.*");
    rig.edit(json!({"target": {"table": "made"}, "schema": {"createTable": "IfMissing"}}));
    rig.produce(0..3);
    assert_mentions(
        &rig.fail_to_catch_up(),
        &["SchemaChangeNeeded", "schema.template"],
    );
    let template = "CREATE TABLE ${table} (id BIGINT, _topic VARCHAR(249), _partition INT, _offset BIGINT, _batch VARCHAR(128)) \
                    DUPLICATE KEY (id) DISTRIBUTED BY RANDOM BUCKETS 1 PROPERTIES ('replication_num' = '1')";
    rig.edit(json!({"schema": {"template": template}}));
    rig.catch_up();
    assert_eq!(
        rig.warehouse
            .lines("SELECT id, _offset FROM shop.made ORDER BY 1"),
        ["0|0", "1|1", "2|2"]
    );
}

#[test]
fn names_from_topics_and_messages_stay_text() {
    for release in ENGINES {
        let job = Database::creating(release, "create-names");
        // Doris takes other letters than ASCII only if it is set to.
        let name = job.by_engine("a, b", "名前");
        let odd = [("select", "int", "1"), (name, "varchar(4)", "x")];
        job.add_topic("order", 1)
            .produce([canal("INSERT", 1, &odd)]);
        let quoted = job.add_topic("quoted", 1);
        quoted.produce([canal(
            "INSERT",
            1,
            &[("a` INT); DROP TABLE shop.events; --", "int", "1")],
        )]);
        assert_mentions(
            &job.fail_to_catch_up(),
            &[quoted.name(), "no column can have that name"],
        );
        assert_eq!(job.rows(&format!("`select`, `{name}`"), "`order`"), ["1|x"]);
        assert!(job.has_table("events") && !job.has_table("quoted"));
    }
}

#[test]
fn a_missing_grant_is_named_with_the_statement_and_the_job_goes_on_once_it_is_given() {
    for release in ENGINES {
        let job = Database::creating(release, "create-denied");
        job.warehouse
            .revoke(Manifest::USER, &[Privilege::Create], "shop.*");
        let topic = job.add_topic("items", 1);
        topic.produce([canal("INSERT", 0, &[])]);
        let loader = job.start();
        let halt = wait_for_log(&loader, "partition halted", &topic);
        assert_mentions(
            &halt.to_string(),
            &["WarehouseAccessDenied", "CREATE TABLE IF NOT EXISTS"],
        );
        job.grant_ddl();
        job.wait_for_table("items", 0..1);
    }
}

#[test]
fn a_dropped_table_is_created_again_only_after_a_replay() {
    for release in ENGINES {
        let mut job = Database::creating(release, "create-dropped");
        let topics = ["kept", "dropped"].map(|name| job.add_topic(name, 2));
        let insert = |ids: std::ops::Range<i64>| {
            for topic in &topics {
                topic.produce(ids.clone().map(|id| canal("INSERT", id, &[])));
            }
        };
        insert(0..4);
        job.catch_up();
        job.warehouse.execute("DROP TABLE shop.dropped");
        insert(4..8);
        assert_mentions(&job.fail_to_catch_up(), &["TableDropped", "spec.replay"]);
        assert!(!job.has_table("dropped"));
        job.assert_table("kept", 0..8);

        job.edit(json!({"replay": {"token": "1", "from": "Earliest", "tables": ["dropped"]}}));
        job.catch_up();
        job.assert_table("dropped", 0..8);
    }
}

#[test]
fn a_route_can_leave_its_table_to_the_user() {
    let mut job = Database::creating(default_release(), "create-never");
    job.edit(json!({
        "format": {"envelope": null},
        "routing": {"routes": [{"match": r".*\.(.+)", "table": "$1", "schema": {"createTable": "Never"}}]},
    }));
    produce(&job.add_topic("mine", 1), 0..3);
    assert_mentions(&job.fail_to_catch_up(), &["TableNotFound"]);
    assert_eq!(job.ddl(), [""; 0]);
}

#[test]
fn a_tombstone_waits_for_a_dropped_table_to_be_recovered() {
    let mut job = Database::creating(Release::Doris, "create-tombstone");
    job.edit(json!({"tombstones": "Delete"}));
    let topic = job.add_topic("items", 1);
    let tombstone = |id: i64| Message::null().key(format!(r#"{{"id":{id}}}"#));
    topic.produce([
        tombstone(7),
        canal("INSERT", 0, &[]),
        canal("INSERT", 1, &[]),
    ]);
    job.catch_up();
    job.assert_table("items", 0..2);
    job.warehouse.execute("DROP TABLE shop.items");
    topic.produce([tombstone(1)]);
    assert_mentions(&job.fail_to_catch_up(), &["TableDropped"]);
    assert_eq!(job.group.lag(&topic), Some(1));
}
