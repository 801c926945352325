//! Snapshots of a cagekit sandbox's files, in a content-addressed store.
//!
//! Programs use the `cagekit` crate, which re-exports what they need from here.
//!
//! A [`SnapshotStore`] is a folder. It keeps each file's content once, as a *blob* named by its
//! hash, and each [`Snapshot`] as a *manifest*, which lists the paths and their hashes. A [`Diff`]
//! says how a sandbox's workspace differs from a snapshot.
//!
//! Taking, restoring and comparing snapshots are calls on a sandbox, in the `cagekit` crate.
//! Listing, verifying, exporting and deleting them need only the store:
//!
//! ```
//! use cagekit_snapshot::SnapshotStore;
//!
//! # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
//! # let folder = tempfile::tempdir()?;
//! let store = SnapshotStore::new(&folder);
//! for snapshot in store.list().await? {
//!     if snapshot.verify().await.is_err() {
//!         println!("{} is damaged", snapshot.id);
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! # })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Inside the crate
//!
//! `Workspace` joins a sandbox to a store. The `scan` module reads the sandbox's files into a
//! manifest's tree, `restore` writes a tree back, and `diff` compares two trees. `whole` adds the
//! home folder and root's system. `layer` unpacks a snapshot once, for sandboxes with `copy_on_write`.
//! `remote` lets a store be on a server.
//!
//! Any number of processes share a store, and any of them may be killed. `locks` keeps a delete
//! from running while blobs are read or written. `blob_writer` makes sure that a snapshot's blobs
//! are intact and on the disk before its manifest is written. `usage` tracks which blobs the
//! manifests refer to, and `garbage` removes the others.

#![forbid(unsafe_code)]

mod blob_writer;
mod blobs;
mod diff;
mod flush;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod garbage;
mod layer;
mod layout;
mod locks;
mod manifest;
mod passes;
mod remote;
mod restore;
mod scan;
mod scope;
mod stamp;
mod store;
mod tarball;
mod usage;
mod whole;
mod workspace;

pub use diff::Diff;
pub use layer::Layer;
#[doc(hidden)]
pub use remote::{RemoteSnapshot, RemoteStore};
pub use scope::SnapshotScope;
pub use store::{Snapshot, SnapshotStore};
pub use workspace::Workspace;

use std::io;
use std::path::Path;

use cagekit_core::text::shown;
use cagekit_core::{Error, Result};

/// Returns a function for `map_err` that turns an I/O error into one that names `path`.
fn file_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| {
        let cause = format!("cannot use {}: {error}", shown(path));
        Error::snapshot_failed(cause, "check its permissions, and the room on that disk")
    }
}

/// Runs blocking work on tokio's thread pool. The error is `SandboxClosed` if the task is cancelled
/// or panics.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::SandboxClosed)?
}
