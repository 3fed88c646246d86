//! The direct reader against brokers that hand it on, slow it down, or lose what it has read.

use std::time::Duration;

use kit::{Broker, Message, PATIENCE, eventually};
use routineload::kafka::{Flow, Polled};
use routineload_core::Reason;
use serde_json::json;
use standin::FakeWarehouse;

use super::{all_of, count_directly, read, reader};
use crate::harness::{EVENTS, Rig, assert_mentions, event};

fn kilobytes(count: usize) -> impl Iterator<Item = Message> {
    std::iter::repeat_n(Message::new([b' '; 1000]), count)
}

#[test]
fn it_fetches_from_its_own_rack_and_follows_a_leader_that_moves_or_stops() {
    let selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let cluster = Broker::builder()
        .proxies(1)
        .set("replica.selector.class", selector)
        .start_cluster(2);
    let [first, second] = cluster.brokers() else {
        unreachable!()
    };
    let topic = first.topic("racks", 1);
    let placement = || {
        let mut all = cluster.placements();
        all.retain(|placement| placement.topic == topic.name());
        all
    };
    if placement()[0].leader != Some(0) {
        cluster.move_leaders(&placement());
    }
    topic
        .producer_with(&[("batch.size", "20000")])
        .send_all(kilobytes(2000));
    let (ranges, bootstrap) = (all_of(&topic), first.proxy(0).address().to_string());
    let mut nearby = reader(
        &bootstrap,
        &topic,
        &json!({"properties": {"client.rack": "rack-1"}}),
    );
    assert_eq!(count_directly(&mut nearby, &ranges), 2000);
    let served = [first, second].map(|broker| broker.proxy(0).bytes_replied() / 1_000_000);
    assert_eq!(served, [0, 2]);

    let small = json!({"properties": {"max.partition.fetch.bytes": "20000"}});
    let records = read(&mut reader(&bootstrap, &topic, &small), &ranges, |record| {
        match record.offset {
            500 => cluster.move_leaders(&placement()),
            1000 => second.stop(),
            _ => {}
        }
        Flow::Take
    })
    .records;
    assert!(records.iter().map(|record| record.offset).eq(0..2000));
    assert_eq!(count_directly(&mut nearby, &ranges), 2000);
}

#[test]
fn it_waits_out_a_quota_and_says_so() {
    let broker = Broker::builder().set("quota.window.num", "2").start();
    let topic = broker.topic("throttled", 1);
    topic
        .producer_with(&[("batch.size", "20000")])
        .send_all(kilobytes(600));
    broker.set_fetch_quota(200_000);
    let (mut reader, ranges) = (reader(broker.address(), &topic, &json!({})), all_of(&topic));
    let fault = eventually("a fetch to be throttled", PATIENCE, || {
        let mut scan = reader.scan(&ranges);
        while scan.poll(Duration::from_millis(200), |_| Flow::Take) == Polled::More {}
        scan.time_out();
        scan.faults()
            .map(|(_, fault)| fault)
            .find(|fault| fault.reason == Reason::KafkaBusy)
    });
    assert_mentions(&fault.message, &["fetch quota"]);
    assert_eq!(count_directly(&mut reader, &ranges), 600);
}

#[test]
fn a_log_that_was_cut_and_has_grown_again_halts_its_partition() {
    let broker = Broker::private();
    let mut rig = Rig::on(&broker, FakeWarehouse::builder(), "regrown", 2, EVENTS);
    let produce = |rig: &Rig, ids: std::ops::Range<i64>, partition| {
        rig.topic
            .produce(ids.map(|id| event(id).partition(partition)));
    };
    let segment = broker.first_segment(&rig.topic, 0);
    produce(&rig, 0..10, 0);
    let flushed = segment.metadata().unwrap().len();
    produce(&rig, 10..20, 0);
    produce(&rig, 100..110, 1);
    rig.catch_up();

    // The broker's machine fails, and what it had not flushed is gone. No loader sees the shorter log.
    broker.kill();
    let file = std::fs::File::options().write(true).open(segment).unwrap();
    file.set_len(flushed).unwrap();
    broker.restart();
    produce(&rig, 20..50, 0);
    produce(&rig, 110..120, 1);
    assert_eq!(rig.topic.offsets()[0], 0..40);

    assert_mentions(
        &rig.fail_to_catch_up(),
        &["OffsetBeyondEnd", "haltedAt: 20", "resumeAt: 10"],
    );
    rig.assert_ids((0..20).chain(100..120));
    rig.edit(json!({"recovery": {"offsets": [{"partition": 0, "haltedAt": 20, "resumeAt": 10}]}}));
    rig.catch_up();
    rig.assert_ids((0..50).chain(100..120));
}

#[test]
fn a_record_batch_over_the_limit_is_named_and_can_be_skipped() {
    let mut rig = Rig::new("oversized", 1);
    let properties = json!({"receive.message.max.bytes": "1500000", "fetch.max.bytes": "1000000"});
    rig.edit(json!({"source": {"properties": properties}}));
    rig.topic.configure(&[("max.message.bytes", "3000000")]);
    rig.produce(0..5);
    rig.topic
        .producer_with(&[("linger.ms", "5000"), ("batch.size", "3000000")])
        .send_all(kilobytes(2000));
    rig.produce(5..10);
    let advice = "{errors: {skip: [{partition: 0, from: 5, to: 2004";
    assert_mentions(
        &rig.fail_to_catch_up(),
        &["receive.message.max.bytes is 1500000", advice],
    );
    rig.edit(json!({"errors": {"skip": [{"partition": 0, "from": 5, "to": 2004}]}}));
    rig.catch_up();
    rig.assert_ids(0..10);
}
