//! `routineload redrive`, which loads dead letters into the table.

use super::*;
use crate::harness::{Ended, assert_mentions};

#[track_caller]
fn redrive(rig: &Rig, flags: &[&str]) -> String {
    let ended = rig.command(&[&["redrive"], flags].concat());
    assert_eq!(ended.code, Some(0), "{}", ended.stderr);
    ended.stdout
}

#[track_caller]
fn refusal(rig: &Rig) -> String {
    let ended = rig.command(&["redrive"]);
    assert_eq!(ended.code, Some(1), "{}", ended.stdout);
    ended.stderr
}

#[test]
fn each_fix_loads_its_dead_letters_once_and_the_rest_stay_in_the_dlq() {
    let mut rig = rig("redrive", 1);
    let dead = add_dead_letter_topic(&mut rig);
    rig.edit(json!({"metadataColumns": {"partition": "_partition", "offset": "_offset"}}));
    rig.topic
        .produce([row(0), dated(1, 2099), broken(2), dated(3, 1970), row(4)]);
    rig.catch_up();
    let ids = identities(&dead);

    add_partition(&rig, 2099);
    assert_mentions(&redrive(&rig, &["--dry-run"]), &["3 to load"]);
    rig.assert_ids([0, 4]);
    assert_mentions(&redrive(&rig, &[]), &["1 loaded", "2 still bad"]);
    assert_mentions(&redrive(&rig, &[]), &["0 loaded", "2 still bad"]);
    add_partition(&rig, 1970);
    assert_mentions(&redrive(&rig, &[]), &["1 loaded", "1 still bad"]);

    let rows = rig
        .warehouse
        .lines("SELECT id, _partition, _offset FROM shop.events ORDER BY id");
    assert_eq!(rows, ["0|0|0", "1|0|1", "3|0|3", "4|0|4"]);
    assert_eq!(identities(&dead), ids);
}

#[test]
fn a_dead_letter_whose_row_a_later_attempt_loaded_is_left_out() {
    let mut rig = rig("redrive-void", 1);
    let dead = add_dead_letter_topic(&mut rig);
    rig.topic.produce([row(0), dated(1, 2099), dated(2, 1970)]);
    crash_before_commit(&rig, "run");
    add_partition(&rig, 2099);
    assert_mentions(&redrive(&rig, &[]), &["0 loaded", "2 wait"]);

    rig.catch_up();
    assert_eq!((rig.ids(), offsets(&dead)), (vec![0, 1], vec![1, 2, 2]));
    add_partition(&rig, 1970);
    assert_mentions(&redrive(&rig, &[]), &["1 loaded", "2 left out"]);
    rig.assert_ids(0..3);
}

#[test]
fn a_replay_supersedes_the_dead_letters_of_the_messages_that_it_reads_again() {
    let mut rig = rig("redrive-replay", 1);
    add_dead_letter_topic(&mut rig);
    rig.edit(json!({"metadataColumns": {"partition": "_partition", "offset": "_offset"}}));
    rig.topic
        .produce([dated(0, 2099), row(1), dated(2, 2099), dated(3, 1970)]);
    rig.catch_up();
    assert_mentions(&redrive(&rig, &[]), &["3 still bad"]);

    add_partition(&rig, 2099);
    rig.edit(json!({"replay": {"token": "1", "offsets": {"0": 2}}}));
    rig.catch_up();
    rig.assert_ids([1, 2]);
    assert_eq!(rig.command(&["audit"]).code, Some(0));

    add_partition(&rig, 1970);
    assert_mentions(&redrive(&rig, &[]), &["2 loaded", "2 left out"]);
    rig.assert_ids(0..4);
}

#[test]
fn a_failed_attempts_dead_letter_does_not_count_because_another_topic_has_its_number() {
    let mut rig = rig("redrive-moved", 1);
    let old = add_dead_letter_topic(&mut rig);
    rig.topic.produce([row(0), dated(1, 2099), dated(2, 1970)]);
    crash_before_commit(&rig, "run");
    add_partition(&rig, 2099);
    add_dead_letter_topic(&mut rig);
    rig.catch_up();

    rig.edit(json!({"errors": {"deadLetterTopic": old.name()}}));
    assert_mentions(&refusal(&rig), &["2 letters", "--unconfirmed"]);
    rig.assert_ids(0..2);
}

#[test]
fn a_redrive_that_crashes_loses_and_doubles_nothing() {
    let mut rig = rig("redrive-crash", 2);
    add_dead_letter_topic(&mut rig);
    let years = [2026, 2026, 2099, 1970, 2099];
    rig.topic
        .produce((0..50).map(|id| dated(id, years[id as usize % 5])));
    rig.catch_up();
    add_partition(&rig, 2099);
    crash_before_commit(&rig, "redrive");

    add_partition(&rig, 1970);
    redrive(&rig, &[]);
    rig.assert_ids(0..50);
    assert_mentions(&redrive(&rig, &[]), &["0 loaded"]);
    rig.assert_ids(0..50);
}

#[test]
fn redrives_side_by_side_load_each_dead_letter_once() {
    let mut rig = rig("redrive-twice", 2);
    add_dead_letter_topic(&mut rig);
    rig.topic
        .produce((0..60).map(|id| dated(id, [2026, 2026, 2099][id as usize % 3])));
    rig.catch_up();
    add_partition(&rig, 2099);
    for process in [rig.spawn(&["redrive"]), rig.spawn(&["redrive"])] {
        let ended = Ended::of(process);
        assert_eq!(ended.code, Some(0), "{}", ended.stderr);
    }
    rig.assert_ids(0..60);
}

#[test]
fn old_dead_letters_wait_for_the_time_of_the_last_redrive() {
    let mut rig = rig("redrive-old", 1);
    let dead = add_dead_letter_topic(&mut rig);
    dead.configure(&[("retention.ms", "-1")]);
    rig.topic.produce([row(0), dated(1, 2099), dated(2, 2099)]);
    rig.catch_up();
    add_partition(&rig, 2099);
    // The same dead letters, as if written on the 1st and 3rd of January 2020.
    let dead_letters = dead.read();
    dead.delete_records_before(0, 2);
    dead.produce(
        dead_letters
            .iter()
            .zip([1_577_840_000_000, 1_578_010_000_000])
            .map(|(dead_letter, at)| {
                let copy = Message::new(dead_letter.text()).partition(0).timestamp(at);
                dead_letter
                    .headers
                    .iter()
                    .fold(copy, |copy, (name, value)| {
                        copy.header(name, value.clone().unwrap())
                    })
            }),
    );

    assert_mentions(&refusal(&rig), &["--since 2020-01-01T"]);
    redrive(&rig, &["--since", "2020-01-02T00:00:00Z"]);
    assert_mentions(&redrive(&rig, &[]), &["0 loaded"]);
    rig.assert_ids([0, 2]);
}

#[test]
fn only_the_jobs_own_dead_letters_are_loaded_from_a_shared_topic() {
    let mut ours = rig("redrive-ours", 1);
    let mut theirs = rig("redrive-theirs", 1);
    let dead = add_dead_letter_topic(&mut ours);
    theirs.edit(json!({"errors": ours.manifest.job["spec"]["errors"]}));
    dead.produce([row(7)]);
    for (rig, id) in [(&ours, 1), (&theirs, 2)] {
        rig.topic.produce([row(0), dated(id, 2099)]);
        rig.catch_up();
    }
    add_partition(&ours, 2099);
    redrive(&ours, &[]);
    ours.assert_ids([0, 1]);
}

#[test]
fn redrive_asks_before_it_could_overwrite_or_double_a_row() {
    let table = "(id BIGINT NOT NULL, qty INT) UNIQUE KEY (id)";
    let mut rig = Rig::with_table("redrive-asks", 1, table);
    assert_mentions(&refusal(&rig), &["errors.deadLetterTopic"]);
    add_dead_letter_topic(&mut rig);
    rig.topic
        .produce([Message::new(r#"{"id":1,"qty":"many"}"#)]);
    rig.catch_up();
    rig.edit(json!({"load": {"strictMode": false}}));

    rig.group.delete();
    assert_mentions(&refusal(&rig), &["--unconfirmed"]);
    let ended = rig.command(&["redrive", "--unconfirmed", "load"]);
    assert_mentions(&ended.stderr, &["--overwrite"]);
    rig.assert_ids([]);
    redrive(&rig, &["--unconfirmed", "load", "--overwrite"]);
    rig.assert_ids([1]);
}
