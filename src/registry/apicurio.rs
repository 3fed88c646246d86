//! Apicurio's own API, in versions 2 and 3. Unlike its copy of Confluent's API, it tells global ids from content ids.

use routineload_core::{Fault, config::writer_schema::SchemaId};
use serde::Deserialize;

use super::client::{Api, Lookup, Reference, Version};

const API: Api = Api {
    media_types: "*/*",
    is_not_found: |error| {
        let names = [
            "ContentNotFoundException",
            "ArtifactNotFoundException",
            "VersionNotFoundException",
        ];
        names.iter().any(|name| error["name"] == *name)
    },
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReferenceReply {
    name: String,
    group_id: Option<String>,
    artifact_id: String,
    version: String,
}

pub async fn by_id(lookup: &mut Lookup<'_>, id: SchemaId) -> Result<Option<Version>, Fault> {
    let kind = match id {
        SchemaId::ApicurioGlobal(_) => "globalIds",
        _ => "contentIds",
    };
    get(lookup, &["ids", kind, &id.to_string()], &[]).await
}

pub async fn referred_to(
    lookup: &mut Lookup<'_>,
    reference: &Reference,
) -> Result<Option<Version>, Fault> {
    let group = reference.group.as_deref().unwrap_or("default");
    let path = [
        "groups",
        group,
        "artifacts",
        &reference.subject,
        "versions",
        &reference.version,
    ];
    // Version 3 has the version's metadata at that path, and its text below.
    let is_version_2 = lookup.url().path().trim_end_matches('/').ends_with("/v2");
    get(lookup, &path, if is_version_2 { &[] } else { &["content"] }).await
}

/// Reads a schema's text from `text_path` under `path`, and its references.
async fn get(
    lookup: &mut Lookup<'_>,
    path: &[&str],
    text_path: &[&str],
) -> Result<Option<Version>, Fault> {
    let Some(text) = lookup.get(&API, &[path, text_path].concat(), None).await? else {
        return Ok(None);
    };
    let text = String::from_utf8(text.into()).map_err(|_| lookup.not_a_schema())?;
    // This reply must be a list, so a web page in the registry's place is never taken for a schema.
    let path = [path, &["references"]].concat();
    let references: Option<Vec<ReferenceReply>> = lookup.get_json(&API, &path, None).await?;
    let reference = |reply: ReferenceReply| Reference {
        name: reply.name,
        group: reply.group_id,
        subject: reply.artifact_id,
        version: reply.version,
    };
    let references = references.ok_or_else(|| lookup.not_a_schema())?;
    Ok(Some(Version {
        text,
        kind: None,
        references: references.into_iter().map(reference).collect(),
    }))
}
