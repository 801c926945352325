//! Mounts a workspace that shares a snapshot's files: an overlay, whose changes are private files.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::CWD;
use rustix::mount::{MountAttrFlags, MountFlags, UnmountFlags};

use super::grants::{self, clone_tree, mount_on, open_without_links};
use super::overlay::{STORAGE, create_folder};
use crate::sys::boundary::MountChange;
use crate::wire::plan::{Grant, SharedWorkspace};

/// What an error calls this step.
pub(super) const SUBJECT: &str = "mounting the copy-on-write workspace";

const SNAPSHOT: &str = "snapshot";
const CHANGES: &str = "changes";
const WORK: &str = "work";

/// `volatile` spares a sync of the host's whole disk at the end. With `xino`, all files show one device.
const OPTIONS: &std::ffi::CStr =
    c"lowerdir=snapshot,upperdir=changes,workdir=work,userxattr,volatile,xino=on";

/// Mounts the overlay on `folder`, an empty private folder below the working directory `top`. The
/// changes are kept in that folder, where the overlay hides them from every command.
///
/// Returns a read-only mount of the changes, which is attached nowhere.
pub(super) fn mount_over(
    top: BorrowedFd<'_>,
    folder: &str,
    files: &OwnedFd,
) -> io::Result<OwnedFd> {
    rustix::process::fchdir(open_without_links(top, folder.as_bytes())?)?;
    mount_on(files.as_fd(), create_folder(SNAPSHOT)?)?;
    create_folder(WORK)?;
    let changes = clone_tree(create_folder(CHANGES)?.as_fd())?;
    let set = MountAttrFlags::MOUNT_ATTR_RDONLY.bits().into();
    MountChange { set, ..Default::default() }.apply(changes.as_fd())?;

    // An overlay that cannot keep its own attributes mounts all the same, and then fails later.
    rustix::fs::setxattr(WORK, "user.cagekit", b"", rustix::fs::XattrFlags::empty())?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    rustix::mount::mount("overlay", ".", "overlay", flags, OPTIONS)?;

    // The working directory is still the folder beneath the overlay, which has its own copy of this mount.
    rustix::mount::unmount(SNAPSHOT, UnmountFlags::DETACH)?;
    rustix::process::fchdir(top)?;
    Ok(changes)
}

/// Like [`mount_over`], for a workspace in root's writable `system`. The changes go to the storage
/// folder, which is mounted below the working directory `scratch`.
pub(super) fn mount_in_system(
    scratch: &OwnedFd,
    system: &OwnedFd,
    workspace: &SharedWorkspace,
    files: &OwnedFd,
) -> io::Result<OwnedFd> {
    let folder = format!("{STORAGE}/workspace");
    create_folder(&folder)?;
    let changes = mount_over(scratch.as_fd(), &folder, files)?;

    let overlay = clone_tree(open_without_links(CWD, folder.as_bytes())?.as_fd())?;
    let target = workspace.target.clone();
    let place = Grant { source: Vec::new(), target, writable: true, is_link: false };
    grants::attach(system.as_fd(), overlay.as_fd(), &place)?;
    Ok(changes)
}
