//! Creates a log's file, and checks that its path still leads to the same file.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::retry::{Attempt, Failure};
use crate::sync::{PerProcess, lock};
use crate::text::shown;
use crate::{Error, Result};

/// Makes `path` absolute, so that a change of working directory does not affect it, and SQLite does
/// not take it for a special name such as `:memory:`.
pub(super) fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(|error| Failure::from(error).into_error(path))
}

/// Creates an empty file and its folders, for this user alone, unless `path` exists.
///
/// An existing file is never opened, because closing any file descriptor of a database releases all
/// the POSIX locks that SQLite holds on it in this process.
pub(super) fn create_if_missing(path: &Path) -> Attempt<()> {
    // For the same reason, no other thread may go on to open the new file until it is closed here.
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

/// Opens `path`, and fails unless it is a regular file.
pub(super) fn open_regular(
    path: &Path,
    options: &mut OpenOptions,
) -> Attempt<(File, FileIdentity)> {
    // Check the type first, so that a device is never opened. If the file is swapped after that,
    // `O_NONBLOCK` keeps a FIFO from blocking, and the second check refuses it.
    FileIdentity::at(path)?;
    let file = options.custom_flags(libc::O_NONBLOCK).open(path)?;
    let identity = FileIdentity::from_metadata(path, &file.metadata()?)?;
    Ok((file, identity))
}

/// A path, and the regular file that it led to when it was first checked.
pub(super) struct FileIdentity {
    path: PathBuf,
    /// The file's device and inode numbers.
    inode: (u64, u64),
}

impl FileIdentity {
    /// Identifies the file that is at `path` now. Fails unless it is a regular file.
    pub(super) fn at(path: &Path) -> Attempt<Self> {
        Self::from_metadata(path, &fs::metadata(path)?)
    }

    fn from_metadata(path: &Path, metadata: &Metadata) -> Attempt<Self> {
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

    /// Returns the file's metadata, or fails if the path no longer leads to this file.
    pub(super) fn check_same_file(&self) -> Attempt<Metadata> {
        match fs::metadata(&self.path) {
            Ok(metadata) if (metadata.dev(), metadata.ino()) == self.inode => Ok(metadata),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Err(self.changed_error("deleted, moved or replaced")),
        }
    }

    /// Makes the error for a log that changed while in use. The writer must refuse, because
    /// silently starting a new chain would hide the loss of the old one.
    pub(super) fn changed_error(&self, how: &str) -> Failure {
        Failure::Refused(Error::audit_failed(
            format!("{} was {how} while in use", shown(&self.path)),
            "start a new sandbox, or open the path again, to log to what is there now",
        ))
    }
}
