//! The Landlock backend beside bubblewrap, a plain spawn, a plain pipe and unconfined work.

#![allow(clippy::unwrap_used, missing_docs)]

mod audit;
mod bulk;
mod calls;
mod crowd;
mod guards;
mod idle;
#[path = "../support/mod.rs"]
mod support;
mod work;

use criterion::{Criterion, criterion_group};

// The last one leaves the kernel with seconds of clean-up.
criterion_group!(
    benches,
    calls::all,
    crowd::all,
    bulk::all,
    work::all,
    guards::all,
    audit::all,
    idle::all
);

fn main() {
    crowd::serve_as_copy();
    benches();
    Criterion::default().configure_from_args().final_summary();
}
