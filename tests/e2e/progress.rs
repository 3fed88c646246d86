//! A job's offsets, when Kafka, the warehouse or another consumer makes them unreliable.
//!
//! Where status names an edit, the test makes it from the message's own words.

use std::{
    process::Command,
    time::{Duration, SystemTime},
};

use kit::{PATIENCE, Process, Signal, eventually};
use serde_json::{Value, json};

use crate::harness::{Fixture, Job, api::text, message};

/// Each "set a.b: VALUE" or "add to a.b: VALUE" in a message, as a patch of the spec; or the patch at its end.
fn edits_named_in(message: &str) -> Vec<Value> {
    if let Some((_, patch)) = message.split_once("add to the spec: ") {
        return vec![serde_saphyr::from_str(patch).unwrap()];
    }
    let edit = |rest: &str| {
        let (field, rest) = rest.split_once(": ")?;
        let (outer, inner) = field.split_once('.').filter(|_| !field.contains(' '))?;
        let value = if rest.starts_with('[') {
            rest.split_inclusive(']').next()?
        } else {
            rest.split(' ').next()?
        };
        Some(json!({outer: {inner: serde_saphyr::from_str::<Value>(value).ok()?}}))
    };
    let message = message.replace("Set ", "set ").replace("add to ", "set ");
    let edits: Vec<_> = message.split("set ").filter_map(edit).collect();
    assert!(!edits.is_empty(), "no edit is named in: {message}");
    edits
}

/// Waits until these partitions and no others are halted, while the job stays Ready. Returns the messages.
#[track_caller]
fn wait_halted(job: &Job, reason: &str, partitions: &[i32]) -> Vec<String> {
    let halt = |partition| json!({"partition": partition, "reason": reason});
    let halted: Vec<_> = partitions.iter().map(halt).collect();
    let status = job.wait_status(json!({ "halted": halted }));
    job.wait_condition("Degraded", "True", reason);
    job.wait_event("Warning", reason);
    job.wait_ready();
    let halts = status["halted"].as_array().unwrap().iter();
    halts.map(|halt| text(&halt["message"]).into()).collect()
}

#[track_caller]
fn wait_unhalted(job: &Job) {
    job.wait_condition("Degraded", "False", "NoPartitionHalted");
    job.wait_status(json!({"halted": null, "lag": {"messages": 0}}));
}

/// Suspended, with ids 0 to 9 loaded from partition 0, and 10 to 19 from partition 1.
fn loaded_and_suspended(fixture: &Fixture, partitions: i32) -> Job<'_> {
    let job = fixture.job("orders", partitions, json!({}));
    job.produce_to(0, 0..10);
    job.produce_to(1, 10..20);
    job.wait_rows(0..20);
    job.suspend();
    job
}

#[test]
fn offsets_that_expired_are_not_taken_for_a_first_start() {
    let fixture = Fixture::new("expired");
    let job = loaded_and_suspended(&fixture, 2);
    job.group().delete();
    job.produce(20..30);
    job.wait_condition("Lagging", "Unknown", "LagUnknown");

    job.edit(json!({"suspend": false}));
    let message = job.wait_stalled("OffsetsMissing");
    assert!(
        message.contains("[0, 1]") && message.contains("source.startOffsets"),
        "{message}"
    );
    assert!(job.pods().is_empty() && job.group().offsets(&job.topic()).is_empty());

    job.delete();
    job.apply(json!({"source": {"startOffsets": {"0": 10, "1": 10}}}));
    job.wait_rows(0..30);
}

#[test]
fn an_offset_that_was_reset_halts_its_partition_until_the_spec_agrees() {
    let fixture = Fixture::new("reset");
    let job = loaded_and_suspended(&fixture, 2);
    job.produce_to(0, -5..0);
    job.produce_to(0, 30..40);
    job.produce_to(1, 20..30);
    job.group().set_offset(&job.topic(), 0, 15, "");

    job.edit(json!({"suspend": false}));
    let halts = wait_halted(&job, "OffsetReset", &[0]);
    job.wait_rows_so_far(0..30);
    job.edit(edits_named_in(&halts[0]).remove(0));
    job.wait_rows(0..40);
    wait_unhalted(&job);
}

#[test]
fn a_recreated_topic_stalls_the_job_or_restarts_it_as_the_spec_says() {
    let fixture = Fixture::new("recreated");
    let job = fixture.job("orders", 1, json!({}));
    job.produce(0..20);
    job.wait_rows(0..20);

    // Long enough for the old offset to look valid.
    job.topic().delete();
    job.create_topic(1);
    job.produce(20..70);
    let message = job.wait_stalled("TopicRecreated");
    job.wait_pods(0);
    job.wait_rows_so_far(0..20);
    job.edit(edits_named_in(&message).remove(0));
    job.wait_rows(0..70);

    // This time with no one's help, and with fewer messages in more partitions.
    job.topic().delete();
    job.create_topic(2);
    job.produce(70..75);
    job.wait_rows(0..75);
    job.wait_status(json!({"start": {"partitions": 2}, "lag": {"messages": 0, "stale": null}}));
    job.wait_ready();
}

#[test]
fn retention_is_warned_of_and_then_halts_with_the_range_that_it_took() {
    let fixture = Fixture::new("retention");
    let job = fixture.draft("orders");
    job.create_topic(2);
    job.topic().configure(&[("retention.ms", "36000000")]);
    job.create_table();
    job.apply(json!({"maxLag": "5s"}));
    job.produce_to(0, 0..10);
    job.wait_rows(0..10);
    job.suspend();
    job.wait_condition("RetentionAtRisk", "False", "AheadOfRetention");

    // Kafka expires messages by their own timestamps, however lately they came.
    let sent = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap()
        .checked_sub(Duration::from_hours(9))
        .unwrap();
    let old = |id| message(id).timestamp(sent.as_millis() as i64);
    job.topic().produce((-30..0).map(|id| old(id).partition(0)));
    let warning = job.wait_condition("RetentionAtRisk", "True", "RetentionTimeNear");
    assert!(warning.contains("keeps messages for 10h"), "{warning}");
    job.wait_event("Warning", "RetentionTimeNear");

    job.produce_to(1, 10..20);
    job.produce_to(0, 20..30);
    job.topic().delete_records_before(0, 40);
    job.wait_condition("RetentionAtRisk", "True", "RetentionOvertook");
    job.edit(json!({"suspend": false}));
    let halts = wait_halted(&job, "MessagesLost", &[0]);
    job.wait_rows_so_far(0..20);

    let edit = edits_named_in(&halts[0]).remove(0);
    let skip = &edit["errors"]["skip"];
    let id = text(&skip[0]["topicId"]);
    assert_eq!(
        *skip,
        json!([{"partition": 0, "from": 10, "to": 39, "topicId": id}])
    );
    job.edit(edit);
    job.wait_rows(0..30);
    wait_unhalted(&job);
    job.wait_status(json!({"leftOut": {"lost": 30}}));
    job.wait_event("Warning", "LostMessagesSkipped");
    job.wait_condition("RetentionAtRisk", "False", "AheadOfRetention");
}

#[test]
fn a_range_in_doubt_is_named_with_an_edit_for_each_outcome() {
    let fixture = Fixture::new("doubt");
    let job = loaded_and_suspended(&fixture, 3);
    job.produce_to(2, 20..30);
    job.produce_to(1, 30..40);
    job.produce_to(0, 40..50);

    // What a crash leaves between writing the commit intent and committing the offsets, under labels that the warehouse does not know.
    let topic = job.topic();
    let group = job.group();
    for (partition, start, label) in [(0, 0, "rl_committed_1"), (1, 10, "rl_aborted_1")] {
        let stored = &group.offsets(&topic)[&partition];
        let mut marker: Value = serde_json::from_str(&stored.metadata).unwrap();
        marker["pending"] =
            json!({"label": label, "txn": 900_000_000 + start, "end": start + 10, "rows": 10});
        // The version comes first in a marker.
        let version = marker
            .as_object_mut()
            .unwrap()
            .remove("routineload")
            .unwrap();
        let metadata = format!(r#"{{"routineload":{version},{}"#, &marker.to_string()[1..]);
        group.set_offset(&topic, partition, start, &metadata);
    }

    job.edit(json!({"suspend": false}));
    let halts = wait_halted(&job, "RangeInDoubt", &[0, 1]);
    assert!(
        halts[1].contains("partition 1 offsets 10 to 19"),
        "{}",
        halts[1]
    );
    job.wait_rows_so_far(0..30);

    let answer = |halt: usize, choice: usize| {
        edits_named_in(&halts[halt])[choice]["recovery"]["batches"][0].take()
    };
    let answers = json!([answer(0, 0), answer(1, 1)]);
    assert_eq!(
        answers,
        json!([
            {"label": "rl_committed_1", "outcome": "Committed"},
            {"label": "rl_aborted_1", "outcome": "Aborted"},
        ])
    );
    job.edit(json!({"recovery": {"batches": answers}}));
    job.wait_rows(0..50);
    wait_unhalted(&job);
}

#[test]
fn a_group_serves_one_job_and_one_table() {
    let fixture = Fixture::new("two-jobs");
    let first = fixture.job("orders", 1, json!({}));
    first.produce(0..10);
    first.wait_rows(0..10);
    let pods = first.wait_pods(1);
    let source = json!({"topic": first.topic_name(), "groupId": first.status()["groupId"]});

    let renamed = fixture.draft("renamed");
    let other = fixture.draft("other");
    other.create_table();
    other.apply(json!({ "source": source }));
    let message = other.wait_stalled("GroupInUse");
    assert!(
        message.contains(&format!("job {}/orders", fixture.namespace)),
        "{message}"
    );
    assert_eq!(first.wait_pods(1), pods);

    first.delete();
    other.wait_stalled("GroupHasOtherDestination");
    assert!(other.pods().is_empty());

    other.delete();
    renamed.apply(json!({"source": source, "target": {"table": "orders"}}));
    first.produce(10..20);
    renamed.wait_ready();
    first.wait_rows(0..20);
    assert_eq!(other.ids(), [0; 0]);
}

#[test]
fn a_job_waits_while_another_installation_is_in_its_group() {
    let fixture = Fixture::new("two-sites");
    let job = fixture.draft("orders");
    job.create_topic(1);
    job.create_table();
    let manifests = [
        fixture.target_manifest(json!({})),
        fixture.credentials_manifest(kit::Manifest::PASSWORD),
        job.manifest(json!({})),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, manifests.map(|m| m.to_string()).join("\n---\n")).unwrap();
    // Too few open files to load with, unless it raises its own limit as the operator must.
    let mut command = Command::new("prlimit");
    command.args(["--nofile=12:", env!("CARGO_BIN_EXE_routineload")]);
    let mut elsewhere = Process::spawn("run", command.args(["run", "-f"]).arg(file.path()));
    job.produce(0..10);
    eventually("the other to load", PATIENCE, || job.ids().len() == 10);

    job.apply(json!({}));
    job.wait_stalled("GroupInUse");
    assert!(job.pods().is_empty());

    elsewhere.signal(Signal::Term);
    assert!(elsewhere.wait(PATIENCE).success());
    job.produce(10..20);
    job.wait_ready();
    job.wait_rows(0..20);
}
