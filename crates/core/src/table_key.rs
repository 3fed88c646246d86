//! The name under which a job that routes by message keeps one table's progress.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use url::form_urlencoded;

use crate::topic::{ascii, fnv1a, from_ascii};

/// One of the tables that a topic's messages are routed to. A load has one set of options, so the
/// messages of a route that overrides the job's settings are loaded apart from the table's others.
///
/// Markers rely on the order of keys, so it must never change. A key is stored as the percent-encoded
/// name, and then `#` and the route if it has one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableKey {
    pub table: Arc<str>,
    /// The route's index, if it has overrides.
    pub route: Option<usize>,
}

impl TableKey {
    pub fn new(table: &str, route: Option<usize>) -> Self {
        Self {
            table: table.into(),
            route,
        }
    }

    /// A hash of the table's name, for where a marker has no room for the name. It must never change.
    pub fn digest(&self) -> String {
        format!("{:08x}", fnv1a(&self.table) >> 32)
    }

    /// The most bytes that the key takes in a marker.
    pub fn stored_len(&self) -> usize {
        // The length of `ascii`'s result, without allocating it.
        let name = form_urlencoded::byte_serialize(self.table.as_bytes());
        name.map(str::len).sum::<usize>() + self.route.map_or(0, |_| "#127".len())
    }
}

/// Prints the table's name.
impl fmt::Display for TableKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table.fmt(f)
    }
}

impl Serialize for TableKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let name = ascii(&self.table);
        match self.route {
            None => serializer.serialize_str(&name),
            Some(route) => serializer.collect_str(&format_args!("{name}#{route}")),
        }
    }
}

impl<'de> Deserialize<'de> for TableKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let (name, route) = match text.split_once('#') {
            Some((name, route)) => (name, Some(route.parse().map_err(D::Error::custom)?)),
            None => (&*text, None),
        };
        Ok(Self::new(&from_ascii(name), route))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_stored_as_ascii_and_is_never_taken_for_a_route() {
        for (key, text) in [
            (TableKey::new("a#1", None), r#""a%231""#),
            (TableKey::new("店 =&", Some(1)), r#""%E5%BA%97+%3D%26#1""#),
        ] {
            assert_eq!(serde_json::to_string(&key).unwrap(), text);
            assert_eq!(serde_json::from_str::<TableKey>(text).unwrap(), key);
            assert!(key.stored_len() >= text.len() - 2);
        }
    }
}
