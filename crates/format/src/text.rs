//! UTF-8 validation and trimming of a message's text.

use crate::{
    error::{EncodeError, bad_row},
    limits::check_input_size,
};

/// The UTF-8 byte order mark.
pub const BOM: &[u8] = b"\xef\xbb\xbf";

/// Strips the byte order mark and the surrounding whitespace from a JSON document.
#[inline]
pub fn trim(text: &[u8]) -> &[u8] {
    text.strip_prefix(BOM).unwrap_or(text).trim_ascii()
}

/// Returns `bytes` if they are valid UTF-8 and within the size limit. `what` names them in the error.
#[inline(always)]
pub fn validate_utf8<'a>(bytes: &'a [u8], what: &str) -> Result<&'a [u8], EncodeError> {
    check_input_size(bytes, what)?;
    if bytes.is_ascii() {
        return Ok(bytes);
    }
    validate_non_ascii(bytes, what)
}

fn validate_non_ascii<'a>(bytes: &'a [u8], what: &str) -> Result<&'a [u8], EncodeError> {
    match simdutf8::compat::from_utf8(bytes) {
        Ok(_) => Ok(bytes),
        Err(_) if matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) => {
            bad_row(format_args!("{what} is UTF-16, and must be UTF-8"))
        }
        Err(error) => bad_row(format_args!(
            "{what} is not UTF-8 at byte {}",
            error.valid_up_to() + 1
        )),
    }
}
