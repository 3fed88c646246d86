//! The topic's side of an audit: what each offset holds, and which offsets have a dead letter.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
};

use routineload_core::{
    Fault, JobPlan, Offset, OffsetRange, Partition, TableKey, Watermarks,
    bad_rows::dlq_index::DlqRecordState,
    config::rows::Layout,
    topic::{Record, is_other_topic},
    warehouse::TableSchema,
};
use routineload_format::{EncodeError, Encoder};
use tokio::runtime::Handle;

use super::classify::OffsetContent;
use crate::{
    cli::dlq_topic::DlqTopic,
    kafka::{AdminClient, Flow, Reader, blocking},
    message_router::MessageRouter,
    registry::SchemaRegistry,
};

/// Calls `visit` for every message in the range, and stops at the first error. It blocks the thread.
fn read_all(
    reader: &mut Reader,
    range: OffsetRange,
    mut visit: impl FnMut(&Record<'_>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    reader.read_all(&[range], |record| visit(record).map(|()| Flow::Take))
}

/// Reads messages and encodes them as the job would, to learn how many rows each produces in one table.
pub struct MessageReader {
    /// Behind a lock, because each read runs on a blocking thread.
    reader_and_encoders: Arc<Mutex<(Reader, Encoders)>>,
    registry: Option<SchemaRegistry>,
    topic: String,
}

/// The encoders of the audited table.
enum Encoders {
    Only(Box<Encoder>),
    /// The topic mixes tables. Each route that overrides the job's settings needs an encoder of its own.
    Routed(Box<MessageRouter>, BTreeMap<TableKey, Encoder>),
}

impl MessageReader {
    /// `plan` is the job's plan for the topic. If that mixes tables, `keys` are those of the audited one.
    pub fn new(
        plan: &JobPlan,
        keys: &[TableKey],
        table: Option<&TableSchema>,
    ) -> Result<Self, Fault> {
        let encoders = if plan.message_routing.is_some() {
            let encoder =
                |key: &TableKey| Ok((key.clone(), Encoder::new(&plan.for_table(key).rows, table)?));
            let encoders = keys.iter().map(encoder).collect::<Result<_, Fault>>()?;
            Encoders::Routed(MessageRouter::connect(plan)?.into(), encoders)
        } else {
            Encoders::Only(Encoder::new(&plan.rows, table)?.into())
        };
        Ok(Self {
            reader_and_encoders: Arc::new(Mutex::new((Reader::connect(&plan.source)?, encoders))),
            registry: SchemaRegistry::new(&plan.rows)?,
            topic: plan.source.topic.clone(),
        })
    }

    /// Returns what the topic holds at each offset of the range, in order.
    pub async fn read(&self, range: OffsetRange) -> Result<Vec<OffsetContent>, Fault> {
        let contents = vec![OffsetContent::NoRecord; range.len() as usize];
        self.fold(range, contents, move |contents, offset, message| {
            contents[(offset - range.start) as usize] = message
                .map_or(OffsetContent::Bad, |message| {
                    OffsetContent::Rows(message.count)
                });
            Ok(())
        })
        .await
    }

    /// Calls `visit` with `state` and each message of the range, which is `None` if it is a bad row.
    pub async fn fold<S: Send + 'static>(
        &self,
        range: OffsetRange,
        mut state: S,
        visit: impl Fn(&mut S, Offset, Option<Encoded<'_>>) -> Result<(), Fault> + Send + 'static,
    ) -> Result<S, Fault> {
        let shared = self.reader_and_encoders.clone();
        let registry = self.registry.clone();
        let topic = self.topic.clone();
        blocking(move || {
            let (reader, encoders) = &mut *shared.lock().unwrap_or_else(PoisonError::into_inner);
            let mut rows = Vec::new();
            match encoders {
                Encoders::Only(encoder) => encoder.begin("audit"),
                Encoders::Routed(_, encoders) => {
                    for encoder in encoders.values_mut() {
                        encoder.begin("audit");
                    }
                }
            }
            read_all(reader, range, |record| {
                let encoder = match encoders {
                    Encoders::Only(encoder) => Some(&mut **encoder),
                    Encoders::Routed(router, encoders) => router
                        .table_of(&topic, record)?
                        .and_then(|key| encoders.get_mut(key)),
                };
                let Some(encoder) = encoder else {
                    return visit(&mut state, record.offset, Some(Encoded::default()));
                };
                rows.clear();
                let count = loop {
                    match (encoder.encode(record, &mut rows), &registry) {
                        (Ok(count), _) => break Some(count),
                        (Err(EncodeError::NeedsSchema(id)), Some(registry)) => {
                            let fetch = registry.fetch(id, &topic, record);
                            encoder.add_schema(id, Handle::current().block_on(fetch)?);
                        }
                        (Err(_), _) => break None,
                    }
                };
                let body = Some((&rows[..], encoder.layout()));
                visit(
                    &mut state,
                    record.offset,
                    count.map(|count| Encoded { count, body }),
                )
            })?;
            Ok(state)
        })
        .await
    }
}

/// The rows that one message gives in the audited table.
#[derive(Default)]
pub struct Encoded<'a> {
    pub count: u32,
    /// The rows as the loader sends them. `None` if the message is another table's.
    pub body: Option<(&'a [u8], &'a Layout)>,
}

/// Reads all of a topic that mixes tables, and returns the tables that its messages are routed to.
pub async fn routed_tables(plan: &JobPlan) -> Result<BTreeSet<TableKey>, Fault> {
    let admin = AdminClient::connect(&plan.source)?;
    let partitions: Vec<_> = admin.topic().await?.all_partitions().collect();
    let logs = admin.watermarks(&partitions).await?;
    let (mut router, mut reader) = (
        MessageRouter::connect(plan)?,
        Reader::connect(&plan.source)?,
    );
    let topic = plan.source.topic.clone();
    blocking(move || {
        let mut keys = BTreeSet::new();
        for (partition, Watermarks { start, end }) in logs {
            read_all(
                &mut reader,
                OffsetRange {
                    partition,
                    start,
                    end,
                },
                |record| {
                    keys.extend(router.table_of(&topic, record)?.cloned());
                    Ok(())
                },
            )?;
        }
        Ok(keys)
    })
    .await
}

/// Returns the partition and offset of each message whose dead letter awaits `redrive`. A message that has been
/// redriven is not included, because its rows must be in the table.
pub async fn dead_letters(
    plan: &JobPlan,
    is_one_of_several: bool,
    topic_id: Option<&str>,
    dlq_topic: &str,
) -> Result<BTreeSet<(Partition, Offset)>, Fault> {
    let dlq = DlqTopic::open(plan, is_one_of_several, dlq_topic).await?;
    let (topic, topic_id) = (plan.source.topic.clone(), topic_id.map(String::from));
    blocking(move || {
        let mut waiting = BTreeSet::new();
        dlq.for_each(|entry| {
            let (record, (dlq_partition, dlq_offset)) = (&entry.record, entry.position);
            let is_ours = record.topic == topic
                && !is_other_topic(record.topic_id.as_deref(), topic_id.as_deref());
            let is_redriven = (dlq.redriven.get(&dlq_partition))
                .is_some_and(|committed| dlq_offset < committed.offset);
            if is_ours
                && !is_redriven
                && matches!(
                    entry.state,
                    DlqRecordState::Counts | DlqRecordState::Unconfirmed
                )
            {
                waiting.insert((record.message.partition, record.message.offset));
            }
        })?;
        Ok(waiting)
    })
    .await
}
