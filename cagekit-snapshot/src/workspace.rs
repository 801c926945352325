//! Connects one sandbox's workspace to snapshots and forks.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use cagekit_core::policy::{ResolvedMount, ResolvedPolicy};
use cagekit_core::sync::lock;
use cagekit_core::{Error, PackOptions, Result, Sandbox};
use cagekit_link::{archive, layout};

use crate::blob_writer::{BlobWriter, VerifiedBlobs};
use crate::locks::{Access, FileLock};
use crate::manifest::{Manifest, Tree};
use crate::scan::{self, ScanCache};
use crate::{Diff, Snapshot, SnapshotStore, blocking, diff, restore};

/// Takes, restores and compares the snapshots of one sandbox.
#[doc(hidden)]
pub struct Workspace {
    sandbox: Arc<dyn Sandbox>,
    policy: Arc<ResolvedPolicy>,
    /// The hashes from the last snapshot's scan.
    scan_cache: Mutex<Arc<ScanCache>>,
    /// The blobs of the last snapshot, which the next one need not read while they are untouched.
    verified_blobs: Mutex<Arc<VerifiedBlobs>>,
}

impl Workspace {
    pub fn new(sandbox: Arc<dyn Sandbox>, policy: Arc<ResolvedPolicy>) -> Self {
        Self { sandbox, policy, scan_cache: Mutex::default(), verified_blobs: Mutex::default() }
    }

    fn scan_cache(&self) -> Arc<ScanCache> {
        Arc::clone(&lock(&self.scan_cache))
    }

    /// The paths at which a mount hides the workspace's own files from the sandbox. Guarded paths
    /// are not among them, because a guard leaves its files visible.
    fn unseen_paths(&self) -> Vec<String> {
        self.mount_paths(|mount| !mount.purpose.is_guard())
    }

    /// The paths of the mounts inside the workspace that `is_wanted` selects, relative to the
    /// workspace.
    fn mount_paths(&self, is_wanted: impl Fn(&ResolvedMount) -> bool) -> Vec<String> {
        let mounts = self.policy.mounts.iter().chain(&self.policy.pinned_links);
        let mounts = mounts.filter(|mount| is_wanted(mount));
        let inside = mounts
            .filter_map(|mount| Path::new(&mount.target).strip_prefix(&self.policy.workdir).ok());
        inside.map(|path| path.to_string_lossy().into_owned()).collect()
    }

    fn pack_options(&self) -> PackOptions {
        let mut options = PackOptions::default();
        // A mount that shows git's version of a hidden file is not skipped. Otherwise git would
        // report the file as deleted in a copy of the workspace.
        options.skip =
            self.mount_paths(|mount| !mount.purpose.is_guard() && !mount.shows_tracked());
        if self.policy.workspace.is_none() {
            options.most_bytes = self.policy.disk.bytes();
        }
        options
    }

    async fn scan(
        &self,
        scan_cache: Arc<ScanCache>,
        blobs: Option<BlobWriter>,
    ) -> Result<(Tree, ScanCache)> {
        self.scan_with(self.pack_options(), scan_cache, blobs).await
    }

    /// Scans the workspace. If the sandbox leaves out a file that the cache lacks, scans once more
    /// without the cache.
    async fn scan_with(
        &self,
        options: PackOptions,
        mut scan_cache: Arc<ScanCache>,
        blobs: Option<BlobWriter>,
    ) -> Result<(Tree, ScanCache)> {
        loop {
            let is_full_scan = scan_cache.since.is_none();
            let mut options = options.clone();
            options.contents_since = scan_cache.since;
            let blobs = blobs.clone();
            let scanning = move |reader: &mut _| scan::scan(reader, &scan_cache, blobs.as_ref());
            match archive::read(&*self.sandbox, ".", options, scanning).await? {
                Some(scanned) => return Ok(scanned),
                None if is_full_scan => {
                    return Err(Error::snapshot_failed("the sandbox left out a file", "try again"));
                }
                None => scan_cache = Arc::default(),
            }
        }
    }

    async fn current_tree(&self) -> Result<Tree> {
        let (tree, _) = self.scan(self.scan_cache(), None).await?;
        Ok(tree)
    }

    fn store(&self) -> Result<SnapshotStore> {
        if let Some(folder) = &self.policy.snapshot_store {
            return Ok(SnapshotStore::new(folder));
        }
        let store = SnapshotStore::usual()?;
        self.policy.refuse_if_writable("the snapshot store", store.folder())?;
        Ok(store)
    }

    /// Takes a snapshot, into the policy's store or else the default one.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let store = self.store()?;
        let result = self.snapshot_into(&store).await;
        store.clean_up_on_error(result).await
    }

    async fn snapshot_into(&self, store: &SnapshotStore) -> Result<Snapshot> {
        let store_lock = store.lock(Access::Shared).await?;
        let blobs = BlobWriter::new(store.clone());
        let (tree, scan_cache) = self.store_files(&blobs).await?;

        let store = store.clone();
        let sandbox_id = self.policy.id.clone();
        let unseen_paths = self.unseen_paths();
        let (snapshot, verified_blobs) = blocking(move || {
            let _store_lock = store_lock;
            let verified_blobs = blobs.finish(&tree)?;
            Ok((store.save(&sandbox_id, tree, unseen_paths)?, verified_blobs))
        })
        .await?;

        *lock(&self.scan_cache) = Arc::new(scan_cache);
        *lock(&self.verified_blobs) = Arc::new(verified_blobs);
        Ok(snapshot)
    }

    /// Scans the workspace, and makes sure that the store has an intact blob for each file.
    async fn store_files(&self, blobs: &BlobWriter) -> Result<(Tree, ScanCache)> {
        let earlier_blobs = Arc::clone(&lock(&self.verified_blobs));
        let writer = blobs.clone();
        let checking = blocking(move || {
            writer.accept_untouched(&earlier_blobs);
            Ok(())
        });
        let (checked, scanned) =
            tokio::join!(checking, self.scan(self.scan_cache(), Some(blobs.clone())));
        checked?;
        let (tree, scan_cache) = scanned?;

        let writer = blobs.clone();
        let (is_stored, tree) = blocking(move || Ok((writer.has_all(&tree), tree))).await?;
        if is_stored {
            return Ok((tree, scan_cache));
        }
        // The scan skipped an unchanged file whose blob has since been deleted or damaged, so scan
        // again without the cache.
        self.scan(Arc::default(), Some(blobs.clone())).await
    }

    /// Loads a snapshot's manifest. Also returns the store's lock, which keeps the snapshot's blobs
    /// from being deleted.
    async fn load(&self, snapshot: &Snapshot) -> Result<(Manifest, FileLock)> {
        self.policy.refuse_if_writable("the snapshot store", snapshot.store.folder())?;
        let Snapshot { store, id, .. } = snapshot.clone();
        let store_lock = store.lock(Access::Shared).await?;
        blocking(move || Ok((store.load(&id)?, store_lock))).await
    }

    /// Makes the workspace's files match a snapshot.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        let (manifest, _lock) = self.load(snapshot).await?;
        let is_private = self.policy.workspace.is_none();
        let mut excluded = self.mount_paths(|_| true);
        if !is_private {
            // Exclude the files that were hidden from the snapshot: they are still in the host's
            // folder, and have no other copy.
            excluded.extend(manifest.unseen);
        }

        let (target, options) = blocking(move || {
            let target = restore::Target::new(manifest.tree, excluded);
            let mut options = PackOptions::default();
            options.only = Some(target.scan_request());
            options.most_bytes = target.bytes();
            Ok((target, options))
        })
        .await?;
        let (found, _) = self.scan_with(options, self.scan_cache(), None).await?;

        let capacity = if is_private { Some(layout::private_bytes(&self.policy)) } else { None };
        let store = snapshot.store.clone();
        restore::Restore { store, target, found, capacity }.apply(&*self.sandbox).await
    }

    /// Compares the workspace with a snapshot.
    pub async fn diff(&self, snapshot: &Snapshot) -> Result<Diff> {
        let (before, _lock) = self.load(snapshot).await?;
        let now = self.current_tree().await?;
        diff::diff(&*self.sandbox, &snapshot.store, before.tree, now, self.unseen_paths()).await
    }

    /// Copies the workspace straight into another sandbox, without the host reading the files.
    pub async fn copy_to(&self, other: &dyn Sandbox) -> Result<()> {
        other.fill_from(&*self.sandbox, self.pack_options()).await
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Workspace").field(&self.policy.id).finish()
    }
}
