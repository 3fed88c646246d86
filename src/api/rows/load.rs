//! `spec.load`: how rows are sent, and how the warehouse writes them.

use std::collections::BTreeMap;

use routineload_core::{Fault, config};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Name, Sql, invalid, parse};
use crate::api::rules;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rules::rule(
        "(has(self.mergeType) && self.mergeType == 'Merge') == has(self.deleteWhere)",
        "mergeType: Merge and deleteWhere go together",
    ),
    rules::rule(
        "!has(self.partitions) || !has(self.temporaryPartitions)",
        "set partitions or temporaryPartitions, not both",
    ),
    rules::rule("!has(self.onNewKey) || has(self.partialUpdate)", "onNewKey is for a partialUpdate"),
]))]
pub struct Load {
    /// Whether a value that does not fit its column's type makes a bad row. True if unset. With
    /// false, Routine Load's default, such a value silently becomes null.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strict_mode: Option<bool>,

    /// The time zone for date functions, and into which times with an offset are moved, such as
    /// `Asia/Shanghai` or `+08:00`. The warehouse's global time_zone if unset.
    /// In StarRocks: for date functions only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), extend("x-kubernetes-validations" = [rules::matches(
        "[A-Za-z0-9_/+:-]+",
        "must be a time zone such as Asia/Shanghai, UTC or +08:00",
    )]))]
    pub time_zone: Option<String>,

    /// The table's partitions to load. A row that belongs in another is a bad row.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub partitions: Vec<TablePartition>,

    /// As `partitions`, for the table's temporary partitions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub temporary_partitions: Vec<TablePartition>,

    /// What rows do in a unique-key table. Append (if unset) inserts or replaces. Delete removes
    /// the row of each key. Merge deletes where `deleteWhere` holds, and appends the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merge_type: Option<MergeType>,

    /// With mergeType Merge: a SQL condition on the fields, such as `op = 'D'`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete_where: Option<Sql>,

    /// For a table with a sequence type: the field whose highest value decides which row of a key stays.
    /// In StarRocks: that column of a primary-key table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequence_column: Option<Name>,

    /// Updates some columns of a merge-on-write table, and keeps the others. Fixed sets those in
    /// `columns`. Flexible sets those that each row has, and needs Doris 3.1 or later. With
    /// format.envelope, it keeps the values that an update leaves out. In StarRocks: Fixed only, on a primary-key table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partial_update: Option<PartialUpdate>,

    /// What a partial update does with a key that is not in the table: Append (if unset) or Fail.
    /// Before Doris 3.1, Append needs strictMode false and Fail needs it true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_new_key: Option<OnNewKey>,

    /// How Json, Avro and Protobuf rows travel to the warehouse: as Json (if unset), or as Csv, which is
    /// smaller and needs `columns` and format.onMissingField.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub send_as: Option<SendAs>,

    /// Compresses request bodies, at a cost in the loader's CPU: None (if unset), Gzip or Lz4.
    /// Older releases take compressed CSV only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compression: Option<Compression>,

    /// Further Stream Load headers, from those that change no row. Doris: cloud_cluster, comment,
    /// compute_group, enable_profile, exec_mem_limit, load_to_single_tablet,
    /// memtable_on_sink_node and send_batch_parallelism. StarRocks: exec_mem_limit, load_dop,
    /// load_mem_limit, partial_update_mode, transmission_compression_type and warehouse.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 16, "x-kubernetes-validations" = [header_rule()]))]
    pub headers: BTreeMap<String, Name>,
}

/// The CEL rule that `load.headers` has only headers that one of the engines allows. The job's own engine is
/// checked when the job is planned.
fn header_rule() -> Value {
    let dialects = [
        config::rows::Dialect::Doris,
        config::rows::Dialect::StarRocks,
    ];
    let mut names = dialects.map(config::rows::Dialect::load_headers).concat();
    names.sort_unstable();
    names.dedup();
    rules::rule(
        &format!("self.all(name, name in {names:?})"),
        &format!("may hold only {}", names.join(", ")),
    )
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TablePartition(
    #[schemars(length(max = 256), extend("x-kubernetes-validations" = [rules::matches(
        r"[^\x00-\x20\x7f,]+",
        "must be one partition's name",
    )]))]
    pub String,
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MergeType {
    Append,
    Merge,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PartialUpdate {
    Fixed,
    Flexible,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnNewKey {
    Append,
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SendAs {
    Json,
    Csv,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Compression {
    None,
    Gzip,
    Lz4,
}

impl Load {
    pub(super) fn plan(&self) -> Result<config::rows::LoadOptions, Fault> {
        let names =
            |partitions: &[TablePartition]| partitions.iter().map(|p| p.0.clone()).collect();
        let headers = self.headers.iter();
        Ok(config::rows::LoadOptions {
            strict: self.strict_mode != Some(false),
            time_zone: self.time_zone.clone(),
            partitions: names(&self.partitions),
            temporary_partitions: names(&self.temporary_partitions),
            merge: match (self.merge_type, &self.delete_where) {
                (None | Some(MergeType::Append), _) => config::rows::Merge::Append,
                (Some(MergeType::Delete), _) => config::rows::Merge::Delete,
                (Some(MergeType::Merge), Some(Sql(text))) => {
                    config::rows::Merge::DeleteWhere(parse("load.deleteWhere", text)?)
                }
                (Some(MergeType::Merge), None) => {
                    return Err(invalid("load.deleteWhere", "is required"));
                }
            },
            sequence_column: self.sequence_column.as_ref().map(|name| name.0.clone()),
            partial_update: self.partial_update.map(|update| match update {
                PartialUpdate::Fixed => config::rows::PartialUpdate::Fixed,
                PartialUpdate::Flexible => config::rows::PartialUpdate::Flexible,
            }),
            refuse_new_keys: self.on_new_key == Some(OnNewKey::Fail),
            send_as_csv: self.send_as == Some(SendAs::Csv),
            compression: match self.compression {
                None | Some(Compression::None) => None,
                Some(Compression::Gzip) => Some(config::rows::Compression::Gzip),
                Some(Compression::Lz4) => Some(config::rows::Compression::Lz4),
            },
            headers: headers
                .map(|(name, value)| (name.clone(), value.0.clone()))
                .collect(),
            ..config::rows::LoadOptions::default()
        })
    }
}
