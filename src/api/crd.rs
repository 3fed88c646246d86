//! Builds the CustomResourceDefinitions (CRDs) from the resources' types. `crds/` and the Helm chart hold
//! generated copies.

use std::sync::LazyLock;

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{LoadTarget, RoutineLoadJob, routing, rules};

/// The JSON pointer from a CRD to its OpenAPI schema.
const SCHEMA_POINTER: &str = "/spec/versions/0/schema/openAPIV3Schema";

pub(super) static JOB_CRD: LazyLock<Value> = LazyLock::new(job);
pub(super) static TARGET_CRD: LazyLock<Value> = LazyLock::new(target);

/// Returns the RoutineLoadJob CRD, including the CEL rules that need the resource's metadata or status.
pub fn job() -> Value {
    let mut crd = definition::<RoutineLoadJob>();
    let root = crd
        .pointer_mut(SCHEMA_POINTER)
        .expect("a derived CRD has a schema");
    let mut root_rules = vec![
        rules::rule(
            "size(self.metadata.name) <= 63",
            "a job's name must fit in a label of its pods: at most 63 characters",
        ),
        rules::rule(
            "!has(oldSelf.status) || !has(oldSelf.status.start) || !has(self.spec.errors) || !has(self.spec.errors.onTopicRecreated) \
         || self.spec.errors.onTopicRecreated != 'Restart' || self.spec.source.brokers.exists(b, b in oldSelf.spec.source.brokers)",
            "if the new source.brokers hold a mirror of the topic, errors.onTopicRecreated: Restart would load all of it again; \
         set it to Halt in the edit that replaces every broker",
        ),
        json!({
            "rule": "has(self.spec.target.table) || has(self.spec.routing)",
            "message": "is required, unless spec.routing is set",
            "fieldPath": ".spec.target.table",
        }),
        rules::rule(
            "!has(self.spec.target.table) || !has(self.spec.routing)",
            "set spec.target.table or spec.routing, not both",
        ),
    ];
    root_rules.extend(fixed_by_start());
    root["x-kubernetes-validations"] = json!(root_rules);
    let route =
        &mut root["properties"]["spec"]["properties"]["routing"]["properties"]["routes"]["items"];
    for field in routing::OVERRIDES {
        visit(&mut route["properties"][field], &mut |schema| {
            if let Value::Object(keywords) = schema {
                keywords.remove("x-kubernetes-validations");
            }
        });
    }
    crd
}

/// The rules for the fields that a job's progress depends on.
fn fixed_by_start() -> Vec<Value> {
    let fields = [
        ("spec.source.topic", "topic"),
        ("spec.source.endAt", "end"),
        ("spec.source.endOffsets", "end"),
        ("spec.target.name", "target"),
        ("spec.target.database", "database"),
        ("spec.target.table", "table"),
    ];
    let fixed = |(path, what)| rules::fixed_by_start(path, what, &rules::is_unchanged(path));
    let mut all = Vec::from(fields.map(fixed));

    let group = "spec.source.groupId";
    let is_same_group = format!(
        "({}) || (has(self.{group}) && has(oldSelf.status.groupId) && self.{group} == oldSelf.status.groupId)",
        rules::is_unchanged(group)
    );
    all.push(rules::fixed_by_start(
        group,
        "consumer group",
        &is_same_group,
    ));

    let by_topic =
        |job| format!("(!has({job}.spec.routing.by) || {job}.spec.routing.by == 'Topic')");
    let is_same_kind = format!(
        "!has(self.spec.routing) || !has(oldSelf.spec.routing) || {} == {}",
        by_topic("self"),
        by_topic("oldSelf")
    );
    let what = "choice between routing by topic and by message";
    all.push(rules::fixed_by_start(
        "spec.routing.by",
        what,
        &is_same_kind,
    ));
    all
}

/// Returns the LoadTarget CRD.
pub fn target() -> Value {
    definition::<LoadTarget>()
}

/// Returns the OpenAPI schema of a CRD that [`job`] or [`target`] built.
pub fn schema(crd: &Value) -> &Value {
    crd.pointer(SCHEMA_POINTER)
        .expect("a derived CRD has a schema")
}

/// Returns the paths of the fields in `spec` that this release's CRD for `kind` does not define.
pub fn unknown_fields(kind: &str, spec: &Value) -> Vec<String> {
    let mut crds = [&*JOB_CRD, &*TARGET_CRD].into_iter();
    let crd = crds.find(|crd| crd["spec"]["names"]["kind"] == kind);
    crd.map_or_else(Vec::new, |crd| {
        unknown_fields_under("spec", spec, &schema(crd)["properties"]["spec"])
    })
}

fn unknown_fields_under(path: &str, value: &Value, schema: &Value) -> Vec<String> {
    let in_field = |(name, field): (&String, &Value)| {
        let path = format!("{path}.{name}");
        match schema["properties"]
            .get(name)
            .or(schema.get("additionalProperties"))
        {
            Some(schema) => unknown_fields_under(&path, field, schema),
            None => vec![path],
        }
    };
    let in_item =
        |(index, item)| unknown_fields_under(&format!("{path}[{index}]"), item, &schema["items"]);
    match value {
        Value::Object(fields) => fields.iter().flat_map(in_field).collect(),
        Value::Array(items) => items.iter().enumerate().flat_map(in_item).collect(),
        _ => Vec::new(),
    }
}

/// Returns the CRD that kube derives for `K`, normalized and with a default status.
fn definition<K: CustomResourceExt>() -> Value {
    let mut crd = serde_json::to_value(K::crd()).expect("a CRD is JSON");
    let root = crd
        .pointer_mut(SCHEMA_POINTER)
        .expect("a derived CRD has a schema");
    root["properties"]["status"]["default"] = json!({"observedGeneration": -1});
    visit(root, &mut normalize);
    crd
}

/// Calls `change` on a schema and on every schema nested in it, parents first.
pub(super) fn visit(schema: &mut Value, change: &mut impl FnMut(&mut Value)) {
    change(schema);
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        for child in properties.values_mut() {
            visit(child, change);
        }
    }
    for keyword in ["items", "additionalProperties"] {
        if let Some(child @ Value::Object(_)) = schema.get_mut(keyword) {
            visit(child, change);
        }
    }
}

/// Rewrites one schema as Kubernetes writes its own: no nulls, no hard line breaks, and integer bounds.
fn normalize(schema: &mut Value) {
    let Value::Object(keywords) = schema else {
        return;
    };
    // Without `nullable`, the API server drops a null value, as it does for the built-in kinds.
    keywords.remove("nullable");
    if let Some(Value::Array(values)) = keywords.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    // `kubectl explain` wraps lines itself.
    if let Some(Value::String(text)) = keywords.get_mut("description") {
        let paragraphs: Vec<_> = text.split("\n\n").map(|p| p.replace('\n', " ")).collect();
        *text = paragraphs.join("\n\n");
    }
    for keyword in ["minimum", "maximum"] {
        if let Some(bound) = keywords.get_mut(keyword)
            && let Some(whole) = bound.as_f64().filter(|number| number.fract() == 0.0)
        {
            *bound = json!(whole as i64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn for_each_field_schema(mut check: impl FnMut(&Value)) {
        for crd in [job(), target()] {
            visit(&mut schema(&crd).clone(), &mut |field| check(field));
        }
    }

    #[test]
    fn kubectl_apply_can_keep_a_copy_in_an_annotation() {
        for crd in [job(), target()] {
            assert!(crd.to_string().len() < 200 << 10, "the limit is 256 KiB");
        }
    }

    #[test]
    fn every_field_has_a_description() {
        for_each_field_schema(|field| {
            for (name, child) in field["properties"].as_object().into_iter().flatten() {
                assert!(
                    child["description"].is_string(),
                    "{name} has no doc comment"
                );
            }
        });
    }

    #[test]
    fn offline_validation_knows_every_keyword_in_use() {
        for_each_field_schema(|field| {
            for keyword in field.as_object().unwrap().keys() {
                let known = crate::api::manifests::KEYWORDS.contains(&keyword.as_str());
                assert!(known, "teach api::manifests::schema to check {keyword}");
            }
        });
    }
}
