//! Reads the files of the ConfigMap that holds a job's schema.

use std::{fmt::Display, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use routineload_core::{Fault, Reason, config::writer_schema::Files};

/// A ConfigMap's text and binary keys together, as a pod's mount shows them.
pub fn schema_files(config_map: ConfigMap) -> Arc<Files> {
    let text = config_map.data.into_iter().flatten();
    let binary = config_map.binary_data.into_iter().flatten();
    let text = text.map(|(key, text)| (key, text.into_bytes()));
    Arc::new(
        text.chain(binary.map(|(key, bytes)| (key, bytes.0)))
            .collect(),
    )
}

pub fn config_map_not_found(config_map: impl Display) -> Fault {
    Fault::new(
        Reason::SchemaInvalid,
        format_args!("there is no ConfigMap {config_map}"),
    )
}
