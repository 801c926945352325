//! A bounded log in memory.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::draft::{Draft, Tail};
use super::record::Record;
use super::sink::{AuditSink, Filter, read_on_blocking_pool};
use crate::Result;
use crate::sync::lock;

const DEFAULT_MAX_RECORDS: usize = 10_000;
const DEFAULT_MAX_BYTES: usize = 8 << 20;

/// A ring buffer of the newest records. By default it holds up to 10,000 records and 8 MiB of
/// stored lines.
#[derive(Clone)]
pub struct Recent {
    entries: VecDeque<Entry>,
    bytes: usize,
    max_records: usize,
    max_bytes: usize,
}

/// One record in the buffer. It holds the line and not a [`Record`], because parsed JSON can take
/// many times the memory of its text.
#[derive(Clone)]
struct Entry {
    seq: u64,
    sandbox: Arc<str>,
    line: Arc<str>,
}

impl Recent {
    /// Creates an empty buffer with the given bounds.
    pub fn with_bounds(max_records: usize, max_bytes: usize) -> Self {
        Self { entries: VecDeque::new(), bytes: 0, max_records, max_bytes }
    }

    /// Adds `record`, then drops the oldest records until the bounds hold.
    pub fn push(&mut self, record: Record) {
        let sandbox = record.sandbox().into();
        let line = record.shared_line();
        self.bytes += line.len();
        self.entries.push_back(Entry { seq: record.seq(), sandbox, line });

        while (self.entries.len() > self.max_records || self.bytes > self.max_bytes)
            && let Some(oldest) = self.entries.pop_front()
        {
            self.bytes -= oldest.line.len();
        }
    }

    /// The records that match `filter`, oldest first.
    pub fn records(&self, filter: &Filter) -> Vec<Record> {
        let matching =
            self.entries.iter().filter(|entry| filter.matches_fields(entry.seq, &entry.sandbox));
        // Each line came from a record, so each parses.
        filter.select(matching.filter_map(|entry| Record::parse(&entry.line).ok()))
    }
}

impl Default for Recent {
    fn default() -> Self {
        Self::with_bounds(DEFAULT_MAX_RECORDS, DEFAULT_MAX_BYTES)
    }
}

impl fmt::Debug for Recent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recent").field("records", &self.entries.len()).finish_non_exhaustive()
    }
}

/// A sink that keeps the [`Recent`] records in memory. Clones share one log.
#[derive(Debug, Clone, Default)]
pub struct MemorySink(Arc<Mutex<Log>>);

#[derive(Debug, Default)]
struct Log {
    recent: Recent,
    /// The last record's link. It is kept apart from `recent`, so that the chain continues even
    /// when the buffer has dropped every record.
    tail: Option<Tail>,
}

impl MemorySink {
    /// Creates an empty log that keeps up to 10,000 records and 8 MiB.
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates an empty log with the given bounds.
    pub fn with_bounds(max_records: usize, max_bytes: usize) -> Self {
        let recent = Recent::with_bounds(max_records, max_bytes);
        Self(Arc::new(Mutex::new(Log { recent, tail: None })))
    }
}

#[async_trait]
impl AuditSink for MemorySink {
    async fn append(&self, draft: Draft) -> Result<Record> {
        let mut log = lock(&self.0);
        let record = draft.seal_after(log.tail.as_ref())?;
        log.tail = Some(Tail::of(&record));
        log.recent.push(record.clone());
        Ok(record)
    }

    async fn records(&self, filter: &Filter) -> Result<Option<Vec<Record>>> {
        let recent = lock(&self.0).recent.clone();
        let filter = filter.clone();
        read_on_blocking_pool(move || Ok(recent.records(&filter))).await.map(Some)
    }

    fn is_readable(&self) -> bool {
        true
    }
}
