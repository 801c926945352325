//! Retries an operation while another process holds a log's lock.

use std::fs::TryLockError;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::text::shown;
use crate::{Error, Result};

/// How long to wait for the lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_RETRY_DELAY: Duration = Duration::from_micros(100);
/// The longest delay between attempts. It is short because the lock has no queue, so a waiter that
/// rarely tried would starve.
const MAX_RETRY_DELAY: Duration = Duration::from_millis(4);

/// The result of one attempt, which never waits for a lock.
pub(super) type Attempt<T> = Result<T, Failure>;

/// Why an attempt failed.
pub(super) enum Failure {
    /// Another process holds the lock, and nothing was changed.
    Busy,
    /// The operating system or SQLite failed, with this message.
    Storage(String),
    /// The operation was refused, with an error that is ready for the caller.
    Refused(Error),
}

impl Failure {
    /// Converts to an [`Error`] about the log at `path`.
    pub(super) fn into_error(self, path: &Path) -> Error {
        match self {
            Self::Busy => Error::audit_failed(
                format!("{} stayed locked for {} s", shown(path), LOCK_TIMEOUT.as_secs()),
                "end or resume the process that holds its lock",
            ),
            Self::Storage(reason) => Error::audit_failed(
                format!("cannot use {} ({reason})", shown(path)),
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

/// Repeats `attempt` while the log is busy. The first attempt is made on the first poll. Without a
/// tokio runtime, the waits block the thread.
pub(super) async fn retry<T>(path: &Path, mut attempt: impl FnMut() -> Attempt<T>) -> Result<T> {
    if tokio::runtime::Handle::try_current().is_err() {
        return retry_blocking(path, attempt);
    }
    let start = tokio::time::Instant::now();
    loop {
        match attempt() {
            Err(Failure::Busy) if start.elapsed() < LOCK_TIMEOUT => {}
            result => return result.map_err(|failure| failure.into_error(path)),
        }
        tokio::time::sleep(retry_delay(start.elapsed())).await;
    }
}

/// Repeats `attempt` while the log is busy, and puts the thread to sleep in between.
pub(super) fn retry_blocking<T>(path: &Path, mut attempt: impl FnMut() -> Attempt<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(Failure::Busy) if start.elapsed() < LOCK_TIMEOUT => {}
            result => return result.map_err(|failure| failure.into_error(path)),
        }
        thread::sleep(retry_delay(start.elapsed()));
    }
}

/// The delay before the next attempt, which grows with the time already waited.
fn retry_delay(waited: Duration) -> Duration {
    (waited / 2).clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY)
}
