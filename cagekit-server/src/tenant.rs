//! One token's sandboxes, snapshots and caps. No handler reaches a sandbox any other way.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use axum::http::StatusCode;
use cagekit::audit::MemorySink;
use cagekit::{AuditSink, Builder, Error, Narrowing, SandboxHandle, Snapshot, SnapshotStore};
use cagekit_core::sync::lock;
use cagekit_core::text::quoted;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::e2b::Commands;
use crate::failure::{Failure, Result};
use crate::metrics::{Counts, Metrics};
use crate::profiles::Profiles;
use crate::rate::Rate;
use crate::workspace::Workspace;
use crate::{Limits, Settings, TenantSettings};

/// Names the tenant in the audit log.
const LABEL: &str = "cagekit.tenant";

/// With no other log, a tenant's sandboxes share this much memory for their newest records.
const LOG_RECORDS: usize = 50_000;
const LOG_BYTES: usize = 16 << 20;

/// The memory for its JSON bodies and large answers is this, or 8 of the largest bodies.
pub(crate) const LEAST_ROOM: usize = 64 << 20;
const BODIES_AT_ONCE: u64 = 8;
const BULKY_AT_ONCE: usize = 4;

pub(crate) struct Tenant {
    pub(crate) name: String,
    pub(crate) limits: Limits,
    pub(crate) reads_metrics: bool,
    pub(crate) profiles: Arc<Profiles>,
    pub(crate) counts: Counts,
    pub(crate) rate: Rate,
    pub(crate) connections: Arc<Semaphore>,
    pub(crate) bulky_turns: Semaphore,
    pub(crate) snapshots: SnapshotStore,
    /// Snapshots are counted and taken under this lock.
    snapshotting: Arc<tokio::sync::Mutex<()>>,
    room: Arc<Semaphore>,
    home: PathBuf,
    may_persist: bool,
    log: Arc<dyn AuditSink>,
    places: Arc<Semaphore>,
    sandboxes: Mutex<HashMap<String, Arc<Entry>>>,
}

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
    pub(crate) fn new(
        own: &TenantSettings,
        server: &Settings,
        profiles: &Arc<Profiles>,
        metrics: &Metrics,
    ) -> cagekit::Result<Self> {
        // It becomes a folder's name, a label and a part of tokens.
        let is_plain = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-');
        if !(1..=64).contains(&own.name.len()) || !own.name.chars().all(is_plain) {
            let cause = format!("{} is no name for a tenant", quoted(&own.name));
            return Err(Error::config(cause, "use 1 to 64 of a-z, 0-9, `_` and `-`"));
        }
        let sandboxes = own.max_sandboxes.unwrap_or(server.limits.sandboxes);
        let limits = Limits { sandboxes, ..server.limits };
        let room_for = |count: u64| {
            let count = usize::try_from(count).unwrap_or(usize::MAX);
            Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)))
        };
        let in_memory = || Arc::new(MemorySink::with_bounds(LOG_RECORDS, LOG_BYTES)) as _;
        let home = server.data.join("tenants").join(&own.name);
        Ok(Self {
            name: own.name.clone(),
            limits,
            reads_metrics: own.metrics,
            profiles: Arc::clone(profiles),
            counts: metrics.counts(&own.name),
            rate: Rate::new(limits.rate),
            connections: room_for(limits.connections.into()),
            bulky_turns: Semaphore::new(BULKY_AT_ONCE),
            room: room_for(limits.body.saturating_mul(BODIES_AT_ONCE).max(LEAST_ROOM as u64)),
            snapshots: SnapshotStore::new(home.join("snapshots")),
            snapshotting: Default::default(),
            home,
            may_persist: own.persistent_workspace,
            log: server.audit.clone().unwrap_or_else(in_memory),
            places: room_for(limits.sandboxes.into()),
            sandboxes: Mutex::default(),
        })
    }

    pub(crate) fn take_room(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        Arc::clone(&self.room).try_acquire_many_owned(bytes).map_err(|_| {
            let cause = "this token has too many large requests or unread answers at once";
            Error::exhausted(cause, "let one finish").into()
        })
    }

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
        policy.labels = whole.labels;
        policy.labels.insert(LABEL.to_owned(), self.name.clone());
        policy.snapshot_store = Some(self.snapshots.folder().into());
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
            // The guard is for a folder in which the host runs git. Here it would only keep the
            // tenant from its own repository, unless a mount needs it.
            if whole.writable_git_config.is_none() && whole.mounts.iter().all(|it| it.readonly) {
                builder = builder.writable_git_config(true);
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
