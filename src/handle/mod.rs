//! The [`SandboxHandle`], through which a program uses a running sandbox.
//!
//! A handle checks its arguments, and passes each call to the trait in `calls`. `local` implements
//! that trait for a sandbox of this process, and has each call admitted. `remote` sends the call to a
//! server, whose own handle is local.

mod calls;
mod local;
#[cfg(feature = "remote")]
mod remote;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cagekit_core::audit::{Filter, Record};
use cagekit_core::policy::{IntoDuration, ResolvedPolicy};
use cagekit_core::tools::{ToolDefinition, ToolResult};
use cagekit_core::{
    Connection, Enforcement, Error, Files, ImageConfig, Listing, Output, Program, Result, Run,
    Sandbox, Spawn, Usage,
};
use cagekit_egress::DenialWatch;
use cagekit_snapshot::{Diff, Snapshot, SnapshotScope, SnapshotStore};
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;

pub(crate) use self::calls::HandleCalls;
pub(crate) use self::local::LocalHandle;
#[cfg(feature = "remote")]
pub(crate) use self::remote::RemoteHandle;
use crate::code::{Manager, RunCode};
use crate::errors::as_argument_error;
use crate::processes::Processes;
use crate::session::Busy;

const MAX_CLOSE_DELAY: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// A running sandbox, here or on a server. Clones share the sandbox, and dropping the last clone
/// closes it.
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
    calls: Arc<dyn HandleCalls>,
}

impl SandboxHandle {
    pub(crate) fn new(calls: impl HandleCalls) -> Self {
        Self { calls: Arc::new(calls) }
    }

    /// Starts the lifetime and idle timers, as the sandbox goes to its user. `pool_permit` is kept
    /// until the sandbox closes.
    pub(crate) fn hand_over(self, pool_permit: Option<OwnedSemaphorePermit>) -> Self {
        self.calls.hand_over(pool_permit);
        self
    }

    /// The sandbox's name.
    pub fn id(&self) -> &str {
        &self.policy().id
    }

    /// The name of the backend that runs the sandbox.
    pub fn backend(&self) -> &str {
        self.calls.backend()
    }

    /// The workspace's path inside the sandbox, where commands and relative paths start.
    pub fn workdir(&self) -> &str {
        self.calls.sandbox().workdir()
    }

    /// The sandbox's policy, with every default filled in.
    pub fn policy(&self) -> &ResolvedPolicy {
        self.calls.policy()
    }

    /// The image's `WORKDIR`, `USER`, `ENTRYPOINT` and `CMD`, which a sandbox does not apply.
    pub fn image_config(&self) -> ImageConfig {
        self.calls.sandbox().image_config()
    }

    /// Which protections were really applied, and how far each one holds.
    pub fn enforcement(&self) -> &Enforcement {
        self.calls.sandbox().enforcement()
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
        Run::new(Arc::clone(self.calls.sandbox()), program.into())
    }

    /// Starts a command without waiting for it. It runs until it ends or the sandbox closes.
    pub fn spawn(&self, program: impl Into<Program>) -> Spawn {
        Spawn::new(Arc::clone(self.calls.sandbox()), program.into())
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
        RunCode::new(Arc::clone(&self.calls), code.into())
    }

    /// Ends the interpreters of a [context](RunCode::context), even while a cell runs there. The
    /// next cell that names the context starts afresh.
    pub async fn close_context(&self, name: &str) -> Result<()> {
        self.calls.close_context(name).await
    }

    /// Installs packages, which the next call can import. `network` must allow their index.
    pub async fn install(
        &self,
        packages: impl IntoIterator<Item: Into<String>>,
        manager: Manager,
    ) -> Result<Output> {
        let packages = packages.into_iter().map(Into::into).collect();
        self.calls.install(packages, manager).await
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
        self.calls.watch_denials()
    }

    /// The sandbox's background processes, whose output is kept until it is read.
    pub fn processes(&self) -> Processes<'_> {
        Processes(&*self.calls)
    }

    /// Returns an address on the host's loopback that leads to this port inside the sandbox.
    ///
    /// The address works until the sandbox closes. Any program on the host can connect to it.
    pub async fn forward(&self, port: u16) -> Result<SocketAddr> {
        self.calls.forward(port).await
    }

    /// Returns a link with which a browser, or any HTTP or WebSocket client, reaches this port inside.
    ///
    /// For a sandbox on a server the link leads to that server, and has a token for this one port.
    /// Otherwise it leads to the address that [`forward`](Self::forward) gives.
    pub async fn port_url(&self, port: u16) -> Result<String> {
        self.calls.port_url(port).await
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
        self.calls.snapshot(scope).await
    }

    /// Replaces the workspace's files with those of a snapshot. A whole snapshot replaces the home
    /// folder's and root's system too.
    ///
    /// If this fails, the files stay as they were, unless the error says that the workspace was
    /// changed.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        self.calls.restore(snapshot).await
    }

    /// Returns what has changed in the workspace since a snapshot.
    pub async fn diff(&self, snapshot: &Snapshot) -> Result<Diff> {
        self.calls.diff(snapshot).await
    }

    /// Starts a sandbox with the same policy and a private copy of this one's workspace.
    pub async fn fork(&self) -> Result<Self> {
        self.fork_with(SnapshotScope::Workspace).await
    }

    /// Like [`fork`](Self::fork), with a copy of all that [`snapshot_with`](Self::snapshot_with) would
    /// save.
    pub async fn fork_with(&self, scope: SnapshotScope) -> Result<Self> {
        Ok(Self { calls: self.calls.fork(scope).await? })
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
        self.calls.pause().await
    }

    /// Continues the processes that [`pause`](Self::pause) has stopped. It does nothing to a sandbox
    /// that is not paused.
    pub async fn resume(&self) -> Result<()> {
        self.calls.resume().await
    }

    /// Whether the sandbox is paused.
    pub fn is_paused(&self) -> bool {
        !self.is_closed() && self.calls.sandbox().is_paused()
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
        self.calls.usage().await
    }

    /// Whether the sandbox has been closed, has expired, or is known to be lost.
    pub fn is_closed(&self) -> bool {
        self.calls.is_closed()
    }

    /// The calls that read, write, list, search and transfer the sandbox's files.
    pub fn files(&self) -> Files<'_> {
        Files::new(&**self.calls.sandbox())
    }

    /// The tools that the policy allows, to offer to a model.
    pub fn tool_definitions(&self) -> Vec<ToolDefinition> {
        self.calls.tool_definitions()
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
        self.calls.call_tool(name, arguments.into()).await
    }

    /// Returns this sandbox's audit records, oldest first. This also works after closing.
    pub async fn audit_log(&self) -> Result<Vec<Record>> {
        self.calls.audit_records(Filter::default()).await
    }

    /// Returns one page of [`audit_log`](Self::audit_log), starting at the record numbered `seq`.
    ///
    /// A page has at most `limit` records, and ends early once they fill 8 MiB of memory.
    pub async fn audit_page(&self, seq: u64, limit: usize) -> Result<Vec<Record>> {
        self.calls.audit_records(Filter::default().from_seq(seq).page(limit)).await
    }

    /// Closes the sandbox this long from now, which may be at most a year.
    ///
    /// Calling it again replaces the deadline. The policy's `lifetime` and `idle_timeout` still hold.
    pub async fn close_after(&self, time: impl IntoDuration) -> Result<()> {
        let delay = time.into_duration().map_err(as_argument_error)?;
        if delay > MAX_CLOSE_DELAY {
            return Err(Error::invalid_argument("the time is over a year", "give a shorter one"));
        }
        self.calls.close_after(delay).await
    }

    /// When the `lifetime` or [`close_after`](Self::close_after) will close the sandbox, if either
    /// is set.
    pub fn closes_at(&self) -> Option<SystemTime> {
        self.calls.closes_at()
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
        self.calls.keep_busy()
    }

    /// Ends every process and removes the private files. Closing twice is fine.
    ///
    /// The harmless changes to a host repository's config reach the host now. A drop loses them.
    pub async fn close(&self) -> Result<()> {
        self.calls.sandbox().close().await
    }

    /// Lets go of a sandbox on a server, and leaves it running. Connect with its [`id`](Self::id) to
    /// use it again. From now on this handle and its clones act as closed.
    ///
    /// A local sandbox cannot outlive this process, so this fails for one.
    pub fn detach(&self) -> Result<()> {
        self.calls.detach()
    }

    /// Whether dropping the last clone closes the sandbox. It does not if this handle connected by id.
    #[doc(hidden)]
    pub fn closes_on_drop(&self) -> bool {
        self.calls.closes_on_drop()
    }

    /// The store that this sandbox's snapshots go to.
    #[doc(hidden)]
    pub fn snapshot_store(&self) -> Result<SnapshotStore> {
        self.calls.snapshot_store()
    }

    /// The calls on commands and files with all their options, for a server.
    #[doc(hidden)]
    pub fn as_sandbox(&self) -> &dyn Sandbox {
        &**self.calls.sandbox()
    }

    /// Has `forward` admitted for a port, unless it has been before, and opens no listener.
    #[doc(hidden)]
    pub async fn open_port(&self, port: u16) -> Result<()> {
        self.calls.open_port(port).await
    }

    /// Connects to a server inside, after [`open_port`](Self::open_port).
    #[doc(hidden)]
    pub async fn connect_to_port(&self, port: u16) -> Result<Connection> {
        self.calls.connect_to_port(port).await
    }

    /// Lists a folder again whose listing has been admitted, for a watch. This is not recorded, and
    /// does not hold off the `idle_timeout`.
    #[doc(hidden)]
    pub async fn list_again(&self, path: &str, recursive: bool) -> Result<Listing> {
        self.calls.list_again(path, recursive).await
    }

    /// Says what became of the changes to each host repository's config, once the sandbox has
    /// closed. Each report is returned only once, so that a second close repeats no warning.
    #[doc(hidden)]
    pub fn take_git_write_backs(&self) -> Vec<cagekit_core::policy::WriteBack> {
        self.calls.take_git_write_backs()
    }
}

impl fmt::Debug for SandboxHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SandboxHandle")
            .field("id", &self.id())
            .field("backend", &self.backend())
            .finish_non_exhaustive()
    }
}
