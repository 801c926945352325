//! The home folders that cagekit keeps for projects, for `home = "project"`.
//!
//! They lie in the folder `homes` in cagekit's data folder, which no sandbox sees. Each project has
//! an *entry* there:
//!
//! ```text
//! homes/NAME-HASH/              locked by each sandbox that uses the home
//! homes/NAME-HASH/record.json   which project the home is for, and when it was last used
//! homes/NAME-HASH/home/         the home folder itself, whose content is hostile
//! ```
//!
//! `record` reads and writes the record, and `prune` removes entries. `run_files` removes what
//! cagekit wrote in a home for one run, and also serves a folder that `home` names.

mod prune;
mod record;
mod run_files;

use std::ffi::OsStr;
use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FlockOperation, Gid, Mode, Uid};
use rustix::io::Errno;

pub use prune::{Homes, projects_within, prune};
use record::{Project, Record};
pub use run_files::{RUN_FILE_HEADER, RUN_FILES};

use super::{Folder, WritableGrants, cannot_read, is_shortage};
use crate::text::shown;
use crate::{Error, Result};

/// What error messages call the folder of homes.
pub(crate) const PATH_LABEL: &str = "the folder of projects' homes";
const HOME_NAME: &str = "home";

// An entry's name is short, because bare mode uses the home folder where it is, and the path of a
// Unix socket in it may have only 107 bytes.
const MAX_NAME_CHARACTERS: usize = 12;
const HASH_DIGITS: usize = 20;

/// The folder that holds every project's entry. It need not exist.
pub(crate) fn folder() -> Option<PathBuf> {
    Some(super::data_folder()?.join("homes"))
}

/// Creates the folder of homes at its real path, unless it exists.
pub(crate) fn create_folder(real: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(real)
}

/// One project's home.
#[derive(Debug, Clone)]
pub(crate) struct ProjectHome {
    /// The real path of the folder of homes.
    homes: PathBuf,
    entry_name: String,
    project: Project,
    /// The user and the group that own the home, if they are not the caller's.
    other_owner: Option<(u32, u32)>,
}

impl ProjectHome {
    /// Works out where the home of the project at the real path `workspace` is. It need not exist.
    pub(crate) fn find(workspace: &Path, writable: &WritableGrants) -> Result<Self> {
        let Some(homes) = folder() else {
            return Err(Error::config(
                "there is no data folder to keep the project's home in",
                "set HOME or XDG_DATA_HOME",
            ));
        };
        let homes = writable.follow_unless_planted(PATH_LABEL, &homes)?.real;
        let read_error = |error| cannot_read("the workspace", workspace, &error);
        let project = Project::at(workspace).map_err(read_error)?;

        // On some backends a root caller's sandbox runs as the workspace's owner.
        let metadata = workspace.symlink_metadata().map_err(read_error)?;
        let is_for_another_user = rustix::process::geteuid().is_root() && metadata.uid() != 0;
        let other_owner = is_for_another_user.then_some((metadata.uid(), metadata.gid()));

        let entry_name = entry_name(&project, other_owner);
        Ok(Self { homes, entry_name, project, other_owner })
    }

    /// The real path of the home folder.
    pub(crate) fn path(&self) -> PathBuf {
        self.homes.join(&self.entry_name).join(HOME_NAME)
    }

    /// Whether the caller is root, and the project belongs to someone else.
    pub(crate) fn is_for_another_user(&self) -> bool {
        self.other_owner.is_some()
    }

    /// Creates the home if there is none, and marks it as in use until the result is dropped. Any
    /// number of sandboxes may use one home at once.
    pub(crate) fn open(&self) -> Result<EntryLock> {
        let (entry, lock) = self.lock_entry().map_err(|error| self.error(&error))?;
        Ok(EntryLock { entry, lock, project: self.project.clone(), pid: std::process::id() })
    }

    /// Takes a shared lock on the entry, and creates whatever is missing of it.
    fn lock_entry(&self) -> io::Result<(Folder, File)> {
        const MAX_ATTEMPTS: usize = 8;
        let name = OsStr::new(&self.entry_name);
        create_folder(&self.homes)?;
        let homes = Folder::open(&self.homes)?;

        for _ in 0..MAX_ATTEMPTS {
            make_private_folder(&homes, name)?;
            let entry = match homes.folder(Path::new(name)) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            let lock = entry.as_file()?;
            rustix::io::retry_on_intr(|| rustix::fs::flock(&lock, FlockOperation::LockShared))?;
            // A prune may have taken the entry away before it was locked.
            if is_still_at(&entry, &homes, name)? {
                self.complete_entry(&entry)?;
                return Ok((entry, lock));
            }
        }
        Err(io::Error::other("it is removed again each time that it is created"))
    }

    fn complete_entry(&self, entry: &Folder) -> io::Result<()> {
        // Reading fails for a record of a later version, which must not be replaced.
        Record::read(entry)?;
        Record::now(&self.project).write(entry)?;

        let name = OsStr::new(HOME_NAME);
        make_private_folder(entry, name)?;
        // This fails at a symlink. A sandbox cannot make one here afterwards, since it cannot write
        // to the entry.
        let metadata = entry.folder(Path::new(name))?.metadata()?;
        // A sandbox can change the mode of its home, even to one that locks the next sandbox out.
        if metadata.mode() & 0o777 != 0o700 {
            rustix::fs::chmodat(entry, name, Mode::RWXU, AtFlags::empty())?;
        }
        if let Some((uid, gid)) = self.other_owner
            && metadata.uid() != uid
        {
            let owner = Some(Uid::from_raw(uid));
            let group = Some(Gid::from_raw(gid));
            rustix::fs::chownat(entry, name, owner, group, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    }

    fn error(&self, error: &io::Error) -> Error {
        let entry = self.homes.join(&self.entry_name);
        if is_shortage(error) {
            return cannot_read("the project's home", &entry, error);
        }
        let reason = error.to_string().to_lowercase();
        Error::config(
            format!("cannot keep the project's home in {}: {reason}", shown(&entry)),
            "set XDG_DATA_HOME to a folder that you can write to, or set `home` to `fresh`",
        )
    }
}

/// What a sandbox holds for as long as it uses a kept home.
#[derive(Debug)]
pub struct HomeInUse {
    _entry_lock: Option<EntryLock>,
    run_files_lock: Option<File>,
    /// The process that took the locks.
    pid: u32,
}

impl HomeInUse {
    /// Starts to use the home at a real path. `entry_lock` is there if it is a project's.
    pub(crate) fn new(home: &Path, entry_lock: Option<EntryLock>) -> Self {
        let run_files_lock = run_files::remove_stale(home);
        Self { _entry_lock: entry_lock, run_files_lock, pid: std::process::id() }
    }
}

impl Drop for HomeInUse {
    fn drop(&mut self) {
        // As with an `EntryLock`, a forked child must neither release the lock nor prolong it.
        if self.pid == std::process::id()
            && let Some(lock) = &self.run_files_lock
        {
            let _ = rustix::fs::flock(lock, FlockOperation::Unlock);
        }
    }
}

/// Keeps a project's home from being pruned.
#[derive(Debug)]
pub(crate) struct EntryLock {
    entry: Folder,
    lock: File,
    project: Project,
    /// The process that took the lock. A forked child shares the lock, and must not release it.
    pid: u32,
}

impl Drop for EntryLock {
    fn drop(&mut self) {
        if self.pid == std::process::id() {
            // If this fails, the record keeps the time of the start.
            let _ = Record::now(&self.project).write(&self.entry);
            // Closing the file would not release the lock while a forked child has a copy of it.
            let _ = rustix::fs::flock(&self.lock, FlockOperation::Unlock);
        }
    }
}

/// Names an entry. The project's name is only there for people to read: the hash decides.
fn entry_name(project: &Project, other_owner: Option<(u32, u32)>) -> String {
    let mut hasher = blake3::Hasher::new();
    hasher.update(project.path.as_os_str().as_encoded_bytes());
    hasher.update(format!("\0{}", project.identity).as_bytes());
    if let Some((uid, _)) = other_owner {
        hasher.update(format!("\0{uid}").as_bytes());
    }
    let hash = hasher.finalize().to_hex();

    let name = project.path.file_name().unwrap_or_default().to_string_lossy();
    let name: String =
        name.chars().filter(char::is_ascii_alphanumeric).take(MAX_NAME_CHARACTERS).collect();
    let name = if name.is_empty() { "project" } else { &name };
    format!("{name}-{}", &hash[..HASH_DIGITS])
}

fn make_private_folder(parent: &Folder, name: &OsStr) -> io::Result<()> {
    match rustix::fs::mkdirat(parent, name, Mode::RWXU) {
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Whether the open folder `entry` still has this name in `homes`.
fn is_still_at(entry: &Folder, homes: &Folder, name: &OsStr) -> io::Result<bool> {
    let inode = rustix::fs::fstat(entry)?.st_ino;
    Ok(homes.status_of(name)?.is_some_and(|status| status.st_ino == inode))
}
