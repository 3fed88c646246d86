//! The librdkafka settings that all of a job's clients share.

use std::time::Duration;

use rdkafka::{ClientConfig, config::RDKafkaLogLevel};
use routineload_core::{
    Fault,
    config::plan::{KAFKA_PROPERTIES, Source},
};

use super::security;

/// The timeout of a request for metadata or offsets.
pub const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns the settings that every client starts from. A producer ignores those that are only for consumers.
/// The job's own properties override `defaults`.
///
/// The client's context must be, or delegate to, an [`ErrorContext`](super::context::ErrorContext).
pub fn base_config(source: &Source, defaults: &[(&str, &str)]) -> Result<ClientConfig, Fault> {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", source.brokers.join(","))
        .set("client.id", source.client_id("routineload"))
        .set("reconnect.backoff.max.ms", "2000")
        .set("socket.keepalive.enable", "true")
        .set("socket.connection.setup.timeout.ms", "10000")
        .set("session.timeout.ms", "10000")
        .set("heartbeat.interval.ms", "1000")
        // librdkafka reports that a broker closed the connection only at this log level.
        .set_log_level(RDKafkaLogLevel::Info);
    for (name, value) in defaults {
        config.set(*name, *value);
    }
    for (name, value) in &source.properties {
        if KAFKA_PROPERTIES.contains(&name.as_str()) {
            config.set(name, value);
        }
    }
    security::configure(&mut config, source)?;
    Ok(config)
}

/// Returns the settings for a consumer. Those that the delivery guarantee depends on are set last, so that
/// nothing overrides them.
pub fn consumer_config(source: &Source, defaults: &[(&str, &str)]) -> Result<ClientConfig, Fault> {
    let mut config = base_config(source, defaults)?;
    config
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("auto.offset.reset", "error")
        .set("isolation.level", "read_committed")
        .set("allow.auto.create.topics", "false");
    Ok(config)
}
