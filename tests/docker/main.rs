//! Tests of what is specific to the Docker backend, against real daemons.
//!
//! `scripts/test docker` runs this suite as root, with a shared daemon that has the
//! `cagekit-test-*` images. A test that needs a differently configured daemon, or kills one, starts
//! its own. `scripts/test podman` runs the module `podman`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod build_script;
mod crashes;
mod daemons;
mod discovery;
mod disk;
mod dockerfile;
mod images;
mod leaks;
mod mounts;
mod options;
mod podman;
mod removal;
mod root;
mod selinux;
mod servers;
mod snap;
mod support;
mod unpack;
