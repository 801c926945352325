//! Builds root's writable system: an overlay on the image, whose changes go to the storage folder.
//!
//! The plan's nodes are a second read-only layer, above the image. Nothing is created in the image
//! itself, whose symlinks would lead to the host's files at this point.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{CWD, Mode};
use rustix::mount::{MountAttrFlags, MountFlags, UnmountFlags};

use super::grants::{clone_tree, mount_on, open_without_links};
use crate::sys::boundary::MountChange;

// These folders are at the top of the scratch file system, which is the working directory.
/// The folder in which the nodes are created.
pub(super) const NODES: &str = "nodes";
const IMAGE: &str = "image";
const OWNERS_LAYER: &str = "owners";
pub(super) const STORAGE: &str = "storage";
const SYSTEM: &str = "system";

/// `volatile` spares a sync of the host's whole disk at the end. With `xino`, all files show one
/// device, as `du -x` expects.
const OPTIONS: &str = "upperdir=storage/changes,workdir=storage/work,userxattr,volatile,xino=on";

/// The nodes that stay mounts of their own, with whether root may write to each.
const KERNEL_FOLDERS: [(&str, bool); 3] = [("dev", false), ("proc", true), ("sys", false)];

/// Mounts the overlay, and returns its top folder. The nodes must be complete.
pub(super) fn mount(
    image: &OwnedFd,
    owners_layer: Option<&OwnedFd>,
    storage: &OwnedFd,
) -> io::Result<OwnedFd> {
    mount_on(image.as_fd(), create_folder(IMAGE)?)?;
    let mut lower_folders = vec![NODES, IMAGE];
    if let Some(layer) = owners_layer {
        mount_on(layer.as_fd(), create_folder(OWNERS_LAYER)?)?;
        lower_folders.insert(1, OWNERS_LAYER);
    }
    mount_on(storage.as_fd(), create_folder(STORAGE)?)?;
    for folder in ["storage/changes", "storage/work", SYSTEM] {
        create_folder(folder)?;
    }
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    let options = CString::new(format!("lowerdir={},{OPTIONS}", lower_folders.join(":")))?;
    rustix::mount::mount("overlay", SYSTEM, "overlay", flags, options.as_c_str())?;

    // An overlay that cannot keep its own attributes mounts all the same, and then fails later.
    let xattr_flags = rustix::fs::XattrFlags::empty();
    rustix::fs::setxattr("storage/work", "user.cagekit", b"", xattr_flags)?;

    for (name, is_writable) in KERNEL_FOLDERS {
        bind(&format!("{NODES}/{name}"), &format!("{SYSTEM}/{name}"), is_writable)?;
    }
    // The root of a user namespace may change some settings there, such as its IPC limits.
    let settings = format!("{SYSTEM}/proc/sys");
    bind(&settings, &settings, false)?;
    open_without_links(CWD, SYSTEM.as_bytes())
}

/// Replaces the scratch file system by the finished system, and returns the new top folder, which is
/// also the working directory.
///
/// The scratch file system is mounted on the host's root. If it stayed, it would be the mount that
/// goes after the pivot, and the host's root would remain.
pub(super) fn replace_scratch(scratch: BorrowedFd<'_>, system: &OwnedFd) -> io::Result<OwnedFd> {
    let copy = clone_tree(system.as_fd())?;
    rustix::process::fchdir(scratch)?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;
    mount_on(copy.as_fd(), open_without_links(CWD, b"/")?)?;
    rustix::process::fchdir(&copy)?;
    Ok(copy)
}

pub(super) fn create_folder(path: &str) -> io::Result<OwnedFd> {
    rustix::fs::mkdir(path, Mode::from_raw_mode(0o755))?;
    open_without_links(CWD, path.as_bytes())
}

/// Shows `source`, with the mounts below it, at `target`. Those mounts keep their own flags.
fn bind(source: &str, target: &str, is_writable: bool) -> io::Result<()> {
    let tree = clone_tree(open_without_links(CWD, source.as_bytes())?.as_fd())?;
    if !is_writable {
        let set = MountAttrFlags::MOUNT_ATTR_RDONLY.bits().into();
        MountChange { set, ..Default::default() }.apply(tree.as_fd())?;
    }
    mount_on(tree.as_fd(), open_without_links(CWD, target.as_bytes())?)
}
