//! How a reader connects and fetches. Each setting names the librdkafka property that it stands for.

use std::{sync::Arc, time::Duration};

use routineload_core::{Fault, config::security::Credentials};
use tokio_rustls::rustls::ClientConfig;

/// A reader's settings.
#[derive(Clone)]
pub struct Settings {
    /// `bootstrap.servers`, each as `host:port`.
    pub brokers: Vec<String>,
    pub client_id: String,
    pub tls: Option<Arc<ClientConfig>>,
    pub sasl: Option<Sasl>,
    /// `client.rack`
    pub rack: String,
    /// `check.crcs`
    pub check_crcs: bool,
    /// `fetch.max.bytes`
    pub fetch_max_bytes: i32,
    /// `max.partition.fetch.bytes`
    pub partition_max_bytes: i32,
    /// `fetch.min.bytes`
    pub fetch_min_bytes: i32,
    /// `fetch.wait.max.ms`
    pub fetch_wait: Duration,
    /// `receive.message.max.bytes`: the most that a response, or one record once decompressed, may take.
    pub max_response_bytes: usize,
    /// `metadata.max.age.ms` or `topic.metadata.refresh.interval.ms`, whichever is less.
    pub metadata_max_age: Duration,
    /// `reconnect.backoff.ms`
    pub reconnect_backoff: Duration,
    /// `reconnect.backoff.max.ms`
    pub reconnect_backoff_max: Duration,
    /// `socket.connection.setup.timeout.ms`
    pub setup_timeout: Duration,
    /// `connections.max.idle.ms`
    pub max_idle: Option<Duration>,
    /// `socket.keepalive.enable`
    pub keepalive: bool,
    /// `socket.receive.buffer.bytes`
    pub receive_buffer_bytes: Option<u32>,
    /// `socket.send.buffer.bytes`
    pub send_buffer_bytes: Option<u32>,
    /// `broker.address.family`
    pub address_family: AddressFamily,
}

/// Which of a broker's addresses may be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressFamily {
    Any,
    V4,
    V6,
}

/// A SASL mechanism with its credentials.
#[derive(Clone)]
pub enum Sasl {
    Plain(Credentials),
    ScramSha256(Credentials),
    ScramSha512(Credentials),
    /// The function is called for each authentication, and may block.
    OAuthBearer(Arc<dyn Fn() -> Result<BearerToken, Fault> + Send + Sync>),
}

/// A token for OAUTHBEARER, and the SASL extensions to send with it.
pub struct BearerToken {
    pub text: String,
    pub extensions: Vec<(String, String)>,
}

impl Settings {
    /// The defaults, without TLS or SASL.
    pub fn new(brokers: Vec<String>) -> Self {
        Self {
            brokers,
            client_id: "routineload".into(),
            tls: None,
            sasl: None,
            rack: String::new(),
            check_crcs: true,
            fetch_max_bytes: 1 << 20,
            partition_max_bytes: 1 << 20,
            fetch_min_bytes: 1,
            // Only ranges that are known to exist are read, so there is little to wait for.
            fetch_wait: Duration::from_millis(10),
            max_response_bytes: 100_000_000,
            metadata_max_age: Duration::from_mins(5),
            reconnect_backoff: Duration::from_millis(100),
            reconnect_backoff_max: Duration::from_secs(2),
            setup_timeout: Duration::from_secs(10),
            max_idle: None,
            keepalive: true,
            receive_buffer_bytes: None,
            send_buffer_bytes: None,
            address_family: AddressFamily::Any,
        }
    }
}
