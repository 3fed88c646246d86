//! Turns change data capture events and tombstones into upserts and deletes.
//!
//! The checks on where an event comes from are in [`crate::checks`].

mod binlog;
mod debezium;
mod debezium_event;
mod flattened;
mod images;
mod mongodb;
mod ogg;
mod tombstone;

pub use self::{
    binlog::BinlogReader, debezium::DebeziumReader, flattened::FlattenedReader,
    mongodb::is_document_id, ogg::OggReader, tombstone::TombstoneDeleter,
};
use crate::{
    checks::{SourceName, full_name},
    error::{EncodeError, bad_row},
};

/// The error for a truncate event, which cannot be applied because a load cannot empty a table.
pub fn reject_truncate<T>(source: SourceName<'_>) -> Result<T, EncodeError> {
    let table = match full_name(source) {
        name if name.is_empty() => "the source table".into(),
        name => format!("source table {name}"),
    };
    bad_row(format_args!(
        "{table} was truncated, which no load can repeat; if the job does not load that table, leave it out with select"
    ))
}
