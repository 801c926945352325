//! A handle to one call, and its lanes as tokio readers and writers.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use cagekit_core::{Error, Result};
use cagekit_guest::wire::{Lane, MAX_CHUNK_BYTES, Request, ToGuest};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::connection::Link;
use super::protocol_violation;
use super::stream::Stream;

/// A handle to one call: its stream, and the link that carries the stream.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) link: Arc<Link>,
    pub(crate) stream: Arc<Stream>,
}

impl Call {
    pub(crate) async fn open(link: &Arc<Link>, request: Request) -> Result<Self> {
        let stream = link.open(request).await?;
        Ok(Self { link: Arc::clone(link), stream })
    }

    pub(crate) fn send(&self, message: &ToGuest) {
        self.link.send(self.stream.id, message);
    }

    pub(crate) fn reader(&self, lane: Lane) -> LaneReader {
        LaneReader { call: self.clone(), lane }
    }

    pub(crate) fn writer(&self) -> InputWriter {
        InputWriter { call: self.clone(), is_open: true }
    }

    /// Ends the link because the guest broke the protocol, and returns the error. `received`
    /// describes what the guest sent.
    pub(crate) fn abort_link(&self, received: impl std::fmt::Display) -> Error {
        let error = protocol_violation(received);
        self.link.end(error.clone());
        error
    }

    pub(crate) fn cancel_on_drop(&self) -> CancelOnDrop {
        CancelOnDrop { call: Some(self.clone()) }
    }
}

/// A guard that cancels its call when it is dropped, unless the call has its outcome by then.
pub(crate) struct CancelOnDrop {
    call: Option<Call>,
}

impl CancelOnDrop {
    /// Lets the call outlive the guard.
    pub(crate) fn disarm(mut self) {
        self.call = None;
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let Some(call) = self.call.take()
            && !call.stream.has_outcome()
        {
            call.link.cancel(&call.stream);
        }
    }
}

/// Reads the output lane or the stderr lane. Dropping it discards the rest of the lane.
pub(crate) struct LaneReader {
    call: Call,
    lane: Lane,
}

impl AsyncRead for LaneReader {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // Yield to the runtime now and then, or a flood of output would keep the reading task from
        // noticing its own timeout.
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        if let Some(credit) = ready!(self.call.stream.poll_read(self.lane, cx, into))? {
            self.call.send(&ToGuest::Credit(self.lane, credit));
        }
        budget.made_progress();
        Poll::Ready(Ok(()))
    }
}

impl Drop for LaneReader {
    fn drop(&mut self) {
        if self.call.stream.discard(self.lane) {
            self.call.send(&ToGuest::Discard(self.lane));
        }
    }
}

/// Writes to the input lane. Dropping it ends the input.
pub(crate) struct InputWriter {
    call: Call,
    is_open: bool,
}

impl InputWriter {
    fn close(&mut self) {
        let was_open = std::mem::replace(&mut self.is_open, false);
        if was_open && !self.call.stream.has_outcome() {
            self.call.send(&ToGuest::InputEnd);
        }
    }
}

impl AsyncWrite for InputWriter {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Call { link, stream } = &self.call;
        ready!(link.poll_capacity(stream.id, cx))?;
        let reserved = if self.is_open {
            ready!(stream.poll_reserve(bytes.len().min(MAX_CHUNK_BYTES), cx))?
        } else {
            None
        };
        let count = reserved.ok_or(io::ErrorKind::BrokenPipe)?;
        link.send_input(stream.id, &bytes[..count]);
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.close();
        Poll::Ready(Ok(()))
    }
}

impl Drop for InputWriter {
    fn drop(&mut self) {
        self.close();
    }
}
