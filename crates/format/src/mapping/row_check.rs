//! The second pass over a message's rows, which checks each value against its column.
//!
//! It reads the finished rows, because there each value has its column's name however it was mapped. It rejects values
//! that would be stored wrongly, and rewrites values that an engine would misread.

use std::ops::Range;

use memchr::memmem::Finder;
use routineload_core::{
    Fault,
    config::{
        expression::Expression,
        path::{JsonPath, Step},
        rows::{Dialect, Format, Layout, RowPlan, Wire},
        values::{LogicalTypes, OnOutOfRange},
        writer_schema::Language,
    },
    warehouse::{Column, TableSchema, same_name},
};
use serde_json::Value;

use super::{
    columns::{auto_increment_column, is_writable, sequence_column},
    layout::all_fields,
    values::{ColumnType, ValueRewriter},
};
use crate::{
    error::{EncodeError, bad_row},
    json::{self, Items, NameIndex, NameMatch},
    limits::check_output_size,
    logical::{
        connect,
        placeholder::{self, Placeholder},
        unconverted,
    },
    writer::CSV_NULL,
};

/// Checks and rewrites the values in one message's finished rows.
pub struct RowCheck {
    wire: Wire,
    /// Finds a JSON key's index in `rules.fields`.
    names: NameIndex,
    /// For CSV rows, each cell's index in `rules.fields`.
    cells: Vec<usize>,
    rules: ValueRules,
    /// Whether every message needs this check. Otherwise only those do in which the first pass saw a suspicious value.
    pub reads_all: bool,
    /// The rewritten rows. This stays empty until a value changes.
    changed: Vec<u8>,
    /// The buffer for the current CSV cell, as JSON.
    cell: Vec<u8>,
    /// The buffer for the current value's replacement.
    value: Vec<u8>,
}

/// What the row check knows about the job and its table.
struct ValueRules {
    fields: Vec<OutputField>,
    /// The job's expressions, which may read a field that is not a column.
    expressions: Vec<Expression>,
    /// Whether the table's columns are unknown, so that any field may be one.
    loads_any_field: bool,
    rewriter: ValueRewriter,
    /// Set if the rows may come from Debezium.
    placeholder: Option<Placeholder>,
    raw_encodings: RawEncodings,
    auto_increment: Option<AutoIncrement>,
    /// Searches a value for the text that stands for a failed conversion.
    unconverted: Finder<'static>,
}

/// A field of the rows that are sent: a column, or a field that the job lists.
struct OutputField {
    name: String,
    /// The column's type. It is `Other` if the value reaches its column only through an expression.
    kind: ColumnType,
    role: FieldRole,
    is_nullable: bool,
}

/// The part that a field plays in a delete.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FieldRole {
    /// The engine's field that marks a row as a delete.
    DeleteFlag,
    /// A key column, or a field that may be one.
    Key,
    /// Doris's sequence column. A delete takes effect only if this value is at least the stored row's.
    Sequence,
    /// A column whose value a delete does not use.
    Plain,
}

/// Which messages may still hold Kafka Connect's raw encodings: dates as counts, and decimals as base64.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RawEncodings {
    None,
    /// Debezium events that have no schema to convert them by.
    WithoutSchema,
    /// Messages that have a schema, in a job that has not asked for conversion.
    WithSchema,
    /// Debezium events in Protobuf, whose schema does not keep the names of Debezium's types.
    Protobuf,
}

/// Tracks StarRocks's AUTO_INCREMENT column. One load must supply its value in every row, or in none.
struct AutoIncrement {
    /// The column's index in [`ValueRules::fields`].
    field: usize,
    /// Whether the rows supply the value. `None` until the first upsert decides it.
    is_given: Option<bool>,
    /// The value of `is_given` that the initial layout did not assume, and the [`Layout::fields`] to use in that case.
    other_fields: Option<(bool, Option<Vec<String>>)>,
}

/// What has been seen so far in one row.
#[derive(Default)]
struct RowFacts {
    is_delete: bool,
    has_sequence: bool,
    has_auto_increment: bool,
}

impl RowCheck {
    pub fn new(
        plan: &RowPlan,
        table: Option<&TableSchema>,
        layout: &Layout,
    ) -> Result<Self, Fault> {
        let columns = table.iter().flat_map(|table| &table.columns);
        let columns = columns.filter(|column| plan.fields.is_empty() && is_writable(column));
        let listed = layout.fields.iter().flatten().map(String::as_str);
        let flag = layout.flags_deletes.then(|| plan.dialect.delete_field());
        let mut names = NameIndex::default();
        let mut fields = Vec::new();
        let mut add = |name: &str| {
            let index = names.add(name, true);
            if index == fields.len() {
                fields.push(OutputField::new(name, plan, table));
            }
            index
        };
        let cells = listed.map(&mut add).collect();
        for name in columns.map(|column| column.name.as_str()).chain(flag) {
            add(name);
        }
        let auto_increment = auto_increment_column(plan, table).map(|column| {
            let supplies = !layout.fields.iter().flatten().any(|f| *f == column.name);
            Ok::<_, Fault>(AutoIncrement {
                field: add(&column.name),
                is_given: None,
                other_fields: Some((supplies, all_fields(plan, table, supplies)?)),
            })
        });
        let auto_increment = auto_increment.transpose()?;

        let is_debezium = plan.reads_debezium();
        let reads_payload = reads_connect_payload(plan);
        let raw_encodings = match plan.values.logical_types {
            _ if plan.values.ignores_logical_types() => RawEncodings::None,
            _ if is_debezium && plan.format.language() == Some(Language::Protobuf) => {
                RawEncodings::Protobuf
            }
            _ if plan.format != Format::Json => RawEncodings::None,
            _ if is_debezium => RawEncodings::WithoutSchema,
            None if reads_payload => RawEncodings::WithSchema,
            _ => RawEncodings::None,
        };
        let has = |wanted: fn(ColumnType) -> bool| fields.iter().any(|field| wanted(field.kind));
        let rewriter = ValueRewriter::new(plan, has(ColumnType::is_time))?;
        let has_sequence = fields.iter().any(|field| field.role == FieldRole::Sequence);
        let converts_json =
            plan.format == Format::Json && plan.values.logical_types == Some(LogicalTypes::Convert);
        let reads_all = is_debezium
            || reads_payload
            || converts_json
            || plan.envelope.is_some() && has_sequence
            || rewriter.parses_json_text && has(|kind| kind == ColumnType::Json)
            || auto_increment.is_some()
            || plan.values.on_out_of_range != OnOutOfRange::Fail;
        let is_csv = matches!(plan.format, Format::Csv(_));
        Ok(Self {
            wire: layout.wire,
            names,
            cells,
            reads_all: reads_all && !is_csv,
            rules: ValueRules {
                fields,
                expressions: plan.expressions_on_fields().cloned().collect(),
                loads_any_field: table.is_none(),
                rewriter,
                placeholder: (is_debezium || reads_payload).then(Placeholder::new),
                raw_encodings,
                auto_increment,
                unconverted: Finder::new(unconverted::START),
            },
            changed: Vec::new(),
            cell: Vec::new(),
            value: Vec::new(),
        })
    }

    /// Turns on the check that fields of these names need if they hold booleans.
    pub fn add_boolean_fields<'a>(&mut self, mut names: impl Iterator<Item = &'a str>) {
        self.reads_all |=
            self.rules.rewriter.booleans_as_numbers && names.any(|name| self.rules.is_number(name));
    }

    /// Turns on the checks that the records of a new Avro schema need.
    pub fn add_avro_schema(&mut self, texts: &[String]) {
        if placeholder::may_be_in_avro(texts) {
            self.rules.placeholder.get_or_insert_with(Placeholder::new);
        }
        let mut trees = texts.iter().filter_map(|t| serde_json::from_str(t).ok());
        self.reads_all |= self.rules.rewriter.booleans_as_numbers
            && trees.any(|tree| self.rules.has_boolean_for_number(&tree));
    }

    /// Corrects `layout` if the first row showed that it lists StarRocks's AUTO_INCREMENT column wrongly. Returns
    /// whether it did, which happens at most once.
    pub fn update_layout(&mut self, layout: &mut Layout) -> bool {
        let Some(AutoIncrement {
            is_given: Some(is_given),
            other_fields,
            ..
        }) = &mut self.rules.auto_increment
        else {
            return false;
        };
        let Some((_, fields)) = other_fields.take_if(|(supplies, _)| supplies == is_given) else {
            return false;
        };
        layout.fields = fields;
        true
    }

    /// Checks the rows of `message`, which are `out[start..]`, and rewrites them in place if necessary.
    pub fn check(
        &mut self,
        message: &[u8],
        out: &mut Vec<u8>,
        start: usize,
    ) -> Result<(), EncodeError> {
        let rows = &out[start..];
        if let Some(copied) = self.read(message, rows)? {
            self.changed.extend_from_slice(&rows[copied..]);
            out.truncate(start);
            out.extend_from_slice(&self.changed);
        }
        Ok(())
    }

    /// Checks every value. If any was replaced, returns how many bytes of `rows` are covered by `self.changed`.
    fn read(&mut self, message: &[u8], rows: &[u8]) -> Result<Option<usize>, EncodeError> {
        self.changed.clear();
        let mut start = 0;
        let mut copied = None;
        let mut replace = |range: Range<usize>, value: &[u8]| {
            let kept = &rows[copied.replace(range.end).unwrap_or(0)..range.start];
            self.changed.extend_from_slice(kept);
            self.changed.extend_from_slice(value);
            check_output_size(self.changed.len())
        };
        let row_end = match self.wire {
            Wire::JsonLines => b'\n',
            Wire::Csv { row_end, .. } => row_end,
        };
        for end in memchr::memchr_iter(row_end, rows) {
            let row = &rows[start..end];
            let mut facts = RowFacts::default();
            let rules = &self.rules;
            let new = &mut self.value;
            if let Wire::Csv { separator, .. } = self.wire {
                let mut at = start;
                for (cell, &field) in row.split(|&byte| byte == separator).zip(&self.cells) {
                    cell_as_json(cell, rules.fields[field].kind, &mut self.cell);
                    if rules.check_value(field, &self.cell, message, &mut facts, new)? {
                        replace(at..at + cell.len(), json_as_cell(new))?;
                    }
                    at += cell.len() + 1;
                }
            } else {
                let mut members = Items::new(row);
                let mut position = 0;
                while let Some((key, range)) = members.next_member()? {
                    let value = &row[range.clone()];
                    let is_changed = match self.names.find(key, position) {
                        NameMatch::Exact(field) | NameMatch::OtherCase(field) => {
                            rules.check_value(field, value, message, &mut facts, new)?
                        }
                        NameMatch::None => {
                            rules.check_unknown_field(key.raw, value, &facts, new)?
                        }
                    };
                    if is_changed {
                        replace(start + range.start..start + range.end, new)?;
                    }
                    position += 1;
                }
            }
            self.rules.check_row(&facts)?;
            start = end + 1;
        }
        Ok(copied)
    }
}

impl OutputField {
    fn new(name: &str, plan: &RowPlan, table: Option<&TableSchema>) -> Self {
        let column = table.and_then(|table| table.column(name));
        let is_direct = !plan.computes(name) && !plan.metadata.has(name);
        let sequence = sequence_column(plan, table);
        let role = match column {
            _ if name == plan.dialect.delete_field() && plan.flags_deletes() => {
                FieldRole::DeleteFlag
            }
            _ if is_direct
                && plan.dialect == Dialect::Doris
                && sequence.is_some_and(|sequence| same_name(sequence, name)) =>
            {
                FieldRole::Sequence
            }
            Some(Column {
                key: Some(false), ..
            }) => FieldRole::Plain,
            // A field that is not known to be a plain column may be part of the key.
            _ => FieldRole::Key,
        };
        Self {
            name: name.into(),
            kind: column
                .filter(|_| is_direct)
                .map_or(ColumnType::Other, ColumnType::of),
            role,
            is_nullable: column.is_some_and(|column| column.nullable == Some(true)),
        }
    }
}

impl ValueRules {
    fn is_number(&self, name: &str) -> bool {
        let mut fields = self.fields.iter();
        fields.any(|field| field.kind.is_number() && same_name(&field.name, name))
    }

    /// Whether an Avro schema has a field that may hold a boolean, and is named like a number column.
    fn has_boolean_for_number(&self, schema: &Value) -> bool {
        let mut fields = schema["fields"].as_array().into_iter().flatten();
        schema["type"].is_object() && self.has_boolean_for_number(&schema["type"])
            || fields.any(|field| {
                field["type"].to_string().contains("\"boolean\"")
                    && field["name"]
                        .as_str()
                        .is_some_and(|name| self.is_number(name))
            })
    }

    /// Checks the value of a known field. Returns true if the value must be replaced by the contents of `new`.
    fn check_value(
        &self,
        index: usize,
        value: &[u8],
        message: &[u8],
        facts: &mut RowFacts,
        new: &mut Vec<u8>,
    ) -> Result<bool, EncodeError> {
        let OutputField {
            name,
            kind,
            role,
            is_nullable,
        } = &self.fields[index];
        if value == b"null" {
            return Ok(false);
        }
        facts.is_delete |= *role == FieldRole::DeleteFlag && value == b"1";
        facts.has_sequence |= *role == FieldRole::Sequence;
        facts.has_auto_increment |= self
            .auto_increment
            .as_ref()
            .is_some_and(|n| n.field == index);
        // A delete stores none of its other values.
        let is_stored = !facts.is_delete || *role != FieldRole::Plain;
        if is_stored && self.is_placeholder(value) {
            return placeholder_error(name);
        }
        if kind.may_be_encoded(value) {
            self.check_converted(name, *kind, message)?;
        }
        new.clear();
        let is_changed = *kind != ColumnType::Other && {
            self.rewriter.write(*kind, value, new);
            new != value
        };
        match self.unconverted(if is_changed { new } else { value }) {
            None => Ok(is_changed),
            Some(_) if !is_stored && *is_nullable => Ok(set_null(new)),
            Some(what) => bad_row(format_args!("the column {name} would get {what}")),
        }
    }

    /// Like [`Self::check_value`], for a key that is not a known field. A bad value that nothing loads is replaced by
    /// null.
    fn check_unknown_field(
        &self,
        key: &[u8],
        value: &[u8],
        facts: &RowFacts,
        new: &mut Vec<u8>,
    ) -> Result<bool, EncodeError> {
        let what = self.unconverted(value);
        if what.is_none() && (facts.is_delete || !self.is_placeholder(value)) {
            return Ok(false);
        }
        new.clear();
        json::unescape(key, new);
        let name = str::from_utf8(new).unwrap_or_default();
        let is_loaded = self.loads_any_field || self.expressions.iter().any(|e| e.reads(name));
        match what {
            _ if !is_loaded => Ok(set_null(new)),
            Some(what) => bad_row(format_args!("the column {name} would get {what}")),
            None => placeholder_error(name),
        }
    }

    fn is_placeholder(&self, value: &[u8]) -> bool {
        self.placeholder
            .as_ref()
            .is_some_and(|placeholder| placeholder.is_in(value))
    }

    /// The description of a failed conversion, if `value` holds one at any depth.
    fn unconverted<'a>(&self, value: &'a [u8]) -> Option<&'a str> {
        unconverted::read(&value[self.unconverted.find(value)?..])
    }

    /// Rejects a value that looks like one of Kafka Connect's raw encodings, if its message is of a kind that may hold
    /// those.
    fn check_converted(
        &self,
        name: &str,
        kind: ColumnType,
        message: &[u8],
    ) -> Result<(), EncodeError> {
        let what = if kind.is_time() {
            "a number that may count days or parts of a second"
        } else {
            "what may be a decimal in base64"
        };
        let fix = match self.raw_encodings {
            RawEncodings::WithSchema if connect::has_schema(message) => {
                "set format.logicalTypes: Convert to read it by the message's schema"
            }
            RawEncodings::WithoutSchema if !connect::has_schema(message) => {
                if kind.is_time() {
                    "the event has no schema to say which, so set value.converter.schemas.enable=true on the connector, or convert it with an expression"
                } else {
                    "the event has no schema, so set value.converter.schemas.enable=true or decimal.handling.mode=string on the connector"
                }
            }
            RawEncodings::Protobuf if kind.is_time() => {
                "Protobuf does not say which, so set time.precision.mode=connect on the connector, or convert it with an expression"
            }
            _ => return Ok(()),
        };
        bad_row(format_args!(
            "the column {name} would get {what}; {fix}. If the value is right as it stands, set format.logicalTypes: Ignore"
        ))
    }

    /// Checks the rules that concern a whole row, after its values have been seen.
    fn check_row(&mut self, facts: &RowFacts) -> Result<(), EncodeError> {
        if facts.is_delete {
            return match self.fields.iter().find(|t| t.role == FieldRole::Sequence) {
                Some(OutputField { name, .. }) if !facts.has_sequence => bad_row(format_args!(
                    "the delete has no value for the sequence column {name}, so the stored row would stay; \
                     have the source send whole old rows (in PostgreSQL, REPLICA IDENTITY FULL), or fill {name} from metadataColumns"
                )),
                _ => Ok(()),
            };
        }
        let Some(AutoIncrement {
            field, is_given, ..
        }) = &mut self.auto_increment
        else {
            return Ok(());
        };
        if *is_given.get_or_insert(facts.has_auto_increment) == facts.has_auto_increment {
            return Ok(());
        }
        bad_row(format_args!(
            "some rows give the AUTO_INCREMENT column {} and some do not, and StarRocks takes only one kind in a load; \
             give it in every row, or list the other fields in columns to have every row numbered",
            self.fields[*field].name
        ))
    }
}

/// The error for Debezium's placeholder in a value that would be stored.
fn placeholder_error<T>(name: &str) -> Result<T, EncodeError> {
    bad_row(format_args!(
        "the event leaves out the value of {name}, which did not change, and holds Debezium's placeholder instead; \
         set REPLICA IDENTITY FULL on the source table. With format.envelope and load.partialUpdate: Flexible, \
         an update that keeps its key keeps the stored value too"
    ))
}

/// Makes null the replacement value. Returns true, which means "replace".
fn set_null(value: &mut Vec<u8>) -> bool {
    value.clear();
    value.extend_from_slice(b"null");
    true
}

/// Converts a CSV cell to the JSON that it most likely came from. This is a guess, because CSV does not keep types.
fn cell_as_json(cell: &[u8], kind: ColumnType, out: &mut Vec<u8>) {
    out.clear();
    let is_json = match cell {
        CSV_NULL => return out.extend_from_slice(b"null"),
        [b'[' | b'{', ..] => true,
        [b'-' | b'0'..=b'9', ..] => kind.is_time() || cell.len() == 1,
        _ => false,
    };
    if is_json && json::validate(cell).is_ok() {
        out.extend_from_slice(cell);
    } else {
        json::quote(cell, out);
    }
}

/// Converts a replacement value back to a CSV cell. Strings in replacements never have escapes.
fn json_as_cell(value: &[u8]) -> &[u8] {
    match value {
        b"null" => CSV_NULL,
        _ => json::string_body(value).unwrap_or(value),
    }
}

/// Whether a JSON job without `format.envelope` reads paths under `payload`, which suggests Kafka Connect's envelope.
fn reads_connect_payload(plan: &RowPlan) -> bool {
    let is_payload =
        |path: &JsonPath| matches!(path.steps.first(), Some(Step::Key(key)) if key == "payload");
    let paths = plan.fields.iter().flat_map(|field| &field.paths);
    plan.format == Format::Json
        && plan.envelope.is_none()
        && plan.roots.iter().chain(paths).any(is_payload)
}
