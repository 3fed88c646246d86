//! Between this build and the last release's own binary, which `make upgrade` builds.

use std::{
    fs,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use kit::{Broker, Message, PATIENCE, Process, Signal, Topic, WebServer, eventually};
use serde_json::{Value, json};
use standin::{Call, Effect, Fault};
use tempfile::NamedTempFile;

use super::{config, golden, pod};
use crate::harness::{Ended, Rig, assert_mentions, binary, event};

fn previous() -> String {
    std::env::var("ROUTINELOAD_TEST_PREVIOUS").expect("run this by make upgrade")
}

/// Starts `BINARY ARGS… -f MANIFEST`. The file must outlast the process.
fn spawn(rig: &Rig, binary: &str, args: &[&str]) -> (Process, NamedTempFile) {
    let file = NamedTempFile::with_suffix(".yaml").unwrap();
    fs::write(&file, rig.manifest.text()).unwrap();
    let mut command = Command::new(binary);
    command.args(args).arg("-f").arg(file.path());
    (Process::spawn(args[0], &command), file)
}

fn catch_up(rig: &Rig, binary: &str) -> Ended {
    let (loader, _file) = spawn(rig, binary, &["run", "--until-caught-up"]);
    Ended::of(loader)
}

fn markers(rig: &Rig) -> Vec<String> {
    let offsets = rig.group.offsets(&rig.topic).into_values();
    offsets.map(|committed| committed.metadata).collect()
}

/// Kills a loader where `hold` strikes, and returns the markers that it leaves.
fn crash(rig: &Rig, binary: &str, hold: Fault) -> Vec<String> {
    let injected = rig.warehouse.inject(hold.times(1));
    let (mut loader, _file) = spawn(rig, binary, &["run"]);
    eventually("the request to crash at", PATIENCE, || injected.hits() == 1);
    loader.kill();
    markers(rig)
}

/// A job whose markers and dead letters have many of their fields.
fn busy_rig(name: &str, partitions: i32) -> (Rig, Topic) {
    let (mut rig, dead) = (
        Rig::new(name, partitions),
        Broker::shared().topic("dead", 1),
    );
    rig.shorten_session();
    rig.edit(json!({
        "errors": {"onBadRow": "DeadLetter", "deadLetterTopic": dead.name()},
        "metadataColumns": {"batch": "_batch", "partition": "_partition", "offset": "_offset"},
    }));
    (rig, dead)
}

/// Ends the traffic, also when a test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
#[ignore = "needs the last release's binary: make upgrade"]
fn an_upgrade_and_a_rollback_under_load_lose_and_double_nothing() {
    let ((rig, dead), old, new) = (busy_rig("upgrade", 4), previous(), binary());
    let is_bad = |id: &i64| id % 100 == 50;
    let producer = rig.topic.producer();
    let is_over = AtomicBool::new(false);
    let sent = thread::scope(|scope| {
        let stop = Stop(&is_over);
        let traffic = scope.spawn(|| {
            let mut next = 0;
            while !is_over.load(Ordering::Relaxed) {
                let bad = |id| Message::new(format!("{{{id}"));
                producer.send_all(
                    (next..next + 10).map(|id| if is_bad(&id) { bad(id) } else { event(id) }),
                );
                next += 10;
                thread::sleep(Duration::from_millis(50));
            }
            producer.flush();
            next
        });
        // Each release is left each state of a batch by the other.
        for (hold, state) in [
            (Fault::during_load(Effect::Hold), "\"open\""),
            (Fault::before(Call::Commit, Effect::Hold), "\"pending\""),
            (Fault::after(Call::Commit, Effect::Hold), "\"pending\""),
        ] {
            for binary in [&old, &new, &old] {
                let left = crash(&rig, binary, hold.clone().skip(1));
                assert!(left.iter().any(|marker| marker.contains(state)), "{left:?}");
                assert!(
                    left.iter()
                        .all(|marker| marker.starts_with(r#"{"routineload":1,"#))
                );
            }
        }
        // A rolling restart each way, with both releases in the group meanwhile.
        let mut running = spawn(&rig, &old, &["run"]);
        running.0.wait_for_stderr("batch committed", PATIENCE);
        for binary in [&new, &old] {
            let mut next = spawn(&rig, binary, &["run"]);
            next.0.wait_for_stderr("batch committed", PATIENCE);
            running.0.signal(Signal::Term);
            assert!(running.0.wait(PATIENCE).success());
            running = next;
        }
        drop(stop);
        let sent = traffic.join().unwrap();
        rig.wait_until_committed();
        sent
    });
    rig.assert_ids((0..sent).filter(|id| !is_bad(id)));
    assert_eq!(rig.warehouse.open_transactions(), 0);

    let bad = (0..sent).filter(is_bad).count();
    assert!(dead.read().len() >= bad);
    for binary in [&old, &new] {
        let (redrive, _file) = spawn(&rig, binary, &["redrive", "--dry-run"]);
        assert_mentions(
            &format!("\n{}", Ended::of(redrive).stdout),
            &[&format!("\n{bad} to load")],
        );
    }
    println!("{sent} messages, {bad} of them bad: 0 lost, 0 doubled");
}

#[test]
#[ignore = "needs the last release's binary: make upgrade"]
fn the_release_stalls_on_a_marker_of_version_2_until_it_is_version_1_again() {
    let mut rig = Rig::new("rollback-marker", 1);
    rig.edit(
        json!({"errors": {"onTopicRecreated": "Restart", "skip": [{"partition": 0, "from": 2}]}}),
    );
    rig.produce(0..1);
    rig.catch_up();
    rig.produce(1..5);
    let before = markers(&rig);
    assert_mentions(&catch_up(&rig, &previous()).stderr, &["MarkerUnreadable"]);
    assert_eq!(markers(&rig), before);

    rig.edit(json!({"errors": {"skip": null}}));
    rig.catch_up();
    rig.produce(5..10);
    assert_eq!(catch_up(&rig, &previous()).code, Some(0));
    rig.assert_ids(0..10);
}

#[test]
#[ignore = "needs the last release's binary: make upgrade"]
fn the_release_keeps_a_partition_halted_that_this_build_halted_on_a_reset() {
    let mut rig = Rig::new("rollback-reset", 2);
    rig.produce(0..10);
    rig.catch_up();
    rig.group.set_offset(&rig.topic, 1, 0, "");
    rig.fail_to_catch_up();
    assert_mentions(&catch_up(&rig, &previous()).stderr, &["OffsetReset"]);
    rig.edit(json!({"recovery": {"offsets": [{"partition": 1, "haltedAt": 0, "resumeAt": 5}]}}));
    assert_eq!(catch_up(&rig, &previous()).code, Some(0));
    rig.assert_ids(0..10);
}

/// Grants every slot that a loader wants.
fn operator() -> WebServer {
    WebServer::start(|request| {
        let wanted = serde_json::from_str::<Value>(&request.body).unwrap()["wanted"].take();
        let ask_again = json!({"secs": 1, "nanos": 0});
        let reply = json!({"version": 1, "granted": wanted, "lanes": 1, "ask_again": ask_again, "fallback": {}});
        (200, reply.to_string())
    })
}

#[test]
#[ignore = "needs the last release's binary: make upgrade"]
fn the_release_loads_with_a_config_of_version_1_and_exits_on_version_2() {
    let mut rig = Rig::new("rollback-config", 1);
    let operator = operator();
    rig.catch_up();
    rig.produce(0..10);
    let version_1 = config(&rig);
    rig.edit(json!({"select": [{"path": "$.id", "in": ["3"]}]}));
    let (loader, _mounts) = pod(&previous(), &config(&rig), &operator);
    assert_mentions(&Ended::of(loader).stderr, &["missing field `plan`"]);
    rig.assert_ids([]);

    let _loader = pod(&previous(), &version_1, &operator);
    rig.wait_until_committed();
    rig.assert_ids(0..10);
}

#[test]
#[ignore = "writes tests/golden; see docs/releasing.md"]
fn record_golden_files() {
    let old = previous();
    let version = Command::new(&old).arg("--version").output().unwrap().stdout;
    let version = String::from_utf8(version).unwrap();
    let folder = golden::folder().join(version.split_whitespace().last().unwrap());
    fs::create_dir_all(&folder).unwrap();
    let write = |name: &str, lines: Vec<String>| {
        fs::write(folder.join(name), lines.join("\n") + "\n").unwrap();
    };
    let settled = |rig: &Rig| {
        catch_up(rig, &old);
        markers(rig)
    };

    let (mut rig, dead) = busy_rig("golden", 1);
    let mut all = settled(&rig);
    let bad = Message::new("{").key("k").header("trace", "t");
    rig.topic
        .produce([event(0), bad, Message::new(r#"{"id":"two"}"#)]);
    all.extend(settled(&rig));
    rig.topic.produce([event(3), Message::new("[")]);
    all.extend(crash(&rig, &old, Fault::during_load(Effect::Hold)));
    all.extend(crash(&rig, &old, Fault::after(Call::Commit, Effect::Hold)));
    rig.edit(json!({"replay": {"token": "fix-prices", "offsets": {"0": 3}}}));
    all.extend(crash(&rig, &old, Fault::before(Call::Abort, Effect::Hold)));
    let marker = settled(&rig).remove(0);
    rig.group.set_offset(&rig.topic, 0, 50, &marker);
    all.extend(settled(&rig));

    let mut backfill = Rig::new("golden", 1);
    backfill.produce(0..10);
    backfill.edit(json!({"source": {"endOffsets": {"0": 8}}, "errors": {"skip": [{"partition": 0, "from": 2}]}}));
    all.extend(settled(&backfill));
    write("markers.jsonl", all);

    let letter = |letter: &kit::Record| {
        let text =
            |bytes: &Option<Vec<u8>>| bytes.clone().map(|bytes| String::from_utf8(bytes).unwrap());
        let headers: Vec<_> = letter
            .headers
            .iter()
            .map(|(name, value)| (name, text(value)))
            .collect();
        json!({"key": text(&letter.key), "value": text(&letter.value), "headers": headers})
            .to_string()
    };
    write(
        "letters.jsonl",
        dead.read()[..2].iter().map(letter).collect(),
    );

    let rig = Rig::new("golden", 1);
    let operator = operator();
    catch_up(&rig, &old);
    rig.topic.produce([event(0), Message::new("{")]);
    let (mut loader, _mounts) = pod(&old, &config(&rig), &operator);
    let heard = |part: &str| {
        let mut bodies = operator.requests().into_iter().map(|request| request.body);
        bodies.find(|body| body.contains(part))
    };
    eventually("a halt", PATIENCE, || heard("BadRow"));
    loader.signal(Signal::Term);
    loader.wait(PATIENCE);
    let kinds = ["\"version\"", "\"wanted\":1", "BadRow", "\"leaving\":true"];
    write(
        "heartbeats.jsonl",
        kinds.map(|part| heard(part).unwrap()).into(),
    );
}
