//! A bounded log in memory.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::draft::{Draft, Tail};
use super::record::Record;
use super::sink::{AuditSink, Filter, off_executor};
use crate::Result;
use crate::sync::lock;

const DEFAULT_MAX_RECORDS: usize = 10_000;
const DEFAULT_MAX_BYTES: usize = 8 << 20;

/// The newest records that fit its bounds: by default 10,000 records and 8 MiB of stored lines.
#[derive(Clone)]
pub struct Recent {
    entries: VecDeque<Entry>,
    bytes: usize,
    max_records: usize,
    max_bytes: usize,
}

/// Holds the line and not the record, since parsed JSON can take many times the room of its text.
#[derive(Clone)]
struct Entry {
    seq: u64,
    sandbox: Arc<str>,
    line: Arc<str>,
}

impl Recent {
    /// An empty ring with other bounds.
    pub fn with_bounds(max_records: usize, max_bytes: usize) -> Self {
        Self { entries: VecDeque::new(), bytes: 0, max_records, max_bytes }
    }

    /// Adds `record`, then drops the oldest records until the bounds hold.
    pub fn push(&mut self, record: Record) {
        let (sandbox, line) = (record.sandbox().into(), record.shared_line());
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
        let chosen = self.entries.iter().filter(|entry| filter.admits(entry.seq, &entry.sandbox));
        // Each line came from a record, so each parses.
        filter.select(chosen.filter_map(|entry| Record::parse(&entry.line).ok()))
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
    /// Kept apart, so that the chain goes on when the ring has dropped everything.
    tail: Option<Tail>,
}

impl MemorySink {
    /// An empty log that keeps up to 10,000 records and 8 MiB.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty log with other bounds.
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
        let (recent, filter) = (lock(&self.0).recent.clone(), filter.clone());
        off_executor(move || Ok(recent.records(&filter))).await.map(Some)
    }

    fn is_readable(&self) -> bool {
        true
    }
}
