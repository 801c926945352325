//! Puts the contents of one snapshot into the store.
//!
//! A blob's name does not prove its content. So a snapshot uses a blob that is already there only
//! after reading it, or if the blob is untouched since the same sandbox last found it sound. A
//! damaged blob is replaced, which mends the older snapshots that share it too.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::sync::{Arc, Mutex};

use cagekit_core::Result;
use cagekit_core::sync::lock;
use tempfile::NamedTempFile;

use crate::blobs::Sink;
use crate::layout::BLOBS;
use crate::manifest::{self, Hash, Tree};
use crate::stamp::{self, Stamp};
use crate::{SnapshotStore, at, flush};

/// Up to this size, content is hashed before it is written, which is not needed if the store has it.
const SMALL: u64 = 1 << 20;

/// Blobs that were sound when they had these stamps.
pub(crate) type SoundBlobs = HashMap<Hash, Stamp>;

/// Its user must have the store's shared lock. Clones add to the same snapshot.
#[derive(Clone)]
pub(crate) struct BlobWriter {
    store: SnapshotStore,
    progress: Arc<Mutex<Progress>>,
}

#[derive(Default)]
struct Progress {
    sound: SoundBlobs,
    /// This has the blobs that were found too, since their writer may not have flushed them.
    unflushed: Vec<Hash>,
}

impl BlobWriter {
    pub(crate) fn new(store: SnapshotStore) -> Self {
        Self { store, progress: Arc::default() }
    }

    /// Accepts those blobs of an earlier snapshot that are untouched, without reading them.
    pub(crate) fn accept_untouched(&self, earlier: &SoundBlobs) {
        for (hash, stamp) in earlier {
            let found = fs::metadata(self.store.blob_path(hash));
            if found.is_ok_and(|found| Stamp::from(&found) == *stamp) {
                lock(&self.progress).sound.insert(*hash, *stamp);
            }
        }
    }

    /// Whether the store has a sound blob for each file of the tree.
    pub(crate) fn has_all(&self, tree: &Tree) -> bool {
        manifest::files(tree).all(|(size, hash)| self.has(size, hash))
    }

    fn has(&self, size: u64, hash: &Hash) -> bool {
        if lock(&self.progress).sound.contains_key(hash) {
            return true;
        }
        let Ok(found) = fs::metadata(self.store.blob_path(hash)) else { return false };
        let is_sound = found.is_file()
            && found.len() == size
            && self.store.get_blob(size, hash, &mut |_| Ok(())).is_ok();
        if is_sound {
            self.record(hash, Stamp::from(&found));
        }
        is_sound
    }

    fn record(&self, hash: &Hash, stamp: Stamp) {
        let mut progress = lock(&self.progress);
        progress.sound.insert(*hash, stamp);
        progress.unflushed.push(*hash);
    }

    /// Keeps the `size` bytes that `fill` gives. A blob gets its name only when it is whole.
    pub(crate) fn put_blob(
        &self,
        size: u64,
        fill: impl FnOnce(Sink<'_>) -> Result<()>,
    ) -> Result<Hash> {
        let mut hasher = blake3::Hasher::new();
        let mut small = Vec::new();
        let mut draft = if size > SMALL { Some(self.store.draft()?) } else { None };
        fill(&mut |piece| {
            hasher.update(piece);
            let written = match &mut draft {
                Some(draft) => draft.write_all(piece),
                None => small.write_all(piece),
            };
            written.map_err(at(self.store.folder()))
        })?;
        let hash = hasher.finalize().into();
        if !self.has(size, &hash) {
            let mut draft = match draft {
                Some(draft) => draft,
                None => self.store.draft()?,
            };
            let written = draft.write_all(&small).and_then(|()| self.publish(draft, &hash));
            written.map_err(at(&self.store.blob_path(&hash)))?;
        }
        Ok(hash)
    }

    fn publish(&self, draft: NamedTempFile, hash: &Hash) -> io::Result<()> {
        let path = self.store.blob_path(hash);
        // Where the file system refuses this, the stamp is only less exact.
        let _ = stamp::backdate(draft.as_file());
        let file = match draft.persist_noclobber(&path) {
            Ok(file) => file,
            Err(failure) => {
                // The name holds a damaged blob, or one that another snapshot has just written and
                // may have acknowledged. So what takes its place must be on the disk first.
                if failure.error.kind() != ErrorKind::AlreadyExists {
                    return Err(failure.error);
                }
                failure.file.as_file().sync_all()?;
                failure.file.persist(&path)?
            }
        };
        self.record(hash, Stamp::from(&file.metadata()?));
        Ok(())
    }

    /// Flushes the blobs to the disk, and gives the stamps of the tree's for the next snapshot. With
    /// those of earlier snapshots too, each snapshot would take longer than the last.
    pub(crate) fn finish(self, tree: &Tree) -> Result<SoundBlobs> {
        let progress = std::mem::take(&mut *lock(&self.progress));
        let folder = self.store.folder().join(BLOBS);
        let paths =
            Vec::from_iter(progress.unflushed.iter().map(|hash| self.store.blob_path(hash)));
        flush::files(&folder, &paths).map_err(at(&folder))?;
        let stamps =
            manifest::files(tree).filter_map(|(_, hash)| Some((*hash, *progress.sound.get(hash)?)));
        Ok(stamps.collect())
    }
}
