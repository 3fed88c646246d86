//! The connection behind an [`AdminClient`](super::AdminClient), which many jobs may share.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::{Duration, Instant},
};

use rdkafka::{
    consumer::{BaseConsumer, Consumer},
    types::RDKafkaErrorCode as Code,
};
use routineload_core::{
    Fault, Reason,
    config::{
        plan::Source,
        security::{Credentials, Identity, Mechanism},
    },
};
use tokio::sync::Semaphore;

use crate::{
    kafka::{
        config::{self, LOOKUP_TIMEOUT},
        context::{ErrorContext, serve_events},
        errors::{from_error, has_code, topic_fault},
        token_refresher::TokenRefresher,
    },
    weak_cache::WeakCache,
};

/// The limit on concurrent calls. Each occupies a thread, for a whole timeout if the brokers are down.
const MAX_CALLS: usize = 32;
/// The limit on concurrent readers. Each is a separate librdkafka client, with its own threads and queue.
const MAX_READERS: usize = 8;
/// The age at which a shared client is replaced. A client keeps requesting metadata for its first job's topic
/// and group, even after that job is deleted.
const SHARED_LIFETIME: Duration = Duration::from_hours(1);

/// Runs blocking calls on a librdkafka client, limits their concurrency, and replaces the client when it goes
/// stale.
pub struct Connection {
    pub is_shared: bool,
    /// Permits for callers that create a reader to inspect a message.
    pub readers: Arc<Semaphore>,
    calls: Arc<Semaphore>,
    state: Mutex<State>,
}

struct State {
    client: Arc<Client>,
    /// When the brokers last answered a call.
    answered_at: Instant,
    /// When a call last found the brokers unreachable while no other call was answered, and the context that
    /// holds its client's errors.
    outage: Option<(Instant, Arc<ErrorContext>)>,
}

/// A librdkafka consumer that is used only for admin calls. Closing it can block on the network, so it is
/// dropped on a thread of its own.
pub struct Client {
    consumer: Option<BaseConsumer<ErrorContext>>,
    first_topic: OnceLock<String>,
    created_at: Instant,
}

impl Client {
    fn connect(source: &Source) -> Result<Arc<Self>, Fault> {
        // Even a shared client needs a group: only then does librdkafka update it when any coordinator moves.
        let consumer = config::consumer_config(source, &[])?
            .set("group.id", &source.group_id)
            .create_with_context(ErrorContext::new(source)?)
            .map_err(|error| from_error(&error, "to make a client"))?;
        let client = Arc::new(Self {
            consumer: Some(consumer),
            first_topic: OnceLock::new(),
            created_at: Instant::now(),
        });
        if client.consumer().context().uses_tokens() {
            TokenRefresher::spawn(&client, |client| {
                let consumer = client.consumer();
                consumer.context().refresh_token(consumer.client());
            })?;
        }
        Ok(client)
    }

    /// Returns the id of a broker that is up.
    ///
    /// The metadata request always names the first `topic` that it was given, even if that has been deleted. librdkafka remembers
    /// every topic that such a request names, and iterates over all of their partitions on each later request.
    pub fn live_broker(&self, topic: &str) -> Result<i32, Code> {
        let metadata = self
            .consumer()
            .fetch_metadata(
                Some(self.first_topic.get_or_init(|| topic.into())),
                LOOKUP_TIMEOUT,
            )
            .map_err(|error| error.rdkafka_error_code().unwrap_or(Code::Unknown))?;
        // Prefer the broker that just answered. It has no id if it answered as a bootstrap server.
        std::iter::once(metadata.orig_broker_id())
            .chain(
                metadata
                    .brokers()
                    .iter()
                    .map(rdkafka::metadata::MetadataBroker::id),
            )
            .find(|&id| id >= 0)
            .ok_or(Code::LeaderNotAvailable)
    }

    pub fn consumer(&self) -> &BaseConsumer<ErrorContext> {
        self.consumer.as_ref().expect("only taken on drop")
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let consumer = self.consumer.take();
        let _ = std::thread::Builder::new().spawn(move || drop(consumer));
    }
}

/// The key under which jobs share a connection: everything that decides where a client connects, and as whom.
///
/// It holds the Secrets' values rather than their names. So a changed Secret gets a new client, and a job gains
/// no access by using the same Secret name as another.
#[derive(PartialEq)]
struct ConnectionKey {
    brokers: Vec<String>,
    properties: BTreeMap<String, String>,
    tls: Option<(Option<String>, Option<Identity>)>,
    /// A mechanism's own settings hold both the names and the values of their Secrets.
    sasl: Option<(Mechanism, Option<Credentials>)>,
    skip_hostname_check: bool,
    client_id_suffix: Option<String>,
}

impl ConnectionKey {
    fn of(source: &Source) -> Result<Self, Fault> {
        // There is no `..` here, so that whoever adds a field to `Source` must decide whether it belongs in
        // the key.
        let Source {
            brokers,
            properties,
            tls,
            sasl,
            skip_hostname_check,
            client_id_suffix,
            max_marker_bytes: _,
            topic: _,
            group_id: _,
            start_from: _,
            start_offsets: _,
            start_from_group: _,
            reader: _,
            end: _,
            replay: _,
        } = source;
        Ok(Self {
            brokers: brokers.clone(),
            properties: properties.clone(),
            tls: match tls {
                Some(tls) => Some((tls.ca_pem()?.map(Into::into), tls.identity()?.cloned())),
                None => None,
            },
            sasl: match sasl {
                Some(sasl) => {
                    let credentials = sasl
                        .credentials
                        .as_ref()
                        .map(|secret| secret.value().cloned());
                    Some((sasl.mechanism.clone(), credentials.transpose()?))
                }
                None => None,
            },
            skip_hostname_check: *skip_hostname_check,
            client_id_suffix: client_id_suffix.clone(),
        })
    }
}

impl Connection {
    /// Opens a connection for one job alone.
    pub fn own(source: &Source) -> Result<Arc<Self>, Fault> {
        Self::open(source, false).map(Arc::new)
    }

    /// Returns the connection that all jobs with the same brokers, settings and credentials share.
    pub fn shared(source: &Source) -> Result<Arc<Self>, Fault> {
        static SHARED: WeakCache<ConnectionKey, Connection> = WeakCache::new();
        SHARED.get_or_create(ConnectionKey::of(source)?, || Self::open(source, true))
    }

    fn open(source: &Source, is_shared: bool) -> Result<Self, Fault> {
        Ok(Self {
            is_shared,
            readers: Arc::new(Semaphore::new(MAX_READERS)),
            calls: Arc::new(Semaphore::new(MAX_CALLS)),
            state: Mutex::new(State {
                client: Client::connect(source)?,
                answered_at: Instant::now(),
                outage: None,
            }),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `lookup` on a blocking thread. `source` is that of the calling job, whose topic and group an error
    /// names.
    pub async fn call<T: Send + 'static>(
        self: Arc<Self>,
        source: Arc<Source>,
        lookup: impl FnOnce(&Client) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let queued_at = Instant::now();
        let permit = self.calls.clone().acquire_owned().await;
        // If another call found the brokers unreachable while this one was queued, fail at once rather than
        // wait for the same timeout.
        let outage = self.state().outage.clone();
        if let Some((_, errors)) = outage.filter(|&(at, _)| at > queued_at) {
            let fault = topic_fault(&source, &source.topic, Code::BrokerTransportFailure);
            return Err(errors.explain_to(&source, fault));
        }
        blocking(move || {
            let _permit = permit;
            let client = self.state().client.clone();
            let began = Instant::now();
            let consumer = client.consumer();
            // librdkafka does not connect until it has a token, if it needs one.
            serve_events(consumer, drop);
            let result = lookup(&client);
            serve_events(consumer, drop);
            self.record_outcome(&source, &client, began, result.as_ref().err());
            result.map_err(|fault| consumer.context().explain_to(&source, fault))
        })
        .await
    }

    /// Records whether the brokers answered a call, and replaces the client if it is stale.
    fn record_outcome(
        &self,
        source: &Source,
        client: &Arc<Client>,
        began: Instant,
        fault: Option<&Fault>,
    ) {
        let is_unanswered = fault.is_some_and(|fault| fault.reason == Reason::KafkaUnreachable);
        let mut state = self.state();
        if !is_unanswered {
            state.answered_at = Instant::now();
            state.outage = None;
        } else if state.answered_at <= began {
            state.outage = Some((Instant::now(), client.consumer().context().clone()));
        }
        // A client that has lost all of its brokers may never reach a group's coordinator again, and admin
        // calls never look for a coordinator that has moved.
        let is_stale = is_unanswered
            || fault.is_some_and(|fault| has_code(fault, Code::NotCoordinator))
            || (self.is_shared && client.created_at.elapsed() > SHARED_LIFETIME);
        if is_stale
            && Arc::ptr_eq(client, &state.client)
            && let Ok(fresh) = Client::connect(source)
        {
            state.client = fresh;
        }
    }
}

/// Runs `work` on Tokio's blocking thread pool.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    let task = tokio::task::spawn_blocking(work);
    task.await
        .map_err(|error| Fault::new(Reason::Unknown, error))?
}

#[cfg(test)]
mod tests {
    use super::*;
    use routineload_core::config::{
        plan::example,
        security::{Authority, FromSecret, Sasl, Tls},
    };

    fn filled<T>(name: &str, value: T) -> FromSecret<T> {
        let mut secret = FromSecret::named(name);
        secret.fill(value);
        secret
    }

    fn secured(secret: &str, [username, password, ca, key]: [&str; 4]) -> Source {
        Source {
            tls: Some(Tls {
                ca: Some(Authority {
                    certificates: filled(secret, ca.into()),
                    key: None,
                }),
                identity: Some(filled(
                    secret,
                    Identity {
                        chain: "chain".into(),
                        key: key.into(),
                    },
                )),
            }),
            sasl: Some(Sasl {
                mechanism: Mechanism::Plain,
                credentials: Some(filled(
                    secret,
                    Credentials {
                        username: username.into(),
                        password: password.into(),
                    },
                )),
            }),
            ..example().source
        }
    }

    #[test]
    fn only_equal_brokers_settings_and_credentials_share_a_client() {
        const USUAL: [&str; 4] = ["user", "password", "ca", "key"];
        let shares = |other: Source| {
            ConnectionKey::of(&other).unwrap()
                == ConnectionKey::of(&secured("kafka", USUAL)).unwrap()
        };
        assert!(shares(Source {
            topic: "other".into(),
            group_id: "other".into(),
            ..secured("another-name", USUAL)
        }));
        for part in 0..USUAL.len() {
            let mut values = USUAL;
            values[part] = "other";
            assert!(!shares(secured("kafka", values)), "{values:?}");
        }
        let edits: [fn(&mut Source); 7] = [
            |source| source.skip_hostname_check = true,
            |source| source.client_id_suffix = Some("warpstream_az=a".into()),
            |source| source.brokers.push("other:9092".into()),
            |source| {
                source.properties.insert("client.rack".into(), "a".into());
            },
            |source| source.tls = None,
            |source| source.sasl = None,
            |source| source.sasl.as_mut().unwrap().mechanism = Mechanism::ScramSha512,
        ];
        for edit in edits {
            let mut source = secured("kafka", USUAL);
            edit(&mut source);
            assert!(!shares(source));
        }
    }
}
