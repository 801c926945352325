//! Takes, uses, lists and deletes snapshots.

use std::sync::Arc;

use cagekit::{Diff, Snapshot, SnapshotScope};
use cagekit_proto::v1;
use tonic::Request;

use super::files::send_chunks;
use super::replies::Replies;
use crate::service::caller::Caller;
use crate::service::failure::{Failure, Result};
use crate::service::transfer;

pub(super) fn scope_from_proto(scope: i32) -> Result<SnapshotScope> {
    match v1::Scope::try_from(scope) {
        Ok(v1::Scope::Workspace) => Ok(SnapshotScope::Workspace),
        Ok(v1::Scope::All) => Ok(SnapshotScope::All),
        Err(_) => Err(Failure::invalid(format!("there is no scope {scope}"), "give 0 or 1")),
    }
}

fn to_proto(snapshot: Snapshot) -> v1::Snapshot {
    let Snapshot { id, sandbox, created, entries, bytes, damaged, scope, .. } = snapshot;
    let scope = if scope == SnapshotScope::All { v1::Scope::All } else { v1::Scope::Workspace };
    let created = Some(created.into());
    v1::Snapshot {
        id,
        sandbox,
        created,
        entries: entries as u64,
        bytes,
        damaged,
        scope: scope.into(),
    }
}

pub(super) async fn take(caller: &Caller, request: v1::ScopeRequest) -> Result<v1::Snapshot> {
    let entry = caller.sandbox(&request.sandbox)?;
    let scope = scope_from_proto(request.scope)?;
    Ok(to_proto(Arc::clone(&caller.tenant).take_snapshot(entry, scope).await?))
}

pub(super) async fn restore(caller: &Caller, request: v1::SandboxAndSnapshot) -> Result<()> {
    let entry = caller.sandbox(&request.sandbox)?;
    Ok(entry.handle.restore(&caller.tenant.find_snapshot(&request.snapshot).await?).await?)
}

pub(super) async fn diff(caller: &Caller, request: v1::SandboxAndSnapshot) -> Result<v1::Changes> {
    let entry = caller.sandbox(&request.sandbox)?;
    let snapshot = caller.tenant.find_snapshot(&request.snapshot).await?;
    let _permit = caller.tenant.large_reply_permits.acquire().await;
    let Diff { added, changed, removed, patch, truncated, complete, omitted, .. } =
        entry.handle.diff(&snapshot).await?;
    Ok(v1::Changes { added, changed, removed, patch, truncated, complete, omitted })
}

pub(super) async fn list(caller: &Caller, (): ()) -> Result<v1::SnapshotList> {
    let snapshots = caller.tenant.snapshots.list().await?.into_iter().map(to_proto).collect();
    Ok(v1::SnapshotList { snapshots })
}

pub(super) async fn get(caller: &Caller, request: v1::SnapshotId) -> Result<v1::Snapshot> {
    Ok(to_proto(caller.tenant.find_snapshot(&request.snapshot).await?))
}

pub(super) async fn verify(caller: &Caller, request: v1::SnapshotId) -> Result<()> {
    caller.tenant.verify_snapshot(&request.snapshot).await
}

pub(super) async fn export(
    caller: &Caller,
    request: Request<v1::SnapshotId>,
) -> Result<Replies<v1::Chunk>> {
    let snapshot = caller.tenant.find_snapshot(&request.get_ref().snapshot).await?;
    send_chunks(caller, transfer::export_snapshot(Arc::clone(&caller.tenant), snapshot)).await
}

pub(super) async fn delete(
    caller: &Caller,
    request: v1::SnapshotId,
) -> Result<v1::DeleteSnapshotReply> {
    let freed_bytes = caller.tenant.delete_snapshot(&request.snapshot).await?;
    Ok(v1::DeleteSnapshotReply { freed_bytes })
}
