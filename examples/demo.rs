//! `make demo`: one job copies three tables from change events, and its loader is killed on the way.
//!
//! The broker is librdkafka's embedded one, and the warehouse is the stand-in.

use std::{
    collections::BTreeMap,
    error::Error,
    io::Write,
    process::{Child, Command, ExitCode, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use kit::Manifest;
use rdkafka::{
    ClientConfig,
    mocking::MockCluster,
    producer::{BaseProducer, BaseRecord, Producer},
};
use serde_json::json;
use standin::{FakeWarehouse, Privilege};

const TABLES: [&str; 3] = ["customers", "orders", "payments"];
/// The table that gains a column halfway through its events.
const ALTERED: &str = "orders";
/// The embedded broker keeps only 5 MB of each.
const PARTITIONS: i32 = 2;
const EVENTS_PER_TABLE: u64 = 20_000;
const EVENTS: u64 = EVENTS_PER_TABLE * TABLES.len() as u64;
const PATIENCE: Duration = Duration::from_mins(2);

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A source table: each id's `amount`, and its `discount` if it was written with one.
type Rows = BTreeMap<i64, (i64, Option<i64>)>;

fn main() -> ExitCode {
    // With arguments, this program is `routineload`, so that the demo needs no second build.
    if std::env::args().len() > 1 {
        return routineload::cli::main();
    }
    match demo() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn demo() -> Result<()> {
    let kafka = MockCluster::new(1)?;
    let broker = kafka.bootstrap_servers();
    let warehouse = kit::warehouse(FakeWarehouse::builder());
    let privileges = [Privilege::Create, Privilege::Alter];
    warehouse.grant(Manifest::USER, &privileges, "shop.*");
    println!("Started an embedded Kafka broker, and a stand-in Doris with no tables.");

    let mut sources = Vec::new();
    for table in TABLES {
        kafka.create_topic(&topic(table), PARTITIONS, 1)?;
        sources.push((table, produce(&broker, table)?));
    }
    println!(
        "Produced {EVENTS} inserts, updates and deletes to {} topics. Halfway, {ALTERED} gains a column.",
        TABLES.len()
    );

    let manifest = manifest(&broker, &warehouse);
    let mut loader = Loader::start(&manifest)?;
    if let Some(status) = loader.watch(&warehouse, EVENTS / 3)? {
        return Err(format!("the loader ended early, with {status}").into());
    }
    drop(loader);
    println!("Killed the loader with SIGKILL. The next one waits for its partitions.");
    let status = Loader::start(&manifest)?.watch(&warehouse, u64::MAX)?;
    if !status.is_some_and(|status| status.success()) {
        return Err("the second loader failed".into());
    }

    println!("The job ran:");
    for statement in warehouse.statements() {
        if statement.starts_with("CREATE TABLE") {
            println!("  {}…", statement.split('(').next().unwrap_or_default());
        } else if statement.starts_with("ALTER") {
            println!("  {statement}");
        }
    }
    compare(&sources, &warehouse)
}

fn topic(table: &str) -> String {
    format!("mysql.shop.{table}")
}

fn manifest(broker: &str, warehouse: &FakeWarehouse) -> Manifest {
    let pattern = r"mysql\.shop\.(.+)";
    let mut manifest = Manifest::new("shop", broker, "", &warehouse.frontend_urls());
    manifest.edit(json!({
        "source": {"topic": null, "topicPattern": pattern, "properties": {"session.timeout.ms": "4000"}},
        "target": {"table": null},
        "routing": {"routes": [{"match": pattern, "table": "$1"}]},
        "format": {"envelope": "Canal"},
        "schema": {"createTable": "IfMissing", "onNewField": "AddColumn"},
        "batch": {"maxRows": 2000},
    }));
    manifest
}

/// Writes one table's changes as Canal does, and returns the rows that the source has afterwards.
fn produce(broker: &str, table: &str) -> Result<Rows> {
    let producer: BaseProducer = ClientConfig::new()
        .set("bootstrap.servers", broker)
        .set("queue.buffering.max.messages", "0")
        .set("batch.num.messages", "500")
        .create()?;
    let (topic, mut rows) = (topic(table), Rows::new());
    for number in 0..EVENTS_PER_TABLE as i64 {
        let (kind, id) = match number % 10 {
            7 | 8 => ("UPDATE", number - 5),
            9 => ("DELETE", number - 5),
            _ => ("INSERT", number),
        };
        let is_altered = table == ALTERED && number >= EVENTS_PER_TABLE as i64 / 2;
        let (amount, discount) = (number % 997, is_altered.then_some(number % 30));
        let mut event = json!({
            "database": "shop", "table": table, "type": kind, "isDdl": false, "pkNames": ["id"],
            "mysqlType": {"id": "bigint", "amount": "int"},
            "data": [{"id": id.to_string(), "amount": amount.to_string()}],
        });
        if let Some(discount) = discount {
            event["mysqlType"]["discount"] = json!("int");
            event["data"][0]["discount"] = json!(discount.to_string());
        }
        if kind == "DELETE" {
            rows.remove(&id);
        } else {
            rows.insert(id, (amount, discount));
        }
        let record = BaseRecord::<(), _>::to(&topic).partition(id as i32 % PARTITIONS);
        producer
            .send(record.payload(&event.to_string()))
            .map_err(|(error, _)| error)?;
    }
    producer.flush(PATIENCE)?;
    Ok(rows)
}

/// A `routineload run` process. Dropping it kills the process.
struct Loader(Child);

impl Loader {
    fn start(manifest: &Manifest) -> Result<Self> {
        let arguments = ["run", "--until-caught-up", "--slots", "2", "-f", "-"];
        println!("$ routineload {}", arguments.join(" "));
        let mut loader = Self(
            Command::new(std::env::current_exe()?)
                .args(arguments)
                .env(
                    "RUST_LOG",
                    std::env::var_os("RUST_LOG").unwrap_or("warn".into()),
                )
                .stdin(Stdio::piped())
                .spawn()?,
        );
        let mut input = loader.0.stdin.take().ok_or("no pipe to the loader")?;
        input.write_all(manifest.text().as_bytes())?;
        Ok(loader)
    }

    /// Waits until `enough` events are loaded, or until the loader exits, whose status it then returns.
    fn watch(&mut self, warehouse: &FakeWarehouse, enough: u64) -> Result<Option<ExitStatus>> {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            let status = self.0.try_wait()?;
            let loaded = warehouse.loaded_rows();
            if status.is_some() || loaded >= enough {
                println!("{loaded} of {EVENTS} events are loaded.");
                return Ok(status);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Err(format!("the loader did not finish within {PATIENCE:?}").into())
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        // Either call fails only if the process has ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Prints each table beside its source, and fails if a value differs or an event was loaded twice.
fn compare(sources: &[(&str, Rows)], warehouse: &FakeWarehouse) -> Result<()> {
    println!("TABLE       SOURCE ROWS  LOADED ROWS  VALUES");
    let mut all_equal = true;
    for (table, source) in sources {
        let column = |name: &str| {
            warehouse.integers(&format!("SELECT {name} FROM shop.{table} ORDER BY id"))
        };
        let ids = column("id");
        let amounts = source.values().map(|(amount, _)| *amount);
        let discounts = source.values().map(|(_, discount)| discount.unwrap_or(-1));
        let is_equal = source.keys().eq(&ids)
            && amounts.eq(column("amount"))
            && (*table != ALTERED || discounts.eq(column("COALESCE(discount, -1)")));
        let verdict = if is_equal { "equal" } else { "DIFFERENT" };
        println!(
            "{table:<11} {:>11}  {:>11}  {verdict}",
            source.len(),
            ids.len()
        );
        all_equal &= is_equal;
    }
    // A unique key would hide an event that was loaded twice, so count the rows that were committed too.
    let committed = warehouse.loaded_rows();
    println!("{EVENTS} events were produced, and {committed} were committed.");
    if all_equal && committed == EVENTS {
        Ok(())
    } else {
        Err("the copy differs from its source".into())
    }
}
