//! The folder at the top of a listing or an archive, which is often the workspace itself.

use std::os::fd::OwnedFd;
use std::sync::OnceLock;

use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::erase::{mode_of_handle, next_name};

const WORKSPACE: &[u8] = b".";

static FIRST_WORKSPACE_MODE: OnceLock<Mode> = OnceLock::new();

/// Notes the workspace's mode before any command has run. A snapshot does not hold that.
pub(in crate::serve) fn remember_workspace_mode() {
    if let Ok(mode) = open(WORKSPACE).and_then(|handle| mode_of_handle(&handle)) {
        FIRST_WORKSPACE_MODE.get_or_init(|| mode);
    }
}

/// The mode that a restore gives to a workspace that a command has closed, or opened to others.
pub(super) fn first_workspace_mode() -> Mode {
    FIRST_WORKSPACE_MODE.get().copied().unwrap_or(Mode::RWXU)
}

/// A handle to a folder, which takes no right to the folder itself.
pub(super) fn open(path: &[u8]) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let handle = match rustix::fs::open(path, flags, Mode::empty()) {
        // Looking up `.` takes the right to search the folder.
        Err(Errno::ACCESS) if path == WORKSPACE => {
            rustix::fs::open("/proc/self/cwd", flags, Mode::empty())?
        }
        opened => opened?,
    };
    if is_deleted(&handle)? {
        return Err(Errno::NOENT);
    }
    Ok(handle)
}

/// A mount keeps a folder that the host has deleted in sight, where it would pass for an empty one.
fn is_deleted(handle: &OwnedFd) -> Result<bool> {
    if rustix::fs::fstat(handle)?.st_nlink > 0 {
        return Ok(false);
    }
    // Some network file systems count no links at all.
    Ok(next_name(&mut read_folder(handle, b"")?)?.is_none())
}

/// Opens a folder below the top to read its names. An empty path is the top.
pub(super) fn read_folder(top: &OwnedFd, path: &[u8]) -> Result<Dir> {
    let path = if path.is_empty() { b"." } else { path };
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Dir::new(rustix::fs::openat(top, path, flags, Mode::empty())?)
}

/// Fails for a path below the top that is too long for a file call to take.
pub(super) fn check_length(top: &[u8], path: &[u8]) -> Result<()> {
    let prefix = if top == WORKSPACE { 0 } else { top.len() + 1 };
    if prefix + path.len() >= libc::PATH_MAX as usize {
        return Err(Errno::NAMETOOLONG);
    }
    Ok(())
}
