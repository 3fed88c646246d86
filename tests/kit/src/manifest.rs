//! The manifests of one job, as `routineload run -f` reads them.

use std::{collections::BTreeMap, fmt::Write};

use serde_json::{Value, json};

/// The manifests of a job that loads into the database `shop` as the user `loader`, with its target and
/// Secrets.
#[derive(Clone, Debug)]
pub struct Manifest {
    pub job: Value,
    pub target: Value,
    pub secret: Value,
    /// The `stringData` of any further Secrets, by name.
    pub secrets: BTreeMap<String, Value>,
    /// Resources of other kinds.
    pub others: Vec<Value>,
}

impl Manifest {
    pub const DATABASE: &str = "shop";
    pub const USER: &str = "loader";
    pub const PASSWORD: &str = "s3cret-pw";

    /// Builds a minimal job. `name` is the job's name, which also determines its consumer group. The table is
    /// `events`.
    pub fn new(name: &str, broker: &str, topic: &str, frontends: &[String]) -> Self {
        let resource = |kind, metadata, spec| json!({"apiVersion": "routineload.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec});
        let spec = json!({
            "source": {"brokers": [broker], "topic": topic},
            "target": {"name": "analytics", "database": Self::DATABASE, "table": "events", "secretRef": {"name": "login"}},
        });
        Self {
            job: resource(
                "RoutineLoadJob",
                json!({"name": name, "namespace": "shop"}),
                spec,
            ),
            target: resource(
                "LoadTarget",
                json!({"name": "analytics"}),
                json!({"engine": crate::default_release().engine(), "frontends": frontends}),
            ),
            secret: json!({
                "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login", "namespace": "shop"},
                "stringData": {"username": Self::USER, "password": Self::PASSWORD},
            }),
            secrets: BTreeMap::new(),
            others: Vec::new(),
        }
    }

    /// Merges `patch` into the job's spec. A null removes its field.
    pub fn edit(&mut self, patch: Value) {
        merge(&mut self.job["spec"], patch);
    }

    pub fn group_id(&self) -> String {
        match self.job["spec"]["source"]["groupId"].as_str() {
            Some(id) => id.into(),
            None => format!(
                "routineload.shop.{}",
                self.job["metadata"]["name"].as_str().unwrap()
            ),
        }
    }

    /// All of the manifests, as one YAML stream.
    pub fn text(&self) -> String {
        let mut text = format!("{}\n---\n{}\n---\n{}\n", self.target, self.secret, self.job);
        for (name, data) in &self.secrets {
            let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
            writeln!(text, "---\n{secret}").unwrap();
        }
        for resource in &self.others {
            writeln!(text, "---\n{resource}").unwrap();
        }
        text
    }
}

/// Applies `patch` to `value` as a JSON merge patch, in which a null removes its field.
pub fn merge(value: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else {
        *value = patch;
        return;
    };
    if !value.is_object() {
        *value = json!({});
    }
    for (name, patch) in fields {
        match patch {
            Value::Null => drop(value.as_object_mut().unwrap().remove(&name)),
            patch => merge(&mut value[name], patch),
        }
    }
}
