//! What git tracks at one hidden path, and its copy in the cache, which serves as that path's cover.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::random_id;
use crate::host::unless_short;
use crate::text::shown;
use crate::{Error, Result};

/// One file, link or folder that git has checked out.
#[derive(Debug, Clone)]
pub enum Tracked {
    /// A folder, whose entries follow.
    Folder,
    /// A regular file.
    File {
        /// Its bytes.
        content: Vec<u8>,
        /// The only part of a mode that git keeps.
        is_executable: bool,
    },
    /// A symbolic link, with its target.
    Link(PathBuf),
}

/// The entries by their path below the hidden one, which is itself the empty path.
///
/// They come from a sandbox. Each path must be plain, and its parent must be a folder among them.
#[derive(Debug, Default)]
pub struct TrackedFiles(pub BTreeMap<PathBuf, Tracked>);

impl TrackedFiles {
    pub(super) fn as_one_file(&self) -> Option<&[u8]> {
        match self.0.get(Path::new("")) {
            Some(Tracked::File { content, .. }) => Some(content),
            _ => None,
        }
    }

    /// The path of a copy in this private folder. Starts that need the same files share one.
    pub(super) fn keep_in(&self, folder: &Path) -> Result<PathBuf> {
        let failed = |error: io::Error| {
            let cause =
                format!("cannot keep a copy of a tracked file in {}: {error}", shown(folder));
            Error::config(cause, "make room there, or set XDG_CACHE_HOME to another folder")
        };
        let path = folder.join(format!("tracked-{}", self.digest()));
        if path.symlink_metadata().is_ok() {
            if self.is_whole_at(&path).map_err(failed)? {
                return Ok(path);
            }
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        }
        let drafts = folder.join(format!("draft-{}", random_id()?));
        let draft = drafts.join("copy");
        let kept = fs::create_dir(&drafts).and_then(|()| self.write_to(&draft)).and_then(|()| {
            // Neither call replaces a copy that another start has made, and may have mounted.
            if draft.is_dir() { fs::rename(&draft, &path) } else { fs::hard_link(&draft, &path) }
        });
        let _ = fs::remove_dir_all(&drafts);
        match kept {
            Err(error) if path.symlink_metadata().is_err() => Err(failed(error)),
            _ => Ok(path),
        }
    }

    /// A power cut may have left a copy with empty or missing files, which git would then commit.
    fn is_whole_at(&self, top: &Path) -> io::Result<bool> {
        for (below, entry) in &self.0 {
            let path = joined(top, below);
            let is_whole = match entry {
                Tracked::File { content, .. } => {
                    unless_short(fs::read(path))?.is_ok_and(|kept| kept == *content)
                }
                Tracked::Folder | Tracked::Link(_) => path.symlink_metadata().is_ok(),
            };
            if !is_whole {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn digest(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        for (path, entry) in &self.0 {
            let (kind, bytes) = match entry {
                Tracked::Folder => (b"d", &[][..]),
                Tracked::File { content, is_executable: true } => (b"x", &content[..]),
                Tracked::File { content, .. } => (b"f", &content[..]),
                Tracked::Link(target) => (b"l", target.as_os_str().as_encoded_bytes()),
            };
            hasher.update(kind);
            hasher.update(blake3::hash(path.as_os_str().as_encoded_bytes()).as_bytes());
            hasher.update(blake3::hash(bytes).as_bytes());
        }
        hasher.finalize()
    }

    fn write_to(&self, top: &Path) -> io::Result<()> {
        for (below, entry) in &self.0 {
            let parent = below.parent().map(|parent| self.0.get(parent));
            if !matches!(parent, None | Some(Some(Tracked::Folder))) {
                return Err(io::Error::other("an entry lies outside the tracked folders"));
            }
            let path = joined(top, below);
            match entry {
                Tracked::Folder => {
                    fs::create_dir(&path)?;
                    fs::set_permissions(&path, Permissions::from_mode(0o755))?;
                }
                Tracked::File { content, is_executable } => {
                    let mut file = OpenOptions::new().write(true).create_new(true).open(&path)?;
                    file.write_all(content)?;
                    file.set_permissions(Permissions::from_mode(if *is_executable {
                        0o755
                    } else {
                        0o644
                    }))?;
                }
                Tracked::Link(target) => symlink(target, &path)?,
            }
        }
        Ok(())
    }
}

/// Joining the empty path would add a slash, after which a file cannot be opened.
fn joined(top: &Path, below: &Path) -> PathBuf {
    top.join(below).components().collect()
}
