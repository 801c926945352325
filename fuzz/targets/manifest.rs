//! Fuzzes the decoding of a snapshot's manifest.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    cagekit_snapshot::fuzz::manifest(bytes);
});
