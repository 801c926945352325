//! The folder that keeps snapshots.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use cagekit_core::text::quoted;
use cagekit_core::{Error, Result};
use cagekit_link::archive::system_time;
use tempfile::NamedTempFile;

use crate::manifest::{Manifest, Tree};
use crate::{at, blocking, tarball};

const FORMAT: &str = "cagekit-snapshots 1\n";
const ID_LENGTH: usize = 32;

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
}

/// Closing the file would not release it while a forked child has a copy.
pub(crate) struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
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

    /// The snapshot with this id.
    pub async fn get(&self, id: &str) -> Result<Snapshot> {
        let (store, id) = (self.clone(), id.to_owned());
        blocking(move || store.share().and_then(|_lock| Ok(store.describe(&id, &store.load(&id)?))))
            .await
    }

    /// Every snapshot, oldest first. One whose list of files is damaged is left out.
    pub async fn list(&self) -> Result<Vec<Snapshot>> {
        let store = self.clone();
        blocking(move || {
            let _lock = store.share()?;
            let mut all = Vec::new();
            for id in store.ids()? {
                all.extend(store.load_if_sound(&id)?.map(|found| store.describe(&id, &found)));
            }
            all.sort_by_key(|snapshot| snapshot.created);
            Ok(all)
        })
        .await
    }

    /// Deletes a snapshot, and [reclaims](Self::reclaim) its space. Returns how many bytes that was.
    pub async fn delete(&self, id: &str) -> Result<u64> {
        let (store, id) = (self.clone(), id.to_owned());
        blocking(move || {
            let _lock = store.lock(File::lock)?;
            fs::remove_file(store.manifest_path(&id)?)
                .map_err(|error| store.unreadable(&id, error))?;
            store.collect_garbage()
        })
        .await
    }

    /// Removes what no snapshot needs, such as what a killed process left. Returns how many bytes
    /// that was. It waits for snapshots and restores that are under way.
    pub async fn reclaim(&self) -> Result<u64> {
        let store = self.clone();
        blocking(move || store.lock(File::lock).and_then(|_lock| store.collect_garbage())).await
    }

    /// Makes a snapshot of a tar file, such as one from [`Snapshot::export`].
    pub async fn import(&self, tar: impl AsRef<Path>) -> Result<Snapshot> {
        let (store, tar) = (self.clone(), tar.as_ref().to_owned());
        blocking(move || {
            store.tidy_after(store.share().and_then(|_lock| {
                store.save("imported", tarball::import(&store, &tar)?, Vec::new())
            }))
        })
        .await
    }

    /// What a failed snapshot has written may be what fills the disk. It stays if the store is in use.
    pub(crate) fn tidy_after(&self, taken: Result<Snapshot>) -> Result<Snapshot> {
        taken.inspect_err(|_| {
            let _ = self.lock(|file| Ok(file.try_lock()?)).and_then(|_lock| self.collect_garbage());
        })
    }

    /// Keeps garbage from being collected while the lock is held.
    pub(crate) fn share(&self) -> Result<Lock> {
        self.lock(File::lock_shared)
    }

    fn lock(&self, take: fn(&File) -> io::Result<()>) -> Result<Lock> {
        let path = self.0.join("format");
        if !path.exists() {
            self.create(&path).map_err(at(&self.0))?;
        }
        let file = File::open(&path).map_err(at(&path))?;
        take(&file).map_err(at(&path))?;
        if io::read_to_string(&file).map_err(at(&path))? != FORMAT {
            let cause = format!("the store {} is not of format 1", self.0.display());
            return Err(Error::snapshot_failed(cause, "upgrade cagekit, or use another folder"));
        }
        Ok(Lock(file))
    }

    fn create(&self, format: &Path) -> io::Result<()> {
        for part in ["blobs", "drafts", "snapshots"] {
            DirBuilder::new().recursive(true).mode(0o700).create(self.0.join(part))?;
        }
        let mut draft = NamedTempFile::new_in(&self.0)?;
        draft.write_all(FORMAT.as_bytes()).and_then(|()| draft.as_file().sync_all())?;
        match draft.persist_noclobber(format) {
            Err(lost) if lost.error.kind() != ErrorKind::AlreadyExists => Err(lost.error),
            _ => Ok(()),
        }
    }

    pub(crate) fn draft(&self) -> Result<NamedTempFile> {
        NamedTempFile::new_in(self.0.join("drafts")).map_err(at(&self.0))
    }

    pub(crate) fn manifest_path(&self, id: &str) -> Result<PathBuf> {
        match id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            true => Ok(self.0.join("snapshots").join(id)),
            false => Err(self.unreadable(id, ErrorKind::NotFound.into())),
        }
    }

    fn unreadable(&self, id: &str, error: io::Error) -> Error {
        if error.kind() != ErrorKind::NotFound {
            return at(&self.0)(error);
        }
        let cause = format!("there is no snapshot {} in {}", quoted(id), self.0.display());
        Error::snapshot_failed(cause, "list the store, or check `snapshot_store`")
    }

    /// The manifest goes last, so a snapshot is either whole or not there.
    pub(crate) fn save(&self, sandbox: &str, tree: Tree, unseen: Vec<String>) -> Result<Snapshot> {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let created = (now.as_secs() as i64, now.subsec_nanos());
        let manifest = Manifest { sandbox: sandbox.to_owned(), created, tree, unseen };
        let bytes = manifest.encode();
        let id = &blake3::hash(&bytes).to_hex()[..ID_LENGTH];
        let (mut draft, path) = (self.draft()?, self.manifest_path(id)?);
        draft.write_all(&bytes).map_err(at(&path))?;
        draft.persist(&path).map_err(|error| at(&path)(error.error))?;
        Ok(self.describe(id, &manifest))
    }

    /// One that cannot be read just now is an error, and not damaged.
    fn load_if_sound(&self, id: &str) -> Result<Option<Manifest>> {
        let bytes =
            fs::read(self.manifest_path(id)?).map_err(|error| self.unreadable(id, error))?;
        Ok(Manifest::decode(&bytes).filter(|_| blake3::hash(&bytes).to_hex().starts_with(id)))
    }

    pub(crate) fn load(&self, id: &str) -> Result<Manifest> {
        let cause =
            format!("the snapshot {id} is damaged: its list of files does not match its id");
        self.load_if_sound(id)?.ok_or_else(|| Error::snapshot_failed(cause, "delete it"))
    }

    fn describe(&self, id: &str, manifest: &Manifest) -> Snapshot {
        Snapshot {
            id: id.to_owned(),
            sandbox: manifest.sandbox.clone(),
            created: system_time(manifest.created),
            entries: manifest.tree.len(),
            bytes: manifest.files().fold(0, |sum, (size, _)| sum.saturating_add(size)),
            store: self.clone(),
        }
    }

    fn ids(&self) -> Result<impl Iterator<Item = String>> {
        Ok(self.names("snapshots")?.into_iter().filter(|name| self.manifest_path(name).is_ok()))
    }

    fn names(&self, part: &str) -> Result<Vec<String>> {
        let folder = self.0.join(part);
        let name =
            |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        fs::read_dir(&folder).and_then(|entries| entries.map(name).collect()).map_err(at(&folder))
    }

    /// It stops at a damaged snapshot, since there is no telling which contents that one needs.
    fn collect_garbage(&self) -> Result<u64> {
        let mut needed = HashSet::new();
        for id in self.ids()? {
            needed.extend(self.load(&id)?.files().map(|(_, hash)| *hash));
        }
        let mut freed = 0;
        for part in ["blobs", "drafts"] {
            for name in self.names(part)? {
                if !blake3::Hash::from_hex(&name).is_ok_and(|hash| needed.contains(hash.as_bytes()))
                {
                    let path = self.0.join(part).join(name);
                    freed += fs::symlink_metadata(&path).map_err(at(&path))?.len();
                    fs::remove_file(&path).map_err(at(&path))?;
                }
            }
        }
        Ok(freed)
    }
}

impl Snapshot {
    async fn with_manifest(
        &self,
        work: impl FnOnce(&SnapshotStore, Manifest) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let Self { store, id, .. } = self.clone();
        blocking(move || store.share().and_then(|_lock| work(&store, store.load(&id)?))).await
    }

    /// Reads all of it, and fails if any of it is damaged.
    pub async fn verify(&self) -> Result<()> {
        self.with_manifest(|store, manifest| {
            manifest
                .files()
                .try_for_each(|(size, hash)| store.get_blob(size, hash, &mut |_| Ok(())))
        })
        .await
    }

    /// Writes it as a tar file, which any tar can read.
    pub async fn export(&self, tar: impl AsRef<Path>) -> Result<()> {
        let tar = tar.as_ref().to_owned();
        self.with_manifest(move |store, manifest| tarball::export(store, &manifest.tree, &tar))
            .await
    }

    /// Deletes it. Returns how many bytes that freed.
    pub async fn delete(&self) -> Result<u64> {
        self.store.delete(&self.id).await
    }
}
