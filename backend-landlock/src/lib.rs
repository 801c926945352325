//! The Landlock backend of cagekit: namespaces, Landlock and seccomp, with no daemon and no root.

#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod plan;
mod report;

use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Backend, Result, Sandbox};
use cagekit_link::Options;
use cagekit_stage::Request;

const NAME: &str = "landlock";

/// Starts sandboxes on this machine's own kernel, with a read-only view of its system folders.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Landlock;

impl Landlock {
    /// The backend.
    pub fn new() -> Self {
        Self
    }
}

#[async_trait]
impl Backend for Landlock {
    fn name(&self) -> &str {
        NAME
    }

    async fn start(&self, policy: &ResolvedPolicy) -> Result<Arc<dyn Sandbox>> {
        let mut options = Options::new(NAME, policy)?;
        let launched = Request::new(NAME, policy, plan::root(policy))?.launch().await?;

        options.enforcement = report::enforcement(policy, &launched.applied);
        options.watch_memory = launched.applied.limits.memory.is_err();
        options.limit_processes = launched.applied.limits.processes.is_err();
        options.pin_cores = launched.applied.cores.is_some();
        launched.connect(options).await
    }
}
