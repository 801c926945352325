//! Reads files' contents, each of which is kept once under its hash.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::PathBuf;
use std::time::SystemTime;

use cagekit_core::{Error, Result};

use crate::layout::BLOBS;
use crate::manifest::Hash;
use crate::{SnapshotStore, at};

const PIECE_BYTES: u64 = 128 * 1024;

/// Takes the pieces of one file.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

impl SnapshotStore {
    pub(crate) fn blob_path(&self, hash: &Hash) -> PathBuf {
        self.folder().join(BLOBS).join(blake3::Hash::from(*hash).to_hex().as_str())
    }

    /// Passes on at most `size` bytes, and fails at the end unless they were the right ones.
    pub(crate) fn get_blob(&self, size: u64, hash: &Hash, take: Sink<'_>) -> Result<()> {
        let path = self.blob_path(hash);
        let damaged = |fault: &str| {
            let cause = format!("the snapshot is damaged: the content {} {fault}", path.display());
            Error::snapshot_failed(cause, "use another snapshot, or import this one again")
        };
        let file = match File::open(&path) {
            Ok(file) => file,
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(damaged("is missing")),
            Err(error) => return Err(at(&path)(error)),
        };
        let mut content = (&file).take(size);
        let mut hasher = blake3::Hasher::new();
        let mut piece = vec![0; size.min(PIECE_BYTES) as usize];
        let fault = loop {
            match content.read(&mut piece) {
                Ok(0) if hasher.finalize() == *hash => return Ok(()),
                Ok(0) => break "does not match its hash".to_owned(),
                Ok(count) => {
                    hasher.update(&piece[..count]);
                    take(&piece[..count])?;
                }
                Err(error) => break format!("cannot be read ({error})"),
            }
        };
        // A fault of the disk leaves the file's times alone. A new time makes the sandboxes that
        // remember this blob as sound read it again. Removing it would be wrong: by now its name
        // may belong to a sound copy, which another snapshot has put there.
        let _ = file.set_modified(SystemTime::now());
        Err(damaged(&fault))
    }
}
