//! Closes a sandbox after its `lifetime`, after its `idle_timeout`, or at a deadline.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use crate::lock;
use crate::session::Session;

/// How many calls are under way, and when the last one ended.
pub(crate) struct Activity(Mutex<(usize, Instant)>);

/// While one exists, its sandbox is not idle.
#[must_use = "the sandbox may be idle as soon as this is dropped"]
pub struct Busy(Arc<Activity>);

impl Activity {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new((0, Instant::now()))))
    }

    pub(crate) fn begin(self: &Arc<Self>) -> Busy {
        lock(&self.0).0 += 1;
        Busy(Arc::clone(self))
    }

    async fn until_idle_for(self: Arc<Self>, time: Duration) {
        sleep(time).await;
        loop {
            let (calls, last_end) = *lock(&self.0);
            match calls {
                0 if last_end.elapsed() >= time => return,
                0 => sleep_until(last_end + time).await,
                _ => sleep(time).await,
            }
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = lock(&self.0.0);
        *activity = (activity.0 - 1, Instant::now());
    }
}

impl fmt::Debug for Busy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Busy").finish_non_exhaustive()
    }
}

/// They run until this is dropped, and do not keep the sandbox open.
pub(crate) struct Clocks {
    running: JoinSet<()>,
    end_of_life: Option<SystemTime>,
    deadline: Option<(SystemTime, AbortHandle)>,
}

impl Clocks {
    pub(crate) fn start(session: &Arc<Session>) -> Self {
        let mut clocks = Self { running: JoinSet::new(), end_of_life: None, deadline: None };
        if let Some(lifetime) = session.policy.lifetime {
            clocks.end_of_life = Some(SystemTime::now() + lifetime.duration());
            clocks.close_when(sleep(lifetime.duration()), session, "lifetime");
        }
        if let Some(timeout) = session.policy.idle_timeout {
            let idle = Arc::clone(&session.activity).until_idle_for(timeout.duration());
            clocks.close_when(idle, session, "idle_timeout");
        }
        clocks
    }

    pub(crate) fn set_deadline(&mut self, session: &Arc<Session>, time: Duration) {
        while self.running.try_join_next().is_some() {}
        let clock = self.close_when(sleep(time), session, "deadline");
        if let Some((_, earlier)) = self.deadline.replace((SystemTime::now() + time, clock)) {
            earlier.abort();
        }
    }

    pub(crate) fn closes_at(&self) -> Option<SystemTime> {
        self.deadline.iter().map(|(time, _)| *time).chain(self.end_of_life).min()
    }

    fn close_when(
        &mut self,
        over: impl Future<Output = ()> + Send + 'static,
        session: &Arc<Session>,
        reason: &'static str,
    ) -> AbortHandle {
        let session = Arc::downgrade(session);
        self.running.spawn(async move {
            over.await;
            // In a task of its own, since closing stops the clocks.
            if let Some(session) = session.upgrade() {
                tokio::spawn(async move { session.close(reason).await });
            }
        })
    }
}
