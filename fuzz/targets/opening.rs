#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| cagekit_egress::fuzz::opening(bytes));
