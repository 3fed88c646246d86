//! Fuzzes the Protobuf decoder against `prost-reflect`, and the compiler of `.proto` text.

#![no_main]

use std::cell::RefCell;

use routineload_fuzz::{Encoder, protobuf_invariants};

thread_local! {
    static ENCODER: RefCell<Encoder> = RefCell::new(protobuf_invariants::encoder());
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ENCODER.with_borrow_mut(|encoder| protobuf_invariants::check_data(encoder, bytes));
    if bytes.starts_with(b"syntax") {
        protobuf_invariants::check_schema(bytes);
    }
});
