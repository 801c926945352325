//! A running sandbox, with what the server knows about it.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use cagekit::SandboxHandle;
use tokio::sync::OwnedSemaphorePermit;

use super::commands::Commands;
use super::contexts::Contexts;
use super::failure::{Failure, Result};
use super::timeout::Timeout;
use super::watches::Watches;
use super::workspace::{WorkspaceCap, WorkspaceLock};

/// The label that names a sandbox's tenant in the audit log.
pub(super) const TENANT_LABEL: &str = "cagekit.tenant";

pub(crate) struct SandboxEntry {
    pub(crate) handle: SandboxHandle,
    pub(crate) profile: String,
    pub(crate) created: SystemTime,
    pub(crate) commands: Arc<Commands>,
    pub(crate) contexts: Contexts,
    pub(crate) watches: Watches,
    pub(crate) timeout: Timeout,
    /// Whether clients get host names for its ports that need no other token.
    pub(crate) has_tokens_in_host_names: AtomicBool,
    /// When E2B's metrics were last read, and the processor time that had been used by then.
    pub(crate) last_cpu_sample: Mutex<Option<(SystemTime, f64)>>,
    pub(super) workspace_cap: Option<Arc<WorkspaceCap>>,
    /// Set once a sweep has spawned a task to remove this sandbox.
    pub(super) is_being_removed: AtomicBool,
    /// Released as soon as the sandbox is gone, even if a request still holds this entry.
    pub(super) reservation: Mutex<Option<Reservation>>,
}

/// What a sandbox holds from before it starts until it has been removed.
pub(super) struct Reservation {
    pub(super) workspace: Option<WorkspaceLock>,
    /// Count the sandbox against the caps on number, disk and memory.
    pub(super) _permits: Vec<OwnedSemaphorePermit>,
}

impl SandboxEntry {
    pub(super) fn new(handle: SandboxHandle, profile: String, reservation: Reservation) -> Self {
        Self {
            timeout: Timeout::new(handle.clone()),
            handle,
            profile,
            created: SystemTime::now(),
            commands: Arc::default(),
            contexts: Contexts::default(),
            watches: Watches::default(),
            has_tokens_in_host_names: AtomicBool::new(false),
            last_cpu_sample: Mutex::default(),
            workspace_cap: reservation.workspace.as_ref().map(|lock| Arc::clone(&lock.cap)),
            is_being_removed: AtomicBool::new(false),
            reservation: Mutex::new(Some(reservation)),
        }
    }

    /// Makes a call that waits for a command, and ends it if the sandbox is paused for overfilling its
    /// workspace. A pause stops the call's timeout too, so its client would wait for ever.
    pub(crate) async fn unless_overfull<T, E: Into<Failure>>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            failure = self.overflow() => Err(failure),
            result = call => result.map_err(Into::into),
        }
    }

    /// Waits until the sandbox is paused for overfilling its workspace, counting from this call.
    pub(crate) fn overflow(&self) -> impl Future<Output = Failure> + use<> {
        let overflow = self.workspace_cap.as_ref().map(|cap| cap.overflow());
        async move {
            match overflow {
                Some(overflow) => overflow.await,
                None => std::future::pending().await,
            }
        }
    }

    /// Returns the sandbox's labels, without the tenant label that the server adds.
    pub(crate) fn labels(&self) -> BTreeMap<String, String> {
        let mut labels = self.handle.policy().labels.clone();
        labels.remove(TENANT_LABEL);
        labels
    }
}
