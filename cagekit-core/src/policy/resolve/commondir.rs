//! Takes the name `commondir` in a git folder, before a sandbox can.
//!
//! Git reads its config and hooks from the folder that this file names. Only a file that exists can
//! be made read-only, and git refuses an empty one, so this one names the folder that it is in.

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

/// Writes the file at this real path. Returns false if the sandbox cannot write there either.
pub(super) fn reserve(file: &Path) -> Result<bool> {
    let cannot_read = |error| host::cannot_read("the folder of", file, &error);
    let (git_dir, _) = Folder::holding(file).map_err(cannot_read)?;
    let is_ours = git_dir.metadata().map_err(cannot_read)?.uid() == own_uid();
    match write(&git_dir, &format!("commondir.{}", random_id()?)) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => Ok(false),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !is_ours => Ok(false),
        Err(error) if host::is_shortage(&error) => Err(cannot_read(error)),
        Err(error) => Err(Error::config(
            format!("cannot guard {}: {}", shown(file), error.to_string().to_lowercase()),
            "make its folder writable, or set `writable_git_config`",
        )),
    }
}

fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The file appears whole, since git may be running.
fn write(folder: &Folder, draft: &str) -> io::Result<()> {
    let mut file = folder.create_file(OsStr::new(draft))?;
    let mut publish = || {
        file.write_all(b"./\n")?;
        rustix::fs::fchmod(&file, Mode::from_raw_mode(0o644))?;
        file.sync_data()?;
        if own_uid() == 0 {
            let owner = folder.metadata()?;
            fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
        }
        // Replacing one that another start has just made would lift that sandbox's mount.
        match rustix::fs::linkat(folder, draft, folder, "commondir", AtFlags::empty()) {
            Ok(()) | Err(Errno::EXIST) => Ok(()),
            // The file system has no hard links.
            Err(_) => Ok(rustix::fs::renameat(folder, draft, folder, "commondir")?),
        }
    };
    let published = publish();
    let _ = rustix::fs::unlinkat(folder, draft, AtFlags::empty());
    published
}
