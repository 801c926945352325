//! Tracks which snapshots of a store need which blobs.
//!
//! Reading every manifest for each delete would make deleting many snapshots quadratic. So a
//! process caches what it has read, and afterwards reads only new manifests. The cache is in memory
//! only, so a crash cannot leave it wrong.
//!
//! An id is the hash of its manifest, so the cached data for an id stays true. Only the set of ids
//! can go stale. The ids are listed again unless the stamp of the manifests' folder proves that no
//! entry has been added or removed. The kernel updates that stamp whichever program writes to the
//! store.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::fs::{self, File};
use std::sync::{Arc, Mutex};

use cagekit_core::Result;
use cagekit_core::sync::{PerProcess, lock};

use crate::layout::{MANIFESTS, StoredManifest};
use crate::manifest::Hash;
use crate::stamp::{self, Stamp};
use crate::{SnapshotStore, file_error, flush};

/// The approximate limit on the cache's size, not counting the most recently used store.
const MAX_CACHED_BYTES: usize = 32 << 20;

/// The cached usage of each store. The most recently used store comes last.
static CACHE: PerProcess<Mutex<VecDeque<Usage>>> = PerProcess::new();

/// Reference counts for the blobs of one store. The caller must hold the store's exclusive lock.
pub(crate) struct Usage {
    store: SnapshotStore,
    /// The blobs that are needed. Each has one reference here and one for each use in `snapshots`.
    blobs: HashSet<Arc<Hash>>,
    /// The blobs of each intact snapshot, by id.
    snapshots: HashMap<String, Vec<Arc<Hash>>>,
    /// The total number of files in `snapshots`.
    file_count: usize,
    /// The snapshots whose manifests could not be read, and which may need any blob.
    damaged: BTreeSet<String>,
    /// The stamp that the manifests' folder had when it held exactly these ids.
    listed_stamp: Option<Stamp>,
    /// Whether the store may hold unneeded files that only a sweep of the whole store would find.
    pub(crate) needs_sweep: bool,
}

impl Usage {
    /// Reads every manifest.
    pub(crate) fn read(store: &SnapshotStore) -> Result<Self> {
        let mut usage = Self {
            store: store.clone(),
            blobs: HashSet::new(),
            snapshots: HashMap::new(),
            file_count: 0,
            damaged: BTreeSet::new(),
            listed_stamp: None,
            needs_sweep: true,
        };
        usage.update()?;
        Ok(usage)
    }

    /// Takes the store's usage out of the cache and brings it up to date, or else reads it.
    pub(crate) fn take(store: &SnapshotStore) -> Result<Self> {
        let Some(mut usage) = Self::take_cached(store) else { return Self::read(store) };
        usage.update()?;
        Ok(usage)
    }

    fn take_cached(store: &SnapshotStore) -> Option<Self> {
        let mut cache = lock(CACHE.get());
        let position = cache.iter().rposition(|usage| usage.store == *store)?;
        cache.remove(position)
    }

    /// Caches this usage for the next delete, and evicts the oldest stores if the cache is too
    /// large.
    pub(crate) fn return_to_cache(self) {
        let mut cache = lock(CACHE.get());
        let mut bytes: usize = cache.iter().map(Self::estimated_bytes).sum();
        while bytes > MAX_CACHED_BYTES
            && let Some(oldest) = cache.pop_front()
        {
            bytes -= oldest.estimated_bytes();
        }
        if !self.snapshots.is_empty() || !self.damaged.is_empty() {
            cache.push_back(self);
        }
    }

    /// Estimates the memory that this value uses. The fixed cost per store also bounds how many
    /// stores the cache has to search through.
    fn estimated_bytes(&self) -> usize {
        const BYTES_PER_STORE: usize = 32 * 1024;
        const BYTES_PER_ID: usize = 128;
        const BYTES_PER_BLOB: usize = 80;
        const BYTES_PER_FILE: usize = 8;

        let ids = self.snapshots.len() + self.damaged.len();
        BYTES_PER_STORE
            + BYTES_PER_ID * ids
            + BYTES_PER_BLOB * self.blobs.len()
            + BYTES_PER_FILE * self.file_count
    }

    pub(crate) fn is_needed(&self, hash: &Hash) -> bool {
        self.blobs.contains(hash)
    }

    /// The id of a damaged snapshot, if there is one. While there is, any blob may be needed.
    pub(crate) fn first_damaged(&self) -> Option<&String> {
        self.damaged.first()
    }

    fn update(&mut self) -> Result<()> {
        let folder = self.open_manifests()?;
        if !self.is_listing_current(&folder) {
            self.listed_stamp = fresh_stamp(&folder);
            self.refresh_ids()?;
        }

        // Read the damaged manifests again, until one is still damaged. A manifest may have been
        // repaired in place, which the folder's stamp does not show.
        while let Some(id) = self.damaged.pop_first() {
            self.add(&id)?;
            if self.damaged.contains(&id) {
                break;
            }
        }
        Ok(())
    }

    /// Lists the store's ids, forgets the snapshots that are gone, and reads the new ones.
    fn refresh_ids(&mut self) -> Result<()> {
        let ids = self.store.ids()?;
        let new_ids: Vec<_> = ids
            .iter()
            .filter(|id| !self.snapshots.contains_key(*id) && !self.damaged.contains(*id))
            .collect();

        let any_was_deleted =
            ids.len() - new_ids.len() != self.snapshots.len() + self.damaged.len();
        if any_was_deleted {
            let present: HashSet<&String> = ids.iter().collect();
            let known = self.snapshots.keys().chain(&self.damaged);
            let deleted: Vec<_> = known.filter(|id| !present.contains(id)).cloned().collect();
            for id in deleted {
                // The process that deleted the snapshot has already removed its blobs.
                self.forget(&id);
            }
        }

        for id in new_ids {
            self.add(id)?;
        }
        Ok(())
    }

    fn add(&mut self, id: &str) -> Result<()> {
        match self.store.read_manifest(id)? {
            StoredManifest::Intact(manifest) => {
                let hashes: Vec<_> = manifest.files().map(|(_, hash)| self.intern(hash)).collect();
                self.file_count += hashes.len();
                self.snapshots.insert(id.to_owned(), hashes);
            }
            StoredManifest::Damaged(_) => {
                self.damaged.insert(id.to_owned());
                self.needs_sweep = true;
            }
            StoredManifest::Missing => {}
        }
        Ok(())
    }

    /// Returns the shared `Arc` for a hash. Its strong count serves as the blob's reference count.
    fn intern(&mut self, hash: &Hash) -> Arc<Hash> {
        if let Some(shared) = self.blobs.get(hash) {
            return Arc::clone(shared);
        }
        let shared = Arc::new(*hash);
        self.blobs.insert(Arc::clone(&shared));
        shared
    }

    /// Drops a snapshot's references. Returns the blobs that no other intact snapshot needs.
    fn forget(&mut self, id: &str) -> Vec<Hash> {
        self.damaged.remove(id);
        let hashes = self.snapshots.remove(id).unwrap_or_default();
        self.file_count -= hashes.len();
        let mut unneeded = Vec::new();
        for hash in hashes {
            // A count of two is the last use: one reference is `hash`, and the other is in `blobs`.
            if Arc::strong_count(&hash) == 2 {
                self.blobs.remove(&*hash);
                unneeded.push(*hash);
            }
        }
        unneeded
    }

    /// Removes a snapshot's manifest from the disk. Returns the blobs that no other intact snapshot
    /// needs.
    pub(crate) fn remove_manifest(&mut self, id: &str) -> Result<Vec<Hash>> {
        let folder = self.open_manifests()?;
        let path = self.store.manifest_path(id);
        let was_current = self.is_listing_current(&folder);
        fs::remove_file(&path).map_err(file_error(&path))?;

        // Keep relying on the folder's stamp only if this removal visibly changed it.
        let stamp_works = was_current && !self.is_listing_current(&folder);
        self.listed_stamp = if stamp_works { fresh_stamp(&folder) } else { None };

        // Flush the removal before any blob is removed, or a power cut could bring the manifest
        // back without its blobs.
        flush::open_folder(&folder).map_err(file_error(&path))?;
        Ok(self.forget(id))
    }

    fn open_manifests(&self) -> Result<File> {
        let path = self.store.folder().join(MANIFESTS);
        File::open(&path).map_err(file_error(&path))
    }

    /// Whether the manifests' folder is unchanged since its ids were listed.
    fn is_listing_current(&self, folder: &File) -> bool {
        folder.metadata().is_ok_and(|metadata| self.listed_stamp == Some(Stamp::from(&metadata)))
    }
}

/// Gives a folder a stamp that it has never had, and that any change to its entries will replace.
/// Returns `None` if the file system rounds times, because another process could then set the same
/// stamp.
fn fresh_stamp(folder: &File) -> Option<Stamp> {
    let time = stamp::backdate(folder).ok()?;
    let metadata = folder.metadata().ok()?;
    (metadata.modified().ok()? == time).then(|| Stamp::from(&metadata))
}
