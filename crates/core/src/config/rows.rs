//! How a job turns messages into rows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    expression::Expression,
    path::JsonPath,
    route_by::RouteBy,
    schema::CreateTable,
    select::Selector,
    values::ValueOptions,
    writer_schema::{FixedSchema, Framing, Language, Registry},
};
use crate::warehouse::same_name;

/// The size limit of a message's value or key. A larger one is a bad row.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// The size limit of all rows from one message. A message that produces more is a bad row.
pub const MAX_ROWS_BYTES: usize = 64 << 20;

/// A job's format, column mapping, filters and load options.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RowPlan {
    pub dialect: Dialect,
    /// The conditions that a message or row must all meet to be loaded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub select: Vec<Selector>,
    /// The part of each message that chooses its table, if the job routes by message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub routed_by: Option<RouteBy>,
    pub format: Format,
    /// How messages name their schema. With `None`, JSON names none, and a registry's formats use Confluent's way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub framing: Option<Framing>,
    pub envelope: Option<Envelope>,
    /// Where in a message its rows are. If empty, the message itself is the row.
    pub roots: Vec<JsonPath>,
    /// Whether an array in a row's place produces one row for each element.
    pub outer_array: bool,
    /// The fields to read from each row. If empty, they are the table's columns, matched by name or,
    /// for CSV, by position.
    pub fields: Vec<Field>,
    /// Whether the table's columns that `fields` leaves out are matched by name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub other_columns_by_name: bool,
    pub on_missing: OnMissing,
    /// With `None`, the table must exist.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub create_table: Option<CreateTable>,
    /// With `None`, only a change event in which a column seems to be renamed halts its partition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_new_field: Option<OnNewField>,
    #[serde(default, skip_serializing_if = "ValueOptions::is_default")]
    pub values: ValueOptions,
    pub computed: Vec<Computed>,
    /// A filter on the fields as they are in the message.
    pub preceding_filter: Option<Expression>,
    /// A filter on the table's columns, after the mapping.
    pub filter: Option<Expression>,
    pub metadata: MetadataColumns,
    pub tombstones: Tombstones,
    #[serde(default, skip_serializing_if = "Deletes::are_applied")]
    pub deletes: Deletes,
    /// Whether the user has said that PostgreSQL's delete events hold the whole row.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_full_before_images: bool,
    pub load: LoadOptions,
}

impl RowPlan {
    /// These settings, for the messages of `topic`.
    pub fn reading(mut self, topic: &str) -> Self {
        self.metadata.topic_name = self.metadata.topic.as_ref().map(|_| topic.into());
        self
    }

    /// Notes that the key of created tables, if the job gives one, is for all of its routes.
    pub fn share_key(&mut self) {
        if let Some(settings) = &mut self.create_table {
            settings.is_key_shared = !settings.key.is_empty();
        }
    }

    /// Whether a column that is added to the table is filled with no edit to the job.
    pub fn matches_by_name(&self) -> bool {
        self.fields.is_empty() || self.other_columns_by_name
    }

    /// Whether a row's unknown field stops its load, until the table has a column for it.
    pub fn stops_at_new_fields(&self) -> bool {
        matches!(
            self.on_new_field,
            Some(OnNewField::Halt | OnNewField::AddColumn)
        )
    }

    /// Whether the job cannot tell such a field without reading the table's columns.
    pub fn needs_table_columns(&self) -> bool {
        self.stops_at_new_fields() && self.matches_by_name()
    }

    /// Whether the job adds and widens its table's columns.
    pub fn adds_columns(&self) -> bool {
        self.on_new_field == Some(OnNewField::AddColumn)
    }

    /// Whether a row's content depends on its message alone and replaces the whole stored row,
    /// so that loading a range again into a key table changes nothing but the batch label.
    pub fn upserts_whole_rows(&self) -> bool {
        let reads_label = |expression: &Expression| {
            let batch = self.metadata.batch.as_deref();
            batch.is_some_and(|batch| expression.reads(batch))
        };
        self.load.partial_update.is_none()
            && self
                .expressions_on_fields()
                .chain(&self.filter)
                .all(|expression| expression.is_repeatable() && !reads_label(expression))
    }

    /// Whether the warehouse may filter out rows that it was sent, without reporting them as bad.
    pub fn has_filter(&self) -> bool {
        self.filter.is_some() || self.preceding_filter.is_some()
    }

    /// Whether a row may delete the stored row of its key.
    pub fn may_delete(&self) -> bool {
        self.flags_deletes()
            || self.load.merge != Merge::Append
            || self
                .column_names()
                .any(|name| same_name(name, self.dialect.delete_field()))
    }

    /// Whether messages insert, update and delete rows by their key.
    pub fn reads_changes(&self) -> bool {
        self.envelope.is_some() || self.tombstones == Tombstones::Delete
    }

    /// Whether the messages come from Debezium, as whole events or flattened.
    pub fn reads_debezium(&self) -> bool {
        matches!(
            self.envelope,
            Some(Envelope::Debezium | Envelope::DebeziumFlattened)
        )
    }

    /// Whether a message's headers may hold its schema's id, or its operation.
    pub fn decodes_by_headers(&self) -> bool {
        self.format.registry().is_some() || self.envelope == Some(Envelope::DebeziumFlattened)
    }

    /// Whether a column that a row leaves out keeps its stored value.
    pub fn keeps_absent_columns(&self) -> bool {
        self.load.partial_update == Some(PartialUpdate::Flexible)
    }

    /// Whether the loader itself marks each row as a delete or an upsert.
    pub fn flags_deletes(&self) -> bool {
        self.reads_changes() && self.deletes.are_applied()
    }

    /// All expressions but `filter`.
    pub fn expressions_on_fields(&self) -> impl Iterator<Item = &Expression> {
        let delete = match &self.load.merge {
            Merge::DeleteWhere(condition) => Some(condition),
            Merge::Append | Merge::Delete => None,
        };
        self.computed
            .iter()
            .map(|column| &column.expression)
            .chain(&self.preceding_filter)
            .chain(delete)
    }

    /// The names of the fields and of the computed columns.
    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        let fields = self.fields.iter().map(|field| field.name.as_str());
        fields.chain(self.computed.iter().map(|column| column.name.as_str()))
    }

    pub fn computes(&self, name: &str) -> bool {
        self.computed.iter().any(|c| same_name(&c.name, name))
    }
}

/// The warehouse's engine, which determines the reserved field names and the load headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    #[default]
    Doris,
    StarRocks,
}

impl Dialect {
    /// The field that is 1 in a row that deletes, and 0 in any other.
    #[inline]
    pub fn delete_field(self) -> &'static str {
        match self {
            Self::Doris => "__DORIS_DELETE_SIGN__",
            Self::StarRocks => "__op",
        }
    }

    /// Whether a field of this name would set one of the engine's hidden columns.
    #[inline]
    pub fn is_hidden(self, name: &[u8]) -> bool {
        match self {
            Self::Doris => name
                .first_chunk::<8>()
                .is_some_and(|start| start.eq_ignore_ascii_case(b"__doris_")),
            Self::StarRocks => name.eq_ignore_ascii_case(b"__op"),
        }
    }

    /// The load headers that a job may set freely: none changes which rows arrive, or their values.
    pub fn load_headers(self) -> &'static [&'static str] {
        match self {
            Self::Doris => &[
                "cloud_cluster",
                "comment",
                "compute_group",
                "enable_profile",
                "exec_mem_limit",
                "load_to_single_tablet",
                "memtable_on_sink_node",
                "send_batch_parallelism",
            ],
            Self::StarRocks => &[
                "exec_mem_limit",
                "load_dop",
                "load_mem_limit",
                "partial_update_mode",
                "transmission_compression_type",
                "warehouse",
            ],
        }
    }
}

/// The encoding of a job's message values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    #[default]
    Json,
    Csv(CsvFormat),
    Avro(Registry),
    Protobuf(Registry),
    /// Avro or Protobuf with no registry.
    Fixed(FixedSchema),
}

impl Format {
    /// The binary format, or `None` for text.
    pub fn language(&self) -> Option<Language> {
        match self {
            Self::Json | Self::Csv(_) => None,
            Self::Avro(_) => Some(Language::Avro),
            Self::Protobuf(_) => Some(Language::Protobuf),
            Self::Fixed(schema) => Some(schema.language),
        }
    }

    pub fn registry(&self) -> Option<&Registry> {
        match self {
            Self::Avro(registry) | Self::Protobuf(registry) => Some(registry),
            Self::Json | Self::Csv(_) | Self::Fixed(_) => None,
        }
    }
}

/// How to parse CSV messages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CsvFormat {
    pub separator: String,
    pub enclose: Option<u8>,
    pub escape: Option<u8>,
    /// Whether a separator or line end outside quotes ends its field even after `escape`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub protects_in_quotes_only: bool,
    pub empty_as_null: bool,
}

impl Default for CsvFormat {
    fn default() -> Self {
        Self {
            separator: "\t".into(),
            enclose: None,
            escape: None,
            protects_in_quotes_only: false,
            empty_as_null: false,
        }
    }
}

/// The change-data-capture tool whose events the topic holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Envelope {
    Debezium,
    Canal,
    Maxwell,
    /// Oracle GoldenGate's JSON.
    Ogg,
    /// The rows that Debezium's `ExtractNewRecordState` takes out of its events.
    DebeziumFlattened,
}

/// A named value that is read from each row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    /// Where to find the value: the first path that exists in the message is used. If empty, it is the
    /// key with this name, ignoring case.
    pub paths: Vec<JsonPath>,
}

/// A column whose value the warehouse computes from an expression.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Computed {
    pub name: String,
    pub expression: Expression,
}

/// What to do when a row lacks a field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnMissing {
    #[default]
    Default,
    Null,
    Fail,
}

/// What to do when a row has a field for which the table has no column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnNewField {
    Ignore,
    Halt,
    AddColumn,
}

/// What a delete event does to the stored row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Deletes {
    #[default]
    Apply,
    Ignore,
    /// The row stays, and [`MetadataColumns::deleted`] is set in it.
    Mark,
}

impl Deletes {
    pub fn are_applied(&self) -> bool {
        *self == Self::Apply
    }
}

/// What to do with a tombstone: a message with a null value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tombstones {
    #[default]
    Ignore,
    Delete,
    Fail,
}

/// The table's columns that record where each row came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MetadataColumns {
    pub partition: Option<String>,
    pub offset: Option<String>,
    pub batch: Option<String>,
    pub timestamp: Option<String>,
    pub timestamp_millis: Option<String>,
    pub key: Option<String>,
    /// The Kafka header for each column.
    pub headers: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The value for the `topic` column. [`RowPlan::reading`] sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_table: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted: Option<String>,
}

/// What a metadata column holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Metadata {
    Partition,
    Offset,
    Batch,
    Timestamp,
    TimestampMillis,
    Key,
    Header(String),
    Topic(String),
    SourceTable,
    Deleted,
}

impl MetadataColumns {
    /// Each column with what it holds, in the order in which rows carry them. Those whose value can
    /// differ among one message's rows come last.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Metadata)> {
        let fixed = [
            (&self.partition, Metadata::Partition),
            (&self.offset, Metadata::Offset),
            (&self.batch, Metadata::Batch),
            (&self.timestamp, Metadata::Timestamp),
            (&self.timestamp_millis, Metadata::TimestampMillis),
            (&self.key, Metadata::Key),
        ];
        let topic = Metadata::Topic(self.topic_name.clone().unwrap_or_default());
        let last = [
            (&self.topic, topic),
            (&self.source_table, Metadata::SourceTable),
            (&self.deleted, Metadata::Deleted),
        ];
        let headers = self.headers.iter();
        (fixed.into_iter().filter_map(if_set))
            .chain(headers.map(|(column, name)| (&**column, Metadata::Header(name.clone()))))
            .chain(last.into_iter().filter_map(if_set))
    }

    pub fn has(&self, name: &str) -> bool {
        self.iter().any(|(column, _)| same_name(column, name))
    }
}

fn if_set((column, holds): (&Option<String>, Metadata)) -> Option<(&str, Metadata)> {
    Some((column.as_deref()?, holds))
}

/// How the warehouse is to write the rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent options of the spec"
)]
pub struct LoadOptions {
    pub strict: bool,
    pub time_zone: Option<String>,
    pub partitions: Vec<String>,
    pub temporary_partitions: Vec<String>,
    pub merge: Merge,
    pub sequence_column: Option<String>,
    pub partial_update: Option<PartialUpdate>,
    pub refuse_new_keys: bool,
    pub numbers_as_text: bool,
    pub send_as_csv: bool,
    pub compression: Option<Compression>,
    /// Extra load headers, all from [`Dialect::load_headers`].
    pub headers: BTreeMap<String, String>,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self {
            strict: true,
            time_zone: None,
            partitions: Vec::new(),
            temporary_partitions: Vec::new(),
            merge: Merge::Append,
            sequence_column: None,
            partial_update: None,
            refuse_new_keys: false,
            numbers_as_text: true,
            send_as_csv: false,
            compression: None,
            headers: BTreeMap::new(),
        }
    }
}

/// Whether rows are inserted, or delete the stored row with their key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Merge {
    Append,
    Delete,
    DeleteWhere(Expression),
}

/// How rows update only some of a table's columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PartialUpdate {
    /// Every row sets the listed columns.
    Fixed,
    /// Each row sets the columns that it has.
    Flexible,
}

/// The compression of a load's request body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    Gzip,
    Lz4,
}

/// A description of a load's request body, which each engine translates into its own load headers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub wire: Wire,
    /// Every field of a row, in order. With `None`, the fields are the table's columns.
    pub fields: Option<Vec<String>>,
    /// Whether rows carry the dialect's delete field.
    pub flags_deletes: bool,
    /// A column that is never negative, and so can carry the preceding filter's result to the filter on
    /// the table's columns. `None` if the preceding filter means the same when it is applied to those
    /// columns.
    pub filter_column: Option<String>,
    /// The names of the table's columns, if they are known.
    pub spellings: Vec<String>,
}

impl Layout {
    /// A column's name in the table's own letter case, which a partial update needs.
    pub fn spelling<'a>(&'a self, name: &'a str) -> &'a str {
        let mut known = self.spellings.iter().map(String::as_str);
        known.find(|known| same_name(known, name)).unwrap_or(name)
    }
}

/// The wire format of the rows in a load's request body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    /// One object on each line.
    JsonLines,
    /// No quoting and no escapes; `\N` is null.
    Csv { separator: u8, row_end: u8 },
}
