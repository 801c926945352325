//! Reads the audit log of a tenant's sandbox, while it runs and after it has closed.

use std::sync::Arc;

use cagekit::audit::{self, Event, Filter, Record};
use cagekit::{AuditSink, SandboxHandle};
use cagekit_proto::MAX_LOG_PAGE;

use super::Tenant;
use crate::service::entry::TENANT_LABEL;
use crate::service::failure::{Failure, Result};

const DEFAULT_LIMIT: usize = 100;

#[derive(serde::Serialize, schemars::JsonSchema)]
pub(crate) struct LogPage {
    /// The records, oldest first.
    #[schemars(with = "Vec<serde_json::Map<String, serde_json::Value>>")]
    pub(crate) records: Vec<Record>,
    /// The value to pass as `after` for the next page, or null if there are no more records yet.
    pub(crate) next: Option<u64>,
}

/// Where one sandbox's records are.
enum Log<'a> {
    OfOpen(SandboxHandle),
    OfClosed(Arc<dyn AuditSink>, &'a str),
}

impl Log<'_> {
    async fn page(&self, after: u64, limit: usize) -> Result<Vec<Record>> {
        let seq = after.saturating_add(1);
        match self {
            Self::OfOpen(sandbox) => Ok(sandbox.audit_page(seq, limit).await?),
            Self::OfClosed(sink, id) => {
                let filter = Filter::default().sandbox(*id).from_seq(seq).page(limit);
                Ok(sink.records(&filter).await?.unwrap_or_default())
            }
        }
    }
}

impl Tenant {
    /// Reads a sandbox's records whose `seq` is higher than `after`.
    pub(crate) async fn read_log(
        &self,
        id: &str,
        after: u64,
        limit: Option<usize>,
    ) -> Result<LogPage> {
        let log = self.find_log(id).await?;
        let limit = limit.unwrap_or(DEFAULT_LIMIT);
        if !(1..=MAX_LOG_PAGE).contains(&limit) {
            let cure = format!("give 1 to {MAX_LOG_PAGE}");
            return Err(Failure::invalid(format!("`limit` is {limit}"), &cure));
        }

        let records = log.page(after, limit).await?;
        let mut next = None;
        if let Some(last_seq) = records.last().map(Record::seq)
            && !log.page(last_seq, 1).await?.is_empty()
        {
            next = Some(last_seq);
        }
        Ok(LogPage { records, next })
    }

    /// Finds the log that has a sandbox of this tenant's. The server remembers nothing of a closed
    /// sandbox, so its first record must name the tenant. That also works after a restart.
    async fn find_log<'a>(&self, id: &'a str) -> Result<Log<'a>> {
        if let Ok(entry) = self.find_sandbox(id) {
            return Ok(Log::OfOpen(entry.handle.clone()));
        }

        // PostgreSQL fails on a NUL, which would look as if the log were down.
        if id.contains('\0') {
            return Err(Failure::sandbox_not_found(id));
        }

        let log = Log::OfClosed(Arc::clone(&self.audit_sink), id);
        // A log in memory is this tenant's alone, and may have dropped the first record.
        if log.page(0, 1).await?.iter().any(|first| !self.shares_audit_sink || self.created(first))
        {
            return Ok(log);
        }
        for path in self.shared.profiles.audit_files.iter().filter(|path| path.exists()) {
            let path = path.clone();
            // Opening the file may block on another process's lock.
            let opening = tokio::task::spawn_blocking(|| audit::open(path));
            let log = Log::OfClosed(opening.await.map_err(Failure::internal)??, id);
            if log.page(0, 1).await?.iter().any(|first| self.created(first)) {
                return Ok(log);
            }
        }
        Err(Failure::sandbox_not_found(id))
    }

    /// Whether a record is the start of one of this tenant's sandboxes.
    fn created(&self, record: &Record) -> bool {
        matches!(record.event(), Event::Created { policy, .. } if policy["labels"][TENANT_LABEL] == *self.name)
    }
}
