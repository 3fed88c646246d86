//! Logs that are hard to read: long aborted transactions, high compression, damaged record batches,
//! offline partitions and thousands of partitions.

use std::{ops::Range, os::unix::fs::FileExt, time::Duration};

use kit::{Broker, Message, PATIENCE, eventually};
use serde_json::json;
use standin::{Call, Effect, FakeWarehouse, Fault};

use crate::harness::{EVENTS, Rig, assert_mentions, event};

const RECORD_BATCH_HEADER_BYTES: u64 = 61;

/// A row with `padding` spaces in its JSON.
fn padded(id: i64, padding: usize) -> Message {
    Message::new(format!(r#"{{"id":{id}{}}}"#, " ".repeat(padding)))
}

#[test]
fn aborted_records_are_stepped_over_however_long_they_take_to_fetch() {
    let broker = Broker::builder().proxies(1).start();
    let mut rig = Rig::on(&broker, FakeWarehouse::builder(), "aborted", 1, EVENTS);
    let proxy = broker.proxy(0);
    // Each fetch brings one record batch, so the aborted ones take at least 12 s.
    let properties = json!({"max.partition.fetch.bytes": "1000"});
    rig.edit(json!({"source": {"brokers": [proxy.address()], "properties": properties}}));
    rig.produce(0..3);
    let producer = rig
        .topic
        .producer_with(&[("transactional.id", "aborted"), ("batch.num.messages", "1")]);
    producer.begin();
    producer.send_all((100..220).map(|id| padded(id, 1000)));
    producer.abort();
    eventually("the marker", PATIENCE, || rig.topic.offsets()[0].end == 124);
    rig.produce(3..6);

    proxy.delay_requests(Duration::from_millis(100));
    rig.catch_up();
    rig.assert_ids(0..6);
    assert_eq!(rig.group.lag(&rig.topic), Some(0));
}

#[test]
fn a_topic_that_compresses_a_thousandfold_is_not_unpacked_all_at_once() {
    const MESSAGES: i64 = 4000;
    let mut rig = Rig::new("thousandfold", 1);
    // The messages are only read, since what counts is what the reader holds.
    rig.edit(json!({"errors": {"skip": [{"partition": 0, "from": 1, "to": MESSAGES - 2}]}}));
    let producer = rig.topic.producer_with(&[("compression.type", "zstd")]);
    producer.send_all((0..MESSAGES).map(|id| padded(id, 100_000)));

    let mut loader = rig.start();
    rig.wait_until_committed();
    rig.assert_ids([0, MESSAGES - 1]);
    // The topic unpacks to 381 MiB, and one fetch of 1 MiB would carry all of it.
    let peak = loader.peak_rss() >> 20;
    assert!(peak < 350, "the loader took {peak} MiB");
}

#[test]
fn a_memory_limit_that_holds_one_lane_has_one_load_open_at_a_time() {
    let loads = |limit| {
        let rig = Rig::new("memory-limit", 4);
        rig.produce(0..40);
        let args = [
            "run",
            "--until-caught-up",
            "--slots",
            "4",
            "--memory-limit",
            limit,
        ];
        let ended = rig.command(&args);
        rig.assert_ids(0..40);
        ended.logs("batch committed").len()
    };
    assert_eq!(loads("128Mi"), 1);
    assert!(loads("4Gi") > 1);
}

#[test]
fn a_record_batch_that_cannot_be_unpacked_halts_its_partition_and_can_be_skipped() {
    let broker = Broker::private();
    let mut rig = Rig::on(&broker, FakeWarehouse::builder(), "damaged", 2, EVENTS);
    let segment = broker.first_segment(&rig.topic, 0);
    let producer = rig
        .topic
        .producer_with(&[("compression.type", "zstd"), ("linger.ms", "5000")]);
    let mut starts = Vec::new();
    for ids in [0..10, 10..47, 47..50] {
        starts.push(segment.metadata().unwrap().len());
        producer.send_all(ids.map(|id| padded(id, 100).partition(0)));
    }
    rig.topic.produce([event(100).partition(1)]);
    let file = std::fs::File::options().write(true).open(segment).unwrap();
    file.write_all_at(b"not zstd", starts[1] + RECORD_BATCH_HEADER_BYTES)
        .unwrap();

    let advice = "{errors: {skip: [{partition: 0, from: 10, to: 46, topicId: ";
    assert_mentions(&rig.fail_to_catch_up(), &["UnreadableRecordBatch", advice]);
    rig.assert_ids((0..10).chain([100]));

    rig.edit(json!({"errors": {"skip": [{"partition": 0, "from": 10, "to": 19}]}}));
    assert_mentions(&rig.fail_to_catch_up(), &["from: 20, to: 46"]);

    rig.edit(json!({"errors": {"skip": [{"partition": 0, "from": 10, "to": 46}]}}));
    rig.catch_up();
    rig.assert_ids((0..10).chain(47..50).chain([100]));
    let marker = &rig.group.offsets(&rig.topic)[&0].metadata;
    assert_mentions(marker, &[r#""skipped":37"#]);
}

#[test]
fn an_offline_partition_is_named_and_joins_no_batch() {
    let cluster = Broker::builder().start_cluster(2);
    let [first, second] = cluster.brokers() else {
        unreachable!()
    };
    let rig = Rig::on(first, FakeWarehouse::builder(), "offline", 2, EVENTS);
    cluster.keep_only_on(1, &rig.topic, 1);
    let hold = || {
        rig.warehouse
            .inject(Fault::before(Call::Commit, Effect::Hold).times(1))
    };
    let produce = |ids: Range<i64>, partition| {
        rig.topic
            .produce(ids.map(|id| event(id).partition(partition)));
    };

    // The loader's one slot is busy while partition 1 gets messages, and then loses its broker.
    let busy = hold();
    let mut loader = rig.start();
    produce(0..5, 0);
    eventually("the first commit", PATIENCE, || busy.hits() == 1);
    produce(5..10, 1);
    second.stop();
    loader.wait_for_stderr("partition 1 has no leader", PATIENCE);

    produce(10..15, 0);
    let next = hold();
    busy.remove();
    eventually("the second commit", PATIENCE, || next.hits() == 1);
    let marker = &rig.group.offsets(&rig.topic)[&1].metadata;
    assert!(!marker.contains("rl_"), "it joined a batch: {marker}");
    next.remove();
    eventually("partition 0's rows", PATIENCE, || rig.ids().len() == 10);

    second.restart();
    rig.wait_until_committed();
    rig.assert_ids(0..15);
}

fn load_partitions(broker: &Broker, partitions: i32) {
    let mut rig = Rig::on(broker, FakeWarehouse::builder(), "many", partitions, EVENTS);
    let group = format!("{:g<249}", kit::unique("many"));
    rig.edit(json!({"source": {"groupId": group}}));
    let messages = 2 * i64::from(partitions);
    rig.produce(0..messages);
    rig.catch_up();
    rig.assert_ids(0..messages);
}

#[test]
fn markers_that_outgrow_one_offset_commit_are_stored_in_several() {
    // A lower limit is reached with fewer partitions.
    let broker = Broker::builder().set("message.max.bytes", "270000");
    load_partitions(&broker.start(), 700);
}

#[test]
#[ignore = "slow: the broker makes 5,000 partitions"]
fn five_thousand_partitions_load() {
    load_partitions(&Broker::private(), 5000);
}
