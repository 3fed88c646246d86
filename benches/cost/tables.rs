//! One loader with many topics and tables, most of them quiet.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use kit::{Broker, Message, PATIENCE, Producer, eventually};
use serde_json::json;

use crate::{
    measure::{heading, mib},
    ours::Job,
    shapes::{Feed, SMALL},
};

const MAX_INTERVAL_SECONDS: u64 = 2;
const BUSY_TABLES: usize = 10;
const SEND_EVERY: Duration = Duration::from_millis(20);
const SETTLE: Duration = Duration::from_secs(5);
const MEASURED: Duration = Duration::from_secs(30);

pub fn run() {
    heading(&[
        "Tables",
        "First rows, seconds",
        "Of a core, idle",
        "Of a core, 10 tables busy",
        "p99, seconds",
        "Loads of quiet tables",
        "Peak MiB",
    ]);
    // Its own, so that so many topics slow no other benchmark.
    let broker = Broker::private();
    for count in [100, 1000] {
        measure(&broker, count);
    }
}

fn measure(broker: &Broker, count: usize) {
    let prefix = broker.topic("tables", 1);
    let pattern = format!(r"{}\.(.+)", prefix.name());
    let job = Job::new(Feed::json(SMALL, 0), &prefix).with(json!({
        "source": {"brokers": [broker.address()], "topic": null, "topicPattern": pattern},
        "target": {"table": null},
        "routing": {"routes": [{"match": pattern, "table": "t$1"}]},
        "batch": {"maxInterval": format!("{MAX_INTERVAL_SECONDS}s")},
    }));
    let warehouse = &job.warehouse;
    warehouse.configure(|settings| settings.count_only = false);
    let names: Vec<_> = (0..count)
        .map(|number| format!("{}.{number}", prefix.name()))
        .collect();
    broker.create_topics(&names);
    let producer = prefix.producer_with(&[("linger.ms", "5")]);
    for (number, name) in names.iter().enumerate() {
        warehouse.execute(&format!(
            "CREATE TABLE shop.t{number} {}",
            SMALL.table("DUPLICATE")
        ));
        producer.send_to(name, Message::new(r#"{"c00":0}"#));
    }
    producer.flush();

    let began = Instant::now();
    let mut loader = job.start(&["--slots", "5"]);
    eventually("each table's first row", PATIENCE, || {
        warehouse.loaded_rows() == count as u64
    });
    let first_rows = began.elapsed().as_secs_f64();
    sleep(SETTLE);
    let (earlier_loads, before) = (warehouse.loads().len(), loader.cpu_time());
    sleep(MEASURED);
    let after_idle = loader.cpu_time();
    let mut delays = delays(&job, &producer, &names[..BUSY_TABLES]);
    let [idle, busy] = [
        after_idle.saturating_sub(before),
        loader.cpu_time().saturating_sub(after_idle),
    ]
    .map(|cpu| 100.0 * cpu.div_duration_f64(MEASURED));
    delays.sort_unstable();
    let p99 = delays[(delays.len() - 1) * 99 / 100].as_secs_f64();
    let is_quiet = |table: &str| table[1..].parse::<usize>().unwrap() >= BUSY_TABLES;
    let quiet_loads = warehouse.loads()[earlier_loads..]
        .iter()
        .filter(|load| is_quiet(&load.table))
        .count();
    let peak = mib(loader.peak_rss());
    println!(
        "| {count} | {first_rows:.1} | {idle:.1}% | {busy:.1}% | {p99:.2} | {quiet_loads} | {peak:.0} |"
    );
}

/// Sends rows to `topics`, and returns how long each took to show in its table.
fn delays(job: &Job, producer: &Producer, topics: &[String]) -> Vec<Duration> {
    let epoch = Instant::now();
    let (mut delays, mut sent, mut seen) = (Vec::new(), 0, vec![1; topics.len()]);
    while epoch.elapsed() < MEASURED || delays.len() < sent {
        assert!(epoch.elapsed() < PATIENCE, "rows are missing");
        for (number, topic) in topics.iter().enumerate() {
            if epoch.elapsed() < MEASURED {
                producer.send_to(
                    topic,
                    Message::new(format!(r#"{{"c00":{}}}"#, epoch.elapsed().as_micros())),
                );
                sent += 1;
            }
            let query = format!(
                "SELECT c00 FROM shop.t{number} WHERE rowid > {}",
                seen[number]
            );
            let arrived = job.warehouse.integers(&query);
            seen[number] += arrived.len();
            delays.extend(arrived.iter().map(|&micros| {
                epoch
                    .elapsed()
                    .saturating_sub(Duration::from_micros(micros as u64))
            }));
        }
        sleep(SEND_EVERY);
    }
    delays
}
