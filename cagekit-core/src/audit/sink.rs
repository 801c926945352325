//! The trait for places where records go.

use std::sync::Arc;

use async_trait::async_trait;

use super::draft::Draft;
use super::record::Record;
use crate::{Error, Result};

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
}

#[async_trait]
impl<T: AuditSink + ?Sized> AuditSink for Arc<T> {
    async fn append(&self, draft: Draft) -> Result<Record> {
        T::append(self, draft).await
    }

    async fn records(&self, filter: &Filter) -> Result<Option<Vec<Record>>> {
        T::records(self, filter).await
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

    /// Whether `record` is chosen.
    pub fn matches(&self, record: &Record) -> bool {
        self.admits(record.seq(), record.sandbox())
    }

    pub(super) fn admits(&self, seq: u64, sandbox: &str) -> bool {
        seq >= self.from_seq && self.sandbox.as_deref().is_none_or(|id| id == sandbox)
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
