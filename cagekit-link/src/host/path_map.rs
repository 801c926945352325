//! Maps a sandbox's usual paths to real ones in bare mode, which has no root of its own.

use std::path::{Path, PathBuf};

/// Turns paths such as `/workspace/a` into real host paths. The default map changes nothing.
#[derive(Debug, Clone, Default)]
pub struct PathMap {
    /// Each usual folder, with its real path.
    pub moved_folders: Vec<(&'static str, String)>,
    /// Real host folders. A path inside one is never mapped, even if it is also inside a usual
    /// folder.
    pub real_folders: Vec<PathBuf>,
}

impl PathMap {
    /// Returns the real path for `path`.
    pub fn real_path(&self, path: &str) -> String {
        for (usual, real) in &self.moved_folders {
            let Some(rest) = path.strip_prefix(usual) else { continue };
            let is_inside = rest.is_empty() || rest.starts_with('/');
            if is_inside && !self.is_real(path) {
                return format!("{real}{rest}");
            }
        }
        path.to_owned()
    }

    fn is_real(&self, path: &str) -> bool {
        self.real_folders.iter().any(|folder| Path::new(path).starts_with(folder))
    }

    /// Maps the values of environment variables, each of which may be a path or a list of paths.
    pub(crate) fn map_env(
        &self,
        env: impl IntoIterator<Item = (String, String)>,
    ) -> Vec<(String, String)> {
        env.into_iter().map(|(name, value)| (name, self.map_path_list(value))).collect()
    }

    fn map_path_list(&self, list: String) -> String {
        if self.moved_folders.is_empty() {
            return list;
        }
        let paths: Vec<String> = list.split(':').map(|path| self.real_path(path)).collect();
        paths.join(":")
    }
}
