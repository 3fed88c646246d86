//! Maps a row's keys to the columns of the same names. This applies when the job lists no fields.

use routineload_core::{
    config::rows::{Dialect, RowPlan},
    warehouse::TableSchema,
};

use super::values::{booleans_as_numbers, may_hold_boolean};
use crate::{
    checks::Checks,
    error::{EncodeError, bad_row},
    json::{self, Items, Key, NameIndex, NameMatch, ShapeCache, ShapeMatch},
    rows::MessageRows,
    writer::{Cell, Change, FieldName, RowWriter},
};

/// Writes rows whose keys are column names.
///
/// Most rows are copied unchanged. A row is rebuilt only if one of its keys must be dropped or respelled.
pub struct ByName {
    dialect: Dialect,
    /// The metadata columns, then the table's other columns.
    names: NameIndex,
    /// How many of `names` are metadata columns, which a message may not set.
    reserved: usize,
    /// The table's other columns, in the order of `names`.
    columns: Vec<FieldName>,
    /// For each column, whether a boolean must be sent to it as 0 or 1. Empty if no column needs that.
    booleans_as_numbers: Vec<bool>,
    /// For each column, the number of the last row that gave it a value. This keeps a respelled key from duplicating
    /// another key.
    filled_in: Vec<u64>,
    /// The number of the current row.
    row: u64,
    scratch: Vec<u8>,
    /// The shape of rows that are sent unchanged. Each key is tagged with its entry in `booleans_as_numbers`.
    verbatim_shape: ShapeCache<bool>,
}

/// What happens to one key of a row.
enum KeyUse {
    /// The key matches no known column. It is still sent, because the credentials may be unable to read the table's
    /// schema.
    Unknown,
    /// The key is exactly the name of this column.
    Column(usize),
    /// The key names this column in another letter case or with escapes, so the column's own spelling is sent.
    Respelled(usize),
    /// The key would set a metadata column or one of the engine's hidden columns.
    Dropped,
}

impl ByName {
    pub fn new(plan: &RowPlan, table: Option<&TableSchema>) -> Self {
        let mut names = NameIndex::default();
        let metadata = plan
            .metadata
            .iter()
            .map(|(name, _)| names.add(name, true) + 1);
        let reserved = metadata.max().unwrap_or(0);
        let mut columns = Vec::new();
        let mut as_numbers = Vec::new();
        for column in table.iter().flat_map(|table| &table.columns) {
            let name = &column.name;
            if !plan.metadata.has(name)
                && !plan.dialect.is_hidden(name.as_bytes())
                && names.add(name, true) == reserved + columns.len()
            {
                columns.push(FieldName::new(name));
                as_numbers.push(booleans_as_numbers(plan, column));
            }
        }
        if !as_numbers.contains(&true) {
            as_numbers.clear();
        }
        Self {
            dialect: plan.dialect,
            names,
            reserved,
            filled_in: vec![0; columns.len()],
            columns,
            booleans_as_numbers: as_numbers,
            row: 0,
            scratch: Vec::new(),
            verbatim_shape: ShapeCache::default(),
        }
    }

    #[inline(always)]
    fn use_of(&mut self, key: Key<'_>, position: usize) -> KeyUse {
        match self.names.find(key, position) {
            NameMatch::Exact(index) | NameMatch::OtherCase(index) if index < self.reserved => {
                KeyUse::Dropped
            }
            // The warehouse may compare keys without unescaping them, so an escaped key is respelled.
            NameMatch::Exact(index) if !key.escaped => KeyUse::Column(index - self.reserved),
            NameMatch::Exact(index) | NameMatch::OtherCase(index) => {
                KeyUse::Respelled(index - self.reserved)
            }
            NameMatch::None => {
                let mut name = key.raw;
                if key.escaped {
                    self.scratch.clear();
                    json::unescape(key.raw, &mut self.scratch);
                    name = &self.scratch;
                }
                if self.dialect.is_hidden(name) {
                    KeyUse::Dropped
                } else {
                    KeyUse::Unknown
                }
            }
        }
    }

    /// Whether some values must be looked at, even in a row of the usual shape.
    pub fn reads_values(&self) -> bool {
        !self.booleans_as_numbers.is_empty()
    }

    /// Whether `object` is JSON on one line, with keys that have passed [`Self::scan_keys`] and need no change.
    #[inline]
    pub fn has_usual_shape(&self, object: &[u8]) -> bool {
        match self.verbatim_shape.try_match(object, |_, _| {}) {
            ShapeMatch::Miss => false,
            ShapeMatch::Hit => memchr::memchr2(b'\n', b'\r', object).is_none(),
            ShapeMatch::HitOnOneLine => true,
        }
    }

    /// Writes one row. `object` starts with a brace and has no trailing whitespace, but may be invalid JSON.
    pub fn write(
        &mut self,
        object: &[u8],
        change: Change,
        writer: &RowWriter,
        rows: &mut MessageRows<'_>,
    ) -> Result<(), EncodeError> {
        let cached = if self.booleans_as_numbers.is_empty() {
            self.verbatim_shape.try_match(object, |_, _| {})
        } else {
            self.verbatim_shape.try_match(object, |as_numbers, value| {
                rows.checks.needs_row_check |= as_numbers && may_hold_boolean(&object[value]);
            })
        };
        let is_verbatim =
            cached != ShapeMatch::Miss || self.scan_keys(object, change, rows.checks)?;
        let out = &mut *rows.out;
        let start = writer.start_row(change, out);
        if cached == ShapeMatch::HitOnOneLine {
            out.extend_from_slice(&object[1..object.len() - 1]);
        } else if is_verbatim {
            json::copy_on_one_line(&object[1..object.len() - 1], out);
        } else {
            self.copy_members(object, writer, out)?;
        }
        writer.end_row(start, out)
    }

    /// Validates the object, checks its keys, and returns whether it can be sent unchanged. This is the slow path, for
    /// objects that miss the shape cache.
    pub fn scan_keys(
        &mut self,
        object: &[u8],
        change: Change,
        checks: &mut Checks,
    ) -> Result<bool, EncodeError> {
        self.row += 1;
        let mut needs_inspection = false;
        let mut position = 0;
        let mut is_verbatim = true;
        let mut has_column = false;
        let mut members = Items::new(object);
        while let Some((key, value)) = members.next_member()? {
            let key_use = self.use_of(key, position);
            if let KeyUse::Column(index) | KeyUse::Respelled(index) = key_use {
                checks.needs_row_check |= self.booleans_as_numbers.get(index) == Some(&true)
                    && may_hold_boolean(&object[value]);
            } else {
                needs_inspection = needs_inspection || checks.needs_inspection(key, position);
            }
            match key_use {
                KeyUse::Unknown => has_column |= self.columns.is_empty(),
                KeyUse::Column(index) => {
                    self.filled_in[index] = self.row;
                    has_column = true;
                }
                KeyUse::Respelled(_) => {
                    is_verbatim = false;
                    has_column = true;
                }
                KeyUse::Dropped => is_verbatim = false,
            }
            position += 1;
        }
        // Unknown fields do not matter in a delete, which stores no values.
        let is_inspected = needs_inspection && change == Change::Upsert;
        if is_inspected {
            checks.inspect_keys(object)?;
        }
        // The warehouse would accept such a row because of its metadata columns, and fill the rest with defaults.
        if !has_column {
            return bad_row(
                "no key of the row names a column of the table; see columns, format.roots and format.envelope",
            );
        }
        if is_verbatim && (is_inspected || !needs_inspection) {
            self.verbatim_shape.learn(object, |key, position| {
                Some(match self.names.find(key, position) {
                    NameMatch::Exact(index) => {
                        self.booleans_as_numbers.get(index - self.reserved) == Some(&true)
                    }
                    NameMatch::OtherCase(_) | NameMatch::None => false,
                })
            });
        }
        Ok(is_verbatim)
    }

    /// Clears the shape cache, so that the next row goes through [`Self::scan_keys`].
    pub fn reset_key_caches(&mut self) {
        self.verbatim_shape = ShapeCache::default();
    }

    /// Copies the object member by member, dropping and respelling keys as needed.
    fn copy_members(
        &mut self,
        object: &[u8],
        writer: &RowWriter,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        let mut members = Items::new(object);
        let mut position = 0;
        while let Some((key, value)) = members.next_member()? {
            let value = &object[value];
            match self.use_of(key, position) {
                KeyUse::Unknown | KeyUse::Column(_) => {
                    out.push(b'"');
                    out.extend_from_slice(key.raw);
                    out.extend_from_slice(b"\":");
                    json::copy_on_one_line(value, out);
                    out.push(b',');
                }
                KeyUse::Respelled(index) if self.filled_in[index] != self.row => {
                    self.filled_in[index] = self.row;
                    writer.cell(&self.columns[index], Cell::Json(value), out)?;
                }
                KeyUse::Respelled(_) | KeyUse::Dropped => {}
            }
            position += 1;
        }
        Ok(())
    }
}
