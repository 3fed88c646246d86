//! Sends Kerberos requests to a job's KDCs, over TCP.

use std::{
    io::{self, Read, Write},
    net::{TcpStream, ToSocketAddrs},
    time::{Duration, Instant},
};

use routineload_core::{
    Fault, Reason,
    config::security::{Kerberos, Realm},
};

/// The time to connect, and the time to answer. It is short, because a call to Kafka waits meanwhile.
const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_REPLY_BYTES: usize = 1 << 20;

/// The KDCs of the realms that a job names. No other is ever asked.
pub struct Kdcs(Vec<Realm>);

impl Kdcs {
    pub fn of(settings: &Kerberos) -> Self {
        let realms = [&settings.realm].into_iter().chain(&settings.broker_realm);
        Self(realms.cloned().collect())
    }

    /// Returns the reply of the first of the realm's KDCs that answers. That one is asked first next time.
    pub fn ask(&mut self, realm: &str, request: &[u8]) -> Result<Vec<u8>, Fault> {
        let Some(Realm { kdcs, .. }) = self.0.iter_mut().find(|known| known.name == realm) else {
            return Err(Fault::new(
                Reason::KerberosRefused,
                format_args!(
                    "the KDC refers to realm {realm:?}; if the brokers are in it, set source.sasl.kerberos.brokerRealm"
                ),
            ));
        };
        let mut failures = Vec::new();
        for (index, address) in kdcs.iter().enumerate() {
            match exchange(address, request) {
                Ok(reply) => {
                    kdcs.rotate_left(index);
                    return Ok(reply);
                }
                Err(error) => failures.push(format!("{address}: {}", describe(&error))),
            }
        }
        Err(Fault::new(
            Reason::KdcUnreachable,
            format_args!(
                "no KDC of realm {realm} answers over TCP ({})",
                failures.join("; ")
            ),
        ))
    }
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => "timed out".into(),
        _ => error.to_string(),
    }
}

/// Each message follows its length, in four bytes.
fn exchange(address: &str, request: &[u8]) -> io::Result<Vec<u8>> {
    let mut connected = Err(io::Error::other("the name has no address"));
    for address in address.to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT));
    }
    let mut stream = connected?;
    let deadline = Instant::now() + TIMEOUT;
    stream.set_write_timeout(Some(TIMEOUT))?;
    stream.write_all(&[&(request.len() as u32).to_be_bytes(), request].concat())?;
    let mut length = [0; 4];
    read_by(deadline, &mut stream, &mut length)?;
    let length @ 1..=MAX_REPLY_BYTES = u32::from_be_bytes(length) as usize else {
        return Err(io::Error::other("the reply is not Kerberos"));
    };
    let mut reply = vec![0; length];
    read_by(deadline, &mut stream, &mut reply)?;
    Ok(reply)
}

/// Like `read_exact`, but a peer that sends slowly cannot hold the thread past `deadline`.
fn read_by(deadline: Instant, stream: &mut TcpStream, mut buffer: &mut [u8]) -> io::Result<()> {
    while !buffer.is_empty() {
        let left = deadline.checked_duration_since(Instant::now());
        stream.set_read_timeout(Some(left.ok_or(io::ErrorKind::TimedOut)?))?;
        match stream.read(buffer) {
            Ok(0) => return Err(io::Error::other("it closed the connection")),
            Ok(count) => buffer = &mut buffer[count..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
