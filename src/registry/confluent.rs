//! Confluent's API, which most registries have.

use routineload_core::{Fault, Reason, config::writer_schema::SchemaId, topic::Record};
use serde::Deserialize;

use super::client::{Api, Lookup, Reference, Version};

const API: Api = Api {
    media_types: "application/vnd.schemaregistry.v1+json, application/json",
    is_not_found: |error| error["error_code"] == 40403,
};

/// A schema as the registry returns it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchemaReply {
    schema: String,
    /// The subject under which a newer registry found the id, as `:.context:subject`.
    subject: Option<String>,
    schema_type: Option<String>,
    references: Option<Vec<ReferenceReply>>,
}

#[derive(Deserialize)]
struct ReferenceReply {
    #[serde(default)]
    name: String,
    subject: String,
    version: i64,
}

/// Looks up the schema that the value or the key of `record` names.
///
/// The first request for an id names the topic's subject, from which a registry finds the id's context. But a
/// producer may name its subjects differently, and some registries then hide the id or deny access. In that
/// case a second request asks by the id alone.
pub async fn by_id(
    lookup: &mut Lookup<'_>,
    id: SchemaId,
    topic: &str,
    record: &Record<'_>,
) -> Result<Option<Version>, Fault> {
    let text = id.to_string();
    let SchemaId::Confluent(number) = id else {
        return get(lookup, &["schemas", "guids", &text], None).await;
    };
    let framed = record.last_header("__value_schema_id").or(record.value);
    let is_value = framed.and_then(|bytes| bytes.get(1..5)) == Some(&number.to_be_bytes()[..]);
    let subject = format!("{topic}-{}", if is_value { "value" } else { "key" });
    let path = ["schemas", "ids", &text];
    match get(lookup, &path, Some(("subject", &subject))).await {
        Ok(None) => get(lookup, &path, None).await,
        // "Not found" turns the message into a bad row. After a denial that would not be justified, so
        // the denial is returned instead.
        Err(fault) if fault.reason == Reason::RegistryRefused => {
            get(lookup, &path, None).await?.map(Some).ok_or(fault)
        }
        other => other,
    }
}

pub async fn referred_to(
    lookup: &mut Lookup<'_>,
    reference: &Reference,
) -> Result<Option<Version>, Fault> {
    let Reference {
        subject, version, ..
    } = reference;
    // A schema that is in use may refer to one that has since been soft-deleted.
    let path = ["subjects", subject, "versions", version];
    let reply: Option<SchemaReply> = lookup
        .get_json(&API, &path, Some(("deleted", "true")))
        .await?;
    Ok(reply.map(|reply| {
        Version::from(SchemaReply {
            subject: Some(subject.clone()),
            ..reply
        })
    }))
}

async fn get(
    lookup: &mut Lookup<'_>,
    path: &[&str],
    query: Option<(&str, &str)>,
) -> Result<Option<Version>, Fault> {
    let reply: Option<SchemaReply> = lookup.get_json(&API, path, query).await?;
    Ok(reply.map(Version::from))
}

impl From<SchemaReply> for Version {
    /// A reference that names no context is in that of its schema.
    fn from(reply: SchemaReply) -> Self {
        let inherited = reply.subject.as_deref().and_then(context);
        let reference = |ReferenceReply {
                             name,
                             subject,
                             version,
                         }| Reference {
            name,
            group: None,
            subject: match (context(&subject), inherited) {
                (None, Some(context)) => format!("{context}{subject}"),
                _ => subject,
            },
            version: version.to_string(),
        };
        Self {
            references: reply
                .references
                .into_iter()
                .flatten()
                .map(reference)
                .collect(),
            text: reply.schema,
            kind: reply.schema_type.or_else(|| Some("AVRO".into())),
        }
    }
}

/// Returns the `:.context:` prefix of a subject, if it has one.
fn context(subject: &str) -> Option<&str> {
    let end = subject.strip_prefix(":.")?.find(':')?;
    Some(&subject[..end + 3])
}
