//! A deadline that closes a sandbox, or pauses it instead.
//!
//! The deadline does not end a paused sandbox. The profile's `lifetime` and `idle_timeout` still do.

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use cagekit::{Error, Result, SandboxHandle};
use cagekit_core::sync::lock;

/// A pause moves the library's deadline as far off as it can be.
const MAX_DELAY: Duration = Duration::from_secs(365 * 24 * 60 * 60);
/// A sandbox that a request has woken runs for at least this long.
const MIN_TIME_AFTER_WAKING: Duration = Duration::from_secs(300);

/// What the deadline does.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum OnTimeout {
    #[default]
    Close,
    Pause,
    /// Pause the sandbox, and let the next request into it resume it.
    PauseUntilUsed,
}

pub(crate) struct Timeout {
    sandbox: SandboxHandle,
    state: Mutex<State>,
    /// Held while the sandbox is paused or resumed, so that each change sees the result of the last.
    change_lock: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    action: OnTimeout,
    latest_delay: Duration,
    pauses_at: Option<SystemTime>,
}

impl Timeout {
    pub(super) fn new(sandbox: SandboxHandle) -> Self {
        Self { sandbox, state: Mutex::default(), change_lock: tokio::sync::Mutex::default() }
    }

    pub(crate) fn action(&self) -> OnTimeout {
        lock(&self.state).action
    }

    /// Sets the first deadline, and what every deadline does.
    pub(crate) async fn start(&self, action: OnTimeout, delay: Duration) -> Result<()> {
        lock(&self.state).action = action;
        self.set(delay).await
    }

    /// Replaces the deadline.
    pub(crate) async fn set(&self, delay: Duration) -> Result<()> {
        let _busy = self.sandbox.keep_busy();
        if self.action() == OnTimeout::Close {
            return self.sandbox.close_after(delay).await;
        }
        let mut state = lock(&self.state);
        state.latest_delay = delay;
        state.pauses_at = SystemTime::now().checked_add(delay);
        Ok(())
    }

    /// When the sandbox will be paused or closed.
    pub(crate) fn ends_at(&self) -> Option<SystemTime> {
        [lock(&self.state).pauses_at, self.sandbox.closes_at()].into_iter().flatten().min()
    }

    /// Pauses the sandbox. Fails with `SandboxPaused` if it is paused already.
    pub(crate) async fn pause(&self) -> Result<()> {
        let _change = self.change_lock.lock().await;
        if self.sandbox.is_paused() {
            return Err(Error::SandboxPaused);
        }
        self.sandbox.pause().await?;
        lock(&self.state).pauses_at = None;
        self.sandbox.close_after(MAX_DELAY).await
    }

    /// Resumes the sandbox if it is paused, and lets it run for at least `delay`.
    pub(crate) async fn resume_or_extend(&self, delay: Duration) -> Result<()> {
        let _busy = self.sandbox.keep_busy();
        let _change = self.change_lock.lock().await;
        if self.sandbox.is_paused() {
            self.set(delay).await?;
            self.sandbox.resume().await?;
        } else if self.ends_at().is_some_and(|end| end < SystemTime::now() + delay) {
            self.set(delay).await?;
        }
        Ok(())
    }

    /// Resumes a paused sandbox that is to wake when it is used.
    pub(crate) async fn wake_for_use(&self) -> Result<()> {
        if self.action() != OnTimeout::PauseUntilUsed || !self.sandbox.is_paused() {
            return Ok(());
        }
        let delay = lock(&self.state).latest_delay.max(MIN_TIME_AFTER_WAKING);
        self.resume_or_extend(delay).await
    }

    /// Whether the time to pause has come. Each deadline gives `true` once.
    pub(super) fn take_due_pause(&self) -> bool {
        lock(&self.state).pauses_at.take_if(|time| *time <= SystemTime::now()).is_some()
    }
}
