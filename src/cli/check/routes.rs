//! Sorts the sample messages of a topic that mixes tables, for `check --live`.

use std::collections::{BTreeMap, BTreeSet};

use routineload_core::{
    Fault, JobPlan, Reason, TableKey, checkpoint::stored_routes::EarlierRoutes, topic::OwnedRecord,
};
use routineload_format::{Target, Unrouted};

use super::{Reporter, samples};
use crate::message_router::MessageRouter;

/// How many messages are read to find the topic's tables.
pub const SAMPLE_SIZE: usize = 2000;
/// How many of the messages that have no table are reported.
const MAX_REPORTED: usize = 10;

/// Returns each table with its messages, and reports the messages that have none. A table that a route or
/// `only_table` names is returned even if it has no message.
pub(super) async fn sort(
    plan: &JobPlan,
    records: Vec<OwnedRecord>,
    only_table: Option<&str>,
    report: &mut Reporter,
) -> Result<BTreeMap<TableKey, Vec<OwnedRecord>>, Fault> {
    let own_plan = plan.clone();
    let Sorted {
        mut tables,
        unrouted,
        ignored,
    } = crate::kafka::blocking(move || route(&own_plan, records)).await?;
    let mut reported = BTreeSet::new();
    for (record, why) in unrouted {
        let location = format!("partition {} offset {}", record.partition, record.offset);
        let (Unrouted::NoRoute(text) | Unrouted::BadRow(text) | Unrouted::UnusableSchema(text)) =
            &why;
        if reported.len() >= MAX_REPORTED || !reported.insert(text.clone()) {
            continue;
        }
        if let Unrouted::NoRoute(value) = &why {
            let fault = Fault::new(Reason::NoRoute, format_args!("no route matches {value:?}"));
            report.error(format_args!("{location} would halt its partition: {fault}"));
        } else {
            samples::report_bad_row(plan, &location, text, report);
        }
    }
    if ignored > 0 && report.is_about_messages {
        report.ok("it is ignored, or needs no table");
    } else if ignored > 0 {
        report.ok(format_args!(
            "{ignored} of the sampled messages are ignored, or need no table"
        ));
    }
    if let Some(routing) = &plan.message_routing {
        let named = routing
            .routes
            .iter()
            .filter_map(|route| route.table.as_deref());
        for table in named.filter(|table| !table.contains('$')).chain(only_table) {
            if tables.keys().all(|key| &*key.table != table) {
                tables.extend(
                    routing
                        .keys_of(table)
                        .into_iter()
                        .take(1)
                        .map(|key| (key, Vec::new())),
                );
            }
        }
    }
    tables.retain(|key, _| only_table.is_none_or(|table| table == &*key.table));
    Ok(tables)
}

/// The sample messages, by where they go.
#[derive(Default)]
pub struct Sorted {
    pub tables: BTreeMap<TableKey, Vec<OwnedRecord>>,
    pub unrouted: Vec<(OwnedRecord, Unrouted)>,
    ignored: usize,
}

/// Routes the messages. It blocks the thread.
pub fn route(plan: &JobPlan, records: Vec<OwnedRecord>) -> Result<Sorted, Fault> {
    let (mut router, topic) = (MessageRouter::connect(plan)?, &plan.source.topic);
    let mut sorted = Sorted::default();
    for owned in records {
        let record = owned.as_record();
        let is_skipped = plan
            .errors
            .skip
            .iter()
            .any(|skip| skip.contains(record.partition, record.offset));
        match router.route(topic, &record, &EarlierRoutes::default())? {
            Target::Table(index) => sorted
                .tables
                .entry(router.table(index).clone())
                .or_default()
                .push(owned),
            Target::Unrouted(why) if !is_skipped && !router.needs_no_table(topic, &record)? => {
                sorted.unrouted.push((owned, *why));
            }
            Target::Unrouted(_) | Target::Ignored | Target::Done => sorted.ignored += 1,
        }
    }
    Ok(sorted)
}
