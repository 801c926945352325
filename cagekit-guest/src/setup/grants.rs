//! Opens the grants (the workspace and the policy's mounts), and mounts them in the sandbox's root.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MoveMountFlags, OpenTreeFlags};

use super::{Result, StepContext, identity};
use crate::sys::boundary::MountChange;
use crate::wire::plan::{Grant, Ids, NamespacePlan, PrivateMount, Step};

/// Detached clones of the mount trees of the plan's host paths.
pub(super) struct HostTrees {
    /// These are in the plan's order.
    pub(super) grants: Vec<OwnedFd>,
    pub(super) image: Option<OwnedFd>,
    pub(super) owners_layer: Option<OwnedFd>,
    pub(super) shared_workspace: Option<OwnedFd>,
    pub(super) storage: Option<OwnedFd>,
}

/// `capped_storage` is the mount that takes the place of the storage folder, if there is one.
pub(super) fn open_all(plan: &NamespacePlan, capped_storage: Option<OwnedFd>) -> Result<HostTrees> {
    let mut id_mapper = IdMapper { sandbox: plan.host_ids, namespaces: Vec::new() };
    let mut grants = Vec::new();
    for grant in &plan.grants {
        let source = String::from_utf8_lossy(&grant.source);
        let tree = open(grant).during(Step::Grant, &source)?;
        if plan.privileged {
            // Only the owner is mapped. No other user of a root sandbox can then own a file there.
            let mapped = id_mapper.apply(tree.as_fd(), 1);
            // Without the mapping, the sandbox's user does not own the files. For a read-only grant
            // that only means that it can read less, so the failure is ignored.
            if grant.writable {
                mapped.during(Step::IdMap, &source)?;
            }
        }
        grants.push(tree);
    }

    let mut image = None;
    let mut owners_layer = None;
    if let Some(folder) = &plan.image {
        let mut open_layer = |path: &[u8]| -> Result<OwnedFd> {
            let source = String::from_utf8_lossy(path);
            let tree = open_folder(path, false).during(Step::Grant, &source)?;
            if plan.privileged && folder.maps_ids {
                let mapped = id_mapper.apply(tree.as_fd(), plan.id_count());
                if plan.root.is_some() {
                    mapped.during(Step::IdMap, &source)?;
                }
            }
            Ok(tree)
        };
        image = Some(open_layer(&folder.path)?);
        owners_layer = folder.owners_layer.as_deref().map(open_layer).transpose()?;
    }
    let mut shared_workspace = None;
    if let Some(workspace) = &plan.shared_workspace {
        let source = String::from_utf8_lossy(&workspace.source);
        let tree = open_folder(&workspace.source, false).during(Step::Grant, &source)?;
        if plan.privileged {
            id_mapper.apply(tree.as_fd(), 1).during(Step::IdMap, &source)?;
        }
        shared_workspace = Some(tree);
    }
    let mut storage = capped_storage;
    if let (None, Some(wanted)) = (&storage, &plan.storage) {
        storage =
            Some(open_folder(&wanted.folder, true).during(Step::Grant, "the storage folder")?);
    }
    Ok(HostTrees { grants, image, owners_layer, shared_workspace, storage })
}

fn open_folder(path: &[u8], writable: bool) -> io::Result<OwnedFd> {
    open(&Grant { source: path.to_vec(), target: String::new(), writable, is_link: false })
}

fn open(grant: &Grant) -> io::Result<OwnedFd> {
    // The host has already resolved the path. Any symlink in it now was put there since, perhaps by
    // a sandbox, and must not be followed.
    let source = if grant.is_link {
        open_link(CWD, grant.source.as_slice())?
    } else {
        open_without_links(CWD, grant.source.as_slice())?
    };
    let tree = clone_tree(source.as_fd())?;

    let mut attributes = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    attributes.set(MountAttrFlags::MOUNT_ATTR_RDONLY, !grant.writable);
    // Without `MS_PRIVATE`, a clone of a shared mount would propagate later mounts to and from the
    // host.
    let change = MountChange {
        set: attributes.bits().into(),
        propagation: libc::MS_PRIVATE,
        ..Default::default()
    };
    change.apply_to_tree(tree.as_fd())?;
    Ok(tree)
}

/// Id-maps the grants, so that the sandbox's user appears to own their files.
struct IdMapper {
    sandbox: Ids,
    /// One user namespace for each owner and count of ids seen so far.
    namespaces: Vec<((Ids, u32), OwnedFd)>,
}

impl IdMapper {
    /// Maps the owner of the tree's root to the sandbox's user. The owner's files then appear as
    /// the sandbox's, and files that the sandbox creates belong to the owner on the host. With
    /// a `count` above 1, the ids that follow are mapped too.
    fn apply(&mut self, tree: BorrowedFd<'_>, count: u32) -> io::Result<()> {
        let stat = rustix::fs::fstat(tree)?;
        let owner = Ids { uid: stat.st_uid, gid: stat.st_gid };
        let user_namespace =
            match self.namespaces.iter().find(|(known, _)| *known == (owner, count)) {
                Some((_, namespace)) => namespace.as_raw_fd(),
                None => {
                    let namespace = identity::create_namespace(owner, self.sandbox, count)?;
                    let raw_fd = namespace.as_raw_fd();
                    self.namespaces.push(((owner, count), namespace));
                    raw_fd
                }
            };

        let set = MountAttrFlags::MOUNT_ATTR_IDMAP.bits().into();
        let change =
            MountChange { set, user_namespace: user_namespace as u64, ..Default::default() };
        // If a nested mount cannot be id-mapped, map only the top one instead of failing the whole
        // grant.
        change.apply_to_tree(tree).or_else(|_| change.apply(tree))
    }
}

/// Mounts `tree` at the grant's target below `root`, and creates the mount point if it is missing.
///
/// No symlink is followed on the way, because an earlier sandbox may have planted one in a host
/// workspace.
pub(super) fn attach(root: BorrowedFd<'_>, tree: BorrowedFd<'_>, grant: &Grant) -> io::Result<()> {
    let is_file = !FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode).is_dir();
    let mut current = root.try_clone_to_owned()?;
    let mut names = grant.target.split('/').filter(|name| !name.is_empty()).peekable();
    while let Some(name) = names.next() {
        let is_last = names.peek().is_none();
        if grant.is_link && is_last {
            return mount_on(tree, open_link(current.as_fd(), name.as_bytes())?);
        }

        let created = if is_file && is_last {
            rustix::fs::mknodat(
                &current,
                name,
                FileType::RegularFile,
                Mode::from_raw_mode(0o644),
                0,
            )
        } else {
            rustix::fs::mkdirat(&current, name, Mode::from_raw_mode(0o755))
        };
        match created {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno.into()),
        }

        let mut next = open_without_links(current.as_fd(), name.as_bytes())?;
        // By renaming a folder on the way, the sandbox could put its own files at the target's
        // path. The kernel refuses to rename a mount point, so mount each such folder on itself.
        if !is_last && can_be_renamed(root, next.as_fd())? {
            mount_on(clone_tree(next.as_fd())?.as_fd(), next)?;
            next = open_without_links(current.as_fd(), name.as_bytes())?;
        }
        current = next;
    }
    mount_on(tree, current)
}

/// Mounts a node from the folder `nodes` on a path in a grant. The path must exist.
pub(super) fn attach_private(
    nodes: BorrowedFd<'_>,
    root: BorrowedFd<'_>,
    mount: &PrivateMount,
) -> io::Result<()> {
    let source = mount.source.trim_start_matches('/');
    let target = mount.target.trim_start_matches('/');
    let node = open_path(nodes, source.as_bytes(), OFlags::NOFOLLOW)?;
    mount_on(clone_tree(node.as_fd())?.as_fd(), open_without_links(root, target.as_bytes())?)
}

/// Whether the sandbox might be able to rename `folder`. It cannot rename a mount point, or
/// anything on the root mount, which becomes read-only. Root can rename what is on its writable
/// system, but that moves nothing on the host.
fn can_be_renamed(root: BorrowedFd<'_>, folder: BorrowedFd<'_>) -> io::Result<bool> {
    let stat = |fd| rustix::fs::statx(fd, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID);
    let root = stat(root)?;
    let folder = stat(folder)?;
    Ok(folder.stx_mnt_id != root.stx_mnt_id
        && !folder.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// Makes a detached bind mount of `source` and of every mount below it.
pub(super) fn clone_tree(source: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(rustix::mount::open_tree(source, "", flags)?)
}

pub(super) fn mount_on(tree: BorrowedFd<'_>, mount_point: OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(tree, "", mount_point, "", flags)?)
}

/// Opens the symlink at the end of `path` itself. Fails if any earlier component is a symlink.
fn open_link(folder: BorrowedFd<'_>, path: &[u8]) -> io::Result<OwnedFd> {
    let link = open_path(folder, path, OFlags::NOFOLLOW)?;
    if !FileType::from_raw_mode(rustix::fs::fstat(&link)?.st_mode).is_symlink() {
        return Err(io::Error::other("it is no longer a symbolic link"));
    }
    Ok(link)
}

/// Opens an `O_PATH` handle. Fails if any component of `path` is a symlink.
pub(super) fn open_without_links(folder: BorrowedFd<'_>, path: &[u8]) -> io::Result<OwnedFd> {
    open_path(folder, path, OFlags::empty())
}

fn open_path(folder: BorrowedFd<'_>, path: &[u8], extra_flags: OFlags) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC | extra_flags;
    match rustix::fs::openat2(folder, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Err(Errno::LOOP) => Err(io::Error::other("the path passes through a symbolic link")),
        opened => Ok(opened?),
    }
}
