//! One test's part of the cluster.

use std::{
    fmt::Write,
    sync::{Condvar, Mutex, PoisonError},
    thread,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use kit::{Manifest, unique};
use serde_json::{Value, json};
use standin::FakeWarehouse;

use super::{
    Job,
    api::{self, collection, merged, text},
    kafka, operator,
};

const LOG_LINES_SHOWN: usize = 40;

/// One test's namespace, stand-in warehouse and `LoadTarget`. On drop it checks for leaked secrets, panics
/// and RBAC refusals, and then deletes its resources.
pub struct Fixture {
    /// The namespace's name, which is also the name of the `LoadTarget`.
    pub namespace: String,
    /// A stand-in with four backends, and the database `shop` with no table.
    pub warehouse: FakeWarehouse,
    /// Every password that the test has used, to search for in resources and logs.
    passwords: Mutex<Vec<String>>,
    lock: OperatorLock,
}

impl Fixture {
    /// Creates a namespace with the Secret `login`, and a target that allows jobs from that namespace.
    pub fn new(name: &str) -> Self {
        Self::bare(name).with_secret_and_target()
    }

    /// Creates a namespace with no Secret and no target.
    pub fn bare(name: &str) -> Self {
        Self::start(name, false)
    }

    /// Like [`Self::new`], with exclusive use of the operator, for a test that stops or changes it. Such
    /// tests run one at a time after all others, so keep them short.
    pub fn alone(name: &str) -> Self {
        Self::start(name, true).with_secret_and_target()
    }

    fn start(name: &str, alone: bool) -> Self {
        let shared = OperatorLock::take(false);
        thread::scope(|both| {
            both.spawn(kafka);
            operator::install();
        });
        let lock = if alone {
            drop(shared);
            OperatorLock::take(true)
        } else {
            shared
        };
        let namespace = unique(name);
        api::apply(&merged(
            operator::restricted_namespace(&namespace),
            json!({"metadata": {"labels": {operator::TEST_LABEL: name}}}),
        ));
        Self {
            namespace,
            warehouse: kit::warehouse(FakeWarehouse::builder().backends(4)),
            passwords: Mutex::new(vec![Manifest::PASSWORD.into()]),
            lock,
        }
    }

    fn with_secret_and_target(self) -> Self {
        self.apply_credentials(Manifest::PASSWORD);
        self.apply_target(json!({}));
        self
    }

    pub fn apply_credentials(&self, password: &str) {
        api::apply(&self.credentials_manifest(password));
    }

    pub fn credentials_manifest(&self, password: &str) -> Value {
        self.passwords.lock().unwrap().push(password.into());
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "login", "namespace": self.namespace},
            "stringData": {"username": Manifest::USER, "password": password},
        })
    }

    /// The minimal manifest of the fixture's target, with `spec` merged in.
    pub fn target_manifest(&self, spec: Value) -> Value {
        let minimal = json!({
            "engine": self.warehouse.release().engine(),
            "frontends": self.warehouse.frontend_urls(),
            "queryPort": self.warehouse.query_port(),
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.namespace}},
        });
        json!({
            "apiVersion": "routineload.dev/v1alpha1",
            "kind": "LoadTarget",
            "metadata": {"name": self.namespace},
            "spec": merged(minimal, spec),
        })
    }

    pub fn apply_target(&self, spec: Value) {
        api::apply(&self.target_manifest(spec));
    }

    #[expect(
        clippy::needless_pass_by_value,
        reason = "callers pass a `json!` literal"
    )]
    pub fn edit_target(&self, spec: Value) {
        api::patch(&self.target_path(), &json!({ "spec": spec }));
    }

    pub fn target_path(&self) -> String {
        format!("{}/{}", collection("LoadTarget", ""), self.namespace)
    }

    pub fn namespace_path(&self) -> String {
        format!("{}/{}", collection("Namespace", ""), self.namespace)
    }

    pub fn target(&self) -> Value {
        api::get(&self.target_path())
    }

    /// Waits until the target's status describes its current spec and [`api::matches`] `pattern`, and returns
    /// the status.
    #[track_caller]
    #[expect(
        clippy::needless_pass_by_value,
        reason = "callers pass a `json!` literal"
    )]
    pub fn wait_target(&self, pattern: Value) -> Value {
        api::wait_status(&self.target_path(), &pattern.to_string(), |status| {
            api::matches(status, &pattern).then(|| status.clone())
        })
    }

    /// A job with a topic and a table of its own, applied with `spec` merged in.
    pub fn job(&self, name: &str, partitions: i32, spec: Value) -> Job<'_> {
        let job = self.draft(name);
        job.create_topic(partitions);
        job.create_table();
        job.apply(spec);
        job
    }

    /// A job that is not applied yet, and whose topic and table do not exist.
    pub fn draft(&self, name: &str) -> Job<'_> {
        Job::new(self, name)
    }

    /// Lists the objects of a kind in the fixture's namespace.
    pub fn list(&self, kind: &str) -> Vec<Value> {
        api::list(&collection(kind, &self.namespace))
    }

    /// Runs kubectl in the fixture's namespace, and returns its output.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        api::run(
            "kubectl",
            &[&["--namespace", &self.namespace], arguments].concat(),
        )
    }

    #[track_caller]
    pub fn wait_no_open_transaction(&self) {
        let none_open = || self.warehouse.open_transactions() == 0;
        kit::eventually("every transaction to end", kit::PATIENCE, none_open);
    }

    pub fn stop_operator(&self) {
        assert!(self.lock.alone, "other tests need the operator");
        operator::scale(0);
    }

    pub fn start_operator(&self) {
        assert!(self.lock.alone, "other tests need the operator");
        operator::scale(1);
    }

    /// The Events of the namespace and of the target. A target is cluster-scoped, so its Events are in
    /// `default`.
    fn events(&self) -> Vec<Value> {
        let others = collection("Event", "default");
        let of_target = format!(
            "{others}?fieldSelector=involvedObject.name={}",
            self.namespace
        );
        [self.list("Event"), api::list(&of_target)].concat()
    }

    fn operator_log(&self) -> String {
        let log = operator::log();
        let lines = log.split_inclusive('\n');
        lines
            .filter(|line| line.contains(&self.namespace))
            .collect()
    }

    fn describe(&self) -> String {
        let mut out = String::new();
        let tail = |log: String| {
            let lines: Vec<_> = log.lines().collect();
            lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
        };
        for object in [self.list("RoutineLoadJob"), vec![self.target()]].concat() {
            let name = text(&object["metadata"]["name"]);
            writeln!(out, "--- {name}\n{}\n{}", object["spec"], object["status"]).unwrap();
        }
        writeln!(out, "--- events").unwrap();
        for event in self.events() {
            let at = [&event["eventTime"], &event["lastTimestamp"]]
                .map(text)
                .concat();
            let about = text(&event["involvedObject"]["name"]);
            let [reason, message] = [&event["reason"], &event["message"]].map(text);
            if event["type"] == "Warning" || event["reportingComponent"] == "routineload" {
                writeln!(out, "{at} {about} {reason}: {message}").unwrap();
            }
        }
        for pod in self.list("Pod") {
            let name = text(&pod["metadata"]["name"]);
            let state = &pod["status"]["containerStatuses"][0]["state"];
            writeln!(out, "--- pod {name} {state}\n{}", tail(api::log(&pod))).unwrap();
        }
        out + "--- operator\n" + &tail(self.operator_log())
    }

    /// Everything that a user could read: the fixture's resources, Events and logs, and the operator's log.
    pub fn readable(&self) -> String {
        let pods = self.list("Pod");
        let logs: String = pods.iter().map(api::log).collect();
        let resources = json!([
            self.list("RoutineLoadJob"),
            self.list("Deployment"),
            self.target(),
            self.events(),
            pods
        ]);
        format!("{resources}\n{logs}\n{}", operator::log())
    }

    /// Describes the first failure of the checks that apply to every test: a leaked secret, a panic, a crash
    /// of the operator, or a request that RBAC refused.
    fn violation(&self) -> Option<String> {
        let readable = self.readable();
        let passwords = self
            .passwords
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let forms = passwords.iter().flat_map(|password| {
            let basic = format!("{}:{password}", Manifest::USER);
            let encoded = [password, &basic].map(|text| BASE64_STANDARD.encode(text));
            encoded.into_iter().chain([password.clone()])
        });
        // Every service account token starts with this prefix.
        for secret in forms.chain(["eyJhbGci".into()]) {
            if let Some(line) = readable.lines().find(|line| line.contains(&secret)) {
                return Some(format!("the secret {secret} shows in {line}"));
            }
        }
        if let Some(line) = readable.lines().find(|line| line.contains("panicked at")) {
            return Some(line.into());
        }
        let operator = operator::pod();
        if operator["status"]["containerStatuses"][0]["restartCount"].as_u64() > Some(0) {
            return Some(format!("the operator has crashed: {}", operator["status"]));
        }
        let requests = operator::requests(&self.namespace);
        // A job may name a ServiceAccount whose token the operator has no right to, and one test's does.
        let is_meant = |uri: &str| uri.contains("/serviceaccounts/ungranted/token");
        let refused =
            (requests.iter()).find(|request| request.code == 403 && !is_meant(&request.uri))?;
        Some(format!("the operator was refused {refused:?}"))
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        let violation = self.violation();
        if thread::panicking() || violation.is_some() {
            eprintln!("{}", self.describe());
        }
        api::delete(&collection("RoutineLoadJob", &self.namespace));
        api::delete(&self.target_path());
        api::delete(&self.namespace_path());
        if self.lock.alone {
            operator::reset();
        }
        if let Some(violation) = violation.filter(|_| !thread::panicking()) {
            panic!("{violation}");
        }
    }
}

/// A readers-writer lock on the operator. It prefers shared holders, so the tests that need it exclusively
/// run last.
struct OperatorLock {
    alone: bool,
}

/// How many fixtures share the operator, or `None` while one has it exclusively.
static SHARING: Mutex<Option<usize>> = Mutex::new(Some(0));
static LOCK_RELEASED: Condvar = Condvar::new();

impl OperatorLock {
    fn take(alone: bool) -> Self {
        let must_wait = |sharing: &mut Option<usize>| sharing.is_none_or(|n| alone && n > 0);
        let mut sharing = LOCK_RELEASED
            .wait_while(SHARING.lock().unwrap(), must_wait)
            .unwrap();
        *sharing = sharing.filter(|_| !alone).map(|n| n + 1);
        if let Some(path) = std::env::var_os("ROUTINELOAD_TEST_IDLE").filter(|_| alone) {
            // `hack/test.sh` then starts the unit tests.
            std::fs::write(path, "").unwrap();
        }
        Self { alone }
    }
}

impl Drop for OperatorLock {
    fn drop(&mut self) {
        let mut sharing = SHARING.lock().unwrap();
        *sharing = Some(sharing.map_or(0, |n| n - 1));
        LOCK_RELEASED.notify_all();
    }
}
