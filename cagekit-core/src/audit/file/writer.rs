//! The sink that both file formats share. Each format supplies a [`Store`].

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::{fmt, process};

use async_trait::async_trait;

use super::retry::{Attempt, Failure, retry};
use super::{Scan, read_page};
use crate::audit::sink::read_on_blocking_pool;
use crate::audit::{AuditSink, Draft, Filter, Record};
use crate::sync::lock;
use crate::text::shown;
use crate::{Error, Result};

/// An open log file of one format.
pub(super) trait Store: Send {
    /// Locks the file, finds its last record, stores `draft` after it, and unlocks.
    ///
    /// This method is not async, so that dropping a future cannot stop it halfway.
    fn try_append(&mut self, draft: &Draft) -> Attempt<Record>;

    /// Fails unless the path still leads to this file, and the file still holds what this store
    /// wrote.
    fn check_intact(&mut self) -> Attempt<()>;
}

/// A sink for one log file. It retries while the file is locked, and refuses to append after a
/// fork.
pub(super) struct Writer {
    path: PathBuf,
    /// The id of the process that opened the file.
    opener_pid: u32,
    store: Mutex<Box<dyn Store>>,
    scan: Scan,
}

impl Writer {
    pub(super) fn new(path: PathBuf, store: impl Store + 'static, scan: Scan) -> Self {
        Self { path, opener_pid: process::id(), store: Mutex::new(Box::new(store)), scan }
    }

    /// Whether this writer can be reused for `path`, instead of opening the file again.
    pub(super) fn is_valid_for(&self, path: &Path) -> bool {
        self.path == path && self.check_intact_unless_locked().is_ok()
    }

    /// Like [`Store::check_intact`]. A log that another process has locked counts as intact.
    fn check_intact_unless_locked(&self) -> Result<()> {
        match self.lock_store()?.check_intact() {
            Ok(()) | Err(Failure::Busy) => Ok(()),
            Err(failure) => Err(failure.into_error(&self.path)),
        }
    }

    /// Locks the store, or fails in a forked child.
    fn lock_store(&self) -> Result<MutexGuard<'_, Box<dyn Store>>> {
        // A forked child shares its parent's file lock, so the lock would not keep their appends
        // apart.
        if self.opener_pid != process::id() {
            return Err(Error::audit_failed(
                format!("{} was opened before this process forked", shown(&self.path)),
                "open it again in the child",
            ));
        }
        Ok(lock(&self.store))
    }
}

#[async_trait]
impl AuditSink for Writer {
    async fn append(&self, draft: Draft) -> Result<Record> {
        retry(&self.path, || self.lock_store()?.try_append(&draft)).await
    }

    async fn records(&self, filter: &Filter) -> Result<Option<Vec<Record>>> {
        // Check the file first, so that the rest of a truncated or replaced log is not taken for
        // the whole log. A forked child cannot use the store, so it reads what is there unchecked.
        if self.opener_pid == process::id() {
            self.check_intact_unless_locked()?;
        }

        // The reader opens the file for itself, so that appends need not wait for it.
        let scan = self.scan;
        let path = self.path.clone();
        let filter = filter.clone();
        read_on_blocking_pool(move || read_page(scan, &path, &filter)).await.map(Some)
    }

    fn is_readable(&self) -> bool {
        true
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}
