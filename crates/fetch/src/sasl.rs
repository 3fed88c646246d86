//! Authenticates a connection by SASL, when it is new and again before its session expires.

use std::{fmt::Write, time::Duration};

use kafka_protocol::{
    messages::{SaslAuthenticateRequest, SaslHandshakeRequest},
    protocol::StrBytes,
};
use rand::distr::{Alphanumeric, SampleString};
use routineload_core::config::security::Credentials;

use crate::{
    Error, Sasl,
    connection::Connection,
    scram::{self, Hash, Scram},
};

/// Authenticates, and returns the session's lifetime if the broker limits it.
pub async fn authenticate(
    connection: &mut Connection,
    sasl: &Sasl,
) -> Result<Option<Duration>, Error> {
    let reply = match sasl {
        Sasl::Plain(Credentials { username, password }) => {
            handshake(connection, "PLAIN").await?;
            exchange(connection, format!("\0{username}\0{password}")).await?
        }
        Sasl::ScramSha256(credentials) => {
            handshake(connection, "SCRAM-SHA-256").await?;
            by_scram(connection, scram::sha_256(), credentials).await?
        }
        Sasl::ScramSha512(credentials) => {
            handshake(connection, "SCRAM-SHA-512").await?;
            by_scram(connection, scram::sha_512(), credentials).await?
        }
        Sasl::OAuthBearer(token) => {
            let token = token().map_err(Error::Token)?;
            let mut message = format!("n,,\x01auth=Bearer {}\x01", token.text);
            for (name, value) in &token.extensions {
                let _ = write!(message, "{name}={value}\x01");
            }
            handshake(connection, "OAUTHBEARER").await?;
            let reply = exchange(connection, message + "\x01").await?;
            if !reply.text.is_empty() {
                // RFC 7628: the text is a refusal, and the broker gives its error once that is acknowledged.
                exchange(connection, "\x01".into()).await?;
                return Err(refused(connection, "the token was refused"));
            }
            reply
        }
    };
    Ok(reply.lifetime)
}

struct Reply {
    text: String,
    lifetime: Option<Duration>,
}

fn refused(connection: &Connection, why: &str) -> Error {
    Error::Authentication(format!("{}: {why}", connection.address()))
}

async fn handshake(connection: &mut Connection, mechanism: &'static str) -> Result<(), Error> {
    let request = SaslHandshakeRequest::default().with_mechanism(mechanism.into());
    let response = connection.call(&request, 1..=1).await?;
    if response.error_code == 0 {
        return Ok(());
    }
    let offered: Vec<_> = response.mechanisms.iter().map(StrBytes::as_str).collect();
    let why = format!("the broker offers {}, not {mechanism}", offered.join(", "));
    Err(refused(connection, &why))
}

async fn exchange(connection: &mut Connection, message: String) -> Result<Reply, Error> {
    let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
    let response = connection.call(&request, 0..=2).await?;
    if response.error_code != 0 {
        let why = response.error_message.as_deref();
        return Err(refused(connection, why.unwrap_or("authentication failed")));
    }
    let millis = u64::try_from(response.session_lifetime_ms).unwrap_or(0);
    Ok(Reply {
        text: String::from_utf8_lossy(&response.auth_bytes).into_owned(),
        lifetime: (millis > 0).then(|| Duration::from_millis(millis)),
    })
}

async fn by_scram(
    connection: &mut Connection,
    hash: Hash,
    credentials: &Credentials,
) -> Result<Reply, Error> {
    let scram = Scram {
        hash,
        credentials,
        nonce: Alphanumeric.sample_string(&mut rand::rng(), 32),
    };
    let challenge = exchange(connection, scram.first_message()).await?;
    let (proof, expected) = scram
        .final_messages(&challenge.text)
        .ok_or_else(|| refused(connection, "the broker's SCRAM challenge is invalid"))?;
    let reply = exchange(connection, proof).await?;
    if reply.text.split(',').next() != Some(&expected) {
        return Err(refused(connection, "the broker does not know the password"));
    }
    Ok(reply)
}
