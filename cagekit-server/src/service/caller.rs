//! The tenant that made a request, and the memory that the request uses.

use std::sync::{Arc, Mutex};

use cagekit_core::sync::lock;
use tokio::sync::OwnedSemaphorePermit;

use super::failure::Result;
use super::tenant::Tenant;

/// The authenticated sender of one request. Clones share the request's reserved memory.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) tenant: Arc<Tenant>,
    reserved_memory: Arc<Mutex<Option<OwnedSemaphorePermit>>>,
}

impl Caller {
    pub(crate) fn new(tenant: Arc<Tenant>) -> Self {
        Self { tenant, reserved_memory: Arc::default() }
    }

    /// Reserves part of the tenant's memory budget. The reservation lasts until the request has
    /// been answered and every clone of this caller has been dropped.
    pub(crate) fn reserve_memory(&self, bytes: usize) -> Result<()> {
        let permit = self.tenant.reserve_memory(bytes)?;
        let mut reserved = lock(&self.reserved_memory);
        match &mut *reserved {
            Some(earlier) => earlier.merge(permit),
            None => *reserved = Some(permit),
        }
        Ok(())
    }
}
