//! Whole snapshots and forks, which have the home folder and root's system besides the workspace.
//!
//! The sandbox sends them as one archive of [parts](cagekit_link::archive::parts), and a whole snapshot's tree
//! keeps that shape: its top folders are `workspace`, `home` and `system`. The first two are complete.
//! The system has only what differs from the image, and lists the rest as unchanged.
//!
//! `parts` chooses the parts of a sandbox, and `origin` says which sandboxes can use a snapshot.
//! `restore` makes a sandbox match one, and `image_files` fetches the image's own version of what the
//! sandbox has changed since.

mod image_files;
mod origin;
mod parts;
mod restore;

use std::collections::HashMap;
use std::pin::pin;

use cagekit_core::{Error, Result};
use cagekit_link::archive::parts::{Part, SYSTEM};

pub(crate) use self::image_files::Spool;
pub(crate) use self::parts::{Purpose, Selection};
use crate::manifest::{Content, STORED_MODE_BITS, Tree, Whole};
use crate::scan::Listing;
use crate::{Snapshot, Workspace};

/// The names of the parts, besides [`SYSTEM`].
pub(crate) const WORKSPACE: &str = "workspace";
pub(crate) const HOME: &str = "home";
pub(crate) const PART_NAMES: [&str; 3] = [SYSTEM, HOME, WORKSPACE];

/// The name of the part that holds a path.
pub(crate) fn part_of(path: &[u8]) -> &[u8] {
    path.split(|&byte| byte == b'/').next().unwrap_or(path)
}

/// Returns a whole snapshot's workspace, as a snapshot of only the workspace would have it.
pub(crate) fn workspace_tree(mut tree: Tree) -> Tree {
    separate_hard_links(&mut tree, |original, link| part_of(original) != part_of(link));
    let prefix = format!("{WORKSPACE}/");
    let mut workspace = Tree::new();
    for (path, mut entry) in tree {
        let Some(relative) = path.strip_prefix(prefix.as_bytes()) else { continue };
        if let Content::HardLink(original) = &mut entry.content {
            original.drain(..prefix.len());
        }
        entry.mode &= STORED_MODE_BITS;
        workspace.insert(relative.to_vec(), entry);
    }
    workspace
}

/// Turns the hard links that `is_impossible` selects into copies. Within one part, the links to the
/// same file share a copy. `is_impossible` gets the file's path and then the link's.
pub(crate) fn separate_hard_links(tree: &mut Tree, is_impossible: impl Fn(&[u8], &[u8]) -> bool) {
    let mut copies: HashMap<(&[u8], &[u8]), &[u8]> = HashMap::new();
    let mut replacements = Vec::new();
    for (path, entry) in &*tree {
        if let Content::HardLink(original) = &entry.content
            && is_impossible(original, path)
            && let Some(file) = tree.get(original)
        {
            let copy = *copies.entry((original, part_of(path))).or_insert(path);
            let mut replacement = file.clone();
            if copy != path && !is_impossible(copy, path) {
                replacement.content = Content::HardLink(copy.to_vec());
            }
            replacements.push((path.clone(), replacement));
        }
    }
    tree.extend(replacements);
}

/// Makes the parts those of an archive for a new sandbox, whose workspace has its shared files already.
fn build_on_shared_files(parts: &mut [Part]) {
    for part in parts {
        part.is_difference = part.name == WORKSPACE;
        part.needs_no_undo = true;
    }
}

impl Workspace {
    /// Takes a whole snapshot, into the policy's store or else the default one.
    pub async fn whole_snapshot(&self) -> Result<Snapshot> {
        let parts = self.parts(self.own_selection(), Purpose::Read).await?;
        self.take_snapshot(Some(parts)).await
    }

    /// Checks what the sandbox sent for a whole snapshot, and adds where it comes from.
    pub(crate) fn complete_whole(&self, listing: Listing) -> Result<(Tree, Whole)> {
        let Listing { tree, owners, unchanged } = listing;
        let whole = Whole { origin: self.origin(), owners, unchanged };
        if !whole.fits(&tree) {
            return Err(Error::snapshot_failed(
                "the workspace or the home folder is no longer a folder, or the sandbox sent files \
                 that do not fit together",
                "put the folder back, and try again",
            ));
        }
        Ok((tree, whole))
    }

    /// Copies the selected parts straight into a sandbox that has run nothing yet.
    pub(crate) async fn copy_parts_to(&self, other: &Self, selection: Selection) -> Result<()> {
        let mut from = self.parts(selection, Purpose::Read).await?;
        let mut to = other.parts(selection, Purpose::Fill).await?;
        // Two workspaces that share a snapshot's files differ only in this one's changes.
        if other.policy.shared_files.is_some() {
            build_on_shared_files(&mut from);
            build_on_shared_files(&mut to);
        }
        cagekit_link::archive::parts::copy((&*self.sandbox, &from), (&*other.sandbox, &to)).await
    }

    /// Copies all that a whole snapshot would have into a sandbox that has run nothing yet.
    pub async fn copy_all_to(&self, other: &Self) -> Result<()> {
        other.check_origin(&self.origin())?;
        self.while_still(self.copy_parts_to(other, self.own_selection())).await
    }

    /// Does `work` while no process of the sandbox runs.
    pub(crate) async fn while_still<T: Send>(
        &self,
        work: impl Future<Output = Result<T>> + Send,
    ) -> Result<T> {
        let mut result = Err(Error::SandboxClosed);
        self.sandbox.while_still(pin!(async { result = work.await })).await?;
        result
    }
}
