//! Counts the files below a folder that hostile code can write to.
//!
//! The walk uses no paths and follows no symlink, so neither depth nor a link can mislead it. It
//! holds a bounded number of descriptors, and a few bytes for each level.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};

use super::{BLOCK_BYTES, MIN_ENTRY_BYTES};
use crate::erase::{mode_of_handle, set_mode_of_handle};

/// The folders down to this depth stay open. A deeper one is opened again through `..`.
const MAX_OPEN_FOLDERS: usize = 64;

/// How many entries are counted between two questions whether to go on.
pub(super) const ENTRIES_PER_BATCH: u64 = 1024;

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// The sum of some files.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    /// What counts against the limit.
    pub(super) bytes: u64,
    /// What the files take on the disk, which is less for an empty one.
    pub(super) stored_bytes: u64,
    pub(super) entries: u64,
    /// Whether a folder could not be read.
    pub(super) has_gaps: bool,
}

impl Tally {
    pub(super) fn add(&mut self, stat: &Stat) {
        // Each hard link counts for its share of the file.
        let is_folder = FileType::from_raw_mode(stat.st_mode).is_dir();
        let links = if is_folder { 1 } else { stat.st_nlink.max(1) };
        #[allow(clippy::useless_conversion, reason = "the type depends on the architecture")]
        let stored = (stat.st_blocks as u64).saturating_mul(BLOCK_BYTES) / u64::from(links);
        self.bytes = self.bytes.saturating_add(stored.max(MIN_ENTRY_BYTES));
        self.stored_bytes = self.stored_bytes.saturating_add(stored);
        self.entries += 1;
    }
}

/// What to do with a folder whose mode keeps this process out.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LockedFolders {
    Skip,
    /// Change the mode, and restore it afterwards. The sandbox should not run meanwhile.
    Unlock,
}

/// A folder that is being read.
struct Level {
    /// `None` while the walk is below a folder that is too deep to stay open.
    entries: Option<Dir>,
    inode: u64,
    /// Where to go on reading.
    offset: i64,
    /// The mode to restore, if the folder has been unlocked.
    locked_mode: Option<Mode>,
}

/// Counts everything below `top`. The walk ends early, with a gap, once `should_go_on` says no.
pub(super) fn walk(
    top: BorrowedFd<'_>,
    locked_folders: LockedFolders,
    should_go_on: impl FnMut() -> bool,
) -> Tally {
    let mut tally = Tally::default();
    walk_chosen(&mut tally, top, locked_folders, should_go_on, |_, _, _| Choice::Count);
    tally
}

/// The size of a folder that a sandbox writes to.
#[derive(Debug, Clone, Copy)]
pub struct FolderSize {
    /// What its files take on the disk. Each counts for at least one block.
    pub bytes: u64,
    /// Whether a folder in it could not be read, so that it may be larger.
    pub has_gaps: bool,
}

/// Measures a folder from outside its sandbox. Set `is_still` only while nothing in the sandbox runs:
/// a folder whose mode keeps this process out is then opened for a moment.
pub fn measure_folder(top: BorrowedFd<'_>, is_still: bool) -> FolderSize {
    let locked_folders = if is_still { LockedFolders::Unlock } else { LockedFolders::Skip };
    let tally = walk(top, locked_folders, || true);
    FolderSize { bytes: tally.bytes, has_gaps: tally.has_gaps }
}

/// What a walk does with an entry.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    Count,
    /// Count what is in the folder, but not the folder itself.
    OnlyEnter,
    Skip,
}

/// Like [`walk`], and adds to `tally`. `choose` is given each entry's folder, name and status.
pub(super) fn walk_chosen(
    tally: &mut Tally,
    top: BorrowedFd<'_>,
    locked_folders: LockedFolders,
    mut should_go_on: impl FnMut() -> bool,
    choose: impl Fn(BorrowedFd<'_>, &CStr, &Stat) -> Choice,
) {
    let mut visited: u64 = 0;
    let mut levels = Vec::new();
    match enter(top, c".", locked_folders) {
        Ok(level) => levels.push(level),
        Err(_) => tally.has_gaps = true,
    }

    let mut is_cut_short = false;
    while let Some(level) = levels.last_mut() {
        let entry = if is_cut_short { None } else { level.entries.as_mut().and_then(Dir::read) };
        let (Some(Ok(entry)), Some(Ok(folder))) = (&entry, level.entries.as_ref().map(Dir::fd))
        else {
            tally.has_gaps |= is_cut_short || entry.is_some() || level.entries.is_none();
            leave(&mut levels);
            continue;
        };
        level.offset = entry.offset();
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }

        let mut child = None;
        let counted =
            rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).and_then(|stat| {
                let choice = choose(folder, name, &stat);
                if choice == Choice::Count {
                    tally.add(&stat);
                }
                if choice != Choice::Skip && FileType::from_raw_mode(stat.st_mode).is_dir() {
                    child = Some(enter(folder, name, locked_folders)?);
                }
                Ok(())
            });
        // An entry that has just been removed or replaced is no gap.
        tally.has_gaps |= !matches!(counted, Ok(()) | Err(Errno::NOENT | Errno::NOTDIR));
        if let Some(child) = child {
            if let Some(parent) = levels.get_mut(MAX_OPEN_FOLDERS..).and_then(<[_]>::last_mut) {
                parent.entries = None;
            }
            levels.push(child);
        }
        visited += 1;
        is_cut_short = visited.is_multiple_of(ENTRIES_PER_BATCH) && !should_go_on();
    }
}

fn enter(parent: BorrowedFd<'_>, name: &CStr, locked_folders: LockedFolders) -> Result<Level> {
    let handle = rustix::fs::openat(parent, name, FOLDER | OFlags::PATH, Mode::empty())?;
    // Looking up `.` needs the right to search the folder, and opening it the right to read it.
    let open = || rustix::fs::openat(&handle, c".", FOLDER, Mode::empty());
    let mut locked_mode = None;
    let folder = match open() {
        Err(Errno::ACCESS) if locked_folders == LockedFolders::Unlock => {
            let mode = mode_of_handle(&handle)?;
            set_mode_of_handle(&handle, mode | Mode::RUSR | Mode::XUSR)?;
            locked_mode = Some(mode);
            open()?
        }
        opened => opened?,
    };
    let inode = rustix::fs::fstat(&folder)?.st_ino;
    Ok(Level { entries: Some(Dir::new(folder)?), inode, offset: 0, locked_mode })
}

/// Ends the deepest level, and opens its parent again if that was closed.
fn leave(levels: &mut Vec<Level>) {
    let Some(level) = levels.pop() else { return };
    let Some(Ok(folder)) = level.entries.as_ref().map(Dir::fd) else { return };
    if let Some(parent) = levels.last_mut()
        && parent.entries.is_none()
    {
        parent.entries = reopen_parent(folder, parent).ok();
    }
    if let Some(mode) = level.locked_mode {
        let _ = rustix::fs::fchmod(folder, mode);
    }
}

fn reopen_parent(child: BorrowedFd<'_>, parent: &Level) -> Result<Dir> {
    let folder: OwnedFd = rustix::fs::openat(child, c"..", FOLDER, Mode::empty())?;
    // If the child has been moved, `..` is another folder, perhaps one of the host's.
    if rustix::fs::fstat(folder.as_fd())?.st_ino != parent.inode {
        return Err(Errno::STALE);
    }
    let mut entries = Dir::new(folder)?;
    entries.seek(parent.offset)?;
    Ok(entries)
}
