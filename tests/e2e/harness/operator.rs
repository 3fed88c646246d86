//! The one installation of the chart that all tests share.

use std::{
    fs,
    ops::Range,
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use kit::{PATIENCE, eventually, unique};
use serde_json::{Value, json};

use super::api::{self, collection, text};

pub const NAMESPACE: &str = "routineload";
pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/routineload");
/// The label on every namespace that a test creates.
pub(super) const TEST_LABEL: &str = "routineload.dev/test";

static HAS_DEFAULT_VALUES: AtomicBool = AtomicBool::new(true);

/// The binary that `hack/package.sh` has already installed the operator with, if it started the tests.
pub fn installed_binary() -> Option<std::path::PathBuf> {
    std::env::var_os("ROUTINELOAD_TEST_INSTALLED").map(Into::into)
}

/// Installs the chart, the first time that it is called.
pub fn install() {
    static INSTALLED: LazyLock<()> = LazyLock::new(|| {
        if installed_binary().is_some() {
            return;
        }
        clear_earlier_run();
        api::apply(&restricted_namespace(NAMESPACE));
        deploy(CHART, json!({}));
        // Discovery lags behind a new CRD, and kubectl would cache an answer that lacks it.
        kit::eventually("kubectl to know the CRDs", kit::PATIENCE, || {
            api::run("kubectl", &["api-resources"]).contains("rlj")
        });
    });
    *INSTALLED;
}

/// Installs or upgrades to `chart` with `changes` merged into the tests' values, and waits for its pods.
/// After the first installation, only a test whose fixture is [`alone`](super::Fixture::alone) may call this.
pub fn deploy(chart: &str, changes: Value) {
    let values = json!({
        "image": {"tag": "test", "pullPolicy": "Never"},
        "operator": {
            "replicas": 1,
            "statusInterval": "1s",
            "logLevel": "debug",
            // Guarantees the operator a share of the CPU when the loaders keep the machine busy.
            "resources": {"requests": {"cpu": "500m"}},
            // A kept cluster's operator must restart, since its image has changed under the same tag.
            "podAnnotations": {"run": unique("run")},
        },
        // The node has too few cores for all of the tests' pods at the default request.
        "loader": {"resources": {"requests": {"cpu": "10m"}}},
    });
    HAS_DEFAULT_VALUES.store(chart == CHART && changes == json!({}), Ordering::Relaxed);
    let values = api::merged(values, changes);
    // Tests scale the operator and edit a CRD behind Helm's back.
    let command =
        format!("upgrade --install routineload -n {NAMESPACE} --force-conflicts --values -");
    let arguments: Vec<_> = command.split(' ').chain([chart]).collect();
    api::try_run("helm", &arguments, &values.to_string()).unwrap();
    wait_for_pods(values["operator"]["replicas"].as_u64().unwrap_or(1) as usize);
}

pub fn uninstall() {
    HAS_DEFAULT_VALUES.store(false, Ordering::Relaxed);
    // Helm deletes the roles without waiting for the pods.
    while_without_roles(|| {
        api::run("helm", &["uninstall", "routineload", "-n", NAMESPACE]);
        wait_for_pods(0);
    });
}

/// Undoes what a test has done to the installation.
pub(super) fn reset() {
    if HAS_DEFAULT_VALUES.load(Ordering::Relaxed) {
        scale(1);
    } else {
        deploy(CHART, json!({}));
    }
}

fn clear_earlier_run() {
    for job in api::list(&collection("RoutineLoadJob", "")) {
        api::delete(&api::path_of(&job));
    }
    let namespaces = format!("{}?labelSelector={TEST_LABEL}", collection("Namespace", ""));
    for namespace in api::list(&namespaces) {
        let name = text(&namespace["metadata"]["name"]);
        api::delete(&format!("{}/{name}", collection("Namespace", "")));
    }
    api::delete(&collection("LoadTarget", ""));
}

/// The API server refuses every pod in it that breaks the restricted Pod Security Standard.
pub fn restricted_namespace(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}},
    })
}

fn deployment() -> String {
    format!("{}/routineload", collection("Deployment", NAMESPACE))
}

fn pods() -> Vec<Value> {
    api::list(&collection("Pod", NAMESPACE))
}

pub fn wait_for_pods(count: usize) {
    eventually("the operator's rollout", PATIENCE, || {
        let deployment = api::get(&deployment());
        let pods = pods();
        let is_current = |pod: &Value| {
            let annotations = &deployment["spec"]["template"]["metadata"]["annotations"];
            let wanted = json!({
                "metadata": {"annotations": annotations, "deletionTimestamp": null},
                "status": {"containerStatuses": [{"ready": true}]},
            });
            api::matches(pod, &wanted)
        };
        if pods.len() == count && pods.iter().all(is_current) {
            Ok(())
        } else {
            Err(format!("{} {}", deployment["status"], log()))
        }
    });
}

/// Scales the operator. Only a test whose fixture is [`alone`](super::Fixture::alone) may call this.
pub fn scale(replicas: usize) {
    api::patch(&deployment(), &json!({"spec": {"replicas": replicas}}));
    wait_for_pods(replicas);
}

/// The name of the pod that holds the lease.
pub fn leader() -> Option<String> {
    let lease = api::get(&format!("{}/routineload", collection("Lease", NAMESPACE)));
    lease["spec"]["holderIdentity"].as_str().map(Into::into)
}

/// The operator's pod: the leader's, if there is a leader.
pub fn pod() -> Value {
    let leader = json!(leader());
    let pods = pods().into_iter();
    pods.max_by_key(|pod| pod["metadata"]["name"] == leader)
        .unwrap_or_default()
}

pub fn pod_path(pod: &Value) -> String {
    format!(
        "{}/{}",
        collection("Pod", NAMESPACE),
        text(&pod["metadata"]["name"])
    )
}

pub fn log() -> String {
    pods().iter().map(api::log).collect()
}

/// A request that the operator sent to the API server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub verb: String,
    pub uri: String,
    pub code: u64,
}

/// The lines of the audit log that were written while the operator had no roles.
static WITHOUT_ROLES: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

fn audit_log() -> String {
    fs::read_to_string(std::env::var("ROUTINELOAD_TEST_AUDIT_LOG").unwrap()).unwrap()
}

/// Runs `step`, and omits the requests made meanwhile from [`requests`]. It is for an uninstallation, and for
/// the start of an API server, which refuses everyone until it has read the RBAC roles.
pub fn while_without_roles(step: impl FnOnce()) {
    let first = audit_log().lines().count();
    step();
    let lines = first..audit_log().lines().count();
    WITHOUT_ROLES.lock().unwrap().push(lines);
}

/// The operator's requests so far whose URI contains `word`, from the API server's audit log.
pub fn requests(word: &str) -> Vec<Request> {
    let log = audit_log();
    let omitted = WITHOUT_ROLES.lock().unwrap().clone();
    let whole_lines = log
        .split_inclusive('\n')
        .enumerate()
        .filter(|(number, _)| !omitted.iter().any(|lines| lines.contains(number)))
        .map(|(_, line)| line)
        .filter(|line| line.ends_with('\n'));
    let entries = whole_lines
        .filter(|line| line.contains(word))
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    entries
        .filter(|entry| text(&entry["requestURI"]).contains(word))
        // A namespace that is being deleted refuses everyone.
        .filter(|entry| !text(&entry["responseStatus"]["message"]).contains("being terminated"))
        .map(|entry| Request {
            verb: text(&entry["verb"]).into(),
            uri: text(&entry["requestURI"]).into(),
            code: entry["responseStatus"]["code"].as_u64().unwrap_or(0),
        })
        .collect()
}
