//! Tells whether a file or a folder has been changed, without reading it.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

/// More than a tick of any file system's clock.
const BACKDATE_BY: Duration = Duration::from_secs(3);

/// The metadata that identifies a file and shows when it last changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

/// Sets the modification time slightly into the past, and returns that time. Otherwise another
/// write within the same clock tick could leave the stamp unchanged.
pub(crate) fn backdate(file: &File) -> io::Result<SystemTime> {
    let time = SystemTime::now() - BACKDATE_BY;
    file.set_modified(time)?;
    Ok(time)
}
