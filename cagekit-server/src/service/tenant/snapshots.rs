//! A tenant's snapshots, which have a store of their own.

use std::sync::Arc;

use axum::http::StatusCode;
use cagekit::{Error, Snapshot};
use cagekit_core::text::quoted;

use super::{Entry, Tenant};
use crate::service::failure::{Failure, Result};

impl Tenant {
    /// Once begun it runs to its end, or a client that hangs up could fill the store uncounted.
    pub(crate) async fn snapshot(self: Arc<Self>, entry: Arc<Entry>) -> Result<Snapshot> {
        let alone = Arc::clone(&self.snapshotting).lock_owned().await;
        let taking = tokio::spawn(async move {
            let _alone = alone;
            if self.snapshots.count().await? >= self.limits.snapshots as usize {
                let cause = format!("this token may keep {} snapshots", self.limits.snapshots);
                return Err(Error::exhausted(cause, "delete one first"));
            }
            let taken = entry.handle.snapshot().await;
            if taken.is_err() {
                let _ = self.snapshots.reclaim().await;
            }
            taken
        });
        Ok(taking.await.map_err(Failure::internal)??)
    }

    /// A snapshot that is there and can be used.
    pub(crate) async fn find_snapshot(&self, id: &str) -> Result<Snapshot> {
        let Some(snapshot) = self.snapshots.find(id).await? else {
            return Err(not_found(id));
        };
        if snapshot.damaged {
            let message = format!("the snapshot {} is damaged; delete it", quoted(id));
            return Err(Failure::new(StatusCode::CONFLICT, "SnapshotDamaged", message));
        }
        Ok(snapshot)
    }

    /// Deletes a snapshot, even a damaged one.
    pub(crate) async fn delete_snapshot(&self, id: &str) -> Result<()> {
        // A wrong id should not wait for the store's lock, nor hold up others by doing so.
        if self.snapshots.find(id).await?.is_none() {
            return Err(not_found(id));
        }
        self.snapshots.delete(id).await?;
        Ok(())
    }
}

fn not_found(id: &str) -> Failure {
    let message = format!("the snapshot {} was not found; list the snapshots", quoted(id));
    Failure::new(StatusCode::NOT_FOUND, "SnapshotNotFound", message)
}
