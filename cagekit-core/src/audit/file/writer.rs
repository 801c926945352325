//! What the two file sinks have in common.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::{fmt, process};

use async_trait::async_trait;

use super::retry::{Attempt, Failure, retry};
use super::{Scan, collect};
use crate::audit::sink::off_executor;
use crate::audit::{AuditSink, Draft, Filter, Record};
use crate::sync::lock;
use crate::text::shown;
use crate::{Error, Result};

/// An open log file of one format.
pub(super) trait Store: Send {
    /// Locks the file, finds its last record, stores `draft` after it, and unlocks.
    ///
    /// This is not async, so a dropped future cannot stop it halfway.
    fn try_append(&mut self, draft: &Draft) -> Attempt<Record>;

    /// Fails unless the path still leads to this file, and the file holds what this store wrote.
    fn confirm(&mut self) -> Attempt<()>;
}

pub(super) struct Writer {
    path: PathBuf,
    opened_by: u32,
    store: Mutex<Box<dyn Store>>,
    scan: Scan,
}

impl Writer {
    pub(super) fn new(path: PathBuf, store: impl Store + 'static, scan: Scan) -> Self {
        Self { path, opened_by: process::id(), store: Mutex::new(Box::new(store)), scan }
    }

    /// Whether this is as good as opening `path` afresh.
    pub(super) fn serves(&self, path: &Path) -> bool {
        self.path == path && self.confirm().is_ok()
    }

    fn confirm(&self) -> Result<()> {
        match self.store()?.confirm() {
            Ok(()) | Err(Failure::Busy) => Ok(()),
            Err(failure) => Err(failure.about(&self.path)),
        }
    }

    fn store(&self) -> Result<MutexGuard<'_, Box<dyn Store>>> {
        // A forked child shares its parent's file lock, so neither would keep the other out.
        if self.opened_by != process::id() {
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
        retry(&self.path, || self.store()?.try_append(&draft)).await
    }

    async fn records(&self, filter: &Filter) -> Result<Option<Vec<Record>>> {
        // What is left of a log that was cut or replaced must not pass for the whole. A forked child
        // can only read what is there.
        if self.opened_by == process::id() {
            self.confirm()?;
        }
        // The reader opens the file for itself, so that appends need not wait for it.
        let (scan, path, filter) = (self.scan, self.path.clone(), filter.clone());
        off_executor(move || collect(scan, &path, &filter)).await.map(Some)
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
