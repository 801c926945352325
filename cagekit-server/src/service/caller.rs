//! The tenant that made a request, and what the request holds of that tenant's caps.

use std::sync::{Arc, Mutex};

use cagekit_core::sync::lock;
use tokio::sync::OwnedSemaphorePermit;

use super::entry::SandboxEntry;
use super::failure::{Failure, FailureKind, Result};
use super::ports::PortAddress;
use super::signing::Access;
use super::tenant::Tenant;

/// The authenticated sender of one request. Clones share what the request holds.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) tenant: Arc<Tenant>,
    /// Whether the client called the server by a loopback name, and so runs on its machine.
    pub(crate) is_local: bool,
    held: Arc<Mutex<Held>>,
}

#[derive(Default)]
struct Held {
    memory: Option<OwnedSemaphorePermit>,
    stream: Option<OwnedSemaphorePermit>,
}

impl Caller {
    pub(crate) fn new(tenant: Arc<Tenant>, is_local: bool) -> Self {
        Self { tenant, is_local, held: Arc::default() }
    }

    pub(crate) fn sandbox(&self, id: &str) -> Result<Arc<SandboxEntry>> {
        self.tenant.find_sandbox(id)
    }

    /// Reserves part of the tenant's memory budget. The reservation lasts until the request has
    /// been answered and every clone of this caller has been dropped.
    pub(crate) fn reserve_memory(&self, bytes: usize) -> Result<()> {
        let permit = self.tenant.reserve_memory(bytes)?;
        match &mut lock(&self.held).memory {
            Some(earlier) => earlier.merge(permit),
            none => *none = Some(permit),
        }
        Ok(())
    }

    /// Counts a request that shares its connection with others, for as long as a reservation lasts.
    pub(crate) fn count_stream(&self) -> Result<()> {
        let Ok(permit) = Arc::clone(&self.tenant.stream_permits).try_acquire_owned() else {
            let max = self.tenant.limits.max_streams();
            let message = format!("this token may have {max} calls at once; let some finish");
            return Err(Failure::new(FailureKind::Exhausted, "TooManyConnections", message));
        };
        lock(&self.held).stream = Some(permit);
        Ok(())
    }

    pub(crate) fn is_stream(&self) -> bool {
        lock(&self.held).stream.is_some()
    }

    /// Has a port admitted, and says how to reach it.
    pub(crate) async fn open_port(&self, entry: &SandboxEntry, port: u16) -> Result<PortAddress> {
        entry.handle.open_port(port).await?;
        let id = entry.handle.id();
        let token = self.tenant.sign(id, Access::Port(port));
        let shared = &self.tenant.shared;
        let is_reachable = self.is_local || shared.named_port_origin.is_some();
        let url = is_reachable.then(|| shared.port_origin().link(id, port, &token));
        Ok(PortAddress { url, token })
    }
}
