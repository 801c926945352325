//! Makes a workspace match a snapshot.
//!
//! The sandbox is asked only about the snapshot's own paths, and is told which names to keep in
//! each folder. So the host never has to read the other files that a command has left, however many
//! or deeply nested they are.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use cagekit_core::{Result, Sandbox};
use cagekit_link::archive::{self, Item, Kind, Version, Writer, parent};

use crate::SnapshotStore;
use crate::manifest::{self, Content, Entry, Tree};
use crate::passes::{self, Capacity, Pass, Restorer};

/// The state in which a restore should leave the workspace.
pub(crate) struct Target {
    /// The snapshot's entries outside the excluded paths.
    tree: Tree,
    /// The paths of mounts, and of guarded and hidden files. These paths and everything below them
    /// are left alone.
    excluded: HashSet<Vec<u8>>,
    /// The folders above an excluded path that the snapshot lacks. They are kept if they exist.
    parents_of_excluded: Tree,
}

/// A path and each folder above it, except the workspace's root.
pub(crate) fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(path), |path| Some(parent(path))).take_while(|path| !path.is_empty())
}

impl Target {
    pub(crate) fn new(mut tree: Tree, excluded: Vec<String>) -> Self {
        let excluded: HashSet<_> = excluded.into_iter().map(String::into_bytes).collect();
        let is_excluded = |path: &[u8]| ancestors(path).any(|ancestor| excluded.contains(ancestor));

        // A hard link cannot point into a mount, so a hard link to an excluded file becomes a copy.
        let mut copies = Vec::new();
        for (path, entry) in &tree {
            if let Content::HardLink(original) = &entry.content
                && is_excluded(original)
                && let Some(file) = tree.get(original)
            {
                copies.push((path.clone(), file.clone()));
            }
        }
        tree.extend(copies);
        if !excluded.is_empty() {
            tree.retain(|path, _| !is_excluded(path));
        }

        let mut parents_of_excluded = Tree::new();
        for folder in excluded.iter().flat_map(|path| ancestors(parent(path))) {
            if !tree.contains_key(folder) && !is_excluded(folder) {
                let entry = Entry { content: Content::Folder, mode: 0, modified: (0, 0) };
                parents_of_excluded.insert(folder.to_vec(), entry);
            }
        }
        Self { tree, excluded, parents_of_excluded }
    }

    /// The encoded list of the entries that the sandbox should report on.
    pub(crate) fn scan_request(&self) -> Vec<u8> {
        let entries = manifest::in_unpack_order(&self.tree).chain(&self.parents_of_excluded);
        archive::encode_items(entries.map(|(path, entry)| item(path, entry)))
    }

    /// The total size of the target's files.
    pub(crate) fn bytes(&self) -> u64 {
        let size = |entry: &Entry| match entry.content {
            Content::File { size, .. } => size,
            _ => 0,
        };
        self.tree.values().map(size).fold(0, u64::saturating_add)
    }
}

/// Converts a manifest's entry to an item of the archive that is sent to the sandbox.
pub(crate) fn item(path: &[u8], entry: &Entry) -> Item {
    let kind = match &entry.content {
        Content::Folder => Kind::Folder,
        Content::File { size, .. } => {
            Kind::File { size: *size, has_content: true, version: Version::default() }
        }
        Content::Link(target) => Kind::Link(target.clone()),
        Content::HardLink(original) => Kind::HardLink(original.clone()),
        Content::Fifo => Kind::Fifo,
    };
    Item { path: path.to_vec(), kind, mode: entry.mode, modified: entry.modified }
}

/// One restore, after the sandbox has reported what it has at the target's paths.
pub(crate) struct Restore {
    pub(crate) store: SnapshotStore,
    pub(crate) target: Target,
    /// The sandbox's answer to [`Target::scan_request`].
    pub(crate) found: Tree,
    /// How much the workspace can hold at most, if that is known.
    pub(crate) capacity: Option<Capacity>,
}

impl Restorer for Restore {
    fn could_fit(&self) -> bool {
        let is_up_to_date = |path: &[u8], entry: &Entry| self.is_up_to_date(path, entry);
        self.capacity.is_none_or(|capacity| capacity.could_hold(&self.target.tree, is_up_to_date))
    }

    fn verify_needed_blobs(&self) -> Result<()> {
        for (path, entry) in &self.target.tree {
            if let Content::File { size, hash } = &entry.content
                && !self.is_up_to_date(path, entry)
            {
                self.store.verify_blob(*size, hash)?;
            }
        }
        Ok(())
    }
}

impl Restore {
    pub(crate) async fn apply(self, sandbox: &dyn Sandbox) -> Result<()> {
        passes::run(self, |restore, pass| {
            archive::write(sandbox, ".", move |writer| restore.write(writer, pass))
        })
        .await
    }

    fn has_folder(&self, path: &[u8]) -> bool {
        path.is_empty()
            || self.found.get(path).is_some_and(|found| found.content == Content::Folder)
    }

    /// Whether the workspace's entry at this path can stay. A folder's mode and time are set either
    /// way.
    fn is_up_to_date(&self, path: &[u8], entry: &Entry) -> bool {
        match &entry.content {
            Content::Folder => self.has_folder(path),
            Content::HardLink(original) => {
                self.found.get(path).is_some_and(|found| found.content == entry.content)
                    && self.found.get(original) == self.target.tree.get(original)
            }
            _ => self.found.get(path) == Some(entry),
        }
    }

    /// Writes the archive that tells the sandbox what to remove and what to write.
    fn write(&self, writer: &mut Writer, pass: Pass) -> Result<()> {
        writer.reset()?;
        let mut kept = KeptNames::new();
        kept.insert(b"", Vec::new());

        for (path, entry) in self.entries() {
            let is_up_to_date = self.is_up_to_date(path, &entry);
            if !is_up_to_date && pass == Pass::FreeSpace {
                continue;
            }
            keep_name(&mut kept, path);
            if is_up_to_date && entry.content != Content::Folder {
                continue;
            }
            if is_up_to_date {
                kept.insert(path, Vec::new());
            } else if self.has_folder(parent(path)) {
                // The removal fails for a folder above a mount, because that folder is a mount
                // point itself.
                writer.remove(path.to_vec())?;
            }
            // An existing folder is sent too. That makes the sandbox give it the permissions needed
            // to change its contents.
            writer.item(item(path, &entry))?;
            if let Content::File { size, hash } = &entry.content {
                self.store.read_blob(*size, hash, &mut |chunk| writer.content(chunk))?;
            }
        }

        for path in &self.target.excluded {
            keep_name(&mut kept, path);
        }
        for (folder, names) in &kept {
            writer.prune(folder, names)?;
        }
        Ok(())
    }

    /// The snapshot's entries, and then the folders that only lead to an excluded path.
    fn entries(&self) -> impl Iterator<Item = (&[u8], Cow<'_, Entry>)> {
        let in_snapshot = manifest::in_unpack_order(&self.target.tree);
        let parents_of_excluded = self.target.parents_of_excluded.keys().filter_map(|path| {
            let found = self.found.get(path).filter(|found| found.content == Content::Folder)?;
            let accessible = Entry { mode: found.mode | 0o700, ..found.clone() };
            Some((path.as_slice(), Cow::Owned(accessible)))
        });
        in_snapshot
            .map(|(path, entry)| (path.as_slice(), Cow::Borrowed(entry)))
            .chain(parents_of_excluded)
    }
}

/// The names to keep in each folder that already existed. A new folder has nothing extra to remove.
type KeptNames<'a> = BTreeMap<&'a [u8], Vec<&'a [u8]>>;

/// Adds the last component of `path` to the names to keep in its folder.
fn keep_name<'a>(kept: &mut KeptNames<'a>, path: &'a [u8]) {
    if let Some(names) = kept.get_mut(parent(path))
        && let Some(name) = path.rsplit(|&byte| byte == b'/').next()
    {
        names.push(name);
    }
}
