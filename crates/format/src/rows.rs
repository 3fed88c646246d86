//! The output of one message, which the readers and the mapper add rows to.

use routineload_core::topic::Record;

use crate::{checks::Checks, error::EncodeError, limits::check_output_size};

/// What a document turned out to hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// Any number of rows, which have been written.
    Rows,
    /// A null payload in Kafka Connect's envelope, which is handled like a tombstone.
    Tombstone,
}

/// The rows that one message has produced so far, with everything that a reader needs to add another.
pub struct MessageRows<'a> {
    /// The request body. This message's rows are at its end.
    pub out: &'a mut Vec<u8>,
    /// Where this message's first row starts in `out`.
    pub start: usize,
    pub count: u32,
    pub checks: &'a mut Checks,
    /// The original message, before any decoding.
    pub record: &'a Record<'a>,
    /// The message's key. A key with a schema has been decoded to JSON if the job reads it.
    pub key: Option<&'a [u8]>,
}

impl MessageRows<'_> {
    /// Records that `select` filtered out the message, or one of its rows.
    pub fn mark_unselected(&mut self) {
        self.checks.has_unselected = true;
    }

    /// Whether the message meets the `select` conditions whose paths start with `$$`.
    #[inline]
    pub fn selects_message(&mut self, message: &[u8]) -> Result<bool, EncodeError> {
        let is_selected = self.checks.select.message.matches(message)?;
        self.checks.has_unselected |= !is_selected;
        Ok(is_selected)
    }

    /// Whether a row meets the `select` conditions whose paths start with `$`.
    #[inline]
    pub fn selects_row(&mut self, row: &[u8]) -> Result<bool, EncodeError> {
        let is_selected = self.checks.select.row.matches(row)?;
        self.checks.has_unselected |= !is_selected;
        Ok(is_selected)
    }

    /// Counts a finished row, and enforces the size limit on one message's rows.
    #[inline]
    pub fn count_row(&mut self) -> Result<(), EncodeError> {
        self.count += 1;
        check_output_size(self.out.len() - self.start)
    }
}
