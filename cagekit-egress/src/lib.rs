//! The gateway of cagekit: a network allowlist, and secrets that stay outside the sandbox.
//!
//! A sandbox has only a loopback interface. On it, through the guest, the [`Gateway`] serves DNS,
//! an HTTP proxy, and one address for each allowed name. The guest only moves bytes: every decision
//! is made here on the host. The gateway checks each connection against the policy's rules, and
//! replaces the placeholders in a request's headers with the real secrets.
//!
//! To give a sandbox a network:
//!
//! 1. [`PackageIndexes::find`] works out which hosts the presets such as `pypi` stand for.
//! 2. [`Gateway::new`] checks the rules. Its [`Observer`] is told of every connection, and of up to
//!    50 denials a minute. Further denials are counted, and reported later in a summary.
//! 3. [`Gateway::serve`] starts listening inside the sandbox. Commands then need the variables from
//!    [`Gateway::env`].
//!
//! A [`DenialWatch`] collects the denials that happen during a command, and [`HttpRequest`] is a
//! tool that follows the same rules. [`check_within`] tests whether one allowlist is a subset of
//! another. [`Gateway`] has an example.
//!
//! Secrets need the cargo feature `tls-interception`, which is on by default.
//!
//! This crate is a detail of cagekit. Its interface may change in any release.

#![forbid(unsafe_code)]

mod denials;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gateway;
mod http;
mod package_indexes;
mod proxy;
mod rules;
mod secrets;
mod state;
mod tls;

use cagekit_core::sync::lock;

pub use denials::{DenialFeed, DenialWatch};
pub use gateway::{BrowserSettings, Gateway};
pub use http::tool::HttpRequest;
pub use package_indexes::{ClientQueryBackends, PackageIndexes};
pub use proxy::listener::MAX_CONNECTIONS;
pub use rules::narrowing::check_within;
pub use state::Observer;
