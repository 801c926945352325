//! Renames an entry within one mount, even if it is a folder of the image or of a shared snapshot.
//!
//! Such a folder is in an overlay, which refuses to rename it. As `mv` does, this module then
//! makes a new folder and moves the entries over.

use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{self, AtFlags, Dir, Gid, Mode, OFlags, Timespec, Timestamps, Uid};
use rustix::io::{Errno, Result};

use crate::erase::{SETTABLE_MODE_BITS, next_name};

/// An entry, as the folder that holds it and its name there.
pub(crate) type Place<'a> = (BorrowedFd<'a>, &'a [u8]);

/// Renames `from` to `to`, which must not exist. After a failure, everything is still at `from`.
pub(crate) fn rename(from: Place<'_>, to: Place<'_>) -> Result<()> {
    match fs::renameat(from.0, from.1, to.0, to.1) {
        Err(Errno::XDEV) => move_folder(from, to),
        result => result,
    }
}

fn move_folder(from: Place<'_>, to: Place<'_>) -> Result<()> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let old = fs::openat(from.0, from.1, flags, Mode::empty())?;
    let stat = fs::fstat(&old)?;
    let mut entries = Dir::read_from(&old)?;
    let mut names = Vec::new();
    while let Some(name) = next_name(&mut entries)? {
        names.push(name);
    }
    drop(entries);

    fs::mkdirat(to.0, to.1, Mode::RWXU)?;
    let result = fs::openat(to.0, to.1, flags, Mode::empty()).and_then(|new| {
        let result = names
            .iter()
            .try_for_each(|name| rename((old.as_fd(), name), (new.as_fd(), name)))
            .and_then(|()| fs::unlinkat(from.0, from.1, AtFlags::REMOVEDIR));
        if result.is_err() {
            // The entries that were moved are no longer the image's, so a plain rename works.
            for name in &names {
                let _ = fs::renameat(&new, &**name, &old, &**name);
            }
        }

        let time = Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as _ };
        let folder = if result.is_ok() { &new } else { &old };
        let _ = fs::futimens(folder, &Timestamps { last_access: time, last_modification: time });
        let _ = fs::fchmod(&new, Mode::from_raw_mode(stat.st_mode & SETTABLE_MODE_BITS));
        let (uid, gid) = (Uid::from_raw(stat.st_uid), Gid::from_raw(stat.st_gid));
        let _ = crate::sys::chown_at(&new, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH);
        result
    });
    if result.is_err() {
        let _ = fs::unlinkat(to.0, to.1, AtFlags::REMOVEDIR);
    }
    result
}
