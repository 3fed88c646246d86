//! Finds the values in Kafka Connect's `payload` that go straight to a date or decimal column.
//!
//! Such a column cannot take a count of days or base64, so converting them is right even in a job that has not asked
//! for it. Any other reader of a value may rely on its raw form.

use routineload_core::{
    config::{
        path::Step,
        rows::{Field, RowPlan},
        select::Subject,
    },
    warehouse::{TableSchema, same_name},
};

use super::Logical;

/// A value, and the kind of column that it fills.
pub struct TypedValue {
    /// The keys that lead to it from the payload.
    pub keys: Vec<String>,
    is_time: bool,
}

impl TypedValue {
    pub fn has_key(&self, depth: usize, name: &str) -> bool {
        self.keys.get(depth).is_some_and(|key| same_name(key, name))
    }

    /// Whether the column can take a value of this type only once it is converted.
    pub fn needs(&self, logical: &Logical) -> bool {
        match logical {
            Logical::Temporal(_) | Logical::NanoTimestamp => self.is_time,
            Logical::Decimal(_) | Logical::VariableDecimal => !self.is_time,
            _ => false,
        }
    }
}

pub fn typed_values(plan: &RowPlan, table: &TableSchema) -> Vec<TypedValue> {
    let by_name = table.columns.iter().filter(|_| plan.fields.is_empty());
    let by_name: Vec<_> = by_name
        .map(|column| Field {
            name: column.name.clone(),
            paths: Vec::new(),
        })
        .collect();
    let mut values = Vec::new();
    let selected = plan
        .select
        .iter()
        .filter_map(|selector| match &selector.subject {
            Subject::Path(path) => Some(path),
            Subject::Header(_) | Subject::Key => None,
        });
    // The places of the values that must stay raw, with all that is inside them.
    let mut raw: Vec<_> = selected
        .flat_map(|path| places(plan, path.from_message, &path.steps))
        .collect();
    for Field { name, paths } in plan.fields.iter().chain(&by_name) {
        let mut found: Vec<_> = paths
            .iter()
            .flat_map(|path| places(plan, path.from_message, &path.steps))
            .collect();
        if paths.is_empty() {
            found = places(plan, false, &[Step::Key(name.clone())]);
        }
        let is_direct =
            !plan.computes(name) && !plan.expressions_on_fields().any(|e| e.reads(name));
        let kind = table
            .column(name)
            .filter(|_| is_direct)
            .map_or("", |column| &column.kind);
        let is_time = kind.starts_with("DATE");
        if is_time || kind.starts_with("DECIMAL") {
            values.extend(found.into_iter().map(|keys| TypedValue { keys, is_time }));
        } else {
            raw.extend(found);
        }
    }
    values.retain(|value| {
        let holds_it = |keys: &Vec<String>| {
            keys.iter()
                .enumerate()
                .all(|(depth, key)| value.has_key(depth, key))
        };
        !raw.iter().any(holds_it) && value.has_key(0, "payload")
    });
    for value in &mut values {
        value.keys.remove(0);
    }
    values
}

/// The keys that lead from the message to what a path reads, once for each root. An index ends them.
fn places(plan: &RowPlan, from_message: bool, steps: &[Step]) -> Vec<Vec<String>> {
    let keys = |root: &[Step]| {
        let key = |step: &Step| match step {
            Step::Key(key) => Some(key.clone()),
            Step::Index(_) => None,
        };
        root.iter().chain(steps).map_while(key).collect()
    };
    if from_message || plan.roots.is_empty() {
        return vec![keys(&[])];
    }
    plan.roots.iter().map(|root| keys(&root.steps)).collect()
}
