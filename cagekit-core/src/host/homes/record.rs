//! The record beside a project's home: which project the home is for, and when it was last used.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::host::{Folder, PendingFile};

const FILE_NAME: &str = "record.json";
const VERSION: u64 = 1;
const MAX_BYTES: u64 = 64 << 10;

/// A project's folder.
#[derive(Debug, Clone)]
pub(super) struct Project {
    /// The folder's real path.
    pub(super) path: PathBuf,
    /// Tells this folder from an earlier or a later one at the same path.
    pub(super) identity: String,
    /// The number of the folder's file system. It may change at a reboot, so it is no part of the
    /// identity.
    device: u64,
}

impl Project {
    /// Describes the folder that is now at a real path.
    pub(super) fn at(path: &Path) -> io::Result<Self> {
        let metadata = path.symlink_metadata()?;
        // The time of creation is preferred, because file systems give a deleted folder's inode to
        // the next new one.
        let identity = match creation_time(path)? {
            Some(time) => format!("created {time}"),
            None => format!("inode {}", metadata.ino()),
        };
        Ok(Self { path: path.to_owned(), identity, device: metadata.dev() })
    }

    /// Whether the folder has been deleted, moved or replaced. When in doubt, the answer is no.
    pub(super) fn is_gone(&self) -> bool {
        for path in self.path.ancestors() {
            match Self::at(path) {
                // Another file system is here now, so the project's may only be unmounted.
                Ok(found) if found.device != self.device => return false,
                Ok(found) => return path != self.path || found.identity != self.identity,
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) if error.kind() == ErrorKind::NotADirectory => {}
                Err(_) => return false,
            }
        }
        false
    }
}

/// When a file was created, if its file system knows. The standard library does not ask for that
/// with every C library, and all builds of cagekit must give the same answer.
#[cfg(target_os = "linux")]
fn creation_time(path: &Path) -> io::Result<Option<String>> {
    use rustix::fs::{AtFlags, CWD, StatxFlags};

    let status = match rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BTIME) {
        Err(rustix::io::Errno::NOSYS) => return Ok(None),
        result => result?,
    };
    let time = status.stx_btime;
    let is_known = status.stx_mask & StatxFlags::BTIME.bits() != 0 && time.tv_sec != 0;
    Ok(is_known.then(|| format!("{}.{:09}", time.tv_sec, time.tv_nsec)))
}

#[cfg(not(target_os = "linux"))]
fn creation_time(path: &Path) -> io::Result<Option<String>> {
    let Ok(created) = path.symlink_metadata()?.created() else { return Ok(None) };
    let time = created.duration_since(UNIX_EPOCH).unwrap_or_default();
    Ok(Some(format!("{}.{:09}", time.as_secs(), time.subsec_nanos())))
}

/// The content of `record.json`.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Record {
    version: u64,
    project: StoredPath,
    identity: String,
    device: u64,
    /// Seconds since 1970.
    last_used: u64,
}

/// A path as text or, if it is not UTF-8, as a list of bytes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum StoredPath {
    Text(String),
    Bytes(Vec<u8>),
}

impl Record {
    /// The record of a home that is being used now.
    pub(super) fn now(project: &Project) -> Self {
        let path = match project.path.to_str() {
            Some(text) => StoredPath::Text(text.to_owned()),
            None => StoredPath::Bytes(project.path.clone().into_os_string().into_vec()),
        };
        Self {
            version: VERSION,
            project: path,
            identity: project.identity.clone(),
            device: project.device,
            last_used: UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        }
    }

    /// Reads an entry's record. Returns `None` if it is missing or damaged, as it may be after a
    /// power cut. A record of a later version is an error of the kind `Unsupported`.
    pub(super) fn read(entry: &Folder) -> io::Result<Option<Self>> {
        let file = match entry.file(OsStr::new(FILE_NAME)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let mut bytes = Vec::new();
        file.take(MAX_BYTES).read_to_end(&mut bytes)?;

        let Ok(document) = serde_json::from_slice::<Value>(&bytes) else { return Ok(None) };
        if document["version"].as_u64().is_some_and(|version| version > VERSION) {
            return Err(io::Error::new(ErrorKind::Unsupported, "a newer cagekit wrote its record"));
        }
        Ok(serde_json::from_value(document).ok())
    }

    /// Replaces an entry's record atomically.
    pub(super) fn write(&self, entry: &Folder) -> io::Result<()> {
        let mut bytes = serde_json::to_vec_pretty(self)?;
        bytes.push(b'\n');
        let pending = PendingFile::new(entry.folder(Path::new(""))?)?;
        pending.file().write_all(&bytes)?;
        pending.publish(OsStr::new(FILE_NAME))
    }

    pub(super) fn project(&self) -> Project {
        let path = match &self.project {
            StoredPath::Text(text) => PathBuf::from(text),
            StoredPath::Bytes(bytes) => PathBuf::from(OsString::from_vec(bytes.clone())),
        };
        Project { path, identity: self.identity.clone(), device: self.device }
    }

    /// How long ago the home was last used.
    pub(super) fn unused_for(&self) -> Duration {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        now.saturating_sub(Duration::from_secs(self.last_used))
    }
}
