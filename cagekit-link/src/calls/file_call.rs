//! The steps that all file calls share: moving bytes, waiting with a stall timeout, and turning the
//! guest's answer into a result.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use cagekit_core::{Error, FileError, Result, escape_path};
use cagekit_guest::wire::{Failure, Lane, MAX_CHUNK_BYTES, Outcome, Request};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::mux::connection::Link;
use crate::mux::lanes::{Call, CancelOnDrop, InputWriter};
use crate::mux::stall_timeout::StallTimeout;

/// An upper bound on the length of one path that the guest sends on the stderr lane.
pub(super) const MAX_ERROR_PATH_BYTES: u64 = 8192;

/// The waiting time that each progress report adds. While it removes files, the guest sends one
/// report, which is one byte, for every 256 entries.
const TIME_PER_PROGRESS_REPORT: Duration = Duration::from_secs(2);

/// Further reports add no time, so that a guest cannot use them to keep a call alive for ever.
const MAX_PROGRESS_REPORTS: usize = 1 << 18;

/// One file call in progress. Dropping it cancels the call.
pub(super) struct FileCall<'a> {
    // This field must be dropped before `input`. Dropping `input` ends the input lane, which would
    // tell the guest to keep a half-written file.
    _cancel_guard: CancelOnDrop,
    pub(super) input: Option<InputWriter>,
    pub(super) call: Call,
    /// The path as the caller wrote it, for error messages.
    path: &'a str,
    stall_timeout: StallTimeout,
}

impl<'a> FileCall<'a> {
    /// Starts a call. `make_request` gets the real path that the guest is to open.
    pub(super) async fn open(
        link: &Arc<Link>,
        path: &'a str,
        make_request: impl FnOnce(Vec<u8>) -> Request,
    ) -> Result<Self> {
        let real_path = link.paths.real_path(path)?;
        link.paths.check_grant_exists(path)?;

        let call = Call::open(link, make_request(real_path)).await?;
        Ok(Self {
            _cancel_guard: call.cancel_on_drop(),
            input: None,
            call,
            path,
            stall_timeout: StallTimeout::new(link.stall_timeout),
        })
    }

    pub(super) fn error(&self, errno: i32) -> FileError {
        FileError::from_errno(errno, self.path)
    }

    fn timed_out(&self) -> FileError {
        self.error(FileError::TIMED_OUT)
    }

    /// The error for a failure of the reader or the writer that the caller supplied.
    fn caller_io_error(&self, error: &io::Error) -> Error {
        FileError::of_caller(self.path, error).into()
    }

    /// Copies the output lane to `into`, and returns the number of bytes. Returns `None` if the
    /// lane has more than `max_bytes`.
    pub(super) async fn receive(
        &mut self,
        into: &mut (dyn AsyncWrite + Send + Unpin),
        max_bytes: u64,
    ) -> Result<Option<u64>> {
        let mut lane = self.call.reader(Lane::Output);
        let mut chunk = Vec::with_capacity(MAX_CHUNK_BYTES);
        let mut total = 0_u64;
        loop {
            chunk.clear();
            let read = self.stall_timeout.wait(lane.read_buf(&mut chunk)).await;
            let count = read.ok_or_else(|| self.timed_out())?.map_err(lane_error)?;

            total = total.saturating_add(count as u64);
            if total > max_bytes {
                return Ok(None);
            }
            if count == 0 {
                into.flush().await.map_err(|error| self.caller_io_error(&error))?;
                return Ok(Some(total));
            }
            self.stall_timeout.record_progress(count);
            into.write_all(&chunk).await.map_err(|error| self.caller_io_error(&error))?;
        }
    }

    /// Copies `from` to the input lane, until `from` ends or the guest stops reading. Returns the
    /// number of bytes.
    pub(super) async fn send(&mut self, from: &mut (dyn AsyncRead + Send + Unpin)) -> Result<u64> {
        // The writer is kept in `self`, so that after an error or a cancellation it is dropped only
        // after `_cancel_guard`. A local variable would be dropped first, and end the input lane as
        // if the file were complete.
        self.input = Some(self.call.writer());
        let mut chunk = Vec::with_capacity(MAX_CHUNK_BYTES);
        let mut total = 0;
        loop {
            chunk.clear();
            let count = tokio::select! {
                biased;
                read = from.read_buf(&mut chunk) => {
                    read.map_err(|error| self.caller_io_error(&error))?
                }
                _ = self.call.stream.outcome() => 0,
            };
            if count == 0 {
                break;
            }

            let Some(input) = &mut self.input else { break };
            let written = self.stall_timeout.wait(input.write_all(&chunk)).await;
            let written = written.ok_or_else(|| self.timed_out())?;
            if written.is_err() {
                break;
            }
            self.stall_timeout.record_progress(count);
            total += count as u64;
        }
        self.input = None;
        Ok(total)
    }

    /// Waits for the guest's answer, and turns a failure into an error.
    pub(super) async fn outcome(&mut self) -> Result<Outcome> {
        let answer = self.stall_timeout.wait(self.call.stream.outcome()).await;
        let error = match answer.ok_or_else(|| self.timed_out())?? {
            Ok(outcome) => return Ok(outcome),
            Err(Failure::File(errno)) => self.error(errno),
            Err(Failure::CleanupFailed(errno)) => self.error(errno).with_consequence(
                "the workspace or folder was changed, but this could not be removed",
            ),
            Err(Failure::NotRegularFile) => self.error(FileError::INVALID).because(
                "it is a FIFO, a socket, a device or a kernel file, not a regular file",
                "use a command for it",
            ),
            Err(Failure::Cancelled) if self.call.stream.is_cancelling() => {
                return Err(Error::SandboxClosed);
            }
            Err(_) => return Err(self.call.abort_link("a command's answer to a file call")),
        };
        Err(error.into())
    }

    /// Waits for the end of a call that returns no value.
    pub(super) async fn finish(&mut self) -> Result<()> {
        match self.outcome().await? {
            Outcome::Done => Ok(()),
            _ => Err(self.call.abort_link("the wrong answer to a file call")),
        }
    }

    /// Like [`finish`](Self::finish), for a call on a folder. An error names the entry that failed,
    /// which the guest sends on the stderr lane.
    pub(super) async fn finish_folder_call(&mut self) -> Result<()> {
        let error = match self.finish().await {
            Err(Error::File(error)) if error.errno() != FileError::TIMED_OUT => error,
            other => return other,
        };
        let entry = self.read_stderr_lane(MAX_ERROR_PATH_BYTES).await;
        if entry.is_empty() {
            return Err(error.into());
        }
        let path = format!("{}/{}", self.path.trim_end_matches('/'), escape_path(&entry));
        Err(error.with_path(&path).into())
    }

    /// Like [`finish_folder_call`](Self::finish_folder_call), for a call that may remove very many
    /// entries. The wait goes on for as long as the guest reports progress.
    pub(super) async fn finish_with_progress(&mut self) -> Result<()> {
        let mut lane = self.call.reader(Lane::Output);
        let mut reports = [0; 256];
        let mut total = 0;
        while total < MAX_PROGRESS_REPORTS {
            let Some(read) = self.stall_timeout.wait(lane.read(&mut reports)).await else {
                let error = self
                    .timed_out()
                    .with_consequence("the workspace or folder may have been changed");
                return Err(error.into());
            };
            let count = read.map_err(lane_error)?;
            if count == 0 {
                break;
            }
            total += count;
            self.stall_timeout.extend(TIME_PER_PROGRESS_REPORT * count as u32);
        }
        self.finish_folder_call().await
    }

    /// Reads up to `max_bytes` from the stderr lane.
    pub(super) async fn read_stderr_lane(&mut self, max_bytes: u64) -> Vec<u8> {
        let mut lane = self.call.reader(Lane::Stderr).take(max_bytes);
        let mut bytes = Vec::new();
        self.stall_timeout.wait(lane.read_to_end(&mut bytes)).await;
        bytes
    }
}

/// Recovers the link's error from the I/O error that a lane wrapped it in.
fn lane_error(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| Error::sandbox_lost(error.to_string()))
}
