//! The version that git tracks of a hidden path. A copy of it in the cache serves as that path's
//! cover.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::random_id;
use crate::host::propagate_shortage;
use crate::text::shown;
use crate::{Error, Result};

/// One file, symlink or folder that git has checked out.
#[derive(Debug, Clone)]
#[doc(hidden)]
pub enum TrackedEntry {
    /// A folder. Its contents are separate entries.
    Folder,
    /// A regular file.
    File {
        /// The file's bytes.
        content: Vec<u8>,
        /// Whether the file is executable, which is the only part of a mode that git stores.
        is_executable: bool,
    },
    /// A symbolic link, with its target.
    Link(PathBuf),
}

/// Everything that git tracks at a hidden path. The keys are relative to that path, so the empty
/// path is the hidden path itself.
///
/// The entries come from a sandbox. Each path must consist of plain names, and its parent must be a
/// folder among the entries.
#[derive(Debug, Default)]
#[doc(hidden)]
pub struct TrackedFiles(pub BTreeMap<PathBuf, TrackedEntry>);

impl TrackedFiles {
    /// Returns the content, if the hidden path is a single file.
    pub(super) fn as_one_file(&self) -> Option<&[u8]> {
        match self.0.get(Path::new("")) {
            Some(TrackedEntry::File { content, .. }) => Some(content),
            _ => None,
        }
    }

    /// Stores a copy in the private folder `folder`, and returns its path. Starts that need the
    /// same files share one copy.
    pub(super) fn store_in(&self, folder: &Path) -> Result<PathBuf> {
        let failed = |error: io::Error| {
            let cause =
                format!("cannot keep a copy of a tracked file in {}: {error}", shown(folder));
            Error::config(cause, "make room there, or set XDG_CACHE_HOME to another folder")
        };

        let path = folder.join(format!("tracked-{}", self.digest()));
        if path.symlink_metadata().is_ok() {
            if self.is_intact_at(&path).map_err(failed)? {
                return Ok(path);
            }
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        }

        let temp_folder = folder.join(format!("draft-{}", random_id()?));
        let published = self.publish(&temp_folder, &path);
        let _ = fs::remove_dir_all(&temp_folder);
        match published {
            Err(error) if path.symlink_metadata().is_err() => Err(failed(error)),
            // If the copy exists despite an error, another start published it first.
            _ => Ok(path),
        }
    }

    /// Writes a copy in the new folder `temp_folder`, and then makes it appear at `path` at once.
    fn publish(&self, temp_folder: &Path, path: &Path) -> io::Result<()> {
        fs::create_dir(temp_folder)?;
        let copy = temp_folder.join("copy");
        self.write_to(&copy)?;
        // Neither call replaces a copy that another start has made, and may have mounted.
        if copy.is_dir() { fs::rename(&copy, path) } else { fs::hard_link(&copy, path) }
    }

    /// Whether an existing copy is complete. A power cut may have left empty or missing files in
    /// it, which git would then commit.
    fn is_intact_at(&self, root: &Path) -> io::Result<bool> {
        for (relative, entry) in &self.0 {
            let path = join_relative(root, relative);
            let is_intact = match entry {
                TrackedEntry::File { content, .. } => {
                    propagate_shortage(fs::read(path))?.is_ok_and(|stored| stored == *content)
                }
                TrackedEntry::Folder | TrackedEntry::Link(_) => path.symlink_metadata().is_ok(),
            };
            if !is_intact {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A hash of every entry, which names the copy.
    fn digest(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        for (path, entry) in &self.0 {
            let (kind, bytes) = match entry {
                TrackedEntry::Folder => (b"d", &[][..]),
                TrackedEntry::File { content, is_executable: true } => (b"x", &content[..]),
                TrackedEntry::File { content, .. } => (b"f", &content[..]),
                TrackedEntry::Link(target) => (b"l", target.as_os_str().as_encoded_bytes()),
            };
            hasher.update(kind);
            hasher.update(blake3::hash(path.as_os_str().as_encoded_bytes()).as_bytes());
            hasher.update(blake3::hash(bytes).as_bytes());
        }
        hasher.finalize()
    }

    /// Writes the entries at `root`. An entry whose parent is not a tracked folder is refused, so
    /// nothing is written through a symlink.
    fn write_to(&self, root: &Path) -> io::Result<()> {
        for (relative, entry) in &self.0 {
            let parent = relative.parent().map(|parent| self.0.get(parent));
            if !matches!(parent, None | Some(Some(TrackedEntry::Folder))) {
                return Err(io::Error::other("an entry lies outside the tracked folders"));
            }
            let path = join_relative(root, relative);
            match entry {
                TrackedEntry::Folder => {
                    fs::create_dir(&path)?;
                    fs::set_permissions(&path, Permissions::from_mode(0o755))?;
                }
                TrackedEntry::File { content, is_executable } => {
                    let mut file = OpenOptions::new().write(true).create_new(true).open(&path)?;
                    file.write_all(content)?;
                    let mode = if *is_executable { 0o755 } else { 0o644 };
                    file.set_permissions(Permissions::from_mode(mode))?;
                }
                TrackedEntry::Link(target) => symlink(target, &path)?,
            }
        }
        Ok(())
    }
}

/// Joins two paths. Plain `join` with an empty path would add a trailing slash, with which a file
/// cannot be opened.
fn join_relative(root: &Path, relative: &Path) -> PathBuf {
    root.join(relative).components().collect()
}
