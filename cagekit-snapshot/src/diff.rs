//! What has changed since a snapshot.

use std::collections::BTreeSet;
use std::time::Duration;

use cagekit_core::{Files, Result};

use crate::manifest::{Content, Entry, Tree};
use crate::{SnapshotStore, blocking};

const MAX_TEXT_BYTES: u64 = 1 << 20;
const MAX_PATCH_BYTES: usize = 8 << 20;

/// How the workspace differs from a snapshot. A change of time alone is none.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// The paths that are new, folders too.
    pub added: Vec<String>,
    /// The paths whose content, kind or mode is another.
    pub changed: Vec<String>,
    /// The paths that are gone.
    pub removed: Vec<String>,
    /// A unified patch, for `patch -p1`, of the UTF-8 files of up to 1 MiB outside `.git`.
    pub patch: String,
    /// Whether the patch reached 8 MiB, and so lacks some files.
    pub truncated: bool,
}

/// A further name stands for the file that it names.
fn entry_at<'a>(tree: &'a Tree, path: &[u8]) -> Option<&'a Entry> {
    match tree.get(path)? {
        Entry { content: Content::HardLink(first), .. } => tree.get(first),
        entry => Some(entry),
    }
}

pub(crate) async fn diff(
    files: Files<'_>,
    store: &SnapshotStore,
    before: &Tree,
    now: &Tree,
) -> Result<Diff> {
    let mut diff = Diff::default();
    for path in BTreeSet::from_iter(before.keys().chain(now.keys())) {
        let (old, new) = (entry_at(before, path), entry_at(now, path));
        let name = String::from_utf8_lossy(path).into_owned();
        match (old, new) {
            (Some(old), Some(new)) if (&old.content, old.mode) == (&new.content, new.mode) => {
                continue;
            }
            (Some(_), Some(_)) => diff.changed.push(name.clone()),
            (Some(_), None) => diff.removed.push(name.clone()),
            (None, _) => diff.added.push(name.clone()),
        }
        let (old, new) = (old.map(|one| one.content.clone()), new.map(|one| &one.content));
        let is_small = |content: Option<&Content>| {
            matches!(content, None | Some(Content::File { size: ..=MAX_TEXT_BYTES, .. }))
        };
        if !is_small(old.as_ref()) || !is_small(new) || name.split('/').any(|part| part == ".git") {
            continue;
        }
        diff.truncated |= diff.patch.len() > MAX_PATCH_BYTES;
        if diff.truncated || name.as_bytes() != path {
            continue;
        }
        let new = match new {
            None => None,
            // It may have gone, or be closed to its owner.
            Some(_) => match files.read_range(&name, 0, MAX_TEXT_BYTES).await {
                Err(cagekit_core::Error::File(_)) => continue,
                read => Some(read?),
            },
        };
        let store = store.clone();
        diff.patch += &blocking(move || Ok(patch(&name, read(&store, old)?, new))).await?;
    }
    Ok(diff)
}

fn read(store: &SnapshotStore, content: Option<Content>) -> Result<Option<Vec<u8>>> {
    let Some(Content::File { size, hash }) = content else { return Ok(None) };
    let mut bytes = Vec::new();
    store.get_blob(size, &hash, &mut |piece| {
        bytes.extend_from_slice(piece);
        Ok(())
    })?;
    Ok(Some(bytes))
}

fn patch(name: &str, old: Option<Vec<u8>>, new: Option<Vec<u8>>) -> String {
    let label = |side: &str, content: &Option<Vec<u8>>| match content {
        None => "/dev/null".to_owned(),
        // A name must not be able to pass for more of the patch.
        Some(_) if name.contains(|c: char| c.is_control() || " \"\\".contains(c)) => {
            let escape = |byte: u8| match byte {
                b'"' | b'\\' | ..b' ' | 0x7f.. => format!("\\{byte:03o}"),
                plain => char::from(plain).to_string(),
            };
            format!("\"{side}/{}\"", String::from_iter(name.bytes().map(escape)))
        }
        Some(_) => format!("{side}/{name}"),
    };
    let labels = (label("a", &old), label("b", &new));
    let text = |bytes: Option<Vec<u8>>| {
        String::from_utf8(bytes.unwrap_or_default()).ok().filter(|t| !t.contains('\0'))
    };
    let (Some(old), Some(new)) = (text(old), text(new)) else { return String::new() };
    // Only a line feed ends a line in a patch.
    let (old, new) =
        (Vec::from_iter(old.split_inclusive('\n')), Vec::from_iter(new.split_inclusive('\n')));
    let mut config = similar::TextDiff::configure();
    let lines =
        config.timeout(Duration::from_secs(1)).newline_terminated(true).diff_slices(&old, &new);
    lines.unified_diff().header(&labels.0, &labels.1).to_string()
}
