//! The user's cache folder, for files that cagekit can make again.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// Returns the cache folder, which only the current user can use, and makes it if necessary.
///
/// If the user's usual cache folder is unusable, a folder in the temporary folder is used instead.
pub fn folder() -> io::Result<PathBuf> {
    let uid = rustix::process::geteuid().as_raw();
    let fallback = std::env::temp_dir().join(format!("cagekit-{uid}"));
    if let Some(preferred) = cagekit_core::host::cache_folder()
        && let Ok(folder) = make_private(&preferred, uid)
    {
        return Ok(folder);
    }
    make_private(&fallback, uid)
}

/// Makes a folder, and checks that only `uid` can use it. Cached files get executed, so no other
/// user may be able to replace them.
fn make_private(folder: &Path, uid: u32) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let metadata = fs::symlink_metadata(folder)?;
    if !metadata.is_dir() || metadata.uid() != uid || metadata.mode() & 0o077 != 0 {
        return Err(io::Error::other(format!("{} is not private to this user", folder.display())));
    }
    Ok(folder.to_owned())
}
