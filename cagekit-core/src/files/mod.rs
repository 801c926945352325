//! File calls: reading, writing, listing, editing, searching and copying a sandbox's files.
//!
//! [`Files`] is what `sandbox.files()` returns. Each of its methods is a convenient form of one
//! [`Sandbox`] call.
//!
//! - `types` has the options and the results of the calls, and `error` has their error.
//! - `edit` replaces exact text in a file, and `search` finds lines and files.
//! - `encoding` decodes text files that are not UTF-8.
//! - `path` checks paths, expands `~`, and escapes names that are not UTF-8.

pub(crate) mod edit;
pub(crate) mod encoding;
mod error;
pub(crate) mod path;
mod search;
mod types;

use std::fmt;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use tokio::io::{AsyncRead, AsyncWrite};

pub use edit::{Edit, EditReport};
pub use error::FileError;
pub use search::{Match, Matches, Query, SKIPPED_NAMES, Search};
pub use types::{FileInfo, FileKind, Listing, MAX_LISTING, PackOptions, ReadOptions, WriteOptions};

use self::encoding::ENCODING_ADVICE;
use crate::text::shown;
use crate::{Error, Result, Sandbox};

/// The most bytes that one call reads into memory. [`Files::read_to`] has no limit.
pub const MAX_READ_BYTES: u64 = 256 << 20;

/// A sandbox's files.
///
/// Paths are those inside the sandbox. A relative path starts at the workspace, and a first
/// component of `~` is the home folder.
///
/// # Example
///
/// The `files` method of a sandbox handle or of a [`ToolContext`](crate::tools::ToolContext)
/// returns this type.
///
/// ```
/// # use cagekit_core::{Files, Result};
/// async fn keep_notes(files: Files<'_>) -> Result<()> {
///     files.write("notes/todo.txt", "write tests\n").await?;
///     files.edit("notes/todo.txt", "write", "run").await?;
///     assert_eq!(files.read_text("notes/todo.txt").await?, "run tests\n");
///
///     for entry in files.list("notes").await? {
///         println!("{}: {} bytes", entry.path, entry.size);
///     }
///     files.remove_recursive("notes").await
/// }
/// ```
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
            Some(bom_encoding) if bom_encoding != UTF_8 => {
                decode_strictly(&bytes, bom_encoding, path)
            }
            _ => String::from_utf8(bytes).map_err(|_| not_text_error(path, UTF_8)),
        }
    }

    /// Like [`read_text`](Self::read_text), in the encoding that a WHATWG label names, such as
    /// `shift_jis`. A byte-order mark overrides the label, and is left out of the text.
    pub async fn read_text_as(self, path: &str, encoding: &str) -> Result<String> {
        let named_encoding = encoding::for_label(encoding)?;
        let options =
            ReadOptions { encoding: Some(named_encoding.name()), ..ReadOptions::default() };
        let bytes = self.read_into_memory(path, options).await?;
        let encoding = encoding::declared(&bytes, None).unwrap_or(named_encoding);
        decode_strictly(&bytes, encoding, path)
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

    /// Writes a file, and creates any missing parent folders. If the write fails, the old content
    /// stays.
    pub async fn write(self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        self.write_from(path, content.as_ref()).await.map(drop)
    }

    /// Like [`write`](Self::write), but streams any amount from `reader`. Returns the number of
    /// bytes written.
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

    /// Lists a folder and everything below it. Symlinks are not followed.
    pub async fn list_recursive(self, path: &str) -> Result<Listing> {
        self.0.list(path, true).await
    }

    /// Returns a file's metadata. For a symlink, that is the metadata of its target.
    pub async fn stat(self, path: &str) -> Result<FileInfo> {
        self.0.stat(path, true).await
    }

    /// Returns a file's metadata. For a symlink, that is the metadata of the link itself.
    pub async fn lstat(self, path: &str) -> Result<FileInfo> {
        self.0.stat(path, false).await
    }

    /// Removes a file, a symlink or an empty folder.
    pub async fn remove(self, path: &str) -> Result<()> {
        self.0.remove(path, false).await
    }

    /// Removes a file, a symlink, or a folder with everything in it.
    pub async fn remove_recursive(self, path: &str) -> Result<()> {
        self.0.remove(path, true).await
    }

    /// Gives a file, a symlink or a folder another path, and creates any missing parent folders. A
    /// file at `new_path` is replaced, and so is an empty folder.
    ///
    /// The move is one step, so it fails with `EXDEV` between two mounts, such as `/tmp` and the
    /// workspace.
    pub async fn rename(self, path: &str, new_path: &str) -> Result<()> {
        self.0.rename(path, new_path).await
    }

    /// Makes a folder, and any missing folders above it. A folder that exists already is fine.
    pub async fn make_dir(self, path: &str) -> Result<()> {
        self.0.make_dir(path).await
    }

    /// Replaces `old`, which must occur in the file exactly once, with `new`. Every other byte
    /// stays, and so does the mode.
    ///
    /// A `\n` in `old` matches both LF and CRLF, and `new` gets the line endings that the file has
    /// at the match. An edit whose result depends on an unknown encoding is refused: name the
    /// encoding with [`edit_with`](Self::edit_with).
    pub async fn edit(self, path: &str, old: &str, new: &str) -> Result<()> {
        self.edit_with(path, Edit::new(old, new)).await.map(drop)
    }

    /// Like [`edit`](Self::edit), but replaces every occurrence. Returns the number of
    /// replacements.
    pub async fn edit_all(self, path: &str, old: &str, new: &str) -> Result<usize> {
        self.edit_with(path, Edit::new(old, new).all()).await
    }

    /// Like [`edit`](Self::edit), and can name the encoding. Returns the number of replacements.
    pub async fn edit_with(self, path: &str, edit: Edit<'_>) -> Result<usize> {
        self.0.edit(path, edit).await
    }

    /// Makes several edits in one file, each on the result of the one before. If one is refused, the
    /// file does not change.
    pub(crate) async fn edit_many(self, path: &str, edits: &[Edit<'_>]) -> Result<Vec<EditReport>> {
        self.0.edit_many(path, edits).await
    }

    /// Finds the lines that match a regular expression. An empty pattern finds files by name.
    pub fn search(self, pattern: impl Into<String>) -> Search<'a> {
        Search::new(self.0, pattern.into())
    }

    /// Copies a host file to `path`, or a host folder's contents into `path`.
    ///
    /// Symlinks are copied as symlinks. Files in a folder that the policy's `hide` matches are left
    /// out. If the upload fails, no file has changed.
    pub async fn upload(self, source: impl AsRef<Path>, path: &str) -> Result<()> {
        self.0.upload(source.as_ref(), path).await
    }

    /// Copies a file to `destination` on the host, or a folder's contents into it.
    ///
    /// Nothing is written outside `destination`. Symlinks are copied as symlinks and may point
    /// anywhere, so take care if you follow them later. Files that would be hidden or read-only in
    /// a host workspace, such as git's hooks, are left out. If such a file differs from the host's
    /// copy, the call's audit record lists it, and a `tracing` warning says so.
    pub async fn download(self, path: &str, destination: impl AsRef<Path>) -> Result<()> {
        self.0.download(path, destination.as_ref()).await
    }

    /// Like [`download`](Self::download), and returns the warning about files that were left out,
    /// so that a binding can show it in its own way.
    #[doc(hidden)]
    pub async fn download_with_warning(
        self,
        path: &str,
        destination: &Path,
    ) -> Result<Option<String>> {
        const MAX_PATHS_IN_WARNING: usize = 8;
        let left_out = self.0.download_guarded(path, destination).await?;
        if left_out.is_empty() {
            return Ok(None);
        }

        let names: Vec<String> =
            left_out.iter().take(MAX_PATHS_IN_WARNING).map(|path| shown(path)).collect();
        let more = if left_out.len() > MAX_PATHS_IN_WARNING { ", and more" } else { "" };
        Ok(Some(format!(
            "the download left out hidden or guarded files ({}{more}); if you trust one, read it \
             with `files.read`",
            names.join(", ")
        )))
    }

    async fn read_into_memory(self, path: &str, options: ReadOptions) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let options = ReadOptions { refuse_over: Some(MAX_READ_BYTES), ..options };
        self.0.read_file(path, options, &mut bytes).await?;
        Ok(bytes)
    }
}

/// Decodes a whole file without its byte-order mark. Malformed text and UTF-32 are errors.
fn decode_strictly(bytes: &[u8], encoding: &'static Encoding, path: &str) -> Result<String> {
    let (text, is_malformed) = encoding.decode_with_bom_removal(bytes);
    if is_malformed || encoding::has_utf32_bom(bytes) {
        return Err(not_text_error(path, encoding));
    }
    Ok(text.into_owned())
}

fn not_text_error(path: &str, encoding: &'static Encoding) -> Error {
    let cause = format!("the file is not {} text", encoding.name());
    let cure = format!("read it as bytes, or {ENCODING_ADVICE}");
    FileError::from_errno(FileError::NOT_TEXT, path).because(&cause, &cure).into()
}

impl fmt::Debug for Files<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Files").field(&self.0.workdir()).finish()
    }
}
