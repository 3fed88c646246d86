//! Reads a table's columns from the `_schema` endpoint or `SHOW FULL COLUMNS`, and adds the details that only
//! `SHOW CREATE TABLE` reveals.

use routineload_core::{
    Fault, Reason,
    config::{
        plan::Destination,
        rows::{Dialect, RowPlan, Tombstones},
    },
    warehouse::{Column, TableSchema},
};
use serde::Deserialize;

use super::{client::Client, definition::Definition, http_sql::Row, show::ShowResult, sql};

/// The name prefix of the hidden columns that StarRocks adds for a partition expression.
const HIDDEN_COLUMN_PREFIX: &str = "__generated_partition_column_";

/// A column in the reply of `_schema`. StarRocks and older Doris releases return only names and types.
#[derive(Deserialize)]
pub(super) struct Property {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    type_sql: Option<String>,
    precision: Option<String>,
    scale: Option<String>,
    is_nullable: Option<String>,
    is_key: Option<String>,
}

impl From<Property> for Column {
    fn from(property: Property) -> Self {
        let decimal = property
            .precision
            .zip(property.scale)
            .filter(|_| property.kind.starts_with("DECIMAL"))
            .map(|(precision, scale)| format!("decimal({precision},{scale})"));
        Self {
            name: property.name,
            kind: property.kind.to_uppercase(),
            full_type: property.type_sql.or(decimal),
            nullable: property.is_nullable.as_deref().and_then(yes_or_no),
            key: property.is_key.as_deref().and_then(yes_or_no),
            ..Self::default()
        }
    }
}

impl Client {
    /// Returns `listed`, the result of `_schema`, unless that was denied for lack of the SELECT privilege. Then
    /// it falls back to `SHOW FULL COLUMNS`, and returns `None` if that is unavailable too.
    pub async fn columns(
        &self,
        destination: &Destination,
        listed: Result<TableSchema, Fault>,
    ) -> Result<Option<TableSchema>, Fault> {
        match listed {
            Err(fault) if fault.reason == Reason::WarehouseAccessDenied => {}
            listed => return listed.map(Some),
        }
        let statement = format!("SHOW FULL COLUMNS FROM {}", sql::table_name(destination));
        let result = self.show(&destination.database, &statement, "to show the table");
        let ShowResult::Rows(rows) = result.await? else {
            return Ok(None);
        };
        let columns: Option<Vec<_>> = rows.iter().map(parse_column).collect();
        match columns.filter(|columns| !columns.is_empty()) {
            Some(columns) => Ok(Some(TableSchema {
                columns,
                ..TableSchema::default()
            })),
            None => Err(Fault::new(
                Reason::Unknown,
                "SHOW FULL COLUMNS gave no column, or one with no name or type",
            )),
        }
    }
}

/// Parses a row of `SHOW FULL COLUMNS`.
fn parse_column(row: &Row) -> Option<Column> {
    let full_type = row.get("Type")?;
    let flag = |name: &str| yes_or_no(row.get(name)?);
    Some(Column {
        name: row.get("Field")?.clone(),
        kind: kind_of(full_type),
        full_type: Some(compact(full_type)),
        nullable: flag("Null"),
        key: flag("Key"),
        ..Column::default()
    })
}

fn yes_or_no(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "yes" | "true" => Some(true),
        "no" | "false" => Some(false),
        _ => None,
    }
}

/// Returns a type's name without its parameters, as `_schema` spells it.
fn kind_of(full_type: &str) -> String {
    let bare = full_type.split(['(', '<']).next().unwrap_or_default();
    match bare.to_uppercase() {
        kind if kind == "TEXT" => "STRING".into(),
        kind => kind,
    }
}

fn compact(full_type: &str) -> String {
    full_type.replace(", ", ",")
}

/// Fills in what the list of columns left unknown, from the table's definition.
pub(super) fn complete(schema: &mut TableSchema, definition: Option<&Definition>) {
    let key = definition.and_then(Definition::key);
    for column in &mut schema.columns {
        if let Some(declared) = definition.and_then(|table| table.column(&column.name)) {
            // StarRocks reports every nested type under this name.
            if column.kind == "INVALID_TYPE" {
                column.kind = kind_of(declared.full_type);
            }
            column
                .full_type
                .get_or_insert_with(|| compact(declared.full_type));
            column.nullable = column.nullable.or(declared.nullable);
            column.auto_increment = Some(declared.auto_increment);
            column.generated = Some(declared.generated);
        }
        if column.name.starts_with(HIDDEN_COLUMN_PREFIX) {
            column.generated = Some(true);
        }
        let is_key = key.as_ref().map(|(_, names)| names.contains(&column.name));
        column.key = column.key.or(is_key);
    }
    schema.keys = schema.keys.or(key.map(|(model, _)| model));
    let sequence = definition.and_then(|table| table.property("function_column.sequence_col"));
    schema.sequence_column = sequence.and_then(|name| Some(schema.column(name)?.name.clone()));
}

/// Returns a warning if the user could not read all of the table's schema, and the job could therefore load
/// wrong data unnoticed.
pub fn schema_warning(rows: &RowPlan, table: Option<&TableSchema>) -> Option<Fault> {
    let Some(table) = table else {
        let message = "the login cannot read the table's columns, so a misspelt column or a key in another letter case goes unseen";
        let advice =
            "Grant it SELECT on the table, or let loaders reach the LoadTarget's queryPort.";
        // A job that stalls without them loads nothing, and a warning would outlast the stall.
        return (!rows.needs_table_columns())
            .then(|| Fault::new(Reason::SchemaUnknown, message).with_advice(advice));
    };
    // Only the definition says whether a column is AUTO_INCREMENT, so a known value means that it was read.
    let columns = || table.columns.iter();
    if columns().any(|column| column.auto_increment.is_some()) {
        return None;
    }
    let risk = match rows.dialect {
        Dialect::StarRocks if rows.fields.is_empty() && columns().any(|c| c.kind == "BIGINT") => {
            "if a column is AUTO_INCREMENT, StarRocks replaces its values unless the job lists its columns"
        }
        Dialect::Doris if rows.tombstones == Tombstones::Delete => {
            "if the table has a sequence column, a tombstone deletes no row"
        }
        _ => return None,
    };
    let message = format_args!("the login cannot run SHOW CREATE TABLE; {risk}");
    Some(Fault::new(Reason::SchemaUnknown, message))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use routineload_core::warehouse::KeyModel;

    fn completed(properties: Value, definition: Option<&str>) -> TableSchema {
        let properties: Vec<Property> = serde_json::from_value(properties).unwrap();
        let mut schema = TableSchema {
            columns: properties.into_iter().map(Column::from).collect(),
            ..TableSchema::default()
        };
        let definition = definition.map(|text| Definition(text.into()));
        complete(&mut schema, definition.as_ref());
        schema
    }

    #[test]
    fn only_the_definition_shows_which_columns_starrocks_fills_itself() {
        let properties = json!([
            {"name": "id", "type": "BIGINT"},
            {"name": "days", "type": "INVALID_TYPE"},
            {"name": "price", "type": "DECIMAL64", "precision": "12", "scale": "2"},
            {"name": "__generated_partition_column_0", "type": "VARCHAR"},
        ]);
        let definition = "CREATE TABLE `t` (\n  `id` bigint(20) NOT NULL AUTO_INCREMENT COMMENT \"\",\n  \
            `days` array<date> NULL COMMENT \"\",\n  `price` decimal(12, 2) NULL AS id * 2 COMMENT \"\"\n\
            ) ENGINE=OLAP \nPRIMARY KEY(`id`)";
        let filled = |schema: &TableSchema| -> Vec<_> {
            let columns = schema.columns.iter();
            columns.map(|c| (c.auto_increment, c.generated)).collect()
        };
        let (yes, no) = (Some(true), Some(false));
        let known = completed(properties.clone(), Some(definition));
        assert_eq!(
            filled(&known),
            [(yes, no), (no, no), (no, yes), (None, yes)]
        );
        assert_eq!(
            (known.keys, known.columns[0].key),
            (Some(KeyModel::Unique), yes)
        );
        let days = &known.columns[1];
        assert_eq!(
            (&*days.kind, days.full_type.as_deref()),
            ("ARRAY", Some("array<date>"))
        );

        let unknown = completed(properties, None);
        assert_eq!(
            filled(&unknown),
            [(None, None), (None, None), (None, None), (None, yes)]
        );
        assert_eq!(
            unknown.columns[2].full_type.as_deref(),
            Some("decimal(12,2)")
        );
    }

    #[test]
    fn a_sequence_column_is_given_in_the_tables_spelling_and_a_hidden_one_is_not() {
        let sequence = |property: &str| {
            let properties = json!([{"name": "Version", "type": "INT"}]);
            completed(properties, Some(&format!("PROPERTIES (\n{property}\n);"))).sequence_column
        };
        let mapped = sequence(r#""function_column.sequence_col" = "version","#);
        assert_eq!(mapped.as_deref(), Some("Version"));
        assert_eq!(
            sequence(r#""function_column.sequence_type" = "int","#),
            None
        );
    }
}
