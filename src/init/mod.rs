//! Recognises what sample messages hold, for `routineload init`. It does no I/O.
//!
//! | Module | Finds |
//! |---|---|
//! | [`encoding`] | whether values are JSON, CSV or binary, and their framing |
//! | [`envelope`] | the envelope of change events, and their key |
//! | [`columns`] | a type for each field of rows that have no schema |
//! | [`names`] | the tables for topics and for source tables |

pub mod columns;
pub mod encoding;
pub mod envelope;
pub mod names;

/// The item that occurs most often, or the earliest of several such.
fn most_common<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Option<(T, usize)> {
    let mut counts: Vec<(T, usize)> = Vec::new();
    for item in items {
        match counts.iter_mut().find(|(known, _)| *known == item) {
            Some((_, count)) => *count += 1,
            None => counts.push((item, 1)),
        }
    }
    counts.into_iter().rev().max_by_key(|(_, count)| *count)
}
