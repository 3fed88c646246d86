//! Compares the Protobuf decoder with `prost-reflect`. The property tests and a fuzz target both use this.
//!
//! The fuzz crate includes this file by path, so it may use only this crate's public API.

use std::sync::{Arc, LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use prost_reflect::{
    DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor,
    ReflectMessage, Value as Field,
    prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use protox::{
    Compiler,
    file::{ChainFileResolver, File, FileResolver, GoogleFileResolver},
};
use routineload_core::{
    config::{
        rows::{Format, RowPlan},
        writer_schema::{FixedSchema, Language},
    },
    topic::OwnedRecord,
};
use serde_json::{Map, Value, json};

use crate::{EncodeError, Encoder};

const EVERY_TYPE: &str = r#"syntax = "proto3";
    import "google/protobuf/struct.proto";
    import "google/protobuf/wrappers.proto";
    enum Color { NONE = 0; RED = 1; BLUE = 7; BELOW = -1; }
    message Row {
        int32 a = 1; int64 b = 2; uint32 c = 3; uint64 d = 4; sint32 e = 5; sint64 f = 6;
        fixed32 g = 7; fixed64 h = 8; sfixed32 i = 9; sfixed64 j = 10; float k = 11; double l = 12;
        bool m = 13; string n = 14; bytes o = 15; Color p = 17; Row inner = 18; optional int32 maybe = 19;
        repeated sint32 numbers = 20; repeated double reals = 21 [packed = false]; repeated string texts = 22;
        repeated Row rows = 23; repeated Color colors = 24;
        map<string, int32> counts = 25; map<sint64, Row> by_number = 26; map<bool, Color> by_flag = 27;
        oneof choice { string word = 16; Row chosen = 28; bool flag = 31; }
        oneof other { int32 left = 29; bytes right = 30; }
        google.protobuf.StringValue wrapped = 32; google.protobuf.Struct free = 33; int32 far = 100000;
    }"#;

/// The type that [`check_data`] reads.
pub static ROW: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    struct Own;
    impl FileResolver for Own {
        fn open_file(&self, name: &str) -> Result<File, protox::Error> {
            File::from_source(name, EVERY_TYPE)
        }
    }
    let mut files = ChainFileResolver::new();
    files.add(GoogleFileResolver::new());
    files.add(Own);
    let mut compiler = Compiler::with_file_resolver(files);
    let pool: DescriptorPool = compiler.open_file("row.proto").unwrap().descriptor_pool();
    pool.get_message_by_name("Row").unwrap()
});

/// A job whose schema is the first of `files`.
pub fn plan(files: &[(&str, &[u8])], message: Option<&str>) -> RowPlan {
    let owned = files.iter().map(|&(name, text)| (name.into(), text.into()));
    RowPlan {
        format: Format::Fixed(FixedSchema {
            language: Language::Protobuf,
            config_map: "schemas".into(),
            key: files[0].0.into(),
            message: message.map(Into::into),
            files: Some(Arc::new(owned.collect())),
        }),
        ..RowPlan::default()
    }
}

/// An encoder for [`ROW`].
pub fn encoder() -> Encoder {
    Encoder::new(&plan(&[("row.proto", EVERY_TYPE.as_bytes())], None), None).unwrap()
}

/// The row that `data` gives, or the reason why it is bad.
fn decode(encoder: &mut Encoder, data: &[u8]) -> Result<Vec<u8>, String> {
    let record = OwnedRecord {
        value: Some(data.into()),
        ..OwnedRecord::default()
    };
    let mut row = Vec::new();
    match encoder.encode(&record.as_record(), &mut row) {
        Ok(_) => Ok(row),
        Err(EncodeError::BadRow(why)) if !why.contains("invalid JSON") => Err(why),
        Err(other) => panic!("{other:?}"),
    }
}

/// Asserts that data which `prost-reflect` reads gives the same row, unless it has a group or is past a limit.
/// Returns whether that crate and the encoder accepted it.
pub fn check_data(encoder: &mut Encoder, data: &[u8]) -> [bool; 2] {
    let expected = DynamicMessage::decode(ROW.clone(), data);
    let row = decode(encoder, data);
    match (&expected, &row) {
        (Ok(expected), Ok(row)) => {
            assert_eq!(
                serde_json::from_slice::<Value>(row).unwrap(),
                message_json(expected)
            );
        }
        (Ok(_), Err(why)) => {
            let causes = ["is a group", "levels deep", "would get"];
            assert!(
                causes.iter().any(|cause| why.contains(cause)) || has_mistyped_map(&ROW, data),
                "{why}"
            );
        }
        // A value that a later one replaces need not be valid here.
        (Err(_), _) => {}
    }
    [expected.is_ok(), row.is_ok()]
}

/// Whether a map's tag has the wrong wire type, which `prost-reflect` does not check. It must have read `data`.
fn has_mistyped_map(message: &MessageDescriptor, mut data: &[u8]) -> bool {
    while let Ok((number, wire_type)) = decode_key(&mut data) {
        let (field, mut value) = (message.get_field(number), data);
        if field.as_ref().is_some_and(FieldDescriptor::is_map)
            && wire_type != WireType::LengthDelimited
        {
            return true;
        }
        skip_field(wire_type, number, &mut data, DecodeContext::default()).unwrap();
        if let Some(Kind::Message(inner)) = field.map(|field| field.kind()) {
            let length = decode_varint(&mut value).unwrap() as usize;
            if has_mistyped_map(&inner, &value[..length]) {
                return true;
            }
        }
    }
    false
}

/// Compiles the text before the first zero byte as a schema, and decodes the rest with it.
pub fn check_schema(bytes: &[u8]) {
    let mut parts = bytes.splitn(2, |&byte| byte == 0);
    let [text, data] = [(); 2].map(|()| parts.next().unwrap_or_default());
    if let Ok(mut encoder) = Encoder::new(&plan(&[("a.proto", text)], Some("A")), None)
        && let Ok(row @ [_, ..]) = decode(&mut encoder, data).as_deref()
    {
        serde_json::from_slice::<serde::de::IgnoredAny>(row).unwrap();
    }
}

fn message_json(message: &DynamicMessage) -> Value {
    let descriptor = message.descriptor();
    let mut fields = descriptor.fields().map(|field| {
        let is_null = field.supports_presence() && !message.has_field(&field);
        let value = (!is_null).then(|| value_json(&message.get_field(&field), &field.kind()));
        (field.name().to_owned(), value)
    });
    if descriptor.package_name() == "google.protobuf" {
        return fields.find_map(|(_, value)| value).unwrap_or_default();
    }
    let unknown = message
        .unknown_fields()
        .map(|field| (format!("#{}", field.number()), None));
    let members = fields
        .chain(unknown)
        .map(|(name, value)| (name, value.unwrap_or_default()));
    Value::Object(members.collect())
}

fn value_json(value: &Field, kind: &Kind) -> Value {
    let float = |number: f64, text: serde_json::Result<String>| match number {
        f64::INFINITY => json!("Infinity"),
        f64::NEG_INFINITY => json!("-Infinity"),
        _ if number.is_nan() => json!("NaN"),
        _ => text.unwrap().parse().unwrap(),
    };
    match value {
        Field::Bool(flag) => json!(flag),
        Field::I32(number) => json!(number),
        Field::I64(number) => json!(number),
        Field::U32(number) => json!(number),
        Field::U64(number) => json!(number),
        Field::F32(number) => float((*number).into(), serde_json::to_string(number)),
        Field::F64(number) => float(*number, serde_json::to_string(number)),
        Field::String(text) => json!(text),
        Field::Bytes(bytes) => json!(BASE64_STANDARD.encode(bytes)),
        Field::EnumNumber(number) => match kind.as_enum().unwrap().get_value(*number) {
            Some(named) if named.name() == "NULL_VALUE" => Value::Null,
            Some(named) => json!(named.name()),
            None => json!(number),
        },
        Field::Message(message) => message_json(message),
        Field::List(items) => items.iter().map(|item| value_json(item, kind)).collect(),
        Field::Map(entries) => {
            let kind = kind.as_message().unwrap().map_entry_value_field().kind();
            let member = |(key, value): (&MapKey, _)| {
                let key = match value_json(&key.clone().into(), &kind) {
                    Value::String(text) => text,
                    other => other.to_string(),
                };
                (key, value_json(value, &kind))
            };
            Value::Object(entries.iter().map(member).collect::<Map<_, _>>())
        }
    }
}
