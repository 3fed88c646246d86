//! The librdkafka client context, which finds out why a call failed.
//!
//! When librdkafka cannot connect, a call only times out. The cause arrives separately, as text in a log or
//! error callback. The context records that text, and adds it to the call's fault.

use std::{
    borrow::Borrow,
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use rdkafka::{
    ClientContext, Statistics,
    client::Client,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::KafkaError,
    types::RDKafkaErrorCode as Code,
};
use routineload_core::{Fault, Offset, Partition, Reason, config::plan::Source};

use super::{errors::has_code, token_refresher::TokenRefresher};

/// How long a TLS or SASL rejection is remembered. librdkafka reports a repeated failure only once in 30 s.
const REJECTION_TTL: Duration = Duration::from_secs(45);

/// The context of every Kafka client. It records connection errors, holds the client's source of tokens or
/// tickets, and receives statistics.
pub struct ErrorContext {
    group: String,
    has_tls: bool,
    has_sasl: bool,
    tokens: Option<TokenRefresher>,
    #[cfg(feature = "kafka-security")]
    kerberos: Option<std::sync::Arc<super::kerberos::Login>>,
    reported: Mutex<Reported>,
}

/// What librdkafka's callbacks have reported.
#[derive(Default)]
struct Reported {
    /// The topic that the client reads now.
    topic: String,
    /// The text of the latest connection error.
    last_error: Option<String>,
    /// The latest TLS or SASL rejection, and its time. It is kept separately, because the disconnect that
    /// follows it would overwrite it.
    rejection: Option<(Fault, Instant)>,
    lines_logged: u64,
    fetch_positions: BTreeMap<Partition, Offset>,
}

impl ErrorContext {
    pub fn new(source: &Source) -> Result<Self, Fault> {
        Ok(Self {
            group: source.group_id.clone(),
            has_tls: source.tls.is_some(),
            has_sasl: source.sasl.is_some(),
            tokens: TokenRefresher::new(source)?,
            #[cfg(feature = "kafka-security")]
            kerberos: super::kerberos::Login::of(source)?,
            reported: Mutex::new(Reported {
                topic: source.topic.clone(),
                ..Reported::default()
            }),
        })
    }

    fn reported(&self) -> MutexGuard<'_, Reported> {
        self.reported.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_topic(&self, topic: &str) {
        topic.clone_into(&mut self.reported().topic);
    }

    pub fn lines_logged(&self) -> u64 {
        self.reported().lines_logged
    }

    /// Returns each partition's next fetch offset from the latest statistics. The map is empty if none have
    /// arrived since the last call.
    pub fn take_fetch_positions(&self) -> BTreeMap<Partition, Offset> {
        std::mem::take(&mut self.reported().fetch_positions)
    }

    pub fn uses_tokens(&self) -> bool {
        self.tokens.is_some()
    }

    /// Gives the client of this context a token, if one is due. This blocks the thread while it is fetched.
    pub fn refresh_token<C: ClientContext>(&self, client: &Client<C>) {
        if let Some(tokens) = &self.tokens {
            tokens.refresh(client);
        }
    }

    /// Adds to `fault` the connection error behind it, or the ACL that is missing. If a rejection, or the
    /// lack of a token or a ticket, caused it, that fault is returned instead.
    pub fn explain(&self, fault: Fault) -> Fault {
        let topic = self.reported().topic.clone();
        self.explain_for(&topic, &self.group, fault)
    }

    /// Like [`explain`](Self::explain), for one of the jobs that share the client.
    pub fn explain_to(&self, job: &Source, fault: Fault) -> Fault {
        self.explain_for(&job.topic, &job.group_id, fault)
    }

    /// Like [`explain`](Self::explain), for a request about this topic and group.
    pub fn explain_for(&self, topic: &str, group: &str, fault: Fault) -> Fault {
        let append = |more: &str| {
            Fault::new(fault.reason, format_args!("{}; {more}", fault.message))
                .with_detail(fault.detail.clone())
        };
        let is = |code| has_code(&fault, code);
        match fault.reason {
            Reason::KafkaAccessDenied
                if is(Code::TopicAuthorizationFailed) && !topic.is_empty() =>
            {
                append(&format!("the job needs Read on topic {topic}"))
            }
            Reason::KafkaAccessDenied if is(Code::GroupAuthorizationFailed) => {
                append(&format!("the job needs Read on group {group}"))
            }
            Reason::KafkaUnreachable => {
                let reported = self.reported();
                let rejection = reported
                    .rejection
                    .as_ref()
                    .filter(|(_, at)| at.elapsed() < REJECTION_TTL)
                    .map(|(rejection, _)| rejection);
                let no_token = self.tokens.as_ref().and_then(TokenRefresher::failure);
                #[cfg(not(feature = "kafka-security"))]
                let no_ticket = None;
                #[cfg(feature = "kafka-security")]
                let no_ticket = self.kerberos.as_ref().and_then(|login| login.failure());
                let no_login = no_token.or(no_ticket);
                match (no_login.as_ref().or(rejection), &reported.last_error) {
                    (Some(cause), _) => cause.clone(),
                    (None, Some(last_error)) => append(last_error),
                    (None, None) => fault,
                }
            }
            _ => fault,
        }
    }

    /// Records one of librdkafka's connection errors.
    fn record_error(&self, failure: &str) {
        let hint = self.hint(failure);
        let failure = normalize(failure);
        let mut reported = self.reported();
        if let Some(rejection) = rejection(failure) {
            reported.rejection = Some((rejection, Instant::now()));
        }
        reported.last_error = Some(match hint {
            Some(hint) => format!("{}; {hint}", disconnect_message(failure)),
            None => failure.to_owned(),
        });
    }

    /// Suggests which setting may be wrong when a broker closes the connection. This is only a guess: a
    /// listener that requires TLS or SASL just disconnects, and so does a broker that is shutting down.
    fn hint(&self, failure: &str) -> Option<&'static str> {
        let is_in = |state| failure.contains(&format!("in state {state}"));
        let disconnects = [
            "Disconnected",
            "Invalid response size",
            "wrong version number",
        ];
        if !disconnects.iter().any(|words| failure.contains(words)) {
            None
        } else if is_in("SSL_HANDSHAKE") {
            Some("if that listener has no TLS, remove source.tls")
        } else if is_in("APIVERSION_QUERY") && !self.has_tls {
            Some("if that listener has TLS, set source.tls")
        } else {
            (is_in("UP") && !self.has_sasl)
                .then_some("if that listener wants a login, set source.sasl")
        }
    }
}

fn disconnect_message(failure: &str) -> String {
    let broker = failure.split(": ").next().unwrap_or_default();
    format!("{broker} closed the connection")
}

/// Removes timings, which would make each repeat look like a new fault, and librdkafka's advice about settings
/// that a job does not have.
fn normalize(failure: &str) -> &str {
    let tails = [" (after ", ": broker certificate could not", " (see ssl."];
    tails.iter().fold(failure, |text, tail| {
        text.split(tail).next().unwrap_or(text)
    })
}

/// Returns a fault if the error is a TLS or SASL rejection, which a retry cannot fix. A handshake that was
/// merely interrupted is not a rejection.
fn rejection(failure: &str) -> Option<Fault> {
    let mentions = |parts: &[&str]| parts.iter().any(|part| failure.contains(part));
    let (reason, what) = if mentions(&["certificate verify failed", "verify broker certificate"]) {
        let what = "the broker's certificate is not from a trusted CA, has expired, or is not for that host name";
        (Reason::KafkaTlsFailed, what)
    } else if mentions(&[
        "alert bad certificate",
        "alert certificate",
        "alert unknown ca",
    ]) {
        let what = "the broker wants a client certificate that it trusts";
        (Reason::KafkaTlsFailed, what)
    } else if mentions(&["alert handshake failure", "alert protocol version"]) {
        (Reason::KafkaTlsFailed, "the broker refused the handshake")
    } else if mentions(&["Local: Broker transport", "Timed out", "Disconnected"]) {
        return None;
    } else if mentions(&["SASL authentication error", "mechanism handshake failed"]) {
        (Reason::KafkaLoginRefused, "Kafka refused the login")
    } else {
        return None;
    };
    Some(Fault::new(reason, format_args!("{what} ({failure})")))
}

impl ClientContext for ErrorContext {
    /// Logs at debug level only. librdkafka repeats an error on every attempt, and the resulting fault is
    /// logged once elsewhere.
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, message);
        self.reported().lines_logged += 1;
        // A closed connection is reported only here, in a message that starts with a thread's name.
        if facility == "FAIL" {
            self.record_error(message.split_once("]: ").map_or(message, |(_, rest)| rest));
        }
    }

    fn stats(&self, statistics: Statistics) {
        let mut reported = self.reported();
        let partitions = statistics
            .topics
            .get(&reported.topic)
            .into_iter()
            .flat_map(|topic| topic.partitions.values());
        reported.fetch_positions = partitions
            .map(|p| (p.partition.into(), p.next_offset))
            .collect();
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(%error, reason);
        if error.rdkafka_error_code() != Some(Code::AllBrokersDown) {
            self.record_error(reason);
        }
    }
}

impl ConsumerContext for ErrorContext {}

/// Gives a consumer a token if one is due, and polls it until its queue of log and error events is empty. They
/// would otherwise pile up in a client that never polls for messages.
pub fn serve_events<C: ConsumerContext + Borrow<ErrorContext>>(
    consumer: &BaseConsumer<C>,
    mut on_error: impl FnMut(KafkaError),
) {
    let errors: &ErrorContext = C::borrow(consumer.context());
    errors.refresh_token(consumer.client());
    // `poll` also returns `None` after it has served an event, so a single `None` does not mean that the queue
    // is empty.
    let mut empty_polls = 0;
    while empty_polls < 8 {
        let logged = errors.lines_logged();
        match consumer.poll(Duration::ZERO) {
            Some(Err(error)) => on_error(error),
            _ => empty_polls += usize::from(errors.lines_logged() == logged),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::errors::from_code;
    use routineload_core::config::plan::example;

    fn explained(failures: &[&str]) -> Fault {
        let errors = ErrorContext::new(&example().source).unwrap();
        for failure in failures {
            errors.record_error(failure);
        }
        errors.explain(from_code(Code::BrokerTransportFailure, "to answer"))
    }

    #[test]
    fn an_explained_fault_keeps_its_code() {
        let fault = explained(&["k:9093/1: Connection refused"]);
        assert!(fault.message.ends_with("Connection refused"), "{fault}");
        assert!(has_code(&fault, Code::BrokerTransportFailure));
    }

    #[test]
    fn an_interrupted_handshake_is_not_a_rejection() {
        for failure in [
            "k:9093/1: SASL authentication error: SaslAuthenticateRequest failed: Local: Broker transport failure",
            "k:9093/1: SASL SCRAM-SHA-512 mechanism handshake failed: Local: Timed out: broker's supported mechanisms: (n/a)",
            "k:9093/1: SSL handshake failed: Disconnected: connection reset by peer",
        ] {
            assert_eq!(explained(&[failure]).reason, Reason::KafkaUnreachable);
        }
    }

    #[test]
    fn a_rejection_outlasts_the_disconnect_that_follows_and_reads_the_same_each_time() {
        let refused = |after: &str| {
            let failure = format!("k:9093/1: SASL authentication error: no (after {after})");
            explained(&[&failure, "k:9093/1: Disconnected"])
        };
        assert_eq!(refused("3ms").reason, Reason::KafkaLoginRefused);
        assert_eq!(refused("3ms"), refused("400ms"));
    }
}
