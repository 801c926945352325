//! Moves a whole folder into or out of a sandbox, as one stream.
//!
//! An archive is a sequence of [`Item`]s: folders, files and links. Each file's content follows its
//! item. [`read`] passes a sandbox's folder to a closure through a [`Reader`], and
//! [`write`](fn@write) applies what a closure puts into a [`Writer`]. Both closures run on a thread
//! that may block. `parts` uses the same two types for several folders at once.
//!
//! # Example
//!
//! ```no_run
//! use cagekit_core::{PackOptions, Result, Sandbox};
//! use cagekit_link::archive::{self, Item, Kind, Version};
//!
//! # async fn example(sandbox: &dyn Sandbox) -> Result<()> {
//! // Put one file into the workspace.
//! archive::write(sandbox, ".", |writer| {
//!     let kind = Kind::File { size: 5, has_content: true, version: Version::default() };
//!     writer.item(Item { path: b"note.txt".to_vec(), kind, mode: 0o644, modified: (0, 0) })?;
//!     writer.content(b"hello")
//! })
//! .await?;
//!
//! // Collect every path in the workspace.
//! let paths = archive::read(sandbox, ".", PackOptions::default(), |reader| {
//!     let mut paths = Vec::new();
//!     while let Some(item) = reader.next_item()? {
//!         paths.push(item.path);
//!     }
//!     Ok(paths)
//! })
//! .await?;
//! assert!(paths.contains(&b"note.txt".to_vec()));
//! # Ok(())
//! # }
//! ```

#[doc(hidden)]
pub mod parts;
#[doc(hidden)]
pub mod pieces;

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::pin::pin;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cagekit_core::{Error, FileError, PackOptions, Result, Sandbox};
pub use cagekit_guest::wire::archive::{Item, Kind, Time, Version};
use cagekit_guest::wire::archive::{MAX_RECORD_BYTES, Record};
use cagekit_guest::wire::{self, WINDOW_BYTES};
use tokio::io::DuplexStream;
use tokio::task::spawn_blocking;
use tokio_util::io::SyncIoBridge;

use self::parts::Entry;

/// The limit on the number of files, folders and links in one archive.
pub const MAX_ITEMS: usize = 1_000_000;

/// The limit on the total size of the names in one archive.
pub const MAX_NAME_BYTES: usize = 256 << 20;

/// How many of the paths that an archive leaves out are remembered.
pub(crate) const MAX_SKIPPED: usize = 8;

/// Error numbers below this one mean the same on every Unix as on Linux.
const FIRST_UNPORTABLE_ERRNO: i32 = 35;

/// Whether a path is relative, and has no NUL byte and no empty, `.` or `..` component.
///
/// Such a path cannot leave the folder that it starts in, except through a symlink.
pub fn is_plain(path: &[u8]) -> bool {
    !path.contains(&0)
        && path.split(|&byte| byte == b'/').all(|name| !matches!(name, b"" | b"." | b".."))
}

/// The path of the folder that holds `path`. It is empty for an item at the top of the archive.
pub fn parent(path: &[u8]) -> &[u8] {
    let last_slash = path.iter().rposition(|&byte| byte == b'/');
    &path[..last_slash.unwrap_or(0)]
}

/// Converts an item's time to a [`SystemTime`]. A time that is out of range becomes the epoch.
pub fn system_time((seconds, nanoseconds): Time) -> SystemTime {
    let offset = Duration::from_secs(seconds.unsigned_abs());
    let time =
        if seconds < 0 { UNIX_EPOCH.checked_sub(offset) } else { UNIX_EPOCH.checked_add(offset) };
    time.and_then(|time| time.checked_add(Duration::from_nanos(nanoseconds.into())))
        .unwrap_or(UNIX_EPOCH)
}

/// Reads an archive that a sandbox made. The archive is untrusted, so every item is validated.
///
/// [`read`] provides one. The [module's documentation](self) has an example.
#[derive(Debug)]
pub struct Reader {
    /// The stream's limit is the number of unread bytes in the current item's content.
    stream: io::Take<BufReader<SyncIoBridge<DuplexStream>>>,
    /// The folders that have been read so far.
    folders: HashSet<Vec<u8>>,
    item_count: usize,
    name_bytes: usize,
    /// How many more bytes of files the archive may have.
    remaining_bytes: u64,
    /// Whether a file counts against `remaining_bytes` even if it comes without its content, which
    /// the consumer may have already.
    counts_omitted_content: bool,
    /// Whether the guest may skip paths. It may not for a snapshot or a download, which must be
    /// complete.
    allows_skipped: bool,
    /// When the guest began to walk the folder, by the sandbox's clock. This field is set once
    /// [`next_item`](Self::next_item) has returned `None`.
    pub began: Time,
    /// The first few paths that the guest says it has skipped.
    pub(crate) skipped: Vec<Vec<u8>>,
}

pub(super) fn malformed_archive() -> Error {
    Error::exhausted("the sandbox sent a folder that is cut short or garbled", "try again")
}

fn archive_too_large() -> Error {
    let cause = "the folder's files are larger than the sandbox's disk, or than 64 GiB";
    Error::exhausted(cause, "remove large or sparse files, raise `disk`, or take a subfolder")
}

impl Reader {
    /// Returns the next item, or `None` at the end. Unread content of the previous item is skipped.
    ///
    /// The item's path is [plain](is_plain), and its parent was returned earlier as a folder.
    pub fn next_item(&mut self) -> Result<Option<Item>> {
        match self.next_entry()? {
            Some(Entry::Item(item, None)) => Ok(Some(item)),
            Some(_) => Err(malformed_archive()),
            None => Ok(None),
        }
    }

    /// Like [`next_item`](Self::next_item), for an archive of [`parts`].
    #[doc(hidden)]
    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        self.read_content(|_| Ok(()))?;
        let mut owner = None;
        let item = loop {
            match self.next_record()? {
                Record::Item(item) => break item,
                _ if owner.is_some() => return Err(malformed_archive()),
                Record::Owner(next_owner) => owner = Some(next_owner),
                Record::Unchanged(path) if self.is_valid_path(&path) => {
                    return Ok(Some(Entry::Unchanged(path)));
                }
                Record::Skipped(path) if self.allows_skipped => {
                    if self.skipped.len() < MAX_SKIPPED {
                        self.skipped.push(path);
                    }
                }
                Record::End(began) => {
                    self.began = began;
                    return Ok(None);
                }
                _ => return Err(malformed_archive()),
            }
        };

        let is_valid = self.is_valid_path(&item.path)
            && !matches!(&item.kind, Kind::HardLink(original) if !is_plain(original));
        if !is_valid {
            return Err(malformed_archive());
        }

        match item.kind {
            Kind::Folder => {
                self.folders.insert(item.path.clone());
            }
            Kind::File { size, has_content, .. } if has_content || self.counts_omitted_content => {
                let remaining = self.remaining_bytes.checked_sub(size);
                self.remaining_bytes = remaining.ok_or_else(archive_too_large)?;
                self.stream.set_limit(if has_content { size } else { 0 });
            }
            _ => {}
        }
        Ok(Some(Entry::Item(item, owner)))
    }

    fn is_valid_path(&self, path: &[u8]) -> bool {
        is_plain(path) && self.folders.contains(parent(path))
    }

    fn next_record(&mut self) -> Result<Record> {
        let stream = self.stream.get_mut();
        let mut length = [0; 4];
        stream.read_exact(&mut length).map_err(|_| malformed_archive())?;
        let length = u32::from_le_bytes(length) as usize;
        let mut bytes = vec![0; length.min(MAX_RECORD_BYTES)];
        stream.read_exact(&mut bytes).map_err(|_| malformed_archive())?;
        let record = wire::decode(&bytes).map_err(|_| malformed_archive())?;

        // An owner is not counted, because an item must follow it.
        if !matches!(record, Record::End(_) | Record::Owner(_)) {
            self.item_count += 1;
            self.name_bytes += bytes.len();
        }
        if self.item_count > MAX_ITEMS || self.name_bytes > MAX_NAME_BYTES {
            let cause =
                format!("the folder has more than {MAX_ITEMS} entries, or 256 MiB of names");
            return Err(Error::exhausted(cause, "remove some, or take a subfolder"));
        }
        Ok(record)
    }

    /// Passes the current item's content to `take`, one chunk at a time.
    pub fn read_content(&mut self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        while self.stream.limit() > 0 {
            let chunk = self.stream.fill_buf().map_err(|_| malformed_archive())?;
            if chunk.is_empty() {
                return Err(malformed_archive());
            }
            take(chunk)?;
            let length = chunk.len();
            self.stream.consume(length);
        }
        Ok(())
    }
}

/// Encodes items for `PackOptions::only`, which limits an archive to those items. A folder must
/// come before its content, and a file before its hard links.
pub fn encode_items(items: impl IntoIterator<Item = Item>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for item in items {
        Record::Item(item).append_to(&mut bytes);
    }
    Record::End((0, 0)).append_to(&mut bytes);
    bytes
}

/// Reads the sandbox's folder at `path` with `consume`, which may stop before the end.
pub async fn read<T: Send + 'static>(
    sandbox: &dyn Sandbox,
    path: &str,
    options: PackOptions,
    consume: impl FnOnce(&mut Reader) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (mut into, from) = tokio::io::duplex(WINDOW_BYTES);
    let stream = BufReader::with_capacity(WINDOW_BYTES / 2, SyncIoBridge::new(from)).take(0);
    let mut reader = Reader {
        stream,
        // The top folder has the empty path, and no item of its own.
        folders: HashSet::from([Vec::new()]),
        item_count: 0,
        name_bytes: 0,
        remaining_bytes: options.most_bytes,
        counts_omitted_content: !options.lenient,
        allows_skipped: options.lenient || options.only.is_some(),
        began: (0, 0),
        skipped: Vec::new(),
    };

    // The thread returns the reader so that it stays open. Closing it would make `pack` fail first,
    // with a less useful error than that of `consume`.
    let mut consuming = spawn_blocking(move || (consume(&mut reader), reader));
    let packing = pin!(async move { sandbox.pack(path, options, &mut into).await });
    let consumed = tokio::select! {
        biased;
        packed = packing => {
            packed?;
            consuming.await
        }
        consumed = &mut consuming => consumed,
    };
    let (result, _reader) = consumed.map_err(|_| Error::SandboxClosed)?;
    result
}

/// Writes an archive to a sandbox.
///
/// [`write`](fn@write) provides one. The [module's documentation](self) has an example.
#[derive(Debug)]
pub struct Writer {
    stream: BufWriter<SyncIoBridge<DuplexStream>>,
    /// Whether a write has failed, which means that the sandbox has stopped reading.
    is_broken: bool,
}

impl Writer {
    /// Adds an item. For a file, exactly `size` bytes of [`content`](Self::content) must follow.
    pub fn item(&mut self, item: Item) -> Result<()> {
        self.record(&Record::Item(item))
    }

    /// Tells the guest to remove a path and everything below it.
    pub fn remove(&mut self, path: Vec<u8>) -> Result<()> {
        self.record(&Record::Remove(path))
    }

    /// Begins a restore. The guest then regains access to a workspace whose permissions a command
    /// has removed.
    pub fn reset(&mut self) -> Result<()> {
        self.record(&Record::Reset)
    }

    /// Tells the guest to remove everything in `folder` except the names in `kept`. The top folder
    /// has the empty path.
    pub fn prune(&mut self, folder: &[u8], kept: &[&[u8]]) -> Result<()> {
        for name in kept {
            self.record(&Record::Keep(name.to_vec()))?;
        }
        self.record(&Record::Prune(folder.to_vec()))
    }

    /// Adds an entry to an archive of [`parts`]. A file's content must follow.
    #[doc(hidden)]
    pub fn entry(&mut self, entry: Entry) -> Result<()> {
        match entry {
            Entry::Item(item, None) => self.item(item),
            Entry::Item(item, Some(owner)) => {
                self.record(&Record::Owner(owner))?;
                self.item(item)
            }
            Entry::Unchanged(path) => self.record(&Record::Unchanged(path)),
        }
    }

    fn record(&mut self, record: &Record) -> Result<()> {
        let mut bytes = Vec::new();
        record.append_to(&mut bytes);
        self.content(&bytes)
    }

    /// Adds a chunk of the current item's content.
    pub fn content(&mut self, chunk: &[u8]) -> Result<()> {
        if self.stream.write_all(chunk).is_err() {
            self.is_broken = true;
        }
        if self.is_broken { Err(Error::SandboxClosed) } else { Ok(()) }
    }
}

/// Applies the archive that `produce` writes to the sandbox's folder at `path`.
///
/// If either side fails, nothing is applied, unless the error says that the folder was changed.
pub async fn write(
    sandbox: &dyn Sandbox,
    path: &str,
    produce: impl FnOnce(&mut Writer) -> Result<()> + Send + 'static,
) -> Result<()> {
    let (into, mut from) = tokio::io::duplex(WINDOW_BYTES);
    let stream = BufWriter::with_capacity(WINDOW_BYTES / 4, SyncIoBridge::new(into));
    let producing = spawn_blocking(move || {
        let mut writer = Writer { stream, is_broken: false };
        let produced = produce(&mut writer).and_then(|()| writer.record(&Record::End((0, 0))));
        // If the sandbox stopped reading, the error of `unpack` has the real reason.
        if writer.is_broken { Ok(()) } else { produced }
    });

    // The block owns `from`, so the pipe closes when `unpack` ends and `produce` cannot hang on it.
    let unpacked = async move { sandbox.unpack(path, &mut from).await }.await;
    let produced = producing.await.map_err(|_| Error::SandboxClosed)?;
    produced.and(unpacked)
}

/// Converts an I/O error on the host's file at `path` to a file error.
pub fn host_error(path: &std::path::Path, error: &io::Error) -> Error {
    let errno = error
        .raw_os_error()
        .filter(|&errno| errno < FIRST_UNPORTABLE_ERRNO)
        .unwrap_or(FileError::IO);
    let cause = format!("on the host: {}", error.to_string().to_lowercase());
    FileError::from_errno(errno, &path.to_string_lossy()).because(&cause, "check that path").into()
}
