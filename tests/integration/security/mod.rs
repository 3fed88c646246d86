//! TLS, credentials and ACLs, against a real broker and real TLS listeners. Every command here logs at its
//! most verbose level, and its output is searched for every secret that it was given.

mod kafka;
mod kerberos;
mod msk;
mod oauth;
mod registry;
mod services;
mod warehouse;

use std::{collections::BTreeMap, fs, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use kit::{Identity, PATIENCE, Process, SecuredBroker, ServiceBroker, assert_no_secret};
use serde_json::{Value, json};
use standin::FakeWarehouse;
use tempfile::TempDir;

use crate::harness::{EVENTS, Ended, Rig, assert_mentions};

/// A [`Rig`] whose Secrets can change under a running loader.
struct Secured {
    rig: Rig,
    folder: TempDir,
    /// Every private value that a Secret has held.
    private: Vec<String>,
    /// The `data` of the Secrets that hold a file, by name.
    files: BTreeMap<String, Value>,
    environment: Vec<(&'static str, String)>,
}

impl Secured {
    fn new(rig: Rig) -> Self {
        Self {
            rig,
            folder: TempDir::new().unwrap(),
            private: vec![kit::Manifest::PASSWORD.into()],
            files: BTreeMap::new(),
            environment: Vec::new(),
        }
    }

    /// A job on one of the secured broker's listeners, with ten messages to load and the ACLs for it.
    fn at(listener: &str, source: Value) -> Self {
        Self::on_topic("allowed", listener, source)
    }

    #[expect(
        clippy::needless_pass_by_value,
        reason = "callers pass a `json!` literal"
    )]
    fn on_topic(prefix: &str, listener: &str, source: Value) -> Self {
        let kafka = SecuredBroker::shared();
        let mut rig = Rig::on(&kafka.broker, FakeWarehouse::builder(), prefix, 2, EVENTS);
        let group = kit::unique("allowed");
        rig.group = kafka.broker.group(&group);
        rig.edit(
            json!({"source": {"brokers": [kafka.broker.listener(listener)], "groupId": group}}),
        );
        rig.edit(json!({ "source": source }));
        rig.produce(0..10);
        let mut job = Self::new(rig);
        job.put(
            "cluster-ca",
            json!({"ca.crt": kafka.cluster_ca.certificate}),
        );
        job
    }

    /// The job of a manifest in `examples/`, on a listener of the [`ServiceBroker`] and with ten messages to load.
    /// `source` must replace every other address that the example has.
    #[expect(
        clippy::needless_pass_by_value,
        reason = "callers pass a `json!` literal"
    )]
    fn example(name: &str, listener: &str, source: Value) -> Self {
        let kafka = ServiceBroker::shared();
        let mut rig = Rig::on(&kafka.broker, FakeWarehouse::builder(), "orders", 2, EVENTS);
        let text = fs::read_to_string(kit::root().join(format!("examples/{name}.yaml"))).unwrap();
        let mut spec = serde_saphyr::from_str::<Value>(&text).unwrap()["spec"].take();
        spec.as_object_mut().unwrap().remove("target");
        if spec["source"]["tls"] == json!({}) {
            spec["source"]["tls"] = trusting("kafka-ca");
        }
        rig.edit(spec);
        let topic = rig.topic.name().to_owned();
        rig.group = kafka.broker.group(&topic);
        rig.edit(json!({"source": {"brokers": [kafka.broker.listener(listener)], "topic": topic, "groupId": topic}}));
        rig.edit(json!({ "source": source }));
        let job = rig.manifest.job.to_string();
        assert!(
            ![".com", ".net"].iter().any(|end| job.contains(end)),
            "{job}"
        );
        rig.produce(0..10);
        let mut job = Self::new(rig);
        job.put("kafka-ca", json!({"ca.crt": kafka.ca.certificate}));
        job
    }

    /// Gives the job a dead-letter topic on the [`ServiceBroker`], and a message that goes there.
    fn add_dead_letter(&mut self) -> kit::Topic {
        let letters = ServiceBroker::shared().broker.topic("orders-dead", 1);
        let errors = json!({"onBadRow": "DeadLetter", "deadLetterTopic": letters.name()});
        self.rig.edit(json!({ "errors": errors }));
        // Long enough to be worth compressing.
        self.rig
            .topic
            .produce([kit::Message::new("not JSON ".repeat(100))]);
        letters
    }

    /// Runs every command that connects to Kafka, with a dead letter to write and to read. Only Kerberos may
    /// need librdkafka's reader.
    #[track_caller]
    fn serves_every_command(&mut self) {
        let columns = json!({"partition": "_partition", "offset": "_offset"});
        self.rig.edit(json!({ "metadataColumns": columns }));
        assert_mentions(
            &self.succeeds(&["check", "--live"]).stdout,
            &["has 2 partitions"],
        );
        let letters = self.add_dead_letter();
        let log = self.succeeds(&["run", "--until-caught-up"]).stderr;
        self.rig.assert_ids(0..10);
        assert_eq!(letters.read().len(), 1);
        let fallback = log
            .lines()
            .find(|line| line.contains("reading with librdkafka"));
        match self.rig.manifest.job["spec"]["source"]["sasl"]["mechanism"].as_str() {
            Some("GSSAPI") => assert_mentions(fallback.unwrap(), &["Kerberos"]),
            _ => assert_eq!(fallback, None),
        }
        self.succeeds(&["audit"]);
        assert_mentions(&self.succeeds(&["redrive"]).stdout, &["1 still bad"]);
    }

    /// Creates or replaces a Secret that holds one file.
    fn put_file(&mut self, name: &str, key: &str, bytes: &[u8]) {
        let encoded = BASE64_STANDARD.encode(bytes);
        self.files.insert(name.into(), json!({ key: encoded }));
        self.private.push(encoded);
        self.write();
    }

    /// Creates or replaces a Secret.
    fn put(&mut self, name: &str, data: Value) {
        let keys = [
            "password",
            "clientSecret",
            "secretAccessKey",
            "tls.key",
            "user.key",
        ];
        let values = keys.iter().filter_map(|key| data[key].as_str());
        self.private.extend(values.map(String::from));
        match name {
            "login" => self.rig.manifest.secret["stringData"] = data,
            _ => drop(self.rig.manifest.secrets.insert(name.into(), data)),
        }
        self.write();
    }

    fn write(&self) {
        let draft = self.folder.path().join("draft");
        let files = self.files.iter().map(|(name, data)| {
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}).to_string()
        });
        let documents: Vec<_> = files.chain([self.rig.manifest.text()]).collect();
        fs::write(&draft, documents.join("\n---\n")).unwrap();
        fs::rename(draft, self.folder.path().join("job.yaml")).unwrap();
    }

    fn spawn(&self, args: &[&str]) -> Process {
        self.write();
        let mut command = Command::new(env!("CARGO_BIN_EXE_routineload"));
        command.env("RUST_LOG", "trace").args(args);
        command.env_remove("AWS_WEB_IDENTITY_TOKEN_FILE");
        command.envs(self.environment.clone());
        command.arg("-f").arg(self.folder.path().join("job.yaml"));
        Process::spawn(args[0], &command)
    }

    #[track_caller]
    fn ended(&self, process: Process) -> Ended {
        let ended = Ended::of(process);
        assert_no_secret("stdout", &ended.stdout, &self.private);
        assert_no_secret("stderr", &ended.stderr, &self.private);
        ended
    }

    #[track_caller]
    fn succeeds(&self, args: &[&str]) -> Ended {
        let ended = self.ended(self.spawn(args));
        assert_eq!(ended.code, Some(0), "{}{}", ended.stdout, ended.stderr);
        ended
    }

    /// Loads the ids below `end`, each once.
    #[track_caller]
    fn loads(&self, end: i64) {
        self.succeeds(&["run", "--until-caught-up"]);
        self.rig.assert_ids(0..end);
    }

    /// The reason that the job exits with.
    #[track_caller]
    fn stalls(&self) -> String {
        let ended = self.ended(self.spawn(&["run", "--until-caught-up"]));
        assert_eq!(ended.code, Some(1), "{}", ended.stderr);
        let lines = ended.stderr.lines().filter(|line| !line.starts_with('{'));
        lines.collect::<Vec<_>>().join("\n")
    }

    /// The line in which a loader first tells of `reason`, which it goes on retrying.
    #[track_caller]
    fn retries(&self, reason: &str) -> String {
        let mut loader = self.spawn(&["run"]);
        loader.wait_for_stderr(reason, PATIENCE);
        let stderr = self.stop(loader).stderr;
        let line = stderr.lines().find(|line| line.contains(reason));
        line.unwrap().to_owned()
    }

    #[track_caller]
    fn stop(&self, loader: Process) -> Ended {
        loader.signal(kit::Signal::Term);
        let ended = self.ended(loader);
        assert_eq!(ended.code, Some(0), "{}", ended.stderr);
        ended
    }

    /// Produces these ids, and waits until all so far are loaded.
    #[track_caller]
    fn feed(&self, ids: std::ops::Range<i64>) {
        self.rig.produce(ids.clone());
        self.rig.wait_until_committed();
        self.rig.assert_ids(0..ids.end);
    }
}

/// `tls` for a server whose CA is in this Secret.
fn trusting(secret: &str) -> Value {
    json!({"caSecretRef": {"name": secret}})
}

fn cert_manager_secret(identity: &Identity) -> Value {
    json!({"tls.crt": identity.certificate, "tls.key": identity.key})
}

/// Runs cases that each wait for a timeout side by side.
fn together(cases: &[&(dyn Fn() + Sync)]) {
    std::thread::scope(|scope| cases.iter().for_each(|case| drop(scope.spawn(case))));
}

#[test]
fn the_search_for_secrets_sees_through_encodings() {
    let secret = "p@ss/w\"rd+1";
    let base64 = |text: String| BASE64_STANDARD.encode(text);
    for text in [
        format!("{secret:?}"),
        "http://u:p%40ss%2fw%22rd+1@be".into(),
        format!("{:?}", secret.as_bytes()),
        base64(format!("u:{secret}")),
        base64(format!("us:{secret}")),
        base64(format!("use:{secret}")),
    ] {
        let searched = std::panic::catch_unwind(|| assert_no_secret("text", &text, &[secret]));
        assert!(searched.is_err(), "{text}");
    }
}
