//! Computes what has changed in a workspace since a snapshot.
//!
//! `changes` compares two trees, `contents` fetches the files that differ, and `section` writes each
//! in git's format. Git cannot express every change, and one that it refuses would make it refuse
//! the whole patch. So `git_apply` models what git does with the patch: it says which changes may go
//! in, and at the end which paths would still differ from the workspace.

mod changes;
mod contents;
mod git_apply;
mod section;

use std::collections::BTreeMap;

use cagekit_core::{Files, Result, Sandbox, escape_workspace_path};

use self::changes::{Change, Trees};
use self::git_apply::AppliedChanges;
use self::section::{Section, Side};
use crate::manifest::Tree;
use crate::{SnapshotStore, blocking};

/// The content of a larger file is left out of the patch.
const MAX_FILE_BYTES: u64 = 8 << 20;

const MAX_PATCH_BYTES: usize = 8 << 20;

/// The limit on the total size of the files compared for one patch. Without it, a million hard
/// links to one large file would keep the host busy for hours.
const MAX_COMPARED_BYTES: u64 = 256 << 20;

/// How a workspace differs from a snapshot. A sandbox's `diff` call returns this.
///
/// A changed modification time alone does not count as a difference. The lists of paths leave out
/// mounts and hidden paths, and cover every other difference. Git's format cannot express them all,
/// so check [`complete`](Self::complete) before you rely on the patch.
///
/// # Examples
///
/// ```
/// # use cagekit_snapshot::Diff;
/// fn report(diff: &Diff) {
///     for path in &diff.added {
///         println!("added: {path}");
///     }
///     if diff.complete {
///         print!("{}", diff.patch);
///     } else {
///         println!("the patch does not reproduce {:?}", diff.omitted);
///     }
/// }
/// # report(&Diff::default());
/// ```
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// The paths that are new, including folders.
    pub added: Vec<String>,
    /// The paths whose content, kind or mode has changed.
    pub changed: Vec<String>,
    /// The paths that are gone.
    pub removed: Vec<String>,
    /// A patch in git's format, for `git apply` or `patch -p1`. It has no binary content.
    pub patch: String,
    /// Whether files were left out of the patch because they, or the patch, exceeded a size limit.
    pub truncated: bool,
    /// Whether the patch turns the snapshot's files into the workspace's. If so, `omitted` is
    /// empty.
    pub complete: bool,
    /// The paths that would still differ after the patch is applied, such as an empty folder, a
    /// large or binary file, or a file whose content is in the patch but whose mode git cannot express.
    pub omitted: Vec<String>,
}

/// The diff of a workspace that has not changed.
impl Default for Diff {
    fn default() -> Self {
        Self {
            added: Vec::new(),
            changed: Vec::new(),
            removed: Vec::new(),
            patch: String::new(),
            truncated: false,
            complete: true,
            omitted: Vec::new(),
        }
    }
}

/// Compares a snapshot's tree with the workspace's. The `mounted` paths are left out, because the
/// sandbox cannot see the workspace's files there.
pub(crate) async fn diff(
    sandbox: &dyn Sandbox,
    store: &SnapshotStore,
    before: Tree,
    now: Tree,
    mounted: Vec<String>,
) -> Result<Diff> {
    let (trees, mut diff, changes) = blocking(move || {
        let trees = Trees::new(before, now, &mounted);
        let (diff, changes) = trees.compare();
        Ok((trees, diff, changes))
    })
    .await?;

    let files = Files::new(sandbox);
    let mut applied = AppliedChanges::default();
    let mut sections = BTreeMap::new();
    let mut patch_bytes = 0;
    let mut remaining_bytes = MAX_COMPARED_BYTES;
    for change in changes {
        if !applied.allows(&trees.before, &change) {
            continue;
        }
        if change.bytes_to_read() > MAX_FILE_BYTES.min(remaining_bytes)
            || patch_bytes > MAX_PATCH_BYTES
        {
            diff.truncated = true;
            continue;
        }
        remaining_bytes -= change.bytes_to_read();

        let Some(section) = make_section(files, store, &change).await? else { continue };
        match section {
            Section::Text(text) => {
                patch_bytes += text.len();
                if patch_bytes > MAX_PATCH_BYTES {
                    diff.truncated = true;
                } else {
                    sections.insert(change.path.clone(), text);
                    applied.record(&change);
                }
            }
            Section::TooManyLines => diff.truncated = true,
            Section::NotText => {}
        }
    }

    blocking(move || {
        diff.patch = sections.into_values().collect();
        diff.omitted = applied.differences(&trees).into_iter().map(escape_workspace_path).collect();
        diff.complete = diff.omitted.is_empty();
        Ok(diff)
    })
    .await
}

/// Makes the patch's section for one change. Returns `None` if the new file cannot be read, or has
/// changed since the scan.
async fn make_section(
    files: Files<'_>,
    store: &SnapshotStore,
    change: &Change,
) -> Result<Option<Section>> {
    if let Some((old_mode, new_mode)) = change.modes_if_content_is_same() {
        return Ok(Some(Section::Text(section::mode_change(&change.path, old_mode, new_mode))));
    }

    let new = match &change.new {
        Some(new) => match contents::read_new(files, &change.path, new).await? {
            Some(bytes) => Some(Side { mode: new.git_mode(), bytes }),
            None => return Ok(None),
        },
        None => None,
    };
    let store = store.clone();
    let change = change.clone();
    let section = blocking(move || content_change(&store, &change, new)).await?;
    Ok(Some(section))
}

/// Reads the old content from the store, and compares it with `new`.
fn content_change(store: &SnapshotStore, change: &Change, new: Option<Side>) -> Result<Section> {
    let old = match &change.old {
        Some(old) => Some(Side { mode: old.git_mode(), bytes: contents::read_old(store, old)? }),
        None => None,
    };
    Ok(section::content_change(&change.path, old.as_ref(), new.as_ref()))
}
