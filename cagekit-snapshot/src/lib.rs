//! Snapshots of a cagekit sandbox's workspace, in a content-addressed store.
//!
//! Programs use the `cagekit` crate, which re-exports what they need from here.
//!
//! A [`SnapshotStore`] is a folder. It keeps each file's content once, as a *blob* under its hash,
//! and each [`Snapshot`] as a *manifest*, which lists the paths and their hashes. `Workspace` joins
//! a sandbox to a store: `scan` reads its files into a manifest's tree, `restore` writes a tree
//! back, and `diff` compares two.
//!
//! Any number of processes share a store, and any of them may be killed. `locks` keeps a delete
//! apart from all that reads or writes blobs. `blob_writer` makes sure that a snapshot's blobs are
//! sound and on the disk before its manifest is written. `garbage` removes the blobs that no
//! manifest needs, which `usage` keeps count of.

#![forbid(unsafe_code)]

mod blob_writer;
mod blobs;
mod diff;
mod flush;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod garbage;
mod layout;
mod locks;
mod manifest;
mod restore;
mod scan;
mod stamp;
mod store;
mod tarball;
mod usage;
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
