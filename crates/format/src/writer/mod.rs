//! Writes rows in the wire format, which is JSON Lines or CSV, and compresses the request body.
//!
//! Each row starts with its metadata columns, so that nothing in a message can shift their positions.

mod compress;
mod inline_bytes;

use routineload_core::{
    config::rows::{Layout, Metadata, RowPlan, Wire},
    topic::Record,
    warehouse::TableSchema,
};

pub use self::{
    compress::Compressor,
    inline_bytes::{InlineBytes, append_prefix},
};
use crate::{
    error::{EncodeError, bad_row},
    json::{self, ValueSpan},
    logical,
    text::{BOM, validate_utf8},
};

/// How Stream Load's CSV writes a null.
pub const CSV_NULL: &[u8] = b"\\N";

/// What a row does to the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Upsert,
    Delete,
}

/// A field's name, as plain text and as the `"name":` that precedes its value in JSON.
pub struct FieldName {
    pub text: String,
    member_start: InlineBytes,
}

impl FieldName {
    pub fn new(name: &str) -> Self {
        Self {
            text: name.into(),
            member_start: InlineBytes::new(json::member_start(name)),
        }
    }
}

/// One value of a row.
#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Null,
    Integer(i64),
    /// Unescaped UTF-8 text.
    Text(&'a [u8]),
    /// A valid JSON value.
    Json(&'a [u8]),
}

/// Appends rows to a request body. A row is written by [`Self::start_row`], a call for each cell, and
/// [`Self::end_row`].
pub struct RowWriter {
    wire: Wire,
    metadata: Vec<(FieldName, Metadata)>,
    /// The current batch's label.
    label: String,
    /// The current message's metadata cells, already in the wire format.
    metadata_cells: Vec<u8>,
    /// Where the source table's cell starts in `metadata_cells`, of which it is the last.
    source_table_at: usize,
    /// The delete flag's cell for an upsert and for a delete, indexed by [`Change`]. Both are empty if rows carry no
    /// flag.
    flags: [Vec<u8>; 2],
    /// The fields whose columns have a JSON type, if rows are sent as CSV.
    json_fields: Vec<String>,
    scratch: Vec<u8>,
}

impl RowWriter {
    pub fn new(plan: &RowPlan, table: Option<&TableSchema>, layout: &Layout) -> Self {
        let holds_json = |name: &&String| {
            let column = table.and_then(|table| table.column(name));
            plan.load.send_as_csv
                && column.is_some_and(|c| matches!(&*c.kind, "JSON" | "JSONB" | "VARIANT"))
        };
        let names = plan.fields.iter().map(|field| &field.name);
        let json_fields = names.filter(holds_json).cloned().collect();
        // Without a list of fields the warehouse matches keys to its own spelling of each column.
        let table = table.filter(|_| layout.fields.is_none());
        let spelling = |name| table.and_then(|t| t.column(name)).map_or(name, |c| &c.name);
        let metadata = plan.metadata.iter();
        // The flag is the engine's own field, or under `deletes: Mark` the last metadata column.
        let marked = plan.metadata.deleted.as_deref().map(spelling);
        let flag_name = marked.or(layout.flags_deletes.then(|| plan.dialect.delete_field()));
        let flag = |digit| match (flag_name, layout.wire) {
            (None, _) => Vec::new(),
            (Some(_), Wire::Csv { separator, .. }) => vec![digit, separator],
            (Some(name), Wire::JsonLines) => [json::member_start(name), vec![digit, b',']].concat(),
        };
        Self {
            wire: layout.wire,
            metadata: metadata
                .map(|(name, source)| (FieldName::new(spelling(name)), source))
                .collect(),
            label: String::new(),
            metadata_cells: Vec::new(),
            source_table_at: 0,
            flags: [flag(b'0'), flag(b'1')],
            json_fields,
            scratch: Vec::new(),
        }
    }

    pub fn set_label(&mut self, label: &str) {
        label.clone_into(&mut self.label);
    }

    #[inline]
    pub fn has_metadata(&self) -> bool {
        !self.metadata.is_empty()
    }

    /// Encodes the record's metadata cells once, for all the rows that follow.
    #[inline]
    pub fn set_metadata(&mut self, record: &Record<'_>) -> Result<(), EncodeError> {
        self.metadata_cells.clear();
        for (name, source) in &self.metadata {
            let cell = match source {
                Metadata::Partition => Cell::Integer(record.partition.number.into()),
                Metadata::Offset => Cell::Integer(record.offset),
                Metadata::Batch => Cell::Text(self.label.as_bytes()),
                Metadata::TimestampMillis => {
                    record.extras.timestamp().map_or(Cell::Null, Cell::Integer)
                }
                Metadata::Timestamp => match record.extras.timestamp() {
                    None => Cell::Null,
                    Some(millis) => {
                        self.scratch.clear();
                        logical::Temporal::Instant(3).write(millis, &mut self.scratch)?;
                        Cell::Text(&self.scratch)
                    }
                },
                Metadata::Key => text_cell(record.key, "the key")?,
                Metadata::Header(wanted) => text_cell(record.last_header(wanted), "a header")?,
                Metadata::Topic(topic) => Cell::Text(topic.as_bytes()),
                Metadata::SourceTable => {
                    self.source_table_at = self.metadata_cells.len();
                    Cell::Null
                }
                Metadata::Deleted => continue,
            };
            write_cell(self.wire, name, cell, &mut self.metadata_cells)?;
        }
        Ok(())
    }

    /// Sets the source table of the rows that follow, if a column records it. `name` is called only then.
    #[inline]
    pub fn set_source_table(&mut self, name: impl FnOnce() -> String) -> Result<(), EncodeError> {
        let mut columns = self.metadata.iter();
        let Some((column, _)) = columns.find(|(_, holds)| matches!(holds, Metadata::SourceTable))
        else {
            return Ok(());
        };
        self.metadata_cells.truncate(self.source_table_at);
        let name = name();
        let cell = match name.as_bytes() {
            [] => Cell::Null,
            text => Cell::Text(text),
        };
        write_cell(self.wire, column, cell, &mut self.metadata_cells)
    }

    /// Starts a row with its metadata and delete flag. Returns the row's position, for [`Self::end_row`].
    #[inline(always)]
    pub fn start_row(&self, change: Change, out: &mut Vec<u8>) -> usize {
        let start = out.len();
        if self.wire == Wire::JsonLines {
            out.push(b'{');
        }
        for cells in [&self.metadata_cells, &self.flags[change as usize]] {
            // An empty copy would still cost a call to `memcpy`.
            if !cells.is_empty() {
                out.extend_from_slice(cells);
            }
        }
        start
    }

    #[inline]
    pub fn cell(
        &self,
        name: &FieldName,
        cell: Cell<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        let cell = match cell {
            // CSV booleans are normally sent as 0 and 1, but a JSON column would store those as numbers.
            Cell::Json(word @ [b't' | b'f', ..]) if self.json_fields.contains(&name.text) => {
                Cell::Text(word)
            }
            other => other,
        };
        write_cell(self.wire, name, cell, out)
    }

    /// A faster [`Self::cell`], for a value inside a JSON document.
    #[inline(always)]
    pub fn span(
        &self,
        name: &FieldName,
        value: ValueSpan<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        if self.wire == Wire::JsonLines && copy_scalar(name, value, out) {
            return Ok(());
        }
        self.cell(name, Cell::Json(value.bytes()), out)
    }

    /// A faster [`Self::span`] for many values. It stops at the first that needs more than a copy, and returns how
    /// many it wrote.
    #[inline(never)]
    pub fn scalars<'a>(
        &self,
        values: impl Iterator<Item = (&'a FieldName, ValueSpan<'a>)>,
        out: &mut Vec<u8>,
    ) -> usize {
        if self.wire != Wire::JsonLines {
            return 0;
        }
        let mut count = 0;
        for (name, value) in values {
            if !copy_scalar(name, value, out) {
                break;
            }
            count += 1;
        }
        count
    }

    /// Writes a whole upsert from `cells` that are already in the wire format, with no trailing separator.
    #[inline(always)]
    pub fn copy_row(&self, cells: &[u8], out: &mut Vec<u8>) -> Result<(), EncodeError> {
        let start = self.start_row(Change::Upsert, out);
        out.extend_from_slice(cells);
        if let Wire::Csv { separator, .. } = self.wire {
            out.push(separator);
        }
        self.end_row(start, out)
    }

    /// Ends a row. Every cell ends in a separator, and the last separator is replaced by the row terminator.
    #[inline(always)]
    pub fn end_row(&self, start: usize, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        match self.wire {
            Wire::JsonLines => {
                out.pop_if(|last| *last == b',');
                out.extend_from_slice(b"}\n");
            }
            Wire::Csv { row_end, .. } => {
                out.pop();
                let row = out.get(start..).unwrap_or_default();
                // The warehouse would skip an empty row, and strip a leading byte order mark.
                if row.is_empty() || row.starts_with(BOM) {
                    return bad_row(
                        "CSV cannot carry a row that is empty or starts with a byte order mark",
                    );
                }
                out.push(row_end);
            }
        }
        Ok(())
    }
}

/// Appends a member of a JSON row. For an object or an array it writes nothing, and returns false.
#[inline(always)]
fn copy_scalar(name: &FieldName, value: ValueSpan<'_>, out: &mut Vec<u8>) -> bool {
    if matches!(value.rest, [b'{' | b'[', ..]) {
        return false;
    }
    name.member_start.append_to(out);
    append_prefix(value.rest, value.length, out);
    out.push(b',');
    true
}

fn text_cell<'a>(bytes: Option<&'a [u8]>, what: &str) -> Result<Cell<'a>, EncodeError> {
    bytes.map_or(Ok(Cell::Null), |bytes| {
        validate_utf8(bytes, what).map(Cell::Text)
    })
}

/// Appends one cell and its trailing separator.
#[inline]
fn write_cell(
    wire: Wire,
    name: &FieldName,
    cell: Cell<'_>,
    out: &mut Vec<u8>,
) -> Result<(), EncodeError> {
    let Wire::Csv { separator, row_end } = wire else {
        name.member_start.append_to(out);
        match cell {
            Cell::Null => out.extend_from_slice(b"null"),
            Cell::Integer(number) => logical::integer(number, out),
            Cell::Text(text) => json::quote(text, out),
            Cell::Json(nested @ [b'{' | b'[', ..]) => json::copy_on_one_line(nested, out),
            Cell::Json(scalar) => out.extend_from_slice(scalar),
        }
        out.push(b',');
        return Ok(());
    };
    let start = out.len();
    match cell {
        Cell::Null | Cell::Json(b"null") => out.extend_from_slice(CSV_NULL),
        Cell::Integer(number) => logical::integer(number, out),
        // These are the values that the warehouse's JSON reader would give a column.
        Cell::Json(b"true") => out.push(b'1'),
        Cell::Json(b"false") => out.push(b'0'),
        Cell::Json([b'"', body @ .., b'"']) => {
            json::unescape(body, out);
            check_csv_safe(&out[start..], name, separator, row_end)?;
        }
        Cell::Json(other) => json::copy_on_one_line(other, out),
        Cell::Text(text) => {
            check_csv_safe(text, name, separator, row_end)?;
            out.extend_from_slice(text);
        }
    }
    out.push(separator);
    Ok(())
}

/// Rejects text that unquoted CSV cannot represent.
#[inline]
fn check_csv_safe(
    text: &[u8],
    name: &FieldName,
    separator: u8,
    row_end: u8,
) -> Result<(), EncodeError> {
    if text == CSV_NULL || memchr::memchr2(separator, row_end, text).is_some() {
        return bad_row(format_args!(
            "CSV cannot carry the value of {}: it is the text \\N, or holds the byte {separator:#04x} or {row_end:#04x}",
            name.text
        ));
    }
    Ok(())
}
