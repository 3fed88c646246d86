//! `GRANT`: all that a job needs of the warehouse. A job never runs these, and only suggests them.

use crate::{
    Fault, JobPlan, Reason,
    config::rows::{Dialect, RowPlan},
    sql::{ddl_literal, identifier},
};

/// The statements, each with its semicolon, that let `user` run the job and audit it.
pub fn grants(plan: &JobPlan, user: &str) -> Vec<String> {
    let routing = plan
        .topics
        .as_ref()
        .and_then(|topics| topics.routing.as_ref());
    let routes = routing.iter().flat_map(|routing| &routing.routes);
    let all_rows = routes.filter_map(|route| route.rows.as_deref());
    let all_rows: Vec<&RowPlan> = all_rows.chain([&plan.rows]).collect();
    let creates = all_rows.iter().any(|rows| rows.create_table.is_some());
    let alters = all_rows.iter().any(|rows| rows.adds_columns());
    // Creating a table gives no right to it, and StarRocks takes no grant on a table that does not exist yet.
    let is_on_all = creates || plan.destination.table.is_empty();
    let (database, user) = (identifier(&plan.destination.database), ddl_literal(user));
    let table = plan.destination.sql_name();
    match plan.rows.dialect {
        Dialect::Doris => {
            let create = if creates { ", CREATE_PRIV" } else { "" };
            let alter = if alters { ", ALTER_PRIV" } else { "" };
            let on = if is_on_all { database + ".*" } else { table };
            vec![format!(
                "GRANT LOAD_PRIV, SELECT_PRIV{create}{alter} ON {on} TO {user};"
            )]
        }
        Dialect::StarRocks => {
            let alter = if alters { ", ALTER" } else { "" };
            let on = if is_on_all {
                format!("ALL TABLES IN DATABASE {database}")
            } else {
                format!("TABLE {table}")
            };
            let load = format!("GRANT INSERT, SELECT{alter} ON {on} TO USER {user};");
            let create = format!("GRANT CREATE TABLE ON DATABASE {database} TO USER {user};");
            [load]
                .into_iter()
                .chain(creates.then_some(create))
                .collect()
        }
    }
}

/// Gives a denial all of the job's grants as its advice, since the warehouse names only one at a time.
/// `user` is called only for a denial, because it may read a file.
pub fn advise_grants(fault: &mut Fault, plan: &JobPlan, user: impl FnOnce() -> Option<String>) {
    if fault.reason == Reason::WarehouseAccessDenied
        && let Some(user) = user()
    {
        let statements = grants(plan, &user).join(" ");
        let advice = format_args!("Grant what is missing. The job needs at least: {statements}");
        *fault = fault.clone().with_advice(advice);
    }
}
