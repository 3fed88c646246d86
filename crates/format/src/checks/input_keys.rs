//! Works out which keys of a row the job reads, and which keys fill each column.

use routineload_core::{
    config::{
        expression::Expression,
        path::{JsonPath, Step},
        route_by::RouteBy,
        rows::{Envelope, RowPlan},
        select::Subject,
    },
    warehouse::{Column, TableSchema, same_name},
};
use serde_json::json;

use crate::json::{self, Key, NameIndex, NameMatch};

/// The fields that Debezium's flattening adds to a row, and that the job reads itself: whether it is deleted, its
/// operation, and its source's database, schema and table.
pub const ADDED_FIELDS: [&str; 5] = ["__deleted", "__op", "__db", "__schema", "__table"];

/// The keys that a job reads from its rows, through columns, listed fields, expressions, `select` or routing.
pub struct InputKeys {
    /// Whether the set of keys is known. It is not if the table's schema is unreadable, or if a path takes the whole
    /// row.
    pub are_known: bool,
    /// Whether the job reads only the fields that it lists. A column that is added to the table is then not filled automatically.
    pub are_listed: bool,
    /// Whether keys are matched to columns by name, in a table whose schema the credentials may not read.
    pub are_hidden: bool,
    names: NameIndex,
    /// For each column or field that a row fills, the keys that can fill it.
    columns: Vec<Vec<String>>,
    /// For each listed field that a row fills, the first of those keys and the field's name.
    listed: Vec<(String, String)>,
    /// For each of `columns`, the indexes of its keys in `names`.
    indexes: Vec<Vec<usize>>,
    /// The buffer that says which of `names` a row has.
    present: Vec<bool>,
    /// The expressions of a job that lists no fields. They may read keys that are not columns.
    expressions: Vec<Expression>,
}

impl InputKeys {
    pub fn new(plan: &RowPlan, table: Option<&TableSchema>) -> Self {
        let are_listed = !plan.fields.is_empty();
        let message_is_row = plan.envelope.is_none() && plan.roots.is_empty();
        let in_row = |path: &&JsonPath| !path.from_message || message_is_row;
        let first_key = |path: &JsonPath| match path.steps.first() {
            Some(Step::Key(key)) => Some(key.clone()),
            _ => None,
        };
        let mut names = NameIndex::default();
        let (mut columns, mut listed) = (Vec::new(), Vec::new());
        let mut indexes: Vec<Vec<_>> = Vec::new();
        for field in &plan.fields {
            let keys: Vec<_> = match &field.paths[..] {
                [] => vec![field.name.clone()],
                paths => paths.iter().filter(in_row).filter_map(first_key).collect(),
            };
            let added = keys
                .iter()
                .map(|key| names.add(key, field.paths.is_empty()));
            indexes.extend((!keys.is_empty()).then(|| added.collect()));
            listed.extend(keys.first().map(|key| (key.clone(), field.name.clone())));
            columns.extend((!keys.is_empty()).then_some(keys));
        }
        let by_name = table.filter(|_| plan.matches_by_name());
        let all = by_name.iter().flat_map(|table| &table.columns);
        for column in all.filter(|column| !plan.dialect.is_hidden(column.name.as_bytes())) {
            let index = names.add(&column.name, true);
            let is_listed = plan
                .fields
                .iter()
                .any(|field| same_name(&field.name, &column.name));
            let is_filled = !is_listed && is_filled_by_rows(plan, column);
            columns.extend(is_filled.then(|| vec![column.name.clone()]));
            indexes.extend(is_filled.then(|| vec![index]));
        }
        let selected = plan.select.iter().filter_map(|s| match &s.subject {
            Subject::Path(path) => Some(path),
            Subject::Header(_) | Subject::Key => None,
        });
        let routed = plan.routed_by.iter().filter_map(|by| match by {
            RouteBy::Path(path) => Some(path),
            _ => None,
        });
        for key in selected.chain(routed).filter(in_row).filter_map(first_key) {
            names.add(&key, false);
        }
        if plan.envelope == Some(Envelope::DebeziumFlattened) {
            for key in ADDED_FIELDS {
                names.add(key, false);
            }
        }
        let paths = plan.fields.iter().flat_map(|field| &field.paths);
        let takes_whole_row = paths.filter(in_row).any(|path| path.steps.is_empty());
        let expressions = plan.expressions_on_fields().filter(|_| !are_listed);
        Self {
            are_known: (are_listed || table.is_some()) && !takes_whole_row,
            are_listed: !plan.matches_by_name(),
            are_hidden: !are_listed && table.is_none(),
            names,
            columns,
            listed,
            present: vec![false; indexes.iter().flatten().max().map_or(0, |last| last + 1)],
            indexes,
            expressions: expressions.cloned().collect(),
        }
    }

    /// Whether a column, a field or `select` reads the key. `position` counts the members before it.
    #[inline]
    pub fn has_key(&mut self, key: Key<'_>, position: usize) -> bool {
        self.names.find(key, position) != NameMatch::None
    }

    /// Whether an expression reads the key. If so, the key is cached, and [`Self::has_key`] finds it from then on.
    pub fn reads_in_expression(&mut self, key: Key<'_>) -> bool {
        if self.expressions.is_empty() {
            return false;
        }
        let name = name_of(key);
        let is_read = self.expressions.iter().any(|e| e.reads(&name));
        if is_read {
            self.names.add(&name, true);
        }
        is_read
    }

    /// Whether anything in the job reads the key of this name.
    pub fn reads(&self, name: &str) -> bool {
        self.names.has(name) || self.expressions.iter().any(|e| e.reads(name))
    }

    /// Returns those of a row's `keys` that the job does not read.
    pub fn unknown<'a>(&self, keys: &'a [String]) -> Vec<&'a str> {
        let keys = keys.iter().map(String::as_str);
        keys.filter(|key| self.are_known && !self.reads(key))
            .collect()
    }

    /// Returns the columns that a row with these `keys` leaves without a value. Each is named by the first key that
    /// could fill it.
    pub fn lacking(&self, keys: &[String]) -> Vec<&str> {
        let mut present = NameIndex::default();
        for key in keys {
            present.add(key, true);
        }
        let columns = self.columns.iter();
        let lacking = columns.filter(|candidates| !candidates.iter().any(|key| present.has(key)));
        lacking.map(|candidates| candidates[0].as_str()).collect()
    }

    /// The name of the column that [`Self::lacking`] calls `key`.
    pub fn column_of<'a>(&'a self, key: &'a str) -> &'a str {
        self.listed_field(key).unwrap_or(key)
    }

    fn listed_field(&self, key: &str) -> Option<&str> {
        let found = self.listed.iter().find(|(first, _)| first == key);
        found.map(|(_, name)| name.as_str())
    }

    /// How to load the unread one of `fields` into the `empty` column, as the end of a sentence.
    pub fn mapping_advice(&self, empty: &[&str], fields: &[impl AsRef<str>]) -> String {
        let (key, field) = match (empty, fields) {
            ([key], [field]) => (*key, field.as_ref()),
            (_, [field]) => ("COLUMN", field.as_ref()),
            _ => ("COLUMN", "FIELD"),
        };
        let path = |key: &str| {
            let is_plain = key.chars().all(|c| c.is_alphanumeric() || c == '_');
            json!(if is_plain {
                format!("$.{key}")
            } else {
                format!("$.\"{key}\"")
            })
        };
        match self.listed_field(key).or(self.are_listed.then_some(key)) {
            Some(name) => format!(
                "add {} to the fallbackPaths of {name} in columns, which then needs a path too",
                path(field)
            ),
            None => format!(
                "load both names into one column: in the spec, or with routing in a route for this table alone, set otherColumns: ByName \
                 and add to columns: {{name: {}, path: {}, fallbackPaths: [{}]}}",
                json!(key),
                path(key),
                path(field)
            ),
        }
    }

    /// The first of [`Self::lacking`] for a valid object, found without allocating.
    pub fn first_absent(&mut self, row: &[u8]) -> Option<&str> {
        self.present.fill(false);
        let mut members = json::Items::new(row);
        for (position, (key, _)) in std::iter::from_fn(|| members.next_member().ok()?).enumerate() {
            if let NameMatch::Exact(index) | NameMatch::OtherCase(index) =
                self.names.find(key, position)
                && let Some(present) = self.present.get_mut(index)
            {
                *present = true;
            }
        }
        let is_absent = |keys: &Vec<usize>| !keys.iter().any(|&index| self.present[index]);
        Some(&self.columns[self.indexes.iter().position(is_absent)?][0])
    }
}

fn is_filled_by_rows(plan: &RowPlan, column: &Column) -> bool {
    let name = &column.name;
    !(plan.metadata.has(name)
        || plan.computes(name)
        || column.generated == Some(true)
        || column.auto_increment == Some(true))
}

/// The most keys that are kept for one row. This is also the most columns that a MySQL table can have.
const MAX_KEYS: usize = 4096;
/// The length at which a key is truncated in reports. No column name is this long.
pub const MAX_KEY_BYTES: usize = 256;

/// The key as unescaped text, truncated to [`MAX_KEY_BYTES`].
pub fn name_of(key: Key<'_>) -> String {
    let mut text = Vec::new();
    json::unescape(key.raw, &mut text);
    let mut text = String::from_utf8_lossy(&text).into_owned();
    text.truncate(text.floor_char_boundary(MAX_KEY_BYTES));
    text.shrink_to_fit();
    text
}

/// The keys of a valid object, sorted.
pub fn keys_of(object: &[u8]) -> Vec<String> {
    let mut members = json::Items::new(object);
    let keys = std::iter::from_fn(|| Some(name_of(members.next_member().ok()??.0)));
    let mut keys: Vec<_> = keys.take(MAX_KEYS).collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

/// Lists names for an error message, as `the field a` or `the fields a, b`.
pub fn describe_fields(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 8;
    let shown: Vec<_> = names.iter().take(SHOWN).map(AsRef::as_ref).collect();
    let plural = if names.len() == 1 { "" } else { "s" };
    let more = if names.len() > SHOWN { " and more" } else { "" };
    format!("the field{plural} {}{more}", shown.join(", "))
}
