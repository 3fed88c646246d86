//! The direct reader, with librdkafka's as the oracle.

mod brokers;
mod histories;

use std::time::{Duration, Instant};

use kit::{Manifest, PATIENCE, Topic};
use routineload::{
    api::manifests::Manifests,
    kafka::{Flow, Polled, Reader},
};
use routineload_core::{Offset, OffsetRange, Partition, topic::OwnedRecord};
use serde_json::{Value, json};

/// `source` is merged into the job's.
fn reader(broker: &str, topic: &Topic, source: &Value) -> Reader {
    let mut job = Manifest::new(
        "reader",
        broker,
        topic.name(),
        &["http://127.0.0.1:1".into()],
    );
    job.edit(json!({"source": source}));
    let manifests = Manifests::parse(&[("job", job.text())]).unwrap();
    Reader::connect(&manifests.only_job().unwrap().plan.source).unwrap()
}

fn all_of(topic: &Topic) -> Vec<OffsetRange> {
    let range = |(number, offsets): (i32, std::ops::Range<i64>)| OffsetRange {
        partition: number.into(),
        start: offsets.start,
        end: offsets.end,
    };
    (0..).zip(topic.offsets()).map(range).collect()
}

/// What a scan delivered, by partition and offset, and where it ended.
#[derive(Debug, PartialEq)]
struct Read {
    records: Vec<OwnedRecord>,
    positions: Vec<(Partition, Offset)>,
}

/// Scans to the end of `ranges`, or to the first record of each partition that `flow` does not take.
fn read(
    reader: &mut Reader,
    ranges: &[OffsetRange],
    mut flow: impl FnMut(&OwnedRecord) -> Flow,
) -> Read {
    let (mut scan, mut records, began) = (reader.scan(ranges), Vec::new(), Instant::now());
    loop {
        let polled = scan.poll(Duration::from_millis(100), |record| {
            let record = record.to_owned_record();
            let flow = flow(&record);
            records.extend((flow == Flow::Take).then_some(record));
            flow
        });
        if polled == Polled::Done {
            break;
        }
        if began.elapsed() > PATIENCE {
            scan.time_out();
        }
    }
    assert_eq!(scan.faults().next(), None);
    // The sort is stable, so it keeps the order in which a partition was delivered.
    records.sort_by_key(|record| record.partition);
    let positions = scan.positions().collect();
    Read { records, positions }
}

/// Reads a whole topic with a reader that must not hand over to librdkafka, and returns the number of records.
fn count_directly(reader: &mut Reader, ranges: &[OffsetRange]) -> usize {
    let count = read(reader, ranges, |_| Flow::Take).records.len();
    assert_eq!(reader.fallback_reason(), None);
    count
}
