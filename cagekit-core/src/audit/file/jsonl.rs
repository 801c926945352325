//! A log as a JSON Lines file.

use std::fs::{File, OpenOptions};
use std::io::{BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use async_trait::async_trait;

use super::LineVisitor;
use super::disk::{FileIdentity, absolute, create_if_missing, open_regular};
use super::lines::{FileEnd, is_torn, line_has_hash, next_line, probe};
use super::retry::{Attempt, Failure, retry_blocking};
use super::seek::position_of;
use super::writer::{Store, Writer};
use crate::Result;
use crate::audit::draft::Tail;
use crate::audit::record::LINE_START;
use crate::audit::{AuditSink, Draft, Filter, Record};
use crate::text::shown;

/// A sink that appends a line for each record to a file, which several processes can share.
///
/// An acknowledged record has been written to the kernel but not synced: it survives if the process
/// is killed, but not a power cut. If no other process holds the lock, an append finishes on its
/// first poll and needs no runtime. Otherwise it waits for up to 10 s, on tokio's timer if there is
/// a runtime.
#[derive(Debug)]
pub struct JsonlSink(Writer);

impl JsonlSink {
    /// Opens the log at `path`, or creates it and its folders for this user alone.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        writer(absolute(path.as_ref())?).map(Self)
    }
}

#[async_trait]
impl AuditSink for JsonlSink {
    async fn append(&self, draft: Draft) -> Result<Record> {
        self.0.append(draft).await
    }

    async fn records(&self, filter: &Filter) -> Result<Option<Vec<Record>>> {
        self.0.records(filter).await
    }

    fn is_readable(&self) -> bool {
        true
    }
}

pub(super) fn writer(path: PathBuf) -> Result<Writer> {
    let store = JsonlStore::open(&path).map_err(|failure| failure.into_error(&path))?;
    Ok(Writer::new(path, store, scan))
}

struct JsonlStore {
    file: File,
    identity: FileIdentity,
    /// The file's length after this store's last append. While the length is unchanged, `tail` is
    /// still the last record.
    length: u64,
    tail: Option<Tail>,
}

impl JsonlStore {
    fn open(path: &Path) -> Attempt<Self> {
        create_if_missing(path)?;
        let (file, identity) = open_regular(path, OpenOptions::new().read(true).append(true))?;
        let store = Self { file, identity, length: 0, tail: None };
        match store.check_contents() {
            // Opening does not wait for a locked log, because each append checks the last line
            // anyway.
            Ok(()) | Err(Failure::Busy) => Ok(store),
            Err(failure) => Err(failure),
        }
    }

    /// Checks that the first and the last line are records, so that no other file is appended to.
    fn check_contents(&self) -> Attempt<()> {
        let _lock = FileLock::shared(&self.file)?;
        if let Some(first) = next_line(&mut BufReader::new(&self.file))?
            && !is_torn(&first)
        {
            self.parse("first", &first)?;
        }
        let file_end = FileEnd::find(&self.file, self.file.metadata()?.len())?;
        if let Some(last) = file_end.last_line {
            self.parse("last", &last)?;
        }
        Ok(())
    }

    /// Parses a line of the file. `which` names the line in an error: "first" or "last".
    fn parse(&self, which: &str, line: &[u8]) -> Result<Tail> {
        let record = Record::from_bytes(line).map_err(|error| {
            error.into_error(&format!("the {which} line of {}", shown(self.identity.path())))
        })?;
        Ok(Tail::of(&record))
    }

    /// Returns the file's length, or fails if this store's last record is no longer where it was
    /// written.
    fn check_last_record(&self) -> Attempt<u64> {
        let length = self.identity.check_same_file()?.len();
        if length < self.length {
            return Err(self.identity.changed_error("cut short"));
        }
        // Check the hash too, because the length alone misses a file that was emptied and filled
        // again.
        if let Some(tail) = &self.tail
            && !line_has_hash(&self.file, self.length, tail.link().hash())?
        {
            return Err(self.identity.changed_error("cut short or overwritten"));
        }
        Ok(length)
    }
}

impl Store for JsonlStore {
    fn try_append(&mut self, draft: &Draft) -> Attempt<Record> {
        let _lock = FileLock::exclusive(&self.file)?;
        let length = self.check_last_record()?;

        let mut start = length;
        let mut separator = "";
        let record = if length == self.length {
            draft.seal_after(self.tail.as_ref())?
        } else {
            // Another writer has used the file, so read its last record.
            let file_end = FileEnd::find(&self.file, length)?;
            let tail = file_end.last_line.map(|line| self.parse("last", &line)).transpose()?;
            start = file_end.length;
            if file_end.lacks_newline {
                separator = "\n";
            }
            draft.seal_after(tail.as_ref())?
        };

        if start < length {
            // Remove the torn line of a killed writer. It was never acknowledged.
            self.file.set_len(start)?;
        }
        let text = [separator, record.as_json(), "\n"].concat();
        if let Err(error) = (&self.file).write_all(text.as_bytes()) {
            // Undo the partial write. If that fails too, the next writer removes the torn line.
            let _ = self.file.set_len(start);
            return Err(error.into());
        }

        self.length = start + text.len() as u64;
        self.tail = Some(Tail::of(&record));
        Ok(record)
    }

    fn check_intact(&mut self) -> Attempt<()> {
        self.check_last_record().map(drop)
    }
}

/// The [`Scan`](super::Scan) for a JSON Lines file.
pub(super) fn scan(path: &Path, filter: &Filter, visit: LineVisitor<'_>) -> Result<()> {
    let lines = retry_blocking(path, || {
        let (mut file, _) = open_regular(path, OpenOptions::new().read(true))?;
        // Complete lines never change, so the lock is needed only to find where they end.
        let file_end = {
            let _lock = FileLock::shared(&file)?;
            FileEnd::find(&file, file.metadata()?.len())?
        };
        let mut start = 0;
        if filter.from_seq > 1 {
            let offsets = 0..file_end.last_line_start();
            start = position_of(filter.from_seq, offsets, |offset| Ok(probe(&file, offset)?))?;
        }
        file.seek(SeekFrom::Start(start))?;
        Ok(file.take(file_end.length - start))
    })?;

    let quoted_id = filter.sandbox.as_deref().map(|id| serde_json::Value::from(id).to_string());
    let read_error = |error| Failure::from(error).into_error(path);
    let mut reader = BufReader::new(lines);
    while let Some(line) = next_line(&mut reader).map_err(read_error)? {
        if let Some(id) = &quoted_id
            && is_record_without(&line, id)
        {
            continue;
        }
        visit(&line)?;
    }
    Ok(())
}

/// Whether `line` looks like a record and does not contain `text`. This cheap test saves parsing
/// the records of every other sandbox in a long log.
fn is_record_without(line: &[u8], text: &str) -> bool {
    str::from_utf8(line).is_ok_and(|line| line.starts_with(LINE_START) && !line.contains(text))
}

/// A guard for the file's `flock`. The kernel also releases the lock if the process dies.
struct FileLock<'a>(&'a File);

impl<'a> FileLock<'a> {
    fn exclusive(file: &'a File) -> Attempt<Self> {
        file.try_lock()?;
        Ok(Self(file))
    }

    fn shared(file: &'a File) -> Attempt<Self> {
        file.try_lock_shared()?;
        Ok(Self(file))
    }
}

impl Drop for FileLock<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
