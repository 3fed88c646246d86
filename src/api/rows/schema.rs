//! `spec.schema`: whether the job creates its table, and what it does about new fields.

use std::collections::BTreeMap;

use routineload_core::{
    Fault,
    config::{self, rows::RowPlan},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Name, invalid, parse};
use crate::api::rules;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rules::rule(
        "(has(self.createTable) && self.createTable == 'IfMissing') || !(has(self.key) || has(self.partitionBy) || has(self.properties) || has(self.template))",
        "key, partitionBy, properties and template need createTable: IfMissing",
    ),
    rules::rule(
        "!has(self.template) || !(has(self.partitionBy) || has(self.properties))",
        "a template has its own partitions and properties, so it takes no partitionBy or properties",
    ),
]))]
pub struct Schema {
    /// IfMissing creates the table at its first row, from that message's schema: Debezium's, Avro's or
    /// Canal's. A table that is dropped later is not created again. Never (if unset) waits for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub create_table: Option<CreateTable>,
    /// Ignore loads the row without the field, and lists the field in status.unknownFields. Halt
    /// stops the partition until the table has the column. AddColumn adds the column, and widens one
    /// whose source type has grown. If unset, it is Ignore, except that a change event halts if it
    /// also lacks a column that was loaded, as after a rename. AddColumn halts there too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_new_field: Option<OnNewField>,
    /// The unique key of a created table. If unset, change events give their source's key, and other
    /// messages get a table that keeps every row.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub key: Vec<Name>,
    /// Partitions a created table by time. The warehouse adds each partition when a row needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition_by: Option<PartitionBy>,
    /// The properties of a created table, such as {replication_num: "3"}. If that one is unset, it is
    /// 3, or the number of backends if there are fewer.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32))]
    pub properties: BTreeMap<String, Name>,
    /// Your own CREATE TABLE, in which ${table} is the table's name, ${columns} the source's columns
    /// with their types, and ${key} the names of its key columns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 16384))]
    pub template: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CreateTable {
    Never,
    IfMissing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnNewField {
    Ignore,
    Halt,
    AddColumn,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PartitionBy {
    /// A date or time column that is never null. In a table with a unique key, it must be in the key.
    pub column: Name,
    /// The time that one partition covers: Day, Month or Year.
    pub period: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Period {
    Day,
    Month,
    Year,
}

impl Schema {
    /// Validates `spec.schema`, and sets the parts of `plan` that come from it.
    pub(super) fn add_to(&self, plan: &mut RowPlan) -> Result<(), Fault> {
        plan.on_new_field = self.on_new_field.map(|choice| match choice {
            OnNewField::Ignore => config::rows::OnNewField::Ignore,
            OnNewField::Halt => config::rows::OnNewField::Halt,
            OnNewField::AddColumn => config::rows::OnNewField::AddColumn,
        });
        if self.create_table != Some(CreateTable::IfMissing) {
            return Ok(());
        }
        let mut names = self.properties.keys();
        if let Some(name) = names.find(|name| name.is_empty() || name.contains(char::is_control)) {
            return Err(invalid(
                "schema.properties",
                format_args!("{name:?} is no property's name"),
            ));
        }
        let properties = self.properties.iter();
        let template = self.template.as_deref();
        plan.create_table = Some(config::schema::CreateTable {
            key: self.key.iter().map(|name| name.0.clone()).collect(),
            is_key_shared: false,
            partition_by: self
                .partition_by
                .as_ref()
                .map(|by| config::schema::PartitionBy {
                    column: by.column.0.clone(),
                    period: match by.period {
                        Period::Day => config::schema::Period::Day,
                        Period::Month => config::schema::Period::Month,
                        Period::Year => config::schema::Period::Year,
                    },
                }),
            properties: properties
                .map(|(name, value)| (name.clone(), value.0.clone()))
                .collect(),
            template: template
                .map(|text| parse("schema.template", text))
                .transpose()?,
        });
        Ok(())
    }

    /// These settings, with those that `route` sets in their place.
    pub fn overridden_by(&self, route: &Self) -> Self {
        let mut merged = self.clone();
        // A route's way of creating its table replaces the job's, where the two cannot go together.
        if route.create_table == Some(CreateTable::Never) {
            merged = Self {
                on_new_field: self.on_new_field,
                ..Self::default()
            };
        } else if route.template.is_some() {
            merged.partition_by = None;
            merged.properties.clear();
        }
        merged.properties.extend(route.properties.clone());
        Self {
            create_table: route.create_table.or(merged.create_table),
            on_new_field: route.on_new_field.or(merged.on_new_field),
            key: if route.key.is_empty() {
                merged.key
            } else {
                route.key.clone()
            },
            partition_by: route.partition_by.clone().or(merged.partition_by),
            template: route.template.clone().or(merged.template),
            properties: merged.properties,
        }
    }
}
