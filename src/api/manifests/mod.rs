//! Reads the manifests that `kubectl apply` takes, without a cluster.
//!
//! Jobs and targets are defaulted and validated as the API server would do it. No error message contains a
//! Secret's value.

mod documents;
mod metadata;
mod schema;
#[cfg(test)]
mod tests;
pub(crate) mod yaml;

use std::{collections::BTreeMap, fmt, path::Path, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use routineload_core::{
    Fault, JobPlan, Reason,
    config::{security::Credentials, writer_schema::Files},
    fault::one_line,
};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use self::documents::decode;
#[cfg(test)]
pub use self::schema::KEYWORDS;
use self::{metadata::metadata, schema::FieldError};
use super::{
    GROUP, LoadTarget, RoutineLoadJob, SecretData, Secrets, crd, job_id, security::CaSecretRef,
};

/// One error in the manifests, with its location. The parts of the location that do not apply are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problem {
    pub file: String,
    /// The resource's kind and name, such as `RoutineLoadJob orders`.
    pub resource: String,
    pub field: String,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for part in [&self.file, &self.resource, &self.field] {
            if !part.is_empty() {
                write!(f, "{}: ", one_line(part, 1000))?;
            }
        }
        f.write_str(&one_line(&self.message, 2000))
    }
}

/// All the errors in the manifests, displayed one to a line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Problems(pub Vec<Problem>);

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

/// A resource, with the name of the file that it came from.
#[derive(Clone, Debug)]
pub struct InFile<T> {
    pub file: String,
    pub resource: T,
}

/// The jobs, targets, Secrets and ConfigMaps in a set of files. Resources of other kinds are ignored.
#[derive(Default)]
pub struct Manifests {
    pub jobs: Vec<InFile<RoutineLoadJob>>,
    /// The jobs that were replaced by a later job with the same namespace and name.
    pub replaced_jobs: Vec<InFile<RoutineLoadJob>>,
    pub targets: Vec<InFile<LoadTarget>>,
    /// The Secrets' data, by namespace and name.
    secrets: BTreeMap<(Option<String>, String), SecretData>,
    /// Each ConfigMap's files, or what is wrong with it. That matters only to a job that names it.
    config_maps: BTreeMap<(Option<String>, String), Result<Arc<Files>, String>>,
}

/// A job together with its target, its plan and its warehouse credentials: everything that a command needs to
/// run it.
#[derive(Clone, Debug)]
pub struct ResolvedJob {
    pub job: RoutineLoadJob,
    pub target: LoadTarget,
    /// The plan, with its Secrets' values filled in. For a job from manifests, the owner is
    /// `<namespace>.<name>`, so that several processes can share the job.
    pub plan: JobPlan,
    pub credentials: Credentials,
}

impl Manifests {
    /// Reads and validates manifests. Each path is a file, a folder, or `-` for standard input.
    pub fn read(paths: &[impl AsRef<Path>]) -> Result<Self, Problems> {
        Self::parse(&Self::read_files(paths)?)
    }

    /// Returns the name and content of each file, without parsing it.
    pub fn read_files(paths: &[impl AsRef<Path>]) -> Result<Vec<(String, Vec<u8>)>, Problems> {
        let name = |path: &Path| match path.to_str() {
            Some("-") => "standard input".to_owned(),
            _ => path.display().to_string(),
        };
        let unreadable = |path: &Path, error| Problem {
            file: name(path),
            message: format!("cannot be read: {error}"),
            ..Problem::default()
        };
        let mut files = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            for file in documents::expand(path).map_err(|error| unreadable(path, error))? {
                let bytes = documents::read(&file).map_err(|error| unreadable(&file, error))?;
                files.push((name(&file), bytes));
            }
        }
        Ok(files)
    }

    /// Parses and validates files, each given as its name and content.
    pub fn parse(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Result<Self, Problems> {
        match Self::parse_lenient(files) {
            (manifests, problems) if problems.is_empty() => Ok(manifests),
            (_, problems) => Err(Problems(problems)),
        }
    }

    /// Like [`Self::parse`], but returns the valid resources together with the problems of the others.
    pub fn parse_lenient(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> (Self, Vec<Problem>) {
        let mut manifests = Self::default();
        let mut problems = Vec::new();
        for (file, bytes) in files {
            let file = file.as_ref();
            let resources = documents::parse(bytes.as_ref()).unwrap_or_else(|message| {
                problems.push(Problem {
                    file: file.into(),
                    message,
                    ..Problem::default()
                });
                Vec::new()
            });
            for (index, resource) in resources.into_iter().enumerate() {
                let title = match (&resource["kind"], &resource["metadata"]["name"]) {
                    (Value::String(kind), Value::String(name)) => format!("{kind} {name}"),
                    _ => format!("resource {}", index + 1),
                };
                let errors = manifests.add(file, resource).err().into_iter().flatten();
                problems.extend(errors.map(|(field, message)| Problem {
                    file: file.into(),
                    resource: title.clone(),
                    field,
                    message,
                }));
            }
        }
        (manifests, problems)
    }

    /// Resolves the one job in the files. Fails if they hold none or several.
    pub fn only_job(&self) -> Result<ResolvedJob, Problems> {
        let message = match self.jobs.as_slice() {
            [job] => return self.resolve(job),
            [] => "the files hold no RoutineLoadJob".into(),
            jobs => {
                let names = jobs.iter().map(|job| job_id(&job.resource).to_string());
                let names = names.collect::<Vec<_>>().join(", ");
                format!("the files must hold one RoutineLoadJob, not several: {names}")
            }
        };
        Err(Problem {
            message,
            ..Problem::default()
        }
        .into())
    }

    /// Plans a job with the target and the Secrets in these files.
    ///
    /// The target's `namespaceSelector` is not enforced, because namespaces have no labels without a cluster.
    pub fn resolve(&self, job: &InFile<RoutineLoadJob>) -> Result<ResolvedJob, Problems> {
        let id = job_id(&job.resource);
        let destination = &job.resource.spec.target;
        let problem = |field: &str, message| Problem {
            file: job.file.clone(),
            resource: format!("RoutineLoadJob {}", id.name),
            field: field.into(),
            message,
        };
        let target = self.target(&destination.name).ok_or_else(|| {
            let message = format!(
                "the files hold no LoadTarget {}; add its file",
                destination.name
            );
            problem("spec.target.name", message)
        })?;
        let owner = format!("{}.{}", id.namespace, id.name);
        let plan = super::plan(&job.resource, target, &owner)
            .map_err(|fault| problem("", fault.message))?;

        let (plan, credentials) = self
            .resolve_secrets(&plan, &destination.secret_ref.name)
            .map_err(|fault| problem("", fault.message))?;
        Ok(ResolvedJob {
            job: job.resource.clone(),
            target: target.clone(),
            plan,
            credentials,
        })
    }

    /// Returns the plan with its Secrets' values and its schema filled in, and the warehouse credentials from the Secret named
    /// `credentials_secret`.
    pub fn resolve_secrets(
        &self,
        plan: &JobPlan,
        credentials_secret: &str,
    ) -> Result<(JobPlan, Credentials), Fault> {
        let namespace = &plan.id.namespace;
        let mut secrets = Secrets::new();
        for name in [credentials_secret].into_iter().chain(plan.secret_names()) {
            let data = self.secret(namespace, name).ok_or_else(|| {
                let message = format!("the files hold no Secret {namespace}/{name}; add its file");
                Fault::new(Reason::SecretNotFound, message)
            })?;
            secrets.insert(name.to_owned(), data.clone());
        }
        let credentials = super::credentials(
            &format!("{namespace}/{credentials_secret}"),
            &secrets[credentials_secret],
        )?;
        let mut plan = super::resolve_secrets(plan, &secrets)?;
        super::service_account::use_own_token(&mut plan.source);
        self.fill_schema(&mut plan)?;
        let target = self.target(&plan.destination.target);
        if let Some(ca) = target.and_then(|target| target.spec.ca_secret()) {
            plan.endpoints.ca = Some(self.ca_bundle(ca)?);
        }
        Ok((plan, credentials))
    }

    /// Fills in the ConfigMap that the plan's schema is in, if it is in one. A ConfigMap with no namespace matches
    /// every namespace.
    pub fn fill_schema(&self, plan: &mut JobPlan) -> Result<(), Fault> {
        let Some(name) = plan.schema_config_map() else {
            return Ok(());
        };
        let namespace = &plan.id.namespace;
        let found = [Some(namespace.clone()), None]
            .into_iter()
            .find_map(|namespace| self.config_maps.get(&(namespace, name.to_owned())));
        let message = match found {
            Some(Ok(files)) => {
                plan.set_schema_files(files);
                return Ok(());
            }
            Some(Err(why)) => format!("ConfigMap {namespace}/{name} cannot be read: {why}"),
            None => format!("the files hold no ConfigMap {namespace}/{name}; add its file"),
        };
        Err(Fault::new(Reason::SchemaInvalid, message))
    }

    /// Reads a target's CA certificates. Their Secret belongs in the operator's namespace, which is not known
    /// here, so any namespace is accepted.
    fn ca_bundle(&self, ca: &CaSecretRef) -> Result<String, Fault> {
        let mut named = self
            .secrets
            .iter()
            .filter(|((_, name), _)| *name == ca.name);
        let problem = match (named.next(), named.next()) {
            (Some((_, data)), None) => return super::ca_bundle(&ca.name, data, ca.key.as_deref()),
            (None, _) => "no Secret",
            (Some(_), Some(_)) => "more than one Secret",
        };
        let message = format!(
            "the files hold {problem} {} for the LoadTarget's CA",
            ca.name
        );
        Err(Fault::new(Reason::SecretNotFound, message))
    }

    pub fn target(&self, name: &str) -> Option<&LoadTarget> {
        let mut targets = self.targets.iter().map(|target| &target.resource);
        targets.find(|target| target.name_any() == name)
    }

    /// Finds a Secret's data. A Secret with no namespace matches every namespace, as it would with `kubectl
    /// apply -n`.
    pub fn secret(&self, namespace: &str, name: &str) -> Option<&SecretData> {
        [Some(namespace.to_owned()), None]
            .into_iter()
            .find_map(|namespace| self.secrets.get(&(namespace, name.to_owned())))
    }

    /// Validates and stores one resource. It replaces an earlier resource of the same name, as it would in a
    /// cluster.
    fn add(&mut self, file: &str, resource: Value) -> Result<(), Vec<FieldError>> {
        let Value::Object(fields) = resource else {
            return Err(field_error("", "is not a mapping with apiVersion and kind"));
        };
        let text = |name| match fields.get(name) {
            Some(Value::String(text)) => Ok(text.as_str()),
            _ => Err(field_error(name, "is required")),
        };
        let file = file.to_owned();
        match (text("apiVersion")?, text("kind")?) {
            (_, "RoutineLoadJob") => {
                let mut resource: RoutineLoadJob = admit_custom_resource(&crd::JOB_CRD, fields)?;
                let id = job_id(&resource);
                resource.metadata.namespace = Some(id.namespace.clone());
                let earlier = self.jobs.extract_if(.., |job| job_id(&job.resource) == id);
                self.replaced_jobs.extend(earlier);
                self.jobs.push(InFile { file, resource });
            }
            (_, "LoadTarget") => {
                let resource: LoadTarget = admit_custom_resource(&crd::TARGET_CRD, fields)?;
                let name = resource.name_any();
                self.targets.retain(|t| t.resource.name_any() != name);
                self.targets.push(InFile { file, resource });
            }
            ("v1", "Secret") => {
                let ObjectMeta {
                    namespace, name, ..
                } = metadata(&fields)?;
                let key = (namespace, name.unwrap_or_default());
                self.secrets.insert(key, secret_data(&fields)?);
            }
            ("v1", "ConfigMap") => {
                if let Ok(ObjectMeta {
                    namespace, name, ..
                }) = metadata(&fields)
                {
                    let config_map =
                        serde_path_to_error::deserialize::<_, ConfigMap>(Value::Object(fields));
                    let files = config_map
                        .map(super::schema_files)
                        .map_err(|error| error.to_string());
                    self.config_maps
                        .insert((namespace, name.unwrap_or_default()), files);
                }
            }
            (version, _) if version.split('/').next() == Some(GROUP) => {
                return Err(field_error("kind", "must be RoutineLoadJob or LoadTarget"));
            }
            _ => {}
        }
        Ok(())
    }
}

/// Returns a list of one error.
fn field_error(field: impl Into<String>, message: impl Into<String>) -> Vec<FieldError> {
    vec![(field.into(), message.into())]
}

/// Applies the CRD's defaults and validation to a resource, and deserializes it.
fn admit_custom_resource<K>(
    crd: &Value,
    mut fields: Map<String, Value>,
) -> Result<K, Vec<FieldError>>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    let version = K::api_version(&());
    if fields.get("apiVersion").and_then(Value::as_str) != Some(&version) {
        return Err(field_error("apiVersion", format!("must be {version}")));
    }
    metadata(&fields)?;
    // The API server ignores the status of a resource that is applied.
    fields.remove("status");
    let errors = schema::admit(crd::schema(crd), &mut fields);
    if !errors.is_empty() {
        return Err(errors);
    }
    serde_path_to_error::deserialize(Value::Object(fields))
        .map_err(|error| field_error(error.path().to_string(), error.inner().to_string()))
}

/// Decodes a Secret's values. A key in `stringData` overrides the same key in `data`.
fn secret_data(fields: &Map<String, Value>) -> Result<SecretData, Vec<FieldError>> {
    const FIELDS: [&str; 7] = [
        "apiVersion",
        "kind",
        "metadata",
        "type",
        "immutable",
        "data",
        "stringData",
    ];
    if let Some(name) = fields.keys().find(|name| !FIELDS.contains(&name.as_str())) {
        return Err(field_error(
            name,
            "is not a field; values go under data or stringData",
        ));
    }
    let mut data = SecretData::new();
    for section in ["data", "stringData"] {
        let entries = match fields.get(section) {
            None | Some(Value::Null) => continue,
            Some(Value::Object(entries)) => entries,
            Some(_) => return Err(field_error(section, "must be a mapping")),
        };
        for (key, value) in entries {
            // In `{password:hunter2}`, with no space, YAML reads the value as part of the key.
            if !key
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
            {
                let message =
                    "has a key with other characters than letters, digits, '-', '_' and '.'";
                return Err(field_error(section, message));
            }
            let field = format!("{section}.{key}");
            let text = match value {
                Value::String(text) => text.as_str(),
                Value::Null => "",
                _ => return Err(field_error(field, "must be text; put it in quotes")),
            };
            let bytes = match section {
                "data" => BASE64_STANDARD
                    .decode(text.replace(['\r', '\n'], ""))
                    .map_err(|_| {
                        field_error(field, "is not base64; plain text goes under stringData")
                    })?,
                _ => text.into(),
            };
            data.insert(key.clone(), ByteString(bytes));
        }
    }
    Ok(data)
}
