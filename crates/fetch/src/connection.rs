//! A connection to one broker, which carries one request at a time.

use std::{
    fmt::{self, Display},
    io,
    net::SocketAddr,
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::{BufMut, Bytes};
use kafka_protocol::{
    messages::{
        self, ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader,
        api_versions_response::ApiVersion,
    },
    protocol::{Decodable, Encodable, HeaderVersion},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpSocket, TcpStream, lookup_host},
    time::timeout,
};
use tokio_rustls::{TlsConnector, rustls};

use crate::{
    AddressFamily, Error, Settings,
    response::{Buffers, Frame},
};

/// How long a broker may send nothing while a response is due, on top of a fetch's own wait.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);
/// How much is kept of a response that is too large: enough for its list of aborted transactions.
const OVERSIZED_KEPT_BYTES: usize = 1 << 20;
const DEFAULT_PORT: u16 = 9092;

/// A broker's host and port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: Arc<str>,
    pub port: u16,
}

impl Address {
    /// Parses a bootstrap server, such as `kafka:9092` or `[::1]:9092`.
    pub fn parse(text: &str) -> Self {
        let text = text.rsplit("://").next().unwrap_or(text).trim();
        let with_port = text.rsplit_once(':');
        let with_port = with_port.and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = with_port.unwrap_or((text, DEFAULT_PORT));
        Self::new(host, port)
    }

    pub fn new(host: &str, port: u16) -> Self {
        let host = host.trim_matches(['[', ']']).into();
        Self { host, port }
    }

    pub fn unreachable(&self, why: impl Display) -> Error {
        Error::Unreachable(format!("{self}: {why}"))
    }

    fn unsupported(&self, why: impl Display) -> Error {
        Error::Unsupported(format!("broker {self} {why}"))
    }

    fn io_error(&self, error: &io::Error) -> Error {
        let cause = error.get_ref();
        match cause.and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
            // A connection that was damaged on the way.
            Some(rustls::Error::DecryptError) | None
                if error.kind() != io::ErrorKind::UnexpectedEof =>
            {
                self.unreachable(error)
            }
            // OpenSSL accepts older certificates, ciphers and protocols.
            Some(refusal) => self.unsupported(format_args!("failed TLS with rustls: {refusal}")),
            None => self.unreachable("the broker closed the connection"),
        }
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

/// A request and its response. `kafka-protocol` has such a trait only with a broker's half of the protocol, which
/// doubles what there is to compile.
pub trait Request: Encodable + HeaderVersion + Sync {
    const KEY: ApiKey;
    type Response: Decodable + HeaderVersion;
}

macro_rules! requests {
    ($($key:ident: $request:ident -> $response:ident,)*) => {$(
        impl Request for messages::$request {
            const KEY: ApiKey = ApiKey::$key;
            type Response = messages::$response;
        }
    )*};
}

requests! {
    ApiVersions: ApiVersionsRequest -> ApiVersionsResponse,
    Fetch: FetchRequest -> FetchResponse,
    Metadata: MetadataRequest -> MetadataResponse,
    OffsetForLeaderEpoch: OffsetForLeaderEpochRequest -> OffsetForLeaderEpochResponse,
    SaslAuthenticate: SaslAuthenticateRequest -> SaslAuthenticateResponse,
    SaslHandshake: SaslHandshakeRequest -> SaslHandshakeResponse,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// An open connection. After an error it must be dropped.
pub struct Connection {
    address: Address,
    stream: Box<dyn Stream>,
    settings: Arc<Settings>,
    buffers: Arc<Buffers>,
    versions: Vec<ApiVersion>,
    correlation_id: i32,
    /// Whether the latest response was too large, and so has not been read to its end.
    is_overrun: bool,
    pub last_used: Instant,
    /// When SASL authentication is next due.
    pub authenticate_at: Option<Instant>,
}

impl Connection {
    /// Connects, and asks which versions of the requests the broker speaks.
    pub async fn open(
        address: Address,
        settings: Arc<Settings>,
        buffers: Arc<Buffers>,
    ) -> Result<Self, Error> {
        let io_error = |error| address.io_error(&error);
        let socket = connect(&address, &settings).await.map_err(io_error)?;
        let stream: Box<dyn Stream> = match &settings.tls {
            None => Box::new(socket),
            Some(tls) => {
                let name = address.host.to_string().try_into();
                let name = name.map_err(|_| address.unsupported("has no valid name for TLS"))?;
                let handshake = TlsConnector::from(tls.clone()).connect(name, socket);
                Box::new(handshake.await.map_err(io_error)?)
            }
        };
        let mut connection = Self {
            address,
            stream,
            buffers,
            versions: Vec::new(),
            correlation_id: 0,
            is_overrun: false,
            last_used: Instant::now(),
            authenticate_at: settings.sasl.is_some().then(Instant::now),
            settings,
        };
        let versions = connection.send(&ApiVersionsRequest::default(), 0).await?;
        connection.versions = versions.api_keys;
        Ok(connection)
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn is_overrun(&self) -> bool {
        self.is_overrun
    }

    /// The highest of `ours` that the broker speaks of a request.
    pub fn version<R: Request>(&self, ours: RangeInclusive<i16>) -> Option<i16> {
        let theirs = self
            .versions
            .iter()
            .find(|api| api.api_key == R::KEY as i16)?;
        ours.rev()
            .find(|version| (theirs.min_version..=theirs.max_version).contains(version))
    }

    /// Sends a request in one of `versions`, and returns the response.
    pub async fn call<R: Request>(
        &mut self,
        request: &R,
        versions: RangeInclusive<i16>,
    ) -> Result<R::Response, Error> {
        let Some(version) = self.version::<R>(versions.clone()) else {
            return Err(self.address.unsupported(format_args!(
                "speaks none of the versions {} to {} of {:?}",
                versions.start(),
                versions.end(),
                R::KEY
            )));
        };
        self.send(request, version).await
    }

    async fn send<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response, Error> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY as i16)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(self.settings.client_id.clone().into()));
        let mut bytes = vec![0; 4];
        (header.encode(&mut bytes, R::header_version(version)))
            .and_then(|()| request.encode(&mut bytes, version))
            .map_err(|why| {
                self.address
                    .unsupported(format_args!("cannot be asked: {why}"))
            })?;
        let length = bytes.len() as u32 - 4;
        bytes[..4].copy_from_slice(&length.to_be_bytes());

        let frame = self.round_trip(&bytes).await;
        let mut frame = frame.map_err(|error| self.address.io_error(&error))?;
        self.last_used = Instant::now();
        self.is_overrun = frame.dropped > 0;
        if self.is_overrun && R::KEY != ApiKey::Fetch {
            let why = "sent a response that is larger than receive.message.max.bytes";
            return Err(self.address.unsupported(why));
        }
        ResponseHeader::decode(&mut frame, R::Response::header_version(version))
            .and_then(|_| R::Response::decode(&mut frame, version))
            .map_err(|why| {
                self.address
                    .unsupported(format_args!("sent a response that cannot be parsed: {why}"))
            })
    }

    async fn round_trip(&mut self, request: &[u8]) -> io::Result<Frame> {
        let patience = SILENCE_TIMEOUT + self.settings.fetch_wait;
        let stream = &mut self.stream;
        let mut start = [0; 8];
        let exchange = async {
            stream.write_all(request).await?;
            stream.flush().await?;
            stream.read_exact(&mut start).await
        };
        timeout(patience, exchange).await??;
        let (size, correlation_id) = start.split_at(4);
        let size = i32::from_be_bytes([size[0], size[1], size[2], size[3]]);
        if correlation_id != self.correlation_id.to_be_bytes() || size < 4 {
            return Err(io::Error::other("the answer is not in Kafka's protocol"));
        }
        let size = size as usize;
        let kept = if size > self.settings.max_response_bytes {
            OVERSIZED_KEPT_BYTES.min(size - 1)
        } else {
            size
        };
        let mut buffer = self.buffers.take(kept).await;
        buffer.bytes.extend(correlation_id);
        while buffer.bytes.len() < kept {
            let missing = kept - buffer.bytes.len();
            let mut room = (&mut buffer.bytes).limit(missing);
            match timeout(patience, stream.read_buf(&mut room)).await?? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => self.buffers.count_received(count),
            }
        }
        Ok(Frame {
            kept: Bytes::from_owner(buffer),
            dropped: size - kept,
        })
    }
}

/// Tries each address of the host in turn.
async fn connect(address: &Address, settings: &Settings) -> io::Result<TcpStream> {
    let is_allowed = |resolved: &SocketAddr| match settings.address_family {
        AddressFamily::Any => true,
        AddressFamily::V4 => resolved.is_ipv4(),
        AddressFamily::V6 => resolved.is_ipv6(),
    };
    let resolved = lookup_host((&*address.host, address.port)).await?;
    let resolved: Vec<_> = resolved.filter(is_allowed).collect();
    let mut error = io::Error::other("the host has no address in broker.address.family");
    for &to in &resolved {
        let share = settings.setup_timeout / resolved.len() as u32;
        match timeout(share, connect_to(to, settings)).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(failed)) => error = failed,
            Err(elapsed) => error = elapsed.into(),
        }
    }
    Err(error)
}

async fn connect_to(to: SocketAddr, settings: &Settings) -> io::Result<TcpStream> {
    let socket = match to {
        SocketAddr::V4(_) => TcpSocket::new_v4(),
        SocketAddr::V6(_) => TcpSocket::new_v6(),
    }?;
    socket.set_keepalive(settings.keepalive)?;
    socket.set_nodelay(true)?;
    if let Some(bytes) = settings.receive_buffer_bytes {
        socket.set_recv_buffer_size(bytes)?;
    }
    if let Some(bytes) = settings.send_buffer_bytes {
        socket.set_send_buffer_size(bytes)?;
    }
    socket.connect(to).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bootstrap_server_is_read_as_librdkafka_reads_it() {
        for (text, expected) in [
            ("kafka:9093", "kafka:9093"),
            ("kafka", "kafka:9092"),
            ("SASL_SSL://kafka:1", "kafka:1"),
            ("[::1]:9093", "[::1]:9093"),
            ("[::1]", "[::1]:9092"),
        ] {
            assert_eq!(Address::parse(text).to_string(), expected);
        }
    }
}
