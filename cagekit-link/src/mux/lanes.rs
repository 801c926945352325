//! A stream's lanes as tokio's readers and writers.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use cagekit_guest::wire::{self, Lane, MAX_CHUNK, ToGuest};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::mux::connection::Link;
use crate::mux::stream::Stream;

/// One call on one link.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) link: Arc<Link>,
    pub(crate) stream: Arc<Stream>,
}

impl Call {
    pub(crate) async fn open(
        link: &Arc<Link>,
        request: wire::Request,
    ) -> cagekit_core::Result<Self> {
        Ok(Self { stream: link.open(request).await?, link: Arc::clone(link) })
    }

    pub(crate) fn send(&self, message: &ToGuest) {
        self.link.send(self.stream.id, message);
    }

    pub(crate) fn reader(&self, lane: Lane) -> Reader {
        Reader { call: self.clone(), lane }
    }

    pub(crate) fn writer(&self) -> Writer {
        Writer { call: self.clone(), is_open: true }
    }

    /// Ends the link because of something that the guest sent, and returns the error.
    pub(crate) fn refuse(&self, what: impl std::fmt::Display) -> cagekit_core::Error {
        let error = crate::mux::connection::violation(what);
        self.link.end(error.clone());
        error
    }
}

/// Cancels a call that is dropped before its outcome.
pub(crate) struct CancelOnDrop(pub(crate) Option<Call>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let Some(call) = self.0.take().filter(|call| !call.stream.has_outcome()) {
            call.link.cancel(&call.stream);
        }
    }
}

pub(crate) struct Reader {
    call: Call,
    lane: Lane,
}

impl AsyncRead for Reader {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // Without a yield, a flood of output would keep the reader's own timeout from being seen.
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        if let Some(credit) = ready!(self.call.stream.poll_read(self.lane, cx, into))? {
            self.call.send(&ToGuest::Credit(self.lane, credit));
        }
        budget.made_progress();
        Poll::Ready(Ok(()))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if self.call.stream.discard(self.lane) {
            self.call.send(&ToGuest::Discard(self.lane));
        }
    }
}

/// The input lane. Dropping it ends the input.
pub(crate) struct Writer {
    call: Call,
    is_open: bool,
}

impl Writer {
    fn close(&mut self) {
        if std::mem::take(&mut self.is_open) && !self.call.stream.has_outcome() {
            self.call.send(&ToGuest::InputEnd);
        }
    }
}

impl AsyncWrite for Writer {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Call { link, stream } = &self.call;
        ready!(link.poll_room(stream.id, cx))?;
        let reserved = match self.is_open {
            true => ready!(stream.poll_reserve(bytes.len().min(MAX_CHUNK), cx))?,
            false => None,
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

impl Drop for Writer {
    fn drop(&mut self) {
        self.close();
    }
}
