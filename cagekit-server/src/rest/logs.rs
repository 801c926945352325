//! Reads a sandbox's audit log, a page at a time.

use cagekit_proto::MAX_LOG_PAGE;
use schemars::JsonSchema;
use serde::Deserialize;

use super::parameters::SandboxId;
use crate::http::extract::Query;
use crate::http::large_reply::LargeReply;
use crate::service::caller::Caller;
use crate::service::failure::Result;
use crate::service::tenant::LogPage;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LogQuery {
    /// Return only the records whose `seq` is higher than this.
    after: Option<u64>,
    /// The maximum number of records, by default 100. A page has fewer if the records are large.
    #[schemars(range(min = 1, max = MAX_LOG_PAGE))]
    limit: Option<usize>,
}

pub(super) async fn read_logs(
    caller: Caller,
    SandboxId(id): SandboxId,
    Query(LogQuery { after, limit }): Query<LogQuery>,
) -> Result<LargeReply<LogPage>> {
    let tenant = &caller.tenant;
    LargeReply::build(tenant, tenant.read_log(&id, after.unwrap_or(0), limit)).await
}
