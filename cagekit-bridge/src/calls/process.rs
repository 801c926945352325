//! A spawned process, which several threads may use at once.

use std::sync::Arc;

use cagekit::{Error, FileError, InputStream, OutputStream, Process, SandboxHandle};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;

use super::{Work, unknown, work};
use crate::arguments::{Arguments, Content};
use crate::{Data, Result, runtime};

const PIECE_BYTES: usize = 128 * 1024;

#[derive(Clone)]
pub(crate) struct Running(Arc<Parts>);

struct Parts {
    stdin: Mutex<Option<InputStream>>,
    stdout: Mutex<Option<OutputStream>>,
    stderr: Mutex<Option<OutputStream>>,
    process: Process,
    _sandbox: Option<SandboxHandle>,
}

impl Running {
    pub(super) fn new(mut process: Process, sandbox: Option<SandboxHandle>) -> Self {
        Self(Arc::new(Parts {
            stdin: process.stdin.take().into(),
            stdout: process.stdout.take().into(),
            stderr: process.stderr.take().into(),
            process,
            _sandbox: sandbox,
        }))
    }

    pub(super) fn pid(&self) -> u32 {
        self.0.process.pid
    }

    pub(crate) fn kill(&self) {
        self.0.process.kill();
    }

    /// The calls that never wait.
    pub(super) fn steer(&self, name: &str, given: &mut Arguments) -> Result<Data> {
        let process = &self.0.process;
        match name {
            "has_exited" => return Ok(process.has_exited().into()),
            "kill" => process.kill(),
            "signal" => process.signal(given.required::<u16>("signal")?.into())?,
            "resize" => process.resize(given.required("columns")?, given.required("rows")?),
            "discard" => {
                let (it, is_stderr) = (self.clone(), given.flag("is_stderr")?);
                runtime::get()?.spawn(async move { *it.output(is_stderr).lock().await = None });
            }
            _ => return Err(unknown(name)),
        }
        Ok(().into())
    }

    fn output(&self, is_stderr: bool) -> &Mutex<Option<OutputStream>> {
        if is_stderr { &self.0.stderr } else { &self.0.stdout }
    }

    /// It is empty at the end.
    async fn read(self, is_stderr: bool) -> cagekit::Result<Vec<u8>> {
        let mut piece = Vec::with_capacity(PIECE_BYTES);
        if let Some(stream) = &mut *self.output(is_stderr).lock().await {
            stream.read_buf(&mut piece).await.map_err(from_stream)?;
        }
        piece.shrink_to_fit();
        Ok(piece)
    }

    async fn write(self, bytes: Vec<u8>) -> cagekit::Result<()> {
        let mut stdin = self.0.stdin.lock().await;
        stdin.as_mut().ok_or_else(closed)?.write_all(&bytes).await.map_err(from_stream)
    }
}

pub(super) fn prepare(name: &str, it: Running, given: &mut Arguments) -> Result<Work> {
    match name {
        "read" => work(it.read(given.flag("is_stderr")?)),
        "write" => work(it.write(given.required::<Content>("data")?.0)),
        "wait" => work(async move { it.0.process.wait().await }),
        "close_stdin" => work(async move {
            *it.0.stdin.lock().await = None;
            Ok::<_, Error>(())
        }),
        _ => Err(unknown(name)),
    }
}

fn closed() -> Error {
    FileError::from_errno(FileError::BROKEN_PIPE, "stdin").into()
}

fn from_stream(error: std::io::Error) -> Error {
    error.downcast().unwrap_or_else(|_| closed())
}
