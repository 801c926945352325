//! The calls of a sandbox that this process has started. Each is admitted before it runs.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use cagekit_core::audit::{Filter, Record};
use cagekit_core::policy::{ResolvedPolicy, WriteBack};
use cagekit_core::sync::lock;
use cagekit_core::tools::{ToolDefinition, ToolResult};
use cagekit_core::{
    Command, Connection, Error, Listing, Output, Program, Result, Sandbox, Spawn, Usage,
};
use cagekit_egress::DenialWatch;
use cagekit_snapshot::{Diff, Snapshot, SnapshotScope, SnapshotStore};
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;

use super::calls::HandleCalls;
use crate::code::{Cell, CodeOutput, Manager};
use crate::processes::{ForwardedPorts, Job, JobKind, JobOutput, loopback_for};
use crate::session::{Admission, Busy, Caller, CheckedSandbox, Session};
use crate::start::RunningSandbox;

pub(crate) struct LocalHandle {
    forwarded_ports: ForwardedPorts,
    /// The ports that have been admitted without a listener.
    open_ports: Mutex<BTreeSet<u16>>,
    running: RunningSandbox,
}

impl LocalHandle {
    pub(crate) fn new(running: RunningSandbox) -> Self {
        Self { forwarded_ports: ForwardedPorts::default(), open_ports: Mutex::default(), running }
    }

    fn session(&self) -> &Arc<Session> {
        &self.running.session
    }

    fn admission(&self) -> &Admission {
        &self.session().admission
    }
}

#[async_trait]
impl HandleCalls for LocalHandle {
    fn sandbox(&self) -> &Arc<dyn Sandbox> {
        &self.running.checked
    }

    fn backend(&self) -> &str {
        self.running.backend.name()
    }

    fn policy(&self) -> &ResolvedPolicy {
        &self.session().policy
    }

    async fn run_cell(&self, cell: Cell<'_>) -> Result<CodeOutput> {
        let admission = self.admission();
        let verdict = match cell.language.shell_script_in(cell.code) {
            Some(script) => admission.check_command(Caller::Program, &Command::new(script)),
            None => Ok(()),
        };
        let mut arguments = json!({ "code": cell.code, "language": cell.language });
        if let Some(context) = cell.context {
            arguments["context"] = json!(context);
        }
        if !cell.surroundings.env.is_empty() {
            // Only the names are recorded, because the values are often credentials.
            arguments["env"] = cell.surroundings.env.keys().cloned().collect();
        }
        let call = admission.admit(Caller::Program, "run_code", &arguments, verdict).await?;

        let sandbox = CheckedSandbox::tool_context(self.session(), Caller::BuiltIn);
        let result = self.running.interpreters.run(&sandbox, cell).await;
        call.finish(result, CodeOutput::summary).await
    }

    async fn close_context(&self, name: &str) -> Result<()> {
        let close = self.running.interpreters.close(name);
        let arguments = json!({ "context": name });
        self.admission().admit_and_run("code.close_context", arguments, close, |()| json!({})).await
    }

    async fn install(&self, packages: Vec<String>, manager: Manager) -> Result<Output> {
        let arguments = json!({ "packages": packages, "manager": manager });
        let install = async {
            let sandbox = CheckedSandbox::tool_context(self.session(), Caller::BuiltIn);
            sandbox.run(manager.install_command(&packages)?).await
        };
        self.admission().admit_and_run("install", arguments, install, Output::summary).await
    }

    fn tool_definitions(&self) -> Vec<ToolDefinition> {
        self.running.toolbox.definitions()
    }

    async fn call_tool(&self, name: &str, arguments: Value) -> Result<ToolResult> {
        self.running.toolbox.call(self.session(), name, arguments).await
    }

    async fn start_process(&self, program: Program) -> Result<Job> {
        let process = Spawn::new(Arc::clone(self.sandbox()), program.clone()).await?;
        self.running.jobs.add(process, &program, JobKind::Program)
    }

    async fn list_processes(&self) -> Result<Vec<Job>> {
        let list = async { Ok(self.running.jobs.list()) };
        let summarise = |jobs: &Vec<Job>| json!(jobs.len());
        self.admission().admit_and_run("processes.list", json!({}), list, summarise).await
    }

    async fn read_process(&self, id: u32, wait: Duration) -> Result<JobOutput> {
        let read = self.running.jobs.read(id, wait);
        let summarise = |output: &JobOutput| json!(output.job.exit);
        self.admission().admit_and_run("processes.read", json!({ "id": id }), read, summarise).await
    }

    async fn kill_process(&self, id: u32) -> Result<Job> {
        let kill = self.running.jobs.kill(id);
        let summarise = |job: &Job| json!(job.exit);
        self.admission().admit_and_run("processes.kill", json!({ "id": id }), kill, summarise).await
    }

    fn watch_denials(&self) -> DenialWatch {
        self.session().gateway.watch_denials()
    }

    async fn forward(&self, port: u16) -> Result<SocketAddr> {
        let session = self.session();
        let spawn = |listener| session.spawn_until_closed(listener);
        let open = self.forwarded_ports.open(&*session.unchecked, port, spawn);
        let summarise = |address: &SocketAddr| json!({ "address": address });
        self.admission().admit_and_run("forward", json!({ "port": port }), open, summarise).await
    }

    async fn port_url(&self, port: u16) -> Result<String> {
        Ok(format!("http://{}/", self.forward(port).await?))
    }

    async fn open_port(&self, port: u16) -> Result<()> {
        if lock(&self.open_ports).contains(&port) {
            return Ok(());
        }
        let open = async {
            loopback_for(&*self.session().unchecked, port)?;
            lock(&self.open_ports).insert(port);
            Ok(())
        };
        let arguments = json!({ "port": port });
        self.admission().admit_and_run("forward", arguments, open, |()| json!({})).await
    }

    async fn connect_to_port(&self, port: u16) -> Result<Connection> {
        self.open_port(port).await?;
        loopback_for(&*self.session().unchecked, port)?.connect(port).await
    }

    fn snapshot_store(&self) -> Result<SnapshotStore> {
        match &self.policy().snapshot_store {
            Some(folder) => Ok(SnapshotStore::new(folder)),
            None => SnapshotStore::usual(),
        }
    }

    async fn snapshot(&self, scope: SnapshotScope) -> Result<Snapshot> {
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

    async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        let arguments = json!({ "snapshot": snapshot.id });
        let restore = Box::pin(self.running.workspace.restore(snapshot));
        self.admission().admit_and_run("restore", arguments, restore, |()| json!({})).await
    }

    async fn diff(&self, snapshot: &Snapshot) -> Result<Diff> {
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

    async fn fork(&self, scope: SnapshotScope) -> Result<Arc<dyn HandleCalls>> {
        let start_fork = async {
            let fork = Self::new(self.running.fork(scope).await?);
            fork.hand_over(None);
            Ok(fork)
        };
        let summarise = |fork: &Self| json!({ "sandbox": fork.policy().id });
        let arguments = scope_arguments(scope);
        let fork = self.admission().admit_and_run("fork", arguments, start_fork, summarise).await?;
        Ok(Arc::new(fork))
    }

    async fn pause(&self) -> Result<()> {
        let pause = self.session().unchecked.pause();
        self.admission().admit_and_run("pause", json!({}), pause, |()| json!({})).await
    }

    async fn resume(&self) -> Result<()> {
        let resume = self.session().unchecked.resume();
        self.admission().admit_and_run("resume", json!({}), resume, |()| json!({})).await
    }

    async fn usage(&self) -> Result<Usage> {
        if self.admission().is_closed() {
            return Err(Error::SandboxClosed);
        }
        let session = self.session();
        let mut usage = session.unchecked.usage().await?;
        usage.bytes_sent = session.gateway.bytes_sent();
        usage.bytes_received = session.gateway.bytes_received();
        Ok(usage)
    }

    async fn audit_records(&self, filter: Filter) -> Result<Vec<Record>> {
        self.admission().recorder.records(filter).await
    }

    fn is_closed(&self) -> bool {
        self.session().is_closed()
    }

    async fn close_after(&self, delay: Duration) -> Result<()> {
        self.session().close_after(delay)
    }

    fn closes_at(&self) -> Option<SystemTime> {
        self.session().closes_at()
    }

    fn keep_busy(&self) -> Busy {
        self.admission().activity.keep_busy()
    }

    fn detach(&self) -> Result<()> {
        Err(Error::invalid_argument(
            "a local sandbox ends with this process, so it cannot be detached",
            "start it on a server with `connect`, or keep its files with `snapshot`",
        ))
    }

    fn closes_on_drop(&self) -> bool {
        true
    }

    fn hand_over(&self, pool_permit: Option<OwnedSemaphorePermit>) {
        self.session().hand_over(pool_permit);
    }

    fn take_git_write_backs(&self) -> Vec<WriteBack> {
        self.session().git.private.take_write_backs()
    }

    async fn list_again(&self, path: &str, recursive: bool) -> Result<Listing> {
        self.session().unchecked.list(path, recursive).await
    }
}

/// The arguments that the approver and the audit log see. The default scope has none.
fn scope_arguments(scope: SnapshotScope) -> Value {
    if scope == SnapshotScope::Workspace { json!({}) } else { json!({ "scope": scope.as_str() }) }
}
