//! The copy of a job's routes that a marker keeps while its tables are at different offsets.
//!
//! A table's offset says which messages are loaded only together with the routes that sent them there.
//! With the copy, a loader whose routes have since been edited can still tell.

use super::marker::{StoredRoutes, TableProgress, digest};
use crate::{
    Fault, Offset, Reason,
    config::{
        route_by::RouteBy,
        routing::{Route, Routed, Routing},
        rows::{Format, RowPlan},
    },
    topic::{ascii, from_ascii},
};

/// The most of a marker that the list of routes may take.
pub const MAX_LIST_BYTES: usize = 800;

impl StoredRoutes {
    /// The digests are stored, so what goes into them must never change.
    pub fn new(routing: &Routing, rows: &RowPlan) -> Self {
        let mut format = match &rows.format {
            Format::Json => "json".into(),
            Format::Csv(_) => "csv".into(),
            Format::Avro(_) => "avro".into(),
            Format::Protobuf(_) => "protobuf".into(),
            Format::Fixed(schema) => {
                serde_json::json!([schema.language, schema.message]).to_string()
            }
        };
        if let Some(framing) = rows.framing {
            format += &serde_json::json!(framing).to_string();
        }
        let envelope = serde_json::json!(rows.envelope);
        let by = match &routing.by {
            None => "topic".into(),
            Some(RouteBy::SourceTable) => format!("table {format} {envelope}"),
            Some(RouteBy::Path(path)) => format!("path {format} {envelope} {path}"),
            Some(RouteBy::Header(name)) => format!("header {name}"),
            Some(RouteBy::Key) => format!("key {format}"),
            Some(RouteBy::Prefix) => "prefix".into(),
        };
        let stored = |route: &Route| {
            let table = route.table.as_deref().map(ascii);
            (ascii(route.pattern.as_str()), table, route.rows.is_some())
        };
        let mut list: Vec<_> = routing.routes.iter().map(stored).collect();
        let text = serde_json::json!(list).to_string();
        if text.len() > MAX_LIST_BYTES {
            list.clear();
        }
        Self {
            by: digest(&by),
            digest: digest(&text),
            list,
        }
    }

    /// Leaves out a list that would take more than a fifth of a marker of at most `limit` bytes.
    #[must_use]
    pub fn within(mut self, limit: usize) -> Self {
        if serde_json::json!(self.list).to_string().len() > limit / 5 {
            self.list.clear();
        }
        self
    }

    /// Checks that a loader with the routes `current` can route a message as these did.
    pub fn check_usable(&self, current: &Self) -> Result<(), String> {
        if self.by != current.by {
            Err("routing.by or the format was edited".into())
        } else if self.list.is_empty() {
            Err(format!(
                "the routes were edited, and the earlier ones were too long to be stored (over {MAX_LIST_BYTES} bytes, or a fifth of source.maxMarkerBytes)"
            ))
        } else {
            Ok(())
        }
    }
}

/// Tells which of a partition's messages were dealt with under earlier routes.
#[derive(Clone, Debug, Default)]
pub struct EarlierRoutes {
    versions: Vec<(Routing, TableProgress)>,
    /// No message from this offset on was.
    end: Offset,
}

impl EarlierRoutes {
    pub fn new(earlier: &[TableProgress]) -> Result<Self, Fault> {
        let route = |(pattern, table, has_overrides): &(String, Option<String>, bool)| {
            Ok(Route {
                pattern: from_ascii(pattern).parse()?,
                table: table.as_deref().map(from_ascii),
                rows: has_overrides.then(Box::default),
            })
        };
        let version = |progress: &TableProgress| {
            let routes = progress.routes.iter().flat_map(|routes| &routes.list);
            let routing = Routing {
                by: None,
                routes: routes.map(route).collect::<Result<_, String>>()?,
                ignores_unrouted: true,
            };
            Ok((routing, progress.clone()))
        };
        let versions: Result<_, String> = earlier.iter().map(version).collect();
        Ok(Self {
            versions: versions.map_err(|why| Fault::new(Reason::MarkerUnreadable, why))?,
            end: earlier
                .iter()
                .map(TableProgress::highest)
                .max()
                .unwrap_or(0),
        })
    }

    /// Whether [`Self::covers`] can be true at this offset.
    #[inline]
    pub fn may_cover(&self, offset: Offset) -> bool {
        offset < self.end
    }

    /// Whether the message at `offset` has been loaded or left out. `value` is what it is routed by, if
    /// it has that.
    pub fn covers(&self, value: Option<&str>, offset: Offset) -> bool {
        self.versions.iter().any(|(routing, progress)| {
            match value.map(|value| routing.route_value(value)) {
                Some(Routed::Table(key)) => offset < progress.offset_of(&key),
                _ => offset < progress.position,
            }
        })
    }
}
