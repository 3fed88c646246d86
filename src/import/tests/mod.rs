//! Tests of the whole import, from a statement or a listing to a manifest, and the helpers that they share.

mod context;
mod invariants;
mod listings;
mod logins;
mod parse_invariants;
mod properties;
mod servers;
mod statements;

use serde_json::{Value, json};

use self::invariants::{import, printed};
use super::{Import, ImportedJob, parse, report};
use crate::api::{self, examples::target, manifests::Manifests};

const PASSWORD: &str = "hunter2";
const WRITTEN: &str = include_str!("../../../examples/routine-load.sql");
const SHOWN: &str = include_str!("../../../fuzz/seeds/statement/shown.sql");
const STARROCKS: &str = include_str!("../../../fuzz/seeds/statement/starrocks.sql");

/// Returns the import's only job, after checking that its manifest is valid and that no password is printed.
#[track_caller]
fn only_job(import: &Import) -> ImportedJob {
    assert_eq!((&import.errors, import.jobs.len()), (&Vec::new(), 1));
    assert!(!printed(import).contains(PASSWORD), "{}", printed(import));
    let job = import.jobs[0].clone();
    let manifests = Manifests::parse(&[("", job.yaml())]).unwrap();
    let target = target(json!({"spec": {"engine": format!("{:?}", import.engine)}}));
    api::plan(&manifests.jobs[0].resource, &target, "test").unwrap();
    assert_eq!(
        serde_saphyr::from_str::<Value>(&job.yaml()).unwrap(),
        job.manifest()
    );
    job
}

#[track_caller]
fn spec(text: &str) -> Value {
    only_job(&import(text)).manifest()["spec"].take()
}

/// Returns a minimal statement with additions. `properties` and `kafka` are lists of `key = value`, and may be empty.
fn statement(clauses: &str, properties: &str, kafka: &str) -> String {
    format!(
        "CREATE ROUTINE LOAD j ON t {clauses} PROPERTIES ({properties})
         FROM KAFKA ('kafka_broker_list' = 'k:1', 'kafka_topic' = 't', {kafka});\n"
    )
}

/// Whether the note that contains `text` suspends the job, or `None` if there is no such note.
fn suspends(job: &ImportedJob, text: &str) -> Option<bool> {
    let note = job.notes.iter().find(|note| note.text.contains(text));
    note.map(|note| note.suspends)
}

#[test]
fn the_estimate_uses_the_defaults_of_the_chart_and_of_a_target() {
    let values: Value =
        serde_saphyr::from_str(include_str!("../../../charts/routineload/values.yaml")).unwrap();
    let requests = json!({
        "cpu": format!("{}m", report::POD_MILLICORES),
        "memory": format!("{}Mi", report::POD_MEBIBYTES),
    });
    assert_eq!(values["loader"]["resources"]["requests"], requests);
    assert_eq!(
        target(json!({})).spec.max_concurrency_per_job,
        report::MAX_PODS_PER_JOB as i32
    );

    // The first job wants 3 pods, the second has 3 partitions, and the third gets the target's limit of 5.
    let report = import(&[WRITTEN, &SHOWN.replace("orders", "other"), STARROCKS].concat()).report();
    assert!(
        report.contains("at most 11 pods, which request 550m of CPU and 704Mi"),
        "{report}"
    );
}
