//! The Landlock backend beside bubblewrap, a plain spawn, a plain pipe and unconfined work.

#![allow(clippy::unwrap_used, missing_docs)]

mod audit;
mod bulk;
mod calls;
mod guards;
mod idle;
#[path = "../support/mod.rs"]
mod support;
mod work;

use criterion::{criterion_group, criterion_main};

// The last one leaves the kernel with seconds of clean-up.
criterion_group!(benches, calls::all, bulk::all, work::all, guards::all, audit::all, idle::all);
criterion_main!(benches);
