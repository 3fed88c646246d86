//! Prints a manifest as YAML, with its keys in reading order.

use routineload_core::fault::one_line;
use serde_json::Value;

const MAX_LINE_BYTES: usize = 1000;

/// The keys that come first, in the order in which a person reads a job. The other keys follow in
/// alphabetical order, or in numerical order if they are partition numbers.
const KEY_ORDER: &str = "apiVersion kind metadata spec name namespace suspend source target database match table brokers topic topicPattern \
    groupId startFrom startOffsets type format routing select path columns precedingFilter where load batch onBadRow";

/// Returns `text` as one line of limited length, with no character that YAML or a terminal would act on.
pub fn printable(text: &str) -> String {
    one_line(text, MAX_LINE_BYTES).replace(needs_escape, " ")
}

/// Returns `text` as one line of comment, which no character of it can end.
pub fn comment(text: &str) -> String {
    format!("# {}", text.replace(needs_escape, " "))
        .trim_end()
        .to_owned()
        + "\n"
}

/// Returns a manifest as one document.
pub fn document(manifest: &Value) -> String {
    let mut text = String::new();
    write_fields(&mut text, manifest, "", "");
    text
}

/// Writes an object in block style. `first_prefix` precedes the first key, and `indent` precedes the others.
fn write_fields(text: &mut String, object: &Value, first_prefix: &str, indent: &str) {
    let mut fields: Vec<_> = object.as_object().into_iter().flatten().collect();
    fields.sort_by_key(|(key, _)| {
        let rank = KEY_ORDER.split_whitespace().position(|known| known == *key);
        (rank.unwrap_or(usize::MAX), key.parse::<u64>().ok())
    });
    for (index, (key, value)) in fields.into_iter().enumerate() {
        let prefix = if index == 0 { first_prefix } else { indent };
        text.extend([prefix, &scalar(key), ":"]);
        match value {
            Value::Object(fields) if !fields.is_empty() => {
                text.push('\n');
                let indent = format!("{indent}  ");
                write_fields(text, value, &indent, &indent);
            }
            Value::Array(items) if items.iter().any(Value::is_object) => {
                text.push('\n');
                for item in items {
                    write_fields(
                        text,
                        item,
                        &format!("{indent}  - "),
                        &format!("{indent}    "),
                    );
                }
            }
            _ => text.extend([" ", &inline(value), "\n"]),
        }
    }
}

/// Returns a value in flow style.
fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(inline).collect::<Vec<_>>().join(", ")
        ),
        // Not every YAML reader takes 5e-6 for a number.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}

/// Returns a string as a YAML scalar. It is quoted unless every YAML reader takes it for a string:
/// kubectl, for one, reads a bare `y` or `on` as true.
fn scalar(text: &str) -> String {
    const RESERVED_WORDS: &str = "y n yes no on off true false null nan inf infinity";
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        && !RESERVED_WORDS
            .split(' ')
            .any(|word| word.eq_ignore_ascii_case(text));
    if is_plain {
        return text.into();
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\t' => r"\t".into(),
        '\n' => r"\n".into(),
        _ if needs_escape(c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
}
