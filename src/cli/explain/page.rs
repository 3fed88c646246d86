//! Lays out labelled fields and tables for a terminal.

use std::collections::BTreeSet;

pub const LABEL_WIDTH: usize = 12;
const TEXT_WIDTH: usize = 88;

/// The output under construction.
#[derive(Default)]
pub struct Page {
    pub text: String,
    /// The sentences that [`Self::problem`] has written.
    said: BTreeSet<String>,
}

impl Page {
    pub fn optional(&mut self, label: &str, text: Option<String>) {
        if let Some(text) = text {
            self.field(label, &text);
        }
    }

    /// Writes a label and its text, wrapped at [`TEXT_WIDTH`].
    pub fn field(&mut self, mut label: &str, text: &str) {
        let mut line = String::new();
        for word in unbreakable_parts(text) {
            if !line.is_empty() && line.len() + word.len() > TEXT_WIDTH {
                self.unwrapped(label, &line);
                label = "";
                line.clear();
            }
            line = line + &word + " ";
        }
        self.unwrapped(label, &line);
    }

    /// Like [`Self::field`], for a cause and its advice. Several problems often have one advice, so a sentence
    /// after the first is left out if an earlier problem has had it.
    pub fn problem(&mut self, label: &str, text: &str) {
        let mut sentences = text.split_inclusive(". ");
        let cause = sentences.next().unwrap_or_default();
        let (new, repeated): (Vec<_>, Vec<_>) =
            sentences.partition(|sentence| self.said.insert(sentence.trim().into()));
        let pointer = if repeated.is_empty() {
            ""
        } else {
            "See the advice above. "
        };
        self.field(label, &format!("{cause}{pointer}{}", new.concat()));
    }

    /// Writes a label and its text on one line, so that a command can be copied.
    pub fn unwrapped(&mut self, label: &str, text: &str) {
        self.line(&format!("{label:LABEL_WIDTH$}{text}"));
    }

    /// Writes a table with aligned columns, or nothing if it has no rows. A column whose cells are all empty is
    /// left out.
    pub fn table<const N: usize>(
        &mut self,
        titles: [&str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) {
        let rows: Vec<_> = std::iter::once(titles.map(String::from))
            .chain(rows)
            .collect();
        if rows.len() == 1 {
            return;
        }
        let width = |column: usize| {
            let widest = rows.iter().map(|row| row[column].len()).max();
            widest.filter(|_| rows[1..].iter().any(|row| !row[column].is_empty()))
        };
        let widths: [_; N] = std::array::from_fn(width);
        self.line("");
        for row in &rows {
            let cells = row.iter().zip(widths);
            let cells =
                cells.filter_map(|(cell, width)| width.map(|width| format!("{cell:width$}")));
            self.line(&cells.collect::<Vec<_>>().join("   "));
        }
    }

    /// Writes one line. Control characters are replaced, because status quotes Kafka messages and servers'
    /// replies.
    pub fn line(&mut self, text: &str) {
        self.text += text.replace(char::is_control, " ").trim_end();
        self.text.push('\n');
    }
}

/// Splits text into words, but keeps together what is meant to be copied: a command in backticks, and a YAML
/// snippet in brackets with the key before it.
fn unbreakable_parts(text: &str) -> Vec<String> {
    let mut parts: Vec<String> = Vec::new();
    let (mut depth, mut is_quoted) = (0_usize, false);
    for word in text.split_whitespace() {
        match parts.last_mut() {
            Some(last)
                if depth > 0
                    || is_quoted
                    || (last.ends_with(':') && word.starts_with(['[', '{'])) =>
            {
                last.extend([" ", word]);
            }
            _ => parts.push(word.into()),
        }
        for character in word.chars() {
            match character {
                '[' | '{' => depth += 1,
                ']' | '}' => depth = depth.saturating_sub(1),
                '`' => is_quoted = !is_quoted,
                _ => {}
            }
        }
    }
    parts
}
