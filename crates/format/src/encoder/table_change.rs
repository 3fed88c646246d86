//! Stops the encoder at a message for which the table must be created or altered.

use routineload_core::{
    Fault, Reason,
    config::rows::{LoadOptions, MetadataColumns, OnNewField, RowPlan, Tombstones},
    ddl::{self, SourceColumn, SourceSchema, SqlType},
    topic::Record,
    warehouse::TableSchema,
};

use super::Encoder;
use crate::{
    checks::Observation,
    error::{EncodeError, Prerequisite},
    source_schema::{Found, SchemaReader},
};

/// Compares each message's own schema with the table.
pub(super) struct SchemaCheck {
    plan: RowPlan,
    /// Whether no row can be loaded yet, because the table or one of its metadata columns is missing.
    awaits_table: bool,
    pub reader: SchemaReader,
}

impl SchemaCheck {
    pub fn new(plan: &RowPlan, awaits_table: bool) -> Self {
        Self {
            plan: plan.clone(),
            awaits_table,
            reader: SchemaReader::new(plan),
        }
    }
}

impl Encoder {
    /// Builds an encoder for a table that the job is to create. It passes over the messages that have no
    /// row, and fails with [`EncodeError::NeedsTableChange`] at the first that has one.
    pub fn for_missing_table(plan: &RowPlan) -> Result<Self, Fault> {
        Self::awaiting_table(plan, None)
    }

    pub(super) fn awaiting_table(
        plan: &RowPlan,
        table: Option<&TableSchema>,
    ) -> Result<Self, Fault> {
        // A table that does not exist has no rows to delete.
        let mut finds_rows = plan.clone();
        if table.is_none() && plan.tombstones == Tombstones::Delete {
            finds_rows.tombstones = Tombstones::Ignore;
        }
        let mut encoder = Self::finding_rows(&finds_rows, table)?;
        encoder.reads_key |= plan.reads_changes();
        encoder.schema_check = Some(SchemaCheck::new(plan, true).into());
        Ok(encoder)
    }

    /// Builds an encoder with only those settings that decide whether a message has rows.
    pub(crate) fn finding_rows(plan: &RowPlan, table: Option<&TableSchema>) -> Result<Self, Fault> {
        let finds_rows = RowPlan {
            fields: Vec::new(),
            other_columns_by_name: false,
            computed: Vec::new(),
            preceding_filter: None,
            metadata: MetadataColumns::default(),
            on_new_field: Some(OnNewField::Ignore),
            load: LoadOptions::default(),
            ..plan.clone()
        };
        let mut encoder = Self::build(&finds_rows, table)?;
        encoder.checks.finds_rows_only = true;
        encoder.builder.pairs_tombstones &= table.is_some();
        Ok(encoder)
    }

    /// Whether this encoder gives no rows until the table has been created or altered.
    pub fn awaits_table(&self) -> bool {
        self.schema_check
            .as_ref()
            .is_some_and(|check| check.awaits_table)
    }

    /// Returns `written`, the result of the first pass, unless the table must change for the message.
    pub(super) fn check_schema(
        &mut self,
        record: &Record<'_>,
        written: Result<u32, EncodeError>,
    ) -> Result<u32, EncodeError> {
        let new_fields = self.checks.take_new_fields();
        let has_rows = matches!(written, Ok(1..)) || !new_fields.is_empty();
        let Some(check) = self
            .schema_check
            .as_mut()
            .filter(|_| has_rows && self.checks.halts())
        else {
            return written;
        };
        let binary = self.binary.as_deref();
        let key = match binary {
            Some(binary) if self.reads_key && binary.decoder.has_framed_key(record) => {
                Some(&binary.key[..])
            }
            _ => record.key,
        };
        let decoded = binary.filter(|_| record.value.is_some());
        let decoded =
            decoded.and_then(|binary| Some((binary.kind, binary.decoder.schema(binary.kind)?)));
        // A message may hold several documents, each with a schema of its own.
        let mut rest = record.value.unwrap_or_default();
        loop {
            let found = if self.checks.is_schemaless {
                rest = &[];
                Found::NoSchema
            } else {
                check.reader.read(&mut rest, decoded, key)
            };
            let source = match found {
                Found::Passed if rest.is_empty() => return written,
                Found::Passed => continue,
                Found::Unreadable(why) => return Err(needs_person(&why)),
                Found::Schema(source) => source,
                Found::NoSchema if new_fields.is_empty() && !check.awaits_table => return written,
                // Without its schema, a change event's date is only a number, and its decimal only base64.
                Found::NoSchema if check.plan.envelope.is_some() && !new_fields.is_empty() => {
                    return Err(needs_person(&format!(
                        "the table lacks {}, and the event has no schema to take a type from",
                        new_fields.join(", ")
                    )));
                }
                Found::NoSchema => text_columns(&new_fields),
            };
            let change = ddl::next_change(&check.plan, &source, self.table.as_ref());
            if change == Ok(None) {
                check.reader.pass();
                if rest.is_empty() {
                    return written;
                }
                continue;
            }
            // The field is about to get its column, or the halt names it.
            let observations = &mut self.checks.observations;
            observations.retain(|seen| !matches!(seen, Observation::UnknownField(_)));
            return Err(match change {
                _ if !self.checks.schema_is_current => {
                    EncodeError::Needs(Prerequisite::CurrentSchema)
                }
                Ok(_) => EncodeError::NeedsTableChange(source.into()),
                Err(fault) => EncodeError::Halt(fault),
            });
        }
    }
}

fn needs_person(why: &str) -> EncodeError {
    EncodeError::Halt(Fault::new(Reason::SchemaChangeNeeded, why))
}

/// Columns for fields that have no schema. Only text can hold whatever value comes later.
fn text_columns(names: &[String]) -> SourceSchema {
    let column = |name: &String| SourceColumn {
        name: name.clone(),
        kind: SqlType::UnsizedText,
        comment: None,
        has_default: false,
    };
    SourceSchema {
        columns: names.iter().map(column).collect(),
        key: Vec::new(),
    }
}
