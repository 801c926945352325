//! Load and faults, through the public API. `scripts/soak` runs it as root, one test at a time.
//!
//! `CAGEKIT_TEST_SOAK=full` chooses the long form, and `CAGEKIT_TEST_SEED` the random choices.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod calls;
mod census;
mod descriptors;
mod fake_guest;
mod full_disk;
mod kills;
mod load;
mod neighbours;
mod plan;
mod power_cut;
#[allow(dead_code, unused_imports, reason = "the conformance suite uses the rest")]
#[path = "../conformance/support/mod.rs"]
mod support;
