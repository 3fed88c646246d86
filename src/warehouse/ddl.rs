//! Runs DDL, and reads what a statement depends on: the cluster's size, a column's attributes, and the state
//! of a table's last `ALTER`.

use routineload_core::{
    Fault, Reason,
    config::{plan::Destination, rows::Dialect},
    ddl::{ColumnAttributes, SqlType},
    sql::{ddl_literal, identifier},
};

use super::{Warehouse, http_sql::Row, show::ShowResult};

/// The errors, in lower case, of a statement that only lost a race with another loader's.
const LOST_RACE: [&str; 5] = [
    "already exists",
    "nothing is changed",
    "schema change operation is in progress",
    "do not allow doing alter ops",
    "is not normal",
];

/// The state of a table's last `ALTER TABLE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AlterJob {
    /// It has finished, there has been none, or this user cannot see it.
    Idle,
    /// It is in this state, such as `WAITING_TXN`.
    Running(String),
    /// It failed, with this message.
    Cancelled(String),
}

impl Warehouse {
    /// Runs a `CREATE TABLE` or `ALTER TABLE`. It may be sent twice, so read the table afterwards.
    pub async fn execute(&self, database: &str, statement: &str) -> Result<(), Fault> {
        let client = self.client();
        let sent = match client.endpoints.dialect {
            Dialect::Doris => match client.show(database, statement, "the statement").await {
                Ok(ShowResult::Rows(_)) => Ok(()),
                Ok(ShowResult::Unavailable(why)) => {
                    Err(Fault::new(Reason::WarehouseAccessDenied, why))
                }
                Err(fault) => Err(fault),
            },
            // StarRocks takes no DDL over HTTP.
            Dialect::StarRocks => client.connect_sql().await?.rows(statement).await.map(drop),
        };
        sent.map_err(classify)
    }

    /// Returns the number of backends, alive or not, or `None` if the frontend does not say.
    pub async fn backend_count(&self) -> Result<Option<u32>, Fault> {
        let reply = self.client().health_of_frontend().await?;
        let counts = reply.get("data").unwrap_or(&reply);
        Ok(counts["total_backend_num"]
            .as_u64()
            .and_then(|count| count.try_into().ok()))
    }

    pub async fn last_alter(&self, destination: &Destination) -> Result<AlterJob, Fault> {
        let Destination {
            database, table, ..
        } = destination;
        let statement = format!(
            "SHOW ALTER TABLE COLUMN FROM {} WHERE TableName={} ORDER BY CreateTime DESC LIMIT 1",
            identifier(database),
            ddl_literal(table)
        );
        let shown = self
            .client()
            .show(database, &statement, "to show the table's schema changes");
        let ShowResult::Rows(rows) = shown.await? else {
            return Ok(AlterJob::Idle);
        };
        let cell = |name: &str| rows.first().and_then(|row| row.get(name)).cloned();
        Ok(match cell("State") {
            Some(state) if state == "CANCELLED" => {
                AlterJob::Cancelled(cell("Msg").unwrap_or_default())
            }
            Some(state) if state != "FINISHED" => AlterJob::Running(state),
            _ => AlterJob::Idle,
        })
    }

    /// Reads a column's present type, and what a `MODIFY COLUMN` must repeat.
    pub async fn column(
        &self,
        destination: &Destination,
        name: &str,
    ) -> Result<(Option<SqlType>, ColumnAttributes), Fault> {
        let statement = format!("SHOW FULL COLUMNS FROM {}", destination.sql_name());
        let shown = self
            .client()
            .show(&destination.database, &statement, "to show the table");
        let rows = match shown.await? {
            ShowResult::Rows(rows) => rows,
            ShowResult::Unavailable(why) => {
                return Err(Fault::new(Reason::WarehouseAccessDenied, why));
            }
        };
        let row = rows
            .iter()
            .find(|row| row.get("Field").is_some_and(|field| field == name));
        row.and_then(read_column).ok_or_else(|| {
            let message = format_args!("SHOW FULL COLUMNS does not describe the column {name}");
            Fault::new(Reason::WarehouseBusy, message)
        })
    }
}

fn read_column(row: &Row) -> Option<(Option<SqlType>, ColumnAttributes)> {
    const AGGREGATIONS: [&str; 5] = ["SUM", "MIN", "MAX", "REPLACE", "REPLACE_IF_NOT_NULL"];
    let extras = row
        .get("Extra")
        .into_iter()
        .flat_map(|extra| extra.split(','));
    let attributes = ColumnAttributes {
        is_nullable: row.get("Null")?.eq_ignore_ascii_case("yes"),
        default: row.get("Default").cloned(),
        comment: row.get("Comment").cloned().unwrap_or_default(),
        aggregation: extras
            .map(str::trim)
            .find(|word| AGGREGATIONS.contains(word))
            .map(Into::into),
    };
    Some((SqlType::parse(row.get("Type")?), attributes))
}

/// The engines' tables of errors are those of loads. Of a statement, whatever they do not know is a refusal.
fn classify(fault: Fault) -> Fault {
    let text = fault.message.to_lowercase();
    let reason = match fault.reason {
        _ if LOST_RACE.iter().any(|words| text.contains(words)) => Reason::SchemaChangeRunning,
        _ if text.contains("command denied") => Reason::WarehouseAccessDenied,
        Reason::Unknown | Reason::TableMismatch | Reason::InvalidSpec => {
            Reason::SchemaChangeRefused
        }
        other => other,
    };
    Fault { reason, ..fault }
}
