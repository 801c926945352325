//! Makes a workspace what a snapshot holds.
//!
//! The sandbox is asked only about the snapshot's own paths, and is told which names to keep in each
//! folder. So the host never sees what else a command has left, however much or deep that is.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use cagekit_core::{Error, Result, Sandbox};
use cagekit_link::archive::{self, Item, Kind, Version, Writer, parent};

use crate::manifest::{self, Content, Entry, Tree};
use crate::{SnapshotStore, blocking};

/// The tree that a restore is to leave.
pub(crate) struct Target {
    /// The snapshot's entries outside the spared paths.
    tree: Tree,
    /// Mounts, and guarded and hidden files. They and all below them are left alone.
    spared: HashSet<Vec<u8>>,
    /// The folders that lead to a spared path and that the snapshot lacks. They stay if they are there.
    leading: Tree,
}

/// A path and each folder above it, but for the top.
fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let above = std::iter::successors(Some(path), |path| Some(parent(path)));
    above.take_while(|path| !path.is_empty())
}

impl Target {
    pub(crate) fn new(mut tree: Tree, spared: Vec<String>) -> Self {
        let spared = HashSet::from_iter(spared.into_iter().map(String::into_bytes));
        let is_spared = |path: &[u8]| ancestors(path).any(|above| spared.contains(above));
        // No link can be made to a file in a mount, so a further name for one becomes a copy.
        let mut copies = Vec::new();
        for (path, entry) in &tree {
            if let Content::HardLink(first) = &entry.content
                && is_spared(first)
                && let Some(file) = tree.get(first)
            {
                copies.push((path.clone(), file.clone()));
            }
        }
        tree.extend(copies);
        if !spared.is_empty() {
            tree.retain(|path, _| !is_spared(path));
        }
        let mut leading = Tree::new();
        for folder in spared.iter().flat_map(|path| ancestors(parent(path))) {
            if !tree.contains_key(folder) && !is_spared(folder) {
                let entry = Entry { content: Content::Folder, mode: 0, modified: (0, 0) };
                leading.insert(folder.to_vec(), entry);
            }
        }
        Self { tree, spared, leading }
    }

    /// What to ask the sandbox about.
    pub(crate) fn question(&self) -> Vec<u8> {
        let entries = manifest::in_order(&self.tree).chain(&self.leading);
        archive::asking_about(entries.map(|(path, entry)| item(path, entry)))
    }

    /// The size of all its files.
    pub(crate) fn bytes(&self) -> u64 {
        let size = |entry: &Entry| match entry.content {
            Content::File { size, .. } => size,
            _ => 0,
        };
        self.tree.values().map(size).fold(0, u64::saturating_add)
    }
}

fn item(path: &[u8], entry: &Entry) -> Item {
    let kind = match &entry.content {
        Content::Folder => Kind::Folder,
        Content::File { size, .. } => {
            Kind::File { size: *size, has_content: true, version: Version::default() }
        }
        Content::Link(target) => Kind::Link(target.clone()),
        Content::HardLink(first) => Kind::HardLink(first.clone()),
        Content::Fifo => Kind::Fifo,
    };
    Item { path: path.to_vec(), kind, mode: entry.mode, modified: entry.modified }
}

/// One restore, once the sandbox has said what it has.
pub(crate) struct Restore {
    pub(crate) store: SnapshotStore,
    pub(crate) target: Target,
    /// The sandbox's answer to [`Target::question`].
    pub(crate) found: Tree,
    /// The most that the workspace could ever hold, if that is known.
    pub(crate) capacity: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// Writes what differs, and removes what is extra.
    Whole,
    /// Removes all that is not right already, and so needs no room.
    MakeRoom,
}

impl Restore {
    /// It first tries the way that changes nothing if it fails, which needs room for the old files
    /// beside the new. Without that room, it removes the old ones first.
    pub(crate) async fn apply(self, sandbox: &dyn Sandbox) -> Result<()> {
        let could_fit = self.capacity.is_none_or(|capacity| self.target.bytes() <= capacity);
        let this = Arc::new(self);
        match this.send(sandbox, Pass::Whole).await {
            Err(error) if could_fit && matches!(error.code(), "ENOSPC" | "EDQUOT") => {}
            result => return result,
        }
        // Nothing is given up for a snapshot that would turn out to be damaged.
        let checking = Arc::clone(&this);
        blocking(move || checking.check_content()).await?;
        // Even if this pass could not remove everything, the files that it did remove must come back.
        let consequence = match this.send(sandbox, Pass::MakeRoom).await {
            Ok(()) => "the workspace was changed to make room, and is only partly restored",
            Err(_) => "the workspace may have been changed to make room",
        };
        this.send(sandbox, Pass::Whole).await.map_err(|error| after(consequence, error))
    }

    async fn send(self: &Arc<Self>, sandbox: &dyn Sandbox, pass: Pass) -> Result<()> {
        let this = Arc::clone(self);
        archive::write(sandbox, ".", move |writer| this.write(writer, pass)).await
    }

    fn check_content(&self) -> Result<()> {
        for (path, entry) in &self.target.tree {
            if let Content::File { size, hash } = &entry.content
                && !self.is_right(path, entry)
            {
                self.store.get_blob(*size, hash, &mut |_| Ok(()))?;
            }
        }
        Ok(())
    }

    fn has_folder(&self, path: &[u8]) -> bool {
        path.is_empty() || self.found.get(path).is_some_and(|it| it.content == Content::Folder)
    }

    /// Whether what is at this path can stay. A folder's mode and time are set in any case.
    fn is_right(&self, path: &[u8], entry: &Entry) -> bool {
        match &entry.content {
            Content::Folder => self.has_folder(path),
            Content::HardLink(first) => {
                self.found.get(path).is_some_and(|found| found.content == entry.content)
                    && self.found.get(first) == self.target.tree.get(first)
            }
            _ => self.found.get(path) == Some(entry),
        }
    }

    fn write(&self, writer: &mut Writer, pass: Pass) -> Result<()> {
        writer.reset()?;
        let mut kept = KeptNames::new();
        kept.insert(b"", Vec::new());
        for (path, entry) in self.entries() {
            let is_right = self.is_right(path, &entry);
            if !is_right && pass == Pass::MakeRoom {
                continue;
            }
            keep(&mut kept, path);
            if is_right && entry.content != Content::Folder {
                continue;
            }
            if is_right {
                kept.insert(path, Vec::new());
            } else if self.has_folder(parent(path)) {
                // This fails for a folder on the way to a mount, which is a mount point itself.
                writer.remove(path.to_vec())?;
            }
            // A folder that is there is sent too, which opens it for what is to change in it.
            writer.item(item(path, &entry))?;
            if let Content::File { size, hash } = &entry.content {
                self.store.get_blob(*size, hash, &mut |piece| writer.content(piece))?;
            }
        }
        for path in &self.target.spared {
            keep(&mut kept, path);
        }
        for (folder, names) in &kept {
            writer.prune(folder, names)?;
        }
        Ok(())
    }

    /// The snapshot's entries, and then the folders that only lead to a spared path.
    fn entries(&self) -> impl Iterator<Item = (&[u8], Cow<'_, Entry>)> {
        let own = manifest::in_order(&self.target.tree);
        let leading = self.target.leading.keys().filter_map(|path| {
            let found = self.found.get(path).filter(|found| found.content == Content::Folder)?;
            let opened = Entry { mode: found.mode | 0o700, ..found.clone() };
            Some((path.as_slice(), Cow::Owned(opened)))
        });
        own.map(|(path, entry)| (path.as_slice(), Cow::Borrowed(entry))).chain(leading)
    }
}

/// The names to keep in each folder that was there already. A new folder has nothing extra in it.
type KeptNames<'a> = BTreeMap<&'a [u8], Vec<&'a [u8]>>;

fn keep<'a>(kept: &mut KeptNames<'a>, path: &'a [u8]) {
    if let Some(names) = kept.get_mut(parent(path)) {
        names.extend(path.rsplit(|&byte| byte == b'/').next());
    }
}

/// Has an error say what became of the workspace.
fn after(consequence: &str, error: Error) -> Error {
    match error {
        Error::File(error) => error.after(consequence).into(),
        Error::SnapshotFailed { cause, cure, .. } => {
            Error::snapshot_failed(format!("{consequence}: {cause}"), cure)
        }
        Error::Exhausted { cause, cure, .. } => {
            Error::exhausted(format!("{consequence}: {cause}"), cure)
        }
        Error::SandboxLost { cause, .. } => {
            Error::sandbox_lost(format!("{cause}, and {consequence}"))
        }
        other => other,
    }
}
