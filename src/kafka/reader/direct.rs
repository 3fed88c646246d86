//! Translates a job's source to the direct reader's settings, and that reader's errors to faults.

use std::{collections::BTreeMap, str::FromStr, sync::Arc, time::Duration};

use rdkafka::types::{RDKafkaErrorCode as Code, RDKafkaRespErr};
use routineload_core::{
    Fault, Reason,
    config::{
        plan::{KafkaReader, Source},
        security::{Mechanism, Tls},
    },
};
use routineload_fetch::{
    AddressFamily, BearerToken, Error, Reader, Sasl, Settings, decode::Progress,
};
use rustls::ClientConfig;

use super::{Cause, RangeFailure, RangeProgress, any_hostname};
use crate::{
    kafka::{errors::from_code, oauth::TokenSource},
    net,
};

/// Makes a direct reader. The inner error says why this source needs librdkafka's.
pub fn connect(source: &Source) -> Result<Result<Reader, String>, Fault> {
    let cannot_start = |error| {
        Fault::new(
            Reason::Unknown,
            format_args!("no reader can be made: {error}"),
        )
    };
    match settings(source)? {
        Ok(settings) => Reader::new(settings).map(Ok).map_err(cannot_start),
        Err(why) => Ok(Err(why)),
    }
}

fn settings(source: &Source) -> Result<Result<Settings, String>, Fault> {
    if source.reader == KafkaReader::Librdkafka {
        return Ok(Err("source.reader is Librdkafka".into()));
    }
    let mut settings = Settings::new(source.brokers.clone());
    settings.client_id = source.client_id(&settings.client_id);
    if let Err(name) = apply(&source.properties, &mut settings) {
        return Ok(Err(format!(
            "only librdkafka understands this value of {name}"
        )));
    }
    if let Some(tls) = &source.tls {
        // OpenSSL takes keys and certificates that rustls does not, and says what is wrong with the others.
        match tls_config(tls, source.skip_hostname_check) {
            Ok(config) => settings.tls = Some(config.into()),
            Err(fault) => return Ok(Err(format!("rustls says that {}", fault.message))),
        }
    }
    if let Some(sasl) = &source.sasl {
        settings.sasl = match sasl.mechanism {
            Mechanism::Plain => Some(Sasl::Plain(sasl.credentials()?.clone())),
            Mechanism::ScramSha256 => Some(Sasl::ScramSha256(sasl.credentials()?.clone())),
            Mechanism::ScramSha512 => Some(Sasl::ScramSha512(sasl.credentials()?.clone())),
            Mechanism::OAuthBearer(_) | Mechanism::AwsMskIam(_) => {
                TokenSource::of(source)?.map(bearer)
            }
            Mechanism::Gssapi(_) => return Ok(Err("the job logs in with Kerberos".into())),
        };
    }
    Ok(Ok(settings))
}

fn tls_config(tls: &Tls, skip_hostname_check: bool) -> Result<ClientConfig, Fault> {
    let mut config = net::tls_config_with(true, tls, "Kafka")?;
    if skip_hostname_check {
        any_hostname::allow(&mut config, net::trust_roots(tls.ca_pem()?)?);
    }
    Ok(config)
}

fn bearer(tokens: Arc<TokenSource>) -> Sasl {
    Sasl::OAuthBearer(Arc::new(move || {
        Ok(BearerToken {
            text: tokens.token()?.text,
            extensions: tokens.extensions().clone().into_iter().collect(),
        })
    }))
}

/// Applies the job's librdkafka properties. The error is the name of one whose value is not understood.
fn apply<'a>(
    properties: &'a BTreeMap<String, String>,
    settings: &mut Settings,
) -> Result<(), &'a str> {
    let unset = |(name, value): (&'a String, &String)| {
        set(settings, name, value).is_none().then_some(&**name)
    };
    properties.iter().find_map(unset).map_or(Ok(()), Err)
}

fn set(settings: &mut Settings, name: &str, value: &str) -> Option<()> {
    fn number<T: FromStr + PartialOrd + From<u8>>(value: &str, least: u8) -> Option<T> {
        // librdkafka reads a leading zero as octal.
        let is_decimal = value == "0" || !value.starts_with('0');
        value
            .parse()
            .ok()
            .filter(|number| is_decimal && *number >= least.into())
    }
    let millis = |least| number::<u32>(value, least).map(|ms| Duration::from_millis(ms.into()));
    let unless_zero =
        || number::<u32>(value, 0).map(|bytes| Some(bytes).filter(|&bytes| bytes > 0));
    match name {
        "broker.address.family" => {
            settings.address_family = match value {
                "any" => AddressFamily::Any,
                "v4" => AddressFamily::V4,
                "v6" => AddressFamily::V6,
                _ => return None,
            }
        }
        "check.crcs" => settings.check_crcs = value.parse().ok()?,
        // The other value makes a Kerberos principal of a bootstrap server's canonical name.
        "client.dns.lookup" => (value == "use_all_dns_ips").then_some(())?,
        "client.rack" => value.clone_into(&mut settings.rack),
        "connections.max.idle.ms" => {
            settings.max_idle = Some(millis(0)?).filter(|idle| !idle.is_zero());
        }
        "fetch.max.bytes" => settings.fetch_max_bytes = number(value, 0)?,
        "fetch.min.bytes" => settings.fetch_min_bytes = number(value, 1)?,
        "fetch.wait.max.ms" => settings.fetch_wait = millis(0)?,
        "max.partition.fetch.bytes" => settings.partition_max_bytes = number(value, 1)?,
        "topic.metadata.refresh.interval.ms" if matches!(value, "-1" | "0") => {}
        "metadata.max.age.ms" | "topic.metadata.refresh.interval.ms" => {
            settings.metadata_max_age = settings.metadata_max_age.min(millis(1)?);
        }
        "receive.message.max.bytes" => settings.max_response_bytes = number(value, 1)?,
        "reconnect.backoff.max.ms" => settings.reconnect_backoff_max = millis(0)?,
        "reconnect.backoff.ms" => settings.reconnect_backoff = millis(0)?,
        "socket.connection.setup.timeout.ms" => settings.setup_timeout = millis(1)?,
        "socket.keepalive.enable" => settings.keepalive = value.parse().ok()?,
        "socket.receive.buffer.bytes" => settings.receive_buffer_bytes = unless_zero()?,
        "socket.send.buffer.bytes" => settings.send_buffer_bytes = unless_zero()?,
        // These are for the group's member, and for a queue that the direct reader does not have.
        "heartbeat.interval.ms"
        | "max.poll.interval.ms"
        | "session.timeout.ms"
        | "fetch.queue.backoff.ms"
        | "queued.max.messages.kbytes"
        | "queued.min.messages" => {}
        _ => return None,
    }
    Some(())
}

pub fn progress(source: &Source, progress: Progress, error: Option<&Error>) -> RangeProgress {
    let range = progress.range;
    let action = format!(
        "to read partition {} at offset {}",
        range.partition, range.start
    );
    // librdkafka takes such a range over, in this scan or the next.
    let error = error.filter(|error| !matches!(error, Error::Unsupported(_)));
    RangeProgress {
        position: range.start,
        leader_epoch: progress.leader_epoch,
        failure: error.map(|error| RangeFailure {
            fault: fault(source, error, &action),
            cause: match error {
                Error::Unreadable { offsets, .. } => Cause::UnreadableTo(offsets.end),
                Error::Truncated { end } => Cause::TruncatedTo(*end),
                _ => Cause::Other,
            },
        }),
    }
}

/// Returns the fault that librdkafka's reader has for the same cause. `action` completes "Kafka failed …".
fn fault(source: &Source, error: &Error, action: &str) -> Fault {
    let failed = |reason| Fault::new(reason, format_args!("Kafka failed {action}: {error}"));
    match error {
        Error::Unreachable(_) | Error::Unsupported(_) => failed(Reason::KafkaUnreachable),
        Error::Throttled(_) => failed(Reason::KafkaBusy),
        Error::Truncated { .. } => failed(Reason::OffsetOutOfRange),
        Error::Unreadable { .. } => failed(Reason::KafkaDataUnreadable),
        Error::Authentication(why) => Fault::new(
            Reason::KafkaLoginRefused,
            format_args!("Kafka refused the login ({why})"),
        ),
        Error::Token(fault) => fault.clone(),
        Error::Code(code) => match RDKafkaRespErr::try_from(i32::from(*code)).map(Code::from) {
            // A broker that has just started says so too. Whether the topic is gone is for the admin client to say.
            Ok(Code::UnknownTopicOrPartition | Code::UnknownTopicId) => {
                from_code(Code::UnknownPartition, action)
            }
            Ok(code @ Code::TopicAuthorizationFailed) => {
                let mut fault = from_code(code, action);
                fault.message = format!(
                    "{}; the job needs Read on topic {}",
                    fault.message, source.topic
                );
                fault
            }
            Ok(code) => from_code(code, action),
            Err(_) => failed(Reason::Unknown),
        },
    }
}

#[cfg(test)]
mod tests {
    use routineload_core::config::plan::{KAFKA_PROPERTIES, example};

    use super::*;

    #[test]
    fn fetches_carry_the_suffix_of_the_client_id() {
        let mut source = example().source;
        source.client_id_suffix = Some("warpstream_az=a".into());
        let settings = settings(&source).unwrap().unwrap();
        assert_eq!(settings.client_id, "routineload,warpstream_az=a");
    }

    #[test]
    fn every_allowed_property_is_understood_and_an_unclear_value_is_left_to_librdkafka() {
        let settings = &mut Settings::new(Vec::new());
        for name in KAFKA_PROPERTIES {
            let values = ["1000", "false", "v4", "use_all_dns_ips"];
            assert!(
                values
                    .iter()
                    .any(|value| set(settings, name, value).is_some()),
                "{name}"
            );
        }
        assert_eq!(
            (settings.fetch_max_bytes, settings.check_crcs),
            (1000, false)
        );
        assert_eq!(settings.metadata_max_age, Duration::from_secs(1));
        for value in ["0x400", "010", "-5", "1e3", ""] {
            assert_eq!(set(settings, "fetch.max.bytes", value), None, "{value}");
        }
    }
}
