//! Each operation on a workspace and on a snapshot store, at ten times its usual size beside the
//! usual size. One whose job has grown tenfold should have a ratio near 10, and any other near 1.

#![allow(clippy::unwrap_used, missing_docs)]

mod fixture;
mod flushing;
mod store;
#[path = "../support/mod.rs"]
mod support;
mod workspace;

use criterion::{criterion_group, criterion_main};

criterion_group!(benches, workspace::all, store::all, flushing::all);
criterion_main!(benches);
