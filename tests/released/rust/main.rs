//! A program written against the first release of cagekit's crates.
//!
//! Every later release must compile and pass it unchanged. Never edit these files: put new tests in
//! a new test target.
//!
//! `CAGEKIT_TEST_DOCKER_HOST` and `CAGEKIT_TEST_IMAGE` name a Docker daemon and an image in it, and
//! `CAGEKIT_TEST_POSTGRES` has the `key=value` settings of a PostgreSQL server.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
// A later release may give a call a better name, as long as the old one keeps working.
#![allow(deprecated)]

mod approval;
mod audit_records;
mod audit_sinks;
mod backends;
mod code;
mod custom_backend;
mod custom_sandbox;
mod custom_tools;
mod errors;
mod files;
mod guard;
mod host_folders;
mod lifecycle;
mod limits;
mod link;
mod narrowing;
mod network;
mod policy_keys;
mod policy_values;
mod processes;
mod raw_sandbox;
mod run;
mod snapshots;
mod support;
mod text;
mod tools;
mod traits;
mod wrapped_sandbox;
