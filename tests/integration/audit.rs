//! `routineload audit`, on tables that were changed behind the job's back.

use std::time::Duration;

use kit::{Broker, Message, PATIENCE, eventually};
use serde_json::{Value, json};

use crate::harness::{Ended, Rig, assert_mentions, event};

fn stamp(rig: &mut Rig) {
    rig.edit(json!({"metadataColumns": {"partition": "_partition", "offset": "_offset"}}));
}

fn stamped(name: &str, partitions: i32) -> Rig {
    let mut rig = Rig::new(name, partitions);
    stamp(&mut rig);
    rig
}

fn text(rig: &Rig, flags: &[&str]) -> Ended {
    rig.command(&[&["audit", "--publish-wait", "0"], flags].concat())
}

/// The report, whose verdict must be the one given and must match the exit code.
#[track_caller]
fn audit(rig: &Rig, flags: &[&str], verdict: &str) -> Value {
    let ended = text(rig, &[&["-o", "json"], flags].concat());
    let report: Value = serde_json::from_str(&ended.stdout).expect(&ended.stderr);
    assert_eq!(report["verdict"], verdict, "{report:#}");
    assert_eq!(ended.code, Some(i32::from(verdict != "Verified")));
    report
}

/// The totals that are not 0.
fn totals(report: &Value) -> Value {
    let all = report["totals"].as_object().unwrap().clone();
    all.into_iter().filter(|(_, count)| count != 0).collect()
}

/// Such as `0 Gap 3-4`, or `0 Filtered 3-4` for what is unverified.
fn findings(report: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    for partition in report["partitions"].as_array().unwrap() {
        for finding in partition["findings"].as_array().unwrap() {
            let what = finding["reason"]
                .as_str()
                .or(finding["kind"].as_str())
                .unwrap();
            let line = |r: &Value| {
                format!(
                    "{} {what} {}-{}",
                    partition["partition"], r["from"], r["to"]
                )
            };
            lines.extend(finding["ranges"].as_array().unwrap().iter().map(line));
        }
    }
    lines
}

#[test]
fn rows_deleted_and_doubled_behind_its_back_are_named() {
    let rig = stamped("audit", 2);
    rig.produce(0..200);
    rig.catch_up();
    rig.produce(200..210);
    let clean = audit(&rig, &[], "Verified");
    assert_eq!(totals(&clean), json!({"offsets": 200, "loaded": 200}));

    // As many doubled as deleted, so that a count of rows would see nothing.
    rig.warehouse.execute(
        "DELETE FROM shop.events WHERE _partition = 0 AND _offset IN (0, 41, 42, 99);
         INSERT INTO shop.events (id, _partition, _offset) VALUES (15, 1, 7), (15, 1, 7), (17, 1, 8), (199, 1, 99)",
    );
    assert_eq!(rig.warehouse.count("shop.events"), 200);
    let report = audit(&rig, &[], "Failed");
    let expected = [
        "0 Gap 0-0",
        "0 Gap 41-42",
        "0 Gap 99-99",
        "1 Double 7-8",
        "1 Double 99-99",
    ];
    assert_eq!(findings(&report), expected);

    let ended = text(&rig, &[]);
    assert_eq!(ended.code, Some(1));
    let lines = [
        "partition 0: 4 missing: 0, 41-42, 99\n",
        "partition 1: 3 doubled: 7-8, 99\n",
    ];
    assert_mentions(&ended.stdout, &lines);
    assert_mentions(&ended.stderr, &["of 200 offsets, 4 missing and 3 doubled"]);

    let between = audit(&rig, &["-p", "0", "--from", "1", "--to", "40"], "Verified");
    assert_eq!(totals(&between), json!({"offsets": 40, "loaded": 40}));
}

#[test]
fn the_jobs_own_records_are_no_evidence() {
    let rig = stamped("audit-claims", 1);
    rig.produce(0..10);
    rig.catch_up();
    rig.produce(10..20);
    let marker = rig.group.offsets(&rig.topic)[&0].metadata.clone();
    rig.group.set_offset(&rig.topic, 0, 15, &marker);
    assert_eq!(findings(&audit(&rig, &[], "Failed")), ["0 Gap 10-14"]);

    rig.group.delete();
    let report = audit(&rig, &[], "CannotVerify");
    assert_mentions(
        report["message"].as_str().unwrap(),
        &["no offset for partition 0", "--to"],
    );
    audit(&rig, &["--to", "9"], "Verified");
}

#[test]
fn every_kind_of_offset_has_its_place() {
    let mut rig = stamped("audit-kinds", 1);
    rig.edit(json!({"format": {"type": "Json", "outerArray": true}, "errors": {"skip": [{"partition": 0, "from": 2}]}}));
    let three_rows = Message::new(r#"[{"id":1},{"id":2},{"id":3}]"#);
    rig.topic.produce([
        three_rows,
        Message::null().key("k"),
        Message::new("{"),
        event(4),
    ]);
    let producer = rig.topic.transactional_producer();
    for (id, end) in [
        (5, kit::Producer::abort as fn(&_)),
        (6, kit::Producer::commit),
    ] {
        producer.begin();
        producer.send(event(id));
        end(&producer);
    }
    eventually("the last marker", PATIENCE, || {
        rig.topic.offsets()[0].end == 8
    });
    rig.catch_up();
    let expected = json!({"offsets": 8, "loaded": 3, "skipped": 2, "notRecords": 3});
    assert_eq!(totals(&audit(&rig, &[], "Verified")), expected);

    rig.warehouse.execute(
        "DELETE FROM shop.events WHERE id = 2;
         INSERT INTO shop.events (id, _partition, _offset) VALUES (5, 0, 4)",
    );
    let expected = ["0 Gap 0-0", "0 RowsWithoutMessage 4-4"];
    assert_eq!(findings(&audit(&rig, &[], "Failed")), expected);
}

#[test]
fn a_table_that_cannot_show_it_says_why() {
    let why = |rig: &Rig| {
        audit(rig, &[], "CannotVerify")["message"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let columns = "(id BIGINT NOT NULL, _partition INT, _offset BIGINT)";
    let mut rig = Rig::with_table("audit-merged", 1, &format!("{columns} UNIQUE KEY (id)"));
    assert_mentions(&why(&rig), &["cannot verify", "metadataColumns"]);
    stamp(&mut rig);
    rig.edit(json!({"columns": [{"name": "n"}, {"name": "id", "expression": "n + 1"}]}));
    assert_mentions(&why(&rig), &["cannot verify", "unique key"]);
    rig.warehouse.frontend(0).kill();
    assert_mentions(&why(&rig), &["cannot verify", "query port"]);
}

#[test]
fn what_a_filter_or_retention_or_an_older_spec_hides_is_unverified_and_no_gap() {
    let mut rig = Rig::new("audit-hidden", 1);
    rig.produce(0..10);
    rig.catch_up();
    stamp(&mut rig);
    rig.edit(json!({"where": "id <> 15"}));
    rig.produce(10..20);
    rig.catch_up();
    rig.topic.delete_records_before(0, 4);
    let report = audit(&rig, &["--from", "0"], "CannotVerify");
    assert_eq!(
        findings(&report),
        ["0 Filtered 15-15", "0 Unstamped 4-9", "0 NotInLog 0-3"]
    );
}

#[test]
fn messages_before_the_jobs_start_or_the_time_given_are_left_out() {
    let mut rig = stamped("audit-start", 1);
    let noon: jiff::Timestamp = "2024-03-01T12:00:00Z".parse().unwrap();
    rig.topic
        .produce((0..10).map(|id| event(id).timestamp(noon.as_millisecond() + id * 1000)));
    rig.edit(json!({"source": {"startFrom": "2024-03-01T12:00:03Z"}}));
    rig.catch_up();
    assert_eq!(audit(&rig, &[], "Verified")["partitions"][0]["from"], 3);
    let since = audit(&rig, &["--since", "2024-03-01T12:00:08Z"], "Verified");
    assert_eq!(totals(&since), json!({"offsets": 2, "loaded": 2}));
}

#[test]
fn rows_that_are_committed_and_not_yet_visible_are_waited_for() {
    let rig = stamped("audit-publish", 1);
    rig.warehouse
        .configure(|settings| settings.publish_delay = Duration::from_hours(1));
    rig.produce(0..10);
    rig.catch_up();
    let audit = rig.spawn(&["audit", "--publish-wait", "600"]);
    eventually("the audit to look again", PATIENCE, || {
        let statements = rig.warehouse.statements();
        statements.iter().filter(|sql| sql.contains(">= 0")).count() > 1
    });
    rig.warehouse.publish();
    let ended = Ended::of(audit);
    assert_eq!(ended.code, Some(0), "{}", ended.stderr);
    assert_mentions(&ended.stdout, &["all 10 offsets are accounted for"]);
}

/// Offset 1 is unreadable, and the table refuses offset 2.
#[expect(
    clippy::needless_pass_by_value,
    reason = "callers pass a `json!` literal"
)]
fn load_with_bad_rows(name: &str, errors: Value) -> Rig {
    let table =
        "(id BIGINT NOT NULL, note VARCHAR(4), _partition INT, _offset BIGINT) DUPLICATE KEY (id)";
    let mut rig = Rig::with_table(name, 1, table);
    stamp(&mut rig);
    rig.edit(json!({"errors": errors}));
    let too_long = Message::new(r#"{"id":2,"note":"too long"}"#);
    rig.topic
        .produce([event(0), Message::new("{"), too_long, event(3), event(4)]);
    rig.catch_up();
    rig
}

#[test]
fn a_dead_letter_accounts_for_its_message_until_it_is_redriven_or_deleted() {
    let letters = Broker::shared().topic("audit-dead", 1);
    let errors = json!({"onBadRow": "DeadLetter", "deadLetterTopic": letters.name()});
    let rig = load_with_bad_rows("audit-letters", errors);
    let expected = json!({"offsets": 5, "loaded": 3, "deadLettered": 2});
    assert_eq!(totals(&audit(&rig, &[], "Verified")), expected);

    rig.warehouse.execute(
        "DROP TABLE shop.events;
         CREATE TABLE shop.events (id BIGINT NOT NULL, note VARCHAR(40), _partition INT, _offset BIGINT) DUPLICATE KEY (id);
         INSERT INTO shop.events (id, _partition, _offset) VALUES (0, 0, 0), (3, 0, 3), (4, 0, 4)",
    );
    rig.command(&["redrive"]);
    let expected = json!({"offsets": 5, "loaded": 4, "deadLettered": 1});
    assert_eq!(totals(&audit(&rig, &[], "Verified")), expected);

    rig.warehouse
        .execute("DELETE FROM shop.events WHERE id = 2");
    assert_eq!(findings(&audit(&rig, &[], "Failed")), ["0 Gap 2-2"]);
    letters.delete_records_before(0, letters.offsets()[0].end);
    assert_eq!(findings(&audit(&rig, &[], "Failed")), ["0 Gap 1-2"]);
}

#[test]
fn a_row_that_the_table_refused_and_the_job_skipped_cannot_be_told_from_a_lost_one() {
    let rig = load_with_bad_rows("audit-skips", json!({"onBadRow": "Skip"}));
    let report = audit(&rig, &[], "CannotVerify");
    assert_eq!(report["totals"]["skipped"], 1);
    assert_eq!(findings(&report), ["0 CountedSkip 2-2"]);

    rig.warehouse
        .execute("DELETE FROM shop.events WHERE id = 4");
    assert_eq!(
        findings(&audit(&rig, &[], "Failed")),
        ["0 Gap 2-2", "0 Gap 4-4"]
    );
}

/// A job that applies Debezium's events to a table with a unique key.
fn keyed(name: &str, partitions: i32) -> Rig {
    let table = "(id BIGINT NOT NULL, shop VARCHAR(20) NOT NULL, _partition INT, _offset BIGINT) UNIQUE KEY (id, shop)";
    let mut rig = Rig::with_table(name, partitions, table);
    stamp(&mut rig);
    rig.edit(json!({"format": {"envelope": "Debezium"}}));
    rig
}

fn change(op: &str, id: i64) -> Message {
    let image = if op == "d" { "before" } else { "after" };
    Message::new(json!({"op": op, image: {"id": id, "shop": "o'b"}}).to_string()).partition(0)
}

#[test]
fn a_keyed_table_must_hold_the_last_change_of_each_key() {
    let rig = keyed("audit-keyed", 1);
    let changes = [
        ("c", 1),
        ("c", 2),
        ("c", 3),
        ("c", 4),
        ("u", 1),
        ("d", 2),
        ("u", 3),
        ("u", 3),
    ];
    rig.topic.produce(changes.map(|(op, id)| change(op, id)));
    rig.catch_up();
    let report = audit(&rig, &[], "Verified");
    assert_eq!(
        totals(&report),
        json!({"offsets": 8, "loaded": 4, "replaced": 4})
    );
    // The table has moved on from the audited range, as it does under a running job.
    assert_eq!(
        totals(&audit(&rig, &["--to", "3"], "Verified")),
        json!({"offsets": 4, "loaded": 1, "replaced": 3})
    );

    // An insert, an update and a delete are undone. The change that is not loaded yet excuses none of them.
    rig.topic.produce([change("u", 4)]);
    rig.warehouse.execute(
        "DELETE FROM shop.events WHERE id IN (1, 4);
         INSERT INTO shop.events VALUES (1, 'o''b', 0, 0), (2, 'o''b', 0, 1)",
    );
    assert_eq!(
        findings(&audit(&rig, &[], "Failed")),
        ["0 Gap 3-4", "0 Stale 0-1"]
    );
    let ended = text(&rig, &[]);
    assert_mentions(
        &ended.stdout,
        &["REPLACED  STALE", "partition 0: 2 stale: 0-1\n"],
    );
    assert_mentions(&ended.stderr, &["of 8 offsets, 2 missing and 2 stale"]);

    // The row that the delete left behind is now older than anything in Kafka.
    rig.topic.delete_records_before(0, 5);
    assert_eq!(findings(&audit(&rig, &[], "Failed")), ["0 Gap 5-5"]);
    rig.warehouse
        .execute("DELETE FROM shop.events WHERE id = 2");
    audit(&rig, &[], "Verified");
}

#[test]
fn a_key_in_two_partitions_has_no_last_change() {
    let rig = keyed("audit-unordered", 2);
    rig.topic
        .produce([change("c", 1), change("c", 2), change("u", 1).partition(1)]);
    rig.catch_up();
    assert_eq!(
        findings(&audit(&rig, &[], "CannotVerify")),
        ["0 Unordered 0-0", "1 Unordered 0-0"]
    );
}
