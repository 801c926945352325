//! Trying again while another process holds a log's lock.

use std::fs::TryLockError;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::text::shown;
use crate::{Error, Result};

const PATIENCE: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
/// Short, because the lock has no queue: a waiter that rarely looks would starve.
const LONGEST_PAUSE: Duration = Duration::from_millis(4);

/// The result of one try, which never waits for a lock.
pub(super) type Attempt<T> = Result<T, Failure>;

pub(super) enum Failure {
    /// Another process holds the lock, and nothing was changed.
    Busy,
    /// The system or SQLite failed.
    Storage(String),
    Refused(Error),
}

impl Failure {
    pub(super) fn about(self, path: &Path) -> Error {
        match self {
            Self::Busy => Error::audit_failed(
                format!("{} stayed locked for {} s", shown(path), PATIENCE.as_secs()),
                "end or resume the process that holds its lock",
            ),
            Self::Storage(why) => Error::audit_failed(
                format!("cannot use {} ({why})", shown(path)),
                "check the path, its permissions and the free space on its disk",
            ),
            Self::Refused(error) => error,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Storage(error.to_string())
    }
}

impl From<TryLockError> for Failure {
    fn from(error: TryLockError) -> Self {
        match error {
            TryLockError::WouldBlock => Self::Busy,
            TryLockError::Error(error) => error.into(),
        }
    }
}

/// Repeats `attempt` while the log is busy. The first try is made on the first poll.
pub(super) async fn retry<T>(path: &Path, mut attempt: impl FnMut() -> Attempt<T>) -> Result<T> {
    if tokio::runtime::Handle::try_current().is_err() {
        return retry_blocking(path, attempt);
    }
    let start = tokio::time::Instant::now();
    loop {
        match attempt() {
            Err(Failure::Busy) if start.elapsed() < PATIENCE => {}
            done => return done.map_err(|failure| failure.about(path)),
        }
        tokio::time::sleep(pause(start.elapsed())).await;
    }
}

/// Repeats `attempt` while the log is busy, and puts the thread to sleep in between.
pub(super) fn retry_blocking<T>(path: &Path, mut attempt: impl FnMut() -> Attempt<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(Failure::Busy) if start.elapsed() < PATIENCE => {}
            done => return done.map_err(|failure| failure.about(path)),
        }
        thread::sleep(pause(start.elapsed()));
    }
}

fn pause(waited: Duration) -> Duration {
    (waited / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}
