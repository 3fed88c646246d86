//! The tests that run on StarRocks: those specific to it, and a second copy of those that hold for both
//! engines.

#![allow(clippy::duplicate_mod, reason = "these tests hold for both engines")]

#[path = "../in_doubt.rs"]
mod in_doubt;
#[path = "../formats/init.rs"]
mod init;
#[path = "../outcomes.rs"]
mod outcomes;
mod specific;
#[path = "../formats/types.rs"]
mod types;

use kit::starrocks_release as release;
