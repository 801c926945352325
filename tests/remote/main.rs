//! What only a sandbox on a server has: a life apart from its client, and a connection that can
//! fail. The conformance suite tests the calls themselves.
//!
//! `CAGEKIT_TEST_SERVER` names the `cagekit` command.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod connections;
mod lifetimes;
mod refusals;
mod samples;
mod support;
