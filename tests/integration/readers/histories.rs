//! Both readers give the same records and positions, over logs that real producers and a real broker wrote.

use kit::{Broker, Message, PATIENCE, Topic, eventually};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use routineload::kafka::Flow;
use routineload_core::{OffsetRange, topic::OwnedRecord};
use serde_json::json;

use super::{all_of, read, reader};
use crate::harness::{Rig, assert_mentions, event};

const CODECS: [&str; 4] = ["gzip", "snappy", "lz4", "zstd"];
const PARTITIONS: i32 = 3;

/// `$SEED` repeats a run that failed.
fn seeded() -> StdRng {
    let seed = std::env::var("SEED").map_or_else(|_| rand::random(), |seed| seed.parse().unwrap());
    println!("SEED={seed}");
    StdRng::seed_from_u64(seed)
}

fn message(rng: &mut StdRng, needs_key: bool) -> Message {
    let mut message = match rng.random_range(0..40) {
        0 => Message::null(),
        1 => Message::new(""),
        2 => Message::new("a long value ".repeat(rng.random_range(1..12_000))),
        _ => Message::new(format!("{{\"id\":{}}}", rng.random::<u32>())),
    };
    if needs_key || rng.random() {
        message = message.key(rng.random_range(0..60).to_string());
    }
    for header in 0..rng.random_range(0..3) {
        message = message.header(
            &format!("h{}", header % 2),
            vec![rng.random(); rng.random_range(0..9)],
        );
    }
    let timestamp = 1_700_000_000_000 + rng.random_range(0..1_000_000);
    message
        .timestamp(timestamp)
        .partition(rng.random_range(0..PARTITIONS))
}

/// One plain producer and two transactional ones, whose transactions interleave.
fn write_history(topic: &Topic, codec: &str, needs_key: bool, rng: &mut StdRng) {
    let settings = [("compression.type", codec), ("batch.num.messages", "12")];
    let plain = topic.producer_with(&settings);
    let transactional = [0, 1].map(|_| {
        let id = kit::unique("history");
        topic.producer_with(&[&settings[..], &[("transactional.id", &id)]].concat())
    });
    transactional.iter().for_each(kit::Producer::begin);
    for step in 0..24 {
        let producer = transactional.get(step % 3).unwrap_or(&plain);
        producer.send_all((0..rng.random_range(1..50)).map(|_| message(rng, needs_key)));
        if step % 3 < 2 && rng.random() {
            if rng.random() {
                producer.commit();
            } else {
                producer.abort();
            }
            producer.begin();
        }
    }
    transactional[0].commit();
    transactional[1].abort();
    let last = |partition| Message::new("last").key("last").partition(partition);
    plain.send_all((0..PARTITIONS).map(last));
    eventually("every transaction's marker", PATIENCE, || {
        let records = topic.read();
        records
            .iter()
            .filter(|record| record.key.as_deref() == Some(b"last"))
            .count()
            == PARTITIONS as usize
    });
}

/// Compares the whole topic, and then random ranges that are stopped at random records.
fn assert_readers_agree(topic: &Topic, rng: &mut StdRng) {
    let broker = Broker::shared().address();
    let mut oracle = reader(broker, topic, &json!({"reader": "Librdkafka"}));
    // Small fetches end in the middle of a record batch.
    let small = json!({"properties": {"max.partition.fetch.bytes": "700"}});
    let mut direct = [json!({}), small].map(|source| reader(broker, topic, &source));
    let whole = all_of(topic);
    for round in 0..5 {
        let part = |whole: &OffsetRange| {
            let start = rng.random_range(whole.start..=whole.end);
            let end = rng.random_range(start..=whole.end);
            OffsetRange {
                start,
                end,
                ..*whole
            }
        };
        let ranges = if round == 0 {
            whole.clone()
        } else {
            whole.iter().map(part).collect()
        };
        let stop_at = (round > 2).then(|| rng.random_range(0..50));
        let flow = |record: &OwnedRecord| {
            if Some(record.offset % 50) == stop_at {
                Flow::StopPartition
            } else {
                Flow::Take
            }
        };
        let expected = read(&mut oracle, &ranges, flow);
        assert!(round > 0 || expected.records.len() > 50);
        for direct in &mut direct {
            assert!(
                read(direct, &ranges, flow) == expected,
                "{ranges:?} of {}",
                topic.name()
            );
            assert_eq!(direct.fallback_reason(), None);
        }
    }
}

#[test]
fn transactions_in_each_of_librdkafkas_codecs() {
    let rng = &mut seeded();
    for codec in ["none"].into_iter().chain(CODECS) {
        let topic = Broker::shared().topic(codec, PARTITIONS);
        write_history(&topic, codec, false, rng);
        assert_readers_agree(&topic, rng);
    }
}

#[test]
fn logs_that_the_broker_has_compressed_stamped_and_compacted() {
    let rng = &mut seeded();
    for (codec, time) in CODECS
        .into_iter()
        .zip(["CreateTime", "LogAppendTime"].into_iter().cycle())
    {
        let settings = [
            ("compression.type", codec),
            ("message.timestamp.type", time),
        ];
        let topic = Broker::shared().topic_with(codec, PARTITIONS, &settings);
        write_history(&topic, "none", true, rng);
        topic.compact();
        assert_readers_agree(&topic, rng);
    }
}

#[test]
fn each_of_the_java_producers_codecs() {
    let topic = Broker::shared().topic("java", PARTITIONS);
    for codec in CODECS {
        let arguments = format!(
            "--topic {} --num-records 600 --record-size 700 --throughput -1 \
             --command-property compression.type={codec} batch.size=200000 linger.ms=1000",
            topic.name()
        );
        Broker::shared().tool(
            "ProducerPerformance",
            &arguments.split(' ').collect::<Vec<_>>(),
        );
    }
    assert_eq!(topic.read().len(), 2400);
    assert_readers_agree(&topic, &mut seeded());
}

#[test]
fn one_field_forces_librdkafkas_reader_which_continues_where_the_direct_one_ended() {
    let mut rig = Rig::new("forced", 2);
    for (turn, reader) in (0..).zip(["Auto", "Librdkafka", "Auto"]) {
        rig.edit(json!({"source": {"reader": reader}}));
        rig.produce(turn * 10..turn * 10 + 10);
        let log = rig.catch_up().stderr;
        assert_eq!(
            log.contains("source.reader is Librdkafka"),
            reader == "Librdkafka",
            "{log}"
        );
    }
    rig.assert_ids(0..30);
}

#[test]
#[ignore = "needs a broker before Kafka 4.0: make old-kafka"]
fn messages_from_before_kafka_0_11_are_read_by_librdkafka() {
    let rig = Rig::new("old-format", 1);
    rig.topic.configure(&[("message.format.version", "0.10.2")]);
    let old = rig.topic.producer_with(&[("enable.idempotence", "false")]);
    old.send_all((0..10).map(event));
    rig.topic.configure(&[]);
    old.send_all((10..20).map(event));
    assert_mentions(&rig.catch_up().stderr, &["a format from before Kafka 0.11"]);
    rig.assert_ids(0..20);
}
