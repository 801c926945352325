//! Reads a workspace into a tree of hashes.

use std::collections::HashMap;

use cagekit_core::{Error, Result};
use cagekit_link::archive::{Kind, Reader, Time, Version};

use crate::blob_writer::BlobWriter;
use crate::manifest::{self, Content, Entry, Hash, Tree};

/// A file's time of change lags behind the clock, by a tick or two.
const CLOCK_SLACK_NANOSECONDS: u32 = 30_000_000;

/// What a scan has learned, so that the next need not read the files that stayed the same.
#[derive(Default)]
pub(crate) struct Known {
    hashes: HashMap<(Version, u64), Hash>,
    /// A file that changed since may have changed again within the same tick.
    pub(crate) since: Option<Time>,
}

/// Gives none if the content of a file that is not known was left out. With a store, it keeps all
/// content that it reads.
pub(crate) fn scan(
    reader: &mut Reader,
    known: &Known,
    store: Option<&BlobWriter>,
) -> Result<Option<(Tree, Known)>> {
    let (mut entries, mut hashes) = (Vec::new(), HashMap::with_capacity(known.hashes.len()));
    while let Some(item) = reader.next_item()? {
        let content = match item.kind {
            Kind::Folder => Content::Folder,
            Kind::Link(target) => Content::Link(target),
            Kind::HardLink(first) => Content::HardLink(first),
            Kind::Fifo => Content::Fifo,
            Kind::File { size, has_content, version } => {
                let hash = match (has_content, store, known.hashes.get(&(version, size))) {
                    (true, Some(store), _) => {
                        store.put_blob(size, |take| reader.read_content(take))?
                    }
                    (true, None, _) => hash_content(reader)?,
                    (false, _, Some(hash)) => *hash,
                    (false, _, None) => return Ok(None),
                };
                hashes.insert((version, size), hash);
                Content::File { size, hash }
            }
        };
        entries.push((
            item.path,
            Entry { content, mode: item.mode & 0o1777, modified: item.modified },
        ));
    }
    let tree = Tree::from_iter(entries);
    if !manifest::is_sound(&tree) {
        return Err(Error::snapshot_failed(
            "the sandbox sent files that do not fit together",
            "try again",
        ));
    }
    let since = match reader.began {
        (seconds, nanoseconds @ CLOCK_SLACK_NANOSECONDS..) => {
            (seconds, nanoseconds - CLOCK_SLACK_NANOSECONDS)
        }
        (seconds, nanoseconds) => {
            (seconds.saturating_sub(1), nanoseconds + 1_000_000_000 - CLOCK_SLACK_NANOSECONDS)
        }
    };
    Ok(Some((tree, Known { hashes, since: Some(since) })))
}

fn hash_content(reader: &mut Reader) -> Result<Hash> {
    let mut hasher = blake3::Hasher::new();
    reader.read_content(|piece| {
        hasher.update(piece);
        Ok(())
    })?;
    Ok(hasher.finalize().into())
}
