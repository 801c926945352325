//! One sandbox's workspace, as snapshots and forks see it.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use cagekit_core::policy::{ResolvedMount, ResolvedPolicy};
use cagekit_core::sync::lock;
use cagekit_core::{Error, PackOptions, Result, Sandbox};
use cagekit_link::{archive, layout};

use crate::blob_writer::{BlobWriter, SoundBlobs};
use crate::locks::{Access, Lock};
use crate::manifest::{Manifest, Tree};
use crate::scan::{self, Known};
use crate::{Diff, Snapshot, SnapshotStore, blocking, diff, restore};

/// Takes, restores and compares the snapshots of one sandbox.
#[doc(hidden)]
pub struct Workspace {
    sandbox: Arc<dyn Sandbox>,
    policy: Arc<ResolvedPolicy>,
    /// From the last snapshot.
    known: Mutex<Arc<Known>>,
    /// The blobs of the last snapshot, which the next one need not read while they are untouched.
    sound_blobs: Mutex<Arc<SoundBlobs>>,
}

impl Workspace {
    pub fn new(sandbox: Arc<dyn Sandbox>, policy: Arc<ResolvedPolicy>) -> Self {
        Self { sandbox, policy, known: Mutex::default(), sound_blobs: Mutex::default() }
    }

    fn known(&self) -> Arc<Known> {
        Arc::clone(&lock(&self.known))
    }

    /// The paths at which the sandbox cannot see the workspace's own files. It sees guarded ones.
    fn unseen(&self) -> Vec<String> {
        self.mounted(|mount| !mount.purpose.is_guard())
    }

    /// The paths of some of the mounts in the workspace.
    fn mounted(&self, is_wanted: impl Fn(&ResolvedMount) -> bool) -> Vec<String> {
        let mounts = self.policy.mounts.iter().chain(&self.policy.pinned_links);
        let mounts = mounts.filter(|mount| is_wanted(mount));
        let inside = mounts
            .filter_map(|mount| Path::new(&mount.target).strip_prefix(layout::WORKSPACE).ok());
        inside.map(|path| path.to_string_lossy().into_owned()).collect()
    }

    fn options(&self) -> PackOptions {
        let mut options = PackOptions::default();
        // Without git's version of a hidden file, git would take it for removed in a copy.
        options.skip = self.mounted(|mount| !mount.purpose.is_guard() && !mount.shows_tracked());
        if self.policy.workspace.is_none() {
            options.most_bytes = self.policy.disk.bytes();
        }
        options
    }

    async fn scan(&self, known: Arc<Known>, store: Option<BlobWriter>) -> Result<(Tree, Known)> {
        self.scan_with(self.options(), known, store).await
    }

    async fn scan_with(
        &self,
        options: PackOptions,
        mut known: Arc<Known>,
        store: Option<BlobWriter>,
    ) -> Result<(Tree, Known)> {
        loop {
            let (mut options, store, is_whole) =
                (options.clone(), store.clone(), known.since.is_none());
            options.contents_since = known.since;
            let scanning = move |reader: &mut _| scan::scan(reader, &known, store.as_ref());
            match archive::read(&*self.sandbox, ".", options, scanning).await? {
                Some(scanned) => return Ok(scanned),
                None if is_whole => {
                    return Err(Error::snapshot_failed("the sandbox left out a file", "try again"));
                }
                None => known = Arc::default(),
            }
        }
    }

    async fn current_tree(&self) -> Result<Tree> {
        Ok(self.scan(self.known(), None).await?.0)
    }

    fn store(&self) -> Result<SnapshotStore> {
        if let Some(folder) = &self.policy.snapshot_store {
            return Ok(SnapshotStore::new(folder));
        }
        let store = SnapshotStore::usual()?;
        self.policy.refuse_if_writable("the snapshot store", store.folder()).map(|()| store)
    }

    pub async fn snapshot(&self) -> Result<Snapshot> {
        let store = self.store()?;
        let taken = self.keep_in(&store).await;
        store.tidy_after(taken).await
    }

    async fn keep_in(&self, store: &SnapshotStore) -> Result<Snapshot> {
        let store_lock = store.lock(Access::Shared).await?;
        let blobs = BlobWriter::new(store.clone());
        let (tree, known) = self.store_files(&blobs).await?;
        let (store, id, unseen) = (store.clone(), self.policy.id.clone(), self.unseen());
        let (snapshot, sound_blobs) = blocking(move || {
            let _store_lock = store_lock;
            let sound_blobs = blobs.finish(&tree)?;
            Ok((store.save(&id, tree, unseen)?, sound_blobs))
        })
        .await?;
        *lock(&self.known) = Arc::new(known);
        *lock(&self.sound_blobs) = Arc::new(sound_blobs);
        Ok(snapshot)
    }

    /// Scans the workspace, and makes sure that the store has a sound blob for each file.
    async fn store_files(&self, blobs: &BlobWriter) -> Result<(Tree, Known)> {
        let earlier = Arc::clone(&lock(&self.sound_blobs));
        let writer = blobs.clone();
        let checking = blocking(move || {
            writer.accept_untouched(&earlier);
            Ok(())
        });
        let (checked, scanned) =
            tokio::join!(checking, self.scan(self.known(), Some(blobs.clone())));
        checked?;
        let (tree, known) = scanned?;

        let writer = blobs.clone();
        let (is_stored, tree) = blocking(move || Ok((writer.has_all(&tree), tree))).await?;
        if is_stored {
            return Ok((tree, known));
        }
        // The scan passed over an unchanged file whose blob has been deleted or damaged since.
        self.scan(Arc::default(), Some(blobs.clone())).await
    }

    /// Gives the lock that keeps its content in the store too.
    async fn load(&self, snapshot: &Snapshot) -> Result<(Manifest, Lock)> {
        self.policy.refuse_if_writable("the snapshot store", snapshot.store.folder())?;
        let Snapshot { store, id, .. } = snapshot.clone();
        let store_lock = store.lock(Access::Shared).await?;
        blocking(move || Ok((store.load(&id)?, store_lock))).await
    }

    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        let (wanted, _lock) = self.load(snapshot).await?;
        let is_private = self.policy.workspace.is_none();
        let mut spared = self.mounted(|_| true);
        if !is_private {
            // What was hidden from the snapshot is still in the host's folder, and has no other copy.
            spared.extend(wanted.unseen);
        }
        let (target, options) = blocking(move || {
            let target = restore::Target::new(wanted.tree, spared);
            let mut options = PackOptions::default();
            options.only = Some(target.question());
            options.most_bytes = target.bytes();
            Ok((target, options))
        })
        .await?;
        let (found, _) = self.scan_with(options, self.known(), None).await?;
        let capacity = is_private.then(|| layout::private_bytes(&self.policy));
        let store = snapshot.store.clone();
        restore::Restore { store, target, found, capacity }.apply(&*self.sandbox).await
    }

    pub async fn diff(&self, snapshot: &Snapshot) -> Result<Diff> {
        let ((before, _lock), now) = (self.load(snapshot).await?, self.current_tree().await?);
        diff::diff(&*self.sandbox, &snapshot.store, before.tree, now, self.unseen()).await
    }

    /// Copies it straight into another sandbox. The host reads none of it.
    pub async fn copy_to(&self, other: &dyn Sandbox) -> Result<()> {
        other.fill_from(&*self.sandbox, self.options()).await
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Workspace").field(&self.policy.id).finish()
    }
}
