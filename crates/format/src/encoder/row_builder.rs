//! Sends a decoded message to the reader for its format, or to the job's tombstone policy.

use routineload_core::{
    config::rows::{MAX_MESSAGE_BYTES, MAX_ROWS_BYTES},
    topic::Record,
};

use crate::{
    changes::TombstoneDeleter,
    error::{EncodeError, bad_row},
    readers::{CsvReader, JsonReader},
    rows::{Content, MessageRows},
    text::trim,
    writer::RowWriter,
};

/// Connects a format's reader to the row writer, and applies the job's tombstone policy.
pub struct RowBuilder {
    pub reader: FormatReader,
    pub on_tombstone: OnTombstone,
    /// Whether each tombstone is expected to follow a delete event, as in Debezium's topics.
    pub pairs_tombstones: bool,
    pub writer: RowWriter,
}

/// The reader for the job's format. Decoded Avro and Protobuf use the JSON reader.
pub enum FormatReader {
    Csv(Box<CsvReader>),
    Json(Box<JsonReader>),
}

/// What the job does with a tombstone, which is a message with a null value.
pub enum OnTombstone {
    Ignore,
    Delete(Box<TombstoneDeleter>),
    /// The job asks for deletes, but a tombstone cannot delete from this table. Only the delete event before the
    /// tombstone can. The text explains why.
    RelyOnEvent(String),
    Fail,
}

impl RowBuilder {
    /// Whether `object`, and any other object with the same keys, can be sent unchanged.
    pub fn can_copy(&mut self, object: &[u8], rows: &mut MessageRows<'_>) -> bool {
        match &mut self.reader {
            FormatReader::Json(reader) => reader.can_copy(object, rows.checks),
            FormatReader::Csv(_) => false,
        }
    }

    /// Writes a message that is one valid row in the wire format already. For any other it writes nothing, and
    /// returns false.
    #[inline]
    pub fn pass_through(&mut self, record: &Record<'_>, out: &mut Vec<u8>) -> bool {
        let Some(value) = record
            .value
            .filter(|value| value.len() <= MAX_MESSAGE_BYTES)
        else {
            return false;
        };
        let cells = match &self.reader {
            FormatReader::Csv(csv) => csv.plain_row(value),
            FormatReader::Json(json) => json.plain_row(value),
        };
        let start = out.len();
        let is_written = cells.is_some_and(|cells| {
            (!self.writer.has_metadata() || self.writer.set_metadata(record).is_ok())
                && self.writer.copy_row(cells, out).is_ok()
                && out.len() - start <= MAX_ROWS_BYTES
        });
        if !is_written {
            out.truncate(start);
        }
        is_written
    }

    /// Writes a row whose `cells` are already in the wire format.
    #[inline]
    pub fn copy(
        &mut self,
        record: &Record<'_>,
        cells: &[u8],
        rows: &mut MessageRows<'_>,
    ) -> Result<(), EncodeError> {
        self.writer.set_metadata(record)?;
        self.writer.copy_row(cells, rows.out)?;
        rows.count_row()
    }

    /// Parses `value` and writes its rows. `value` is the record's value, already validated as UTF-8.
    #[inline]
    pub fn write(
        &mut self,
        record: &Record<'_>,
        value: &[u8],
        rows: &mut MessageRows<'_>,
    ) -> Result<(), EncodeError> {
        // A key or header that its column cannot hold is an error only if the message is selected, so the result is
        // kept for later.
        let metadata_result = self.writer.set_metadata(record);
        let content = match &mut self.reader {
            FormatReader::Csv(csv) => csv.write(value, &self.writer, rows).map(|()| Content::Rows),
            FormatReader::Json(reader) => match trim(value) {
                [] => Ok(Content::Rows),
                text => reader.write(text, &mut self.writer, rows),
            },
        };
        if metadata_result.is_err() && (rows.count > 0 || !rows.checks.has_unselected) {
            return metadata_result;
        }
        match content? {
            Content::Rows => Ok(()),
            Content::Tombstone => self.write_tombstone(record, rows),
        }
    }

    /// Applies the job's tombstone policy. A delete writes one row.
    pub fn write_tombstone(
        &mut self,
        record: &Record<'_>,
        rows: &mut MessageRows<'_>,
    ) -> Result<(), EncodeError> {
        let checks = &mut *rows.checks;
        let ignores = matches!(self.on_tombstone, OnTombstone::Ignore);
        if ignores && !self.pairs_tombstones {
            return Ok(());
        }
        let is_selected = checks.select.decide_by_key(rows.key);
        if is_selected == Some(false) {
            checks.has_unselected = true;
            return Ok(());
        }
        match &mut self.on_tombstone {
            OnTombstone::Ignore => checks.check_ignored_tombstone(rows.record),
            OnTombstone::Fail => {
                bad_row("the message is a tombstone, and the job sets tombstones: Fail")
            }
            OnTombstone::Delete(deleter) if is_selected.is_some() => {
                // The key may hold a logical type that failed to convert.
                checks.needs_row_check = true;
                self.writer.set_metadata(record)?;
                deleter.write(rows.key, &self.writer, rows)
            }
            // The delete event before this tombstone has already deleted the row, if the row was selected.
            OnTombstone::Delete(_) | OnTombstone::RelyOnEvent(_)
                if self.pairs_tombstones && checks.follows_its_delete(rows.record)? =>
            {
                Ok(())
            }
            OnTombstone::RelyOnEvent(why) => bad_row(format_args!(
                "no delete event comes before the tombstone, as when compaction has removed that, and {why}"
            )),
            OnTombstone::Delete(_) => bad_row(
                "the tombstone's key lacks a path that select reads, so it may delete a row that is not this job's; select by key or header",
            ),
        }
    }
}
