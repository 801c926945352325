//! A client's connection: whose it is, and how long it may keep the server waiting.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use cagekit_core::sync::lock;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, Sleep, sleep};

/// Closing with a body unread would reset the connection, and the client would miss its refusal.
/// So what it still sends is discarded, until it pauses or for this long in all.
const LINGER: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(250);

/// The client of one connection. It lasts as long as the socket, which a WebSocket takes over.
#[derive(Debug)]
pub struct Peer {
    /// The server's own address, as the client reached it.
    pub dialled: IpAddr,
    /// One of its token's connections, once it has shown a token.
    permit: Mutex<Option<OwnedSemaphorePermit>>,
    /// The server waits for these to be dropped before it stops.
    pub(crate) is_stopping: watch::Receiver<bool>,
}

impl Peer {
    pub(crate) fn new(dialled: IpAddr, is_stopping: watch::Receiver<bool>) -> Self {
        Self { dialled: dialled.to_canonical(), permit: Mutex::default(), is_stopping }
    }

    /// Counts it among a token's connections, if there is room. Behind a proxy the token can change.
    pub fn join(&self, connections: &Arc<Semaphore>) -> bool {
        let held = &mut *lock(&self.permit);
        if !held.as_ref().is_some_and(|permit| Arc::ptr_eq(permit.semaphore(), connections)) {
            let Ok(permit) = Arc::clone(connections).try_acquire_owned() else {
                return false;
            };
            *held = Some(permit);
        }
        true
    }

    pub(crate) fn is_stranger(&self) -> bool {
        lock(&self.permit).is_none()
    }
}

/// Fails a write that has made no progress for `patience`.
pub(crate) struct Socket {
    stream: TcpStream,
    patience: Duration,
    stalled: Option<Pin<Box<Sleep>>>,
    lingering: Option<(Instant, Pin<Box<Sleep>>)>,
    _peer: Arc<Peer>,
}

impl Socket {
    pub(crate) fn new(stream: TcpStream, patience: Duration, peer: Arc<Peer>) -> Self {
        Self { stream, patience, stalled: None, lingering: None, _peer: peer }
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
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, patience, stalled, .. } = &mut *self;
        if let Poll::Ready(written) = Pin::new(stream).poll_write_vectored(cx, pieces) {
            *stalled = None;
            return Poll::Ready(written);
        }
        ready!(stalled.get_or_insert_with(|| Box::pin(sleep(*patience))).as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, lingering, .. } = &mut *self;
        if lingering.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(cx))?;
        }
        let (end, pause) =
            lingering.get_or_insert_with(|| (Instant::now() + LINGER, Box::pin(sleep(PAUSE))));
        let mut waste = [0; 16 << 10];
        while Instant::now() < *end {
            let mut waste = ReadBuf::new(&mut waste);
            match Pin::new(&mut *stream).poll_read(cx, &mut waste)? {
                Poll::Ready(()) if waste.filled().is_empty() => break,
                Poll::Ready(()) => pause.as_mut().reset(Instant::now() + PAUSE),
                Poll::Pending => return pause.as_mut().poll(cx).map(Ok),
            }
        }
        Poll::Ready(Ok(()))
    }
}
