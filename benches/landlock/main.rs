//! The Landlock backend, compared with bubblewrap, a plain spawn, a plain pipe and unconfined work.

#![allow(clippy::unwrap_used, missing_docs)]

mod audit;
mod bulk;
mod calls;
mod concurrent_calls;
mod guards;
mod idle;
#[path = "../support/mod.rs"]
mod support;
mod work;

use criterion::{Criterion, criterion_group};

// `idle` comes last, because it leaves the kernel with seconds of clean-up to do.
criterion_group!(
    benches,
    calls::all,
    concurrent_calls::all,
    bulk::all,
    work::all,
    guards::all,
    audit::all,
    idle::all
);

fn main() {
    concurrent_calls::run_if_child();
    benches();
    Criterion::default().configure_from_args().final_summary();
}
