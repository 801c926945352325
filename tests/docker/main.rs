//! What is particular to the Docker backend, tried against real daemons.
//!
//! `scripts/test docker` runs it as root, with a daemon that has the `cagekit-test-*` images. A
//! test that needs a daemon set up otherwise, or a dead one, starts its own.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod build_script;
mod crashes;
mod daemons;
mod discovery;
mod images;
mod leaks;
mod mounts;
mod options;
mod servers;
mod support;
mod unpack;
