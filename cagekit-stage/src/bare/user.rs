//! Chooses the user that a bare sandbox runs as.
//!
//! Bare mode has no id-mapped mounts, so a sandbox that is to own a grant's files must run as their
//! real owner.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cagekit_core::policy::{MountPurpose, ResolvedPolicy};
use cagekit_guest::wire::plan::Ids;
use rustix::thread::CapabilitySet;

use crate::identity::{self, HostUser, NOBODY};

// Permission bits, as they are for "others".
const READ: u32 = 0o4;
pub(super) const SEARCH: u32 = 0o1;

const NOBODY_IDS: Ids = Ids { uid: NOBODY, gid: NOBODY };

/// Chooses the user of a bare sandbox.
///
/// An ordinary caller's sandbox runs as the caller. A root caller's runs as the owner of the first
/// writable grant, or of the first grant that `nobody` cannot read. If there is no such grant it
/// runs as `nobody`, who has a name in `/etc/passwd`. It runs as root only if there is no other
/// choice.
pub fn choose_user(policy: &ResolvedPolicy) -> HostUser {
    let caller = HostUser::caller();
    if caller.ids.uid != 0 || !can_manage_other_users() {
        return caller;
    }

    let ids = match grant_that_needs_its_owner(policy).map(|grant| grant.metadata()) {
        Some(Ok(metadata)) => Ids { uid: metadata.uid(), gid: metadata.gid() },
        Some(Err(_)) | None => NOBODY_IDS,
    };
    if ids.uid != 0 && identity::is_mapped(ids) { HostUser::other(ids) } else { caller }
}

fn grant_that_needs_its_owner(policy: &ResolvedPolicy) -> Option<&PathBuf> {
    if let Some(workspace) = &policy.workspace {
        return Some(workspace);
    }
    // A tool that nobody asked for is no reason to run as its owner, who may be root.
    let mut mounts = policy.mounts.iter().filter(|mount| {
        matches!(mount.purpose, MountPurpose::Asked | MountPurpose::Home | MountPurpose::Toolchain)
            && !policy.toolchain_extras.optional_mounts.contains(&mount.target)
    });
    if let Some(writable) = mounts.clone().find(|mount| !mount.readonly) {
        return Some(&writable.source);
    }
    let unreadable = mounts.find(|mount| !can_access(NOBODY_IDS, &mount.source, READ))?;
    Some(&unreadable.source)
}

/// Whether a bare sandbox's user may look up names in a folder that the caller can list.
pub fn can_search(user: &HostUser, folder: &Path) -> bool {
    !user.differs_from_caller || mode_allows(user.ids, folder, SEARCH)
}

/// Whether the file modes let a user reach `path`, and give that user the `permissions` on it.
pub(super) fn can_access(user: Ids, path: &Path, permissions: u32) -> bool {
    mode_allows(user, path, permissions)
        && path.ancestors().skip(1).all(|folder| mode_allows(user, folder, SEARCH))
}

fn mode_allows(user: Ids, path: &Path, permissions: u32) -> bool {
    let Ok(metadata) = path.metadata() else { return false };
    let granted = if metadata.uid() == user.uid {
        metadata.mode() >> 6
    } else if metadata.gid() == user.gid {
        metadata.mode() >> 3
    } else {
        metadata.mode()
    };
    granted & permissions == permissions
}

/// Whether this process has the capabilities to start another user's processes, kill them and
/// remove their files. A container may have taken those away from root.
fn can_manage_other_users() -> bool {
    let needed = CapabilitySet::SETUID
        | CapabilitySet::SETGID
        | CapabilitySet::CHOWN
        | CapabilitySet::KILL
        | CapabilitySet::DAC_OVERRIDE;
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(needed))
}
