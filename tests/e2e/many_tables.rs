//! A job with several topics: its status, its Events, and what the operator records of its topics.

use std::ops::Range;

use kit::{Manifest, Message, PATIENCE, Topic, eventually};
use serde_json::{Value, json};
use standin::Privilege;

use crate::harness::{
    Fixture, Job,
    api::{self, items, text},
    kafka,
};

/// Routes each topic `NAMESPACE.NAME` to the table `NAME`.
fn routed(fixture: &Fixture, more: Value) -> Value {
    let pattern = format!(r"{}\.(.+)", fixture.namespace);
    let mut spec = api::merged(
        json!({"routing": {"routes": [{"match": pattern, "table": "$1"}]}}),
        more,
    );
    spec["source"] = json!({"topic": null, "topicPattern": pattern});
    spec["target"] = json!({"table": null});
    spec
}

fn add_topic(fixture: &Fixture, name: &str, ids: Range<i64>) -> Topic {
    let topic = kafka().topic_named(&format!("{}.{name}", fixture.namespace), 1, &[]);
    topic.produce(ids.map(event));
    topic
}

/// A Canal event.
fn event(id: i64) -> Message {
    let event = json!({"type": "INSERT", "isDdl": false, "pkNames": ["id"], "mysqlType": {"id": "int"}, "data": [{"id": id.to_string()}]});
    Message::new(event.to_string())
}

#[track_caller]
fn wait_rows(fixture: &Fixture, table: &str, count: usize) {
    eventually(&format!("{count} rows in {table}"), PATIENCE, || {
        let rows = fixture
            .warehouse
            .try_query(&format!("SELECT id FROM shop.{table}"));
        rows.is_ok_and(|rows| rows.len() == count)
    });
}

/// Waits until one topic alone needs attention, and returns the message.
#[track_caller]
fn wait_problem(job: &Job<'_>, topic: &Topic, reason: &str) -> String {
    let status = job.wait_status(
        json!({"tables": {"stopped": 1, "attention": [{"topic": topic.name(), "reason": reason}]}}),
    );
    assert_ne!(status["diagnosis"]["verdict"], "Healthy");
    text(&status["tables"]["attention"][0]["message"]).into()
}

#[test]
fn tables_are_created_and_fail_alone_and_a_new_topic_restarts_nothing() {
    let fixture = Fixture::new("many-tables");
    fixture
        .warehouse
        .grant(Manifest::USER, &[Privilege::Create], "shop.*");
    let (orders, job) = (add_topic(&fixture, "orders", 0..5), fixture.draft("all"));
    job.apply(routed(
        &fixture,
        json!({"format": {"envelope": "Canal"}, "schema": {"createTable": "IfMissing"}}),
    ));
    wait_rows(&fixture, "orders", 5);
    job.wait_ready();
    assert!(
        job.wait_event("Normal", "SchemaChanged")
            .contains("CREATE TABLE IF NOT EXISTS `shop`.`orders`")
    );
    let pods = job.wait_pods(1);

    let users = add_topic(&fixture, "users", 0..3);
    wait_rows(&fixture, "users", 3);
    let healthy = json!({
        "tables": {"total": 2, "loading": 2, "topics": 2, "attention": null},
        "concurrency": {"partitions": 2}, "lag": {"messages": 0}, "diagnosis": {"verdict": "Healthy"},
    });
    job.wait_status(healthy.clone());
    assert_eq!(job.wait_pods(1), pods);

    users.produce([Message::new("{"), event(3)]);
    let message = wait_problem(&job, &users, "BadRow");
    assert!(
        message.contains(&format!("topic: {:?}", users.name())),
        "{message}"
    );
    orders.produce([event(5)]);
    wait_rows(&fixture, "orders", 6);
    let explained = api::run(
        env!("CARGO_BIN_EXE_routineload"),
        &["explain", "all", "--namespace", &fixture.namespace],
    );
    assert!(
        explained.contains("2: 1 loading, 0 lagging, 1 stopped"),
        "{explained}"
    );
    job.edit(json!({"errors": {"skip": [{"topic": users.name(), "partition": 0, "from": 3}]}}));
    wait_rows(&fixture, "users", 4);
    job.wait_status(healthy);

    // Without the operator's record, a topic that is created again would pass for a new one.
    job.suspend();
    users.delete();
    let users = add_topic(&fixture, "users", 10..20);
    job.edit(json!({"suspend": false}));
    wait_problem(&job, &users, "TopicRecreated");
    orders.produce([event(6)]);
    wait_rows(&fixture, "orders", 7);
    wait_rows(&fixture, "users", 4);
    let record = fixture
        .kubectl(&["get", "configmap", "all-topics", "--output", "json"])
        .parse::<Value>()
        .unwrap();
    assert_eq!(
        items(&record["metadata"]["ownerReferences"])[0]["name"],
        "all"
    );
}

#[test]
fn the_tables_of_a_mixed_topic_fail_alone_and_a_dropped_one_is_not_created_again() {
    let fixture = Fixture::new("mixed-topic");
    fixture
        .warehouse
        .grant(Manifest::USER, &[Privilege::Create], "shop.*");
    let (topic, job) = (add_topic(&fixture, "changes", 0..0), fixture.draft("all"));
    let produce = |table: &str, ids: Range<i64>| topic.produce(ids.map(|id| event(id).key(table)));
    produce("orders", 0..5);
    produce("users", 0..3);
    job.apply(json!({
        "source": {"topic": topic.name()},
        "target": {"table": null},
        "routing": {"by": "Key", "routes": [{"match": "(.+)", "table": "$1"}]},
        "format": {"envelope": "Canal"},
        "schema": {"createTable": "IfMissing"},
    }));
    let healthy = json!({
        "tables": {"total": 2, "loading": 2, "topics": 1, "attention": null},
        "lag": {"messages": 0}, "diagnosis": {"verdict": "Healthy"},
    });
    job.wait_status(healthy.clone());

    topic.produce([Message::new("{").key("users")]);
    produce("users", 3..4);
    produce("orders", 5..6);
    wait_problem(&job, &topic, "BadRow");
    job.wait_status(json!({"lag": {"messages": 3}}));
    wait_rows(&fixture, "orders", 6);
    let explained = api::run(
        env!("CARGO_BIN_EXE_routineload"),
        &["explain", "all", "--namespace", &fixture.namespace],
    );
    for part in [
        "2: 1 loading, 0 lagging, 1 stopped",
        "users (topic",
        "Others orders",
    ] {
        let words: Vec<_> = explained.split_whitespace().collect();
        assert!(words.join(" ").contains(part), "{explained}");
    }
    job.edit(json!({"errors": {"skip": [{"partition": 0, "from": 8}]}}));
    wait_rows(&fixture, "users", 4);
    job.wait_status(api::merged(healthy, json!({"leftOut": {"skipped": 1}})));

    // The next pod knows of the table only from the operator's record.
    job.suspend();
    fixture.warehouse.execute("DROP TABLE shop.users");
    produce("users", 4..5);
    produce("orders", 6..7);
    job.edit(json!({"suspend": false}));
    wait_problem(&job, &topic, "TableDropped");
    wait_rows(&fixture, "orders", 7);
    job.edit(json!({"replay": {"token": "1", "from": "Earliest", "tables": ["users"]}}));
    wait_rows(&fixture, "users", 5);
    wait_rows(&fixture, "orders", 7);
}

#[test]
fn a_routed_job_is_refused_where_it_would_repeat_another_jobs_rows() {
    let fixture = Fixture::new("many-duplicate");
    let first = fixture.job("orders", 1, json!({}));
    first.produce(0..5);
    first.wait_rows(0..5);
    let second = fixture.draft("all");
    second.apply(json!({
        "source": {"topic": null, "topics": [first.topic_name()]},
        "target": {"table": null},
        "routing": {"routes": [{"match": ".*", "table": "orders"}]},
    }));
    second.wait_stalled("DuplicateJob");
    first.wait_rows(0..5);
}
