//! Maps rows to the fields that the job lists in `columns`.

use routineload_core::{
    config::rows::{Field, OnMissing},
    warehouse::same_name,
};

use super::values::may_hold_boolean;
use crate::{
    error::{EncodeError, bad_row},
    json::{PathExtractor, PathId, ValueSpan},
    rows::MessageRows,
    writer::{Cell, Change, FieldName, RowWriter},
};

/// A row object, and the message that contains it. Neither has surrounding whitespace.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub message: &'a [u8],
    pub object: &'a [u8],
}

/// One place to look for a field's value: a path in the row (`$`), or in the whole message (`$$`).
#[derive(Clone, Copy)]
enum Origin {
    Row(PathId),
    Message(PathId),
}

/// A list of fields, with the extractors that find their values in a row.
pub struct ListedFields {
    in_row: PathExtractor,
    /// `None` if no field has a `$$` path.
    in_message: Option<PathExtractor>,
    /// Each field, with the places to look for its value in order of preference.
    fields: Vec<(FieldName, Vec<Origin>)>,
    /// Each field's path in the row, if none has any other origin. Empty otherwise.
    only_paths: Vec<PathId>,
    /// Suspicious keys. A row that has one of them goes through the checks for unread keys.
    suspicious_keys: Vec<PathId>,
    /// The indexes of the fields for which a boolean must be sent as 0 or 1.
    pub booleans_as_numbers: Vec<usize>,
}

impl ListedFields {
    pub fn new(fields: &[Field]) -> Self {
        Self::with_origins(fields, false)
    }

    /// Builds the list for reading a message's key. A key seldom has the same structure as the value, so each field is
    /// also looked up by its name.
    pub fn of_message_key(fields: &[Field]) -> Self {
        Self::with_origins(fields, true)
    }

    fn with_origins(fields: &[Field], also_by_name: bool) -> Self {
        let mut in_row = PathExtractor::default();
        let mut in_message = None::<PathExtractor>;
        let mut with_origins = |field: &Field| {
            let mut origins = Vec::new();
            for path in &field.paths {
                origins.push(if path.from_message {
                    Origin::Message(in_message.get_or_insert_default().add_path(&path.steps))
                } else {
                    Origin::Row(in_row.add_path(&path.steps))
                });
            }
            if origins.is_empty() || also_by_name {
                origins.push(Origin::Row(in_row.add_key(&field.name, true)));
            }
            (FieldName::new(&field.name), origins)
        };
        let fields: Vec<_> = fields.iter().map(&mut with_origins).collect();
        let only_path = |(_, origins): &(_, Vec<_>)| match origins[..] {
            [Origin::Row(path_id)] => Some(path_id),
            _ => None,
        };
        Self {
            only_paths: fields
                .iter()
                .map(only_path)
                .collect::<Option<_>>()
                .unwrap_or_default(),
            in_row,
            in_message,
            fields,
            suspicious_keys: Vec::new(),
            booleans_as_numbers: Vec::new(),
        }
    }

    /// Makes every row that has `key` go through the checks for unread keys, unless `key` is a listed field. The key
    /// is found in the same pass as the fields.
    pub fn inspect_if_present(&mut self, key: &str) {
        if !self
            .fields
            .iter()
            .any(|(name, _)| same_name(&name.text, key))
        {
            self.suspicious_keys.push(self.in_row.add_key(key, false));
        }
    }

    /// Extracts the `$$` paths. Call it once for each message, before its rows.
    #[inline]
    pub fn read_message(&mut self, message: &[u8]) -> Result<(), EncodeError> {
        match &mut self.in_message {
            Some(extractor) => Ok(extractor.read(message)?),
            None => Ok(()),
        }
    }

    /// Returns each field with its value in `row`, or with `None` if the row lacks it.
    #[inline]
    pub fn read_row<'a>(
        &mut self,
        row: Row<'a>,
    ) -> Result<impl Iterator<Item = (&FieldName, Option<ValueSpan<'a>>)>, EncodeError> {
        self.in_row.read(row.object)?;
        let this = &*self;
        Ok(this
            .fields
            .iter()
            .map(move |(name, origins)| (name, this.value(origins, row))))
    }

    /// The value at the first origin that is present. If none is, the value is null when a path ran into a null or
    /// past an array's end, and missing otherwise.
    #[inline(always)]
    fn value<'a>(&self, origins: &[Origin], row: Row<'a>) -> Option<ValueSpan<'a>> {
        let mut is_null = false;
        for origin in origins {
            let (extractor, path_id, document) = match *origin {
                Origin::Row(path_id) => (&self.in_row, path_id, row.object),
                Origin::Message(path_id) => (self.in_message.as_ref()?, path_id, row.message),
            };
            if let found @ Some(_) = extractor.span(path_id, document) {
                return found;
            }
            is_null |= extractor.is_implied_null(path_id);
        }
        is_null.then_some(ValueSpan::NULL)
    }

    pub fn write(
        &mut self,
        row: Row<'_>,
        change: Change,
        on_missing: OnMissing,
        writer: &RowWriter,
        rows: &mut MessageRows<'_>,
    ) -> Result<(), EncodeError> {
        self.in_row.read(row.object)?;
        let has = |&path_id| self.in_row.get(path_id, row.object).is_some();
        if change == Change::Upsert
            && (rows.checks.inspects_every_row() || self.suspicious_keys.iter().any(has))
        {
            rows.checks.inspect_keys(row.object)?;
        }
        for &index in &self.booleans_as_numbers {
            let value = self.value(&self.fields[index].1, row);
            rows.checks.needs_row_check |=
                value.is_some_and(|value| may_hold_boolean(value.bytes()));
        }
        let out = &mut *rows.out;
        let start = writer.start_row(change, out);
        let spans =
            (self.fields.iter().zip(&self.only_paths)).map_while(|((name, _), &path_id)| {
                Some((name, self.in_row.span(path_id, row.object)?))
            });
        let written = writer.scalars(spans, out);
        let mut has_value = written > 0;
        for (name, origins) in &self.fields[written..] {
            let value = self.value(origins, row);
            has_value |= value.is_some();
            match (value, on_missing) {
                (Some(value), _) => writer.span(name, value, out)?,
                (None, OnMissing::Default) => {}
                (None, OnMissing::Fail) if change == Change::Upsert => {
                    return bad_row(format_args!("the row has no value for {}", name.text));
                }
                (None, _) => writer.cell(name, Cell::Null, out)?,
            }
        }
        if !has_value {
            return bad_row(
                "the row has none of the fields in columns; see their paths, format.roots and format.envelope",
            );
        }
        writer.end_row(start, out)
    }
}
