//! Takes, finds and deletes a tenant's snapshots. Each tenant has a snapshot store of its own.

use std::sync::Arc;

use cagekit::{Error, Snapshot, SnapshotScope};
use cagekit_core::text::quoted;

use super::Tenant;
use crate::service::entry::SandboxEntry;
use crate::service::failure::{Failure, FailureKind, Result};

impl Tenant {
    /// Takes a snapshot, if the tenant is below its cap.
    ///
    /// The work runs in a task of its own, so it finishes even if the client disconnects. Otherwise
    /// a client could fill the store with half-written snapshots, which the cap does not count.
    pub(crate) async fn take_snapshot(
        self: Arc<Self>,
        entry: Arc<SandboxEntry>,
        scope: SnapshotScope,
    ) -> Result<Snapshot> {
        let guard = Arc::clone(&self.snapshot_lock).lock_owned().await;
        let task = tokio::spawn(async move {
            let _guard = guard;
            if self.snapshots.count().await? >= self.limits.max_snapshots as usize {
                let cause = format!("this token may keep {} snapshots", self.limits.max_snapshots);
                return Err(Error::exhausted(cause, "delete one first"));
            }

            let result = entry.handle.snapshot_with(scope).await;
            if result.is_err() {
                let _ = self.snapshots.reclaim().await;
            }
            result
        });

        let result = task.await.map_err(Failure::internal)?;
        Ok(result?)
    }

    /// Finds a snapshot that can be used. Fails if it is missing or damaged.
    pub(crate) async fn find_snapshot(&self, id: &str) -> Result<Snapshot> {
        let Some(snapshot) = self.snapshots.find(id).await? else {
            return Err(not_found(id));
        };
        if snapshot.damaged {
            return Err(damaged(id));
        }
        Ok(snapshot)
    }

    /// Reads a whole snapshot, and fails if any of it is damaged.
    pub(crate) async fn verify_snapshot(&self, id: &str) -> Result<()> {
        let snapshot = self.find_snapshot(id).await?;
        let _permit = self.blocking_transfer_permits.acquire().await;
        snapshot.verify().await.map_err(|error| {
            // The error names the server's own paths.
            tracing::warn!(tenant = self.name, %error, "a snapshot does not verify");
            damaged(id)
        })
    }

    /// Deletes a snapshot, even a damaged one. Returns how many bytes that freed.
    pub(crate) async fn delete_snapshot(&self, id: &str) -> Result<u64> {
        // Deleting takes the store's exclusive lock. Look the id up first, so that a wrong one
        // neither waits for that lock nor delays other requests.
        if self.snapshots.find(id).await?.is_none() {
            return Err(not_found(id));
        }
        let freed_bytes = self.snapshots.delete(id).await?;
        self.forget_template(id).await;
        Ok(freed_bytes)
    }
}

fn damaged(id: &str) -> Failure {
    let message = format!("the snapshot {} is damaged; delete it", quoted(id));
    Failure::new(FailureKind::Conflict, "SnapshotDamaged", message)
}

fn not_found(id: &str) -> Failure {
    let message = format!("the snapshot {} was not found; list the snapshots", quoted(id));
    Failure::new(FailureKind::NotFound, "SnapshotNotFound", message)
}
