//! What a search has listed, so that a second search need not list the folders that are unchanged.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use crate::host::Entry;

/// About the most that is kept of paths and names. Further folders are listed twice.
const MAX_BYTES: usize = 16 << 20;

/// For each real path of a folder, the names in it that a search did anything with.
#[derive(Debug, Default)]
pub(in crate::policy) struct Listings {
    by_folder: HashMap<PathBuf, (Stamp, Vec<Entry>)>,
    bytes: usize,
}

/// It changes whenever a name in the folder does, and no program can set it back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    device: u64,
    inode: u64,
    changed: Duration,
}

impl Stamp {
    /// There is none for a folder that has only just changed, since a file system's clock ticks, and
    /// a second change within the same tick would not show.
    pub(super) fn of(folder: &Metadata) -> Option<Self> {
        let nanoseconds = u32::try_from(folder.ctime_nsec()).ok()?;
        let changed = Duration::new(folder.ctime().try_into().ok()?, nanoseconds);
        let longest_tick = Duration::from_millis(if nanoseconds == 0 { 2000 } else { 50 });
        let age = UNIX_EPOCH.elapsed().ok()?.checked_sub(changed)?;
        (age > longest_tick).then_some(Self { device: folder.dev(), inode: folder.ino(), changed })
    }
}

impl Listings {
    pub(super) fn insert(&mut self, folder: PathBuf, stamp: Stamp, entries: Vec<Entry>) {
        self.bytes += folder.as_os_str().len();
        self.bytes += entries.iter().map(|entry| entry.name.len()).sum::<usize>();
        if self.bytes <= MAX_BYTES {
            self.by_folder.insert(folder, (stamp, entries));
        }
    }

    /// The names that were kept of a folder, if it has not changed since.
    pub(super) fn get(&self, folder: &Path, now: Stamp) -> Option<&[Entry]> {
        let (stamp, entries) = self.by_folder.get(folder)?;
        (*stamp == now).then_some(entries)
    }
}
