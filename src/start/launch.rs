//! Starts a backend's sandbox from a resolved policy, and makes it ready for its first call.

use std::sync::Arc;

use cagekit_core::audit::Event;
use cagekit_core::policy::{PrivateGitFiles, ResolvedPolicy};
use cagekit_core::{Backend, Error, Files, Result, Sandbox, WorkspaceSharing};
use cagekit_egress::{ClientQueryBackends, PackageIndexes};
use cagekit_snapshot::{Layer, Snapshot, SnapshotScope, Workspace};
use serde_json::json;

use super::enforcement::check_enforcement;
use super::hidden_in_git::HiddenInGit;
use super::parts::CustomParts;
use super::services::Services;
use super::{git_settings, host_backend};
use crate::code::Interpreters;
use crate::processes::Jobs;
use crate::session::{Caller, CheckedSandbox, PrivateGit, SandboxGit, Session};
use crate::tools::Toolbox;

/// A started sandbox. A local `SandboxHandle` is a shared pointer to one.
pub(crate) struct RunningSandbox {
    pub(crate) workspace: Workspace,
    pub(crate) toolbox: Toolbox,
    pub(crate) interpreters: Arc<Interpreters>,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) backend: Arc<dyn Backend>,
    parts: CustomParts,

    // These two fields are last, so that a drop ends with the session's own, in its own order.
    /// The session's sandbox, as the user's program calls it.
    pub(crate) checked: Arc<dyn Sandbox>,
    pub(crate) session: Arc<Session>,
}

impl RunningSandbox {
    /// Starts another sandbox with the same policy and parts, and a copy of this one's files.
    pub(crate) async fn fork(&self, scope: SnapshotScope) -> Result<Self> {
        let mut policy = self.session.policy.forked()?;
        policy.same_image_as = self.session.unchecked.image_id().map(str::to_owned);
        let backend = Arc::clone(&self.backend);
        launch(policy, backend, self.parts.clone(), InitialFiles::CopyOf(self, scope)).await
    }
}

/// What the sandbox starts with, before the policy's `files` are written.
pub(super) enum InitialFiles<'a> {
    None,
    Snapshot(&'a Snapshot),
    /// A snapshot, with `copy_on_write`.
    Shared(Arc<Layer>),
    CopyOf(&'a RunningSandbox, SnapshotScope),
}

impl InitialFiles<'_> {
    /// The files that the new sandbox is to share.
    fn layer(&self) -> Option<Arc<Layer>> {
        match self {
            Self::None | Self::Snapshot(_) => None,
            Self::Shared(layer) => Some(Arc::clone(layer)),
            Self::CopyOf(parent, _) => {
                let sharing = parent.session.unchecked.workspace_sharing();
                parent.session.layer().filter(|_| sharing == WorkspaceSharing::FilesAndForks)
            }
        }
    }
}

pub(super) async fn launch(
    mut policy: ResolvedPolicy,
    backend: Arc<dyn Backend>,
    parts: CustomParts,
    initial_files: InitialFiles<'_>,
) -> Result<RunningSandbox> {
    let private_git_files = policy.add_private_git_files()?;
    // A short-lived sandbox may be the first to need the image. Its policy has no grants, and the
    // pull must still not trust a credential helper in this one's.
    policy.writable_grants().remember();
    // These two steps may start short-lived sandboxes of their own, and they add mounts to the
    // policy. Their futures are boxed because they are large.
    let indexes = Box::pin(find_package_indexes(&mut policy, &backend)).await?;
    let hidden_in_git = Box::pin(HiddenInGit::prepare(&mut policy, &*backend)).await?;

    let layer = initial_files.layer();
    policy.shared_files = layer.as_deref().map(Layer::files);
    let policy = Arc::new(policy);
    let services = Services::new(&policy, &parts, Some(indexes))?;

    let sandbox = backend.start(&policy).await?;
    let workspace = Workspace::new(Arc::clone(&sandbox), Arc::clone(&policy), Arc::clone(&backend));

    let new_sandbox = NewSandbox {
        sandbox: &*sandbox,
        backend_name: backend.name(),
        policy: &policy,
        services: &services,
        workspace: &workspace,
    };
    let git = match new_sandbox.initialise(initial_files, hidden_in_git, private_git_files).await {
        Ok(git) => git,
        Err(error) => {
            let _ = sandbox.close().await;
            return Err(error);
        }
    };

    let Services { admission, gateway, interpreters, jobs, toolbox } = services;
    let keep_alive =
        (Arc::clone(&backend), parts.clone(), Arc::clone(&interpreters), Arc::clone(&jobs));
    let session = Session::new(sandbox, policy, admission, gateway, git, keep_alive);
    session.hold_layer(layer);
    Ok(RunningSandbox {
        checked: CheckedSandbox::new(&session, Caller::Program),
        session,
        workspace,
        toolbox,
        interpreters,
        jobs,
        backend,
        parts,
    })
}

/// Finds the indexes that the policy's package presets stand for, and hides the settings files that
/// hold their logins.
async fn find_package_indexes(
    policy: &mut ResolvedPolicy,
    backend: &Arc<dyn Backend>,
) -> Result<PackageIndexes> {
    let backends = ClientQueryBackends {
        host_backend: host_backend::create(),
        policy_backend: Arc::clone(backend),
    };
    let indexes = PackageIndexes::find(policy, &backends).await?;
    for file in indexes.private_files() {
        policy.cover_private_file(file)?;
    }
    Ok(indexes)
}

/// A sandbox that its backend has started, and that has run nothing yet.
struct NewSandbox<'a> {
    sandbox: &'a dyn Sandbox,
    backend_name: &'a str,
    policy: &'a ResolvedPolicy,
    services: &'a Services,
    workspace: &'a Workspace,
}

impl NewSandbox<'_> {
    /// Checks the protections, connects the gateway, writes the first files, and records the start.
    async fn initialise(
        &self,
        initial_files: InitialFiles<'_>,
        hidden_in_git: HiddenInGit,
        private_git_files: PrivateGitFiles,
    ) -> Result<SandboxGit> {
        let enforcement = self.sandbox.enforcement();
        check_enforcement(enforcement, self.backend_name, self.policy)?;
        if self.policy.shared_files.is_some()
            && self.sandbox.workspace_sharing() == WorkspaceSharing::None
        {
            let cause = format!("the {} backend cannot apply `copy_on_write`", self.backend_name);
            return Err(Error::config(
                cause,
                "leave it out, or use the landlock or gvisor backend",
            ));
        }
        self.services.gateway.serve(self.sandbox).await?;

        let private = PrivateGit::install(self.sandbox, self.policy, private_git_files).await?;

        let mut recorded_policy = json!(self.policy);
        match initial_files {
            InitialFiles::None => {}
            InitialFiles::Snapshot(snapshot) => {
                Box::pin(self.workspace.start_from(snapshot)).await?;
                recorded_policy["snapshot"] = json!(snapshot.id);
            }
            InitialFiles::Shared(layer) => {
                Box::pin(self.workspace.complete_from(&layer)).await?;
                recorded_policy["snapshot"] = json!(layer.snapshot_id());
            }
            InitialFiles::CopyOf(parent, scope) => {
                if scope == SnapshotScope::All {
                    Box::pin(parent.workspace.copy_all_to(self.workspace)).await?;
                } else {
                    Box::pin(parent.workspace.copy_to(self.workspace)).await?;
                }
                recorded_policy["fork_of"] = json!(parent.session.policy.id);
            }
        }
        self.write_policy_files().await?;
        // This step reads git's settings in the sandbox, which may be among the policy's `files`.
        let variables = git_settings::install(self.sandbox, self.policy, &hidden_in_git).await?;

        let created =
            Event::created(self.backend_name.to_owned(), recorded_policy, json!(enforcement));
        self.services.admission.recorder.record(created).await?;
        Ok(SandboxGit { variables, private })
    }

    async fn write_policy_files(&self) -> Result<()> {
        for (path, content) in &self.policy.files {
            let written = Files::new(self.sandbox).write(path, content.as_bytes()).await;
            if let Err(Error::File(error)) = written {
                let cause = "an entry of `files` cannot be written";
                return Err(Error::config(cause, error.to_string()));
            }
            written?;
        }
        Ok(())
    }
}
