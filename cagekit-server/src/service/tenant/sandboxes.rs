//! A tenant's sandboxes, from the request for one until it is gone.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use cagekit::{Builder, Error, Narrowing, SandboxHandle};
use cagekit_core::sync::lock;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::Tenant;
use crate::e2b::Commands;
use crate::service::failure::{Failure, Result};
use crate::service::workspace::Workspace;

/// Names the tenant in the audit log.
const LABEL: &str = "cagekit.tenant";

pub(crate) struct Entry {
    pub(crate) handle: SandboxHandle,
    pub(crate) profile: String,
    pub(crate) created: SystemTime,
    pub(crate) commands: Arc<Commands>,
    is_swept: AtomicBool,
    /// Given back once the sandbox is gone, whoever still holds this entry.
    held: Mutex<Option<Held>>,
}

type Held = (Option<Workspace>, OwnedSemaphorePermit);

impl Entry {
    /// Without the one that the server adds.
    pub(crate) fn labels(&self) -> BTreeMap<String, String> {
        let mut labels = self.handle.policy().labels.clone();
        labels.remove(LABEL);
        labels
    }
}

/// A request for a sandbox.
#[derive(Default)]
pub(crate) struct Order {
    pub(crate) profile: String,
    pub(crate) narrowing: Narrowing,
    pub(crate) snapshot: Option<String>,
    pub(crate) persistent: bool,
}

impl Tenant {
    /// Another tenant's sandbox is missing in just the way that nobody's is.
    pub(crate) fn find(&self, id: &str) -> Result<Arc<Entry>> {
        let entry = lock(&self.sandboxes).get(id).cloned();
        entry.filter(|entry| !entry.handle.is_closed()).ok_or_else(|| Failure::no_sandbox(id))
    }

    /// Oldest first.
    pub(crate) fn list(&self) -> Vec<Arc<Entry>> {
        let mut all = Vec::from_iter(lock(&self.sandboxes).values().cloned());
        all.retain(|entry| !entry.handle.is_closed());
        all.sort_by_key(|entry| entry.created);
        all
    }

    pub(crate) async fn start(self: &Arc<Self>, order: Order) -> Result<Arc<Entry>> {
        let mut policy = self.profiles.get(&order.profile)?.clone();
        let (place, whole) = (self.place()?, policy.with_profile()?);
        policy.add.labels.insert(LABEL.to_owned(), self.name.clone());
        policy.snapshot_store = Some(self.snapshots.folder().into());
        let has_own_protect = policy.has_own_protect()?;
        let mut builder = Builder::from(policy).narrow(order.narrowing)?;
        if whole.audit.is_none() {
            builder = builder.audit_sink(Arc::clone(&self.log));
        }
        if let Some(id) = &order.snapshot {
            builder = builder.snapshot(&self.find_snapshot(id).await?);
        }
        let workspace = order.persistent.then(|| self.workspace()).transpose()?;
        if let Some(workspace) = &workspace {
            builder = builder.workspace(&workspace.folder);
            // The guards are for a folder in which the host runs git and editors. Here they would
            // only keep the tenant from its own files, unless a mount needs them.
            if whole.mounts.iter().all(|mount| mount.readonly) {
                if whole.writable_git_config.is_none() {
                    builder = builder.writable_git_config(true);
                }
                if !has_own_protect {
                    builder = builder.protect(Vec::<String>::new());
                }
            }
        }
        self.adopt(order.profile, (workspace, place), async move { builder.start().await }).await
    }

    pub(crate) async fn fork(self: &Arc<Self>, parent: Arc<Entry>) -> Result<Arc<Entry>> {
        let (profile, held) = (parent.profile.clone(), (None, self.place()?));
        self.adopt(profile, held, async move { parent.handle.fork().await }).await
    }

    fn place(&self) -> Result<OwnedSemaphorePermit> {
        Arc::clone(&self.places).try_acquire_owned().map_err(|_| {
            let cause = format!("this token may have {} sandboxes at once", self.limits.sandboxes);
            Error::exhausted(cause, "delete one first").into()
        })
    }

    fn workspace(&self) -> Result<Workspace> {
        if !self.may_persist {
            let cause = "this token has no persistent workspace";
            return Err(Error::policy_denied(cause, "ask the server's owner for one").into());
        }
        Workspace::claim(&self.home)
    }

    /// The start has a task of its own. So a client that hangs up keeps its place until its sandbox
    /// is gone again, and cannot get past the cap that way.
    async fn adopt(
        self: &Arc<Self>,
        profile: String,
        held: Held,
        starting: impl Future<Output = cagekit::Result<SandboxHandle>> + Send + 'static,
    ) -> Result<Arc<Entry>> {
        let (tenant, (answer, answered)) = (Arc::clone(self), oneshot::channel());
        tokio::spawn(async move {
            let started = starting.await.map(|handle| tenant.insert(handle, profile, held));
            if let Err(Ok(unwanted)) = answer.send(started) {
                tenant.remove(unwanted).await;
            }
        });
        Ok(answered.await.map_err(Failure::internal)??)
    }

    fn insert(&self, handle: SandboxHandle, profile: String, held: Held) -> Arc<Entry> {
        tracing::info!(tenant = self.name, sandbox = handle.id(), profile, "sandbox started");
        self.counts.started.inc();
        self.counts.sandboxes.inc();
        let (id, created, held) = (handle.id().to_owned(), SystemTime::now(), Some(held).into());
        let (commands, is_swept) = Default::default();
        let entry = Arc::new(Entry { handle, profile, created, commands, is_swept, held });
        lock(&self.sandboxes).insert(id, Arc::clone(&entry));
        entry
    }

    /// If this is cancelled, the sweep finishes it.
    pub(crate) async fn remove(&self, entry: Arc<Entry>) {
        let (tenant, sandbox) = (&self.name, entry.handle.id());
        // It is closed even if that could not be recorded.
        let closed = entry.handle.close().await;
        let held = &mut *lock(&entry.held);
        if lock(&self.sandboxes).remove(sandbox).is_some() {
            self.counts.sandboxes.dec();
            match closed {
                Ok(()) => tracing::info!(tenant, sandbox, "sandbox closed"),
                Err(error) => tracing::warn!(tenant, sandbox, %error, "sandbox closed"),
            }
        }
        *held = None;
    }

    /// Begins to remove those that have expired or were lost, or else all.
    pub(crate) fn sweep(self: &Arc<Self>, all: bool) {
        for entry in lock(&self.sandboxes).values() {
            if (all || entry.handle.is_closed()) && !entry.is_swept.swap(true, Ordering::Relaxed) {
                let (tenant, entry) = (Arc::clone(self), Arc::clone(entry));
                tokio::spawn(async move { tenant.remove(entry).await });
            }
        }
    }

    /// Waits until no sandbox is left or starting. None can start from when this is first polled.
    pub(crate) async fn vacated(&self) {
        let places = self.places.acquire_many(self.limits.sandboxes).await;
        places.into_iter().for_each(|places| places.forget());
    }
}
