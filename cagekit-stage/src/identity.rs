//! Chooses who the sandbox is on the host.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use cagekit_core::{Error, Result};
use cagekit_guest::wire::plan::Ids;

use crate::errors::{NAME, host_error};

/// Ids that neither distributions nor container managers hand out.
const UNUSED: std::ops::Range<u32> = 0x7000_0000..0x7100_0000;
const NOBODY: u32 = 65_534;

/// The sandbox's ids on the host, and whether they are not the caller's.
///
/// An ordinary user has only its own. Root must not lend its own: even with no capability, uid 0
/// reads root's files, writes to `/proc/sys` and is exempt from `RLIMIT_NPROC`.
pub(crate) fn choose() -> Result<(Ids, bool)> {
    let caller =
        Ids { uid: rustix::process::geteuid().as_raw(), gid: rustix::process::getegid().as_raw() };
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
            "map a range of ids into that namespace, or run as an ordinary user",
        ));
    }
    Ok((caller, false))
}

/// Each sandbox gets an id of its own where possible, since some kernel quotas are kept by user.
fn spare_id(map: &str) -> io::Result<Option<u32>> {
    let text = fs::read_to_string(map)?;
    let ranges = Vec::from_iter(text.lines().filter_map(|line| {
        let mut numbers = line.split_whitespace().map(str::parse::<u32>);
        let (first, count) = (numbers.next()?.ok()?, numbers.nth(1)?.ok()?);
        Some(first..first.saturating_add(count))
    }));
    let random = UNUSED.start + RandomState::new().hash_one(map) as u32 % UNUSED.len() as u32;
    Ok([random, NOBODY - 1].into_iter().find(|id| ranges.iter().any(|range| range.contains(id))))
}
