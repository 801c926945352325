//! Creates a harmless `commondir` file in a git folder, so that a sandbox cannot create a harmful
//! one.
//!
//! Git reads its config and hooks from the folder that this file names. Only a file that exists can
//! be made read-only, and git refuses an empty `commondir`, so ours names the folder that it is in.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;

use super::random_id;
use crate::host::{self, Folder};
use crate::text::shown;
use crate::{Error, Result};

/// Creates `commondir` at the real path `file`. Returns false if the folder is unwritable in a way
/// that stops the sandbox too: its file system is read-only, or it belongs to another user.
pub(super) fn reserve(file: &Path) -> Result<bool> {
    let cannot_read = |error| host::cannot_read("the folder of", file, &error);
    let (git_dir, _) = Folder::open_parent(file).map_err(cannot_read)?;
    let is_owner = git_dir.metadata().map_err(cannot_read)?.uid() == effective_uid();
    match write_atomically(&git_dir, &format!("commondir.{}", random_id()?)) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => Ok(false),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !is_owner => Ok(false),
        Err(error) if host::is_shortage(&error) => Err(cannot_read(error)),
        Err(error) => Err(Error::config(
            format!("cannot guard {}: {}", shown(file), error.to_string().to_lowercase()),
            "make its folder writable, or set `writable_git_config`",
        )),
    }
}

fn effective_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Writes the file under `temp_name` and then gives it its name. Git may be running, and must never
/// see it half written.
fn write_atomically(folder: &Folder, temp_name: &str) -> io::Result<()> {
    let mut file = folder.create_file(OsStr::new(temp_name))?;
    let mut publish = || {
        file.write_all(b"./\n")?;
        rustix::fs::fchmod(&file, Mode::from_raw_mode(0o644))?;
        file.sync_data()?;
        if effective_uid() == 0 {
            let owner = folder.metadata()?;
            fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
        }
        // Prefer `link` to `rename`, because it never replaces a file. Replacing one that another
        // start has just created would remove that sandbox's read-only mount.
        match rustix::fs::linkat(folder, temp_name, folder, "commondir", AtFlags::empty()) {
            Ok(()) | Err(Errno::EXIST) => Ok(()),
            // Fall back to `rename` on a file system without hard links.
            Err(_) => Ok(rustix::fs::renameat(folder, temp_name, folder, "commondir")?),
        }
    };
    let published = publish();
    let _ = rustix::fs::unlinkat(folder, temp_name, AtFlags::empty());
    published
}
