//! Makes what has been written last through a power cut.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// Flushes the names in a folder.
pub(crate) fn folder(path: &Path) -> io::Result<()> {
    open_folder(&File::open(path)?)
}

/// The same, for a folder that is open.
pub(crate) fn open_folder(folder: &File) -> io::Result<()> {
    match folder.sync_all() {
        // Some file systems have no such operation for a folder.
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
        result => result,
    }
}

/// Flushes the content and the names of some files in one folder.
pub(crate) fn files(parent: &Path, paths: &[PathBuf]) -> io::Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    // Each flush waits for the disk, so many files are flushed with their whole file system. That
    // waits for other programs' writes too, which is not worth it for a few.
    #[cfg(target_os = "linux")]
    {
        const MAX_SINGLE_FLUSHES: usize = 32;
        if paths.len() > MAX_SINGLE_FLUSHES {
            rustix::fs::syncfs(File::open(parent)?)?;
            return folder(parent);
        }
    }
    for path in paths {
        File::open(path)?.sync_all()?;
    }
    folder(parent)
}
