//! Builds the sandbox's root file system and moves into it.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MountPropagationFlags, MoveMountFlags,
    UnmountFlags,
};

use super::{During, Result, grants};
use crate::sys::boundary::MountChange;
use crate::wire::plan::{Node, NodeKind, Plan, Step};

const READ_ONLY: u64 = MountAttrFlags::MOUNT_ATTR_RDONLY.bits() as u64;
const NO_POWERS: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

/// Stops mounts from passing between this namespace and the host's.
pub(super) fn detach_from_host() -> Result<()> {
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .during(Step::Root, "/")
}

/// Builds the root and enters it. Nothing of the host's is left but what the plan names.
///
/// Until the pivot, an absolute path is the host's and a relative one is the sandbox's.
pub(super) fn build(plan: &Plan, trees: &[OwnedFd], image: Option<&OwnedFd>) -> Result<OwnedFd> {
    rustix::process::umask(Mode::empty());
    let root = mount_root(plan).during(Step::Root, "the private file system")?;
    let image = image.map(|folder| format!("/proc/self/fd/{}", folder.as_raw_fd()));
    for node in &plan.nodes {
        create(node, Path::new(image.as_deref().unwrap_or("/"))).during(Step::Root, &node.path)?;
    }
    protect_system(root.as_fd()).during(Step::Root, "making the system read-only")?;
    for node in &plan.nodes {
        let step = if node.kind == NodeKind::Proc { Step::Proc } else { Step::Root };
        mount_writable(node).during(step, &node.path)?;
    }
    for (grant, tree) in plan.grants.iter().zip(trees) {
        grants::attach(root.as_fd(), tree.as_fd(), grant).during(Step::Grant, &grant.target)?;
    }
    pivot(root.as_fd()).during(Step::Root, "entering the new root")?;
    Ok(root)
}

/// One tmpfs backs the root and all private folders, so that one size caps them together.
fn mount_root(plan: &Plan) -> io::Result<OwnedFd> {
    let tmpfs = rustix::mount::fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    rustix::mount::fsconfig_set_string(&tmpfs, "size", plan.private_bytes.to_string())?;
    rustix::mount::fsconfig_set_string(&tmpfs, "nr_inodes", plan.private_inodes.to_string())?;
    rustix::mount::fsconfig_set_string(&tmpfs, "mode", "755")?;
    rustix::mount::fsconfig_create(&tmpfs)?;
    let root = rustix::mount::fsmount(&tmpfs, FsMountFlags::FSMOUNT_CLOEXEC, NO_POWERS)?;
    rustix::mount::move_mount(&root, "", CWD, "/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    rustix::process::fchdir(&root)?;
    Ok(root)
}

fn inside(node: &Node) -> &str {
    node.path.trim_start_matches('/')
}

fn create(node: &Node, image: &Path) -> io::Result<()> {
    let path = inside(node);
    let folder = |mode| rustix::fs::mkdir(path, Mode::from_raw_mode(mode));
    match &node.kind {
        NodeKind::Folder | NodeKind::Proc | NodeKind::Terminals => folder(0o755)?,
        NodeKind::System { is_dir: true, .. } => folder(0o755)?,
        NodeKind::Private(mode) => folder(*mode)?,
        NodeKind::Link(target) => symlink(target, path)?,
        NodeKind::Device | NodeKind::System { is_dir: false, .. } => {
            rustix::fs::mknodat(CWD, path, FileType::RegularFile, Mode::RUSR, 0)?;
        }
        NodeKind::Guest => drop(std::fs::copy("/proc/self/exe", path)?),
        NodeKind::File(content) => {
            let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
            let file = rustix::fs::open(path, flags, Mode::from_raw_mode(0o644))?;
            io::Write::write_all(&mut std::fs::File::from(file), content)?;
        }
    }
    if let NodeKind::System { source, .. } = &node.kind {
        rustix::mount::mount_bind_recursive(image.join(source), path)?;
    }
    Ok(())
}

/// Makes every mount so far read-only. The root itself stays writable for the mount points to come.
fn protect_system(root: BorrowedFd<'_>) -> io::Result<()> {
    let set = READ_ONLY | u64::from(NO_POWERS.bits());
    MountChange { set, ..Default::default() }.apply_to_tree(root)?;
    MountChange { clear: READ_ONLY, ..Default::default() }.apply(root)
}

fn mount_writable(node: &Node) -> rustix::io::Result<()> {
    let path = inside(node);
    let inert = MountFlags::NOSUID | MountFlags::NOEXEC;
    match node.kind {
        NodeKind::Device => rustix::mount::mount_bind(&node.path, path),
        NodeKind::Private(_) => rustix::mount::mount_bind(path, path),
        NodeKind::Proc => {
            rustix::mount::mount("proc", path, "proc", inert | MountFlags::NODEV, None)
        }
        // Terminals come from a pool that the whole host shares.
        NodeKind::Terminals => {
            let options = c"newinstance,ptmxmode=0666,mode=0620,max=256";
            rustix::mount::mount("devpts", path, "devpts", inert, options)
        }
        _ => Ok(()),
    }
}

fn pivot(root: BorrowedFd<'_>) -> io::Result<()> {
    MountChange { set: READ_ONLY, ..Default::default() }.apply(root)?;
    // This stacks the old root on the new one, where it can be unmounted without a folder for it.
    rustix::process::pivot_root(".", ".")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;
    Ok(rustix::process::chdir("/")?)
}
