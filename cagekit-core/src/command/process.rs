//! A process that runs on its own.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use crate::{Error, Exit, FileError, Result};

/// A process's standard input. Dropping it closes it.
pub type InputStream = Box<dyn AsyncWrite + Send + Sync + Unpin>;

/// A process's standard output or error. Once it is dropped, what the process prints is discarded.
pub type OutputStream = Box<dyn AsyncRead + Send + Sync + Unpin>;

/// Waits for and signals one process. A backend implements it.
#[async_trait]
pub trait ProcessControl: Send + Sync + 'static {
    /// Waits for the process to end. Any number of callers may wait, any number of times.
    async fn wait(&self) -> Result<Exit>;

    /// Sends a signal, by its Linux number, to the process's group.
    fn signal(&self, signal: i32);

    /// Kills the process and everything that it started.
    fn kill(&self);

    /// Changes the size of its terminal, if it has one.
    fn resize(&self, _columns: u16, _rows: u16) {}

    /// Whether it is known to have ended.
    fn has_exited(&self) -> bool {
        false
    }

    /// Whether the backend kills it at its [timeout](crate::Command::timeout), and says so in the exit.
    fn keeps_time(&self) -> bool {
        false
    }

    /// Has the sandbox send it SIGINT after this long, unless it has printed a mark on standard error
    /// by then. Returns whether the backend can.
    #[doc(hidden)]
    fn set_alarm(&self, _after: Duration, _unless_printed: &[u8]) -> bool {
        false
    }

    /// Whether the last alarm has interrupted it.
    #[doc(hidden)]
    fn has_alarm_rung(&self) -> bool {
        false
    }
}

/// A running process.
///
/// As with a pipe, a process whose output is not read pauses once a buffer is full. Dropping this
/// leaves the process running until the sandbox closes.
#[non_exhaustive]
pub struct Process {
    /// Its id inside the sandbox, or 0 if its program could not be run.
    pub pid: u32,
    /// Its standard input. Take it to write from another task.
    pub stdin: Option<InputStream>,
    /// Its standard output. Take it to read.
    pub stdout: Option<OutputStream>,
    /// Its standard error. Take it to read.
    pub stderr: Option<OutputStream>,
    control: Arc<dyn ProcessControl>,
}

impl Process {
    /// A process with no streams yet, for a backend to fill in.
    pub fn new(pid: u32, control: Arc<dyn ProcessControl>) -> Self {
        Self { pid, stdin: None, stdout: None, stderr: None, control }
    }

    /// Writes to its standard input.
    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        let closed = || Error::from(FileError::from_errno(FileError::BROKEN_PIPE, "stdin"));
        let written = self.stdin.as_mut().ok_or_else(closed)?.write_all(bytes.as_ref()).await;
        written.map_err(|error| error.downcast().unwrap_or_else(|_| closed()))
    }

    /// Closes its standard input, after what was written. On a terminal, this types Ctrl-D.
    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    /// Sends a signal, by its Linux number, to its process group.
    pub fn signal(&self, signal: i32) -> Result<()> {
        if !(1..=64).contains(&signal) {
            let cure = "give a number from 1 to 64, such as 15 for SIGTERM";
            return Err(Error::invalid_argument(format!("{signal} is not a signal"), cure));
        }
        self.control.signal(signal);
        Ok(())
    }

    /// Kills it and everything that it started.
    pub fn kill(&self) {
        self.control.kill();
    }

    /// Changes the size of its terminal, if it has one.
    pub fn resize(&self, columns: u16, rows: u16) {
        self.control.resize(columns, rows);
    }

    /// Whether it is known to have ended.
    pub fn has_exited(&self) -> bool {
        self.control.has_exited()
    }

    /// Waits for it to end. Its output can still be read afterwards.
    pub async fn wait(&self) -> Result<Exit> {
        self.control.wait().await
    }

    /// A handle with which another task can wait for it or kill it.
    pub fn control(&self) -> Arc<dyn ProcessControl> {
        Arc::clone(&self.control)
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("pid", &self.pid).finish_non_exhaustive()
    }
}
