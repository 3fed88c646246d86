//! Host addresses, unique names and reserved ports.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// `prefix` with a random suffix that suits a topic, a group or a Kubernetes object.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:010x}", random() >> 24)
}

/// The address at which the code under test reaches servers that a test starts: the bridge's under
/// `hack/cluster.sh exec`, so that pods reach it, and loopback elsewhere.
pub fn host_ip() -> IpAddr {
    match std::env::var("ROUTINELOAD_TEST_HOST") {
        Ok(ip) => ip.parse().expect("an IP address in ROUTINELOAD_TEST_HOST"),
        Err(_) => Ipv4Addr::LOCALHOST.into(),
    }
}

/// A TCP port that stays free while its server is down.
///
/// It lies below the ephemeral range, so no outgoing connection takes it, and other tests skip it
/// because the UDP port of the same number is bound.
pub struct Port {
    pub address: SocketAddr,
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve(ip: IpAddr) -> Self {
        let mut refusal = None;
        for _ in 0..100 {
            let address = SocketAddr::new(ip, 20_000 + (random() % 10_000) as u16);
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, address.port()));
            match claim.and_then(|claim| TcpListener::bind(address).map(|_| claim)) {
                Ok(claim) => {
                    return Self {
                        address,
                        _claim: claim,
                    };
                }
                Err(error) => refusal = Some(error),
            }
        }
        panic!("cannot listen on {ip}: {refusal:?}");
    }
}

/// Whether `cargo bench` was given no filter, or one that is part of `name`.
pub fn bench_is_selected(name: &str) -> bool {
    let mut arguments = std::env::args().skip(1);
    arguments
        .find(|word| !word.starts_with('-'))
        .is_none_or(|filter| name.contains(&filter))
}
