//! The audit log, through its public interface.

#![allow(clippy::unwrap_used, clippy::panic)]

mod damage;
mod files;
mod format;
mod paging;
mod processes;
mod sinks;
#[cfg(feature = "sqlite")]
mod sqlite;
mod support;
mod tampering;
