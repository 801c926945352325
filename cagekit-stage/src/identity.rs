//! Chooses who the sandbox is on the host.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use cagekit_core::{Error, Result};
use cagekit_guest::wire::plan::Ids;

use crate::errors::{MAP_MORE_IDS, NAME, host_error};

/// Ids that neither distributions nor container managers hand out.
const UNUSED: std::ops::Range<u32> = 0x7000_0000..0x7100_0000;
pub(crate) const NOBODY: u32 = 65_534;

/// The sandbox's ids on the host, and whether they are not the caller's.
///
/// An ordinary user has only its own. Root must not lend its own: even with no capability, uid 0
/// reads root's files, writes to `/proc/sys` and is exempt from `RLIMIT_NPROC`.
pub(crate) fn choose() -> Result<(Ids, bool)> {
    let caller = caller();
    let failed = |error| host_error("reading this process's ids", error);
    if caller.uid == 0
        && let Some(uid) = spare_id("/proc/self/uid_map").map_err(failed)?
        && let Some(gid) = spare_id("/proc/self/gid_map").map_err(failed)?
    {
        return Ok((Ids { uid, gid }, true));
    }
    // In a user namespace, root may be an ordinary user and an ordinary user may be root. The
    // kernel's own files belong to the real one.
    let real_root = fs::metadata("/proc/version").map_err(failed)?.uid();
    if real_root == caller.uid && real_root != NOBODY {
        return Err(Error::backend_unavailable(
            NAME,
            "the caller is root, in a user namespace with no other id to give the sandbox",
            MAP_MORE_IDS,
        ));
    }
    Ok((caller, false))
}

pub(crate) fn caller() -> Ids {
    Ids { uid: rustix::process::geteuid().as_raw(), gid: rustix::process::getegid().as_raw() }
}

/// Whether this user namespace has these ids. If that cannot be read, taking them on will tell.
pub(crate) fn is_mapped(ids: Ids) -> bool {
    let has = |map, id| !matches!(first_mapped(map, &[id]), Ok(None));
    has("/proc/self/uid_map", ids.uid) && has("/proc/self/gid_map", ids.gid)
}

/// Each sandbox gets an id of its own where possible, since some kernel quotas are kept by user.
fn spare_id(map: &str) -> io::Result<Option<u32>> {
    let random = UNUSED.start + RandomState::new().hash_one(map) as u32 % UNUSED.len() as u32;
    first_mapped(map, &[random, NOBODY - 1])
}

fn first_mapped(map: &str, ids: &[u32]) -> io::Result<Option<u32>> {
    let text = fs::read_to_string(map)?;
    let ranges = Vec::from_iter(text.lines().filter_map(|line| {
        let mut numbers = line.split_whitespace().map(str::parse::<u32>);
        let (first, count) = (numbers.next()?.ok()?, numbers.nth(1)?.ok()?);
        Some(first..first.saturating_add(count))
    }));
    Ok(ids.iter().copied().find(|id| ranges.iter().any(|range| range.contains(id))))
}
