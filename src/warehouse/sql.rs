//! SQL quoting, and queries over the MySQL protocol. Loading itself never needs the query port.

use std::{collections::BTreeMap, time::Duration};

use mysql_async::{Conn, DriverError, OptsBuilder, Row, SslOpts, Value, prelude::Queryable};
pub use routineload_core::sql::identifier;
use routineload_core::{
    Fault, Reason,
    config::{
        plan::{Destination, Endpoints},
        security::Credentials,
    },
};

use crate::net::{CONNECT_TIMEOUT, cause, is_tls_refusal};

/// The longest wait for each row of a query, including the first.
const ROW_TIMEOUT: Duration = Duration::from_mins(5);

/// Quotes a string literal.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// Returns the quoted `database.table`.
pub fn table_name(destination: &Destination) -> String {
    destination.sql_name()
}

/// A connection to a frontend's query port.
pub struct SqlConnection {
    connection: Conn,
    /// Classifies one of the engine's error texts.
    classify: fn(&str) -> Reason,
}

impl SqlConnection {
    /// Connects without classifying errors, for a command that has no job yet and only shows the server's
    /// message.
    pub async fn connect(endpoints: &Endpoints, credentials: &Credentials) -> Result<Self, Fault> {
        Self::open(endpoints, credentials, |_| Reason::Unknown).await
    }

    /// Connects to the first frontend that answers.
    pub(super) async fn open(
        endpoints: &Endpoints,
        credentials: &Credentials,
        classify: fn(&str) -> Reason,
    ) -> Result<Self, Fault> {
        let port = endpoints.query_port.ok_or_else(|| {
            let message = "the frontends speak HTTPS, and the query port would not be encrypted";
            Fault::new(Reason::QueryPortNotAllowed, message)
        })?;
        let mut failures = Vec::new();
        for host in endpoints.frontends.iter().filter_map(|url| url.host_str()) {
            // A proxy in front of the frontends may serve only their HTTP port, so the query port can be
            // mapped elsewhere.
            let mapped = endpoints.address_map.get(&format!("{host}:{port}"));
            let mapped = mapped.and_then(|to| to.host_str().zip(to.port_or_known_default()));
            let (host, port) = mapped.unwrap_or((host, port));
            // The packet size and the wait timeout are set so that the client does not query the server for
            // them.
            let options = OptsBuilder::default()
                .ip_or_hostname(host.trim_matches(['[', ']']))
                .tcp_port(port)
                .user(Some(&credentials.username))
                .pass(Some(&credentials.password))
                .prefer_socket(false)
                .ssl_opts(tls_options(endpoints))
                .max_allowed_packet(Some(16 << 20))
                .wait_timeout(Some(28_800));
            let why = match tokio::time::timeout(CONNECT_TIMEOUT, Conn::new(options)).await {
                Ok(Ok(connection)) => {
                    return Ok(Self {
                        connection,
                        classify,
                    });
                }
                Ok(Err(error @ mysql_async::Error::Server(_))) => {
                    let fault = fault(&error, classify);
                    if fault.reason != Reason::LoginRefused {
                        return Err(fault);
                    }
                    let message = format_args!("the query port {host}:{port}: {}", fault.message);
                    return Err(fault.reworded(message).with_advice(
                        "If the job loads with this login, check the LoadTarget's queryPort, and the hosts that the user may connect from. \
                         Otherwise put the right username and password in the Secret that target.secretRef names.",
                    ));
                }
                Ok(Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))) => {
                    let message = format_args!(
                        "the query port {host}:{port} offers no TLS, and tls.queryPort asks for it"
                    );
                    return Err(Fault::new(Reason::WarehouseTlsFailed, message));
                }
                Ok(Err(error)) if is_tls_refusal(&cause(&error)) => {
                    let message = format_args!("the query port {host}:{port}: {}", cause(&error));
                    return Err(Fault::new(Reason::WarehouseTlsFailed, message));
                }
                Ok(Err(error)) => cause(&error),
                Err(_) => "connecting timed out".into(),
            };
            failures.push(format!("{host}:{port}: {why}"));
        }
        Err(Fault::new(
            Reason::WarehouseUnreachable,
            format_args!(
                "no frontend answers on the query port ({}); if a proxy serves only HTTP there, map that \
                 address to a frontend's in the LoadTarget's addressMap",
                failures.join("; ")
            ),
        ))
    }

    /// Calls `visit` with each row as it arrives. A NULL cell is `None`.
    pub async fn for_each_row(
        &mut self,
        query: &str,
        mut visit: impl FnMut(Vec<Option<String>>),
    ) -> Result<(), Fault> {
        let classify = self.classify;
        let mut rows = with_timeout(self.connection.query_iter(query), classify).await?;
        while let Some(row) = with_timeout(rows.next(), classify).await? {
            visit(cell_texts(row));
        }
        Ok(())
    }

    pub async fn rows(&mut self, query: &str) -> Result<Vec<Vec<Option<String>>>, Fault> {
        let mut rows = Vec::new();
        self.for_each_row(query, |row| rows.push(row)).await?;
        Ok(rows)
    }

    /// Returns rows keyed by column name, for statements whose columns differ between releases. NULL cells are
    /// omitted.
    pub async fn named_rows(
        &mut self,
        query: &str,
    ) -> Result<Vec<BTreeMap<String, String>>, Fault> {
        let rows: Vec<Row> = with_timeout(self.connection.query(query), self.classify).await?;
        let named = |row: Row| {
            let columns = row.columns();
            let names = columns.iter().map(|column| column.name_str().into_owned());
            let cells = names.zip(cell_texts(row));
            cells
                .filter_map(|(name, text)| Some((name, text?)))
                .collect()
        };
        Ok(rows.into_iter().map(named).collect())
    }
}

/// Trusts only the target's CA if it has one, and otherwise the public authorities.
fn tls_options(endpoints: &Endpoints) -> Option<SslOpts> {
    let own_ca = endpoints
        .ca
        .iter()
        .map(|pem| pem.clone().into_bytes().into());
    endpoints.query_port_tls.then(|| {
        SslOpts::default()
            .with_root_certs(own_ca.collect())
            .with_disable_built_in_roots(endpoints.ca.is_some())
    })
}

fn cell_texts(row: Row) -> Vec<Option<String>> {
    let text = |value| match value {
        Some(Value::Bytes(bytes)) => Some(String::from_utf8_lossy(&bytes).into_owned()),
        _ => None,
    };
    row.unwrap_raw().into_iter().map(text).collect()
}

async fn with_timeout<T>(
    step: impl Future<Output = mysql_async::Result<T>>,
    classify: fn(&str) -> Reason,
) -> Result<T, Fault> {
    tokio::time::timeout(ROW_TIMEOUT, step)
        .await
        .map_err(|_| Fault::new(Reason::WarehouseUnreachable, "a query timed out"))?
        .map_err(|error| fault(&error, classify))
}

fn fault(error: &mysql_async::Error, classify: fn(&str) -> Reason) -> Fault {
    match error {
        mysql_async::Error::Server(error) => Fault::new(classify(&error.message), &error.message),
        error => Fault::new(
            Reason::WarehouseUnreachable,
            format_args!("a query failed: {}", cause(error)),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoting_prevents_sql_injection() {
        assert_eq!(identifier("a`; DROP b"), "`a``; DROP b`");
        assert_eq!(literal(r"x\' OR '1"), r"'x\\'' OR ''1'");
    }
}
