//! Finds the end of a record batch that cannot be decoded. librdkafka reports only where such a batch begins.

use std::time::{Duration, Instant};

use routineload_core::{
    Fault, Offset, OffsetRange, Partition,
    topic::{Flow, Polled},
};

use super::{Cause, Reader};

const POLL_WAIT: Duration = Duration::from_millis(50);
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns the offset after the record batch that begins at `first` and contains `known`. This blocks the
/// thread.
///
/// Kafka answers a fetch with the whole batch that contains the offset, so a fetch fails in the same way for
/// every offset in the batch. The end is found by a binary search on that.
pub fn end_of_record_batch(
    reader: &mut Reader,
    partition: Partition,
    first: Offset,
    known: Offset,
) -> Result<Offset, Fault> {
    first_outside(known, |offset| {
        let mut scan = reader.scan(&[OffsetRange {
            partition,
            start: offset,
            end: offset + 1,
        }]);
        let deadline = Instant::now() + READ_TIMEOUT;
        while scan.poll(POLL_WAIT, |_| Flow::StopAll) != Polled::Done {
            if Instant::now() > deadline {
                scan.time_out();
                let fault = scan.faults().next().map(|(_, fault)| fault);
                return fault.map_or(Ok(false), Err);
            }
        }
        let failure = scan
            .progress()
            .into_values()
            .find_map(|range| range.failure);
        Ok(failure.is_some_and(|failure| failure.cause == Cause::UnreadableBatchAt(first)))
    })
}

/// Returns the first offset after `inside` for which `is_inside` is false, by exponential and then binary
/// search.
fn first_outside(
    mut inside: Offset,
    mut is_inside: impl FnMut(Offset) -> Result<bool, Fault>,
) -> Result<Offset, Fault> {
    let mut step = 1;
    while is_inside(inside + step)? {
        inside += step;
        step *= 2;
    }
    while step > 1 {
        step /= 2;
        if is_inside(inside + step)? {
            inside += step;
        }
    }
    Ok(inside + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_finds_every_end_in_few_reads() {
        for end in (11..300).chain([1_000_000]) {
            let mut reads = 0;
            let found = first_outside(10, |offset| {
                reads += 1;
                Ok(offset < end)
            });
            assert_eq!(found, Ok(end));
            assert!(reads <= 40);
        }
    }
}
