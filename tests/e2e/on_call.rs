//! What a person on call is told. Each test carries out the advice as it is printed.

use kit::{Manifest, Message, PATIENCE, eventually};
use serde_json::{Value, json};

use crate::harness::{
    Fixture, Job,
    api::{self, text},
    kafka, message,
};

const BINARY: &str = env!("CARGO_BIN_EXE_routineload");

/// Runs a command line as a shell would, with `routineload` standing for the binary under test.
#[track_caller]
fn enter(line: &str) -> String {
    let script = format!("routineload() {{ \"$0\" \"$@\"; }}; {line}");
    api::run("sh", &["-c", &script, BINARY])
}

fn explain(fixture: &Fixture) -> String {
    enter(&format!(
        "routineload explain orders -n {}",
        fixture.namespace
    ))
}

/// The text between `start` and the next `end`.
#[track_caller]
fn between<'a>(text: &'a str, start: &str, end: char) -> &'a str {
    let (_, rest) = text.split_once(start).expect(text);
    rest.split(end).next().unwrap()
}

/// Checks the text for each part, however it is wrapped or aligned.
#[track_caller]
fn assert_shows(shown: &str, parts: &[&str]) {
    let words = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(words.contains(part), "no {part:?} in:\n{shown}");
    }
}

fn wait_verdict(job: &Job, verdict: &str) -> Value {
    job.wait_status(json!({"diagnosis": {"verdict": verdict}}))
}

#[test]
fn a_poison_message_is_found_shown_and_skipped() {
    let fixture = Fixture::new("poison");
    let job = fixture.job("orders", 2, json!({}));
    job.produce_to(0, 0..3);
    job.produce_to(1, 3..5);
    job.topic()
        .produce([Message::new(r#"{"id":"five"}"#).key("k-5").partition(1)]);
    job.produce_to(1, 5..7);
    let positions = json!([{"partition": 0, "offset": 3, "lag": 0}, {"partition": 1, "offset": 2, "endOffset": 5, "lag": 3}]);
    job.wait_status(
        json!({"summary": "Halted:BadRow", "positions": positions, "loaded": {"rows": 5}}),
    );
    assert_shows(
        &fixture.kubectl(&["get", "rlj"]),
        &["orders True Halted:BadRow"],
    );
    assert_shows(
        &enter("routineload explain -A"),
        &[&format!("{} orders Halted BadRow", fixture.namespace)],
    );

    let explained = explain(&fixture);
    println!("{explained}");
    assert_shows(
        &explained,
        &[
            "Operator running",
            "Loaded 5 rows",
            "last commit",
            "1 2 5 3",
        ],
    );
    assert_eq!(explained.matches("five").count(), 1, "{explained}");
    let peeked = enter(between(&explained, "See it: ", '\n'));
    println!("{peeked}");
    assert_shows(
        &peeked,
        &[
            "partition 1 offset 2",
            "Key k-5",
            r#"Value {"id":"five"}"#,
            "is a bad row",
        ],
    );

    let skip: Value = serde_saphyr::from_str(between(&explained, "spec: ", '\n')).unwrap();
    job.edit(skip);
    job.wait_rows(0..7);
    job.wait_status(json!({"summary": "Running", "leftOut": {"skipped": 1}, "diagnosis": {"verdict": "Healthy"}}));
    let listed = enter(&format!("routineload explain -n {}", fixture.namespace));
    assert_shows(&listed, &["in need of attention: 0"]);
    let checked = enter(&format!(
        "routineload check --live orders -n {}",
        fixture.namespace
    ));
    assert_shows(
        &checked,
        &["holds this job's progress", "offset 2 is in errors.skip"],
    );
}

#[test]
fn a_wrong_engine_a_wrong_password_and_each_typo_are_corrected_before_the_start() {
    let fixture = Fixture::new("typos");
    let engine = fixture.warehouse.release().engine();
    fixture.edit_target(json!({"engine": if engine == "Doris" { "StarRocks" } else { "Doris" }}));
    let job = fixture.draft("orders");
    job.create_topic(1);
    job.create_table();
    job.produce(0..10);
    job.apply(json!({}));
    let status = job.wait("a diagnosis that names the engine", |status| {
        let message = status["diagnosis"]["message"].as_str().unwrap_or_default();
        message
            .contains("the LoadTarget's engine")
            .then(|| status.clone())
    });
    assert_eq!(status["summary"], "Stalled:WrongEngine");

    job.edit(
        json!({"source": {"topic": "ordrs"}, "target": {"database": "shp", "table": "ordrs"}}),
    );
    fixture.apply_credentials("not-the-password");
    fixture.edit_target(json!({"engine": engine}));
    let mut wrong = vec![
        "LoginRefused",
        "TopicNotFound",
        "WarehouseAccessDenied",
        "TableNotFound",
    ];
    while !wrong.is_empty() {
        let reason = job.wait("the next stall", |status| {
            let is_shown = |reason: &&&str| status["summary"] == format!("Stalled:{reason}");
            wrong.iter().find(is_shown).copied()
        });
        wrong.retain(|other| *other != reason);
        let explained = explain(&fixture);
        let correct = |field: &str, spec| {
            assert_shows(&explained, &[&format!("correct {field}")]);
            job.edit(spec);
        };
        match reason {
            "LoginRefused" => {
                let command =
                    between(&explained, "`kubectl ", '`').replace("PASSWORD", Manifest::PASSWORD);
                enter(&format!("kubectl {command}"));
            }
            "TopicNotFound" => correct(
                "source.topic",
                json!({"source": {"topic": job.topic_name()}}),
            ),
            "WarehouseAccessDenied" => correct(
                "target.database",
                json!({"target": {"database": Manifest::DATABASE}}),
            ),
            _ => correct("target.table", json!({"target": {"table": "orders"}})),
        }
    }
    job.wait_rows(0..10);

    // Neither edit changes what the pods do, so neither restarts them.
    let pods = job.wait_pods(1);
    let group = job.status()["groupId"].take();
    job.edit(json!({"source": {"groupId": group, "startFrom": "Latest"}}));
    assert_shows(
        &job.wait_event("Warning", "StartIgnored"),
        &["set spec.replay"],
    );
    job.produce(10..20);
    job.wait_rows(0..20);
    job.wait_ready();
    assert_eq!(job.wait_pods(1), pods);
}

#[test]
fn a_job_is_not_healthy_while_it_leaves_rows_out_or_a_transaction_holds_messages_back() {
    let fixture = Fixture::new("unhealthy");
    let dead = kafka().topic("dead", 1);
    let errors = json!({"onBadRow": "DeadLetter", "deadLetterTopic": dead.name()});
    let job = fixture.job("orders", 1, json!({"errors": errors, "maxLag": "6s"}));
    job.produce(0..1);
    job.wait_status(json!({"loaded": {"rows": 1}, "leftOut": {"deadLettered": 0}}));

    let producer = job.topic().transactional_producer();
    producer.begin();
    producer.send_all((1..4).map(message));
    producer.flush();
    let status = wait_verdict(&job, "OpenTransaction");
    assert_shows(
        text(&status["diagnosis"]["message"]),
        &["partition 0 offset 1"],
    );
    assert_eq!(status["positions"][0]["heldBack"], 3);
    producer.commit();
    job.wait_rows_so_far(0..4);

    job.topic().produce(["{", "[", "x"].map(Message::new));
    wait_verdict(&job, "BadRows");
    job.wait_status(json!({"loaded": {"rows": 4}, "leftOut": {"deadLettered": 3}, "positions": [{"heldBack": null}]}));
    let explained = explain(&fixture);
    assert_shows(&explained, &["Loaded 4 rows", "0 skipped, 3 dead-lettered"]);
    assert_shows(
        &enter(between(&explained, "See it: ", '\n')),
        &["Value x", "is a bad row"],
    );
}

#[test]
fn one_denial_gives_all_the_grants_that_a_job_needs() {
    let fixture = Fixture::new("grants");
    let user = Manifest::USER;
    fixture.warehouse.execute(&format!(
        "DROP USER {user}; CREATE USER {user} IDENTIFIED BY '{}'",
        Manifest::PASSWORD
    ));
    let job = fixture.job("orders", 1, json!({"schema": {"onNewField": "AddColumn"}}));
    job.topic().produce([Message::new(r#"{"id":0,"new":"x"}"#)]);
    let status = job.wait_status(json!({"summary": "Stalled:WarehouseAccessDenied"}));
    let message = text(&status["diagnosis"]["message"]);
    fixture
        .warehouse
        .execute(between(message, "needs at least: ", '\n'));
    job.wait_rows(0..1);
}

#[test]
fn a_job_is_not_ready_while_all_of_its_tables_are_missing() {
    let fixture = Fixture::new("no-tables");
    let job = fixture.draft("orders");
    job.create_topic(1);
    job.produce(0..3);
    let routing = json!({"routes": [{"match": ".*", "table": "orders"}]});
    job.apply(json!({"target": {"table": null}, "routing": routing}));
    job.wait_stalled("TableNotFound");
    job.create_table();
    job.wait_rows(0..3);
    job.wait_ready();
}

#[test]
fn without_the_operator_no_job_reads_healthy() {
    let fixture = Fixture::alone("no-operator");
    wait_verdict(&fixture.job("orders", 1, json!({})), "Healthy");
    fixture.stop_operator();
    let explained = eventually("explain to miss the operator", PATIENCE, || {
        Some(explain(&fixture)).filter(|text| text.contains("NOT RUNNING"))
    });
    assert!(!explained.contains("Healthy"), "{explained}");
    enter(between(&explained, "`", '`'));
    fixture.start_operator();
}
