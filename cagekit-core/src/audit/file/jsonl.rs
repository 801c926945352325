//! A log as a JSON Lines file.

use std::fs::{File, OpenOptions};
use std::io::{BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use async_trait::async_trait;

use super::Visit;
use super::disk::{Identity, absolute, create_if_missing, open_regular};
use super::lines::{Ending, is_torn, line_has_hash, next_line, probe};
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
/// An acknowledged record has been handed to the kernel: it survives a kill, but not a power cut.
/// An append that meets no other process's lock finishes on its first poll and needs no runtime.
/// Otherwise it waits for up to 10 s, on tokio's timer if a runtime is current.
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
    let store = JsonlStore::open(&path).map_err(|failure| failure.about(&path))?;
    Ok(Writer::new(path, store, scan))
}

struct JsonlStore {
    file: File,
    identity: Identity,
    /// The file's length after this store's last append. While it holds, so does `tail`.
    length: u64,
    tail: Option<Tail>,
}

impl JsonlStore {
    fn open(path: &Path) -> Attempt<Self> {
        create_if_missing(path)?;
        let (file, identity) = open_regular(path, OpenOptions::new().read(true).append(true))?;
        let store = Self { file, identity, length: 0, tail: None };
        match store.check_contents() {
            // Opening does not wait for a busy log. Each append checks the last line anyway.
            Ok(()) | Err(Failure::Busy) => Ok(store),
            Err(failure) => Err(failure),
        }
    }

    fn check_contents(&self) -> Attempt<()> {
        let _lock = Lock::shared(&self.file)?;
        if let Some(first) = next_line(&mut BufReader::new(&self.file))?.filter(|l| !is_torn(l)) {
            self.parse("first", &first)?;
        }
        if let Some(last) = Ending::find(&self.file, self.file.metadata()?.len())?.last_line {
            self.parse("last", &last)?;
        }
        Ok(())
    }

    fn parse(&self, which: &str, line: &[u8]) -> Result<Tail> {
        let place = || format!("the {which} line of {}", shown(self.identity.path()));
        Record::from_bytes(line).map(|record| Tail::of(&record)).map_err(|e| e.at(&place()))
    }

    /// The file's length, provided that this store's last record is still where it was put.
    fn confirm_in_place(&self) -> Attempt<u64> {
        let length = self.identity.confirm()?.len();
        if length < self.length {
            return Err(self.identity.changed("cut short"));
        }
        // The length alone misses a file that was emptied and has been filled again.
        if let Some(tail) = &self.tail
            && !line_has_hash(&self.file, self.length, tail.link().hash())?
        {
            return Err(self.identity.changed("cut short or overwritten"));
        }
        Ok(length)
    }
}

impl Store for JsonlStore {
    fn try_append(&mut self, draft: &Draft) -> Attempt<Record> {
        let _lock = Lock::exclusive(&self.file)?;
        let length = self.confirm_in_place()?;
        let (record, start, separator) = if length == self.length {
            (draft.seal_after(self.tail.as_ref())?, length, "")
        } else {
            let ending = Ending::find(&self.file, length)?;
            let tail = ending.last_line.map(|line| self.parse("last", &line)).transpose()?;
            let separator = if ending.lacks_newline { "\n" } else { "" };
            (draft.seal_after(tail.as_ref())?, ending.length, separator)
        };

        if start < length {
            self.file.set_len(start)?; // Drops a torn line, which was never acknowledged.
        }
        let text = [separator, record.as_json(), "\n"].concat();
        if let Err(error) = (&self.file).write_all(text.as_bytes()) {
            // If this fails too, what is left is a torn line for the next writer to drop.
            let _ = self.file.set_len(start);
            return Err(error.into());
        }
        self.length = start + text.len() as u64;
        self.tail = Some(Tail::of(&record));
        Ok(record)
    }

    fn confirm(&mut self) -> Attempt<()> {
        self.confirm_in_place().map(drop)
    }
}

pub(super) fn scan(path: &Path, filter: &Filter, visit: Visit<'_>) -> Result<()> {
    let lines = retry_blocking(path, || {
        let (mut file, _) = open_regular(path, OpenOptions::new().read(true))?;
        // Whole lines never change, so the lock is needed only to learn where they end.
        let ending = {
            let _lock = Lock::shared(&file)?;
            Ending::find(&file, file.metadata()?.len())?
        };
        let mut start = 0;
        if filter.from_seq > 1 {
            let offsets = 0..ending.last_line_start();
            start = position_of(filter.from_seq, offsets, |offset| Ok(probe(&file, offset)?))?;
        }
        file.seek(SeekFrom::Start(start))?;
        Ok(file.take(ending.length - start))
    })?;

    let wanted = filter.sandbox.as_deref().map(|id| serde_json::Value::from(id).to_string());
    let mut reader = BufReader::new(lines);
    while let Some(line) = next_line(&mut reader).map_err(|e| Failure::from(e).about(path))? {
        if !wanted.as_deref().is_some_and(|id| is_record_without(&line, id)) {
            visit(&line)?;
        }
    }
    Ok(())
}

/// Spares parsing the records of every other sandbox in a long log.
fn is_record_without(line: &[u8], text: &str) -> bool {
    str::from_utf8(line).is_ok_and(|line| line.starts_with(LINE_START) && !line.contains(text))
}

/// A hold on the file's `flock`, which the kernel also releases if the process dies.
struct Lock<'a>(&'a File);

impl<'a> Lock<'a> {
    fn exclusive(file: &'a File) -> Attempt<Self> {
        file.try_lock()?;
        Ok(Self(file))
    }

    fn shared(file: &'a File) -> Attempt<Self> {
        file.try_lock_shared()?;
        Ok(Self(file))
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
