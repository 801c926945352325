//! Files' contents, each kept once under its hash.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::PathBuf;

use cagekit_core::{Error, Result};

use crate::manifest::Hash;
use crate::{SnapshotStore, at};

/// Up to this size, content is hashed before it is written, which is not needed if the store has it.
const SMALL: u64 = 1 << 20;

/// Takes the pieces of one file.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

impl SnapshotStore {
    pub(crate) fn blob_path(&self, hash: &Hash) -> PathBuf {
        self.folder().join("blobs").join(blake3::Hash::from(*hash).to_hex().as_str())
    }

    /// Listing a name is quicker than asking for it, unless most names are of other workspaces.
    pub(crate) fn has_blobs(&self, mut wanted: HashSet<Hash>) -> bool {
        let listed = fs::read_dir(self.folder().join("blobs")).into_iter().flatten();
        for entry in listed.take(2 * wanted.len()).flatten() {
            if let Ok(hash) = blake3::Hash::from_hex(entry.file_name().as_encoded_bytes()) {
                wanted.remove(hash.as_bytes());
            }
        }
        wanted.iter().all(|hash| self.blob_path(hash).exists())
    }

    /// Keeps the `size` bytes that `fill` gives. A blob gets its name only when it is whole.
    pub(crate) fn put_blob(
        &self,
        size: u64,
        fill: impl FnOnce(Sink<'_>) -> Result<()>,
    ) -> Result<Hash> {
        let (mut hasher, mut small) = (blake3::Hasher::new(), Vec::new());
        let mut draft = (size > SMALL).then(|| self.draft()).transpose()?;
        fill(&mut |piece| {
            hasher.update(piece);
            let written = match &mut draft {
                Some(draft) => draft.write_all(piece),
                None => small.write_all(piece),
            };
            written.map_err(at(self.folder()))
        })?;
        let hash = hasher.finalize().into();
        let path = self.blob_path(&hash);
        // After a power cut, a name may have outlived its content.
        if !fs::metadata(&path).is_ok_and(|there| there.len() == size) {
            let mut draft = draft.map_or_else(|| self.draft(), Ok)?;
            draft.write_all(&small).map_err(at(&path))?;
            draft.persist(&path).map_err(|error| at(&path)(error.error))?;
        }
        Ok(hash)
    }

    /// Passes on at most `size` bytes, and fails at the end unless they were the right ones.
    pub(crate) fn get_blob(&self, size: u64, hash: &Hash, take: Sink<'_>) -> Result<()> {
        let path = self.blob_path(hash);
        let damaged = |how: &str| {
            // Or later snapshots would take it for good.
            let _ = fs::remove_file(&path);
            let cause = format!("the snapshot is damaged: the content {} {how}", path.display());
            Error::snapshot_failed(cause, "use another snapshot, or import this one again")
        };
        let mut file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(damaged("is missing")),
            opened => opened.map_err(at(&path))?.take(size),
        };
        let (mut hasher, mut piece) =
            (blake3::Hasher::new(), vec![0; size.min(128 * 1024) as usize]);
        while let count @ 1.. = file.read(&mut piece).map_err(at(&path))? {
            hasher.update(&piece[..count]);
            take(&piece[..count])?;
        }
        if hasher.finalize() == *hash {
            return Ok(());
        }
        Err(damaged("does not match its hash"))
    }
}
