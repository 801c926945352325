//! Closes a sandbox after its `lifetime` or its `idle_timeout`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::lock;
use crate::session::Session;

/// How many calls are under way, and when the last one ended.
pub(crate) struct Activity(Mutex<(usize, Instant)>);

/// A call under way.
pub(crate) struct Busy(Arc<Activity>);

impl Activity {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new((0, Instant::now()))))
    }

    pub(crate) fn begin(self: &Arc<Self>) -> Busy {
        lock(&self.0).0 += 1;
        Busy(Arc::clone(self))
    }

    async fn until_idle_for(&self, time: Duration) {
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

/// The clocks run until the set is dropped. They do not keep the sandbox open.
pub(crate) fn start(session: &Arc<Session>) -> JoinSet<()> {
    let mut clocks = JoinSet::new();
    let close = |reason| {
        let session = Arc::downgrade(session);
        // In a task of its own, since closing stops the clocks.
        move || {
            session
                .upgrade()
                .map(|session| tokio::spawn(async move { session.close(reason).await }))
        }
    };
    if let Some(lifetime) = session.policy.lifetime {
        let (over, close) = (sleep(lifetime.duration()), close("lifetime"));
        clocks.spawn(async move {
            over.await;
            close();
        });
    }
    if let Some(timeout) = session.policy.idle_timeout {
        let (activity, close) = (Arc::clone(&session.activity), close("idle_timeout"));
        clocks.spawn(async move {
            activity.until_idle_for(timeout.duration()).await;
            close();
        });
    }
    clocks
}
