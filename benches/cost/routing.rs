//! What routing by message costs: the same messages into one table, and into ten.

use kit::{Broker, Message, Topic};
use serde_json::{Value, json};

use crate::{
    measure::{REPEATS, Run, Spread, heading},
    ours::Job,
    shapes::{DISTINCT_ROWS, Feed, PARTITIONS, SMALL, WIDE},
};

const TABLES: u64 = 10;

/// Where a message names its table.
#[derive(Clone, Copy, Debug, PartialEq)]
enum By {
    Key,
    Header,
    Prefix,
    Path,
    /// In a Canal event.
    SourceTable,
}

pub fn run() {
    let feeds = [SMALL, WIDE].map(|shape| Feed::json(shape, shape.rows / 2));
    let all = [By::Key, By::Header, By::Prefix, By::Path, By::SourceTable];
    let cases = feeds.into_iter().flat_map(|feed| all.map(|by| (feed, by)));
    let selected =
        cases.filter(|(feed, by)| kit::bench_is_selected(&format!("routing {feed} {by:?}")));
    for (index, (feed, by)) in selected.enumerate() {
        if index == 0 {
            heading(&[
                "Row",
                "Routed by",
                "One table, ns a row",
                "Ten tables",
                "More CPU",
                "Peak MiB",
            ]);
        }
        measure(feed, by);
    }
}

fn measure(feed: Feed, by: By) {
    let mixed = produce(feed, by, true);
    // One table cannot take a prefix, and stops at a second source table.
    let unmixed = matches!(by, By::Prefix | By::SourceTable).then(|| produce(feed, by, false));
    let (mut one, mut ten) = (Vec::new(), Vec::new());
    for _ in 0..REPEATS {
        one.push(load(feed, by, unmixed.as_ref().unwrap_or(&mixed), false));
        ten.push(load(feed, by, &mixed, true));
    }
    let nanos = |runs| {
        Spread::of(runs, |run| {
            run.cpu.as_nanos() as f64 / feed.shape.rows as f64
        })
    };
    let (peak, one, ten) = (
        Spread::of(&ten, Run::peak_mib).most,
        nanos(&one),
        nanos(&ten),
    );
    let more = 100.0 * (ten.median / one.median - 1.0);
    println!("| {feed} | {by:?} | {one} | {ten} | {more:.0}% | {peak:.0} |");
    mixed.delete();
    unmixed.iter().for_each(Topic::delete);
}

fn produce(feed: Feed, by: By, is_mixed: bool) -> Topic {
    let message = |number: u64| {
        let table = format!("t{}", if is_mixed { number % TABLES } else { 0 });
        let row = String::from_utf8(feed.row(number)).unwrap();
        match by {
            By::Key => Message::new(row).key(table),
            By::Header => Message::new(row).header("t", table),
            By::Prefix if is_mixed => Message::new(format!("{table}|{row}")),
            By::Prefix => Message::new(row),
            By::Path => Message::new(format!(r#"{{"t":"{table}",{}"#, &row[1..])),
            By::SourceTable => Message::new(format!(
                r#"{{"data":[{row}],"database":"shop","es":1,"id":{number},"isDdl":false,"old":null,"pkNames":["c00"],"sql":"","table":"{table}","ts":2,"type":"INSERT"}}"#
            )),
        }
    };
    let distinct: Vec<_> = (0..DISTINCT_ROWS).map(message).collect();
    // As a producer's sticky partitioner does, whatever the key.
    let place = |(index, message): (usize, &Message)| {
        message
            .clone()
            .partition((index / 1000) as i32 % PARTITIONS)
    };
    let messages = distinct
        .iter()
        .cycle()
        .take(feed.shape.rows as usize)
        .enumerate()
        .map(place);
    let topic = Broker::shared().topic("routing", PARTITIONS);
    topic
        .producer_with(&[("batch.size", "131072")])
        .send_all(messages);
    topic
}

fn load(feed: Feed, by: By, topic: &Topic, is_routed: bool) -> Run {
    let mut job = Job::new(feed, topic);
    let mut definition = feed.shape.table("DUPLICATE");
    match by {
        By::Path => definition = definition.replace(") DUPLICATE", ", t STRING) DUPLICATE"),
        By::SourceTable => {
            definition = definition.replace("DUPLICATE", "UNIQUE");
            job = job.with(json!({"format": {"envelope": "Canal"}}));
        }
        By::Key | By::Header | By::Prefix => {}
    }
    for number in 0..TABLES {
        job.warehouse
            .execute(&format!("CREATE TABLE shop.t{number} {definition}"));
    }
    let spec = if is_routed {
        routing(by)
    } else {
        json!({"target": {"table": "t0"}})
    };
    job.with(spec).catch_up(feed.shape.rows, &["--slots", "1"])
}

fn routing(by: By) -> Value {
    let mut routing =
        json!({"by": format!("{by:?}"), "routes": [{"match": r".*(t\d)", "table": "$1"}]});
    match by {
        By::Header => routing["header"] = json!("t"),
        By::Path => routing["path"] = json!("$.t"),
        By::Key | By::Prefix | By::SourceTable => {}
    }
    json!({"target": {"table": null}, "routing": routing})
}
