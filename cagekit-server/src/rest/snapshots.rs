//! Takes, restores, compares, lists and deletes snapshots.

use axum::response::NoContent;
use cagekit::{Diff, Snapshot, SnapshotScope};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Reply;
use super::parameters::SnapshotId;
use crate::http::download::Download;
use crate::http::extract::{Json, Query, Sandbox};
use crate::http::large_reply::LargeReply;
use crate::http::timestamp::rfc3339;
use crate::service::caller::Caller;
use crate::service::failure::Result;
use crate::service::transfer;

/// `all` is the workspace, the home folder and root's changes to the system.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Scope {
    #[default]
    Workspace,
    All,
}

/// The scope may be in the query or in the body.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ScopeChoice {
    #[serde(default)]
    scope: Scope,
}

impl ScopeChoice {
    /// Returns the wider of the two scopes.
    pub(super) fn or(self, other: Self) -> SnapshotScope {
        match (self.scope, other.scope) {
            (Scope::Workspace, Scope::Workspace) => SnapshotScope::Workspace,
            _ => SnapshotScope::All,
        }
    }
}

/// A sandbox's files at one moment. A snapshot outlives its sandbox, and survives a restart.
#[derive(Serialize, JsonSchema)]
pub(super) struct SnapshotInfo {
    id: String,
    /// The id of the sandbox that the snapshot was taken of.
    sandbox: String,
    #[schemars(extend("format" = "date-time"))]
    created: String,
    /// The number of files, folders and symlinks.
    entries: usize,
    /// The total size of the files.
    bytes: u64,
    /// Whether the list of files is damaged. A damaged snapshot can only be deleted.
    damaged: bool,
    scope: Scope,
}

impl From<Snapshot> for SnapshotInfo {
    fn from(snapshot: Snapshot) -> Self {
        let Snapshot { id, sandbox, created, entries, bytes, damaged, scope, .. } = snapshot;
        let scope = if scope == SnapshotScope::All { Scope::All } else { Scope::Workspace };
        Self { id, sandbox, created: rfc3339(created), entries, bytes, damaged, scope }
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
    /// Whether files were left out of the patch because they, or the patch, were too large.
    truncated: bool,
    /// Whether the patch turns the snapshot's files into the workspace's.
    complete: bool,
    /// The paths that would still differ after the patch is applied.
    omitted: Vec<String>,
}

impl From<Diff> for DiffInfo {
    fn from(diff: Diff) -> Self {
        let Diff { added, changed, removed, patch, truncated, complete, omitted, .. } = diff;
        Self { added, changed, removed, patch, truncated, complete, omitted }
    }
}

pub(super) async fn take_snapshot(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Query(in_query): Query<ScopeChoice>,
    Json(in_body): Json<ScopeChoice>,
) -> Result<Reply<SnapshotInfo, 201>> {
    let snapshot = caller.tenant.take_snapshot(entry, in_query.or(in_body)).await?;
    Ok(Reply(snapshot.into()))
}

pub(super) async fn restore(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Json(Restore { snapshot }): Json<Restore>,
) -> Result<NoContent> {
    let snapshot = caller.tenant.find_snapshot(&snapshot).await?;
    entry.handle.restore(&snapshot).await?;
    Ok(NoContent)
}

pub(super) async fn diff(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Json(Compare { snapshot }): Json<Compare>,
) -> Result<LargeReply<DiffInfo>> {
    let snapshot = caller.tenant.find_snapshot(&snapshot).await?;
    let compare = async {
        let diff = entry.handle.diff(&snapshot).await?;
        Ok(DiffInfo::from(diff))
    };
    LargeReply::build(&caller.tenant, compare).await
}

pub(super) async fn list_snapshots(caller: Caller) -> Result<Reply<Snapshots>> {
    let stored = caller.tenant.snapshots.list().await?;
    let snapshots = stored.into_iter().map(SnapshotInfo::from).collect();
    Ok(Reply(Snapshots { snapshots }))
}

pub(super) async fn get_snapshot(
    caller: Caller,
    SnapshotId(id): SnapshotId,
) -> Result<Reply<SnapshotInfo>> {
    Ok(Reply(caller.tenant.find_snapshot(&id).await?.into()))
}

pub(super) async fn verify_snapshot(
    caller: Caller,
    SnapshotId(id): SnapshotId,
) -> Result<NoContent> {
    caller.tenant.verify_snapshot(&id).await?;
    Ok(NoContent)
}

pub(super) async fn export_snapshot(
    caller: Caller,
    SnapshotId(id): SnapshotId,
) -> Result<Download> {
    let snapshot = caller.tenant.find_snapshot(&id).await?;
    Download::begin(transfer::export_snapshot(caller.tenant, snapshot)).await
}

pub(super) async fn delete_snapshot(
    caller: Caller,
    SnapshotId(id): SnapshotId,
) -> Result<NoContent> {
    caller.tenant.delete_snapshot(&id).await?;
    Ok(NoContent)
}
