//! The decoder against a model of a log. The integration tests compare it with librdkafka on real brokers.

mod invariants;
mod log;

use std::ops::Range;

use log::{CODECS, Codec, Log, Message, Step, steps};
use proptest::{prelude::*, sample::Index};
use routineload_core::topic::OwnedRecord;

use super::*;

const LIMIT: usize = 1 << 20;

/// Fetches and decodes until the range ends. Returns the records, and the error that ended it early.
fn read(
    log: &Log,
    decoder: &mut Decoder,
    offsets: Range<Offset>,
    fetch_bytes: usize,
) -> (Vec<OwnedRecord>, Option<Error>) {
    let mut progress = Progress {
        range: OffsetRange {
            partition: 0.into(),
            start: offsets.start,
            end: offsets.end,
        },
        leader_epoch: None,
    };
    let mut records = Vec::new();
    while !progress.range.is_empty() {
        let before = progress.range.start;
        let (bytes, aborted) = log.fetch(before, fetch_bytes);
        let mut batches = Batches::new(bytes.into(), aborted);
        loop {
            let visit = |record: &Record<'_>| {
                records.push(record.to_owned_record());
                Flow::Take
            };
            match decoder.decode(&mut batches, &mut progress, visit) {
                Ok(Decoded::Paused) => {}
                Ok(_) => break,
                Err(error) => return (records, Some(error)),
            }
        }
        assert!(progress.range.start > before, "a fetch made no progress");
    }
    (records, None)
}

fn batch_of(codec: Codec, values: impl IntoIterator<Item = Vec<u8>>) -> Step {
    let message = |value| {
        Some(Message {
            value: Some(value),
            ..Message::default()
        })
    };
    Step::Send {
        transactional_producer: None,
        codec,
        messages: values.into_iter().map(message).collect(),
    }
}

fn offsets(records: &[OwnedRecord]) -> Vec<Offset> {
    records.iter().map(|record| record.offset).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]

    #[test]
    fn any_range_gives_its_committed_records_whatever_the_fetch_size(
        steps in steps(), from: Index, to: Index, fetch_bytes in 0..2000_usize,
    ) {
        let log = Log::of(&steps);
        let [from, to] = [from, to].map(|index| index.index(log.end as usize + 1) as Offset);
        let decoder = &mut Decoder::new(true, LIMIT);
        for range in [from.min(to)..from.max(to), 0..log.end] {
            let mut expected = log.visible.clone();
            expected.retain(|record| range.contains(&record.offset));
            prop_assert_eq!(read(&log, decoder, range, fetch_bytes), (expected, None));
        }
    }

    #[test]
    fn a_flipped_bit_is_found_and_what_lies_before_it_is_delivered(
        steps in steps(), batch: Index, at: Index, bit in 0..8,
    ) {
        const CRC_AT: usize = 17;
        let mut log = Log::of(&steps);
        let damaged = batch.index(log.batches.len());
        let sound_to = damaged.checked_sub(1).map_or(0, |before| log.batches[before].0);
        let bytes = &mut log.batches[damaged].1[CRC_AT..];
        *at.get_mut(bytes) ^= 1_u8 << bit;

        let (records, error) = read(&log, &mut Decoder::new(true, LIMIT), 0..log.end, usize::MAX);
        log.visible.retain(|record| record.offset < sound_to);
        prop_assert_eq!(records, log.visible);
        let is_named = matches!(&error, Some(Error::Unreadable { offsets, .. }) if offsets.start == sound_to);
        prop_assert!(is_named, "{:?}", error);
    }

    #[test]
    fn damage_that_no_crc_stops_breaks_no_invariant(
        steps in steps(), choice: u8, edits in prop::collection::vec(any::<(Index, u8)>(), 1..4),
    ) {
        let mut bytes = Log::of(&steps).fetch(0, usize::MAX).0;
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte;
        }
        bytes.insert(0, choice);
        invariants::check_batches(&bytes);
    }
}

#[test]
fn a_batch_of_sixteen_megabytes_is_read_in_under_three() {
    // librdkafka's snappy is one block, which grows 22-fold at most.
    for codec in [Codec::Gzip, Codec::SnappyJava, Codec::Lz4, Codec::Zstd] {
        let log = Log::of(&[batch_of(codec, vec![vec![b' '; 100_000]; 160])]);
        let decoder = &mut Decoder::new(true, LIMIT);
        let (records, error) = read(&log, decoder, 0..log.end, LIMIT);
        assert_eq!((records.len(), error), (160, None));
        assert!(
            decoder.memory() < 3 << 20,
            "{codec:?}: {}",
            decoder.memory()
        );
    }
}

#[test]
fn a_record_over_the_limit_is_named_alone_and_can_be_skipped() {
    for codec in CODECS
        .into_iter()
        .filter(|codec| !matches!(codec, Codec::Snappy))
    {
        let log = Log::of(&[batch_of(
            codec,
            [10, 300_000, 10].map(|length| vec![b' '; length]),
        )]);
        let decoder = &mut Decoder::new(true, 100_000);
        let (records, error) = read(&log, decoder, 0..3, LIMIT);
        assert_eq!(offsets(&records), [0], "{codec:?}");
        let why = "a record has 300008 bytes, and receive.message.max.bytes is 100000".into();
        assert_eq!(error, Some(Error::Unreadable { offsets: 1..2, why }));
        let (records, error) = read(&log, decoder, 2..3, LIMIT);
        assert_eq!((offsets(&records), error), (vec![2], None));
    }
}
