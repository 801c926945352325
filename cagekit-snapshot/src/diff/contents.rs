//! Fetches the old and the new content of what has changed.

use std::collections::{HashMap, HashSet};

use cagekit_core::{Error, Files, PackOptions, Result, Sandbox};
use cagekit_link::archive::{self, Reader};

use super::changes::{Change, Leaf};
use super::{MAX_FILE_BYTES, MAX_PART_BYTES};
use crate::SnapshotStore;

pub(super) fn read_old(store: &SnapshotStore, old: &Leaf) -> Result<Vec<u8>> {
    match old {
        Leaf::Link(target) => Ok(target.clone()),
        Leaf::File { size, hash, .. } => {
            let mut bytes = Vec::new();
            store.get_blob(*size, hash, &mut |piece| {
                bytes.extend_from_slice(piece);
                Ok(())
            })?;
            Ok(bytes)
        }
    }
}

/// Reads the workspace's files.
pub(super) struct NewContents<'a> {
    files: Files<'a>,
    /// The files whose paths are not UTF-8. They were all read in one pass over the workspace.
    read_ahead: HashMap<Vec<u8>, Vec<u8>>,
}

impl<'a> NewContents<'a> {
    pub(super) async fn new(sandbox: &'a dyn Sandbox, changes: &[Change]) -> Result<Self> {
        let mut wanted = HashSet::new();
        let mut options = PackOptions::default();
        options.lenient = true;
        options.contents_up_to = 0;
        for change in changes {
            if let Some(Leaf::File { size: size @ 1..=MAX_FILE_BYTES, .. }) = change.new
                && str::from_utf8(&change.path).is_err()
            {
                wanted.insert(change.path.clone());
                options.contents_up_to = options.contents_up_to.max(size);
            }
        }
        let mut read_ahead = HashMap::new();
        if !wanted.is_empty() {
            read_ahead =
                archive::read(sandbox, ".", options, |reader| pick(reader, wanted)).await?;
        }
        Ok(Self { files: Files::new(sandbox), read_ahead })
    }

    /// Gives none if the file cannot be read, or has changed since the scan.
    pub(super) async fn read(&mut self, path: &[u8], new: &Leaf) -> Result<Option<Vec<u8>>> {
        let (size, hash) = match new {
            Leaf::Link(target) => return Ok(Some(target.clone())),
            Leaf::File { size: 0, .. } => return Ok(Some(Vec::new())),
            Leaf::File { size, hash, .. } => (*size, *hash),
        };
        let bytes = match str::from_utf8(path) {
            // The prefix keeps a folder named `~` from standing for the home folder.
            Ok(path) => match self.files.read_range(&format!("./{path}"), 0, size).await {
                Ok(bytes) => Some(bytes),
                // It may have gone, or its path may be too long for a file call.
                Err(Error::File(_) | Error::InvalidArgument { .. }) => None,
                Err(error) => return Err(error),
            },
            Err(_) => self.read_ahead.remove(path),
        };
        Ok(bytes.filter(|bytes| blake3::hash(bytes) == hash))
    }
}

/// Takes the wanted files from an archive, until it has more than a patch can hold.
fn pick(reader: &mut Reader, mut wanted: HashSet<Vec<u8>>) -> Result<HashMap<Vec<u8>, Vec<u8>>> {
    let mut picked = HashMap::new();
    let mut total = 0;
    while !wanted.is_empty()
        && total <= 2 * MAX_PART_BYTES
        && let Some(item) = reader.next_item()?
    {
        if wanted.remove(&item.path)
            && matches!(item.kind, archive::Kind::File { size: ..=MAX_FILE_BYTES, .. })
        {
            let mut bytes = Vec::new();
            reader.read_content(|piece| {
                bytes.extend_from_slice(piece);
                Ok(())
            })?;
            total += bytes.len();
            picked.insert(item.path, bytes);
        }
    }
    Ok(picked)
}
