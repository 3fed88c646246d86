//! Converts the Routine Load jobs of Doris and StarRocks to `RoutineLoadJob` manifests. It does no I/O.
//!
//! | Module | Job |
//! |---|---|
//! | `parse` | Reads each [`ExistingJob`] from a SQL [`script`] or from a server's [`listing`] |
//! | `translate` | Builds an [`ImportedJob`] from each, out of the API's types |
//! | `manifest`, `yaml` | Choose the fields that are printed, and print them |
//! | `report` | Summarises the import for standard error |
//!
//! Every option of a statement is either carried over to the manifest or named in a [`Note`].

mod manifest;
mod parse;
mod report;
#[cfg(test)]
mod tests;
mod translate;
mod yaml;

use std::collections::BTreeMap;

use routineload_core::{config::rows::Dialect, warehouse::TableSchema};

pub use self::{
    parse::{ExistingJob, ImportError, Note, listing, script},
    translate::{ORIGIN, import, kebab_case, time_zone},
};
use crate::api::RoutineLoadJob;

/// The settings of an import, which supply what no statement says.
#[derive(Clone, Debug)]
pub struct Options {
    /// The engine whose defaults and rules apply. If unset, it is StarRocks when any statement has
    /// an option that only StarRocks knows, and otherwise Doris.
    pub engine: Option<Dialect>,
    /// The database of statements that name none.
    pub database: Option<String>,
    pub namespace: Option<String>,
    /// The name of the LoadTarget that the jobs refer to.
    pub target: String,
    /// The name of the Secret with the jobs' warehouse credentials.
    pub secret: String,
    /// The first part of the consumer group of each job that was read from a frontend.
    pub group_prefix: String,
    /// The time zone of statements that name none.
    pub time_zone: Option<String>,
    /// The KDCs of jobs that use Kerberos, each as a host with an optional port.
    pub kdcs: Vec<String>,
    /// The server's major and minor version, if they are known.
    pub release: Option<(u32, u32)>,
}

/// The result of an import: each Routine Load job became either a job or an error.
#[derive(Clone, Debug, PartialEq)]
pub struct Import {
    /// The engine that the statements were read for.
    pub engine: Dialect,
    pub jobs: Vec<ImportedJob>,
    pub errors: Vec<ImportError>,
}

/// The `RoutineLoadJob` that replaces one Routine Load job, and what its user must know about it.
#[derive(Clone, Debug, PartialEq)]
pub struct ImportedJob {
    /// The name of the Routine Load job in the warehouse.
    pub origin: String,
    resource: RoutineLoadJob,
    engine: Dialect,
    pub notes: Vec<Note>,
    /// The names of the Secrets that the job refers to, each with a description of its contents.
    pub secrets: BTreeMap<String, String>,
    /// The number of the topic's partitions, if it is known.
    pub partitions: Option<usize>,
    /// The schema of the job's table, if it is known.
    pub table: Option<TableSchema>,
}

impl ImportedJob {
    pub fn is_suspended(&self) -> bool {
        self.notes.iter().any(|note| note.suspends)
    }

    /// Sets `spec.suspend`, and adds a note that gives the reason.
    pub fn suspend(&mut self, why: impl Into<String>) {
        self.notes.push(Note::suspending(why));
        self.resource.spec.suspend = true;
    }
}
