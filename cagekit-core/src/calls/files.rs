//! The methods behind `sandbox.files()`.

use std::fmt;
use std::path::Path;

use tokio::io::{AsyncRead, AsyncWrite};

use crate::text::shown;
use crate::{
    Edit, FileError, FileInfo, Listing, ReadOptions, Result, Sandbox, Search, WriteOptions,
};

/// The most that is read into memory at once. [`Files::read_to`] has no limit.
pub const MAX_READ_BYTES: u64 = 256 << 20;

/// A sandbox's files. Paths are the sandbox's own, and relative ones start at the workspace.
#[derive(Clone, Copy)]
pub struct Files<'a>(&'a dyn Sandbox);

impl<'a> Files<'a> {
    #[doc(hidden)]
    pub fn new(sandbox: &'a dyn Sandbox) -> Self {
        Self(sandbox)
    }

    /// Reads a file of up to [`MAX_READ_BYTES`].
    pub async fn read(self, path: &str) -> Result<Vec<u8>> {
        self.read_into_memory(path, 0, None).await
    }

    /// Reads a UTF-8 file of up to [`MAX_READ_BYTES`].
    pub async fn read_text(self, path: &str) -> Result<String> {
        String::from_utf8(self.read(path).await?)
            .map_err(|_| FileError::from_errno(FileError::NOT_TEXT, path).into())
    }

    /// Reads `length` bytes from `offset`, or fewer at the file's end.
    pub async fn read_range(self, path: &str, offset: u64, length: u64) -> Result<Vec<u8>> {
        self.read_into_memory(path, offset, Some(length)).await
    }

    /// Streams a file of any size to `writer`, and returns its size.
    pub async fn read_to(
        self,
        path: &str,
        mut writer: impl AsyncWrite + Send + Unpin,
    ) -> Result<u64> {
        self.0.read_file(path, ReadOptions::default(), &mut writer).await
    }

    /// Writes a file, making its parent folders. If that fails, the old content stays.
    pub async fn write(self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        self.write_from(path, content.as_ref()).await.map(drop)
    }

    /// Like [`write`](Self::write), streaming any amount from `reader`. Returns how much that was.
    pub async fn write_from(
        self,
        path: &str,
        reader: impl AsyncRead + Send + Unpin,
    ) -> Result<u64> {
        self.write_with(path, reader, WriteOptions::default()).await
    }

    /// Like [`write_from`](Self::write_from), and can append or set the mode.
    pub async fn write_with(
        self,
        path: &str,
        mut reader: impl AsyncRead + Send + Unpin,
        options: WriteOptions,
    ) -> Result<u64> {
        self.0.write_file(path, options, &mut reader).await
    }

    /// Lists a folder.
    pub async fn list(self, path: &str) -> Result<Listing> {
        self.0.list(path, false).await
    }

    /// Lists a folder and all below it, following no link.
    pub async fn list_recursive(self, path: &str) -> Result<Listing> {
        self.0.list(path, true).await
    }

    /// Describes a file, or what a link leads to.
    pub async fn stat(self, path: &str) -> Result<FileInfo> {
        self.0.stat(path, true).await
    }

    /// Describes a file, or a link itself.
    pub async fn lstat(self, path: &str) -> Result<FileInfo> {
        self.0.stat(path, false).await
    }

    /// Removes a file, a link or an empty folder.
    pub async fn remove(self, path: &str) -> Result<()> {
        self.0.remove(path, false).await
    }

    /// Removes a file, a link, or a folder with all that is in it.
    pub async fn remove_recursive(self, path: &str) -> Result<()> {
        self.0.remove(path, true).await
    }

    /// Replaces text that is in a file exactly once. The file keeps its line ends, encoding and mode.
    pub async fn edit(self, path: &str, old: &str, new: &str) -> Result<()> {
        self.0.edit(path, Edit { old, new, all: false }).await.map(drop)
    }

    /// Like [`edit`](Self::edit), in every place. Returns how many that was.
    pub async fn edit_all(self, path: &str, old: &str, new: &str) -> Result<usize> {
        self.0.edit(path, Edit { old, new, all: true }).await
    }

    /// Finds the lines that match a regular expression. With an empty one, it finds files by name.
    pub fn search(self, pattern: impl Into<String>) -> Search<'a> {
        Search::new(self.0, pattern.into())
    }

    /// Copies a file of the host's to `path`, or a folder's contents into it. Links stay links.
    /// What `hide` matches in a folder is left out. If it fails, no file has changed.
    pub async fn upload(self, source: impl AsRef<Path>, path: &str) -> Result<()> {
        self.0.upload(source.as_ref(), path).await
    }

    /// Copies a file to `destination` on the host, or a folder's contents into it.
    ///
    /// Nothing is written outside it. Links stay links, and may point anywhere, so take care if
    /// you follow them later. What would be hidden or read-only in a host workspace, such as git's
    /// hooks, is left out. If the host's copy differs, the call's audit record lists it, and a
    /// `tracing` warning says so.
    pub async fn download(self, path: &str, destination: impl AsRef<Path>) -> Result<()> {
        self.0.download(path, destination.as_ref()).await
    }

    /// The same, and gives that warning for a binding to show in its own way.
    #[doc(hidden)]
    pub async fn download_with_warning(
        self,
        path: &str,
        destination: &Path,
    ) -> Result<Option<String>> {
        const MAX_NAMED: usize = 8;
        let left_out = self.0.download_guarded(path, destination).await?;
        let named = Vec::from_iter(left_out.iter().take(MAX_NAMED).map(|path| shown(path)));
        let more = if left_out.len() > MAX_NAMED { ", and more" } else { "" };
        Ok((!left_out.is_empty()).then(|| {
            format!(
                "the download left out hidden or guarded files ({}{more}); if you trust \
                 one, read it with `files.read`",
                named.join(", ")
            )
        }))
    }

    async fn read_into_memory(
        self,
        path: &str,
        offset: u64,
        length: Option<u64>,
    ) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let options = ReadOptions { offset, length, refuse_over: Some(MAX_READ_BYTES) };
        self.0.read_file(path, options, &mut bytes).await?;
        Ok(bytes)
    }
}

impl fmt::Debug for Files<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Files").field(&self.0.workdir()).finish()
    }
}
