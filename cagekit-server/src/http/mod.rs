//! The HTTP plumbing that the APIs and the proxy to ports share.
//!
//! On the way in, `headers` checks `Host` and `Origin`, `admission` counts the request against
//! its tenant's caps, `body` reads a body within them, and `extract` has the extractors that
//! handlers take as arguments.
//!
//! On the way out, `status` gives a failure its status code, `large_reply` counts large JSON
//! against the tenant's memory, `timestamp` formats times, and `request_log` logs the request.
//! `download` streams a file, and `unread` cancels a stream that its client does not read.

pub(crate) mod admission;
pub(crate) mod body;
pub(crate) mod download;
pub(crate) mod extract;
pub(crate) mod headers;
pub(crate) mod large_reply;
pub(crate) mod request_log;
pub(crate) mod status;
pub(crate) mod timestamp;
pub(crate) mod unread;
