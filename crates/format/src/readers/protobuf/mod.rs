//! Decodes Protobuf straight to JSON text, without building a message.
//!
//! The decoder walks a type's fields and the data side by side, both in the order of the field numbers. So every
//! message of a type gives the same keys in the same order, with a zero or a null for what was not written. Data in
//! another order goes through [`reorder`] first.

mod built_in;
mod compile;
mod declared;
mod reorder;
mod schema;
mod well_known;
mod wire;

use std::{io::Write, ops::Range};

use routineload_core::config::values::OnOutOfRange;

use self::{reorder::Reorderer, schema::Message, wire::Stop};
pub use self::{
    schema::{Field, Form, Kind, Label, Schema},
    well_known::Converted,
};
use super::binary;
use crate::{
    error::{EncodeError, IN_MEMORY, bad_row},
    limits::{check_depth, check_output_size, check_parts},
    logical::{self, Converter, unconverted},
};

/// Stands for the tag after a message's last field. Its number is above every field's.
const END: u64 = u64::MAX;

/// Decodes Protobuf messages.
pub struct ProtobufDecoder {
    converter: Converter,
    reorderer: Reorderer,
    entries: Vec<Entry>,
}

/// Where a map's entry is in the output: its key, and its end.
type Entry = (Range<u32>, u32);

impl ProtobufDecoder {
    pub fn new(on_out_of_range: OnOutOfRange) -> Self {
        Self {
            converter: Converter::new(on_out_of_range),
            reorderer: Reorderer::default(),
            entries: Vec::new(),
        }
    }

    /// Writes `data`, a message of the type at `index`, as JSON into the empty `out`. Returns whether it is an object
    /// with just its type's fields, and whether a conversion failed.
    #[inline]
    pub fn decode(
        &mut self,
        schema: &Schema,
        index: usize,
        data: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(bool, bool), EncodeError> {
        let message = &schema.messages[index];
        let mut pass = |input, is_reordered| {
            out.clear();
            self.entries.clear();
            let mut decoder = MessageDecoder {
                schema,
                converter: &self.converter,
                entries: &mut self.entries,
                input,
                out: std::mem::take(out),
                is_reordered,
                has_unknown_field: false,
                needs_row_check: false,
            };
            let result = decoder.message(message, 0, 0);
            *out = decoder.out;
            let has_usual_keys = message.form == Form::Object && !decoder.has_unknown_field;
            result.map(|()| (has_usual_keys, decoder.needs_row_check))
        };
        let result = match pass(data, false) {
            Err(Stop::OutOfOrder) => {
                let reordered = self.reorderer.reorder(schema, index, data);
                reordered.and_then(|data| pass(data, true))
            }
            result => result,
        };
        result.or_else(|stop| match stop {
            Stop::Error(error) => Err(*error),
            Stop::OutOfOrder => bad_row("the Protobuf data is out of order after it was sorted"),
        })
    }
}

/// The state of decoding one message.
///
/// `input` is all that is left of the data, and not only of the nested message that is being read, because strings are
/// faster to copy if bytes follow them. Each method is told where its message ends, as the length of `input` there.
struct MessageDecoder<'a> {
    schema: &'a Schema,
    converter: &'a Converter,
    /// The entries of every map that is being written, the innermost last.
    entries: &'a mut Vec<Entry>,
    input: &'a [u8],
    /// The JSON so far. It is owned and not borrowed, so that the compiler can keep its length in a register.
    out: Vec<u8>,
    is_reordered: bool,
    has_unknown_field: bool,
    needs_row_check: bool,
}

impl MessageDecoder<'_> {
    /// Reads the next tag of the message that ends at `end`, or returns [`END`].
    #[inline(always)]
    fn next_tag(&mut self, end: usize) -> Result<u64, Stop> {
        match self.input.len().cmp(&end) {
            std::cmp::Ordering::Greater => Ok(wire::tag(&mut self.input)?.into()),
            std::cmp::Ordering::Equal => Ok(END),
            std::cmp::Ordering::Less => wire::corrupt("a field is longer than its message"),
        }
    }

    /// Reads a length, and returns where the value ends.
    #[inline(always)]
    fn end_of_value(&mut self) -> Result<usize, Stop> {
        let length = wire::length(&mut self.input)?;
        Ok(self.input.len() - length)
    }

    /// Decodes a message. `depth` counts the messages, lists and maps around it.
    fn message(&mut self, message: &Message, end: usize, depth: u32) -> Result<(), Stop> {
        let start = self.out.len();
        match message.form {
            Form::Object => {
                self.out.push(b'{');
                self.fields(message, end, depth)?;
                binary::close(b'}', &mut self.out);
            }
            Form::Unwrapped => {
                self.fields(message, end, depth)?;
                if self.out.len() == start {
                    self.out.extend_from_slice(b"null");
                } else {
                    self.out.pop();
                }
            }
            Form::Converted(converted) => {
                let (data, rest) = self.input.split_at(self.input.len() - end);
                self.input = rest;
                converted.write(data, self.converter, &mut self.out)?;
                self.needs_row_check |= unconverted::is(&self.out[start..]);
            }
            Form::MapEntry => return wire::corrupt("a map's entry is outside its map"),
        }
        Ok(check_output_size(self.out.len())?)
    }

    /// Decodes a message's fields, with a comma after each.
    fn fields(&mut self, message: &Message, end: usize, depth: u32) -> Result<(), Stop> {
        check_depth(depth)?;
        let mut oneofs = 0;
        let mut tag = self.next_tag(end)?;
        for field in &message.fields {
            let number = u64::from(field.number);
            if tag >> 3 < number {
                tag = self.unknown_fields(message, tag, number, end)?;
            }
            if tag >> 3 > number {
                if field.label == Label::Required {
                    return self.lacks_required(field);
                }
                field.absent.append_to(&mut self.out);
                continue;
            }
            field.start.append_to(&mut self.out);
            tag = match field.label {
                Label::Repeated => self.list(field, tag, end, depth + 1)?,
                Label::Map => self.map(field, tag, end, depth + 1)?,
                _ if tag != u64::from(field.tag) => return wire::wrong_type(tag as u32),
                // More than 64 `oneof`s share their bits, so only reordering can tell.
                _ if oneofs & field.oneof != 0 && !self.is_reordered => {
                    return Err(Stop::OutOfOrder);
                }
                _ => {
                    oneofs |= field.oneof;
                    self.value(field.kind, depth)?;
                    self.next_tag(end)?
                }
            };
            self.out.push(b',');
        }
        if tag != END {
            self.unknown_fields(message, tag, END >> 3, end)?;
        }
        Ok(())
    }

    #[cold]
    fn lacks_required(&self, field: &Field) -> Result<(), Stop> {
        if !self.is_reordered {
            return Err(Stop::OutOfOrder);
        }
        let name = field.descriptor.name();
        wire::corrupt(format_args!("it lacks the required field {name}"))
    }

    /// Passes over the fields from `tag` on whose numbers are below `limit`, and returns the next tag.
    ///
    /// A field that the schema lacks becomes the key `#NUMBER`, so that it is reported like any key without a column.
    #[cold]
    fn unknown_fields(
        &mut self,
        message: &Message,
        mut tag: u64,
        limit: u64,
        end: usize,
    ) -> Result<u64, Stop> {
        let mut last = 0;
        while tag >> 3 < limit {
            let number = (tag >> 3) as u32;
            if message.field(number).is_some() {
                return Err(Stop::OutOfOrder);
            }
            wire::skip(tag as u32, &mut self.input)?;
            let is_reserved = message.reserved.iter().any(|range| range.contains(&number));
            if message.form == Form::Object && number != last && !is_reserved {
                write!(self.out, "\"#{number}\":null,").expect(IN_MEMORY);
                check_output_size(self.out.len())?;
                self.has_unknown_field = true;
            }
            last = number;
            tag = self.next_tag(end)?;
        }
        Ok(tag)
    }

    /// Decodes one value, whose tag has been read.
    #[inline(always)]
    fn value(&mut self, kind: Kind, depth: u32) -> Result<(), Stop> {
        let (input, out) = (&mut self.input, &mut self.out);
        let integer = match kind {
            Kind::Int32 => (wire::varint(input)? as i32).into(),
            Kind::Int64 => wire::varint(input)?.cast_signed(),
            Kind::String => {
                let length = wire::length(input)?;
                binary::string(input, length, "a Protobuf string", out)?;
                *input = &input[length..];
                return Ok(());
            }
            _ => return self.other_value(kind, depth),
        };
        logical::integer(integer, out);
        Ok(())
    }

    /// Decodes a value of the types that are less common, or that take longer than a call.
    fn other_value(&mut self, kind: Kind, depth: u32) -> Result<(), Stop> {
        let (input, out) = (&mut self.input, &mut self.out);
        let unsigned = |number: u64, out: &mut Vec<u8>| match i64::try_from(number) {
            Ok(number) => logical::integer(number, out),
            Err(_) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        };
        match kind {
            Kind::Int32 | Kind::Int64 | Kind::String => return self.value(kind, depth),
            Kind::Uint32 => unsigned(wire::varint(input)? & 0xffff_ffff, out),
            Kind::Uint64 => unsigned(wire::varint(input)?, out),
            Kind::Sint32 => {
                logical::integer(binary::zigzag(wire::varint(input)? & 0xffff_ffff), out);
            }
            Kind::Sint64 => logical::integer(binary::zigzag(wire::varint(input)?), out),
            Kind::Fixed32 => unsigned(u32::from_le_bytes(wire::fixed(input)?).into(), out),
            Kind::Fixed64 => unsigned(u64::from_le_bytes(wire::fixed(input)?), out),
            Kind::Sfixed32 => logical::integer(i32::from_le_bytes(wire::fixed(input)?).into(), out),
            Kind::Sfixed64 => logical::integer(i64::from_le_bytes(wire::fixed(input)?), out),
            Kind::Float => {
                let number = f32::from_le_bytes(wire::fixed(input)?);
                binary::float(number.into(), &number, out);
            }
            Kind::Double => {
                let number = f64::from_le_bytes(wire::fixed(input)?);
                binary::float(number, &number, out);
            }
            Kind::Bool if wire::varint(input)? == 0 => out.extend_from_slice(b"false"),
            Kind::Bool => out.extend_from_slice(b"true"),
            Kind::Bytes => logical::quoted_base64(wire::delimited(input)?, out),
            Kind::Enum(index) => {
                schema::write_enum(&self.schema.enums[index], wire::varint(input)? as i32, out);
            }
            Kind::Message(index) => {
                let end = self.end_of_value()?;
                self.message(&self.schema.messages[index], end, depth + 1)?;
            }
        }
        Ok(())
    }

    /// Decodes a repeated field, and returns the next tag. Numbers may be packed or not, whatever the schema says.
    fn list(&mut self, field: &Field, mut tag: u64, end: usize, depth: u32) -> Result<u64, Stop> {
        check_depth(depth)?;
        self.out.push(b'[');
        while tag >> 3 == u64::from(field.number) {
            if tag == u64::from(field.tag) {
                self.element(field.kind, depth)?;
            } else if tag & 7 == u64::from(wire::DELIMITED) {
                let packed_end = self.end_of_value()?;
                while self.input.len() > packed_end {
                    self.element(field.kind, depth)?;
                }
                if self.input.len() < packed_end {
                    return wire::corrupt("a number is longer than its list");
                }
            } else {
                return wire::wrong_type(tag as u32);
            }
            tag = self.next_tag(end)?;
        }
        binary::close(b']', &mut self.out);
        Ok(tag)
    }

    #[inline]
    fn element(&mut self, kind: Kind, depth: u32) -> Result<(), Stop> {
        self.value(kind, depth)?;
        self.out.push(b',');
        Ok(check_output_size(self.out.len())?)
    }

    /// Decodes a map as an object, and returns the next tag.
    fn map(&mut self, field: &Field, mut tag: u64, end: usize, depth: u32) -> Result<u64, Stop> {
        check_depth(depth)?;
        let Kind::Message(index) = field.kind else {
            unreachable!("a map's entries are messages");
        };
        let first = self.entries.len();
        self.out.push(b'{');
        while tag >> 3 == u64::from(field.number) {
            if tag != u64::from(field.tag) {
                return wire::wrong_type(tag as u32);
            }
            let entry_end = self.end_of_value()?;
            self.entry(&self.schema.messages[index], entry_end, depth)?;
            check_parts(self.entries.len(), "entries in its maps")?;
            tag = self.next_tag(end)?;
        }
        self.drop_repeated_keys(first);
        self.entries.truncate(first);
        binary::close(b'}', &mut self.out);
        Ok(tag)
    }

    /// Decodes a map's entry as `"key":value,`.
    fn entry(&mut self, entry: &Message, end: usize, depth: u32) -> Result<(), Stop> {
        let start = self.out.len();
        let mut key = 0..0;
        let mut tag = self.next_tag(end)?;
        for field in &entry.fields {
            if tag == u64::from(field.tag) {
                self.element(field.kind, depth)?;
                tag = self.next_tag(end)?;
            } else if tag >> 3 == u64::from(field.number) {
                return wire::wrong_type(tag as u32);
            } else if let Kind::Message(index) = field.kind {
                self.message(&self.schema.messages[index], self.input.len(), depth + 1)?;
                self.out.push(b',');
            } else {
                field.absent.append_to(&mut self.out);
            }
            if field.number == 1 {
                self.out.pop();
                if self.out[start] != b'"' {
                    self.out.insert(start, b'"');
                    self.out.push(b'"');
                }
                key = start as u32..self.out.len() as u32;
                self.out.push(b':');
            }
        }
        if tag != END {
            self.unknown_fields(entry, tag, END >> 3, end)?;
        }
        self.entries.push((key, self.out.len() as u32));
        Ok(check_output_size(self.out.len())?)
    }

    /// Keeps only the last entry for each key, in the map whose entries are `self.entries[first..]`.
    fn drop_repeated_keys(&mut self, first: usize) {
        let (entries, out) = (&mut self.entries[first..], &mut self.out);
        let Some(mut kept) = entries.first().map(|(key, _)| key.start as usize) else {
            return;
        };
        let text = |key: &Range<u32>| &out[key.start as usize..key.end as usize];
        entries.sort_unstable_by_key(|(key, end)| (text(key), *end));
        let mut has_repeated = false;
        for at in 1..entries.len() {
            if text(&entries[at - 1].0) == text(&entries[at].0) {
                entries[at - 1].1 = entries[at - 1].0.start;
                has_repeated = true;
            }
        }
        if has_repeated {
            entries.sort_unstable_by_key(|(key, _)| key.start);
            for (key, end) in entries {
                out.copy_within(key.start as usize..*end as usize, kept);
                kept += (*end - key.start) as usize;
            }
            out.truncate(kept);
        }
    }
}
