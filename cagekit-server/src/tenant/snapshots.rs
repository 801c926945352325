//! A tenant's snapshots, which have a store of their own.

use std::sync::Arc;

use axum::http::StatusCode;
use cagekit::{Error, Snapshot};
use cagekit_core::text::quoted;

use super::{Entry, Tenant};
use crate::failure::{Failure, Result};

impl Tenant {
    /// Once begun it runs to its end, or a client that hangs up could fill the store uncounted.
    pub(crate) async fn snapshot(self: Arc<Self>, entry: Arc<Entry>) -> Result<Snapshot> {
        let alone = Arc::clone(&self.snapshotting).lock_owned().await;
        let taking = tokio::spawn(async move {
            let _alone = alone;
            if self.snapshots.list().await?.len() >= self.limits.snapshots as usize {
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

    pub(crate) async fn find_snapshot(&self, id: &str) -> Result<Snapshot> {
        let found = self.snapshots.list().await?.into_iter().find(|snapshot| snapshot.id == id);
        found.ok_or_else(|| {
            let message = format!("the snapshot {} was not found; list the snapshots", quoted(id));
            Failure::new(StatusCode::NOT_FOUND, "SnapshotNotFound", message)
        })
    }
}
