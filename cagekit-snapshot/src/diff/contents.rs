//! Fetches the old and the new content of what has changed.

use cagekit_core::{Error, Files, Result, escape_workspace_path};

use super::changes::Leaf;
use crate::SnapshotStore;

/// Reads the old content from the store.
pub(super) fn read_old(store: &SnapshotStore, old: &Leaf) -> Result<Vec<u8>> {
    match old {
        Leaf::Link(target) => Ok(target.clone()),
        Leaf::File { size, hash, .. } => {
            let mut bytes = Vec::new();
            store.read_blob(*size, hash, &mut |chunk| {
                bytes.extend_from_slice(chunk);
                Ok(())
            })?;
            Ok(bytes)
        }
    }
}

/// Reads the new content from the sandbox. Returns `None` if the file cannot be read, or has
/// changed since the scan.
pub(super) async fn read_new(files: Files<'_>, path: &[u8], new: &Leaf) -> Result<Option<Vec<u8>>> {
    let (size, hash) = match new {
        Leaf::Link(target) => return Ok(Some(target.clone())),
        Leaf::File { size: 0, .. } => return Ok(Some(Vec::new())),
        Leaf::File { size, hash, .. } => (*size, *hash),
    };
    match files.read_range(&escape_workspace_path(path), 0, size).await {
        Ok(bytes) if blake3::hash(&bytes) == hash => Ok(Some(bytes)),
        // The file may have changed or been removed, or its path may be too long for a file call.
        Ok(_) | Err(Error::File(_) | Error::InvalidArgument { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}
