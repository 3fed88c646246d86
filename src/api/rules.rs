//! Builders for the CEL validation rules (`x-kubernetes-validations`) that several fields share.
//!
//! Strings are checked by CEL and not by the schema's `pattern`, because only a CEL rule can have its own error
//! message.

use serde_json::{Value, json};

pub fn rule(rule: &str, message: &str) -> Value {
    json!({"rule": rule, "message": message})
}

/// A rule that the whole string matches the regular expression `pattern`.
pub fn matches(pattern: &str, message: &str) -> Value {
    rule(&format!("self.matches(r'^({pattern})$')"), message)
}

/// A rule on a whole job, that `is_unchanged` holds once the job has started. Until then no progress depends on
/// the field at `path`, and a typo in it can be corrected. `what` names the field in the message.
pub fn fixed_by_start(path: &str, what: &str, is_unchanged: &str) -> Value {
    json!({
        "rule": format!("!has(oldSelf.status) || !has(oldSelf.status.start) || ({is_unchanged})"),
        "message": format!("the {what} cannot change once the job has started, since its progress depends on it; create another job"),
        "fieldPath": format!(".{path}"),
    })
}

/// A CEL condition that an edit neither sets, removes nor changes the field at `path`.
pub fn is_unchanged(path: &str) -> String {
    format!(
        "has(self.{path}) ? has(oldSelf.{path}) && self.{path} == oldSelf.{path} : !has(oldSelf.{path})"
    )
}

/// A rule that the string is a valid name for a Kubernetes object.
pub fn object_name() -> Value {
    matches(
        r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*",
        "must be a Kubernetes name: lower-case letters, digits, '-' and '.'",
    )
}

/// A rule that the string has only the characters that Kafka allows in a topic's name.
pub fn kafka_name() -> Value {
    matches(
        "[A-Za-z0-9._-]*",
        "may hold only letters, digits, '.', '_' and '-'",
    )
}

pub fn host_and_port(example: &str) -> Value {
    matches(
        r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+):[0-9]{1,5}",
        &format!("must be one host:port, such as {example}"),
    )
}

pub fn printable() -> Value {
    matches(r"[^\x00-\x1f\x7f]*", "must not hold control characters")
}

/// A rule that the string is a duration from `min` to `max`, inclusive.
pub fn duration(min: &str, max: &str) -> Value {
    rule(
        &format!(
            r"self.matches(r'^([0-9]{{1,6}}(\.[0-9]{{1,3}})?(ms|s|m|h)){{1,4}}$') && duration(self) >= duration('{min}') && duration(self) <= duration('{max}')"
        ),
        &format!("must be a duration from {min} to {max}, such as 10s or 1m30s"),
    )
}

/// A rule that the value is a size from `min` to `max`, inclusive.
pub fn size(min: &str, max: &str) -> Value {
    let size = "quantity(string(self))";
    rule(
        &format!(
            r"string(self).matches(r'^[0-9]{{1,15}}(\.[0-9]{{1,3}})?([KMGT]i|[kMGT])?$') && {size}.compareTo(quantity('{min}')) >= 0 && {size}.compareTo(quantity('{max}')) <= 0"
        ),
        &format!("must be a size from {min} to {max}, such as 100Mi, 1G or a number of bytes"),
    )
}
