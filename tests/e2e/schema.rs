//! How the API server validates the CRDs and enforces the chart's roles.

use serde_json::{Value, json};

use crate::harness::{
    Fixture,
    api::{self, ApiError, matches, merged, text},
};

#[track_caller]
fn assert_refused(reply: Result<Value, ApiError>, input: &Value, words: &str) {
    match reply {
        Ok(_) => panic!("{input} was accepted"),
        Err(refusal) => assert!(refusal.message.contains(words), "{input}: {refusal:?}"),
    }
}

#[test]
fn the_required_fields_alone_get_the_documented_defaults() {
    let fixture = Fixture::bare("defaults");
    let least = json!({"batch": null, "desiredConcurrency": null});
    let job = api::apply(&fixture.draft("orders").manifest(least));
    let defaults = json!({
        "spec": {
            "source": {"startFrom": "Earliest"},
            "format": {"type": "Json"},
            "batch": {"maxInterval": "10s", "maxRows": 20_000_000, "maxBytes": "1Gi"},
            "desiredConcurrency": 3,
            "delivery": "ExactlyOnce",
            "errors": {"onBadRow": "Halt", "onLostMessages": "Halt", "onTopicRecreated": "Halt"},
            "suspend": false,
            "deletionPolicy": "Retain",
        },
        // Else a GitOps tool would take a job that no operator has seen for healthy.
        "status": {"observedGeneration": -1},
    });
    assert!(matches(&job, &defaults), "{job}");

    let target = api::apply(&fixture.target_manifest(json!({"queryPort": null})));
    let defaults = json!({
        "engine": "Doris",
        "queryPort": 9030,
        "groupPrefix": "routineload",
        "maxConcurrencyPerJob": 5,
        "scaleDownDelay": "5m",
        "slots": {"perBackend": 5, "maxPerBackend": 10},
    });
    assert!(matches(&target["spec"], &defaults), "{target}");
}

#[test]
fn bad_values_are_refused_in_words() {
    let fixture = Fixture::bare("refused");
    let job = fixture.draft("orders");
    for (spec, words) in [
        (
            json!({"source": {"brokers": ["a:1,b:2"]}}),
            "must be one host:port",
        ),
        (json!({"source": {"brokers": []}}), "at least 1 items"),
        (
            json!({"source": {"topic": "^orders.*"}}),
            "may hold only letters",
        ),
        (
            json!({"source": {"startFrom": "yesterday"}}),
            "Earliest, Latest, or an RFC 3339 time",
        ),
        (
            json!({"source": {"startOffsets": {"a": 1}}}),
            "a partition's number",
        ),
        (
            json!({"source": {"startOffsets": {"0": -1}}}),
            "must not be negative",
        ),
        (
            json!({"source": {"properties": {"enable.auto.commit": "true"}}}),
            "only these may be set",
        ),
        (
            json!({"errors": {"onBadRow": "DeadLetter"}}),
            "set both or neither",
        ),
        (
            json!({"errors": {"maxBadRows": 5}}),
            "need onBadRow: Skip or DeadLetter",
        ),
        (json!({"target": {"table": "a\nb"}}), "control characters"),
        (
            json!({"target": {"secretRef": null}}),
            "secretRef: Required value",
        ),
        (
            json!({"batch": {"maxInterval": "1d"}}),
            "a duration from 100ms to 24h",
        ),
        (
            json!({"batch": {"maxInterval": "1ms"}}),
            "a duration from 100ms to 24h",
        ),
        (
            json!({"batch": {"maxBytes": "100MB"}}),
            "a size from 1Ki to 100Gi",
        ),
        (
            json!({"batch": {"maxBytes": 5}}),
            "a size from 1Ki to 100Gi",
        ),
        (
            json!({"desiredConcurrency": 0}),
            "greater than or equal to 1",
        ),
        (
            json!({"errors": {"skip": [{"partition": 0, "from": 5, "to": 4}]}}),
            "to must not be below from",
        ),
        (
            json!({"suspended": true}),
            ".spec.suspended: field not declared",
        ),
    ] {
        assert_refused(api::try_apply(&job.manifest(spec.clone())), &spec, words);
    }
    let long = fixture.draft(&"a".repeat(64)).manifest(json!({}));
    assert_refused(api::try_apply(&long), &long, "at most 63 characters");

    for (spec, words) in [
        (
            json!({"frontends": ["doris-fe:8030"]}),
            "must be a URL such as",
        ),
        (
            json!({"frontends": ["http://root:pw@doris-fe:8030"]}),
            "with no login or path",
        ),
        (
            json!({"slots": {"perBackend": 11}}),
            "must not be below perBackend",
        ),
    ] {
        let manifest = fixture.target_manifest(spec.clone());
        assert_refused(api::try_apply(&manifest), &spec, words);
    }
}

#[test]
fn topics_routes_and_tables_that_contradict_each_other_are_refused() {
    let fixture = Fixture::bare("refused-routes");
    let job = fixture.draft("orders");
    for (spec, words) in [
        (json!({"source": {"topic": null}}), "spec.source.topic"),
        (
            json!({"source": {"topicPattern": "a.*"}}),
            "set only one of topic, topics and topicPattern",
        ),
        (json!({"target": {"table": null}}), "spec.target.table"),
        (
            json!({"target": {"table": null}, "routing": {"routes": [{"match": "a"}]}}),
            "exactly one of table and ignore",
        ),
        (
            json!({"schema": {"key": ["id"]}}),
            "need createTable: IfMissing",
        ),
    ] {
        assert_refused(api::try_apply(&job.manifest(spec.clone())), &spec, words);
    }
}

#[test]
fn what_progress_depends_on_cannot_change_once_the_job_has_started() {
    let fixture = Fixture::new("frozen");
    let plain = fixture.job("plain", 1, json!({}));
    let named = fixture.job(
        "named",
        1,
        json!({"source": {"groupId": fixture.namespace}}),
    );
    for job in [&plain, &named] {
        job.wait("the start", |status| status["start"].is_object());
    }
    for (job, spec, what) in [
        (&plain, json!({"source": {"topic": "other"}}), "topic"),
        (
            &plain,
            json!({"source": {"groupId": "g"}}),
            "consumer group",
        ),
        (
            &named,
            json!({"source": {"groupId": "h"}}),
            "consumer group",
        ),
        (
            &named,
            json!({"source": {"groupId": null}}),
            "consumer group",
        ),
        (&plain, json!({"source": {"endAt": "Latest"}}), "end"),
        (&plain, json!({"source": {"endOffsets": {"0": 5}}}), "end"),
        (&plain, json!({"target": {"name": "other"}}), "target"),
        (&plain, json!({"target": {"database": "other"}}), "database"),
        (&plain, json!({"target": {"table": "other"}}), "table"),
    ] {
        let reply = api::try_patch(&job.path(), &json!({ "spec": spec }));
        assert_refused(reply, &spec, &format!("the {what} cannot change"));
    }
    named.edit(json!({"batch": {"maxBytes": 4096}, "target": {"secretRef": {"name": "other"}}}));

    let prefix = json!({"spec": {"groupPrefix": "other"}});
    let reply = api::try_patch(&fixture.target_path(), &prefix);
    assert_refused(reply, &prefix, "the prefix cannot change");
}

#[test]
fn kubectl_explains_lists_and_scales_a_job() {
    let fixture = Fixture::bare("kubectl");
    let job = fixture.draft("orders");
    job.apply(json!({}));
    job.wait_stalled("TargetNotFound");

    let explained = fixture.kubectl(&["explain", "rlj.spec.batch.maxBytes"]);
    assert!(explained.contains("The most bytes"), "{explained}");

    let by_target = format!("spec.target.name={}", fixture.namespace);
    let listed = fixture.kubectl(&["get", "rlj"]);
    let minor = text(&api::get("/version")["minor"]).parse::<u32>().unwrap();
    if minor >= 31 {
        let selected = fixture.kubectl(&["get", "rlj", "--field-selector", &by_target]);
        assert!(selected.contains("orders"), "{selected}");
    }
    let row: Vec<_> = listed.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(
        row[..4],
        ["orders", "False", "Stalled:TargetNotFound", "0"],
        "{listed}"
    );

    fixture.kubectl(&["scale", "rlj/orders", "--replicas=7"]);
    let scale = api::get(&format!("{}/scale", job.path()));
    let wanted = json!({"spec": {"replicas": 7}, "status": {"replicas": 0, "selector": "routineload.dev/job=orders"}});
    assert!(matches(&scale, &wanted), "{scale}");
    assert_eq!(api::get(&job.path())["spec"]["desiredConcurrency"], 7);
}

#[test]
fn a_namespaces_editor_may_write_jobs_but_neither_targets_nor_status() {
    let fixture = Fixture::bare("roles");
    fixture.kubectl(&[
        "create",
        "rolebinding",
        "edit",
        "--clusterrole=edit",
        "--user=editor",
    ]);
    let apply_as_editor = |manifest: &Value, more: &[&str]| {
        let arguments = ["apply", "--as=editor", "--server-side", "--filename=-"];
        api::try_run(
            "kubectl",
            &[&arguments, more].concat(),
            &manifest.to_string(),
        )
    };
    let job = fixture.draft("orders").manifest(json!({}));
    kit::eventually("the role to be aggregated", kit::PATIENCE, || {
        apply_as_editor(&job, &[])
    });
    let started = merged(job, json!({"status": {"start": {"partitions": 1}}}));
    for (manifest, more) in [
        (fixture.target_manifest(json!({})), &[][..]),
        (started, &["--subresource=status"]),
    ] {
        let refusal = apply_as_editor(&manifest, more).unwrap_err();
        assert!(refusal.contains("forbidden"), "{refusal}");
    }
}
