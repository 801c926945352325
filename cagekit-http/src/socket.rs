//! A TCP stream with a timeout on writes and a lingering close.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use crate::Peer;

/// The longest that a lingering close takes in all.
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);
/// A lingering close ends early when the client has sent nothing for this long.
const LINGER_IDLE_TIMEOUT: Duration = Duration::from_millis(250);
const DISCARD_BUFFER_BYTES: usize = 16 << 10;

/// A client's TCP stream. A write fails if it has made no progress for `write_timeout`.
pub(crate) struct Socket {
    stream: TcpStream,
    write_timeout: Duration,
    /// Runs while a write is blocked.
    stall_timer: Option<Pin<Box<Sleep>>>,
    /// Set once the shutdown has begun.
    linger: Option<Linger>,
    /// Keeps the connection counted for as long as the socket is open.
    _peer: Arc<Peer>,
}

struct Linger {
    deadline: Instant,
    idle_timer: Pin<Box<Sleep>>,
}

impl Socket {
    pub(crate) fn new(stream: TcpStream, write_timeout: Duration, peer: Arc<Peer>) -> Self {
        Self { stream, write_timeout, stall_timer: None, linger: None, _peer: peer }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, write_timeout, stall_timer, .. } = &mut *self;
        if let Poll::Ready(written) = Pin::new(stream).poll_write_vectored(cx, slices) {
            *stall_timer = None;
            return Poll::Ready(written);
        }

        let timer = stall_timer.get_or_insert_with(|| Box::pin(sleep(*write_timeout)));
        ready!(timer.as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Shuts the write half down, and then discards what the client still sends.
    ///
    /// Closing a socket that has unread data resets the connection. A client that is still sending
    /// a body would then never see the error response.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, linger, .. } = &mut *self;
        if linger.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(cx))?;
        }
        let Linger { deadline, idle_timer } = linger.get_or_insert_with(|| Linger {
            deadline: Instant::now() + LINGER_TIMEOUT,
            idle_timer: Box::pin(sleep(LINGER_IDLE_TIMEOUT)),
        });

        let mut buffer = [0; DISCARD_BUFFER_BYTES];
        while Instant::now() < *deadline {
            let mut discarded = ReadBuf::new(&mut buffer);
            match Pin::new(&mut *stream).poll_read(cx, &mut discarded)? {
                Poll::Ready(()) if discarded.filled().is_empty() => break,
                Poll::Ready(()) => idle_timer.as_mut().reset(Instant::now() + LINGER_IDLE_TIMEOUT),
                Poll::Pending => return idle_timer.as_mut().poll(cx).map(Ok),
            }
        }
        Poll::Ready(Ok(()))
    }
}
