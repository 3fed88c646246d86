//! Protobuf's types as column types.

use prost_reflect::{FieldDescriptor, MapKey};
use routineload_core::ddl::{SourceColumn, SqlType};

use super::Language;
use crate::readers::protobuf::{Converted, Field, Form, Kind, Label, Schema};

/// A compiled schema. Each type is a field's kind, with the field itself unless the type is the whole message's.
pub struct Protobuf<'a>(pub &'a Schema);

impl<'a> Language<'a> for Protobuf<'a> {
    type Type = (Kind, Option<&'a Field>);

    fn fields(&self, (kind, _): Self::Type) -> Option<Vec<(&'a str, Self::Type)>> {
        let Kind::Message(index) = kind else {
            return None;
        };
        let message = Some(&self.0.messages[index]).filter(|m| m.form == Form::Object)?;
        let mut fields: Vec<_> = message.fields.iter().collect();
        // A descriptor's path ends in the field's position in the file.
        fields.sort_by_key(|field| field.descriptor.path().last());
        let named = |field: &'a Field| (field.descriptor.name(), (field.kind, Some(field)));
        Some(fields.into_iter().map(named).collect())
    }

    fn items(&self, (kind, field): Self::Type) -> Option<Self::Type> {
        (field?.label == Label::Repeated).then_some((kind, None))
    }

    fn column(&self, name: &str, (kind, field): Self::Type) -> SourceColumn {
        let element = self.column_type(kind, field.map(|field| &field.descriptor));
        SourceColumn {
            name: name.into(),
            kind: match field.map(|field| field.label) {
                Some(Label::Repeated) => SqlType::array(element),
                _ => element,
            },
            comment: None,
            has_default: false,
        }
    }
}

impl Protobuf<'_> {
    fn column_type(&self, kind: Kind, field: Option<&FieldDescriptor>) -> SqlType {
        let message = match kind {
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => return SqlType::Integer(32),
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => {
                return SqlType::Integer(64);
            }
            Kind::Uint64 | Kind::Fixed64 => return SqlType::Integer(128),
            Kind::Float => return SqlType::Float,
            Kind::Double => return SqlType::Double,
            Kind::Bool => return SqlType::Boolean,
            Kind::String | Kind::Bytes | Kind::Enum(_) => return SqlType::UnsizedText,
            Kind::Message(index) => &self.0.messages[index],
        };
        match (message.form, &message.fields[..]) {
            (Form::Unwrapped, [only]) if !matches!(only.kind, Kind::Message(_)) => {
                self.column_type(only.kind, None)
            }
            (Form::Converted(Converted::Timestamp), _) => SqlType::DateTime(6),
            (Form::Converted(Converted::Duration), _) => SqlType::decimal(Some(21), 9),
            (Form::Converted(Converted::Date), _) => SqlType::Date,
            (Form::Converted(Converted::TimeOfDay), _) => SqlType::Varchar(48),
            // Each value carries its own scale, so only text holds them all, unless the schema promises one.
            (Form::Converted(Converted::Decimal), _) => match parameter(field, "scale") {
                Some(scale) => SqlType::decimal(parameter(field, "precision"), scale),
                None => SqlType::UnsizedText,
            },
            _ => SqlType::Json,
        }
    }
}

/// A number among the `params` of Confluent's option `field_meta`.
fn parameter<T: std::str::FromStr>(field: Option<&FieldDescriptor>, name: &str) -> Option<T> {
    let option = field?
        .parent_pool()
        .get_extension_by_name("confluent.field_meta")?;
    let options = field?.options();
    let meta = options.extensions().find(|(known, _)| *known == option)?.1;
    let params = meta.as_message()?.get_field_by_name("params")?;
    let value = params.as_map()?.get(&MapKey::String(name.into()))?;
    value.as_str()?.parse().ok()
}
