//! Decides what an archive of [parts](Part) does to the sandbox. [`Unpack`](super::Unpack) does it.
//!
//! Such an archive names every entry of each folder that it has, as an item or as unchanged. So
//! whatever else is in those folders must go, except for the paths that the call leaves alone.

use std::collections::{BTreeMap, HashSet};
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, FileType};
use rustix::io::{Errno, Result};

use crate::erase::SETTABLE_MODE_BITS;
use crate::serve::files::pack::parts::{self, LocatedPart, ancestors};
use crate::serve::files::split_path;
use crate::wire::archive::{Item, Kind, Owner, Part};

/// The path by which a call that works from `/` names that folder itself.
const TOP: &[u8] = b".";

/// The names to keep, by the real path of each folder that was there before the call.
pub(super) type KeptNames = BTreeMap<Vec<u8>, HashSet<Vec<u8>>>;

pub(super) struct Merge {
    parts: Vec<LocatedPart>,
    kept: KeptNames,
    /// The folders of the parts that are differences, in which nothing is pruned.
    differences: Vec<Vec<u8>>,
    /// See [`Part::needs_no_undo`].
    pub(super) needs_no_undo: bool,
}

impl Merge {
    pub(super) fn new(parts: &[Part]) -> Result<Self> {
        let needs_no_undo = parts.iter().any(|part| part.needs_no_undo);
        let parts = parts::locate(parts)?;
        let differences = parts
            .iter()
            .filter(|part| part.is_difference)
            .map(|part| part.folder.clone())
            .collect();
        Ok(Self { parts, kept: KeptNames::new(), differences, needs_no_undo })
    }

    fn find(&self, archive_path: &[u8]) -> Result<(&LocatedPart, Vec<u8>)> {
        let found = self.parts.iter().find_map(|part| Some((part, part.real_path(archive_path)?)));
        found.ok_or(Errno::INVAL)
    }

    pub(super) fn real_path(&self, archive_path: &[u8]) -> Result<Vec<u8>> {
        Ok(self.find(archive_path)?.1)
    }

    /// Gives an item its real paths, and says who is to own it. Returns `None` if the item is to be
    /// dropped, because a mount or a file of this run has its place.
    pub(super) fn place(
        &mut self,
        root: &OwnedFd,
        mut item: Item,
        owner: Option<Owner>,
    ) -> Result<Option<(Item, Option<Owner>)>> {
        let (part, path) = self.find(&item.path)?;
        if ancestors(&path).any(|ancestor| part.skipped.contains(ancestor)) {
            return Ok(None);
        }
        if item.kind != Kind::Folder && part.above_skipped.contains(&path) {
            // A folder that leads to a mount cannot be replaced. One that leads only to a file of
            // this run is needed too, if that file exists.
            let is_in_use = |skipped: &Vec<u8>| {
                ancestors(skipped).any(|ancestor| ancestor == path)
                    && folder_mode(root, &path).is_some()
                    && rustix::fs::statat(root, &**skipped, AtFlags::SYMLINK_NOFOLLOW).is_ok()
            };
            if part.skipped.iter().any(is_in_use) {
                return Err(Errno::BUSY);
            }
        }

        if part.system.is_none() {
            item.mode &= SETTABLE_MODE_BITS;
            // The backend or the host chose this folder's mode, and another's may not be safe here.
            if path == part.folder {
                item.mode = folder_mode(root, &path).unwrap_or(0) | 0o700;
            }
        }
        let owner = owner.filter(|_| part.system.is_some_and(|system| system.has_owners));
        if let Kind::HardLink(original) = &mut item.kind {
            *original = self.real_path(original)?;
        }

        self.keep(&path);
        item.path = if path.is_empty() { TOP.to_vec() } else { path };
        Ok(Some((item, owner)))
    }

    /// Returns the real path of an entry that the archive removes, or `None` if a mount has its place.
    pub(super) fn place_removal(&self, archive_path: &[u8]) -> Result<Option<Vec<u8>>> {
        let (part, path) = self.find(archive_path)?;
        if ancestors(&path).any(|ancestor| part.skipped.contains(ancestor)) {
            return Ok(None);
        }
        if path == part.folder || part.above_skipped.contains(&path) {
            return Err(Errno::BUSY);
        }
        Ok(Some(path))
    }

    pub(super) fn keep_unchanged(&mut self, archive_path: &[u8]) -> Result<()> {
        self.keep(&self.real_path(archive_path)?);
        Ok(())
    }

    /// Returns whether the entry would otherwise have been removed.
    fn keep(&mut self, path: &[u8]) -> bool {
        let (folder, name) = split_path(path);
        !name.is_empty() && self.kept.get_mut(folder).is_some_and(|kept| kept.insert(name.to_vec()))
    }

    /// Notes that an item's folder was there already, and so may have entries to remove.
    pub(super) fn add_reused_folder(&mut self, path: &[u8]) {
        let path = if path == TOP { b"" } else { path };
        let is_in = |folder: &Vec<u8>| ancestors(path).any(|ancestor| ancestor == folder);
        if !self.differences.iter().any(is_in) {
            self.kept.entry(path.to_vec()).or_default();
        }
    }

    /// Ends the archive. Returns the folders to prune.
    pub(super) fn finish(&mut self, root: &OwnedFd) -> KeptNames {
        for part in std::mem::take(&mut self.parts) {
            let exists = |path: &&Vec<u8>| {
                rustix::fs::statat(root, path.as_slice(), AtFlags::SYMLINK_NOFOLLOW).is_ok()
            };
            for skipped in part.skipped.iter().filter(exists) {
                // A folder that the archive lacks stays if it leads here, but only for this path.
                let mut folders: Vec<_> = ancestors(skipped).skip(1).collect();
                folders.reverse();
                for folder in folders {
                    if folder_mode(root, folder).is_some() && self.keep(folder) {
                        self.add_reused_folder(folder);
                    }
                }
                self.keep(skipped);
            }
        }
        std::mem::take(&mut self.kept)
    }
}

/// Returns `None` unless there is a folder at `path`.
fn folder_mode(root: &OwnedFd, path: &[u8]) -> Option<u32> {
    let stat = rustix::fs::statat(root, path, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    FileType::from_raw_mode(stat.st_mode).is_dir().then_some(stat.st_mode & SETTABLE_MODE_BITS)
}
