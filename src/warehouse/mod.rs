//! The client for Doris and StarRocks: loads, transactions, and information about tables and backends.
//!
//! The rest of the crate uses only [`Warehouse`]. Whatever differs between the engines is in `doris` and
//! `starrocks`, and the other modules here serve both.
//!
//! In both engines, frontends hold the metadata and coordinate transactions, and backends receive and store the
//! rows.

mod backend_pool;
mod backends;
mod cached;
mod capabilities;
mod client;
mod credentials;
mod ddl;
mod definition;
pub mod doris;
mod error_log;
mod errors;
mod headers;
pub(crate) mod http;
mod http_sql;
mod label_query;
mod load;
mod metrics;
mod redirect;
mod schema;
mod server_info;
mod show;
pub mod sql;
pub mod starrocks;
mod table_id;
#[cfg(test)]
mod tests;
mod timeouts;
mod upload;
mod validate;
mod verified_nodes;

use std::collections::BTreeMap;

use routineload_core::{
    Fault, Reason,
    config::{
        plan::{Destination, Endpoints},
        rows::{Dialect, RowPlan},
    },
    warehouse::{Backend, BackendSample, DryRunResult, TableSchema, TableTraits, Txn, TxnState},
};
use tokio::sync::mpsc;

use self::{client::Client, doris::Doris, sql::SqlConnection, starrocks::StarRocks};
pub use credentials::CredentialsSource;
pub use ddl::AlterJob;
pub use load::{LoadFailure, LoadReply, LoadRequest, RowCounts};
pub use schema::schema_warning;
pub use upload::{Chunk, complete_body};

/// A client of one Doris or StarRocks cluster, for one user. Cheap to clone.
#[derive(Clone)]
pub struct Warehouse(Engine);

#[derive(Clone)]
enum Engine {
    Doris(Doris),
    StarRocks(StarRocks),
}

/// Evaluates `$call` with `$engine` bound to the warehouse's `Doris` or `StarRocks` client.
macro_rules! on_engine {
    ($warehouse:expr, $engine:ident => $call:expr) => {
        match &$warehouse.0 {
            Engine::Doris($engine) => $call,
            Engine::StarRocks($engine) => $call,
        }
    };
}

impl Warehouse {
    pub fn new(endpoints: &Endpoints, credentials: CredentialsSource) -> Result<Self, Fault> {
        let client = |route| Client::new(endpoints, credentials, route);
        Ok(Self(match endpoints.dialect {
            Dialect::Doris => Engine::Doris(Doris::new(client(&doris::SQL_ROUTE)?)),
            Dialect::StarRocks => Engine::StarRocks(StarRocks::new(client(&starrocks::SQL_ROUTE)?)),
        }))
    }

    /// A client for another table. It shares this one's connections and what that knows of the cluster.
    pub fn for_other_table(&self) -> Self {
        Self(match &self.0 {
            Engine::Doris(doris) => Engine::Doris(Doris::new(doris.client.clone())),
            Engine::StarRocks(starrocks) => {
                Engine::StarRocks(StarRocks::new(starrocks.client.clone()))
            }
        })
    }

    fn client(&self) -> &Client {
        on_engine!(self, engine => &engine.client)
    }

    /// Returns the server's version, such as `2.1.8-rc01-5240e6f`, or `None` if this user cannot read it.
    pub async fn version(&self) -> Result<Option<String>, Fault> {
        self.client().version().await
    }

    /// Returns the table's creation time, which [`is_other_table`](routineload_core::warehouse::is_other_table)
    /// compares to detect a recreated table. Returns `None` if this user cannot read it, or sees no such table.
    pub async fn table_id(&self, destination: &Destination) -> Result<Option<String>, Fault> {
        self.client().table_id(destination).await
    }

    /// Like [`Self::table_id`], for all of a database's tables that this user sees, in one request.
    pub async fn table_ids(&self, database: &str) -> Result<BTreeMap<String, String>, Fault> {
        self.client().table_ids(database).await
    }

    /// Fails if this server would ignore one of the job's options, and so write wrong rows.
    ///
    /// Every load makes this check too. What the server supports is cached for a few minutes.
    pub async fn check_options(
        &self,
        destination: &Destination,
        rows: &RowPlan,
    ) -> Result<(), Fault> {
        self.prepare_options(destination, rows).await.map(drop)
    }

    /// Checks the job's options, and returns `rows` with the cluster's time zone filled in if the job sets
    /// none. Without a zone, most releases plan the load in Asia/Shanghai, whatever the cluster's zone is.
    async fn prepare_options(
        &self,
        destination: &Destination,
        rows: &RowPlan,
    ) -> Result<RowPlan, Fault> {
        match &self.0 {
            Engine::Doris(doris) => doris.check_options(destination, &rows.load).await?,
            Engine::StarRocks(starrocks) => starrocks.check_options(destination, rows).await?,
        }
        let mut rows = rows.clone();
        if rows.load.time_zone.is_none() {
            rows.load.time_zone = Some(self.client().time_zone(&destination.database).await?);
        }
        Ok(rows)
    }

    /// Streams `chunks` into the table. Dropping the future interrupts the upload.
    pub async fn load(
        &self,
        request: &LoadRequest<'_>,
        chunks: mpsc::Receiver<Chunk>,
    ) -> Result<LoadReply, LoadFailure> {
        let rows = self
            .prepare_options(request.destination, request.rows)
            .await?;
        let request = &LoadRequest {
            rows: &rows,
            ..*request
        };
        on_engine!(self, engine => engine.load(request, chunks).await)
    }

    /// Commits `txn` and returns its state afterwards. That is never [`TxnState::Open`]: if the transaction
    /// stays open, the error that kept it open is returned instead.
    pub async fn commit(&self, database: &str, txn: &Txn) -> Result<TxnState, Fault> {
        on_engine!(self, engine => engine.commit(database, txn).await)
    }

    /// Aborts `txn` and returns its state afterwards, which may be [`TxnState::Committed`].
    pub async fn abort(&self, database: &str, txn: &Txn) -> Result<TxnState, Fault> {
        on_engine!(self, engine => engine.abort(database, txn).await)
    }

    /// Aborts `txn` to free its label. Fails if it stays open or was committed.
    pub async fn discard(&self, database: &str, txn: &Txn) -> Result<(), Fault> {
        load::ensure_aborted(txn, self.abort(database, txn).await?)
    }

    /// Loads `body`, which holds `rows` rows, and aborts the load instead of committing it. Returns `None` if
    /// the reply does not account for every row, or if the table does not support two-phase loads.
    ///
    /// After an error, a transaction may still be open under the label.
    pub async fn dry_run(
        &self,
        request: &LoadRequest<'_>,
        body: Vec<u8>,
        rows: u64,
    ) -> Result<Option<DryRunResult>, Fault> {
        let plan = self
            .prepare_options(request.destination, request.rows)
            .await?;
        let request = &LoadRequest {
            rows: &plan,
            ..*request
        };
        on_engine!(self, engine => engine.dry_run(request, body, rows).await)
    }

    /// The user that logs in, unless the credentials cannot be read.
    pub fn user(&self) -> Option<String> {
        self.client().user()
    }

    /// Checks the password, and that the user may load into the table.
    pub async fn check_credentials(&self, destination: &Destination) -> Result<(), Fault> {
        on_engine!(self, engine => engine.check_credentials(destination).await)
    }

    /// Checks the credentials, and that the database and the table exist. Commits nothing.
    pub async fn check_table(&self, destination: &Destination) -> Result<(), Fault> {
        let checked = on_engine!(self, engine => engine.check_table(destination).await);
        // A frontend checks the grant first, so it denies access to a mistyped name, and does not say to which.
        checked.map_err(|fault| match fault.reason {
            Reason::WarehouseAccessDenied => {
                let Destination { database, table, .. } = destination;
                let cause = fault.message.trim_end_matches('.');
                let message = format_args!("{cause}. The table is {database}.{table}; if that name is wrong, correct target.database or target.table");
                Fault::new(fault.reason, message).with_detail(fault.detail.clone())
            }
            _ => fault,
        })
    }

    /// A cheaper [`Self::schema`], without what only the table's definition shows.
    pub async fn columns(&self, destination: &Destination) -> Result<Option<TableSchema>, Fault> {
        on_engine!(self, engine => engine.columns(destination).await)
    }

    /// Reads the table's schema. Returns `None` only if this user is denied every way of reading it.
    pub async fn schema(&self, destination: &Destination) -> Result<Option<TableSchema>, Fault> {
        let Some(mut schema) = self.columns(destination).await? else {
            return Ok(None);
        };
        let definition = self.client().definition(destination).await?;
        schema::complete(&mut schema, definition.as_ref());
        Ok(Some(schema))
    }

    /// Reads the table's key and expiry settings, which decide what the presence or absence of a row proves.
    pub async fn traits(
        &self,
        destination: &Destination,
        connection: &mut SqlConnection,
    ) -> Result<TableTraits, Fault> {
        on_engine!(self, engine => engine.traits(destination, connection).await)
    }

    /// Opens a SQL connection that sees every load published so far.
    pub async fn sql(&self) -> Result<SqlConnection, Fault> {
        let mut connection = self.client().connect_sql().await?;
        // A follower frontend may lag behind the leader, and SYNC waits for it to catch up.
        connection.rows("SYNC").await?;
        Ok(connection)
    }

    /// Lists the nodes that accept loads. `loadable` is a table that this user may load into, if one is known.
    /// StarRocks needs it to discover the nodes when the user may not list them.
    pub async fn backends(&self, loadable: Option<&Destination>) -> Result<Vec<Backend>, Fault> {
        match &self.0 {
            Engine::Doris(doris) => doris.backends().await,
            Engine::StarRocks(starrocks) => starrocks.backends(loadable).await,
        }
    }

    /// Reads a backend's metrics page. Credentials are sent only if the backend asks for them.
    pub async fn sample(&self, address: &str) -> Result<BackendSample, Fault> {
        on_engine!(self, engine => engine.sample(address).await)
    }
}
