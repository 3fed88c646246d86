//! Real source databases under a seeded workload, whose changes real Debezium writes to Kafka.

mod compare;
mod database;
mod server;
mod tables;
mod workload;

use std::fs;

use kit::{Broker, Manifest, Process, Topic, eventually, unique};
use serde_json::{Value, json};
use standin::FakeWarehouse;
use tempfile::TempDir;

pub use self::{
    database::{Database, Loaders},
    server::Engine,
};
use self::{
    server::{START_DEADLINE, Server},
    tables::{Column, TIME_ZONE, Table},
    workload::Workload,
};

/// The rows that the snapshot finds come from so many changes.
const CHANGES_BEFORE_SNAPSHOT: usize = 50;

/// Fields drop in this order.
pub struct Source {
    connect: Process,
    pub server: Server,
    pub tables: Vec<Table>,
    /// One for each table that was there at the start, or one for all.
    pub topics: Vec<Topic>,
    /// Debezium's `topic.prefix`.
    pub prefix: String,
    workload: Workload,
    _files: TempDir,
}

/// The topics that Debezium writes a database's tables to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topics {
    OnePerTable,
    One,
}

/// `$CDC_SEED`, or else 1.
pub fn seed() -> u64 {
    std::env::var("CDC_SEED").map_or(1, |seed| seed.parse().expect("a number in CDC_SEED"))
}

impl Source {
    /// Returns once Debezium has taken its snapshot.
    pub fn start(engine: Engine, broker: &Broker) -> Self {
        Self::with_tables(
            engine,
            broker,
            tables::tables(engine),
            "",
            Topics::OnePerTable,
        )
    }

    /// PostgreSQL with the tables `whole` and `flattened`, for large values. Debezium flattens the events of the second.
    #[allow(dead_code, reason = "the cluster tests include this module too")]
    pub fn with_documents(broker: &Broker) -> Self {
        let tables = ["whole", "flattened"].map(tables::documents).into();
        let settings = kit::docs::block("debezium-flatten")
            + "
            transforms.flatten.predicate=second
            predicates=second
            predicates.second.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
            predicates.second.pattern=.*flattened";
        Self::with_tables(
            Engine::Postgres,
            broker,
            tables,
            &settings,
            Topics::OnePerTable,
        )
    }

    /// `settings` are further lines for the connector's properties.
    fn with_tables(
        engine: Engine,
        broker: &Broker,
        tables: Vec<Table>,
        settings: &str,
        layout: Topics,
    ) -> Self {
        let server = Server::start(engine);
        let mut workload = Workload::new(engine, seed());
        for table in &tables {
            server.run(&table.source_definition(engine));
        }
        server.run(&workload.script(&tables, CHANGES_BEFORE_SNAPSHOT));

        let prefix = unique(engine.name());
        let files = tempfile::tempdir().unwrap();
        let topic =
            |table: &Table| broker.topic_named(&format!("{prefix}.shop.{}", table.name), 3, &[]);
        let (topics, settings) = match layout {
            Topics::OnePerTable => (tables.iter().map(topic).collect(), settings.into()),
            Topics::One => {
                let transform = kit::docs::block("debezium-one-topic").replace("mysql", &prefix);
                let topic = broker.topic_named(&format!("{prefix}.changes"), 3, &[]);
                (vec![topic], format!("{settings}\n{transform}"))
            }
        };
        let mut source = Self {
            connect: connect(&server, broker.address(), &prefix, &settings, &files),
            server,
            tables,
            topics,
            prefix,
            workload,
            _files: files,
        };
        eventually("the snapshot", START_DEADLINE, || {
            let log = source.connect.stderr();
            let has_failed =
                source.connect.exit_status().is_some() || log.contains("unrecoverable");
            assert!(!has_failed, "Debezium has stopped");
            source.topics.iter().all(|topic| !topic.read().is_empty())
        });
        source
    }

    /// Runs so many statements on each table.
    pub fn change(&mut self, changes: usize) {
        self.server
            .run(&self.workload.script(&self.tables, changes));
    }

    /// The name of a source table's copy.
    pub fn copy_name(&self, table: &Table) -> String {
        format!("{}_{}", self.server.engine.name(), table.name)
    }

    /// Creates an empty copy of each table, and returns for each what its job's spec must say.
    pub fn prepare(&self, warehouse: &FakeWarehouse) -> Vec<Value> {
        let prepare = |(table, topic): (&Table, &Topic)| {
            let name = self.copy_name(table);
            let definition = table.warehouse_definition(warehouse.release().is_starrocks());
            warehouse.execute(&format!(
                "CREATE TABLE {}.{name} {definition}",
                Manifest::DATABASE
            ));
            json!({
                "source": {
                    "topic": topic.name(),
                    "properties": {"session.timeout.ms": "3000", "heartbeat.interval.ms": "300"},
                },
                "target": {"table": name},
                "format": {"envelope": "Debezium"},
                "load": {"timeZone": TIME_ZONE},
                "batch": {"maxInterval": "500ms", "maxRows": 100},
            })
        };
        self.tables.iter().zip(&self.topics).map(prepare).collect()
    }

    /// The number of values compared, or the first few differences between the tables and their copies.
    pub fn compare(&self, warehouse: &FakeWarehouse) -> Result<usize, Vec<String>> {
        self.compare_tables(&self.tables, warehouse)
    }

    fn compare_tables(
        &self,
        tables: &[Table],
        warehouse: &FakeWarehouse,
    ) -> Result<usize, Vec<String>> {
        let mut values = 0;
        let mut differences = Vec::new();
        for table in tables {
            let name = self.copy_name(table);
            let columns = table.list(table.columns.len(), |column| column.name.into());
            let loaded = warehouse.try_query(&format!(
                "SELECT {columns} FROM {}.{name}",
                Manifest::DATABASE
            ));
            let loaded = loaded.map_err(|error| vec![format!("{name}: {error}")])?;
            let print =
                |value: standin::Value| (value != standin::Value::Null).then(|| value.to_string());
            let loaded = loaded
                .into_iter()
                .map(|row| row.into_iter().map(print).collect());
            let rows = self.server.rows(table);
            assert!(!rows.is_empty(), "{name} is empty at its source");
            values += rows.len() * table.columns.len();
            let found = compare::differences(table, rows, loaded.collect());
            differences.extend(found.iter().take(20).map(|line| format!("{name}: {line}")));
        }
        differences.is_empty().then_some(values).ok_or(differences)
    }
}

/// A Connect worker with one connector, which has the settings that the docs give.
fn connect(
    server: &Server,
    broker: &str,
    prefix: &str,
    settings: &str,
    files: &TempDir,
) -> Process {
    let path = |name: &str| files.path().join(name);
    let worker = format!(
        "bootstrap.servers={broker}
         listeners=http://127.0.0.1:0
         plugin.discovery=service_load
         key.converter=org.apache.kafka.connect.json.JsonConverter
         value.converter=org.apache.kafka.connect.json.JsonConverter
         offset.storage.file.filename={}",
        path("offsets").display()
    );
    let own = match server.engine {
        Engine::MySql => format!(
            "connector.class=io.debezium.connector.mysql.MySqlConnector
             database.user=root
             database.server.id=100
             database.include.list=shop
             schema.history.internal.kafka.bootstrap.servers={broker}
             schema.history.internal.kafka.topic={prefix}-history"
        ),
        Engine::Postgres => "connector.class=io.debezium.connector.postgresql.PostgresConnector
             database.user=postgres
             database.dbname=postgres
             plugin.name=pgoutput"
            .into(),
    };
    let connector = format!(
        "name={prefix}
         topic.prefix={prefix}
         database.hostname=127.0.0.1
         database.port={}
         topic.creation.default.partitions=1
         topic.creation.default.replication.factor=1
         heartbeat.interval.ms=5000
         provide.transaction.metadata=true
         {own}
         {settings}
         {}",
        server.port,
        kit::docs::block("debezium-connector")
    );
    let mut command = server::script();
    command.arg("connect");
    for (name, text) in [
        ("worker.properties", worker),
        ("connector.properties", connector),
    ] {
        fs::write(path(name), text).unwrap();
        command.arg(path(name));
    }
    Process::spawn("Kafka Connect", &command)
}
