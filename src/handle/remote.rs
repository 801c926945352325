//! The calls of a sandbox on a server. Each is one gRPC call, and the server has it admitted.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use cagekit_client::RemoteSandbox;
use cagekit_core::audit::{Filter, Record};
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::tools::{ToolDefinition, ToolResult};
use cagekit_core::{Connection, Error, Output, Program, Result, Sandbox, Usage};
use cagekit_egress::DenialWatch;
use cagekit_proto::{convert, v1};
use cagekit_snapshot::{Diff, Snapshot, SnapshotScope, SnapshotStore};
use serde_json::Value;

use super::calls::HandleCalls;
use crate::code::{Cell, CodeError, CodeOutput, Manager, MimeData, RichResult};
use crate::processes::{ForwardedPorts, Job, JobOutput, loopback_for};
use crate::session::Busy;

pub(crate) struct RemoteHandle {
    remote: Arc<RemoteSandbox>,
    /// The same as `remote`.
    sandbox: Arc<dyn Sandbox>,
    forwarded_ports: ForwardedPorts,
}

impl RemoteHandle {
    pub(crate) fn new(remote: RemoteSandbox) -> Self {
        let remote = Arc::new(remote);
        Self { sandbox: remote.clone(), remote, forwarded_ports: ForwardedPorts::default() }
    }

    fn id(&self) -> String {
        self.policy().id.clone()
    }

    async fn port_address(&self, port: u16) -> Result<v1::PortAddress> {
        let request = v1::PortRequest { sandbox: self.id(), port: port.into() };
        cagekit_client::call!(self.remote, open_port, request)
    }
}

#[async_trait]
impl HandleCalls for RemoteHandle {
    fn sandbox(&self) -> &Arc<dyn Sandbox> {
        &self.sandbox
    }

    fn backend(&self) -> &str {
        self.remote.backend()
    }

    fn policy(&self) -> &ResolvedPolicy {
        self.remote.policy()
    }

    async fn run_cell(&self, cell: Cell<'_>) -> Result<CodeOutput> {
        let request = v1::RunCodeRequest {
            sandbox: self.id(),
            code: cell.code.to_owned(),
            language: Some(cell.language.to_string()),
            context: cell.context.map(str::to_owned),
            timeout: Some(convert::duration_to_proto(cell.timeout)),
            max_output_bytes: Some(cell.max_output),
        };
        code_output(cagekit_client::call!(self.remote, run_code, request)?)
    }

    async fn close_context(&self, name: &str) -> Result<()> {
        let request = v1::CloseContextRequest { sandbox: self.id(), context: name.to_owned() };
        cagekit_client::call!(self.remote, close_context, request)
    }

    async fn install(&self, packages: Vec<String>, manager: Manager) -> Result<Output> {
        let manager = Some(manager.to_string());
        let request = v1::InstallRequest { sandbox: self.id(), packages, manager };
        cagekit_client::call!(self.remote, install, request)?.try_into()
    }

    fn tool_definitions(&self) -> Vec<ToolDefinition> {
        self.remote.tool_definitions().to_vec()
    }

    async fn call_tool(&self, name: &str, arguments: Value) -> Result<ToolResult> {
        // A string is the text of an object, which may be malformed. The server tells the model so.
        let arguments_json = match arguments {
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        };
        let tool = name.to_owned();
        let request = v1::CallToolRequest { sandbox: self.id(), tool, arguments_json };
        cagekit_client::call!(self.remote, call_tool, request)?.try_into()
    }

    async fn start_process(&self, program: Program) -> Result<Job> {
        let program = Some(program.try_into()?);
        let request = v1::StartProcessRequest { sandbox: self.id(), program };
        Ok(job(cagekit_client::call!(self.remote, start_process, request)?))
    }

    async fn list_processes(&self) -> Result<Vec<Job>> {
        let request = v1::SandboxId { sandbox: self.id() };
        let list = cagekit_client::call!(self.remote, list_processes, request)?;
        Ok(list.jobs.into_iter().map(job).collect())
    }

    async fn read_process(&self, id: u32, wait: Duration) -> Result<JobOutput> {
        let wait = Some(convert::duration_to_proto(wait));
        let request = v1::ReadProcessRequest { sandbox: self.id(), id, wait };
        let output = cagekit_client::call!(self.remote, read_process, request)?;
        let job = job(output.job.unwrap_or_default());
        Ok(JobOutput { job, text: output.text, truncated: output.truncated })
    }

    async fn kill_process(&self, id: u32) -> Result<Job> {
        let request = v1::KillProcessRequest { sandbox: self.id(), id };
        Ok(job(cagekit_client::call!(self.remote, kill_process, request)?))
    }

    fn watch_denials(&self) -> DenialWatch {
        self.remote.watch_denials()
    }

    async fn forward(&self, port: u16) -> Result<SocketAddr> {
        self.open_port(port).await?;
        let spawn = |listener| {
            self.remote.spawn_until_closed(listener);
            Ok(())
        };
        self.forwarded_ports.open(&*self.sandbox, port, spawn).await
    }

    async fn port_url(&self, port: u16) -> Result<String> {
        self.port_address(port).await?.url.ok_or_else(|| {
            Error::config(
                "the server has no address for ports that other machines can reach",
                "use `forward`, or have its owner set `--port-origin`",
            )
        })
    }

    async fn open_port(&self, port: u16) -> Result<()> {
        self.port_address(port).await?;
        Ok(())
    }

    async fn connect_to_port(&self, port: u16) -> Result<Connection> {
        loopback_for(&*self.sandbox, port)?.connect(port).await
    }

    async fn snapshot(&self, scope: SnapshotScope) -> Result<Snapshot> {
        self.remote.take_snapshot(scope).await
    }

    async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        self.remote.restore(&snapshot.id).await
    }

    async fn diff(&self, snapshot: &Snapshot) -> Result<Diff> {
        self.remote.diff(&snapshot.id).await
    }

    async fn fork(&self, scope: SnapshotScope) -> Result<Arc<dyn HandleCalls>> {
        Ok(Arc::new(Self::new(self.remote.fork(scope).await?)))
    }

    async fn pause(&self) -> Result<()> {
        self.sandbox.pause().await
    }

    async fn resume(&self) -> Result<()> {
        self.sandbox.resume().await
    }

    async fn usage(&self) -> Result<Usage> {
        self.sandbox.usage().await
    }

    async fn audit_records(&self, filter: Filter) -> Result<Vec<Record>> {
        self.remote.server().audit_records(&self.id(), filter).await
    }

    fn is_closed(&self) -> bool {
        self.sandbox.has_ended()
    }

    async fn close_after(&self, delay: Duration) -> Result<()> {
        self.remote.close_after(delay).await
    }

    fn closes_at(&self) -> Option<SystemTime> {
        self.remote.closes_at()
    }

    fn keep_busy(&self) -> Busy {
        Busy::of_remote(self.remote.keep_busy())
    }

    fn detach(&self) -> Result<()> {
        self.remote.detach();
        Ok(())
    }

    fn closes_on_drop(&self) -> bool {
        self.remote.closes_on_drop()
    }

    fn snapshot_store(&self) -> Result<SnapshotStore> {
        Ok(self.remote.server().snapshot_store())
    }
}

fn job(job: v1::Job) -> Job {
    Job { id: job.id, pid: job.pid, command: job.command, exit: job.exit.as_ref().map(Into::into) }
}

fn code_output(output: v1::CodeOutput) -> Result<CodeOutput> {
    let results = output.results.into_iter().map(rich_result).collect::<Result<Vec<_>>>()?;
    let error = output.error.map(|v1::CodeError { name, message, traceback }| CodeError {
        name,
        message,
        traceback,
    });
    Ok(CodeOutput {
        stdout: output.stdout,
        stderr: output.stderr,
        value: output.value,
        error,
        images: CodeOutput::images_among(&results),
        results,
        truncated: output.truncated,
        has_lost_results: false,
        timed_out: output.timed_out,
        state_lost: output.state_lost,
        limit: convert::limit_from_proto(output.limit.as_deref()),
        denials: output.denials.into_iter().map(Into::into).collect(),
        duration: convert::duration_from_proto(output.duration)?.unwrap_or_default(),
    })
}

fn rich_result(result: v1::RichResult) -> Result<RichResult> {
    let mut forms = RichResult::new();
    for (mime_type, data) in result.forms {
        let data = match data.kind {
            Some(v1::mime_data::Kind::Text(text)) => MimeData::Text(text),
            Some(v1::mime_data::Kind::Image(bytes)) => MimeData::Bytes(bytes),
            Some(v1::mime_data::Kind::Json(text)) => MimeData::Json(convert::parse_json(&text)?),
            // A later server may have another kind of data.
            None => continue,
        };
        forms.insert(mime_type, data);
    }
    Ok(forms)
}
