//! The files that the next start of cagekit would run, besides the process's own executable.

use std::path::PathBuf;
use std::sync::OnceLock;

static DECLARED: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// The Python or the Node package names its own files and its interpreter's when it is loaded.
/// They need not exist. Only the first call counts.
pub fn declare(parts: Vec<PathBuf>) {
    let _ = DECLARED.set(parts);
}

/// What a package has declared. A Rust program has declared nothing.
pub fn declared() -> &'static [PathBuf] {
    DECLARED.get().map_or(&[], Vec::as_slice)
}
