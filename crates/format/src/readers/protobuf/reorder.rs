//! Rewrites a message so that its fields are in the order of their numbers, and each has one value or one run of them.
//!
//! Most serializers write that form. But Go's puts the fields of a `oneof` last, and Protobuf allows any order. Where
//! a field comes twice its last value counts, except that messages are merged and lists are joined.

use std::ops::Range;

use super::{
    schema::{Field, Form, Kind, Label, Schema},
    wire::{self, Stop},
};
use crate::limits::{check_depth, check_parts};

/// The width of the lengths that are written here. A varint may be padded, so each can be filled in afterwards.
const LENGTH_BYTES: usize = 5;

/// The buffers for reordering.
#[derive(Default)]
pub struct Reorderer {
    /// The runs of every message that is being written, the innermost last.
    runs: Vec<Run>,
    out: Vec<u8>,
}

/// Adjacent values of one field, with their tags, as a range of the input.
#[derive(Clone, Copy)]
struct Run {
    number: u32,
    start: u32,
    end: u32,
}

impl Run {
    fn of(self, input: &[u8]) -> &[u8] {
        &input[self.start as usize..self.end as usize]
    }
}

impl Reorderer {
    /// Returns `input`, a message of the type at `index`, reordered at every depth.
    pub fn reorder(&mut self, schema: &Schema, index: usize, input: &[u8]) -> Result<&[u8], Stop> {
        self.runs.clear();
        self.out.clear();
        self.find_runs(input, input.len(), 0)?;
        self.write_message(schema, index, input, 0, 0)?;
        Ok(&self.out)
    }

    /// Adds the runs of `body`, which ends at `end` in the input, to those of the message that start at `first`.
    fn find_runs(&mut self, mut body: &[u8], end: usize, first: usize) -> Result<(), Stop> {
        while !body.is_empty() {
            let start = (end - body.len()) as u32;
            let tag = wire::tag(&mut body)?;
            wire::skip(tag, &mut body)?;
            let (number, end) = (tag >> 3, (end - body.len()) as u32);
            match self.runs[first..].last_mut() {
                Some(run) if run.number == number && run.end == start => run.end = end,
                _ => self.runs.push(Run { number, start, end }),
            }
            check_parts(self.runs.len(), "fields that are out of order")?;
        }
        Ok(())
    }

    /// Writes the message whose runs are `self.runs[first..]`, and removes them.
    fn write_message(
        &mut self,
        schema: &Schema,
        index: usize,
        input: &[u8],
        first: usize,
        depth: u32,
    ) -> Result<(), Stop> {
        check_depth(depth)?;
        let message = &schema.messages[index];
        self.drop_replaced_choices(first, |number| message.field(number));
        self.runs[first..].sort_unstable_by_key(|run| (run.number, run.start));
        let (mut at, last) = (first, self.runs.len());
        while at < last {
            let number = self.runs[at].number;
            let count = self.runs[at..last].partition_point(|run| run.number == number);
            match message.field(number) {
                Some(field) if !matches!(message.form, Form::Converted(_)) => {
                    self.write_field(schema, field, input, at..at + count, depth)?;
                }
                _ => self.copy(input, at..at + count),
            }
            at += count;
        }
        self.runs.truncate(first);
        Ok(())
    }

    /// Removes each run of a `oneof` that comes before a run of another of its fields.
    fn drop_replaced_choices<'a>(
        &mut self,
        first: usize,
        field: impl Fn(u32) -> Option<&'a Field>,
    ) {
        // For each `oneof`, the last field, until a run of another one is met.
        let mut chosen: Vec<(i32, Option<u32>)> = Vec::new();
        let mut kept = self.runs.len();
        for at in (first..self.runs.len()).rev() {
            let run = self.runs[at];
            if let Some(field) = field(run.number).filter(|field| field.oneof != 0) {
                let oneof = field.descriptor.field_descriptor_proto().oneof_index();
                match chosen.iter_mut().find(|(known, _)| *known == oneof) {
                    None => chosen.push((oneof, Some(run.number))),
                    Some((_, last)) if *last == Some(run.number) => {}
                    Some((_, last)) => {
                        *last = None;
                        continue;
                    }
                }
            }
            kept -= 1;
            self.runs[kept] = run;
        }
        self.runs.drain(first..kept);
    }

    fn copy(&mut self, input: &[u8], runs: Range<usize>) {
        for run in &self.runs[runs] {
            self.out.extend_from_slice(run.of(input));
        }
    }

    fn write_field(
        &mut self,
        schema: &Schema,
        field: &Field,
        input: &[u8],
        runs: Range<usize>,
        depth: u32,
    ) -> Result<(), Stop> {
        let is_repeated = matches!(field.label, Label::Repeated | Label::Map);
        if is_repeated && !matches!(field.kind, Kind::Message(_)) {
            self.copy(input, runs);
            return Ok(());
        }
        let first = self.runs.len();
        for at in runs.clone() {
            let run = self.runs[at];
            let mut rest = run.of(input);
            while !rest.is_empty() {
                let whole = rest;
                let tag = wire::tag(&mut rest)?;
                if tag != field.tag {
                    return wire::wrong_type(tag);
                }
                let tag_bytes = &whole[..whole.len() - rest.len()];
                let is_last = |rest: &[u8]| at == runs.end - 1 && rest.is_empty();
                let Kind::Message(index) = field.kind else {
                    wire::skip(tag, &mut rest)?;
                    if is_last(rest) {
                        self.out.extend_from_slice(whole);
                    }
                    continue;
                };
                let body = wire::delimited(&mut rest)?;
                self.find_runs(body, run.end as usize - rest.len(), first)?;
                if is_repeated || is_last(rest) {
                    self.out.extend_from_slice(tag_bytes);
                    self.out.extend_from_slice(&[0; LENGTH_BYTES]);
                    let start = self.out.len();
                    self.write_message(schema, index, input, first, depth + 1)?;
                    self.fill_in_length(start);
                }
            }
        }
        Ok(())
    }

    /// Writes the length of `self.out[start..]` into the bytes before it.
    fn fill_in_length(&mut self, start: usize) {
        let length = self.out.len() - start;
        for (index, byte) in self.out[start - LENGTH_BYTES..start].iter_mut().enumerate() {
            let has_more = index < LENGTH_BYTES - 1;
            *byte = (length >> (7 * index)) as u8 & 0x7f | u8::from(has_more) << 7;
        }
    }
}
