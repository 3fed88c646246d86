//! Warnings: problems that do not stop a job, but may leave its table wrong or incomplete.
//!
//! Most are seen once, or only by a pod that will be replaced. So status stores them, and an entry
//! stays until its cause is known to be gone.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use routineload_core::{
    Fault, JobPlan, Reason,
    checkpoint::compaction::risk_to_deletes,
    config::{path::Step, rows::Field},
    schedule::diagnosis::humanize::list,
    warehouse::{is_other_table, same_name},
    wire::report::{LoaderReport, MAX_UNKNOWN_FIELDS},
};
use serde_json::json;

use super::{
    observed::{Observed, Owner, Progress},
    render,
};
use crate::{
    api::status::{JobStatus, StartStatus, TableStatus, UnknownField, Warning},
    controller::conditions::{KubeEvent, Note, whole_second},
};

const MAX_WARNINGS: usize = 16;

/// What one reconcile knows.
pub struct WarningInputs<'a> {
    /// The plan that the pods run, or else the spec's.
    pub plan: Option<&'a JobPlan>,
    pub reports: &'a [&'a LoaderReport],
    pub observed: Option<&'a Observed>,
    /// `spec.acceptWarnings`; `None` if the spec cannot be read.
    pub accepted: Option<&'a [String]>,
    pub allows_duplicate_rows: bool,
}

/// The fields of status that this module maintains.
#[derive(Debug, Default)]
pub struct WarningFields {
    pub warnings: Vec<Warning>,
    pub unknown_fields: Vec<UnknownField>,
    pub table: Option<TableStatus>,
    pub reading_since: Option<Time>,
}

/// The next values of those fields. `start` is the next status's.
pub fn next(
    previous: &JobStatus,
    start: Option<&StartStatus>,
    inputs: &WarningInputs,
    now: Timestamp,
) -> WarningFields {
    let now = whole_second(now);
    let mut warnings = Warnings {
        list: previous.warnings.clone(),
        accepted: inputs.accepted,
        now,
    };
    let is_replayed = previous
        .start
        .as_ref()
        .zip(start)
        .is_some_and(|(old, new)| new.replays.iter().any(|token| !old.replays.contains(token)));
    let first = inputs.observed.map(|observed| &observed.first_start);
    let first = first.filter(|_| previous.start.is_none() && start.is_some());
    let reading_since = if is_replayed || first.is_some_and(|first| first.is_from_beginning) {
        Some(Time(now))
    } else {
        previous.reading_since.clone()
    };

    let copy = inputs.observed.and_then(|observed| observed.copy.as_ref());
    if let Some(overlap) = first.and_then(|first| first.overlaps.first()).or(copy) {
        warnings.raise(overlap, None);
    }
    if inputs.allows_duplicate_rows {
        warnings.clear(Reason::OverlappingJob);
    }

    // A replay loads the table that is there now, from where its author chose.
    if is_replayed {
        warnings.clear(Reason::TableRecreated);
        warnings.clear(Reason::DeletesMayBeLost);
    }
    let known = previous.table.as_ref().filter(|_| !is_replayed);
    let (table, recreated) = follow_table(known, inputs);
    if let Some(topics) = inputs
        .observed
        .and_then(|observed| observed.topics.as_ref())
    {
        warnings.set_recreated_tables(&topics.recreated_tables);
    }
    if let Some(fault) = recreated {
        // Another loss needs another acceptance.
        warnings.clear(Reason::TableRecreated);
        warnings.raise(&fault, None);
    }

    if let DeleteRisk::Known(risk) = deletes(inputs, reading_since.as_ref(), now) {
        let reason = risk.as_ref().map(|fault| fault.reason);
        if reason != Some(Reason::DeletesAtRisk) {
            warnings.clear(Reason::DeletesAtRisk);
        }
        match risk {
            Some(fault) => warnings.raise(&fault, None),
            None => warnings.clear_if_accepted(Reason::DeletesMayBeLost),
        }
    }

    if let Some(plan) = inputs.plan {
        warnings.add_mapping_warnings(plan, inputs.reports);
    }
    warnings.add_row_warnings(inputs.reports);
    WarningFields {
        warnings: warnings.finish(),
        unknown_fields: unknown_fields(&previous.unknown_fields, inputs),
        table: table.filter(|_| start.is_some()),
        reading_since,
    }
}

struct Warnings<'a> {
    list: Vec<Warning>,
    accepted: Option<&'a [String]>,
    now: Timestamp,
}

impl Warnings<'_> {
    /// Adds or updates a warning. `mapping` is set for one that a loader reported.
    fn raise(&mut self, fault: &Fault, mapping: Option<&String>) {
        let reason = fault.reason.name();
        let is_same = |old: &&mut Warning| old.reason == reason && old.mapping.as_ref() == mapping;
        if let Some(old) = self.list.iter_mut().find(is_same) {
            old.message = fault.to_string();
        } else if let Some(digest) = mapping {
            self.add_reported(format!("{reason}:{digest}"), fault, mapping);
        } else {
            self.add(format!("{reason}:{}", self.now.as_second()), fault, None);
        }
    }

    /// Adds a loader's warning, unless it is listed. In a full list it takes the place of one that is accepted.
    fn add_reported(&mut self, id: String, fault: &Fault, mapping: Option<&String>) {
        if self.list.iter().any(|old| old.id == id) {
            return;
        }
        if self.list.len() >= MAX_WARNINGS {
            let accepted = self.accepted.unwrap_or_default();
            let spare = self.list.iter().position(|old| old.accepted);
            match spare.filter(|_| !is_accepted(accepted, fault.reason.name(), &id)) {
                Some(index) => drop(self.list.remove(index)),
                None => return,
            }
        }
        self.add(id, fault, mapping);
    }

    fn add(&mut self, id: String, fault: &Fault, mapping: Option<&String>) {
        self.list.push(Warning {
            id,
            reason: fault.reason.name().into(),
            message: fault.to_string(),
            since: Time(self.now),
            accepted: false,
            mapping: mapping.cloned(),
        });
    }

    /// Removes a warning that the operator raised.
    fn clear(&mut self, reason: Reason) {
        self.list
            .retain(|old| old.reason != reason.name() || old.mapping.is_some());
    }

    /// Removes an accepted warning, so that its next occurrence gets another id.
    fn clear_if_accepted(&mut self, reason: Reason) {
        self.list
            .retain(|old| old.reason != reason.name() || !old.accepted);
    }

    /// Keeps one warning about the recreated tables among a job's several. A further one needs another acceptance.
    fn set_recreated_tables(&mut self, tables: &[String]) {
        let reason = Reason::TableRecreated;
        let id = format!("{}:{}", reason.name(), render::digest(&json!(tables)));
        self.list
            .retain(|old| old.reason != reason.name() || old.id == id);
        if !tables.is_empty() && self.list.iter().all(|old| old.id != id) {
            let message = format_args!(
                "these tables were dropped and created again, or replaced, so the rows that the job loaded before are gone: {}",
                list(tables.iter().cloned())
            );
            self.add(id, &Fault::new(reason, message), None);
        }
    }

    /// Adds the loaders' warnings. They are about the job's mapping, and so last until that is edited.
    fn add_mapping_warnings(&mut self, plan: &JobPlan, reports: &[&LoaderReport]) {
        // The first pod's message wins.
        let reported = reports.iter().rev().flat_map(|report| &report.warnings);
        let mut reported = reported
            .filter(|fault| !fault.reason.is_about_loaded_rows())
            .peekable();
        if reported.peek().is_none() && self.list.iter().all(|old| old.mapping.is_none()) {
            return;
        }
        let routing = plan.topics.as_ref().map(|topics| &topics.routing);
        let mapping = render::digest(
            &routing.map_or_else(|| json!(plan.rows), |routing| json!([plan.rows, routing])),
        );
        self.list
            .retain(|old| old.mapping.as_ref().is_none_or(|old| *old == mapping));
        if routing.is_none() {
            return reported.for_each(|fault| self.raise(fault, Some(&mapping)));
        }
        // Each of several tables has a warning of its own.
        for fault in reported {
            let id = format!(
                "{}:{}",
                fault.reason.name(),
                render::digest(&json!([mapping, fault.message]))
            );
            self.add_reported(id, fault, Some(&mapping));
        }
    }

    /// Adds the warnings about rows that are already in the table. No edit corrects those, so each has its own entry, until that is accepted.
    fn add_row_warnings(&mut self, reports: &[&LoaderReport]) {
        let id = |fault: &Fault| {
            format!(
                "{}:{}",
                fault.reason.name(),
                render::digest(&json!(fault.message))
            )
        };
        let reported = reports.iter().flat_map(|report| &report.warnings);
        let reported = reported.filter(|fault| fault.reason.is_about_loaded_rows());
        let reported: Vec<_> = reported.map(|fault| (id(fault), fault)).collect();
        let is_about_rows = |old: &Warning| Reason::named(&old.reason).is_about_loaded_rows();
        self.list.retain(|old| {
            !is_about_rows(old) || !old.accepted || reported.iter().any(|(id, _)| *id == old.id)
        });
        for (id, fault) in reported {
            self.add_reported(id, fault, None);
        }
    }

    fn finish(mut self) -> Vec<Warning> {
        if let Some(accepted) = self.accepted {
            for warning in &mut self.list {
                warning.accepted = is_accepted(accepted, &warning.reason, &warning.id);
            }
        }
        self.list
    }
}

fn is_accepted(accepted: &[String], reason: &str, id: &str) -> bool {
    accepted.iter().any(|entry| entry == id || entry == reason)
}

/// The table as it is now, and a fault if it is not the one that was `known`.
fn follow_table(
    known: Option<&TableStatus>,
    inputs: &WarningInputs,
) -> (Option<TableStatus>, Option<Fault>) {
    let looked_up = inputs.observed.and_then(|f| f.table_fault.as_ref());
    let reported = inputs
        .reports
        .iter()
        .filter_map(|report| report.fault.as_ref());
    let is_missing = reported.chain(looked_up).any(|fault| {
        matches!(
            fault.reason,
            Reason::TableNotFound | Reason::DatabaseNotFound
        )
    });
    let found = inputs.observed.and_then(|observed| observed.table.as_ref());
    let Some((found, plan)) = found.zip(inputs.plan).filter(|_| !is_missing) else {
        let table = known.map(|known| TableStatus {
            missing: known.missing || is_missing,
            ..known.clone()
        });
        return (table, None);
    };
    let (to, known_id) = (&plan.destination, known.and_then(|known| known.id.as_ref()));
    let what = match known_id.zip(found.id.as_ref()) {
        Some((old, new)) => {
            is_other_table(old, new).then_some("was dropped and created again, or replaced, so")
        }
        None => known
            .is_some_and(|known| known.missing)
            .then_some("was missing and is back, so unless it was recovered"),
    };
    let fault = what.map(|what| {
        let (database, table) = (&to.database, &to.table);
        Fault::new(
            Reason::TableRecreated,
            format_args!(
                "table {database}.{table} {what} the rows that the job loaded before are gone"
            ),
        )
    });
    let table = TableStatus {
        id: found.id.clone().or(known_id.cloned()),
        missing: false,
    };
    (Some(table), fault)
}

enum DeleteRisk {
    /// The lag or the topic's settings cannot be read now.
    Unknown,
    Known(Option<Fault>),
}

/// Whether compaction may remove deletes before the job reads them.
///
/// A tombstone matters only if the job has read an earlier value of its key, and then it outlasts that
/// reading by `delete.retention.ms`. So old messages are no risk to a job that has only just begun on them.
fn deletes(inputs: &WarningInputs, reading_since: Option<&Time>, now: Timestamp) -> DeleteRisk {
    let read_for = reading_since.map_or(Duration::MAX, |since| {
        Duration::try_from(now.duration_since(since.0)).unwrap_or_default()
    });
    let of_topic = |plan: Option<&JobPlan>, progress: Option<&Progress>| {
        let (plan, progress) = plan.zip(progress)?;
        let (kept, behind) = (
            progress.cleanup?.tombstone_retention,
            progress.lag.age.min(read_for),
        );
        Some(kept.and_then(|kept| risk_to_deletes(plan, kept, behind)))
    };
    let Some(observed) = inputs.observed else {
        return DeleteRisk::Unknown;
    };
    let risks: Vec<_> = match &observed.topics {
        None => vec![of_topic(inputs.plan, observed.progress.as_ref())],
        Some(topics) => (topics.by_key.values())
            .filter_map(|topic| {
                Some(of_topic(
                    Some(topic.plan.as_ref().ok()?),
                    topic.progress.as_ref(),
                ))
            })
            .collect(),
    };
    let worst = risks
        .iter()
        .flatten()
        .flatten()
        .min_by_key(|fault| fault.reason != Reason::DeletesMayBeLost);
    match worst {
        None if risks.contains(&None) => DeleteRisk::Unknown,
        worst => DeleteRisk::Known(worst.cloned()),
    }
}

/// The unknown fields. The first occurrence of each is kept, through restarts, until a column takes the field.
fn unknown_fields(previous: &[UnknownField], inputs: &WarningInputs) -> Vec<UnknownField> {
    let mut fields = previous.to_vec();
    let Some(plan) = inputs.plan else {
        return fields;
    };
    let mut reported: Vec<_> = inputs
        .reports
        .iter()
        .flat_map(|r| &r.unknown_fields)
        .collect();
    if fields.is_empty() && reported.is_empty() {
        return fields;
    }
    // What looked like a field may have been an envelope's, or another table's.
    let rows = &plan.rows;
    let place = json!([
        rows.envelope,
        rows.roots,
        rows.select,
        rows.matches_by_name()
    ]);
    let mapping = Some(render::digest(&place));
    fields.retain(|field| field.mapping == mapping);

    reported.sort_by_key(|field| field.unix_millis);
    for field in &reported {
        let Some(owner) = Owner::of(field.partition, inputs.observed) else {
            continue;
        };
        let table = match &owner {
            Owner::OnlyTopic => plan.destination.table.clone(),
            Owner::Topic(topic) => field
                .table
                .clone()
                .or(topic.table.clone())
                .unwrap_or_default(),
        };
        if fields
            .iter()
            .all(|known| (&known.name, &known.table) != (&field.name, &table))
        {
            let time = Timestamp::from_millisecond(field.unix_millis.max(0)).unwrap_or_default();
            fields.push(UnknownField {
                name: field.name.clone(),
                table,
                topic: owner.topic(),
                partition: field.partition.number,
                offset: field.offset,
                first_seen: Time(whole_second(time)),
                accepted: false,
                mapping: mapping.clone(),
            });
        }
    }
    fields.retain(
        |UnknownField {
             name, topic, table, ..
         }| {
            let (rows, schema) = match topic {
                None => (
                    &plan.rows,
                    inputs
                        .observed
                        .and_then(|observed| observed.schema.as_ref()),
                ),
                Some(topic) => {
                    let Ok(Some((_, rows))) = plan.route(topic) else {
                        return false;
                    };
                    (
                        rows,
                        inputs
                            .observed
                            .and_then(|observed| observed.topics.as_ref()?.schemas.get(table)),
                    )
                }
            };
            // An idle loader has not looked at the table since the column was added.
            let has_column = rows.matches_by_name()
                && schema.is_some_and(|schema| schema.column(name).is_some());
            let is_listed = rows.fields.iter().any(|field| reads(field, name));
            !has_column && (!is_listed || reported.iter().any(|field| field.name == *name))
        },
    );
    fields.truncate(MAX_UNKNOWN_FIELDS);
    if let Some(accepted) = inputs.accepted {
        // While the list is full, further fields go unnamed, so only accepting all of them will do.
        let is_full = fields.len() == MAX_UNKNOWN_FIELDS;
        let reason = Reason::UnknownField.name();
        for field in &mut fields {
            let id = if is_full { reason.into() } else { field.id() };
            field.accepted = is_accepted(accepted, reason, &id);
        }
    }
    fields
}

fn reads(field: &Field, key: &str) -> bool {
    let mut steps = field.paths.iter().flat_map(|path| &path.steps);
    (field.paths.is_empty() && same_name(&field.name, key))
        || steps.any(|step| matches!(step, Step::Key(name) if name == key))
}

fn note(warning: &Warning) -> Note {
    let Warning { id, message, .. } = warning;
    let message = format!("{message} To accept it, add {id} to spec.acceptWarnings.");
    Note::new(&warning.reason, message)
}

/// The note about these fields, or `None` if there are none.
fn fields_note(fields: &[&UnknownField], is_full: bool) -> Option<Note> {
    let UnknownField {
        table,
        partition,
        offset,
        ..
    } = fields.first()?;
    let (reason, names) = (
        Reason::UnknownField.name(),
        fields
            .iter()
            .filter(|f| f.table == *table)
            .map(|f| f.name.clone()),
    );
    let id = if is_full {
        reason.into()
    } else {
        fields[0].id()
    };
    let message = format!(
        "Messages have fields that no column of {table} takes: {}; the first was seen at partition {partition} offset {offset}. Add the columns, or for a renamed field a fallbackPaths entry. To fill in the rows loaded since, replay them, and unless the table has a unique key, delete them first. To accept it, add {id} to spec.acceptWarnings.",
        list(names)
    );
    Some(Note::new(reason, message))
}

/// The first warning that is not accepted, for the condition and the verdict.
pub fn summary(warnings: &[Warning], fields: &[UnknownField]) -> Option<Note> {
    let open: Vec<_> = fields.iter().filter(|field| !field.accepted).collect();
    let notes = warnings
        .iter()
        .filter(|warning| !warning.accepted)
        .map(note);
    let mut notes = notes.chain(fields_note(&open, fields.len() == MAX_UNKNOWN_FIELDS));
    let mut first = notes.next()?;
    if notes.next().is_some() {
        first.message += " There is more in status.warnings and status.unknownFields.";
    }
    Some(first)
}

/// The Events: one for each new warning, one for the new fields, and one for the fields that have left the list.
pub fn events(before: &JobStatus, after: &JobStatus) -> Vec<KubeEvent> {
    let is_new = |new: &&Warning| !new.accepted && before.warnings.iter().all(|w| w.id != new.id);
    let warnings = after.warnings.iter().filter(is_new).map(note);
    let (old, new) = (&before.unknown_fields, &after.unknown_fields);
    let mut appeared = missing_from(old, new);
    appeared.retain(|field| !field.accepted);
    let appeared = fields_note(&appeared, new.len() == MAX_UNKNOWN_FIELDS);
    let mut events: Vec<_> = warnings.chain(appeared).map(KubeEvent::Warning).collect();

    let cleared = missing_from(new, old);
    if !cleared.is_empty() {
        let since = |f: &&UnknownField| format!("{} (first seen {})", f.name, f.first_seen.0);
        let message = format!(
            "The table or the job has changed, so these fields are no longer unknown: {}. Rows that were loaded without them stay as they are until a replay.",
            list(cleared.iter().map(since))
        );
        events.push(KubeEvent::Normal(Note::new("UnknownFieldCleared", message)));
    }
    events
}

fn missing_from<'a>(list: &[UnknownField], fields: &'a [UnknownField]) -> Vec<&'a UnknownField> {
    let is_missing = |field: &&UnknownField| {
        list.iter()
            .all(|other| (&other.name, &other.table) != (&field.name, &field.table))
    };
    fields.iter().filter(is_missing).collect()
}

#[cfg(test)]
mod tests;
