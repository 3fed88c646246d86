//! The topics that the benchmarked loaders read: rows of an exact size, in each encoding.

use std::fmt::{self, Write};

use kit::{Broker, Message, Topic};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

pub const PARTITIONS: i32 = 12;
/// Rows that differ; the topic repeats them, further apart than any codec looks.
pub const DISTINCT_ROWS: u64 = 20_000;

#[derive(Clone, Copy)]
pub struct Shape {
    pub bytes: usize,
    pub columns: usize,
    pub rows: u64,
}

pub const SMALL: Shape = Shape {
    bytes: 66,
    columns: 4,
    rows: 6_000_000,
};
pub const WIDE: Shape = Shape {
    bytes: 855,
    columns: 50,
    rows: 1_500_000,
};
const LONG: Shape = Shape {
    bytes: 1274,
    columns: 20,
    rows: 1_000_000,
};
const SHAPES: [Shape; 3] = [SMALL, WIDE, LONG];

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Csv,
    Json,
    Avro,
    Protobuf,
    /// JSON change events of MySQL without their schema, of which every third is an update.
    Debezium,
}

impl Encoding {
    /// Whether a message is a row as the warehouse takes it. The peers read no others.
    pub fn is_passed_through(self) -> bool {
        matches!(self, Self::Csv | Self::Json)
    }
}

#[derive(Clone, Copy)]
pub struct Feed {
    pub shape: Shape,
    pub encoding: Encoding,
    /// Kafka's `compression.type`.
    pub codec: &'static str,
}

impl fmt::Display for Feed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let encoding = match self.encoding {
            Encoding::Csv => "CSV",
            Encoding::Json => "JSON",
            Encoding::Avro => "Avro",
            Encoding::Protobuf => "Protobuf",
            Encoding::Debezium => "Debezium",
        };
        let codec = if self.codec == "none" {
            "plain"
        } else {
            self.codec
        };
        write!(out, "{} B {encoding} {codec}", self.shape.bytes)
    }
}

enum Field {
    Number(u64),
    Text(String),
}

impl Shape {
    pub fn names(self) -> impl Iterator<Item = String> {
        (0..self.columns).map(|column| format!("c{column:02}"))
    }

    /// What follows `CREATE TABLE name`. `model` is `DUPLICATE` or `UNIQUE`.
    pub fn table(self, model: &str) -> String {
        let kinds = ["BIGINT", "STRING"].into_iter().cycle();
        let columns: Vec<_> = self
            .names()
            .zip(kinds)
            .map(|(name, kind)| format!("{name} {kind}"))
            .collect();
        format!("({}) {model} KEY (c00)", columns.join(", "))
    }

    pub fn avro_schema(self) -> Value {
        let kinds = ["long", "string"].into_iter().cycle();
        let fields: Vec<_> = self
            .names()
            .zip(kinds)
            .map(|(name, kind)| json!({"name": name, "type": kind}))
            .collect();
        json!({"type": "record", "name": "Row", "fields": fields})
    }

    pub fn protobuf_schema(self) -> String {
        let kinds = ["int64", "string"].into_iter().cycle();
        let fields = self.names().zip(kinds).zip(1..);
        let fields: Vec<_> = fields
            .map(|((name, kind), number)| format!("{kind} {name} = {number};"))
            .collect();
        format!(
            "syntax = \"proto3\"; message Row {{ {} }}",
            fields.join(" ")
        )
    }

    /// Numbers of 1 to 6 digits and texts in turn, with `text_bytes` shared out unevenly among the
    /// texts. Lengths differ from row to row, so that a processor cannot learn them.
    fn fields(self, row: u64, text_bytes: usize) -> Vec<Field> {
        const WORDS: [&str; 8] = [
            "order", "shop", "android", "beijing", "paid", "v2", "click", "home",
        ];
        let mut rng = StdRng::seed_from_u64(row);
        let texts = self.columns / 2;
        let number = |_| {
            let digits = rng.random_range(1..=6);
            rng.random_range(10u64.pow(digits - 1)..10u64.pow(digits))
        };
        let numbers: Vec<_> = (0..texts).map(number).collect();
        let mut weights: Vec<usize> = (0..texts).map(|_| rng.random_range(50..150)).collect();
        let mut fields = Vec::new();
        let mut left = text_bytes;
        for number in numbers {
            let all = weights.iter().sum::<usize>();
            let mut text = String::new();
            let length = left * weights.pop().unwrap() / all;
            while text.len() < length {
                write!(
                    text,
                    "{}-{:x}",
                    WORDS[rng.random_range(0..8)],
                    rng.random_range(0..4096)
                )
                .unwrap();
            }
            text.truncate(length);
            left -= length;
            fields.extend([Field::Number(number), Field::Text(text)]);
        }
        fields
    }
}

impl Feed {
    pub fn all() -> impl Iterator<Item = Self> {
        let kinds = [
            (Encoding::Csv, "none"),
            (Encoding::Csv, "lz4"),
            (Encoding::Json, "none"),
            (Encoding::Json, "lz4"),
            (Encoding::Json, "zstd"),
            (Encoding::Avro, "lz4"),
            (Encoding::Protobuf, "lz4"),
            (Encoding::Debezium, "lz4"),
        ];
        SHAPES.into_iter().flat_map(move |shape| {
            kinds.map(|(encoding, codec)| {
                // An event is several times the size of its row.
                let rows = shape.rows / if encoding == Encoding::Debezium { 3 } else { 1 };
                Self {
                    shape: Shape { rows, ..shape },
                    encoding,
                    codec,
                }
            })
        })
    }

    /// Uncompressed JSON.
    pub fn json(shape: Shape, rows: u64) -> Self {
        Self {
            shape: Shape { rows, ..shape },
            encoding: Encoding::Json,
            codec: "none",
        }
    }

    pub fn produce(self, partitions: i32) -> Topic {
        self.produce_on(Broker::shared(), partitions)
    }

    pub fn produce_on(self, broker: &Broker, partitions: i32) -> Topic {
        let topic = broker.topic("cost", partitions);
        let distinct: Vec<_> = (0..DISTINCT_ROWS).map(|row| self.row(row)).collect();
        let messages = distinct
            .iter()
            .cycle()
            .take(self.shape.rows as usize)
            .cloned()
            .map(Message::new);
        topic
            .producer_with(&[("compression.type", self.codec), ("batch.size", "131072")])
            .send_all(messages);
        topic
    }

    /// A longer text can take a longer length in Avro, so those rows may be a few bytes over. Protobuf's
    /// rows have the same values as Avro's, and are longer by their tags.
    pub fn row(self, row: u64) -> Vec<u8> {
        let encoding = match self.encoding {
            Encoding::Protobuf => Encoding::Avro,
            Encoding::Debezium => {
                let image = Self::json(self.shape, 0).row(row);
                return change_event(row, str::from_utf8(&image).unwrap()).into();
            }
            other => other,
        };
        let bare = Self { encoding, ..self }
            .encode(&self.shape.fields(row, 0))
            .len();
        self.encode(&self.shape.fields(row, self.shape.bytes - bare))
    }

    fn encode(self, fields: &[Field]) -> Vec<u8> {
        let print = |field: &Field, quote: &str| match field {
            Field::Number(number) => number.to_string(),
            Field::Text(text) => format!("{quote}{text}{quote}"),
        };
        match self.encoding {
            Encoding::Csv => fields
                .iter()
                .map(|field| print(field, ""))
                .collect::<Vec<_>>()
                .join("\t")
                .into(),
            Encoding::Json | Encoding::Debezium => {
                let members = self
                    .shape
                    .names()
                    .zip(fields)
                    .map(|(name, field)| format!("\"{name}\":{}", print(field, "\"")));
                format!("{{{}}}", members.collect::<Vec<_>>().join(",")).into()
            }
            Encoding::Avro => {
                let mut bytes = vec![0, 0, 0, 0, 1];
                for field in fields {
                    match field {
                        Field::Number(number) => push_varint(&mut bytes, number << 1),
                        Field::Text(text) => {
                            push_varint(&mut bytes, (text.len() as u64) << 1);
                            bytes.extend(text.as_bytes());
                        }
                    }
                }
                bytes
            }
            Encoding::Protobuf => {
                let mut bytes = vec![0, 0, 0, 0, 1, 0];
                for (field, tag) in fields.iter().zip((8..).step_by(8)) {
                    let (wire_type, number, text) = match field {
                        Field::Number(number) => (0, *number, ""),
                        Field::Text(text) => (2, text.len() as u64, text.as_str()),
                    };
                    push_varint(&mut bytes, tag | wire_type);
                    push_varint(&mut bytes, number);
                    bytes.extend(text.as_bytes());
                }
                bytes
            }
        }
    }
}

/// An event with the fields that Debezium 3 writes.
fn change_event(row: u64, image: &str) -> String {
    let (op, before) = if row.is_multiple_of(3) {
        ("u", image)
    } else {
        ("c", "null")
    };
    let (millis, position) = (1_767_000_000_000 + row, 4 + 317 * row);
    let times = format!(r#""ts_ms":{millis},"ts_us":{millis}123,"ts_ns":{millis}123456"#);
    let source = format!(
        r#"{{"version":"3.3.1.Final","connector":"mysql","name":"shop",{times},"snapshot":"false","db":"shop","sequence":null,"table":"events","server_id":1,"gtid":null,"file":"binlog.000003","pos":{position},"row":0,"thread":14,"query":null}}"#
    );
    format!(
        r#"{{"before":{before},"after":{image},"source":{source},"transaction":null,"op":"{op}",{times}}}"#
    )
}

fn push_varint(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}
