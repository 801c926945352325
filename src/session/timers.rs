//! The timers that close a sandbox: its `lifetime`, its `idle_timeout`, and `close_after`.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::sync::lock;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

/// Tracks whether a sandbox is in use, for the idle timer.
pub(crate) struct Activity {
    state: Mutex<ActivityState>,
}

#[derive(Clone, Copy)]
struct ActivityState {
    /// How many [`Busy`] guards exist. Each call that is under way holds one.
    busy_count: usize,
    last_busy: Instant,
}

impl Activity {
    pub(crate) fn new() -> Arc<Self> {
        let state = ActivityState { busy_count: 0, last_busy: Instant::now() };
        Arc::new(Self { state: Mutex::new(state) })
    }

    pub(crate) fn keep_busy(self: &Arc<Self>) -> Busy {
        lock(&self.state).busy_count += 1;
        Busy { activity: Some(Arc::clone(self)), _remote: None }
    }

    async fn wait_until_idle_for(self: Arc<Self>, timeout: Duration) {
        sleep(timeout).await;
        loop {
            let state = *lock(&self.state);
            if state.busy_count > 0 {
                sleep(timeout).await;
            } else if state.last_busy.elapsed() < timeout {
                sleep_until(state.last_busy + timeout).await;
            } else {
                return;
            }
        }
    }
}

/// A guard that keeps a sandbox from counting as idle until it is dropped.
///
/// [`SandboxHandle::keep_busy`](crate::SandboxHandle::keep_busy) makes one, and has an example.
#[must_use = "the sandbox may be idle as soon as this is dropped"]
pub struct Busy {
    activity: Option<Arc<Activity>>,
    /// The client's guard, if the sandbox is on a server.
    _remote: Option<AssertUnwindSafe<Box<dyn Send + Sync>>>,
}

#[cfg(feature = "remote")]
impl Busy {
    pub(crate) fn of_remote(guard: impl Send + Sync + 'static) -> Self {
        Self { activity: None, _remote: Some(AssertUnwindSafe(Box::new(guard))) }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let Some(activity) = &self.activity else { return };
        let mut state = lock(&activity.state);
        state.busy_count -= 1;
        state.last_busy = Instant::now();
    }
}

impl fmt::Debug for Busy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Busy").finish_non_exhaustive()
    }
}

/// Closes the sandbox. The argument is the reason that the audit log gives.
type OnExpiry = Arc<dyn Fn(&'static str) + Send + Sync>;

/// The running timers of one sandbox. Dropping this value stops them.
pub(crate) struct Timers {
    tasks: JoinSet<()>,
    on_expiry: OnExpiry,
    end_of_lifetime: Option<SystemTime>,
    deadline: Option<Deadline>,
}

/// The timer that the latest `close_after` set.
struct Deadline {
    time: SystemTime,
    task: AbortHandle,
}

impl Timers {
    /// Starts the timers that the policy asks for.
    pub(crate) fn start(
        policy: &ResolvedPolicy,
        activity: &Arc<Activity>,
        on_expiry: impl Fn(&'static str) + Send + Sync + 'static,
    ) -> Self {
        let mut timers = Self {
            tasks: JoinSet::new(),
            on_expiry: Arc::new(on_expiry),
            end_of_lifetime: None,
            deadline: None,
        };
        if let Some(lifetime) = policy.lifetime {
            timers.end_of_lifetime = Some(SystemTime::now() + lifetime.duration());
            timers.expire_after(sleep(lifetime.duration()), "lifetime");
        }
        if let Some(timeout) = policy.idle_timeout {
            let idle = Arc::clone(activity).wait_until_idle_for(timeout.duration());
            timers.expire_after(idle, "idle_timeout");
        }
        timers
    }

    /// Sets the deadline to `delay` from now, and cancels the previous one.
    pub(crate) fn set_deadline(&mut self, delay: Duration) {
        // The tasks of cancelled deadlines stay in the set until they are joined.
        while self.tasks.try_join_next().is_some() {}

        let task = self.expire_after(sleep(delay), "deadline");
        let deadline = Deadline { time: SystemTime::now() + delay, task };
        if let Some(previous) = self.deadline.replace(deadline) {
            previous.task.abort();
        }
    }

    /// The earlier of the deadline and the end of the lifetime.
    pub(crate) fn closes_at(&self) -> Option<SystemTime> {
        let deadline = self.deadline.as_ref().map(|deadline| deadline.time);
        [deadline, self.end_of_lifetime].into_iter().flatten().min()
    }

    fn expire_after(
        &mut self,
        wait: impl Future<Output = ()> + Send + 'static,
        reason: &'static str,
    ) -> AbortHandle {
        let on_expiry = Arc::clone(&self.on_expiry);
        self.tasks.spawn(async move {
            wait.await;
            on_expiry(reason);
        })
    }
}
