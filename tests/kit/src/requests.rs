//! Kafka requests that the `rdkafka` crate cannot send. They are encoded here, since each of Kafka's own
//! tools starts a JVM.
//!
//! All use the protocol's flexible encoding. Callers check a request's effect in the cluster's
//! metadata, so error codes are not read.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use crate::broker::REQUEST_TIMEOUT;
use crate::cluster::{Placement, node_id};

/// API keys, each with the version that is written here.
const FIND_COORDINATOR: [i16; 2] = [10, 3];
const ELECT_LEADERS: [i16; 2] = [43, 2];
const ALTER_PARTITION_REASSIGNMENTS: [i16; 2] = [45, 0];
const ALTER_CLIENT_QUOTAS: [i16; 2] = [49, 1];
/// The empty list of tagged fields that ends every structure.
const NO_TAGGED_FIELDS: u8 = 0;
const TIMEOUT_MILLIS: i32 = REQUEST_TIMEOUT.as_millis() as i32;

/// Gives each partition its `replicas`, in that order.
pub fn reassign(address: &str, partitions: &[Placement]) -> io::Result<()> {
    let mut body = Body::default();
    body.int(TIMEOUT_MILLIS).length(partitions.len());
    for placement in partitions {
        body.text(&placement.topic).length(1);
        body.int(placement.partition)
            .length(placement.replicas.len());
        for &replica in &placement.replicas {
            body.int(node_id(replica));
        }
        body.byte(NO_TAGGED_FIELDS).byte(NO_TAGGED_FIELDS);
    }
    send(address, ALTER_PARTITION_REASSIGNMENTS, &body).map(drop)
}

/// Makes each partition's first replica its leader.
pub fn elect_preferred_leaders(address: &str, partitions: &[Placement]) -> io::Result<()> {
    const PREFERRED: u8 = 0;
    // A request may name a topic only once.
    for placement in partitions {
        let mut body = Body::default();
        body.byte(PREFERRED).length(1).text(&placement.topic);
        body.length(1).int(placement.partition);
        body.byte(NO_TAGGED_FIELDS).int(TIMEOUT_MILLIS);
        send(address, ELECT_LEADERS, &body)?;
    }
    Ok(())
}

/// Limits what each client id may fetch in a second.
pub fn set_fetch_quota(address: &str, bytes: f64) -> io::Result<()> {
    const NULL: u8 = 0;
    const FALSE: u8 = 0;
    let mut body = Body::default();
    body.length(1)
        .length(1)
        .text("client-id")
        .byte(NULL)
        .byte(NO_TAGGED_FIELDS);
    body.length(1)
        .text("consumer_byte_rate")
        .0
        .extend(bytes.to_be_bytes());
    body.byte(FALSE)
        .byte(NO_TAGGED_FIELDS)
        .byte(NO_TAGGED_FIELDS)
        .byte(FALSE);
    send(address, ALTER_CLIENT_QUOTAS, &body).map(drop)
}

/// The node id of a group's coordinator, or -1.
pub fn find_coordinator(address: &str, group: &str) -> io::Result<i32> {
    const GROUP: u8 = 0;
    // After the correlation id, the header's tagged fields, the throttle time and the error code.
    const MESSAGE_AT: usize = 4 + 1 + 4 + 2;
    let mut body = Body::default();
    let reply = send(address, FIND_COORDINATOR, body.text(group).byte(GROUP))?;
    // The message's length plus one, or 0 for none.
    let id_at = MESSAGE_AT + usize::from(reply[MESSAGE_AT].max(1));
    let id = reply[id_at..].first_chunk().expect("a node id");
    Ok(i32::from_be_bytes(*id))
}

/// A request body that is being encoded.
#[derive(Default)]
struct Body(Vec<u8>);

impl Body {
    fn byte(&mut self, byte: u8) -> &mut Self {
        self.0.push(byte);
        self
    }

    fn int(&mut self, number: i32) -> &mut Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    /// Writes the length of an array or a string.
    fn length(&mut self, length: usize) -> &mut Self {
        assert!(length < 127, "a varint of one byte cannot hold {length}");
        self.byte(length as u8 + 1)
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.length(text.len()).0.extend(text.as_bytes());
        self
    }
}

fn send(address: &str, [key, version]: [i16; 2], body: &Body) -> io::Result<Vec<u8>> {
    let correlation_id = 0_i32;
    let no_client_id = -1_i16;
    let request = [
        &key.to_be_bytes()[..],
        &version.to_be_bytes(),
        &correlation_id.to_be_bytes(),
        &no_client_id.to_be_bytes(),
        &[NO_TAGGED_FIELDS],
        &body.0,
        &[NO_TAGGED_FIELDS],
    ]
    .concat();
    let mut socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    socket.write_all(&[&(request.len() as u32).to_be_bytes()[..], &request].concat())?;
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut reply = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut reply)?;
    Ok(reply)
}
