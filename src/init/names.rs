//! Names tables after topics, or after the source tables of change events.

use std::collections::BTreeSet;

use serde_json::{Value, json};

/// The table for one topic: the last part of its name, in characters that both engines take.
pub fn table(topic: &str) -> String {
    let name = topic
        .rsplit('.')
        .find(|part| !part.is_empty())
        .unwrap_or_default()
        .replace('-', "_");
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        name
    } else {
        format!("t_{name}")
    }
}

/// The routes that give each of these dotted names a table of its own, and later ones like them too. The leading
/// parts that all names share are left out, and the others are joined by `_`.
pub fn routes(names: &BTreeSet<String>) -> Vec<Value> {
    let parts: Vec<Vec<_>> = names.iter().map(|name| name.split('.').collect()).collect();
    let Some(first) = parts.first() else {
        return Vec::new();
    };
    let is_shared = |index: &usize| {
        parts
            .iter()
            .all(|name| name.len() > index + 1 && name[*index] == first[*index])
    };
    let shared = (0..first.len()).take_while(is_shared).count();
    let route = |length: usize| {
        let prefix = first[..shared].iter().map(|part| regex::escape(part));
        let pattern: Vec<_> = prefix
            .chain((shared..length).map(|_| "([^.]+)".into()))
            .collect();
        let table: Vec<_> = (1..=length - shared)
            .map(|group| format!("${group}"))
            .collect();
        json!({"match": pattern.join(r"\."), "table": table.join("_")})
    };
    parts
        .iter()
        .map(Vec::len)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .map(route)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_of_one_name_in_two_databases_stay_apart() {
        let of =
            |names: &[&str]| Value::from(routes(&names.iter().map(|&name| name.into()).collect()));
        assert_eq!(
            of(&["db.shop.a", "db.shop.b"]),
            json!([{"match": r"db\.shop\.([^.]+)", "table": "$1"}])
        );
        let apart = json!([{"match": r"db\.([^.]+)", "table": "$1"}, {"match": r"db\.([^.]+)\.([^.]+)", "table": "$1_$2"}]);
        assert_eq!(of(&["db.eu.a", "db.us.a", "db.log"]), apart);
        assert_eq!(
            [table("db.page-views"), table("2024")],
            ["page_views", "t_2024"]
        );
    }
}
