//! The harness of the integration tests: one job between a real topic and a stand-in warehouse, run by the
//! real binary.
//!
//! ```ignore
//! let mut rig = Rig::new("example", 3); // Or `Rig::with_table` for a table of the test's own.
//! rig.edit(json!({"batch": {"maxRows": 10}}));
//! rig.produce(0..100);
//! rig.catch_up();
//! rig.assert_ids(0..100);
//! ```

use std::{
    io::Write,
    net::{SocketAddr, TcpListener},
    ops::Range,
    process::Command,
    sync::Mutex,
};

use kit::{Broker, Group, Manifest, Message, PATIENCE, Process, Topic, eventually};
use serde_json::{Value, json};
use standin::{FakeWarehouse, Fault, Injected, Release};
use tempfile::NamedTempFile;

/// The default table. It has a duplicate key, since a unique or primary key would hide rows that load twice.
pub const EVENTS: &str = "(id BIGINT NOT NULL, note VARCHAR(1000), \
                          _batch VARCHAR(128), _partition INT, _offset BIGINT) DUPLICATE KEY (id)";

/// One test's job, with its own topic, consumer group and stand-in warehouse.
pub struct Rig {
    pub warehouse: FakeWarehouse,
    pub topic: Topic,
    pub group: Group,
    /// The job's manifests. Each command gets a copy of them as they are when it starts.
    pub manifest: Manifest,
    files: Mutex<Vec<NamedTempFile>>,
}

/// The path of the binary under test: this build's, unless `$ROUTINELOAD_TEST_BINARY` names another, such as
/// a release's.
pub fn binary() -> String {
    std::env::var("ROUTINELOAD_TEST_BINARY")
        .unwrap_or_else(|_| env!("CARGO_BIN_EXE_routineload").into())
}

/// The exit code and output of a command that has ended.
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Rig {
    /// A job that loads into an [`EVENTS`] table, on [`kit::default_release`].
    pub fn new(name: &str, partitions: i32) -> Self {
        Self::with_table(name, partitions, EVENTS)
    }

    /// Like [`Self::new`], with the test's own table. `table` is the SQL that follows `CREATE TABLE
    /// shop.events`. On StarRocks a unique key becomes a primary key.
    pub fn with_table(name: &str, partitions: i32, table: &str) -> Self {
        Self::with_table_on(kit::default_release(), name, partitions, table)
    }

    /// Like [`Self::new`], on the release that the test names.
    pub fn new_on(release: Release, name: &str, partitions: i32) -> Self {
        Self::with_table_on(release, name, partitions, EVENTS)
    }

    /// Like [`Self::with_table`], on the release that the test names.
    pub fn with_table_on(release: Release, name: &str, partitions: i32, table: &str) -> Self {
        let builder = FakeWarehouse::builder().release(release);
        Self::on(Broker::shared(), builder, name, partitions, table)
    }

    /// Like [`Self::with_table`], with the test's own broker and warehouse settings.
    pub fn on(
        broker: &Broker,
        builder: standin::Builder,
        name: &str,
        partitions: i32,
        table: &str,
    ) -> Self {
        let warehouse = kit::warehouse(builder);
        let topic = broker.topic(name, partitions);
        let table = if warehouse.release().is_starrocks() {
            table.replace("UNIQUE KEY", "PRIMARY KEY")
        } else {
            table.to_owned()
        };
        warehouse.execute(&format!("CREATE TABLE shop.events {table}"));
        let mut manifest = Manifest::new(
            topic.name(),
            broker.address(),
            topic.name(),
            &warehouse.frontend_urls(),
        );
        manifest.target["spec"]["engine"] = json!(warehouse.release().engine());
        manifest.target["spec"]["queryPort"] = json!(warehouse.query_port());
        manifest.edit(json!({"batch": {"maxInterval": "1s"}}));
        Self {
            group: broker.group(&manifest.group_id()),
            warehouse,
            topic,
            manifest,
            files: Mutex::default(),
        }
    }

    /// Returns the text for this rig's engine.
    pub fn by_engine<'a>(&self, doris: &'a str, starrocks: &'a str) -> &'a str {
        if self.warehouse.release().is_starrocks() {
            starrocks
        } else {
            doris
        }
    }

    /// Merges `patch` into the job's spec. A null removes its field.
    pub fn edit(&mut self, patch: Value) {
        self.manifest.edit(patch);
    }

    /// Writes `{"id":N}` for each id, round-robin over the partitions.
    pub fn produce(&self, ids: Range<i64>) {
        self.topic.produce(ids.map(event));
    }

    /// Starts `routineload ARGS… -f MANIFEST`.
    pub fn spawn(&self, args: &[&str]) -> Process {
        let mut file = NamedTempFile::with_suffix(".yaml").unwrap();
        file.write_all(self.manifest.text().as_bytes()).unwrap();
        let mut command = Command::new(binary());
        command.args(args).arg("-f").arg(file.path());
        self.files.lock().unwrap().push(file);
        Process::spawn(args[0], &command)
    }

    /// Runs `routineload ARGS… -f MANIFEST` to its end.
    #[track_caller]
    pub fn command(&self, args: &[&str]) -> Ended {
        Ended::of(self.spawn(args))
    }

    /// Starts a loader, which runs until it is stopped or dropped.
    pub fn start(&self) -> Process {
        self.spawn(&["run"])
    }

    /// Shortens the group's session timeout, so that a dead loader's partitions are reassigned sooner.
    pub fn shorten_session(&mut self) {
        let properties = json!({"session.timeout.ms": "3000", "heartbeat.interval.ms": "300"});
        self.edit(json!({"source": {"properties": properties}}));
    }

    /// Starts a loader, and kills it when `hold` first catches a request. That request stays held.
    #[track_caller]
    pub fn crash_at(&self, hold: Fault) -> Injected {
        let injected = self.warehouse.inject(hold.times(1));
        let mut loader = self.start();
        eventually("the request to crash at", PATIENCE, || injected.hits() == 1);
        loader.kill();
        injected
    }

    /// Kills one loader at each of `steps`, and checks that their successors load every row exactly once.
    pub fn assert_recovers_from_crashes(&self, steps: impl IntoIterator<Item = Fault>) {
        self.produce(0..100);
        let injected: Vec<_> = steps.into_iter().map(|step| self.crash_at(step)).collect();
        self.produce(100..200);
        self.catch_up();
        assert_eq!(self.warehouse.open_transactions(), 0);

        // The dead loaders' requests now arrive, late.
        injected.iter().for_each(standin::Injected::remove);
        self.produce(200..300);
        self.catch_up();
        self.assert_ids(0..300);
    }

    /// Like [`Self::start`], and also returns the address of the loader's metrics.
    pub fn start_listening(&self) -> (Process, SocketAddr) {
        // The port is free until the loader binds it. On 127.0.0.1, another test could take it meanwhile.
        let own_loopback = [127, rand::random_range(1..255), rand::random(), 1];
        let listener = TcpListener::bind(SocketAddr::from((own_loopback, 0)));
        let address = listener.unwrap().local_addr().unwrap();
        (
            self.spawn(&["run", "--listen", &address.to_string()]),
            address,
        )
    }

    /// Runs a loader until it has loaded the whole topic.
    #[track_caller]
    pub fn catch_up(&self) -> Ended {
        let ended = self.command(&["run", "--until-caught-up"]);
        assert_eq!(ended.code, Some(0), "{}", ended.stderr);
        ended
    }

    /// Runs a loader that is expected to halt or stall, and returns the error that it exits with.
    #[track_caller]
    pub fn fail_to_catch_up(&self) -> String {
        let ended = self.command(&["run", "--until-caught-up"]);
        assert_eq!(ended.code, Some(1), "{}", ended.stderr);
        let lines: Vec<_> = ended
            .stderr
            .lines()
            .filter(|line| !line.starts_with('{'))
            .collect();
        lines.join("\n")
    }

    /// Waits until the group's committed offsets reach the end of the topic.
    #[track_caller]
    pub fn wait_until_committed(&self) {
        eventually("the group to reach the end", PATIENCE, || {
            match self.group.lag(&self.topic) {
                Some(0) => Ok(()),
                lag => Err(lag),
            }
        });
    }

    /// The ids in the table, in the order in which they were written.
    pub fn ids(&self) -> Vec<i64> {
        self.warehouse
            .integers("SELECT id FROM shop.events ORDER BY rowid")
    }

    /// Checks that the table holds each of these ids once, and no other.
    #[track_caller]
    pub fn assert_ids(&self, expected: impl IntoIterator<Item = i64>) {
        let mut surplus = std::collections::BTreeMap::<i64, i64>::new();
        self.ids()
            .into_iter()
            .for_each(|id| *surplus.entry(id).or_default() += 1);
        expected
            .into_iter()
            .for_each(|id| *surplus.entry(id).or_default() -= 1);
        let wrong: Vec<_> = surplus
            .into_iter()
            .filter(|(_, surplus)| *surplus != 0)
            .collect();
        let first = &wrong[..wrong.len().min(20)];
        assert!(
            wrong.is_empty(),
            "{} ids are wrong; (id, surplus): {first:?}",
            wrong.len()
        );
    }
}

/// The edit that a halt advises for a renamed field.
#[track_caller]
pub fn advised_mapping(error: &str) -> Value {
    let advice = "set otherColumns: ByName and add to columns: ";
    let (_, rest) = error.split_once(advice).expect(error);
    let entry: Value = serde_saphyr::from_str(rest.split(". ").next().unwrap()).expect(error);
    json!({"otherColumns": "ByName", "columns": [entry]})
}

impl Ended {
    /// Waits for `process` to exit, and checks that its output holds no password.
    #[track_caller]
    pub fn of(mut process: Process) -> Self {
        let code = process.wait(PATIENCE).code();
        let stdout = process.stdout();
        let stderr = process.stderr();
        for secret in [Manifest::PASSWORD, BASIC_CREDENTIALS] {
            assert!(
                !stdout.contains(secret) && !stderr.contains(secret),
                "a secret leaked: {stdout}{stderr}"
            );
        }
        Self {
            code,
            stdout,
            stderr,
        }
    }

    /// The log lines with this message.
    pub fn logs(&self, message: &str) -> Vec<Value> {
        logs(&self.stderr, message)
    }
}

/// The manifest's credentials, as an `Authorization` header encodes them.
const BASIC_CREDENTIALS: &str = "bG9hZGVyOnMzY3JldC1wdw";

pub fn event(id: i64) -> Message {
    Message::new(format!(r#"{{"id":{id}}}"#))
}

/// Waits until the metrics page at `address` contains all of `lines`.
#[track_caller]
pub fn wait_for_metrics(address: SocketAddr, lines: &[&str]) {
    eventually("the metrics", PATIENCE, || {
        let metrics = kit::http_get(address, "/metrics");
        let has_all = lines.iter().all(|line| metrics.contains(line));
        has_all.then_some(()).ok_or(metrics)
    });
}

/// The JSON log lines whose message starts with `message`.
pub fn logs(stderr: &str, message: &str) -> Vec<Value> {
    let lines = stderr
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    lines
        .filter(|line| {
            line["message"]
                .as_str()
                .is_some_and(|text| text.starts_with(message))
        })
        .collect()
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from: {text}");
    }
}
