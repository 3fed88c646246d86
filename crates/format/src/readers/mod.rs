//! The reader for each message format. Avro and Protobuf are decoded to JSON, and then go through the JSON reader.

mod avro;
mod binary;
mod csv;
mod decoder;
pub mod framing;
mod json;
pub mod protobuf;

pub use self::{
    avro::logical_type as avro_logical_type,
    csv::CsvReader,
    decoder::{Decoder, MessageType, Schema, check_fixed_schema},
    json::JsonReader,
};
