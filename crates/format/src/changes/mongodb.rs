//! Reads the documents in Debezium's MongoDB events, which are strings of Extended JSON.

use base64::{Engine, prelude::BASE64_STANDARD};
use routineload_core::config::{path::Step, rows::Field, values::OnOutOfRange};

use crate::{
    error::{EncodeError, bad_row},
    json::{self, Items},
    limits::check_output_size,
    logical::{self, Temporal, connect, unconverted},
    text::{trim, validate_utf8},
};

/// The buffers for one document as plain JSON.
#[derive(Default)]
pub struct Document {
    on_out_of_range: OnOutOfRange,
    text: Vec<u8>,
    plain: Vec<u8>,
}

/// Whether a table's key is a document's `_id`, so that a message's key is MongoDB's.
pub fn is_document_id(key: &[Field]) -> bool {
    let is_id = |field: &Field| match field.paths.first().and_then(|path| path.steps.first()) {
        Some(Step::Key(name)) => name == "_id",
        _ => field.name.eq_ignore_ascii_case("_id"),
    };
    !key.is_empty() && key.iter().all(is_id)
}

impl Document {
    pub fn new(on_out_of_range: OnOutOfRange) -> Self {
        Self {
            on_out_of_range,
            ..Self::default()
        }
    }

    /// Returns the document in an event's `before` or `after`.
    pub fn of_image(&mut self, image: &[u8]) -> Result<&[u8], EncodeError> {
        self.plain.clear();
        self.append(image)?;
        Ok(&self.plain)
    }

    /// Returns a document with only the `_id` that a message's key holds, or `None` if the key is not MongoDB's.
    pub fn of_key(&mut self, key: &[u8]) -> Result<Option<&[u8]>, EncodeError> {
        let mut key = trim(validate_utf8(key, "the key")?);
        if connect::has_schema(key) {
            key = member(key, "payload").unwrap_or(key);
        }
        let is_id = |id: &&[u8]| id.starts_with(b"\"") && member(key, "_id").is_none();
        let Some(id) = member(key, "id").filter(is_id) else {
            return Ok(None);
        };
        self.plain.clear();
        self.plain.extend_from_slice(b"{\"_id\":");
        self.append(id)?;
        self.plain.push(b'}');
        Ok(Some(&self.plain))
    }

    /// Appends the Extended JSON that is inside the JSON string `quoted`.
    fn append(&mut self, quoted: &[u8]) -> Result<(), EncodeError> {
        self.text.clear();
        json::unescape(
            json::string_body(quoted).unwrap_or_default(),
            &mut self.text,
        );
        let text = trim(&self.text);
        if let Err(error) = json::validate(text) {
            return bad_row(format_args!(
                "the MongoDB document is not a string of JSON: {error}"
            ));
        }
        write_plain(text, self.on_out_of_range, &mut self.plain)
    }
}

/// The value of `name`, if `object` is an object that has it.
fn member<'a>(object: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut members = object.starts_with(b"{").then(|| Items::new(object))?;
    let mut all = std::iter::from_fn(|| members.next_member().ok()?);
    all.find(|(key, _)| key.raw == name.as_bytes())
        .map(|(_, range)| &object[range])
}

/// Appends the valid JSON `value` with the objects that stand for ids, numbers, dates and bytes unwrapped. The limit
/// on nesting in validation bounds the recursion.
fn write_plain(value: &[u8], policy: OnOutOfRange, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    let is_object = value.starts_with(b"{");
    if !is_object && !value.starts_with(b"[") {
        out.extend_from_slice(value);
        return Ok(());
    }
    let mut copied = 0;
    let mut items = Items::new(value);
    loop {
        let next = if is_object {
            items.next_member()?.map(|(key, range)| (key.raw, range))
        } else {
            items.next_element()?.map(|range| (&[][..], range))
        };
        let Some((key, range)) = next else {
            break;
        };
        let inner = &value[range.clone()];
        if copied == 0 && write_scalar(key, inner, value, policy, out).is_some() {
            return Ok(());
        }
        out.extend_from_slice(&value[copied..range.start]);
        copied = range.end;
        write_plain(inner, policy, out)?;
    }
    out.extend_from_slice(&value[copied..]);
    check_output_size(out.len())
}

/// Appends what `object` stands for, given its first member. Returns `None` if it is an ordinary object.
fn write_scalar(
    key: &[u8],
    inner: &[u8],
    object: &[u8],
    policy: OnOutOfRange,
    out: &mut Vec<u8>,
) -> Option<()> {
    match key {
        b"$oid" | b"$uuid" | b"$symbol" => out.extend_from_slice(inner),
        b"$numberInt" | b"$numberLong" | b"$numberDouble" | b"$numberDecimal" => {
            // NaN and the infinities stay text.
            let is_number = |text: &&[u8]| {
                matches!(text, [b'-' | b'0'..=b'9', ..]) && json::validate(text).is_ok()
            };
            out.extend_from_slice(json::string_body(inner).filter(is_number).unwrap_or(inner));
        }
        b"$date" => match millis(inner) {
            Some(millis) => Temporal::Instant(3).write_quoted(millis, policy, out),
            None => unconverted::write("a $date that is no time", out),
        },
        b"$binary" => {
            let base64 = member(inner, "base64").unwrap_or(inner);
            let kind = member(inner, "subType").or_else(|| member(object, "$type"));
            let uuid =
                json::string_body(base64).filter(|_| matches!(kind, Some(b"\"04\"" | b"\"4\"")));
            match uuid.and_then(|text| BASE64_STANDARD.decode(text).ok()) {
                Some(bytes) if bytes.len() == 16 => logical::quoted_uuid(&bytes, out),
                _ => out.extend_from_slice(base64),
            }
        }
        _ => return None,
    }
    Some(())
}

/// The milliseconds since 1970 in a `$date`: a number, a `$numberLong` or ISO 8601 text.
fn millis(date: &[u8]) -> Option<i64> {
    let date = member(date, "$numberLong").unwrap_or(date);
    let text = str::from_utf8(json::string_body(date).unwrap_or(date)).ok()?;
    let of_instant = || Some(text.parse::<jiff::Timestamp>().ok()?.as_millisecond());
    text.parse().ok().or_else(of_instant)
}
