//! Reads and writes this process's standard streams.
//!
//! The standard streams may be regular files, and their flags are shared with the calling shell. So
//! they are never made non-blocking: each read and write runs on a blocking thread instead.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use cagekit::{Error, OutputStream, Result};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::stdio;
use tokio::io::AsyncReadExt;
use tokio::task::spawn_blocking;

use super::terminal::{self, FOREGROUND_POLL_INTERVAL};
use crate::host::host_error;

const CHUNK_BYTES: usize = 256 * 1024;

/// This process's standard input.
pub(crate) struct StandardInput {
    buffer: Vec<u8>,
    own_terminal: Option<Arc<OwnedFd>>,
}

impl StandardInput {
    pub(crate) fn new() -> Self {
        let own_terminal = terminal::open_without_blocking().map(Arc::new);
        Self { buffer: vec![0; CHUNK_BYTES], own_terminal }
    }

    /// Returns the next chunk, or `None` once the input has ended or failed.
    pub(crate) async fn read(&mut self) -> Option<&[u8]> {
        loop {
            // A background job may not read its terminal.
            while terminal::is_background_job() {
                tokio::time::sleep(FOREGROUND_POLL_INTERVAL).await;
            }

            let own_terminal = self.own_terminal.clone();
            let mut buffer = std::mem::take(&mut self.buffer);
            let read_task = spawn_blocking(move || {
                let stdin = own_terminal.as_deref().map_or(stdio::stdin(), AsFd::as_fd);
                let result =
                    retry_io(stdin, PollFlags::IN, || rustix::io::read(stdin, &mut buffer[..]));
                (result, buffer)
            });
            let (result, filled) = read_task.await.ok()?;
            self.buffer = filled;

            match result {
                Ok(count @ 1..) => return Some(&self.buffer[..count]),
                // The job was moved to the background during the read.
                Err(Errno::IO) if terminal::has_job_control() => {
                    tokio::time::sleep(FOREGROUND_POLL_INTERVAL).await;
                }
                Ok(0) | Err(_) => return None,
            }
        }
    }
}

/// Reads the next chunk of a command's output into an empty buffer. Returns false at the end.
pub(crate) async fn read_output(source: &mut OutputStream, buffer: &mut Vec<u8>) -> Result<bool> {
    buffer.reserve(CHUNK_BYTES);
    // A stream's `io::Error` wraps the error that ended the sandbox or the connection.
    let count = source.read_buf(buffer).await.map_err(|error| {
        error.downcast::<Error>().unwrap_or_else(host_error("reading the command's output"))
    })?;
    Ok(count > 0)
}

/// Writes a whole buffer to standard output or standard error, and returns the buffer emptied.
pub(crate) async fn write_output(
    destination: BorrowedFd<'static>,
    mut buffer: Vec<u8>,
) -> rustix::io::Result<Vec<u8>> {
    let write_task = spawn_blocking(move || {
        write_all(destination, &buffer)?;
        buffer.clear();
        Ok(buffer)
    });
    write_task.await.unwrap_or(Err(Errno::IO))
}

fn write_all(fd: BorrowedFd<'_>, mut bytes: &[u8]) -> rustix::io::Result<()> {
    while !bytes.is_empty() {
        let written = retry_io(fd, PollFlags::OUT, || rustix::io::write(fd, bytes))?;
        bytes = &bytes[written..];
    }
    Ok(())
}

/// Runs a read or a write, and waits as if `fd` were blocking. Another program may have made even a
/// standard stream non-blocking. Also retries after `EINTR`.
fn retry_io(
    fd: BorrowedFd<'_>,
    wait_for: PollFlags,
    mut operation: impl FnMut() -> rustix::io::Result<usize>,
) -> rustix::io::Result<usize> {
    loop {
        match operation() {
            Err(Errno::AGAIN) => {
                let _ = rustix::event::poll(&mut [PollFd::new(&fd, wait_for)], None);
            }
            Err(Errno::INTR) => {}
            result => return result,
        }
    }
}
