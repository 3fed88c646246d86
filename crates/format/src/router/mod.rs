//! Chooses each message's table, in a job that routes by message.

mod value;

use std::{collections::HashMap, sync::Arc};

use routineload_core::{
    Fault, Reason, TableKey,
    checkpoint::stored_routes::EarlierRoutes,
    config::{
        routing::{MAX_ROUTED_VALUE_BYTES, Routed, Routing},
        rows::{Deletes, Envelope, RowPlan},
        writer_schema::{RegisteredSchema, SchemaId},
    },
    topic::Record,
};

use self::value::ValueFinder;
use crate::{Encoder, error::EncodeError};

/// The most memory that the cache of routed values may take.
const MAX_CACHED_BYTES: usize = 1 << 20;

/// Applies a job's routes to messages. It keeps buffers and caches, so each lane has its own.
pub struct Router {
    routing: Arc<Routing>,
    finder: ValueFinder,
    /// For each value seen, its table's index, or `None` if it is ignored.
    cache: HashMap<Box<[u8]>, Option<usize>, foldhash::fast::RandomState>,
    cached_bytes: usize,
    /// Whether a tombstone may be the only sign of a delete, so that one with no table must not be passed over.
    needs_tombstones: bool,
    tables: Vec<TableKey>,
    indexes: HashMap<TableKey, usize>,
    /// Finds out whether a message that has no table would give any row.
    row_finder: Encoder,
    rows: Vec<u8>,
}

/// Where a message goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// An index for [`Router::table`]. It stays the same for as long as the router lives.
    Table(usize),
    /// The routes ignore the message.
    Ignored,
    /// The message was dealt with under earlier routes.
    Done,
    Unrouted(Box<Unrouted>),
}

/// Why a message has no table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unrouted {
    /// No route matches this value.
    NoRoute(String),
    /// The message has no usable value, for this reason.
    BadRow(String),
    /// The same, but only because of what the schema registry said. At another time it may have a table.
    UnusableSchema(String),
}

/// Fetch the schema with this id, pass it to [`Router::add_schema`], and retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NeedsSchema(pub SchemaId);

impl Router {
    /// `plan` is the job's own, without any route's overrides.
    pub fn new(routing: Arc<Routing>, plan: &RowPlan) -> Result<Self, Fault> {
        let no_value = || Fault::new(Reason::InvalidSpec, "the job routes by topic");
        Ok(Self {
            finder: ValueFinder::new(routing.by.as_ref().ok_or_else(no_value)?, plan)?,
            routing,
            cache: HashMap::default(),
            cached_bytes: 0,
            needs_tombstones: plan.envelope == Some(Envelope::DebeziumFlattened)
                && plan.deletes != Deletes::Ignore,
            tables: Vec::new(),
            indexes: HashMap::new(),
            row_finder: Encoder::finding_rows(plan, None)?,
            rows: Vec::new(),
        })
    }

    pub fn table(&self, index: usize) -> &TableKey {
        &self.tables[index]
    }

    /// Starts a batch. Schemas that were unusable are fetched again.
    pub fn begin(&mut self) {
        if let Some(decoder) = &mut self.finder.decoder {
            decoder.evict_unusable();
        }
        self.row_finder.begin("");
    }

    pub fn add_schema(&mut self, id: impl Into<SchemaId>, schema: RegisteredSchema) {
        let id = id.into();
        if let Some(decoder) = &mut self.finder.decoder {
            decoder.add(id, schema.clone());
        }
        self.row_finder.add_schema(id, schema);
    }

    /// Routes a message. `earlier` is what its partition loaded before the routes were edited.
    #[inline]
    pub fn route(
        &mut self,
        record: &Record<'_>,
        earlier: &EarlierRoutes,
    ) -> Result<Target, NeedsSchema> {
        let value = match self.finder.find(record) {
            Ok(value) => value,
            Err(error) => return self.without_value(record, error, earlier),
        };
        if !earlier.may_cover(record.offset)
            && let Some(&known) = self.cache.get(value)
        {
            return Ok(known.map_or(Target::Ignored, Target::Table));
        }
        let why = match str::from_utf8(value) {
            _ if value.len() > MAX_ROUTED_VALUE_BYTES => {
                format!("is longer than {MAX_ROUTED_VALUE_BYTES} bytes")
            }
            Err(_) => "is not UTF-8".into(),
            Ok(value) if earlier.covers(Some(value), record.offset) => return Ok(Target::Done),
            Ok(value) => {
                let value = value.to_owned();
                return Ok(self.route_new_value(value));
            }
        };
        let why = format!("the value that the message is routed by {why}");
        self.without_value(record, EncodeError::BadRow(why), earlier)
    }

    fn route_new_value(&mut self, value: String) -> Target {
        let index = match self.routing.route_value(&value) {
            Routed::NoRoute => return Target::Unrouted(Unrouted::NoRoute(value).into()),
            Routed::InvalidName(why) => return Target::Unrouted(Unrouted::BadRow(why).into()),
            Routed::Ignored => None,
            Routed::Table(key) => Some(*self.indexes.entry(key).or_insert_with_key(|key| {
                self.tables.push(key.clone());
                self.tables.len() - 1
            })),
        };
        self.cached_bytes += value.len() + 64;
        if self.cached_bytes > MAX_CACHED_BYTES {
            self.cache.clear();
            self.cached_bytes = 0;
        }
        self.cache.insert(value.into_bytes().into(), index);
        index.map_or(Target::Ignored, Target::Table)
    }

    #[cold]
    fn without_value(
        &self,
        record: &Record<'_>,
        error: EncodeError,
        earlier: &EarlierRoutes,
    ) -> Result<Target, NeedsSchema> {
        let why = match error {
            EncodeError::NeedsSchema(id) => return Err(NeedsSchema(id)),
            EncodeError::BadRow(why) if self.needs_tombstones && record.value.is_none() => {
                format!(
                    "{why}; set delete.tombstone.handling.mode=rewrite on Debezium's ExtractNewRecordState"
                )
            }
            EncodeError::BadRow(why) => why,
            other => unreachable!("finding a value cannot fail with {other:?}"),
        };
        Ok(if self.finder.has_unusable_schema(record) {
            Target::Unrouted(Unrouted::UnusableSchema(why).into())
        } else if earlier.covers(None, record.offset) {
            Target::Done
        } else {
            Target::Unrouted(Unrouted::BadRow(why).into())
        })
    }

    /// Whether a message gives no row in any table, so that it needs none. That is true of a heartbeat, an
    /// ignored tombstone, and all that `select` leaves out.
    pub fn needs_no_table(&mut self, record: &Record<'_>) -> Result<bool, NeedsSchema> {
        if self.needs_tombstones && record.value.is_none() {
            return Ok(false);
        }
        self.rows.clear();
        match self.row_finder.encode(record, &mut self.rows) {
            Err(EncodeError::NeedsSchema(id)) => Err(NeedsSchema(id)),
            outcome => Ok(outcome == Ok(0)),
        }
    }
}
