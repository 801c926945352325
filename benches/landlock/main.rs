//! The Landlock backend, under load and with real work, compared with a plain pipe and unconfined work.

#![allow(clippy::unwrap_used, missing_docs)]

mod audit;
mod bulk;
mod concurrent_calls;
mod guards;
#[path = "../support/mod.rs"]
mod support;
mod work;

use criterion::{Criterion, criterion_group};

criterion_group!(benches, concurrent_calls::all, bulk::all, work::all, guards::all, audit::all);

fn main() {
    concurrent_calls::run_if_child();
    benches();
    Criterion::default().configure_from_args().final_summary();
}
