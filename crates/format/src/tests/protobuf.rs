//! Protobuf: its wire format, its well-known types, its schemas and its framings.

use proptest::{collection::vec, prelude::*, sample::select, strategy::Union};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor, prost::encoding::encode_varint};
use routineload_core::{
    Reason,
    config::{
        schema::CreateTable,
        values::LogicalTypes,
        writer_schema::{Framing, SchemaId},
    },
    ddl::SqlType,
};

use super::{
    protobuf_invariants::{ROW, check_data, encoder, plan},
    *,
};

fn varint(number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint(number, &mut bytes);
    bytes
}

fn tagged(field: u32, wire_type: u32, value: &[u8]) -> Vec<u8> {
    [&varint((field << 3 | wire_type).into())[..], value].concat()
}

fn number(field: u32, value: i64) -> Vec<u8> {
    tagged(field, 0, &varint(value.cast_unsigned()))
}

fn delimited(field: u32, value: impl AsRef<[u8]>) -> Vec<u8> {
    let value = value.as_ref();
    tagged(field, 2, &[&varint(value.len() as u64)[..], value].concat())
}

/// One occurrence of a field, as any writer may put it.
fn any_field(field: &FieldDescriptor, depth: u32) -> BoxedStrategy<Vec<u8>> {
    let id = field.number();
    let wrap = move |bytes: Vec<u8>| delimited(id, bytes);
    let (wire_type, value) = match field.kind() {
        Kind::Message(inner) => return any_message(&inner, depth - 1).prop_map(wrap).boxed(),
        Kind::String => {
            return "[ab]?|(?s).{0,40}"
                .prop_map(String::into_bytes)
                .prop_map(wrap)
                .boxed();
        }
        Kind::Bytes => return vec(any::<u8>(), 0..9).prop_map(wrap).boxed(),
        Kind::Fixed32 | Kind::Sfixed32 | Kind::Float => {
            (5, vec(select(&[0, 1, 0x7f, 0x80, 0xff][..]), 4).boxed())
        }
        Kind::Fixed64 | Kind::Sfixed64 | Kind::Double => (1, vec(any::<u8>(), 8).boxed()),
        _ => (
            0,
            (any::<u64>(), 0..64_u32)
                .prop_map(|(bits, shift): (u64, u32)| varint(bits >> shift))
                .boxed(),
        ),
    };
    let single = value
        .clone()
        .prop_map(move |value| tagged(id, wire_type, &value));
    if !field.is_list() {
        return single.boxed();
    }
    prop_oneof![
        single,
        vec(value, 0..4).prop_map(move |values| wrap(values.concat()))
    ]
    .boxed()
}

/// A valid message. Its fields may repeat or be unknown, and are in order half of the time.
fn any_message(of: &MessageDescriptor, depth: u32) -> BoxedStrategy<Vec<u8>> {
    let fields = of
        .fields()
        .filter(|field| depth > 0 || field.kind().as_message().is_none());
    let fields = fields.map(|field| (Just(field.number()), any_field(&field, depth).boxed()));
    let unknown = (Just(77), Just(delimited(77, "?")).boxed());
    let length = if depth > 1 { 12 } else { 5 };
    (
        vec(Union::new(fields.chain([unknown])), 0..length),
        any::<bool>(),
    )
        .prop_map(|(mut fields, is_sorted)| {
            if is_sorted {
                fields.sort_by_key(|(number, _)| *number);
            }
            fields.into_iter().flat_map(|(_, bytes)| bytes).collect()
        })
        .boxed()
}

#[test]
fn every_message_and_every_damaged_one_reads_as_in_prost_reflect() {
    let encoder = std::cell::RefCell::new(encoder());
    let inputs = (
        any_message(&ROW, 3),
        any::<prop::sample::Index>(),
        any::<u8>(),
    );
    proptest!(ProptestConfig::with_cases(ProptestConfig::default().cases * 4), |((mut data, at, byte) in inputs)| {
        let encoder = &mut encoder.borrow_mut();
        prop_assert_eq!(check_data(encoder, &data), [true, true]);
        if !data.is_empty() {
            let at = at.index(data.len());
            let [is_valid, is_accepted] = check_data(encoder, &data[..at]);
            prop_assert_eq!(is_valid, is_accepted);
            data[at] = byte;
            check_data(encoder, &data);
        }
    });
}

#[test]
fn a_map_with_another_wire_type_is_refused_although_prost_reflect_reads_it() {
    assert_eq!(check_data(&mut encoder(), &[0xcc, 1, 0]), [true, false]);
}

fn text(fields: &str) -> String {
    let imports = [
        "google/protobuf/timestamp",
        "google/protobuf/duration",
        "google/protobuf/wrappers",
        "google/type/date",
        "google/type/timeofday",
        "confluent/type/decimal",
    ];
    let imports = imports
        .map(|path| format!("import \"{path}.proto\";"))
        .concat();
    format!("syntax = \"proto3\"; {imports} message A {{ {fields} }}")
}

fn fixed(fields: &str) -> RowPlan {
    plan(&[("a.proto", text(fields).as_bytes())], None)
}

#[test]
fn an_empty_message_is_a_row_of_zeros_and_only_fields_with_presence_are_null() {
    let fields = "int32 a = 1; string b = 2; optional int32 c = 3; A d = 4; repeated bool e = 5; \
                  google.protobuf.Int32Value f = 6; oneof o { int32 g = 7; }";
    assert_eq!(
        Job::new(fixed(fields), None).rows(""),
        [r#"{"a":0,"b":"","c":null,"d":null,"e":[],"f":null,"g":null}"#]
    );
}

#[test]
fn proto2_gives_its_declared_defaults_and_needs_its_required_fields() {
    let text = r#"syntax = "proto2"; message A { required int32 a = 1; optional int32 b = 2;
        optional string c = 3 [default = "x"]; }"#;
    let mut job = Job::new(plan(&[("a.proto", text.as_bytes())], None), None);
    assert_eq!(job.rows(number(1, 5)), [r#"{"a":5,"b":null,"c":"x"}"#]);
    job.rejects(number(2, 5), "required field a");
}

const WELL_KNOWN: &str = r#"google.protobuf.Timestamp a = 1; google.protobuf.Duration b = 2; google.type.Date c = 3;
    google.type.TimeOfDay d = 4; confluent.type.Decimal e = 5 [(confluent.field_meta) = {
        params: [{key: "precision", value: "9"}, {key: "scale", value: "2"}]}];"#;

#[test]
fn well_known_types_become_one_value_unless_the_job_ignores_them() {
    let numbers = |field, values: &[i64]| {
        delimited(
            field,
            (1..)
                .zip(values)
                .flat_map(|(at, &value)| number(at, value))
                .collect::<Vec<_>>(),
        )
    };
    let data = [
        numbers(1, &[-1, 999_999_999]),
        numbers(2, &[-1, -500_000_000]),
        numbers(3, &[2024, 2, 29]),
        numbers(4, &[23, 59, 1]),
        delimited(5, [delimited(1, [0xfb, 0x2e]), number(3, 2)].concat()),
    ];
    let mut job = Job::new(fixed(WELL_KNOWN), None);
    assert_eq!(
        job.rows(data.concat()),
        [
            r#"{"a":"1969-12-31 23:59:59.999999999+00:00","b":"-1.500000000","c":"2024-02-29","d":"23:59:01","e":"-12.34"}"#
        ]
    );
    job.rejects(numbers(1, &[i64::MAX]), "the column a would get");
    job.rejects(numbers(1, &[0, -1]), "the column a would get");
    job.rejects(numbers(3, &[2023, 2, 29]), "no whole date");

    let mut plan = fixed("google.protobuf.Timestamp a = 1;");
    plan.values.logical_types = Some(LogicalTypes::Ignore);
    assert_eq!(
        Job::new(plan, None).rows(numbers(1, &[7])),
        [r#"{"a":{"seconds":7,"nanos":0}}"#]
    );
}

#[test]
fn a_new_table_gets_a_column_for_each_field_in_the_order_of_the_file() {
    let mut plan = fixed(&format!(
        "uint64 z = 9; {WELL_KNOWN} repeated sint32 f = 6; map<string, A> g = 7;"
    ));
    plan.create_table = Some(CreateTable::default());
    let mut encoder = Encoder::for_missing_table(&plan)
        .unwrap()
        .with_purpose(Purpose::Preview);
    let Err(EncodeError::NeedsTableChange(schema)) = invariants::encode(&mut encoder, &message(""))
    else {
        panic!("the table must be created");
    };
    let types: Vec<_> = schema
        .columns
        .iter()
        .map(|column| column.kind.clone())
        .collect();
    assert_eq!(
        types,
        [
            SqlType::Integer(128),
            SqlType::DateTime(6),
            SqlType::decimal(Some(21), 9),
            SqlType::Date,
            SqlType::Varchar(48),
            SqlType::decimal(Some(9), 2),
            SqlType::array(SqlType::Integer(32)),
            SqlType::Json
        ]
    );
}

#[test]
fn a_field_that_the_schema_lacks_is_an_unknown_field_unless_it_is_reserved() {
    let plan = RowPlan {
        on_new_field: Some(routineload_core::config::rows::OnNewField::Halt),
        ..fixed("int32 a = 1; reserved 2;")
    };
    let mut job = Job::previewing(plan, Some("a"));
    assert_eq!(job.rows(number(2, 1)), [r#"{"a":0}"#]);
    job.halts(number(3, 1), Reason::UnknownField, &["#3"]);
}

#[test]
fn data_that_is_too_deep_or_of_another_type_is_a_bad_row() {
    let mut job = Job::new(fixed("A a = 1; string b = 2;"), None);
    let deep = (0..5000).fold(Vec::new(), |inner, _| delimited(1, inner));
    job.rejects(&deep, "levels deep");
    job.rejects([&delimited(2, "")[..], &deep].concat(), "levels deep");
    job.rejects(number(2, 1), "field 2 has another type");
    job.rejects(delimited(2, [0xff]), "UTF-8");
    job.rejects(
        [0, 0, 0, 0, 1, 0],
        "set format.registry in place of format.schema",
    );
}

#[test]
fn a_schema_that_cannot_be_used_stalls_the_job_and_says_where() {
    let fails = |files: &[(&str, &str)], message, cause: &str| {
        let files: Vec<_> = files
            .iter()
            .map(|&(name, text)| (name, text.as_bytes()))
            .collect();
        let fault = Encoder::new(&plan(&files, message), None).err().unwrap();
        assert_eq!(fault.reason, Reason::SchemaInvalid);
        assert!(fault.message.contains(cause), "{fault}");
    };
    fails(
        &[("a.proto", "message A {\n optional Nope a = 1; }")],
        None,
        "a.proto:2:11",
    );
    fails(
        &[("a.proto", r#"import "shop/b.proto";"#)],
        None,
        "shop/b.proto",
    );
    fails(
        &[("a.proto", "message A {} message B {}")],
        None,
        "the file has [A, B]",
    );
    fails(
        &[("a.proto", "package p; message A {}")],
        Some("A"),
        "the file has [p.A]",
    );
    fails(&[("a.txt", "message A {}")], None, "must end in .proto");
    let chain: Vec<_> = (0..3000)
        .map(|n| (format!("{n}.proto"), format!("import \"{}.proto\";", n + 1)))
        .collect();
    let chain: Vec<_> = chain
        .iter()
        .map(|(name, text)| (&**name, &**text))
        .collect();
    fails(&chain, None, "more than 200 files");
    let deep = format!(
        "import \"confluent/meta.proto\"; option (confluent.file_meta) = {}{};",
        "{a:".repeat(50_000),
        "}".repeat(50_000)
    );
    fails(&[("a.proto", &deep)], None, "a.proto");
}

fn registered(framing: Option<Framing>, id: SchemaId, text: &str) -> Job {
    let plan = RowPlan {
        format: Format::Protobuf(Registry::at("http://registry.invalid".parse().unwrap())),
        framing,
        ..RowPlan::default()
    };
    let mut job = Job::new(plan, None);
    let text = format!("syntax = \"proto3\"; {text}");
    job.0.add_schema(
        id,
        RegisteredSchema::Protobuf(vec![("a.proto".into(), text)]),
    );
    job
}

#[test]
fn message_indexes_count_the_types_that_the_text_declares() {
    let framed = |indexes: &[u8]| [&[0, 0, 0, 0, 1], indexes, &number(1, 5)].concat();
    let nested = "message N { int32 n = 1; } enum E { X = 0; } message O { int32 o = 1; }";
    let text = format!(
        "message A {{ int32 a = 1; map<string, bool> m = 2; {nested} }} message B {{ int32 b = 1; }}"
    );
    let mut job = registered(None, 1.into(), &text);
    assert_eq!(job.rows(framed(&[0])), [r#"{"a":5,"m":{}}"#]);
    assert_eq!(job.rows(framed(&[2, 2])), [r#"{"b":5}"#]);
    assert_eq!(job.rows(framed(&[4, 0, 2])), [r#"{"o":5}"#]);
    for indexes in [&[][..], &[2, 4], &[2, 1], &[1], &[0xfe, 0xff, 0xff, 0x7f]] {
        job.rejects(framed(indexes), "message indexes");
    }

    // The registry prints a schema that it got as a descriptor with its maps spelled out.
    let entry = "message MEntry { option map_entry = true; string key = 1; bool value = 2; }";
    let text = format!("message A {{ int32 a = 1; repeated MEntry m = 2; {entry} {nested} }}");
    let mut job = registered(None, 1.into(), &text);
    assert_eq!(job.rows(framed(&[0])), [r#"{"a":5,"m":{}}"#]);
    assert_eq!(job.rows(framed(&[4, 0, 2])), [r#"{"n":5}"#]);
}

#[test]
fn apicurio_names_the_type_before_the_data_or_else_means_the_first() {
    let text = "message A { int32 a = 1; } message B { int32 b = 1; }";
    let mut job = registered(Some(Framing::Apicurio3), SchemaId::ApicurioContent(9), text);
    let framed = |name: &[u8]| [&[0, 0, 0, 0, 9], name, &number(1, 5)].concat();
    assert_eq!(job.rows(framed(b"\x03\n\x01B")), [r#"{"b":5}"#]);
    assert_eq!(job.rows(framed(b"")), [r#"{"a":5}"#]);
    job.rejects(framed(b"\x03\n\x01C"), "not at the top level");
}

#[test]
fn a_registrys_framing_in_a_json_job_is_named_as_the_cause() {
    let mut job = Job::new(RowPlan::default(), None);
    job.rejects(b"\0\0\0\0\x01{\"a\":1}", "set format.framing: Confluent");
    job.rejects(
        b"\0\0\0\0\0\0\0\0\x01{\"a\":1}",
        "set format.framing: Apicurio2",
    );
    job.rejects(
        b"\0\0\0\0\x01\0\x08\x05",
        "set format.type to Avro or Protobuf",
    );
}

proptest! {
    #[test]
    fn any_data_under_a_schema_with_a_damaged_byte_gives_json_or_an_error(
        at: prop::sample::Index,
        byte in 32..127_u8,
        data in vec(0..48_u8, 0..12),
    ) {
        let mut text = br#"syntax = "proto2"; message A { optional A a = 1; map<int32, E> b = 2;
            oneof o { E c = 3; string d = 4 [default = "x"]; } enum E { X = 0; Y = 1; } }"#.to_vec();
        let at = at.index(text.len());
        text[at] = byte;
        protobuf_invariants::check_schema(&[&text[..], &[0], &data].concat());
    }
}
