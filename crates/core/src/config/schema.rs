//! How a job creates a table that is missing.

use std::{collections::BTreeMap, ops::Range, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::sql::{Syntax, TokenKind};

/// The settings of `schema.createTable: IfMissing`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CreateTable {
    /// The key columns. If empty, they are the source's.
    pub key: Vec<String>,
    /// Whether `key` is that of a job with routes, and so is given to tables that its author may not have seen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_key_shared: bool,
    pub partition_by: Option<PartitionBy>,
    pub properties: BTreeMap<String, String>,
    pub template: Option<Template>,
}

/// Partitioning by time, in which the warehouse adds a partition when a row needs it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionBy {
    pub column: String,
    pub period: Period,
}

/// The time that one table partition covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Period {
    Day,
    Month,
    Year,
}

/// What a placeholder in a [`Template`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placeholder {
    Table,
    Columns,
    Key,
}

/// The user's own `CREATE TABLE`. It is one statement, and its placeholders are outside quotes, so a
/// name from a message can never become part of its syntax.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Template {
    text: String,
    placeholders: Vec<(Range<usize>, Placeholder)>,
}

impl Template {
    pub fn has(&self, wanted: Placeholder) -> bool {
        self.placeholders.iter().any(|(_, found)| *found == wanted)
    }

    /// The statement, with each placeholder replaced.
    pub fn fill<'a>(&self, text_of: impl Fn(Placeholder) -> &'a str) -> String {
        let mut statement = String::new();
        let mut copied = 0;
        for (span, placeholder) in &self.placeholders {
            statement += &self.text[copied..span.start];
            statement += text_of(*placeholder);
            copied = span.end;
        }
        statement + &self.text[copied..]
    }
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const NAMES: [(&str, Placeholder); 3] = [
            ("${table}", Placeholder::Table),
            ("${columns}", Placeholder::Columns),
            ("${key}", Placeholder::Key),
        ];
        let text = Syntax::SCRIPT
            .trim_start(text)
            .trim_end()
            .trim_end_matches(';');
        let mut placeholders = Vec::new();
        for token in Syntax::SCRIPT.tokens(text) {
            match token.kind {
                TokenKind::UnclosedQuote | TokenKind::UnclosedComment => {
                    return Err(format!("a {} is not closed", token.text));
                }
                TokenKind::Symbol if token.text == ";" => {
                    return Err("must be one statement".into());
                }
                TokenKind::String | TokenKind::QuotedName if token.text.contains("${") => {
                    return Err(
                        "a placeholder brings its own quotes, and must stand outside any".into(),
                    );
                }
                TokenKind::Word if token.text.ends_with('$') => {
                    let rest = &text[token.start..];
                    let found = NAMES.iter().find(|(name, _)| rest.starts_with(name));
                    let (name, placeholder) = found.ok_or(
                        "its placeholders are ${table}, ${columns} and ${key}, each as a word of its own",
                    )?;
                    placeholders.push((token.start..token.start + name.len(), *placeholder));
                }
                _ => {}
            }
        }
        let head = match placeholders.first() {
            Some((span, Placeholder::Table)) => &text[..span.start],
            _ => "",
        };
        let words: Vec<_> = Syntax::SCRIPT.tokens(head).map(|t| t.text).collect();
        let head = words.join(" ").to_uppercase();
        if head != "CREATE TABLE" && head != "CREATE TABLE IF NOT EXISTS" {
            return Err("must begin with CREATE TABLE ${table}".into());
        }
        Ok(Self {
            text: text.into(),
            placeholders,
        })
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Template> for String {
    fn from(template: Template) -> Self {
        template.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_one_create_table_with_its_placeholders_outside_quotes() {
        for (text, why) in [
            ("CREATE TABLE other (${columns})", "must begin"),
            ("DROP TABLE ${table}", "must begin"),
            (
                "CREATE TABLE ${table} (a INT); DROP TABLE t",
                "one statement",
            ),
            (
                "CREATE TABLE ${table} (a INT) COMMENT '${key}'",
                "outside any",
            ),
            ("CREATE TABLE ${table} (${cols})", "its placeholders are"),
            ("CREATE TABLE ods_${table} (a INT)", "word of its own"),
            ("CREATE TABLE ${table} (a INT) COMMENT 'x", "not closed"),
        ] {
            let refusal = text.parse::<Template>().unwrap_err();
            assert!(refusal.contains(why), "{text}: {refusal}");
        }
        let template: Template =
            "\u{feff}create table if not exists ${table}(${columns}) COMMENT ';';\r\n"
                .parse()
                .unwrap();
        assert_eq!(
            template.fill(|p| if p == Placeholder::Table {
                "t"
            } else {
                "${table}"
            }),
            "create table if not exists t(${table}) COMMENT ';'"
        );
    }
}
