//! The message types that a schema's file declares, and the ways in which a framed message picks one.

use super::wire;
use crate::{
    error::{EncodeError, bad_row},
    readers::binary,
};

/// The message types of one scope, in order. Each has its bare name, its identity, and its nested types.
#[derive(Default)]
pub struct Declared<T>(Vec<(String, T, Self)>);

impl<T> FromIterator<(String, T, Self)> for Declared<T> {
    fn from_iter<I: IntoIterator<Item = (String, T, Self)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl<T> Declared<T> {
    pub fn top_level(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|(_, identity, _)| identity)
    }

    pub fn try_map<U, E>(self, map: &mut impl FnMut(T) -> Result<U, E>) -> Result<Declared<U>, E> {
        let entries = self.0.into_iter();
        entries
            .map(|(name, identity, nested)| Ok((name, map(identity)?, nested.try_map(map)?)))
            .collect()
    }
}

impl Declared<usize> {
    /// Reads Confluent's message indexes from the start of `input`: a count and that many positions, all as zigzag
    /// varints. A count of 0 stands for the first type.
    #[inline]
    pub fn read_indexes(&self, input: &mut &[u8]) -> Result<usize, EncodeError> {
        let mut next = || usize::try_from(binary::zigzag(wire::varint(input).ok()?)).ok();
        let found = next().and_then(|count| {
            let mut found = self.0.first()?.1;
            let mut scope = self;
            // The nesting of the types ends this loop long before a large count does.
            for _ in 0..count {
                let (_, index, nested) = scope.0.get(next()?)?;
                (found, scope) = (*index, nested);
            }
            Some(found)
        });
        found.map_or_else(
            || bad_row("the message indexes after the schema id name no message type of that schema, as when a producer leaves them out"),
            Ok,
        )
    }

    /// Finds the type of a message from Apicurio's serializer, which names it before the data, in a header, or both.
    /// With neither it is the first, as in Apicurio's deserializer.
    pub fn read_apicurio_name(
        &self,
        input: &mut &[u8],
        header: Option<&[u8]>,
    ) -> Result<usize, EncodeError> {
        let name = take_type_name(input).or(header);
        let mut types = self.0.iter();
        match types.find(|(known, ..)| name.is_none_or(|name| name == known.as_bytes())) {
            Some((_, index, _)) => Ok(*index),
            None => bad_row("the message names a type that is not at the top level of its schema"),
        }
    }
}

/// Takes Apicurio's reference to a type from the start of `input`: a length, and a message whose field 1 is a name.
fn take_type_name<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let mut rest = *input;
    let mut reference = wire::delimited(&mut rest).ok()?.strip_prefix(b"\n")?;
    let name = wire::delimited(&mut reference).ok()?;
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    (reference.is_empty() && !name.is_empty() && name.iter().all(is_name)).then(|| {
        *input = rest;
        name
    })
}
