//! The job that `init` is writing: what it has found so far, under what the user has given.

use routineload_core::JobPlan;
use serde_json::{Value, json};

use super::Args;
use crate::{
    api::{GROUP, manifests::Manifests},
    import::kebab_case,
    init::names,
};

/// The longest name of a job.
const MAX_NAME_BYTES: usize = 63;

pub struct Draft {
    pub args: Args,
    /// The spec, but for `--spec`.
    found: Value,
    /// `--spec`, but for its registry.
    given: Value,
    /// The registry from `--registry` and `--spec`. The job names it only if its messages need it.
    pub registry: Option<Value>,
    files: Vec<(String, Vec<u8>)>,
    /// What the user should know before applying the job.
    pub notes: Vec<String>,
}

pub fn parse_spec(text: &str) -> Result<Value, String> {
    match serde_saphyr::from_str::<Value>(text) {
        Ok(Value::Object(mut spec)) => {
            let spec = spec.remove("spec").unwrap_or(spec.into());
            let is_mapping = |value: &Value| value.is_object() || value.is_null();
            let is_valid = spec.is_object() && is_mapping(&spec["format"]);
            is_valid
                .then_some(spec)
                .ok_or("spec and format must be mappings".into())
        }
        Ok(_) => Err("it must be a mapping, such as 'load: {timeZone: UTC}'".into()),
        Err(error) => Err(format!("it is not valid YAML: {error}")),
    }
}

/// Applies a JSON merge patch, in which a null removes its field.
fn merge(value: &mut Value, patch: &Value) {
    let Value::Object(patch) = patch else {
        return value.clone_from(patch);
    };
    if !value.is_object() {
        *value = json!({});
    }
    for (key, patch) in patch {
        merge(&mut value[key], patch);
    }
    if let Value::Object(fields) = value {
        fields.retain(|_, value| !value.is_null());
    }
}

impl Draft {
    pub fn new(mut args: Args) -> anyhow::Result<Self> {
        let mut given = args.spec.take().unwrap_or_else(|| json!({}));
        let mut registry = given
            .get_mut("format")
            .and_then(Value::as_object_mut)
            .and_then(|format| format.remove("registry"));
        if let Some(url) = &args.registry {
            merge(registry.get_or_insert_default(), &json!({"url": url}));
        }
        let mut draft = Self {
            found: Value::Null,
            given,
            registry,
            files: Manifests::read_files(&args.files)?,
            notes: Vec::new(),
            args,
        };
        let Args {
            brokers,
            topic,
            database,
            table,
            target,
            secret,
            ..
        } = &draft.args;
        let field = if draft.has_pattern() {
            "topicPattern"
        } else {
            "topic"
        };
        let table = table.clone().unwrap_or_else(|| {
            if draft.has_pattern() {
                "unrouted".into()
            } else {
                names::table(topic)
            }
        });
        draft.set(&json!({
            "source": {"brokers": brokers, field: topic},
            "target": {"name": target, "database": database, "table": table, "secretRef": {"name": secret}},
        }));
        Ok(draft)
    }

    /// Whether `--topic` has a character that no topic's name can have.
    pub fn has_pattern(&self) -> bool {
        self.args
            .topic
            .contains(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c))
    }

    /// Merges `patch` into the spec.
    pub fn set(&mut self, patch: &Value) {
        merge(&mut self.found, patch);
    }

    /// The value that `--spec` has at a JSON pointer.
    pub fn given(&self, pointer: &str) -> Option<&Value> {
        self.given.pointer(pointer)
    }

    pub fn manifest(&self) -> Value {
        self.manifest_with(&self.given)
    }

    fn manifest_with(&self, given: &Value) -> Value {
        let mut spec = self.found.clone();
        merge(&mut spec, given);
        let name = self.args.name.clone().unwrap_or_else(|| {
            let mut name = kebab_case(
                spec["target"]["table"]
                    .as_str()
                    .unwrap_or(&self.args.database),
            );
            name.truncate(MAX_NAME_BYTES);
            Some(name.trim_end_matches('-'))
                .filter(|name| !name.is_empty())
                .unwrap_or("job")
                .into()
        });
        let mut manifest = json!({"apiVersion": format!("{GROUP}/v1alpha1"), "kind": "RoutineLoadJob", "spec": spec});
        merge(
            &mut manifest,
            &json!({"metadata": {"name": name, "namespace": self.args.namespace}}),
        );
        manifest
    }

    /// The job's plan, once the API server's rules have accepted it.
    pub fn plan(&self) -> anyhow::Result<JobPlan> {
        self.plan_of(&self.manifest())
    }

    /// A plan that can read the messages. It leaves out the rest of `--spec`, which may need what is yet to be found.
    pub fn reading_plan(&self) -> anyhow::Result<JobPlan> {
        let mut given = json!({});
        if let Some(source) = self.given.get("source") {
            given["source"] = source.clone();
        }
        for field in ["type", "schema", "framing"]
            .into_iter()
            .filter(|_| self.found["format"].is_object())
        {
            if let Some(value) = self.given["format"].get(field) {
                given["format"][field] = value.clone();
            }
        }
        self.plan_of(&self.manifest_with(&given))
    }

    fn plan_of(&self, job: &Value) -> anyhow::Result<JobPlan> {
        // The warehouse is never contacted, so placeholders serve for its address and its login.
        let to = &job["spec"]["target"];
        let engine = format!("{:?}", self.args.engine.dialect());
        let target = json!({
            "apiVersion": job["apiVersion"], "kind": "LoadTarget", "metadata": {"name": to["name"]},
            "spec": {"engine": engine, "frontends": ["http://warehouse.invalid"]},
        });
        let login = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": to["secretRef"]["name"]},
            "stringData": {"username": "none", "password": ""},
        });
        let own = |resource: &Value| ("the job".to_owned(), resource.to_string().into_bytes());
        let files = [
            vec![own(&login)],
            self.files.clone(),
            vec![own(&target), own(job)],
        ]
        .concat();
        let manifests = Manifests::parse(&files)?;
        let job = manifests
            .jobs
            .last()
            .ok_or_else(|| anyhow::anyhow!("the job cannot be read"))?;
        Ok(manifests.resolve(job)?.plan)
    }
}
