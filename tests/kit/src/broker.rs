//! A real Kafka broker, run by `hack/kafka.sh`.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication, TopicResult};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::FromClientConfig;
use rdkafka::error::KafkaResult;

use crate::names::Port;
use crate::scratch::Scratch;
use crate::{Group, PATIENCE, Process, Proxy, Signal, Topic, host_ip, unique};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../hack/kafka.sh");
const SHARED_BROKER_VARIABLE: &str = "ROUTINELOAD_TEST_KAFKA";
/// How long a broker may take to start. The first start on a machine also downloads Kafka.
const START_DEADLINE: Duration = Duration::from_mins(15);
/// The timeout for one attempt of a request that is retried until it succeeds.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// One Kafka node.
pub struct Broker {
    endpoint: Endpoint,
    proxies: Vec<Proxy>,
    listeners: BTreeMap<String, String>,
    node: Option<Node>,
}

/// A broker's process, and what it keeps across restarts. Fields drop in this order.
struct Node {
    process: Mutex<Option<Process>>,
    command: Command,
    _ports: Vec<Port>,
    data: Scratch,
}

impl Broker {
    /// The broker that all tests share. It cannot be stopped, and has no proxies.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Broker> = LazyLock::new(|| {
            if let Ok(address) = std::env::var(SHARED_BROKER_VARIABLE) {
                Broker {
                    endpoint: Endpoint(address),
                    proxies: Vec::new(),
                    listeners: BTreeMap::new(),
                    node: None,
                }
            } else {
                let mut broker = Broker::private();
                // Tests cannot stop this broker. It ends with this process.
                std::mem::forget(broker.node.take());
                broker
            }
        });
        &SHARED
    }

    /// Starts a broker for the caller alone on [`host_ip`], which is ended on drop. A start costs seconds of
    /// CPU.
    pub fn private() -> Self {
        Self::builder().start()
    }

    /// Returns a builder for a private broker with another address, proxies or settings.
    pub fn builder() -> BrokerBuilder {
        BrokerBuilder {
            ip: host_ip(),
            proxies: 0,
            listeners: Vec::new(),
            settings: Vec::new(),
            environment: Vec::new(),
        }
    }

    /// `host:port`, for `bootstrap.servers`.
    pub fn address(&self) -> &str {
        &self.endpoint.0
    }

    /// One of the proxies that [`BrokerBuilder::proxies`] added. A client that bootstraps from the proxy's
    /// address sends all of its traffic through it.
    pub fn proxy(&self, index: usize) -> &Proxy {
        &self.proxies[index]
    }

    /// `host:port` of a listener that [`BrokerBuilder::listener`] added.
    pub fn listener(&self, name: &str) -> &str {
        &self.listeners[name]
    }

    /// Creates a topic named `prefix` and a unique suffix.
    pub fn topic(&self, prefix: &str, partitions: i32) -> Topic {
        self.topic_with(prefix, partitions, &[])
    }

    /// [`topic`](Self::topic) with settings, such as `("cleanup.policy", "compact")`.
    pub fn topic_with(&self, prefix: &str, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        self.topic_named(&unique(prefix), partitions, settings)
    }

    /// Creates a topic of exactly this name: one that was missing, or that was deleted.
    pub fn topic_named(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        Topic::create(
            self.endpoint.clone(),
            name,
            (partitions, self.replicas()),
            settings,
        )
    }

    /// -1 takes `default.replication.factor`. The shared broker may be too old to understand that.
    fn replicas(&self) -> i32 {
        if self.node.is_some() { -1 } else { 1 }
    }

    /// Creates many topics of one partition each, in one request. A producer waits for their leaders.
    pub fn create_topics(&self, names: &[String]) {
        let topics: Vec<_> = names
            .iter()
            .map(|name| NewTopic::new(name, 1, TopicReplication::Fixed(self.replicas())))
            .collect();
        let results = self
            .endpoint
            .admin(async |admin, options| admin.create_topics(&topics, options).await);
        expect_all("create topic", results);
    }

    /// A view of a consumer group, which need not exist yet.
    pub fn group(&self, id: &str) -> Group {
        Group::new(self.endpoint.clone(), id)
    }

    /// Runs one of Kafka's own tools against this broker and returns what it printed. `class` is
    /// relative to `org.apache.kafka.tools`, such as `consumer.group.ConsumerGroupCommand`.
    pub fn tool(&self, class: &str, arguments: &[&str]) -> String {
        let mut command = Command::new(SCRIPT);
        command
            .args(["tool", class, "--bootstrap-server", self.address()])
            .args(arguments);
        let mut tool = Process::spawn(class, &command);
        assert!(
            tool.wait(START_DEADLINE).success(),
            "{class} failed: {}",
            tool.stdout()
        );
        tool.stdout()
    }

    /// Has a private broker throttle each client id that fetches more bytes than this in a second.
    pub fn set_fetch_quota(&self, bytes: u32) {
        assert!(self.node.is_some(), "other tests use the shared broker");
        crate::requests::set_fetch_quota(self.address(), bytes.into()).expect("a quota");
    }

    /// The file in which a private broker keeps the first messages of a partition.
    pub fn first_segment(&self, topic: &Topic, partition: i32) -> std::path::PathBuf {
        let segment = format!("data/{}-{partition}/{:020}.log", topic.name(), 0);
        self.node().data.path.join(segment)
    }

    /// Shuts a private broker down gracefully.
    pub fn stop(&self) {
        if let Some(mut process) = self.node().process().take() {
            process.signal(Signal::Cont);
            process.signal(Signal::Term);
            process.wait(PATIENCE);
        }
    }

    /// Ends a private broker with SIGKILL.
    pub fn kill(&self) {
        self.node().process().take();
    }

    /// Freezes or thaws a private broker, with [`Signal::Stop`] or [`Signal::Cont`].
    pub fn signal(&self, signal: Signal) {
        self.node()
            .process()
            .as_ref()
            .expect("a running broker")
            .signal(signal);
    }

    /// Starts a private broker again with its data and addresses, stopping it first if it runs.
    pub fn restart(&self) {
        self.stop();
        self.launch();
        self.wait_until_started();
    }

    pub(crate) fn launch(&self) {
        let node = self.node();
        *node.process() = Some(Process::spawn("Kafka", &node.command));
    }

    pub(crate) fn wait_until_started(&self) {
        let mut process = self.node().process();
        let process = process.as_mut().expect("a launched broker");
        process.wait_for_stderr("Kafka Server started", START_DEADLINE);
    }

    pub(crate) fn admin_client(&self) -> Admin {
        self.endpoint.client(&[])
    }

    fn node(&self) -> &Node {
        self.node
            .as_ref()
            .expect("other tests use the shared broker; take Broker::private()")
    }
}

impl Node {
    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The settings of a private broker or cluster. [`Broker::builder`] returns one.
#[derive(Clone)]
#[must_use]
pub struct BrokerBuilder {
    ip: IpAddr,
    proxies: usize,
    listeners: Vec<(String, String)>,
    settings: Vec<String>,
    environment: Vec<(String, String)>,
}

impl BrokerBuilder {
    /// Listens on, and advertises, this IPv4 address of the machine.
    pub fn bind(mut self, ip: IpAddr) -> Self {
        self.ip = ip;
        self
    }

    /// Adds `count` listeners that each advertise a [`Proxy`] of their own.
    pub fn proxies(mut self, count: usize) -> Self {
        self.proxies = count;
        self
    }

    /// Adds a listener with a security protocol, such as `SASL_SSL`.
    pub fn listener(mut self, name: &str, protocol: &str) -> Self {
        self.listeners.push((name.into(), protocol.into()));
        self
    }

    /// Overrides a setting of `hack/kafka/server.properties`.
    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.settings.push(format!("{key}={value}"));
        self
    }

    /// Sets an environment variable for `hack/kafka.sh` and the broker's JVM.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    pub fn start(self) -> Broker {
        let broker = self.prepare(Port::reserve(Ipv4Addr::LOCALHOST.into()));
        broker.restart();
        broker
    }

    /// A broker that has its addresses, and is yet to be launched.
    pub(crate) fn prepare(self, controller: Port) -> Broker {
        let data = Scratch::new();
        let direct = Port::reserve(self.ip);
        let endpoint = Endpoint(direct.address.to_string());
        let mut command = Command::new(SCRIPT);
        command
            .arg("run")
            .arg(&data.path)
            .arg(&endpoint.0)
            .arg(controller.address.port().to_string());

        let mut ports = vec![direct, controller];
        let mut proxies = Vec::new();
        for index in 0..self.proxies {
            let port = Port::reserve(self.ip);
            let proxy = Proxy::to(port.address);
            let bound = port.address;
            let told = proxy.address();
            command.arg(format!("PROXIED{index},PLAINTEXT,{bound},{told}"));
            ports.push(port);
            proxies.push(proxy);
        }
        let mut listeners = BTreeMap::new();
        for (name, protocol) in self.listeners {
            let port = Port::reserve(self.ip);
            command.arg(format!("{name},{protocol},{0},{0}", port.address));
            listeners.insert(name, port.address.to_string());
            ports.push(port);
        }
        command.arg("--").args(self.settings).envs(self.environment);

        let node = Node {
            process: Mutex::new(None),
            command,
            _ports: ports,
            data,
        };
        Broker {
            endpoint,
            proxies,
            listeners,
            node: Some(node),
        }
    }
}

/// The `bootstrap.servers` from which topics and groups make their clients.
#[derive(Clone)]
pub(crate) struct Endpoint(pub String);

pub(crate) type Admin = AdminClient<DefaultClientContext>;

impl Endpoint {
    pub fn config(&self, settings: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.0)
            .set("client.id", "kit")
            .set("reconnect.backoff.max.ms", "500");
        for (key, value) in settings {
            config.set(*key, *value);
        }
        config
    }

    pub fn client<C: FromClientConfig>(&self, settings: &[(&str, &str)]) -> C {
        self.config(settings).create().expect("a Kafka client")
    }

    /// Runs one admin request to its end.
    pub fn admin<T>(&self, request: impl AsyncFnOnce(&Admin, &AdminOptions) -> T) -> T {
        let options = AdminOptions::new()
            .request_timeout(Some(PATIENCE))
            .operation_timeout(Some(PATIENCE));
        block_on(request(&self.client(&[]), &options))
    }
}

/// Panics unless an admin request, and each item in it, succeeded.
#[track_caller]
pub(crate) fn expect_all(what: &str, results: KafkaResult<Vec<TopicResult>>) {
    for result in results.unwrap_or_else(|error| panic!("cannot {what}: {error}")) {
        result.unwrap_or_else(|(name, error)| panic!("cannot {what} {name}: {error}"));
    }
}
