//! Finds the [parts](Part) of an archive in the sandbox, and says what belongs to each.
//!
//! A call on such an archive works from `/`. A *real* path is one relative to `/`, and an *archive*
//! path starts with the name of a part.

use std::collections::{BTreeSet, HashSet};

use rustix::fs::{Dir, FileType, Stat};
use rustix::io::{Errno, Result};

use crate::serve::files::{as_path, join_path, root, split_path};
use crate::serve::root::changes::{self, System};
use crate::serve::shared_workspace;
use crate::wire::archive::{Owner, Part};

/// A part, with its paths resolved. Every path here is a real one.
pub(in crate::serve::files) struct LocatedPart {
    name: Vec<u8>,
    is_workspace: bool,
    pub(in crate::serve::files) folder: Vec<u8>,
    /// The paths that the call leaves alone: the part's own `skip`, and the other parts.
    pub(in crate::serve::files) skipped: HashSet<Vec<u8>>,
    /// The folders that lead to a skipped path. A folder comes before its contents.
    pub(in crate::serve::files) above_skipped: BTreeSet<Vec<u8>>,
    only: HashSet<Vec<u8>>,
    above_only: BTreeSet<Vec<u8>>,
    /// Present if the folder lies on root's writable system.
    pub(in crate::serve::files) system: Option<&'static System>,
    /// Present if only changes are wanted. See [`System::earliest_change`].
    earliest_change: Option<i128>,
    /// See [`Part::is_difference`].
    pub(in crate::serve::files) is_difference: bool,
}

/// A path and each folder above it. The last is the empty path.
pub(in crate::serve::files) fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| split_path(path).0))
}

fn folders_above(paths: &HashSet<Vec<u8>>) -> BTreeSet<Vec<u8>> {
    paths.iter().flat_map(|path| ancestors(path).skip(1)).map(<[u8]>::to_vec).collect()
}

/// The rest of `path` below `folder`, which is empty for the folder itself.
fn strip_folder<'a>(path: &'a [u8], folder: &[u8]) -> Option<&'a [u8]> {
    let rest = path.strip_prefix(folder)?;
    if folder.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix(b"/") }
}

fn append(folder: &[u8], rest: &[u8]) -> Vec<u8> {
    if rest.is_empty() { folder.to_vec() } else { join_path(folder, rest) }
}

fn real_folder(part: &Part) -> Result<Vec<u8>> {
    let path = if part.path == root::WORKSPACE { root::workspace_path()? } else { &part.path };
    Ok(path.strip_prefix(b"/").ok_or(Errno::INVAL)?.to_vec())
}

pub(in crate::serve::files) fn locate(parts: &[Part]) -> Result<Vec<LocatedPart>> {
    let mount_points = match changes::get() {
        Some(system) => system.mount_points()?,
        None => Vec::new(),
    };
    let folders = parts.iter().map(real_folder).collect::<Result<Vec<_>>>()?;

    let mut located = Vec::new();
    for (part, folder) in parts.iter().zip(&folders) {
        let is_mounted = mount_points.iter().any(|mount| strip_folder(folder, mount).is_some());
        let system = if is_mounted { None } else { changes::get() };
        let earliest_change = match system {
            Some(system) if part.only_changes => Some(system.earliest_change()),
            None if part.only_changes => return Err(Errno::INVAL),
            _ => None,
        };

        let is_below = |path: &&Vec<u8>| *path != folder && strip_folder(path, folder).is_some();
        let mut skipped: HashSet<_> = part.skip.iter().map(|path| append(folder, path)).collect();
        skipped.extend(folders.iter().filter(is_below).cloned());
        if folder.is_empty() {
            skipped.extend(mount_points.iter().cloned());
        }
        let only = part.only.iter().map(|path| append(folder, path)).collect();

        located.push(LocatedPart {
            name: part.name.clone().into_bytes(),
            is_workspace: part.path == root::WORKSPACE,
            folder: folder.clone(),
            above_skipped: folders_above(&skipped),
            skipped,
            above_only: folders_above(&only),
            only,
            system,
            earliest_change,
            is_difference: part.is_difference,
        });
    }
    Ok(located)
}

impl LocatedPart {
    pub(in crate::serve::files) fn archive_path(&self, real_path: &[u8]) -> Vec<u8> {
        append(&self.name, strip_folder(real_path, &self.folder).unwrap_or(real_path))
    }

    /// Whether root has replaced a folder above this part with a symlink. What lies behind that link
    /// belongs to the system's part.
    pub(in crate::serve::files) fn is_behind_link(&self) -> bool {
        let is_link = |path: &[u8]| as_path(b"/").join(as_path(path)).is_symlink();
        self.is_workspace && ancestors(&self.folder).skip(1).any(is_link)
    }

    /// Returns `None` if the path is in another part.
    pub(in crate::serve::files) fn real_path(&self, archive_path: &[u8]) -> Option<Vec<u8>> {
        Some(append(&self.folder, strip_folder(archive_path, &self.name)?))
    }

    /// Whether a walk is to leave this entry out, whatever its state.
    pub(in crate::serve::files) fn is_left_out(&self, path: &[u8]) -> bool {
        let is_wanted = self.only.is_empty()
            || self.above_only.contains(path)
            || ancestors(path).any(|ancestor| self.only.contains(ancestor));
        !is_wanted || self.skipped.contains(path)
    }

    /// Whether only changes are wanted, and this entry and all below it are still the image's.
    /// `parent` is the folder that holds it.
    pub(in crate::serve::files) fn is_unchanged(
        &self,
        path: &[u8],
        stat: &Stat,
        parent: &Dir,
    ) -> Result<bool> {
        let (Some(system), Some(earliest_change)) = (self.system, self.earliest_change) else {
            return Ok(false);
        };
        let meets_volume = system.volumes().iter().any(|volume| {
            strip_folder(path, volume).is_some() || strip_folder(volume, path).is_some()
        });
        if path == self.folder || meets_volume || changes::change_time(stat) >= earliest_change {
            return Ok(false);
        }
        if FileType::from_raw_mode(stat.st_mode).is_dir() {
            // The backend made the mount points before the start. The overlay copied the folders
            // above them then, so a later change below such a folder may not show in its time.
            Ok(system.is_plain_overlay() && !self.above_skipped.contains(path))
        } else {
            system.is_folder_in_place(split_path(path).0, parent)
        }
    }

    /// Opens the folder in which a shared workspace keeps its changes to `folder`.
    pub(in crate::serve::files) fn open_changes(&self, folder: &[u8]) -> Result<Dir> {
        shared_workspace::open_changes(strip_folder(folder, &self.folder).ok_or(Errno::INVAL)?)
    }

    /// An entry's owner, if owners mean anything in this part.
    pub(in crate::serve::files) fn owner(&self, stat: &Stat) -> Option<Owner> {
        let has_owners = self.system.is_some_and(|system| system.has_owners);
        has_owners.then_some(Owner { uid: stat.st_uid, gid: stat.st_gid })
    }
}
