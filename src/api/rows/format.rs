//! `spec.format`: how a message is encoded.

use routineload_core::{
    Fault,
    config::{self, values, writer_schema::Language},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Path, invalid, parse,
    writer_schema::{FixedSchema, Framing, Registry},
};
use crate::api::rules;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rules::rule(
        "self.type == 'Csv' || !(has(self.separator) || has(self.enclose) || has(self.escape) || has(self.emptyAsNull))",
        "separator, enclose, escape and emptyAsNull are for type Csv only",
    ),
    rules::rule(
        "self.type != 'Csv' || !(has(self.roots) || has(self.outerArray) || has(self.envelope) || has(self.onMissingField) || has(self.numbersAsText))",
        "roots, outerArray, envelope, onMissingField and numbersAsText are not for type Csv",
    ),
    rules::rule("has(self.escape) || !has(self.escapeProtects)", "escapeProtects needs escape"),
    rules::rule(
        "self.type != 'Csv' || !(has(self.logicalTypes) || has(self.onOutOfRange))",
        "logicalTypes and onOutOfRange are not for type Csv",
    ),
    rules::rule(
        "(self.type == 'Avro' || self.type == 'Protobuf') == (has(self.registry) || has(self.schema))",
        "types Avro and Protobuf need a registry or a schema, and no other type takes one",
    ),
    rules::rule("!has(self.registry) || !has(self.schema)", "set registry or schema, not both"),
    rules::rule(
        "!has(self.framing) || self.type == 'Json' || has(self.registry)",
        "framing is for type Json, and for messages whose schema is in a registry",
    ),
    rules::rule(
        "!has(self.schema) || !has(self.schema.message) || self.type == 'Protobuf'",
        "schema.message is for type Protobuf only",
    ),
    rules::rule(
        "!has(self.envelope) || !(has(self.roots) || has(self.outerArray))",
        "an envelope says where its rows are, so it takes no roots or outerArray",
    ),
]))]
pub struct Format {
    /// Json (one or more documents in each message), Csv (one row on each line), Avro or Protobuf.
    #[serde(default, rename = "type")]
    pub kind: FormatType,

    /// Csv: the text between fields. A tab if unset. As in Routine Load, `\t` is a tab too, and
    /// `\x01` gives bytes in hex.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 50), extend("x-kubernetes-validations" = [rules::matches(
        r"[^\r\n]*",
        "must not hold a line break",
    )]))]
    pub separator: Option<String>,

    /// Csv: the character around a field that holds a separator or a line break. Within the
    /// field it is doubled, or follows `escape`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enclose: Option<Mark>,

    /// Csv: the character that makes the next one part of the field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escape: Option<Mark>,

    /// Csv: where `escape` keeps a separator from ending its field: Anywhere (if unset), or only
    /// InQuotes, as in Doris's Routine Load.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escape_protects: Option<EscapeProtects>,

    /// Csv: whether an empty field without quotes is null. `\N` always is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub empty_as_null: Option<bool>,

    /// Paths to the rows inside a message, such as `$.data`. Each one that the message has gives
    /// rows; a message with none is a bad row. If unset, the message itself is the row.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "set"))]
    pub roots: Vec<Path>,

    /// Whether an array in a row's place gives one row for each element.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outer_array: Option<bool>,

    /// Reads messages as the change events of Debezium, Canal, Maxwell or GoldenGate (Ogg), or as
    /// the rows that Debezium has flattened, and applies their inserts, updates and deletes to a
    /// unique-key table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub envelope: Option<Envelope>,

    /// Full says that a delete event holds the whole row, as with REPLICA IDENTITY FULL in PostgreSQL.
    /// deletes: Mark needs it for PostgreSQL and for DebeziumFlattened, where no event shows that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before_images: Option<BeforeImages>,
    /// What a field in `columns` becomes in a row that lacks it: the column's default
    /// (UseDefault, if unset), null (UseNull), or a bad row (Fail). StarRocks has no UseDefault,
    /// and gives null if unset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_missing_field: Option<OnMissingField>,

    /// Whether the warehouse reads JSON numbers as text. True if unset. With false, Routine Load's
    /// default, some releases take them as doubles and lose digits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numbers_as_text: Option<bool>,

    /// Convert turns what a schema marks as dates, times, decimals and bits into values that a
    /// column reads. Ignore loads the numbers as they are and Avro's bytes as text, as StarRocks's
    /// Routine Load does. If unset, Avro, Protobuf and Debezium events are converted, and other JSON is not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logical_types: Option<LogicalTypes>,

    /// What a date outside the years 0 to 9999, such as PostgreSQL's `infinity`, becomes in Avro,
    /// Protobuf or a Debezium event: a bad row (Fail, if unset), null (UseNull), or 0001-01-01 or
    /// 9999-12-31 (Clamp). The last two also load null for a number that is NaN or infinite.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_out_of_range: Option<OnOutOfRange>,

    /// Avro and Protobuf: the schema registry, for messages that name their schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub registry: Option<Registry>,

    /// Avro and Protobuf: the one schema of messages that name none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<FixedSchema>,

    /// Whose serializers put a schema's id before each message, or in its headers: Confluent's,
    /// or those of Apicurio 2 or 3. If unset, it is Confluent with a registry, and Json has no id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub framing: Option<Framing>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FormatType {
    #[default]
    Json,
    Csv,
    Avro,
    Protobuf,
}

// One ASCII character: CSV's quote or escape character.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mark(
    #[schemars(length(min = 1, max = 1), extend("x-kubernetes-validations" = [rules::matches(
        r"[\x00-\x09\x0b\x0c\x0e-\x7f]",
        "must be one ASCII character, and no line break",
    )]))]
    pub String,
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EscapeProtects {
    Anywhere,
    InQuotes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LogicalTypes {
    Convert,
    Ignore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnOutOfRange {
    Fail,
    UseNull,
    Clamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Envelope {
    Debezium,
    Canal,
    Maxwell,
    Ogg,
    DebeziumFlattened,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BeforeImages {
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnMissingField {
    UseDefault,
    UseNull,
    Fail,
}

impl Format {
    /// Validates `spec.format`, and sets the parts of `plan` that come from it.
    pub(super) fn add_to(&self, plan: &mut config::rows::RowPlan) -> Result<(), Fault> {
        plan.format = match (self.kind, &self.registry, &self.schema) {
            (FormatType::Json, ..) => config::rows::Format::Json,
            (FormatType::Csv, ..) => config::rows::Format::Csv(self.csv()?),
            (FormatType::Avro, Some(registry), _) => config::rows::Format::Avro(registry.plan()?),
            (FormatType::Protobuf, Some(registry), _) => {
                config::rows::Format::Protobuf(registry.plan()?)
            }
            (FormatType::Avro, _, Some(schema)) => {
                config::rows::Format::Fixed(schema.plan(Language::Avro))
            }
            (FormatType::Protobuf, _, Some(schema)) => {
                config::rows::Format::Fixed(schema.plan(Language::Protobuf))
            }
            (_, None, None) => return Err(invalid("format.registry", "is required")),
        };
        // Naming a registry's default changes nothing, so it restarts no pod and edits no route.
        let is_default =
            |framing: &Framing| *framing == Framing::Confluent && self.registry.is_some();
        plan.framing = self
            .framing
            .filter(|framing| !is_default(framing))
            .map(Framing::plan);
        let roots = self.roots.iter().map(|root| parse("format.roots", &root.0));
        plan.roots = roots.collect::<Result<_, _>>()?;
        plan.outer_array = self.outer_array == Some(true);
        plan.load.numbers_as_text = self.numbers_as_text != Some(false);
        plan.envelope = self.envelope.map(|envelope| match envelope {
            Envelope::Debezium => config::rows::Envelope::Debezium,
            Envelope::Canal => config::rows::Envelope::Canal,
            Envelope::Maxwell => config::rows::Envelope::Maxwell,
            Envelope::Ogg => config::rows::Envelope::Ogg,
            Envelope::DebeziumFlattened => config::rows::Envelope::DebeziumFlattened,
        });
        plan.has_full_before_images = self.before_images.is_some();
        plan.on_missing = match self.on_missing_field {
            None | Some(OnMissingField::UseDefault) => config::rows::OnMissing::Default,
            Some(OnMissingField::UseNull) => config::rows::OnMissing::Null,
            Some(OnMissingField::Fail) => config::rows::OnMissing::Fail,
        };
        plan.values = values::ValueOptions {
            logical_types: self.logical_types.map(|mode| match mode {
                LogicalTypes::Convert => values::LogicalTypes::Convert,
                LogicalTypes::Ignore => values::LogicalTypes::Ignore,
            }),
            on_out_of_range: match self.on_out_of_range {
                None | Some(OnOutOfRange::Fail) => values::OnOutOfRange::Fail,
                Some(OnOutOfRange::UseNull) => values::OnOutOfRange::Null,
                Some(OnOutOfRange::Clamp) => values::OnOutOfRange::Clamp,
            },
        };
        Ok(())
    }

    /// Returns the CSV settings. Fails if the separator is empty or contains another special character.
    fn csv(&self) -> Result<config::rows::CsvFormat, Fault> {
        let invalid_separator = |why| invalid("format.separator", why);
        let separator =
            unescape_separator(self.separator.as_deref().unwrap_or("\t")).ok_or_else(|| {
                invalid_separator(r"after \x it must be UTF-8 in pairs of hex digits, such as \x01")
            })?;
        let byte = |mark: &Option<Mark>| mark.as_ref().and_then(|mark| mark.0.bytes().next());
        let enclose = byte(&self.enclose);
        // An escape that equals the quote means doubled quotes, which the parser always accepts.
        let escape = byte(&self.escape).filter(|&escape| Some(escape) != enclose);
        let reserved = [Some(b'\n'), Some(b'\r'), enclose, escape];
        if separator.is_empty() || separator.bytes().any(|byte| reserved.contains(&Some(byte))) {
            return Err(invalid_separator(
                "must not be empty, or hold a line break, enclose or escape",
            ));
        }
        Ok(config::rows::CsvFormat {
            separator,
            enclose,
            escape,
            protects_in_quotes_only: self.escape_protects == Some(EscapeProtects::InQuotes),
            empty_as_null: self.empty_as_null == Some(true),
        })
    }
}

/// Decodes the escapes that Routine Load accepts in a separator. Returns `None` if a hex escape is malformed or
/// is not UTF-8.
fn unescape_separator(text: &str) -> Option<String> {
    if !text.starts_with(r"\x") && !text.starts_with(r"\X") {
        let escapes = [
            (r"\t", "\t"),
            (r"\n", "\n"),
            (r"\r", "\r"),
            (r"\'", "'"),
            (r#"\""#, "\""),
        ];
        let unescape = |part: &str| {
            escapes
                .iter()
                .fold(part.to_owned(), |part, (from, to)| part.replace(from, to))
        };
        return Some(
            text.split(r"\\")
                .map(unescape)
                .collect::<Vec<_>>()
                .join(r"\"),
        );
    }
    let digits = text.to_ascii_lowercase().replace(r"\x", "");
    let (pairs, []) = digits.as_bytes().as_chunks::<2>() else {
        return None;
    };
    let digit = |digit: u8| char::from(digit).to_digit(16);
    let bytes = pairs
        .iter()
        .map(|&[high, low]| u8::try_from(digit(high)? * 16 + digit(low)?).ok());
    String::from_utf8(bytes.collect::<Option<_>>()?).ok()
}
