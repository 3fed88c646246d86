//! Unknown fields and deletes that the table would otherwise drop silently.

use kit::{Message, PATIENCE, eventually};
use serde_json::{Value, json};

use super::{assert_halts_at, job, load, rows, send};
use crate::harness::{Rig, advised_mapping, assert_mentions, logs, wait_for_metrics};

const USERS: &str = "(id INT NOT NULL, name VARCHAR(20)) UNIQUE KEY (id)";

#[expect(
    clippy::needless_pass_by_value,
    reason = "callers pass a `json!` literal"
)]
fn debezium(op: &str, image: &str, row: Value) -> String {
    json!({"op": op, image: row, "source": {"db": "s", "table": "users"}}).to_string()
}

#[test]
fn a_new_field_is_reported_and_loads_in_the_first_batch_after_its_column_is_added() {
    let rig = job("new-field", USERS, json!({}));
    send(&rig, &[r#"{"id":1,"name":"a","Tier":"x"}"#]);
    let (loader, address) = rig.start_listening();
    rig.wait_until_committed();

    // The loader's copy of the schema is seconds old, and only the new one has the right letter case.
    let before = kit::http_get(address, "/metrics");
    rig.warehouse
        .execute("ALTER TABLE shop.events ADD COLUMN tier VARCHAR(9)");
    send(
        &rig,
        &[
            r#"{"id":2,"name":"b"}"#,
            r#"{"id":3,"name":"c","Tier":"z"}"#,
        ],
    );
    rig.wait_until_committed();
    assert_eq!(rows(&rig), ["1|a|NULL", "2|b|NULL", "3|c|z"]);

    assert_mentions(&before, &["routineload_unknown_fields 1\n"]);
    wait_for_metrics(address, &["routineload_unknown_fields 0\n"]);
    let reports = logs(&loader.stderr(), "unknown field");
    assert_eq!(reports.len(), 1);
    assert_eq!(
        (&reports[0]["field"], &reports[0]["offset"]),
        (&json!("Tier"), &json!(0))
    );
}

#[test]
fn halt_skips_nothing_and_ends_by_itself_once_the_column_exists() {
    let spec = json!({"schema": {"onNewField": "Halt"}, "errors": {"onBadRow": "Skip"}});
    let rig = job("halt-on-field", USERS, spec);
    send(
        &rig,
        &[r#"{"id":1}"#, r#"{"id":2,"tier":"x"}"#, r#"{"id":3}"#],
    );
    let loader = rig.start();
    eventually("the halt", PATIENCE, || {
        !logs(&loader.stderr(), "partition halted").is_empty()
    });
    let halt = logs(&loader.stderr(), "partition halted")[0].to_string();
    assert_mentions(&halt, &["UnknownField", "offset 1", "the field tier"]);
    rig.assert_ids([1]);

    rig.warehouse
        .execute("ALTER TABLE shop.events ADD COLUMN tier VARCHAR(9)");
    rig.wait_until_committed();
    assert_eq!(rows(&rig), ["1|NULL|NULL", "2|NULL|x", "3|NULL|NULL"]);
}

#[test]
fn no_row_loads_without_a_column_that_was_renamed_a_moment_ago() {
    for delivery in ["ExactlyOnce", "AtLeastOnce"] {
        let spec = json!({"schema": {"onNewField": "Halt"}, "delivery": delivery});
        let mut rig = job("just-renamed", USERS, spec);
        rig.shorten_session();
        send(&rig, &[r#"{"id":1,"name":"a"}"#]);
        let mut loader = rig.start();
        rig.wait_until_committed();
        let rename = rig.by_engine("name full_name", "name TO full_name");
        rig.warehouse
            .execute(&format!("ALTER TABLE shop.events RENAME COLUMN {rename}"));
        send(
            &rig,
            &[r#"{"id":2,"name":"b"}"#, r#"{"id":3,"full_name":"c"}"#],
        );
        loader.wait_for_stderr("partition halted", PATIENCE);
        loader.kill();
        assert_eq!(rows(&rig), ["1|a"]);

        rig.edit(advised_mapping(&rig.fail_to_catch_up()));
        rig.catch_up();
        assert_eq!(rows(&rig), ["1|a", "2|b", "3|c"]);
    }
}

#[test]
fn a_filter_that_may_drop_a_postgres_delete_is_a_warning() {
    let source = json!({"connector": "postgresql", "db": "s", "table": "users"});
    let events = [
        json!({"op": "c", "after": {"id": 1, "name": "a"}, "source": source}),
        json!({"op": "d", "before": {"id": 1, "name": null}, "source": source}),
    ];
    for (spec, rows_left, warns) in [
        (json!({"where": "name = 'a'"}), 1, true),
        (json!({"where": "id > 0"}), 0, false),
        (
            json!({"select": [{"path": "$.name", "in": ["a"]}]}),
            0,
            false,
        ),
        (
            json!({"where": "name = 'a'", "format": {"beforeImages": "Full"}}),
            1,
            false,
        ),
    ] {
        let mut rig = job(
            "filtered-delete",
            USERS,
            json!({"format": {"envelope": "Debezium"}}),
        );
        rig.edit(spec);
        send(&rig, &events.each_ref().map(Value::to_string));
        let log = rig.catch_up().stderr;
        assert_eq!(
            (rows(&rig).len(), log.contains("DeletesAtRisk")),
            (rows_left, warns),
            "{log}"
        );
    }
}

#[test]
fn changes_with_no_message_key_in_several_partitions_are_a_warning() {
    for (partition, key, warns) in [(1, None, true), (1, Some("1"), false), (0, None, false)] {
        let mut rig = Rig::with_table("unordered", 2, USERS);
        rig.edit(json!({"format": {"envelope": "Debezium"}}));
        let message = Message::new(debezium("d", "before", json!({"id": 1}))).partition(partition);
        rig.topic
            .produce([key.into_iter().fold(message, Message::key)]);
        assert_eq!(rig.catch_up().stderr.contains("ChangesUnordered"), warns);
    }
}

#[test]
fn a_renamed_column_halts_a_restarted_loader_and_erases_nothing() {
    let rig = job(
        "renamed",
        USERS,
        json!({"format": {"envelope": "Debezium"}}),
    );
    load(
        &rig,
        &[debezium("c", "after", json!({"id": 1, "name": "Ada"}))],
    );
    send(
        &rig,
        &[debezium(
            "u",
            "after",
            json!({"id": 1, "full_name": "Ada L"}),
        )],
    );
    assert_halts_at(&rig, 1, "full_name");
    assert_eq!(rows(&rig), ["1|Ada"]);

    rig.warehouse
        .execute("ALTER TABLE shop.events ADD COLUMN full_name VARCHAR(20)");
    rig.catch_up();
    assert_eq!(rows(&rig), ["1|NULL|Ada L"]);
}

#[test]
fn a_tombstone_whose_delete_was_compacted_away_is_a_warning() {
    let mut rig = job(
        "compacted",
        USERS,
        json!({"format": {"envelope": "Debezium"}}),
    );
    let key = |id: i32| json!({"id": id}).to_string();
    let event = |op, image, id| Message::new(debezium(op, image, json!({"id": id}))).key(key(id));
    rig.topic.produce([
        event("c", "after", 1),
        event("c", "after", 2),
        event("d", "before", 1),
    ]);
    rig.catch_up();
    // Its delete was read by the loader before.
    rig.topic.produce([Message::null().key(key(1))]);
    assert!(rig.catch_up().logs("warning").is_empty());

    rig.topic.produce([Message::null().key(key(2))]);
    let warnings = Value::from(rig.catch_up().logs("warning")).to_string();
    assert_mentions(
        &warnings,
        &["DeletesAtRisk", "offset 4", "tombstones: Delete"],
    );

    rig.edit(json!({"tombstones": "Delete"}));
    rig.topic.produce([Message::null().key(key(2))]);
    rig.catch_up();
    rig.assert_ids([]);
}

#[test]
fn a_forgotten_envelope_is_a_bad_row_and_overwrites_nothing() {
    let rig = job("forgotten", USERS, json!({}));
    let event = json!({
        "data": [{"id": "9", "name": "pen"}], "database": "s", "table": "items", "id": 1,
        "isDdl": false, "old": null, "pkNames": ["id"], "type": "INSERT",
    });
    send(&rig, &[r#"{"id":1,"name":"keep"}"#, &event.to_string()]);
    assert_halts_at(&rig, 1, "format.envelope: Canal");
    assert_eq!(rows(&rig), ["1|keep"]);
}

#[test]
fn a_delete_flag_in_a_message_is_a_bad_row_until_the_job_lists_it() {
    let mut rig = job("flagged", USERS, json!({}));
    let flag = rig.by_engine("__DORIS_DELETE_SIGN__", "__op");
    let row = |id: i32, value: i32| json!({"id": id, "name": "a", flag: value}).to_string();
    send(&rig, &[row(1, 0), row(2, 0), row(1, 1)]);
    assert_halts_at(&rig, 2, &format!("{flag} among them"));
    rig.edit(json!({"columns": [{"name": "id"}, {"name": "name"}, {"name": flag}]}));
    rig.catch_up();
    assert_eq!(rows(&rig), ["2|a"]);
}
