//! Reads schemas from a schema registry, by Confluent's API or by Apicurio's own.

mod apicurio;
mod client;
mod confluent;
mod login;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
};

use routineload_core::{
    Fault,
    config::{
        rows::RowPlan,
        writer_schema::{Framing, Language, RegisteredSchema, SchemaId},
    },
    topic::Record,
};

use self::client::{Client, Lookup, Reference, Version};

const MAX_REFERENCES: usize = 100;
const MAX_CACHED_BYTES: usize = 8 << 20;

/// A schema registry client. Clones share their connections and their cache.
#[derive(Clone)]
pub struct SchemaRegistry {
    client: Arc<Client>,
    framing: Framing,
    language: Language,
    /// The schemas fetched so far, each with its size. An id's schema never changes, so cached ones keep working
    /// through an outage.
    cache: Arc<Mutex<BTreeMap<SchemaId, (RegisteredSchema, usize)>>>,
}

impl SchemaRegistry {
    /// Returns a client for the job's registry, or `None` if its format needs none.
    pub fn new(plan: &RowPlan) -> Result<Option<Self>, Fault> {
        let Some((registry, language)) = plan.format.registry().zip(plan.format.language()) else {
            return Ok(None);
        };
        Ok(Some(Self {
            client: Arc::new(Client::new(registry)?),
            framing: plan.framing.unwrap_or_default(),
            language,
            cache: Arc::default(),
        }))
    }

    /// Returns the schema with this `id`, which the value or the key of `record` names.
    ///
    /// An error does not mean that the message is bad, so the caller must keep the message and retry.
    pub async fn fetch(
        &self,
        id: SchemaId,
        topic: &str,
        record: &Record<'_>,
    ) -> Result<RegisteredSchema, Fault> {
        let cache = || self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((schema, _)) = cache().get(&id) {
            return Ok(schema.clone());
        }
        let lookup = &mut self.client.lookup();
        let found = match self.framing {
            Framing::Confluent => confluent::by_id(lookup, id, topic, record).await?,
            Framing::Apicurio2 | Framing::Apicurio3 => apicurio::by_id(lookup, id).await?,
        };
        let Some(mut version) = found else {
            return Ok(RegisteredSchema::Unusable(
                "the registry has no such schema".into(),
            ));
        };
        let language = match version.kind.take().as_deref() {
            None => self.language,
            Some("AVRO") => Language::Avro,
            Some("PROTOBUF") => Language::Protobuf,
            Some("JSON") => return Ok(RegisteredSchema::Json),
            Some(kind) => {
                let why = format!("it is {kind}, not {:?}", self.language);
                return Ok(RegisteredSchema::Unusable(why));
            }
        };
        let files = self.with_references(lookup, id, version).await?;
        let size = files.iter().map(|(_, text)| text.len()).sum();
        let schema = match language {
            Language::Avro => {
                RegisteredSchema::Avro(files.into_iter().map(|(_, text)| text).collect())
            }
            Language::Protobuf => RegisteredSchema::Protobuf(files),
        };
        let mut cache = cache();
        if cache.values().map(|(_, size)| size).sum::<usize>() > MAX_CACHED_BYTES {
            cache.clear();
        }
        cache.insert(id, (schema.clone(), size));
        Ok(schema)
    }

    /// Returns the names and texts of a schema and of all that it refers to. The search is depth first, so that each
    /// schema comes after those that it depends on.
    async fn with_references(
        &self,
        lookup: &mut Lookup<'_>,
        id: SchemaId,
        version: Version,
    ) -> Result<Vec<(String, String)>, Fault> {
        let mut files = Vec::new();
        let mut seen = BTreeSet::new();
        let mut stack = vec![(format!("schema-{id}.proto"), version)];
        while let Some((name, mut version)) = stack.pop() {
            let Some(reference) = version.references.pop() else {
                files.push((name, version.text));
                continue;
            };
            stack.push((name, version));
            if !seen.insert(reference.clone()) {
                continue;
            }
            if seen.len() > MAX_REFERENCES {
                return Err(lookup.refused(&format!(
                    "gave a schema that refers to over {MAX_REFERENCES} others"
                )));
            }
            let found = match self.framing {
                Framing::Confluent => confluent::referred_to(lookup, &reference).await?,
                Framing::Apicurio2 | Framing::Apicurio3 => {
                    apicurio::referred_to(lookup, &reference).await?
                }
            };
            let Reference {
                name,
                subject,
                version,
                ..
            } = reference;
            let lacks = || lookup.refused(&format!("lacks version {version} of {subject}"));
            stack.push((name, found.ok_or_else(lacks)?));
        }
        Ok(files)
    }
}
