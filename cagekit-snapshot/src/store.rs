//! The public types: the store and its snapshots.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use cagekit_core::{Error, Result};
use cagekit_link::archive::system_time;

use crate::blob_writer::BlobWriter;
use crate::layout::StoredManifest;
use crate::locks::Access;
use crate::manifest::{Files, Manifest};
use crate::remote::{Remote, RemoteSnapshot, RemoteStore};
use crate::tarball::PendingTar;
use crate::{Layer, SnapshotScope, blocking, file_error, garbage, tarball};

/// A folder of snapshots. Any number of processes may share it.
///
/// A sandbox's `snapshot` call writes to the store that its policy names in `snapshot_store`, or
/// else to the [default store](Self::usual). Use this type to find those snapshots again, after a
/// restart too, and to delete them.
///
/// # Examples
///
/// Delete the snapshots that are over a week old:
///
/// ```
/// # use cagekit_snapshot::SnapshotStore;
/// use std::time::{Duration, SystemTime};
///
/// # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
/// # let folder = tempfile::tempdir()?;
/// let store = SnapshotStore::new(&folder);
/// let week_ago = SystemTime::now() - Duration::from_secs(7 * 24 * 60 * 60);
/// for snapshot in store.list().await? {
///     if snapshot.created < week_ago {
///         let freed = store.delete(&snapshot.id).await?;
///         println!("deleted {}, which freed {freed} bytes", snapshot.id);
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// # })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SnapshotStore {
    folder: Arc<Path>,
    /// Set if the store is on a server.
    remote: Option<Remote>,
}

/// A sandbox's files at one moment. A snapshot stays in its store until it is deleted: dropping
/// this value does not delete it.
///
/// You get one from a sandbox's `snapshot` call, or from a [`SnapshotStore`].
///
/// # Examples
///
/// Move a snapshot to another store, by way of a tar file:
///
/// ```
/// # use cagekit_snapshot::SnapshotStore;
/// # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
/// # let temporary = tempfile::tempdir()?;
/// # let folder = temporary.path();
/// # let mut archive = tar::Builder::new(Vec::new());
/// # archive.append_path("Cargo.toml")?;
/// # std::fs::write(folder.join("first.tar"), archive.into_inner()?)?;
/// # let store = SnapshotStore::new(folder.join("store"));
/// # let snapshot = store.import(folder.join("first.tar")).await?;
/// let tar = folder.join("workspace.tar");
/// snapshot.export(&tar).await?;
///
/// let copy = SnapshotStore::new(folder.join("backup")).import(&tar).await?;
/// copy.verify().await?;
/// assert_eq!(copy.bytes, snapshot.bytes);
///
/// snapshot.delete().await?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// # })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// The snapshot's id in its store.
    pub id: String,
    /// The id of the sandbox that the snapshot was taken of, or `imported`.
    pub sandbox: String,
    /// When the snapshot was taken or imported.
    pub created: SystemTime,
    /// The number of files, folders and links in the snapshot.
    pub entries: usize,
    /// The total size of the snapshot's files.
    pub bytes: u64,
    /// The store that holds the snapshot.
    pub store: SnapshotStore,
    /// Whether the snapshot's list of files is damaged, so that the snapshot can only be deleted.
    /// If so, `sandbox` is empty, `entries` and `bytes` are 0, and `created` is the time of the
    /// damaged file. To detect damage to the files' content, call [`verify`](Self::verify).
    pub damaged: bool,
    /// Whether the snapshot has only the workspace, or the whole sandbox.
    pub scope: SnapshotScope,
}

impl SnapshotStore {
    /// Returns the store in this folder. The folder is created on first use.
    pub fn new(folder: impl AsRef<Path>) -> Self {
        let folder = std::path::absolute(&folder).unwrap_or_else(|_| folder.as_ref().into());
        Self { folder: folder.into(), remote: None }
    }

    /// Returns a store whose calls go to the server at `url`.
    #[doc(hidden)]
    pub fn on_server(url: &str, calls: impl RemoteStore) -> Self {
        Self { folder: Path::new(url).into(), remote: Some(Remote::new(calls)) }
    }

    /// Whether the store is on a server.
    #[doc(hidden)]
    pub fn is_remote(&self) -> bool {
        self.remote.is_some()
    }

    /// Returns the default store: `cagekit/snapshots`, below `XDG_DATA_HOME` or `~/.local/share`.
    pub fn usual() -> Result<Self> {
        let Some(data_folder) = cagekit_core::host::data_folder() else {
            return Err(Error::config(
                "there is no home folder to keep snapshots in",
                "set `snapshot_store`",
            ));
        };
        Ok(Self::new(data_folder.join("snapshots")))
    }

    /// Returns the store's folder, or the server's URL if the store is on one.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Returns the snapshot with this id. Fails if it is missing or damaged.
    pub async fn get(&self, id: &str) -> Result<Snapshot> {
        if let Some(remote) = &self.remote {
            return Ok(self.adopt(remote.get(id).await?));
        }
        let id = id.to_owned();
        self.without_lock(move |store| Ok(store.describe(&id, &store.load(&id)?))).await
    }

    /// Returns the snapshot with this id, if there is one. Like [`list`](Self::list), this returns
    /// a damaged snapshot too.
    #[doc(hidden)]
    pub async fn find(&self, id: &str) -> Result<Option<Snapshot>> {
        let id = id.to_owned();
        self.without_lock(move |store| store.look_up(&id)).await
    }

    /// Returns every snapshot, oldest first, including those that are [damaged](Snapshot::damaged).
    pub async fn list(&self) -> Result<Vec<Snapshot>> {
        if let Some(remote) = &self.remote {
            return Ok(remote.list().await?.into_iter().map(|found| self.adopt(found)).collect());
        }
        self.without_lock(|store| {
            let mut snapshots = Vec::new();
            for id in store.ids()? {
                if let Some(snapshot) = store.look_up(&id)? {
                    snapshots.push(snapshot);
                }
            }
            snapshots.sort_by_key(|snapshot| snapshot.created);
            Ok(snapshots)
        })
        .await
    }

    /// Counts the snapshots, without reading any of them.
    #[doc(hidden)]
    pub async fn count(&self) -> Result<usize> {
        self.without_lock(|store| Ok(store.ids()?.len())).await
    }

    /// Deletes a snapshot, and the content that no other snapshot needs. Returns how many bytes
    /// that freed. The call waits for snapshots and restores that are in progress.
    ///
    /// A [damaged](Snapshot::damaged) snapshot may need any content, so no content is freed until
    /// the last damaged snapshot is deleted.
    pub async fn delete(&self, id: &str) -> Result<u64> {
        if let Some(remote) = &self.remote {
            return remote.delete(id).await;
        }
        let id = id.to_owned();
        let deleting = id.clone();
        let freed = self
            .with_lock(Access::Exclusive, move |store| garbage::delete(store, &deleting))
            .await?;
        blocking(move || {
            Layer::remove_if_unused(&id);
            Ok(freed)
        })
        .await
    }

    /// Removes the files that no snapshot needs, such as those left by a killed process. Returns
    /// how many bytes that freed.
    ///
    /// Like [`delete`](Self::delete), this waits for snapshots and restores that are in progress,
    /// and frees no content while a snapshot is damaged.
    pub async fn reclaim(&self) -> Result<u64> {
        self.with_lock(Access::Exclusive, garbage::reclaim).await
    }

    /// Creates a snapshot from an uncompressed tar file, such as one from [`Snapshot::export`].
    pub async fn import(&self, tar: impl AsRef<Path>) -> Result<Snapshot> {
        let tar = tar.as_ref().to_owned();
        let importing = self.with_lock(Access::Shared, move |store| {
            let blobs = BlobWriter::new(store.clone());
            let files = tarball::import(&blobs, &tar)?;
            blobs.finish(&files.tree)?;
            store.save("imported", files)
        });
        self.clean_up_on_error(importing.await).await
    }

    /// Does blocking work that reads no blob. Such work need not wait for a delete, because a
    /// manifest appears and disappears atomically.
    async fn without_lock<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        blocking(move || {
            store.open()?;
            work(&store)
        })
        .await
    }

    /// If taking a snapshot failed, removes the blobs that it wrote, which may be what filled the
    /// disk. They stay if the store is in use.
    pub(crate) async fn clean_up_on_error(&self, result: Result<Snapshot>) -> Result<Snapshot> {
        if result.is_err() {
            let store = self.clone();
            let cleanup = blocking(move || {
                if let Some(_lock) = store.lock_if_idle()? {
                    garbage::reclaim(&store)?;
                }
                Ok(())
            });
            // A failure of the clean-up is ignored, so that the original error is reported.
            let _ = cleanup.await;
        }
        result
    }

    /// Writes the manifest. This must be the last step, so that a snapshot is either complete or
    /// absent.
    pub(crate) fn save(&self, sandbox: &str, files: Files) -> Result<Snapshot> {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let created = (now.as_secs() as i64, now.subsec_nanos());
        let Files { tree, unseen, whole } = files;
        let manifest = Manifest { sandbox: sandbox.to_owned(), created, tree, unseen, whole };
        let id = self.write_manifest(&manifest)?;
        Ok(self.describe(&id, &manifest))
    }

    fn look_up(&self, id: &str) -> Result<Option<Snapshot>> {
        match self.read_manifest(id)? {
            StoredManifest::Intact(manifest) => Ok(Some(self.describe(id, &manifest))),
            StoredManifest::Damaged(_) => Ok(Some(self.describe_damaged(id))),
            StoredManifest::Missing => Ok(None),
        }
    }

    /// Makes a snapshot of this store from a server's description.
    #[doc(hidden)]
    pub fn adopt(&self, described: RemoteSnapshot) -> Snapshot {
        let RemoteSnapshot { id, sandbox, created, entries, bytes, damaged, scope } = described;
        Snapshot { id, sandbox, created, entries, bytes, store: self.clone(), damaged, scope }
    }

    fn describe(&self, id: &str, manifest: &Manifest) -> Snapshot {
        Snapshot {
            id: id.to_owned(),
            sandbox: manifest.sandbox.clone(),
            created: system_time(manifest.created),
            entries: manifest.tree.len(),
            bytes: manifest.files().fold(0, |sum, (size, _)| sum.saturating_add(size)),
            store: self.clone(),
            damaged: false,
            scope: if manifest.whole.is_some() {
                SnapshotScope::All
            } else {
                SnapshotScope::Workspace
            },
        }
    }

    fn describe_damaged(&self, id: &str) -> Snapshot {
        // Prefer the file's creation time. Its modification time may be that of the damage, which
        // would make an old snapshot look like the newest.
        let file = fs::symlink_metadata(self.manifest_path(id));
        let created = file.and_then(|file| file.created().or_else(|_| file.modified()));
        Snapshot {
            id: id.to_owned(),
            sandbox: String::new(),
            created: created.unwrap_or(UNIX_EPOCH),
            entries: 0,
            bytes: 0,
            store: self.clone(),
            damaged: true,
            scope: SnapshotScope::default(),
        }
    }
}

impl Snapshot {
    /// Loads the manifest, and does blocking work with it under the store's shared lock.
    async fn with_manifest(
        &self,
        work: impl FnOnce(&SnapshotStore, Manifest) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let id = self.id.clone();
        self.store.with_lock(Access::Shared, move |store| work(store, store.load(&id)?)).await
    }

    /// Reads the whole snapshot, and fails if any part of it is damaged.
    pub async fn verify(&self) -> Result<()> {
        if let Some(remote) = &self.store.remote {
            return remote.verify(&self.id).await;
        }
        self.with_manifest(|store, manifest| {
            let mut verified = HashSet::new();
            for (size, hash) in manifest.files() {
                if verified.insert((size, hash)) {
                    store.verify_blob(size, hash)?;
                }
            }
            Ok(())
        })
        .await
    }

    /// Writes the snapshot as an uncompressed tar file, which any `tar` program can read.
    pub async fn export(&self, tar: impl AsRef<Path>) -> Result<()> {
        let tar = tar.as_ref().to_owned();
        if let Some(remote) = &self.store.remote {
            let pending = PendingTar::create(&tar)?;
            let file = pending.file().try_clone().map_err(file_error(&tar))?;
            remote.export(&self.id, file).await?;
            return blocking(|| pending.publish()).await;
        }
        self.with_manifest(move |store, manifest| {
            let pending = PendingTar::create(&tar)?;
            tarball::export(store, &manifest, pending.file(), &tar)?;
            pending.publish()
        })
        .await
    }

    /// Like [`export`](Self::export), to a writer that may block.
    #[doc(hidden)]
    pub async fn export_to(&self, out: impl Write + Send + 'static) -> Result<()> {
        let name = Path::new("the tar file");
        self.with_manifest(|store, manifest| tarball::export(store, &manifest, out, name)).await
    }

    /// Deletes the snapshot, as [`SnapshotStore::delete`] does. Returns how many bytes that freed.
    pub async fn delete(&self) -> Result<u64> {
        self.store.delete(&self.id).await
    }
}
