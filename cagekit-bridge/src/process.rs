//! A spawned process that several threads can use at once.

use std::sync::Arc;

use cagekit::{Error, FileError, InputStream, OutputStream, Process, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;

use crate::Object;
use crate::object::ObjectValue;

const READ_CHUNK_BYTES: usize = 128 * 1024;

/// One of a process's two output streams.
#[derive(Clone, Copy)]
pub(crate) enum StreamName {
    Stdout,
    Stderr,
}

/// A [`Process`] with a lock for each stream, so that a read does not hold up a write.
#[derive(Clone)]
pub(crate) struct SharedProcess(Arc<Inner>);

impl ObjectValue for SharedProcess {}

struct Inner {
    stdin: Mutex<Option<InputStream>>,
    stdout: Mutex<Option<OutputStream>>,
    stderr: Mutex<Option<OutputStream>>,
    process: Process,
    /// Keeps the sandbox open. A Rust process does not do that, but with a garbage collector the
    /// program cannot tell when its last reference to the sandbox is dropped.
    _sandbox: Option<Object>,
}

impl SharedProcess {
    pub(crate) fn new(mut process: Process, sandbox: Option<Object>) -> Self {
        Self(Arc::new(Inner {
            stdin: Mutex::new(process.stdin.take()),
            stdout: Mutex::new(process.stdout.take()),
            stderr: Mutex::new(process.stderr.take()),
            process,
            _sandbox: sandbox,
        }))
    }

    /// The process without its streams, for signalling it and waiting for it.
    pub(crate) fn control(&self) -> &Process {
        &self.0.process
    }

    fn output(&self, name: StreamName) -> &Mutex<Option<OutputStream>> {
        match name {
            StreamName::Stdout => &self.0.stdout,
            StreamName::Stderr => &self.0.stderr,
        }
    }

    /// Reads the next chunk of output. The chunk is empty at the end of the stream.
    pub(crate) async fn read(self, name: StreamName) -> Result<Vec<u8>> {
        let mut chunk = Vec::with_capacity(READ_CHUNK_BYTES);
        if let Some(stream) = &mut *self.output(name).lock().await {
            stream.read_buf(&mut chunk).await.map_err(from_io_error)?;
        }
        chunk.shrink_to_fit();
        Ok(chunk)
    }

    /// Drops an output stream, so that the process does not pause on output that nobody reads.
    pub(crate) async fn discard(self, name: StreamName) {
        *self.output(name).lock().await = None;
    }

    pub(crate) async fn write(self, bytes: Vec<u8>) -> Result<()> {
        let mut stdin = self.0.stdin.lock().await;
        let stream = stdin.as_mut().ok_or_else(broken_pipe)?;
        stream.write_all(&bytes).await.map_err(from_io_error)
    }

    pub(crate) async fn close_stdin(self) -> Result<()> {
        *self.0.stdin.lock().await = None;
        Ok(())
    }
}

fn broken_pipe() -> Error {
    FileError::from_errno(FileError::BROKEN_PIPE, "stdin").into()
}

/// Recovers the cagekit error that a stream wrapped in an I/O error.
fn from_io_error(error: std::io::Error) -> Error {
    error.downcast().unwrap_or_else(|_| broken_pipe())
}
