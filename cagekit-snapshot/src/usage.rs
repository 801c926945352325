//! Which snapshots of a store need which blobs.
//!
//! Reading every manifest for each delete would make deleting many snapshots quadratic. So a process
//! keeps what it has read in memory, and afterwards reads only the manifests that are new. None of
//! this is on the disk, so no crash can leave it wrong.
//!
//! An id is its manifest's hash, so what is known about an id stays true. What can go stale is the
//! set of ids. It is listed again unless the stamp of the manifests' folder proves that no name has
//! come or gone. The kernel keeps that stamp, whichever program writes to the store.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::fs::{self, File};
use std::sync::{Arc, Mutex};

use cagekit_core::Result;
use cagekit_core::sync::{PerProcess, lock};

use crate::layout::{MANIFESTS, Stored};
use crate::manifest::Hash;
use crate::stamp::{self, Stamp};
use crate::{SnapshotStore, at, flush};

/// About this much memory is kept for the stores other than the latest.
const MAX_CACHED_BYTES: usize = 32 << 20;

/// The most recently used store comes last.
static CACHE: PerProcess<Mutex<VecDeque<Usage>>> = PerProcess::new();

/// It may be used only under the store's exclusive lock.
pub(crate) struct Usage {
    store: SnapshotStore,
    /// The blobs that are needed. Each has one reference here and one for each use in `snapshots`.
    blobs: HashSet<Arc<Hash>>,
    snapshots: HashMap<String, Vec<Arc<Hash>>>,
    /// How many files those snapshots have together.
    files: usize,
    /// The snapshots whose manifests could not be read, and which may need any blob.
    damaged: BTreeSet<String>,
    /// The stamp that the manifests' folder had when it held exactly these ids.
    listed: Option<Stamp>,
    /// Whether the store may hold unneeded files that no delete will come across.
    pub(crate) needs_sweep: bool,
}

impl Usage {
    /// Reads every manifest.
    pub(crate) fn read(store: &SnapshotStore) -> Result<Self> {
        let mut usage = Self {
            store: store.clone(),
            blobs: HashSet::new(),
            snapshots: HashMap::new(),
            files: 0,
            damaged: BTreeSet::new(),
            listed: None,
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

    /// Puts it in the cache for the next delete.
    pub(crate) fn keep(self) {
        let mut cache = lock(CACHE.get());
        let mut bytes: usize = cache.iter().map(Self::rough_size).sum();
        while bytes > MAX_CACHED_BYTES
            && let Some(oldest) = cache.pop_front()
        {
            bytes -= oldest.rough_size();
        }
        if !self.snapshots.is_empty() || !self.damaged.is_empty() {
            cache.push_back(self);
        }
    }

    /// The constant also bounds how many stores the cache has to search through.
    fn rough_size(&self) -> usize {
        let ids = self.snapshots.len() + self.damaged.len();
        32 * 1024 + 128 * ids + 80 * self.blobs.len() + 8 * self.files
    }

    pub(crate) fn is_needed(&self, hash: &Hash) -> bool {
        self.blobs.contains(hash)
    }

    /// While there is a damaged snapshot, no blob is known to be unneeded.
    pub(crate) fn first_damaged(&self) -> Option<&String> {
        self.damaged.first()
    }

    fn update(&mut self) -> Result<()> {
        let folder = self.open_manifests()?;
        if !self.is_listed(&folder) {
            self.listed = fresh_stamp(&folder);
            self.list_again()?;
        }
        // A damaged manifest may have been mended in place, which the folder's stamp does not show.
        while let Some(id) = self.damaged.pop_first() {
            self.add(&id)?;
            if self.damaged.contains(&id) {
                break;
            }
        }
        Ok(())
    }

    fn list_again(&mut self) -> Result<()> {
        let ids = self.store.ids()?;
        let new = Vec::from_iter(
            ids.iter()
                .filter(|id| !self.snapshots.contains_key(*id) && !self.damaged.contains(*id)),
        );
        let any_has_gone = ids.len() - new.len() != self.snapshots.len() + self.damaged.len();
        if any_has_gone {
            let present = HashSet::<&String>::from_iter(&ids);
            let known = self.snapshots.keys().chain(&self.damaged);
            for id in Vec::from_iter(known.filter(|id| !present.contains(id)).cloned()) {
                // Whoever deleted it has removed its blobs.
                self.forget(&id);
            }
        }
        for id in new {
            self.add(id)?;
        }
        Ok(())
    }

    fn add(&mut self, id: &str) -> Result<()> {
        match self.store.read_manifest(id)? {
            Stored::Sound(manifest) => {
                let hashes = Vec::from_iter(manifest.files().map(|(_, hash)| self.share(hash)));
                self.files += hashes.len();
                self.snapshots.insert(id.to_owned(), hashes);
            }
            Stored::Damaged(_) => {
                self.damaged.insert(id.to_owned());
                self.needs_sweep = true;
            }
            Stored::Missing => {}
        }
        Ok(())
    }

    fn share(&mut self, hash: &Hash) -> Arc<Hash> {
        if let Some(shared) = self.blobs.get(hash) {
            return Arc::clone(shared);
        }
        let shared = Arc::new(*hash);
        self.blobs.insert(Arc::clone(&shared));
        shared
    }

    /// Returns the blobs that no other sound snapshot needs.
    fn forget(&mut self, id: &str) -> Vec<Hash> {
        self.damaged.remove(id);
        let hashes = self.snapshots.remove(id).unwrap_or_default();
        self.files -= hashes.len();
        let mut unneeded = Vec::new();
        for hash in hashes {
            // The two references are this one and the set's.
            if Arc::strong_count(&hash) == 2 {
                self.blobs.remove(&*hash);
                unneeded.push(*hash);
            }
        }
        unneeded
    }

    /// Removes a snapshot's manifest from the disk. Returns the blobs that no other sound snapshot
    /// needs.
    pub(crate) fn remove_manifest(&mut self, id: &str) -> Result<Vec<Hash>> {
        let folder = self.open_manifests()?;
        let path = self.store.manifest_path(id);
        let was_listed = self.is_listed(&folder);
        fs::remove_file(&path).map_err(at(&path))?;
        // A stamp is trusted from here on only if it has been seen to change with this removal.
        let stamp_works = was_listed && !self.is_listed(&folder);
        self.listed = if stamp_works { fresh_stamp(&folder) } else { None };
        // Otherwise a power cut could bring the manifest back without its blobs.
        flush::open_folder(&folder).map_err(at(&path))?;
        Ok(self.forget(id))
    }

    fn open_manifests(&self) -> Result<File> {
        let path = self.store.folder().join(MANIFESTS);
        File::open(&path).map_err(at(&path))
    }

    fn is_listed(&self, folder: &File) -> bool {
        folder.metadata().is_ok_and(|found| self.listed == Some(Stamp::from(&found)))
    }
}

/// Gives a folder a stamp that it has never had, and that any change to its names will end. There is
/// none if the file system rounds times, since another process could then set the same one.
fn fresh_stamp(folder: &File) -> Option<Stamp> {
    let time = stamp::backdate(folder).ok()?;
    let found = folder.metadata().ok()?;
    (found.modified().ok()? == time).then(|| Stamp::from(&found))
}
