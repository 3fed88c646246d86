//! An inline cache of a JSON object's shape: its keys, their order, and the whitespace between them.
//!
//! Most producers write every message with the same shape. The text between two values can then be compared as a
//! whole, without scanning for the key's end or looking up its name.

use std::ops::Range;

use super::scanner;
use crate::simd::{self, CHUNK};

/// The cached shape is rebuilt only once in this many misses, to bound the cost on topics with mixed shapes.
const MISSES_PER_RELEARN: u32 = 64;
/// The largest object whose shape is cached. The cache keeps a copy of the object.
const MAX_TEMPLATE_BYTES: usize = 64 << 10;
/// The bytes that the fast path reads for one member: a short prefix, an opening quote, two SIMD chunks and one spare
/// byte.
const WINDOW: usize = 3 * CHUNK + 2;
/// A smaller object is copied and padded, because most of its members are too near its end for the fast path.
const SMALL_BYTES: usize = 128;
const MAX_NESTED_SHAPES: usize = 4;

/// The shape of one earlier object. `T` is a tag that the owner attaches to each key, and gets back with that key's
/// value.
pub struct ShapeCache<T> {
    /// A copy of the object that the shape was learned from.
    template: Vec<u8>,
    members: Vec<Member<T>>,
    /// Where the template's last value ends.
    tail: usize,
    misses: u32,
    has_line_break: bool,
    /// The shapes of the template's first large values that are objects, such as a change event's row.
    nested: Vec<ShapeCache<()>>,
}

/// Whether an object has the cached shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShapeMatch {
    Miss,
    Hit,
    /// A hit, and the object is also known to have no line break.
    HitOnOneLine,
}

/// One member of the cached shape.
struct Member<T> {
    /// The position in the template of all the text since the previous value, such as `,"id":`.
    prefix: Range<usize>,
    /// The prefix's first bytes, for one SIMD comparison.
    head: [u8; CHUNK],
    /// A mask with one bit for each byte of `head` that is in use.
    head_bits: u32,
    /// The length of the prefix.
    length: usize,
    tag: T,
}

impl<T> Default for ShapeCache<T> {
    fn default() -> Self {
        Self {
            template: Vec::new(),
            members: Vec::new(),
            tail: 0,
            misses: 0,
            has_line_break: false,
            nested: Vec::new(),
        }
    }
}

impl<T: Copy> ShapeCache<T> {
    /// Checks that `object` is valid JSON with the cached shape, and calls `visit` with each value's tag and position.
    /// After a miss, `visit` may already have been called for the first values.
    #[inline]
    pub fn try_match(&self, object: &[u8], visit: impl FnMut(T, Range<usize>)) -> ShapeMatch {
        let mut padded;
        let text = if object.len() < SMALL_BYTES {
            // No value can continue into the zeros.
            padded = [0; SMALL_BYTES + WINDOW];
            padded[..object.len()].copy_from_slice(object);
            &padded
        } else {
            object
        };
        match self.match_start(text, visit) {
            Some((length, is_nested)) if length == object.len() => {
                if is_nested || self.has_line_break {
                    ShapeMatch::Hit
                } else {
                    ShapeMatch::HitOnOneLine
                }
            }
            _ => ShapeMatch::Miss,
        }
    }

    /// Returns the length of the object that `text` starts with, and whether it holds an object or an array.
    #[inline(always)]
    fn match_start(
        &self,
        text: &[u8],
        mut visit: impl FnMut(T, Range<usize>),
    ) -> Option<(usize, bool)> {
        let (mut at, mut is_nested) = (0, false);
        for member in &self.members {
            let start = at + member.length;
            at = if let Some(end) = member.plain_value_end(text, at) {
                end
            } else {
                is_nested |= matches!(text.get(start), Some(b'{' | b'['));
                self.any_value_end(member, text, at)?
            };
            visit(member.tag, start..at);
        }
        // The tail is compared byte by byte, because it is nearly always a single brace.
        let tail = &self.template[self.tail..];
        let end = at + tail.len();
        (at > 0 && text.get(at..end)?.iter().eq(tail)).then_some((end, is_nested))
    }

    /// Returns where the member's value ends, if the member's prefix is at `at` and its value is valid.
    #[inline(never)]
    fn any_value_end(&self, member: &Member<T>, object: &[u8], at: usize) -> Option<usize> {
        let rest = object.get(at..)?;
        let has_prefix = match rest.first_chunk() {
            Some(head) if member.length <= CHUNK => member.matches_head(head),
            _ => rest.starts_with(&self.template[member.prefix.clone()]),
        };
        let start = at + member.length;
        let value = object.get(start..).filter(|_| has_prefix)?;
        if value.starts_with(b"{")
            // With more levels, only the scanner knows whether they are too many.
            && let Some((length, false)) = self.nested.iter().find_map(|shape| shape.match_start(value, |(), _| {}))
        {
            return Some(start + length);
        }
        scanner::value_end(object, start).ok()
    }

    /// Counts a miss, and sometimes caches the shape of the valid `object` that missed. If `tag` returns `None` for
    /// any key, the cache is left empty.
    #[inline]
    pub fn learn(&mut self, object: &[u8], tag: impl FnMut(scanner::Key<'_>, usize) -> Option<T>) {
        if self.misses.is_multiple_of(MISSES_PER_RELEARN) && self.relearn(object, tag).is_none() {
            self.members.clear();
        }
        self.misses = self.misses.wrapping_add(1);
    }

    #[cold]
    fn relearn(
        &mut self,
        object: &[u8],
        mut tag: impl FnMut(scanner::Key<'_>, usize) -> Option<T>,
    ) -> Option<()> {
        (object.len() <= MAX_TEMPLATE_BYTES).then_some(())?;
        self.members.clear();
        object.clone_into(&mut self.template);
        self.tail = 0;
        self.nested.clear();
        let mut items = scanner::Items::new(object);
        while let Some((key, value)) = items.next_member().ok()? {
            let prefix = self.tail..value.start;
            let mut head = [0; CHUNK];
            let length = prefix.len().min(CHUNK);
            head[..length].copy_from_slice(&object[prefix.start..][..length]);
            let tag = tag(key, self.members.len())?;
            self.members.push(Member {
                length: prefix.len(),
                prefix,
                head,
                head_bits: (1 << length) - 1,
                tag,
            });
            self.tail = value.end;
            if value.len() >= SMALL_BYTES
                && object[value.start] == b'{'
                && self.nested.len() < MAX_NESTED_SHAPES
            {
                self.nested.extend(flat_shape_of(&object[value]));
            }
        }
        self.has_line_break = memchr::memchr2(b'\n', b'\r', object).is_some();
        Some(())
    }
}

/// The shape of a valid object, unless it holds another.
fn flat_shape_of(object: &[u8]) -> Option<ShapeCache<()>> {
    let mut items = scanner::Items::new(object);
    while let Some((_, value)) = items.next_member().ok()? {
        (object[value.start] != b'{').then_some(())?;
    }
    let mut shape = ShapeCache::default();
    shape.relearn(object, |_, _| Some(()))?;
    Some(shape)
}

impl<T> Member<T> {
    #[inline(always)]
    fn matches_head(&self, head: &[u8; CHUNK]) -> bool {
        simd::equal(head, &self.head) & self.head_bits == self.head_bits
    }

    /// The fast path of [`ShapeCache::any_value_end`], with a single bounds check. It handles the most common members:
    /// a short prefix, followed by an integer or by a string without escapes. `None` means that the slow path must
    /// decide.
    #[inline(always)]
    fn plain_value_end(&self, object: &[u8], at: usize) -> Option<usize> {
        let window = object.get(at..)?.first_chunk::<WINDOW>()?;
        if self.length > CHUNK || !self.matches_head(window.first_chunk()?) {
            return None;
        }
        let value = &window[self.length..];
        let start = at + self.length;
        match value[0] {
            b'"' => {
                let near = value[1..].first_chunk()?;
                let far = value[1 + CHUNK..].first_chunk()?;
                let end = match simd::specials(near) | simd::specials(far) << CHUNK {
                    0 => scanner::next_special(object, start + 1 + 2 * CHUNK),
                    specials => start + 1 + specials.trailing_zeros() as usize,
                };
                (*object.get(end)? == b'"').then_some(end + 1)
            }
            b'1'..=b'9' => {
                let digits = simd::digits(value.first_chunk()?).trailing_ones() as usize;
                matches!(value.get(digits)?, b',' | b'}').then_some(start + digits)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::value::RawValue;

    use super::*;

    const NESTED: &str = r#"{"id":1, "a_key_longer_than_a_word":"x","n":[1]}"#;
    /// An object that is long enough for its first members to take the fast path.
    const FLAT: &str = r#"{"id":10,"big":123456789012345, "a_key_longer_than_a_word":"x,y","e":"","s":"fifteen bytes 5","f":-1.5e3,"n":null,"t":true,"text":"longer than one step of the scan: é","z":"z"}"#;

    /// Returns whether `object` matches, and its values.
    fn try_match<'a>(cache: &ShapeCache<()>, object: &'a [u8]) -> (ShapeMatch, Vec<&'a [u8]>) {
        let mut values = Vec::new();
        let result = cache.try_match(object, |(), value| values.push(&object[value]));
        (result, values)
    }

    fn cache_of(template: &str) -> ShapeCache<()> {
        let mut cache = ShapeCache::default();
        cache.learn(template.as_bytes(), |_, _| Some(()));
        cache
    }

    #[test]
    fn an_object_with_the_same_keys_hits_whatever_its_values() {
        let object = br#"{"id":{"b":"}"}, "a_key_longer_than_a_word":-1.5e3,"n":"\""}"#;
        let expected: [&[u8]; 3] = [br#"{"b":"}"}"#, b"-1.5e3", br#""\"""#];
        assert_eq!(
            try_match(&cache_of(NESTED), object),
            (ShapeMatch::Hit, expected.into())
        );
    }

    #[test]
    fn an_object_is_known_to_be_on_one_line_unless_a_prefix_or_a_nested_value_may_break_it() {
        let how = |template, object: &str| try_match(&cache_of(template), object.as_bytes()).0;
        assert_eq!(how(FLAT, FLAT), ShapeMatch::HitOnOneLine);
        assert_eq!(how(FLAT, &FLAT.replace("null", "[\n]")), ShapeMatch::Hit);
        let broken = FLAT.replacen(", ", ",\r", 1);
        assert_eq!(how(&broken, &broken), ShapeMatch::Hit);
    }

    #[test]
    fn a_hit_after_any_one_edit_is_valid_and_has_the_same_keys_and_its_own_values() {
        type Members<'a> = BTreeMap<String, &'a RawValue>;
        let event = format!(r#"{{"after":{FLAT},"op":"c"}}"#);
        assert_eq!(cache_of(&event).nested.len(), 1);
        for template in [NESTED, FLAT, &event, r#"{"id":1,"s":"x","n":23}"#] {
            let cache = cache_of(template);
            let mut hits = 0;
            let known: Members<'_> = serde_json::from_str(template).unwrap();
            for at in (0..=template.len()).filter(|&at| template.is_char_boundary(at)) {
                let (before, after) = template.split_at(at);
                assert_eq!(
                    try_match(&cache, before.as_bytes()).0 != ShapeMatch::Miss,
                    after.is_empty()
                );
                let one_less = after.get(1..).unwrap_or_default();
                let edits = ('\0'..'\x7f')
                    .flat_map(|new| [after, one_less].map(|rest| format!("{before}{new}{rest}")));
                for edited in edits.chain([format!("{before}{one_less}")]) {
                    let (how, mut values) = try_match(&cache, edited.as_bytes());
                    if how == ShapeMatch::Miss {
                        continue;
                    }
                    let members: Members<'_> = serde_json::from_str(&edited).expect(&edited);
                    assert!(members.keys().eq(known.keys()), "{edited}");
                    let mut expected: Vec<_> =
                        members.values().map(|v| v.get().as_bytes()).collect();
                    expected.sort_unstable();
                    values.sort_unstable();
                    assert_eq!(values, expected);
                    assert!(how == ShapeMatch::Hit || !edited.contains(['\n', '\r']));
                    hits += 1;
                }
            }
            assert!(hits > 100);
        }
    }

    #[test]
    fn nothing_hits_after_a_key_was_left_untagged() {
        let mut cache = cache_of(FLAT);
        cache.misses = 0;
        cache.learn(FLAT.as_bytes(), |_, position| (position < 2).then_some(()));
        for object in [FLAT, "{}", ""] {
            assert_eq!(try_match(&cache, object.as_bytes()).0, ShapeMatch::Miss);
        }
    }
}
