//! The host's side of a folder's stream. It is read and written on a thread that may block.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::pin::pin;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cagekit_core::{Error, FileError, PackOptions, Result, Sandbox};
pub use cagekit_guest::wire::archive::{Item, Kind, Time, Version};
use cagekit_guest::wire::archive::{MAX_RECORD, Record};
use cagekit_guest::wire::{self, WINDOW};
use tokio::io::DuplexStream;
use tokio::task::spawn_blocking;
use tokio_util::io::SyncIoBridge;

/// The most files, folders and links in one archive.
pub const MAX_ITEMS: usize = 1_000_000;

/// The most bytes that their names may take together.
pub const MAX_NAME_BYTES: usize = 256 << 20;

/// The most paths that are kept of those that an archive leaves out.
pub(crate) const MAX_LEFT_OUT: usize = 8;

/// Whether a path stays below the folder that it starts at, by its names alone.
pub fn is_plain(path: &[u8]) -> bool {
    !path.contains(&0)
        && path.split(|&byte| byte == b'/').all(|name| !matches!(name, b"" | b"." | b".."))
}

/// The path of the folder that holds it. That is empty at the top.
pub fn parent(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|&byte| byte == b'/').unwrap_or(0)]
}

/// An item's time as the standard library's.
pub fn system_time((seconds, nanoseconds): Time) -> SystemTime {
    let whole = Duration::from_secs(seconds.unsigned_abs());
    let time =
        if seconds < 0 { UNIX_EPOCH.checked_sub(whole) } else { UNIX_EPOCH.checked_add(whole) };
    time.and_then(|time| time.checked_add(Duration::from_nanos(nanoseconds.into())))
        .unwrap_or(UNIX_EPOCH)
}

/// Reads an archive that the sandbox made, and trusts none of it.
#[derive(Debug)]
pub struct Reader {
    stream: io::Take<BufReader<SyncIoBridge<DuplexStream>>>,
    folders: HashSet<Vec<u8>>,
    items: usize,
    name_bytes: usize,
    bytes_left: u64,
    /// Whether a file counts even without its content, since the reader may have that already.
    is_exact: bool,
    /// A snapshot or a download must not be partial.
    may_leave_out: bool,
    /// When the walk began, by the sandbox's clock. It is known at the end.
    pub began: Time,
    /// The first few paths that the sandbox says it has passed over.
    pub(crate) left_out: Vec<Vec<u8>>,
}

fn garbled() -> Error {
    Error::exhausted("the sandbox sent a folder that is cut short or garbled", "try again")
}

impl Reader {
    /// The next item. Its path is plain, and its parent has come before it as a folder.
    pub fn next_item(&mut self) -> Result<Option<Item>> {
        self.read_content(|_| Ok(()))?;
        let item = loop {
            match self.next_record()? {
                Record::Item(item) => break item,
                Record::LeftOut(path) if self.may_leave_out => {
                    if self.left_out.len() < MAX_LEFT_OUT {
                        self.left_out.push(path);
                    }
                }
                Record::End(began) => {
                    self.began = began;
                    return Ok(None);
                }
                _ => return Err(garbled()),
            }
        };
        let is_sound = is_plain(&item.path)
            && self.folders.contains(parent(&item.path))
            && !matches!(&item.kind, Kind::HardLink(first) if !is_plain(first));
        match item.kind {
            _ if !is_sound => return Err(garbled()),
            Kind::Folder => drop(self.folders.insert(item.path.clone())),
            Kind::File { size, has_content, .. } if has_content || self.is_exact => {
                let cause = "the folder's files are larger than the sandbox's disk, or than 64 GiB";
                let too_large =
                    || Error::exhausted(cause, "remove sparse files, or take a subfolder");
                self.bytes_left = self.bytes_left.checked_sub(size).ok_or_else(too_large)?;
                self.stream.set_limit(if has_content { size } else { 0 });
            }
            _ => {}
        }
        Ok(Some(item))
    }

    fn next_record(&mut self) -> Result<Record> {
        let (stream, mut length) = (self.stream.get_mut(), [0; 4]);
        stream.read_exact(&mut length).map_err(|_| garbled())?;
        let mut bytes = vec![0; (u32::from_le_bytes(length) as usize).min(MAX_RECORD)];
        stream.read_exact(&mut bytes).map_err(|_| garbled())?;
        let record = wire::decode(&bytes).map_err(|_| garbled())?;
        if !matches!(record, Record::End(_)) {
            self.items += 1;
            self.name_bytes += bytes.len();
        }
        if self.items > MAX_ITEMS || self.name_bytes > MAX_NAME_BYTES {
            let cause =
                format!("the folder has more than {MAX_ITEMS} entries, or 256 MiB of names");
            return Err(Error::exhausted(cause, "remove some, or take a subfolder"));
        }
        Ok(record)
    }

    /// Passes the last item's content to `take`, a piece at a time.
    pub fn read_content(&mut self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        while self.stream.limit() > 0 {
            let piece = self
                .stream
                .fill_buf()
                .ok()
                .filter(|piece| !piece.is_empty())
                .ok_or_else(garbled)?;
            take(piece)?;
            let length = piece.len();
            self.stream.consume(length);
        }
        Ok(())
    }
}

/// The value of [`PackOptions::only`] that asks about these items. A folder must come before what
/// is in it, and a file before its hard links.
pub fn asking_about(items: impl IntoIterator<Item = Item>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for item in items {
        Record::Item(item).put(&mut bytes);
    }
    Record::End((0, 0)).put(&mut bytes);
    bytes
}

/// Has `consume` read a folder of the sandbox's. It may stop early.
pub async fn read<T: Send + 'static>(
    sandbox: &dyn Sandbox,
    path: &str,
    options: PackOptions,
    consume: impl FnOnce(&mut Reader) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (mut into, from) = tokio::io::duplex(WINDOW);
    let stream = BufReader::with_capacity(WINDOW / 2, SyncIoBridge::new(from)).take(0);
    let (folders, bytes_left) = (HashSet::from([Vec::new()]), options.most_bytes);
    let mut reader = Reader {
        stream,
        folders,
        items: 0,
        name_bytes: 0,
        bytes_left,
        is_exact: !options.lenient,
        may_leave_out: options.lenient || options.only.is_some(),
        began: (0, 0),
        left_out: Vec::new(),
    };
    // The reader outlives its thread, or the sandbox's side would fail first, and with less to say.
    let mut consuming = spawn_blocking(move || (consume(&mut reader), reader));
    let packing = pin!(async move { sandbox.pack(path, options, &mut into).await });
    let consumed = tokio::select! {
        biased;
        packed = packing => packed.map(|()| consuming)?.await,
        consumed = &mut consuming => consumed,
    };
    consumed.map_err(|_| Error::SandboxClosed)?.0
}

/// Writes an archive to the sandbox.
#[derive(Debug)]
pub struct Writer {
    stream: BufWriter<SyncIoBridge<DuplexStream>>,
    is_broken: bool,
}

impl Writer {
    /// Adds an item. A file's content must follow, at its exact size.
    pub fn item(&mut self, item: Item) -> Result<()> {
        self.record(&Record::Item(item))
    }

    /// Has a path removed, with all that is below it.
    pub fn remove(&mut self, path: Vec<u8>) -> Result<()> {
        self.record(&Record::Remove(path))
    }

    /// Begins a restore, which opens a workspace that a command has closed.
    pub fn reset(&mut self) -> Result<()> {
        self.record(&Record::Reset)
    }

    /// Has everything removed from a folder but these names. An empty path is the top.
    pub fn prune(&mut self, folder: &[u8], kept: &[&[u8]]) -> Result<()> {
        for name in kept {
            self.record(&Record::Keep(name.to_vec()))?;
        }
        self.record(&Record::Prune(folder.to_vec()))
    }

    fn record(&mut self, record: &Record) -> Result<()> {
        let mut bytes = Vec::new();
        record.put(&mut bytes);
        self.content(&bytes)
    }

    /// Adds a piece of the last item's content.
    pub fn content(&mut self, piece: &[u8]) -> Result<()> {
        self.is_broken |= self.stream.write_all(piece).is_err();
        if self.is_broken { Err(Error::SandboxClosed) } else { Ok(()) }
    }
}

/// Applies what `produce` writes to a folder of the sandbox's. If either side fails, none of it,
/// unless the error says that the folder was changed.
pub async fn write(
    sandbox: &dyn Sandbox,
    path: &str,
    produce: impl FnOnce(&mut Writer) -> Result<()> + Send + 'static,
) -> Result<()> {
    let (into, mut from) = tokio::io::duplex(WINDOW);
    let stream = BufWriter::with_capacity(WINDOW / 4, SyncIoBridge::new(into));
    let producing = spawn_blocking(move || {
        let mut writer = Writer { stream, is_broken: false };
        let produced = produce(&mut writer).and_then(|()| writer.record(&Record::End((0, 0))));
        // Then the sandbox's side has the reason.
        produced.or_else(|error| if writer.is_broken { Ok(()) } else { Err(error) })
    });
    let unpacked = async move { sandbox.unpack(path, &mut from).await }.await;
    producing.await.map_err(|_| Error::SandboxClosed)?.and(unpacked)
}

/// The error for a file of the host's.
pub fn host_error(path: &std::path::Path, error: &io::Error) -> Error {
    // Below 35, every Unix has Linux's numbers.
    let errno = error.raw_os_error().filter(|&errno| errno < 35).unwrap_or(FileError::IO);
    let cause = format!("on the host: {}", error.to_string().to_lowercase());
    FileError::from_errno(errno, &path.to_string_lossy()).because(&cause, "check that path").into()
}
