//! Tokens of the jobs' ServiceAccounts, with which the operator reads a job's offsets in Amazon MSK as that job.
//!
//! The chart gives the operator no right to request them. Whoever owns a ServiceAccount grants it for that one.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use kube::Client;
use routineload_core::{
    Fault, Reason,
    config::{plan::Source, security::WebIdentity},
};

use super::kube_api::{ROUTINE_REQUESTS, describe, with_timeout};
use crate::api::service_account::request_token;

/// The age at which a token is replaced. An API server may cut a token's lifetime to an hour.
const RENEW_AFTER: Duration = Duration::from_mins(30);
/// The age up to which a token serves while the API server is away.
const KEEP_FOR: Duration = Duration::from_hours(1);

/// A ServiceAccount's namespace and name.
type Account = (String, String);

/// The latest token of each ServiceAccount. Jobs that share one then share a connection to Kafka.
pub struct AccountTokens {
    client: Client,
    tokens: Mutex<HashMap<Account, (WebIdentity, Instant)>>,
}

impl AccountTokens {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            tokens: Mutex::default(),
        }
    }

    /// Gives a job in `namespace` its ServiceAccount's token, if it logs in with one.
    pub async fn fill(&self, namespace: &str, source: &mut Source) -> Result<(), Fault> {
        if let Some(name) = source.aws_service_account() {
            let token = self.token((namespace.into(), name.into())).await?;
            source.set_web_identity(token);
        }
        Ok(())
    }

    async fn token(&self, account: Account) -> Result<WebIdentity, Fault> {
        let known = self.tokens().get(&account).cloned();
        if let Some((token, _)) = known.clone().filter(|(_, at)| at.elapsed() < RENEW_AFTER) {
            return Ok(token);
        }
        let (namespace, name) = &account;
        let request = async {
            let _permit = ROUTINE_REQUESTS.acquire().await;
            request_token(&self.client, namespace, name).await
        };
        let error = match with_timeout(request).await {
            Ok(token) => {
                self.tokens()
                    .insert(account, (token.clone(), Instant::now()));
                return Ok(token);
            }
            Err(error) => error,
        };
        let fault = |reason, advice: &str| {
            let why = describe(&error);
            let what = "the operator cannot get a token of ServiceAccount";
            Fault::new(
                reason,
                format_args!("{what} {namespace}/{name}: {why}{advice}"),
            )
        };
        match &error {
            kube::Error::Api(status) if status.code == 403 => Err(fault(
                Reason::ServiceAccountUnusable,
                "; bind that user to a Role with this right, for this ServiceAccount",
            )),
            kube::Error::Api(status) if status.code == 404 => {
                Err(fault(Reason::ServiceAccountUnusable, ""))
            }
            _ => {
                (known.map(|(token, _)| token)).ok_or_else(|| fault(Reason::KubernetesRefused, ""))
            }
        }
    }

    /// The tokens that are still of use.
    fn tokens(&self) -> MutexGuard<'_, HashMap<Account, (WebIdentity, Instant)>> {
        let mut tokens = self.tokens.lock().unwrap_or_else(PoisonError::into_inner);
        tokens.retain(|_, (_, at)| at.elapsed() < KEEP_FOR);
        tokens
    }
}
