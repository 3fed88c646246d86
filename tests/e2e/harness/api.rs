//! A blocking JSON client of the API server, with an administrator's rights. It costs far less CPU than
//! kubectl.

use std::{
    io::Write,
    process::{Command, Stdio},
    sync::LazyLock,
    thread::sleep,
    time::Duration,
};

use kit::{Outcome, PATIENCE, eventually};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

const MERGE: &str = "application/merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";
/// The pause between reads of a status. It limits the load on the API server, which many tests poll at once.
const POLL_INTERVAL: Duration = Duration::from_millis(400);

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).enable_all().build().unwrap()
});

static CLIENT: LazyLock<kube::Client> = LazyLock::new(|| {
    expect_test_cluster();
    RUNTIME.block_on(kube::Client::try_default()).unwrap()
});

/// Panics outside the test cluster. The tests install a chart and delete jobs, which must never happen to a
/// developer's own cluster.
fn expect_test_cluster() {
    assert!(
        std::env::var_os("ROUTINELOAD_TEST_AUDIT_LOG").is_some(),
        "these tests need the test cluster: run `make e2e`"
    );
}

/// The API path of the objects of a kind. An empty `namespace` means the whole cluster.
pub fn collection(kind: &str, namespace: &str) -> String {
    let group = match kind {
        "RoutineLoadJob" | "LoadTarget" => "apis/routineload.dev/v1alpha1",
        "Deployment" => "apis/apps/v1",
        "Lease" => "apis/coordination.k8s.io/v1",
        "EndpointSlice" => "apis/discovery.k8s.io/v1",
        "Role" | "RoleBinding" => "apis/rbac.authorization.k8s.io/v1",
        _ => "api/v1",
    };
    let plural = kind.to_lowercase() + "s";
    match namespace {
        "" => format!("/{group}/{plural}"),
        _ => format!("/{group}/namespaces/{namespace}/{plural}"),
    }
}

pub fn path_of(object: &Value) -> String {
    let metadata = &object["metadata"];
    let within = collection(text(&object["kind"]), text(&metadata["namespace"]));
    format!("{within}/{}", text(&metadata["name"]))
}

/// Sends one request, and returns the reply's body or the server's error.
fn send(method: &str, path: &str, body: Option<(&str, &Value)>) -> Result<String, ApiError> {
    let request = http::Request::builder().method(method).uri(path);
    let request = match body {
        Some((kind, body)) => request
            .header("content-type", kind)
            .body(body.to_string().into()),
        None => request.body(Vec::new()),
    };
    let client = &*CLIENT;
    match RUNTIME.block_on(client.request_text(request.unwrap())) {
        Ok(body) => Ok(body),
        Err(kube::Error::Api(status)) => Err(ApiError {
            code: status.code,
            message: status.message,
        }),
        Err(error) => panic!("{method} {path}: {error}"),
    }
}

/// The API server's reply to a request that it refused.
#[derive(Debug)]
pub struct ApiError {
    pub code: u16,
    pub message: String,
}

#[expect(clippy::needless_pass_by_value, reason = "passed to `map`")]
fn parsed(body: String) -> Value {
    serde_json::from_str(&body).unwrap()
}

fn unless_absent(reply: Result<String, ApiError>) -> Option<String> {
    match reply {
        Err(ApiError { code: 404, .. }) => None,
        reply => Some(reply.unwrap()),
    }
}

/// Reads an object. Returns null if it does not exist.
pub fn get(path: &str) -> Value {
    unless_absent(send("GET", path, None)).map_or(Value::Null, parsed)
}

pub fn list(path: &str) -> Vec<Value> {
    items(&get(path)["items"]).to_vec()
}

/// Waits for a status that describes the object's present spec and passes `check`.
#[track_caller]
pub fn wait_status<O: Outcome>(
    path: &str,
    what: &str,
    mut check: impl FnMut(&Value) -> O,
) -> O::Value {
    eventually(&format!("{what} of {path}"), PATIENCE, || {
        let object = get(path);
        assert_follows_kstatus(&object["status"]);
        let outcome = if object["status"]["observedGeneration"] == object["metadata"]["generation"]
        {
            check(&object["status"]).into_result()
        } else {
            Err("the status of an older spec".into())
        };
        outcome.inspect_err(|_| sleep(POLL_INTERVAL))
    })
}

/// Checks the kstatus conventions: Ready is always present, and exactly when it is false, either Reconciling
/// or Stalled is present and true.
fn assert_follows_kstatus(status: &Value) {
    let conditions = items(&status["conditions"]);
    let of_kind = |kind: &str| conditions.iter().find(|c| c["type"] == kind);
    let values = ["Ready", "Reconciling", "Stalled"]
        .map(|kind| of_kind(kind).map_or("", |c| text(&c["status"])));
    let is_valid = matches!(
        values,
        ["True", "", ""] | ["False", "True", ""] | ["False", "", "True"]
    );
    let is_stamped = |c: &Value| c["observedGeneration"] == status["observedGeneration"];
    assert!(
        conditions.is_empty() || is_valid && conditions.iter().all(is_stamped),
        "{status}"
    );
}

/// Server-side apply, with unknown fields refused.
pub fn try_apply(object: &Value) -> Result<Value, ApiError> {
    let query = "fieldManager=test&force=true&fieldValidation=Strict";
    let path = format!("{}?{query}", path_of(object));
    send("PATCH", &path, Some((APPLY, object))).map(parsed)
}

#[track_caller]
pub fn apply(object: &Value) -> Value {
    try_apply(object).unwrap()
}

/// Applies a JSON merge patch, in which a null removes its field.
pub fn try_patch(path: &str, changes: &Value) -> Result<Value, ApiError> {
    let path = format!("{path}?fieldValidation=Strict");
    send("PATCH", &path, Some((MERGE, changes))).map(parsed)
}

#[track_caller]
pub fn patch(path: &str, changes: &Value) -> Value {
    try_patch(path, changes).unwrap()
}

#[track_caller]
pub fn post(path: &str, object: &Value) {
    send("POST", path, Some(("application/json", object))).unwrap();
}

pub fn delete(path: &str) {
    unless_absent(send("DELETE", path, None));
}

/// A pod's log. It is empty if the pod has not started or is gone.
pub fn log(pod: &Value) -> String {
    let metadata = &pod["metadata"];
    let pods = collection("Pod", text(&metadata["namespace"]));
    get_text(&format!("{pods}/{}/log", text(&metadata["name"])))
}

/// Reads a path as text. The result is empty if the request is refused.
pub fn get_text(path: &str) -> String {
    send("GET", path, None).unwrap_or_default()
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// Runs a program such as kubectl with `input`, and returns its output, or else its errors.
pub fn try_run(program: &str, arguments: &[&str], input: &str) -> Result<String, String> {
    expect_test_cluster();
    let mut child = Command::new(program)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
    drop(stdin);
    let output = child.wait_with_output().unwrap();
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).into())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

#[track_caller]
pub fn run(program: &str, arguments: &[&str]) -> String {
    match try_run(program, arguments, "") {
        Ok(output) => output,
        Err(errors) => panic!("{program} {}: {errors}", arguments.join(" ")),
    }
}

/// The value as a string, or an empty one if it has another type.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The value's elements, or none if it is not an array.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Whether `value` has all that `pattern` has. A null in the pattern asks for a field's absence.
pub fn matches(value: &Value, pattern: &Value) -> bool {
    match (value, pattern) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, p)| matches(&value[name], p)),
        (Value::Array(values), Value::Array(patterns)) => {
            values.len() == patterns.len()
                && values.iter().zip(patterns).all(|(v, p)| matches(v, p))
        }
        _ => value == pattern,
    }
}

pub fn merged(mut value: Value, patch: Value) -> Value {
    let (Value::Object(fields), Value::Object(changes)) = (&mut value, &patch) else {
        return patch;
    };
    for (name, change) in changes {
        let old = fields.remove(name).unwrap_or_default();
        if !change.is_null() {
            fields.insert(name.clone(), merged(old, change.clone()));
        }
    }
    value
}
