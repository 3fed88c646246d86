//! Keeps a librdkafka client supplied with bearer tokens.
//!
//! The `rdkafka` crate's callback cannot pass SASL extensions, so this calls librdkafka directly.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString, c_char},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, UNIX_EPOCH},
};

use rdkafka::{ClientContext, bindings as sys, client::Client, types::RDKafkaRespErr};
use routineload_core::{Fault, Reason, config::plan::Source};

use super::oauth::{Token, TokenSource};

/// How often an idle client is checked for a token that is due.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Passes the tokens of a [`TokenSource`] on to one client.
pub struct TokenRefresher {
    source: Arc<TokenSource>,
    /// The token that the client has, or why it has none.
    given: Mutex<Option<Result<Token, Fault>>>,
}

impl TokenRefresher {
    /// Returns `None` if the job does not log in with tokens.
    pub fn new(source: &Source) -> Result<Option<Self>, Fault> {
        let given = Mutex::default();
        Ok(TokenSource::of(source)?.map(|source| Self { source, given }))
    }

    fn given(&self) -> MutexGuard<'_, Option<Result<Token, Fault>>> {
        self.given.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Why the client has no token.
    pub fn failure(&self) -> Option<Fault> {
        self.given().as_ref()?.as_ref().err().cloned()
    }

    /// Gives the client the current token, unless it has it. This blocks the thread while one is fetched.
    pub fn refresh<C: ClientContext>(&self, client: &Client<C>) {
        let token = self.source.token();
        let mut given = self.given();
        if given.as_ref() != Some(&token) {
            *given = Some(token.and_then(|token| self.set(client, &token).map(|()| token)));
        }
    }

    /// Calls `refresh` from a thread for as long as `owner` lives. That is for a client which may be idle for
    /// longer than a token lasts, since librdkafka would go on logging in with the expired one.
    pub fn spawn<T: Send + Sync + 'static>(
        owner: &Arc<T>,
        refresh: impl Fn(&T) + Send + 'static,
    ) -> Result<(), Fault> {
        let owner = Arc::downgrade(owner);
        let run = move || {
            while owner.upgrade().map(|owner| refresh(&owner)).is_some() {
                thread::sleep(CHECK_INTERVAL);
            }
        };
        let thread = thread::Builder::new().name("tokens".into()).spawn(run);
        thread
            .map(drop)
            .map_err(|error| Fault::new(Reason::Unknown, error))
    }

    fn set<C: ClientContext>(&self, client: &Client<C>, token: &Token) -> Result<(), Fault> {
        let unusable = |why: &str| {
            let message = format_args!("the token cannot be sent to Kafka: {why}");
            Fault::new(Reason::TokenRefused, message)
        };
        let c_text = |text: &String| CString::new(&**text).map_err(|_| unusable("it holds a NUL"));
        let text = c_text(&token.text)?;
        let extensions = self.source.extensions().iter();
        let extensions: Vec<_> = (extensions.flat_map(|(name, value)| [name, value]))
            .map(c_text)
            .collect::<Result<_, _>>()?;
        let mut pointers: Vec<_> = extensions.iter().map(|text| text.as_ptr()).collect();
        let expires = token.expires.duration_since(UNIX_EPOCH).unwrap_or_default();
        let mut error = [0 as c_char; 256];
        // SAFETY: the client is alive, librdkafka copies the strings, and it ends the error with a NUL.
        unsafe {
            let code = sys::rd_kafka_oauthbearer_set_token(
                client.native_ptr(),
                text.as_ptr(),
                expires.as_millis() as i64,
                // Only librdkafka's own debug log shows this principal.
                c"routineload".as_ptr(),
                pointers.as_mut_ptr(),
                pointers.len(),
                error.as_mut_ptr(),
                error.len(),
            );
            if code == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
                return Ok(());
            }
            // What follows the colon is the time, which would make each repeat look like a new fault.
            let error = CStr::from_ptr(error.as_ptr()).to_string_lossy();
            Err(unusable(error.split(':').next().unwrap_or_default()))
        }
    }
}
