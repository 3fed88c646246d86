//! Compiles `.proto` text and descriptors, together with the imports that registries leave out.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use prost_reflect::{
    DescriptorPool,
    prost::Message,
    prost_types::{DescriptorProto, FileDescriptorProto, FileDescriptorSet, MessageOptions},
};
use protox::{
    Compiler, Error,
    file::{File, FileResolver, GoogleFileResolver},
};
use routineload_core::config::writer_schema::Files;

use super::{built_in, declared::Declared};
use crate::text::BOM;

const CONFLUENT_OPTIONS: &str = "confluent/meta.proto";
/// The compiler follows imports by recursion.
const MAX_FILES: usize = 200;

/// A compiled schema.
pub struct Compiled {
    pub pool: DescriptorPool,
    /// The message types of the file that the schema is, and not of its imports.
    pub declared: Declared<String>,
}

/// One file, before it is parsed.
enum Source {
    Text(String),
    /// An encoded `FileDescriptorProto`.
    Descriptor(Vec<u8>),
}

/// The files that an import can name.
struct Sources {
    by_name: BTreeMap<String, Source>,
    /// Whether an import also finds the file that has its last name. A ConfigMap's keys cannot have folders.
    is_flat: bool,
}

/// Compiles a registry's files. The last is the schema, and the others are its imports.
pub fn registered(files: Vec<(String, String)>) -> Result<Compiled, String> {
    let root = files.last().ok_or("it is empty")?.0.clone();
    // Every `.proto` file has a character that base64 lacks.
    let source = |text: String| match BASE64_STANDARD.decode(&text) {
        Ok(descriptor) => Source::Descriptor(descriptor),
        Err(_) => Source::Text(text),
    };
    let by_name = files.into_iter().map(|(name, text)| (name, source(text)));
    let sources = Sources {
        by_name: by_name.collect(),
        is_flat: false,
    };
    compile(sources, &[root])
}

/// Compiles the file at `key` of a ConfigMap: `.proto` text, or else a descriptor set.
pub fn config_map(files: &Files, key: &str) -> Result<Compiled, String> {
    let is_text = |name: &str| name.rsplit('.').next() == Some("proto");
    let mut by_name = BTreeMap::new();
    let mut roots = Vec::new();
    if is_text(key) {
        roots.push(key.to_owned());
        for (name, text) in files.iter().filter(|(name, _)| is_text(name)) {
            let text = str::from_utf8(text.strip_prefix(BOM).unwrap_or(text));
            let text = text.map_err(|_| format!("{name} is not UTF-8 text"))?;
            by_name.insert(name.clone(), Source::Text(text.into()));
        }
    } else {
        let set = FileDescriptorSet::decode(&files[key][..]).ok();
        let set = set.filter(|set| !set.file.is_empty()).ok_or(
            "it is no descriptor set, as protoc --descriptor_set_out writes; the key of a text file must end in .proto",
        )?;
        // The pool keeps custom options, which `FileDescriptorSet` drops, but it needs every import.
        let whole = DescriptorPool::decode(&files[key][..]).unwrap_or_default();
        for file in set.file {
            let with_options = whole.get_file_by_name(file.name());
            let encoded = with_options.map_or_else(|| file.encode_to_vec(), |f| f.encode_to_vec());
            by_name.insert(file.name().to_owned(), Source::Descriptor(encoded));
            roots.push(file.name().to_owned());
        }
    }
    let is_flat = is_text(key);
    compile(Sources { by_name, is_flat }, &roots)
}

/// Compiles `roots` and their imports. The last of them is the schema's own file.
fn compile(sources: Sources, roots: &[String]) -> Result<Compiled, String> {
    if sources.by_name.len() > MAX_FILES {
        return Err(format!("it comes with more than {MAX_FILES} files"));
    }
    let mut own = sources
        .open_file(&roots[roots.len() - 1])
        .map_err(describe)?;
    // A file that only passes on another's types stands for that one.
    if let FileDescriptorProto {
        message_type,
        dependency,
        public_dependency,
        ..
    } = own.file_descriptor_proto()
        && let ([], [import], [0]) = (&message_type[..], &dependency[..], &public_dependency[..])
    {
        own = sources.open_file(import).map_err(describe)?;
    }
    let is_text = matches!(sources.by_name.get(own.name()), Some(Source::Text(_)));
    let file = own.file_descriptor_proto();
    let declared = declared(&file.message_type, file.package(), is_text);
    let mut compiler = Compiler::with_file_resolver(sources);
    compiler.open_files(roots).map_err(describe)?;
    Ok(Compiled {
        pool: compiler.descriptor_pool(),
        declared,
    })
}

/// The debug form is the one with the file, line and column.
#[expect(clippy::needless_pass_by_value, reason = "the argument of map_err")]
fn describe(error: Error) -> String {
    format!("{error:?}")
}

/// Lists message types as Confluent's message indexes count them: as the schema declares them. So the entry type that
/// the parser adds for `map<…>` does not count, but one that the text spells out does.
fn declared(messages: &[DescriptorProto], scope: &str, is_text: bool) -> Declared<String> {
    let is_added = |message: &DescriptorProto| {
        is_text
            && message
                .options
                .as_ref()
                .is_some_and(MessageOptions::map_entry)
    };
    let entry = |message: &DescriptorProto| {
        let name = match scope {
            "" => message.name().to_owned(),
            _ => format!("{scope}.{}", message.name()),
        };
        let nested = self::declared(&message.nested_type, &name, is_text);
        (message.name().to_owned(), name, nested)
    };
    messages
        .iter()
        .filter(|m| !is_added(m))
        .map(entry)
        .collect()
}

impl FileResolver for Sources {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        if let Some(source) = self.by_name.get(name) {
            return source.parse(name);
        }
        if let Some(text) = built_in::text(name) {
            return File::from_source(name, &text);
        }
        let last_name = name.rsplit('/').next().filter(|_| self.is_flat);
        GoogleFileResolver::new().open_file(name).or_else(|error| {
            let source = last_name.and_then(|name| self.by_name.get(name));
            source.ok_or(error)?.parse(name)
        })
    }
}

impl Source {
    fn parse(&self, name: &str) -> Result<File, Error> {
        match self {
            // Confluent's registry lets a file use its options without importing them.
            Self::Text(text)
                if text.contains("(confluent.") && !text.contains(CONFLUENT_OPTIONS) =>
            {
                File::from_source(name, &format!("{text}\nimport \"{CONFLUENT_OPTIONS}\";"))
            }
            Self::Text(text) => File::from_source(name, text),
            Self::Descriptor(encoded) => {
                // Of two names the later one counts, and imports know the file by this one.
                let renaming = FileDescriptorProto {
                    name: Some(name.into()),
                    ..FileDescriptorProto::default()
                };
                let renamed = [&encoded[..], &renaming.encode_to_vec()].concat();
                File::decode_file_descriptor_proto(&renamed[..]).map_err(Error::new)
            }
        }
    }
}
