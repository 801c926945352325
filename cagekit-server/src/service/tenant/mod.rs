//! A tenant: the sandboxes, snapshots and caps that belong to one token.
//!
//! Handlers reach sandboxes only through their caller's [`Tenant`], which keeps tenants apart. This
//! file has the type, its profiles and its memory budget. The rest of its methods are in `starting`,
//! `sandboxes`, `logs`, `snapshots` and `templates`.

mod logs;
mod sandboxes;
mod snapshots;
mod starting;
mod templates;

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use cagekit::audit::MemorySink;
use cagekit::{AuditSink, Error, Policy, SnapshotStore};
use cagekit_core::text::{quoted, suggest};
use cagekit_http::RateLimiter;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) use self::logs::LogPage;
pub(crate) use self::starting::{SandboxRequest, WorkspaceUser};
pub(crate) use self::templates::Template;
use super::entry::SandboxEntry;
use super::failure::Result;
use super::metrics::{Metrics, TenantMetrics};
use super::ports::PortOrigin;
use super::profiles::Profiles;
use super::settings::{Limits, Settings, TenantSettings};
use super::signing::{Access, Signer};

const MAX_NAME_BYTES: usize = 64;

/// If no audit log is configured, each tenant's newest records are kept in memory, within these
/// two limits.
const MEMORY_LOG_MAX_RECORDS: usize = 50_000;
const MEMORY_LOG_MAX_BYTES: usize = 16 << 20;

/// The smallest memory budget that a tenant has for its JSON bodies and large replies.
const MIN_MEMORY_BUDGET: usize = 64 << 20;
/// The most that one reply is charged, so that even the largest reply fits in the budget by itself.
pub(crate) const MAX_RESERVED_BY_REPLY: usize = MIN_MEMORY_BUDGET / 2;
/// The memory budget is raised, if need be, to hold this many bodies of the largest size.
const BODIES_IN_MEMORY_BUDGET: u64 = 8;
/// How many large replies a tenant may be building at once.
const MAX_CONCURRENT_LARGE_REPLIES: usize = 4;
/// How many of a tenant's transfers may each hold one of the server's blocking threads.
const MAX_BLOCKING_TRANSFERS: usize = 8;

/// What all tenants have in common.
pub(crate) struct Shared {
    pub(crate) profiles: Profiles,
    pub(crate) metrics: Metrics,
    pub(super) signer: Signer,
    /// The origin for ports that the server's owner has named.
    pub(crate) named_port_origin: Option<PortOrigin>,
    /// The origin for ports otherwise, which is known once the server listens.
    pub(crate) local_port_origin: OnceLock<PortOrigin>,
    /// The cap on the sum of `memory` in bytes, and one permit for each MiB of it.
    pub(super) memory_cap: Option<(u64, Arc<Semaphore>)>,
}

impl Shared {
    pub(crate) fn port_origin(&self) -> &PortOrigin {
        let local = || self.local_port_origin.get_or_init(|| PortOrigin::local(false, 0));
        self.named_port_origin.as_ref().unwrap_or_else(local)
    }
}

pub(crate) struct Tenant {
    pub(crate) name: String,
    pub(crate) limits: Limits,
    pub(crate) may_read_metrics: bool,
    pub(crate) shared: Arc<Shared>,
    pub(crate) metrics: TenantMetrics,
    pub(crate) rate_limiter: RateLimiter,
    pub(crate) connection_permits: Arc<Semaphore>,
    pub(super) stream_permits: Arc<Semaphore>,
    pub(crate) large_reply_permits: Semaphore,
    pub(crate) blocking_transfer_permits: Semaphore,
    pub(crate) snapshots: SnapshotStore,
    /// Held while a snapshot is counted and taken, so that concurrent requests cannot pass the cap.
    snapshot_lock: Arc<tokio::sync::Mutex<()>>,
    /// Has one permit for each byte.
    memory_budget: Arc<Semaphore>,
    /// The tenant's part of the data folder.
    folder: PathBuf,
    may_use_persistent_workspace: bool,
    allowed_profiles: Option<Vec<String>>,
    /// The audit log for profiles that have no `audit` file.
    audit_sink: Arc<dyn AuditSink>,
    /// Whether `audit_sink` has other tenants' records too.
    shares_audit_sink: bool,
    sandbox_permits: Arc<Semaphore>,
    /// Has one permit for each MiB.
    disk_budget: Arc<Semaphore>,
    sandboxes: Mutex<HashMap<String, Arc<SandboxEntry>>>,
    /// The latest sandboxes that were lost, each with the reason.
    lost_sandboxes: Mutex<VecDeque<(String, Error)>>,
}

impl Tenant {
    pub(super) fn new(
        settings: &TenantSettings,
        server: &Settings,
        shared: &Arc<Shared>,
    ) -> cagekit::Result<Self> {
        check_name(&settings.name)?;
        check_profiles(settings, &shared.profiles)?;

        let max_sandboxes = settings.max_sandboxes.unwrap_or(server.limits.max_sandboxes);
        let limits = Limits { max_sandboxes, ..server.limits };
        let memory_budget = limits
            .max_body_bytes
            .saturating_mul(BODIES_IN_MEMORY_BUDGET)
            .max(MIN_MEMORY_BUDGET as u64);
        let folder = server.data_folder.join("tenants").join(&settings.name);
        let audit_sink: Arc<dyn AuditSink> = match &server.audit {
            Some(shared_sink) => Arc::clone(shared_sink),
            None => Arc::new(MemorySink::with_bounds(MEMORY_LOG_MAX_RECORDS, MEMORY_LOG_MAX_BYTES)),
        };

        Ok(Self {
            name: settings.name.clone(),
            limits,
            may_read_metrics: settings.metrics,
            shared: Arc::clone(shared),
            metrics: shared.metrics.for_tenant(&settings.name),
            rate_limiter: RateLimiter::new(limits.max_rate),
            connection_permits: semaphore(limits.max_connections.into()),
            stream_permits: semaphore(limits.max_streams().into()),
            large_reply_permits: Semaphore::new(MAX_CONCURRENT_LARGE_REPLIES),
            blocking_transfer_permits: Semaphore::new(MAX_BLOCKING_TRANSFERS),
            snapshots: SnapshotStore::new(folder.join("snapshots")),
            snapshot_lock: Arc::default(),
            memory_budget: semaphore(memory_budget),
            folder,
            may_use_persistent_workspace: settings.persistent_workspace,
            allowed_profiles: settings.profiles.clone(),
            audit_sink,
            shares_audit_sink: server.audit.is_some(),
            sandbox_permits: semaphore(limits.max_sandboxes.into()),
            disk_budget: semaphore(limits.max_disk_bytes >> 20),
            sandboxes: Mutex::default(),
            lost_sandboxes: Mutex::default(),
        })
    }

    /// Returns the policy of a profile that this tenant may pick.
    pub(crate) fn profile(&self, name: &str) -> Result<&Policy> {
        let profiles = &self.shared.profiles;
        if let Some(allowed) = &self.allowed_profiles
            && !allowed.iter().any(|allowed| allowed == name)
        {
            // The message is the same for a profile that does not exist, whose name is not revealed.
            let cause = format!("this token may not use the profile {}", quoted(name));
            let cure = format!("use one of its own: {}", allowed.join(", "));
            return Err(Error::policy_denied(cause, cure).into());
        }
        profiles.get(name).ok_or_else(|| {
            let cause = format!("this server has no profile {}", quoted(name));
            Error::invalid_argument(cause, suggest(name, profiles.names())).into()
        })
    }

    /// Makes a token that gives this access to one sandbox.
    pub(crate) fn sign(&self, sandbox_id: &str, access: Access) -> String {
        self.shared.signer.token(&self.name, sandbox_id, access)
    }

    /// Reserves part of the memory budget until the permit is dropped. Fails rather than waits.
    pub(crate) fn reserve_memory(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        Arc::clone(&self.memory_budget).try_acquire_many_owned(bytes).map_err(|_| {
            let cause = "this token has too many large requests or unread answers at once";
            Error::exhausted(cause, "let one finish").into()
        })
    }
}

fn check_profiles(tenant: &TenantSettings, profiles: &Profiles) -> cagekit::Result<()> {
    let Some(names) = &tenant.profiles else { return Ok(()) };
    if names.is_empty() {
        let cause = format!("the tenant `{}` has no `profiles`", tenant.name);
        return Err(Error::config(cause, "name some, or set `max_sandboxes = 0`"));
    }
    if let Some(name) = names.iter().find(|name| profiles.get(name).is_none()) {
        let cause =
            format!("the tenant `{}` has the unknown profile {}", tenant.name, quoted(name));
        return Err(Error::config(cause, suggest(name, profiles.names())));
    }
    Ok(())
}

/// Checks that a tenant's name is safe as a folder's name and as a label.
fn check_name(name: &str) -> cagekit::Result<()> {
    let is_allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-');
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_allowed) {
        let cause = format!("{} is no name for a tenant", quoted(name));
        let cure = format!("use 1 to {MAX_NAME_BYTES} of a-z, 0-9, `_` and `-`");
        return Err(Error::config(cause, cure));
    }
    Ok(())
}

/// Creates a semaphore with this many permits, or with as many as a semaphore can have.
pub(super) fn semaphore(permits: u64) -> Arc<Semaphore> {
    let permits = usize::try_from(permits).unwrap_or(usize::MAX);
    Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS)))
}
