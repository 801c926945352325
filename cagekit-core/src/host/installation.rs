//! The files that the next start of cagekit would run, besides the process's own executable.

use std::path::PathBuf;
use std::sync::OnceLock;

static DECLARED: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Records the files of the installation. The Python or the Node package calls this when it is
/// loaded, with its own files and its interpreter's. The paths need not exist. Only the first call
/// has any effect.
pub fn declare(paths: Vec<PathBuf>) {
    let _ = DECLARED.set(paths);
}

/// The paths that were passed to [`declare`]. A Rust program has none.
pub fn declared() -> &'static [PathBuf] {
    DECLARED.get().map_or(&[], Vec::as_slice)
}
