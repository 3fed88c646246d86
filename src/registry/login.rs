//! The headers that log a request in to a schema registry.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use routineload_core::{
    Fault, Reason,
    config::writer_schema::{BearerToken, Registry},
};

use crate::{kafka::TokenSource, warehouse::CredentialsSource};

/// A registry's login, if it has one.
#[derive(Default)]
pub struct Login {
    /// The headers that are the same in every request.
    headers: HeaderMap,
    /// Set if the bearer tokens come from an OAuth provider.
    tokens: Option<Arc<TokenSource>>,
}

impl Login {
    pub fn new(registry: &Registry) -> Result<Self, Fault> {
        let mut login = Self::default();
        if let Some(credentials) = &registry.credentials {
            let credentials = CredentialsSource::Fixed(credentials.value()?.clone());
            login
                .headers
                .insert(AUTHORIZATION, credentials.authorization()?);
        }
        let Some(bearer) = &registry.bearer else {
            return Ok(login);
        };
        match &bearer.token {
            BearerToken::Stored(token) => {
                login
                    .headers
                    .insert(AUTHORIZATION, authorization(token.value()?)?);
            }
            BearerToken::Issued(oauth, client) => {
                login.tokens = Some(TokenSource::of_client(oauth, client.value()?)?);
            }
        }
        for (name, text) in [
            ("target-sr-cluster", &bearer.logical_cluster),
            ("confluent-identity-pool-id", &bearer.identity_pool_id),
        ] {
            if let Some(text) = text {
                login.headers.insert(name, header(text)?);
            }
        }
        Ok(login)
    }

    pub async fn headers(&self) -> Result<HeaderMap, Fault> {
        let mut headers = self.headers.clone();
        if let Some(tokens) = self.tokens.clone() {
            let token = tokio::task::spawn_blocking(move || tokens.token()).await;
            let token = token.map_err(|error| Fault::new(Reason::Unknown, error))?;
            headers.insert(
                AUTHORIZATION,
                authorization(&token.map_err(of_registry)?.text)?,
            );
        }
        Ok(headers)
    }
}

fn authorization(token: &str) -> Result<HeaderValue, Fault> {
    let mut value = header(&format!("Bearer {token}"))?;
    value.set_sensitive(true);
    Ok(value)
}

fn header(text: &str) -> Result<HeaderValue, Fault> {
    let why = "format.registry.bearer has a value that no HTTP header can hold";
    text.parse()
        .map_err(|_| Fault::new(Reason::InvalidSpec, why))
}

/// Gives a provider's failure one of the registry's reasons, since its own advise on Kafka's login.
fn of_registry(fault: Fault) -> Fault {
    let reason = match fault.reason {
        Reason::TokenEndpointUnreachable => Reason::RegistryUnreachable,
        Reason::TokenRefused => Reason::RegistryRefused,
        _ => return fault,
    };
    Fault::new(
        reason,
        format_args!("format.registry.bearer gives no token: {}", fault.message),
    )
}
