//! Deletes snapshots, and removes the files that no snapshot needs. The caller must hold the
//! store's exclusive lock.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use cagekit_core::Result;

use crate::layout::{BLOBS, DRAFTS, MANIFESTS, StoredManifest};
use crate::usage::Usage;
use crate::{SnapshotStore, file_error, flush};

/// Deletes a snapshot. Returns how many bytes that freed.
pub(crate) fn delete(store: &SnapshotStore, id: &str) -> Result<u64> {
    let stored = store.read_manifest(id)?;
    if matches!(stored, StoredManifest::Missing) {
        return Err(store.no_such_snapshot(id));
    }

    let mut usage = Usage::take(store)?;
    let unneeded = usage.remove_manifest(id)?;
    // While this snapshot was damaged, other processes may have deleted snapshots and left their
    // blobs.
    usage.needs_sweep |= matches!(stored, StoredManifest::Damaged(_));

    let mut freed = 0;
    if let Some(damaged) = usage.first_damaged() {
        warn_about_damage(store, damaged);
    } else if usage.needs_sweep {
        freed = remove_drafts(store)? + remove_unneeded_blobs(store, &usage)?;
        usage.needs_sweep = false;
    } else {
        for hash in unneeded {
            freed += remove_if_file(&store.blob_path(&hash))?;
        }
    }
    usage.return_to_cache();
    Ok(freed)
}

/// Reads every manifest, and removes all drafts and unneeded blobs. Returns how many bytes that
/// freed.
pub(crate) fn reclaim(store: &SnapshotStore) -> Result<u64> {
    let usage = Usage::read(store)?;
    let freed = remove_drafts(store)?;
    if let Some(damaged) = usage.first_damaged() {
        warn_about_damage(store, damaged);
        return Ok(freed);
    }

    // Flush first: a delete may have been killed before it flushed the removal of its manifest.
    let manifests = store.folder().join(MANIFESTS);
    flush::folder(&manifests).map_err(file_error(&manifests))?;
    Ok(freed + remove_unneeded_blobs(store, &usage)?)
}

fn warn_about_damage(store: &SnapshotStore, damaged: &str) {
    tracing::warn!(
        store = %store.folder().display(),
        "no content is freed until the damaged snapshot {damaged} is deleted"
    );
}

fn remove_drafts(store: &SnapshotStore) -> Result<u64> {
    let mut freed = 0;
    for name in store.list_folder(DRAFTS)? {
        freed += remove_if_file(&store.folder().join(DRAFTS).join(name))?;
    }
    Ok(freed)
}

fn remove_unneeded_blobs(store: &SnapshotStore, usage: &Usage) -> Result<u64> {
    let mut freed = 0;
    for name in store.list_folder(BLOBS)? {
        let hash = blake3::Hash::from_hex(name.as_encoded_bytes());
        if !hash.is_ok_and(|hash| usage.is_needed(hash.as_bytes())) {
            freed += remove_if_file(&store.folder().join(BLOBS).join(name))?;
        }
    }
    Ok(freed)
}

/// Removes a file and returns its size. A missing file is not an error. A folder is left alone,
/// because the store did not create it.
fn remove_if_file(path: &Path) -> Result<u64> {
    let removed = fs::symlink_metadata(path).and_then(|metadata| {
        if metadata.is_dir() {
            return Ok(0);
        }
        fs::remove_file(path)?;
        Ok(metadata.len())
    });
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
        removed => removed.map_err(file_error(path)),
    }
}
