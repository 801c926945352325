//! Fuzzes the gateway's network rules.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| cagekit_egress::fuzz::rules(bytes));
