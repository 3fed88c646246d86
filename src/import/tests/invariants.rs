//! What an import guarantees for any text, and the helpers that run one.

use crate::import::{self, ExistingJob, Import, ImportError, ImportedJob, Options, script};

pub fn options() -> Options {
    Options {
        engine: None,
        database: Some("shop".into()),
        namespace: None,
        target: "warehouse".into(),
        secret: "login".into(),
        group_prefix: "routineload".into(),
        time_zone: None,
        kdcs: Vec::new(),
        release: None,
    }
}

pub fn read(text: &str) -> (Vec<ExistingJob>, Vec<ImportError>) {
    script::join(&[script::read(text)], options().database.as_ref())
}

pub fn import(text: &str) -> Import {
    let (existing, errors) = read(text);
    import::import(&existing, errors, &options())
}

/// Returns everything that the command would print.
pub fn printed(import: &Import) -> String {
    import
        .jobs
        .iter()
        .map(ImportedJob::yaml)
        .collect::<String>()
        + &import.report()
}

pub fn check(text: &str) {
    super::parse_invariants::check(text);
    let (existing, errors) = read(text);
    let statements = existing.len() + errors.len();
    let import = import::import(&existing, errors, &options());
    assert_eq!(import.jobs.len() + import.errors.len(), statements);
    for job in &import.jobs {
        assert_eq!(
            job.manifest()["spec"]["suspend"] == true,
            job.is_suspended()
        );
        // No text of the statement starts a line, and so none can add a field or a document.
        let yaml = job.yaml();
        let outermost = yaml.lines().filter(|line| !line.starts_with([' ', '#']));
        assert_eq!(outermost.count(), 5, "{yaml}");
    }
    assert!(!printed(&import).contains(|c: char| c.is_control() && c != '\n'));
}
