//! The CEL rules that forbid combinations of a job's row settings.

use serde_json::Value;

use crate::api::rules::rule;

#[expect(
    clippy::too_many_lines,
    reason = "a list of rules that share their terms"
)]
pub(super) fn rules() -> Vec<Value> {
    let load_is = |field: &str, value: &str| {
        format!("(has(self.load) && has(self.load.{field}) && self.load.{field} == '{value}')")
    };
    let load_has = |field: &str| format!("(has(self.load) && has(self.load.{field}))");
    let any_column = |test: &str| format!("(has(self.columns) && self.columns.exists(c, {test}))");
    let not_both = |a: &str, b: &str, message| rule(&format!("!({a}) || !({b})"), message);
    let csv = "self.format.type == 'Csv'";
    let deletes = "self.tombstones == 'Delete'";
    let filters = "has(self.where) || has(self.precedingFilter)";
    let no_fields = format!("!{}", any_column("!has(c.expression)"));
    let merges = format!(
        "{} || {}",
        load_is("mergeType", "Merge"),
        load_is("mergeType", "Delete")
    );
    let missing_is_set =
        "(has(self.format.onMissingField) && self.format.onMissingField != 'UseDefault')";
    let changes_table = "has(self.schema) && ((has(self.schema.createTable) && self.schema.createTable == 'IfMissing') \
        || (has(self.schema.onNewField) && self.schema.onNewField == 'AddColumn'))";
    let by_name = "(has(self.otherColumns) && self.otherColumns == 'ByName')";
    let keeps_deleted = "has(self.deletes) && self.deletes != 'Apply'";
    let no_envelope = "!has(self.format.envelope)";
    vec![
        not_both(
            csv,
            &format!("{by_name} || ({changes_table})"),
            "otherColumns: ByName, schema.createTable and schema.onNewField: AddColumn need format.type Json, Avro or Protobuf, whose fields have names",
        ),
        not_both(
            changes_table,
            &format!("!({no_fields}) && !{by_name}"),
            "schema.createTable and schema.onNewField: AddColumn match columns by name; with fields listed in columns, set otherColumns: ByName",
        ),
        not_both(
            keeps_deleted,
            &format!("{no_envelope} || {deletes}"),
            "deletes: Ignore and Mark need format.envelope, and cannot go with tombstones: Delete",
        ),
        not_both(
            "has(self.metadataColumns) && has(self.metadataColumns.sourceTable)",
            no_envelope,
            "metadataColumns.sourceTable needs format.envelope",
        ),
        not_both(
            csv,
            &any_column("has(c.path)"),
            "columns: Csv fields go by position, and take no path",
        ),
        not_both(
            csv,
            "has(self.schema) && has(self.schema.onNewField) && self.schema.onNewField == 'Halt'",
            "schema.onNewField: Halt needs format.type Json, Avro or Protobuf, whose fields have names",
        ),
        not_both(
            csv,
            deletes,
            "tombstones: Delete needs format.type Json, Avro or Protobuf",
        ),
        not_both(
            deletes,
            filters,
            "tombstones: Delete cannot go with where or precedingFilter, which would drop the deletes",
        ),
        not_both(
            &format!("{deletes} || has(self.format.envelope)"),
            &merges,
            "load.mergeType cannot go with format.envelope or tombstones: Delete, which mark deletes themselves",
        ),
        not_both(
            "has(self.format.envelope)",
            &format!(
                "{} || ({} && {missing_is_set})",
                load_is("partialUpdate", "Fixed"),
                load_has("partialUpdate")
            ),
            "with format.envelope, load.partialUpdate must be Flexible and format.onMissingField unset, so that only what an event leaves out is kept",
        ),
        not_both(
            missing_is_set,
            &no_fields,
            "format.onMissingField needs the fields listed in columns",
        ),
        not_both(
            csv,
            &load_has("sendAs"),
            "load.sendAs is for format.type Json, Avro and Protobuf",
        ),
        not_both(
            &load_is("sendAs", "Csv"),
            &format!("!{missing_is_set}"),
            "load.sendAs: Csv cannot leave out a field for the column's default; list columns, and set format.onMissingField to UseNull or Fail",
        ),
        not_both(
            &load_is("partialUpdate", "Fixed"),
            &no_fields,
            "load.partialUpdate: Fixed needs the keys and the columns to update listed in columns",
        ),
        not_both(
            &load_is("partialUpdate", "Flexible"),
            &format!(
                "{csv} || {filters} || {merges} || {} || {} || {}",
                load_is("sendAs", "Csv"),
                load_has("sequenceColumn"),
                any_column("has(c.expression)"),
            ),
            "load.partialUpdate: Flexible cannot go with Csv, expressions, filters, mergeType or sequenceColumn",
        ),
    ]
}
