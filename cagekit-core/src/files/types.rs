//! The values that file calls take and give.

use std::time::SystemTime;

use serde::Serialize;

/// The most entries in one [`Listing`].
pub const MAX_LISTING: usize = 100_000;

/// What a path names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FileKind {
    /// A regular file.
    File,
    /// A folder.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A FIFO, a socket or a device.
    Other,
}

/// The facts of one file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileInfo {
    /// In a listing, the path from the folder listed. Otherwise the path that was asked about.
    /// The sandbox chose the name, so do not join it to a host path unchecked. A byte that is not
    /// UTF-8 is spelled as NUL and two hex digits, which every file call takes.
    pub path: String,
    /// What it is.
    pub kind: FileKind,
    /// Its size in bytes.
    pub size: u64,
    /// Its permission bits.
    pub mode: u32,
    /// When its content last changed.
    pub modified: SystemTime,
}

impl FileInfo {
    /// The facts of one file, for a backend to report.
    pub fn new(path: String, kind: FileKind, size: u64, mode: u32, modified: SystemTime) -> Self {
        Self { path, kind, size, mode, modified }
    }
}

/// A folder's entries, sorted by path. It derefs to a slice of them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listing {
    /// The entries.
    pub entries: Vec<FileInfo>,
    /// Whether some are missing: the deepest ones past [`MAX_LISTING`], those in a folder that
    /// cannot be read, or those whose path is too long for a file call.
    pub truncated: bool,
    /// The first few folders of the last two kinds, shallowest first. The listed one is empty.
    #[doc(hidden)]
    pub unlisted: Vec<String>,
}

impl std::ops::Deref for Listing {
    type Target = [FileInfo];

    fn deref(&self) -> &[FileInfo] {
        &self.entries
    }
}

impl IntoIterator for Listing {
    type Item = FileInfo;
    type IntoIter = std::vec::IntoIter<FileInfo>;

    fn into_iter(self) -> Self::IntoIter {
        self.entries.into_iter()
    }
}

/// Which part of a file to read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReadOptions {
    /// Where to start.
    pub offset: u64,
    /// How much to read, if not all.
    pub length: Option<u64>,
    /// Fails with `EFBIG`, and reads nothing, if the part is larger than this.
    #[serde(skip)]
    pub refuse_over: Option<u64>,
    /// The encoding in which the caller will read the bytes. It is only for the audit record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<&'static str>,
}

/// How to write a file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WriteOptions {
    /// Adds to the file's end, instead of replacing its content.
    pub append: bool,
    /// Sets its permission bits. Otherwise a new file gets `0o644` and an old one keeps its own.
    pub mode: Option<u32>,
}

impl WriteOptions {
    /// Adds to the file's end.
    #[must_use]
    pub fn append(self) -> Self {
        Self { append: true, ..self }
    }

    /// Sets the file's permission bits, such as `0o755`.
    #[must_use]
    pub fn mode(self, mode: u32) -> Self {
        Self { mode: Some(mode), ..self }
    }
}

/// How much of a folder to send.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PackOptions {
    /// Relative paths to leave out.
    pub skip: Vec<String>,
    /// Names to leave out at any depth.
    pub skip_names: Vec<String>,
    /// Leaves out the content of files that last changed before these seconds and nanoseconds.
    pub contents_since: Option<(i64, u32)>,
    /// Leaves out the content of larger files.
    pub contents_up_to: u64,
    /// Passes over what cannot be read.
    pub lenient: bool,
    /// The most content that the reader will take.
    pub most_bytes: u64,
    /// An archive without content. Only its items are looked at, and only sent if they could match.
    #[doc(hidden)]
    pub only: Option<Vec<u8>>,
}

impl Default for PackOptions {
    fn default() -> Self {
        let (skip, skip_names, contents_since, lenient) = Default::default();
        Self {
            skip,
            skip_names,
            contents_since,
            contents_up_to: u64::MAX,
            lenient,
            most_bytes: 64 << 30,
            only: None,
        }
    }
}
