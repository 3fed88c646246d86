//! Builds one image of a row from two, for the envelopes that send only the columns that changed.

use std::ops::Range;

use crate::{
    error::{EncodeError, bad_row},
    json::Items,
    mapping::expect_object,
};

/// The most columns that a MySQL table can have.
const MAX_COLUMNS: usize = 4096;

/// The buffers for one combined image.
#[derive(Default)]
pub struct Overlay {
    image: Vec<u8>,
    /// The positions in `image` of the keys from the top object, sorted by key for binary search.
    keys: Vec<Range<usize>>,
}

impl Overlay {
    /// Returns an object with the columns of `top`, and then those of `base` that `top` lacks.
    pub fn of(&mut self, top: &[u8], base: &[u8]) -> Result<&[u8], EncodeError> {
        let [top, base] = [top, base].map(|part| if part == b"null" { b"{}" } else { part });
        expect_object(base)?;
        expect_object(top)?;
        let Self { image, keys } = self;
        keys.clear();
        image.clear();
        image.push(b'{');
        let mut members = Items::new(top);
        while let Some((key, value)) = members.next_member()? {
            if keys.len() == MAX_COLUMNS {
                return bad_row(format_args!(
                    "the update changes more than {MAX_COLUMNS} columns"
                ));
            }
            keys.push(image.len() + 1..image.len() + 1 + key.raw.len());
            append_member(key.raw, &top[value], image);
        }
        keys.sort_unstable_by_key(|range| &image[range.clone()]);
        let mut members = Items::new(base);
        while let Some((key, value)) = members.next_member()? {
            let in_top = keys.binary_search_by_key(&key.raw, |range| &image[range.clone()]);
            if in_top.is_err() {
                append_member(key.raw, &base[value], image);
            }
        }
        Ok(end_object(image))
    }
}

/// Appends `"key":value,`.
pub fn append_member(raw_key: &[u8], value: &[u8], object: &mut Vec<u8>) {
    for part in [b"\"", raw_key, b"\":", value, b","] {
        object.extend_from_slice(part);
    }
}

/// Ends an object of members from [`append_member`], and returns it.
pub fn end_object(object: &mut Vec<u8>) -> &[u8] {
    object.pop_if(|last| *last == b',');
    object.push(b'}');
    object
}
