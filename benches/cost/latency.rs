//! The time from producing a row to seeing it in the table, with a batch a second.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use kit::{Broker, Message, PATIENCE, Topic};
use serde_json::json;
use standin::FakeWarehouse;

use crate::{
    measure::heading,
    ours::Job,
    peers::{self, Order, Pace},
    shapes::{Encoding, Feed, PARTITIONS, SMALL},
    sinks::counting_warehouse,
};

const ROWS_PER_SECOND: u32 = 1000;
/// Rows that are produced within this time of the first one's arrival are not counted.
const WARM_UP: Duration = Duration::from_secs(10);
const MEASURED: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(5);

pub fn run() {
    heading(&["Produce to commit, seconds", "Median", "p99", "Most"]);
    let topic = Broker::shared().topic("latency", PARTITIONS);
    let job = Job::new(Feed::json(SMALL, 0), &topic).with(json!({"batch": {"maxInterval": "1s"}}));
    keep_rows(&job.warehouse);
    let loader = job.start(&[]);
    report("routineload", delays(&topic, &job.warehouse));
    drop(loader);

    for mut peer in peers::start_all(Pace::EverySecond) {
        let (topic, warehouse) = (
            Broker::shared().topic("latency", PARTITIONS),
            counting_warehouse(Feed::json(SMALL, 0)),
        );
        keep_rows(&warehouse);
        peer.begin(&Order {
            topic: &topic,
            warehouse: &warehouse,
            encoding: Encoding::Json,
        });
        report(peer.name(), delays(&topic, &warehouse));
        peer.end();
    }
}

/// Only a stored row can say when it was produced.
fn keep_rows(warehouse: &FakeWarehouse) {
    warehouse.configure(|settings| settings.count_only = false);
}

fn delays(topic: &Topic, warehouse: &FakeWarehouse) -> Vec<Duration> {
    let epoch = Instant::now();
    let is_done = AtomicBool::new(false);
    let mut delays = Vec::new();
    let mut seen = 0;
    let mut counted = None;
    thread::scope(|scope| {
        scope.spawn(|| {
            let producer = topic.producer_with(&[("linger.ms", "5")]);
            let mut due = Instant::now();
            while !is_done.load(Relaxed) {
                let micros = epoch.elapsed().as_micros();
                producer.send(Message::new(format!(r#"{{"c00":{micros}}}"#)));
                due += Duration::from_secs(1) / ROWS_PER_SECOND;
                sleep(due.saturating_duration_since(Instant::now()));
            }
        });
        // Rows from the end of the measured time get as long again as the warm-up to arrive.
        let mut deadline = PATIENCE;
        while epoch.elapsed() < deadline {
            sleep(LOOK_EVERY);
            if warehouse.loaded_rows() == seen {
                continue;
            }
            let arrived =
                warehouse.integers(&format!("SELECT c00 FROM shop.events WHERE rowid > {seen}"));
            let now = epoch.elapsed();
            let counted = counted.get_or_insert(now + WARM_UP..now + WARM_UP + MEASURED);
            seen += arrived.len() as u64;
            deadline = counted.end + WARM_UP;
            let produced = arrived
                .iter()
                .map(|&micros| Duration::from_micros(micros as u64));
            delays.extend(produced.filter(|at| counted.contains(at)).map(|at| {
                now.checked_sub(at)
                    .expect("a row to arrive after it was sent")
            }));
        }
        is_done.store(true, Relaxed);
    });
    delays
}

fn report(name: &str, mut delays: Vec<Duration>) {
    let expected = MEASURED.as_secs() as usize * ROWS_PER_SECOND as usize;
    assert!(
        delays.len().abs_diff(expected) < expected / 200,
        "{name} loaded {} of about {expected} rows in time",
        delays.len()
    );
    delays.sort_unstable();
    let [median, p99, most] =
        [50, 99, 100].map(|share| delays[(delays.len() - 1) * share / 100].as_secs_f64());
    println!("| {name} | {median:.2} | {p99:.2} | {most:.2} |");
}
