//! The files that a policy was read from.

use std::path::PathBuf;

/// The files that a policy was read from.
///
/// Any two `Origins` compare equal, so that two policies with the same keys are equal wherever they
/// came from.
#[derive(Debug, Clone, Default)]
pub(super) struct Origins(Vec<Origin>);

/// One policy file.
#[derive(Debug, Clone)]
pub(super) struct Origin {
    /// The file's absolute path.
    pub(super) path: PathBuf,
    /// Whether the file holds a secret's value. If so, it must be hidden from the sandbox.
    pub(super) holds_secret: bool,
    /// Whether the next start would trust the file without verifying it. If so, it must be
    /// read-only in the sandbox.
    pub(super) must_stay_unchanged: bool,
}

impl Origins {
    pub(super) fn iter(&self) -> impl Iterator<Item = &Origin> {
        self.0.iter()
    }

    pub(super) fn push(&mut self, origin: Origin) {
        self.0.push(origin);
    }

    pub(super) fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }
}

impl PartialEq for Origins {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
