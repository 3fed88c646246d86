//! The client's side of SASL GSSAPI (RFC 4752), on MIT's GSS-API library. The declarations follow `gssapi.h`.
#![allow(unsafe_code)]

use std::{
    ffi::{c_int, c_void},
    ptr::{null, null_mut},
};

use routineload_core::{Fault, Reason};

use super::krb5::{Handle, Tickets};

const COMPLETE: u32 = 0;
const CONTINUE_NEEDED: u32 = 1;
/// The flags for mutual authentication, sequence numbers and integrity.
const FLAGS: u32 = 2 | 8 | 32;
/// The bit of the only security layer that Kafka has, which is none.
const NO_SECURITY_LAYER: u8 = 1;
const MECH_CODE: c_int = 2;

#[repr(C)]
#[derive(Default)]
struct Buffer {
    length: usize,
    value: *const u8,
}

#[rustfmt::skip]
unsafe extern "C" {
    static GSS_KRB5_NT_PRINCIPAL_NAME: *const c_void;
    static gss_mech_krb5: *const c_void;
    fn gss_krb5_import_cred(minor: &mut u32, cache: Handle, keytab_principal: Handle, keytab: Handle, out: &mut Handle) -> u32;
    fn gss_import_name(minor: &mut u32, name: &Buffer, kind: *const c_void, out: &mut Handle) -> u32;
    fn gss_init_sec_context(
        minor: &mut u32, credential: Handle, context: &mut Handle, target: Handle, mechanism: *const c_void, flags: u32, lifetime: u32,
        bindings: Handle, input: &Buffer, actual_mechanism: Handle, output: &mut Buffer, actual_flags: *mut u32, actual_lifetime: *mut u32,
    ) -> u32;
    fn gss_unwrap(minor: &mut u32, context: Handle, input: &Buffer, output: &mut Buffer, is_sealed: *mut c_int, quality: *mut u32) -> u32;
    fn gss_wrap(minor: &mut u32, context: Handle, seal: c_int, quality: u32, input: &Buffer, is_sealed: *mut c_int, output: &mut Buffer) -> u32;
    fn gss_display_status(minor: &mut u32, status: u32, kind: c_int, mechanism: *const c_void, position: &mut u32, output: &mut Buffer) -> u32;
    fn gss_release_buffer(minor: &mut u32, buffer: &mut Buffer) -> u32;
    fn gss_release_name(minor: &mut u32, name: &mut Handle) -> u32;
    fn gss_release_cred(minor: &mut u32, credential: &mut Handle) -> u32;
    fn gss_delete_sec_context(minor: &mut u32, context: &mut Handle, output: *mut Buffer) -> u32;
}

impl Buffer {
    fn of(bytes: &[u8]) -> Self {
        Self {
            length: bytes.len(),
            value: bytes.as_ptr(),
        }
    }
}

/// One connection's login.
pub struct Handshake {
    credential: Handle,
    broker: Handle,
    context: Handle,
    /// Whether the broker has proved who it is.
    is_established: bool,
    /// The credential refers to it.
    _ticket: Tickets,
}

impl Handshake {
    /// `ticket` is for the principal `broker`.
    pub fn start(ticket: Tickets, broker: &str) -> Result<Self, Fault> {
        let (cache, none) = (ticket.cache(), null_mut());
        let mut new = Self {
            credential: none,
            broker: none,
            context: none,
            is_established: false,
            _ticket: ticket,
        };
        let name = Buffer::of(broker.as_bytes());
        // SAFETY: the cache outlives the credential, the name is copied, and `drop` frees both.
        unsafe {
            call(|minor, _| gss_krb5_import_cred(minor, cache, none, none, &mut new.credential))?;
            let kind = GSS_KRB5_NT_PRINCIPAL_NAME;
            call(|minor, _| gss_import_name(minor, &name, kind, &mut new.broker))?;
        }
        Ok(new)
    }

    /// Answers the broker's challenge, which is empty at first. Returns also whether that answer is the last.
    pub fn step(&mut self, challenge: &[u8]) -> Result<(Vec<u8>, bool), Fault> {
        let input = Buffer::of(challenge);
        if !self.is_established {
            // SAFETY: the handles and the input are alive, and each null is for something optional.
            let (status, answer) = call(|minor, output| unsafe {
                gss_init_sec_context(
                    minor,
                    self.credential,
                    &mut self.context,
                    self.broker,
                    gss_mech_krb5,
                    FLAGS,
                    0,
                    null_mut(),
                    &input,
                    null_mut(),
                    output,
                    null_mut(),
                    null_mut(),
                )
            })?;
            self.is_established = status == COMPLETE;
            return Ok((answer, false));
        }
        // SAFETY: as above.
        let (_, offer) = call(|minor, output| unsafe {
            gss_unwrap(minor, self.context, &input, output, null_mut(), null_mut())
        })?;
        if !matches!(offer[..], [layers, _, _, _] if layers & NO_SECURITY_LAYER != 0) {
            let why = "the broker wants a SASL security layer, which Kafka does not have";
            return Err(Fault::new(Reason::KafkaLoginRefused, why));
        }
        let choice = Buffer::of(&[NO_SECURITY_LAYER, 0, 0, 0]);
        // SAFETY: as above.
        let (_, answer) = call(|minor, output| unsafe {
            gss_wrap(minor, self.context, 0, 0, &choice, null_mut(), output)
        })?;
        Ok((answer, true))
    }
}

impl Drop for Handshake {
    fn drop(&mut self) {
        // SAFETY: `self` owns all three, and each call accepts one that is null.
        unsafe {
            gss_delete_sec_context(&mut 0, &mut self.context, null_mut());
            gss_release_name(&mut 0, &mut self.broker);
            gss_release_cred(&mut 0, &mut self.credential);
        }
    }
}

/// Gives a GSS-API function its minor status and its output, and returns its major status and that output.
fn call(function: impl FnOnce(&mut u32, &mut Buffer) -> u32) -> Result<(u32, Vec<u8>), Fault> {
    let mut minor = 0;
    let (major, bytes) = with_output(|output| function(&mut minor, output));
    if matches!(major, COMPLETE | CONTINUE_NEEDED) {
        return Ok((major, bytes));
    }
    // SAFETY: any status may be looked up, and the mechanism is optional.
    let (_, why) = with_output(|output| unsafe {
        gss_display_status(&mut 0, minor, MECH_CODE, null(), &mut 0, output)
    });
    let why = String::from_utf8_lossy(&why);
    let message = format_args!("GSS-API failed with status {major:#x}: {why}");
    Err(Fault::new(Reason::KerberosRefused, message))
}

fn with_output(function: impl FnOnce(&mut Buffer) -> u32) -> (u32, Vec<u8>) {
    let mut output = Buffer::default();
    let status = function(&mut output);
    if output.value.is_null() {
        return (status, Vec::new());
    }
    // SAFETY: only GSS-API's functions are given the buffer, and they fill it with memory that is ours to free.
    unsafe {
        let bytes = std::slice::from_raw_parts(output.value, output.length).to_vec();
        gss_release_buffer(&mut 0, &mut output);
        (status, bytes)
    }
}
