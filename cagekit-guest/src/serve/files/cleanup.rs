//! Deletes the entries that an archive has replaced or pruned, once the whole archive has arrived.

use std::collections::HashSet;
use std::os::fd::OwnedFd;

use rustix::fs::Dir;
use rustix::io::{Errno, Result};

use super::{join_path, root};
use crate::erase::{MAX_PASSES, Removal, RemovalError, RemovalResult, next_name};

/// The entries of one folder that must be deleted.
pub(super) enum Targets {
    /// One entry. The name is taken out when its deletion starts.
    Only(Option<Vec<u8>>),
    /// Every entry except these.
    AllBut(HashSet<Vec<u8>>),
}

/// A queue of deletions, done one entry at a time. It carries on past an entry that cannot be
/// removed, so that as much as possible is deleted.
#[derive(Default)]
pub(super) struct Cleanup {
    pending: Vec<(Vec<u8>, Targets)>,
    current: Option<FolderCleanup>,
    /// The first failure. Its path is relative to the archive's root.
    pub(super) first_error: Option<RemovalError>,
}

/// The progress of the deletions in one folder.
struct FolderCleanup {
    path: Vec<u8>,
    entries: Dir,
    targets: Targets,
    passes: u32,
    has_removed: bool,
    /// The name and the removal of the non-empty subfolder that is being removed.
    removal: Option<(Vec<u8>, Removal)>,
}

impl Cleanup {
    pub(super) fn add(&mut self, folder: Vec<u8>, targets: Targets) {
        self.pending.push((folder, targets));
    }

    /// Handles one entry. Returns `false` when nothing is left to do.
    pub(super) fn step(&mut self, root: &OwnedFd) -> bool {
        let result = if let Some(folder) = &mut self.current {
            let Some(result) = folder.step() else {
                self.current = None;
                return true;
            };
            result
        } else if let Some((path, targets)) = self.pending.pop() {
            self.enter(root, path, targets)
        } else {
            return false;
        };

        if let Err(error) = result
            && error.errno != Errno::NOENT
        {
            self.first_error.get_or_insert(error);
        }
        true
    }

    fn enter(&mut self, root: &OwnedFd, path: Vec<u8>, targets: Targets) -> RemovalResult {
        let entries = match root::open_entries(root, &path) {
            Ok(entries) => entries,
            Err(errno) => return Err(RemovalError { errno, path }),
        };
        self.current = Some(FolderCleanup {
            path,
            entries,
            targets,
            passes: 1,
            has_removed: false,
            removal: None,
        });
        Ok(())
    }
}

impl FolderCleanup {
    /// Handles one entry. Returns `None` once the folder is done.
    fn step(&mut self) -> Option<RemovalResult> {
        if let Some((name, removal)) = &mut self.removal {
            let parent = self.entries.fd().ok()?;
            let Some(mut result) = removal.step(parent) else { return Some(Ok(())) };

            // The subfolder is done. Make an error's path relative to the archive's root.
            let subfolder = join_path(&self.path, name);
            match &mut result {
                Ok(()) => self.has_removed = true,
                Err(error) if error.path.is_empty() => error.path = subfolder,
                Err(error) => error.path = join_path(&subfolder, &error.path),
            }
            self.removal = None;
            return Some(result);
        }

        let name = match self.next_to_remove() {
            Ok(name) => name?,
            Err(errno) => return Some(Err(RemovalError { errno, path: self.path.clone() })),
        };
        match self.entries.fd().and_then(|folder| Removal::start(folder, &name)) {
            Ok(None) => self.has_removed = true,
            Ok(Some(removal)) => self.removal = Some((name, removal)),
            Err(errno) => {
                return Some(Err(RemovalError { errno, path: join_path(&self.path, &name) }));
            }
        }
        Some(Ok(()))
    }

    fn next_to_remove(&mut self) -> Result<Option<Vec<u8>>> {
        let kept = match &mut self.targets {
            Targets::Only(name) => return Ok(name.take()),
            Targets::AllBut(kept) => kept,
        };
        let name = next_unkept_name(&mut self.entries, kept)?;
        if name.is_some() || !self.has_removed || self.passes == MAX_PASSES {
            return Ok(name);
        }

        // Read the folder again, because some file systems skip entries of a folder that changes
        // while it is being read.
        self.passes += 1;
        self.has_removed = false;
        self.entries.rewind();
        next_unkept_name(&mut self.entries, kept)
    }
}

/// Returns the next name in a folder that is not in `kept`.
pub(super) fn next_unkept_name(
    entries: &mut Dir,
    kept: &HashSet<Vec<u8>>,
) -> Result<Option<Vec<u8>>> {
    while let Some(name) = next_name(entries)? {
        if !kept.contains(&name) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}
