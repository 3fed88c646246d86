//! Kubernetes names for imported jobs and their Secrets. The same input always gets the same names.

use std::collections::BTreeMap;

use routineload_core::checkpoint::marker::digest;

use crate::import::{ExistingJob, Options, parse::statement::Statement};

const MAX_NAME_BYTES: usize = 63;

/// The names of one imported job.
pub(super) struct JobNames {
    /// The resource's `metadata.name`.
    pub resource: String,
    /// The job's part of its consumer group's name. It leaves out the database, because the group's
    /// name also has the old job's id. A repeated import must produce the same group, or the job
    /// would load its rows twice.
    pub in_group: String,
}

/// Names the jobs of one import, and adds a suffix to any name that is invalid or that two jobs would share.
pub(super) struct Namer<'a> {
    options: &'a Options,
    /// How many jobs would get each resource name.
    resource_counts: BTreeMap<String, usize>,
    /// How many jobs would get each name within a consumer group's name.
    in_group_counts: BTreeMap<String, usize>,
}

impl<'a> Namer<'a> {
    pub fn new(jobs: &[ExistingJob], options: &'a Options) -> Self {
        let mut resource_counts = BTreeMap::new();
        let mut in_group_counts = BTreeMap::new();
        for ExistingJob { statement, .. } in jobs {
            *resource_counts
                .entry(resource_name(statement, options))
                .or_default() += 1;
            *in_group_counts
                .entry(kebab_case(&statement.name))
                .or_default() += 1;
        }
        Self {
            options,
            resource_counts,
            in_group_counts,
        }
    }

    /// Returns the names for `statement`, which must belong to one of the jobs passed to [`Self::new`].
    pub fn names(&self, statement: &Statement, database: &str) -> JobNames {
        let unique = |name: String, counts: &BTreeMap<String, usize>| {
            let is_valid = (1..=MAX_NAME_BYTES).contains(&name.len()) && statement.name.is_ascii();
            if is_valid && counts[&name] == 1 {
                name
            } else {
                suffixed(&name, &format!("{database}.{}", statement.name))
            }
        };
        JobNames {
            resource: unique(
                resource_name(statement, self.options),
                &self.resource_counts,
            ),
            in_group: unique(kebab_case(&statement.name), &self.in_group_counts),
        }
    }
}

/// Joins the ASCII letters and digits of `name` with hyphens, in lower case.
pub fn kebab_case(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join("-").to_ascii_lowercase()
}

/// Returns the job's name with its database's name before it, because two databases that are imported
/// separately may each have a job of that name. The database is left out if the namespace is named after it.
fn resource_name(statement: &Statement, options: &Options) -> String {
    let database = statement.database.as_ref().or(options.database.as_ref());
    let database = database.map_or("", String::as_str);
    let name = if options.namespace == Some(kebab_case(database)) {
        kebab_case(&statement.name)
    } else {
        kebab_case(&format!("{database} {}", statement.name))
    };
    if database.is_ascii() {
        name
    } else {
        suffixed(&name, database)
    }
}

/// Returns `name`, shortened if necessary, with a digest of `identity` as its suffix.
pub(super) fn suffixed(name: &str, identity: &str) -> String {
    let kept = name[..name.len().min(MAX_NAME_BYTES - 7)].trim_end_matches('-');
    let kept = if kept.is_empty() { "job" } else { kept };
    format!("{kept}-{}", &digest(identity)[10..])
}
