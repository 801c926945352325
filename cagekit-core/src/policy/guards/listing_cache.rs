//! Caches the folder listings of a search, so that a second search need not list unchanged folders
//! again.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use crate::host::Entry;

/// The approximate limit on the cached paths and names. Folders beyond it are listed again.
const MAX_BYTES: usize = 16 << 20;
/// The longest clock tick of a file system whose timestamps are whole seconds.
const COARSE_TICK: Duration = Duration::from_secs(2);
/// The longest clock tick of any other file system.
const FINE_TICK: Duration = Duration::from_millis(50);

/// For each folder, by its real path, the entries that mattered to the search.
#[derive(Debug, Default)]
pub(in crate::policy) struct ListingCache {
    by_folder: HashMap<PathBuf, (FolderStamp, Vec<Entry>)>,
    bytes: usize,
}

/// Identifies one state of a folder. The stamp changes whenever an entry is added, removed or
/// renamed. It uses the ctime, which no program can set back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct FolderStamp {
    device: u64,
    inode: u64,
    ctime: Duration,
}

impl FolderStamp {
    /// Returns `None` for a folder that has only just changed. A file system's clock moves in
    /// ticks, so a second change within the same tick would leave the stamp the same.
    pub(super) fn of(folder: &Metadata) -> Option<Self> {
        let nanoseconds = u32::try_from(folder.ctime_nsec()).ok()?;
        let ctime = Duration::new(folder.ctime().try_into().ok()?, nanoseconds);
        let longest_tick = if nanoseconds == 0 { COARSE_TICK } else { FINE_TICK };
        let age = UNIX_EPOCH.elapsed().ok()?.checked_sub(ctime)?;
        if age <= longest_tick {
            return None;
        }
        Some(Self { device: folder.dev(), inode: folder.ino(), ctime })
    }
}

impl ListingCache {
    pub(super) fn insert(&mut self, folder: PathBuf, stamp: FolderStamp, entries: Vec<Entry>) {
        self.bytes += folder.as_os_str().len();
        self.bytes += entries.iter().map(|entry| entry.name.len()).sum::<usize>();
        if self.bytes <= MAX_BYTES {
            self.by_folder.insert(folder, (stamp, entries));
        }
    }

    /// Returns a folder's cached entries, if the folder has not changed since.
    pub(super) fn get(&self, folder: &Path, current: FolderStamp) -> Option<&[Entry]> {
        let (stamp, entries) = self.by_folder.get(folder)?;
        (*stamp == current).then_some(entries)
    }
}
