//! Runs our loader, its peers and the floor side by side on each topic.

use std::{fs, path::Path};

use kit::Topic;
use serde_json::json;

use crate::{
    chart::{self, Bar},
    floor,
    measure::{REPEATS, Run, Spread, heading},
    ours::Job,
    peers::{self, Pace, Peer},
    shapes::{Encoding, Feed, PARTITIONS},
};

/// A JVM's unmeasured runs, on its first topic.
const WARM_UPS: usize = 2;
/// The variable that names an earlier build, to run in turn with this one.
const BASELINE: &str = "BASELINE";

#[derive(Clone, Copy)]
enum Contender {
    Floor,
    Loader {
        /// Whether it picks every field by its path.
        maps: bool,
        /// Whether it is the build that [`BASELINE`] names.
        is_baseline: bool,
    },
    Peer(usize),
}

pub fn run(feeds: &[Feed]) {
    let mut peers = peers::start_all(Pace::CatchUp);
    heading(&[
        "Topic",
        "Contender",
        "1,000 rows per CPU-second",
        "Of the floor",
        "Times the best peer",
        "1,000 rows a second",
        "Peak MiB",
    ]);
    let mut bars = Vec::new();
    for (index, &feed) in feeds.iter().enumerate() {
        let peers = if feed.encoding.is_passed_through() {
            &mut peers[..]
        } else {
            &mut []
        };
        let results = measure(feed, peers, if index == 0 { WARM_UPS } else { 0 });
        bars.extend(report(feed, peers, &results));
    }
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cost.svg");
    fs::write(&path, chart::draw(&bars)).unwrap();
    println!("\nThe chart is in {}", path.display());
}

fn measure(feed: Feed, peers: &mut [Box<dyn Peer>], warm_ups: usize) -> Vec<(Contender, Vec<Run>)> {
    let topic = feed.produce(PARTITIONS);
    for peer in peers.iter_mut() {
        for _ in 0..warm_ups {
            peers::catch_up(&mut **peer, feed, &topic);
        }
    }
    let has_baseline = std::env::var_os(BASELINE).is_some() && feed.encoding != Encoding::Protobuf;
    let loaders = [(false, false), (true, false), (false, true), (true, true)]
        .into_iter()
        .filter(|&(maps, is_baseline)| {
            (!maps || feed.encoding == Encoding::Json) && (!is_baseline || has_baseline)
        })
        .map(|(maps, is_baseline)| Contender::Loader { maps, is_baseline });
    let contenders = std::iter::once(Contender::Floor)
        .chain(loaders)
        .chain((0..peers.len()).map(Contender::Peer));
    let mut results: Vec<_> = contenders.map(|one| (one, Vec::new())).collect();
    // Taking turns spreads the machine's moods over all of them.
    for _ in 0..REPEATS {
        for (contender, runs) in &mut results {
            runs.push(contender.run(feed, &topic, peers));
        }
    }
    topic.delete();
    results
}

fn report(feed: Feed, peers: &[Box<dyn Peer>], results: &[(Contender, Vec<Run>)]) -> Vec<Bar> {
    let thousands = feed.shape.rows as f64 / 1000.0;
    let rate = |runs: &[Run]| Spread::of(runs, |run| thousands / run.cpu.as_secs_f64());
    let floor = rate(&results[0].1).median;
    let best_peer = results
        .iter()
        .filter(|(contender, _)| matches!(contender, Contender::Peer(_)))
        .map(|(_, runs)| rate(runs).median)
        .reduce(f64::max);
    let row = |(contender, runs): &(Contender, Vec<Run>)| {
        let name = contender.name(peers);
        let rate = rate(runs);
        println!(
            "| {feed} | {name} | {rate} | {:.0}% | {} | {:.0} | {:.0} |",
            100.0 * rate.median / floor,
            best_peer.map_or(String::new(), |best| format!("{:.1}", rate.median / best)),
            Spread::of(runs, |run| thousands / run.wall.as_secs_f64()).median,
            Spread::of(runs, Run::peak_mib).most,
        );
        Bar { feed, name, rate }
    };
    results.iter().map(row).collect()
}

impl Contender {
    fn name(self, peers: &[Box<dyn Peer>]) -> &'static str {
        match self {
            Self::Floor => "floor",
            Self::Loader { maps, is_baseline } => match (is_baseline, maps) {
                (false, false) => "routineload",
                (false, true) => "routineload, mapped",
                (true, false) => "baseline",
                (true, true) => "baseline, mapped",
            },
            Self::Peer(index) => peers[index].name(),
        }
    }

    /// Panics unless every row arrived.
    fn run(self, feed: Feed, topic: &Topic, peers: &mut [Box<dyn Peer>]) -> Run {
        let rows = feed.shape.rows;
        match self {
            Self::Floor => floor::run(topic, rows),
            Self::Loader { maps, is_baseline } => {
                let mut job = Job::new(feed, topic);
                if maps {
                    let column = |name| json!({"name": name, "path": format!("$.{name}")});
                    job = job.with(
                        json!({"columns": feed.shape.names().map(column).collect::<Vec<_>>()}),
                    );
                }
                if is_baseline {
                    job.binary = std::env::var(BASELINE).unwrap();
                }
                job.catch_up(rows, &[])
            }
            Self::Peer(index) => peers::catch_up(&mut *peers[index], feed, topic),
        }
    }
}
