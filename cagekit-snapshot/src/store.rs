//! The store and its snapshots, as programs see them.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use cagekit_core::{Error, Result};
use cagekit_link::archive::system_time;

use crate::blob_writer::BlobWriter;
use crate::layout::Stored;
use crate::locks::Access;
use crate::manifest::{Manifest, Tree};
use crate::{blocking, garbage, tarball};

/// A folder of snapshots. Any number of processes may share it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SnapshotStore(Arc<Path>);

/// A workspace's files at one moment. It lasts until it is deleted.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// Its name in the store.
    pub id: String,
    /// The id of the sandbox that it was taken of.
    pub sandbox: String,
    /// When it was taken or imported.
    pub created: SystemTime,
    /// How many files, folders and links it has.
    pub entries: usize,
    /// The size of its files together.
    pub bytes: u64,
    /// Where it is kept.
    pub store: SnapshotStore,
    /// Whether its list of files is damaged, so that it can only be deleted. Then `sandbox` is
    /// empty, `entries` and `bytes` are 0, and `created` is the time of the damaged file. Damage to
    /// a file's content is for [`verify`](Self::verify) to find.
    pub damaged: bool,
}

impl SnapshotStore {
    /// The store in this folder, which is made when it is first used.
    pub fn new(folder: impl AsRef<Path>) -> Self {
        Self(std::path::absolute(&folder).unwrap_or_else(|_| folder.as_ref().into()).into())
    }

    /// The store in `cagekit/snapshots`, below `XDG_DATA_HOME` or `~/.local/share`.
    pub fn usual() -> Result<Self> {
        let homeless = || {
            Error::config("there is no home folder to keep snapshots in", "set `snapshot_store`")
        };
        Ok(Self::new(cagekit_core::host::data_folder().ok_or_else(homeless)?.join("snapshots")))
    }

    /// Its folder.
    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// The snapshot with this id. It is an error if that is missing or damaged.
    pub async fn get(&self, id: &str) -> Result<Snapshot> {
        let id = id.to_owned();
        self.without_lock(move |store| Ok(store.describe(&id, &store.load(&id)?))).await
    }

    /// The snapshot with this id as [`list`](Self::list) would give it, if there is one.
    #[doc(hidden)]
    pub async fn find(&self, id: &str) -> Result<Option<Snapshot>> {
        let id = id.to_owned();
        self.without_lock(move |store| store.look_up(&id)).await
    }

    /// Every snapshot, oldest first. That includes those that are [damaged](Snapshot::damaged).
    pub async fn list(&self) -> Result<Vec<Snapshot>> {
        self.without_lock(|store| {
            let mut all = Vec::new();
            for id in store.ids()? {
                all.extend(store.look_up(&id)?);
            }
            all.sort_by_key(|snapshot| snapshot.created);
            Ok(all)
        })
        .await
    }

    /// How many snapshots there are. It reads none of them.
    #[doc(hidden)]
    pub async fn count(&self) -> Result<usize> {
        self.without_lock(|store| Ok(store.ids()?.len())).await
    }

    /// Deletes a snapshot, and the content that no other needs. Returns how many bytes that freed.
    /// It waits for snapshots and restores that are under way.
    ///
    /// A [damaged](Snapshot::damaged) snapshot may need any content, so none is freed until the last
    /// such one is deleted.
    pub async fn delete(&self, id: &str) -> Result<u64> {
        let id = id.to_owned();
        self.with_lock(Access::Exclusive, move |store| garbage::delete(store, &id)).await
    }

    /// Removes what no snapshot needs, such as what a killed process left. Returns how many bytes
    /// that was. It waits, and spares content, as [`delete`](Self::delete) does.
    pub async fn reclaim(&self) -> Result<u64> {
        self.with_lock(Access::Exclusive, garbage::reclaim).await
    }

    /// Makes a snapshot of a tar file, such as one from [`Snapshot::export`].
    pub async fn import(&self, tar: impl AsRef<Path>) -> Result<Snapshot> {
        let tar = tar.as_ref().to_owned();
        let importing = self.with_lock(Access::Shared, move |store| {
            let blobs = BlobWriter::new(store.clone());
            let (tree, unseen) = tarball::import(&blobs, &tar)?;
            blobs.finish(&tree)?;
            store.save("imported", tree, unseen)
        });
        self.tidy_after(importing.await).await
    }

    /// A manifest comes and goes whole, so work that reads no blob need not wait for a delete.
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

    /// What a failed snapshot has written may be what fills the disk. It stays if the store is in use.
    pub(crate) async fn tidy_after(&self, taken: Result<Snapshot>) -> Result<Snapshot> {
        if taken.is_err() {
            let store = self.clone();
            let tidying = blocking(move || {
                if let Some(_lock) = store.lock_if_idle()? {
                    garbage::reclaim(&store)?;
                }
                Ok(())
            });
            // The first error is the one to report.
            let _ = tidying.await;
        }
        taken
    }

    /// The manifest goes last, so a snapshot is either whole or not there.
    pub(crate) fn save(&self, sandbox: &str, tree: Tree, unseen: Vec<String>) -> Result<Snapshot> {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let created = (now.as_secs() as i64, now.subsec_nanos());
        let manifest = Manifest { sandbox: sandbox.to_owned(), created, tree, unseen };
        let id = self.write_manifest(&manifest)?;
        Ok(self.describe(&id, &manifest))
    }

    fn look_up(&self, id: &str) -> Result<Option<Snapshot>> {
        match self.read_manifest(id)? {
            Stored::Sound(manifest) => Ok(Some(self.describe(id, &manifest))),
            Stored::Damaged(_) => Ok(Some(self.describe_damaged(id))),
            Stored::Missing => Ok(None),
        }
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
        }
    }

    fn describe_damaged(&self, id: &str) -> Snapshot {
        // The time of the damage would make an old snapshot the newest.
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
        }
    }
}

impl Snapshot {
    async fn with_manifest(
        &self,
        work: impl FnOnce(&SnapshotStore, Manifest) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let id = self.id.clone();
        self.store.with_lock(Access::Shared, move |store| work(store, store.load(&id)?)).await
    }

    /// Reads all of it, and fails if any of it is damaged.
    pub async fn verify(&self) -> Result<()> {
        self.with_manifest(|store, manifest| {
            let mut verified = HashSet::new();
            for (size, hash) in manifest.files() {
                if verified.insert((size, hash)) {
                    store.get_blob(size, hash, &mut |_| Ok(()))?;
                }
            }
            Ok(())
        })
        .await
    }

    /// Writes it as a tar file, which any tar can read.
    pub async fn export(&self, tar: impl AsRef<Path>) -> Result<()> {
        let tar = tar.as_ref().to_owned();
        self.with_manifest(move |store, manifest| tarball::export(store, &manifest, &tar)).await
    }

    /// Deletes it. Returns how many bytes that freed.
    pub async fn delete(&self) -> Result<u64> {
        self.store.delete(&self.id).await
    }
}
