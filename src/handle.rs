//! The [`SandboxHandle`], through which a program uses a running sandbox.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cagekit_core::audit::{Filter, Record};
use cagekit_core::policy::{IntoDuration, ResolvedPolicy};
use cagekit_core::tools::{ToolDefinition, ToolResult};
use cagekit_core::{
    Enforcement, Error, Files, ImageConfig, Output, Program, Result, Run, Sandbox, Spawn, Usage,
};
use cagekit_egress::DenialWatch;
use cagekit_snapshot::{Diff, Snapshot, SnapshotScope};
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;

use crate::code::{Manager, RunCode};
use crate::errors::as_argument_error;
use crate::processes::Processes;
use crate::session::{Admission, Busy, Caller, CheckedSandbox, Session};
use crate::start::RunningSandbox;

const MAX_CLOSE_DELAY: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// A running sandbox. Clones share the sandbox, and dropping the last clone closes it.
///
/// Any number of calls may be under way at once. Each passes the policy, the approver and the audit
/// log before it runs. If the host process calls `fork`, the child sees its handles as closed.
///
/// ```no_run
/// # async fn example() -> cagekit::Result<()> {
/// let sandbox = cagekit::builder().start().await?;
///
/// sandbox.files().write("names.txt", "b\na\n").await?;
/// let output = sandbox.run("sort names.txt").await?;
/// assert_eq!(output.stdout_text(), "a\nb\n");
///
/// // Unlike a drop, `close` waits until everything is removed, and reports a failure.
/// sandbox.close().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct SandboxHandle {
    running: Arc<RunningSandbox>,
}

impl SandboxHandle {
    pub(crate) fn new(running: RunningSandbox) -> Self {
        Self { running: Arc::new(running) }
    }

    /// Starts the lifetime and idle timers, as the sandbox goes to its user. `pool_permit` is kept
    /// until the sandbox closes.
    pub(crate) fn hand_over(self, pool_permit: Option<OwnedSemaphorePermit>) -> Self {
        self.session().hand_over(pool_permit);
        self
    }

    fn session(&self) -> &Arc<Session> {
        &self.running.session
    }

    fn admission(&self) -> &Admission {
        &self.session().admission
    }

    /// The sandbox's name.
    pub fn id(&self) -> &str {
        &self.policy().id
    }

    /// The name of the backend that runs the sandbox.
    pub fn backend(&self) -> &str {
        self.running.backend.name()
    }

    /// The workspace's path inside the sandbox, where commands and relative paths start.
    pub fn workdir(&self) -> &str {
        self.running.checked.workdir()
    }

    /// The sandbox's policy, with every default filled in.
    pub fn policy(&self) -> &ResolvedPolicy {
        &self.session().policy
    }

    /// The image's `WORKDIR`, `USER`, `ENTRYPOINT` and `CMD`, which a sandbox does not apply.
    pub fn image_config(&self) -> ImageConfig {
        self.running.checked.image_config()
    }

    /// Which protections were really applied, and how far each one holds.
    pub fn enforcement(&self) -> &Enforcement {
        self.running.checked.enforcement()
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
        Run::new(self.running.checked.clone(), program.into())
    }

    /// Starts a command without waiting for it. It runs until it ends or the sandbox closes.
    pub fn spawn(&self, program: impl Into<Program>) -> Spawn {
        Spawn::new(self.running.checked.clone(), program.into())
    }

    /// Runs a cell of code in an interpreter that keeps its state between calls, as a notebook does.
    ///
    /// ```no_run
    /// # async fn example(sandbox: cagekit::SandboxHandle) -> cagekit::Result<()> {
    /// sandbox.run_code("x = 6").await?;
    /// assert_eq!(sandbox.run_code("x * 7").await?.value.as_deref(), Some("42"));
    /// # Ok(()) }
    /// ```
    pub fn run_code(&self, code: impl Into<String>) -> RunCode {
        RunCode::new(self.session(), &self.running.interpreters, code.into())
    }

    /// Ends the interpreters of a [context](RunCode::context), even while a cell runs there. The
    /// next cell that names the context starts afresh.
    pub async fn close_context(&self, name: &str) -> Result<()> {
        let close = self.running.interpreters.close(name);
        let arguments = json!({ "context": name });
        self.admission().admit_and_run("code.close_context", arguments, close, |()| json!({})).await
    }

    /// Installs packages, which the next call can import. `network` must allow their index.
    pub async fn install(
        &self,
        packages: impl IntoIterator<Item: Into<String>>,
        manager: Manager,
    ) -> Result<Output> {
        let packages: Vec<String> = packages.into_iter().map(Into::into).collect();
        let arguments = json!({ "packages": packages, "manager": manager });
        let install = async {
            let sandbox = CheckedSandbox::tool_context(self.session(), Caller::BuiltIn);
            sandbox.run(manager.install_command(&packages)?).await
        };
        self.admission().admit_and_run("install", arguments, install, Output::summary).await
    }

    /// Starts collecting the connections that the network policy refuses.
    ///
    /// The result of [`run`](Self::run) lists them by itself. A spawned process has no such result,
    /// so use this to learn what it was refused.
    ///
    /// ```no_run
    /// # async fn example(sandbox: cagekit::SandboxHandle) -> cagekit::Result<()> {
    /// let denials = sandbox.watch_denials();
    /// sandbox.spawn("curl https://example.com").await?.wait().await?;
    /// for denial in denials.take() {
    ///     println!("{}", denial.advice());
    /// }
    /// # Ok(()) }
    /// ```
    pub fn watch_denials(&self) -> DenialWatch {
        self.session().gateway.watch_denials()
    }

    /// The sandbox's background processes, whose output is kept until it is read.
    pub fn processes(&self) -> Processes<'_> {
        Processes::new(self.session(), &self.running.jobs)
    }

    /// Returns an address on the host's loopback that leads to this port inside the sandbox.
    ///
    /// The address works until the sandbox closes. Any program on the host can connect to it.
    pub async fn forward(&self, port: u16) -> Result<SocketAddr> {
        let open = self.running.forwarded_ports.open(self.session(), port);
        let summarise = |address: &SocketAddr| json!({ "address": address });
        self.admission().admit_and_run("forward", json!({ "port": port }), open, summarise).await
    }

    /// Saves the workspace's files as they are now. A snapshot has no processes and no mounts.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        self.snapshot_with(SnapshotScope::Workspace).await
    }

    /// Like [`snapshot`](Self::snapshot), for the given part of the sandbox.
    ///
    /// [`SnapshotScope::All`] also saves the home folder and root's changes to the system. The
    /// sandbox's processes stand still meanwhile, and new commands wait.
    ///
    /// ```no_run
    /// # async fn example() -> cagekit::Result<()> {
    /// let machine = cagekit::builder().image("debian:12").user("root");
    /// let first = machine.clone().start().await?;
    /// first.run("useradd builder").await?;
    ///
    /// let prepared = first.snapshot_with(cagekit::SnapshotScope::All).await?;
    /// let second = machine.snapshot(&prepared).start().await?;
    /// assert!(second.run("id builder").await?.success());
    /// # Ok(()) }
    /// ```
    pub async fn snapshot_with(&self, scope: SnapshotScope) -> Result<Snapshot> {
        let workspace = &self.running.workspace;
        let take = Box::pin(async {
            if scope == SnapshotScope::All {
                workspace.whole_snapshot().await
            } else {
                workspace.snapshot().await
            }
        });
        let summarise = |taken: &Snapshot| json!({ "snapshot": taken.id, "bytes": taken.bytes });
        self.admission().admit_and_run("snapshot", scope_arguments(scope), take, summarise).await
    }

    /// Replaces the workspace's files with those of a snapshot. A whole snapshot replaces the home
    /// folder's and root's system too.
    ///
    /// If this fails, the files stay as they were, unless the error says that the workspace was
    /// changed.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        let arguments = json!({ "snapshot": snapshot.id });
        let restore = Box::pin(self.running.workspace.restore(snapshot));
        self.admission().admit_and_run("restore", arguments, restore, |()| json!({})).await
    }

    /// Returns what has changed in the workspace since a snapshot.
    pub async fn diff(&self, snapshot: &Snapshot) -> Result<Diff> {
        let arguments = json!({ "snapshot": snapshot.id });
        let compare = self.running.workspace.diff(snapshot);
        let summarise = |diff: &Diff| {
            json!({
                "added": diff.added.len(),
                "changed": diff.changed.len(),
                "removed": diff.removed.len(),
            })
        };
        self.admission().admit_and_run("diff", arguments, compare, summarise).await
    }

    /// Starts a sandbox with the same policy and a private copy of this one's workspace.
    pub async fn fork(&self) -> Result<Self> {
        self.fork_with(SnapshotScope::Workspace).await
    }

    /// Like [`fork`](Self::fork), with a copy of all that [`snapshot_with`](Self::snapshot_with) would
    /// save.
    pub async fn fork_with(&self, scope: SnapshotScope) -> Result<Self> {
        let start_fork = async {
            let fork = Self::new(self.running.fork(scope).await?);
            Ok(fork.hand_over(None))
        };
        let summarise = |fork: &Self| json!({ "sandbox": fork.id() });
        self.admission().admit_and_run("fork", scope_arguments(scope), start_fork, summarise).await
    }

    /// Stops every process, and returns once all have stopped. Pausing twice is fine.
    ///
    /// File calls, snapshots and forks still work, and see files that nothing is changing. A new
    /// command fails with [`Error::SandboxPaused`]. The timeouts of running commands stand still,
    /// but `lifetime` and `idle_timeout` go on.
    ///
    /// ```no_run
    /// # async fn example(sandbox: cagekit::SandboxHandle) -> cagekit::Result<()> {
    /// sandbox.pause().await?;
    /// let snapshot = sandbox.snapshot().await?;
    /// sandbox.resume().await?;
    /// # Ok(()) }
    /// ```
    pub async fn pause(&self) -> Result<()> {
        let pause = self.session().unchecked.pause();
        self.admission().admit_and_run("pause", json!({}), pause, |()| json!({})).await
    }

    /// Continues the processes that [`pause`](Self::pause) has stopped. It does nothing to a sandbox
    /// that is not paused.
    pub async fn resume(&self) -> Result<()> {
        let resume = self.session().unchecked.resume();
        self.admission().admit_and_run("resume", json!({}), resume, |()| json!({})).await
    }

    /// Whether the sandbox is paused.
    pub fn is_paused(&self) -> bool {
        !self.is_closed() && self.session().unchecked.is_paused()
    }

    /// Returns what the sandbox has used since it started, and what it holds now.
    ///
    /// This call changes nothing, so it is neither approved nor recorded, and a monitor that repeats
    /// it does not hold off the `idle_timeout`.
    ///
    /// ```no_run
    /// # async fn example(sandbox: cagekit::SandboxHandle) -> cagekit::Result<()> {
    /// sandbox.run("make").await?;
    /// let usage = sandbox.usage().await?;
    /// println!("{:.1} s, at most {} bytes", usage.cpu_seconds, usage.peak_memory_bytes);
    /// # Ok(()) }
    /// ```
    pub async fn usage(&self) -> Result<Usage> {
        if self.admission().is_closed() {
            return Err(Error::SandboxClosed);
        }
        let session = self.session();
        let mut usage = session.unchecked.usage().await?;
        usage.bytes_sent = session.gateway.bytes_sent();
        usage.bytes_received = session.gateway.bytes_received();
        Ok(usage)
    }

    /// Whether the sandbox has been closed, has expired, or is known to be lost.
    pub fn is_closed(&self) -> bool {
        self.session().is_closed()
    }

    /// The calls that read, write, list, search and transfer the sandbox's files.
    pub fn files(&self) -> Files<'_> {
        Files::new(&*self.running.checked)
    }

    /// The tools that the policy allows, to offer to a model.
    pub fn tool_definitions(&self) -> Vec<ToolDefinition> {
        self.running.toolbox.definitions()
    }

    /// Makes a tool call for a model. The arguments are a JSON object, or the text of one.
    ///
    /// A refusal, a wrong argument or a failure is a result with `is_error` set, for the model to
    /// read. An `Err` means that the sandbox is closed or lost, or that the audit log is down.
    ///
    /// ```no_run
    /// # async fn example(sandbox: cagekit::SandboxHandle) -> cagekit::Result<()> {
    /// let result = sandbox.call_tool("shell_exec", r#"{"command": "rm -rf /"}"#).await?;
    /// assert!(result.is_error);
    /// println!("{}", result.text);
    /// # Ok(()) }
    /// ```
    pub async fn call_tool(&self, name: &str, arguments: impl Into<Value>) -> Result<ToolResult> {
        self.running.toolbox.call(self.session(), name, arguments.into()).await
    }

    /// Returns this sandbox's audit records, oldest first. This also works after closing.
    pub async fn audit_log(&self) -> Result<Vec<Record>> {
        self.admission().recorder.records(Filter::default()).await
    }

    /// Returns one page of [`audit_log`](Self::audit_log), starting at the record numbered `seq`.
    ///
    /// A page has at most `limit` records, and ends early once they fill 8 MiB of memory.
    pub async fn audit_page(&self, seq: u64, limit: usize) -> Result<Vec<Record>> {
        self.admission().recorder.records(Filter::default().from_seq(seq).page(limit)).await
    }

    /// Closes the sandbox this long from now, which may be at most a year.
    ///
    /// Calling it again replaces the deadline. The policy's `lifetime` and `idle_timeout` still hold.
    pub async fn close_after(&self, time: impl IntoDuration) -> Result<()> {
        let delay = time.into_duration().map_err(as_argument_error)?;
        if delay > MAX_CLOSE_DELAY {
            return Err(Error::invalid_argument("the time is over a year", "give a shorter one"));
        }
        self.session().close_after(delay)
    }

    /// When the `lifetime` or [`close_after`](Self::close_after) will close the sandbox, if either
    /// is set.
    pub fn closes_at(&self) -> Option<SystemTime> {
        self.session().closes_at()
    }

    /// Returns a guard that holds off the `idle_timeout` until it is dropped.
    ///
    /// A call that is under way does the same by itself, but a spawned process does not.
    ///
    /// ```no_run
    /// # async fn example(sandbox: cagekit::SandboxHandle) -> cagekit::Result<()> {
    /// let busy = sandbox.keep_busy();
    /// sandbox.spawn("make").await?.wait().await?;
    /// drop(busy);
    /// # Ok(()) }
    /// ```
    pub fn keep_busy(&self) -> Busy {
        self.admission().activity.keep_busy()
    }

    /// Ends every process and removes the private files. Closing twice is fine.
    ///
    /// The harmless changes to a host repository's config reach the host now. A drop loses them.
    pub async fn close(&self) -> Result<()> {
        self.running.checked.close().await
    }

    /// Says what became of the changes to each host repository's config, once the sandbox has
    /// closed. Each report is returned only once, so that a second close repeats no warning.
    #[doc(hidden)]
    pub fn take_git_write_backs(&self) -> Vec<cagekit_core::policy::WriteBack> {
        self.session().git.private.take_write_backs()
    }
}

/// The arguments that the approver and the audit log see. The default scope has none.
fn scope_arguments(scope: SnapshotScope) -> Value {
    if scope == SnapshotScope::Workspace { json!({}) } else { json!({ "scope": scope.as_str() }) }
}

impl fmt::Debug for SandboxHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SandboxHandle")
            .field("id", &self.id())
            .field("backend", &self.backend())
            .finish_non_exhaustive()
    }
}
