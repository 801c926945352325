//! Reads a workspace into a tree of hashes.

use std::collections::HashMap;

use cagekit_core::{Error, Result};
use cagekit_link::archive::{Kind, Reader, Time, Version};

use crate::blob_writer::BlobWriter;
use crate::manifest::{self, Content, Entry, Hash, STORED_MODE_BITS, Tree};

/// A file's `ctime` lags behind the clock by a tick or two.
const CLOCK_SLACK_NANOSECONDS: u32 = 30_000_000;
const NANOSECONDS_PER_SECOND: u32 = 1_000_000_000;

/// The hashes from one scan, so that the next scan need not read unchanged files.
#[derive(Default)]
pub(crate) struct ScanCache {
    /// Each file's hash, by its version and size.
    hashes: HashMap<(Version, u64), Hash>,
    /// A file that changed after this time must be read again, because a second change within the
    /// same clock tick would not show in its version.
    pub(crate) since: Option<Time>,
}

/// Reads an archive of the workspace. Returns its tree, and the cache for the next scan. With
/// `blobs`, all content that is read is stored too.
///
/// Returns `None` if the archive leaves out the content of a file that is not in `cache`.
pub(crate) fn scan(
    reader: &mut Reader,
    cache: &ScanCache,
    blobs: Option<&BlobWriter>,
) -> Result<Option<(Tree, ScanCache)>> {
    let mut entries = Vec::new();
    let mut hashes = HashMap::with_capacity(cache.hashes.len());
    while let Some(item) = reader.next_item()? {
        let content = match item.kind {
            Kind::Folder => Content::Folder,
            Kind::Link(target) => Content::Link(target),
            Kind::HardLink(original) => Content::HardLink(original),
            Kind::Fifo => Content::Fifo,
            Kind::File { size, has_content, version } => {
                let hash = if has_content {
                    match blobs {
                        Some(blobs) => {
                            blobs.put_blob(size, |on_chunk| reader.read_content(on_chunk))?
                        }
                        None => hash_content(reader)?,
                    }
                } else if let Some(hash) = cache.hashes.get(&(version, size)) {
                    *hash
                } else {
                    return Ok(None);
                };
                hashes.insert((version, size), hash);
                Content::File { size, hash }
            }
        };
        let entry = Entry { content, mode: item.mode & STORED_MODE_BITS, modified: item.modified };
        entries.push((item.path, entry));
    }

    let tree: Tree = entries.into_iter().collect();
    if !manifest::is_safe_to_unpack(&tree) {
        return Err(Error::snapshot_failed(
            "the sandbox sent files that do not fit together",
            "try again",
        ));
    }
    let since = minus_clock_slack(reader.began);
    Ok(Some((tree, ScanCache { hashes, since: Some(since) })))
}

fn minus_clock_slack((seconds, nanoseconds): Time) -> Time {
    if nanoseconds >= CLOCK_SLACK_NANOSECONDS {
        (seconds, nanoseconds - CLOCK_SLACK_NANOSECONDS)
    } else {
        (seconds.saturating_sub(1), nanoseconds + NANOSECONDS_PER_SECOND - CLOCK_SLACK_NANOSECONDS)
    }
}

fn hash_content(reader: &mut Reader) -> Result<Hash> {
    let mut hasher = blake3::Hasher::new();
    reader.read_content(|chunk| {
        hasher.update(chunk);
        Ok(())
    })?;
    Ok(hasher.finalize().into())
}
