//! Frames on their way to the guest.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use cagekit_guest::wire::{self, Lane, ToGuest};
use tokio::io::AsyncWrite;

/// Requests and data wait while this much is unsent.
const HIGH_WATER: usize = 1 << 20;

/// Small messages cannot wait. A guest that lets this much pile up has stopped reading.
const BURSTING: usize = 32 << 20;

/// Whoever adds a frame writes it out at once, which saves a call the trip through another task.
/// What the stream cannot take then is left to the driver.
pub(crate) struct Outbox {
    writer: Box<dyn AsyncWrite + Send + Unpin>,
    bytes: Vec<u8>,
    sent: usize,
    /// The writer wakes the driver, whoever polled it.
    pub(crate) driver: Waker,
    /// The streams that wait for room.
    waiting: HashMap<u32, Waker>,
}

impl Outbox {
    pub(crate) fn new(writer: Box<dyn AsyncWrite + Send + Unpin>) -> Self {
        let driver = Waker::noop().clone();
        Self { writer, bytes: Vec::new(), sent: 0, driver, waiting: HashMap::new() }
    }

    pub(crate) fn poll_room(&mut self, stream: u32, cx: &Context<'_>) -> Poll<()> {
        if self.bytes.len() - self.sent < HIGH_WATER {
            return Poll::Ready(());
        }
        self.waiting.insert(stream, cx.waker().clone());
        Poll::Pending
    }

    pub(crate) fn send(&mut self, stream: u32, message: &ToGuest) -> io::Result<()> {
        wire::put_message(&mut self.bytes, stream, message);
        if self.bytes.len() - self.sent > BURSTING {
            return Err(io::Error::other("the guest has stopped reading"));
        }
        self.flush()
    }

    /// If the first write fails, so does the flush.
    pub(crate) fn send_input(&mut self, stream: u32, bytes: &[u8]) -> io::Result<()> {
        let (writer, mut cx) = (&mut self.writer, Context::from_waker(&self.driver));
        wire::offer_data(&mut self.bytes, (stream, Lane::Input), bytes, |parts| {
            match writer
                .is_write_vectored()
                .then(|| Pin::new(&mut *writer).poll_write_vectored(&mut cx, parts))
            {
                Some(Poll::Ready(Ok(count))) => count,
                _ => 0,
            }
        });
        self.flush()
    }

    /// Writes as much as the stream will take now.
    pub(crate) fn flush(&mut self) -> io::Result<()> {
        let driver = self.driver.clone();
        let written = self.poll_write(&mut Context::from_waker(&driver));
        if self.sent * 2 >= self.bytes.len() {
            self.bytes.drain(..self.sent);
            self.sent = 0;
        }
        if self.bytes.len() - self.sent < HIGH_WATER {
            self.waiting.drain().for_each(|(_, waker)| waker.wake());
        }
        match written {
            // The guest has gone. The driver is about to read that, and will find out why.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            Poll::Ready(result) => result,
            Poll::Pending => Ok(()),
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent < self.bytes.len() {
            match ready!(Pin::new(&mut self.writer).poll_write(cx, &self.bytes[self.sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.sent += count,
            }
        }
        Pin::new(&mut self.writer).poll_flush(cx)
    }

    /// Gives back the memory that a burst took.
    pub(crate) fn shrink(&mut self) {
        self.bytes.shrink_to(4096);
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        // A forked copy of the host may hold the stream open, and only a shutdown ends it then.
        let _ = Pin::new(&mut self.writer).poll_shutdown(&mut Context::from_waker(Waker::noop()));
        self.waiting.drain().for_each(|(_, waker)| waker.wake());
        self.driver.wake_by_ref();
    }
}
