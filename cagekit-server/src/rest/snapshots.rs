//! Taking, restoring, listing and deleting snapshots.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::NoContent;
use cagekit::Snapshot;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::openapi::{Api, Describe};
use super::{Reply, timestamp};
use crate::extract::{self, Json, Sandbox};
use crate::failure::{Failure, Result};
use crate::gate::Caller;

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
}

impl From<Snapshot> for SnapshotInfo {
    fn from(Snapshot { id, sandbox, created, entries, bytes, .. }: Snapshot) -> Self {
        Self { id, sandbox, created: timestamp(created), entries, bytes }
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

/// The caller's snapshot that the path names.
pub(super) struct Named(Snapshot);

impl<S: Sync> FromRequestParts<S> for Named {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let id = extract::segment(parts, "snapshot").await?;
        extract::caller(&parts.extensions)?.tenant.find_snapshot(&id).await.map(Self)
    }
}

impl Describe for Named {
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

pub(super) async fn list_snapshots(caller: Caller) -> Result<Reply<Snapshots>> {
    let snapshots = caller.tenant.snapshots.list().await?.into_iter().map(Into::into).collect();
    Ok(Reply(Snapshots { snapshots }))
}

pub(super) async fn delete_snapshot(Named(snapshot): Named) -> Result<NoContent> {
    snapshot.delete().await?;
    Ok(NoContent)
}
