//! Gets tickets with MIT's libkrb5, which librdkafka links. It reads no file and opens no connection here: its
//! requests go through [`Kdcs`].
//!
//! No crate binds the calls that leave the I/O to the caller. The declarations follow `krb5.h`.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString, c_char, c_long, c_uint, c_void},
    ptr::{null, null_mut},
    time::Duration,
};

use routineload_core::{Fault, Reason, config::security::KerberosKey};

use super::kdc::Kdcs;

/// A pointer to one of libkrb5's opaque types.
pub type Handle = *mut c_void;
type Code = i32;

const INIT_CONTEXT_SECURE: i32 = 1;
const STEP_CONTINUE: c_uint = 1;
const KDC_ERR_S_PRINCIPAL_UNKNOWN: Code = -1_765_328_377;
const KDC_ERR_PREAUTH_FAILED: Code = -1_765_328_360;
const KDC_ERR_SVC_UNAVAILABLE: Code = -1_765_328_355;
const AP_ERR_BAD_INTEGRITY: Code = -1_765_328_353;

#[repr(C)]
#[derive(Default)]
struct Data {
    magic: i32,
    length: c_uint,
    bytes: *mut u8,
}

#[repr(C)]
#[derive(Default)]
struct Keyblock {
    magic: i32,
    enctype: i32,
    length: c_uint,
    contents: *const u8,
}

#[repr(C)]
#[derive(Default)]
struct KeytabEntry {
    magic: i32,
    principal: Handle,
    timestamp: i32,
    vno: c_uint,
    key: Keyblock,
}

#[repr(C)]
#[derive(Default)]
struct Times {
    authtime: u32,
    starttime: u32,
    endtime: u32,
    renew_till: u32,
}

#[repr(C)]
#[derive(Default)]
struct Creds {
    magic: i32,
    client: Handle,
    server: Handle,
    keyblock: Keyblock,
    times: Times,
    is_skey: c_uint,
    ticket_flags: i32,
    addresses: Handle,
    ticket: Data,
    second_ticket: Data,
    authdata: Handle,
}

type Step =
    unsafe extern "C" fn(Handle, Handle, &mut Data, &mut Data, &mut Data, &mut c_uint) -> Code;
type GetCreds = unsafe extern "C" fn(Handle, Handle, &mut Creds) -> Code;

#[rustfmt::skip]
unsafe extern "C" {
    fn profile_init(files: *const *const c_char, out: &mut Handle) -> c_long;
    fn profile_release(profile: Handle);
    fn krb5_init_context_profile(profile: Handle, flags: i32, out: &mut Handle) -> Code;
    fn krb5_free_context(context: Handle);
    fn krb5_get_error_message(context: Handle, code: Code) -> *const c_char;
    fn krb5_free_error_message(context: Handle, message: *const c_char);
    fn krb5_parse_name(context: Handle, name: *const c_char, out: &mut Handle) -> Code;
    fn krb5_free_principal(context: Handle, principal: Handle);
    fn krb5_free_data_contents(context: Handle, data: &mut Data);
    fn krb5_free_cred_contents(context: Handle, creds: &mut Creds);
    fn krb5_kt_resolve(context: Handle, name: *const c_char, out: &mut Handle) -> Code;
    fn krb5_kt_add_entry(context: Handle, keytab: Handle, entry: &mut KeytabEntry) -> Code;
    fn krb5_kt_close(context: Handle, keytab: Handle) -> Code;
    fn krb5_cc_new_unique(context: Handle, kind: *const c_char, hint: *const c_char, out: &mut Handle) -> Code;
    fn krb5_cc_initialize(context: Handle, cache: Handle, client: Handle) -> Code;
    fn krb5_cc_store_cred(context: Handle, cache: Handle, creds: &mut Creds) -> Code;
    fn krb5_cc_destroy(context: Handle, cache: Handle) -> Code;
    fn krb5_init_creds_init(context: Handle, client: Handle, prompter: Handle, data: Handle, start: i32, options: Handle, out: &mut Handle) -> Code;
    fn krb5_init_creds_set_keytab(context: Handle, exchange: Handle, keytab: Handle) -> Code;
    fn krb5_init_creds_step(context: Handle, exchange: Handle, reply: &mut Data, request: &mut Data, realm: &mut Data, flags: &mut c_uint) -> Code;
    fn krb5_init_creds_get_creds(context: Handle, exchange: Handle, out: &mut Creds) -> Code;
    fn krb5_init_creds_free(context: Handle, exchange: Handle);
    fn krb5_tkt_creds_init(context: Handle, cache: Handle, wanted: &mut Creds, options: i32, out: &mut Handle) -> Code;
    fn krb5_tkt_creds_step(context: Handle, exchange: Handle, reply: &mut Data, request: &mut Data, realm: &mut Data, flags: &mut c_uint) -> Code;
    fn krb5_tkt_creds_get_creds(context: Handle, exchange: Handle, out: &mut Creds) -> Code;
    fn krb5_tkt_creds_free(context: Handle, exchange: Handle);
}

/// Runs a function on drop. Locals drop in reverse order, which is the order in which libkrb5's must be freed.
struct Defer<F: FnMut()>(F);

impl<F: FnMut()> Drop for Defer<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// A principal's tickets, in a cache in memory, with a libkrb5 context of their own.
pub struct Tickets {
    principal: String,
    context: Handle,
    client: Handle,
    cache: Handle,
}

// SAFETY: a context may move between threads. It is not `Sync`, so only one uses it at a time.
unsafe impl Send for Tickets {}

impl Tickets {
    fn empty(principal: &str) -> Result<Self, Fault> {
        let (mut profile, mut context) = (null_mut(), null_mut());
        // SAFETY: no list of files makes an empty profile, which the context copies.
        let is_made = unsafe {
            profile_init(null(), &mut profile) == 0 && {
                let code = krb5_init_context_profile(profile, INIT_CONTEXT_SECURE, &mut context);
                profile_release(profile);
                code == 0
            }
        };
        if !is_made {
            return Err(Fault::new(Reason::Unknown, "Kerberos could not be set up"));
        }
        let mut tickets = Self {
            principal: principal.into(),
            context,
            client: null_mut(),
            cache: null_mut(),
        };
        tickets.client = tickets.parse(principal)?;
        // SAFETY: the context is alive, and `drop` frees the cache.
        unsafe {
            let code = krb5_cc_new_unique(context, c"MEMORY".as_ptr(), null(), &mut tickets.cache);
            tickets.check(code, principal)?;
            tickets.check(
                krb5_cc_initialize(context, tickets.cache, tickets.client),
                principal,
            )?;
        }
        Ok(tickets)
    }

    /// Gets a ticket-granting ticket with the principal's keys, and returns its lifetime as well.
    pub fn log_in(
        principal: &str,
        keys: &[KerberosKey],
        kdcs: &mut Kdcs,
    ) -> Result<(Self, Duration), Fault> {
        let tickets = Self::empty(principal)?;
        let Self {
            context, client, ..
        } = tickets;
        let check = |code| tickets.check(code, principal);
        // Keytabs in memory are shared by name, and no other live context has this address.
        let name = c_string(&format!("MEMORY:{context:p}"))?;
        let (mut keytab, mut exchange, none) = (null_mut(), null_mut(), null_mut());
        // SAFETY: each handle is used only after the call that makes it has succeeded, and is freed once, before
        // the context. The keytab copies each entry.
        let lifetime = unsafe {
            check(krb5_kt_resolve(context, name.as_ptr(), &mut keytab))?;
            let _keytab = Defer(|| _ = krb5_kt_close(context, keytab));
            for key in keys {
                let mut entry = KeytabEntry {
                    principal: client,
                    vno: key.version,
                    key: Keyblock {
                        magic: 0,
                        enctype: key.encryption_type,
                        length: key.bytes.len() as c_uint,
                        contents: key.bytes.as_ptr(),
                    },
                    ..KeytabEntry::default()
                };
                check(krb5_kt_add_entry(context, keytab, &mut entry))?;
            }
            check(krb5_init_creds_init(
                context,
                client,
                none,
                none,
                0,
                none,
                &mut exchange,
            ))?;
            let _exchange = Defer(|| krb5_init_creds_free(context, exchange));
            check(krb5_init_creds_set_keytab(context, exchange, keytab))?;
            tickets.run(exchange, krb5_init_creds_step, kdcs, principal)?;
            tickets.store(exchange, krb5_init_creds_get_creds, &tickets)?
        };
        Ok((tickets, lifetime))
    }

    /// Returns a new cache with only the ticket for `server`, which is fetched unless a valid one is held.
    /// GSS-API follows this machine's `krb5.conf` and DNS, and with such a cache it cannot ask any KDC.
    pub fn only_for(&self, server: &str, kdcs: &mut Kdcs) -> Result<Self, Fault> {
        let only = Self::empty(&self.principal)?;
        let (context, principal) = (self.context, self.parse(server)?);
        let mut wanted = Creds {
            client: self.client,
            server: principal,
            ..Creds::default()
        };
        let mut exchange = null_mut();
        // SAFETY: as in `log_in`. The exchange copies `wanted`.
        unsafe {
            let _principal = Defer(|| krb5_free_principal(context, principal));
            let code = krb5_tkt_creds_init(context, self.cache, &mut wanted, 0, &mut exchange);
            self.check(code, server)?;
            let _exchange = Defer(|| krb5_tkt_creds_free(context, exchange));
            self.run(exchange, krb5_tkt_creds_step, kdcs, server)?;
            self.store(exchange, krb5_tkt_creds_get_creds, &only)?;
        }
        Ok(only)
    }

    /// The `krb5_ccache`, which lives as long as `self`.
    pub fn cache(&self) -> Handle {
        self.cache
    }

    /// Returns a principal, which the caller must free.
    fn parse(&self, name: &str) -> Result<Handle, Fault> {
        let (text, mut principal) = (c_string(name)?, null_mut());
        // SAFETY: the context and the text are alive.
        let code = unsafe { krb5_parse_name(self.context, text.as_ptr(), &mut principal) };
        self.check(code, name).map(|()| principal)
    }

    /// Carries an exchange's requests to the KDCs until it is complete.
    ///
    /// # Safety
    /// `exchange` must be alive, of this context, and of the type that `step` takes.
    unsafe fn run(
        &self,
        exchange: Handle,
        step: Step,
        kdcs: &mut Kdcs,
        wanted: &str,
    ) -> Result<(), Fault> {
        let mut reply = Vec::new();
        loop {
            let mut input = Data {
                magic: 0,
                length: reply.len() as c_uint,
                bytes: reply.as_mut_ptr(),
            };
            let (mut request, mut realm, mut flags) = (Data::default(), Data::default(), 0);
            // SAFETY: the caller vouches for the exchange. The outputs are libkrb5's, or are left empty.
            let (code, request, realm) = unsafe {
                let code = step(
                    self.context,
                    exchange,
                    &mut input,
                    &mut request,
                    &mut realm,
                    &mut flags,
                );
                (code, self.take(request), self.take(realm))
            };
            self.check(code, wanted)?;
            if flags & STEP_CONTINUE == 0 {
                return Ok(());
            }
            reply = kdcs.ask(&String::from_utf8_lossy(&realm), &request)?;
        }
    }

    /// Puts the ticket of a complete exchange in the cache of `into`, and returns its lifetime.
    ///
    /// # Safety
    /// `exchange` must be alive, of this context, and of the type that `get` takes.
    unsafe fn store(
        &self,
        exchange: Handle,
        get: GetCreds,
        into: &Self,
    ) -> Result<Duration, Fault> {
        let mut creds = Creds::default();
        // SAFETY: the caller vouches for the exchange. The cache copies the ticket, which is then freed.
        unsafe {
            self.check(get(self.context, exchange, &mut creds), &self.principal)?;
            let seconds = creds.times.endtime.saturating_sub(creds.times.authtime);
            let code = krb5_cc_store_cred(into.context, into.cache, &mut creds);
            krb5_free_cred_contents(self.context, &mut creds);
            into.check(code, &self.principal)?;
            Ok(Duration::from_secs(seconds.into()))
        }
    }

    /// Copies and frees a buffer.
    ///
    /// # Safety
    /// `data` must be null, or allocated by libkrb5 and have no other owner.
    unsafe fn take(&self, mut data: Data) -> Vec<u8> {
        if data.bytes.is_null() {
            return Vec::new();
        }
        // SAFETY: the caller vouches for the buffer.
        unsafe {
            let bytes = std::slice::from_raw_parts(data.bytes, data.length as usize).to_vec();
            krb5_free_data_contents(self.context, &mut data);
            bytes
        }
    }

    /// Turns an error code into a fault. `wanted` is the principal that a ticket was asked for.
    fn check(&self, code: Code, wanted: &str) -> Result<(), Fault> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: the context is alive, and the message is never null.
        let why = unsafe {
            let message = krb5_get_error_message(self.context, code);
            let _message = Defer(|| krb5_free_error_message(self.context, message));
            CStr::from_ptr(message).to_string_lossy().into_owned()
        };
        let is_login = wanted == self.principal;
        let (reason, hint) = match code {
            KDC_ERR_SVC_UNAVAILABLE => (Reason::KdcUnreachable, ""),
            KDC_ERR_PREAUTH_FAILED | AP_ERR_BAD_INTEGRITY if is_login => (
                Reason::KerberosRefused,
                "; the keytab does not have the principal's current key",
            ),
            KDC_ERR_S_PRINCIPAL_UNKNOWN => (
                Reason::KerberosRefused,
                "; check serviceName and brokerRealm, and that source.brokers has the host names in the brokers' principals",
            ),
            _ => (Reason::KerberosRefused, ""),
        };
        let message = format_args!("Kerberos gave no ticket for {wanted}: {why}{hint}");
        Err(Fault::new(reason, message))
    }
}

impl Drop for Tickets {
    fn drop(&mut self) {
        // SAFETY: `self` owns all three, and a principal may be null.
        unsafe {
            if !self.cache.is_null() {
                krb5_cc_destroy(self.context, self.cache);
            }
            krb5_free_principal(self.context, self.client);
            krb5_free_context(self.context);
        }
    }
}

fn c_string(text: &str) -> Result<CString, Fault> {
    CString::new(text).map_err(|_| Fault::new(Reason::InvalidSpec, "a principal holds a NUL"))
}
