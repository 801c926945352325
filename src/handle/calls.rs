//! The calls behind a handle, which a local and a remote sandbox implement.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use cagekit_core::audit::{Filter, Record};
use cagekit_core::policy::{ResolvedPolicy, WriteBack};
use cagekit_core::tools::{ToolDefinition, ToolResult};
use cagekit_core::{Connection, Error, Listing, Output, Program, Result, Sandbox, Usage};
use cagekit_egress::DenialWatch;
use cagekit_snapshot::{Diff, Snapshot, SnapshotScope, SnapshotStore};
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;

use crate::code::{Cell, CodeOutput, Manager};
use crate::processes::{Job, JobOutput};
use crate::session::Busy;

/// Each method does the work of the public one with its name, which has the documentation.
#[async_trait]
pub(crate) trait HandleCalls: Send + Sync + 'static {
    /// The calls on commands and files, and `close`.
    fn sandbox(&self) -> &Arc<dyn Sandbox>;
    fn backend(&self) -> &str;
    fn policy(&self) -> &ResolvedPolicy;

    async fn run_cell(&self, cell: Cell<'_>) -> Result<CodeOutput>;
    async fn close_context(&self, name: &str) -> Result<()>;
    async fn install(&self, packages: Vec<String>, manager: Manager) -> Result<Output>;
    fn tool_definitions(&self) -> Vec<ToolDefinition>;
    async fn call_tool(&self, name: &str, arguments: Value) -> Result<ToolResult>;

    async fn start_process(&self, program: Program) -> Result<Job>;
    async fn list_processes(&self) -> Result<Vec<Job>>;
    async fn read_process(&self, id: u32, wait: Duration) -> Result<JobOutput>;
    async fn kill_process(&self, id: u32) -> Result<Job>;

    fn watch_denials(&self) -> DenialWatch;
    async fn forward(&self, port: u16) -> Result<SocketAddr>;
    async fn port_url(&self, port: u16) -> Result<String>;
    async fn open_port(&self, port: u16) -> Result<()>;
    async fn connect_to_port(&self, port: u16) -> Result<Connection>;

    fn snapshot_store(&self) -> Result<SnapshotStore>;
    async fn snapshot(&self, scope: SnapshotScope) -> Result<Snapshot>;
    async fn restore(&self, snapshot: &Snapshot) -> Result<()>;
    async fn diff(&self, snapshot: &Snapshot) -> Result<Diff>;
    async fn fork(&self, scope: SnapshotScope) -> Result<Arc<dyn HandleCalls>>;

    async fn pause(&self) -> Result<()>;
    async fn resume(&self) -> Result<()>;
    async fn usage(&self) -> Result<Usage>;
    async fn audit_records(&self, filter: Filter) -> Result<Vec<Record>>;

    fn is_closed(&self) -> bool;
    async fn close_after(&self, delay: Duration) -> Result<()>;
    fn closes_at(&self) -> Option<SystemTime>;
    fn keep_busy(&self) -> Busy;
    fn detach(&self) -> Result<()>;
    fn closes_on_drop(&self) -> bool;

    // The rest mean something only for a local sandbox.

    fn hand_over(&self, _pool_permit: Option<OwnedSemaphorePermit>) {}

    fn take_git_write_backs(&self) -> Vec<WriteBack> {
        Vec::new()
    }

    async fn list_again(&self, _path: &str, _recursive: bool) -> Result<Listing> {
        Err(Error::unsupported("watches"))
    }
}
