//! A loader's log lines and metrics, and its latest bad rows for status.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use routineload_core::{
    ByTopic, Fault, Handling, OffsetRange, Partition, Reason, TableKey, TopicKey,
    checkpoint::marker::LeftOutCounts,
    config::plan::JobId,
    txn::Notice,
    wire::report::{LoaderReport, Reject},
};
use tracing::{error, info, warn};

use super::{
    batch_reader::{BatchStats, ReadWith},
    findings::Findings,
    in_flight::InFlightBatch,
    metrics::Metrics,
};

const REJECTS_KEPT: usize = 10;
/// For how long every load must use the direct reader before the fallback is no longer reported.
const FALLBACK_REPORTED_FOR: Duration = Duration::from_mins(1);

/// Turns what happens in a loader into logs and metrics.
pub struct Telemetry {
    job: JobId,
    metrics: Metrics,
    rejects: VecDeque<Reject>,
    /// The fault that was last logged, so that a persistent one takes one line.
    fault: Option<Reason>,
    /// The halts that were last logged: of each partition, and of each of its tables if it has many.
    halts: BTreeMap<(Partition, Option<String>), Reason>,
    /// The names of a job's several topics. A job with one logs neither.
    names: BTreeMap<TopicKey, Names>,
    /// Why a load last read with librdkafka, and when.
    reader_fallback: Option<(String, Instant)>,
}

/// A topic's name, and its table's if it has one.
struct Names {
    topic: String,
    table: Option<String>,
}

/// Formats ranges as `0:10-19 3:7-7`, with both ends included.
fn offsets(ranges: &[OffsetRange]) -> String {
    let short = |r: &OffsetRange| format!("{}:{}-{}", r.partition, r.start, r.end - 1);
    ranges
        .iter()
        .filter(|r| !r.is_empty())
        .map(short)
        .collect::<Vec<_>>()
        .join(" ")
}

impl Telemetry {
    pub fn new(job: JobId, metrics: Metrics) -> Self {
        Self {
            job,
            metrics,
            rejects: VecDeque::new(),
            fault: None,
            reader_fallback: None,
            halts: BTreeMap::new(),
            names: BTreeMap::new(),
        }
    }

    pub fn name_topic(&mut self, key: TopicKey, topic: &str, table: Option<&str>) {
        if key == TopicKey::ONLY {
            return;
        }
        let names = self.names.entry(key).or_insert_with(|| Names {
            topic: topic.into(),
            table: None,
        });
        if let Some(table) = table.filter(|_| names.table.is_none()) {
            info!(job = %self.job, topic, table, "loading a topic");
            self.metrics.add_table(table);
            names.table = Some(table.into());
        }
    }

    /// The topic's and the table's name, for a log line.
    fn names(&self, key: TopicKey) -> (Option<&str>, Option<&str>) {
        let names = self.names.get(&key);
        (
            names.map(|names| names.topic.as_str()),
            names.and_then(|names| names.table.as_deref()),
        )
    }

    /// The same for a batch, whose table is `routed` if its topic has many.
    fn names_of<'a>(
        &'a self,
        key: TopicKey,
        routed: Option<&'a TableKey>,
    ) -> (Option<&'a str>, Option<&'a str>) {
        let (topic, table) = self.names(key);
        (topic, routed.map(|key| &*key.table).or(table))
    }

    /// Adds the topic's name to a fault, if the job has several.
    pub fn with_topic(&self, key: TopicKey, fault: &Fault) -> Fault {
        match self.names(key) {
            (Some(topic), _) => fault.reworded(format_args!("topic {topic}: {}", fault.message)),
            (None, _) => fault.clone(),
        }
    }

    pub fn rejects(&self) -> Vec<Reject> {
        self.rejects.iter().cloned().collect()
    }

    pub fn rebalances(&self) -> u64 {
        self.metrics.rebalances.get()
    }

    pub fn rebalanced<T>(
        &self,
        what: &str,
        moved: &ByTopic<Vec<T>>,
        partition_of: fn(&T) -> Partition,
    ) {
        if moved.is_empty() {
            return;
        }
        self.metrics.rebalances.inc();
        for (topic, partitions) in moved {
            let partitions: Vec<_> = partitions.iter().map(partition_of).collect();
            let topic = Some(topic.as_str()).filter(|_| !self.names.is_empty());
            info!(job = %self.job, topic, ?partitions, "{what}");
        }
    }

    /// Logs and counts a load's dry runs, and takes its bad rows.
    pub fn load_ended(&mut self, key: TopicKey, routed: Option<&TableKey>, stats: &mut BatchStats) {
        if let Some(routed) = routed {
            self.metrics.add_table(&routed.table);
        }
        match stats.read_with.take() {
            Some(ReadWith::Librdkafka(why)) => {
                if self.reader_fallback.is_none() {
                    info!(job = %self.job, why, "reading with librdkafka");
                }
                self.reader_fallback = Some((why, Instant::now()));
            }
            Some(ReadWith::Direct) => {
                self.reader_fallback
                    .take_if(|(_, at)| at.elapsed() > FALLBACK_REPORTED_FOR);
            }
            None => {}
        }
        let streamed = &stats.streamed;
        if streamed.dry_runs > 0 {
            self.metrics.dry_runs.inc_by(streamed.dry_runs);
            let found = streamed
                .bisected
                .as_ref()
                .map(|bisected| bisected.bad.len());
            let (topic, table) = self.names_of(key, routed);
            info!(job = %self.job, topic, table, probes = streamed.dry_runs, found, "looked for the rows that the warehouse rejected");
        }
        for reject in stats.rejects.drain(..) {
            self.rejected(
                routed,
                Reject {
                    partition: reject.partition.of(key),
                    ..reject
                },
            );
        }
    }

    pub fn reader_fallback(&self) -> Option<String> {
        self.reader_fallback.as_ref().map(|(why, _)| why.clone())
    }

    fn rejected(&mut self, routed: Option<&TableKey>, reject: Reject) {
        if !self.rejects.contains(&reject) {
            let Reject {
                partition,
                offset,
                reason,
            } = &reject;
            let (topic, table) = self.names_of(partition.topic, routed);
            warn!(job = %self.job, topic, table, partition = partition.number, offset, "bad row: {reason}");
        }
        self.rejects
            .retain(|old| (old.partition, old.offset) != (reject.partition, reject.offset));
        if self.rejects.len() == REJECTS_KEPT {
            self.rejects.pop_front();
        }
        self.rejects.push_back(reject);
    }

    pub fn batch_finished(&self, key: TopicKey, batch: &InFlightBatch, failure: Option<&Fault>) {
        let (ranges, left_out, unselected) = (&batch.ranges, batch.left_out, batch.unselected);
        let (topic, table) = self.names_of(key, batch.table.as_ref());
        let (ignored, batch) = (batch.ignored, &batch.summary);
        let (job, label, backend) = (&self.job, &batch.label, &batch.backend);
        if let Some(fault) = failure {
            self.metrics.count(batch, table);
            warn!(%job, topic, table, label, offsets = offsets(ranges), backend, reason = fault.reason.name(), "batch not committed: {fault}");
        } else if batch.messages > 0 {
            self.metrics.count(batch, table);
            self.metrics.count_left_out(left_out);
            self.metrics.unselected.inc_by(unselected);
            self.metrics.ignored.inc_by(ignored);
            let time = batch.time;
            info!(
                %job, topic, table, label, offsets = offsets(ranges), backend,
                closed_by = batch.closed_by.name(),
                messages = batch.messages, rows = batch.rows, bytes = batch.bytes,
                unselected = Some(unselected).filter(|&count| count > 0),
                ignored = Some(ignored).filter(|&count| count > 0),
                skipped = Some(left_out.skipped).filter(|&count| count > 0),
                dead_lettered = Some(left_out.dead_lettered).filter(|&count| count > 0),
                millis = (time.kafka + time.encode + time.warehouse + time.commit).as_millis() as u64,
                "batch committed"
            );
        }
    }

    pub fn used_slot(&self, times: Option<(Duration, Duration)>) {
        if let Some((waited, held)) = times {
            self.metrics.count_slot(waited, held);
        }
    }

    pub fn notice(
        &self,
        key: TopicKey,
        routed: Option<&TableKey>,
        notice: Notice,
        findings: &Findings,
    ) {
        let (topic, table) = self.names_of(key, routed);
        match notice {
            Notice::Recovered {
                label,
                ranges,
                outcome,
                resolved_by: basis,
            } => {
                info!(job = %self.job, topic, table, label, offsets = offsets(&ranges), ?outcome, ?basis, "settled a batch whose outcome was unknown");
            }
            Notice::LoadsAgain { label } => {
                info!(job = %self.job, topic, table, label, "an earlier loader committed a batch and did not store its offsets, so its rows load again");
            }
            Notice::Warning(fault) => findings.warn(&fault),
            Notice::Lost(range) => {
                self.metrics.count_left_out(LeftOutCounts {
                    lost: range.len(),
                    ..LeftOutCounts::default()
                });
                warn!(job = %self.job, topic, table, "Kafka deleted {range} before they were loaded; going on without them, as the spec says");
            }
        }
    }

    /// Logs what has changed since the last report.
    pub fn observe(&mut self, report: &LoaderReport) {
        let job = &self.job;
        let reason = report.fault.as_ref().map(|fault| fault.reason);
        if std::mem::replace(&mut self.fault, reason) != reason {
            match &report.fault {
                Some(fault) if fault.handling() == Handling::Stall => {
                    error!(%job, reason = fault.reason.name(), "stalled: {fault}");
                }
                Some(fault) => warn!(%job, reason = fault.reason.name(), "retrying: {fault}"),
                None => info!(%job, "the fault has cleared"),
            }
        }

        let before = std::mem::take(&mut self.halts);
        let of_partitions = report
            .partitions
            .iter()
            .map(|p| (p.partition, None, &p.halt));
        let of_tables = report
            .tables
            .iter()
            .map(|t| (t.partition, Some(&t.table), &t.halt));
        for (partition, routed, halt) in of_partitions.chain(of_tables) {
            let (topic, table) = self.names(partition.topic);
            let (table, key) = (
                routed.map(String::as_str).or(table),
                (partition, routed.cloned()),
            );
            match (halt, before.get(&key)) {
                (Some(halt), old) if old == Some(&halt.reason) => {}
                (Some(halt), _) if halt.handling() == Handling::Retry => {
                    warn!(%job, topic, table, partition = partition.number, reason = halt.reason.name(), "partition waits: {halt}");
                }
                (Some(halt), _) => {
                    error!(%job, topic, table, partition = partition.number, reason = halt.reason.name(), "partition halted: {halt}");
                }
                (None, Some(_)) => {
                    info!(%job, topic, table, partition = partition.number, "partition resumed");
                }
                (None, None) => {}
            }
            self.halts
                .extend(halt.as_ref().map(|halt| (key, halt.reason)));
        }
        self.metrics.halted.set(self.halts.len() as i64);
        self.metrics
            .unknown_fields
            .set(report.unknown_fields.len() as i64);
    }
}
