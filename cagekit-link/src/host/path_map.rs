//! Where the usual folders are, in a sandbox that has no root of its own.

use std::path::{Path, PathBuf};

/// Turns paths such as `/workspace/a` into real ones. The default changes nothing.
#[derive(Debug, Clone, Default)]
pub struct Relocation {
    /// Each usual folder, and its real path.
    pub moved: Vec<(&'static str, String)>,
    /// Real folders. A path in one is meant as it is, even if that lies in a usual folder.
    pub real: Vec<PathBuf>,
}

impl Relocation {
    /// The real path.
    pub fn path(&self, path: &str) -> String {
        let is_real = || self.real.iter().any(|folder| Path::new(path).starts_with(folder));
        let moved = self.moved.iter().find_map(|(usual, real)| {
            let rest = path.strip_prefix(usual)?;
            ((rest.is_empty() || rest.starts_with('/')) && !is_real())
                .then(|| format!("{real}{rest}"))
        });
        moved.unwrap_or_else(|| path.to_owned())
    }

    /// Variables, whose values may be paths or lists of them.
    pub(crate) fn env(
        &self,
        env: impl IntoIterator<Item = (String, String)>,
    ) -> Vec<(String, String)> {
        let paths = |value: String| match self.moved.is_empty() {
            true => value,
            false => Vec::from_iter(value.split(':').map(|part| self.path(part))).join(":"),
        };
        env.into_iter().map(|(name, value)| (name, paths(value))).collect()
    }
}
