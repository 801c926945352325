//! Wakes an event loop through a descriptor, so that no thread of ours needs the GIL.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use cagekit_core::sync::lock;
use pyo3::prelude::*;

/// Readable while some task has news.
#[pyclass(frozen, module = "cagekit._native")]
pub(crate) struct Bell(Arc<Shared>);

struct Shared {
    reader: UnixStream,
    writer: UnixStream,
    tokens: Mutex<Vec<u64>>,
}

struct Ring(Arc<Shared>, u64);

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        let mut tokens = lock(&self.0.tokens);
        if tokens.is_empty() {
            let _ = (&self.0.writer).write(&[0]);
        }
        tokens.push(self.1);
    }
}

impl Bell {
    pub(crate) fn waker(&self, token: u64) -> Waker {
        Arc::new(Ring(Arc::clone(&self.0), token)).into()
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        Ok(Self(Arc::new(Shared { reader, writer, tokens: Mutex::default() })))
    }

    fn fileno(&self) -> RawFd {
        self.0.reader.as_raw_fd()
    }

    /// The tokens of the tasks that have news.
    fn take(&self) -> Vec<u64> {
        let mut tokens = lock(&self.0.tokens);
        let _ = (&self.0.reader).read(&mut [0]);
        std::mem::take(&mut tokens)
    }
}
