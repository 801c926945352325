//! The state of an open sandbox, and the steps that close it.

use std::any::Any;
use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use cagekit_core::audit::Event;
use cagekit_core::host::homes::HomeInUse;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::sync::lock;
use cagekit_core::{Error, Result, Sandbox};
use cagekit_egress::Gateway;
use cagekit_snapshot::Layer;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, watch};
use tokio::task::JoinSet;

use super::admission::Admission;
use super::cancel_safe::cancel_safe;
use super::private_git::PrivateGit;
use super::timers::Timers;

/// A backend's sandbox, with everything that checks its calls and ends with it.
pub(crate) struct Session {
    /// The backend's sandbox. Its calls pass no check, so use it only for a call that was admitted.
    pub(crate) unchecked: Arc<dyn Sandbox>,
    pub(crate) policy: Arc<ResolvedPolicy>,
    pub(crate) admission: Admission,
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) git: SandboxGit,
    /// Serialises edits. An edit reads the file and then writes it, so two at once would lose one.
    pub(super) edit_lock: tokio::sync::Mutex<()>,
    /// What must last as long as the sandbox does, such as its backend and its interpreters. A call
    /// that is under way keeps the session alive, even after the last handle has been dropped.
    _keep_alive: Box<dyn Any + Send + Sync>,
    /// This field is last, so that a drop kills the sandbox before it releases the pool's permit.
    shutdown: Shutdown,
}

/// What cagekit has set up for git in a sandbox.
pub(crate) struct SandboxGit {
    /// The variables that point git to the settings that cagekit gives it.
    pub(crate) variables: BTreeMap<String, String>,
    pub(crate) private: PrivateGit,
}

/// What a close has to stop, wait for or release.
#[derive(Default)]
struct Shutdown {
    /// The result of the first close, which every later close returns too.
    result: OnceCell<Result<()>>,
    /// Tasks on the host that serve the sandbox, such as the listeners of forwarded ports.
    tasks: Mutex<JoinSet<()>>,
    /// Each spawned process holds a receiver until its outcome is recorded.
    unrecorded_exits: watch::Sender<()>,
    lease: Mutex<Option<Lease>>,
    home_in_use: Mutex<Option<HomeInUse>>,
    layer: Mutex<Option<Arc<Layer>>>,
}

/// What a session holds from the moment that a user gets it until it closes.
struct Lease {
    timers: Timers,
    /// Counts the sandbox against its pool's `max_concurrent`.
    _pool_permit: Option<OwnedSemaphorePermit>,
}

impl Session {
    pub(crate) fn new(
        unchecked: Arc<dyn Sandbox>,
        policy: Arc<ResolvedPolicy>,
        admission: Admission,
        gateway: Arc<Gateway>,
        git: SandboxGit,
        keep_alive: impl Any + Send + Sync,
    ) -> Arc<Self> {
        Arc::new(Self {
            unchecked,
            policy,
            admission,
            gateway,
            git,
            edit_lock: tokio::sync::Mutex::default(),
            _keep_alive: Box::new(keep_alive),
            shutdown: Shutdown::default(),
        })
    }

    /// Starts the lifetime and idle timers, and keeps `pool_permit` until the sandbox closes.
    pub(crate) fn hand_over(self: &Arc<Self>, pool_permit: Option<OwnedSemaphorePermit>) {
        // The reference is weak, so that the timers do not keep a dropped sandbox open.
        let session = Arc::downgrade(self);
        let on_expiry = move |reason| {
            if let Some(session) = session.upgrade() {
                // The close gets a task of its own, because it aborts the timers' tasks.
                tokio::spawn(async move { session.close(reason).await });
            }
        };
        let timers = Timers::start(&self.policy, &self.admission.activity, on_expiry);
        *lock(&self.shutdown.lease) = Some(Lease { timers, _pool_permit: pool_permit });
    }

    /// Keeps the project's home from being pruned until the sandbox closes.
    pub(crate) fn hold_home(&self, home_in_use: Option<HomeInUse>) {
        *lock(&self.shutdown.home_in_use) = home_in_use;
    }

    /// Keeps the files that the workspace shares until the sandbox closes.
    pub(crate) fn hold_layer(&self, layer: Option<Arc<Layer>>) {
        *lock(&self.shutdown.layer) = layer;
    }

    pub(crate) fn layer(&self) -> Option<Arc<Layer>> {
        lock(&self.shutdown.layer).clone()
    }

    /// Whether the sandbox has been closed, has expired, or is known to be lost.
    pub(crate) fn is_closed(&self) -> bool {
        self.admission.is_closed() || self.unchecked.has_ended()
    }

    pub(crate) fn close_after(&self, delay: Duration) -> Result<()> {
        if self.is_closed() {
            return Err(Error::SandboxClosed);
        }
        let mut lease = lock(&self.shutdown.lease);
        lease.as_mut().ok_or(Error::SandboxClosed)?.timers.set_deadline(delay);
        Ok(())
    }

    pub(crate) fn closes_at(&self) -> Option<SystemTime> {
        if self.admission.is_closed() {
            return None;
        }
        lock(&self.shutdown.lease).as_ref()?.timers.closes_at()
    }

    /// Spawns a task that is aborted when the sandbox closes.
    pub(crate) fn spawn_until_closed(
        &self,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        // The check is made under the lock, so a close either comes first or finds the new task.
        let mut tasks = lock(&self.shutdown.tasks);
        if self.unchecked.has_ended() {
            return Err(Error::SandboxClosed);
        }
        tasks.spawn(task);
        Ok(())
    }

    /// Returns a guard that holds back the `closed` record until it is dropped. With it, the outcome
    /// of a spawned process always comes before that record in the log.
    pub(super) fn delay_closed_record(&self) -> watch::Receiver<()> {
        self.shutdown.unrecorded_exits.subscribe()
    }

    /// Closes the sandbox. `reason` goes in the audit log.
    pub(crate) async fn close(self: &Arc<Self>, reason: &'static str) -> Result<()> {
        if self.admission.recorder.is_in_forked_process() {
            return Ok(());
        }
        self.admission.close();
        let session = Arc::clone(self);
        cancel_safe(async move {
            let result = session.shutdown.result.get_or_init(|| session.shut_down(reason)).await;
            result.clone()
        })
        .await
    }

    async fn shut_down(&self, reason: &str) -> Result<()> {
        self.gateway.stop();
        let git_configs = self.git.private.changed_copies(&*self.unchecked).await;
        let closed = self.unchecked.close().await;
        self.git.private.write_back(git_configs, &self.admission.recorder).await;
        let mut tasks = mem::take(&mut *lock(&self.shutdown.tasks));
        tasks.shutdown().await;

        // Connections and processes record their outcomes first, so that `closed` is the last record.
        self.gateway.stopped().await;
        self.shutdown.unrecorded_exits.closed().await;
        let recorded = self.admission.recorder.record(Event::closed(reason.to_owned())).await;

        let layer = lock(&self.shutdown.layer).take();
        if let Some(layer) = layer {
            // The last user of a deleted snapshot's files removes them, which blocks.
            let _ = tokio::task::spawn_blocking(|| drop(layer)).await;
        }
        *lock(&self.shutdown.home_in_use) = None;
        *lock(&self.shutdown.lease) = None;
        closed?;
        recorded?;
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let recorder = &self.admission.recorder;
        if recorder.is_in_forked_process() {
            // These belong to the parent process, and even closing their file descriptors here could
            // disturb it. Leaking a reference keeps their destructors from running.
            mem::forget(Arc::clone(&self.unchecked));
            mem::forget(Arc::clone(recorder));
            mem::forget(mem::take(&mut self.shutdown));
        } else if !self.shutdown.result.initialized() {
            self.gateway.stop();
            recorder.record_without_waiting(Event::closed("dropped".to_owned()));
        }
    }
}
