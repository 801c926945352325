//! The manifest, which lists what a snapshot holds. These types are the stored format, so changing
//! them needs a new format version.

use std::collections::BTreeMap;

use cagekit_link::archive::{is_plain, parent};
use serde::{Deserialize, Serialize};

const MAGIC: &[u8] = b"cagekit-snapshot 1\n";

/// The bits of a mode that a snapshot keeps: the permissions and the sticky bit, but not setuid or
/// setgid.
pub(crate) const STORED_MODE_BITS: u32 = 0o1777;

/// The BLAKE3 hash of a file's content.
pub(crate) type Hash = [u8; 32];

/// Entries by their path in the workspace. The order puts a folder before its contents.
pub(crate) type Tree = BTreeMap<Vec<u8>, Entry>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The id of the sandbox that the snapshot was taken of.
    pub(crate) sandbox: String,
    /// Seconds and nanoseconds since the Unix epoch.
    pub(crate) created: (i64, u32),
    pub(crate) tree: Tree,
    /// Paths that the sandbox could not see, because they were mounted over or hidden. A restore
    /// must not remove them just because the tree lacks them.
    pub(crate) unseen: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) content: Content,
    pub(crate) mode: u32,
    pub(crate) modified: (i64, u32),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Content {
    Folder,
    File {
        size: u64,
        hash: Hash,
    },
    /// A symlink, with its target.
    Link(Vec<u8>),
    /// A hard link to the file at this path.
    HardLink(Vec<u8>),
    Fifo,
}

impl Manifest {
    pub(crate) fn encode(&self) -> Vec<u8> {
        // Writing these plain types to a vector cannot fail.
        postcard::to_extend(self, MAGIC.to_vec()).unwrap_or_default()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let manifest: Self = postcard::from_bytes(bytes.strip_prefix(MAGIC)?).ok()?;
        is_safe_to_unpack(&manifest.tree).then_some(manifest)
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = (u64, &Hash)> {
        files(&self.tree)
    }
}

/// The size and the hash of each file.
pub(crate) fn files(tree: &Tree) -> impl Iterator<Item = (u64, &Hash)> {
    tree.values().filter_map(|entry| match &entry.content {
        Content::File { size, hash } => Some((*size, hash)),
        _ => None,
    })
}

/// Whether any tool that unpacks the tree in order would stay inside the target folder.
pub(crate) fn is_safe_to_unpack(tree: &Tree) -> bool {
    let content_at = |path: &[u8]| tree.get(path).map(|entry| &entry.content);
    tree.iter().all(|(path, entry)| {
        let is_in_folder =
            parent(path).is_empty() || content_at(parent(path)) == Some(&Content::Folder);
        let has_target = match &entry.content {
            Content::HardLink(target) => matches!(content_at(target), Some(Content::File { .. })),
            _ => true,
        };
        is_plain(path) && is_in_folder && has_target
    })
}

/// Every entry. Hard links come last, so that the files they point to exist by then.
pub(crate) fn in_unpack_order(tree: &Tree) -> impl Iterator<Item = (&Vec<u8>, &Entry)> {
    let is_hard_link = |(_, entry): &(_, &Entry)| matches!(entry.content, Content::HardLink(_));
    let others = tree.iter().filter(move |path_and_entry| !is_hard_link(path_and_entry));
    let hard_links = tree.iter().filter(is_hard_link);
    others.chain(hard_links)
}
