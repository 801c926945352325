//! The gateway of cagekit: a network allowlist, and secrets that stay outside the sandbox.
//!
//! A sandbox has only loopback. The gateway serves DNS, a proxy and one address for each allowed
//! name there, through the guest, and makes every decision here on the host.
//!
//! This crate is a detail of cagekit. Its interface may change in any release.

#![forbid(unsafe_code)]

#[cfg_attr(not(feature = "tls-interception"), path = "no_authority.rs")]
mod authority;
mod clients;
mod denials;
mod destination;
mod dial;
mod dns;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gateway;
mod host_proxy;
mod http;
mod login;
mod login_paths;
mod meter;
mod presets;
mod rule;
mod rules;
mod secrets;
mod serve;
mod shared;
mod sniff;
mod special;
mod tool;
mod trust;
mod tunnel;
mod within;

use cagekit_core::sync::lock;

pub use clients::{AskingBackends, PackageIndexes};
pub use denials::DenialWatch;
pub use gateway::Gateway;
pub use serve::MAX_CONNECTIONS;
pub use shared::Observer;
pub use tool::HttpRequest;
pub use within::check_within;
