//! A sandbox's private copy of a repository's config, and the *write-back*, which brings the
//! harmless changes in that copy to the host's file.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, Mode, OFlags};

use super::merge::merge;
use super::{config, without_credentials};
use crate::host::Folder;
use crate::text::{quoted, shown};

const LOCK_NAME: &str = "config.lock";
const LOCK_ATTEMPTS: u32 = 100;
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The maximum number of settings that a note names for one reason.
const MAX_NAMED_SETTINGS: usize = 16;

/// A repository's config, of which a sandbox gets a private copy.
#[derive(Debug, Clone)]
#[doc(hidden)]
pub struct PrivateGitConfig {
    /// The real path of the host's file.
    pub real: PathBuf,
    /// The path of the copy in the sandbox.
    pub copy_path: String,
    /// What the copy starts with: the host's file, without its credentials.
    pub content: Vec<u8>,
}

/// What became of a sandbox's changes to one config. The settings are named as `git config` takes
/// them.
#[derive(Debug, Clone, Default)]
#[doc(hidden)]
pub struct WriteBack {
    /// The real path of the host's file.
    pub config: PathBuf,
    /// The changes that reached the host.
    pub applied: Vec<String>,
    /// The changes that the allowlist refused.
    pub refused: Vec<String>,
    /// The changes to settings that the host has changed too.
    pub conflicting: Vec<String>,
    /// Why no change reached the host, if the write-back failed as a whole.
    pub failure: Option<String>,
    /// The hashes of the host's file before and after, if it was written.
    pub(in crate::policy::guards) hashes: Option<(blake3::Hash, blake3::Hash)>,
}

impl PrivateGitConfig {
    /// The largest config that is read or written. A start refuses a larger one.
    pub const MAX_BYTES: u64 = 1 << 20;

    /// Returns `None` unless `text` is a repository's config.
    ///
    /// An earlier sandbox can make any folder look like a git folder, and so pass off a protected
    /// file such as `.cargo/config` as git's. It cannot put git's format version into that file.
    pub(in crate::policy) fn new(real: &Path, copy_path: String, text: &[u8]) -> Option<Self> {
        let settings = config::parse(text);
        if !settings.iter().any(|setting| setting.name == "core.repositoryformatversion") {
            return None;
        }
        Some(Self { real: real.to_owned(), copy_path, content: without_credentials(text) })
    }

    /// Brings the harmless changes in `copy` to the host's file. This blocks.
    pub fn write_back(&self, copy: &[u8]) -> WriteBack {
        self.try_write_back(copy)
            .unwrap_or_else(|error| self.failed(error.to_string().to_lowercase()))
    }

    /// The report of a write-back that failed as a whole.
    pub fn failed(&self, reason: String) -> WriteBack {
        WriteBack { config: self.real.clone(), failure: Some(reason), ..WriteBack::default() }
    }

    fn try_write_back(&self, copy: &[u8]) -> io::Result<WriteBack> {
        check_size("the copy", copy)?;
        let (git_dir, name) = Folder::open_parent(&self.real)?;
        let lock = ConfigLock::take(&git_dir)?;

        let mut old = Vec::new();
        git_dir.file(name)?.take(Self::MAX_BYTES + 1).read_to_end(&mut old)?;
        check_size("the host's file", &old)?;
        let merged = merge(&self.content, copy, &old).map_err(io::Error::other)?;
        check_size("the result", &merged.text)?;

        let mut hashes = None;
        if merged.text != old {
            // If the machine stops during the write, the lock file is left with the whole content.
            lock.file.write_all_at(&merged.text, 0)?;
            lock.file.sync_data()?;
            overwrite(&git_dir, name, &old, &merged.text)?;
            hashes = Some((blake3::hash(&old), blake3::hash(&merged.text)));
        }
        Ok(WriteBack {
            config: self.real.clone(),
            applied: merged.applied,
            refused: merged.refused,
            conflicting: merged.conflicting,
            failure: None,
            hashes,
        })
    }
}

fn check_size(what: &str, text: &[u8]) -> io::Result<()> {
    if text.len() as u64 > PrivateGitConfig::MAX_BYTES {
        return Err(io::Error::other(format!("{what} is larger than one mebibyte")));
    }
    Ok(())
}

/// Replaces the content of a file, and keeps the file itself.
///
/// Git would rename its lock file over the config. That would detach the mounts on it in every
/// other sandbox, and leave the new file unguarded there. Another sandbox could also swap the lock
/// file for its own just before the rename.
fn overwrite(folder: &Folder, name: &OsStr, old: &[u8], new: &[u8]) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(folder, name, flags, Mode::empty())?);
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.nlink() > 1 {
        return Err(io::Error::other("the file has a hard link, which would change too"));
    }

    // Blank lines cover the rest of a longer file, so that it is valid before it is cut, too.
    let mut padded = new.to_vec();
    padded.resize(new.len().max(old.len()), b'\n');
    if let Err(error) = file.write_all_at(&padded, 0) {
        // The disk may be full. The old content still has its blocks.
        let _ = file.write_all_at(old, 0).and_then(|()| file.set_len(old.len() as u64));
        return Err(error);
    }
    file.set_len(new.len() as u64)?;
    file.sync_data()
}

/// Git's own lock on a config file. Dropping this releases it.
struct ConfigLock<'a> {
    git_dir: &'a Folder,
    file: File,
}

impl<'a> ConfigLock<'a> {
    fn take(git_dir: &'a Folder) -> io::Result<Self> {
        for _ in 0..LOCK_ATTEMPTS {
            match git_dir.create_file(OsStr::new(LOCK_NAME)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    std::thread::sleep(LOCK_POLL_INTERVAL);
                }
                created => return Ok(Self { git_dir, file: created? }),
            }
        }
        Err(io::Error::other(format!("{LOCK_NAME} lies beside it; remove that if no git runs")))
    }
}

impl Drop for ConfigLock<'_> {
    fn drop(&mut self) {
        let _ = rustix::fs::unlinkat(self.git_dir, LOCK_NAME, AtFlags::empty());
    }
}

impl WriteBack {
    /// Tells the user what did not reach the host, with a sentence for each reason.
    pub fn notes(&self) -> Vec<String> {
        let config = shown(&self.config);
        let mut notes = Vec::new();
        if let Some(failure) = &self.failure {
            notes.push(format!(
                "no change to git's settings reached {config}: {failure}. Repeat on the host any \
                 that you need"
            ));
        }
        if !self.refused.is_empty() {
            notes.push(format!(
                "these changes to git's settings did not reach {config}, because only harmless ones \
                 do: {}. Repeat on the host any that you trust, or set `writable_git_config`",
                list(&self.refused)
            ));
        }
        if !self.conflicting.is_empty() {
            notes.push(format!(
                "these changes to git's settings did not reach {config}, because the host has \
                 changed the same ones: {}. Repeat on the host any that you need",
                list(&self.conflicting)
            ));
        }
        notes
    }
}

fn list(names: &[String]) -> String {
    let named: Vec<_> = names.iter().take(MAX_NAMED_SETTINGS).map(|name| quoted(name)).collect();
    match names.len() - named.len() {
        0 => named.join(", "),
        more => format!("{}, and {more} more", named.join(", ")),
    }
}
