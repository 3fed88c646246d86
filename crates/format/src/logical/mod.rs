//! Logical types: dates, times, decimals and other values that a message encodes in a form that the warehouse cannot
//! read.
//!
//! This file maps the type names of Avro, Kafka Connect and Debezium to [`Logical`]. [`Converter`] converts the
//! values.

pub mod connect;
mod convert;
mod overflow;
pub mod placeholder;
mod text;
mod typed_values;
pub mod unconverted;

use routineload_core::config::rows::RowPlan;

pub use self::{
    connect::ConnectEnvelope,
    convert::Converter,
    overflow::DateOverflow,
    text::{Temporal, integer, quoted_base64, quoted_uuid},
};

/// A logical type whose values must be converted before a column can read them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Logical {
    /// An integer that counts days or fractions of a second.
    Temporal(Temporal),
    /// Debezium's nanoseconds since 1970. This is a separate type because its `infinity` would otherwise read as a day
    /// in 2262.
    NanoTimestamp,
    /// ISO 8601 text for a value without a time zone, to which Debezium still appends a `Z`.
    Zoneless(Temporal),
    /// ISO 8601 text with an offset, or `infinity`.
    Zoned,
    /// A decimal with this scale.
    Decimal(i32),
    /// A decimal that carries its own scale, as `{"scale": …, "value": …}`.
    VariableDecimal,
    /// Debezium's bit string, as little-endian bytes.
    Bits,
    /// A map that is written as a list of its entries, since its keys are not all text.
    Entries,
    /// A type that cannot be converted, with the reason.
    Unusable(Box<str>),
}

/// Resolves the type names in a schema to logical types, according to the job's settings.
#[derive(Clone, Copy, Debug, Default)]
pub struct TypeResolver {
    /// Whether the job reads Debezium events. Debezium uses Kafka Connect's `Timestamp` for columns without a time
    /// zone, while other connectors use it for instants.
    pub is_debezium: bool,
    /// Whether the job sets `format.logicalTypes: Ignore`.
    pub is_ignored: bool,
}

impl TypeResolver {
    pub fn new(plan: &RowPlan) -> Self {
        Self {
            is_debezium: plan.reads_debezium(),
            is_ignored: plan.values.ignores_logical_types(),
        }
    }

    /// Resolves an Avro `logicalType`. An unknown name returns `None`, because the Avro specification says to ignore
    /// it.
    pub fn avro(self, name: &str, scale: Option<i32>) -> Option<Logical> {
        Some(Logical::Temporal(match name {
            _ if self.is_ignored => return None,
            "decimal" => return Some(Logical::Decimal(scale.unwrap_or(0))),
            "date" => Temporal::Date,
            "time-millis" => Temporal::Time(3),
            "time-micros" => Temporal::Time(6),
            "timestamp-millis" => Temporal::Instant(3),
            "timestamp-micros" => Temporal::Instant(6),
            "timestamp-nanos" => Temporal::Instant(9),
            "local-timestamp-millis" => Temporal::DateTime(3),
            "local-timestamp-micros" => Temporal::DateTime(6),
            "local-timestamp-nanos" => Temporal::DateTime(9),
            _ => return None,
        }))
    }

    /// Resolves the name of a Kafka Connect schema. `None` means that the value is loaded unchanged.
    pub fn connect(self, name: &str, scale: Option<i32>, is_text: bool) -> Option<Logical> {
        let short = name.strip_prefix("io.debezium.");
        let short = short.or_else(|| name.strip_prefix("org.apache.kafka.connect.data."))?;
        Some(match short {
            _ if self.is_ignored => return None,
            "Date" | "time.Date" => Logical::Temporal(Temporal::Date),
            "Time" | "time.Time" => Logical::Temporal(Temporal::Time(3)),
            "time.MicroTime" => Logical::Temporal(Temporal::Time(6)),
            "time.NanoTime" => Logical::Temporal(Temporal::Time(9)),
            "Timestamp" if !self.is_debezium => Logical::Temporal(Temporal::Instant(3)),
            "Timestamp" | "time.Timestamp" => Logical::Temporal(Temporal::DateTime(3)),
            "time.MicroTimestamp" => Logical::Temporal(Temporal::DateTime(6)),
            "time.NanoTimestamp" => Logical::NanoTimestamp,
            "time.IsoDate" => Logical::Zoneless(Temporal::Date),
            "time.IsoTime" => Logical::Zoneless(Temporal::Time(9)),
            "time.IsoTimestamp" => Logical::Zoneless(Temporal::DateTime(9)),
            "time.ZonedTimestamp" => Logical::Zoned,
            "Decimal" => scale.map_or_else(
                || Logical::Unusable("a decimal whose schema gives no scale".into()),
                Logical::Decimal,
            ),
            "data.VariableScaleDecimal" => Logical::VariableDecimal,
            "data.Bits" => Logical::Bits,
            "time.Year" | "time.MicroDuration" | "time.NanoDuration" => return None,
            // Text types need no conversion: Json, Enum, EnumSet, Uuid, Xml, Ltree, Tsvector, Interval and ZonedTime.
            _ if is_text => return None,
            _ if short.starts_with("data.geometry.") || short.ends_with("Vector") => return None,
            // The other names under io.debezium belong to the event's own structure, and not to column values.
            _ if name.starts_with("io.debezium.")
                && !short.starts_with("time.")
                && !short.starts_with("data.") =>
            {
                return None;
            }
            _ => Logical::Unusable(describe_unknown(name).into()),
        })
    }
}

/// Describes a value of an unknown type for an error message. The name is sanitized, because the text goes into a JSON
/// string unescaped.
fn describe_unknown(name: &str) -> String {
    let plain = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_');
    let name: String = name.chars().filter(plain).take(100).collect();
    let fix = if name.starts_with("io.debezium.time.") {
        "choose another time.precision.mode on the connector, or leave"
    } else {
        "leave"
    };
    format!("a value of the unknown type {name}; {fix} the field out of columns")
}
