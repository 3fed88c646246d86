//! The files of `tests/golden`: each is read, and written again the same. They never change.

use std::{fs, path::PathBuf};

use routineload_core::{
    Reason,
    bad_rows::dlq_record::DlqRecord,
    checkpoint::{marker::Marker, placeholder::Placeholder, topics::TopicHistory},
    topic::{CommittedOffset, OwnedRecord},
    wire::{
        heartbeat::{Heartbeat, HeartbeatReply},
        pod_config::PodConfig,
    },
};
use serde_json::{Value, json};

use crate::harness::Rig;

pub fn folder() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/golden")
}

/// The lines of the files of this name, from every version's folder.
fn lines(name: &str) -> Vec<String> {
    let versions = folder().read_dir().unwrap();
    let files = versions.map(|version| version.unwrap().path().join(name));
    let text = files
        .filter(|file| file.exists())
        .map(|file| fs::read_to_string(file).unwrap());
    let lines: Vec<_> = text.collect::<String>().lines().map(String::from).collect();
    assert!(!lines.is_empty(), "no {name}");
    lines
}

fn parsed(name: &str) -> impl Iterator<Item = Value> {
    lines(name)
        .into_iter()
        .map(|line| serde_json::from_str(&line).unwrap())
}

fn stored(metadata: String) -> CommittedOffset {
    CommittedOffset {
        offset: 7,
        leader_epoch: None,
        metadata,
    }
}

/// Copies of `value` with one more field, for each object in it.
fn with_unknown_field(value: &Value) -> Vec<Value> {
    let Value::Object(fields) = value else {
        return Vec::new();
    };
    let with = |key: &str, field| {
        let mut copy = value.clone();
        copy[key] = field;
        copy
    };
    let deeper = fields.iter().flat_map(|(key, field)| {
        with_unknown_field(field)
            .into_iter()
            .map(|field| with(key, field))
    });
    deeper.chain([with("zLater", json!(1))]).collect()
}

#[test]
fn markers_and_placeholders_are_written_again_byte_for_byte() {
    for stored in lines("markers.jsonl").into_iter().map(stored) {
        assert_eq!(
            Marker::read(0.into(), &stored).unwrap().unwrap().at(7),
            stored
        );
    }
    for stored in lines("placeholders.jsonl").into_iter().map(stored) {
        assert_eq!(
            Placeholder::read(0.into(), &stored).unwrap().unwrap().at(7),
            stored
        );
        assert_eq!(Marker::read(0.into(), &stored), Ok(None));
    }
}

#[test]
fn a_marker_with_an_unknown_field_at_any_depth_is_unreadable() {
    for mut marker in parsed("markers.jsonl") {
        let version = marker
            .as_object_mut()
            .unwrap()
            .remove("routineload")
            .unwrap();
        let read = |rest: &Value| {
            let text = format!(r#"{{"routineload":{version},{}"#, &rest.to_string()[1..]);
            Marker::read(0.into(), &stored(text))
        };
        assert!(matches!(read(&marker), Ok(Some(_))));
        for newer in with_unknown_field(&marker) {
            assert_eq!(read(&newer).unwrap_err().reason, Reason::MarkerUnreadable);
        }
    }
}

#[test]
fn dead_letters_give_back_their_message_and_the_same_headers() {
    for golden in parsed("letters.jsonl") {
        let headers: Vec<(String, String)> =
            serde_json::from_value(golden["headers"].clone()).unwrap();
        let bytes = |field: &str| golden[field].as_str().map(Vec::from);
        let record = OwnedRecord {
            partition: 0.into(),
            offset: 0,
            key: bytes("key"),
            value: bytes("value"),
            timestamp: None,
            headers: headers
                .iter()
                .cloned()
                .map(|(name, value)| (name.into(), Some(value.into())))
                .collect(),
        };
        let letter = DlqRecord::read(&record.as_record()).unwrap().unwrap();
        let own = letter.message.headers.len();
        assert_eq!(
            (&letter.message.key, &letter.message.value),
            (&record.key, &record.value)
        );
        assert_eq!(letter.message.headers, record.headers[..own]);
        assert_eq!(letter.headers(), headers[own..]);
    }
}

#[test]
fn configs_are_written_again_the_same_and_one_with_no_version_as_version_1() {
    for mut golden in parsed("configs.jsonl") {
        let config = PodConfig::read(golden.to_string().as_bytes()).unwrap();
        golden
            .as_object_mut()
            .unwrap()
            .entry("version")
            .or_insert(json!(1));
        assert_eq!(json!(config), golden);
    }
}

#[test]
fn only_a_job_that_uses_a_later_field_has_a_config_of_version_2() {
    let mut rig = Rig::new("config-version", 1);
    assert_eq!(super::config(&rig)["version"], 1);
    rig.edit(json!({"select": [{"path": "$.kind", "in": ["order"]}]}));
    let config = super::config(&rig);
    assert_eq!((&config["version"], config.get("plan")), (&json!(2), None));
}

#[test]
fn records_of_topics_are_written_again_the_same() {
    for golden in parsed("topics.jsonl") {
        let read = TopicHistory::read(&golden.to_string()).unwrap();
        assert_eq!(read.to_json().parse::<Value>().unwrap(), golden);
    }
}

#[test]
fn heartbeats_and_replies_are_written_again_the_same() {
    for golden in parsed("heartbeats.jsonl") {
        let read: Heartbeat = serde_json::from_value(golden.clone()).unwrap();
        assert_eq!(json!(read), golden);
    }
    for golden in parsed("replies.jsonl") {
        let read: HeartbeatReply = serde_json::from_value(golden.clone()).unwrap();
        assert_eq!(json!(read), golden);
    }
}
