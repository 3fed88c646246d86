//! The table's side of an audit: counts the rows that came from each offset.

use std::collections::BTreeMap;

use routineload_core::{
    Fault, Offset, OffsetRange, Partition, Reason, config::plan::Destination,
    warehouse::TableSchema,
};

use super::keys::Key;
use crate::warehouse::sql::{self, SqlConnection};

/// How many keys one query looks for.
const KEYS_PER_QUERY: usize = 200;

/// Queries one table for the partitions and offsets that its rows record.
pub struct RowCounter {
    connection: SqlConnection,
    /// The table's name, quoted for SQL.
    name: String,
    /// A SQL condition that holds for the topic's rows, if the table has those of other topics too.
    of_topic: Option<String>,
    /// A SQL expression for a row's partition.
    partition: String,
    /// A SQL expression for a row's offset.
    offset: String,
}

/// The lowest offset of each partition among the table's rows.
#[derive(Default)]
pub struct FirstOffsets {
    pub offsets: BTreeMap<Partition, Offset>,
    /// Whether some rows have a null partition or offset.
    pub has_rows_without_offset: bool,
}

impl RowCounter {
    pub fn new(
        connection: SqlConnection,
        destination: &Destination,
        (partition_column, offset_column): (&str, &str),
        schema: Option<&TableSchema>,
    ) -> Self {
        let as_number = |name| match schema.and_then(|schema| schema.column(name)) {
            Some(column) if column.kind.ends_with("INT") => sql::identifier(name),
            _ => format!("CAST({} AS BIGINT)", sql::identifier(name)),
        };
        Self {
            connection,
            name: sql::table_name(destination),
            of_topic: None,
            partition: as_number(partition_column),
            offset: as_number(offset_column),
        }
    }

    /// Counts only the rows whose `column` holds `topic`.
    pub fn limit_to(&mut self, column: &str, topic: &str) {
        self.of_topic = Some(format!(
            "{} = {}",
            sql::identifier(column),
            sql::literal(topic)
        ));
    }

    pub async fn first_offsets(&mut self) -> Result<FirstOffsets, Fault> {
        let Self {
            name,
            partition,
            offset,
            ..
        } = &*self;
        let of_topic = self
            .of_topic
            .as_ref()
            .map_or_else(String::new, |is| format!(" WHERE {is}"));
        let query = format!(
            "SELECT {partition}, MIN({offset}), COUNT(*) - COUNT({offset}) FROM {name}{of_topic} GROUP BY {partition}"
        );
        let mut first_offsets = FirstOffsets::default();
        let visit = |row: Vec<Option<String>>| {
            let first = number::<Partition>(&row, 0).zip(number::<Offset>(&row, 1));
            let null_offsets = number::<u64>(&row, 2);
            first_offsets.has_rows_without_offset |= first.is_none() || null_offsets != Some(0);
            first_offsets.offsets.extend(first);
        };
        self.connection.for_each_row(&query, visit).await?;
        Ok(first_offsets)
    }

    /// Returns the number of rows for each offset of the range, in order.
    pub async fn count(&mut self, range: OffsetRange) -> Result<Vec<u32>, Fault> {
        let Self {
            name,
            partition: column,
            offset,
            ..
        } = &*self;
        let OffsetRange {
            partition,
            start,
            end,
        } = range;
        let of_topic = self
            .of_topic
            .as_ref()
            .map_or_else(String::new, |is| format!(" AND {is}"));
        let query = format!(
            "SELECT {offset}, COUNT(*) FROM {name} \
             WHERE {column} = {partition} AND {offset} >= {start} AND {offset} < {end}{of_topic} GROUP BY {offset}"
        );
        let mut counts = vec![0; range.len() as usize];
        let mut unreadable = None;
        let visit = |row: Vec<Option<String>>| {
            let index = number::<Offset>(&row, 0)
                .and_then(|at| usize::try_from(at.checked_sub(start)?).ok());
            match (
                index.and_then(|index| counts.get_mut(index)),
                number::<u64>(&row, 1),
            ) {
                (Some(count), Some(rows)) => *count = u32::try_from(rows).unwrap_or(u32::MAX),
                _ => unreadable = Some(row),
            }
        };
        self.connection.for_each_row(&query, visit).await?;
        match unreadable {
            None => Ok(counts),
            Some(row) => Err(Fault::new(
                Reason::TableMismatch,
                format_args!(
                    "the table gave {row:?} for an offset in {range} and its count of rows"
                ),
            )),
        }
    }

    /// Returns the indexes of the `keys` that have a row from before offset `start`, or with no offset.
    pub async fn find_before(
        &mut self,
        start: Offset,
        columns: &[String],
        schema: Option<&TableSchema>,
        keys: &[&Key],
    ) -> Result<Vec<usize>, Fault> {
        let equals = |(column, value): (&String, &Option<Box<str>>)| {
            let name = sql::identifier(column);
            // The engines may compare a number with a text as two doubles, which tells long keys apart wrongly.
            let is_numeric = schema
                .and_then(|schema| schema.column(column))
                .is_some_and(|column| column.kind.ends_with("INT"));
            match value.as_deref() {
                None => format!("{name} IS NULL"),
                Some(text) if is_numeric && text.parse::<i128>().is_ok() => {
                    format!("{name} = {text}")
                }
                Some(text) => format!("{name} = {}", sql::literal(text)),
            }
        };
        let (name, offset) = (&self.name, &self.offset);
        let of_topic = self
            .of_topic
            .as_ref()
            .map_or_else(String::new, |is| format!(" AND {is}"));
        let mut found = Vec::new();
        for (chunk, keys) in keys.chunks(KEYS_PER_QUERY).enumerate() {
            let condition = |key: &&Key| {
                format!(
                    "({})",
                    columns
                        .iter()
                        .zip(key.iter())
                        .map(equals)
                        .collect::<Vec<_>>()
                        .join(" AND ")
                )
            };
            let conditions: Vec<_> = keys.iter().map(condition).collect();
            let cases = conditions
                .iter()
                .zip(chunk * KEYS_PER_QUERY..)
                .map(|(condition, index)| format!("WHEN {condition} THEN {index}"));
            let query = format!(
                "SELECT CASE {} END FROM {name} WHERE ({offset} IS NULL OR {offset} < {start}){of_topic} AND ({})",
                cases.collect::<Vec<_>>().join(" "),
                conditions.join(" OR ")
            );
            self.connection
                .for_each_row(&query, |row| found.extend(number::<usize>(&row, 0)))
                .await?;
        }
        Ok(found)
    }
}

/// Parses one cell of a result row. Returns `None` if it is null or not a number.
fn number<T: std::str::FromStr>(row: &[Option<String>], index: usize) -> Option<T> {
    row.get(index)?.as_ref()?.parse().ok()
}
