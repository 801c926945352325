//! One sandbox's workspace, as snapshots and forks see it.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::sync::lock;
use cagekit_core::{Error, PackOptions, Result, Sandbox};
use cagekit_link::tracked::check_out_missing;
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

    /// The mounts in the workspace. Guarded files are its own, though they cannot be changed.
    fn mounted(&self, with_own_files: bool) -> Vec<String> {
        let mounts = self.policy.mounts.iter().chain(&self.policy.pinned_links);
        let mounts = mounts.filter(|mount| with_own_files || !mount.purpose.is_guard());
        let inside = mounts
            .filter_map(|mount| Path::new(&mount.target).strip_prefix(layout::WORKSPACE).ok());
        inside.map(|path| path.to_string_lossy().into_owned()).collect()
    }

    fn options(&self) -> PackOptions {
        let mut options = PackOptions::default();
        options.skip = self.mounted(false);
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
        let (store, id, unseen) = (store.clone(), self.policy.id.clone(), self.mounted(false));
        let (snapshot, sound_blobs) = blocking(move || {
            let _store_lock = store_lock;
            let sound_blobs = blobs.finish()?;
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
        let missing = self.left_out_of_repositories(&wanted);
        let spared = [self.mounted(true), wanted.unseen].concat();
        let (target, options) = blocking(move || {
            let target = restore::Target::new(wanted.tree, spared);
            let mut options = PackOptions::default();
            options.only = Some(target.question());
            options.most_bytes = target.bytes();
            Ok((target, options))
        })
        .await?;
        let (found, _) = self.scan_with(options, self.known(), None).await?;
        let is_private = self.policy.workspace.is_none();
        let capacity = is_private.then(|| layout::private_bytes(&self.policy));
        let store = snapshot.store.clone();
        restore::Restore { store, target, found, capacity }.apply(&*self.sandbox).await?;
        check_out_missing(&*self.sandbox, &missing).await
    }

    /// The paths in a snapshot's repositories that it could not see, and that a private workspace lacks.
    fn left_out_of_repositories(&self, manifest: &Manifest) -> Vec<String> {
        if self.policy.workspace.is_some() {
            return Vec::new();
        }
        let has_git = |folder: &Path| {
            manifest.tree.contains_key(folder.join(".git").as_os_str().as_encoded_bytes())
        };
        let mounted = self.mounted(true);
        let mut paths = Vec::new();
        for path in manifest.unseen.iter().filter(|path| !mounted.contains(path)) {
            if Path::new(path).ancestors().skip(1).any(has_git) {
                paths.push(format!("./{path}"));
            }
        }
        paths
    }

    pub async fn diff(&self, snapshot: &Snapshot) -> Result<Diff> {
        let ((before, _lock), now) = (self.load(snapshot).await?, self.current_tree().await?);
        diff::diff(&*self.sandbox, &snapshot.store, before.tree, now, self.mounted(false)).await
    }

    /// Copies it straight into another sandbox. The host reads none of it.
    pub async fn copy_to(&self, other: &dyn Sandbox) -> Result<()> {
        other.fill_from(&*self.sandbox, self.options()).await?;
        let mut hidden = Vec::new();
        for covered in self.policy.covered_paths()? {
            if covered.repository.is_some() && covered.grant == Path::new(layout::WORKSPACE) {
                hidden.push(covered.target.to_string_lossy().into_owned());
            }
        }
        check_out_missing(other, &hidden).await
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Workspace").field(&self.policy.id).finish()
    }
}
