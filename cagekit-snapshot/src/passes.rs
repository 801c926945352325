//! The passes in which a restore is sent to the sandbox, for both kinds of snapshot.

use std::sync::Arc;

use cagekit_core::{Error, Result};

use crate::blocking;
use crate::manifest::{Content, Entry, Tree};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pass {
    /// Writes what differs, and removes what is extra.
    Full,
    /// Only removes entries that differ or are extra, and so needs no free space.
    FreeSpace,
}

/// How much a sandbox's private files can add up to.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    pub(crate) own_bytes: u64,
    /// The size of the files that it shares with a snapshot, which take no room until they change.
    pub(crate) shared_bytes: u64,
}

impl Capacity {
    /// Whether `tree` could fit, if only the entries that are not up to date have to be written.
    pub(crate) fn could_hold(
        self,
        tree: &Tree,
        is_up_to_date: impl Fn(&[u8], &Entry) -> bool,
    ) -> bool {
        let mut total: u64 = 0;
        let mut to_write: u64 = 0;
        for (path, entry) in tree {
            let Content::File { size, .. } = entry.content else { continue };
            total = total.saturating_add(size);
            if !is_up_to_date(path, entry) {
                to_write = to_write.saturating_add(size);
            }
        }
        to_write <= self.own_bytes && total <= self.own_bytes.saturating_add(self.shared_bytes)
    }
}

/// One restore, after the sandbox has reported what it has.
pub(crate) trait Restorer: Send + Sync + 'static {
    /// Whether the snapshot's files would fit if the sandbox had no others.
    fn could_fit(&self) -> bool;

    /// Reads the content that a full pass would send, and fails if any is damaged.
    fn verify_needed_blobs(&self) -> Result<()>;
}

/// Carries out a restore. The first attempt changes nothing if it fails, but needs space for the old
/// files beside the new ones. If the disk is too full for that, the old files are removed first.
pub(crate) async fn run<R: Restorer, F: Future<Output = Result<()>>>(
    restore: R,
    send: impl Fn(Arc<R>, Pass) -> F,
) -> Result<()> {
    let restore = Arc::new(restore);
    match send(Arc::clone(&restore), Pass::Full).await {
        Err(error) if matches!(error.code(), "ENOSPC" | "EDQUOT") && restore.could_fit() => {}
        result => return result,
    }

    // Verify the blobs first, so that no file is removed for a snapshot that turns out to be damaged.
    let restore_to_check = Arc::clone(&restore);
    blocking(move || restore_to_check.verify_needed_blobs()).await?;

    // Carry on even if this pass fails, because the files that it did remove must be replaced.
    let consequence = match send(Arc::clone(&restore), Pass::FreeSpace).await {
        Ok(()) => "the workspace was changed to make room, and is only partly restored",
        Err(_) => "the workspace may have been changed to make room",
    };
    send(restore, Pass::Full).await.map_err(|error| with_consequence(consequence, error))
}

/// Adds to an error's message what happened to the workspace.
fn with_consequence(consequence: &str, error: Error) -> Error {
    match error {
        Error::File(error) => error.with_consequence(consequence).into(),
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
