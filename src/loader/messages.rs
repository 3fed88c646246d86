//! Where a load takes its messages from: Kafka, or the memory of a shared read.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use routineload_core::{Fault, Offset, OffsetRange, Partition, topic::Record};

use super::{
    read_buffer::{Cursor, ReadBuffer},
    table_filter::TableFilter,
};
use crate::kafka::{self, Flow, Polled, RangeProgress, Reader};

/// The most of other tables' messages that one batch passes over, so that it frees its slot in good time.
pub const MAX_PASSED_BYTES: usize = 256 << 20;

/// The source of one load's messages.
#[expect(clippy::large_enum_variant, reason = "a lane has only one")]
pub enum Messages {
    /// All messages of the ranges, or with a filter those of one table.
    Kafka(Reader, Option<Box<TableFilter>>),
    /// One table's messages. Whoever made this knows that it holds all of those in the load's ranges.
    Memory(Arc<ReadBuffer>),
}

/// A read of some offset ranges, in progress. [`kafka::Scan`] documents the methods.
#[expect(
    clippy::large_enum_variant,
    reason = "there is one for each load, on the stack"
)]
pub enum Scan<'a> {
    Kafka(KafkaScan<'a>),
    Memory(MemoryScan<'a>),
}

pub struct KafkaScan<'a> {
    scan: kafka::Scan<'a>,
    filter: Option<&'a mut TableFilter>,
    filter_faults: BTreeMap<Partition, Fault>,
    passed_bytes: usize,
}

pub struct MemoryScan<'a> {
    buffer: &'a ReadBuffer,
    cursor: Cursor,
    /// What is left of each range. A range that was ended early is empty.
    ranges: Vec<OffsetRange>,
    is_done: bool,
}

impl Messages {
    pub fn scan(&mut self, ranges: &[OffsetRange]) -> Scan<'_> {
        self.resume(ranges, &BTreeMap::new())
    }

    /// See [`Reader::resume`].
    pub fn resume(
        &mut self,
        ranges: &[OffsetRange],
        leader_epochs: &BTreeMap<Partition, i32>,
    ) -> Scan<'_> {
        match self {
            Self::Kafka(reader, filter) => Scan::Kafka(KafkaScan {
                scan: reader.resume(ranges, leader_epochs),
                filter: filter.as_deref_mut(),
                filter_faults: BTreeMap::new(),
                passed_bytes: 0,
            }),
            Self::Memory(buffer) => Scan::Memory(MemoryScan {
                buffer,
                cursor: Cursor::default(),
                ranges: ranges.to_vec(),
                is_done: false,
            }),
        }
    }

    pub fn reader(&mut self) -> Option<&mut Reader> {
        match self {
            Self::Kafka(reader, _) => Some(reader),
            Self::Memory(_) => None,
        }
    }

    pub fn into_reader(self) -> Option<Reader> {
        match self {
            Self::Kafka(reader, _) => Some(reader),
            Self::Memory(_) => None,
        }
    }
}

impl Scan<'_> {
    #[inline]
    pub fn poll(&mut self, wait: Duration, mut visit: impl FnMut(&Record<'_>) -> Flow) -> Polled {
        let kafka = match self {
            Self::Memory(memory) => return memory.poll(visit),
            Self::Kafka(kafka) => kafka,
        };
        let Some(filter) = &mut kafka.filter else {
            return kafka.scan.poll(wait, visit);
        };
        kafka.scan.poll(wait, |record| match filter.is_own(record) {
            Ok(true) => visit(record),
            Ok(false) if kafka.passed_bytes > MAX_PASSED_BYTES => Flow::StopAll,
            Ok(false) => {
                kafka.passed_bytes += record.value.map_or(0, <[u8]>::len);
                Flow::Take
            }
            Err(fault) => {
                kafka.filter_faults.insert(record.partition, fault);
                Flow::StopPartition
            }
        })
    }

    pub fn progress(&self) -> BTreeMap<Partition, RangeProgress> {
        match self {
            Self::Kafka(kafka) => {
                let mut all = kafka.scan.progress();
                for (partition, fault) in &kafka.filter_faults {
                    if let Some(range) = all.get_mut(partition) {
                        range.failure = Some(fault.clone().into());
                    }
                }
                all
            }
            Self::Memory(memory) => (memory.ranges.iter())
                .map(|range| (range.partition, RangeProgress::at(range.start)))
                .collect(),
        }
    }

    pub fn positions(&self) -> BTreeMap<Partition, Offset> {
        let all = self.progress().into_iter();
        all.map(|(partition, range)| (partition, range.position))
            .collect()
    }

    pub fn is_librdkafka(&self) -> bool {
        matches!(self, Self::Kafka(kafka) if kafka.scan.is_librdkafka())
    }

    pub fn memory(&self) -> u64 {
        match self {
            Self::Kafka(kafka) => kafka.scan.memory(),
            Self::Memory(_) => 0,
        }
    }

    pub fn time_out(&mut self) {
        if let Self::Kafka(kafka) = self {
            kafka.scan.time_out();
        }
    }
}

impl MemoryScan<'_> {
    #[inline]
    fn poll(&mut self, mut visit: impl FnMut(&Record<'_>) -> Flow) -> Polled {
        let (ranges, mut index, mut is_stopped) = (&mut self.ranges, 0, self.is_done);
        let has_more = !is_stopped
            && self.buffer.read_chunk(&mut self.cursor, |record| {
                if ranges
                    .get(index)
                    .is_none_or(|range| range.partition != record.partition)
                {
                    match ranges
                        .iter()
                        .position(|range| range.partition == record.partition)
                    {
                        Some(found) => index = found,
                        None => return true,
                    }
                }
                let range = &mut ranges[index];
                if (range.start..range.end).contains(&record.offset) {
                    range.start = record.offset;
                    match visit(record) {
                        Flow::Take => range.start += 1,
                        Flow::StopPartition => range.end = range.start,
                        Flow::StopAll => is_stopped = true,
                    }
                }
                !is_stopped
            });
        if has_more {
            return Polled::More;
        }
        // The offsets after a range's last message hold only other tables' messages.
        for range in ranges.iter_mut().filter(|_| !is_stopped) {
            range.start = range.end;
        }
        self.is_done = true;
        Polled::Done
    }
}

#[cfg(test)]
mod tests {
    use routineload_core::topic::OwnedRecord;

    use super::*;

    /// Scans offsets 2 to 19 of two partitions, and returns the offsets visited and the positions reached.
    fn scanned(flow_at_6: Flow) -> (Vec<Offset>, Vec<Offset>) {
        let mut buffer = ReadBuffer::default();
        for (partition, offset) in [(0, 1), (1, 4), (0, 6), (2, 7), (0, 8), (1, 9), (1, 20)] {
            let partition = partition.into();
            let record = OwnedRecord {
                partition,
                offset,
                ..OwnedRecord::default()
            };
            buffer.push(&record.as_record(), &[]);
        }
        let range = |partition: i32| OffsetRange {
            partition: partition.into(),
            start: 2,
            end: 20,
        };
        let mut messages = Messages::Memory(buffer.into());
        let (mut scan, mut seen) = (messages.scan(&[range(0), range(1)]), Vec::new());
        let mut visit = |record: &Record<'_>| {
            seen.push(record.offset);
            if record.offset == 6 {
                flow_at_6
            } else {
                Flow::Take
            }
        };
        while scan.poll(Duration::ZERO, &mut visit) != Polled::Done {}
        assert_eq!(scan.poll(Duration::ZERO, &mut visit), Polled::Done);
        (seen, scan.positions().into_values().collect())
    }

    #[test]
    fn a_scan_of_memory_reaches_a_ranges_end_only_if_it_took_every_message() {
        assert_eq!(scanned(Flow::Take), (vec![4, 6, 8, 9], vec![20, 20]));
        assert_eq!(scanned(Flow::StopPartition), (vec![4, 6, 9], vec![6, 20]));
        assert_eq!(scanned(Flow::StopAll), (vec![4, 6], vec![6, 5]));
    }
}
