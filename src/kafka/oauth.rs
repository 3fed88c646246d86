//! The bearer tokens for SASL OAUTHBEARER: from an OAuth provider, or signed for Amazon MSK.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use http::{StatusCode, header};
use routineload_core::{
    Fault, Reason,
    config::{
        plan::Source,
        security::{Aws, Credentials, Mechanism, OAuth},
    },
};
use serde_json::Value;
use url::form_urlencoded;

use super::aws;
use crate::{net, weak_cache::WeakCache};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
/// How long the issuer is left alone after it has failed, once there is no token to go on with.
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// A token with less time left than this may expire on its way to the broker.
const MIN_LEFT: Duration = Duration::from_secs(1);
/// The lifetime assumed for a token whose reply has no `expires_in`.
const DEFAULT_LIFETIME: Duration = Duration::from_mins(1);
const MAX_LIFETIME: Duration = Duration::from_hours(24);
/// The error codes of RFC 6749. Nothing else from an error reply is ever shown, because it may echo the
/// credentials, or come from a server that only the operator can reach.
const ERROR_CODES: &[&str] = &[
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
    "access_denied",
];

/// A bearer token.
#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    pub text: String,
    pub expires: SystemTime,
}

/// Who issues a login's tokens.
#[derive(Clone, PartialEq)]
enum Issuer {
    OAuth(OAuthClient),
    Aws(Aws),
}

/// Fetches and caches the tokens of one login.
pub struct TokenSource {
    issuer: Issuer,
    latest: Mutex<Option<Cached>>,
}

/// A token or the failure to get one, and when to ask the issuer again.
struct Cached {
    token: Result<Token, Fault>,
    refresh_at: SystemTime,
}

impl TokenSource {
    /// Returns the job's token source, if it logs in with tokens. All Kafka clients with the same settings and
    /// credentials share one: clients come and go with lanes, and providers rate-limit tokens or charge for them.
    pub fn of(source: &Source) -> Result<Option<Arc<Self>>, Fault> {
        let Some(sasl) = &source.sasl else {
            return Ok(None);
        };
        let shared = match &sasl.mechanism {
            Mechanism::OAuthBearer(settings) => Self::of_client(settings, sasl.credentials()?),
            Mechanism::AwsMskIam(settings) => Self::shared(Issuer::Aws((**settings).clone())),
            _ => return Ok(None),
        };
        shared.map(Some)
    }

    /// Returns the token source of an OAuth client. A schema registry takes these tokens too.
    pub fn of_client(settings: &OAuth, client: &Credentials) -> Result<Arc<Self>, Fault> {
        Self::shared(Issuer::OAuth(OAuthClient {
            settings: settings.clone(),
            client: client.clone(),
        }))
    }

    fn shared(issuer: Issuer) -> Result<Arc<Self>, Fault> {
        static SHARED: WeakCache<Issuer, TokenSource> = WeakCache::new();
        let (key, latest) = (issuer.clone(), Mutex::default());
        SHARED.get_or_create(key, || Ok(Self { issuer, latest }))
    }

    /// The SASL extensions that go to the broker with each token.
    pub fn extensions(&self) -> &BTreeMap<String, String> {
        static NONE: BTreeMap<String, String> = BTreeMap::new();
        match &self.issuer {
            Issuer::OAuth(oauth) => &oauth.settings.extensions,
            Issuer::Aws(_) => &NONE,
        }
    }

    /// Returns the cached token, or fetches a new one once half of its lifetime has passed. If that fails, the
    /// cached token is used until it expires. This blocks the thread.
    pub fn token(&self) -> Result<Token, Fault> {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cached) = latest.as_ref().filter(|c| SystemTime::now() < c.refresh_at) {
            return cached.token.clone();
        }
        // The calling thread may belong to a Tokio runtime, which cannot run a second one. So the fetch gets a
        // thread of its own.
        let fetch = || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            runtime
                .map_err(|error| Fault::new(Reason::Unknown, error))?
                .block_on(self.issuer.fetch())
        };
        let fetched = std::thread::scope(|scope| scope.spawn(fetch).join());
        let fetched = fetched.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let cached = Cached::after(fetched, latest.take(), SystemTime::now());
        latest.insert(cached).token.clone()
    }
}

impl Cached {
    fn after(fetched: Result<Token, Fault>, previous: Option<Self>, now: SystemTime) -> Self {
        let left = |token: &Token| token.expires.duration_since(now).unwrap_or_default();
        let previous = previous.and_then(|previous| previous.token.ok());
        let token = fetched.or_else(|fault| previous.filter(|t| left(t) > MIN_LEFT).ok_or(fault));
        let wait = token.as_ref().map_or(RETRY_AFTER, |token| left(token) / 2);
        Self {
            token,
            refresh_at: now + wait,
        }
    }
}

impl Issuer {
    async fn fetch(&self) -> Result<Token, Fault> {
        match self {
            Self::OAuth(client) => client.fetch().await,
            Self::Aws(settings) => {
                let (text, expires) = aws::msk_token(settings).await?;
                let expires = expires.into();
                Ok(Token { text, expires })
            }
        }
    }
}

/// A client of an OAuth provider, which uses the client credentials grant.
#[derive(Clone, PartialEq)]
struct OAuthClient {
    settings: OAuth,
    client: Credentials,
}

impl OAuthClient {
    async fn fetch(&self) -> Result<Token, Fault> {
        let requested_at = SystemTime::now();
        // Servers must accept the credentials in the header, but some are configured to require them in the
        // form.
        let mut reply = self.request_token(false).await?;
        if matches!(reply.0, StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED) {
            let second = self.request_token(true).await?;
            reply = if second.0.is_success() { second } else { reply };
        }
        let (status, body) = reply;
        if !status.is_success() {
            let code = ERROR_CODES.iter().find(|&&code| body["error"] == code);
            let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
            let reason = if net::is_transient(status) {
                Reason::TokenEndpointUnreachable
            } else {
                Reason::TokenRefused
            };
            return Err(self.fault(reason, &format!("answered {status}{code}")));
        }
        let text = body["access_token"]
            .as_str()
            .filter(|text| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()))
            .ok_or_else(|| self.fault(Reason::TokenRefused, "answered with no access_token"))?;
        let seconds = &body["expires_in"];
        let seconds = seconds.as_u64().or_else(|| seconds.as_str()?.parse().ok());
        let lifetime = seconds
            .filter(|&seconds| seconds > 0)
            .map_or(DEFAULT_LIFETIME, Duration::from_secs)
            .min(MAX_LIFETIME);
        Ok(Token {
            text: text.to_owned(),
            expires: requested_at + lifetime,
        })
    }

    /// Sends one token request, with the credentials either in the form or in the `Authorization` header.
    async fn request_token(&self, credentials_in_form: bool) -> Result<(StatusCode, Value), Fault> {
        let settings = &self.settings;
        let Credentials { username, password } = &self.client;
        let tls = net::tls_config_for(&settings.token_url, &settings.tls)?;
        let mut request = net::client(tls, REQUEST_TIMEOUT)?
            .post(settings.token_url.clone())
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(settings.scope.as_deref().map(|scope| ("scope", scope)));
        form.extend(settings.audience.as_deref().map(|to| ("audience", to)));
        if credentials_in_form {
            form.extend([("client_id", &**username), ("client_secret", &**password)]);
        } else {
            let encoded =
                |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            request = request.basic_auth(encoded(username), Some(encoded(password)));
        }
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(form)
            .finish();

        let transport_fault = |why: String| {
            let reason = if net::is_tls_refusal(&why) {
                Reason::TokenRefused
            } else {
                Reason::TokenEndpointUnreachable
            };
            self.fault(reason, &format!("cannot be reached: {why}"))
        };
        let reply = net::short_reply(request.body(form)).await;
        let (status, body) = reply.map_err(transport_fault)?;
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }

    fn fault(&self, reason: Reason, what: &str) -> Fault {
        let url = &self.settings.token_url;
        Fault::new(reason, format_args!("the token endpoint {url} {what}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_outlasts_its_issuers_failures_until_it_is_about_to_expire() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let token = Token {
            text: "t".into(),
            expires: at(100),
        };
        let down = || Err(Fault::new(Reason::TokenEndpointUnreachable, "down"));
        let fresh = Cached::after(Ok(token.clone()), None, at(0));
        assert_eq!(fresh.refresh_at, at(50));
        let kept = Cached::after(down(), Some(fresh), at(60));
        assert!(kept.token == Ok(token) && kept.refresh_at == at(80));
        let lost = Cached::after(down(), Some(kept), at(99));
        assert!(lost.token == down() && lost.refresh_at == at(99) + RETRY_AFTER);
    }
}
