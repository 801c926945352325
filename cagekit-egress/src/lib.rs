//! The gateway of cagekit: a network allowlist, and secrets that stay outside the sandbox.
//!
//! A sandbox has only loopback. The gateway serves DNS, a proxy and one address for each allowed
//! name there, through the guest, and makes every decision here on the host.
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

pub use denials::DenialWatch;
pub use gateway::Gateway;
pub use http::tool::HttpRequest;
pub use package_indexes::{AskingBackends, PackageIndexes};
pub use proxy::listener::MAX_CONNECTIONS;
pub use rules::narrowing::check_within;
pub use state::Observer;
