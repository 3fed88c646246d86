//! Recognises how messages' values are encoded. Most of the sample decides, so that a bad message does not.

use routineload_core::{config::writer_schema::Framing, topic::OwnedRecord};
use serde::de::IgnoredAny;

use super::most_common;

/// The separators that are tried, from the least likely to occur within a value.
const SEPARATORS: [char; 5] = ['\u{1}', '\t', '|', ';', ','];
/// The headers in which serializers put a value's schema id.
const ID_HEADERS: [&str; 3] = [
    "__value_schema_id",
    "apicurio.value.globalId",
    "apicurio.value.contentId",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json {
        framing: Option<Framing>,
        /// Whether values start with their table's name and `|`.
        has_prefix: bool,
        has_arrays: bool,
    },
    /// Binary data that names its schema in a registry.
    Registered,
    Csv {
        separator: char,
        has_quotes: bool,
        fields: usize,
    },
    Unknown,
}

/// What one value looks like.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Json,
    Registered,
    Text,
    Other,
}

pub fn recognize<'a>(records: impl Iterator<Item = &'a OwnedRecord> + Clone) -> Encoding {
    let values = records.filter_map(|record| {
        Some((
            record,
            record.value.as_deref().filter(|value| !value.is_empty())?,
        ))
    });
    let kind = |(record, value): (&OwnedRecord, &[u8])| {
        let is_id =
            |(name, _): &(Vec<u8>, _)| ID_HEADERS.iter().any(|known| known.as_bytes() == name);
        match value {
            _ if find_json(value).is_some() => Kind::Json,
            _ if record.headers.iter().any(is_id) => Kind::Registered,
            [0 | 1, _, _, _, _, ..] => Kind::Registered,
            [b'{' | b'[', ..] => Kind::Other,
            _ => str::from_utf8(value).map_or(Kind::Other, |_| Kind::Text),
        }
    };
    let kinds = values.clone().map(kind);
    let values = values.map(|(_, value)| value);
    match most_common(kinds).map(|(kind, _)| kind) {
        Some(Kind::Json) => {
            let found: Vec<_> = values.filter_map(find_json).collect();
            Encoding::Json {
                framing: found.iter().find_map(|json| json.framing),
                has_prefix: found.iter().filter(|json| json.has_prefix).count() * 2 > found.len(),
                has_arrays: found.iter().any(|json| json.is_array),
            }
        }
        Some(Kind::Registered) => Encoding::Registered,
        Some(Kind::Text) => csv(&values.flat_map(str::from_utf8).collect::<Vec<_>>()),
        Some(Kind::Other) | None => Encoding::Unknown,
    }
}

/// JSON objects or arrays within a key or a value.
pub struct Json<'a> {
    pub text: &'a [u8],
    framing: Option<Framing>,
    has_prefix: bool,
    is_array: bool,
}

pub fn find_json(bytes: &[u8]) -> Option<Json<'_>> {
    let name_bytes = bytes
        .iter()
        .take_while(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(byte))
        .count();
    let starts: &[_] = match bytes {
        [0, ..] => &[(5, Some(Framing::Confluent)), (9, Some(Framing::Apicurio2))],
        [1, ..] => &[(17, Some(Framing::Confluent))],
        _ if bytes.get(name_bytes) == Some(&b'|') => &[(name_bytes + 1, None)],
        _ => &[(0, None)],
    };
    starts.iter().find_map(|&(start, framing)| {
        let text = bytes.get(start..)?;
        let text = text
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(text)
            .trim_ascii();
        let is_json = starts_as_json(text) && syntax_error(text).is_none();
        is_json.then(|| Json {
            text,
            framing,
            has_prefix: start > 0 && framing.is_none(),
            is_array: text.starts_with(b"["),
        })
    })
}

/// The first record whose value starts with a bracket and is not valid JSON, with its error.
pub fn first_syntax_error(records: &[OwnedRecord]) -> Option<(&OwnedRecord, serde_json::Error)> {
    records.iter().find_map(|record| {
        let value = record
            .value
            .as_deref()
            .filter(|value| starts_as_json(value))?;
        Some((record, syntax_error(value)?))
    })
}

fn starts_as_json(text: &[u8]) -> bool {
    matches!(text, [b'{' | b'[', ..])
}

/// The first error in a sequence of JSON documents.
fn syntax_error(text: &[u8]) -> Option<serde_json::Error> {
    let mut documents = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
    documents.find_map(Result::err)
}

/// The first separator that gives nine in ten rows the same number of fields.
fn csv(values: &[&str]) -> Encoding {
    // The job would take lines that end in CR alone for one row.
    if values
        .iter()
        .any(|value| value.trim_end().contains('\r') && !value.contains('\n'))
    {
        return Encoding::Unknown;
    }
    let with = |separator| {
        let has_quotes = values
            .iter()
            .flat_map(|value| value.split([separator, '\n']))
            .any(|field| field.starts_with('"'));
        let widths: Vec<_> = values
            .iter()
            .flat_map(|value| widths(value, separator, has_quotes))
            .collect();
        let (&fields, count) = most_common(&widths)?;
        (fields > 1 && count * 10 >= widths.len() * 9).then_some(Encoding::Csv {
            separator,
            has_quotes,
            fields,
        })
    };
    SEPARATORS
        .into_iter()
        .find_map(with)
        .unwrap_or(Encoding::Unknown)
}

/// The number of fields in each row of a value.
fn widths(value: &str, separator: char, has_quotes: bool) -> Vec<usize> {
    let parts = value.split(|c| c == '"' && has_quotes);
    let outside_quotes = parts.step_by(2).collect::<Vec<_>>().join("\"");
    let rows = outside_quotes.lines().filter(|line| !line.is_empty());
    rows.map(|line| line.split(separator).count()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(values: &[&[u8]]) -> Encoding {
        let record = |value: &&[u8]| OwnedRecord {
            value: Some(value.to_vec()),
            ..OwnedRecord::default()
        };
        recognize(values.iter().map(record).collect::<Vec<_>>().iter())
    }

    #[test]
    fn json_is_found_behind_each_framing_and_among_bad_messages() {
        let json = |framing, has_prefix, has_arrays| Encoding::Json {
            framing,
            has_prefix,
            has_arrays,
        };
        assert_eq!(
            of(&[b"a,b", b"\xef\xbb\xbf {}\r\n{}", b"", b"[{}]"]),
            json(None, false, true)
        );
        assert_eq!(
            of(&[b"{}", b"\0\0\0\0\x07{}"]),
            json(Some(Framing::Confluent), false, false)
        );
        assert_eq!(
            of(&[b"\0\0\0\0\0\0\0\0\x07{}"]),
            json(Some(Framing::Apicurio2), false, false)
        );
        assert_eq!(of(&[br#"orders|{"a":"|"}"#]), json(None, true, false));
        assert_eq!(of(&[b"\0\0\0\0\x07\x02{"]), Encoding::Registered);
    }

    #[test]
    fn text_is_csv_only_if_its_rows_agree_on_a_separator() {
        let csv = |separator, has_quotes, fields| Encoding::Csv {
            separator,
            has_quotes,
            fields,
        };
        assert_eq!(
            of(&[b"1,\"a,\n\"\"b\"\"\",2\r\n3,c,4\n"]),
            csv(',', true, 3)
        );
        assert_eq!(of(&[b"1;2,5", b"2;3,5"]), csv(';', false, 2));
        assert_eq!(of(&[b"1,a\r2,b\r"]), Encoding::Unknown);
        assert_eq!(of(&[b"1\t5\" nail"]), csv('\t', false, 2));
        for unknown in [
            &[&b"a line, of text"[..], b"another"][..],
            &[br#"{"a":1,"b":"#],
            &[b"\xff\xfe"],
            &[],
        ] {
            assert_eq!(of(unknown), Encoding::Unknown);
        }
    }
}
