//! Times each operation on a workspace and on a snapshot store at ten times the base size, compared
//! with the base size. The ratio should be near 10 for an operation whose work grows with the size,
//! and near 1 for any other.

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
