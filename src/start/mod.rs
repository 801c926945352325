//! From a builder to a running sandbox.

mod backends;
pub(crate) mod hidden_in_git;
pub(crate) mod narrowing;
pub(crate) mod prune;

use std::sync::Arc;

use cagekit_core::audit::{self, AuditSink, Event, MemorySink};
use cagekit_core::guard::CommandGuard;
use cagekit_core::host::blame_shortage;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::tools::Tool;
use cagekit_core::{Approver, Backend, Enforcement, Error, Files, Level, Protection, Result};
use cagekit_egress::{AskingBackends, Gateway, PackageIndexes};
use cagekit_snapshot::{Snapshot, Workspace};
use serde_json::json;

use crate::code::Interpreters;
use crate::processes::jobs::Jobs;
use crate::session::Session;
use crate::session::audit::Trail;
use crate::session::audit::connections::Connections;
use crate::start::hidden_in_git::HiddenInGit;
use crate::tools::Toolbox;
use crate::tools::built_in as builtin;
use crate::{Builder, SandboxHandle};

/// No sandbox runs without these, whatever the backend and the policy.
const ESSENTIAL: [Protection; 3] =
    [Protection::Filesystem, Protection::Network, Protection::Syscalls];

/// What a sandbox is made with besides its policy. Its forks share these.
#[derive(Clone)]
pub(crate) struct Parts {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) approver: Option<Arc<dyn Approver>>,
    tools: Vec<Arc<dyn Tool>>,
    /// Without one, each sandbox has a log of its own in memory.
    sink: Option<Arc<dyn AuditSink>>,
}

/// What the workspace starts with.
pub(crate) enum Seed<'a> {
    Nothing,
    Snapshot(&'a Snapshot),
    CopyOf(&'a Session),
}

/// Starts a sandbox. Its clocks do not run until it is [handed over](SandboxHandle::hand_over).
pub(crate) async fn start(builder: &Builder) -> Result<SandboxHandle> {
    resolve_and_launch(builder).await.map_err(blame_shortage)
}

async fn resolve_and_launch(builder: &Builder) -> Result<SandboxHandle> {
    builder.error.clone().map_or(Ok(()), Err)?;
    if tokio::runtime::Handle::try_current().is_err() {
        return Err(Error::config("there is no tokio runtime", "call `start` inside one"));
    }
    let policy = builder.policy.resolve()?;
    if builder.snapshot.is_some() && policy.workspace.is_some() {
        let cause = "a snapshot would replace what is in the host's `workspace`";
        return Err(Error::config(cause, "leave one out, or call `restore` if you mean that"));
    }
    let parts = Parts {
        backend: builder.backend.clone().map_or_else(|| backends::choose(builder, &policy), Ok)?,
        approver: builder.approver.clone(),
        tools: builder.tools.clone(),
        sink: open_sink(builder, &policy).await?,
    };
    launch(parts, policy, builder.snapshot.as_ref().map_or(Seed::Nothing, Seed::Snapshot)).await
}

/// Everything that a start checks before it touches a backend or a package client.
pub(crate) fn check(builder: &Builder) -> Result<(ResolvedPolicy, Toolbox)> {
    builder.error.clone().map_or(Ok(()), Err)?;
    let policy = builder.policy.resolve()?;
    if builder.backend.is_none() {
        backends::choose(builder, &policy)?;
    }
    cagekit_link::Options::new("", &policy)?;
    let trail = Arc::new(Trail::new(Arc::new(MemorySink::new()), &policy));
    let gateway = Arc::new(Gateway::unfurnished(&policy, Connections(trail))?);
    let interpreters = Arc::new(Interpreters::new(Arc::clone(&gateway)));
    let own = builtin::tools(&gateway, &interpreters, &Arc::default());
    Toolbox::new(own, &builder.tools, &policy).map(|toolbox| (policy, toolbox))
}

pub(crate) async fn launch(
    parts: Parts,
    mut policy: ResolvedPolicy,
    seed: Seed<'_>,
) -> Result<SandboxHandle> {
    let asking =
        AskingBackends { for_host: backends::for_host_programs(), own: Arc::clone(&parts.backend) };
    let indexes = Box::pin(PackageIndexes::find(&policy, &asking)).await?;
    for file in indexes.private_files() {
        policy.cover_private_file(file)?;
    }
    let hidden_in_git = Box::pin(HiddenInGit::prepare(&mut policy, &*parts.backend)).await?;
    let policy = Arc::new(policy);
    let guard = CommandGuard::new(&policy.deny_commands)?;
    let sink = parts.sink.clone().unwrap_or_else(|| Arc::new(MemorySink::new()));
    let trail = Arc::new(Trail::new(sink, &policy));
    let gateway = Arc::new(Gateway::new(&policy, indexes, Connections(Arc::clone(&trail)))?);
    let (interpreters, jobs) =
        (Arc::new(Interpreters::new(Arc::clone(&gateway))), Arc::<Jobs>::default());
    let toolbox =
        Toolbox::new(builtin::tools(&gateway, &interpreters, &jobs), &parts.tools, &policy)?;

    policy.writable_grants().remember();
    let sandbox = parts.backend.start(&policy).await?;
    let workspace = Workspace::new(Arc::clone(&sandbox), Arc::clone(&policy));
    let furnishing = async {
        check_enforcement(sandbox.enforcement(), parts.backend.name(), &policy)?;
        gateway.serve(&*sandbox).await?;
        let mut described = json!(*policy);
        match seed {
            Seed::Nothing => {}
            Seed::Snapshot(snapshot) => {
                workspace.restore(snapshot).await?;
                described["snapshot"] = json!(snapshot.id);
            }
            Seed::CopyOf(parent) => {
                parent.workspace.copy_to(&*sandbox).await?;
                described["fork_of"] = json!(parent.policy.id);
            }
        }
        write_files(Files::new(&*sandbox), &policy).await?;
        // This reads git's own settings, which may be among those files.
        let git_variable = hidden_in_git.install(&*sandbox, &policy).await?;
        let name = parts.backend.name().to_owned();
        trail.record(Event::created(name, described, json!(sandbox.enforcement()))).await?;
        Ok(git_variable)
    };
    let git_variable = match furnishing.await {
        Ok(git_variable) => git_variable,
        Err(error) => {
            let _ = sandbox.close().await;
            return Err(error);
        }
    };
    let session = Session {
        unchecked: sandbox,
        activity: crate::session::timers::Activity::new(),
        policy,
        parts,
        trail,
        guard,
        gateway,
        git_variable,
        interpreters,
        jobs,
        workspace,
        forwards: Default::default(),
        editing: Default::default(),
        ending: Default::default(),
    };
    Ok(SandboxHandle::new(session, toolbox))
}

async fn open_sink(
    builder: &Builder,
    policy: &ResolvedPolicy,
) -> Result<Option<Arc<dyn AuditSink>>> {
    match (builder.sink.clone(), policy.audit.clone()) {
        (sink, None) => Ok(sink),
        // Opening may wait for another process.
        (None, Some(path)) => tokio::task::spawn_blocking(|| audit::open(path).map(Some))
            .await
            .map_err(|error| Error::audit_failed(error.to_string(), "try again"))?,
        (Some(_), Some(_)) => Err(Error::config(
            "there is both an `audit` file and an audit sink",
            "give one of them",
        )),
    }
}

async fn write_files(files: Files<'_>, policy: &ResolvedPolicy) -> Result<()> {
    for (path, content) in &policy.files {
        files.write(path, content.as_bytes()).await.map_err(|error| match error {
            Error::File(error) => {
                Error::config("an entry of `files` cannot be written", error.to_string())
            }
            other => other,
        })?;
    }
    Ok(())
}

fn check_enforcement(
    enforcement: &Enforcement,
    backend: &str,
    policy: &ResolvedPolicy,
) -> Result<()> {
    for &protection in Protection::ALL {
        let status = enforcement.get(protection);
        let cause = || format!("`{protection}` would be {} ({})", status.level, status.detail);
        match status.level {
            Level::Enforced => {}
            Level::Absent if ESSENTIAL.contains(&protection) => {
                return Err(Error::backend_unavailable(backend, cause(), "use another backend"));
            }
            _ if policy.require.contains(&protection) => {
                let cure = "remove that cause, use another backend, or take it out of `require`";
                return Err(Error::config(cause(), cure));
            }
            Level::Absent if policy.is_set(protection) => {
                return Err(Error::config(
                    cause(),
                    "use another backend, or leave that limit unset",
                ));
            }
            _ => {}
        }
    }
    Ok(())
}
