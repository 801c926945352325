//! Reads a sandbox's audit log from the server.

use cagekit_core::Result;
use cagekit_core::audit::{Filter, Record};
use cagekit_proto::{MAX_LOG_PAGE, v1};

use crate::call;
use crate::server::Server;

impl Server {
    /// Returns the records of a sandbox that the filter selects, also after the sandbox has closed.
    pub async fn audit_records(&self, sandbox: &str, filter: Filter) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        let mut next = Some(filter.from_seq.saturating_sub(1));
        while let Some(after) = next {
            let missing = filter.page.unwrap_or(usize::MAX).saturating_sub(records.len());
            if missing == 0 {
                break;
            }
            let limit = missing.min(MAX_LOG_PAGE);
            let sandbox = sandbox.to_owned();
            let request = v1::ReadLogRequest { sandbox, after, limit: Some(limit as u32) };
            let page = call!(self, read_log, request)?;
            for line in &page.records {
                records.push(Record::parse(line)?);
            }

            // The server ends a page early when its records are large, and so must a caller's.
            let is_full = filter.page.is_some() && page.records.len() < limit;
            next = page.next.filter(|_| !is_full);
        }
        Ok(records)
    }
}
