//! The root file system that a [launcher](super::launcher) builds once for all of its sandboxes.
//!
//! Everything in it is read-only. A sandbox gets a copy of the mounts, in a namespace of its own, and
//! then mounts its private folders, its `/proc` and its terminals there.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{CWD, Mode};
use rustix::process::WaitOptions;

use super::rootfs::{self, READ_ONLY};
use super::{Result, StepContext, grants};
use crate::machine::FILES_FOLDER;
use crate::sys::boundary::{self, MountChange};
use crate::wire::plan::{MAX_PACKET_BYTES, NamespacePlan, Node, NodeKind, Step};

/// Each node takes an inode, and its content at most a few pages.
const SPARE_INODES: u64 = 16;
const BYTES_PER_NODE: u64 = 64 << 10;

/// Builds the root and pivots into it. This process must be in a mount namespace of its own.
pub(super) fn build(nodes: &[Node]) -> Result<()> {
    rootfs::detach_from_host()?;
    rustix::process::umask(Mode::empty());
    let count = nodes.len() as u64;
    let bytes = count * BYTES_PER_NODE + MAX_PACKET_BYTES as u64;
    let tmpfs = rootfs::mount_root(bytes, count + SPARE_INODES).during(Step::Root, "/")?;

    for (index, node) in nodes.iter().enumerate() {
        rootfs::create_node(node, index).during(Step::Root, &node.path)?;
    }
    let subject = "making the system read-only";
    rootfs::make_system_read_only(tmpfs.as_fd()).during(Step::Root, subject)?;
    for node in nodes {
        let mounted = match node.kind {
            NodeKind::Device => rootfs::mount_writable(node),
            NodeKind::Proc => mount_empty_proc(node),
            _ => Ok(()),
        };
        mounted.during(rootfs::step_of(node), &node.path)?;
    }
    let read_only = MountChange { set: READ_ONLY, ..Default::default() };
    read_only.apply(tmpfs.as_fd()).during(Step::Root, subject)?;
    rootfs::pivot().during(Step::Root, "entering the new root")
}

/// Mounts the `/proc` of a PID namespace that has ended.
///
/// Linux lets a sandbox mount its own `/proc` only if there is one already. That one stays beneath
/// the sandbox's, so it must not be the host's.
fn mount_empty_proc(node: &Node) -> io::Result<()> {
    let Some(helper) = boundary::fork_with_flags(libc::CLONE_NEWPID)? else {
        let is_mounted = rootfs::mount_writable(node).is_ok();
        std::process::exit(if is_mounted { 0 } else { 1 });
    };
    match rustix::process::waitpid(Some(helper), WaitOptions::empty())? {
        Some((_, status)) if status.exit_status() == Some(0) => Ok(()),
        _ => Err(io::Error::other("it cannot be mounted")),
    }
}

/// Mounts what belongs to one sandbox, in that sandbox's copy of the root. Returns the root.
pub(super) fn complete(plan: &NamespacePlan) -> Result<OwnedFd> {
    mount_private_folders(plan).during(Step::Root, "the private file system")?;
    for node in &plan.nodes {
        if matches!(node.kind, NodeKind::Proc | NodeKind::Terminals) {
            rootfs::mount_writable(node).during(rootfs::step_of(node), &node.path)?;
        }
    }
    grants::open_without_links(CWD, b"/").during(Step::Root, "/")
}

/// Puts all private folders on one tmpfs, so that one size limit covers them together.
///
/// The tmpfs's own top is mounted on [`FILES_FOLDER`], which a later step covers.
fn mount_private_folders(plan: &NamespacePlan) -> io::Result<()> {
    rootfs::mount_tmpfs_and_enter(FILES_FOLDER, plan.private_bytes, plan.private_inodes)?;
    for node in &plan.nodes {
        let NodeKind::PrivateFolder(mode) = node.kind else { continue };
        let folder = rootfs::relative_path(node);
        if let Some((parent, _)) = folder.rsplit_once('/') {
            fs::create_dir_all(parent)?;
        }
        rustix::fs::mkdir(folder, Mode::from_raw_mode(mode))?;
        rustix::mount::mount_bind(folder, &node.path)?;
    }
    Ok(rustix::process::chdir("/")?)
}
