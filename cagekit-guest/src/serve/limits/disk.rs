//! Stands in for a capped tmpfs, where the private folder lies on the host's disk.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// What an entry costs at least, so that empty files count too.
const ENTRY_BYTES: u64 = 4096;

/// A folder that took no longer than this to walk is walked often.
const QUICK_WALK: Duration = Duration::from_millis(2);

/// One with no more entries than this is walked after every command.
const FEW_ENTRIES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Moment {
    BeforeCall,
    DuringCommand,
    AfterCommand,
}

pub(super) struct DiskWatch {
    folder: PathBuf,
    limit: u64,
    measured: u64,
    entries: usize,
    /// When it was measured, and how long that took.
    last_walk: (Instant, Duration),
    /// What the whole file system held at the last look.
    level: u64,
    /// By how much that has moved since the walk, up or down: others free space too.
    churn: u64,
}

impl DiskWatch {
    pub(super) fn new(folder: PathBuf, limit: u64) -> Self {
        let last_walk = (Instant::now(), Duration::ZERO);
        Self { folder, limit, measured: 0, entries: 0, last_walk, level: 0, churn: 0 }
    }

    /// Whether the folder has grown, and is over the limit. One that only stays over is left alone,
    /// so that a command can free it.
    pub(super) fn has_overflowed(&mut self, moment: Moment) -> bool {
        let (level, began, (walked_at, took)) = (self.level(), Instant::now(), self.last_walk);
        self.churn = self.churn.saturating_add(level.abs_diff(self.level));
        self.level = level;
        let could_be_over = self.measured.saturating_add(self.churn) > self.limit;
        let is_due = match could_be_over {
            true => moment != Moment::DuringCommand || began > walked_at + took * 10,
            false if moment == Moment::AfterCommand && self.entries <= FEW_ENTRIES => true,
            false => took < QUICK_WALK && began > walked_at + took * 100,
        };
        if !is_due {
            return false;
        }
        let size = self.measure();
        (self.churn, self.last_walk) = (0, (began, began.elapsed()));
        size > self.limit.max(std::mem::replace(&mut self.measured, size))
    }

    pub(super) fn is_over(&self) -> bool {
        self.measured > self.limit
    }

    fn level(&self) -> u64 {
        rustix::fs::statvfs(&self.folder).map_or(0, |disk| {
            let blocks = disk.f_blocks.saturating_sub(disk.f_bfree).saturating_mul(disk.f_frsize);
            blocks.saturating_add(
                disk.f_files.saturating_sub(disk.f_ffree).saturating_mul(ENTRY_BYTES),
            )
        })
    }

    fn measure(&mut self) -> u64 {
        self.entries = 0;
        let (mut size, mut folders) = (0_u64, vec![self.folder.clone()]);
        while let Some(folder) = folders.pop() {
            for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
                let Ok(found) = entry.metadata() else { continue };
                self.entries += 1;
                let names = if found.is_dir() { 1 } else { found.nlink().max(1) };
                size = size.saturating_add((found.blocks() * 512 / names).max(ENTRY_BYTES));
                folders.extend(found.is_dir().then(|| entry.path()));
            }
        }
        size
    }
}
