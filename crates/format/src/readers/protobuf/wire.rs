//! Protobuf's wire format: tags, varints and length-delimited values.

use crate::{
    error::{EncodeError, bad_row},
    readers::binary,
};

pub const VARINT: u32 = 0;
pub const FIXED64: u32 = 1;
pub const DELIMITED: u32 = 2;
pub const GROUP: u32 = 3;
pub const FIXED32: u32 = 5;

/// Why decoding stopped.
pub enum Stop {
    /// A field is out of order or repeats another, so the message must be reordered first.
    OutOfOrder,
    /// The error is boxed, so that results are returned in registers.
    Error(Box<EncodeError>),
}

impl From<EncodeError> for Stop {
    #[cold]
    fn from(error: EncodeError) -> Self {
        Self::Error(error.into())
    }
}

#[cold]
pub fn corrupt<T>(how: impl std::fmt::Display) -> Result<T, Stop> {
    Ok(bad_row(format_args!(
        "the Protobuf data does not fit its schema: {how}"
    ))?)
}

#[inline(always)]
pub fn varint(input: &mut &[u8]) -> Result<u64, Stop> {
    binary::varint(input).or_else(corrupt)
}

/// Reads a varint that most often has one byte, as tags and lengths do.
#[inline(always)]
fn small_varint(input: &mut &[u8]) -> Result<u64, Stop> {
    if let [byte @ ..0x80, rest @ ..] = *input {
        *input = rest;
        return Ok((*byte).into());
    }
    varint(input)
}

/// Reads a tag, which is a field's number times 8 plus its wire type.
#[inline(always)]
pub fn tag(input: &mut &[u8]) -> Result<u32, Stop> {
    match u32::try_from(small_varint(input)?) {
        Ok(tag @ 8..) => Ok(tag),
        _ => corrupt("a field's number is out of range"),
    }
}

/// Reads a length, and checks that `input` has that many bytes left.
#[inline(always)]
pub fn length(input: &mut &[u8]) -> Result<usize, Stop> {
    match usize::try_from(small_varint(input)?) {
        Ok(length) if length <= input.len() => Ok(length),
        _ => corrupt("it ends too early"),
    }
}

#[inline(always)]
pub fn delimited<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Stop> {
    let length = length(input)?;
    Ok(input.split_off(..length).unwrap_or_default())
}

#[inline(always)]
pub fn fixed<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Stop> {
    let Some((bytes, rest)) = input.split_first_chunk() else {
        return corrupt("it ends too early");
    };
    *input = rest;
    Ok(*bytes)
}

/// Moves `input` past the value that follows `tag`.
pub fn skip(tag: u32, input: &mut &[u8]) -> Result<(), Stop> {
    match tag & 7 {
        VARINT => varint(input).map(drop),
        FIXED64 => fixed::<8>(input).map(drop),
        DELIMITED => delimited(input).map(drop),
        FIXED32 => fixed::<4>(input).map(drop),
        GROUP => corrupt(format_args!(
            "field {} is a group, and groups are not read",
            tag >> 3
        )),
        _ => corrupt("a tag has an unknown wire type"),
    }
}

#[cold]
pub fn wrong_type<T>(tag: u32) -> Result<T, Stop> {
    if tag & 7 == GROUP {
        skip(tag, &mut &[][..])?;
    }
    corrupt(format_args!(
        "field {} has another type than in the schema",
        tag >> 3
    ))
}
