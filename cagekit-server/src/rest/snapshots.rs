//! Taking, restoring, comparing, listing and deleting snapshots.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::NoContent;
use cagekit::{Diff, Snapshot};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::openapi::{Api, Describe};
use super::{Reply, timestamp};
use crate::http::extract::{self, Json, Sandbox};
use crate::http::large_reply::{Bulky, bulky};
use crate::middleware::Caller;
use crate::service::failure::{Failure, Result};

/// A workspace's files at one moment. It outlasts its sandbox and the server.
#[derive(Serialize, JsonSchema)]
pub(super) struct SnapshotInfo {
    id: String,
    /// The id of the sandbox that it was taken of.
    sandbox: String,
    #[schemars(extend("format" = "date-time"))]
    created: String,
    /// How many files, folders and links it has.
    entries: usize,
    /// The size of its files together.
    bytes: u64,
    /// Whether its list of files is damaged, so that it can only be deleted.
    damaged: bool,
}

impl From<Snapshot> for SnapshotInfo {
    fn from(Snapshot { id, sandbox, created, entries, bytes, damaged, .. }: Snapshot) -> Self {
        Self { id, sandbox, created: timestamp(created), entries, bytes, damaged }
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Snapshots {
    snapshots: Vec<SnapshotInfo>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Restore {
    /// The id of any of your snapshots.
    snapshot: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Compare {
    /// The id of any of your snapshots.
    snapshot: String,
}

/// How the workspace differs from a snapshot.
#[derive(Serialize, JsonSchema)]
pub(super) struct DiffInfo {
    added: Vec<String>,
    changed: Vec<String>,
    removed: Vec<String>,
    /// A patch in git's format, for `git apply`.
    patch: String,
    /// Whether the patch lacks some files because of their size, or its own.
    truncated: bool,
    /// Whether the patch turns the snapshot's files into the workspace's.
    complete: bool,
    /// The paths that would still differ after the patch is applied.
    omitted: Vec<String>,
}

impl From<Diff> for DiffInfo {
    fn from(
        Diff { added, changed, removed, patch, truncated, complete, omitted, .. }: Diff,
    ) -> Self {
        Self { added, changed, removed, patch, truncated, complete, omitted }
    }
}

/// The snapshot's id in the path.
pub(super) struct SnapshotId(String);

impl<S: Sync> FromRequestParts<S> for SnapshotId {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        extract::segment(parts, "snapshot").await.map(Self)
    }
}

impl Describe for SnapshotId {
    fn describe(api: &mut Api) {
        api.segment("snapshot", "The snapshot's id.");
    }
}

pub(super) async fn take_snapshot(
    caller: Caller,
    Sandbox(entry): Sandbox,
) -> Result<Reply<SnapshotInfo, 201>> {
    Ok(Reply(caller.tenant.snapshot(entry).await?.into()))
}

pub(super) async fn restore(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Json(Restore { snapshot }): Json<Restore>,
) -> Result<NoContent> {
    entry.handle.restore(&caller.tenant.find_snapshot(&snapshot).await?).await?;
    Ok(NoContent)
}

pub(super) async fn diff(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Json(Compare { snapshot }): Json<Compare>,
) -> Result<Bulky<DiffInfo>> {
    let snapshot = caller.tenant.find_snapshot(&snapshot).await?;
    bulky(&caller.tenant, async { Ok(entry.handle.diff(&snapshot).await?.into()) }).await
}

pub(super) async fn list_snapshots(caller: Caller) -> Result<Reply<Snapshots>> {
    let snapshots = caller.tenant.snapshots.list().await?.into_iter().map(Into::into).collect();
    Ok(Reply(Snapshots { snapshots }))
}

pub(super) async fn delete_snapshot(
    caller: Caller,
    SnapshotId(id): SnapshotId,
) -> Result<NoContent> {
    caller.tenant.delete_snapshot(&id).await?;
    Ok(NoContent)
}
