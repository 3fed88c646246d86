//! Checks how the error replies of real frontends are classified.
//!
//! The replies were recorded from StarRocks 3.5.0, Doris 2.1.8 and Doris's master branch of March 2025; see
//! `docs/coverage.md`.

use http::StatusCode;
use routineload_core::Reason::{self, *};
use serde_json::{Value, json};

use super::{doris, http::Reply, http_sql::SqlRoute, starrocks};

/// Classifies a reply to a SQL statement. Errors from every other endpoint go through the same code.
fn classify(engine: &SqlRoute, status: u16, body: &Value) -> Reason {
    let reply = Reply {
        status: StatusCode::from_u16(status).unwrap(),
        location: None,
        body: body.to_string().into(),
    };
    (engine.rows)(&reply, "it").unwrap_err().reason
}

const COMMON_TO_BOTH_ENGINES: &[(&str, Reason)] = &[
    (
        "where statement is not a valid statement return bool",
        TableMismatch,
    ),
    (
        "bitmap column c require the function return type is BITMAP",
        TableMismatch,
    ),
    (
        "data cannot be inserted into table with empty partition",
        TableHasNoPartition,
    ),
    (
        "current running txns on db 10001 is 1, larger than limit 0",
        TooManyTransactions,
    ),
    (
        "disable_load_job is set to true, all load jobs are prevented",
        WarehouseBusy,
    ),
    ("Unknown table 't'", TableNotFound),
    ("Can not change BIGINT to INT", TableMismatch),
    ("Cannot shorten string length", TableMismatch),
];

#[test]
fn each_text_of_doris_has_its_reason() {
    let texts = [
        (
            "Access denied for user 'u@127.0.0.1' (using password: YES)",
            LoginRefused,
        ),
        (
            "Access denied; you need (at least one of) the Admin_priv,Load_priv privilege(s) for this operation",
            WarehouseAccessDenied,
        ),
        (
            "Access denied; you need (at least one of) the Select_priv privilege(s) for this operation",
            WarehouseAccessDenied,
        ),
        (
            "Access denied; you need (at least one of) the (CREATE) privilege(s) for this operation",
            WarehouseAccessDenied,
        ),
        (
            "ALTER TABLE command denied to user 'u'@'h' for table 'd: t'",
            WarehouseAccessDenied,
        ),
        (
            "Access denied for user 'u' to database 'd'",
            WarehouseAccessDenied,
        ),
        ("unknown table, tableName=t", TableNotFound),
        ("table not found, tableName=t", TableNotFound),
        ("unknown table, tableId=10012", TableNotFound),
        ("table not found, tableId=10012", TableNotFound),
        ("unknown databases, dbName=d", DatabaseNotFound),
        (
            "No backend available for load, please check the status of your backends.",
            NoBackendAlive,
        ),
        (
            "System has no available disk capacity or no available BE nodes",
            NoBackendAlive,
        ),
        (
            "Label [L] has already been used, relate to txn [2], status [VISIBLE].",
            WarehouseBusy,
        ),
        (
            "Does not support non-builtin functions, or function does not exist",
            TableMismatch,
        ),
        ("Don't support load from type", TableMismatch),
        ("can not cast from origin type", TableMismatch),
        ("sum requires a numeric parameter", TableMismatch),
        ("table type is not OLAP", TableMismatch),
        (
            "Flexible partial update can only support table with skip bitmap hidden column",
            TableMismatch,
        ),
        ("Shorten type length is prohibited", TableMismatch),
        ("Can not modify distribution column[id]", TableMismatch),
        (
            "Can not modify partition or distribution column",
            TableMismatch,
        ),
        (
            "compress data of JSON format is not supported.",
            InvalidSpec,
        ),
        (
            "Can't do partial update when table is doing schema change.",
            WarehouseBusy,
        ),
        (
            "Table[t]'s state(SCHEMA_CHANGE) is not NORMAL. Do not allow doing ALTER ops",
            WarehouseBusy,
        ),
        // Only the transaction's state tells what these mean.
        ("running transaction not found, label=L", Unknown),
        ("transaction not found, label=L", Unknown),
        ("transaction [7] not found", Unknown),
    ];
    for &(text, reason) in texts.iter().chain(COMMON_TO_BOTH_ENGINES) {
        let text = format!("errCode = 2, detailMessage = {text}");
        for body in [
            json!({"msg": "Error", "code": 1, "data": text, "count": 0}),
            json!({"msg": "Unauthorized", "code": 401, "data": text, "count": 0}),
            json!({"status": "FAILED", "msg": text}),
        ] {
            let is_denial = matches!(reason, LoginRefused | WarehouseAccessDenied);
            if is_denial || body["code"] != 401 {
                assert_eq!(classify(&doris::SQL_ROUTE, 200, &body), reason, "{body}");
            }
        }
    }
}

#[test]
fn each_text_of_starrocks_has_its_reason() {
    let texts = [
        ("No backend alive.", NoBackendAlive),
        ("Cluster has no available capacity.", NoBackendAlive),
        ("Label [L] has already been used.", WarehouseBusy),
        (
            "Failed to commit txn when callback 11129could not be found",
            TransactionAborted,
        ),
        ("unknown table \"d.t\"", TableNotFound),
        (
            "Getting analyzing error. Detail message: Table t is not found.",
            TableNotFound,
        ),
        (
            "Cannot cast '[1,2]' from ARRAY<TINYINT> to INT",
            TableMismatch,
        ),
        (
            "Don't support aggregation function in load expression",
            TableMismatch,
        ),
        ("Only olap/lake table support stream load", TableMismatch),
        (
            "Can not modify key column: k for primary key table",
            TableMismatch,
        ),
        (
            "Tablet lost replicas. Check if any backend is down or not.",
            WarehouseBusy,
        ),
        (
            "A schema change operation is in progress on the table \"t\".",
            WarehouseBusy,
        ),
        (
            "Access denied; you need (at least one of) the CREATE TABLE privilege(s) on DATABASE d for this operation.",
            WarehouseAccessDenied,
        ),
        // Only the transaction's state tells what these mean.
        ("Can not abort VISIBLE transaction 3, label is L", Unknown),
        ("Can not commit ABORTED transaction 6, label is L", Unknown),
        ("No transaction found by label L", Unknown),
    ];
    for &(text, reason) in texts.iter().chain(COMMON_TO_BOTH_ENGINES) {
        let body = json!({"Status": "FAILED", "Message": text});
        assert_eq!(
            classify(&starrocks::SQL_ROUTE, 200, &body),
            reason,
            "{text}"
        );
    }

    let generic = |text| json!({"status": "FAILED", "code": "1", "msg": text, "message": text});
    let of_schema = |text| json!({"exception": text, "status": 404});
    for (status, body, reason) in [
        (401, generic("Access denied for u@127.0.0.1"), LoginRefused),
        (
            401,
            generic(
                "Access denied for user 'u'@'%'. Please ask the admin to grant permission(s) or try activating existing roles",
            ),
            WarehouseAccessDenied,
        ),
        (404, of_schema("Table [t] does not exists"), TableNotFound),
        (
            404,
            of_schema("Database [d] does not exists"),
            DatabaseNotFound,
        ),
    ] {
        assert_eq!(
            classify(&starrocks::SQL_ROUTE, status, &body),
            reason,
            "{body}"
        );
    }
}
