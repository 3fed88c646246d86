//! Tests messages and rows against the job's `select`.

use routineload_core::{
    Fault, Reason,
    config::{
        path::Step,
        rows::{Format, RowPlan},
        select::{Subject, Test},
    },
    topic::Record,
    warehouse::same_name,
};

use crate::{
    error::EncodeError,
    json::{self, PathExtractor, PathId},
    text::trim,
    writer::CSV_NULL,
};

/// The job's `select` conditions, grouped by the part of a message that they test. All must hold.
#[derive(Default)]
pub struct Select {
    headers: Vec<(String, Condition)>,
    key: Vec<Condition>,
    /// The conditions on the whole message, whose paths start with `$$`.
    pub message: PathConditions,
    /// The conditions on each row, whose paths start with `$`.
    pub row: PathConditions,
    /// For CSV, each condition with the position of its field.
    fields: Vec<(usize, Condition)>,
}

/// One test, with its list of values sorted for binary search.
struct Condition(Test);

impl Condition {
    fn new(test: &Test) -> Self {
        let mut test = test.clone();
        if let Test::In(values) | Test::NotIn(values) = &mut test {
            values.sort_unstable();
        }
        Self(test)
    }

    /// Whether the test passes. `value` is `None` if it is missing or null.
    fn holds(&self, value: Option<&[u8]>) -> bool {
        let is_among = |values: &[String]| {
            value.is_some_and(|value| values.binary_search_by(|v| v.as_bytes().cmp(value)).is_ok())
        };
        match &self.0 {
            Test::In(values) => is_among(values),
            Test::NotIn(values) => !is_among(values),
            Test::Matches(pattern) => value.is_some_and(|value| pattern.is_match(value)),
        }
    }
}

impl Select {
    /// `csv_fields` names the fields of a CSV line in their order, as far as they are known.
    pub fn new(plan: &RowPlan, csv_fields: &[String]) -> Result<Self, Fault> {
        let mut select = Self::default();
        for selector in &plan.select {
            let condition = Condition::new(&selector.test);
            match &selector.subject {
                Subject::Header(name) => select.headers.push((name.clone(), condition)),
                Subject::Key => select.key.push(condition),
                Subject::Path(path) if matches!(plan.format, Format::Csv(_)) => {
                    let position = match &path.steps[..] {
                        [Step::Index(index)] => Some(*index),
                        [Step::Key(name)] => csv_fields.iter().position(|f| same_name(f, name)),
                        _ => None,
                    };
                    let position = position.ok_or_else(|| {
                        let message = format_args!(
                            "select reads {path}, and no field has that name; list every field in columns, or give its position, as in $[0]"
                        );
                        Fault::new(Reason::TableMismatch, message)
                    })?;
                    select.fields.push((position, condition));
                }
                Subject::Path(path) if path.from_message => {
                    select.message.add(&path.steps, condition);
                }
                Subject::Path(path) => select.row.add(&path.steps, condition),
            }
        }
        Ok(select)
    }

    pub fn reads_key(&self) -> bool {
        !self.key.is_empty()
    }

    /// Whether any condition looks into a message's value.
    #[inline]
    pub fn reads_value(&self) -> bool {
        !(self.message.is_empty() && self.row.is_empty() && self.fields.is_empty())
    }

    /// Whether it selects every message.
    pub fn is_empty(&self) -> bool {
        self.headers.is_empty() && !self.reads_key() && !self.reads_value()
    }

    /// Whether the headers pass. If a header is repeated, its last value counts.
    #[inline]
    pub fn matches_headers(&self, record: &Record<'_>) -> bool {
        self.headers
            .iter()
            .all(|(wanted, condition)| condition.holds(record.last_header(wanted)))
    }

    #[inline]
    pub fn matches_key(&self, key: Option<&[u8]>) -> bool {
        self.key.iter().all(|condition| condition.holds(key))
    }

    /// Whether one field of a CSV line passes. `value` is `None` for a null.
    #[inline]
    pub fn matches_field(&self, position: usize, value: Option<&[u8]>) -> bool {
        self.fields
            .iter()
            .all(|(at, condition)| *at != position || condition.holds(value))
    }

    /// Whether the conditions hold for the fields that are missing from a CSV line of only `count` fields.
    #[inline]
    pub fn matches_missing_fields(&self, count: usize) -> bool {
        self.fields
            .iter()
            .all(|(at, condition)| *at < count || condition.holds(None))
    }

    /// Whether a CSV line with no quotes or escapes passes.
    #[inline]
    pub fn matches_plain_line(&self, line: &[u8], separator: u8) -> bool {
        self.fields.iter().all(|(position, condition)| {
            let value = line.split(|&byte| byte == separator).nth(*position);
            condition.holds(value.filter(|value| *value != CSV_NULL))
        })
    }

    /// Whether a tombstone is selected, judged by looking up the conditions' paths in its key. Returns `None` if that
    /// is undecided because the key lacks a path.
    pub fn decide_by_key(&mut self, key: Option<&[u8]>) -> Option<bool> {
        match [&mut self.message, &mut self.row].map(|paths| paths.decide_by_key(key)) {
            [Some(false), _] | [_, Some(false)] => Some(false),
            [Some(true), Some(true)] => Some(true),
            _ => None,
        }
    }
}

/// Conditions on the values of one JSON document.
#[derive(Default)]
pub struct PathConditions {
    extractor: PathExtractor,
    conditions: Vec<(PathId, Condition)>,
    /// Finds the same paths in a message's key.
    in_key: PathExtractor,
    /// For each condition, its two possible paths in a message's key: at the top level, and inside Kafka Connect's
    /// `payload`.
    key_path_ids: Vec<[PathId; 2]>,
    text: Vec<u8>,
}

impl PathConditions {
    fn add(&mut self, steps: &[Step], condition: Condition) {
        let path_id = self.extractor.add_path(steps);
        self.conditions.push((path_id, condition));
        let in_payload = [&[Step::Key("payload".into())], steps].concat();
        let path_ids = [steps, &in_payload].map(|steps| self.in_key.add_path(steps));
        self.key_path_ids.push(path_ids);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.conditions.is_empty()
    }

    /// Whether all the conditions hold. `document` must have no surrounding whitespace. Invalid JSON cannot be tested,
    /// and is a bad row.
    #[inline]
    pub fn matches(&mut self, document: &[u8]) -> Result<bool, EncodeError> {
        if self.is_empty() {
            return Ok(true);
        }
        self.extractor.read(document)?;
        Ok(self.conditions.iter().all(|(path_id, condition)| {
            condition.holds(text_of(
                self.extractor.get(*path_id, document),
                &mut self.text,
            ))
        }))
    }

    /// Whether the conditions hold for a row of which only the message's key is known. Returns `None` if the key does
    /// not decide that.
    pub fn decide_by_key(&mut self, key: Option<&[u8]>) -> Option<bool> {
        if self.is_empty() {
            return Some(true);
        }
        let key = trim(key.filter(|key| simdutf8::basic::from_utf8(key).is_ok())?);
        self.in_key.read(key).ok()?;
        let mut is_selected = Some(true);
        for (path_ids, (_, condition)) in self.key_path_ids.iter().zip(&self.conditions) {
            match path_ids
                .iter()
                .find_map(|&path_id| self.in_key.get(path_id, key))
            {
                None => is_selected = None,
                value if condition.holds(text_of(value, &mut self.text)) => {}
                Some(_) => return Some(false),
            }
        }
        is_selected
    }
}

/// The text that a condition compares: a string without its quotes and escapes, or any other value as it is written.
/// Null counts as missing.
fn text_of<'a>(value: Option<&'a [u8]>, buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let value = value.filter(|value| *value != b"null")?;
    let Some(body) = json::string_body(value) else {
        return Some(value);
    };
    buffer.clear();
    json::unescape(body, buffer);
    Some(buffer)
}
