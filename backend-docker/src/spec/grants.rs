//! Turns the workspace and the mounts into bind mounts that a sandbox can neither redirect nor
//! move.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use cagekit_core::host::{EntryKind, Folder};
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::text::shown;
use cagekit_core::{Error, Result};
use rustix::fs::{Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use crate::daemon::Daemon;
use crate::image::guest_layer;

/// A host path that is shown inside the sandbox.
#[derive(Debug, Clone)]
pub(crate) struct Grant {
    pub(crate) source: PathBuf,
    pub(crate) target: PathBuf,
    pub(crate) writable: bool,
    pub(crate) is_dir: bool,
}

/// The policy's grants, with the workspace first. Fails if the daemon could not mount them.
pub(crate) fn from_policy(daemon: &Daemon, policy: &ResolvedPolicy) -> Result<Vec<Grant>> {
    let workspace = policy.workspace.iter().map(|source| Grant {
        source: source.clone(),
        target: PathBuf::from(&policy.workdir),
        writable: true,
        is_dir: true,
    });
    let mounts = policy.mounts.iter().map(|mount| Grant {
        source: mount.source.clone(),
        target: PathBuf::from(&mount.target),
        writable: !mount.readonly,
        is_dir: mount.is_dir,
    });
    let grants: Vec<Grant> = workspace.chain(mounts).collect();

    if !grants.is_empty() && !daemon.is_local() {
        return Err(Error::config(
            format!("the daemon at {} is remote, and cannot see this host's files", daemon.address),
            "leave out `workspace` and `mounts` and copy files in with `files`, or use a local daemon",
        ));
    }
    for grant in &grants {
        if grant.source.to_str().is_none() {
            let cause = format!("Docker cannot mount {}, which is not UTF-8", shown(&grant.source));
            return Err(Error::config(cause, "rename it"));
        }
        if grant.target.starts_with(guest_layer::GUEST_PATH) {
            let cause = format!("the mount target {} is cagekit's own", shown(&grant.target));
            return Err(Error::config(cause, "choose another `target`"));
        }
    }
    Ok(grants)
}

/// The innermost grant that contains `target`, not counting a grant at `target` itself.
pub(crate) fn enclosing<'a>(grants: &'a [Grant], target: &Path) -> Option<&'a Grant> {
    let outer = grants.iter().filter(|grant| grant.target != target);
    let outer = outer.filter(|grant| target.starts_with(&grant.target));
    outer.max_by_key(|grant| grant.target.as_os_str().len())
}

/// Creates the mount points that lie inside host folders. Left to the daemon, they would be created
/// as root, and through any symlink on the way.
///
/// Returns the grants, followed by extra binds that keep the nested mounts in place.
pub(crate) fn prepare(grants: &[Grant], private_folders: &[&Path]) -> Result<Vec<Grant>> {
    let grant_targets = grants.iter().map(|grant| (&*grant.target, grant.is_dir));
    let private_targets = private_folders.iter().map(|&path| (path, true));

    let mut binds = grants.to_vec();
    for (target, is_dir) in grant_targets.chain(private_targets) {
        let Some(outer) = enclosing(grants, target) else { continue };
        // With a private folder in between, the mount point is on that tmpfs and not on the host.
        let is_between = |path: &&Path| {
            *path != target && path.starts_with(&outer.target) && target.starts_with(path)
        };
        if private_folders.iter().any(is_between) {
            continue;
        }

        let relative_path = target.strip_prefix(&outer.target).unwrap_or(target);
        make_mount_point(outer, relative_path, is_dir)
            .map_err(|error| mount_error(target, &error.to_string()))?;
        if !outer.writable {
            continue;
        }

        // By renaming a parent folder, the sandbox could put its own files at the target's path. A
        // mount point cannot be renamed, so bind each parent onto itself.
        for parent in relative_path.ancestors().skip(1) {
            let source = outer.source.join(parent);
            let target = outer.target.join(parent);
            if !binds.iter().any(|bind| bind.target == target) {
                binds.push(Grant { source, target, writable: true, is_dir: true });
            }
        }
    }
    Ok(binds)
}

/// The metadata of a grant's source. Fails if a symlink has been put in its path since the policy
/// was resolved.
pub(crate) fn metadata_without_symlinks(source: &Path) -> io::Result<std::fs::Metadata> {
    if source.parent().is_none() {
        return Folder::open(source)?.metadata();
    }
    let (folder, name) = Folder::open_parent(source)?;
    if folder.kind_of(name)? == Some(EntryKind::File) {
        folder.file(name)?.metadata()
    } else {
        folder.folder(Path::new(name))?.metadata()
    }
}

/// Creates whatever is missing of `relative_path` inside the grant `outer`. It follows no symlink,
/// because an earlier sandbox may have planted one.
fn make_mount_point(outer: &Grant, relative_path: &Path, is_dir: bool) -> io::Result<()> {
    let mut folder = Folder::open(&outer.source)?;
    let mut names = relative_path.iter().peekable();
    while let Some(name) = names.next() {
        let is_last = names.peek().is_none();
        let wants_folder = is_dir || !is_last;
        match folder.kind_of(name)? {
            Some(EntryKind::Link) => {
                return Err(io::Error::other("the path passes through a symbolic link"));
            }
            Some(EntryKind::Folder) if !wants_folder => return Err(Errno::ISDIR.into()),
            Some(kind) if wants_folder && kind != EntryKind::Folder => {
                return Err(Errno::NOTDIR.into());
            }
            Some(_) => {}
            None if outer.writable => match create_entry(&folder, name, wants_folder) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(errno) => return Err(errno.into()),
            },
            None => return Err(Errno::NOENT.into()),
        }
        if !is_last {
            folder = folder.folder(Path::new(name))?;
        }
    }
    Ok(())
}

/// Creates an empty file or folder. If the caller is root, the new entry gets its parent's owner.
fn create_entry(folder: &Folder, name: &OsStr, is_dir: bool) -> rustix::io::Result<()> {
    let flags = OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let created = if is_dir {
        rustix::fs::mkdirat(folder, name, Mode::from_raw_mode(0o755))?;
        rustix::fs::openat(folder, name, flags | OFlags::DIRECTORY, Mode::empty())?
    } else {
        let flags = flags | OFlags::CREATE | OFlags::EXCL;
        rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(0o644))?
    };

    if !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    // A root caller's sandbox runs as the folder's owner, and must be able to write beside the
    // mount.
    let owner = rustix::fs::fstat(folder)?;
    rustix::fs::fchown(
        created,
        Some(Uid::from_raw(owner.st_uid)),
        Some(Gid::from_raw(owner.st_gid)),
    )
}

pub(crate) fn mount_error(path: &Path, reason: &str) -> Error {
    Error::config(format!("cannot mount {}: {reason}", shown(path)), MOUNT_CURE)
}

pub(crate) const MOUNT_CURE: &str = "use a source that the daemon can reach, and a target that has \
    no link or file on its way and is not a new name inside a read-only mount";
