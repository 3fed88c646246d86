//! Decodes Avro straight to JSON text, without building a tree.
//!
//! Each message is read with its writer's schema. Its fields are then matched to columns by name, like those of any
//! JSON message.

mod schema;

use routineload_core::config::{values::OnOutOfRange, writer_schema::SchemaId};

use self::schema::{BytesKind, Type, TypeId};
pub use self::schema::{Schema, logical_type};
use super::binary;
use crate::{
    error::{EncodeError, bad_row},
    json,
    limits::{check_depth, check_output_size},
    logical::{self, Converter, placeholder::Placeholder, unconverted},
    writer::InlineBytes,
};

/// Decodes Avro messages.
pub struct AvroDecoder {
    converter: Converter,
    /// Built for the first schema whose records may hold Debezium's placeholder.
    placeholder: Option<Placeholder>,
}

impl AvroDecoder {
    pub fn new(on_out_of_range: OnOutOfRange) -> Self {
        Self {
            converter: Converter::new(on_out_of_range),
            placeholder: None,
        }
    }

    /// Writes `input` as JSON into the empty `out`. Returns whether it is a record, and whether it has a value that
    /// must not reach a column. `id` names the schema in errors.
    #[inline]
    pub fn decode(
        &mut self,
        schema: &Schema,
        id: Option<SchemaId>,
        input: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(bool, bool), EncodeError> {
        let mut decoder = MessageDecoder {
            schema,
            converter: &mut self.converter,
            input,
            out: std::mem::take(out),
            needs_row_check: false,
        };
        let placeholder = schema
            .may_hold_placeholder
            .then(|| &*self.placeholder.get_or_insert_with(Placeholder::new));
        let root = &schema.types[schema.root];
        let result = if let (Type::Record(fields), Some(placeholder)) = (root, placeholder) {
            decoder.search_record(fields, placeholder)
        } else {
            decoder.needs_row_check = placeholder.is_some();
            decoder.value(schema.root, 0)
        };
        *out = decoder.out;
        result?;
        match decoder.input.len() {
            0 => Ok((matches!(root, Type::Record(_)), decoder.needs_row_check)),
            left => {
                let name = id.map_or("its schema".into(), |id| format!("schema {id}"));
                bad_row(format_args!(
                    "the message has {left} more bytes than {name} describes"
                ))
            }
        }
    }
}

/// The state of decoding one message.
struct MessageDecoder<'a> {
    schema: &'a Schema,
    converter: &'a mut Converter,
    /// The bytes that have not been read yet.
    input: &'a [u8],
    /// The JSON so far. It is owned and not borrowed, so that the compiler can keep its length in a register.
    out: Vec<u8>,
    needs_row_check: bool,
}

#[cold]
fn corrupt<T>(how: &str) -> Result<T, EncodeError> {
    bad_row(format_args!("the Avro data does not fit its schema: {how}"))
}

impl<'a> MessageDecoder<'a> {
    #[inline]
    fn take(&mut self, count: usize) -> Result<&'a [u8], EncodeError> {
        self.input
            .split_off(..count)
            .map_or_else(|| corrupt("it ends too early"), Ok)
    }

    #[inline]
    fn take_array<const N: usize>(&mut self) -> Result<[u8; N], EncodeError> {
        Ok(self.take(N)?.try_into().unwrap_or([0; N]))
    }

    /// Reads an Avro `int` or `long`, which is a zigzag-encoded varint.
    #[inline(always)]
    fn long(&mut self) -> Result<i64, EncodeError> {
        binary::varint(&mut self.input)
            .map(binary::zigzag)
            .or_else(corrupt)
    }

    #[inline(always)]
    fn length(&mut self) -> Result<usize, EncodeError> {
        usize::try_from(self.long()?).or_else(|_| corrupt("a length or index is negative"))
    }

    /// Reads the index of a union's branch or an enum's symbol, and returns that element.
    #[inline]
    fn choice<T>(&mut self, choices: &'a [T]) -> Result<&'a T, EncodeError> {
        choices
            .get(self.length()?)
            .map_or_else(|| corrupt("a union or enum has no such choice"), Ok)
    }

    #[inline(always)]
    fn string(&mut self) -> Result<(), EncodeError> {
        let length = self.length()?;
        let Some(rest) = self.input.get(length..) else {
            return corrupt("it ends too early");
        };
        binary::string(self.input, length, "an Avro string", &mut self.out)?;
        self.input = rest;
        Ok(())
    }

    fn put(&mut self, text: &[u8]) {
        self.out.extend_from_slice(text);
    }

    /// Decodes one value of any type. `depth` counts the records, arrays and maps around the value.
    fn value(&mut self, id: TypeId, depth: u32) -> Result<(), EncodeError> {
        match &self.schema.types[id] {
            Type::Null => self.put(b"null"),
            Type::Boolean => match self.take_array()? {
                [0] => self.put(b"false"),
                [1] => self.put(b"true"),
                _ => return corrupt("a boolean is neither 0 nor 1"),
            },
            Type::Integer(None) => logical::integer(self.long()?, &mut self.out),
            Type::Integer(Some(temporal)) => {
                let count = self.long()?;
                let start = self.out.len();
                self.converter.temporal(*temporal, count, &mut self.out);
                self.note_unconverted(start);
            }
            Type::Logical(underlying, logical) => {
                let start = self.out.len();
                self.value(*underlying, depth)?;
                self.converter.rewrite(logical, start, &mut self.out)?;
                self.note_unconverted(start);
            }
            Type::Float => {
                let number = f32::from_le_bytes(self.take_array()?);
                binary::float(number.into(), &number, &mut self.out);
            }
            Type::Double => {
                let number = f64::from_le_bytes(self.take_array()?);
                binary::float(number, &number, &mut self.out);
            }
            Type::String => self.string()?,
            Type::Bytes(size, kind) => self.bytes(*size, *kind)?,
            Type::Enum(symbols) => {
                let symbol = self.choice(symbols)?;
                self.put(symbol);
            }
            Type::Union(branches) => {
                let branch = *self.choice(branches)?;
                self.value(branch, depth)?;
            }
            Type::Record(fields) => {
                check_depth(depth)?;
                self.out.push(b'{');
                for (member_start, id) in fields {
                    member_start.append_to(&mut self.out);
                    self.item(*id, depth)?;
                }
                binary::close(b'}', &mut self.out);
            }
            Type::Array(items) => self.blocks(*items, false, depth)?,
            Type::Map(values) => self.blocks(*values, true, depth)?,
        }
        Ok(())
    }

    /// Decodes the top-level record, and looks for Debezium's placeholder in each field.
    fn search_record(
        &mut self,
        fields: &[(InlineBytes, TypeId)],
        placeholder: &Placeholder,
    ) -> Result<(), EncodeError> {
        self.out.push(b'{');
        for (member_start, id) in fields {
            member_start.append_to(&mut self.out);
            let start = self.out.len();
            self.item(*id, 0)?;
            self.needs_row_check |= placeholder.is_in(&self.out[start..self.out.len() - 1]);
        }
        binary::close(b'}', &mut self.out);
        Ok(())
    }

    /// Requests the row check if the value that was written at `start` failed to convert.
    #[inline]
    fn note_unconverted(&mut self, start: usize) {
        self.needs_row_check |= unconverted::is(&self.out[start..]);
    }

    /// Decodes a field or an element, and appends a comma. Some values, such as nulls, consume no input, so only the
    /// limit on output bounds the work.
    #[inline(always)]
    fn item(&mut self, mut id: TypeId, depth: u32) -> Result<(), EncodeError> {
        if let Type::Union(branches) = &self.schema.types[id] {
            id = *self.choice(branches)?;
        }
        // The most common types are handled inline, to save a call.
        match &self.schema.types[id] {
            Type::Integer(None) => logical::integer(self.long()?, &mut self.out),
            Type::String => self.string()?,
            _ => self.value(id, depth + 1)?,
        }
        self.out.push(b',');
        check_output_size(self.out.len())
    }

    /// Decodes an array, or a map if `has_keys` is set. Avro writes both as a series of counted blocks.
    fn blocks(&mut self, id: TypeId, has_keys: bool, depth: u32) -> Result<(), EncodeError> {
        check_depth(depth)?;
        self.out.push(if has_keys { b'{' } else { b'[' });
        loop {
            let count = self.long()?;
            if count == 0 {
                binary::close(if has_keys { b'}' } else { b']' }, &mut self.out);
                return Ok(());
            }
            if count < 0 {
                // A negative count is followed by the block's size in bytes, which only readers that skip blocks need.
                self.long()?;
            }
            check_output_size(usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX))?;
            for _ in 0..count.unsigned_abs() {
                if has_keys {
                    self.string()?;
                    self.out.push(b':');
                }
                self.item(id, depth)?;
            }
        }
    }

    /// Decodes `bytes`, or a `fixed` if `size` is set.
    fn bytes(&mut self, size: Option<usize>, kind: BytesKind) -> Result<(), EncodeError> {
        let size = size.map_or_else(|| self.length(), Ok)?;
        let bytes = self.take(size)?;
        let start = self.out.len();
        match kind {
            BytesKind::Decimal(scale) => Converter::decimal(bytes, scale, &mut self.out),
            BytesKind::Opaque => logical::quoted_base64(bytes, &mut self.out),
            BytesKind::Uuid => logical::quoted_uuid(bytes, &mut self.out),
            BytesKind::Text if simdutf8::basic::from_utf8(bytes).is_ok() => {
                json::quote(bytes, &mut self.out);
            }
            BytesKind::Text => unconverted::write(
                "bytes that are not UTF-8, and format.logicalTypes: Ignore loads bytes as text",
                &mut self.out,
            ),
        }
        self.note_unconverted(start);
        Ok(())
    }
}
