//! Checks which source tables a change stream may load, and whether a source column was renamed.
//!
//! One source table is the job's own, and its shards load with it. Another table with the same columns loads with a
//! warning. Any other table halts the partition, because its keys would overwrite and delete the wrong rows.

use std::cmp::Reverse;

use routineload_core::{
    Fault, Reason, config::rows::Dialect, ddl::rename_clause, fault::Detail, warehouse::same_name,
};

use super::input_keys::{InputKeys, describe_fields};

/// The most source tables that are remembered. Beyond this the oldest is evicted, but never the job's own.
const MAX_TABLES: usize = 256;
/// The most column sets that are remembered for one table. Beyond this the oldest is evicted.
const MAX_COLUMN_SETS: usize = 16;

/// What a change event does to its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Insert,
    Update,
    /// An insert or update whose row need not have all of its table's columns.
    Partial,
    Delete,
}

impl Operation {
    /// Whether the event's row shows which columns its table has.
    pub fn has_all_columns(self) -> bool {
        matches!(self, Self::Insert | Self::Update)
    }
}

/// A summary of one change event: its source table, its columns and its operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChangeEvent {
    /// The table's name with its database and schema, for messages to the user.
    pub full_name: String,
    /// The table's bare name, which is empty if the event names none.
    pub table: String,
    /// The row's column names, sorted. A delete may have only the key columns.
    pub columns: Vec<String>,
    pub operation: Operation,
}

/// A table's name without its digits. Shards such as `orders_01` and `orders_02` have the same stem.
fn stem(table: &str) -> String {
    table.replace(|c: char| c.is_ascii_digit(), "")
}

/// A source table whose events may load, together with its shards.
struct SourceTable {
    stem: String,
    full_name: String,
    /// The sets of columns that were loaded, the latest last.
    column_sets: Vec<Vec<String>>,
    /// The latest set that had a column for each of its fields, or that came before the job's position.
    fitted: Vec<String>,
}

/// The job's settings for the checks in this module.
#[derive(Clone, Copy)]
pub struct SourceRules<'a> {
    pub inputs: &'a InputKeys,
    pub enabled: SourceChecks,
}

/// Which of the checks the job has turned on.
#[derive(Clone, Copy)]
pub struct SourceChecks {
    /// Whether to check each event's table. This is false if `select` names the tables.
    pub tables: bool,
    /// Whether to halt on a renamed column. This is false under `onNewField: Ignore` and `Halt`.
    pub renames: bool,
    /// Whether the job adds the columns that its table lacks.
    pub adds_columns: bool,
    pub dialect: Dialect,
}

/// The change events around the job's committed offsets, read when a loader starts.
#[derive(Default)]
pub struct StreamSample {
    /// The name of the table that the job loads into.
    pub target: String,
    /// The events before the committed offsets, oldest first.
    pub earlier: Vec<ChangeEvent>,
    /// The events from the committed offsets on.
    pub upcoming: Vec<ChangeEvent>,
    /// Whether the topic has any message before the committed offsets, even one that is not a change event.
    pub has_earlier_messages: bool,
}

/// The source tables that a job has loaded, with the columns seen for each.
#[derive(Default)]
pub struct SourceTables {
    /// The job's own table comes first.
    tables: Vec<SourceTable>,
    has_earlier_messages: bool,
    /// A warning that the caller has not taken yet.
    pub warning: Option<Fault>,
}

impl SourceTables {
    /// Chooses the job's own table from a sample, so that every loader chooses the same one, whichever partitions it
    /// has and wherever it restarts.
    ///
    /// In order, it prefers a table that is named like the destination, one whose columns match exactly, one that came
    /// earlier in the topic, and one with fewer mismatched columns.
    pub fn from_sample(sample: &StreamSample, rules: SourceRules<'_>) -> Self {
        let mut sources = Self {
            has_earlier_messages: sample.has_earlier_messages,
            ..Self::default()
        };
        let mismatches = |event: &ChangeEvent| {
            let (unknown, lacking) = differences(event, rules.inputs);
            unknown.len() + lacking.len()
        };
        let earlier = sample.earlier.iter().map(|event| (event, true));
        let all = earlier.chain(sample.upcoming.iter().map(|event| (event, false)));
        let best = all.min_by_key(|&(event, is_earlier)| {
            let is_named = stem(&event.table).eq_ignore_ascii_case(&stem(&sample.target));
            let mismatches = mismatches(event);
            (Reverse((is_named, mismatches == 0, is_earlier)), mismatches)
        });
        let Some((own, _)) = best else {
            return sources;
        };
        sources.table_of(own);
        let is_own =
            |event: &&ChangeEvent| !rules.enabled.tables || stem(&event.table) == stem(&own.table);
        for event in sample.earlier.iter().filter(is_own) {
            sources.remember(event, true);
        }
        // The own table's rows may still halt later, but its columns are needed now, to compare other tables with.
        if sources.tables[0].column_sets.is_empty() && sources.check_rename(own, rules).is_ok() {
            sources.remember(own, false);
        }
        for event in sample.earlier.iter().filter(|event| !is_own(event)) {
            if sources.check_table(event).is_err() {
                let message = format_args!(
                    "the job loads source table {}, and {} came earlier in the topic; if the job read those events, its table has rows of both",
                    own.full_name, event.full_name
                );
                sources.warning = Some(Fault::new(Reason::SeveralSourceTables, message));
            }
        }
        // Warn about upcoming tables now, because their events may go to another loader. An error is dropped here, and
        // recurs as a halt when its event is loaded.
        for event in sample.upcoming.iter().filter(|event| !is_own(event)) {
            sources.check_table(event).ok();
        }
        sources
    }

    /// Checks one event, and remembers its columns if it passes. An error halts the partition.
    pub fn check(&mut self, event: &ChangeEvent, rules: SourceRules<'_>) -> Result<(), Fault> {
        if rules.enabled.tables {
            self.check_table(event)?;
        }
        self.check_rename(event, rules)?;
        self.remember(event, rules.inputs.unknown(&event.columns).is_empty());
        Ok(())
    }

    fn find(&self, event: &ChangeEvent) -> Option<usize> {
        let stem = stem(&event.table);
        self.tables.iter().position(|table| table.stem == stem)
    }

    /// The entry for the event's table, which is added if it is new.
    fn table_of(&mut self, event: &ChangeEvent) -> &mut SourceTable {
        let index = self.find(event).unwrap_or_else(|| {
            if self.tables.len() == MAX_TABLES {
                self.tables.remove(1);
            }
            self.tables.push(SourceTable {
                stem: stem(&event.table),
                full_name: event.full_name.clone(),
                column_sets: Vec::new(),
                fitted: Vec::new(),
            });
            self.tables.len() - 1
        });
        &mut self.tables[index]
    }

    fn remember(&mut self, event: &ChangeEvent, has_fitted: bool) {
        let table = self.table_of(event);
        if has_fitted && event.operation.has_all_columns() {
            table.fitted.clone_from(&event.columns);
        }
        let sets = &mut table.column_sets;
        if event.operation.has_all_columns() && !sets.contains(&event.columns) {
            if sets.len() == MAX_COLUMN_SETS {
                sets.remove(0);
            }
            sets.push(event.columns.clone());
        }
    }

    /// Fails if the event comes from another table that has other columns. If the columns are the same, it only warns.
    fn check_table(&mut self, event: &ChangeEvent) -> Result<(), Fault> {
        let mut named = self.tables.iter().filter(|table| !table.stem.is_empty());
        let Some(own) = named.next() else {
            return Ok(());
        };
        if event.table.is_empty() || self.find(event).is_some() {
            return Ok(());
        }
        let own_name = &own.full_name;
        let other = &event.full_name;
        if !own.column_sets.contains(&event.columns) {
            let message = format_args!(
                "it changes source table {other}, and the job loads {own_name}, which has other columns"
            );
            return Err(Fault::new(Reason::OtherSourceTable, message));
        }
        let message = format_args!(
            "source tables {own_name} and {other} have the same columns and both load, so rows of theirs with one key overwrite each other"
        );
        self.warning = Some(Fault::new(Reason::SeveralSourceTables, message));
        let sets = &mut self.table_of(event).column_sets;
        sets.push(event.columns.clone());
        Ok(())
    }

    /// Fails if the event has both gained an unread column and lost a loaded one, as after a rename. An event is
    /// written as a whole row, so loading it would erase the lost column's stored value.
    fn check_rename(&self, event: &ChangeEvent, rules: SourceRules<'_>) -> Result<(), Fault> {
        let table = self.find(event).map(|at| &self.tables[at]);
        let sets = table.map_or(&[][..], |table| &table.column_sets);
        // If the table lacks a field now, it may have lost a column that such events have filled.
        let has_fitted =
            rules.enabled.adds_columns && table.is_some_and(|table| table.fitted == event.columns);
        // A job that adds columns would bring an old name back, for an event from before the source's rename or
        // after the table's.
        let has_passed = if rules.enabled.adds_columns {
            sets.last() == Some(&event.columns) && !has_fitted
        } else {
            sets.contains(&event.columns)
        };
        if !rules.enabled.renames || !event.operation.has_all_columns() || has_passed {
            return Ok(());
        }
        let (mut gained, mut missing) = differences(event, rules.inputs);
        match sets.last() {
            // The destination's columns are unknown, so any key may be one of them.
            Some(previous) if rules.inputs.are_hidden => {
                gained = without(&event.columns, previous);
                missing = without(previous, &event.columns);
            }
            Some(_) if has_fitted => {}
            Some(previous) => {
                let never_filled = rules.inputs.lacking(previous);
                gained.retain(|name| !previous.iter().any(|old| old == name));
                missing.retain(|name| !never_filled.contains(name));
            }
            // The first insert of a stream defines which columns it fills, and overwrites no stored row.
            None if event.operation == Operation::Insert && !self.has_earlier_messages => {
                return Ok(());
            }
            None => {}
        }
        if gained.is_empty() || missing.is_empty() {
            return Ok(());
        }
        let source = match event.full_name.as_str() {
            "" => String::new(),
            name => format!(" of {name}"),
        };
        let lacks = if rules.inputs.are_listed {
            "columns does not list"
        } else if rules.inputs.are_hidden {
            "the table may lack (with SELECT on it, the login could tell)"
        } else {
            "the table lacks"
        };
        let message = format_args!(
            "the row{source} has {}, which {lacks}, and is without {}, as after a rename; loading it would erase stored values",
            describe_fields(&gained),
            describe_fields(&missing),
        );
        let fault = Fault::new(Reason::UnknownField, message);
        let mapping = rules.inputs.mapping_advice(&missing, &gained);
        let advice = format!(
            "If a field or a column was renamed, {mapping}. Add a column only for a field that is new."
        );
        Err(match (&missing[..], &gained[..]) {
            // Only a job that adds columns halts again at an event with the old name, after the statement has run.
            ([old], [new]) if rules.enabled.adds_columns && !has_fitted => {
                let clause = rename_clause(rules.enabled.dialect, rules.inputs.column_of(old), new);
                fault
                    .with_advice(format_args!("{advice} If no event with the old name is left to load, you can rename the column instead."))
                    .with_detail(Detail::AlterClause(clause.into()))
            }
            _ => fault.with_advice(advice),
        })
    }
}

/// Returns the `names` that are not in `others`, ignoring letter case.
fn without<'a>(names: &'a [String], others: &[String]) -> Vec<&'a str> {
    let kept = names
        .iter()
        .filter(|name| !others.iter().any(|other| same_name(other, name)));
    kept.map(String::as_str).collect()
}

/// Returns the event's columns that the job does not read, and the job's columns that the event does not fill.
fn differences<'a>(event: &'a ChangeEvent, inputs: &'a InputKeys) -> (Vec<&'a str>, Vec<&'a str>) {
    (
        inputs.unknown(&event.columns),
        inputs.lacking(&event.columns),
    )
}
