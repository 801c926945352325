//! Tells which entries of root's writable system are no longer the image's.
//!
//! The kernel sets an entry's `ctime` at every change, and no command can set it back. So an entry
//! has changed if its `ctime` is not before the guest's start. That needs no help from the backend,
//! and has one gap: a renamed folder takes its entries along without touching them.
//!
//! - A *plain overlay* copies a folder's entries before it renames the folder, or refuses to. It also
//!   copies every folder above a changed entry, so a walk need not enter an old folder.
//! - On any other file system, the guest notes at its start where each folder is.
//!
//! Docker mounts a private *volume* on each of an image's `VOLUME`s. It is a part of the system all the
//! same, and everything in it counts as changed. A shared workspace is such a volume too.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;
use std::time::{Instant, UNIX_EPOCH};

use rustix::fs::{AtFlags, CWD, Dir, FileType, MemfdFlags, Mode, OFlags, Stat, StatxFlags, statx};
use rustix::io::{Errno, Result};

use super::mounts::{Mount, read_mounts};
use crate::serve::shared_workspace;
use crate::wire::{RootIds, Setup};

const NANOSECONDS_PER_SECOND: i128 = 1_000_000_000;

/// A smaller step of the clock cannot be told from the time between two readings. It does no harm,
/// because the first command comes later than that.
const MIN_CLOCK_STEP_NANOSECONDS: i128 = 1_000_000;

static SYSTEM: OnceLock<System> = OnceLock::new();

/// What the guest noted about the writable system at its start.
pub(in crate::serve) struct System {
    /// Whether the sandbox has more users than root.
    pub(in crate::serve) has_owners: bool,
    /// The key with which the seccomp filter lets the guest give a folder the set-gid bit.
    pub(in crate::serve) filter_key: u64,
    has_own_kernel: bool,
    /// The time of the start, in nanoseconds, by the coarse clock that file systems use.
    started_at: i128,
    /// A moment of the start, and what the wall clock showed then.
    clock_reading: (Instant, i128),
    /// A hash of each folder's path and inode. A plain overlay needs none.
    folder_places: Option<HashSet<u64>>,
    /// The volumes' paths, with no leading slash.
    volumes: Vec<Vec<u8>>,
}

/// Notes the state of the writable system. Everything that happens to it afterwards is a change.
pub(in crate::serve) fn remember_start(setup: &Setup, ids: RootIds) -> Result<()> {
    let mounts = read_mounts()?;
    let root_mount = mounts.iter().rfind(|mount| mount.path.is_empty());
    let is_plain = root_mount.is_some_and(|mount| is_plain_overlay(mount, setup));
    let folder_places = if is_plain { None } else { Some(find_folder_places(&mounts)?) };

    let volumes = mounts
        .iter()
        .filter(|mount| is_volume(mount) || shared_workspace::is_mount(mount.id))
        .map(|mount| mount.path.clone());

    let started_at = file_clock()?;
    let now = Instant::now();
    SYSTEM.get_or_init(|| System {
        has_owners: ids == RootIds::Range,
        filter_key: setup.mark_key,
        has_own_kernel: setup.limits.has_own_kernel,
        started_at,
        clock_reading: (now, wall_clock_at(now)),
        folder_places,
        volumes: volumes.collect(),
    });
    Ok(())
}

/// Returns `None` unless the sandbox's user is root.
pub(in crate::serve) fn get() -> Option<&'static System> {
    SYSTEM.get()
}

/// Whether an open folder is on root's writable system, and so is not one of the host's.
pub(in crate::serve) fn holds(folder: BorrowedFd<'_>) -> bool {
    if get().is_none() {
        return false;
    }
    let (Ok(own), Ok(top)) = (
        statx(folder, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID),
        statx(CWD, "/", AtFlags::empty(), StatxFlags::MNT_ID),
    ) else {
        return false;
    };
    if StatxFlags::from_bits_retain(own.stx_mask).contains(StatxFlags::MNT_ID) {
        return own.stx_mnt_id == top.stx_mnt_id || shared_workspace::is_mount(own.stx_mnt_id);
    }
    // gVisor gives no mount's id, but each of its mounts has a device of its own.
    get().is_some_and(|system| system.has_own_kernel)
        && (own.stx_dev_major, own.stx_dev_minor) == (top.stx_dev_major, top.stx_dev_minor)
}

impl System {
    /// The paths of the mounts that are no part of the system, with no leading slash.
    pub(in crate::serve) fn mount_points(&self) -> Result<Vec<Vec<u8>>> {
        let paths = read_mounts()?.into_iter().map(|mount| mount.path);
        Ok(paths.filter(|path| !path.is_empty() && !self.volumes.contains(path)).collect())
    }

    pub(in crate::serve) fn volumes(&self) -> &[Vec<u8>] {
        &self.volumes
    }

    /// The earliest `ctime` that a changed entry can have, in nanoseconds. It is earlier than the
    /// start if the clock has since been set back.
    pub(in crate::serve) fn earliest_change(&self) -> i128 {
        let (instant, shown) = self.clock_reading;
        let step_back = shown - wall_clock_at(instant);
        if step_back > MIN_CLOCK_STEP_NANOSECONDS {
            self.started_at - step_back
        } else {
            self.started_at
        }
    }

    /// Whether a folder that has not changed can have nothing below it that has.
    pub(in crate::serve) fn is_plain_overlay(&self) -> bool {
        self.folder_places.is_none()
    }

    /// Whether the old entries of this folder, if it has any, are where the image has them.
    pub(in crate::serve) fn is_folder_in_place(&self, path: &[u8], folder: &Dir) -> Result<bool> {
        match &self.folder_places {
            Some(places) => Ok(places.contains(&place(path, &folder.stat()?))),
            None => Ok(true),
        }
    }
}

/// An entry's `ctime`, in nanoseconds. A file system that keeps only seconds rounds down, so such a
/// time counts as the end of its second.
pub(in crate::serve) fn change_time(stat: &Stat) -> i128 {
    let nanoseconds = match stat.st_ctime_nsec {
        0 => NANOSECONDS_PER_SECOND - 1,
        nanoseconds => i128::from(nanoseconds),
    };
    i128::from(stat.st_ctime) * NANOSECONDS_PER_SECOND + nanoseconds
}

/// The time that a file made now gets, in nanoseconds. It lags behind the usual clock.
fn file_clock() -> Result<i128> {
    let stat = rustix::fs::fstat(rustix::fs::memfd_create("clock", MemfdFlags::CLOEXEC)?)?;
    Ok(i128::from(stat.st_ctime) * NANOSECONDS_PER_SECOND + i128::from(stat.st_ctime_nsec))
}

/// What the wall clock, as it is set now, would have shown at `instant`, in nanoseconds. The best of a
/// few readings counts, because the guest may lose the processor between the two clocks.
fn wall_clock_at(instant: Instant) -> i128 {
    let read = || {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        now.saturating_sub(instant.elapsed()).as_nanos() as i128
    };
    read().max(read()).max(read())
}

/// Docker keeps a volume that has no name in the folder `ID/_data`.
fn is_volume(mount: &Mount) -> bool {
    const ID_LENGTH: usize = 64;
    let is_id = |name: &[u8]| name.len() == ID_LENGTH && name.iter().all(u8::is_ascii_hexdigit);
    let mut names = mount.source.rsplit(|&byte| byte == b'/');
    names.next() == Some(b"_data") && names.next().is_some_and(is_id)
}

fn is_plain_overlay(mount: &Mount, setup: &Setup) -> bool {
    // With `userxattr`, Linux cannot record that a folder was renamed.
    let has_user_attributes =
        mount.super_options.split(|&byte| byte == b',').any(|o| o == b"userxattr");
    mount.file_system_type == b"overlay"
        && (setup.limits.has_own_kernel || has_user_attributes || refuses_to_rename_folders())
}

/// Asks the overlay to rename one of the image's folders onto a folder that has entries. That always
/// fails, but the error shows whether the overlay would rename such a folder at all.
fn refuses_to_rename_folders() -> bool {
    let is_folder = |path| std::fs::symlink_metadata(path).is_ok_and(|found| found.is_dir());
    is_folder("/usr")
        && is_folder("/etc")
        && crate::readable_entries("/etc").next().is_some()
        && rustix::fs::rename("/usr", "/etc") == Err(Errno::XDEV)
}

fn place(path: &[u8], folder: &Stat) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((path, folder.st_ino))
}

/// Walks the system's folders. One that cannot be read is left out, and so counts as moved.
fn find_folder_places(mounts: &[Mount]) -> Result<HashSet<u64>> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let absolute = |path: &[u8]| [b"/", path].concat();
    let mut places = HashSet::new();
    let mut pending = vec![Vec::new()];
    while let Some(path) = pending.pop() {
        let Ok(folder) = rustix::fs::open(absolute(&path), flags, Mode::empty()) else { continue };
        let mut entries = Dir::new(folder)?;
        places.insert(place(&path, &entries.stat()?));

        while let Some(Ok(entry)) = entries.read() {
            let name = entry.file_name().to_bytes();
            let child =
                if path.is_empty() { name.to_vec() } else { [&path, &b"/"[..], name].concat() };
            let is_folder = match entry.file_type() {
                FileType::Unknown => rustix::fs::lstat(absolute(&child))
                    .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir()),
                file_type => file_type.is_dir(),
            };
            let is_own_folder = is_folder && name != b"." && name != b"..";
            if is_own_folder && !mounts.iter().any(|mount| mount.path == child) {
                pending.push(child);
            }
        }
    }
    Ok(places)
}
