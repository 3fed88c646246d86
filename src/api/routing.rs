//! `spec.routing`: the table that each of a job's topics or messages is loaded into.

use routineload_core::{
    Fault,
    config::{
        self,
        path::JsonPath,
        route_by,
        routing::check_table_template,
        rows::{Envelope, Format, RowPlan, Tombstones},
    },
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    invalid,
    rows::{Column, Deletes, Load, Name, OtherColumns, Path, Rows, Schema, Sql},
    rules,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rules::rule("has(self.path) == (has(self.by) && self.by == 'Path')", "path goes with by: Path, which needs it"),
    rules::rule("has(self.header) == (has(self.by) && self.by == 'Header')", "header goes with by: Header, which needs it"),
]))]
pub struct Routing {
    /// What the routes are matched against. Topic (if unset) is the topic's name. The others are for a
    /// topic that mixes tables: SourceTable is a change event's database.table, with PostgreSQL's schema
    /// between the two; Path and Header are set below; Key is the message's key; and Prefix is the text
    /// before the first | of the value, as in Doris's multi-table Routine Load.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<RouteBy>,
    /// For by: Path, the value's place in the message, such as `$.table`. With format.envelope, roots or
    /// outerArray, it must start with `$$`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<Path>,
    /// For by: Header, the Kafka header's name. If a message repeats it, the last one counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header: Option<Name>,
    /// The first route that matches wins. A topic keeps the table that it started with: if an edit
    /// gives it another, that topic stops. Messages follow an edit, from the first that is not loaded.
    #[schemars(length(min = 1, max = 128))]
    pub routes: Vec<Route>,
    /// What to do with a topic or message that no route matches. Halt (if unset) does not load the topic,
    /// or holds the partition at the message, and says so in status.tables. Ignore only counts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_no_route: Option<OnNoRoute>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RouteBy {
    Topic,
    SourceTable,
    Path,
    Header,
    Key,
    Prefix,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnNoRoute {
    Halt,
    Ignore,
}

/// Where the topics or messages that match go, and how their settings differ from the job's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rules::rule(
    "has(self.table) != (has(self.ignore) && self.ignore)",
    "needs exactly one of table and ignore: true",
)]))]
pub struct Route {
    /// A regular expression that must match the whole name or value, such as `mysql\.shop\.(.+)`.
    #[serde(rename = "match")]
    #[schemars(length(min = 1, max = 1024))]
    pub pattern: String,
    /// The table, in target.database. $1 and ${name} stand for the groups of `match`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256), extend("x-kubernetes-validations" = [rules::printable()]))]
    pub table: Option<String>,
    /// True leaves these topics or messages out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ignore: Option<bool>,
    /// Replaces spec.columns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub columns: Option<Vec<Column>>,
    /// Replaces spec.otherColumns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other_columns: Option<OtherColumns>,
    /// Replaces spec.where.
    #[serde(default, rename = "where", skip_serializing_if = "Option::is_none")]
    pub filter: Option<Sql>,
    /// Replaces spec.load as a whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<Load>,
    /// Replaces those fields of spec.schema that it sets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Schema>,
    /// Replaces spec.deletes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletes: Option<Deletes>,
}

/// The fields of a route that override the job's. The API server's budget for CEL does not allow their
/// rules once for each route, so the CRD has none under them, and they are checked with the plan.
pub(super) const OVERRIDES: [&str; 3] = ["columns", "load", "schema"];

impl Routing {
    /// Doris's multi-table form: each message goes to the table that it names before its first `|`.
    pub fn by_prefix() -> Self {
        let route = Route {
            pattern: "(.+)".into(),
            table: Some("$1".into()),
            ignore: None,
            columns: None,
            other_columns: None,
            filter: None,
            load: None,
            schema: None,
            deletes: None,
        };
        Self {
            by: Some(RouteBy::Prefix),
            path: None,
            header: None,
            routes: vec![route],
            on_no_route: None,
        }
    }

    /// Validates the routes, and returns their plan. `check` applies the CRD's rules to a route's settings.
    pub(super) fn plan(
        &self,
        job: &Rows,
        job_plan: &RowPlan,
        check: impl Fn(&Rows) -> Result<(), Fault>,
    ) -> Result<config::routing::Routing, Fault> {
        let by = self.message_value(job_plan)?;
        let own_plan = |rows: &Rows| {
            check(rows)?;
            let mut plan = rows.plan_for(job_plan.dialect)?;
            plan.routed_by.clone_from(&by);
            Ok(plan)
        };
        let plan = |(index, route): (usize, &Route)| {
            let field = |name: &str| format!("spec.routing.routes[{index}]{name}");
            let pattern = route
                .pattern
                .parse()
                .map_err(|why| invalid(field(".match"), why))?;
            if let Some(table) = &route.table {
                check_table_template(table, &pattern)
                    .map_err(|why| invalid(field(".table"), why))?;
            }
            let rows = route.rows(job);
            let mut own_plan = (rows != *job).then(|| own_plan(&rows));
            if let Some(Ok(plan)) = &mut own_plan
                && route.schema.as_ref().is_none_or(|own| own.key.is_empty())
            {
                plan.share_key();
            }
            let in_route =
                |fault: Fault| invalid(field(""), fault.message.trim_start_matches("spec."));
            Ok(config::routing::Route {
                pattern,
                table: route.table.clone().filter(|_| route.ignore != Some(true)),
                rows: own_plan.transpose().map_err(in_route)?.map(Box::new),
            })
        };
        Ok(config::routing::Routing {
            routes: self
                .routes
                .iter()
                .enumerate()
                .map(plan)
                .collect::<Result<_, Fault>>()?,
            ignores_unrouted: self.on_no_route == Some(OnNoRoute::Ignore),
            by,
        })
    }

    /// The part of a message that the routes are matched against, or `None` for the topic's name.
    fn message_value(&self, job: &RowPlan) -> Result<Option<route_by::RouteBy>, Fault> {
        let by = match (self.by.unwrap_or(RouteBy::Topic), &self.path, &self.header) {
            (RouteBy::Topic, None, None) => return Ok(None),
            (RouteBy::Key, None, None) => return Ok(Some(route_by::RouteBy::Key)),
            (RouteBy::Header, None, Some(name)) => {
                return Ok(Some(route_by::RouteBy::Header(name.0.clone())));
            }
            (RouteBy::Prefix, None, None) => route_by::RouteBy::Prefix,
            (RouteBy::SourceTable, None, None) if job.envelope.is_none() => {
                return Err(invalid(
                    "spec.routing.by",
                    "SourceTable needs format.envelope",
                ));
            }
            (RouteBy::SourceTable, None, None) => route_by::RouteBy::SourceTable,
            (RouteBy::Path, Some(path), None) => route_by::RouteBy::Path(message_path(path, job)?),
            _ => {
                return Err(invalid(
                    "spec.routing",
                    "path goes with by: Path, and header with by: Header",
                ));
            }
        };
        // Flattened rows can mark their deletes instead, and a tombstone among them is then a bad row.
        if job.tombstones == Tombstones::Delete && job.envelope != Some(Envelope::DebeziumFlattened)
        {
            let why = "a tombstone has no value to route it by, so tombstones: Delete needs Key or Header";
            return Err(invalid("spec.routing.by", why));
        }
        Ok(Some(by))
    }
}

fn message_path(path: &Path, job: &RowPlan) -> Result<JsonPath, Fault> {
    let invalid = |why: &str| invalid("spec.routing.path", why);
    let path: JsonPath = path.0.parse().map_err(|why: String| invalid(&why))?;
    if matches!(job.format, Format::Csv(_)) {
        return Err(invalid("Csv has no paths; route by Prefix, Header or Key"));
    }
    let is_one_row = job.envelope.is_none() && job.roots.is_empty() && !job.outer_array;
    if !path.from_message && !is_one_row {
        return Err(invalid(
            "all rows of a message go to one table, so the path must start at the message, with $$",
        ));
    }
    Ok(path)
}

impl Route {
    /// The job's settings, with this route's in their place.
    fn rows(&self, job: &Rows) -> Rows {
        let (route, job) = (self.clone(), job.clone());
        Rows {
            columns: route.columns.unwrap_or(job.columns),
            other_columns: route.other_columns.or(job.other_columns),
            filter: route.filter.or(job.filter),
            load: route.load.or(job.load),
            deletes: route.deletes.or(job.deletes),
            schema: match (job.schema, route.schema) {
                (Some(of_job), Some(of_route)) => Some(of_job.overridden_by(&of_route)),
                (of_job, of_route) => of_job.or(of_route),
            },
            ..job
        }
    }
}
