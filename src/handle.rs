//! What a program holds.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cagekit_core::audit::{Filter, Record};
use cagekit_core::policy::{IntoDuration, ResolvedPolicy};
use cagekit_core::tools::{ToolDefinition, ToolResult};
use cagekit_core::{Enforcement, Error, Files, Output, Program, Result, Run, Sandbox, Spawn};
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;

use crate::session::Session;
use crate::session::admission::{Caller, Gate};
use crate::session::timers::{Busy, Clocks};
use crate::start::{self, Seed};
use crate::tools::Toolbox;
use crate::{DenialWatch, Diff, Manager, Processes, RunCode, Snapshot, as_argument, lock};

/// A running sandbox. Clones share it, and dropping the last one closes it.
///
/// Any number of calls may be under way at once. Each passes the policy, the approver and the audit
/// log before it runs. In a forked copy of the process, a handle acts as a closed one.
#[derive(Clone)]
pub struct SandboxHandle {
    gate: Arc<Gate>,
    toolbox: Arc<Toolbox>,
}

impl SandboxHandle {
    pub(crate) fn new(session: Session, toolbox: Toolbox) -> Self {
        let gate = Arc::new(Gate { session: Arc::new(session), caller: Caller::Program });
        Self { gate, toolbox: Arc::new(toolbox) }
    }

    /// Starts its clocks, and has it keep a place in a pool until it closes.
    pub(crate) fn hand_over(self, place: Option<OwnedSemaphorePermit>) -> Self {
        let session = &self.gate.session;
        *lock(&session.ending.held) = Some((Clocks::start(session), place));
        self
    }

    /// The sandbox's name.
    pub fn id(&self) -> &str {
        &self.policy().id
    }

    /// The name of the backend that runs it.
    pub fn backend(&self) -> &str {
        self.gate.session.parts.backend.name()
    }

    /// The workspace's path inside, where commands and relative paths start.
    pub fn workdir(&self) -> &str {
        self.gate.workdir()
    }

    /// Its policy, with every default filled in.
    pub fn policy(&self) -> &ResolvedPolicy {
        &self.gate.session.policy
    }

    /// How far each protection really holds.
    pub fn enforcement(&self) -> &Enforcement {
        self.gate.enforcement()
    }

    /// Runs a command to its end. A string goes to `/bin/sh`, and a list is an argument vector.
    ///
    /// ```no_run
    /// # async fn example(sandbox: cagekit::SandboxHandle) -> cagekit::Result<()> {
    /// let output = sandbox.run(["sort", "-r"]).stdin("a\nb\n").timeout("5s").await?;
    /// assert_eq!(output.stdout_text(), "b\na\n");
    /// # Ok(()) }
    /// ```
    pub fn run<'a>(&self, program: impl Into<Program>) -> Run<'a> {
        Run::new(self.gate.clone(), program.into())
    }

    /// Starts a command that runs on its own, until it ends or the sandbox closes.
    pub fn spawn(&self, program: impl Into<Program>) -> Spawn {
        Spawn::new(self.gate.clone(), program.into())
    }

    /// Runs a cell of code in an interpreter that keeps its state between calls.
    ///
    /// ```no_run
    /// # async fn example(sandbox: cagekit::SandboxHandle) -> cagekit::Result<()> {
    /// sandbox.run_code("x = 6").await?;
    /// assert_eq!(sandbox.run_code("x * 7").await?.value.as_deref(), Some("42"));
    /// # Ok(()) }
    /// ```
    pub fn run_code(&self, code: impl Into<String>) -> RunCode {
        RunCode::new(Arc::clone(&self.gate.session), code.into())
    }

    /// Installs packages, which the next call can import. `network` must allow their index.
    pub async fn install(
        &self,
        packages: impl IntoIterator<Item: Into<String>>,
        manager: Manager,
    ) -> Result<Output> {
        let (session, packages) =
            (&self.gate.session, Vec::from_iter(packages.into_iter().map(Into::into)));
        let installing = async { session.own_context().run(manager.program(&packages)?).await };
        session
            .call(
                "install",
                json!({ "packages": packages, "manager": manager }),
                installing,
                Output::summary,
            )
            .await
    }

    /// Begins to collect what the network policy refuses, for a process that has no result to hold it.
    pub fn watch_denials(&self) -> DenialWatch {
        self.gate.session.gateway.watch()
    }

    /// Its background processes.
    pub fn processes(&self) -> Processes<'_> {
        Processes(&self.gate)
    }

    /// An address on the host's loopback that reaches this port inside, until the sandbox closes.
    /// Any program on the host can connect to it.
    pub async fn forward(&self, port: u16) -> Result<SocketAddr> {
        let session = &self.gate.session;
        let opening = session.forwards.open(&*session.unchecked, port);
        session
            .call("forward", json!({ "port": port }), opening, |at| json!({ "address": at }))
            .await
    }

    /// Keeps the workspace's files as they are now. Processes and mounts are no part of it.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let session = &self.gate.session;
        let summary = |taken: &Snapshot| json!({ "snapshot": taken.id, "bytes": taken.bytes });
        session.call("snapshot", json!({}), session.workspace.snapshot(), summary).await
    }

    /// Makes the workspace's files those of a snapshot. If that fails, they stay as they were,
    /// unless the error says that the workspace was changed.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        let session = &self.gate.session;
        let restoring = session.workspace.restore(snapshot);
        session.call("restore", json!({ "snapshot": snapshot.id }), restoring, |()| json!({})).await
    }

    /// What has changed in the workspace since a snapshot.
    pub async fn diff(&self, snapshot: &Snapshot) -> Result<Diff> {
        let session = &self.gate.session;
        let summary = |diff: &Diff| json!({ "added": diff.added.len(), "changed": diff.changed.len(), "removed": diff.removed.len() });
        session
            .call(
                "diff",
                json!({ "snapshot": snapshot.id }),
                session.workspace.diff(snapshot),
                summary,
            )
            .await
    }

    /// Starts a sandbox with the same policy and a private copy of this one's workspace.
    pub async fn fork(&self) -> Result<Self> {
        let session = &self.gate.session;
        let forking = async {
            let fork = start::launch(
                session.parts.clone(),
                session.policy.forked()?,
                Seed::CopyOf(session),
            );
            Ok(fork.await?.hand_over(None))
        };
        session
            .call("fork", json!({}), forking, |fork: &Self| json!({ "sandbox": fork.id() }))
            .await
    }

    /// Whether it has been closed, has expired, or is known to be lost.
    pub fn is_closed(&self) -> bool {
        self.gate.session.is_closed() || self.gate.session.unchecked.has_ended()
    }

    /// Its files.
    pub fn files(&self) -> Files<'_> {
        Files::new(&*self.gate)
    }

    /// The tools that the policy allows, to offer to a model.
    pub fn tool_definitions(&self) -> Vec<ToolDefinition> {
        self.toolbox.definitions()
    }

    /// Makes a model's call. The arguments are a JSON object, or the text of one.
    ///
    /// A refusal, a wrong argument or a failure is a result with `is_error` set, for the model to
    /// read. An error means that the sandbox is closed or lost, or that the audit log is down.
    pub async fn call_tool(&self, name: &str, arguments: impl Into<Value>) -> Result<ToolResult> {
        self.toolbox.call(&self.gate.session, name, arguments.into()).await
    }

    /// This sandbox's audit records, oldest first. It works after closing too.
    pub async fn audit_log(&self) -> Result<Vec<Record>> {
        self.gate.session.trail.records(Filter::default()).await
    }

    /// A page of [`audit_log`](Self::audit_log): at most `most` records from `seq` on, and no more
    /// once they fill 8 MiB of memory.
    pub async fn audit_page(&self, seq: u64, most: usize) -> Result<Vec<Record>> {
        self.gate.session.trail.records(Filter::default().from_seq(seq).page(most)).await
    }

    /// Has it close itself this long from now, instead of when an earlier call said. The policy's
    /// `lifetime` and `idle_timeout` still hold.
    pub async fn close_after(&self, time: impl IntoDuration) -> Result<()> {
        const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
        let (session, time) = (&self.gate.session, time.into_duration().map_err(as_argument)?);
        if time > YEAR {
            return Err(Error::invalid_argument("the time is over a year", "give a shorter one"));
        }
        if self.is_closed() {
            return Err(Error::SandboxClosed);
        }
        let mut held = lock(&session.ending.held);
        held.as_mut().ok_or(Error::SandboxClosed)?.0.set_deadline(session, time);
        Ok(())
    }

    /// When its `lifetime` or [`close_after`](Self::close_after) will close it, if either will.
    pub fn closes_at(&self) -> Option<SystemTime> {
        let open = Some(&self.gate.session).filter(|session| !session.is_closed())?;
        lock(&open.ending.held).as_ref()?.0.closes_at()
    }

    /// Holds off its `idle_timeout`, as a call does, for as long as the result is kept. A spawned
    /// process does not do that by itself.
    pub fn keep_busy(&self) -> Busy {
        self.gate.session.activity.begin()
    }

    /// Ends every process and removes the private files. Closing twice is fine.
    pub async fn close(&self) -> Result<()> {
        self.gate.close().await
    }
}

impl fmt::Debug for SandboxHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut handle = f.debug_struct("SandboxHandle");
        handle.field("id", &self.id()).field("backend", &self.backend()).finish_non_exhaustive()
    }
}
