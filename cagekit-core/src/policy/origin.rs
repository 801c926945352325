//! The files that a policy was read from.

use std::path::PathBuf;

/// The files that a policy was read from. They are no part of its value, so any two are equal.
#[derive(Debug, Clone, Default)]
pub(super) struct Origins(Vec<Origin>);

#[derive(Debug, Clone)]
pub(super) struct Origin {
    /// An absolute path.
    pub(super) path: PathBuf,
    /// Whether the file holds a secret's value, and so has to be hidden.
    pub(super) holds_secret: bool,
    /// Whether the next start would take the file as it finds it, and so it has to be read-only.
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
