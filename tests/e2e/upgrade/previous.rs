//! The previous release, as `tests/e2e/previous` holds it: its chart, and what it had stored for a job.
//! `docs/releasing.md` says how to renew it.

use std::fs;

use kit::{PATIENCE, eventually};
use serde_json::{Value, json};
use standin::{Call, Effect, Fault};

use crate::harness::{
    Fixture, Job,
    api::{self, items, text},
    kafka, operator,
};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/previous");
/// The messages that the stored job had loaded, half in each of its two partitions.
pub const MESSAGES: i64 = 20;
const HALF: i64 = MESSAGES / 2;

/// Whether `hack/e2e.sh` has made an image of the release's own binary.
pub fn has_binary() -> bool {
    std::env::var_os("ROUTINELOAD_TEST_PREVIOUS").is_some()
}

/// Its operator and loaders run that image, or else this build under another name.
pub fn install() {
    let image = if has_binary() {
        json!({"tag": "previous"})
    } else {
        json!({"repository": "library/routineload"})
    };
    let values = json!({"image": image, "operator": {"replicas": 2}});
    operator::deploy(&format!("{FOLDER}/chart"), values);
}

/// What differs from run to run, each with its stand-in in the file. Longer texts come first.
fn blanks(fixture: &Fixture, job: &Job) -> [(&'static str, String); 5] {
    let [job_now, target] = [job.manifest(json!({})), fixture.target_manifest(json!({}))];
    let (job_now, target) = (
        serde_json::from_value(job_now),
        serde_json::from_value(target),
    );
    let plan = routineload::api::plan(&job_now.unwrap(), &target.unwrap(), "").unwrap();
    let admin = routineload::kafka::AdminClient::connect(&plan.source).unwrap();
    let topic = eventually("the topic's id", PATIENCE, || api::block_on(admin.topic()));
    [
        ("@TOPIC_ID@", topic.id.unwrap()),
        ("@BROKER@", kafka().address().into()),
        ("@FRONTEND@", fixture.warehouse.frontend_urls().remove(0)),
        ("@NAMESPACE@", fixture.namespace.clone()),
        ("@JOB@", job.name.clone()),
    ]
}

/// Gives each job the stored resources and offsets, and the topic and table that they describe.
pub fn restore(fixture: &Fixture, jobs: &[Job]) {
    let file = fs::read_to_string(format!("{FOLDER}/stored.json")).unwrap();
    for job in jobs {
        job.create_topic(2);
        job.produce_to(0, 0..HALF);
        job.produce_to(1, HALF..MESSAGES);
        job.create_table();
        let rows: Vec<_> = (0..MESSAGES).map(|id| format!("({id})")).collect();
        fixture.warehouse.execute(&format!(
            "INSERT INTO {} VALUES {}",
            job.table(),
            rows.join(",")
        ));

        let substitute = |file: String, (blank, value): &(&str, String)| file.replace(blank, value);
        let stored = blanks(fixture, job).iter().fold(file.clone(), substitute);
        let mut stored: Value = serde_json::from_str(&stored).unwrap();
        let mut answers = Vec::new();
        for (partition, committed) in (0..).zip(items(&stored["offsets"])) {
            let offset = committed["offset"].as_i64();
            let marker = text(&committed["metadata"]);
            job.group()
                .set_offset(&job.topic(), partition, offset.unwrap(), marker);
            // This stand-in has never heard of the batch, so the spec says how it ended.
            let label = serde_json::from_str::<Value>(marker).unwrap()["pending"]["label"].take();
            if label.is_string() {
                answers.push(json!({"label": label, "outcome": "Committed"}));
            }
        }
        stored["job"]["spec"]["recovery"] = json!({ "batches": answers });
        let engine = json!({"engine": fixture.warehouse.release().engine(), "queryPort": fixture.warehouse.query_port()});
        stored["target"] = api::merged(stored["target"].take(), json!({ "spec": engine }));
        for resource in [&stored["target"], &stored["job"]] {
            api::apply(resource);
            let status = json!({"status": resource["status"]});
            api::patch(&format!("{}/status", api::path_of(resource)), &status);
        }
    }
}

#[test]
#[ignore = "writes tests/e2e/previous/stored.json; see docs/releasing.md"]
fn record_the_previous_release() {
    assert!(has_binary(), "set ROUTINELOAD_TEST_PREVIOUS");
    let fixture = Fixture::alone("record");
    operator::uninstall();
    install();
    let job = fixture.job("recorded", 2, json!({}));
    job.produce_to(0, 0..HALF);
    job.wait_rows(0..HALF);
    // The second partition's batch stays committed and unsettled.
    job.suspend();
    job.produce_to(1, HALF..MESSAGES);
    let held = fixture
        .warehouse
        .inject(Fault::after(Call::Commit, Effect::Hold));
    job.edit(json!({"suspend": false}));
    job.wait_rows_so_far(0..MESSAGES);
    let offsets = job.group().offsets(&job.topic()).into_values();
    let offsets: Vec<_> = offsets
        .map(|c| json!({"offset": c.offset, "metadata": c.metadata}))
        .collect();
    assert!(text(&offsets[1]["metadata"]).contains("pending"));
    held.remove();
    job.wait_ready();

    let portable = |mut resource: Value| {
        let metadata = resource["metadata"].as_object_mut().unwrap();
        metadata.retain(|field, _| ["name", "namespace"].contains(&field.as_str()));
        resource
    };
    let resource = portable(api::get(&job.path()));
    let target = portable(fixture.target());
    let stored = json!({"job": resource, "target": target, "offsets": offsets});
    let blank_out = |file: String, (blank, value): &(&str, String)| file.replace(value, blank);
    let file = blanks(&fixture, &job)
        .iter()
        .fold(format!("{stored:#}\n"), blank_out);
    fs::write(format!("{FOLDER}/stored.json"), file).unwrap();

    let pod = job.pods().remove(0);
    let config = text(&pod["metadata"]["annotations"]["routineload.dev/config"]);
    println!("For configs.jsonl in tests/golden:\n{config}");
}
