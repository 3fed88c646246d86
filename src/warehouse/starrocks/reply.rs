//! Parses StarRocks's JSON replies, whose keys differ between frontends, backends and endpoints.

use http::StatusCode;
use routineload_core::{Fault, Reason};
use serde::Deserialize;
use serde_json::Value;

use super::errors::{reason, server_fault};
use crate::warehouse::{
    RowCounts,
    errors::reply_fault,
    http::Reply,
    http_sql::{self, Row, SqlRoute},
};

pub(in crate::warehouse) const SQL_ROUTE: SqlRoute = SqlRoute {
    path: |database| {
        vec![
            "api",
            "v1",
            "catalogs",
            "default_catalog",
            "databases",
            database,
            "sql",
        ]
    },
    key: "query",
    rows,
    classify: reason,
};

/// Parses the result of a `SHOW` statement, which is a single JSON object. A query's result would be one line
/// for each row.
fn rows(reply: &Reply, action: &str) -> Result<Vec<Row>, Fault> {
    let json = JsonReply::from(reply);
    let rows = json.body["data"].as_array().and_then(|rows| {
        rows.iter()
            .map(|cells| cells.as_object().map(http_sql::row))
            .collect()
    });
    rows.ok_or_else(|| json.fault(action))
}

/// A reply from a frontend or a backend, with its body parsed as JSON.
pub(super) struct JsonReply {
    http_status: StatusCode,
    /// `Null` if the body is not JSON.
    pub body: Value,
}

impl From<&Reply> for JsonReply {
    fn from(reply: &Reply) -> Self {
        Self {
            http_status: reply.status,
            body: serde_json::from_slice(&reply.body).unwrap_or_default(),
        }
    }
}

impl JsonReply {
    /// Returns the value of the first of `keys` that holds a non-empty string.
    pub fn text(&self, keys: &[&str]) -> Option<&str> {
        let mut texts = keys.iter().filter_map(|key| self.body[key].as_str());
        texts.find(|text| !text.is_empty())
    }

    /// Returns `OK`, a frontend's `FAILED`, or the name of a backend's error code.
    pub fn status(&self) -> &str {
        self.text(&["Status", "status"]).unwrap_or_default()
    }

    pub fn message(&self) -> Option<&str> {
        self.text(&["Message", "message", "msg", "exception"])
    }

    pub fn is_ok(&self) -> bool {
        self.status() == "OK"
    }

    pub fn txn(&self) -> Option<i64> {
        self.body["TxnId"].as_i64().filter(|&id| id > 0)
    }

    pub fn counts(&self) -> Option<RowCounts> {
        RowCounts::deserialize(&self.body).ok()
    }

    /// Returns the fault for a reply that is not a success. `action` completes "StarRocks refused …".
    pub fn fault(&self, action: &str) -> Fault {
        // Doris wraps every reply in these fields, and StarRocks gives its `code` as text.
        if self.body["code"].is_number() && self.body["count"].is_number() {
            let message =
                "the LoadTarget's engine is StarRocks, but its frontend answers as Doris does";
            return Fault::new(Reason::WrongEngine, message);
        }
        let stated = match (self.status(), self.message()) {
            ("" | "OK", None) => None,
            ("" | "OK" | "FAILED", Some(message)) => Some(message.to_owned()),
            (code, None) => Some(code.to_owned()),
            (code, Some(message)) => Some(format!("[{code}] {message}")),
        };
        let stated = stated.map(|text| server_fault(action, &text));
        reply_fault("StarRocks", self.http_status, action, stated)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_shape_gives_its_cause() {
        for (status, body, reason) in [
            (
                200,
                json!({"Status": "LABEL_ALREADY_EXISTS", "Message": ""}),
                Reason::WarehouseBusy,
            ),
            (
                200,
                json!({"Status": "FAILED", "Message": "class com.starrocks.common.DdlException: No backend alive."}),
                Reason::NoBackendAlive,
            ),
            (
                401,
                json!({"status": "FAILED", "code": "1", "msg": "Access denied for loader@10.0.0.1"}),
                Reason::LoginRefused,
            ),
            (
                401,
                json!({"status": "FAILED", "msg": "Access denied; you need (at least one of) the INSERT privilege(s)"}),
                Reason::WarehouseAccessDenied,
            ),
            (
                404,
                json!({"status": 404, "exception": "Table [t] does not exists"}),
                Reason::TableNotFound,
            ),
            (502, Value::Null, Reason::WarehouseBusy),
        ] {
            let http_status = StatusCode::from_u16(status).unwrap();
            let fault = JsonReply { http_status, body }.fault("it");
            assert_eq!(fault.reason, reason, "{fault}");
            assert!(!fault.message.contains("class com."), "{fault}");
        }
    }
}
