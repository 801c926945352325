//! The HTTP plumbing that the REST API and E2B's protocol share.

pub(crate) mod body;
pub(crate) mod extract;
pub(crate) mod large_reply;
pub(crate) mod transfer;
