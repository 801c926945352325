//! Takes an archive apart and puts one together without a thread, to carry it over a network.
//!
//! The archive's own format may change in any release, so only its pieces travel. Whoever writes
//! them to a disk checks them with a [`Reader`](super::Reader), or is the guest.

use cagekit_core::{Error, Result};
use cagekit_guest::wire;
use cagekit_guest::wire::archive::{MAX_RECORD_BYTES, Record};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{Item, Kind, malformed_archive};

/// One step of an archive.
#[derive(Debug)]
pub enum Piece {
    /// A folder, a symlink or the start of a file.
    Item(Item),
    /// Some of the latest file's content.
    Content(Vec<u8>),
}

/// Reads an archive piece by piece.
#[derive(Debug)]
pub struct PieceReader<R> {
    from: R,
    remaining_content: u64,
}

impl<R: AsyncRead + Unpin> PieceReader<R> {
    /// `from` should be buffered.
    pub fn new(from: R) -> Self {
        Self { from, remaining_content: 0 }
    }

    /// Returns the next piece, with at most `max_bytes` of content, or `None` at the archive's end.
    pub async fn next(&mut self, max_bytes: usize) -> Result<Option<Piece>> {
        if self.remaining_content > 0 {
            let wanted = self.remaining_content.min(max_bytes as u64);
            let mut content = Vec::with_capacity(wanted as usize);
            let read = (&mut self.from).take(wanted).read_buf(&mut content).await;
            if !read.is_ok_and(|count| count > 0) {
                return Err(malformed_archive());
            }
            self.remaining_content -= content.len() as u64;
            return Ok(Some(Piece::Content(content)));
        }

        let length = self.from.read_u32_le().await.map_err(|_| malformed_archive())?;
        let mut bytes = vec![0; (length as usize).min(MAX_RECORD_BYTES)];
        self.from.read_exact(&mut bytes).await.map_err(|_| malformed_archive())?;
        match wire::decode(&bytes) {
            Ok(Record::Item(item)) => {
                self.remaining_content = content_bytes(&item);
                Ok(Some(Piece::Item(item)))
            }
            Ok(Record::End(_)) => Ok(None),
            _ => Err(malformed_archive()),
        }
    }
}

/// Writes an archive piece by piece, and sees to it that each file has the size that it states.
#[derive(Debug)]
pub struct PieceWriter<W> {
    into: W,
    remaining_content: u64,
}

impl<W: AsyncWrite + Unpin> PieceWriter<W> {
    /// The archive has no effect until [`finish`](Self::finish) is called.
    pub fn new(into: W) -> Self {
        Self { into, remaining_content: 0 }
    }

    /// Adds a folder, a symlink or the start of a file.
    pub async fn item(&mut self, item: Item) -> Result<()> {
        let size = content_bytes(&item);
        self.record(&Record::Item(item)).await?;
        self.remaining_content = size;
        Ok(())
    }

    /// Adds some of the latest file's content.
    pub async fn content(&mut self, bytes: &[u8]) -> Result<()> {
        let remaining = self.remaining_content.checked_sub(bytes.len() as u64);
        self.remaining_content = remaining.ok_or_else(wrong_size)?;
        self.into.write_all(bytes).await.map_err(|_| Error::SandboxClosed)
    }

    /// Ends the archive.
    pub async fn finish(mut self) -> Result<()> {
        self.record(&Record::End((0, 0))).await
    }

    async fn record(&mut self, record: &Record) -> Result<()> {
        if self.remaining_content > 0 {
            return Err(wrong_size());
        }
        let mut bytes = Vec::new();
        record.append_to(&mut bytes);
        self.into.write_all(&bytes).await.map_err(|_| Error::SandboxClosed)
    }
}

fn content_bytes(item: &Item) -> u64 {
    match item.kind {
        Kind::File { size, has_content: true, .. } => size,
        _ => 0,
    }
}

fn wrong_size() -> Error {
    Error::invalid_argument("a file's data is not of its stated size", "send exactly that much")
}
