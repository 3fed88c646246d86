//! What the integration, chaos and cluster tests share: a real Kafka broker, its topics and groups,
//! a network that can be cut, and child processes that never outlive a test.
//!
//! Every call blocks until its effect can be seen, and panics with the reason if it cannot. None
//! needs a Tokio runtime, and all may be called inside one. Nothing here comes from the product,
//! so a test can use it to check the product. It needs Linux.
//!
//! # Topics and groups
//!
//! ```ignore
//! let broker = Broker::shared();
//! let topic = broker.topic("orders", 12); // The name gets a unique suffix.
//! topic.produce((0..1_000_000).map(|id| Message::new(format!(r#"{{"id":{id}}}"#))));
//!
//! let producer = topic.producer_with(&[("compression.type", "zstd")]);
//! producer.send(Message::null().key("k").partition(3).header("h", "v").timestamp(1_700_000_000_000));
//! producer.flush();
//!
//! let transactions = topic.transactional_producer();
//! transactions.begin();
//! transactions.send(Message::new("never seen"));
//! transactions.abort();
//!
//! let records = topic.read(); // Committed records, by partition and offset.
//! let group = broker.group("routineload.shop.orders");
//! eventually("the group to reach the end", PATIENCE, || group.lag(&topic) == Some(0));
//! ```
//!
//! [`Topic`] also adds partitions, deletes records, compacts and deletes itself; [`Group`] reads,
//! alters and deletes offsets with their metadata.
//!
//! # Faults
//!
//! ```ignore
//! let broker = Broker::builder().proxies(2).start(); // This test's own.
//! let mut loader = Process::spawn("loader", Command::new(binary).arg(broker.proxy(0).address().to_string()));
//!
//! broker.proxy(0).black_hole(); // Only this client loses Kafka.
//! broker.proxy(0).heal();
//! broker.kill();
//! broker.restart();
//!
//! loader.signal(Signal::Term);
//! assert!(loader.wait(PATIENCE).success(), "{}", loader.stderr());
//! ```
//!
//! [`Proxy::to`] puts the same proxy in front of any TCP address.
//!
//! # Several brokers
//!
//! ```ignore
//! let cluster = Broker::builder().start_cluster(3);
//! let topic = cluster.brokers()[0].topic("orders", 12); // With a replica on each.
//!
//! cluster.move_leaders(&cluster.placements());
//! cluster.brokers()[cluster.coordinator("a-group")].restart();
//! cluster.wait_until_in_sync();
//! ```
//!
//! # TLS and authentication
//!
//! [`Authority`] makes certificates, and [`TlsListener`] terminates TLS in front of any TCP address.
//! [`SecuredBroker`] has a listener for each of Kafka's modes. [`WebServer`] answers as a test tells
//! it to, and [`assert_no_secret`] searches output. [`ServiceBroker`] takes Kerberos tickets from a [`Kdc`], and
//! the logins of the managed services, with keys from an [`Sts`].
//!
//! # Where the broker comes from
//!
//! [`Broker::shared`] uses the broker named in `ROUTINELOAD_TEST_KAFKA`, which
//! `hack/kafka.sh with COMMAND` sets. Without it, the test binary starts one for all of its tests.
//! Brokers listen on [`host_ip`], so in the cluster tests pods reach them too.

mod access;
mod authority;
mod broker;
mod checkout;
mod cluster;
pub mod docs;
mod group;
mod kdc;
mod leaks;
mod manifest;
mod message;
mod names;
mod process;
mod producer;
mod proxy;
mod requests;
mod scratch;
mod secured;
mod services;
mod sts;
mod tls;
mod topic;
mod wait;
mod warehouse;
mod web;

pub use authority::{Authority, Identity};
pub use broker::{Broker, BrokerBuilder};
pub use checkout::{assert_generated, root};
pub use cluster::{Cluster, Placement};
pub use group::{Committed, Group};
pub use kdc::Kdc;
pub use leaks::assert_no_secret;
pub use manifest::{Manifest, merge};
pub use message::{Message, Record};
pub use names::{Port, bench_is_selected, host_ip, unique};
pub use process::{Process, ResourceUsage, Signal, own_cpu_time};
pub use producer::Producer;
pub use proxy::Proxy;
pub use secured::SecuredBroker;
pub use services::ServiceBroker;
pub use sts::{Sts, StsRequest};
pub use tls::TlsListener;
pub use topic::Topic;
pub use wait::{Outcome, PATIENCE, eventually, eventually_async};
pub use warehouse::{default_release, starrocks_release, warehouse};
pub use web::{WebRequest, WebServer, http_get};
