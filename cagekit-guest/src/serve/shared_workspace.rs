//! Tells what a workspace that shares a snapshot's files has changed.
//!
//! Such a workspace is an overlay. Its upper folder has every entry that was made, changed or removed,
//! and the folders above those. The guest only reads names there, and gets all else from the workspace.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, StatxFlags, statx};
use rustix::io::{Errno, Result};

static CHANGES: OnceLock<OwnedFd> = OnceLock::new();
static MOUNT_ID: OnceLock<u64> = OnceLock::new();

/// Keeps a read-only mount of the overlay's upper folder. The set-up stage calls this.
pub(crate) fn remember(changes: OwnedFd) {
    CHANGES.get_or_init(|| changes);
}

/// Notes which mount the workspace is, if it is shared. Call this before any command has run.
pub(super) fn locate(workdir: &str) -> Result<()> {
    if exists() {
        let stat = statx(CWD, workdir, AtFlags::empty(), StatxFlags::MNT_ID)?;
        MOUNT_ID.get_or_init(|| stat.stx_mnt_id);
    }
    Ok(())
}

/// Whether the workspace is shared, and the guest can see its changes. Under gVisor it cannot.
pub(super) fn exists() -> bool {
    CHANGES.get().is_some()
}

pub(super) fn is_mount(mount_id: u64) -> bool {
    MOUNT_ID.get() == Some(&mount_id)
}

/// Whether an open file or folder is in the shared workspace.
pub(super) fn holds(entry: BorrowedFd<'_>) -> bool {
    exists()
        && statx(entry, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)
            .is_ok_and(|stat| is_mount(stat.stx_mnt_id))
}

/// Opens the upper folder's version of a folder, whose path is relative to the workspace.
pub(super) fn open_changes(folder: &[u8]) -> Result<Dir> {
    let changes = CHANGES.get().ok_or(Errno::INVAL)?;
    let path = if folder.is_empty() { b"." } else { folder };
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Dir::new(rustix::fs::openat(changes, path, flags, Mode::empty())?)
}

/// Whether a folder from [`open_changes`] has taken the place of the snapshot's, instead of adding to it.
pub(super) fn hides_snapshots_folder(changes: &Dir) -> Result<bool> {
    let mut value = [0; 1];
    match rustix::fs::fgetxattr(changes.fd()?, "user.overlay.opaque", &mut value) {
        Ok(_) => Ok(value == *b"y"),
        Err(Errno::NODATA) => Ok(false),
        Err(errno) => Err(errno),
    }
}
