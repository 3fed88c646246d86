//! Recognises the envelope of change events, and the key that they name.

use routineload_core::{config::rows::Envelope, topic::OwnedRecord};
use serde_json::Value;

use super::{columns::members, encoding::find_json, most_common};

/// Where the rows are in a message's document.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wrapping {
    None,
    /// Rows that are no change events, in the `payload` beside Kafka Connect's `schema`.
    Connect,
    Changes(Envelope),
}

/// Takes each document with whether its message has an `__op` header.
pub fn recognize<'a>(documents: impl Iterator<Item = (&'a Value, bool)>) -> Wrapping {
    let found: Vec<_> = documents
        .map(|(document, has_op)| wrapping(document, has_op))
        .collect();
    // Flattening may mark nothing but the deletes.
    let flattened = Wrapping::Changes(Envelope::DebeziumFlattened);
    match most_common(found.iter().copied()) {
        Some((changes @ Wrapping::Changes(_), _)) => changes,
        _ if found.contains(&flattened) => flattened,
        other => other.map_or(Wrapping::None, |(wrapping, _)| wrapping),
    }
}

/// The `payload` of Kafka Connect's envelope, if the document is one.
fn payload(document: &Value) -> Option<&Value> {
    let fields = document
        .as_object()
        .filter(|fields| fields.len() == 2 && fields.contains_key("schema"));
    fields?.get("payload")
}

fn wrapping(document: &Value, has_op_header: bool) -> Wrapping {
    let event = payload(document).unwrap_or(document);
    let has = |keys: &[&str]| keys.iter().all(|key| event.get(key).is_some());
    let has_image = has(&["before"]) || has(&["after"]);
    let is_op = |key| matches!(event[key].as_str(), Some("c" | "r" | "u" | "d" | "t"));
    Wrapping::Changes(if has(&["isDdl", "type", "table"]) {
        Envelope::Canal
    } else if has(&["database", "table", "type", "ts"])
        && (event["data"].is_object() || has(&["sql"]))
    {
        Envelope::Maxwell
    } else if has(&["op_type", "table"]) && has_image {
        Envelope::Ogg
    } else if (is_op("op") && has_image)
        || event["source"]["connector"].is_string() && has(&["ts_ms"])
    {
        Envelope::Debezium
    } else if has(&["__deleted"]) || is_op("__op") || has_op_header {
        Envelope::DebeziumFlattened
    } else if payload(document).is_some() {
        return Wrapping::Connect;
    } else {
        return Wrapping::None;
    })
}

/// The key columns that most messages name, in their events or as the fields of their keys.
pub fn key<'a>(records: impl Iterator<Item = &'a OwnedRecord>) -> Vec<String> {
    let of_message = |record: &OwnedRecord| {
        let event = record.value.as_deref().and_then(find_json);
        let event = event
            .and_then(|json| serde_json::from_slice::<Value>(json.text).ok())
            .unwrap_or_default();
        let event = payload(&event).unwrap_or(&event);
        if event["source"]["connector"] == "mongodb" {
            return Some(vec!["_id".into()]);
        }
        let mut lists = ["pkNames", "primary_keys", "primary_key_columns"].iter();
        let listed = lists.find_map(|name| serde_json::from_value(event[name].clone()).ok());
        listed.or_else(|| fields_of_key(find_json(record.key.as_deref()?)?.text))
    };
    let named = records.filter_map(of_message).filter(|key| !key.is_empty());
    most_common(named).map(|(key, _)| key).unwrap_or_default()
}

fn fields_of_key(key: &[u8]) -> Option<Vec<String>> {
    let mut fields = members(str::from_utf8(key).ok()?);
    if let [(a, first), (b, second)] = &fields[..] {
        match (a.as_str(), b.as_str()) {
            ("schema", "payload") => fields = members(second.get()),
            ("payload", "schema") => fields = members(first.get()),
            _ => {}
        }
    }
    let names: Vec<_> = fields.into_iter().map(|(name, _)| name).collect();
    // Maxwell names the table in its keys, and so does Debezium when it sends several tables to one topic.
    let is_maxwell = names.starts_with(&["database".into(), "table".into()]);
    let column = |name: String| match name.strip_prefix("pk.") {
        Some(column) if is_maxwell => Some(column.into()),
        _ => (!is_maxwell && name != "__dbz__physicalTableIdentifier").then_some(name),
    };
    Some(names.into_iter().filter_map(column).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn rows_that_only_share_some_names_with_an_envelope_have_none() {
        for row in [
            json!({"op": "login", "before": 1, "after": 2}),
            json!({"database": "d", "table": "t", "type": "view", "ts": 1, "data": "x"}),
            json!({"schema": "v1", "payload": {}, "id": 1}),
            json!({"__op": 1}),
        ] {
            assert_eq!(wrapping(&row, false), Wrapping::None, "{row}");
        }
    }

    #[test]
    fn one_marked_delete_among_plain_rows_shows_that_they_are_flattened() {
        let rows = [
            json!({"id": 1}),
            json!({"id": 2}),
            json!({"id": 1, "__deleted": "true"}),
        ];
        assert_eq!(
            recognize(rows.iter().map(|row| (row, false))),
            Wrapping::Changes(Envelope::DebeziumFlattened)
        );
    }

    #[test]
    fn a_key_keeps_its_order_and_loses_what_names_its_table() {
        let names = |key: &str| fields_of_key(key.as_bytes()).unwrap();
        assert_eq!(
            names(r#"{"schema":{},"payload":{"z":1,"a":2,"__dbz__physicalTableIdentifier":"t"}}"#),
            ["z", "a"]
        );
        assert_eq!(names(r#"{"database":"d","table":"t","pk.id":1}"#), ["id"]);
        assert!(names(r#"{"database":"d","table":"t","_uuid":"u"}"#).is_empty());
    }
}
