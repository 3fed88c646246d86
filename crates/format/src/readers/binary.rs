//! The values that Avro and Protobuf encode alike, and their JSON.

use crate::{
    error::{EncodeError, IN_MEMORY},
    json,
    text::validate_utf8,
    writer::append_prefix,
};

/// Reads a varint of up to 64 bits. The error says what is wrong with it.
#[inline(always)]
pub fn varint(input: &mut &[u8]) -> Result<u64, &'static str> {
    // Varints of up to four bytes are read without branching on their length, which the CPU would mispredict.
    if let Some(word) = input.first_chunk().copied().map(u32::from_le_bytes)
        && let final_bytes @ 1.. = !word & 0x8080_8080
    {
        let word = word & (final_bytes ^ (final_bytes - 1));
        let group = |index: u32| (word >> index) & (0x7f << (7 * index));
        *input = &input[final_bytes.trailing_zeros() as usize / 8 + 1..];
        return Ok((group(0) | group(1) | group(2) | group(3)).into());
    }
    let mut number = 0u64;
    for index in 0..10 {
        let shift = 7 * index;
        let &byte = input.get(index).ok_or("it ends too early")?;
        if shift == 63 && byte > 1 {
            break;
        }
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            *input = &input[index + 1..];
            return Ok(number);
        }
    }
    Err("a number is too long")
}

/// Undoes the zigzag encoding, which keeps small negative numbers short.
#[inline(always)]
pub fn zigzag(number: u64) -> i64 {
    (number >> 1).cast_signed() ^ -(number & 1).cast_signed()
}

/// Appends `input[..length]` as a JSON string. The bytes after it only make that faster. `what` names the string in
/// the error.
#[inline(always)]
pub fn string(
    input: &[u8],
    length: usize,
    what: &str,
    out: &mut Vec<u8>,
) -> Result<(), EncodeError> {
    if json::is_plain_ascii(input, length) {
        out.push(b'"');
        append_prefix(input, length, out);
        out.push(b'"');
    } else {
        json::quote(validate_utf8(&input[..length], what)?, out);
    }
    Ok(())
}

/// Appends a float or double. `shortest` is the same number in its original type, so that the float 0.1 is not
/// written as 0.10000000149.
pub fn float(number: f64, shortest: &impl serde::Serialize, out: &mut Vec<u8>) {
    match number {
        f64::INFINITY => out.extend_from_slice(b"\"Infinity\""),
        f64::NEG_INFINITY => out.extend_from_slice(b"\"-Infinity\""),
        _ if number.is_nan() => out.extend_from_slice(b"\"NaN\""),
        _ => serde_json::to_writer(out, shortest).expect(IN_MEMORY),
    }
}

/// Ends an object or array, replacing its trailing comma.
#[inline]
pub fn close(closer: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(closer);
}
