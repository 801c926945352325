//! The trait for places where records go.

use std::sync::Arc;

use async_trait::async_trait;

use super::draft::Draft;
use super::record::Record;
use crate::{Error, Result};

const PAGE_BYTES: usize = 8 << 20;

/// Stores records, as one chain for all the sandboxes and processes that write to it.
///
/// [`from_fn`](super::from_fn) makes a sink from a callback, and keeps the chain for you.
#[async_trait]
pub trait AuditSink: Send + Sync + 'static {
    /// Seals `draft` onto the end of the chain and stores it. `Ok` acknowledges the record, and an
    /// error refuses the call that it describes.
    ///
    /// The future may be dropped at any await. The record must then be stored whole or not at all,
    /// and the next one must follow whichever is last.
    async fn append(&self, draft: Draft) -> Result<Record>;

    /// The records that match `filter`, oldest first, or `None` if this sink cannot be read back.
    async fn records(&self, filter: &Filter) -> Result<Option<Vec<Record>>> {
        let _ = filter;
        Ok(None)
    }

    /// Whether [`records`](Self::records) always gives some. If not, each sandbox keeps a copy of
    /// its recent records in memory.
    fn is_readable(&self) -> bool {
        false
    }
}

#[async_trait]
impl<T: AuditSink + ?Sized> AuditSink for Arc<T> {
    async fn append(&self, draft: Draft) -> Result<Record> {
        T::append(self, draft).await
    }

    async fn records(&self, filter: &Filter) -> Result<Option<Vec<Record>>> {
        T::records(self, filter).await
    }

    fn is_readable(&self) -> bool {
        T::is_readable(self)
    }
}

/// Chooses records. The default chooses all.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Filter {
    /// Only the records of the sandbox with this id.
    pub sandbox: Option<String>,
    /// Only the records whose `seq` is at least this.
    pub from_seq: u64,
    /// Only the first of them: at most this many, and no more once they fill 8 MiB of memory.
    pub page: Option<usize>,
}

impl Filter {
    /// Keeps only the records of one sandbox.
    #[must_use]
    pub fn sandbox(self, id: impl Into<String>) -> Self {
        Self { sandbox: Some(id.into()), ..self }
    }

    /// Keeps only record `seq` and those after it.
    #[must_use]
    pub fn from_seq(self, seq: u64) -> Self {
        Self { from_seq: seq, ..self }
    }

    /// Keeps only the first `most` records, and no more once they fill 8 MiB of memory.
    #[must_use]
    pub fn page(self, most: usize) -> Self {
        Self { page: Some(most), ..self }
    }

    /// Those of `records` that are chosen, as far as the page goes.
    pub fn select(&self, records: impl IntoIterator<Item = Record>) -> Vec<Record> {
        let (mut records, mut page) = (records.into_iter(), Page::of(self));
        while !page.is_full()
            && let Some(record) = records.next()
        {
            page.offer(record);
        }
        page.records
    }

    /// Whether `record` is chosen, on whichever page.
    pub fn matches(&self, record: &Record) -> bool {
        self.admits(record.seq(), record.sandbox())
    }

    pub(super) fn admits(&self, seq: u64, sandbox: &str) -> bool {
        seq >= self.from_seq && self.sandbox.as_deref().is_none_or(|id| id == sandbox)
    }
}

/// Collects what a filter chooses.
pub(super) struct Page<'a> {
    filter: &'a Filter,
    bytes: usize,
    pub(super) records: Vec<Record>,
}

impl<'a> Page<'a> {
    pub(super) fn of(filter: &'a Filter) -> Self {
        Self { filter, bytes: 0, records: Vec::new() }
    }

    pub(super) fn is_full(&self) -> bool {
        self.filter.page.is_some_and(|most| self.records.len() >= most || self.bytes >= PAGE_BYTES)
    }

    pub(super) fn offer(&mut self, record: Record) {
        if !self.is_full() && self.filter.matches(&record) {
            self.bytes += record.as_json().bytes().map(room_for).sum::<usize>();
            self.records.push(record);
        }
    }
}

/// Roughly what a byte of JSON takes once it is parsed.
fn room_for(byte: u8) -> usize {
    match byte {
        b'{' => 512,
        b'[' | b',' => 32,
        _ => 1,
    }
}

/// Runs a long read where it does not hold up the executor, if there is one.
pub(super) async fn off_executor(
    read: impl FnOnce() -> Result<Vec<Record>> + Send + 'static,
) -> Result<Vec<Record>> {
    let Ok(runtime) = tokio::runtime::Handle::try_current() else { return read() };
    runtime.spawn_blocking(read).await.map_err(|error| {
        Error::audit_failed(
            format!("reading was cut short ({error})"),
            "read the log before the runtime shuts down",
        )
    })?
}
