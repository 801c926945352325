//! What a snapshot holds. These types are the stored format: a change needs a new version.

use std::collections::BTreeMap;

use cagekit_link::archive::{is_plain, parent};
use serde::{Deserialize, Serialize};

const MAGIC: &[u8] = b"cagekit-snapshot 1\n";

pub(crate) type Hash = [u8; 32];

/// By path, so a folder comes before what is in it.
pub(crate) type Tree = BTreeMap<Vec<u8>, Entry>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The id of the sandbox that it was taken of.
    pub(crate) sandbox: String,
    pub(crate) created: (i64, u32),
    pub(crate) tree: Tree,
    /// Paths that were mounted over or hidden. Their absence is no reason to remove them.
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
    Link(Vec<u8>),
    /// A further name for the file at this path.
    HardLink(Vec<u8>),
    Fifo,
}

impl Manifest {
    pub(crate) fn encode(&self) -> Vec<u8> {
        // Writing these plain types to a vector cannot fail.
        postcard::to_extend(self, MAGIC.to_vec()).unwrap_or_default()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes.strip_prefix(MAGIC)?)
            .ok()
            .filter(|one: &Self| is_sound(&one.tree))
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

/// Whether unpacking it in order would stay inside its folder, with any tool.
pub(crate) fn is_sound(tree: &Tree) -> bool {
    let content_at = |path: &[u8]| tree.get(path).map(|entry| &entry.content);
    tree.iter().all(|(path, entry)| {
        let is_placed =
            parent(path).is_empty() || content_at(parent(path)) == Some(&Content::Folder);
        is_plain(path)
            && is_placed
            && match &entry.content {
                Content::HardLink(first) => matches!(content_at(first), Some(Content::File { .. })),
                _ => true,
            }
    })
}

/// Every entry, with hard links last, when the files that they name are there.
pub(crate) fn in_order(tree: &Tree) -> impl Iterator<Item = (&Vec<u8>, &Entry)> {
    let is_hard_link = |(_, entry): &(_, &Entry)| matches!(entry.content, Content::HardLink(_));
    tree.iter().filter(move |one| !is_hard_link(one)).chain(tree.iter().filter(is_hard_link))
}
