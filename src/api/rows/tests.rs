//! Tests of the row settings, from a manifest to a plan.

use proptest::{
    collection::vec,
    proptest,
    sample::select,
    test_runner::{Config, RngSeed},
};
use routineload_core::config::rows::{Format, RowPlan};
use serde_json::{Value, json};

use crate::api::{examples::job_json, manifests::Manifests};

/// Returns the spec's row plan, or the error from the schema or from planning.
fn plan(spec: &Value) -> Result<RowPlan, String> {
    let file = job_json(json!({ "spec": spec })).to_string();
    let manifests =
        Manifests::parse(&[("job.json", file)]).map_err(|problems| problems.to_string())?;
    let rows = &manifests.jobs[0].resource.spec.rows;
    rows.plan().map_err(|fault| fault.message)
}

#[test]
fn a_separator_is_spelt_as_in_routine_load() {
    for (spelt, meant) in [
        (r"\t", "\t"),
        ("\t", "\t"),
        (r"\x01", "\x01"),
        (r"\X01\x0B", "\x01\x0b"),
        (r"\x0102", "\x01\x02"),
        (r"\\t", r"\t"),
        ("，", "，"),
    ] {
        let plan = plan(&json!({"format": {"type": "Csv", "separator": spelt}})).unwrap();
        assert!(
            matches!(plan.format, Format::Csv(csv) if csv.separator == meant),
            "{spelt}"
        );
    }
}

#[test]
fn any_separator_is_refused_or_reads_the_same_as_its_hex() {
    let separator = |text: &str| {
        let format = json!({"format": {"type": "Csv", "separator": text}});
        let rows: super::Rows = serde_json::from_value(format).unwrap();
        match rows.plan().ok()?.format {
            Format::Csv(csv) => Some(csv.separator),
            _ => None,
        }
    };
    let seeded = Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let pieces = [r"\x", r"\", "t", "n", "0", "1", "c3", "a9", "é", ","];
    proptest!(seeded, |(pieces in vec(select(pieces.to_vec()), 0..6))| {
        if let Some(meant) = separator(&pieces.concat()) {
            let escapes: Vec<_> = meant.bytes().map(|byte| format!(r"\x{byte:02x}")).collect();
            let hex = escapes.concat();
            assert!(!meant.is_empty() && !meant.contains(['\r', '\n']));
            assert_eq!(separator(&hex), Some(meant));
        }
    });
}

fn assert_rejected(spec: &Value, cause: &str) {
    let error = plan(spec).expect_err(&spec.to_string());
    assert!(error.contains(cause), "{spec}: {error}");
}

#[test]
fn an_invalid_format_is_rejected_with_the_cause() {
    for (spec, cause) in [
        (json!({"format": {"separator": ","}}), "for type Csv only"),
        (
            json!({"format": {"type": "Csv", "separator": r"\x0"}}),
            "pairs of hex digits",
        ),
        (
            json!({"format": {"type": "Csv", "separator": r"\n"}}),
            "line break",
        ),
        (
            json!({"format": {"type": "Csv", "enclose": "“"}}),
            "one ASCII character",
        ),
        (
            json!({"format": {"type": "Csv", "roots": ["$.a"]}}),
            "not for type Csv",
        ),
        (
            json!({"format": {"type": "Avro"}}),
            "need a registry or a schema",
        ),
        (
            json!({"format": {"type": "Protobuf", "registry": {"url": "http://a"}, "schema": {"configMapRef": {"name": "a", "key": "b"}}}}),
            "not both",
        ),
        (
            json!({"format": {"type": "Avro", "schema": {"configMapRef": {"name": "a", "key": "b"}, "message": "A"}}}),
            "for type Protobuf only",
        ),
        (
            json!({"format": {"type": "Csv", "framing": "Confluent"}}),
            "framing is for",
        ),
        (
            json!({"format": {"envelope": "Ogg"}, "columns": [{"name": "a"}], "load": {"partialUpdate": "Fixed"}}),
            "must be Flexible",
        ),
        (
            json!({"format": {"type": "Avro", "registry": {"url": "http://a:b@c"}}}),
            "no login",
        ),
        (
            json!({"format": {"envelope": "Canal", "outerArray": true}}),
            "takes no roots",
        ),
        (
            json!({"format": {"onMissingField": "Fail"}}),
            "needs the fields listed",
        ),
    ] {
        assert_rejected(&spec, cause);
    }
}

#[test]
fn invalid_columns_and_load_options_are_rejected_with_the_cause() {
    let id = json!([{"name": "id"}]);
    for (spec, cause) in [
        (
            json!({"format": {"type": "Csv"}, "columns": [{"name": "a", "path": "$.a"}]}),
            "by position",
        ),
        (
            json!({"columns": [{"name": "a", "path": "a"}]}),
            "must start with $",
        ),
        (
            json!({"columns": [{"name": "a", "path": "$.a[*]"}]}),
            "spec.columns[0]: ",
        ),
        (
            json!({"columns": [{"name": "a", "path": "$.a", "expression": "1"}]}),
            "not both",
        ),
        (
            json!({"columns": [{"name": "a", "expression": "1, b = 2"}]}),
            "second expression",
        ),
        (
            json!({"columns": [{"name": "a"}, {"name": "A"}]}),
            "A is given a value twice",
        ),
        (
            json!({"columns": id, "metadataColumns": {"offset": "ID"}}),
            "id is given a value twice",
        ),
        (json!({"where": "a = 'x"}), "spec.where: a ' is not closed"),
        (
            json!({"tombstones": "Delete", "where": "a > 0"}),
            "would drop the deletes",
        ),
        (
            json!({"tombstones": "Delete", "load": {"sequenceColumn": "v"}}),
            "one of metadataColumns",
        ),
        (
            json!({"columns": id, "load": {"sendAs": "Csv"}}),
            "cannot leave out a field",
        ),
        (json!({"load": {"mergeType": "Merge"}}), "go together"),
        (
            json!({"load": {"partialUpdate": "Fixed"}}),
            "listed in columns",
        ),
        (
            json!({"load": {"partialUpdate": "Flexible"}, "where": "a"}),
            "Flexible cannot go with",
        ),
        (
            json!({"load": {"mergeType": "Delete"}, "format": {"envelope": "Canal"}}),
            "mark deletes themselves",
        ),
        (
            json!({"load": {"partitions": ["a,b"]}}),
            "one partition's name",
        ),
        (
            json!({"load": {"headers": {"max_filter_ratio": "1"}}}),
            "may hold only",
        ),
        (
            json!({"load": {"headers": {"comment": "a\r\nlabel: b"}}}),
            "control characters",
        ),
    ] {
        assert_rejected(&spec, cause);
    }
}

#[test]
fn a_load_is_idempotent_only_for_whole_rows_that_depend_on_the_message_alone() {
    let computed = |sql| json!([{"name": "id"}, {"name": "at", "expression": sql}]);
    for (spec, is_idempotent) in [
        (json!({}), true),
        (
            json!({"format": {"envelope": "Debezium"}, "metadataColumns": {"batch": "b"}}),
            true,
        ),
        (
            json!({"columns": computed("from_unixtime(id)"), "where": "id > 0"}),
            true,
        ),
        (json!({"columns": computed("now()")}), false),
        (json!({"where": "at > date_sub(curdate(), 1)"}), false),
        (
            json!({"columns": computed("md5(b)"), "metadataColumns": {"batch": "b"}}),
            false,
        ),
        (
            json!({"load": {"mergeType": "Merge", "deleteWhere": "rand(1) > 0.5"}}),
            false,
        ),
        (json!({"load": {"partialUpdate": "Flexible"}}), false),
    ] {
        assert_eq!(
            plan(&spec).unwrap().upserts_whole_rows(),
            is_idempotent,
            "{spec}"
        );
    }
}

#[test]
fn a_plan_survives_serialization() {
    let plan = plan(&json!({
        "format": {"roots": ["$.a", "$['b c']"]},
        "columns": [{"name": "a", "path": "$$.a[0]"}, {"name": "b", "expression": "concat(a,\n'x\ny') -- z"}],
    }))
    .unwrap();
    let sent = serde_json::to_string(&plan).unwrap();
    assert_eq!(serde_json::from_str::<RowPlan>(&sent).unwrap(), plan);
}

#[test]
fn a_selector_has_one_subject_and_one_test_that_can_be_evaluated() {
    let select = |selector: Value| plan(&json!({"select": [selector]}));
    let planned = select(json!({"path": "$$.table", "in": ["items", 7]})).unwrap();
    let expected = routineload_core::config::select::Test::In(vec!["items".into(), "7".into()]);
    assert_eq!(planned.select[0].test, expected);
    for (selector, cause) in [
        (json!({"in": ["a"]}), "exactly one of path"),
        (json!({"key": false, "in": ["a"]}), "exactly one of path"),
        (
            json!({"key": true, "header": "h", "in": ["a"]}),
            "exactly one of path",
        ),
        (json!({"key": true}), "exactly one of in"),
        (
            json!({"key": true, "in": ["a"], "matches": "a"}),
            "exactly one of in",
        ),
        (json!({"key": true, "in": []}), "select[0].in"),
        (json!({"key": true, "in": [true]}), "select[0].in[0]"),
        (json!({"key": true, "matches": "a)|(b"}), "unopened group"),
        (
            json!({"key": true, "matches": "(a{1000}){1000}"}),
            "size limit",
        ),
        (json!({"path": "$.a[*]", "in": ["a"]}), "select[0].path"),
    ] {
        let why = select(selector).unwrap_err();
        assert!(why.contains(cause), "{why}");
    }
    let csv = |mut spec: Value| {
        spec["format"] = json!({"type": "Csv"});
        plan(&spec).unwrap_err()
    };
    assert!(csv(json!({"select": [{"path": "$.a.b", "in": ["a"]}]})).contains("one field"));
    assert!(csv(json!({"schema": {"onNewField": "Halt"}})).contains("Json, Avro or Protobuf"));
}
