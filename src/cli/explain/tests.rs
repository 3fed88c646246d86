//! Tests of `explain`'s text and JSON output, and of its argument.

use serde_json::{Value, json};

use super::*;

fn job(name: &str, status: Value) -> RoutineLoadJob {
    let written = json!({"subresource": "status", "time": "2026-01-01T00:00:00Z"});
    let mut job = json!({
    "apiVersion": "routineload.dev/v1alpha1",
    "kind": "RoutineLoadJob",
    "metadata": {"name": name, "namespace": "shop", "generation": 2, "managedFields": [written]},
    "spec": {
        "source": {"brokers": ["kafka:9092"], "topic": name},
        "target": {"name": "analytics", "database": "d", "table": "t", "secretRef": {"name": "s"}},
    },
    });
    job["status"] = status;
    serde_json::from_value(job).unwrap()
}

fn orders() -> RoutineLoadJob {
    let status = json!({
        "observedGeneration": 2,
        "concurrency": {"current": 3, "target": 3, "limitedBy": "Desired", "partitions": 12, "desired": 3, "cap": 5},
        "lag": {"messages": 1_200_000, "seconds": 95},
        "positions": [
            {"partition": 0, "offset": 70, "endOffset": 1_200_070, "lag": 1_200_000, "lagSeconds": 95, "lastCommit": "2026-01-01T00:00:02Z",
             "leftOut": {"skipped": 0, "deadLettered": 3, "lost": 0}},
            {"partition": 1, "offset": 9, "endOffset": 9, "lag": 0, "lagSeconds": 0},
        ],
        "loaded": {"rows": 1, "since": "2025-12-31T00:00:00Z"},
        "leftOut": {"skipped": 0, "deadLettered": 3, "lost": 0},
        "rejects": [{"partition": 0, "offset": 61, "reason": "invalid JSON at byte 1"}],
        "slots": {"inUse": 2, "limit": 6, "waiting": 4, "meanUse": 2.1, "lastGrant": "MostUrgent"},
        "diagnosis": {"verdict": "WaitingForSlots", "message": "It waits for slots."},
        "activity": {
            "batches": 10, "messages": 900_000, "rows": 899_000, "bytes": 1 << 30,
            "closedBy": {"bytes": 2, "interval": 7},
            "failures": {"WarehouseBusy": 1},
            "millisecondsPerBatch": {"slot": 6000, "kafka": 500, "encode": 1000, "warehouse": 2000, "commit": 500},
        },
    });
    job("orders", status)
}

fn target() -> LoadTarget {
    let target = json!({
        "apiVersion": "routineload.dev/v1alpha1",
        "kind": "LoadTarget",
        "metadata": {"name": "analytics", "generation": 1},
        "spec": {"frontends": ["http://fe:8030"]},
        "status": {"observedGeneration": 1, "pool": {
            "size": 6, "inUse": 6, "waiting": 4, "guaranteedShare": 1.5, "message": "At slots.maxPerBackend.",
            "shares": [
                {"job": "shop/orders", "priority": 10, "inUse": 2, "limit": 6, "waiting": 4, "meanUse": 2.1},
                {"job": "web/clicks", "priority": 50, "inUse": 4, "limit": 4, "meanUse": 3.8},
            ],
            "backends": [
                {"address": "be0:8040", "alive": true, "cpuPercent": 40, "compactionScore": 12, "loadMilliseconds": 900},
                {"address": "be1:8040", "alive": false},
            ],
        }},
    });
    serde_json::from_value(target).unwrap()
}

fn rendered(explanation: &Explanation) -> String {
    text::render(explanation, "2026-01-01T00:00:07Z".parse().unwrap())
}

fn explained(job: RoutineLoadJob, target: Option<LoadTarget>) -> Explanation {
    explain_job(job, target, BTreeSet::new(), running())
}

fn running() -> Operator {
    Operator::Running { pod: "op-1".into() }
}

#[test]
fn a_job_shows_its_verdict_what_closed_its_batches_and_where_their_time_went() {
    let expected = "\
Job         shop/orders, loading into analytics
Operator    running, as pod op-1
Status      last changed 7s ago
Verdict     WaitingForSlots
            It waits for slots.
Lag         1.2M messages, the oldest 95s old
Loaded      1 row since 2025-12-31T00:00:00Z; last commit 5s ago
Left out    0 skipped, 3 dead-lettered, 0 lost to retention
Bad row     partition 0 offset 61: invalid JSON at byte 1
            See it: routineload peek orders -n shop --partition 0 --offset 61
Pods        3 present, 3 wanted, limited by Desired (partitions 12, desired 3, alive backends -, cap
            5)
Slots       2 in use, at most 6, 2.10 on average; waits for 4 more; last grant: MostUrgent
Pool        6 of 6 slots in use; jobs wait for 4 more
Shared with web/clicks (3.8)

Batches     the last 10 read 900k messages, 1.0 GiB, and loaded 899k rows
Closed by   interval 7, bytes 2
Failed      WarehouseBusy 1
Slot wait   6000 ms before a batch began
Time        4000 ms a batch
            waiting for Kafka           500 ms   12%  ####
            encoding rows              1000 ms   25%  ########
            waiting for the backend    2000 ms   50%  ###############
            committing                  500 ms   12%  ####

PARTITION   NEXT-OFFSET   END-OFFSET   LAG       OLDEST   LAST-COMMIT   SKIPPED   DEAD-LETTERED
0           70            1200070      1200000   95s      5s ago        0         3
1           9             9            0         -        -             0         0
";
    assert_eq!(rendered(&explained(orders(), Some(target()))), expected);
}

#[test]
fn a_target_shows_each_share_and_also_the_jobs_that_have_none() {
    let stalled = json!({"diagnosis": {"verdict": "Stalled", "message": ""}});
    let jobs = vec![job("carts", stalled), orders()];
    let expected = "\
Target      analytics
Operator    running, as pod op-1
Pool        6 of 6 slots in use; jobs wait for 4 more
            At slots.maxPerBackend.
Guaranteed  1.5 slots a job, on average

JOB           PRIORITY   IN-USE   LIMIT   WAITING   MEAN-USE   LAG   VERDICT
shop/orders   10         2        6       4         2.10       95s   WaitingForSlots
web/clicks    50         4        4       0         3.80       -     -
shop/carts    10         -        -       -         -          -     Stalled

BACKEND    STATE   CPU   DISK   COMPACTION   LOAD-TIME
be0:8040   alive   40%   -      12           900 ms
be1:8040   dead    -     -      -            -
";
    assert_eq!(
        rendered(&explain_target(target(), Some(jobs), running())),
        expected
    );
}

#[test]
fn json_has_the_fields_of_status_at_its_top() {
    let json = serde_json::to_value(explained(orders(), Some(target()))).unwrap();
    assert_eq!(json["kind"], "RoutineLoadJob");
    assert_eq!(json["diagnosis"]["verdict"], "WaitingForSlots");
    assert_eq!(json["statusWrittenAt"], "2026-01-01T00:00:00Z");
    assert_eq!(json["pool"]["size"], 6);
    let json =
        serde_json::to_value(explain_target(target(), Some(vec![orders()]), running())).unwrap();
    assert_eq!(json["pool"]["shares"][1]["job"], "web/clicks");
    assert_eq!(json["jobStates"][0]["lag"]["seconds"], 95);
}

#[test]
fn a_missing_or_outdated_status_is_pointed_out() {
    for (status, words) in [
        (Value::Null, "none yet"),
        (json!({"observedGeneration": -1}), "none yet"),
        (json!({"observedGeneration": 1}), "before the last edit"),
    ] {
        assert!(rendered(&explained(job("orders", status), None)).contains(words));
    }
}

#[test]
fn warnings_and_unknown_fields_are_shown_whatever_the_verdict() {
    let time = "2026-01-01T00:00:00Z";
    let status = json!({
        "observedGeneration": 2,
        "diagnosis": {"verdict": "Suspended", "message": "The job is suspended."},
        "warnings": [{"id": "TableRecreated:7", "reason": "TableRecreated", "message": "Rows are gone.", "since": time}],
        "unknownFields": [{"name": "nick", "table": "t", "partition": 1, "offset": 40, "firstSeen": time, "accepted": true}],
    });
    let expected = "\
Warning     TableRecreated:7: Rows are gone.
            To accept a warning, add its id to spec.acceptWarnings.
No column   nick (accepted), first seen at partition 1 offset 40, 2026-01-01T00:00:00Z
";
    let rendered = rendered(&explained(job("orders", status), None));
    assert!(rendered.ends_with(expected), "{rendered}");
}

#[test]
fn control_characters_in_quoted_text_are_removed() {
    let halt = json!({"partition": 1, "reason": "BadRow", "message": "a\u{1b}[2Jb"});
    let rendered = rendered(&explained(job("orders", json!({"halted": [halt]})), None));
    assert!(
        rendered.contains("partition 1, BadRow: a [2Jb"),
        "{rendered}"
    );
}

#[test]
fn advice_that_several_halts_share_is_given_once() {
    let halt = |partition: i32| json!({"partition": partition, "reason": "BadRow", "message": format!("It is bad. Fix it. Or skip {partition}.")});
    let rendered = rendered(&explained(
        job("orders", json!({"halted": [halt(0), halt(1)]})),
        None,
    ));
    assert!(rendered.contains("partition 0, BadRow: It is bad. Fix it. Or skip 0."));
    assert!(rendered.contains("partition 1, BadRow: It is bad. See the advice above. Or skip 1."));
}

#[test]
fn a_halt_is_told_once_with_its_snippet_on_one_line_and_the_command_that_shows_it() {
    let entry = r#"spec: {errors: {skip: [{topic: "changes", partition: 1, from: 1200, to: 1200, topicId: "AAAAAAAAAAAAAAAAAAAAAQ"}]}}"#;
    let message =
        format!("partition 1 offset 1200 cannot be loaded: it is bad. To go on, add to {entry}");
    let problem = json!({"table": "it's", "topic": "changes", "partition": 1, "reason": "BadRow", "message": message});
    let status = json!({
        "diagnosis": {"verdict": "HaltedOnData", "message": format!("BadRow: {message}")},
        "halted": [{"topic": "changes", "partition": 1, "reason": "BadRow", "message": message}],
        "tables": {"total": 1, "loading": 0, "lagging": 0, "stopped": 1, "topics": 1, "ignoredTopics": 0, "attention": [problem]},
    });
    let rendered = rendered(&explained(job("all", status), None));
    assert_eq!(
        rendered.matches("cannot be loaded").count(),
        1,
        "{rendered}"
    );
    assert!(rendered.contains(entry), "{rendered}");
    let peek = r"routineload peek all -n shop --topic=changes --partition 1 --table='it'\''s'";
    assert!(rendered.contains(peek), "{rendered}");
}

#[test]
fn the_operator_runs_while_its_lease_is_renewed_and_without_it_no_job_reads_healthy() {
    let lease = |holder: Option<&str>, second: u8| {
        let renewed = format!("2026-01-01T00:00:{second:02}.000000Z");
        serde_json::from_value(json!({"holderIdentity": holder, "renewTime": renewed})).unwrap()
    };
    let now = "2026-01-01T00:00:40Z".parse().unwrap();
    let judge = |first, second| Operator::judge("ops", &first, &second, now);
    let pod = Some("op-1");
    assert_eq!(judge(lease(pod, 39), lease(pod, 39)), running());
    assert_eq!(judge(lease(pod, 1), lease(pod, 3)), running());
    assert!(judge(lease(None, 39), lease(None, 39)).is_down());
    let down = judge(lease(pod, 1), lease(pod, 1));

    let healthy = json!({"observedGeneration": 2, "diagnosis": {"verdict": "Healthy", "message": "It keeps up."}});
    let rendered = rendered(&explain_job(
        job("orders", healthy),
        None,
        BTreeSet::new(),
        down,
    ));
    assert!(
        rendered.contains("NOT RUNNING, last seen 6s ago"),
        "{rendered}"
    );
    assert!(
        !rendered.contains("Healthy") && !rendered.contains("keeps up"),
        "{rendered}"
    );
}

#[test]
fn the_jobs_that_need_attention_are_listed_worst_first() {
    let with = |name, kind, holds, seconds: i64| {
        let condition = json!({"type": kind, "status": holds, "reason": "Why", "message": "m", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        job(
            name,
            json!({"observedGeneration": 2, "conditions": [condition], "lag": {"messages": 1, "seconds": seconds}}),
        )
    };
    let mut suspended = with("suspended", "Lagging", "True", 9000);
    suspended.spec.suspend = true;
    let jobs = vec![
        job("new", Value::Null),
        with("fine", "Ready", "True", 0),
        with("late", "Lagging", "True", 70),
        with("later", "Lagging", "True", 700),
        with("starting", "Ready", "False", 0),
        suspended,
        job(
            "dropping",
            json!({"observedGeneration": 2, "diagnosis": {"verdict": "BadRows", "message": ""}}),
        ),
        with("halted", "Degraded", "True", 5),
        with("stalled", "Stalled", "True", 5),
        with("expiring", "RetentionAtRisk", "True", 5),
    ];
    let jobs: Vec<_> = jobs
        .into_iter()
        .map(|job| DeserializeGuard(Ok(job)))
        .collect();
    let names = |now: &str| {
        let items = attention::items(&jobs, now.parse().unwrap()).into_iter();
        items.map(|item| item.name).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        names("2026-01-01T00:00:07Z"),
        "expiring stalled halted later late dropping new"
    );
    assert!(names("2026-01-01T00:02:00Z").contains("halted starting later"));
}

#[test]
fn a_subject_is_named_as_for_kubectl() {
    let name = || "orders".to_owned();
    assert_eq!(parse_subject("orders"), Ok(Subject::Either(name())));
    for kind in [
        "rlj",
        "job",
        "RoutineLoadJobs",
        "routineloadjob.routineload.dev",
    ] {
        assert_eq!(
            parse_subject(&format!("{kind}/orders")),
            Ok(Subject::Job(name()))
        );
    }
    assert_eq!(
        parse_subject("loadtarget/orders"),
        Ok(Subject::Target(name()))
    );
    assert!(parse_subject("shop/orders").unwrap_err().contains("-n"));
    assert!(parse_subject("rlj/orders/status").is_err() && parse_subject("").is_err());
}
