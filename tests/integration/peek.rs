//! `routineload peek`, and the progress that long commands show on a terminal.

use std::{io::Write, process::Command};

use kit::{Message, PATIENCE, Process, eventually};
use serde_json::json;
use standin::{Effect, Fault};

use crate::harness::{Ended, Rig, assert_mentions, binary, event};

fn peek(rig: &Rig, flags: &str) -> Ended {
    rig.command(&[vec!["peek"], flags.split(' ').collect()].concat())
}

#[track_caller]
fn assert_fails(rig: &Rig, flags: &str, why: &str) {
    let ended = peek(rig, flags);
    assert_eq!((ended.code, &*ended.stdout), (Some(1), ""));
    assert_mentions(&ended.stderr, &[why]);
}

#[test]
fn it_shows_the_message_at_a_halt_and_what_any_other_becomes_and_loads_nothing() {
    let rig = Rig::new("peek", 1);
    let poison = Message::new("{\"id\":\u{1b}[2J")
        .key("k-1")
        .header("trace", "t-1");
    rig.topic
        .produce([event(0), poison.timestamp(1000), event(2)]);
    assert_fails(&rig, "--partition 0", "give --offset");
    rig.fail_to_catch_up();

    let at_halt = peek(&rig, "--partition 0");
    assert_eq!(at_halt.code, Some(0), "{}", at_halt.stderr);
    let parts = [
        "partition 0 offset 1\n",
        "1970-01-01T00:00:01Z",
        "k-1\n",
        "trace: t-1\n",
        r#"{"id":\x1b[2J"#,
        "is a bad row: invalid JSON",
    ];
    assert_mentions(&at_halt.stdout, &parts);
    assert!(!at_halt.stdout.contains('\u{1b}'));
    assert_eq!(
        peek(&rig, "--partition 0 --raw").stdout,
        "{\"id\":\u{1b}[2J"
    );
    assert_mentions(
        &peek(&rig, "--partition 0 --offset 2").stdout,
        &["gives 1 row", "would load 1 row"],
    );
    rig.assert_ids([0]);
    assert_eq!(rig.warehouse.open_transactions(), 0);
}

#[test]
fn it_says_why_an_offset_has_no_message() {
    let rig = Rig::new("peek-absent", 1);
    rig.produce(0..2);
    let producer = rig.topic.transactional_producer();
    producer.begin();
    producer.send(event(2));
    producer.abort();
    producer.begin();
    producer.send(event(4));
    producer.flush();
    rig.topic.delete_records_before(0, 1);
    assert_fails(&rig, "--partition 1 --offset 0", "no partition 1");
    assert_fails(
        &rig,
        "--partition 0 --offset 0",
        "Kafka has deleted offset 0",
    );
    assert_fails(
        &rig,
        "--partition 0 --offset 2",
        "aborted or compacted away",
    );
    assert_fails(
        &rig,
        "--partition 0 --offset 4",
        "open transaction holds back partition 0 offset 4",
    );
    assert_fails(&rig, "--partition 0 --offset 5", "there is no offset 5 yet");
    assert_mentions(
        &rig.command(&["check", "--live"]).stdout,
        &["open transaction holds back partition 0 offset 4"],
    );
}

#[test]
fn a_long_command_shows_its_progress_on_a_terminal() {
    let mut rig = Rig::new("progress", 1);
    rig.edit(json!({"batch": {"maxRows": 10}}));
    rig.produce(0..40);
    let mut manifest = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
    manifest.write_all(rig.manifest.text().as_bytes()).unwrap();
    let held = rig
        .warehouse
        .inject(Fault::during_load(Effect::Hold).skip(2));
    // `script` gives its command a terminal.
    let mut command = Command::new("script");
    command.args([
        "--quiet",
        "--return",
        "--command",
        r#""$BINARY" run --until-caught-up -f "$MANIFEST""#,
        "/dev/null",
    ]);
    let mut loader = Process::spawn(
        "script",
        command
            .env("BINARY", binary())
            .env("MANIFEST", manifest.path()),
    );
    eventually("a line of progress", PATIENCE, || {
        loader.stdout().contains(" offsets (")
    });
    held.remove();
    assert!(loader.wait(PATIENCE).success());
    rig.assert_ids(0..40);
}
