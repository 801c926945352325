//! The HTTP plumbing that the REST API and E2B's protocol share.
//!
//! On the way in, `headers` checks `Host` and `Origin`, `body` reads a body within its tenant's
//! caps, and `extract` has the extractors that handlers take as arguments.
//!
//! On the way out, `status` gives a failure its status code, `large_reply` counts large JSON
//! against the tenant's memory, `timestamp` formats times, and `request_log` logs the request.
//! `transfer` streams files in both directions.

pub(crate) mod body;
pub(crate) mod extract;
pub(crate) mod headers;
pub(crate) mod large_reply;
pub(crate) mod request_log;
pub(crate) mod status;
pub(crate) mod timestamp;
pub(crate) mod transfer;
