//! The crate's entry point, which takes one message at a time through every step.

mod row_builder;
mod table_change;

use std::collections::BTreeMap;

use routineload_core::{
    Fault, Reason,
    config::{
        route_by::RouteBy,
        rows::{Deletes, Envelope, Format, Layout, MAX_MESSAGE_BYTES, RowPlan, Tombstones},
        writer_schema::{Framing, RegisteredSchema, SchemaId},
    },
    ddl,
    topic::Record,
    warehouse::TableSchema,
};

use self::{
    row_builder::{FormatReader, OnTombstone, RowBuilder},
    table_change::SchemaCheck,
};
use crate::{
    changes::{TombstoneDeleter, is_document_id},
    checks::{Checks, Observation, Purpose, StreamSample},
    error::{EncodeError, Prerequisite},
    json,
    mapping::{self, RowCheck},
    prefix,
    readers::{
        CsvReader, Decoder, JsonReader, MessageType, Schema,
        framing::{self, Part},
    },
    rows::MessageRows,
    text::validate_utf8,
    writer::RowWriter,
};

/// Turns Kafka messages into the rows of a request body, for one job and one version of its table's schema.
///
/// An encoder keeps buffers and caches between messages, so each lane has its own.
#[expect(
    clippy::struct_excessive_bools,
    reason = "they are independent, and read for each message"
)]
pub struct Encoder {
    layout: Layout,
    has_new_layout: bool,
    /// Set if the format is Avro or Protobuf.
    binary: Option<Box<BinaryState>>,
    /// Set if the format is JSON, and messages start with a schema id.
    json_framing: Option<Framing>,
    /// Whether the job reads the key of ordinary messages, and not only the key of tombstones.
    reads_key: bool,
    /// Whether each value starts with its table's name, which is no part of the row.
    has_prefix: bool,
    /// Whether nothing in the job keeps a usual message from being sent as it is.
    may_pass_through: bool,
    /// The schema that this encoder was built for.
    table: Option<TableSchema>,
    checks: Checks,
    builder: RowBuilder,
    row_check: RowCheck,
    /// Set if the job may have to create or alter the table.
    schema_check: Option<Box<SchemaCheck>>,
}

/// The decoder and buffers of an Avro or Protobuf job. A message is decoded to JSON, and then read like any other.
struct BinaryState {
    decoder: Decoder,
    /// The current message's key, as JSON.
    key: Vec<u8>,
    /// The same key as plain text: a string loses its quotes and escapes.
    key_text: Vec<u8>,
    /// The current message's value, as JSON.
    value: Vec<u8>,
    /// The type of the current message's value.
    kind: MessageType,
    /// For each type, whether its decoded messages can be sent unchanged, which saves scanning them as JSON.
    is_verbatim: BTreeMap<MessageType, bool>,
}

impl Encoder {
    /// Builds an encoder, or returns a fault if the plan does not match the table. `table` is `None` if the
    /// credentials may not read the table's schema.
    pub fn new(plan: &RowPlan, table: Option<&TableSchema>) -> Result<Self, Fault> {
        if plan.envelope == Some(Envelope::Ogg) && plan.fields.is_empty() && table.is_none() {
            return Err(Fault::new(
                Reason::WarehouseAccessDenied,
                "to tell when a GoldenGate update leaves out a column, the job needs SELECT on the table to read its schema",
            ));
        }
        Self::build(plan, table)
    }

    fn build(plan: &RowPlan, table: Option<&TableSchema>) -> Result<Self, Fault> {
        if table.is_some_and(|table| ddl::lacks_metadata_columns(plan, table)) {
            return Self::awaiting_table(plan, table);
        }
        let mut plan = mapping::with_table_spelling(plan, table);
        // The schema check goes by the job's own list of columns.
        let schema_check = plan
            .adds_columns()
            .then(|| SchemaCheck::new(&plan, false).into());
        mapping::list_other_columns(&mut plan, table)?;
        let plan = &plan;
        let layout = mapping::layout(plan, table)?;
        let mut csv_fields = Vec::new();
        let reader = match &plan.format {
            Format::Csv(format) => {
                let fields = mapping::message_fields(plan, table)?;
                let columns = table.map(|table| mapping::csv_columns(plan, table));
                let width = columns.as_ref().map(Vec::len);
                csv_fields = fields.clone().or(columns).unwrap_or_default();
                FormatReader::Csv(
                    CsvReader::new(format, fields.as_deref(), width, layout.wire).into(),
                )
            }
            Format::Json | Format::Avro(_) | Format::Protobuf(_) | Format::Fixed(_) => {
                FormatReader::Json(JsonReader::new(plan, table).into())
            }
        };
        let on_tombstone = match plan.tombstones {
            Tombstones::Ignore => OnTombstone::Ignore,
            Tombstones::Delete => {
                match table.and_then(|table| mapping::sequence_that_tombstones_lack(plan, table)) {
                    Some(name) => OnTombstone::RelyOnEvent(mapping::why_tombstones_lose(name)),
                    None => OnTombstone::Delete(TombstoneDeleter::new(plan, table).into()),
                }
            }
            Tombstones::Fail => OnTombstone::Fail,
        };
        let checks = Checks::new(plan, table, &csv_fields)?;
        let select = &checks.select;
        let is_keyed_by_document_id =
            mapping::key_fields(plan, table).is_some_and(|key| is_document_id(&key));
        let decoder = Decoder::new(plan)?;
        let mut row_check = RowCheck::new(plan, table, &layout)?;
        let fixed = decoder
            .as_ref()
            .and_then(|d| d.schema(MessageType::default()));
        prepare_row_check(&mut row_check, fixed);
        let has_prefix = plan.routed_by == Some(RouteBy::Prefix);
        Ok(Self {
            may_pass_through: decoder.is_none()
                && plan.framing.is_none()
                && !has_prefix
                && select.is_empty()
                && schema_check.is_none()
                && match &reader {
                    FormatReader::Csv(_) => true,
                    FormatReader::Json(reader) => reader.may_pass_through(),
                },
            json_framing: plan.framing.filter(|_| decoder.is_none()),
            binary: decoder.map(|decoder| {
                Box::new(BinaryState {
                    decoder,
                    key: Vec::new(),
                    key_text: Vec::new(),
                    value: Vec::new(),
                    kind: MessageType::default(),
                    is_verbatim: BTreeMap::new(),
                })
            }),
            row_check,
            reads_key: plan.metadata.key.is_some()
                || select.reads_key()
                || plan.reads_debezium() && (!select.row.is_empty() || is_keyed_by_document_id),
            has_prefix,
            table: table.cloned(),
            checks,
            builder: RowBuilder {
                reader,
                on_tombstone,
                pairs_tombstones: plan.reads_debezium() && plan.deletes != Deletes::Ignore,
                writer: RowWriter::new(plan, table, &layout),
            },
            layout,
            has_new_layout: false,
            schema_check,
        })
    }

    /// Sets what the encoder is used for. The default is [`Purpose::Count`].
    pub fn with_purpose(mut self, purpose: Purpose) -> Self {
        self.checks.set_purpose(purpose);
        self
    }

    /// The layout of the encoded rows, which the load's headers must describe to the warehouse.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Returns true, once, if the last message changed the layout. A load that began with the old layout must then
    /// restart. Only the first upsert that an encoder writes can change the layout.
    #[inline]
    pub fn take_new_layout(&mut self) -> bool {
        std::mem::take(&mut self.has_new_layout)
    }

    /// Starts a batch. `label` is the value of the batch metadata column.
    pub fn begin(&mut self, label: &str) {
        self.builder.writer.set_label(label);
        if let Some(binary) = &mut self.binary {
            binary.decoder.evict_unusable();
        }
        self.checks.begin_batch();
        self.reset_key_caches();
    }

    /// Clears every cache of known keys, so that the next row with an unknown key misses the fast paths and is
    /// reported.
    fn reset_key_caches(&mut self) {
        self.checks.reset_key_caches();
        if let FormatReader::Json(reader) = &mut self.builder.reader {
            reader.reset_key_caches();
        }
        if let Some(binary) = &mut self.binary {
            binary.is_verbatim.clear();
        }
    }

    /// Supplies [`Prerequisite::CurrentSchema`]. Returns whether the encoder was built for this schema. If it was not,
    /// the caller must replace the encoder.
    pub fn confirm_table(&mut self, table: Option<&TableSchema>) -> bool {
        self.checks.schema_is_current = self.table.as_ref() == table;
        self.reset_key_caches();
        self.checks.schema_is_current
    }

    /// Supplies [`Prerequisite::StreamSample`], to this encoder and to all that share its history.
    pub fn set_sample(&self, sample: &StreamSample) {
        self.checks.set_sample(sample);
    }

    /// What the encoder noticed in the last message, whether or not the message produced rows.
    #[inline]
    pub fn observations(&self) -> &[Observation] {
        &self.checks.observations
    }

    /// Whether `select` filtered out the last message, or any of its rows.
    #[inline]
    pub fn was_unselected(&self) -> bool {
        self.checks.has_unselected
    }

    /// Caches a schema from the registry. Does nothing if the format has no registry.
    pub fn add_schema(&mut self, id: impl Into<SchemaId>, schema: RegisteredSchema) {
        if let Some(binary) = &mut self.binary {
            prepare_row_check(&mut self.row_check, binary.decoder.add(id.into(), schema));
            binary.is_verbatim.clear();
        }
    }

    /// Appends the message's rows to `out` and returns their count, which is 0 if the spec skips the message. After an
    /// error, `out` is unchanged.
    #[inline(always)]
    pub fn encode(&mut self, record: &Record<'_>, out: &mut Vec<u8>) -> Result<u32, EncodeError> {
        self.checks.observations.clear();
        self.checks.has_unselected = false;
        if self.may_pass_through
            && !self.row_check.reads_all
            && self.builder.pass_through(record, out)
        {
            self.checks.needs_row_check = false;
            return Ok(1);
        }
        self.encode_any(record, out)
    }

    fn encode_any(&mut self, record: &Record<'_>, out: &mut Vec<u8>) -> Result<u32, EncodeError> {
        let start = out.len();
        self.checks.needs_row_check = false;
        self.checks.is_schemaless = false;
        let without_prefix;
        let record = match record.value {
            Some(value @ [_, ..]) if self.has_prefix => {
                let value = Some(prefix::split(value)?.1);
                without_prefix = Record { value, ..*record };
                &without_prefix
            }
            _ => record,
        };
        let unframed = self
            .json_framing
            .map(|framing| framing::strip_from_json(framing, record));
        let record = unframed.as_ref().unwrap_or(record);
        let mut result = self.write(record, out);
        if self.schema_check.is_some() {
            result = self.check_schema(record, result);
        }
        if self.needs_row_check() && result.is_ok() {
            result = self.check_rows(record, out, start).and(result);
        }
        result.map_err(|error| {
            out.truncate(start);
            self.on_error(record, error)
        })
    }

    /// Whether the last message's rows need the second pass, [`RowCheck`].
    #[inline]
    pub(crate) fn needs_row_check(&self) -> bool {
        self.row_check.reads_all || self.checks.needs_row_check
    }

    fn check_rows(
        &mut self,
        record: &Record<'_>,
        out: &mut Vec<u8>,
        start: usize,
    ) -> Result<(), EncodeError> {
        let message = record.value.or(record.key).unwrap_or_default();
        self.row_check.check(message, out, start)?;
        self.has_new_layout |= self.row_check.update_layout(&mut self.layout);
        Ok(())
    }

    /// Finishes a failed message, and returns the error that the caller should see.
    #[cold]
    fn on_error(&mut self, record: &Record<'_>, mut error: EncodeError) -> EncodeError {
        let EncodeError::BadRow(why) = &mut error else {
            return error;
        };
        if self.binary.is_none()
            && matches!(self.builder.reader, FormatReader::Json(_))
            && let Some(cause) = framing::explain_unexpected(record)
        {
            *why = cause;
        }
        // The keys of a bad row are not reported as unknown fields.
        let observations = &mut self.checks.observations;
        let count = observations.len();
        observations.retain(|observation| matches!(observation, Observation::Warning(_)));
        if observations.len() < count {
            self.reset_key_caches();
        }
        // The row may be bad only because the encoder does not know a column that was recently added.
        if self.checks.schema_is_current {
            error
        } else {
            EncodeError::Needs(Prerequisite::CurrentSchema)
        }
    }

    /// The first pass: selects by header and key, decodes a binary format, and writes the rows by the fastest path that applies.
    #[inline]
    fn write(&mut self, record: &Record<'_>, out: &mut Vec<u8>) -> Result<u32, EncodeError> {
        let checks = &mut self.checks;
        if !checks.select.matches_headers(record) {
            checks.has_unselected = true;
            return Ok(0);
        }
        let reads_key = match (record.value, &self.builder.on_tombstone) {
            (Some([]), _)
                if !self
                    .binary
                    .as_ref()
                    .is_some_and(|b| b.decoder.reads_empty_value(record)) =>
            {
                return Ok(0);
            }
            (None, OnTombstone::Ignore) => checks.select.reads_key(),
            (value, _) => value.is_none() || self.reads_key,
        };
        let mut decoded_record = *record;
        let mut key = record.key;
        let mut value_decoder = None;
        if let Some(BinaryState {
            decoder,
            key: key_json,
            key_text,
            value,
            kind,
            is_verbatim,
        }) = self.binary.as_deref_mut()
        {
            if reads_key && decoder.has_framed_key(record) {
                checks.needs_row_check |=
                    decoder.decode(record, Part::Key, key_json)?.needs_row_check;
                key_text.clear();
                match json::string_body(key_json) {
                    Some(body) => json::unescape(body, key_text),
                    None => key_text.extend_from_slice(key_json),
                }
                key = Some(&key_json[..]);
                decoded_record.key = Some(&key_text[..]);
            }
            value_decoder = Some((decoder, value, kind, is_verbatim));
        }
        if !checks.select.matches_key(decoded_record.key) {
            checks.has_unselected = true;
            return Ok(0);
        }
        let builder = &mut self.builder;
        let rows = &mut MessageRows {
            start: out.len(),
            out,
            count: 0,
            checks,
            record,
            key,
        };
        match (record.value, value_decoder) {
            (None, _) => builder.write_tombstone(&decoded_record, rows)?,
            (Some(_), Some((decoder, object, kind, is_verbatim))) => {
                let found = decoder.decode(record, Part::Value, object)?;
                *kind = found.kind;
                rows.checks.needs_row_check |= found.needs_row_check;
                if found.has_usual_keys
                    && *is_verbatim
                        .entry(found.kind)
                        .or_insert_with(|| builder.can_copy(object, rows))
                {
                    builder.copy(&decoded_record, &object[1..object.len() - 1], rows)?;
                } else {
                    builder.write(&decoded_record, object, rows)?;
                }
            }
            (Some(value), None) => {
                if let FormatReader::Csv(csv) = &builder.reader
                    && value.len() <= MAX_MESSAGE_BYTES
                    && !rows.checks.select.reads_value()
                    && let Some(row) = csv.plain_row(value)
                {
                    builder.copy(record, row, rows)?;
                } else {
                    builder.write(record, validate_utf8(value, "the value")?, rows)?;
                }
            }
        }
        Ok(rows.count)
    }
}

/// Turns on the checks that a schema's messages need. The first pass may copy them without looking at their values.
fn prepare_row_check(row_check: &mut RowCheck, schema: Option<&Schema>) {
    match schema {
        Some(Schema::Avro(schema)) => row_check.add_avro_schema(&schema.texts),
        Some(Schema::Protobuf(schema)) => row_check.add_boolean_fields(schema.boolean_fields()),
        Some(Schema::Json) | None => {}
    }
}
