//! Checks that the metrics, their reference page, the alerts, the runbook and the dashboard agree.

use std::{collections::BTreeSet, fmt::Write};

use serde_json::Value;

const ALERTS: &str = include_str!("../../charts/routineload/monitoring/alerts.yaml");
const DASHBOARD: &str = include_str!("../../charts/routineload/monitoring/dashboard.json");

const INTRODUCTION: &str = "# Metrics

Generated from the code by `make generate`. [monitoring.md](monitoring.md) says how to collect them.
A figure that is not known has no series, and is never given as 0.
";
const OPERATOR: &str = "## Operator

Only the leader has series of jobs and targets, and they go when the resource is deleted. They are at most a few seconds old,
whatever `operator.statusInterval` is. `phase`, `verdict` and `condition` take the values that status has.
";
const LOADER: &str = "## Loaders

The chart's PodMonitor adds `namespace` and `load_job` to each. Counters start at 0 with each pod.

| Label | Values |
|---|---|
| `closed_by` | `interval`, `rows`, `bytes`, `probe`, `flush`; see [logs](monitoring.md#logs) |
| `phase` | `kafka`, `encode`, `warehouse`, `commit` |
| `why` | `skipped`, `dead_lettered`, `lost` |
| `reason` | A fault's name, as in status. A reason has no series until it occurs |
";

struct Metric {
    /// The name that a query uses, which for a counter ends in `_total`.
    name: String,
    kind: String,
    labels: Vec<String>,
    help: String,
}

/// Parses the metric families on a `/metrics` page.
fn metrics(page: &str) -> Vec<Metric> {
    let metric = |family: &str| {
        let lines: Vec<_> = family.lines().collect();
        let (name, help) = lines[0].split_once(' ').unwrap();
        let kind = lines[1].rsplit(' ').next().unwrap();
        let series = lines.get(2).filter(|line| line.starts_with(name));
        let series = series.unwrap_or_else(|| panic!("the example has no series of {name}"));
        let pairs = series.split(['{', ',']).skip(1);
        let labels = pairs.filter_map(|pair| Some(pair.split_once('=')?.0.to_owned()));
        Metric {
            name: name.to_owned() + if kind == "counter" { "_total" } else { "" },
            kind: kind.into(),
            labels: labels.collect(),
            help: help.into(),
        }
    };
    page.split("# HELP ").skip(1).map(metric).collect()
}

fn operator_metrics() -> Vec<Metric> {
    metrics(&crate::controller::metrics::tests::full_page())
}

fn loader_metrics() -> Vec<Metric> {
    metrics(&crate::loader::metrics::tests::full_page())
}

fn alerts() -> Vec<Value> {
    let file: Value = serde_saphyr::from_str(ALERTS).unwrap();
    file["groups"][0]["rules"].as_array().unwrap().clone()
}

fn read_repo_file(path: &str) -> String {
    std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn the_generated_metric_reference_is_up_to_date() {
    let mut page = INTRODUCTION.to_owned();
    for (heading, metrics) in [(OPERATOR, operator_metrics()), (LOADER, loader_metrics())] {
        writeln!(
            page,
            "\n{heading}\n| Metric | Type | Labels | Meaning |\n|---|---|---|---|"
        )
        .unwrap();
        for metric in metrics {
            let Metric {
                name, kind, help, ..
            } = metric;
            let labels: Vec<_> = metric.labels.iter().map(|l| format!("`{l}`")).collect();
            let labels = labels.join(", ");
            writeln!(page, "| `{name}` | {kind} | {labels} | {help} |").unwrap();
        }
    }
    kit::assert_generated("docs/metrics.md", &page);
}

#[test]
fn alerts_dashboard_and_docs_name_only_metrics_that_exist() {
    let all = operator_metrics().into_iter().chain(loader_metrics());
    let names = all.flat_map(|Metric { name, kind, .. }| match kind.as_str() {
        "histogram" => Vec::from(["bucket", "sum", "count"].map(|part| format!("{name}_{part}"))),
        _ => vec![name],
    });
    let names: BTreeSet<_> = names.collect();
    let docs = ["docs/monitoring.md", "docs/runbook.md"]
        .map(read_repo_file)
        .concat();
    for text in [ALERTS, DASHBOARD, &docs] {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let used: Vec<_> = words.filter(|w| w.starts_with("routineload_")).collect();
        assert!(!used.is_empty());
        for name in used {
            assert!(names.contains(name), "there is no metric {name}");
        }
    }
}

#[test]
fn every_alert_has_a_runbook_entry_and_a_test_in_which_it_fires() {
    let alerts = alerts();
    let names: Vec<_> = alerts
        .iter()
        .filter_map(|rule| rule["alert"].as_str())
        .collect();
    let runbook = read_repo_file("docs/runbook.md");
    let entries = runbook.lines().filter_map(|line| line.strip_prefix("### "));
    assert_eq!(entries.collect::<Vec<_>>(), names);

    let tests: Value = serde_saphyr::from_str(&read_repo_file("tests/alerts.yaml")).unwrap();
    let checks = tests["tests"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|test| test["alert_rule_test"].as_array().unwrap());
    let fired = checks.filter(|check| check["exp_alerts"].get(0).is_some());
    let fired: BTreeSet<_> = fired.filter_map(|c| c["alertname"].as_str()).collect();
    assert_eq!(fired, names.into_iter().collect());
}
