//! A sandbox's audit log.

use cagekit::audit::Record;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::http::extract::{Query, Sandbox};
use crate::http::large_reply::{Bulky, bulky};
use crate::middleware::Caller;
use crate::service::failure::{Failure, Result};

const USUAL_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Position {
    /// Only records whose `seq` is higher.
    after: Option<u64>,
    /// The most records to give. The default is 100. A page of large records ends sooner.
    #[schemars(range(min = 1, max = MAX_LIMIT))]
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct LogPage {
    /// Oldest first.
    #[schemars(with = "Vec<serde_json::Map<String, serde_json::Value>>")]
    records: Vec<Record>,
    /// The `after` of the next page, if there is one yet.
    next: Option<u64>,
}

pub(super) async fn read_logs(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Query(Position { after, limit }): Query<Position>,
) -> Result<Bulky<LogPage>> {
    let limit = limit.unwrap_or(USUAL_LIMIT);
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(Failure::invalid(
            format!("`limit` is {limit}"),
            &format!("give 1 to {MAX_LIMIT}"),
        ));
    }
    let page = |after: u64, most| entry.handle.audit_page(after.saturating_add(1), most);
    bulky(&caller.tenant, async {
        let records = page(after.unwrap_or(0), limit).await?;
        let next = match records.last().map(Record::seq) {
            Some(last) if !page(last, 1).await?.is_empty() => Some(last),
            _ => None,
        };
        Ok(LogPage { records, next })
    })
    .await
}
