//! Fuzzes the decoder of Kafka's record batches, with its four codecs.

#![no_main]

libfuzzer_sys::fuzz_target!(
    |bytes: &[u8]| routineload_fuzz::batch_invariants::check_batches(bytes)
);
