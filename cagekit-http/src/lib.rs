//! The HTTP listener behind `cagekit serve` and `cagekit mcp --http`.
//!
//! [`listen`] binds a socket. [`Connections`] accepts clients on it, passes their requests to a
//! hyper service, and drops the clients that stall. It can also speak HTTP/2, and [`Tls`].
//!
//! Each request carries its connection's [`Peer`] as an extension. Once the service has checked a
//! request's token, it counts the connection against that token with [`Peer::try_count_against`],
//! and the request with a [`RateLimiter`]. Until then the connection is unauthenticated, and the
//! listener may drop it to make way for a newer one.
//!
//! ```no_run
//! use std::convert::Infallible;
//! use std::time::Duration;
//!
//! use cagekit_http::Connections;
//! use hyper::Response;
//! use hyper::service::service_fn;
//!
//! # async fn example() -> std::io::Result<()> {
//! let listener = cagekit_http::listen(([127, 0, 0, 1], 8700).into())?;
//! let service = service_fn(|_| async { Ok::<_, Infallible>(Response::new("hello".to_owned())) });
//! Connections::new(Duration::from_secs(30)).accept(listener, service).await;
//! # Ok(())
//! # }
//! ```
//!
//! This crate is a detail of cagekit. Its interface may change in any release.

#![forbid(unsafe_code)]

mod connections;
mod peer;
mod protocols;
mod rate_limiter;
mod request_body;
mod socket;
mod tls;

pub use connections::{Connections, listen, raise_descriptor_limit};
pub use peer::Peer;
pub use rate_limiter::RateLimiter;
pub use request_body::RequestBody;
pub use tls::Tls;

/// The default for `--max-connections`: how many connections a token may have open at once.
pub const DEFAULT_MAX_CONNECTIONS: u32 = 1024;

/// The default for `--max-rate`: how many requests a token may make in a second.
pub const DEFAULT_MAX_RATE: u32 = 5000;

/// The default for `--client-timeout`: how long a client may go without sending or reading.
pub const DEFAULT_CLIENT_TIMEOUT: &str = "30s";

/// The default for `--idle-timeout`: how long a sandbox or an MCP session may go unused.
pub const DEFAULT_IDLE_TIMEOUT: &str = "30min";
