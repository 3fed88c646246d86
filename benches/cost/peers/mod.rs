//! Third-party loaders, in their exactly-once modes. Each is one JVM that lasts through all runs, so that it
//! stays warm.

mod connect;
mod flink;

use std::{
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use kit::{PATIENCE, Process, Topic};
use standin::FakeWarehouse;

use crate::{
    measure::Run,
    shapes::{Encoding, Feed},
    sinks::counting_warehouse,
};

/// The collector that spends the least CPU, and a heap that grows only as needed.
const JVM_OPTIONS: &str = "-Xms64m -Xmx2g -XX:+UseParallelGC";

pub struct Order<'a> {
    pub topic: &'a Topic,
    pub warehouse: &'a FakeWarehouse,
    pub encoding: Encoding,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// Load what the topic holds, in large batches.
    CatchUp,
    EverySecond,
}

pub trait Peer {
    fn name(&self) -> &'static str;
    fn process(&mut self) -> &mut Process;
    /// Returns once the job has been set up.
    fn begin(&mut self, order: &Order<'_>);
    fn end(&mut self);
}

pub fn start_all(pace: Pace) -> Vec<Box<dyn Peer>> {
    if std::env::var("PEERS").is_ok_and(|peers| peers == "0") {
        return Vec::new();
    }
    let mut peers: Vec<Box<dyn Peer>> = vec![Box::new(flink::Flink::start(pace))];
    match std::env::var_os("DORIS_KAFKA_CONNECTOR_JAR") {
        Some(jar) => peers.push(Box::new(connect::Connect::start(jar.as_ref(), pace))),
        None => {
            println!(
                "The Doris Kafka connector is left out: DORIS_KAFKA_CONNECTOR_JAR is not set."
            );
        }
    }
    peers
}

/// Leaves out the job's start and end. Panics unless every row arrived once.
pub fn catch_up(peer: &mut dyn Peer, feed: Feed, topic: &Topic) -> Run {
    let warehouse = counting_warehouse(feed);
    peer.begin(&Order {
        topic,
        warehouse: &warehouse,
        encoding: feed.encoding,
    });
    let process = peer.process();
    let began = Instant::now();
    let cpu_before = process.cpu_time();
    while warehouse.loaded_rows() < feed.shape.rows {
        assert_eq!(process.exit_status(), None);
        assert!(began.elapsed() < PATIENCE, "{:?}", warehouse.loads().last());
        sleep(Duration::from_millis(10));
    }
    let run = Run {
        wall: began.elapsed(),
        cpu: process.cpu_time().saturating_sub(cpu_before),
        peak_bytes: process.peak_rss(),
    };
    peer.end();
    assert_eq!(warehouse.loaded_rows(), feed.shape.rows);
    run
}

impl Order<'_> {
    /// Stream Load's name for it.
    fn format(&self) -> &'static str {
        match self.encoding {
            Encoding::Csv => "csv",
            Encoding::Json => "json",
            _ => unreachable!("the peers only pass rows through"),
        }
    }
}

fn outside(arguments: &[&str]) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/hack/outside.sh"));
    command.args(arguments).env("JVM_OPTIONS", JVM_OPTIONS);
    command
}
