//! Logs in to Kafka with Kerberos, as any number of principals in one process.
//!
//! librdkafka's own way needs `kinit` in a shell, or else a `krb5.conf`, a keytab and a ticket cache that hold
//! for the whole process. The operator serves jobs with different principals, and even with different realms of
//! one name. So each [`Login`] keeps its keys and tickets in memory and talks to its own KDCs, and a SASL
//! mechanism of ours takes each connection's ticket from the client's login.

mod gss;
mod kdc;
mod krb5;
mod mechanism;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use routineload_core::{
    Fault, Reason,
    config::{
        plan::Source,
        security::{Kerberos, Mechanism},
    },
};
use sha2::{Digest, Sha256};

use self::{gss::Handshake, kdc::Kdcs, krb5::Tickets};
use crate::weak_cache::WeakCache;

/// How long the KDCs are left alone after a failure. librdkafka reconnects far more often.
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// How long a failure explains why calls to Kafka fail.
const FAILURE_TTL: Duration = Duration::from_secs(45);

/// The logins that clients hold, by [`login_id`].
static LOGINS: WeakCache<String, Login> = WeakCache::new();
/// The login that was last asked for, which is held even with no client.
static LATEST: Mutex<Option<Arc<Login>>> = Mutex::new(None);

/// Makes every later client log in by [`Login`] if it uses GSSAPI. Cyrus SASL has no lock around its list of
/// mechanisms, so call this before any client is made.
pub fn register_mechanism() {
    mechanism::register(|id, host| {
        let login = LOGINS.get(id.into())?;
        login.handshake(host).ok()
    });
}

/// The name by which the mechanism finds a client's login, which is given to librdkafka as `sasl.username`. It
/// covers the keys, so a job gains nothing by naming another's principal.
pub fn login_id(settings: &Kerberos) -> String {
    let mut digest = Sha256::new_with_prefix(serde_json::json!(settings).to_string());
    for key in settings.keytab.value().into_iter().flatten() {
        digest.update(format!(
            "{} {} {:?}",
            key.version, key.encryption_type, key.bytes
        ));
    }
    format!("{:x}", digest.finalize())
}

/// One principal's tickets, which all clients with the same settings and keys share.
pub struct Login {
    settings: Kerberos,
    state: Mutex<State>,
    /// The latest failure for each broker's host, and its time. It has a lock of its own, which is never held
    /// while a KDC is asked.
    failures: Mutex<HashMap<String, (Fault, Instant)>>,
}

struct State {
    kdcs: Kdcs,
    /// The tickets, and when half of the lifetime of the one that grants the others has passed.
    tickets: Option<(Tickets, Instant)>,
}

impl Login {
    /// Returns the job's login, if it uses Kerberos. A client can log in only while this is held.
    pub fn of(source: &Source) -> Result<Option<Arc<Self>>, Fault> {
        let Some(Mechanism::Gssapi(settings)) = source.sasl.as_ref().map(|sasl| &sasl.mechanism)
        else {
            return Ok(None);
        };
        settings.keytab.value()?;
        let login = LOGINS.get_or_create(login_id(settings), || {
            Ok(Self {
                settings: (**settings).clone(),
                state: Mutex::new(State {
                    kdcs: Kdcs::of(settings),
                    tickets: None,
                }),
                failures: Mutex::default(),
            })
        });
        // A command opens its clients one after another, and each would otherwise ask the KDC anew.
        let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
        *latest = Some(login?);
        Ok(latest.clone())
    }

    fn failures(&self) -> MutexGuard<'_, HashMap<String, (Fault, Instant)>> {
        let mut failures = self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        failures.retain(|_, (_, at)| at.elapsed() < FAILURE_TTL);
        failures
    }

    /// Why there is no ticket for a broker.
    pub fn failure(&self) -> Option<Fault> {
        let failures = self.failures();
        let first = failures.iter().min_by_key(|(host, _)| *host);
        first.map(|(_, (fault, _))| fault.clone())
    }

    /// Starts a login to the broker on `host`. This blocks the thread while the KDCs are asked.
    fn handshake(&self, host: &str) -> Result<Handshake, Fault> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((fault, at)) = self.failures().get(host)
            && at.elapsed() < RETRY_AFTER
        {
            return Err(fault.clone());
        }
        let handshake = (self.broker_principal(host))
            .and_then(|broker| state.handshake(&self.settings, &broker));
        match &handshake {
            Ok(_) => self.failures().remove(host),
            Err(fault) => self
                .failures()
                .insert(host.into(), (fault.clone(), Instant::now())),
        };
        handshake
    }

    /// The host is taken as the cluster advertises it. DNS has no say, since it could name another service.
    fn broker_principal(&self, host: &str) -> Result<String, Fault> {
        if host.contains(['/', '@', '\\']) {
            let message = format_args!("the broker's host name {host:?} cannot be in a principal");
            return Err(Fault::new(Reason::KerberosRefused, message));
        }
        let settings = &self.settings;
        let realm = settings.broker_realm.as_ref().unwrap_or(&settings.realm);
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        Ok(format!("{}/{host}@{}", settings.service, realm.name))
    }
}

impl State {
    /// Logs in anew once half of the tickets' lifetime has passed. If that fails, they serve until they expire.
    fn handshake(&mut self, settings: &Kerberos, broker: &str) -> Result<Handshake, Fault> {
        let now = Instant::now();
        let mut renewed = Ok(());
        if self
            .tickets
            .as_ref()
            .is_none_or(|(_, renew_at)| now >= *renew_at)
        {
            let keys = settings.keytab.value()?;
            renewed = Tickets::log_in(&settings.principal(), keys, &mut self.kdcs)
                .map(|(tickets, lifetime)| self.tickets = Some((tickets, now + lifetime / 2)));
        }
        let handshake = self.tickets.as_ref().map(|(tickets, _)| {
            Handshake::start(tickets.only_for(broker, &mut self.kdcs)?, broker)
        });
        match (handshake, renewed) {
            (Some(Ok(handshake)), _) => Ok(handshake),
            (_, Err(fault)) | (Some(Err(fault)), _) => Err(fault),
            (None, Ok(())) => Err(Fault::new(Reason::Unknown, "Kerberos gave no tickets")),
        }
    }
}
