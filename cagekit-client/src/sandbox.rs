//! A sandbox on a server, as the [`Sandbox`] trait and the few calls that the trait lacks.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::tools::ToolDefinition;
use cagekit_core::{
    Command, Edit, Enforcement, Error, FileInfo, ImageConfig, Listing, Loopback, Matches, Output,
    PackOptions, Process, Query, ReadOptions, Result, RunRequest, Sandbox, Usage, WriteOptions,
};
use cagekit_egress::DenialWatch;
use cagekit_link::RemoteTransfers;
use cagekit_proto::{convert, v1};
use cagekit_snapshot::{Diff, Snapshot, SnapshotScope};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Handle;
use tonic::{Response, Status};

use crate::server::{Client, Server};
use crate::session::{BusyGuard, Session};
use crate::snapshots::snapshot_from_proto;
use crate::tunnel::Tunnels;
use crate::{call, files, process, run};

impl Server {
    /// Starts a sandbox. Dropping the result closes it.
    pub async fn create(&self, request: v1::CreateRequest) -> Result<RemoteSandbox> {
        RemoteSandbox::new(self, call!(self, create, request)?, true)
    }

    /// Finds a sandbox that is running. Dropping the result leaves it running.
    pub async fn find(&self, id: &str) -> Result<RemoteSandbox> {
        let request = v1::SandboxId { sandbox: id.to_owned() };
        RemoteSandbox::new(self, call!(self, get, request)?, false)
    }
}

/// A sandbox on a server. The [crate's overview](crate) has an example.
pub struct RemoteSandbox {
    session: Arc<Session>,
    backend: String,
    workdir: String,
    policy: Arc<ResolvedPolicy>,
    enforcement: Enforcement,
    image_config: ImageConfig,
    tools: Vec<ToolDefinition>,
    transfers: RemoteTransfers,
    closes_on_drop: AtomicBool,
    /// The runtime that has the connection, on which a drop closes the sandbox.
    runtime: Handle,
    /// The process that connected. A forked child must leave the sandbox alone.
    owner_pid: u32,
}

impl RemoteSandbox {
    fn new(server: &Server, described: v1::Sandbox, closes_on_drop: bool) -> Result<Self> {
        let details = convert::required(described.details, "details")?;
        let description = convert::parse_json(&details.policy_json)?;
        let mut policy = ResolvedPolicy::from_description(&description)?;
        policy.profile = Some(described.profile);
        policy.labels = described.labels;
        let policy = Arc::new(policy);
        let tools = details.tools.into_iter().map(TryInto::try_into).collect::<Result<_>>()?;

        let max_bytes = details.max_download_bytes;
        let state = described.state.unwrap_or_default();
        Ok(Self {
            session: Session::start(server.clone(), described.id, state),
            backend: described.backend,
            transfers: RemoteTransfers::new(Arc::clone(&policy), &details.workdir, max_bytes),
            workdir: details.workdir,
            policy,
            enforcement: convert::enforcement_from_proto(details.enforcement),
            image_config: details.image_config.unwrap_or_default().into(),
            tools,
            closes_on_drop: AtomicBool::new(closes_on_drop),
            runtime: Handle::current(),
            owner_pid: std::process::id(),
        })
    }

    /// The server that runs the sandbox.
    pub fn server(&self) -> &Server {
        &self.session.server
    }

    /// The name of the server's backend.
    pub fn backend(&self) -> &str {
        &self.backend
    }

    /// The policy, without what belongs to the server's machine.
    pub fn policy(&self) -> &ResolvedPolicy {
        &self.policy
    }

    /// The tools that the policy allows.
    pub fn tool_definitions(&self) -> &[ToolDefinition] {
        &self.tools
    }

    /// Makes a call on this sandbox, for [`call!`](crate::call).
    pub async fn call<Message: Clone, Reply, Sending>(
        &self,
        request: Message,
        send: impl Fn(Client, Message) -> Sending,
    ) -> Result<Reply>
    where
        Sending: Future<Output = Result<Response<Reply>, Status>>,
    {
        self.session.call(request, send).await
    }

    /// Joins the shared terminal of this name, or starts `command` on it. The terminal runs on when
    /// the client leaves.
    pub async fn attach(&self, name: &str, command: Command) -> Result<Process> {
        process::spawn(&self.session, command, Some(name)).await
    }

    /// Saves the sandbox's files in the server's store.
    pub async fn take_snapshot(&self, scope: SnapshotScope) -> Result<Snapshot> {
        let taken = call!(self, take_snapshot, self.with_scope(scope))?;
        Ok(self.server().snapshot_store().adopt(snapshot_from_proto(taken)))
    }

    /// Restores a snapshot of the server's store.
    pub async fn restore(&self, snapshot: &str) -> Result<()> {
        call!(self, restore, self.with_snapshot(snapshot))
    }

    /// Compares the workspace with a snapshot of the server's store.
    pub async fn diff(&self, snapshot: &str) -> Result<Diff> {
        let changes = call!(self, diff, self.with_snapshot(snapshot))?;
        let mut diff = Diff::default();
        diff.added = changes.added;
        diff.changed = changes.changed;
        diff.removed = changes.removed;
        diff.patch = changes.patch;
        diff.truncated = changes.truncated;
        diff.complete = changes.complete;
        diff.omitted = changes.omitted;
        Ok(diff)
    }

    /// Starts a sandbox with a copy of this one's files. Dropping the result closes it.
    pub async fn fork(&self, scope: SnapshotScope) -> Result<Self> {
        Self::new(self.server(), call!(self, fork, self.with_scope(scope))?, true)
    }

    /// Has the server close the sandbox after a delay.
    pub async fn close_after(&self, delay: Duration) -> Result<()> {
        let delay = Some(convert::duration_to_proto(delay));
        call!(self, close_after, v1::CloseAfterRequest { sandbox: self.id(), delay })?;
        self.session.refresh().await;
        Ok(())
    }

    /// When the server will close the sandbox, by its own clock.
    pub fn closes_at(&self) -> Option<SystemTime> {
        self.session.closes_at()
    }

    /// Holds off the idle timeout while the guard and the connection last.
    pub fn keep_busy(&self) -> BusyGuard {
        self.session.keep_busy()
    }

    /// Starts collecting the connections that the network policy refuses.
    pub fn watch_denials(&self) -> DenialWatch {
        self.session.watch_denials()
    }

    /// Runs a task until the sandbox closes, or this client lets go of it.
    pub fn spawn_until_closed(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.session.spawn_until_ended(task);
    }

    /// Leaves the sandbox running, and refuses every later call.
    pub fn detach(&self) {
        self.closes_on_drop.store(false, Ordering::Relaxed);
        self.session.end(Error::SandboxClosed);
    }

    /// Whether dropping this value closes the sandbox.
    pub fn closes_on_drop(&self) -> bool {
        self.closes_on_drop.load(Ordering::Relaxed)
    }

    fn id(&self) -> String {
        self.session.id.clone()
    }

    /// Learns the state after a pause or a resume. One that fails may have changed the state too.
    async fn with_new_state(&self, outcome: Result<()>) -> Result<()> {
        if !matches!(outcome, Err(Error::ConnectionLost { .. })) {
            self.session.refresh().await;
        }
        outcome
    }

    fn sandbox_id(&self) -> v1::SandboxId {
        v1::SandboxId { sandbox: self.id() }
    }

    fn with_scope(&self, scope: SnapshotScope) -> v1::ScopeRequest {
        let scope = if scope == SnapshotScope::All { v1::Scope::All } else { v1::Scope::Workspace };
        v1::ScopeRequest { sandbox: self.id(), scope: scope.into() }
    }

    fn with_snapshot(&self, snapshot: &str) -> v1::SandboxAndSnapshot {
        v1::SandboxAndSnapshot { sandbox: self.id(), snapshot: snapshot.to_owned() }
    }

    fn is_in_forked_process(&self) -> bool {
        self.owner_pid != std::process::id()
    }
}

#[async_trait]
impl Sandbox for RemoteSandbox {
    fn workdir(&self) -> &str {
        &self.workdir
    }

    fn enforcement(&self) -> &Enforcement {
        &self.enforcement
    }

    fn image_config(&self) -> ImageConfig {
        self.image_config.clone()
    }

    async fn spawn(&self, command: Command) -> Result<Process> {
        process::spawn(&self.session, command, None).await
    }

    async fn run(&self, request: RunRequest<'_>) -> Result<Output> {
        run::run(&self.session, &self.policy, request).await
    }

    async fn read_file(
        &self,
        path: &str,
        options: ReadOptions,
        into: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<u64> {
        files::read(&self.session, path, options, into).await
    }

    async fn write_file(
        &self,
        path: &str,
        options: WriteOptions,
        from: &mut (dyn AsyncRead + Send + Unpin),
    ) -> Result<u64> {
        files::write(&self.session, path, options, from).await
    }

    async fn list(&self, path: &str, recursive: bool) -> Result<Listing> {
        let request = v1::ListFilesRequest { sandbox: self.id(), path: path.to_owned(), recursive };
        Ok(call!(self, list_files, request)?.into())
    }

    async fn stat(&self, path: &str, follow_links: bool) -> Result<FileInfo> {
        let path = path.to_owned();
        let request = v1::StatRequest { sandbox: self.id(), path, no_follow: !follow_links };
        Ok(call!(self, stat, request)?.into())
    }

    async fn remove(&self, path: &str, recursive: bool) -> Result<()> {
        let path = path.to_owned();
        call!(self, remove, v1::RemoveRequest { sandbox: self.id(), path, recursive })
    }

    async fn rename(&self, path: &str, new_path: &str) -> Result<()> {
        let (path, new_path) = (path.to_owned(), new_path.to_owned());
        call!(self, rename, v1::RenameRequest { sandbox: self.id(), path, new_path })
    }

    async fn make_dir(&self, path: &str) -> Result<()> {
        call!(self, make_dir, v1::PathRequest { sandbox: self.id(), path: path.to_owned() })
    }

    async fn edit(&self, path: &str, edit: Edit<'_>) -> Result<usize> {
        let request = v1::EditRequest {
            sandbox: self.id(),
            path: path.to_owned(),
            old: edit.old.to_owned(),
            new: edit.new.to_owned(),
            replace_all: edit.all,
            encoding: edit.encoding.map(str::to_owned),
        };
        Ok(call!(self, edit, request)?.replacements as usize)
    }

    async fn search(&self, query: &Query) -> Result<Matches> {
        let request = v1::SearchRequest {
            sandbox: self.id(),
            pattern: query.pattern.clone(),
            path: Some(query.path.clone()),
            glob: query.glob.clone(),
            ignore_case: query.ignore_case,
            max_matches: Some(query.max_matches as u32),
        };
        Ok(call!(self, search, request)?.into())
    }

    async fn upload(&self, source: &Path, path: &str) -> Result<()> {
        self.transfers.upload(self, source, path).await
    }

    async fn download(&self, path: &str, destination: &Path) -> Result<()> {
        self.download_guarded(path, destination).await?;
        Ok(())
    }

    async fn download_guarded(&self, path: &str, destination: &Path) -> Result<Vec<PathBuf>> {
        self.transfers.download(self, path, destination).await
    }

    /// The server chooses the options, as for any download.
    async fn pack(
        &self,
        path: &str,
        _: PackOptions,
        into: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()> {
        files::pack(&self.session, path, into).await
    }

    async fn unpack(&self, path: &str, from: &mut (dyn AsyncRead + Send + Unpin)) -> Result<()> {
        files::unpack(&self.session, path, from).await
    }

    async fn pause(&self) -> Result<()> {
        self.with_new_state(call!(self, pause, self.sandbox_id())).await
    }

    async fn resume(&self) -> Result<()> {
        self.with_new_state(call!(self, resume, self.sandbox_id())).await
    }

    fn is_paused(&self) -> bool {
        self.session.is_paused()
    }

    async fn usage(&self) -> Result<Usage> {
        Ok(call!(self, get_usage, self.sandbox_id())?.into())
    }

    fn has_ended(&self) -> bool {
        self.is_in_forked_process() || self.session.end_reason().is_some()
    }

    fn loopback(&self) -> Option<Arc<dyn Loopback>> {
        Some(Arc::new(Tunnels(Arc::clone(&self.session))))
    }

    async fn close(&self) -> Result<()> {
        if self.is_in_forked_process() {
            return Ok(());
        }
        close(&self.session).await
    }
}

/// Closes a sandbox, unless it has ended or has been let go of.
async fn close(session: &Session) -> Result<()> {
    let result = call!(session, close, v1::SandboxId { sandbox: session.id.clone() });
    if result.is_ok() {
        session.end(Error::SandboxClosed);
    }
    if session.end_reason().is_some() { Ok(()) } else { result }
}

impl Drop for RemoteSandbox {
    fn drop(&mut self) {
        if self.is_in_forked_process() {
            return;
        }
        let session = Arc::clone(&self.session);
        let closes_on_drop = self.closes_on_drop();
        self.runtime.spawn(async move {
            // If this fails, the server's idle timeout closes the sandbox.
            if closes_on_drop {
                let _ = close(&session).await;
            }
            session.end(Error::SandboxClosed);
        });
    }
}

impl fmt::Debug for RemoteSandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteSandbox").field("id", &self.session.id).finish_non_exhaustive()
    }
}
