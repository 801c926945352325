//! Compares the tree of a snapshot with that of the workspace.

use std::collections::{HashMap, HashSet};

use cagekit_core::escape_workspace_path;
use cagekit_link::archive::parent;

use super::Diff;
use super::section::GitMode;
use crate::manifest::{Content, Entry, Hash, Tree};

/// A file or a symlink. These are the only kinds of entry that git tracks.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Leaf {
    File { size: u64, hash: Hash, is_executable: bool },
    Link(Vec<u8>),
}

impl Leaf {
    fn from_entry(entry: &Entry) -> Option<Self> {
        match &entry.content {
            &Content::File { size, hash } => {
                Some(Self::File { size, hash, is_executable: entry.mode & 0o100 != 0 })
            }
            Content::Link(target) => Some(Self::Link(target.clone())),
            Content::Folder | Content::HardLink(_) | Content::Fifo => None,
        }
    }

    pub(super) fn git_mode(&self) -> GitMode {
        match self {
            Self::File { is_executable: false, .. } => GitMode::File,
            Self::File { is_executable: true, .. } => GitMode::Executable,
            Self::Link(_) => GitMode::Link,
        }
    }

    fn size(&self) -> u64 {
        match self {
            Self::File { size, .. } => *size,
            Self::Link(target) => target.len() as u64,
        }
    }
}

/// An entry of the snapshot, above a changed path, that keeps git from writing at that path.
#[derive(Clone)]
pub(super) enum Obstacle {
    /// A folder on which its owner lacks read, write or search permission.
    InaccessibleFolder,
    /// The path of something that is not a folder.
    NotAFolder(Vec<u8>),
}

impl Obstacle {
    fn from_entry(path: &[u8], entry: &Entry) -> Option<Self> {
        if entry.content != Content::Folder {
            Some(Self::NotAFolder(path.to_vec()))
        } else if entry.mode & 0o700 != 0o700 {
            Some(Self::InaccessibleFolder)
        } else {
            None
        }
    }
}

/// A path at which git would see a difference.
#[derive(Clone)]
pub(super) struct Change {
    pub(super) path: Vec<u8>,
    pub(super) old: Option<Leaf>,
    pub(super) new: Option<Leaf>,
    pub(super) obstacle: Option<Obstacle>,
}

impl Change {
    /// The old and the new mode of a file that has only become executable, or ceased to be.
    pub(super) fn modes_if_content_is_same(&self) -> Option<(GitMode, GitMode)> {
        let old = self.old.as_ref()?;
        let new = self.new.as_ref()?;
        match (old, new) {
            (Leaf::File { hash: old_hash, .. }, Leaf::File { hash, .. }) if old_hash == hash => {
                Some((old.git_mode(), new.git_mode()))
            }
            _ => None,
        }
    }

    /// The size of the larger of the old and new content, or 0 if the patch does not need the
    /// content.
    pub(super) fn bytes_to_read(&self) -> u64 {
        if self.modes_if_content_is_same().is_some() {
            return 0;
        }
        self.old.iter().chain(&self.new).map(Leaf::size).max().unwrap_or(0)
    }
}

/// Returns the entry at a path. For a hard link, returns the file that it points to.
pub(super) fn entry_at<'a>(tree: &'a Tree, path: &[u8]) -> Option<&'a Entry> {
    match tree.get(path)? {
        Entry { content: Content::HardLink(original), .. } => tree.get(original),
        entry => Some(entry),
    }
}

pub(super) fn is_folder(entry: Option<&Entry>) -> bool {
    entry.is_some_and(|entry| entry.content == Content::Folder)
}

/// The two trees that are compared: the snapshot's (`before`) and the workspace's (`now`).
pub(super) struct Trees {
    pub(super) before: Tree,
    pub(super) now: Tree,
    /// The paths of the snapshot that the sandbox cannot see now, since they are mounted over.
    covered: HashSet<Vec<u8>>,
}

impl Trees {
    pub(super) fn new(before: Tree, now: Tree, mounted: &[String]) -> Self {
        let mounted: HashSet<&[u8]> = mounted.iter().map(String::as_bytes).collect();
        let mut covered = HashSet::new();
        // One pass is enough, because a folder comes before its contents.
        for path in before.keys() {
            if mounted.contains(path.as_slice()) || covered.contains(parent(path)) {
                covered.insert(path.clone());
            }
        }
        Self { before, now, covered }
    }

    /// Every path of either tree that can be compared, in order.
    pub(super) fn paths(&self) -> Vec<&[u8]> {
        let old = self.before.keys().filter(|path| !self.covered.contains(*path));
        let mut paths: Vec<_> = old.chain(self.now.keys()).map(Vec::as_slice).collect();
        paths.sort();
        paths.dedup();
        paths
    }

    /// Returns a diff with only `added`, `changed` and `removed` filled in, and the changes to make
    /// its patch from.
    ///
    /// The smallest changes come first, so that a patch that reaches its size limit has as many as
    /// possible. Changes that depend on other paths being removed come after all the others.
    pub(super) fn compare(&self) -> (Diff, Vec<Change>) {
        let mut diff = Diff::default();
        let mut changes = Vec::new();
        let mut obstacles_by_folder = HashMap::<&[u8], Obstacle>::new();
        for path in self.paths() {
            let old = entry_at(&self.before, path);
            let new = entry_at(&self.now, path);

            let obstacle = obstacles_by_folder.get(parent(path)).cloned();
            if (is_folder(old) || is_folder(new))
                && let Some(obstacle_inside) =
                    obstacle.clone().or_else(|| Obstacle::from_entry(path, old?))
            {
                obstacles_by_folder.insert(path, obstacle_inside);
            }
            match (old, new) {
                (Some(old), Some(new)) if old.content == new.content && old.mode == new.mode => {
                    continue;
                }
                (Some(_), Some(_)) => diff.changed.push(escape_workspace_path(path)),
                (Some(_), None) => diff.removed.push(escape_workspace_path(path)),
                (None, _) => diff.added.push(escape_workspace_path(path)),
            }

            let old = old.and_then(Leaf::from_entry);
            let new = new.and_then(Leaf::from_entry);
            if old != new {
                changes.push(Change { path: path.to_vec(), old, new, obstacle });
            }
        }

        changes.sort_by_cached_key(|change| {
            let needs_removals =
                change.obstacle.is_some() || is_folder(self.before.get(&change.path));
            (needs_removals, change.bytes_to_read())
        });
        (diff, changes)
    }
}
