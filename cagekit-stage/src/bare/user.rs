//! Chooses who a bare sandbox is. It needs mounts to be anyone but its files' owner.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cagekit_core::policy::{MountPurpose, ResolvedPolicy};
use cagekit_guest::wire::plan::Ids;
use rustix::thread::CapabilitySet;

use crate::identity::{self, NOBODY};

/// A bare sandbox's user.
#[derive(Debug, Clone, Copy)]
pub struct User {
    /// Its ids.
    pub ids: Ids,
    /// Whether it is not the caller.
    pub is_other: bool,
}

impl User {
    /// An ordinary user is itself. Root is the owner of the first writable grant, or else `nobody`,
    /// who has a name in `/etc/passwd`. It stays root only if it must.
    pub fn choose(policy: &ResolvedPolicy) -> Self {
        let caller = Self { ids: identity::caller(), is_other: false };
        if caller.ids.uid != 0 || !can_manage_another() {
            return caller;
        }
        let mounts = policy
            .mounts
            .iter()
            .filter(|mount| matches!(mount.purpose, MountPurpose::Asked | MountPurpose::Toolchain));
        let nobody = Self { ids: Ids { uid: NOBODY, gid: NOBODY }, is_other: true };
        let writable = mounts.clone().filter(|mount| !mount.readonly).map(|mount| &mount.source);
        let closed = mounts.map(|mount| &mount.source).filter(|source| !nobody.may(source, 0o4));
        let ids = match policy.workspace.iter().chain(writable).chain(closed).next() {
            Some(grant) => {
                grant.metadata().map_or(nobody.ids, |it| Ids { uid: it.uid(), gid: it.gid() })
            }
            None => nobody.ids,
        };
        match ids.uid != 0 && identity::is_mapped(ids) {
            true => Self { ids, is_other: true },
            false => caller,
        }
    }

    /// Whether the modes let it reach `path`, and give it the bits `wanted` of 0o7 there.
    pub(super) fn may(&self, path: &Path, wanted: u32) -> bool {
        let has = |path: &Path, wanted: u32| {
            path.metadata().is_ok_and(|found| {
                let (is_owner, is_member) =
                    (found.uid() == self.ids.uid, found.gid() == self.ids.gid);
                let shift = if is_owner { 6 } else { 3 * u32::from(is_member) };
                found.mode() >> shift & wanted == wanted
            })
        };
        has(path, wanted) && path.ancestors().skip(1).all(|folder| has(folder, 0o1))
    }
}

/// A container may have taken from root what it needs to start, kill and clean up after another.
fn can_manage_another() -> bool {
    let needed = CapabilitySet::SETUID
        | CapabilitySet::SETGID
        | CapabilitySet::CHOWN
        | CapabilitySet::KILL
        | CapabilitySet::DAC_OVERRIDE;
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(needed))
}
