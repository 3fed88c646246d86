//! What must hold for any bytes at all. The property tests and the fuzz target both check it.

use routineload_core::{
    OffsetRange,
    topic::{Flow, Record},
};

use crate::{
    Error,
    decode::{AbortedTransaction, Batches, Decoded, Decoder, Progress},
};

const MAX_RECORD_BYTES: usize = 100_000;
/// A zstd frame may ask for a window of 128 MiB.
const MAX_MEMORY: usize = 140 << 20;

/// Decodes a fetch's record batches. The first byte picks the range and the aborted transaction.
///
/// CRCs are not checked, so that damage reaches the code behind that check.
pub fn check_batches(input: &[u8]) {
    let Some((&choice, bytes)) = input.split_first() else {
        return;
    };
    let start = i64::from(choice & 0x0f);
    let range = OffsetRange {
        partition: 0.into(),
        start,
        end: if choice & 0x10 == 0 {
            i64::MAX
        } else {
            start + 20
        },
    };
    let aborted = AbortedTransaction {
        producer_id: (choice >> 5).into(),
        first_offset: 0,
    };
    let mut batches = Batches::new(bytes.to_vec().into(), vec![aborted]);
    assert!(
        batches
            .extent()
            .is_none_or(|extent| extent.bytes <= bytes.len())
    );
    let mut decoder = Decoder::new(false, MAX_RECORD_BYTES);
    let mut progress = Progress {
        range,
        leader_epoch: None,
    };
    let mut next = start;
    loop {
        let result = decoder.decode(&mut batches, &mut progress, |record: &Record<'_>| {
            assert!((next..range.end).contains(&record.offset));
            next = record.offset + 1;
            let owned = record.to_owned_record();
            assert!(
                owned
                    .value
                    .is_none_or(|value| value.len() <= MAX_RECORD_BYTES)
            );
            Flow::Take
        });
        assert!((next..=range.end).contains(&progress.range.start));
        assert!(decoder.memory() < MAX_MEMORY);
        match result {
            Ok(Decoded::Paused) => {}
            Err(Error::Unreadable { offsets, .. }) => {
                // Skipping these offsets must make progress.
                return assert!(offsets.start == progress.range.start && !offsets.is_empty());
            }
            _ => return,
        }
    }
}
