//! The size limits on one message and on its rows, which bound the loader's memory.

use routineload_core::config::{
    path::MAX_DEPTH,
    rows::{MAX_MESSAGE_BYTES, MAX_ROWS_BYTES},
};

use crate::error::{EncodeError, bad_row};

/// The most parts of one Protobuf message whose positions are kept at once.
const MAX_PARTS: usize = 1_000_000;

/// Rejects a message with too many parts to keep track of. `what` names them in the error.
#[inline]
pub fn check_parts(count: usize, what: &str) -> Result<(), EncodeError> {
    if count > MAX_PARTS {
        return bad_row(format_args!("the message has more than {MAX_PARTS} {what}"));
    }
    Ok(())
}

/// Rejects an object or array that would be inside `depth` others, if that is too deep.
#[inline]
pub fn check_depth(depth: u32) -> Result<(), EncodeError> {
    if depth >= MAX_DEPTH {
        return bad_row(format_args!(
            "the message is nested more than {MAX_DEPTH} levels deep"
        ));
    }
    Ok(())
}

/// Rejects a message whose output has grown past the limit. A small message can expand to many large rows.
#[inline]
pub fn check_output_size(bytes: usize) -> Result<(), EncodeError> {
    if bytes > MAX_ROWS_BYTES {
        return bad_row(format_args!(
            "the message's rows come to more than {} MiB",
            MAX_ROWS_BYTES >> 20
        ));
    }
    Ok(())
}

/// Rejects input that is larger than the message size limit. `what` names the input in the error.
#[inline]
pub fn check_input_size(bytes: &[u8], what: &str) -> Result<(), EncodeError> {
    if bytes.len() > MAX_MESSAGE_BYTES {
        return bad_row(format_args!(
            "{what} has {} bytes, and the limit is {} MiB",
            bytes.len(),
            MAX_MESSAGE_BYTES >> 20
        ));
    }
    Ok(())
}
