//! The report for standard error: what was not carried over, and what the jobs need in order to run.

use std::collections::BTreeMap;

use super::{Import, ImportedJob};
use crate::api::manifests::yaml::printable;

/// The default of a LoadTarget's `maxConcurrencyPerJob`.
pub(super) const MAX_PODS_PER_JOB: u64 = 5;
/// The CPU that a loader pod requests with the chart's defaults.
pub(super) const POD_MILLICORES: u64 = 50;
/// The memory that a loader pod requests with the chart's defaults.
pub(super) const POD_MEBIBYTES: u64 = 64;

impl Import {
    pub fn report(&self) -> String {
        let lines = [
            self.note_lines(),
            self.error_lines(),
            self.requirement_lines(),
        ];
        lines
            .into_iter()
            .flatten()
            .map(|line| line + "\n")
            .collect()
    }

    /// Lists each distinct note once, with its jobs, because many jobs often share a note.
    fn note_lines(&self) -> Vec<String> {
        let mut jobs_by_note = BTreeMap::<_, Vec<_>>::new();
        for job in &self.jobs {
            for note in &job.notes {
                let jobs = jobs_by_note.entry(note.line()).or_default();
                jobs.push(printable(&job.origin));
            }
        }
        jobs_by_note
            .into_iter()
            .map(|(note, jobs)| format!("{note} ({})", jobs.join(", ")))
            .collect()
    }

    fn error_lines(&self) -> Vec<String> {
        let lines = self.errors.iter().map(|error| {
            let separator = if error.job.is_empty() { "" } else { ": " };
            format!(
                "not imported: {}{separator}{}",
                printable(&error.job),
                printable(&error.why)
            )
        });
        lines.collect()
    }

    /// Lists the pods, the LoadTarget and the Secrets that the jobs need.
    fn requirement_lines(&self) -> Vec<String> {
        let Some(first) = self.jobs.first() else {
            return Vec::new();
        };
        let engine = self.engine;
        let target = &first.resource.spec.target.name;
        let jobs = self.jobs.len() as u64;
        let pods: u64 = self.jobs.iter().map(ImportedJob::max_pods).sum();
        let plural = |count| if count == 1 { "" } else { "s" };
        let mut lines = vec![
            format!(
                "{jobs} job{}, read as {engine:?}. To run, they need:",
                plural(jobs)
            ),
            format!(
                "  at most {pods} pod{}, which request {}m of CPU and {}Mi of memory with the chart's defaults",
                plural(pods),
                pods * POD_MILLICORES,
                pods * POD_MEBIBYTES,
            ),
            format!("  LoadTarget {target}, with engine: {engine:?}"),
        ];
        let mut secrets = BTreeMap::new();
        for (name, contents) in self.jobs.iter().flat_map(|job| &job.secrets) {
            secrets.entry(name).or_insert(contents);
        }
        for (name, contents) in secrets {
            lines.push(format!("  Secret {name}, with {}", printable(contents)));
        }
        lines
    }
}

impl ImportedJob {
    /// The most loader pods that the job can have on a LoadTarget with default settings.
    fn max_pods(&self) -> u64 {
        let desired = self.resource.spec.desired_concurrency as u64;
        let partitions = self.partitions.map_or(u64::MAX, |count| count as u64);
        MAX_PODS_PER_JOB.min(desired).min(partitions)
    }
}
