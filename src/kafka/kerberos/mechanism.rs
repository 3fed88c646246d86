//! The GSSAPI mechanism that librdkafka gets from Cyrus SASL, in place of Cyrus's own.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString, c_char, c_int, c_uint, c_void},
    ptr::{null, null_mut},
    sync::OnceLock,
};

use sasl2_sys::{
    sasl::{
        SASL_CB_AUTHNAME, SASL_CONTINUE, SASL_FAIL, SASL_NOLOG, SASL_OK, SASL_SEC_MUTUAL_AUTH,
        SASL_SEC_NOACTIVE, SASL_SEC_NOANONYMOUS, SASL_SEC_NOPLAINTEXT, sasl_client_init,
        sasl_getsimple_t, sasl_interact_t, sasl_seterror,
    },
    saslplug::{
        SASL_CLIENT_PLUG_VERSION, SASL_FEAT_NEEDSERVERFQDN, SASL_FEAT_WANT_CLIENT_FIRST,
        sasl_callback_ft, sasl_client_add_plugin, sasl_client_params_t, sasl_client_plug_t,
        sasl_out_params_t, sasl_utils_t,
    },
};

use super::gss::Handshake;

const NAME: &CStr = c"GSSAPI";

/// Starts a handshake, given the client's `sasl.username` and the broker's host name.
type Start = fn(&str, &str) -> Option<Handshake>;

static START: OnceLock<Start> = OnceLock::new();

/// One connection's state.
struct Connection {
    handshake: Handshake,
    /// The latest answer, which Cyrus borrows until the next step.
    answer: Vec<u8>,
}

/// Adds the mechanism. Only the first call does anything.
pub fn register(start: Start) {
    START.get_or_init(|| {
        // SAFETY: no client exists yet, and librdkafka's own `sasl_client_init` only counts another user.
        unsafe {
            if sasl_client_init(null()) == SASL_OK {
                sasl_client_add_plugin(c"routineload".as_ptr(), Some(describe));
            }
        }
        start
    });
}

unsafe extern "C" fn describe(
    _: *const sasl_utils_t,
    _: c_int,
    version: *mut c_int,
    mechanisms: *mut *mut sasl_client_plug_t,
    count: *mut c_int,
) -> c_int {
    let mechanism = sasl_client_plug_t {
        mech_name: NAME.as_ptr(),
        // Cyrus takes the strongest mechanism of a name. These flags equal those of its own, and this breaks the tie.
        max_ssf: c_uint::MAX,
        security_flags: SASL_SEC_NOPLAINTEXT
            | SASL_SEC_NOACTIVE
            | SASL_SEC_NOANONYMOUS
            | SASL_SEC_MUTUAL_AUTH,
        features: SASL_FEAT_NEEDSERVERFQDN | SASL_FEAT_WANT_CLIENT_FIRST,
        required_prompts: null(),
        glob_context: null_mut(),
        mech_new: Some(new),
        mech_step: Some(step),
        mech_dispose: Some(dispose),
        mech_free: None,
        idle: None,
        spare_fptr1: None,
        spare_fptr2: None,
    };
    // SAFETY: Cyrus passes pointers to its own variables, and keeps the mechanism for the life of the process.
    unsafe {
        *version = SASL_CLIENT_PLUG_VERSION as c_int;
        *mechanisms = Box::into_raw(Box::new(mechanism));
        *count = 1;
    }
    SASL_OK
}

unsafe extern "C" fn new(
    _: *mut c_void,
    parameters: *mut sasl_client_params_t,
    connection: *mut *mut c_void,
) -> c_int {
    // SAFETY: Cyrus passes its connection's parameters, which have a host name because the mechanism asks for
    // one. `dispose` frees the state.
    unsafe {
        let utils = &*(*parameters).utils;
        let host = CStr::from_ptr((*parameters).serverFQDN).to_string_lossy();
        let Some(handshake) = username(utils).and_then(|name| START.get()?(&name, &host)) else {
            return fail(utils, "there is no Kerberos ticket for this broker");
        };
        let answer = Vec::new();
        *connection = Box::into_raw(Box::new(Connection { handshake, answer })).cast();
    }
    SASL_OK
}

unsafe extern "C" fn step(
    connection: *mut c_void,
    parameters: *mut sasl_client_params_t,
    challenge: *const c_char,
    challenge_length: c_uint,
    _: *mut *mut sasl_interact_t,
    answer: *mut *const c_char,
    answer_length: *mut c_uint,
    outcome: *mut sasl_out_params_t,
) -> c_int {
    // SAFETY: the state is the one that `new` made, and only the broker's thread uses it. The other pointers are
    // Cyrus's and librdkafka's, of which only the challenge can be null.
    unsafe {
        let connection = &mut *connection.cast::<Connection>();
        let challenge = match challenge_length {
            0 => &[],
            length => std::slice::from_raw_parts(challenge.cast(), length as usize),
        };
        let is_last;
        (connection.answer, is_last) = match connection.handshake.step(challenge) {
            Ok(stepped) => stepped,
            Err(fault) => return fail(&*(*parameters).utils, &fault.message),
        };
        *answer = connection.answer.as_ptr().cast();
        *answer_length = connection.answer.len() as c_uint;
        if !is_last {
            return SASL_CONTINUE;
        }
        // Cyrus insists on both names, and nothing reads them.
        (*outcome).user = NAME.as_ptr();
        (*outcome).authid = NAME.as_ptr();
        (*outcome).doneflag = 1;
    }
    SASL_OK
}

unsafe extern "C" fn dispose(connection: *mut c_void, _: *const sasl_utils_t) {
    if !connection.is_null() {
        // SAFETY: the state is the one that `new` made, and Cyrus disposes of it once.
        drop(unsafe { Box::from_raw(connection.cast::<Connection>()) });
    }
}

/// Returns the client's `sasl.username`.
///
/// # Safety
/// `utils` must be those of a live connection.
unsafe fn username(utils: &sasl_utils_t) -> Option<String> {
    let (mut callback, mut context, mut name) = (None, null_mut(), null());
    // SAFETY: the callback with this id has the type `sasl_getsimple_t`, and gives a C string or null.
    unsafe {
        utils.getcallback?(
            utils.conn,
            SASL_CB_AUTHNAME,
            &raw mut callback,
            &raw mut context,
        );
        let get = std::mem::transmute::<sasl_callback_ft, sasl_getsimple_t>(callback)?;
        get(
            context,
            SASL_CB_AUTHNAME as c_int,
            &raw mut name,
            null_mut(),
        );
        (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned())
    }
}

/// Ends the handshake with an error, which librdkafka reports as its connection's.
///
/// # Safety
/// `utils` must be those of a live connection.
unsafe fn fail(utils: &sasl_utils_t, why: &str) -> c_int {
    let why = CString::new(why).unwrap_or_default();
    // SAFETY: the format takes one C string, which Cyrus copies.
    unsafe { sasl_seterror(utils.conn, SASL_NOLOG, c"%s".as_ptr(), why.as_ptr()) };
    SASL_FAIL
}
