//! Keeps, finds and removes a tenant's sandboxes.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use cagekit::{Error, SandboxHandle};
use cagekit_core::sync::lock;

use super::Tenant;
use crate::service::entry::{Reservation, SandboxEntry};
use crate::service::failure::{Failure, Result};

/// For how many sandboxes the reason of their loss is kept.
const MAX_LOST_SANDBOXES: usize = 256;

impl Tenant {
    /// Finds one of this tenant's open sandboxes. The id of another tenant's sandbox gives the same
    /// error as an id that does not exist.
    pub(crate) fn find_sandbox(&self, id: &str) -> Result<Arc<SandboxEntry>> {
        let entry = lock(&self.sandboxes).get(id).cloned();
        let loss = match entry {
            Some(entry) if !entry.handle.is_closed() => return Ok(entry),
            Some(entry) => loss_of(&entry),
            None => {
                let lost = lock(&self.lost_sandboxes);
                lost.iter().find(|(lost_id, _)| lost_id == id).map(|(_, loss)| loss.clone())
            }
        };
        Err(loss
            .map_or_else(|| Failure::sandbox_not_found(id), |loss| Failure::sandbox_lost(id, loss)))
    }

    /// Lists the open sandboxes, oldest first.
    pub(crate) fn list_sandboxes(&self) -> Vec<Arc<SandboxEntry>> {
        let mut entries: Vec<_> = lock(&self.sandboxes).values().cloned().collect();
        entries.retain(|entry| !entry.handle.is_closed());
        entries.sort_by_key(|entry| entry.created);
        entries
    }

    pub(super) fn register(
        &self,
        handle: SandboxHandle,
        profile: String,
        reservation: Reservation,
    ) -> Arc<SandboxEntry> {
        tracing::info!(tenant = self.name, sandbox = handle.id(), profile, "sandbox started");
        self.metrics.sandboxes_started.inc();
        self.metrics.sandboxes.inc();
        self.metrics.memory_reserved.inc_by(memory_of(&handle));

        let id = handle.id().to_owned();
        let entry = Arc::new(SandboxEntry::new(handle, profile, reservation));
        if let Some(cap) = entry.workspace_cap.clone() {
            cap.watch(entry.handle.clone());
        }
        lock(&self.sandboxes).insert(id, Arc::clone(&entry));
        entry
    }

    /// Closes a sandbox and releases its reservation. If this future is cancelled, the next sweep
    /// finishes the job.
    pub(crate) async fn remove_sandbox(&self, entry: Arc<SandboxEntry>) {
        let tenant = &self.name;
        let sandbox = entry.handle.id();
        // The sandbox is closed even if this fails because the audit log could not record it.
        let close_result = entry.handle.close().await;

        let mut reservation = lock(&entry.reservation);
        if reservation.is_some() {
            self.remember_loss(&entry);
            lock(&self.sandboxes).remove(sandbox);
            self.metrics.sandboxes.dec();
            self.metrics.memory_reserved.dec_by(memory_of(&entry.handle));
            match close_result {
                Ok(()) => tracing::info!(tenant, sandbox, "sandbox closed"),
                Err(error) => tracing::warn!(tenant, sandbox, %error, "sandbox closed"),
            }
        }
        *reservation = None;
    }

    fn remember_loss(&self, entry: &SandboxEntry) {
        let Some(loss) = loss_of(entry) else { return };
        let mut lost = lock(&self.lost_sandboxes);
        lost.truncate(MAX_LOST_SANDBOXES - 1);
        lost.push_front((entry.handle.id().to_owned(), loss));
    }

    /// Starts to remove the sandboxes that have expired or were lost, and to pause those that are due.
    pub(crate) fn sweep_due(self: &Arc<Self>) {
        self.sweep(|entry| entry.handle.is_closed());
        for entry in lock(&self.sandboxes).values().filter(|entry| entry.timeout.take_due_pause()) {
            let entry = Arc::clone(entry);
            tokio::spawn(async move {
                // A sandbox that cannot be paused must not run on past its deadline.
                if entry.timeout.pause().await.is_err() && !entry.handle.is_paused() {
                    let _ = entry.handle.close().await;
                }
            });
        }
    }

    /// Starts to remove every sandbox.
    pub(crate) fn sweep_all(self: &Arc<Self>) {
        self.sweep(|_| true);
    }

    fn sweep(self: &Arc<Self>, should_remove: impl Fn(&SandboxEntry) -> bool) {
        for entry in lock(&self.sandboxes).values() {
            if should_remove(entry) && !entry.is_being_removed.swap(true, Ordering::Relaxed) {
                let tenant = Arc::clone(self);
                let entry = Arc::clone(entry);
                tokio::spawn(async move { tenant.remove_sandbox(entry).await });
            }
        }
    }

    /// Waits until no sandbox is running or starting.
    ///
    /// The wait takes every sandbox permit for good, so no sandbox can start once this future has
    /// been polled.
    pub(crate) async fn wait_until_empty(&self) {
        if let Ok(permits) = self.sandbox_permits.acquire_many(self.limits.max_sandboxes).await {
            permits.forget();
        }
    }
}

/// Returns why a sandbox has died, unless it is running or was closed.
fn loss_of(entry: &SandboxEntry) -> Option<Error> {
    entry.handle.as_sandbox().end_reason().filter(|end| matches!(end, Error::SandboxLost { .. }))
}

fn memory_of(sandbox: &SandboxHandle) -> i64 {
    sandbox.policy().memory.bytes() as i64
}
