//! A new job that would load another's rows again.

use kit::{PATIENCE, eventually};
use serde_json::{Value, json};

use crate::harness::{
    Fixture,
    api::{self, merged, text},
};

#[test]
fn a_copy_and_a_rename_wait_until_they_start_where_the_old_job_stopped() {
    let fixture = Fixture::new("duplicate");
    let old = fixture.job("orders", 2, json!({}));
    old.produce(0..10);
    old.wait_rows(0..10);
    let group = old.status()["groupId"].take();
    let like_old = |spec: Value| {
        let same = json!({"source": {"topic": old.topic_name()}, "target": {"table": "orders"}});
        merged(same, spec)
    };

    let new = fixture.draft("renamed");
    let other_rows = fixture.draft("other-rows");
    new.apply(like_old(json!({})));
    other_rows.apply(like_old(json!({"where": "id < 0"})));
    let message = new.wait_stalled("DuplicateJob");
    assert!(
        message.contains("/orders, with consumer group"),
        "{message}"
    );
    other_rows.wait_ready();

    old.delete();
    new.wait("the group that was left behind", |status| {
        let message = text(&status["conditions"][0]["message"]);
        message.starts_with(&format!("a job with consumer group {} ", text(&group)))
    });
    assert!(new.pods().is_empty() && new.group().offsets(&old.topic()).is_empty());

    eventually("the old pod to go", PATIENCE, || old.pods().is_empty());
    old.produce(10..20);
    new.edit(json!({"source": {"startFromGroup": group}}));
    new.wait_ready();
    new.wait_status(json!({"lag": {"messages": 0}, "warnings": null}));
    old.wait_rows_so_far(0..20);
}

#[test]
fn a_rename_that_keeps_the_group_keeps_the_position_and_the_dead_letters() {
    let fixture = Fixture::new("same-group");
    let dead = crate::harness::kafka().topic("dead", 1);
    let errors = json!({"errors": {"onBadRow": "DeadLetter", "deadLetterTopic": dead.name()}});
    let old = fixture.job("orders", 1, errors.clone());
    old.topic().produce([kit::Message::new("{")]);
    old.produce(0..10);
    old.wait_rows(0..10);

    let new = fixture.draft("renamed");
    let same = json!({"source": {"topic": old.topic_name()}, "target": {"table": "orders"}});
    new.apply(merged(same, errors));
    let message = new.wait_stalled("DuplicateJob");
    let (_, advice) = message.split_once("source.groupId: ").expect(&message);
    new.edit(json!({"source": {"groupId": advice.split(' ').next()}}));
    old.produce(10..20);
    old.delete();
    old.produce(20..30);
    new.wait_ready();
    new.wait_status(
        json!({"lag": {"messages": 0}, "leftOut": {"deadLettered": 1}, "warnings": null}),
    );
    old.wait_rows_so_far(0..30);
}

#[test]
fn a_job_that_is_resumed_beside_its_replacement_warns_on_both() {
    let fixture = Fixture::new("resumed");
    let old = fixture.job("orders", 1, json!({}));
    old.produce(0..10);
    old.wait_rows(0..10);
    old.suspend();
    let new = fixture.draft("renamed");
    let source = json!({"topic": old.topic_name(), "startFromGroup": old.status()["groupId"]});
    new.apply(json!({"source": source, "target": {"table": "orders"}}));
    new.wait_status(json!({"diagnosis": {"verdict": "Healthy"}}));

    old.edit(json!({"suspend": false}));
    for (job, other) in [(&old, &new), (&new, &old)] {
        let warning = job.wait_condition("DataAtRisk", "True", "OverlappingJob");
        assert!(warning.contains(&format!("/{} ", other.name)), "{warning}");
    }
}

#[test]
fn a_job_that_restarts_on_a_new_topic_cannot_be_pointed_at_other_brokers() {
    let fixture = Fixture::new("mirror");
    let job = fixture.job(
        "orders",
        1,
        json!({"errors": {"onTopicRecreated": "Restart"}}),
    );
    job.wait_ready();
    job.suspend();
    let moved = |policy| {
        let source = json!({"brokers": ["127.0.0.1:1"]});
        let spec =
            json!({"suspend": true, "source": source, "errors": {"onTopicRecreated": policy}});
        api::try_apply(&job.manifest(spec))
    };
    let refusal = moved("Restart").unwrap_err().message;
    assert!(refusal.contains("mirror"), "{refusal}");
    moved("Halt").unwrap();
}

#[test]
fn a_backfill_says_that_it_overlaps_and_waits_if_it_would_only_repeat() {
    let fixture = Fixture::new("overlap");
    let live = fixture.draft("orders");
    live.create_topic(1);
    live.create_table();
    live.produce(0..20);
    live.apply(json!({"source": {"startOffsets": {"0": 10}}}));
    live.wait_rows(10..20);
    let backfill = |name, start: i64, end: i64| {
        let job = fixture.draft(name);
        let source = json!({"topic": live.topic_name(), "startOffsets": {"0": start}, "endOffsets": {"0": end}});
        job.apply(json!({"source": source, "target": {"table": "orders"}}));
        job
    };

    let across = backfill("across", 0, 12);
    let within = backfill("within", 18, 20);
    let warning = across.wait_condition("DataAtRisk", "True", "OverlappingJob");
    assert!(warning.contains("offsets 10 to 11"), "{warning}");
    let message = within.wait_stalled("DuplicateJob");
    assert!(message.contains("offsets 18 to 19"), "{message}");
    within.edit(json!({"source": {"allowDuplicateRows": true}}));
    for job in [across, within] {
        job.wait_status(json!({"phase": "Completed"}));
    }
    let mut expected: Vec<_> = (0..20).chain([10, 11, 18, 19]).collect();
    expected.sort_unstable();
    assert_eq!(live.ids(), expected);
}
