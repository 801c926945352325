//! The options that file calls take, and the values that they return.

use std::time::SystemTime;

use serde::Serialize;

/// The most entries in one [`Listing`].
pub const MAX_LISTING: usize = 100_000;

/// The default of [`PackOptions::most_bytes`].
const DEFAULT_MAX_PACK_BYTES: u64 = 64 << 30;

/// The type of a file.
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

/// The metadata of one file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileInfo {
    /// In a listing, the path relative to the listed folder. Otherwise, the path that the caller
    /// gave.
    ///
    /// Code in the sandbox chose the name, so do not join it to a host path unchecked. A byte that
    /// is not UTF-8 is escaped as NUL and two hex digits, a form that every file call accepts.
    pub path: String,
    /// The file's type.
    pub kind: FileKind,
    /// The size in bytes.
    pub size: u64,
    /// The permission bits.
    pub mode: u32,
    /// When the content last changed.
    pub modified: SystemTime,
    /// The ids of the file's user and group inside the sandbox, if the backend reports them.
    #[doc(hidden)]
    pub owner: Option<(u32, u32)>,
}

impl FileInfo {
    /// Creates the metadata of one file, for a backend to report.
    pub fn new(path: String, kind: FileKind, size: u64, mode: u32, modified: SystemTime) -> Self {
        Self { path, kind, size, mode, modified, owner: None }
    }
}

/// A folder's entries, sorted by path. It derefs to a slice of them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listing {
    /// The entries.
    pub entries: Vec<FileInfo>,
    /// Whether some entries are missing: the deepest ones past [`MAX_LISTING`], those in a folder
    /// that cannot be read, or those whose path is too long for a file call.
    pub truncated: bool,
    /// The first few folders that cannot be read or that hold a path that is too long, shallowest
    /// first. An empty string stands for the listed folder itself.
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
    /// The byte offset at which to start.
    pub offset: u64,
    /// How many bytes to read. `None` reads to the end of the file.
    pub length: Option<u64>,
    /// A size limit. If the part to read is larger, the call reads nothing and fails with `EFBIG`.
    #[serde(skip)]
    pub refuse_over: Option<u64>,
    /// The encoding with which the caller will decode the bytes. Only the audit record uses it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<&'static str>,
}

impl ReadOptions {
    /// Sets `encoding` from a WHATWG label.
    #[doc(hidden)]
    pub fn with_encoding(self, label: &str) -> crate::Result<Self> {
        Ok(Self { encoding: Some(super::encoding::for_label(label)?.name()), ..self })
    }
}

/// How to write a file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WriteOptions {
    /// Whether to append to the file, instead of replacing its content.
    pub append: bool,
    /// The permission bits to set. Without them, a new file gets `0o644` and an existing file keeps
    /// its own.
    pub mode: Option<u32>,
}

impl WriteOptions {
    /// Appends to the file, instead of replacing its content.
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

/// Which parts of a folder go into an archive.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PackOptions {
    /// Relative paths to leave out.
    pub skip: Vec<String>,
    /// Names to leave out at any depth.
    pub skip_names: Vec<String>,
    /// Leaves out the content of files that last changed before this time, in seconds and
    /// nanoseconds.
    pub contents_since: Option<(i64, u32)>,
    /// Leaves out the content of files that are larger than this many bytes.
    pub contents_up_to: u64,
    /// Whether to skip what cannot be read, instead of failing.
    pub lenient: bool,
    /// The most bytes of content that the archive's reader will accept.
    pub most_bytes: u64,
    /// The only paths to examine, encoded as an archive without content. A path is sent only if it
    /// could equal its entry in that archive.
    #[doc(hidden)]
    pub only: Option<Vec<u8>>,
    /// The encoded list of the archive's folders, if it is to have several.
    #[doc(hidden)]
    pub parts: Option<Vec<u8>>,
}

impl Default for PackOptions {
    fn default() -> Self {
        Self {
            skip: Vec::new(),
            skip_names: Vec::new(),
            contents_since: None,
            contents_up_to: u64::MAX,
            lenient: false,
            most_bytes: DEFAULT_MAX_PACK_BYTES,
            only: None,
            parts: None,
        }
    }
}
