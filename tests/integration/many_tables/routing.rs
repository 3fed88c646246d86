//! Several topics: their routes, topics that come and go, and a table that fails alone.

use kit::{Manifest, Message, PATIENCE, default_release, eventually};
use serde_json::json;
use standin::{Call, Effect, Fault, Privilege, Release};

use super::{Database, ENGINES, produce, wait_for_log};
use crate::harness::{assert_mentions, logs, wait_for_metrics};

#[test]
fn the_first_route_that_matches_gives_the_table_and_its_settings() {
    let mut job = Database::new(default_release(), "routes");
    job.edit(json!({"routing": {"routes": [
        {"match": r".*\.tmp_.*", "ignore": true},
        {"match": r".*\.orders_\d+", "table": "orders", "where": "id >= 5"},
        {"match": r".*\.(?<name>.+)", "table": "ods_${name}"},
    ]}, "metadataColumns": {"topic": "note"}}));
    for table in ["orders", "ods_users"] {
        job.add_table(table);
    }
    for (name, ids) in [
        ("orders_0", 0..10),
        ("orders_1", 10..20),
        ("users", 0..7),
        ("tmp_1", 0..3),
    ] {
        produce(&job.add_topic(name, 2), ids);
    }
    job.produce(0..3);
    job.catch_up();
    job.assert_table("orders", 5..20);
    job.assert_table("ods_users", 0..7);
    job.assert_ids([]);
    assert_eq!(
        job.rows("DISTINCT note", "orders"),
        ["orders_0", "orders_1"].map(|name| job.topic_name(name))
    );
}

#[test]
fn a_list_of_topics_loads_one_table_and_writes_markers_of_version_1() {
    let mut job = Database::new(default_release(), "shards");
    let topics = ["a", "b", "c"].map(|name| job.add_topic(name, 2));
    for (first, topic) in (0..).step_by(10).zip(&topics) {
        produce(topic, first..first + 10);
    }
    let names = topics.each_ref().map(kit::Topic::name);
    job.edit(json!({"source": {"topicPattern": null, "topics": names[..2]}, "routing": null, "target": {"table": "events"}}));
    job.catch_up();
    job.assert_ids(0..20);

    // `startFrom` is for the first start. A topic that is added later loads from its beginning.
    job.edit(json!({"source": {"topics": names, "startFrom": "Latest"}}));
    job.catch_up();
    job.assert_ids(0..30);
    for committed in topics
        .iter()
        .flat_map(|topic| job.group.offsets(topic).into_values())
    {
        assert!(
            committed.metadata.starts_with(r#"{"routineload":1,"#),
            "{committed:?}"
        );
    }
}

#[test]
fn every_table_is_exactly_once_through_crashes_at_each_step() {
    for release in ENGINES {
        let job = Database::new(release, "many-crashes");
        let names = ["a", "b", "c"];
        let topics = names.map(|name| job.add(name, 0..0));
        let mut held = Vec::new();
        for (round, step) in (0..).zip([
            Fault::during_load(Effect::Hold),
            Fault::before(Call::Commit, Effect::Hold).skip(1),
            Fault::after(Call::Commit, Effect::Hold).skip(1),
        ]) {
            for topic in &topics {
                produce(topic, round * 50..(round + 1) * 50);
            }
            held.push(job.crash_at(step));
        }
        job.catch_up();
        held.iter().for_each(standin::Injected::remove);
        job.catch_up();
        for name in names {
            job.assert_table(name, 0..150);
        }
        assert_eq!(job.warehouse.open_transactions(), 0);
    }
}

#[test]
fn a_new_topic_loads_from_its_beginning_in_two_running_loaders() {
    let mut job = Database::new(default_release(), "late-topic");
    job.edit(json!({"source": {"startFrom": "Latest"}}));
    let first = job.add("first", 0..10);
    let mut loaders = vec![job.start()];
    loaders[0].wait_for_stderr("given partitions", PATIENCE);
    loaders.push(job.start());
    loaders[1].wait_for_stderr("given partitions", PATIENCE);

    let late = job.add("late", 0..20);
    produce(&first, 10..20);
    job.wait_for_table("late", 0..20);
    job.wait_for_table("first", 10..20);
    late.grow_to(3);
    late.produce([crate::harness::event(20).partition(2)]);
    job.wait_for_table("late", 0..21);

    // A table with nothing new costs no load.
    let loads_of_first = || {
        job.warehouse
            .loads()
            .iter()
            .filter(|load| load.table == "first" && load.bytes > 0)
            .count()
    };
    let before = loads_of_first();
    assert!(before > 0);
    produce(&late, 21..30);
    job.wait_for_table("late", 0..30);
    assert_eq!(loads_of_first(), before);
}

#[test]
fn a_missing_table_and_a_bad_row_stop_only_their_own_tables() {
    let mut job = Database::new(default_release(), "fails-alone");
    let good = job.add("good", 0..10);
    let missing = job.add_topic("missing", 2);
    produce(&missing, 0..10);
    job.add_table("bad");
    let bad = job.add_topic("bad", 1);
    produce(&bad, 0..5);
    bad.produce([Message::new("{")]);
    produce(&bad, 5..10);

    let (mut loader, address) = job.start_listening();
    assert_eq!(
        wait_for_log(&loader, "partition halted", &missing)["reason"],
        "TableNotFound"
    );
    let halt = wait_for_log(&loader, "partition halted", &bad);
    assert_mentions(
        halt["message"].as_str().unwrap(),
        &["offset 5", &format!("topic: {:?}", bad.name())],
    );
    produce(&good, 10..20);
    job.wait_for_table("good", 0..20);
    wait_for_metrics(address, &[r#"table="good"} 20"#]);

    job.add_table("missing");
    job.wait_for_table("missing", 0..10);
    job.assert_table("bad", 0..5);
    assert!(logs(&loader.stderr(), "stalled").is_empty());
    loader.kill();

    assert_mentions(&job.fail_to_catch_up(), &["BadRow", bad.name()]);
    job.edit(json!({"errors": {"skip": [{"partition": 0, "from": 5}]}}));
    assert_mentions(
        &job.fail_to_catch_up(),
        &["spec.errors.skip", "must name its own"],
    );
    job.edit(json!({"errors": {"skip": [{"topic": bad.name(), "partition": 0, "from": 5}]}}));
    job.catch_up();
    job.assert_table("bad", 0..10);
    job.assert_table("good", 0..20);
}

#[test]
fn a_table_whose_loads_hang_does_not_hold_up_the_others() {
    let job = Database::new(default_release(), "slow-table");
    let hold = job
        .warehouse
        .inject(Fault::during_load(Effect::Hold).on_table("slow"));
    job.add("slow", 0..10);
    let quick = job.add("quick", 0..0);
    let _loader = job.spawn(&["run", "--slots", "3"]);
    eventually("the slow table's load", PATIENCE, || hold.hits() > 0);
    produce(&quick, 0..10);
    job.wait_for_table("quick", 0..10);
    hold.remove();
    job.wait_for_table("slow", 0..10);
}

#[test]
fn a_topic_with_no_route_is_reported_unless_the_job_ignores_such_topics() {
    let mut job = Database::new(default_release(), "no-route");
    job.edit(json!({"routing": {"routes": [{"match": r".*\.orders", "table": "orders"}]}}));
    job.add("orders", 0..10);
    let other = job.add("other", 0..10);
    assert_mentions(&job.fail_to_catch_up(), &["NoRoute", other.name()]);
    job.assert_table("orders", 0..10);
    job.edit(json!({"routing": {"onNoRoute": "Ignore"}}));
    job.catch_up();
    job.assert_table("other", 0..0);
}

#[test]
fn an_edit_that_gives_a_topic_another_table_stops_that_topic() {
    let mut job = Database::new(default_release(), "rerouted");
    let topics = ["a", "b"].map(|name| job.add(name, 0..10));
    job.catch_up();
    job.edit(json!({"routing": {"routes": [{"match": ".*", "table": "b"}]}}));
    for topic in &topics {
        produce(topic, 10..20);
    }
    assert_mentions(
        &job.fail_to_catch_up(),
        &["GroupHasOtherDestination", topics[0].name()],
    );
    job.assert_table("a", 0..10);
    job.assert_table("b", 0..20);
}

#[test]
fn a_topic_that_is_deleted_or_recreated_stops_alone() {
    let job = Database::new(default_release(), "topic-gone");
    let [kept, gone] = ["kept", "gone"].map(|name| job.add(name, 0..10));
    let loader = job.start();
    job.wait_for_table("gone", 0..10);
    eventually("the offsets", PATIENCE, || job.group.lag(&gone) == Some(0));
    gone.delete();
    wait_for_log(&loader, "partition halted", &gone);
    produce(&kept, 10..20);
    job.wait_for_table("kept", 0..20);

    produce(&job.add_topic("gone", 2), 0..30);
    loader_reports(&loader, "TopicRecreated");
    job.assert_table("gone", 0..10);
}

#[track_caller]
fn loader_reports(loader: &kit::Process, reason: &str) {
    eventually(reason, PATIENCE, || {
        let halts = logs(&loader.stderr(), "partition halted");
        halts.iter().any(|halt| halt["reason"] == reason)
    });
}

#[test]
fn a_table_whose_commit_is_denied_gives_its_slot_to_the_others() {
    let job = Database::new(Release::Doris, "commit-denied");
    let (load, user) = ([Privilege::Load], Manifest::USER);
    job.add("denied", 0..10);
    let other = job.add("other", 0..0);
    job.warehouse.grant(user, &load, "shop.other");
    let hold = job
        .warehouse
        .inject(Fault::before(Call::Commit, Effect::Hold).times(1));
    let loader = job.spawn(&["run", "--slots", "1"]);
    eventually("the commit", PATIENCE, || hold.hits() == 1);
    job.warehouse.revoke(user, &load, "shop.*");
    hold.remove();
    loader_reports(&loader, "WarehouseAccessDenied");

    produce(&other, 0..10);
    job.wait_for_table("other", 0..10);
    job.assert_table("denied", 0..0);
    job.warehouse.grant(user, &load, "shop.*");
    job.wait_for_table("denied", 0..10);
}
