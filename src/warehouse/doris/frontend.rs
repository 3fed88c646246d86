//! Parses the replies of Doris's frontends, which wrap a result in a JSON envelope of `code`, `msg` and `data`.

use http::{Method, StatusCode};
use routineload_core::{Fault, Reason};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    Doris,
    errors::{reason, server_fault},
};
use crate::warehouse::{
    errors::reply_fault,
    http::Reply,
    http_sql::{self, Row, SqlRoute},
};

pub(in crate::warehouse) const SQL_ROUTE: SqlRoute = SqlRoute {
    path: |database| vec!["api", "query", "default_cluster", database],
    key: "stmt",
    rows,
    classify: reason,
};

impl Doris {
    /// Sends a GET request to the leader frontend, and returns the `data` of its reply. `action` completes
    /// "Doris refused …".
    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
        action: &str,
    ) -> Result<T, Fault> {
        let headers = self.client.auth_headers()?;
        let reply = self
            .client
            .request_leader(Method::GET, path, query, headers)
            .await?;
        match data(&reply, action) {
            Err(fault) if fault.reason == Reason::Unknown && self.is_starrocks().await => {
                let message =
                    "the LoadTarget's engine is Doris, but its frontend answers as StarRocks does";
                Err(Fault::new(Reason::WrongEngine, message))
            }
            result => result,
        }
    }

    /// Whether the frontend gives its health as StarRocks does, with the counts outside any envelope.
    async fn is_starrocks(&self) -> bool {
        let health = self.client.health_of_frontend().await;
        health.is_ok_and(|health| health["total_backend_num"].is_number())
    }
}

fn data<T: DeserializeOwned>(reply: &Reply, action: &str) -> Result<T, Fault> {
    match serde_json::from_slice::<Value>(&reply.body) {
        Ok(mut envelope) if envelope["code"] == 0 => {
            serde_json::from_value(envelope["data"].take()).map_err(|error| {
                Fault::new(
                    Reason::Unknown,
                    format_args!("Doris gave an odd reply when asked {action}: {error}"),
                )
            })
        }
        _ => Err(failure(reply, action)),
    }
}

fn rows(reply: &Reply, action: &str) -> Result<Vec<Row>, Fault> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Outcome {
        Rows(ResultSet),
        /// A statement that has no result, such as DDL.
        Done {
            #[serde(rename = "type")]
            _kind: Executed,
        },
    }
    #[derive(Deserialize)]
    enum Executed {
        #[serde(rename = "exec_status")]
        Status,
    }
    #[derive(Deserialize)]
    struct ResultSet {
        meta: Vec<ColumnMeta>,
        data: Vec<Vec<Value>>,
    }
    #[derive(Deserialize)]
    struct ColumnMeta {
        name: String,
    }
    let Outcome::Rows(set) = data(reply, action)? else {
        return Ok(Vec::new());
    };
    let names = || set.meta.iter().map(|column| &column.name);
    Ok(set
        .data
        .iter()
        .map(|cells| http_sql::row(names().zip(cells)))
        .collect())
}

/// Returns the fault for a reply that is not a success, in any of the formats that Doris and proxies use.
pub(super) fn failure(reply: &Reply, action: &str) -> Fault {
    let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    let texts: Vec<_> = ["msg", "data", "Message"]
        .iter()
        .filter_map(|key| body.get(key)?.as_str())
        .collect();
    let stated = (!texts.is_empty()).then(|| server_fault(action, &texts.join(": ")));
    reply_fault("Doris", reply.status, action, stated)
}

/// Like [`failure`], for a backend's reply.
pub(super) fn backend_failure(reply: &Reply, action: &str) -> Fault {
    if reply.status == StatusCode::FORBIDDEN && reply.body.is_empty() {
        Fault::new(
            Reason::WarehouseAccessDenied,
            format_args!(
                "a backend answered HTTP 403 when asked {action}; with enable_all_http_auth on the backends, \
             the user needs LOAD_PRIV ON *.*.*"
            ),
        )
    } else {
        failure(reply, action)
    }
}
