//! Layers: snapshots' workspaces, unpacked once in the cache for sandboxes with `copy_on_write`.
//!
//! A layer is a folder that is named after its snapshot. It has `files`, which a backend puts below an
//! overlay, and `rest`, which describes what each sandbox needs a copy of. [`split`] decides which
//! entries go where, and [`unpack`] writes the files.
//!
//! `rest` is written last and removed first, so a layer that has it is complete. Each user holds a
//! shared lock on the folder, and only the holder of an exclusive one writes or removes anything. A
//! layer does not depend on the store, so deleting the snapshot harms none of its users.

mod split;
mod unpack;

use std::fs::{self, DirBuilder, File, FileTimes, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use cagekit_core::host::WritableGrants;
use cagekit_core::policy::{ResolvedPolicy, SharedFiles};
use cagekit_core::text::shown;
use cagekit_core::{Error, Result};

use self::split::Rest;
use crate::layout::is_id;
use crate::locks::Access;
use crate::{Snapshot, SnapshotStore, file_error, flush};

/// The folder of the layers in the cache. Its name has the version of their format.
const FOLDER: &str = "snapshot-layers-1";
const FILES: &str = "files";
const REST: &str = "rest";
/// An empty file that is older than every other. The files have the snapshot's times, so a tool that
/// cleans caches by age may remove some of a new layer. It then removes this one too.
const OLDEST: &str = "oldest";

/// How long to wait before trying again, when two want to write the same layer.
const RETRY_DELAY: Duration = Duration::from_millis(2);

/// After this many tries, those who hold an incomplete layer are taken for its users, and not for others
/// who want to write it.
const MAX_TRIES: usize = 2000;

/// A complete layer, which stays for as long as this value does.
#[doc(hidden)]
pub struct Layer {
    folder: PathBuf,
    in_use: File,
    snapshot: Snapshot,
    pub(crate) rest: Rest,
    /// A forked child shares the lock, and must leave it alone.
    owner_pid: u32,
}

impl Layer {
    /// Returns a snapshot's layer, and unpacks it first if no sandbox has needed it before.
    pub async fn open(snapshot: &Snapshot, policy: &ResolvedPolicy) -> Result<Arc<Self>> {
        policy.refuse_if_writable("the snapshot store", snapshot.store.folder())?;
        let writable = policy.writable_grants().and_earlier();
        let snapshot = snapshot.clone();
        let store = snapshot.store.clone();
        let opening = store.with_lock(Access::Shared, move |store| {
            if !is_id(&snapshot.id) || !store.manifest_path(&snapshot.id).exists() {
                return Err(store.no_such_snapshot(&snapshot.id));
            }
            let folder = layers_folder(&writable)?.join(name_of(&snapshot.id));
            let (in_use, rest) = open_or_unpack(&folder, &snapshot)?;
            Ok(Self { folder, in_use, snapshot, rest, owner_pid: std::process::id() })
        });
        opening.await.map(Arc::new)
    }

    /// The files for a backend to put below the workspace.
    pub fn files(&self) -> SharedFiles {
        SharedFiles { folder: self.folder.join(FILES), bytes: self.rest.shared_bytes }
    }

    pub fn snapshot_id(&self) -> &str {
        &self.snapshot.id
    }

    pub(crate) fn store(&self) -> &SnapshotStore {
        &self.snapshot.store
    }

    /// Removes the layer of a snapshot that was deleted. If it is in use, its last user does that.
    pub(crate) fn remove_if_unused(snapshot_id: &str) {
        if let Ok(layers) = layers_folder(&WritableGrants::of_earlier_sandboxes()) {
            remove_if_unused(&layers.join(name_of(snapshot_id)));
        }
    }

    /// Removes the layers that no sandbox uses, and returns their paths.
    pub fn remove_unused() -> Vec<PathBuf> {
        let Ok(layers) = layers_folder(&WritableGrants::of_earlier_sandboxes()) else {
            return Vec::new();
        };
        let entries = fs::read_dir(layers).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(|layer| remove_if_unused(layer)).collect()
    }
}

impl Drop for Layer {
    fn drop(&mut self) {
        if self.owner_pid != std::process::id() {
            return;
        }
        // Closing the file would not release the lock while a forked child has a copy of it.
        let _ = self.in_use.unlock();
        if matches!(self.store().manifest_path(&self.snapshot.id).try_exists(), Ok(false)) {
            remove_if_unused(&self.folder);
        }
    }
}

impl std::fmt::Debug for Layer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Layer").field(&self.folder).finish()
    }
}

/// Returns the real path of the folder of layers, which need not exist.
fn layers_folder(writable: &WritableGrants) -> Result<PathBuf> {
    let cache = cagekit_link::cache::folder().map_err(file_error(Path::new("the cache folder")))?;
    Ok(writable.follow_trusted("the cache of snapshots", &cache.join(FOLDER))?.real)
}

/// A sandbox can change only files of the group that its caller has now, so each group has its own layer.
fn name_of(snapshot_id: &str) -> String {
    format!("{snapshot_id}-{}", rustix::process::getegid().as_raw())
}

/// Returns the folder of a complete layer with a shared lock on it, and the layer's `rest`.
fn open_or_unpack(folder: &Path, snapshot: &Snapshot) -> Result<(File, Rest)> {
    for _ in 0..MAX_TRIES {
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(file_error(folder))?;
        let lock = match File::open(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            opened => opened.map_err(file_error(folder))?,
        };
        // This waits while another thread or process is writing the layer, or removing it.
        lock.lock_shared().map_err(file_error(folder))?;
        if is_still_at(&lock, folder)
            && let Some(rest) = read_rest(folder).map_err(file_error(folder))?
        {
            return Ok((lock, rest));
        }

        // Waiting for this lock could take for ever: whoever gets it first goes on to use the layer.
        lock.unlock().map_err(file_error(folder))?;
        let written = match lock.try_lock() {
            Ok(()) if is_still_at(&lock, folder) => write_unless_complete(folder, snapshot),
            Ok(()) => Ok(()),
            Err(TryLockError::WouldBlock) => {
                std::thread::sleep(RETRY_DELAY);
                Ok(())
            }
            Err(TryLockError::Error(error)) => Err(file_error(folder)(error)),
        };
        let _ = lock.unlock();
        written?;
    }
    Err(Error::snapshot_failed(
        format!("a part of {} has been removed, and sandboxes still use the rest", shown(folder)),
        "close those sandboxes, and the snapshot is unpacked again",
    ))
}

/// Whether `path` still leads to this open folder, which another process may have removed.
fn is_still_at(folder: &File, path: &Path) -> bool {
    match (folder.metadata(), path.symlink_metadata()) {
        (Ok(open), Ok(named)) => (open.dev(), open.ino()) == (named.dev(), named.ino()),
        _ => false,
    }
}

/// Returns `None` if the layer is incomplete, or a part of it has been damaged or cleaned away.
fn read_rest(folder: &Path) -> io::Result<Option<Rest>> {
    if !folder.join(FILES).is_dir() || !folder.join(OLDEST).exists() {
        return Ok(None);
    }
    match fs::read(folder.join(REST)) {
        Ok(bytes) => Ok(Rest::decode(&bytes)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// The caller holds the exclusive lock. After a failure, nothing of the layer is left.
fn write_unless_complete(folder: &Path, snapshot: &Snapshot) -> Result<()> {
    if read_rest(folder).map_err(file_error(folder))?.is_some() {
        return Ok(());
    }
    let written = write(folder, snapshot);
    if written.is_err() {
        let _ = remove(folder);
    }
    written
}

fn write(folder: &Path, snapshot: &Snapshot) -> Result<()> {
    let (shared, rest) = split::split(snapshot.store.load(&snapshot.id)?);
    empty(folder).map_err(file_error(folder))?;
    let times = FileTimes::new().set_accessed(UNIX_EPOCH).set_modified(UNIX_EPOCH);
    let oldest = File::create(folder.join(OLDEST));
    oldest.and_then(|file| file.set_times(times)).map_err(file_error(folder))?;
    unpack::unpack(&snapshot.store, &shared, &folder.join(FILES))?;

    let write_rest = || {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&rest.encode())?;
        flush::file_system(draft.as_file())?;
        draft.persist(folder.join(REST))?;
        Ok(())
    };
    write_rest().map_err(file_error(folder))
}

/// Returns whether the layer was removed.
fn remove_if_unused(folder: &Path) -> bool {
    let Ok(lock) = File::open(folder) else { return false };
    let is_removed =
        lock.try_lock().is_ok() && is_still_at(&lock, folder) && remove(folder).is_ok();
    let _ = lock.unlock();
    is_removed
}

fn remove(folder: &Path) -> io::Result<()> {
    empty(folder)?;
    fs::remove_dir_all(folder)
}

/// Removes `rest` for good, and then `files`.
fn empty(folder: &Path) -> io::Result<()> {
    match fs::remove_file(folder.join(REST)) {
        Ok(()) => flush::folder(folder)?,
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    // Only the Linux backends use layers, so no other system has any files.
    #[cfg(target_os = "linux")]
    cagekit_link::remove_tree(&folder.join(FILES))?;
    Ok(())
}
