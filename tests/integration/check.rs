//! `routineload check`, offline and live.

use std::{fs, process::Command};

use kit::{Manifest, Message, Process};
use serde_json::json;
use standin::State;

use crate::{
    formats::{registry::Registry, send},
    harness::{Ended, Rig, assert_mentions, binary},
};

const JOB: &str = "\
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: orders, namespace: shop}
spec:
  source: {brokers: ['kafka:9092'], topic: orders}
  target: {name: analytics, database: shop, table: orders, secretRef: {name: login}}
";

/// Runs `script` in a folder of these files. `$0` is the binary.
fn shell(files: &[(&str, &str)], script: &str) -> Ended {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let mut command = Command::new("sh");
    command.args(["-c", script, &binary()]);
    Ended::of(Process::spawn("check", command.current_dir(&folder)))
}

#[test]
fn a_job_alone_is_checked_from_a_file_or_a_pipe() {
    let saved = format!("\u{feff}{}", JOB.replace('\n', "\r\n"));
    let script = r#""$0" check -f job.yaml && "$0" check -f - < job.yaml"#;
    let ended = shell(&[("job.yaml", &saved)], script);
    assert_eq!((ended.code, &*ended.stderr), (Some(0), ""));
    assert_eq!(
        ended.stdout,
        "job.yaml: RoutineLoadJob shop/orders is valid\n\
         standard input: RoutineLoadJob shop/orders is valid\n"
    );
}

#[test]
fn one_run_names_every_problem_with_its_file_and_field() {
    let misspelt = format!("{JOB}  batch: {{maxIntervall: 5s}}\n  desiredConcurrency: 0\n");
    let unclosed = format!("{JOB}  where: a = 'x\n");
    let files = [
        ("a.yaml", &*misspelt),
        ("b.yml", &unclosed),
        ("c.yaml", "kind: [\n"),
        ("notes.txt", "kind: [\n"),
    ];
    let ended = shell(&files, r#""$0" check -f ."#);
    assert_eq!((ended.code, &*ended.stdout), (Some(1), ""));
    let lines: Vec<_> = ended.stderr.lines().collect();
    let expected = [
        "error: ./a.yaml: RoutineLoadJob orders: spec.batch.maxIntervall: is not a field",
        "./a.yaml: RoutineLoadJob orders: spec.desiredConcurrency: must be at least 1",
        "./c.yaml: is not valid YAML",
        "./b.yml: RoutineLoadJob orders: spec.where: a ' is not closed",
    ];
    assert_eq!(lines.len(), expected.len(), "{lines:#?}");
    for (line, start) in lines.iter().zip(expected) {
        assert!(line.starts_with(start), "{line}");
    }
}

#[test]
fn checking_nothing_is_no_success() {
    for (script, cause) in [
        (r#""$0" check -f empty.yaml"#, "hold no RoutineLoadJob"),
        (r#""$0" check -f gone.yaml"#, "gone.yaml: cannot be read"),
        (
            r#""$0" check --live -f job.yaml"#,
            "no LoadTarget analytics",
        ),
    ] {
        let ended = shell(&[("empty.yaml", "# Soon.\n"), ("job.yaml", JOB)], script);
        assert_eq!(ended.code, Some(1));
        assert_mentions(&ended.stderr, &[cause]);
    }
}

#[test]
fn two_jobs_of_one_name_or_on_one_group_are_refused_and_a_copy_is_warned_of() {
    let other_table = JOB.replace("table: orders", "table: other");
    let renamed = |job: &str| job.replace("name: orders", "name: second");
    let on_its_group =
        renamed(&other_table).replace("topic:", "groupId: routineload.shop.orders, topic:");
    for (second, code, said) in [
        (
            other_table.clone(),
            1,
            "b.yaml: RoutineLoadJob orders: metadata.name: a.yaml has another job shop/orders",
        ),
        (
            on_its_group.clone(),
            1,
            "routineload.shop.orders is also that of job shop/orders in a.yaml",
        ),
        (
            renamed(JOB),
            0,
            "warning  job shop/orders in a.yaml loads the same rows",
        ),
        (JOB.into(), 0, ""),
        (
            other_table.replace("namespace: shop", "namespace: other"),
            0,
            "",
        ),
        (on_its_group.replace("kafka:9092", "elsewhere:9092"), 0, ""),
        (renamed(JOB) + "  where: id > 5\n", 0, ""),
    ] {
        let ended = shell(
            &[("a.yaml", JOB), ("b.yaml", &second)],
            r#""$0" check -f a.yaml b.yaml"#,
        );
        let output = ended.stdout + &ended.stderr;
        assert_eq!(ended.code, Some(code), "{second}{output}");
        assert_mentions(&output, &[said]);
        assert_eq!(
            output.contains("warning"),
            said.contains("warning"),
            "{second}"
        );
    }
}

/// Checks that the run has left no trace, and returns what it printed.
#[track_caller]
fn live(rig: &Rig, code: i32) -> String {
    let committed = || {
        let transactions = rig.warehouse.transactions().into_iter();
        transactions.filter(|t| t.state != State::Aborted).count()
    };
    let before = (committed(), rig.group.offsets(&rig.topic));
    let ended = rig.command(&["check", "--live"]);
    assert_eq!(ended.code, Some(code), "{}{}", ended.stdout, ended.stderr);
    assert_eq!((committed(), rig.group.offsets(&rig.topic)), before);
    ended.stdout
}

const ORDERS: &str = "(id INT NOT NULL, qty INT, note VARCHAR(8), _batch VARCHAR(128))";

#[test]
fn live_shows_the_rows_and_what_the_warehouse_would_pass_over_in_silence() {
    let mut rig = Rig::with_table("live", 1, ORDERS);
    rig.edit(json!({"where": "id > 1"}));
    let messages = [
        r#"{"ID":1,"qty":2,"colour":"\u001b[31m"}"#,
        "",
        r#"{"id":2}"#,
    ];
    send(&rig, &messages);
    let report = live(&rig, 0);
    assert_mentions(
        &report,
        &[
            "partition 0 offset 0 gives 1 row, before the job's filter:",
            r#"{"id":1,"qty":2,"colour":"\u001b[31m"}"#,
            "partition 0 offset 1 gives no row",
            "warning  the table has no column for: colour",
            "warning  no sample gives a value for: note, _batch",
            "warning  some samples lack qty",
            "would load 1 row and filter out 1",
            "warning  a range in doubt",
            "metadataColumns.batch",
        ],
    );

    rig.edit(json!({"where": null, "metadataColumns": {"batch": "_batch"}}));
    assert_mentions(
        &live(&rig, 0),
        &["ok       a range in doubt can be settled"],
    );
}

#[test]
fn live_names_the_offset_of_each_type_clash_and_broken_message() {
    let mut rig = Rig::with_table("clash", 1, ORDERS);
    let messages = [
        r#"{"id":1}"#,
        r#"{"id":2,"qty":"many"}"#,
        r#"{"id":"#,
        r#"{"id":4,"note":"far too long"}"#,
    ];
    send(&rig, &messages);
    let report = live(&rig, 1);
    let errors: Vec<_> = report.lines().filter(|l| l.contains(" error ")).collect();
    assert_eq!(errors.len(), 3, "{report}");
    assert_mentions(errors[0], &["offset 2 is a bad row", "invalid JSON"]);
    assert_mentions(errors[1], &["offset 1 is a bad row", "qty", "many"]);
    assert_mentions(errors[2], &["offset 3 is a bad row", "note", "too long"]);

    // They would not stop this job, but a missing topic for their dead letters would.
    let letters = kit::Broker::shared().topic("clash-dead", 1);
    rig.edit(json!({"errors": {"onBadRow": "DeadLetter", "deadLetterTopic": letters.name()}}));
    assert_eq!(live(&rig, 0).matches("is a bad row").count(), 3);
    assert!(letters.read().is_empty());
    let absent = kit::unique("absent");
    rig.edit(json!({"errors": {"deadLetterTopic": absent}}));
    assert_mentions(&live(&rig, 1), &["  error    ", &absent]);
}

#[test]
fn live_samples_what_the_job_would_load_next_or_else_the_newest() {
    let rig = Rig::new("next", 2);
    rig.produce(0..40);
    rig.catch_up();
    let sampled = |report: String| report.matches("gives 1 row").count();
    let report = live(&rig, 0);
    assert_mentions(&report, &["holds this job's progress"]);
    assert!(!report.contains("offset 0 "), "{report}");
    assert_eq!(sampled(report), 5);

    rig.topic.produce([Message::new(r#"{"id":40}"#)]);
    let report = live(&rig, 0);
    assert_mentions(&report, &["offset 20 gives 1 row", r#"{"id":40}"#]);
    assert_eq!(sampled(report), 1);
}

#[test]
fn live_finds_a_mapping_that_does_not_fit_even_with_an_empty_topic() {
    let mut rig = Rig::with_table("misfit", 1, ORDERS);
    for (columns, cause) in [
        (json!([{"name": "id"}, {"name": "qyt"}]), "names qyt"),
        (json!([{"name": "qty"}]), "no default value. column: id"),
        (
            json!([{"name": "id"}, {"name": "qty", "expression": "amount * 2"}]),
            "amount",
        ),
    ] {
        rig.edit(json!({ "columns": columns }));
        assert_mentions(&live(&rig, 1), &["holds no message to try", cause]);
    }
}

#[test]
fn live_reports_kafka_and_the_warehouse_in_one_run() {
    let mut rig = Rig::new("both", 1);
    rig.edit(json!({"source": {"topic": kit::unique("absent")}}));
    rig.manifest.secret["stringData"]["password"] = json!(format!("{}x", Manifest::PASSWORD));
    let report = live(&rig, 1);
    let errors: Vec<_> = report.lines().filter(|l| l.contains(" error ")).collect();
    assert_eq!(errors.len(), 2, "{report}");
    assert_mentions(errors[0], &["topic"]);
    assert_mentions(errors[1], &["Access denied"]);
}

#[test]
fn live_shows_avro_sent_as_csv_by_name_and_warns_of_deletes_that_would_fail() {
    let table = "(id INT NOT NULL, name VARCHAR(8) NOT NULL, age INT) UNIQUE KEY (id)";
    let mut rig = Rig::with_table("live-avro", 1, table);
    let registry = Registry::start();
    rig.edit(json!({
        "format": {"type": "Avro", "registry": {"url": registry.url}, "onMissingField": "UseNull"},
        "columns": [{"name": "id"}, {"name": "name"}, {"name": "age"}],
        "tombstones": "Delete",
        "load": {"sendAs": "Csv", "compression": "Gzip"},
    }));
    let fields = [
        ("id", json!("int"), 1.into()),
        ("name", json!("string"), "ada".into()),
    ];
    send(&rig, &[registry.message(1, &fields)]);
    assert_mentions(
        &live(&rig, 0),
        &[
            r#""id":"1","name":"ada","age":null}"#,
            "would load 1 row",
            "warning  a tombstone has no value for name",
        ],
    );
}

#[test]
fn live_refuses_a_copy_of_a_job_that_has_run_and_shows_a_backfills_overlap() {
    let mut rig = Rig::new("overlap", 1);
    rig.produce(0..10);
    rig.catch_up();
    rig.produce(10..20);
    let first = rig.manifest.group_id();
    rig.edit(json!({"source": {"groupId": kit::unique("copy")}}));
    assert_mentions(
        &live(&rig, 1),
        &["  error    ", &first, "load those rows again"],
    );

    rig.edit(json!({"source": {"startFromGroup": first}}));
    let report = live(&rig, 0);
    assert_mentions(&report, &["offset 10 gives 1 row"]);
    assert!(!report.contains("offset 9 "), "{report}");

    let backfill =
        json!({"startFromGroup": null, "startOffsets": {"0": 5}, "endOffsets": {"0": 15}});
    rig.edit(json!({ "source": backfill }));
    assert_mentions(
        &live(&rig, 0),
        &[
            "warning  a job with consumer group",
            &first,
            "both jobs may cover",
        ],
    );
}

#[test]
fn live_shows_the_event_that_would_halt_and_then_that_select_leaves_it_out() {
    let table = "(id INT NOT NULL, name VARCHAR(8)) UNIQUE KEY (id)";
    let mut rig = Rig::with_table("live-tables", 1, table);
    rig.edit(json!({"format": {"envelope": "Canal"}}));
    send(
        &rig,
        &[
            r#"{"type":"INSERT","table":"staff","data":[{"id":"1","role":"cook"}]}"#,
            r#"{"type":"INSERT","table":"items","data":[{"id":"1","name":"pen"}]}"#,
        ],
    );
    assert_mentions(
        &live(&rig, 1),
        &["offset 0 would halt", "table staff", "offset 1 gives 1 row"],
    );
    rig.edit(json!({"select": [{"path": "$$.table", "in": ["items"]}]}));
    assert_mentions(&live(&rig, 0), &["offset 0 is left out by select"]);
}

#[test]
fn a_subfolder_that_is_not_read_is_named() {
    let ended = shell(
        &[("job.yaml", JOB)],
        r#"mkdir more .git && "$0" check -f ."#,
    );
    assert_eq!(
        (ended.code, ended.stdout.matches("was not read").count()),
        (Some(0), 1)
    );
    assert_mentions(&ended.stdout, &["the folder ./more was not read"]);
}

#[test]
fn samples_show_which_rows_a_filter_drops_and_are_shown_without_a_table() {
    let mut rig = Rig::new("check-filter", 1);
    rig.edit(json!({"where": "id <> 1"}));
    rig.produce(0..3);
    let shown = rig.command(&["check", "--live"]).stdout;
    assert_mentions(
        &shown,
        &["partition 0 offset 1: the filter leaves out 1 row"],
    );
    assert_eq!(shown.matches("the filter leaves out").count(), 1, "{shown}");

    rig.warehouse.execute("DROP TABLE shop.events");
    let ended = rig.command(&["check", "--live"]);
    assert_eq!(ended.code, Some(1));
    assert_mentions(&ended.stdout, &["Create the table", r#"{"id":2}"#]);
}

#[test]
fn a_wrong_engine_is_named() {
    for (release, wrong, cause) in [
        (
            standin::Release::Doris,
            "StarRocks",
            "answers as Doris does",
        ),
        (
            standin::Release::StarRocks,
            "Doris",
            "answers as StarRocks does",
        ),
    ] {
        let mut rig = Rig::new_on(release, "wrong-engine", 1);
        rig.manifest.target["spec"]["engine"] = json!(wrong);
        assert_mentions(
            &rig.command(&["check", "--live"]).stdout,
            &[cause, "the LoadTarget's engine"],
        );
    }
}
