//! Flushes files and folders to the disk, so that they survive a power cut.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// Flushes a folder's entries.
pub(crate) fn folder(path: &Path) -> io::Result<()> {
    open_folder(&File::open(path)?)
}

/// Flushes the entries of a folder that is already open.
pub(crate) fn open_folder(folder: &File) -> io::Result<()> {
    match folder.sync_all() {
        // Some file systems do not support `fsync` on a folder.
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
        result => result,
    }
}

/// Flushes the content and the names of some files in one folder.
pub(crate) fn files(parent: &Path, paths: &[PathBuf]) -> io::Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    // Each `fsync` waits for the disk, so for many files one `syncfs` flushes the whole file
    // system. That also waits for other programs' writes, which is not worth it for a few files.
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

/// Flushes everything that has been written to the file system that holds `file`.
pub(crate) fn file_system(file: &File) -> io::Result<()> {
    cfg_select! {
        target_os = "linux" => Ok(rustix::fs::syncfs(file)?),
        _ => {
            rustix::fs::sync();
            file.sync_all()
        }
    }
}
