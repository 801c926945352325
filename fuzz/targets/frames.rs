//! Fuzzes the decoding of the wire protocol's frames.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    cagekit_guest::wire::fuzz::frames(bytes);
});
