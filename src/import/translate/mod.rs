//! Translates the statement of a Routine Load job to a `RoutineLoadJob`.
//!
//! A [`Draft`] starts with all of the statement's properties. Each submodule removes the properties
//! that it knows and fills in its part of the spec. Every property that remains gets a note.

mod columns;
mod engine;
mod format;
mod limits;
mod load;
mod logins;
mod names;
mod security;
mod select;
mod source;

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
};

use routineload_core::config::rows::Dialect;

use self::names::{JobNames, Namer};
pub use self::{names::kebab_case, source::time_zone};
use super::{
    ExistingJob, Import, ImportError, ImportedJob, Note, Options,
    parse::{
        Progress, printed,
        statement::{Properties, Statement},
    },
};
use crate::api::{
    RoutineLoadJob, SecretRef,
    errors::Errors,
    job::{Batch, DeletionPolicy, Delivery, Destination, RoutineLoadJobSpec, Source},
    routing::Routing,
    rows::{Rows, Sql},
};

/// The annotation that holds an imported job's old name.
pub const ORIGIN: &str = "routineload.dev/imported-from";
/// The annotation that holds the statement's `COMMENT`.
const DESCRIPTION: &str = "kubernetes.io/description";

/// The properties that have no counterpart and change no row: each with its default, and with the reason
/// why it is not carried over.
const WITHOUT_EFFECT: [(&str, &str, &str); 6] = [
    ("fuzzy_parse", "false", "keys may come in any order"),
    (
        "log_rejected_record_num",
        "0",
        "errors.onBadRow: DeadLetter keeps rejected messages",
    ),
    (
        "pause_on_fatal_parse_error",
        "false",
        "a message that cannot be parsed is a bad row like any other",
    ),
    (
        "task_consume_second",
        "15",
        "a batch closes by the limits in batch",
    ),
    ("task_timeout_second", "60", "a load has no fixed timeout"),
    ("workload_group", "", "Stream Load has no header for it"),
];

/// One job in the course of its translation.
struct Draft<'a> {
    existing: &'a ExistingJob,
    statement: &'a Statement,
    options: &'a Options,
    engine: Dialect,
    /// The statement's `PROPERTIES` that no step has taken yet.
    properties: Properties,
    /// The statement's `FROM KAFKA` properties that no step has taken yet.
    kafka: Properties,
    spec: RoutineLoadJobSpec,
    notes: Vec<Note>,
    secrets: BTreeMap<String, String>,
    partitions: Option<usize>,
}

/// The result of a step of the translation. An error is the reason why the job cannot be imported.
type Translated<T = ()> = Result<T, String>;

/// Translates `existing_jobs`. `errors` are the errors from parsing, and the result includes them.
pub fn import(
    existing_jobs: &[ExistingJob],
    mut errors: Vec<ImportError>,
    options: &Options,
) -> Import {
    let engine = options
        .engine
        .unwrap_or_else(|| engine::guess(existing_jobs));
    let namer = Namer::new(existing_jobs, options);
    let mut jobs_per_route = BTreeMap::<_, usize>::new();
    for existing in existing_jobs {
        *jobs_per_route
            .entry(route(&existing.statement))
            .or_default() += 1;
    }
    let mut jobs = Vec::new();
    let mut seen = BTreeSet::new();
    for existing in existing_jobs {
        let statement = &existing.statement;
        let job = match statement.database.as_ref().or(options.database.as_ref()) {
            None => Err("it names no database; give one with --database".into()),
            Some(database) if !seen.insert((database, &statement.name)) => Err(
                "an earlier statement has the same name, and was imported; keep one of them".into(),
            ),
            Some(database) => {
                let job_names = namer.names(statement, database);
                let shares_route = jobs_per_route[&route(statement)] > 1;
                Draft::new(existing, options, engine).translate(database, &job_names, shares_route)
            }
        };
        match job {
            Ok(job) => jobs.push(job),
            Err(why) => errors.push(ImportError {
                job: statement.name.clone(),
                why,
            }),
        }
    }
    Import {
        engine,
        jobs,
        errors,
    }
}

/// Returns a job's route: its brokers, topic, database and table. Jobs with the same route may have
/// divided the topic's partitions among them.
fn route(statement: &Statement) -> [Option<&String>; 4] {
    [
        statement.kafka.get("kafka_broker_list"),
        statement.kafka.get("kafka_topic"),
        statement.database.as_ref(),
        Some(&statement.table),
    ]
}

/// Returns the spec that a translation starts from. It has the API's defaults, and placeholders in
/// the fields that every translation sets.
pub(super) fn default_spec() -> RoutineLoadJobSpec {
    RoutineLoadJobSpec {
        source: Source {
            brokers: Vec::new(),
            topic: None,
            topics: None,
            topic_pattern: None,
            start_from: String::new(),
            start_offsets: BTreeMap::new(),
            start_from_group: None,
            reader: None,
            allow_duplicate_rows: false,
            end_at: None,
            end_offsets: BTreeMap::new(),
            group_id: None,
            properties: BTreeMap::new(),
            tls: None,
            sasl: None,
            client_id_suffix: None,
            max_marker_bytes: None,
        },
        target: Destination {
            name: String::new(),
            database: String::new(),
            table: None,
            secret_ref: SecretRef {
                name: String::new(),
            },
        },
        routing: None,
        rows: Rows::default(),
        batch: Batch::default(),
        desired_concurrency: 0,
        autoscale: None,
        max_lag: None,
        priority: None,
        delivery: Delivery::default(),
        errors: Errors::default(),
        recovery: None,
        accept_warnings: Vec::new(),
        replay: None,
        suspend: false,
        pod_template: None,
        deletion_policy: DeletionPolicy::default(),
    }
}

impl<'a> Draft<'a> {
    fn new(existing: &'a ExistingJob, options: &'a Options, engine: Dialect) -> Self {
        let statement = &existing.statement;
        Self {
            existing,
            statement,
            options,
            engine,
            properties: statement.properties.clone(),
            kafka: statement.kafka.clone(),
            spec: default_spec(),
            notes: [existing.notes.clone(), printed::notes(existing)].concat(),
            secrets: BTreeMap::new(),
            partitions: None,
        }
    }

    /// Runs every step. `shares_route` is whether another job of the import has the same [`route`].
    fn translate(
        mut self,
        database: &str,
        names: &JobNames,
        shares_route: bool,
    ) -> Translated<ImportedJob> {
        self.set_target(database);
        self.set_group_id(database, names);
        self.check_engine();
        self.set_source(shares_route)?;
        self.set_security()?;
        let mut paths = self.set_format()?;
        if self.statement.table.is_empty() {
            self.set_routing(&mut paths);
        }
        self.spec.rows.filter = self.statement.filter.clone().map(Sql);
        self.set_columns(paths);
        self.set_load()?;
        self.set_limits()?;
        self.note_remaining_properties();
        self.spec.suspend = self.notes.iter().any(|note| note.suspends);

        let statement = self.statement;
        let mut annotations =
            BTreeMap::from([(ORIGIN.into(), format!("{database}.{}", statement.name))]);
        if let Some(comment) = &statement.comment {
            annotations.insert(DESCRIPTION.into(), comment.clone());
        }
        let mut resource = RoutineLoadJob::new(&names.resource, self.spec);
        resource
            .metadata
            .namespace
            .clone_from(&self.options.namespace);
        resource.metadata.annotations = Some(annotations);
        Ok(ImportedJob {
            origin: statement.name.clone(),
            resource,
            engine: self.engine,
            notes: self.notes,
            secrets: self.secrets,
            partitions: self.partitions,
            table: self
                .existing
                .table
                .as_ref()
                .map(|table| table.schema.clone()),
        })
    }

    fn set_target(&mut self, database: &str) {
        let secret = &self.options.secret;
        self.spec.target = Destination {
            name: self.options.target.clone(),
            database: database.into(),
            table: Some(self.statement.table.clone()).filter(|table| !table.is_empty()),
            secret_ref: SecretRef {
                name: secret.clone(),
            },
        };
        let contents = "username and password, of a warehouse user who may load the tables";
        self.secrets.insert(secret.clone(), contents.into());
    }

    /// Routes the messages of a multi-table job, each of which starts with its table's name and a `|`.
    fn set_routing(&mut self, paths: &mut Vec<String>) {
        self.spec.routing = Some(Routing::by_prefix());
        self.note("each table has its own transactions, so one that is missing or refuses a row stops alone");
        if !std::mem::take(paths).is_empty() {
            self.suspend("jsonpaths is not carried over, so each field is read by its name; give a route the columns of each table that needs paths");
        }
    }

    /// Names the consumer group of a job that was read from a frontend. The name contains the old job's
    /// id, so the group has no offsets from an earlier test of a job with the same name.
    fn set_group_id(&mut self, database: &str, names: &JobNames) {
        if let Some(id) = &self.existing.id {
            let prefix = &self.options.group_prefix;
            let namespace = kebab_case(self.options.namespace.as_deref().unwrap_or(database));
            self.spec.source.group_id =
                Some(format!("{prefix}.{namespace}.{}.{id}", names.in_group));
        }
    }

    /// Adds a note for each property that no step has taken. An unknown property suspends the job.
    fn note_remaining_properties(&mut self) {
        for (key, default, why) in WITHOUT_EFFECT {
            if self
                .take(key)
                .is_some_and(|value| !value.eq_ignore_ascii_case(default))
            {
                self.note(format!("{key} is not carried over: {why}"));
            }
        }
        let unknown = std::mem::take(&mut self.properties).into_iter();
        let is_listed = !matches!(self.existing.progress, Progress::FromStatement);
        for (key, value) in unknown.chain(std::mem::take(&mut self.kafka)) {
            // A listing shows every option of its release, set or not.
            let is_unset = is_listed && matches!(&*value, "" | "*" | "false" | "0");
            self.notes.push(Note {
                suspends: !is_unset,
                text: format!("{key} is not carried over: this release does not know it"),
            });
        }
    }

    /// Adds a note that does not suspend the job.
    fn note(&mut self, text: impl Into<String>) {
        self.notes.push(Note::info(text));
    }

    /// Adds a note that suspends the job.
    fn suspend(&mut self, text: impl Into<String>) {
        self.notes.push(Note::suspending(text));
    }

    /// Whether the server is known to be Doris, and older than `release`.
    fn is_doris_before(&self, release: (u32, u32)) -> bool {
        self.engine == Dialect::Doris && self.options.release.is_some_and(|known| known < release)
    }

    /// Removes a property and returns its value. An empty value counts as unset.
    fn take(&mut self, key: &str) -> Option<String> {
        self.properties
            .remove(key)
            .filter(|value| !value.is_empty())
    }

    /// Removes a `FROM KAFKA` property and returns its trimmed value. An empty value counts as unset.
    fn take_kafka(&mut self, key: &str) -> Option<String> {
        let value = self.kafka.remove(key)?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// Removes a boolean property and returns its value, or false if it is unset.
    fn take_flag(&mut self, key: &str) -> Translated<bool> {
        let value = self
            .take(key)
            .map(|value| value.trim().to_lowercase().parse());
        value
            .unwrap_or(Ok(false))
            .map_err(|_| format!("{key} must be true or false"))
    }

    fn take_number<T: FromStr>(&mut self, key: &str) -> Translated<Option<T>> {
        let value = self.take(key).map(|value| value.trim().parse());
        value
            .transpose()
            .map_err(|_| format!("{key} must be a number in plain digits, not below 0"))
    }
}
