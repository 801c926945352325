//! The caller's folder for what cagekit can make again.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// A folder that only the caller can use.
pub fn folder() -> io::Result<PathBuf> {
    let uid = rustix::process::geteuid().as_raw();
    let fallback = std::env::temp_dir().join(format!("cagekit-{uid}"));
    match cagekit_core::host::cache_folder().map(|folder| make_private(&folder, uid)) {
        Some(Ok(folder)) => Ok(folder),
        _ => make_private(&fallback, uid),
    }
}

/// What is kept here gets executed, so nobody else may be able to replace it.
fn make_private(folder: &Path, uid: u32) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = fs::symlink_metadata(folder)?;
    if !found.is_dir() || found.uid() != uid || found.mode() & 0o077 != 0 {
        return Err(io::Error::other(format!("{} is not private to this user", folder.display())));
    }
    Ok(folder.to_owned())
}
