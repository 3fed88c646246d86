//! `status.tables`: how the tables of a job with several topics are doing, in a size that does not grow with them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use routineload_core::{Fault, Handling, Reason, TopicKey, wire::report::LoaderReport};

use super::observed::{ObservedTopic, ObservedTopics};
use crate::{
    api::{
        status::{Halted, TableProblem, TablesStatus},
        units::Span,
    },
    controller::conditions::Note,
};

const MAX_ATTENTION: usize = 32;
/// The reason of an entry for a table that loads, but is behind.
const LAGGING: &str = "MaxLagExceeded";

/// The topics and tables that need attention.
#[derive(Default)]
struct Problems {
    stopped: Vec<TableProblem>,
    lagging: Vec<TableProblem>,
}

/// `halted` is the next status's, which outlasts a restart of the loaders. `max_lag` is `None` for a backfill.
/// `read_lag` is the age of the oldest message that no loader has read.
pub fn next(
    topics: &ObservedTopics,
    reports: &[&LoaderReport],
    halted: &[Halted],
    max_lag: Option<Duration>,
    read_lag: Option<Duration>,
) -> TablesStatus {
    let mut reported: BTreeMap<TopicKey, (i32, &Fault)> = BTreeMap::new();
    for report in reports.iter().flat_map(|report| &report.partitions) {
        if let Some(halt) = &report.halt {
            reported
                .entry(report.partition.topic)
                .or_insert((report.partition.number, halt));
        }
    }
    // Each table of a mixed topic that is behind the others, with its halt if it has one.
    let mut behind: BTreeMap<TopicKey, BTreeMap<&str, Option<_>>> = BTreeMap::new();
    for report in reports.iter().flat_map(|report| &report.tables) {
        let halt = behind
            .entry(report.partition.topic)
            .or_default()
            .entry(&report.table)
            .or_default();
        *halt = halt.or(report
            .halt
            .as_ref()
            .map(|halt| (report.partition.number, halt)));
    }
    let is_over = |age: Option<Duration>| {
        max_lag.filter(|max| age.is_some_and(|age| age.as_secs() > max.as_secs()))
    };

    let mut problems = Problems::default();
    for (key, topic) in &topics.by_key {
        let problem = |table: Option<&str>, reason: &str, message: String| TableProblem {
            table: table.map(Into::into),
            topic: topic.name.clone(),
            partition: None,
            reason: reason.into(),
            message,
        };
        let of_fault = |table, partition: Option<i32>, fault: &Fault| TableProblem {
            partition: partition.filter(|_| fault.handling() == Handling::Halt),
            ..problem(table, fault.reason.name(), fault.to_string())
        };
        let lag = is_over(topic.progress.as_ref().map(|progress| progress.lag.age)).map(Span);
        let behind = behind.remove(key).unwrap_or_default();
        for (&table, halt) in &behind {
            match (halt, lag) {
                (Some((partition, halt)), _) => {
                    problems
                        .stopped
                        .push(of_fault(Some(table), Some(*partition), halt));
                }
                (None, Some(max_lag)) => {
                    let message = format!(
                        "The table is catching up with the others, and the topic is behind by more than maxLag, {max_lag}."
                    );
                    problems
                        .lagging
                        .push(problem(Some(table), LAGGING, message));
                }
                (None, None) => {}
            }
        }
        let table = topic.table.as_deref();
        let halt = halted
            .iter()
            .find(|halt| halt.topic.as_ref() == Some(&topic.name));
        if let Err(fault) = &topic.plan {
            problems.stopped.push(of_fault(table, None, fault));
        } else if let Some(&(partition, fault)) = reported.get(key) {
            problems
                .stopped
                .push(of_fault(table, Some(partition), fault));
        } else if let Some(halt) = halt {
            problems.stopped.push(TableProblem {
                partition: Some(halt.partition),
                ..problem(table, &halt.reason, halt.message.clone())
            });
        } else if let Some(max_lag) =
            lag.filter(|_| behind.is_empty() || is_over(read_lag).is_some())
        {
            let message = format!(
                "A message has waited longer than maxLag, {max_lag}; status.diagnosis says why."
            );
            problems.lagging.push(problem(table, LAGGING, message));
        }
    }
    problems.into_status(topics)
}

impl Problems {
    fn into_status(mut self, topics: &ObservedTopics) -> TablesStatus {
        let of_topics = topics
            .by_key
            .values()
            .filter_map(|topic| topic.table.as_ref());
        let of_problems = self
            .stopped
            .iter()
            .chain(&self.lagging)
            .filter_map(|p| p.table.as_ref());
        let routed = topics.routed_tables.iter().flatten();
        let all: BTreeSet<_> = of_topics.chain(of_problems).chain(routed).collect();
        // What holds up a mixed topic may concern any of the job's tables.
        let tables_of = |problems: &[TableProblem]| -> BTreeSet<String> {
            let named = problems.iter().map(|problem| problem.table.clone());
            match topics.routed_tables {
                Some(_) if named.clone().any(|table| table.is_none()) => {
                    all.iter().copied().cloned().collect()
                }
                _ => named.flatten().collect(),
            }
        };
        let stopped = tables_of(&self.stopped);
        let lagging = tables_of(&self.lagging).difference(&stopped).count();
        let (total, stopped) = (all.len(), stopped.len());
        let has_route =
            |topic: &&ObservedTopic| topic.table.is_some() || topics.routed_tables.is_some();
        for problems in [&mut self.stopped, &mut self.lagging] {
            problems.sort_by(|a, b| (&a.topic, &a.table).cmp(&(&b.topic, &b.table)));
        }
        TablesStatus {
            total: total as i32,
            loading: (total - stopped - lagging) as i32,
            lagging: lagging as i32,
            stopped: stopped as i32,
            topics: topics.by_key.values().filter(has_route).count() as i32,
            ignored_topics: topics.ignored as i32,
            attention: self
                .stopped
                .into_iter()
                .chain(self.lagging)
                .take(MAX_ATTENTION)
                .collect(),
        }
    }
}

/// The topics and tables that do not load.
pub fn stopped(tables: Option<&TablesStatus>) -> impl Iterator<Item = &TableProblem> {
    let problems = tables.into_iter().flat_map(|tables| &tables.attention);
    problems.filter(|problem| problem.reason != LAGGING)
}

/// The note about one topic that does not load.
pub fn note(problem: &TableProblem) -> Note {
    let TableProblem { topic, message, .. } = problem;
    let message = match &problem.table {
        Some(table) => format!("Table {table}, from topic {topic}: {message}"),
        None => format!("Topic {topic}: {message}"),
    };
    Note::new(&problem.reason, message)
}

/// The note about a job of which every table has stopped, if the first awaits a fix that is not about its data.
pub fn stall(tables: Option<&TablesStatus>) -> Option<Note> {
    let has_stopped = |tables: &&TablesStatus| tables.total > 0 && tables.stopped == tables.total;
    summary(tables.filter(has_stopped))
        .filter(|note| Reason::named(&note.reason).handling() == Handling::Stall)
}

/// The note about the first topic that does not load, for the condition and the diagnosis.
pub fn summary(tables: Option<&TablesStatus>) -> Option<Note> {
    let mut problems = stopped(tables);
    let mut first = note(problems.next()?);
    if problems.next().is_some() {
        first.message.insert_str(
            0,
            "Several tables or topics have stopped; see status.tables. ",
        );
    }
    Some(first)
}

#[cfg(test)]
mod tests {
    use routineload_core::{
        Reason,
        config::plan::example,
        wire::report::{PartitionReport, TableReport},
    };

    use super::*;
    use crate::controller::job::observed::Progress;

    #[test]
    fn a_thousand_tables_take_counts_and_the_first_few_problems() {
        let topic = |number: u64| {
            let mut progress = Progress::default();
            progress.lag.age = Duration::from_secs(if number >= 900 { 61 } else { 60 });
            let observed = ObservedTopic {
                name: format!("topic-{number:04}"),
                // Two shards for each table, and one topic with no route.
                table: (number != 1000).then(|| format!("table_{}", number / 2)),
                plan: match number {
                    1000 => Err(Fault::new(Reason::NoRoute, "no route")),
                    _ => Ok(example().into()),
                },
                progress: Some(progress),
            };
            (TopicKey(number + 1), observed)
        };
        let topics = ObservedTopics {
            by_key: (0..=1000).map(topic).collect(),
            ..ObservedTopics::default()
        };
        let report = LoaderReport {
            partitions: vec![PartitionReport {
                partition: TopicKey(1000).partition(2),
                loaded_to: Some(0),
                halt: Some(Fault::new(Reason::TableNotFound, "no table")),
            }],
            ..LoaderReport::default()
        };
        let status = next(&topics, &[&report], &[], Some(Duration::from_mins(1)), None);
        let counts = [
            status.total,
            status.loading,
            status.lagging,
            status.stopped,
            status.topics,
        ];
        assert_eq!(counts, [500, 450, 49, 1, 1000]);
        let reasons: Vec<_> = status.attention.iter().map(|p| p.reason.as_str()).collect();
        assert_eq!(reasons[..3], ["TableNotFound", "NoRoute", LAGGING]);
        assert_eq!(reasons.len(), MAX_ATTENTION);
        let message = summary(Some(&status)).unwrap().message;
        assert!(
            message.starts_with("Several tables or topics have stopped; see status.tables. Table table_499, from topic topic-0999: no table. Create"),
            "{message}"
        );
    }

    #[test]
    fn in_a_mixed_topic_a_table_stops_or_lags_alone_unless_its_partition_does() {
        let mut progress = Progress::default();
        progress.lag.age = Duration::from_mins(9);
        let topic = ObservedTopic {
            name: "binlog".into(),
            table: None,
            plan: Ok(example().into()),
            progress: Some(progress),
        };
        let topics = ObservedTopics {
            by_key: [(TopicKey(1), topic)].into(),
            routed_tables: Some(["a", "b", "c"].map(String::from).into()),
            ..ObservedTopics::default()
        };
        let behind = |table: &str, reason: Option<Reason>| TableReport {
            table: table.into(),
            partition: TopicKey(1).partition(0),
            loaded_to: 0,
            halt: reason.map(|reason| Fault::new(reason, "")),
        };
        let mut report = LoaderReport {
            tables: vec![
                behind("a", None),
                behind("new", None),
                behind("new", Some(Reason::TableNotFound)),
            ],
            ..LoaderReport::default()
        };
        let counts = |report: &LoaderReport, read_lag| {
            let [max_lag, read_lag] =
                [1, read_lag].map(|minutes| Some(Duration::from_mins(minutes)));
            let status = next(&topics, &[report], &[], max_lag, read_lag);
            [
                status.total,
                status.loading,
                status.lagging,
                status.stopped,
                status.topics,
            ]
        };
        assert_eq!(counts(&report, 0), [4, 2, 1, 1, 1]);
        assert_eq!(counts(&report, 2), [4, 0, 3, 1, 1]);
        report.partitions.push(PartitionReport {
            partition: TopicKey(1).partition(0),
            loaded_to: Some(0),
            halt: Some(Fault::new(Reason::NoRoute, "")),
        });
        assert_eq!(counts(&report, 0), [4, 0, 0, 4, 1]);
    }
}
