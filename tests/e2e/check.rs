//! `routineload check` against `kubectl apply --dry-run=server`, on the same files.

use std::{fs, path::Path, process::Command};

use crate::harness::Fixture;

const JOB: &str = "\
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata:
  name: NAME
spec:
  target: {name: analytics, database: shop, table: orders, secretRef: {name: login}}
  source:
    brokers: [kafka:9092]
    topic: orders
";

const TARGET: &str = "\
apiVersion: routineload.dev/v1alpha1
kind: LoadTarget
metadata:
  name: NAME
spec:
  frontends: [http://doris-fe:8030]
";

#[derive(Clone, Copy, Debug)]
enum Verdict {
    Valid,
    /// By both, and both name this field.
    Refused(&'static str),
    /// The API server takes it, and `check` knows better.
    RefusedByCheck(&'static str),
}

use Verdict::*;

fn job(more: &str) -> String {
    format!("{JOB}  {more}\n")
}

fn source(more: &str) -> String {
    job(&format!("  {more}"))
}

fn metadata(more: &str) -> String {
    JOB.replace("spec:", &format!("  {more}\nspec:"))
}

fn target(more: &str) -> String {
    format!("{TARGET}  {more}\n")
}

#[rustfmt::skip]
fn corpus() -> Vec<(String, Verdict)> {
    vec![
        (JOB.into(), Valid),
        (format!("\u{feff}{}", JOB.replace('\n', "\r\n")), Valid),
        (format!("# Orders\n---\n{JOB}---\n"), Valid),
        (format!("{JOB}status: {{phase: Running}}\n"), Valid),
        (format!("{JOB}specs: {{}}\n"), Refused("specs")),
        (JOB.replace("topic:", "topik:"), Refused("spec.source.topik")),
        (JOB.replace("topic:", "Topic:"), Refused("spec.source.Topic")),
        (JOB.replace("    topic: orders\n", ""), Refused("spec.source.topic")),
        (JOB.replace("topic: orders", "topic: 2026"), Refused("spec.source.topic")),
        (JOB.replace("topic: orders", "topic: 2026-01-31"), Valid),
        (JOB.replace("[kafka:9092]", "kafka:9092"), Refused("spec.source.brokers")),
        (JOB.replace("[kafka:9092]", "[]"), Refused("spec.source.brokers")),
        (JOB.replace("kafka:9092", "'a:1,b:2'"), Refused("spec.source.brokers[0]")),
        (JOB.replace("9092", "70000"), RefusedByCheck("spec.source.brokers[0]")),
        (JOB.replace("NAME", "Orders"), Refused("metadata.name")),
        (JOB.replace("NAME", &"a".repeat(64)), Refused("63 characters")),
        (metadata("labels: {app.kubernetes.io/name: a_1, team: ''}"), Valid),
        (metadata("labels: {team: data platform}"), Refused("metadata.labels")),
        (metadata("annotations: {Example.com/note: any text}"), Valid),
        (metadata("annotations: {a/b/c: x}"), Refused("metadata.annotations")),
        (metadata("label: {team: data}"), Refused("metadata.label")),
        (source("startFrom: 2026-01-31T08:00:00Z"), Valid),
        (source("startFrom: earliest"), Refused("spec.source.startFrom")),
        (source("startFrom: '2026-02-31T08:00:00Z'"), RefusedByCheck("spec.source.startFrom")),
        (source("startOffsets: {0: 1200, '1': 9223372036854775807}"), Valid),
        (source("startOffsets: {0: -1}"), Refused("spec.source.startOffsets")),
        (source("groupId:"), Valid),
        (source("properties: {session.timeout.ms: '10000'}"), Valid),
        (source("properties: {session.timeout.ms: 10000}"), Refused("spec.source.properties")),
        (source("properties: {group.id: x}"), Refused("spec.source.properties")),
        (source("topic: refunds"), RefusedByCheck("is not valid YAML")),
        (job("batch: {maxInterval: 1m30s, maxRows: 2e7, maxBytes: 4096}"), Valid),
        (job("batch: {maxRows: 20_000_000, maxBytes: 1.5G}"), Valid),
        (job("batch: {maxRows: 1.5}"), Refused("spec.batch.maxRows")),
        (job("batch: {maxRows: '100'}"), Refused("spec.batch.maxRows")),
        (job("batch: {maxInterval: 10}"), Refused("spec.batch.maxInterval")),
        (job("batch: {maxInterval: 25h}"), Refused("spec.batch.maxInterval")),
        (job("batch: {maxBytes: 1GB}"), Refused("spec.batch.maxBytes")),
        (job("batch: {maxBytes: 101Gi}"), Refused("spec.batch.maxBytes")),
        (job("batch:"), Valid),
        (job("desiredConcurrency: 010"), Valid),
        (job("desiredConcurrency: 0"), Refused("spec.desiredConcurrency")),
        (job("delivery: exactlyOnce"), Refused("spec.delivery")),
        (job("suspend: yes"), Valid),
        (job("suspend: 'true'"), Refused("spec.suspend")),
        (job("errors: {skip: [{partition: 0, from: 5, to: 4}]}"), Refused("spec.errors.skip[0]")),
        (job("recovery: {batches: [&a {label: a, outcome: Aborted}, *a]}"), Refused("spec.recovery.batches[1]")),
        (job("recovery: {batches: [&a {label: a, outcome: Aborted}, {<<: *a, label: b}]}"), Valid),
        (job("format: {type: Csv, separator: \"\\t\", enclose: '\"', escape: \\}"), Valid),
        (job("format: {type: CSV}"), Refused("spec.format.type")),
        (job("format: {type: Csv, enclose: “}"), Refused("spec.format.enclose")),
        (job("format: {separator: ','}"), Refused("spec.format")),
        (job("format: {type: Avro}"), Refused("spec.format")),
        (job("format: {type: Avro, registry: {url: 'http://a:b@registry'}}"), Refused("spec.format.registry.url")),
        (job("format: {roots: [$.a, $.a]}"), Refused("spec.format.roots[1]")),
        (job("format: {onMissingField: Fail}"), Refused("needs the fields listed")),
        (job("columns: [{name: 名}, {name: 'y'}]"), Valid),
        (job("columns: [{name: y}]"), Refused("spec.columns[0].name")),
        (job("columns: [id]"), Refused("spec.columns[0]")),
        (job("columns: [{name: a, path: a.b}]"), Refused("spec.columns[0].path")),
        (job("columns: [{name: a, path: $.a, expression: '1'}]"), Refused("spec.columns[0]")),
        (job("columns: [{name: a}, {name: A}]"), RefusedByCheck("spec.columns")),
        (job("columns: []"), Valid),
        (job("columns: []\n  load: {partialUpdate: Fixed}"), Refused("listed in columns")),
        (job("where: |\n    a > 0 -- Refunds are negative.\n    and b = 'x'"), Valid),
        (job("where: ''"), Refused("spec.where")),
        (job("where: a = 'x"), RefusedByCheck("spec.where")),
        (job("where: a > 0\n  tombstones: Delete"), Refused("would drop the deletes")),
        (job("metadataColumns: {headers: {trace: traceparent}}"), Valid),
        (job("load: {headers: {exec_mem_limit: '1024'}, timeZone: +08:00}"), Valid),
        (job("load: {headers: {max_filter_ratio: '1'}}"), Refused("spec.load.headers")),
        (job("load: {mergeType: Merge}"), Refused("spec.load")),
        (job("load: {sendAs: Csv}"), Refused("cannot leave out a field")),
        (TARGET.into(), Valid),
        (TARGET.replace("http://", ""), Refused("spec.frontends[0]")),
        (target("namespaceSelector: {matchExpressions: [{key: team, operator: In, values: [a]}]}"), Valid),
        (target("namespaceSelector: {team: a}"), Refused("spec.namespaceSelector.team")),
        (target("queryPort: 65536"), Refused("spec.queryPort")),
        (target("slots: {perBackend: 11}"), Refused("spec.slots")),
    ]
}

fn examples() -> Vec<(String, Verdict)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    let files = fs::read_dir(folder).unwrap().map(|e| e.unwrap().path());
    let texts = files
        .filter(|file| file.extension().is_some_and(|e| e == "yaml"))
        .map(|file| fs::read_to_string(file).unwrap());
    let case = |text: String| {
        let (before, after) = text.split_once("\nmetadata: {")?;
        let (_, after) = after.split_once('\n')?;
        let text = format!("{before}\nmetadata: {{name: NAME}}\n{after}");
        text.contains("apiVersion: routineload.dev/")
            .then_some((text, Valid))
    };
    texts.filter_map(case).collect()
}

#[test]
fn check_and_the_api_server_give_the_same_verdicts() {
    let fixture = Fixture::bare("check");
    let cases = [corpus(), examples()].concat();
    assert!(cases.len() > corpus().len(), "no example was found");
    let folder = tempfile::tempdir().unwrap();
    let name = |index| format!("case-{index:03}");
    for (index, (text, _)) in cases.iter().enumerate() {
        let file = folder.path().join(name(index) + ".yaml");
        fs::write(file, text.replace("NAME", &name(index))).unwrap();
    }
    let run = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(program);
        let output = command.args(arguments).arg("-f").arg(folder.path());
        let output = output.output().unwrap();
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
    };
    let apply = ["apply", "--dry-run=server", "-n", &fixture.namespace];
    let [applied, server_errors] = run("kubectl", &apply);
    let [_, check_errors] = run(env!("CARGO_BIN_EXE_routineload"), &["check"]);

    let mut disagreements = Vec::new();
    for (index, (text, verdict)) in cases.iter().enumerate() {
        let about = |errors: &str| -> String {
            let file = name(index) + ".yaml";
            errors.lines().filter(|line| line.contains(&file)).collect()
        };
        let server = about(&server_errors);
        let check = about(&check_errors);
        let is_applied = applied.contains(&format!("/{} created", name(index)));
        let holds = match *verdict {
            Valid => is_applied && check.is_empty(),
            Refused(field) => !is_applied && server.contains(field) && check.contains(field),
            RefusedByCheck(field) => is_applied && check.contains(field),
        };
        if !holds {
            disagreements.push(format!(
                "{text}expected: {verdict:?}\nserver: {server}\ncheck: {check}\n"
            ));
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}
