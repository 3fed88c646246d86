//! A model of a partition's log, and its record batches as bytes.

use std::io::Write;

use bytes::BufMut;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use proptest::prelude::*;
use routineload_core::{Offset, topic::OwnedRecord};

use crate::decode::AbortedTransaction;

#[derive(Clone, Copy, Debug)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    SnappyJava,
    Lz4,
    Lz4Linked,
    Zstd,
}

pub const CODECS: [Codec; 7] = [
    Codec::None,
    Codec::Gzip,
    Codec::Snappy,
    Codec::SnappyJava,
    Codec::Lz4,
    Codec::Lz4Linked,
    Codec::Zstd,
];

impl Codec {
    /// Returns the codec's number in a batch's attributes, and the compressed bytes.
    fn compress(self, plain: &[u8]) -> (u16, Vec<u8>) {
        let snappy = |block| snap::raw::Encoder::new().compress_vec(block).unwrap();
        let lz4 = |info: FrameInfo| {
            let mut encoder =
                FrameEncoder::with_frame_info(info.block_size(BlockSize::Max64KB), Vec::new());
            encoder.write_all(plain).unwrap();
            (3, encoder.finish().unwrap())
        };
        match self {
            Self::None => (0, plain.to_vec()),
            Self::Gzip => {
                let mut encoder =
                    flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(plain).unwrap();
                (1, encoder.finish().unwrap())
            }
            Self::Snappy => (2, snappy(plain)),
            Self::SnappyJava => {
                let mut bytes = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
                for block in plain.chunks(32 << 10).map(snappy) {
                    bytes.put_u32(block.len() as u32);
                    bytes.extend(block);
                }
                (2, bytes)
            }
            Self::Lz4 => lz4(FrameInfo::new()),
            Self::Lz4Linked => lz4(FrameInfo::new()
                .block_mode(BlockMode::Linked)
                .block_checksums(true)
                .content_checksum(true)
                .content_size(Some(plain.len() as u64))),
            Self::Zstd => (4, zstd::encode_all(plain, 1).unwrap()),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub timestamp_delta: i64,
}

/// What a producer did.
#[derive(Clone, Debug)]
pub enum Step {
    /// A `None` among the messages is one that compaction has removed.
    Send {
        transactional_producer: Option<i64>,
        codec: Codec,
        messages: Vec<Option<Message>>,
    },
    End {
        producer: i64,
        commit: bool,
    },
    /// Offsets whose batches compaction has removed.
    Gap(i64),
}

const PRODUCERS: i64 = 3;
const BASE_TIMESTAMP: i64 = 1_700_000_000_000;

pub fn steps() -> impl Strategy<Value = Vec<Step>> {
    let short = || prop::collection::vec(any::<u8>(), 0..20);
    // A long value spans the pieces in which a batch is decompressed.
    let long =
        (1..150_000_usize).prop_map(|length| (0..length).map(|at| (at % 251) as u8).collect());
    let value = prop::option::of(prop_oneof![100 => short(), 1 => long]);
    let headers = prop::collection::vec((short(), prop::option::of(short())), 0..3);
    let message = (prop::option::of(short()), value, headers, -9999..9999_i64).prop_map(
        |(key, value, headers, timestamp_delta)| Message {
            key,
            value,
            headers,
            timestamp_delta,
        },
    );
    let send = (
        prop::option::of(0..PRODUCERS),
        prop::sample::select(&CODECS[..]),
        prop::collection::vec(prop::option::weighted(0.8, message), 1..6),
    );
    let step = prop_oneof![
        6 => send.prop_map(|(transactional_producer, codec, messages)| Step::Send { transactional_producer, codec, messages }),
        3 => (0..PRODUCERS, any::<bool>()).prop_map(|(producer, commit)| Step::End { producer, commit }),
        1 => (1..5_i64).prop_map(Step::Gap),
    ];
    prop::collection::vec(step, 1..14)
}

/// A log in which every transaction has ended.
#[derive(Default)]
pub struct Log {
    /// Each batch, with the offset after its last.
    pub batches: Vec<(Offset, Vec<u8>)>,
    /// Each aborted transaction, with the offset of its marker.
    aborted: Vec<(AbortedTransaction, Offset)>,
    /// What a `read_committed` consumer sees.
    pub visible: Vec<OwnedRecord>,
    pub end: Offset,
}

impl Log {
    pub fn of(steps: &[Step]) -> Self {
        let mut log = Self::default();
        let mut open = std::collections::BTreeMap::<i64, (Offset, Vec<OwnedRecord>)>::new();
        let ends = (0..PRODUCERS).map(|producer| Step::End {
            producer,
            commit: true,
        });
        for step in steps.iter().cloned().chain(ends) {
            match step {
                Step::Gap(offsets) => log.end += offsets,
                Step::Send {
                    transactional_producer,
                    codec,
                    messages,
                } => {
                    let first = log.end;
                    let records = log.append(transactional_producer, false, codec, &messages);
                    match transactional_producer {
                        Some(producer) => open
                            .entry(producer)
                            .or_insert((first, Vec::new()))
                            .1
                            .extend(records),
                        None => log.visible.extend(records),
                    }
                }
                Step::End { producer, commit } => {
                    match open.remove(&producer) {
                        Some((_, records)) if commit => log.visible.extend(records),
                        Some((first_offset, _)) => {
                            let transaction = AbortedTransaction {
                                producer_id: producer,
                                first_offset,
                            };
                            log.aborted.push((transaction, log.end));
                        }
                        None => {}
                    }
                    let marker = Message {
                        key: Some(vec![0, 0, 0, commit.into()]),
                        value: Some(vec![0; 6]),
                        ..Message::default()
                    };
                    log.append(Some(producer), true, Codec::None, &[Some(marker)]);
                }
            }
        }
        log.visible.sort_by_key(|record| record.offset);
        log
    }

    /// Answers as a broker does: with the first batch whole, and the last one cut off at `max_bytes`.
    pub fn fetch(&self, offset: Offset, max_bytes: usize) -> (Vec<u8>, Vec<AbortedTransaction>) {
        let wanted = self.batches.iter().filter(|(end, _)| *end > offset);
        let wanted: Vec<_> = wanted.map(|(_, bytes)| &bytes[..]).collect();
        let mut bytes = wanted.concat();
        bytes.truncate(max_bytes.max(wanted[0].len()));
        let aborted = self.aborted.iter().filter(|(_, marker)| *marker >= offset);
        (
            bytes,
            aborted.map(|(transaction, _)| *transaction).collect(),
        )
    }

    fn append(
        &mut self,
        producer: Option<i64>,
        is_control: bool,
        codec: Codec,
        messages: &[Option<Message>],
    ) -> Vec<OwnedRecord> {
        let (mut plain, mut records) = (Vec::new(), Vec::new());
        for (delta, message) in (0..).zip(messages) {
            let Some(message) = message.clone() else {
                continue;
            };
            let mut body = vec![0];
            put_varint(&mut body, message.timestamp_delta);
            put_varint(&mut body, delta);
            put_bytes(&mut body, message.key.as_deref());
            put_bytes(&mut body, message.value.as_deref());
            put_varint(&mut body, message.headers.len() as i64);
            for (name, value) in &message.headers {
                put_bytes(&mut body, Some(name));
                put_bytes(&mut body, value.as_deref());
            }
            put_bytes(&mut plain, Some(&body));
            records.push(OwnedRecord {
                partition: 0.into(),
                offset: self.end + delta,
                key: message.key,
                value: message.value,
                timestamp: Some(BASE_TIMESTAMP + message.timestamp_delta),
                headers: message.headers,
            });
        }
        let (codec, compressed) = codec.compress(&plain);
        let mut checked = Vec::new();
        checked.put_u16(codec | u16::from(producer.is_some()) << 4 | u16::from(is_control) << 5);
        checked.put_i32(messages.len() as i32 - 1);
        checked.put_i64(BASE_TIMESTAMP);
        checked.put_i64(BASE_TIMESTAMP);
        checked.put_i64(producer.unwrap_or(-1));
        checked.put_bytes(0, 6);
        checked.put_i32(records.len() as i32);
        checked.extend(compressed);
        let mut batch = Vec::new();
        batch.put_i64(self.end);
        batch.put_i32(checked.len() as i32 + 9);
        batch.put_i32(0);
        batch.put_u8(2);
        batch.put_u32(crc_fast::crc32_iscsi(&checked));
        batch.extend(checked);
        self.end += messages.len() as i64;
        self.batches.push((self.end, batch));
        records
    }
}

fn put_varint(bytes: &mut Vec<u8>, number: i64) {
    let mut zigzag = (number << 1 ^ number >> 63) as u64;
    while zigzag >= 0x80 {
        bytes.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    bytes.push(zigzag as u8);
}

fn put_bytes(bytes: &mut Vec<u8>, nullable: Option<&[u8]>) {
    put_varint(bytes, nullable.map_or(-1, |bytes| bytes.len() as i64));
    bytes.extend(nullable.unwrap_or_default());
}
