//! Creates or alters a table, and waits until it shows the change. No transaction of this loader is open on
//! the table meanwhile, since an `ALTER` would wait for it.
//!
//! Other loaders may be making the same change. So each step starts from the table as it is now, and a
//! statement's error counts only if the table still needs that statement afterwards.

use std::{
    sync::{Arc, PoisonError},
    time::{Duration, Instant},
};

use routineload_core::{
    Fault, Reason,
    ddl::{self, Fit, SourceSchema, TableChange},
    txn::Backoff,
};
use tokio::sync::Semaphore;

use super::table::{Schema, Table};
use crate::warehouse::AlterJob;

/// How soon a statement that the server accepted is sent again, if the table never shows it.
const RESEND_INTERVAL: Duration = Duration::from_mins(5);
/// A wait that is shorter than this is part of any change, and is not reported.
const QUIET_WAIT: Duration = Duration::from_secs(2);

/// Limits the steps that run at once, since a new job may have a thousand tables to create.
static STEPS: Semaphore = Semaphore::const_new(4);

/// A change in progress.
struct Change<'a> {
    table: &'a Table,
    source: &'a SourceSchema,
    /// The last statement that the server accepted, and when.
    accepted: Option<(String, Instant)>,
}

/// Returns once the table can hold rows of `source`, or once only a person can change it. Until then,
/// [`Table::change_fault`] says what is in the way.
pub async fn apply(table: Arc<Table>, source: Box<SourceSchema>) {
    let report = |fault| {
        *table
            .change_fault
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = fault;
    };
    let mut change = Change {
        table: &table,
        source: &source,
        accepted: None,
    };
    let (mut backoff, mut failures, began) = (Backoff::new(rand::random()), 0, Instant::now());
    loop {
        let permit = STEPS.acquire().await;
        let step = change.step().await;
        drop(permit);
        match step {
            Ok(Step::Done) => return report(None),
            Ok(Step::Sent) => failures = 0,
            Err(fault) => {
                failures += 1;
                let delay = backoff.delay(fault.handling(), failures);
                let is_usual =
                    fault.reason == Reason::SchemaChangeRunning && began.elapsed() < QUIET_WAIT;
                report(Some(fault).filter(|_| !is_usual));
                tokio::time::sleep(delay).await;
            }
        }
    }
}

enum Step {
    Sent,
    Done,
}

impl Change<'_> {
    async fn step(&mut self) -> Result<Step, Fault> {
        let job = &self.table.job;
        let (plan, warehouse) = (&job.plan, &job.warehouse);
        let name = plan.destination.sql_name();
        let Some(change) = self.next_change().await? else {
            return Ok(Step::Done);
        };
        let mut last_alter = AlterJob::Idle;
        if change != TableChange::Create {
            last_alter = warehouse.last_alter(&plan.destination).await?;
            if let AlterJob::Running(state) = &last_alter {
                let message = format_args!("an ALTER of table {name} is in state {state}");
                return Err(Fault::new(Reason::SchemaChangeRunning, message));
            }
        }
        // Before the statement, since an error does not prove that it had no effect.
        if let TableChange::AddColumns(columns) = &change {
            for warning in ddl::unfilled_columns(&plan.rows, columns) {
                job.findings.warn(&warning);
            }
        }
        let Some(statement) = self.statement(&change).await? else {
            return Err(not_shown(&name));
        };
        let is_sent =
            |(sent, at): &(String, Instant)| *sent == statement && at.elapsed() < RESEND_INTERVAL;
        if self.accepted.as_ref().is_some_and(is_sent) {
            return Err(match last_alter {
                AlterJob::Cancelled(why) => Fault::new(
                    Reason::SchemaChangeRefused,
                    format_args!("the warehouse cancelled the change ({why}): {statement}"),
                ),
                _ => not_shown(&name),
            });
        }
        match warehouse
            .execute(&plan.destination.database, &statement)
            .await
        {
            Ok(()) => {
                job.findings.add_statement(&statement);
                self.accepted = Some((statement, Instant::now()));
            }
            Err(fault) if self.next_change().await? == Some(change) => {
                let cause = fault.message.trim_end_matches('.');
                // The columns have no bearing on a missing grant.
                let statement = match fault.reason {
                    Reason::WarehouseAccessDenied => {
                        statement.split(" (").next().unwrap_or_default()
                    }
                    _ => &statement,
                };
                return Err(Fault::new(
                    fault.reason,
                    format_args!("{cause}. The statement: {statement}"),
                ));
            }
            Err(_) => {}
        }
        Ok(Step::Sent)
    }

    /// Reads the table, and returns the change that it needs next.
    async fn next_change(&self) -> Result<Option<TableChange>, Fault> {
        self.table.forget_schema();
        let schema = self.table.schema().await?;
        if schema == Schema::Hidden {
            return Ok(None);
        }
        // If only a person can make the change, the next batch halts at the message and says so.
        let change = ddl::next_change(&self.table.job.plan.rows, self.source, schema.known());
        Ok(change.unwrap_or_default())
    }

    /// Returns the statement for a change, or `None` if the table has just gone past it.
    async fn statement(&self, change: &TableChange) -> Result<Option<String>, Fault> {
        let job = &self.table.job;
        let (rows, destination) = (&job.plan.rows, &job.plan.destination);
        Ok(Some(match change {
            TableChange::Create => {
                let backends = job.warehouse.backend_count().await?;
                ddl::create_table(rows, destination, self.source, backends)?
            }
            TableChange::AddColumns(columns) => {
                ddl::add_columns(rows.dialect, destination, columns)
            }
            TableChange::Widen { column, to } => {
                // Doris would accept a narrower DECIMAL, so the type is compared once more.
                let (actual, attributes) = job.warehouse.column(destination, column).await?;
                let Some(Fit::Widen(to)) = actual.map(|actual| to.fit(&actual, rows.dialect))
                else {
                    return Ok(None);
                };
                ddl::modify_column(rows.dialect, destination, column, &to, &attributes)
            }
        }))
    }
}

fn not_shown(table: &str) -> Fault {
    Fault::new(
        Reason::SchemaChangeRunning,
        format_args!("table {table} does not show its change yet"),
    )
}
