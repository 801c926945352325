//! Removes a bare sandbox's private folder, whatever hostile code has made of it.

use std::ffi::CString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fd::AsFd;
use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};
use rustix::path::Arg;

/// It follows no link and opens closed folders. Subfolders are moved to the top and not entered, so
/// no depth can use up the stack or the descriptors.
pub fn erase(path: &Path) -> Result<()> {
    let top = match unlock(CWD, path) {
        Err(Errno::NOENT) => return Ok(()),
        top => top?,
    };
    let mut moved = 0_u64;
    while let names = names_in(&top)?
        && !names.is_empty()
    {
        for name in names {
            if !remove_unless_full(&top, &name)? {
                let folder = unlock(&top, &name)?;
                empty(&folder, &top, &mut moved)?;
            }
        }
    }
    rustix::fs::rmdir(path)
}

fn empty(folder: &OwnedFd, top: &OwnedFd, moved: &mut u64) -> Result<()> {
    for name in names_in(folder)? {
        if !remove_unless_full(folder, &name)? {
            // Moving a folder rewrites its `..`.
            unlock(folder, &name)?;
            let mut move_up = || {
                *moved += 1;
                rustix::fs::renameat_with(
                    folder,
                    &name,
                    top,
                    moved.to_string(),
                    RenameFlags::NOREPLACE,
                )
            };
            std::iter::repeat_with(&mut move_up).find(|it| *it != Err(Errno::EXIST)).transpose()?;
        }
    }
    Ok(())
}

fn remove_unless_full(folder: &OwnedFd, name: &CString) -> Result<bool> {
    let removed = match rustix::fs::unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => rustix::fs::unlinkat(folder, name, AtFlags::REMOVEDIR),
        removed => removed,
    };
    match removed {
        Ok(()) | Err(Errno::NOENT) => Ok(true),
        Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(false),
        Err(errno) => Err(errno),
    }
}

fn unlock(parent: impl AsFd, name: impl Arg) -> Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder =
        rustix::fs::openat(parent, name, flags | OFlags::PATH | OFlags::NOFOLLOW, Mode::empty())?;
    let _ = rustix::fs::chmod(format!("/proc/self/fd/{}", folder.as_raw_fd()), Mode::RWXU);
    rustix::fs::openat(folder, ".", flags, Mode::empty())
}

/// Some of them, so that a huge folder takes little memory.
fn names_in(folder: &OwnedFd) -> Result<Vec<CString>> {
    let names = Dir::read_from(folder)?.map(|entry| Ok(entry?.file_name().to_owned()));
    let is_dots = |name: &CString| matches!(name.to_bytes(), b"." | b"..");
    names.filter(|name| !name.as_ref().is_ok_and(is_dots)).take(1 << 16).collect()
}
