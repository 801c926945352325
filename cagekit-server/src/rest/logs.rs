//! Reads a sandbox's audit log, a page at a time.

use cagekit::SandboxHandle;
use cagekit::audit::Record;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::http::extract::{Query, Sandbox};
use crate::http::large_reply::LargeReply;
use crate::service::caller::Caller;
use crate::service::failure::{Failure, Result};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LogQuery {
    /// Return only the records whose `seq` is higher than this.
    after: Option<u64>,
    /// The maximum number of records, by default 100. A page has fewer if the records are large.
    #[schemars(range(min = 1, max = MAX_LIMIT))]
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct LogPage {
    /// The records, oldest first.
    #[schemars(with = "Vec<serde_json::Map<String, serde_json::Value>>")]
    records: Vec<Record>,
    /// The value to pass as `after` for the next page, or null if there are no more records yet.
    next: Option<u64>,
}

pub(super) async fn read_logs(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Query(LogQuery { after, limit }): Query<LogQuery>,
) -> Result<LargeReply<LogPage>> {
    let limit = limit.unwrap_or(DEFAULT_LIMIT);
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(Failure::invalid(
            format!("`limit` is {limit}"),
            &format!("give 1 to {MAX_LIMIT}"),
        ));
    }
    LargeReply::build(&caller.tenant, read_page(&entry.handle, after.unwrap_or(0), limit)).await
}

async fn read_page(sandbox: &SandboxHandle, after: u64, limit: usize) -> Result<LogPage> {
    let records = sandbox.audit_page(after.saturating_add(1), limit).await?;

    let mut next = None;
    if let Some(last_seq) = records.last().map(Record::seq) {
        let following = sandbox.audit_page(last_seq.saturating_add(1), 1).await?;
        if !following.is_empty() {
            next = Some(last_seq);
        }
    }
    Ok(LogPage { records, next })
}
