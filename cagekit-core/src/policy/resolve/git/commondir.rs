//! Takes the name `commondir` in a git folder, before a sandbox can.
//!
//! Git reads its config and hooks from the folder that this file names. Only a file that exists can
//! be made read-only, and git refuses an empty one, so this one names the folder that it is in.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::policy::resolve::random_id;
use crate::text::shown;
use crate::{Error, Result};

pub(super) fn reserve(git_dir: &Path) -> Result<()> {
    let is_ours = || git_dir.metadata().is_ok_and(|found| found.uid() == own_uid());
    match write(git_dir, &format!("commondir.{}", random_id()?)) {
        Ok(()) => Ok(()),
        // Then the sandbox cannot write there either.
        Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !is_ours() => Ok(()),
        Err(error) => Err(Error::config(
            format!("cannot guard {}: {}", shown(git_dir), error.to_string().to_lowercase()),
            "make it writable, or set `writable_git_config`",
        )),
    }
}

fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The file appears whole, since git may be running.
fn write(git_dir: &Path, draft: &str) -> io::Result<()> {
    let flags = OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = File::from(rustix::fs::open(git_dir, flags | OFlags::DIRECTORY, Mode::empty())?);
    let flags = flags | OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY;
    let mut file =
        File::from(rustix::fs::openat(&folder, draft, flags, Mode::from_raw_mode(0o644))?);
    let mut publish = || {
        file.write_all(b"./\n")?;
        rustix::fs::fchmod(&file, Mode::from_raw_mode(0o644))?;
        file.sync_data()?;
        if own_uid() == 0 {
            let owner = folder.metadata()?;
            fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
        }
        // Replacing one that another start has just made would lift that sandbox's mount.
        match rustix::fs::linkat(&folder, draft, &folder, "commondir", AtFlags::empty()) {
            Ok(()) | Err(Errno::EXIST) => Ok(()),
            // The file system has no hard links.
            Err(_) => Ok(rustix::fs::renameat(&folder, draft, &folder, "commondir")?),
        }
    };
    let published = publish();
    let _ = rustix::fs::unlinkat(&folder, draft, AtFlags::empty());
    published
}
