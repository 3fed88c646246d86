//! Translates the brokers, the topic and the start offsets to `spec.source`.

use std::collections::BTreeMap;

use jiff::{civil::DateTime, tz::TimeZone};
use routineload_core::{Offset, Partition};

use super::{Draft, Translated};
use crate::{api::job::Broker, import::parse::Progress};

/// Where a partition starts.
#[derive(Clone, Debug, PartialEq)]
enum Start {
    /// The first offset to load.
    At(Offset),
    /// A value of `startFrom`.
    From(String),
}

fn start_from(text: &str) -> Start {
    Start::From(text.into())
}

/// Splits a comma-separated list, and drops its empty items.
fn split(list: &str) -> impl Iterator<Item = &str> {
    list.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

fn partition(text: &str) -> Translated<Partition> {
    let number = text
        .parse()
        .ok()
        .filter(|partition: &Partition| partition.number >= 0);
    number.ok_or_else(|| "kafka_partitions must be numbers, separated by commas".into())
}

/// Converts a broker's address to `host:port`. librdkafka also accepts a scheme, and a host without a port.
fn broker(text: &str) -> String {
    let address = text.split_once("://").map_or(text, |(_, address)| address);
    with_port(address, 9092)
}

/// Adds `port` to an address that has none.
pub(super) fn with_port(address: &str, port: u16) -> String {
    if address.ends_with(']') || !address.contains(':') {
        format!("{address}:{port}")
    } else {
        address.into()
    }
}

impl Draft<'_> {
    /// Sets the brokers, the topic, `startFrom` and `startOffsets`.
    pub(super) fn set_source(&mut self, shares_route: bool) -> Translated {
        let brokers = self
            .take_kafka("kafka_broker_list")
            .ok_or("kafka_broker_list is missing")?;
        let topic = self
            .take_kafka("kafka_topic")
            .ok_or("kafka_topic is missing")?;
        if brokers.contains('@') {
            return Err("kafka_broker_list must hold only host:port".into());
        }
        self.spec.source.brokers = split(&brokers).map(broker).map(Broker).collect();
        self.spec.source.topic = Some(topic);

        // Doris converts a start time to milliseconds, and keeps the original text under the first of these keys.
        let given = [
            "property.kafka_origin_default_offsets",
            "property.kafka_default_offsets",
            "kafka_default_offsets",
        ];
        let given = given.map(|key| self.take_kafka(key));
        let default = match given.into_iter().flatten().next() {
            Some(text) => self.parse_start(&text)?,
            None => start_from("Latest"),
        };
        let Start::From(mut default) = default else {
            return Err(
                "kafka_default_offsets must be OFFSET_BEGINNING, OFFSET_END or a time".into(),
            );
        };
        let starts = self.take_starts(&default)?;
        self.check_partitions(&starts, shares_route);

        let mut start_from_values: Vec<_> = starts
            .values()
            .filter_map(|start| match start {
                Start::From(value) => Some(value),
                Start::At(_) => None,
            })
            .collect();
        start_from_values.sort();
        start_from_values.dedup();
        let mut start_offsets = BTreeMap::new();
        // `startFrom` takes one value. If some partitions start at the beginning and others at the end,
        // those at the beginning need an explicit offset.
        let beginning_is_zero = start_from_values == ["Earliest", "Latest"];
        for (partition, start) in &starts {
            match start {
                Start::At(offset) => start_offsets.insert(partition.to_string(), *offset),
                Start::From(value) if beginning_is_zero && value == "Earliest" => {
                    start_offsets.insert(partition.to_string(), 0)
                }
                Start::From(_) => None,
            };
        }
        if beginning_is_zero {
            self.note("OFFSET_BEGINNING became offset 0; if Kafka has deleted that, the partition halts and says what to do");
        } else if start_from_values.len() > 1 {
            self.suspend("kafka_offsets has several times, and startFrom takes one; put each partition's offset in source.startOffsets");
        }
        if let Some(&value) = start_from_values.last() {
            default.clone_from(value);
        }
        self.spec.source.start_from = default;
        self.spec.source.start_offsets = start_offsets;
        Ok(())
    }

    /// Returns the start of each partition that the old job is known to read.
    fn take_starts(&mut self, default: &str) -> Translated<BTreeMap<Partition, Start>> {
        let existing = self.existing;
        let partitions = self.take_kafka("kafka_partitions").unwrap_or_default();
        let offsets = self.take_kafka("kafka_offsets");
        let mut starts = BTreeMap::new();
        match &existing.progress {
            Progress::MayAdvance => {}
            Progress::Paused(progress) => {
                for (key, last) in progress {
                    let start = match last.parse::<Offset>() {
                        Ok(last @ 0..) => Start::At(last.saturating_add(1)),
                        _ if last.starts_with("OFFSET_") => self.parse_start(last)?,
                        _ => return Err(format!("the Progress of partition {key} is no offset")),
                    };
                    if start == start_from("Latest") {
                        self.note(format!("partition {key} was never read, so it starts at its end, as it would on RESUME"));
                    }
                    starts.insert(partition(key)?, start);
                }
                if starts.is_empty() {
                    self.suspend(
                        "it was paused before it had any progress; check source.startFrom",
                    );
                }
            }
            Progress::FromStatement => {
                let partitions: Vec<_> = split(&partitions)
                    .map(partition)
                    .collect::<Translated<_>>()?;
                let offsets: Vec<_> = match offsets {
                    Some(list) => split(&list)
                        .map(|text| self.parse_start(text))
                        .collect::<Translated<_>>()?,
                    None => vec![start_from(default); partitions.len()],
                };
                starts.extend(partitions.iter().copied().zip(offsets.iter().cloned()));
                if [partitions.len(), offsets.len()] != [starts.len(); 2] {
                    return Err("kafka_offsets must have one entry for each of kafka_partitions, and those must differ".into());
                }
            }
        }
        Ok(starts)
    }

    /// Suspends the job if the old one may have read only some partitions, because a `RoutineLoadJob` reads
    /// them all. Otherwise records their number.
    fn check_partitions(&mut self, starts: &BTreeMap<Partition, Start>, shares_route: bool) {
        let Some(&last) = starts.keys().last() else {
            return;
        };
        let count = starts.len();
        if usize::try_from(last.number) != Ok(count - 1) {
            self.suspend("it reads only some of the topic's partitions, and a job here reads them all; give the others their source.startOffsets, and stop whatever loads them now");
        } else if shares_route {
            self.suspend("another job loads this topic into this table, and a job here reads every partition; if the two share them out, make one job with the offsets of both");
        } else {
            self.partitions = Some(count);
            if matches!(self.existing.progress, Progress::FromStatement) {
                self.note(format!("kafka_partitions does not limit the job: any beyond {last} load too, from source.startFrom"));
            }
        }
    }

    /// Parses an offset, a word such as `OFFSET_END`, or a time.
    fn parse_start(&mut self, text: &str) -> Translated<Start> {
        Ok(match &*text.to_uppercase() {
            "OFFSET_BEGINNING" => start_from("Earliest"),
            "OFFSET_END" => start_from("Latest"),
            "OFFSET_ZERO" => Start::At(0),
            _ => match (text.parse(), text.parse::<DateTime>()) {
                (Ok(offset @ 0..), _) => Start::At(offset),
                (_, Ok(time)) if text.len() == "2026-01-31 08:00:00".len() => {
                    self.start_at_time(time)?
                }
                _ => {
                    return Err("an offset must be a number, OFFSET_BEGINNING, OFFSET_END, or a time such as 2026-01-31 08:00:00".into());
                }
            },
        })
    }

    /// Returns the job's time zone, or `None` if it is unknown. Routine Load then uses the zone of the
    /// connection that created the job, which by default is the warehouse's.
    pub(super) fn time_zone(&self) -> Option<&str> {
        let named = self.statement.properties.get("timezone");
        let named = named
            .map(|name| name.trim())
            .filter(|name| !name.is_empty());
        named.or(self.options.time_zone.as_deref())
    }

    fn start_at_time(&mut self, time: DateTime) -> Translated<Start> {
        let name = self.time_zone().ok_or(
            "it starts at a time, and names no timezone; give that of the warehouse with --time-zone",
        )?;
        let zone = time_zone(name).map_err(|why| format!("timezone {why}"))?;
        let time = zone
            .to_timestamp(time)
            .map_err(|_| "its start time is out of range")?;
        Ok(Start::From(time.to_string()))
    }
}

/// Parses a time zone as the warehouses name it. They take `CST` for China Standard Time.
pub fn time_zone(name: &str) -> Result<TimeZone, &'static str> {
    let name = if name == "CST" { "Asia/Shanghai" } else { name };
    let parser = jiff::fmt::temporal::DateTimeParser::new();
    parser.parse_time_zone(name).map_err(|_| "must be a zone that this machine knows, such as Asia/Shanghai, or an offset such as +08:00")
}
