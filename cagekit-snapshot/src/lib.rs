//! Snapshots of a cagekit sandbox's workspace, in a content-addressed store.
//!
//! Programs use the `cagekit` crate, which re-exports what they need from here.

#![forbid(unsafe_code)]

mod blobs;
mod diff;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod manifest;
mod restore;
mod scan;
mod store;
mod tarball;
mod workspace;

pub use diff::Diff;
pub use store::{Snapshot, SnapshotStore};
pub use workspace::Workspace;

use std::io;
use std::path::Path;

use cagekit_core::text::shown;
use cagekit_core::{Error, Result};

/// Says which file of the store an error is about.
fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| {
        let cause = format!("cannot use {}: {error}", shown(path));
        Error::snapshot_failed(cause, "check its permissions, and the room on that disk")
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::SandboxClosed)?
}
