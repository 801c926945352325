//! TLS towards the sandbox and towards servers.

#[cfg_attr(not(feature = "tls-interception"), path = "no_authority.rs")]
pub(crate) mod authority;
pub(crate) mod trust;
