//! Wakes an asyncio loop through a file descriptor, so that cagekit's threads never need the GIL.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use cagekit_core::sync::lock;
use pyo3::prelude::*;

/// A file descriptor that is readable while some task has an event. Each waiting task is known by a
/// token that Python chose.
#[pyclass(frozen, module = "cagekit._native")]
pub(crate) struct WakeupFd(Arc<Shared>);

struct Shared {
    reader: UnixStream,
    writer: UnixStream,
    /// The socket holds one byte exactly when this list is not empty.
    ready_tokens: Mutex<Vec<u64>>,
}

struct TokenWaker {
    shared: Arc<Shared>,
    token: u64,
}

impl Wake for TokenWaker {
    fn wake(self: Arc<Self>) {
        let mut ready_tokens = lock(&self.shared.ready_tokens);
        if ready_tokens.is_empty() {
            let _ = (&self.shared.writer).write(&[0]);
        }
        ready_tokens.push(self.token);
    }
}

impl WakeupFd {
    /// Returns a waker that reports `token` as ready.
    pub(crate) fn waker(&self, token: u64) -> Waker {
        Arc::new(TokenWaker { shared: Arc::clone(&self.0), token }).into()
    }
}

#[pymethods]
impl WakeupFd {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        Ok(Self(Arc::new(Shared { reader, writer, ready_tokens: Mutex::default() })))
    }

    fn fileno(&self) -> RawFd {
        self.0.reader.as_raw_fd()
    }

    /// Removes and returns the tokens of the tasks that have an event.
    fn take_ready(&self) -> Vec<u64> {
        let mut ready_tokens = lock(&self.0.ready_tokens);
        let _ = (&self.0.reader).read(&mut [0]);
        std::mem::take(&mut ready_tokens)
    }
}
