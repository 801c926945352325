//! Builds the sandbox's root file system and moves into it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MountPropagationFlags, MoveMountFlags,
    UnmountFlags,
};

use super::grants::HostTrees;
use super::{Result, StepContext, grants, overlay, shared_workspace};
use crate::sys::boundary::MountChange;
use crate::wire::plan::{NamespacePlan, Node, NodeKind, RUNTIME_STORAGE, Step};

pub(super) const READ_ONLY: u64 = MountAttrFlags::MOUNT_ATTR_RDONLY.bits() as u64;
const NOSUID_NODEV: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

/// Where the image is mounted while the nodes are created.
const IMAGE_MOUNT_POINT: &str = ".cagekit-image";

/// Where the storage folder is mounted meanwhile.
const STORAGE_MOUNT_POINT: &str = ".cagekit-storage";

/// Stops mounts from propagating between this mount namespace and the host's.
pub(super) fn detach_from_host() -> Result<()> {
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .during(Step::Root, "/")
}

/// The finished root file system.
pub(super) struct BuiltRoot {
    pub(super) root: OwnedFd,
    /// If the workspace is shared, a read-only view of what it has changed.
    pub(super) workspace_changes: Option<OwnedFd>,
}

/// Builds the root and pivots into it. Afterwards, the only host files in view are those that the
/// plan names.
///
/// Until the pivot, the working directory is the new root. An absolute path therefore refers to the
/// host's files, and a relative path to the sandbox's.
pub(super) fn build(plan: &NamespacePlan, trees: &HostTrees) -> Result<BuiltRoot> {
    rustix::process::umask(Mode::empty());
    let tmpfs = mount_root(plan.private_bytes, plan.private_inodes)
        .during(Step::Root, "the private file system")?;

    let shared = plan.shared_workspace.as_ref().zip(trees.shared_workspace.as_ref());
    let mut workspace_changes = None;
    let root = match (plan.root, &trees.image, &trees.storage) {
        (None, ..) => {
            // The storage folder has either the private folders, or the overlay of a runtime.
            let is_stored = |node: &Node| matches!(node.kind, NodeKind::StoredFolder(_));
            let (for_nodes, for_runtime) = if plan.nodes.iter().any(is_stored) {
                (trees.storage.as_ref(), None)
            } else {
                (None, trees.storage.as_ref())
            };
            create_nodes(plan, &tmpfs, trees.image.as_ref(), for_nodes)?;
            if let Some((workspace, files)) = shared {
                let folder = workspace.target.trim_start_matches('/');
                let changes = shared_workspace::mount_over(tmpfs.as_fd(), folder, files);
                workspace_changes = Some(changes.during(Step::Overlay, shared_workspace::SUBJECT)?);
            }
            attach_grants(plan, trees, &tmpfs, &tmpfs)?;
            if let (Some(_), Some(storage)) = (&plan.runtime, for_runtime) {
                overlay::create_folder(RUNTIME_STORAGE.trim_start_matches('/'))
                    .and_then(|mount_point| grants::mount_on(storage.as_fd(), mount_point))
                    .during(Step::Root, "the storage folder")?;
            }
            let read_only = MountChange { set: READ_ONLY, ..Default::default() };
            read_only.apply(tmpfs.as_fd()).during(Step::Root, "making the system read-only")?;
            tmpfs
        }
        (Some(_), Some(image), Some(storage)) => {
            let nodes = overlay::create_folder(overlay::NODES).during(Step::Root, "a layer")?;
            rustix::process::fchdir(&nodes).during(Step::Root, "a layer")?;
            create_nodes(plan, &tmpfs, None, None)?;
            rustix::process::fchdir(&tmpfs).during(Step::Root, "a layer")?;

            let subject = "mounting the writable system";
            let system = overlay::mount(image, trees.owners_layer.as_ref(), storage)
                .during(Step::Overlay, subject)?;
            if let Some((workspace, files)) = shared {
                let changes = shared_workspace::mount_in_system(&tmpfs, &system, workspace, files);
                workspace_changes = Some(changes.during(Step::Overlay, shared_workspace::SUBJECT)?);
            }
            attach_grants(plan, trees, &nodes, &system)?;
            overlay::replace_scratch(tmpfs.as_fd(), &system).during(Step::Root, "the new root")?
        }
        _ => return Err("root needs an image and storage").during(Step::Exchange, "the plan"),
    };
    pivot().during(Step::Root, "entering the new root")?;
    Ok(BuiltRoot { root, workspace_changes })
}

/// Creates the plan's nodes in the working directory, which is on `tmpfs`.
fn create_nodes(
    plan: &NamespacePlan,
    tmpfs: &OwnedFd,
    image: Option<&OwnedFd>,
    storage: Option<&OwnedFd>,
) -> Result<()> {
    // Only a folder that is mounted somewhere can be the source of a bind mount.
    let sources = [(image, IMAGE_MOUNT_POINT), (storage, STORAGE_MOUNT_POINT)];
    for (tree, path) in sources {
        let Some(tree) = tree else { continue };
        let mounted = overlay::create_folder(path)
            .and_then(|mount_point| grants::mount_on(tree.as_fd(), mount_point));
        mounted.during(Step::Root, path)?;
    }
    for (index, node) in plan.nodes.iter().enumerate() {
        create_node(node, index).during(Step::Root, &node.path)?;
    }
    for (tree, path) in sources {
        if tree.is_some() {
            let unmounted = rustix::mount::unmount(path, UnmountFlags::DETACH);
            unmounted.and_then(|()| rustix::fs::rmdir(path)).during(Step::Root, path)?;
        }
    }

    make_system_read_only(tmpfs.as_fd()).during(Step::Root, "making the system read-only")?;
    for node in &plan.nodes {
        mount_writable(node).during(step_of(node), &node.path)?;
    }
    Ok(())
}

/// A refused `/proc` has its own step, because the user must fix it differently.
pub(super) fn step_of(node: &Node) -> Step {
    if node.kind == NodeKind::Proc { Step::Proc } else { Step::Root }
}

/// Mounts the grants below `root`, and then the private mounts, whose sources are below `nodes`.
fn attach_grants(
    plan: &NamespacePlan,
    trees: &HostTrees,
    nodes: &OwnedFd,
    root: &OwnedFd,
) -> Result<()> {
    for (grant, tree) in plan.grants.iter().zip(&trees.grants) {
        grants::attach(root.as_fd(), tree.as_fd(), grant).during(Step::Grant, &grant.target)?;
    }
    for mount in &plan.private_mounts {
        grants::attach_private(nodes.as_fd(), root.as_fd(), mount)
            .during(Step::Grant, &mount.target)?;
    }
    Ok(())
}

/// Mounts the new root and makes it the working directory.
///
/// One tmpfs backs the root and all private folders, so that one size limit covers them together.
/// With a storage folder, `/dev/shm` is the only private folder on it.
pub(super) fn mount_root(bytes: u64, inodes: u64) -> io::Result<OwnedFd> {
    mount_tmpfs_and_enter("/", bytes, inodes)
}

/// Mounts a new tmpfs on `path`, and makes it the working directory.
pub(super) fn mount_tmpfs_and_enter(path: &str, bytes: u64, inodes: u64) -> io::Result<OwnedFd> {
    let tmpfs = rustix::mount::fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    rustix::mount::fsconfig_set_string(&tmpfs, "size", bytes.to_string())?;
    rustix::mount::fsconfig_set_string(&tmpfs, "nr_inodes", inodes.to_string())?;
    rustix::mount::fsconfig_set_string(&tmpfs, "mode", "755")?;
    rustix::mount::fsconfig_create(&tmpfs)?;

    let root = rustix::mount::fsmount(&tmpfs, FsMountFlags::FSMOUNT_CLOEXEC, NOSUID_NODEV)?;
    rustix::mount::move_mount(&root, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    rustix::process::fchdir(&root)?;
    Ok(root)
}

pub(super) fn relative_path(node: &Node) -> &str {
    node.path.trim_start_matches('/')
}

/// Creates a node, or the mount point for it. System files are also mounted, read-write for now.
pub(super) fn create_node(node: &Node, index: usize) -> io::Result<()> {
    let path = relative_path(node);
    let mkdir = |mode| rustix::fs::mkdir(path, Mode::from_raw_mode(mode));
    match &node.kind {
        NodeKind::Folder | NodeKind::Proc | NodeKind::Terminals => mkdir(0o755)?,
        NodeKind::HostBind { is_dir: true, .. } => mkdir(0o755)?,
        NodeKind::PrivateFolder(mode) | NodeKind::FolderWithMode(mode) => mkdir(*mode)?,
        NodeKind::StoredFolder(mode) => {
            let source = format!("{STORAGE_MOUNT_POINT}/{index}");
            rustix::fs::mkdir(&source, Mode::from_raw_mode(*mode))?;
            mkdir(0o755)?;
            rustix::mount::mount_bind(source, path)?;
        }
        NodeKind::Link(target) => symlink(target, path)?,
        NodeKind::Device | NodeKind::HostBind { is_dir: false, .. } => {
            rustix::fs::mknodat(CWD, path, FileType::RegularFile, Mode::RUSR, 0)?;
        }
        NodeKind::GuestBinary => {
            std::fs::copy("/proc/self/exe", path)?;
        }
        NodeKind::File(content) => {
            let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
            let file = rustix::fs::open(path, flags, Mode::from_raw_mode(0o644))?;
            io::Write::write_all(&mut std::fs::File::from(file), content)?;
        }
    }

    if let NodeKind::HostBind { source, .. } = &node.kind {
        rustix::mount::mount_bind_recursive(Path::new(IMAGE_MOUNT_POINT).join(source), path)?;
    }
    Ok(())
}

/// Makes every mount so far read-only, except the root itself, in which the grants' mount points
/// are still to be created.
pub(super) fn make_system_read_only(root: BorrowedFd<'_>) -> io::Result<()> {
    let set = READ_ONLY | u64::from(NOSUID_NODEV.bits());
    MountChange { set, ..Default::default() }.apply_to_tree(root)?;
    MountChange { clear: READ_ONLY, ..Default::default() }.apply(root)
}

/// Mounts a node that must stay writable. Each gets its own mount, which is not affected when the
/// root's mount becomes read-only.
pub(super) fn mount_writable(node: &Node) -> io::Result<()> {
    let path = relative_path(node);
    let nosuid_noexec = MountFlags::NOSUID | MountFlags::NOEXEC;
    let mounted = match node.kind {
        NodeKind::StoredFolder(_) => {
            let mount = grants::open_without_links(CWD, path.as_bytes())?;
            return MountChange { clear: READ_ONLY, ..Default::default() }.apply(mount.as_fd());
        }
        NodeKind::Device => rustix::mount::mount_bind(&node.path, path),
        NodeKind::PrivateFolder(_) => rustix::mount::mount_bind(path, path),
        NodeKind::Proc => {
            rustix::mount::mount("proc", path, "proc", nosuid_noexec | MountFlags::NODEV, None)
        }
        // `max` limits the number of terminals, because they come from a pool that the whole host
        // shares.
        NodeKind::Terminals => {
            let options = c"newinstance,ptmxmode=0666,mode=0620,max=256";
            rustix::mount::mount("devpts", path, "devpts", nosuid_noexec, options)
        }
        _ => Ok(()),
    };
    Ok(mounted?)
}

/// Makes the working directory the root.
pub(super) fn pivot() -> io::Result<()> {
    // `pivot_root(".", ".")` stacks the old root on top of the new one. The old root can be
    // unmounted from there, so it needs no folder of its own.
    rustix::process::pivot_root(".", ".")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;
    Ok(rustix::process::chdir("/")?)
}
