//! The audit log, through its public interface.

#![allow(clippy::unwrap_used, clippy::panic)]

mod files;
mod format;
mod processes;
mod sinks;
#[cfg(feature = "sqlite")]
mod sqlite;
mod support;
mod tampering;
