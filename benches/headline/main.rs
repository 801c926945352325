//! The starts and calls that `scripts/bench` times both as an ordinary user and as root.

#![allow(clippy::unwrap_used, missing_docs)]

mod calls;
mod copy_on_write;
mod idle;
mod network;
#[path = "../support/mod.rs"]
mod support;

use criterion::{criterion_group, criterion_main};

// `idle` comes last, because it leaves the kernel with seconds of clean-up to do.
criterion_group!(benches, calls::all, network::all, copy_on_write::all, idle::all);
criterion_main!(benches);
