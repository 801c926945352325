//! The HTTP listener behind `cagekit serve` and `cagekit mcp --http`.
//!
//! [`Connections`] accepts clients and drops those that stall. Each request carries its connection's
//! [`Peer`] as an extension. Once a server has checked a request's token, it counts the connection
//! against that token with [`Peer::join`], and the request with a [`Rate`]. Until then the connection
//! is a stranger, and may be dropped to make room for a newer one.
//!
//! This crate is a detail of cagekit. Its interface may change in any release.

#![forbid(unsafe_code)]

mod connections;
mod rate;
mod socket;

pub use connections::{Connections, listen, raise_descriptor_limit};
pub use rate::Rate;
pub use socket::Peer;

/// How many connections a token may have at once, unless a flag says otherwise.
pub const DEFAULT_MAX_CONNECTIONS: u32 = 1024;

/// How many requests a token may make in a second, unless a flag says otherwise.
pub const DEFAULT_MAX_RATE: u32 = 5000;

/// How long a client may neither send nor read, unless a flag says otherwise.
pub const DEFAULT_CLIENT_TIMEOUT: &str = "30s";

/// How long a sandbox or a session may be unused, unless a flag says otherwise.
pub const DEFAULT_IDLE_TIMEOUT: &str = "30min";
