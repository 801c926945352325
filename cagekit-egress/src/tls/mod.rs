//! TLS towards servers, and towards the sandbox.
//!
//! [`trust`] holds the host's root certificates, and verifies servers against them. [`authority`]
//! lets the gateway answer a client's TLS itself, which it must do to put a secret into a request.
//! Without the cargo feature `tls-interception`, that module is a stand-in which cannot be created.
//! [`java_keystore`] gives the roots the form that Java reads.

#[cfg_attr(not(feature = "tls-interception"), path = "no_authority.rs")]
pub(crate) mod authority;
pub(crate) mod java_keystore;
pub(crate) mod trust;
