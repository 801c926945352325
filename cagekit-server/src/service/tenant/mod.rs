//! One token's sandboxes, snapshots and caps. No handler reaches a sandbox any other way.

mod sandboxes;
mod snapshots;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use cagekit::audit::MemorySink;
use cagekit::{AuditSink, Error, SnapshotStore};
use cagekit_core::text::quoted;
use cagekit_http::Rate;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) use self::sandboxes::{Entry, Order};
use crate::service::failure::Result;
use crate::service::metrics::{Counts, Metrics};
use crate::service::profiles::Profiles;
use crate::{Limits, Settings, TenantSettings};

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
}
