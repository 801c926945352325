//! Starts and forks a tenant's sandboxes, within the caps.

use std::sync::Arc;

use cagekit::policy::{ResolvedPolicy, Size, Storage};
use cagekit::{Builder, Error, Narrowing, Policy, SandboxHandle, SnapshotScope};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::Tenant;
use crate::service::entry::{Reservation, SandboxEntry, TENANT_LABEL};
use crate::service::failure::{Failure, Result};
use crate::service::workspace::{CapApprover, WorkspaceLock};

/// A request for a new sandbox.
#[derive(Default)]
pub(crate) struct SandboxRequest {
    pub(crate) profile: String,
    pub(crate) narrowing: Narrowing,
    /// The id of a snapshot whose files the workspace starts with.
    pub(crate) snapshot: Option<String>,
    /// Whether to use the tenant's persistent workspace.
    pub(crate) persistent: bool,
    pub(crate) workspace_user: Option<WorkspaceUser>,
}

/// The user that a client expects, whose home folder is the workspace. A profile's own `workdir` wins,
/// and bare mode has neither.
#[derive(Clone, Copy)]
pub(crate) struct WorkspaceUser {
    pub(crate) name: &'static str,
    pub(crate) home: &'static str,
}

impl Tenant {
    pub(crate) async fn start_sandbox(
        self: &Arc<Self>,
        request: SandboxRequest,
    ) -> Result<Arc<SandboxEntry>> {
        let mut policy = self.profile(&request.profile)?.clone();
        let sandbox_permit = self.acquire_sandbox_permit()?;
        let merged = policy.with_profile()?;

        policy.add.labels.insert(TENANT_LABEL.to_owned(), self.name.clone());
        policy.snapshot_store = Some(self.snapshots.folder().into());
        policy.has_size_watch = request.persistent;
        if let Some(user) = request.workspace_user
            && !self.shared.profiles.uses_bare_mode(&policy.resolve()?).await
        {
            policy.workspace_user = Some(user.name);
            policy.workdir = merged.workdir.clone().or(Some(user.home.to_owned()));
        }
        let has_own_protect = policy.has_own_protect()?;

        let brings_files = !request.narrowing.files.is_empty();
        let mut builder = Builder::from(policy).narrow(request.narrowing)?;
        let mut reservation = self.reserve(sandbox_permit, &builder.check()?)?;
        if merged.audit.is_none() {
            builder = builder.audit_sink(Arc::clone(&self.audit_sink));
        }
        if let Some(id) = &request.snapshot {
            builder = builder.snapshot(&self.find_snapshot(id).await?);
        }
        if request.persistent {
            let workspace = self.lock_workspace()?;
            workspace.cap.check_start(brings_files).await?;
            builder = with_workspace(builder, &workspace, &merged, has_own_protect);
            reservation.workspace = Some(workspace);
        }

        let start = async move { builder.start().await };
        self.start_and_register(request.profile, reservation, start).await
    }

    pub(crate) async fn fork_sandbox(
        self: &Arc<Self>,
        parent: Arc<SandboxEntry>,
        scope: SnapshotScope,
    ) -> Result<Arc<SandboxEntry>> {
        let profile = parent.profile.clone();
        let reservation = self.reserve(self.acquire_sandbox_permit()?, parent.handle.policy())?;
        let start = async move { parent.handle.fork_with(scope).await };
        self.start_and_register(profile, reservation, start).await
    }

    fn acquire_sandbox_permit(&self) -> Result<OwnedSemaphorePermit> {
        Arc::clone(&self.sandbox_permits).try_acquire_owned().map_err(|_| {
            let cause =
                format!("this token may have {} sandboxes at once", self.limits.max_sandboxes);
            Error::exhausted(cause, "delete one first").into()
        })
    }

    /// Reserves a sandbox's whole `memory` and `disk`, so that no sandbox takes what another was
    /// promised. Files in memory are a part of `memory`.
    fn reserve(
        &self,
        sandbox_permit: OwnedSemaphorePermit,
        policy: &ResolvedPolicy,
    ) -> Result<Reservation> {
        let mut permits = vec![sandbox_permit];
        if policy.storage == Storage::Disk {
            let cap = (self.limits.max_disk_bytes, &self.disk_budget);
            permits.push(reserve_size("this token's", "disk", policy.disk, cap)?);
        }
        if let Some((max_bytes, budget)) = &self.shared.memory_cap {
            let cap = (*max_bytes, budget);
            permits.push(reserve_size("this server's", "memory", policy.memory, cap)?);
        }
        Ok(Reservation { workspace: None, _permits: permits })
    }

    fn lock_workspace(&self) -> Result<WorkspaceLock> {
        if !self.may_use_persistent_workspace {
            let cause = "this token has no persistent workspace";
            return Err(Error::policy_denied(cause, "ask the server's owner for one").into());
        }
        WorkspaceLock::acquire(&self.folder, self.limits.max_workspace_bytes)
    }

    /// Runs `start` in a task of its own, and registers the sandbox.
    ///
    /// If the client disconnects meanwhile, the task finishes the start and then removes the
    /// sandbox. The reservation is held until then, so a client cannot get past its cap by
    /// disconnecting.
    async fn start_and_register(
        self: &Arc<Self>,
        profile: String,
        reservation: Reservation,
        start: impl Future<Output = cagekit::Result<SandboxHandle>> + Send + 'static,
    ) -> Result<Arc<SandboxEntry>> {
        let tenant = Arc::clone(self);
        let (sender, receiver) = oneshot::channel();
        tokio::spawn(async move {
            let result = start.await.map(|handle| tenant.register(handle, profile, reservation));
            // If the client has gone, `send` hands the sandbox back, and nobody else knows of it.
            if let Err(Ok(abandoned)) = sender.send(result) {
                tenant.remove_sandbox(abandoned).await;
            }
        });

        let result = receiver.await.map_err(Failure::internal)?;
        Ok(result?)
    }
}

/// Takes one permit for each MiB of `size`. `key` is the policy's key for the size.
fn reserve_size(
    whose: &str,
    key: &str,
    size: Size,
    (max_bytes, budget): (u64, &Arc<Semaphore>),
) -> Result<OwnedSemaphorePermit> {
    let mebibytes = u32::try_from(size.bytes().div_ceil(1 << 20)).unwrap_or(u32::MAX);
    Arc::clone(budget).try_acquire_many_owned(mebibytes).map_err(|_| {
        let max = Size::from_bytes(max_bytes);
        let cause = format!(
            "{whose} sandboxes may have {max} of `{key}` in all, and {size} more does not fit"
        );
        Error::exhausted(cause, format!("delete one first, or ask for a lower `{key}`")).into()
    })
}

/// Gives a sandbox the persistent workspace. `profile` is its policy, with the profile merged in.
fn with_workspace(
    builder: Builder,
    workspace: &WorkspaceLock,
    profile: &Policy,
    has_own_protect: bool,
) -> Builder {
    let mut builder =
        builder.workspace(&workspace.folder).approver(CapApprover(Arc::clone(&workspace.cap)));
    // The folder is the tenant's, so it must not bring the operator's name and address.
    if profile.git_identity.is_none() {
        builder = builder.git_identity(false);
    }
    // The default guards protect a folder in which the host runs git and editors. In this one they
    // would only lock the tenant out of its own files, so turn them off, unless a writable mount needs
    // them.
    if profile.mounts.iter().all(|mount| mount.readonly) {
        if profile.writable_git_config.is_none() {
            builder = builder.writable_git_config(true);
        }
        if !has_own_protect {
            builder = builder.protect(Vec::<String>::new());
        }
    }
    builder
}
