//! Message formats and column mapping: from messages to rows, through `routineload run`.

mod avro;
mod changes;
mod envelopes;
mod init;
mod mapping;
mod parity;
pub mod registry;
mod select;
pub mod serializers;
mod tables;
mod types;
mod unknown;
mod values;

use kit::{Message, default_release as release};
use serde_json::Value;
use standin::Release;

use crate::harness::{Rig, assert_mentions};

/// The properties of a Doris table that takes `load.partialUpdate: Flexible`.
pub const FLEXIBLE: &str = "PROPERTIES ('enable_unique_key_merge_on_write' = 'true', \
                            'enable_unique_key_skip_bitmap_column' = 'true')";

/// A job with one partition, so that rows arrive in the order of their messages.
fn job(name: &str, table: &str, spec: Value) -> Rig {
    job_on(release(), name, table, spec)
}

/// Like [`job`], on the release that the test names.
fn job_on(release: Release, name: &str, table: &str, spec: Value) -> Rig {
    let mut rig = Rig::with_table_on(release, name, 1, table);
    rig.edit(spec);
    rig
}

pub fn send(rig: &Rig, values: &[impl AsRef<[u8]>]) {
    let messages = values.iter().map(|value| Message::new(value.as_ref()));
    rig.topic.produce(messages);
}

/// Sends the messages, loads them, and returns the table.
#[track_caller]
fn load(rig: &Rig, values: &[impl AsRef<[u8]>]) -> Vec<String> {
    send(rig, values);
    rig.catch_up();
    rows(rig)
}

/// The table's rows, ordered by the first column, with `|` between values.
fn rows(rig: &Rig) -> Vec<String> {
    rig.warehouse.lines("SELECT * FROM shop.events ORDER BY 1")
}

/// Checks that partition 0 halts at `offset`, with an error that mentions `cause`.
#[track_caller]
fn assert_halts_at(rig: &Rig, offset: i64, cause: &str) {
    let place = format!("partition 0 offset {offset} ");
    assert_mentions(&rig.fail_to_catch_up(), &[&place, cause]);
}
