//! Turns a tombstone into a delete of the row that its key identifies.

use routineload_core::{
    config::rows::{Envelope, OnMissing, RowPlan},
    warehouse::TableSchema,
};

use super::mongodb::{self, Document};
use crate::{
    error::{EncodeError, bad_row},
    json,
    logical::ConnectEnvelope,
    mapping::{self, Mapper, Row},
    rows::MessageRows,
    text::{trim, validate_utf8},
    writer::{Cell, Change, FieldName, RowWriter},
};

/// Writes the delete for a tombstone, taking the values of the table's key from the message's key.
pub struct TombstoneDeleter {
    /// Set if the table's key consists only of metadata columns, so that the message's key need not be parsed. It
    /// lists the fields to fill with nulls, which a CSV row must have.
    metadata_only: Option<Vec<FieldName>>,
    /// `"name":` for the table's key column, if there is exactly one. A message key that is not an object becomes that
    /// column's value.
    only_key: Option<Vec<u8>>,
    connect: ConnectEnvelope,
    /// Set if the table's key is a MongoDB document's `_id`.
    document: Option<Document>,
    mapper: Mapper,
    /// The buffer in which such a key is wrapped in an object.
    object: Vec<u8>,
}

impl TombstoneDeleter {
    pub fn new(plan: &RowPlan, table: Option<&TableSchema>) -> Self {
        let key = mapping::key_fields(plan, table);
        let padded = plan
            .fields
            .iter()
            .filter(|_| plan.on_missing != OnMissing::Default);
        let is_metadata = plan.metadata.key.is_some() && key.as_ref().is_some_and(Vec::is_empty);
        Self {
            metadata_only: is_metadata
                .then(|| padded.map(|field| FieldName::new(&field.name)).collect()),
            only_key: match key.as_deref() {
                Some([only]) => Some(json::member_start(&only.name)),
                _ => None,
            },
            connect: ConnectEnvelope::new(plan),
            document: (plan.envelope == Some(Envelope::Debezium)
                && key.as_deref().is_some_and(mongodb::is_document_id))
            .then(Document::default),
            mapper: Mapper::of_message_key(plan, table),
            object: Vec::new(),
        }
    }

    pub fn write(
        &mut self,
        key: Option<&[u8]>,
        writer: &RowWriter,
        rows: &mut MessageRows<'_>,
    ) -> Result<(), EncodeError> {
        let Some(key) = key else {
            return bad_row("the tombstone has no key to delete by");
        };
        if let Some(fields) = &self.metadata_only {
            let start = writer.start_row(Change::Delete, rows.out);
            for name in fields {
                writer.cell(name, Cell::Null, rows.out)?;
            }
            writer.end_row(start, rows.out)?;
            return rows.count_row();
        }
        let document = trim(validate_utf8(key, "the key")?);
        let in_key = |error| match error {
            EncodeError::BadRow(why) => {
                EncodeError::BadRow(format!("in the tombstone's key: {why}"))
            }
            other => other,
        };
        let id = self.document.as_mut().map(|id| id.of_key(key));
        let value = match (id.transpose().map_err(in_key)?.flatten(), document) {
            (Some(id), _) => Some(id),
            (_, [b'{', ..]) => Some(self.connect.open(document).map_err(in_key)?),
            (_, [b'"', ..]) if json::validate(document).is_ok() => Some(document),
            _ => None,
        };
        let object = match (value, &self.only_key) {
            (Some(object @ [b'{', ..]), _) => object,
            (_, Some(member_start)) => {
                self.object.clear();
                self.object.push(b'{');
                self.object.extend_from_slice(member_start);
                match value {
                    Some(scalar) => self.object.extend_from_slice(scalar),
                    None => json::quote(key, &mut self.object),
                }
                self.object.push(b'}');
                &self.object
            }
            (_, None) => {
                return bad_row(
                    "the tombstone's key is no object, and the table's schema does not show one key column to hold it",
                );
            }
        };
        let row = Row {
            message: object,
            object,
        };
        self.mapper.read_message(object)?;
        self.mapper
            .write(row, Change::Delete, writer, rows)
            .map_err(in_key)
    }
}
