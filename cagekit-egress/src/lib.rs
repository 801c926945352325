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
mod gateway;
mod host_proxy;
mod http;
mod meter;
mod presets;
mod rule;
mod rules;
mod secrets;
mod serve;
mod sniff;
mod special;
mod tool;
mod trust;
mod tunnel;

pub use denials::DenialWatch;
pub use gateway::{Gateway, Observer};
pub use serve::MAX_CONNECTIONS;
pub use tool::HttpRequest;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No code panics while it holds one of these locks, and if it did the state would still be whole.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
