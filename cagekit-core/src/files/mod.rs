//! The methods behind `sandbox.files()`.

mod edit;
pub(crate) mod encoding;
mod error;
pub(crate) mod path;
mod search;
mod types;

use std::fmt;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use tokio::io::{AsyncRead, AsyncWrite};

pub use edit::Edit;
pub use error::FileError;
pub use search::{Match, Matches, Query, Search};
pub use types::{FileInfo, FileKind, Listing, MAX_LISTING, PackOptions, ReadOptions, WriteOptions};

use self::encoding::NAME_THE_ENCODING;
use crate::text::shown;
use crate::{Error, Result, Sandbox};

/// The most that is read into memory at once. [`Files::read_to`] has no limit.
pub const MAX_READ_BYTES: u64 = 256 << 20;

/// A sandbox's files. Paths are the sandbox's own, and relative ones start at the workspace.
/// A first name of `~` is the home folder.
#[derive(Clone, Copy)]
pub struct Files<'a>(&'a dyn Sandbox);

impl<'a> Files<'a> {
    #[doc(hidden)]
    pub fn new(sandbox: &'a dyn Sandbox) -> Self {
        Self(sandbox)
    }

    /// Reads a file of up to [`MAX_READ_BYTES`].
    pub async fn read(self, path: &str) -> Result<Vec<u8>> {
        self.read_into_memory(path, ReadOptions::default()).await
    }

    /// Reads a file of up to [`MAX_READ_BYTES`] that is UTF-8, or UTF-16 with a byte-order mark.
    pub async fn read_text(self, path: &str) -> Result<String> {
        let bytes = self.read(path).await?;
        match encoding::declared(&bytes, None) {
            Some(marked) if marked != UTF_8 => decode_whole(&bytes, marked, path),
            _ => String::from_utf8(bytes).map_err(|_| not_text(path, UTF_8)),
        }
    }

    /// Like [`read_text`](Self::read_text), in the encoding that a WHATWG label names, such as
    /// `shift_jis`. A byte-order mark overrides the label, and is left out of the text.
    pub async fn read_text_as(self, path: &str, encoding: &str) -> Result<String> {
        let named = encoding::for_label(encoding)?;
        let options = ReadOptions { encoding: Some(named.name()), ..ReadOptions::default() };
        let bytes = self.read_into_memory(path, options).await?;
        decode_whole(&bytes, encoding::declared(&bytes, None).unwrap_or(named), path)
    }

    /// Reads `length` bytes from `offset`, or fewer at the file's end.
    pub async fn read_range(self, path: &str, offset: u64, length: u64) -> Result<Vec<u8>> {
        let options = ReadOptions { offset, length: Some(length), ..ReadOptions::default() };
        self.read_into_memory(path, options).await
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

    /// Replaces text that is in a file exactly once. Every other byte stays, and so does the mode.
    ///
    /// A `\n` in `old` matches either kind of line end, and `new` gets those of the place. An edit
    /// whose result depends on an unknown encoding is refused: see [`edit_with`](Self::edit_with).
    pub async fn edit(self, path: &str, old: &str, new: &str) -> Result<()> {
        self.edit_with(path, Edit::new(old, new)).await.map(drop)
    }

    /// Like [`edit`](Self::edit), in every place. Returns how many places were changed.
    pub async fn edit_all(self, path: &str, old: &str, new: &str) -> Result<usize> {
        self.edit_with(path, Edit::new(old, new).all()).await
    }

    /// Like [`edit`](Self::edit), and can name the encoding. Returns how many places were changed.
    pub async fn edit_with(self, path: &str, edit: Edit<'_>) -> Result<usize> {
        self.0.edit(path, edit).await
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

    async fn read_into_memory(self, path: &str, options: ReadOptions) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let options = ReadOptions { refuse_over: Some(MAX_READ_BYTES), ..options };
        self.0.read_file(path, options, &mut bytes).await?;
        Ok(bytes)
    }
}

fn decode_whole(bytes: &[u8], encoding: &'static Encoding, path: &str) -> Result<String> {
    let (text, is_malformed) = encoding.decode_with_bom_removal(bytes);
    if is_malformed || encoding::has_utf32_mark(bytes) {
        return Err(not_text(path, encoding));
    }
    Ok(text.into_owned())
}

fn not_text(path: &str, encoding: &'static Encoding) -> Error {
    let cause = format!("the file is not {} text", encoding.name());
    let cure = format!("read it as bytes, or {NAME_THE_ENCODING}");
    FileError::from_errno(FileError::NOT_TEXT, path).because(&cause, &cure).into()
}

impl fmt::Debug for Files<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Files").field(&self.0.workdir()).finish()
    }
}
