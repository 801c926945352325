//! Connects one sandbox's files to snapshots and forks.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use cagekit_core::policy::{ResolvedMount, ResolvedPolicy, Storage};
use cagekit_core::sync::lock;
use cagekit_core::{Backend, PackOptions, Result, Sandbox};
use cagekit_link::archive::parts::{self, Part};
use cagekit_link::{archive, image_pins, layout};

use crate::blob_writer::{BlobWriter, VerifiedBlobs};
use crate::locks::{Access, FileLock};
use crate::manifest::{Files, Manifest, Tree};
use crate::passes::Capacity;
use crate::scan::{self, Listing, ScanCache, Sink};
use crate::whole::{self, Selection};
use crate::{Diff, Snapshot, SnapshotStore, blocking, diff, restore};

/// Takes, restores and compares the snapshots of one sandbox.
#[doc(hidden)]
pub struct Workspace {
    pub(crate) sandbox: Arc<dyn Sandbox>,
    pub(crate) policy: Arc<ResolvedPolicy>,
    /// The backend that started the sandbox.
    pub(crate) backend: Arc<dyn Backend>,
    caches: Caches,
    pub(crate) whole_caches: Caches,
}

/// What the last snapshot of one scope has learnt.
#[derive(Default)]
pub(crate) struct Caches {
    /// The hashes from its scan.
    scan: Mutex<Arc<ScanCache>>,
    /// Its blobs, which the next snapshot need not read while they are untouched.
    verified_blobs: Mutex<Arc<VerifiedBlobs>>,
}

impl Caches {
    pub(crate) fn scan(&self) -> Arc<ScanCache> {
        Arc::clone(&lock(&self.scan))
    }
}

impl Workspace {
    pub fn new(
        sandbox: Arc<dyn Sandbox>,
        policy: Arc<ResolvedPolicy>,
        backend: Arc<dyn Backend>,
    ) -> Self {
        Self {
            sandbox,
            policy,
            backend,
            caches: Caches::default(),
            whole_caches: Caches::default(),
        }
    }

    /// The paths at which a mount hides the workspace's own files from the sandbox. Guarded paths
    /// are not among them, because a guard leaves its files visible.
    fn unseen_paths(&self) -> Vec<String> {
        self.mount_paths(&self.policy.workdir, |mount| !mount.purpose.is_guard())
    }

    /// The paths of the mounts inside `folder` that `is_wanted` selects, relative to that folder.
    pub(crate) fn mount_paths(
        &self,
        folder: &str,
        is_wanted: impl Fn(&ResolvedMount) -> bool,
    ) -> Vec<String> {
        let mounts = self.policy.mounts.iter().chain(&self.policy.pinned_links);
        let mounts = mounts.filter(|mount| is_wanted(mount) && mount.target != folder);
        let inside = mounts.filter_map(|mount| Path::new(&mount.target).strip_prefix(folder).ok());
        inside.map(|path| path.to_string_lossy().into_owned()).collect()
    }

    /// The paths inside `folder` that a copy of it leaves out.
    ///
    /// A mount that shows git's version of a hidden file is not among them. Otherwise git would report
    /// the file as deleted in the copy.
    pub(crate) fn unread_paths(&self, folder: &str) -> Vec<String> {
        self.mount_paths(folder, |mount| !mount.purpose.is_guard() && !mount.shows_tracked())
    }

    fn pack_options(&self) -> PackOptions {
        let mut options = PackOptions::default();
        options.skip = self.unread_paths(&self.policy.workdir);
        if self.policy.workspace.is_none() {
            options.most_bytes = self.policy.max_workspace_bytes();
        }
        options
    }

    /// Scans the parts of a whole snapshot, or with `None` the workspace.
    async fn scan(
        &self,
        parts: Option<&[Part]>,
        scan_cache: Arc<ScanCache>,
        sink: Sink,
    ) -> Result<(Listing, ScanCache)> {
        match parts {
            Some(parts) => self.scan_parts(parts, scan_cache, sink).await,
            None => self.scan_with(None, self.pack_options(), scan_cache, sink).await,
        }
    }

    pub(crate) async fn scan_parts(
        &self,
        parts: &[Part],
        scan_cache: Arc<ScanCache>,
        sink: Sink,
    ) -> Result<(Listing, ScanCache)> {
        let mut options = PackOptions::default();
        if self.policy.workspace.is_none() && self.policy.home.folder().is_none() {
            options.most_bytes = self.policy.max_workspace_bytes();
        }
        self.scan_with(Some(parts), options, scan_cache, sink).await
    }

    /// Scans the sandbox. If it leaves out a file that the cache lacks, scans once more without the
    /// cache.
    pub(crate) async fn scan_with(
        &self,
        parts: Option<&[Part]>,
        options: PackOptions,
        mut scan_cache: Arc<ScanCache>,
        sink: Sink,
    ) -> Result<(Listing, ScanCache)> {
        loop {
            let is_full_scan = scan_cache.since.is_none();
            let mut options = options.clone();
            options.contents_since = scan_cache.since;
            let sink = sink.clone();
            let scanning = move |reader: &mut _| scan::scan(reader, &scan_cache, &sink);
            let scanned = match parts {
                Some(parts) => parts::read(&*self.sandbox, parts, options, scanning).await?,
                None => archive::read(&*self.sandbox, ".", options, scanning).await?,
            };
            match scanned {
                Some(scanned) => return Ok(scanned),
                None if is_full_scan => return Err(scan::file_left_out()),
                None => scan_cache = Arc::default(),
            }
        }
    }

    async fn current_tree(&self) -> Result<Tree> {
        let (listing, _) = self.scan(None, self.caches.scan(), Sink::Hash).await?;
        Ok(listing.into_workspace_tree())
    }

    fn store(&self) -> Result<SnapshotStore> {
        if let Some(folder) = &self.policy.snapshot_store {
            return Ok(SnapshotStore::new(folder));
        }
        let store = SnapshotStore::usual()?;
        self.policy.refuse_if_writable("the snapshot store", store.folder())?;
        Ok(store)
    }

    /// Takes a snapshot of the workspace, into the policy's store or else the default one.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        self.take_snapshot(None).await
    }

    /// Takes a whole snapshot with these parts, or with `None` one of the workspace.
    pub(crate) async fn take_snapshot(&self, parts: Option<Vec<Part>>) -> Result<Snapshot> {
        let store = self.store()?;
        let result = self.snapshot_into(&store, parts.as_deref()).await;
        store.clean_up_on_error(result).await
    }

    async fn snapshot_into(
        &self,
        store: &SnapshotStore,
        parts: Option<&[Part]>,
    ) -> Result<Snapshot> {
        let store_lock = store.lock(Access::Shared).await?;
        let blobs =
            BlobWriter::new(store.clone()).keeping_floor(self.policy.storage == Storage::Disk);
        let caches = if parts.is_some() { &self.whole_caches } else { &self.caches };
        let storing = self.store_files(parts, caches, &blobs);
        let (files, scan_cache) = if parts.is_some() {
            let (listing, scan_cache) = self.while_still(storing).await?;
            let (tree, whole) = self.complete_whole(listing)?;
            (Files { tree, unseen: Vec::new(), whole: Some(whole) }, scan_cache)
        } else {
            let (listing, scan_cache) = storing.await?;
            let tree = listing.into_workspace_tree();
            (Files { tree, unseen: self.unseen_paths(), whole: None }, scan_cache)
        };

        let store = store.clone();
        let sandbox_id = self.policy.id.clone();
        let (snapshot, verified_blobs) = blocking(move || {
            let _store_lock = store_lock;
            let verified_blobs = blobs.finish(&files.tree)?;
            let image = files.whole.as_ref().and_then(|whole| whole.origin.image.clone());
            let snapshot = store.save(&sandbox_id, files)?;
            if let Some(image) = image {
                image_pins::pin(&image.id, &store.manifest_path(&snapshot.id));
            }
            Ok((snapshot, verified_blobs))
        })
        .await?;

        *lock(&caches.scan) = Arc::new(scan_cache);
        *lock(&caches.verified_blobs) = Arc::new(verified_blobs);
        Ok(snapshot)
    }

    /// Scans the sandbox, and makes sure that the store has an intact blob for each file.
    async fn store_files(
        &self,
        parts: Option<&[Part]>,
        caches: &Caches,
        blobs: &BlobWriter,
    ) -> Result<(Listing, ScanCache)> {
        let earlier_blobs = Arc::clone(&lock(&caches.verified_blobs));
        let writer = blobs.clone();
        let checking = blocking(move || {
            writer.accept_untouched(&earlier_blobs);
            Ok(())
        });
        let sink = Sink::Blobs(blobs.clone());
        let (checked, scanned) =
            tokio::join!(checking, self.scan(parts, caches.scan(), sink.clone()));
        checked?;
        let (listing, scan_cache) = scanned?;

        let writer = blobs.clone();
        let (is_stored, listing) =
            blocking(move || Ok((writer.has_all(&listing.tree), listing))).await?;
        if is_stored {
            return Ok((listing, scan_cache));
        }
        // The scan skipped an unchanged file whose blob has since been deleted or damaged, so scan
        // again without the cache.
        self.scan(parts, Arc::default(), sink).await
    }

    /// Loads a snapshot's manifest. Also returns the store's lock, which keeps the snapshot's blobs
    /// from being deleted.
    async fn load(&self, snapshot: &Snapshot) -> Result<(Manifest, FileLock)> {
        self.policy.refuse_if_writable("the snapshot store", snapshot.store.folder())?;
        let Snapshot { store, id, .. } = snapshot.clone();
        let store_lock = store.lock(Access::Shared).await?;
        blocking(move || Ok((store.load(&id)?, store_lock))).await
    }

    /// Makes the sandbox's files match a snapshot.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        self.apply(snapshot, false).await
    }

    /// Like [`restore`](Self::restore), for a sandbox that has run nothing yet.
    pub async fn start_from(&self, snapshot: &Snapshot) -> Result<()> {
        self.apply(snapshot, true).await
    }

    async fn apply(&self, snapshot: &Snapshot, is_new: bool) -> Result<()> {
        let (manifest, _lock) = self.load(snapshot).await?;
        if let Some(whole) = manifest.whole {
            return self.restore_whole(&snapshot.store, (manifest.tree, whole), is_new).await;
        }

        let is_private = self.policy.workspace.is_none();
        let mut excluded = self.mount_paths(&self.policy.workdir, |_| true);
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
        let (found, _) = self.scan_with(None, options, self.caches.scan(), Sink::Hash).await?;
        let found = found.into_workspace_tree();

        let capacity = self.capacity();
        let store = snapshot.store.clone();
        restore::Restore { store, target, found, capacity }.apply(&*self.sandbox).await
    }

    /// How much a private workspace can hold at most.
    pub(crate) fn capacity(&self) -> Option<Capacity> {
        if self.policy.workspace.is_some() {
            return None;
        }
        let own_bytes = if self.policy.storage == Storage::Disk {
            self.policy.disk.bytes()
        } else {
            layout::private_bytes(&self.policy)
        };
        let shared_bytes = self.policy.shared_files.as_ref().map_or(0, |files| files.bytes);
        Some(Capacity { own_bytes, shared_bytes })
    }

    /// Compares the workspace with a snapshot's.
    pub async fn diff(&self, snapshot: &Snapshot) -> Result<Diff> {
        let (Manifest { tree, whole, .. }, _lock) = self.load(snapshot).await?;
        let before = if whole.is_some() { whole::workspace_tree(tree) } else { tree };
        let now = self.current_tree().await?;
        diff::diff(&*self.sandbox, &snapshot.store, before, now, self.unseen_paths()).await
    }

    /// Copies the workspace straight into another sandbox, without the host reading the files.
    pub async fn copy_to(&self, other: &Self) -> Result<()> {
        if self.policy.user.is_root() || other.policy.shared_files.is_some() {
            // The other workspace has an image's or a snapshot's files, which this one may have removed.
            return self.copy_parts_to(other, Selection::ONLY_WORKSPACE).await;
        }
        other.sandbox.fill_from(&*self.sandbox, self.pack_options()).await
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Workspace").field(&self.policy.id).finish()
    }
}
