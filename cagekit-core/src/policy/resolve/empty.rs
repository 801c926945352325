//! An empty file and an empty folder on the host, which are mounted over paths to hide or reserve
//! them.

use std::fs::{self, DirBuilder, OpenOptions, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::host::{self, WritableGrants};
use crate::{Error, Result};

/// Returns the real path of the empty folder or the empty file, and creates it on first use. All of
/// a user's sandboxes share it.
pub(super) fn source(writable: &WritableGrants, is_dir: bool) -> Result<PathBuf> {
    let uid = rustix::process::geteuid().as_raw();
    let mut last_failure = "a sandbox could write to it".to_owned();
    for folder in candidate_folders(uid) {
        let Ok(path) = writable.follow_trusted("the cache", &folder) else { continue };
        let is_symlink = path.links.iter().any(|link| link.at.file_name() == folder.file_name());
        if is_symlink {
            continue;
        }
        match create_in(&path.real, is_dir, uid) {
            Ok(path) => return Ok(path),
            Err(error) if host::is_shortage(&error) => {
                return Err(host::cannot_read("the cache", &path.real, &error));
            }
            Err(error) => last_failure = error.to_string().to_lowercase(),
        }
    }
    Err(Error::config(
        format!(
            "cannot keep an empty file, to mount over others, in the cache folder: {last_failure}"
        ),
        "set XDG_CACHE_HOME to a folder of yours outside the workspace and writable mounts",
    ))
}

/// Returns the real path of the empty file.
pub(super) fn file(writable: &WritableGrants) -> Result<PathBuf> {
    source(writable, false)
}

/// Returns the private folder that holds the empty file. Other covers are stored there too.
pub(super) fn covers_folder(writable: &WritableGrants) -> Result<PathBuf> {
    let mut path = file(writable)?;
    path.pop();
    Ok(path)
}

/// The folders to try, in order: one in the user's cache, and one in the temporary folder.
fn candidate_folders(uid: u32) -> Vec<PathBuf> {
    // Skip the cache if using it would mean creating the user's home folder.
    let can_use_cache = host::path_in_variable("XDG_CACHE_HOME")
        .is_some_and(|path| path.is_absolute())
        || env::home_dir().is_some_and(|home| home.is_dir());

    let mut folders = Vec::new();
    if can_use_cache && let Some(cache) = host::cache_folder() {
        folders.push(cache.join("empty"));
    }
    folders.push(env::temp_dir().join(format!("cagekit-empty-{uid}")));
    folders
}

/// Creates the empty folder or file in `folder` unless it exists, and verifies that it is empty.
fn create_in(folder: &Path, is_dir: bool, uid: u32) -> io::Result<PathBuf> {
    const WRITABLE_BY_OTHERS: u32 = 0o022;

    // Missing parents get mode 0700 too, because the other code that uses the cache requires it to
    // be private.
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let metadata = fs::symlink_metadata(folder)?;
    if !metadata.is_dir() || metadata.uid() != uid || metadata.mode() & WRITABLE_BY_OTHERS != 0 {
        return Err(io::Error::other("another user could write to it"));
    }

    let path = folder.join(if is_dir { "folder" } else { "file" });
    let read_only_mode = if is_dir { 0o555 } else { 0o444 };
    let created = if is_dir {
        fs::create_dir(&path)
    } else {
        OpenOptions::new().write(true).create_new(true).open(&path).map(drop)
    };
    match created {
        Ok(()) => fs::set_permissions(&path, Permissions::from_mode(read_only_mode))?,
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error),
    }

    let metadata = fs::symlink_metadata(&path)?;
    let is_empty = if is_dir {
        metadata.is_dir() && fs::read_dir(&path)?.next().is_none()
    } else {
        metadata.is_file() && metadata.len() == 0
    };
    if !is_empty {
        return Err(io::Error::other("something has been written to it"));
    }
    Ok(path)
}
