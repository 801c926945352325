//! Lets the workspace and the mounts in.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MoveMountFlags, OpenTreeFlags};

use super::{During, Result, identity};
use crate::sys::boundary::MountChange;
use crate::wire::plan::{Grant, Ids, Plan, Step};

/// A detached copy of each grant's mounts, in the plan's order.
pub(super) fn open_all(plan: &Plan) -> Result<Vec<OwnedFd>> {
    let mut translations = Translations { sandbox: plan.outside, made: Vec::new() };
    let open_one = |grant: &Grant| {
        let source = String::from_utf8_lossy(&grant.source);
        let tree = open(grant).during(Step::Grant, &source)?;
        if plan.privileged {
            let mapped = translations.apply(tree.as_fd());
            // Unmapped, the sandbox is a stranger to the files. For reading that is only less.
            if grant.writable {
                mapped.during(Step::IdMap, &source)?;
            }
        }
        Ok(tree)
    };
    plan.grants.iter().map(open_one).collect()
}

fn open(grant: &Grant) -> io::Result<OwnedFd> {
    // The host resolved the path. A link in it now was put there since, perhaps by a sandbox.
    let source = if grant.is_link {
        open_link(CWD, grant.source.as_slice())?
    } else {
        open_without_links(CWD, grant.source.as_slice())?
    };
    let tree = clone_tree(source.as_fd())?;
    let mut set = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    set.set(MountAttrFlags::MOUNT_ATTR_RDONLY, !grant.writable);
    // A copy of a shared mount would otherwise pass later mounts to and from the host.
    MountChange { set: set.bits().into(), propagation: libc::MS_PRIVATE, ..Default::default() }
        .apply_to_tree(tree.as_fd())?;
    Ok(tree)
}

/// One user namespace for each owner among the grants.
struct Translations {
    sandbox: Ids,
    made: Vec<(Ids, OwnedFd)>,
}

impl Translations {
    /// Makes the files of the tree's owner the sandbox's, and the sandbox's new files the owner's.
    fn apply(&mut self, tree: BorrowedFd<'_>) -> io::Result<()> {
        let stat = rustix::fs::fstat(tree)?;
        let owner = Ids { uid: stat.st_uid, gid: stat.st_gid };
        let user_namespace = match self.made.iter().find(|(known, _)| *known == owner) {
            Some((_, namespace)) => namespace.as_raw_fd(),
            None => {
                let namespace = identity::translation(owner, self.sandbox)?;
                self.made.push_mut((owner, namespace)).1.as_raw_fd()
            }
        };
        let set = MountAttrFlags::MOUNT_ATTR_IDMAP.bits().into();
        let change =
            MountChange { set, user_namespace: user_namespace as u64, ..Default::default() };
        // A mount below the top that cannot be mapped should not cost the whole grant.
        change.apply_to_tree(tree).or_else(|_| change.apply(tree))
    }
}

/// Mounts `tree` at its target below `root`, making the mount point if need be.
///
/// No link is followed on the way: in a host workspace, an earlier sandbox may have planted one.
pub(super) fn attach(root: BorrowedFd<'_>, tree: BorrowedFd<'_>, grant: &Grant) -> io::Result<()> {
    let is_file = !FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode).is_dir();
    let mut place = root.try_clone_to_owned()?;
    let mut names = grant.target.split('/').filter(|name| !name.is_empty()).peekable();
    while let Some(name) = names.next() {
        if grant.is_link && names.peek().is_none() {
            return mount_on(tree, open_link(place.as_fd(), name.as_bytes())?);
        }
        let made = if is_file && names.peek().is_none() {
            rustix::fs::mknodat(&place, name, FileType::RegularFile, Mode::from_raw_mode(0o644), 0)
        } else {
            rustix::fs::mkdirat(&place, name, Mode::from_raw_mode(0o755))
        };
        if made != Err(Errno::EXIST) {
            made?;
        }
        let mut next = open_without_links(place.as_fd(), name.as_bytes())?;
        // Renaming a folder on the way would let the sandbox put files of its own at the target.
        // A mount point cannot be renamed.
        if names.peek().is_some() && can_be_renamed(root, next.as_fd())? {
            mount_on(clone_tree(next.as_fd())?.as_fd(), next)?;
            next = open_without_links(place.as_fd(), name.as_bytes())?;
        }
        place = next;
    }
    mount_on(tree, place)
}

fn can_be_renamed(root: BorrowedFd<'_>, folder: BorrowedFd<'_>) -> io::Result<bool> {
    let stat = |fd| rustix::fs::statx(fd, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID);
    let (root, folder) = (stat(root)?, stat(folder)?);
    Ok(folder.stx_mnt_id != root.stx_mnt_id
        && !folder.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

fn clone_tree(top: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(rustix::mount::open_tree(top, "", flags)?)
}

fn mount_on(tree: BorrowedFd<'_>, place: OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(tree, "", place, "", flags)?)
}

/// Opens the link at the end of a path that has no other.
fn open_link(folder: BorrowedFd<'_>, path: &[u8]) -> io::Result<OwnedFd> {
    let link = open_path(folder, path, OFlags::NOFOLLOW)?;
    if !FileType::from_raw_mode(rustix::fs::fstat(&link)?.st_mode).is_symlink() {
        return Err(io::Error::other("it is no longer a symbolic link"));
    }
    Ok(link)
}

pub(super) fn open_without_links(folder: BorrowedFd<'_>, path: &[u8]) -> io::Result<OwnedFd> {
    open_path(folder, path, OFlags::empty())
}

fn open_path(folder: BorrowedFd<'_>, path: &[u8], more: OFlags) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC | more;
    match rustix::fs::openat2(folder, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Err(Errno::LOOP) => Err(io::Error::other("the path passes through a symbolic link")),
        opened => Ok(opened?),
    }
}
