//! The trait for anything that stores records, and the filter that selects records to read back.

use std::sync::Arc;

use async_trait::async_trait;

use super::draft::Draft;
use super::record::Record;
use crate::{Error, Result};

/// A page ends once its records take about this much memory.
const MAX_PAGE_BYTES: usize = 8 << 20;

/// Stores records, as one chain for all the sandboxes and processes that write to it.
///
/// [`from_fn`](super::from_fn) makes a sink from a callback, and keeps the chain for you.
///
/// # Example
///
/// This sink prints each record that another sink has stored. Pass it to the builder's `audit_sink`
/// method.
///
/// ```
/// # use async_trait::async_trait;
/// # use cagekit_core::Result;
/// # use cagekit_core::audit::{AuditSink, Draft, Event, MemorySink, Record};
/// struct Printing<S>(S);
///
/// #[async_trait]
/// impl<S: AuditSink> AuditSink for Printing<S> {
///     async fn append(&self, draft: Draft) -> Result<Record> {
///         let record = self.0.append(draft).await?;
///         println!("{record}");
///         Ok(record)
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<()> {
/// let sink = Printing(MemorySink::new());
/// let record = sink.append(Draft::new("build-7", Event::closed("idle".into()), None)).await?;
/// assert_eq!(record.seq(), 1);
/// # Ok(())
/// # }
/// ```
#[async_trait]
pub trait AuditSink: Send + Sync + 'static {
    /// Seals `draft` onto the end of the chain and stores it. `Ok` acknowledges the record, and an
    /// error refuses the call that it describes.
    ///
    /// The future may be dropped at any await. The record must then be stored completely or not at
    /// all, and the next record must follow the last one that was stored.
    async fn append(&self, draft: Draft) -> Result<Record>;

    /// The records that match `filter`, oldest first, or `None` if this sink cannot be read back.
    async fn records(&self, filter: &Filter) -> Result<Option<Vec<Record>>> {
        let _ = filter;
        Ok(None)
    }

    /// Whether [`records`](Self::records) always returns `Some`. If not, each sandbox keeps a copy
    /// of its recent records in memory.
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

/// Selects records from a log. The default selects all of them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Filter {
    /// Only the records of the sandbox with this id.
    pub sandbox: Option<String>,
    /// Only the records whose `seq` is at least this.
    pub from_seq: u64,
    /// The page size: only this many of the first matching records. A page also ends once its
    /// records take 8 MiB of memory.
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

    /// Keeps only the first `max_records` records, or fewer if they take 8 MiB of memory.
    #[must_use]
    pub fn page(self, max_records: usize) -> Self {
        Self { page: Some(max_records), ..self }
    }

    /// Returns those of `records` that match, up to the end of the page.
    pub fn select(&self, records: impl IntoIterator<Item = Record>) -> Vec<Record> {
        let mut records = records.into_iter();
        let mut page = Page::new(self);
        while !page.is_full()
            && let Some(record) = records.next()
        {
            page.push_if_matching(record);
        }
        page.records
    }

    /// Whether `record` matches. The page size is ignored.
    pub fn matches(&self, record: &Record) -> bool {
        self.matches_fields(record.seq(), record.sandbox())
    }

    /// Like [`matches`](Self::matches), for a record that has not been parsed.
    pub(super) fn matches_fields(&self, seq: u64, sandbox: &str) -> bool {
        seq >= self.from_seq && self.sandbox.as_deref().is_none_or(|id| id == sandbox)
    }
}

/// Collects the records that match a filter, until the page is full.
pub(super) struct Page<'a> {
    filter: &'a Filter,
    /// An estimate of the memory that `records` takes.
    bytes: usize,
    pub(super) records: Vec<Record>,
}

impl<'a> Page<'a> {
    pub(super) fn new(filter: &'a Filter) -> Self {
        Self { filter, bytes: 0, records: Vec::new() }
    }

    pub(super) fn is_full(&self) -> bool {
        self.filter.page.is_some_and(|max_records| {
            self.records.len() >= max_records || self.bytes >= MAX_PAGE_BYTES
        })
    }

    /// Adds `record`, if it matches the filter and the page is not full.
    pub(super) fn push_if_matching(&mut self, record: Record) {
        if !self.is_full() && self.filter.matches(&record) {
            self.bytes += record.as_json().bytes().map(estimated_parsed_size).sum::<usize>();
            self.records.push(record);
        }
    }
}

/// Estimates the memory that one byte of JSON takes once it is parsed. Objects and items cost the
/// most.
fn estimated_parsed_size(byte: u8) -> usize {
    match byte {
        b'{' => 512,
        b'[' | b',' => 32,
        _ => 1,
    }
}

/// Runs a long read on tokio's blocking pool, so that it does not block other tasks. Without a
/// runtime, the read runs on this thread.
pub(super) async fn read_on_blocking_pool(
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
