//! Deletes snapshots, and removes the files that none needs. All of it needs the exclusive lock.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use cagekit_core::Result;

use crate::layout::{BLOBS, DRAFTS, MANIFESTS, Stored};
use crate::usage::Usage;
use crate::{SnapshotStore, at, flush};

/// Deletes a snapshot. Returns how many bytes that freed.
pub(crate) fn delete(store: &SnapshotStore, id: &str) -> Result<u64> {
    let stored = store.read_manifest(id)?;
    if matches!(stored, Stored::Missing) {
        return Err(store.no_such_snapshot(id));
    }
    let mut usage = Usage::take(store)?;
    let unneeded = usage.remove_manifest(id)?;
    // While this one was damaged, other processes may have deleted snapshots and kept their blobs.
    usage.needs_sweep |= matches!(stored, Stored::Damaged(_));

    let mut freed = 0;
    if let Some(damaged) = usage.first_damaged() {
        warn_of(store, damaged);
    } else if usage.needs_sweep {
        freed = remove_drafts(store)? + remove_unneeded_blobs(store, &usage)?;
        usage.needs_sweep = false;
    } else {
        for hash in unneeded {
            freed += remove(&store.blob_path(&hash))?;
        }
    }
    usage.keep();
    Ok(freed)
}

/// Reads every manifest, and removes all that is unneeded. Returns how many bytes that freed.
pub(crate) fn reclaim(store: &SnapshotStore) -> Result<u64> {
    let usage = Usage::read(store)?;
    let freed = remove_drafts(store)?;
    if let Some(damaged) = usage.first_damaged() {
        warn_of(store, damaged);
        return Ok(freed);
    }
    // A delete may have been killed before it flushed the removal of its manifest.
    let manifests = store.folder().join(MANIFESTS);
    flush::folder(&manifests).map_err(at(&manifests))?;
    Ok(freed + remove_unneeded_blobs(store, &usage)?)
}

fn warn_of(store: &SnapshotStore, damaged: &str) {
    tracing::warn!(
        store = %store.folder().display(),
        "no content is freed until the damaged snapshot {damaged} is deleted"
    );
}

fn remove_drafts(store: &SnapshotStore) -> Result<u64> {
    let mut freed = 0;
    for name in store.names(DRAFTS)? {
        freed += remove(&store.folder().join(DRAFTS).join(name))?;
    }
    Ok(freed)
}

fn remove_unneeded_blobs(store: &SnapshotStore, usage: &Usage) -> Result<u64> {
    let mut freed = 0;
    for name in store.names(BLOBS)? {
        let hash = blake3::Hash::from_hex(name.as_encoded_bytes());
        if !hash.is_ok_and(|hash| usage.is_needed(hash.as_bytes())) {
            freed += remove(&store.folder().join(BLOBS).join(name))?;
        }
    }
    Ok(freed)
}

/// Returns the file's size. One that is missing is no error, and a folder is not the store's own.
fn remove(path: &Path) -> Result<u64> {
    let removed = fs::symlink_metadata(path).and_then(|found| {
        if found.is_dir() {
            return Ok(0);
        }
        fs::remove_file(path)?;
        Ok(found.len())
    });
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
        removed => removed.map_err(at(path)),
    }
}
