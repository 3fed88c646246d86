//! `schema.onNewField: AddColumn`: new columns, wider types, and the changes that are left to a person.

use std::time::Duration;

use apache_avro::types::Value as Avro;
use kit::{Message, PATIENCE, default_release, eventually};
use serde_json::{Value, json};
use standin::Release;

use super::{Database, ENGINES, canal, wait_for_log};
use crate::{
    formats::registry::Registry,
    harness::{advised_mapping, assert_mentions},
};

#[test]
fn columns_are_added_and_widened_before_the_rows_that_need_them() {
    for release in [
        Release::OldDoris,
        Release::Doris,
        Release::OldStarRocks,
        Release::StarRocks,
    ] {
        let job = Database::creating(release, "evolve");
        let narrow = [
            ("count", "int", "1"),
            ("name", "varchar(2)", "ab"),
            ("price", "decimal(4,2)", "1.25"),
        ];
        let wide = [
            ("count", "bigint", "5000000000"),
            ("name", "varchar(20)", "店店店店店店"),
            ("price", "decimal(12,4)", "12345.6789"),
            ("note", "text", "new"),
        ];
        // The last event is from a producer that is behind, and must narrow nothing.
        let events = [
            &narrow[..],
            &wide,
            &[narrow[0], narrow[1], narrow[2], wide[3]],
        ];
        job.add_topic("items", 1).produce(
            (1..)
                .zip(events)
                .map(|(id, columns)| canal("INSERT", id, columns)),
        );
        job.catch_up();
        assert_eq!(
            job.rows("id, `count`, name, price, note", "items"),
            [
                "1|1|ab|1.2500|NULL",
                "2|5000000000|店店店店店店|12345.6789|new",
                "3|1|ab|1.2500|new"
            ],
            "{release:?}"
        );
        assert_eq!(job.ddl().len(), 5, "{:?}", job.ddl());
    }
}

#[test]
fn loaders_that_race_to_create_and_alter_a_table_lose_no_value() {
    for release in ENGINES {
        let job = Database::creating(release, "evolve-race");
        let topic = job.add_topic("items", 4);
        let mut loaders = vec![job.start()];
        loaders[0].wait_for_stderr("given partitions", PATIENCE);
        loaders.push(job.start());
        loaders[1].wait_for_stderr("given partitions", PATIENCE);
        let versions: [&[_]; 3] = [&[], &[("n", "int", "7")], &[("n", "bigint", "5000000000")]];
        topic.produce((0..60).map(|id| canal("INSERT", id, versions[id as usize / 20])));
        job.wait_for_table("items", 0..60);
        assert_eq!(job.rows("count(n), sum(n)", "items"), ["40|100000000140"]);
        for loader in &loaders {
            assert!(
                !loader.stderr().contains("partition halted"),
                "{}",
                loader.stderr()
            );
        }
    }
}

#[test]
fn a_slow_alter_holds_up_only_its_table_and_outlasts_its_loader() {
    for release in ENGINES {
        let job = Database::creating(release, "evolve-slow");
        let [slow, other] = ["slow", "other"].map(|name| job.add_topic(name, 1));
        job.warehouse
            .configure(|settings| settings.schema_change_duration = Duration::MAX);
        slow.produce([
            canal("INSERT", 0, &[("n", "int", "1")]),
            canal("INSERT", 1, &[("n", "bigint", "5000000000")]),
        ]);
        let mut loader = job.start();
        assert_eq!(
            wait_for_log(&loader, "partition waits", &slow)["reason"],
            "SchemaChangeRunning"
        );
        other.produce([canal("INSERT", 0, &[])]);
        job.wait_for_table("other", 0..1);
        job.assert_table("slow", 0..1);
        loader.kill();

        let loader = job.start();
        wait_for_log(&loader, "partition waits", &slow);
        job.warehouse
            .configure(|settings| settings.schema_change_duration = Duration::ZERO);
        job.wait_for_table("slow", 0..2);
        assert_eq!(
            job.ddl()
                .iter()
                .filter(|sql| sql.contains("MODIFY"))
                .count(),
            1
        );
    }
}

#[test]
fn an_alter_that_the_warehouse_cancels_is_reported_with_its_cause() {
    for release in ENGINES {
        let job = Database::creating(release, "evolve-cancelled");
        job.warehouse.cancel_next_schema_change("no space left");
        job.add_topic("items", 1).produce([
            canal("INSERT", 0, &[("n", "int", "1")]),
            canal("INSERT", 1, &[("n", "bigint", "2")]),
        ]);
        assert_mentions(
            &job.fail_to_catch_up(),
            &[
                "SchemaChangeRefused",
                "no space left",
                "MODIFY COLUMN `n` BIGINT",
            ],
        );
        job.assert_table("items", 0..1);
    }
}

#[test]
fn a_renamed_column_halts_its_table_until_the_advice_is_followed() {
    for release in ENGINES {
        let job = Database::creating(release, "evolve-rename");
        let topic = job.add_topic("items", 1);
        topic.produce([canal("INSERT", 0, &[("name", "varchar(9)", "pen")])]);
        job.catch_up();
        topic.produce([canal("UPDATE", 0, &[("title", "varchar(9)", "ink")])]);
        let loader = job.start();
        let halt = wait_for_log(&loader, "partition halted", &topic).to_string();
        let advice = job.by_engine(
            "RENAME COLUMN `name` `title`",
            "RENAME COLUMN `name` TO `title`",
        );
        assert_mentions(&halt, &[advice]);
        assert_eq!(job.rows("name", "items"), ["pen"]);
        job.warehouse
            .execute(&format!("ALTER TABLE shop.items {advice}"));
        eventually("the update", PATIENCE, || {
            job.rows("title", "items") == ["ink"]
        });
    }
}

#[test]
fn a_column_that_is_renamed_in_the_table_is_not_added_again() {
    for release in ENGINES {
        let mut job = Database::creating(release, "evolve-table-rename");
        let topic = job.add_topic("items", 1);
        let event = |kind, name| [canal(kind, 0, &[("name", "varchar(9)", name)])];
        topic.produce(event("INSERT", "pen"));
        let mut loader = job.start();
        job.wait_for_table("items", 0..1);
        let rename = job.by_engine("name title", "name TO title");
        job.warehouse
            .execute(&format!("ALTER TABLE shop.items RENAME COLUMN {rename}"));
        topic.produce(event("UPDATE", "ink"));
        wait_for_log(&loader, "partition halted", &topic);
        loader.kill();

        // A new loader finds the same in the topic's earlier events.
        let halt = job.fail_to_catch_up();
        assert_eq!(job.rows("title", "items"), ["pen"]);
        let mut route = advised_mapping(&halt);
        (route["match"], route["table"]) = (json!(r".*\.items"), json!("items"));
        job.edit(json!({"routing": {"routes": [route]}}));
        job.catch_up();
        assert_eq!(job.rows("title", "items"), ["ink"]);
        assert_eq!(job.ddl().len(), 1, "{:?}", job.ddl());
    }
}

#[test]
fn a_column_that_the_source_fills_in_its_older_rows_is_a_warning() {
    let mut job = Database::creating(default_release(), "evolve-default");
    job.edit(json!({"format": {"envelope": "Debezium"}}));
    let recorded: Value = include_str!("../formats/recorded/debezium-mysql.json")
        .parse()
        .unwrap();
    let with = |fields: &[Value]| {
        let mut event = recorded.clone();
        for field in fields {
            let columns = event["schema"]["fields"][1]["fields"].as_array_mut();
            columns.unwrap().push(field.clone());
            event["payload"]["after"][field["field"].as_str().unwrap()] = json!("DE");
        }
        Message::new(event.to_string()).key(r#"{"id":1}"#)
    };
    let added = [
        json!({"type": "string", "optional": true, "field": "plain"}),
        json!({"type": "string", "optional": true, "default": "DE", "field": "country"}),
        json!({"type": "string", "optional": false, "field": "required"}),
    ];
    job.add_topic("items", 1).produce([with(&[]), with(&added)]);
    let log = job.catch_up().stderr;
    let warnings: Vec<_> = log
        .lines()
        .filter(|line| line.contains("OlderRowsLackValues"))
        .collect();
    assert_eq!(warnings.len(), 2, "{log}");
    assert_mentions(&warnings.concat(), &["column country", "column required"]);
}

#[test]
fn a_type_that_would_change_values_halts_and_alters_nothing() {
    let job = Database::creating(default_release(), "evolve-conflict");
    job.add_topic("items", 1).produce([
        canal("INSERT", 0, &[("n", "bigint", "1")]),
        canal("INSERT", 1, &[("n", "decimal(9,2)", "1.50")]),
    ]);
    assert_mentions(
        &job.fail_to_catch_up(),
        &["SchemaChangeNeeded", "DECIMAL(9,2)", "BIGINT"],
    );
    job.assert_table("items", 0..1);
    assert_eq!(job.ddl().len(), 1);
}

#[test]
fn a_new_field_of_plain_json_gets_a_column_that_holds_any_later_value() {
    for release in ENGINES {
        let mut job = Database::new(release, "evolve-json");
        job.grant_ddl();
        job.edit(json!({"schema": {"onNewField": "AddColumn"}}));
        job.add_table("clicks");
        let rows = [
            r#"{"id":0}"#,
            r#"{"id":1,"ref":7}"#,
            r#"{"id":2,"ref":"mail"}"#,
            r#"{"id":3,"ref":0.25}"#,
        ];
        job.add_topic("clicks", 1).produce(rows.map(Message::new));
        job.catch_up();
        assert_eq!(
            job.rows("id, ref", "clicks"),
            ["0|NULL", "1|7", "2|mail", "3|0.25"]
        );
    }
}

#[test]
fn a_new_avro_schema_adds_its_fields_and_widens_its_types() {
    for release in ENGINES {
        let (mut job, registry) = (
            Database::creating(release, "evolve-avro"),
            Registry::start(),
        );
        job.edit(json!({"format": {"type": "Avro", "envelope": null, "registry": {"url": registry.url}}}));
        let id = |id| ("id", json!("int"), Avro::Int(id));
        let first = |number| registry.message(1, &[id(number), ("n", json!("int"), Avro::Int(7))]);
        let day = (
            "day",
            json!({"type": "int", "logicalType": "date"}),
            Avro::Date(1),
        );
        let second = registry.message(2, &[id(2), ("n", json!("long"), Avro::Long(1 << 40)), day]);
        job.add_topic("items", 1)
            .produce([first(1), second, first(3)].map(Message::new));
        job.catch_up();
        assert_eq!(
            job.rows("id, n, day", "items"),
            ["1|7|NULL", "2|1099511627776|1970-01-02", "3|7|NULL"]
        );
    }
}
