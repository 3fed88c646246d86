//! Prints an imported job as YAML, with its notes as comments.

use super::{ImportedJob, Note};
use crate::api::manifests::yaml::{document, printable};

impl Note {
    /// Returns the note as one line, for a YAML comment or for the report.
    pub(super) fn line(&self) -> String {
        let kind = if self.suspends { "suspended" } else { "note" };
        format!("{kind}: {}", printable(&self.text))
    }
}

impl ImportedJob {
    /// Returns the job as one YAML document, with its notes above it.
    pub fn yaml(&self) -> String {
        let mut text = String::from("---\n");
        for note in &self.notes {
            text.extend(["# ", &note.line(), "\n"]);
        }
        text + &document(&self.manifest())
    }
}
