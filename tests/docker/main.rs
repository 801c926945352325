//! What is particular to the Docker backend, tried against real daemons.
//!
//! `scripts/test docker` runs it as root, with a daemon that has the `cagekit-test-*` images. A
//! test that needs a daemon set up otherwise, or a dead one, starts its own. `scripts/test podman`
//! runs the module `podman`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod build_script;
mod crashes;
mod daemons;
mod discovery;
mod images;
mod leaks;
mod mounts;
mod options;
mod podman;
mod selinux;
mod servers;
mod snap;
mod support;
mod unpack;
