//! Translates the message format and its options to `spec.format`.

use routineload_core::config::rows::Dialect;
use url::Url;

use super::{Draft, Translated};
use crate::{
    api::rows::{Envelope, EscapeProtects, FormatType, LogicalTypes, Mark, Path, Registry},
    import::parse::Form,
};

/// The property in which StarRocks takes the URL of the schema registry.
pub const REGISTRY_URL: &str = "confluent.schema.registry.url";

const CSV_ONLY: [&str; 4] = ["enclose", "escape", "empty_field_as_null", "trim_space"];
const JSON_ONLY: [&str; 4] = [
    "jsonpaths",
    "json_root",
    "strip_outer_array",
    "num_as_string",
];

impl Draft<'_> {
    /// Sets `format`, and returns the statement's `jsonpaths`.
    pub(super) fn set_format(&mut self) -> Translated<Vec<String>> {
        let format = self.take("format").unwrap_or_default();
        match &*format.trim().to_lowercase() {
            "" | "csv" => self.set_csv().map(|()| Vec::new()),
            "json" => self.set_json_or_avro(FormatType::Json),
            "avro" => {
                self.set_registry()?;
                self.set_json_or_avro(FormatType::Avro)
            }
            _ => Err("format must be csv, json or avro".into()),
        }
    }

    pub(super) fn is_csv(&self) -> bool {
        self.spec.rows.format.kind == FormatType::Csv
    }

    /// Takes the options of another format, which the warehouse ignores, with a note for each one that is set.
    fn ignore(&mut self, keys: &[&str]) {
        for key in keys {
            if self
                .take(key)
                .is_some_and(|value| !matches!(&*value, "false" | "0" | "\0"))
            {
                self.note(format!(
                    "{key} is not carried over: it has no effect with this format"
                ));
            }
        }
    }

    fn set_csv(&mut self) -> Translated {
        let statement = self.statement;
        self.spec.rows.format.kind = FormatType::Csv;
        if let Some(separator) = &statement.separator {
            self.spec.rows.format.separator = Some(self.separator(separator));
        }
        if statement
            .row_delimiter
            .as_deref()
            .is_some_and(|text| !matches!(text, "\n" | r"\n"))
        {
            self.suspend("ROWS TERMINATED BY is not carried over: rows end at a line break, or with their message");
        }
        self.spec.rows.format.enclose = self.take_character("enclose")?;
        self.spec.rows.format.escape = self.take_character("escape")?;
        if self.engine == Dialect::Doris {
            self.set_doris_quoting();
        }
        if self.take_flag("empty_field_as_null")? {
            self.spec.rows.format.empty_as_null = Some(true);
        }
        if self.take_flag("trim_space")? {
            self.suspend("trim_space is not carried over: give the columns that need it an expression with trim()");
        }
        self.ignore(&JSON_ONLY);
        Ok(())
    }

    /// Takes a property whose value is one character. A listing may print the character's code instead,
    /// and prints 0 if there is none.
    fn take_character(&mut self, key: &str) -> Translated<Option<Mark>> {
        let Some(text) = self.take(key) else {
            return Ok(None);
        };
        let byte = match (text.parse::<u8>(), text.as_bytes()) {
            (Ok(code), [b'0'] | [_, _, ..]) => code,
            (_, [character]) => *character,
            _ => return Err(format!("{key} must be one ASCII character")),
        };
        Ok((byte != 0).then(|| Mark(char::from(byte).into())))
    }

    /// Converts a separator to the escapes of `format.separator`, which are the same as Doris's.
    fn separator(&mut self, text: &str) -> String {
        let starts_with = |text: &str, prefix| text.to_ascii_lowercase().starts_with(prefix);
        if self.engine == Dialect::StarRocks {
            return match text {
                _ if starts_with(text, "0x") => format!(r"\x{}", &text[2..]),
                _ if starts_with(text, r"\x") => text.into(),
                // StarRocks's only other escapes are the tab and the line break.
                _ => text
                    .replace(r"\t", "\t")
                    .replace(r"\n", "\n")
                    .replace('\\', r"\\"),
            };
        }
        // Some releases print the separator with the escapes that its statement had.
        let is_escaped_twice = starts_with(text, r"\\x") || text == r"\\t";
        if self.statement.form == Form::Written || !is_escaped_twice {
            return text.into();
        }
        let meant = text.replace(r"\\", r"\");
        self.note(format!(
            "the separator is printed as {text}, and was read as the escape {meant}, not as those characters"
        ));
        meant
    }

    /// Makes `escape` work as it does in Doris, and notes how Doris's releases differ over double quotes.
    fn set_doris_quoting(&mut self) {
        if self.spec.rows.format.escape.is_some() {
            self.spec.rows.format.escape_protects = Some(EscapeProtects::InQuotes);
        }
        if self.spec.rows.format.enclose != Some(Mark("\"".into())) {
            return;
        }
        // Doris has removed the quotes since August 2025, which was before release 3.1.
        if self.is_doris_before((3, 1)) {
            self.suspend("this release of Doris keeps the double quotes of an enclosed field in its value, and the job takes them off; see which the table should have");
        } else {
            self.note("the job takes the double quotes off an enclosed field; Doris releases from before August 2025 kept them in its value");
        }
    }

    /// Sets the options that JSON and Avro share, and returns the statement's `jsonpaths`.
    fn set_json_or_avro(&mut self, kind: FormatType) -> Translated<Vec<String>> {
        self.spec.rows.format.kind = kind;
        if let Some(root) = self.take("json_root") {
            self.spec.rows.format.roots = vec![Path(root.trim().into())];
        }
        if self.take_flag("strip_outer_array")? {
            self.spec.rows.format.outer_array = Some(true);
        }
        let as_text = self.take_flag("num_as_string")?;
        if self.engine == Dialect::Doris {
            self.spec.rows.format.numbers_as_text = Some(as_text);
        }
        self.ignore(&CSV_ONLY);
        self.set_envelope()?;
        if self.statement.separator.is_some() || self.statement.row_delimiter.is_some() {
            self.note("TERMINATED BY is not carried over: it has no effect with this format");
        }
        let paths = self
            .take("jsonpaths")
            .map(|text| serde_json::from_str::<Vec<String>>(&text));
        let paths = paths
            .transpose()
            .map(Option::unwrap_or_default)
            .map_err(|_| r#"jsonpaths must be a JSON list of paths, such as ["$.id", "$.name"]"#)?;

        // Routine Load does not convert logical types, whether the schema is Avro's or the one that
        // Kafka Connect puts beside its `payload`.
        let root = self
            .spec
            .rows
            .format
            .roots
            .first()
            .map(|root| root.0.as_str());
        let mut read = root.into_iter().chain(paths.iter().map(String::as_str));
        if kind == FormatType::Avro || read.any(|path| path.trim().starts_with("$.payload")) {
            self.spec.rows.format.logical_types = Some(LogicalTypes::Ignore);
        }
        Ok(paths)
    }

    /// Sets `format.envelope` from StarRocks's property of that name.
    fn set_envelope(&mut self) -> Translated {
        let envelope = self.take("envelope").unwrap_or_default();
        match &*envelope.trim().to_lowercase() {
            "" | "none" => return Ok(()),
            "debezium" => self.spec.rows.format.envelope = Some(Envelope::Debezium),
            _ => return Err("envelope must be debezium or none".into()),
        }
        self.note("the job converts the dates, times and decimals of an event that has its schema; if columns has expressions for their raw numbers, set format.logicalTypes: Ignore");
        Ok(())
    }

    /// Sets `format.registry`. Credentials in the URL become a reference to a Secret.
    fn set_registry(&mut self) -> Translated {
        let text = self
            .take_kafka(REGISTRY_URL)
            .ok_or(format!("format avro needs {REGISTRY_URL}"))?;
        // The password may contain any character, so the credentials are removed before the URL is parsed.
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", &text));
        let (credentials, address) = rest.rsplit_once('@').unwrap_or(("", rest));
        let url = format!("{scheme}://{address}");
        let is_plain = |url: Url| url.scheme().starts_with("http") && url.query().is_none();
        if !url.parse().is_ok_and(is_plain) {
            return Err(format!("{REGISTRY_URL} must be a URL with no query"));
        }
        let mut secret_ref = None;
        if !credentials.is_empty() {
            let identity = format!(
                "{url} {}",
                credentials.split_once(':').map_or("", |(user, _)| user)
            );
            let contents = format!("username and password, from the login in {REGISTRY_URL}");
            secret_ref = Some(self.require_secret("registry-login", &identity, &contents));
        } else if self.statement.form != Form::Written {
            self.note("StarRocks does not print the registry's login; if it has one, set format.registry.secretRef");
        }
        self.spec.rows.format.registry = Some(Registry {
            url,
            secret_ref,
            tls: None,
            bearer: None,
        });
        Ok(())
    }
}
