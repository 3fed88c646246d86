//! Replay, backfill, dead letters, `redrive`, `audit` and `check --live` on a topic that mixes tables.

use kit::{Broker, Message, default_release};
use serde_json::json;

use super::{Database, commands::assert_replays_one_table_and_then_both};
use crate::harness::{assert_mentions, event};

fn two_tables(name: &str, partitions: i32) -> Database {
    let job = Database::mixed(default_release(), name, partitions);
    job.add_table("a");
    job.add_table("b");
    job
}

#[test]
fn a_replay_moves_the_tables_that_it_names_or_else_all() {
    let mut job = two_tables("mixed-replay", 2);
    job.mix(&["a", "b"], 0..10);
    job.catch_up();
    assert_replays_one_table_and_then_both(&mut job);
}

#[test]
fn a_table_that_was_ignored_is_loaded_from_the_beginning_by_a_new_route_and_a_replay() {
    let mut job = two_tables("mixed-adopt", 1);
    job.edit(json!({"routing": {"routes": [{"match": "a", "table": "a"}], "onNoRoute": "Ignore"}}));
    job.mix(&["a", "b"], 0..10);
    job.catch_up();
    job.edit(json!({
        "routing": {"routes": [{"match": "([ab])", "table": "$1"}]},
        "replay": {"token": "1", "from": "Earliest", "tables": ["b"]},
    }));
    job.catch_up();
    job.assert_table("a", 0..10);
    job.assert_table("b", 0..10);
}

#[test]
fn a_backfill_is_complete_only_once_each_table_is() {
    let mut job = Database::mixed(default_release(), "mixed-backfill", 1);
    job.add_table("a");
    job.mix(&["a", "b"], 0..10);
    job.edit(json!({"source": {"startOffsets": {"0": 2}, "endOffsets": {"0": 9}}}));
    assert_mentions(&job.fail_to_catch_up(), &["table b"]);
    job.add_table("b");
    job.catch_up();
    job.assert_table("a", 1..5);
    job.assert_table("b", 1..4);
}

#[test]
fn a_new_job_takes_over_a_table_that_is_behind() {
    let mut job = Database::mixed(default_release(), "mixed-takeover", 1);
    job.add_table("a");
    job.mix(&["a", "b"], 0..10);
    job.fail_to_catch_up();
    let old = job.group.id().to_owned();
    job.edit(json!({"source": {"groupId": format!("{old}.new"), "startFromGroup": old}}));
    job.add_table("b");
    job.catch_up();
    job.assert_table("a", 0..10);
    job.assert_table("b", 0..10);
}

#[test]
fn dead_letters_are_redriven_once_into_their_own_tables() {
    let mut job = Database::mixed(default_release(), "mixed-redrive", 1);
    let dead = Broker::shared().topic("mixed-dead", 1);
    job.edit(json!({"errors": {"onBadRow": "DeadLetter", "deadLetterTopic": dead.name()}}));
    let long = |table: &str| {
        Message::new(format!(r#"{{"id":3,"note":"long {table}"}}"#))
            .key(table)
            .header("h", "1")
    };
    for table in ["a", "b"] {
        job.warehouse.execute(&format!(
            "CREATE TABLE shop.{table} (id BIGINT, note VARCHAR(2)) DUPLICATE KEY (id)"
        ));
    }
    job.mix(&["a", "b"], 0..2);
    job.topic.produce([long("a"), event(9), long("b")]);
    job.mix(&["a", "b"], 2..3);
    job.catch_up();
    let letters = dead.read();
    assert_eq!(letters.len(), 3);
    assert_eq!(
        letters
            .iter()
            .filter(|letter| letter.header("h") == Some("1"))
            .count(),
        2
    );
    for table in ["a", "b"] {
        job.warehouse.execute(&format!(
            "ALTER TABLE shop.{table} MODIFY COLUMN note VARCHAR(20)"
        ));
    }

    let redrive = |flags: &[&str], said: &[&str]| {
        let ended = job.command(&[&["redrive"], flags].concat());
        assert_eq!(ended.code, Some(0), "{}{}", ended.stdout, ended.stderr);
        assert_mentions(&ended.stdout, said);
    };
    redrive(
        &["--table", "a"],
        &["into table a:", "1 loaded", "2 of other tables"],
    );
    job.assert_table("a", 0..4);
    job.assert_table("b", 0..3);
    redrive(&[], &["into table b:", "1 loaded", "1 still bad"]);
    redrive(&[], &["0 loaded", "1 still bad"]);
    for table in ["a", "b"] {
        job.assert_table(table, 0..4);
        assert_eq!(job.rows("max(note)", table), [format!("long {table}")]);
    }
}

#[test]
fn a_replay_of_one_table_supersedes_only_its_own_dead_letters() {
    let mut job = Database::mixed(default_release(), "mixed-replay-dead", 1);
    let dead = Broker::shared().topic("mixed-dead", 1);
    job.edit(json!({"errors": {"onBadRow": "DeadLetter", "deadLetterTopic": dead.name()}}));
    let for_both = |job: &Database, statement: &str| {
        for table in ["a", "b"] {
            job.warehouse.execute(&statement.replace('?', table));
        }
    };
    for_both(
        &job,
        "CREATE TABLE shop.? (id BIGINT, note VARCHAR(2)) DUPLICATE KEY (id)",
    );
    let long = |table| Message::new(r#"{"id":0,"note":"long"}"#).key(table);
    job.topic.produce(["a", "b"].map(long));
    job.mix(&["a", "b"], 1..3);
    job.catch_up();

    for_both(&job, "ALTER TABLE shop.? MODIFY COLUMN note VARCHAR(20)");
    job.warehouse.execute("TRUNCATE TABLE shop.a");
    job.edit(json!({"replay": {"token": "1", "from": "Earliest", "tables": ["a"]}}));
    job.catch_up();
    let said = job.command(&["redrive"]).stdout;
    assert_mentions(&said, &["into table b:", "1 loaded", "1 left out"]);
    job.assert_table("a", 0..3);
    job.assert_table("b", 0..3);
}

#[test]
fn audit_verifies_each_table_as_far_as_it_has_got() {
    let mut job = two_tables("mixed-audit", 2);
    job.edit(json!({"metadataColumns": {"partition": "_partition", "offset": "_offset"}}));
    job.mix(&["a", "b"], 0..10);
    job.topic.produce([Message::new("{").key("b").partition(0)]);
    job.mix(&["a", "b"], 10..20);
    job.fail_to_catch_up();
    let audit = job.command(&["audit"]);
    assert_eq!(audit.code, Some(0), "{}{}", audit.stdout, audit.stderr);
    assert_mentions(
        &audit.stdout,
        &["shop.a", "all 41 offsets", "shop.b", "all 30 offsets"],
    );

    job.warehouse.execute("DELETE FROM shop.a WHERE id = 12");
    let audit = job.command(&["audit", "--publish-wait", "0"]);
    assert_mentions(&audit.stderr, &["1 of 2 tables are not verified"]);
    assert_eq!(job.command(&["audit", "--table", "b"]).code, Some(0));
}

#[test]
fn check_shows_each_table_its_ddl_and_the_messages_that_have_no_table() {
    let mut job = Database::mixed(default_release(), "mixed-check", 1);
    job.grant_ddl();
    job.edit(json!({
        "routing": {"routes": [{"match": "tmp", "ignore": true}, {"match": "([ab])", "table": "ods_$1"}]},
        "format": {"envelope": "Canal"},
        "schema": {"createTable": "IfMissing"},
    }));
    job.topic
        .produce(["a", "a", "tmp", "b"].map(|table| super::canal("INSERT", 1, &[]).key(table)));
    let checked = job.command(&["check", "--live"]);
    assert_eq!(
        checked.code,
        Some(0),
        "{}{}",
        checked.stdout,
        checked.stderr
    );
    assert_mentions(
        &checked.stdout,
        &[
            "table shop.ods_a: 2 of",
            "CREATE TABLE IF NOT EXISTS `shop`.`ods_b`",
            "1 of the sampled messages are ignored",
        ],
    );
    assert!(job.ddl().is_empty());

    job.topic.produce([super::canal("INSERT", 1, &[]).key("c")]);
    let checked = job.command(&["check", "--live", "--table", "ods_b"]);
    assert_eq!(checked.code, Some(1));
    let output = checked.stdout + &checked.stderr;
    assert_mentions(
        &output,
        &[r#"offset 4 would halt its partition: no route matches "c""#],
    );
    assert!(!output.contains("ods_a"), "{output}");
}
