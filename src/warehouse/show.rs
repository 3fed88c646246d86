//! Runs `SHOW` statements, which are open even to a user who may only load.
//!
//! A statement is first sent to the frontends' HTTP port, which supports TLS and which every proxy serves. If
//! that fails, it is sent to the query port.

use std::sync::atomic::Ordering;

use http::{HeaderValue, Method, header};
use routineload_core::{Fault, Reason};
use serde_json::json;

use super::{client::Client, http_sql::Row};

/// A database that every user may access, for statements that concern no particular database.
pub(super) const ANY_DATABASE: &str = "information_schema";

/// The result of a `SHOW` statement.
pub(super) enum ShowResult {
    Rows(Vec<Row>),
    /// This user can run the statement on neither port, for the reasons given. A retry will not help.
    Unavailable(String),
}

impl Client {
    /// Runs a `SHOW` statement. `action` completes the error message "… refused …".
    pub async fn show(
        &self,
        database: &str,
        statement: &str,
        action: &str,
    ) -> Result<ShowResult, Fault> {
        let mut headers = self.auth_headers()?;
        let json = HeaderValue::from_static("application/json");
        headers.insert(header::CONTENT_TYPE, json);
        // StarRocks binds the HTTP connection to this user, so it must not return to the pool that other jobs
        // share.
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        let path = (self.sql_route.path)(database);
        let body = json!({ self.sql_route.key: statement }).to_string();
        let sending =
            self.request_frontend_with_body(Method::POST, &path, &[], headers, body.into());
        let (reply, _) = sending.await?;
        let has_no_endpoint = matches!(reply.status.as_u16(), 300..=399 | 404 | 405);
        let http_fault = match (self.sql_route.rows)(&reply, action) {
            Ok(rows) => return Ok(ShowResult::Rows(rows)),
            Err(fault) if is_about_the_table(&fault) => return Err(fault),
            Err(fault) => fault,
        };

        let sending = async { self.connect_sql().await?.named_rows(statement).await };
        let port_fault = match sending.await {
            Ok(rows) => {
                self.query_port_works.store(true, Ordering::Relaxed);
                return Ok(ShowResult::Rows(rows));
            }
            Err(fault) => fault,
        };
        let port_is_closed = match port_fault.reason {
            Reason::QueryPortNotAllowed => true,
            // A port that has worked before is only down temporarily.
            Reason::WarehouseUnreachable => !self.query_port_works.load(Ordering::Relaxed),
            _ => is_denial(&port_fault),
        };
        if !port_is_closed {
            return Err(port_fault);
        }
        let by_http = http_fault.message.trim_end_matches('.');
        // Both routes name the same missing privilege.
        let message =
            if [&http_fault, &port_fault].map(|f| f.reason) == [Reason::WarehouseAccessDenied; 2] {
                port_fault.message
            } else {
                format!("{by_http}; and by the query port: {}", port_fault.message)
            };
        if has_no_endpoint || is_denial(&http_fault) {
            Ok(ShowResult::Unavailable(message))
        } else {
            Err(Fault::new(http_fault.reason, message))
        }
    }
}

fn is_about_the_table(fault: &Fault) -> bool {
    matches!(
        fault.reason,
        Reason::DatabaseNotFound | Reason::TableNotFound
    )
}

/// Whether the user was denied access. A refused password counts too: Doris runs a statement that arrived by
/// HTTP over a connection from its own host, so it refuses the correct password of a user who may connect only
/// from other hosts.
fn is_denial(fault: &Fault) -> bool {
    matches!(
        fault.reason,
        Reason::WarehouseAccessDenied | Reason::LoginRefused
    )
}
