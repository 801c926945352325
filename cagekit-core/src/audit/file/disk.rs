//! Creating a log's file, and knowing that it is still there.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::retry::{Attempt, Failure};
use crate::sync::{PerProcess, lock};
use crate::text::shown;
use crate::{Error, Result};

/// Makes `path` proof against a change of directory, and against SQLite's special names.
pub(super) fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(|error| Failure::from(error).about(path))
}

/// Creates a private, empty file and its folders, unless `path` exists.
///
/// It never opens a file that exists, because closing any descriptor of a database drops all the
/// locks that SQLite holds on it in this process.
pub(super) fn create_if_missing(path: &Path) -> Attempt<()> {
    // For the same reason, no other thread may get past here until the new file is closed.
    static CREATING: PerProcess<Mutex<()>> = PerProcess::new();

    if let Some(folder) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    let _creating = lock(CREATING.get());
    match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).map(drop) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
        _ => Ok(()),
    }
}

/// Opens a regular file, and nothing else.
pub(super) fn open_regular(path: &Path, options: &mut OpenOptions) -> Attempt<(File, Identity)> {
    // Looking first leaves a device unopened. The flag and the second look cover a swap in between.
    Identity::at(path)?;
    let file = options.custom_flags(libc::O_NONBLOCK).open(path)?;
    let identity = Identity::of(path, &file.metadata()?)?;
    Ok((file, identity))
}

/// A path, and which regular file it led to.
pub(super) struct Identity {
    path: PathBuf,
    inode: (u64, u64),
}

impl Identity {
    pub(super) fn at(path: &Path) -> Attempt<Self> {
        Self::of(path, &fs::metadata(path)?)
    }

    fn of(path: &Path, metadata: &Metadata) -> Attempt<Self> {
        if !metadata.is_file() {
            let cause = format!("{} is not a regular file", shown(path));
            return Err(Error::audit_failed(cause, "name a file, or use a sink of your own").into());
        }
        Ok(Self { path: path.to_owned(), inode: (metadata.dev(), metadata.ino()) })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    #[cfg(feature = "sqlite")]
    pub(super) fn is_same_file(&self, other: &Self) -> bool {
        self.inode == other.inode
    }

    /// The file's metadata, provided that the path still leads to it.
    pub(super) fn confirm(&self) -> Attempt<Metadata> {
        match fs::metadata(&self.path) {
            Ok(now) if (now.dev(), now.ino()) == self.inode => Ok(now),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Err(self.changed("deleted, moved or replaced")),
        }
    }

    /// Quietly starting a new chain would hide the loss of the old one, so this is a refusal.
    pub(super) fn changed(&self, how: &str) -> Failure {
        Failure::Refused(Error::audit_failed(
            format!("{} was {how} while in use", shown(&self.path)),
            "start a new sandbox, or open the path again, to log to what is there now",
        ))
    }
}
