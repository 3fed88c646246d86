//! The table that a pipeline loads: its cached schema, and what its encoders have learned.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use routineload_core::{
    ByTopic, Fault, Reason, TableKey, checkpoint::topics::has_loaded_rows, ddl::SourceSchema,
    txn::LoadOrder, warehouse::TableSchema,
};
use routineload_format::{Encoder, Purpose, StreamHistory};

use super::{job::Job, table_filter::TableFilter};
use crate::{kafka::JobTopics, warehouse::schema_warning};

/// How soon a change to the table is noticed while loads succeed. A lost column is noticed at once.
const SCHEMA_TTL: Duration = Duration::from_secs(30);

/// What is known of a table's schema.
#[derive(Clone, PartialEq)]
pub enum Schema {
    Known(Arc<TableSchema>),
    /// The job's user may not read it.
    Hidden,
    /// The table does not exist and has had no rows, so the job is to create it.
    Missing,
}

impl Schema {
    pub fn known(&self) -> Option<&TableSchema> {
        match self {
            Self::Known(schema) => Some(schema),
            Self::Hidden | Self::Missing => None,
        }
    }
}

/// One table's state that all of its loads share.
pub struct Table {
    pub job: Arc<Job>,
    /// Set if the table is one of many that a topic's messages are routed to: the job's part for that
    /// topic, and the table's key.
    pub routed: Option<(Arc<Job>, TableKey)>,
    /// The source tables and delete events that the change stream has shown so far.
    pub history: StreamHistory,
    /// Held while the topic is sampled, so that one lane does it for all.
    pub sampling: Mutex<()>,
    /// What a change to the table is waiting for, or has failed with.
    pub change_fault: Mutex<Option<Fault>>,
    schema: Mutex<Option<(Schema, Instant)>>,
}

/// An encoder, with the schema that it was made for.
pub struct TableEncoder {
    pub encoder: Encoder,
    pub schema: Schema,
}

/// Why a message gave no rows.
pub enum MessageError {
    BadRow(String),
    /// Its partition must wait for a change to the job or the table, whatever `errors.onBadRow` says.
    Halt(Fault),
    /// The table differs from the encoder's schema. The rows before the message are valid, and the rest need a new encoder.
    TableChanged,
    /// The table must be created or altered for this schema. The rows before the message are valid.
    NeedsTableChange(Box<SourceSchema>),
    /// An error that has nothing to do with the message, such as an unreachable registry.
    Fault(Fault),
}

impl Table {
    /// Sends no request. A job with several topics leaves a table alone until it has rows for it.
    pub fn new(job: Arc<Job>) -> Self {
        Self {
            job,
            routed: None,
            history: StreamHistory::default(),
            sampling: Mutex::default(),
            change_fault: Mutex::default(),
            schema: Mutex::default(),
        }
    }

    /// One of the tables that the messages of `topic` are routed to.
    pub fn routed(topic: &Arc<Job>, key: &TableKey) -> Self {
        Self {
            routed: Some((topic.clone(), key.clone())),
            ..Self::new(topic.for_table(key).into())
        }
    }

    /// What picks this table's messages out of its topic, if the topic has others.
    pub fn filter(&self, order: Option<&LoadOrder>) -> Result<Option<Box<TableFilter>>, Fault> {
        let filter = |(topic, key)| TableFilter::new(topic, key, order).map(Box::new);
        self.routed.clone().map(filter).transpose()
    }

    /// Checks the credentials, that the job fits the table, and that the server honours its options.
    pub async fn open(job: Arc<Job>) -> Result<Self, Fault> {
        let table = Self::new(job);
        let Job {
            warehouse, plan, ..
        } = &*table.job;
        if plan.message_routing.is_some() {
            return Ok(table);
        }
        match warehouse.check_credentials(&plan.destination).await {
            Err(fault) if table.is_to_be_created(&fault) => {}
            checked => checked?,
        }
        if !table.new_encoder(&table.schema().await?)?.awaits_table() {
            warehouse
                .check_options(&plan.destination, &plan.rows)
                .await?;
        }
        Ok(table)
    }

    /// The cached schema, read again if it has expired.
    pub async fn schema(&self) -> Result<Schema, Fault> {
        if let Some((schema, read_at)) = &*self.cached_schema()
            && read_at.elapsed() < SCHEMA_TTL
        {
            return Ok(schema.clone());
        }
        let Job {
            warehouse,
            plan,
            findings,
            ..
        } = &*self.job;
        let schema = match warehouse.schema(&plan.destination).await {
            Err(fault) if self.is_to_be_created(&fault) => {
                if !self.has_had_rows().await? {
                    return Ok(Schema::Missing);
                }
                // Another loader may have created the table and loaded it just now.
                warehouse
                    .schema(&plan.destination)
                    .await
                    .map_err(|fault| self.dropped_if_missing(fault))?
            }
            schema => schema?,
        };
        let schema = schema.map_or(Schema::Hidden, |schema| Schema::Known(schema.into()));
        *self.cached_schema() = Some((schema.clone(), Instant::now()));
        if let Some(warning) = schema_warning(&plan.rows, schema.known()) {
            findings.warn(&warning);
        }
        // A job that lists its fields does not fill a new column.
        if let Some(table) = schema.known().filter(|_| plan.rows.matches_by_name()) {
            findings.clear_known_fields(table);
        }
        Ok(schema)
    }

    /// Reads the schema again after a while, so that an idle job too sees an unknown field gain its column.
    pub async fn recheck_schema(self: Arc<Self>) {
        tokio::time::sleep(SCHEMA_TTL / 3).await;
        if let Err(fault) = self.schema().await {
            tracing::debug!(job = %self.job.plan.id, %fault, "the table's schema could not be read again");
        }
    }

    /// Fails if the table has lost a column of `schema`, as by a rename. The warehouse would take the rows that
    /// were encoded for it, and silently drop that column's values.
    pub async fn check_columns(&self, schema: &Schema) -> Result<(), Fault> {
        let Some(before) = schema.known() else {
            return Ok(());
        };
        let now = self
            .job
            .warehouse
            .columns(&self.job.plan.destination)
            .await?;
        let mut names = before.columns.iter().map(|column| &column.name);
        match names.find(|name| now.as_ref().is_none_or(|now| now.column(name).is_none())) {
            Some(name) => Err(Fault::new(
                Reason::TransactionAborted,
                format_args!(
                    "the table no longer shows its column {name}, for which the batch's rows were encoded"
                ),
            )),
            None => Ok(()),
        }
    }

    /// Drops the cached schema. Call it after an error whose fix may be a change to the table.
    pub fn forget_schema(&self) {
        *self.cached_schema() = None;
    }

    /// An encoder for the present schema: `idle` if it still fits, or else a new one.
    pub async fn encoder(&self, idle: Option<TableEncoder>) -> Result<TableEncoder, Fault> {
        let schema = self.schema().await?;
        if let Some(idle) = idle.filter(|idle| idle.schema == schema) {
            return Ok(idle);
        }
        let encoder = self
            .new_encoder(&schema)?
            .with_purpose(Purpose::Load(self.history.clone()));
        Ok(TableEncoder { encoder, schema })
    }

    pub fn new_encoder(&self, schema: &Schema) -> Result<Encoder, Fault> {
        let rows = &self.job.plan.rows;
        match schema {
            Schema::Missing => Encoder::for_missing_table(rows),
            Schema::Known(_) | Schema::Hidden => Encoder::new(rows, schema.known()),
        }
    }

    /// Whether any of the table's topics has loaded rows. Creating the table again would hide their loss.
    async fn has_had_rows(&self) -> Result<bool, Fault> {
        let Job {
            kafka, plan, whole, ..
        } = &*self.job;
        if self.routed.is_some() {
            return Ok(self.job.tables.has_had_rows(&plan.destination.table));
        }
        let Some(whole) = whole else {
            return has_loaded_rows(
                &kafka
                    .committed_offsets(kafka.topic().await?.partitions)
                    .await?,
            );
        };
        let is_of_other_table = |topic: &String| !matches!(whole.plan.route(topic), Ok(Some((table, _))) if table == plan.destination.table);
        let names = whole.kafka.topic_names().await?.into_iter();
        let others: BTreeSet<_> = names.filter(is_of_other_table).collect();
        let found = JobTopics::find(&whole.kafka, &whole.plan, &ByTopic::new(), &others).await?;
        for topic in found
            .topics
            .into_values()
            .filter(|topic| topic.table.as_ref() == Some(&plan.destination.table))
        {
            match topic.state {
                Ok(state) if has_loaded_rows(&state.committed)? => return Ok(true),
                Err(fault)
                    if !matches!(
                        fault.reason,
                        Reason::TopicNotFound | Reason::GroupHasOtherDestination
                    ) =>
                {
                    return Err(fault);
                }
                Ok(_) | Err(_) => {}
            }
        }
        Ok(false)
    }

    fn dropped_if_missing(&self, fault: Fault) -> Fault {
        if fault.reason != Reason::TableNotFound {
            return fault;
        }
        let name = self.job.plan.destination.sql_name();
        let message = format_args!("table {name} is gone, with the rows that the job had loaded");
        Fault::new(Reason::TableDropped, message)
    }

    fn is_to_be_created(&self, fault: &Fault) -> bool {
        fault.reason == Reason::TableNotFound && self.job.plan.rows.create_table.is_some()
    }

    fn cached_schema(&self) -> MutexGuard<'_, Option<(Schema, Instant)>> {
        self.schema.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
