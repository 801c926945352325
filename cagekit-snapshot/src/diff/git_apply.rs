//! A model of what `git apply` does to a copy of the snapshot.
//!
//! Git first removes files, and each folder that this leaves empty. Then it writes files from
//! scratch, and creates the folders above them. So a file that git writes has no hard links, and
//! has the mode that the umask gives it.

use std::collections::{HashMap, HashSet};

use cagekit_link::archive::parent;

use super::changes::{Change, Leaf, Obstacle, Trees, entry_at};
use crate::manifest::{Content, Entry, Tree};

/// Linux refuses a path of this length.
const PATH_MAX: usize = 4096;

/// The changes that are in the patch.
#[derive(Default)]
pub(super) struct AppliedChanges {
    removed: HashSet<Vec<u8>>,
    written: HashSet<Vec<u8>>,
}

impl AppliedChanges {
    pub(super) fn record(&mut self, change: &Change) {
        // Git takes a change that involves a link as a removal and a creation.
        let is_edit = matches!(
            (&change.old, &change.new),
            (Some(Leaf::File { .. }), Some(Leaf::File { .. }))
        );
        if change.old.is_some() && !is_edit {
            self.removed.insert(change.path.clone());
        }
        if change.new.is_some() {
            self.written.insert(change.path.clone());
        }
    }

    /// Whether git would accept this change together with those already recorded.
    pub(super) fn allows(&self, before: &Tree, change: &Change) -> bool {
        let path = change.path.as_slice();
        let is_link =
            change.old.iter().chain(&change.new).any(|leaf| matches!(leaf, Leaf::Link(_)));
        if path.len() >= PATH_MAX || is_reserved(path, is_link) {
            return false;
        }

        let is_reachable = match &change.obstacle {
            Some(Obstacle::InaccessibleFolder) => false,
            Some(Obstacle::NotAFolder(obstacle_path)) => {
                self.removed.contains(obstacle_path) && can_be_looked_up(before, path)
            }
            None => true,
        };
        if !is_reachable {
            return false;
        }

        match entry_at(before, path) {
            Some(Entry { content: Content::Folder, .. }) => self.is_cleared(before, path),
            Some(Entry { content: Content::Fifo, .. }) => false,
            Some(Entry { content: Content::File { .. }, mode, .. }) => mode & 0o400 != 0,
            _ => true,
        }
    }

    /// Whether git's removals leave nothing in a folder.
    fn is_cleared(&self, before: &Tree, folder: &[u8]) -> bool {
        descendants(before, folder).all(|(path, entry)| {
            if entry.content == Content::Folder {
                descendants(before, path).next().is_some()
            } else {
                self.removed.contains(path)
            }
        })
    }

    fn is_untouched(&self, path: &[u8]) -> bool {
        !self.removed.contains(path) && !self.written.contains(path)
    }

    /// The paths at which the patched snapshot would differ from the workspace.
    pub(super) fn differences<'a>(&self, trees: &'a Trees) -> Vec<&'a [u8]> {
        let outcome = Outcome::new(self, &trees.before);
        let old_links = hard_links(&trees.before, |path| self.is_untouched(path));
        let new_links = hard_links(&trees.now, |_| true);
        let mut paths = trees.paths();
        paths.retain(|path| {
            !outcome.produces(path, entry_at(&trees.now, path))
                || old_links.get(path) != new_links.get(path)
        });
        paths
    }
}

/// Predicts what the patch does to each path of the snapshot.
struct Outcome<'a> {
    applied: &'a AppliedChanges,
    before: &'a Tree,
    /// The folders that git does not remove, because they hold an entry that the patch does not
    /// affect.
    kept: HashSet<&'a [u8]>,
    /// The folders from which something is removed, at any depth.
    with_removals: HashSet<&'a [u8]>,
    /// The folders in which something is written, at any depth.
    with_writes: HashSet<&'a [u8]>,
}

impl<'a> Outcome<'a> {
    fn new(applied: &'a AppliedChanges, before: &'a Tree) -> Self {
        let with_removals = all_folders_above(applied.removed.iter());
        let with_writes = all_folders_above(applied.written.iter());
        let is_unaffected = |path: &&Vec<u8>| {
            let path = path.as_slice();
            applied.is_untouched(path)
                && !with_removals.contains(path)
                && !with_writes.contains(path)
        };
        let kept = all_folders_above(before.keys().filter(is_unaffected));
        Self { applied, before, kept, with_removals, with_writes }
    }

    /// Whether applying the patch leaves `expected` at the path. Hard links are compared
    /// separately.
    fn produces(&self, path: &[u8], expected: Option<&Entry>) -> bool {
        let old = entry_at(self.before, path);
        let may_be_emptied = self.with_removals.contains(path) && !self.kept.contains(path);
        let old_folder = old.filter(|old| old.content == Content::Folder);

        if self.applied.written.contains(path) {
            expected.is_some_and(|expected| is_mode_reproduced(old, expected))
        } else if self.with_writes.contains(path) && (old_folder.is_none() || may_be_emptied) {
            // Whether git removes and recreates an emptied folder can depend on the order of the
            // patch, so the mode must be right in both cases.
            expected.is_some_and(|expected| {
                is_mode_reproduced(old_folder, expected)
                    && old_folder.is_none_or(|old| old.mode == expected.mode)
            })
        } else if may_be_emptied || self.applied.removed.contains(path) {
            expected.is_none()
        } else {
            old.map(|old| (&old.content, old.mode)) == expected.map(|new| (&new.content, new.mode))
        }
    }
}

/// Whether a file or folder that git creates would get the mode of `new`. The umask is assumed to
/// be 022, or 002 if the path was writable by its group before.
fn is_mode_reproduced(old: Option<&Entry>, new: &Entry) -> bool {
    let is_link = |entry: &Entry| matches!(entry.content, Content::Link(_));
    let full_mode =
        if new.content == Content::Folder || new.mode & 0o100 != 0 { 0o777 } else { 0o666 };
    let was_group_writable = old.is_some_and(|old| !is_link(old) && old.mode & 0o020 != 0);
    is_link(new)
        || new.mode == full_mode & !0o022
        || (was_group_writable && new.mode == full_mode & !0o002)
}

/// Maps each path of a hard-linked file to a hash of all that file's paths, so that two trees'
/// groups of links can be compared.
fn hard_links(tree: &Tree, is_included: impl Fn(&[u8]) -> bool) -> HashMap<&[u8], blake3::Hash> {
    let mut names_by_file = HashMap::<&[u8], Vec<&[u8]>>::new();
    for (path, entry) in tree {
        if let Content::HardLink(original) = &entry.content {
            names_by_file.entry(original).or_insert_with(|| vec![original]).push(path);
        }
    }
    let mut links = HashMap::new();
    for mut names in names_by_file.into_values() {
        names.retain(|name| is_included(name));
        names.sort();
        if names.len() > 1 {
            let all_names = blake3::hash(&names.join(&0));
            links.extend(names.into_iter().map(|name| (name, all_names)));
        }
    }
    links
}

/// Whether looking up `path` in the snapshot avoids a symlink loop. Git looks up a new path before
/// it has removed a symlink that is in the way, and fails on a loop. The path is resolved as Linux
/// would resolve it, as far as the snapshot can tell.
fn can_be_looked_up(before: &Tree, path: &[u8]) -> bool {
    const MAX_LINKS: usize = 8;
    const MAX_STEPS: usize = 256;

    // The components are in reverse order, so that `pop` gives the next one.
    let mut remaining_names: Vec<_> = parent(path).rsplit(|&byte| byte == b'/').collect();
    let mut folder = Vec::new();
    let mut links = 0;
    for _ in 0..MAX_STEPS {
        let next = match remaining_names.pop() {
            None => return true,
            Some(b"" | b".") => continue,
            Some(b"..") if folder.is_empty() => return true,
            Some(b"..") => {
                folder.truncate(parent(&folder).len());
                continue;
            }
            Some(name) if folder.is_empty() => name.to_vec(),
            Some(name) => [&folder, name].join(&b'/'),
        };
        match before.get(&next).map(|entry| &entry.content) {
            Some(Content::Folder) => folder = next,
            Some(Content::Link(_)) if links == MAX_LINKS => return false,
            Some(Content::Link(target)) if !target.starts_with(b"/") => {
                links += 1;
                remaining_names.extend(target.rsplit(|&byte| byte == b'/'));
            }
            _ => return true,
        }
    }
    false
}

/// Everything in a folder, at any depth.
fn descendants<'a>(
    tree: &'a Tree,
    folder: &[u8],
) -> impl Iterator<Item = (&'a Vec<u8>, &'a Entry)> {
    // `0` is the character after `/`, so this range has exactly the paths that start with
    // `folder/`.
    tree.range([folder, b"/"].concat()..[folder, b"0"].concat())
}

fn all_folders_above<'a>(paths: impl Iterator<Item = &'a Vec<u8>>) -> HashSet<&'a [u8]> {
    let mut folders = HashSet::new();
    for path in paths {
        let mut folder = parent(path);
        while !folder.is_empty() && folders.insert(folder) {
            folder = parent(folder);
        }
    }
    folders
}

/// Whether git refuses the path. It refuses `.git`, a link named `.gitmodules`, and the names that
/// Windows would take for those, on every system.
fn is_reserved(path: &[u8], is_link: bool) -> bool {
    let path = String::from_utf8_lossy(path).to_ascii_lowercase();
    path.split(['/', '\\']).any(|name| {
        let name = name.split(':').next().unwrap_or(name).trim_end_matches(['.', ' ']);
        matches!(name, ".git" | "git~1") || (is_link && is_gitmodules(name))
    })
}

fn is_gitmodules(name: &str) -> bool {
    // Windows derives an eight-character short name from the start of the name, or from its hash.
    // For `.gitmodules`, the hashed form starts with `gi7eba`.
    let is_short_name = name.split_once('~').is_some_and(|(stem, number)| {
        name.len() == 8
            && (stem == "gitmod" || "gi7eba".starts_with(stem))
            && number.bytes().all(|byte| byte.is_ascii_digit())
    });
    name == ".gitmodules" || is_short_name
}
