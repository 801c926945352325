//! Files, listings, matches, and the pieces of a tree.

use cagekit_core::{Error, FileInfo, FileKind, Listing, Match, Matches, Result};
use cagekit_link::archive::pieces::{Piece, PieceWriter};
use cagekit_link::archive::{Item, Kind, Version, is_plain};
use prost_types::Timestamp;
use tokio::io::AsyncWrite;

use super::{required, time_from_proto};
use crate::v1::{self, tree_entry, tree_piece};

const MAX_PATH_BYTES: usize = 4095;
const NANOSECONDS_PER_SECOND: u32 = 1_000_000_000;

impl From<FileInfo> for v1::FileInfo {
    fn from(info: FileInfo) -> Self {
        let kind = match info.kind {
            FileKind::File => v1::FileKind::File,
            FileKind::Directory => v1::FileKind::Directory,
            FileKind::Symlink => v1::FileKind::Symlink,
            _ => v1::FileKind::Other,
        };
        let FileInfo { path, size, mode, modified, .. } = info;
        Self { path, kind: kind.into(), size, mode, modified: Some(modified.into()) }
    }
}

impl From<v1::FileInfo> for FileInfo {
    fn from(info: v1::FileInfo) -> Self {
        let kind = match info.kind() {
            v1::FileKind::File => FileKind::File,
            v1::FileKind::Directory => FileKind::Directory,
            v1::FileKind::Symlink => FileKind::Symlink,
            v1::FileKind::Other => FileKind::Other,
        };
        let modified = time_from_proto(info.modified.unwrap_or_default());
        Self::new(info.path, kind, info.size, info.mode, modified)
    }
}

impl From<Listing> for v1::Listing {
    fn from(listing: Listing) -> Self {
        let Listing { entries, truncated, unlisted, .. } = listing;
        Self { entries: entries.into_iter().map(Into::into).collect(), truncated, unlisted }
    }
}

impl From<v1::Listing> for Listing {
    fn from(message: v1::Listing) -> Self {
        let mut listing = Self::default();
        listing.entries = message.entries.into_iter().map(Into::into).collect();
        listing.truncated = message.truncated;
        listing.unlisted = message.unlisted;
        listing
    }
}

impl From<Matches> for v1::Matches {
    fn from(found: Matches) -> Self {
        let to_proto = |Match { path, line, text, .. }| v1::Match { path, line, text };
        Self {
            matches: found.matches.into_iter().map(to_proto).collect(),
            truncated: found.truncated,
        }
    }
}

impl From<v1::Matches> for Matches {
    fn from(message: v1::Matches) -> Self {
        let from_proto = |found: v1::Match| Match::new(&found.path, found.line, found.text);
        let mut found = Self::default();
        found.matches = message.matches.into_iter().map(from_proto).collect();
        found.truncated = message.truncated;
        found
    }
}

impl TryFrom<Piece> for v1::TreePiece {
    type Error = Error;

    fn try_from(piece: Piece) -> Result<Self> {
        let item = match piece {
            Piece::Item(item) => item,
            Piece::Content(bytes) => {
                return Ok(Self { kind: Some(tree_piece::Kind::Data(bytes.into())) });
            }
        };
        let kind = match item.kind {
            Kind::Folder => tree_entry::Kind::Folder(()),
            Kind::File { size, has_content: true, .. } => tree_entry::Kind::FileSize(size),
            Kind::Link(target) => tree_entry::Kind::SymlinkTarget(target),
            Kind::HardLink(target) => tree_entry::Kind::HardLinkTarget(target),
            Kind::Fifo => tree_entry::Kind::Fifo(()),
            Kind::File { has_content: false, .. } => {
                return Err(Error::exhausted("the sandbox sent a garbled folder", "try again"));
            }
        };
        let (seconds, nanos) = item.modified;
        let modified = Some(Timestamp { seconds, nanos: (nanos % NANOSECONDS_PER_SECOND) as i32 });
        let entry = v1::TreeEntry { path: item.path, mode: item.mode, modified, kind: Some(kind) };
        Ok(Self { kind: Some(tree_piece::Kind::Entry(entry)) })
    }
}

impl TryFrom<v1::TreeEntry> for Item {
    type Error = Error;

    fn try_from(entry: v1::TreeEntry) -> Result<Self> {
        let path = checked_path(entry.path)?;
        let kind = match required(entry.kind, "kind")? {
            tree_entry::Kind::Folder(()) => Kind::Folder,
            tree_entry::Kind::FileSize(size) => {
                Kind::File { size, has_content: true, version: Version::default() }
            }
            tree_entry::Kind::SymlinkTarget(target) => Kind::Link(target),
            tree_entry::Kind::HardLinkTarget(target) => Kind::HardLink(checked_path(target)?),
            tree_entry::Kind::Fifo(()) => Kind::Fifo,
        };
        let time = entry.modified.unwrap_or_default();
        let modified = (time.seconds, time.nanos.unsigned_abs() % NANOSECONDS_PER_SECOND);
        Ok(Self { path, kind, mode: entry.mode, modified })
    }
}

fn checked_path(path: Vec<u8>) -> Result<Vec<u8>> {
    if !is_plain(&path) || path.len() > MAX_PATH_BYTES {
        return Err(Error::invalid_argument(
            "an entry's path is absolute or over 4095 bytes, or has an empty, `.` or `..` part",
            "write it relative to the folder",
        ));
    }
    Ok(path)
}

impl v1::TreePiece {
    /// Adds this piece to an archive.
    pub async fn write_to(self, archive: &mut PieceWriter<impl AsyncWrite + Unpin>) -> Result<()> {
        match required(self.kind, "kind")? {
            tree_piece::Kind::Entry(entry) => archive.item(entry.try_into()?).await,
            tree_piece::Kind::Data(bytes) => archive.content(&bytes).await,
        }
    }
}
