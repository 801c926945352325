//! Divides a snapshot into the files that sandboxes can share, and the rest.
//!
//! The rest is a whole snapshot's home folder and system, and those entries of the workspace that an
//! overlay would show wrongly: hard links, which it separates when one is written, and whatever needs
//! an owner or a mode that the caller cannot give it on the host. FIFOs have no content to share.

use std::collections::{BTreeSet, HashSet};

use cagekit_link::archive::parts::SET_GID_BIT;
use serde::{Deserialize, Serialize};

use crate::manifest::{self, Content, Entry, Manifest, Origin, Owners, Tree};
use crate::restore::ancestors;
use crate::whole::{WORKSPACE, part_of, separate_hard_links};

/// What a sandbox needs besides the shared files. Its paths are those of a whole snapshot.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Rest {
    /// The total size of the shared files.
    pub(crate) shared_bytes: u64,
    /// Present for a whole snapshot.
    pub(crate) origin: Option<Origin>,
    pub(crate) tree: Tree,
    pub(crate) owners: Owners,
    pub(crate) unchanged: BTreeSet<Vec<u8>>,
}

impl Rest {
    /// The encoding is the content's hash, and then the content.
    pub(super) fn encode(&self) -> Vec<u8> {
        // Writing these plain types to a vector cannot fail.
        let content = postcard::to_allocvec(self).unwrap_or_default();
        [blake3::hash(&content).as_bytes(), &content[..]].concat()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (hash, content) = bytes.split_first_chunk::<{ blake3::OUT_LEN }>()?;
        if blake3::hash(content) != *hash {
            return None;
        }
        postcard::from_bytes(content).ok()
    }
}

/// Returns the shared entries, by their paths in the workspace, and the rest.
pub(super) fn split(manifest: Manifest) -> (Tree, Rest) {
    let mut rest = Rest::default();
    let mut tree = match manifest.whole {
        Some(whole) => {
            rest.origin = Some(whole.origin);
            rest.owners = whole.owners;
            rest.unchanged = whole.unchanged;
            manifest.tree
        }
        None => as_only_part(manifest.tree, manifest.created),
    };
    let is_in_workspace = |path: &[u8]| part_of(path) == WORKSPACE.as_bytes();
    separate_hard_links(&mut tree, |file, link| is_in_workspace(file) != is_in_workspace(link));

    let mut copied: HashSet<Vec<u8>> = HashSet::new();
    for (path, entry) in &tree {
        if let Content::HardLink(file) = &entry.content {
            copied.extend(ancestors(file).map(<[u8]>::to_vec));
        }
        let has_other_owner = rest.owners.get(path).is_some_and(|owner| *owner != (0, 0));
        let is_special = matches!(entry.content, Content::HardLink(_) | Content::Fifo)
            || entry.mode & SET_GID_BIT != 0;
        if !is_in_workspace(path) || has_other_owner || is_special {
            copied.extend(ancestors(path).map(<[u8]>::to_vec));
        }
    }
    // A whole snapshot has the mode of the workspace's own folder too.
    if rest.origin.is_some() {
        copied.insert(WORKSPACE.into());
    }

    let prefix = format!("{WORKSPACE}/");
    let mut shared = Tree::new();
    for (path, entry) in tree {
        let is_copied = copied.contains(&path);
        if let Some(relative) = path.strip_prefix(prefix.as_bytes())
            && (!is_copied || entry.content == Content::Folder)
        {
            shared.insert(relative.to_vec(), entry.clone());
        }
        if is_copied {
            rest.tree.insert(path, entry);
        }
    }
    rest.owners.retain(|path, _| copied.contains(path));
    rest.shared_bytes = manifest::files(&shared).fold(0, |sum, (size, _)| sum.saturating_add(size));
    (shared, rest)
}

/// Gives a workspace's tree the shape of a whole snapshot's.
fn as_only_part(workspace: Tree, modified: (i64, u32)) -> Tree {
    let in_part = |path: &[u8]| [WORKSPACE.as_bytes(), b"/", path].concat();
    let top = Entry { content: Content::Folder, mode: 0o755, modified };
    let mut tree = Tree::from([(WORKSPACE.into(), top)]);
    for (path, mut entry) in workspace {
        if let Content::HardLink(file) = &mut entry.content {
            *file = in_part(file);
        }
        tree.insert(in_part(&path), entry);
    }
    tree
}
