//! Fuzzes the gateway's parsing of the first bytes that a client sends on a connection.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| cagekit_egress::fuzz::opening(bytes));
