//! An empty file and an empty folder on the host, to mount over other things.

use std::fs::{self, DirBuilder, OpenOptions, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::host::{self, WritableGrants};
use crate::{Error, Result};

/// The real path of one, made on first use. All of a user's sandboxes share it.
pub(super) fn source(writable: &WritableGrants, is_dir: bool) -> Result<PathBuf> {
    let uid = rustix::process::geteuid().as_raw();
    // A home folder that does not exist is not for cagekit to make.
    let has_a_place = host::path_in_variable("XDG_CACHE_HOME").is_some_and(|it| it.is_absolute())
        || env::home_dir().is_some_and(|home| home.is_dir());
    let cache = host::cache_folder().filter(|_| has_a_place).map(|cache| cache.join("empty"));
    let mut why = "a sandbox could write to it".to_owned();
    for folder in cache.into_iter().chain([env::temp_dir().join(format!("cagekit-empty-{uid}"))]) {
        let Ok(path) = writable.follow_trusted("the cache", &folder) else { continue };
        let is_linked = path.links.iter().any(|link| link.at.file_name() == folder.file_name());
        if is_linked {
            continue;
        }
        match make(&path.real, is_dir, uid) {
            Ok(path) => return Ok(path),
            Err(error) if host::is_shortage(&error) => {
                return Err(host::cannot_read("the cache", &path.real, &error));
            }
            Err(error) => why = error.to_string().to_lowercase(),
        }
    }
    Err(Error::config(
        format!("cannot keep an empty file, to mount over others, in the cache folder: {why}"),
        "set XDG_CACHE_HOME to a folder of yours outside the workspace and writable mounts",
    ))
}

/// The private folder that holds them, where other covers can be kept too.
pub(super) fn folder(writable: &WritableGrants) -> Result<PathBuf> {
    let mut path = source(writable, false)?;
    path.pop();
    Ok(path)
}

fn make(folder: &Path, is_dir: bool, uid: u32) -> io::Result<PathBuf> {
    // The cache is used for other things only while it is private.
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = fs::symlink_metadata(folder)?;
    if !found.is_dir() || found.uid() != uid || found.mode() & 0o022 != 0 {
        return Err(io::Error::other("another user could write to it"));
    }
    let path = folder.join(if is_dir { "folder" } else { "file" });
    let (made, mode) = match is_dir {
        true => (fs::create_dir(&path), 0o555),
        false => (OpenOptions::new().write(true).create_new(true).open(&path).map(drop), 0o444),
    };
    match made {
        Ok(()) => fs::set_permissions(&path, Permissions::from_mode(mode))?,
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error),
    }
    let found = fs::symlink_metadata(&path)?;
    let is_empty = match is_dir {
        true => found.is_dir() && fs::read_dir(&path)?.next().is_none(),
        false => found.is_file() && found.len() == 0,
    };
    is_empty.then_some(path).ok_or_else(|| io::Error::other("something has been written to it"))
}
